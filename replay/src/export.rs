//! The log as JSON Lines, and back.
//!
//! The first line says where the log ends. Each entry then has a line, and each record a closing line with its
//! hash. Every line ends in a `check` of its text and of the check before it, so that an edited, dropped or moved
//! line is refused right there. An import also encodes each record again, and must arrive at the same hash.

use std::io::{BufRead, Read, Write};
use std::path::Path;

use gpuledger_schema::{Digest, Entry, Seq, Time};
use gpuledger_store::{Draft, FORMAT, Head, Record};
use serde::{Deserialize, Serialize};

use crate::incoming::Incoming;
use crate::{Error, Form, Mark, Progress, Revived};

const CHECK: &[u8] = br#","check":""#;
/// From the check's key to the end of the line.
const CHECK_BYTES: usize = CHECK.len() + 32 + br#""}"#.len();
/// No entry is longer.
const LINE_BYTES: u64 = 4 << 30;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Opening {
    gpuledger_export: u8,
    last: Mark,
}

#[derive(Serialize, Deserialize)]
struct EntryLine<E> {
    at: Time,
    /// Of its last event or, if it has none, of the last before it.
    seq: Seq,
    #[serde(flatten)]
    entry: E,
}

#[derive(Serialize, Deserialize)]
struct Failure {
    failed: String,
}

/// The form in which a log is exported.
pub struct Lines {
    check: Digest,
}

impl Default for Lines {
    fn default() -> Self {
        Self { check: Digest([0; 16]) }
    }
}

impl Lines {
    /// The end of the line that has this text.
    fn ending(&mut self, text: &[u8]) -> String {
        self.check = self.check.chain(text);
        format!(r#","check":"{}"}}"#, self.check)
    }

    fn write(&mut self, object: &impl Serialize, bytes: &mut Vec<u8>) {
        let start = bytes.len();
        serde_json::to_writer(&mut *bytes, object).expect("the log is plain data");
        bytes.pop();
        let ending = self.ending(&bytes[start..]);
        bytes.extend(ending.as_bytes());
        bytes.push(b'\n');
    }
}

impl Form for Lines {
    fn begin(&mut self, last: Head, bytes: &mut Vec<u8>) {
        self.write(&Opening { gpuledger_export: FORMAT, last: last.into() }, bytes);
    }

    fn record(&mut self, record: &Record, bytes: &mut Vec<u8>) {
        for (before, entry) in record.placed_entries() {
            self.write(
                &EntryLine { at: record.time(), seq: before + entry.events().len() as Seq, entry },
                bytes,
            );
        }
        self.write(&Mark::from(record.head()), bytes);
    }

    fn fail(&mut self, failed: String, bytes: &mut Vec<u8>) {
        self.write(&Failure { failed }, bytes);
    }
}

/// Reads an export line by line, and lets through only what is as it was written.
struct Checker<R> {
    input: R,
    lines: Lines,
    line: Vec<u8>,
    number: u64,
    /// Of the last whole record.
    seq: Seq,
    /// Where the log ends, until that is reached.
    last: Option<Mark>,
}

/// What follows the opening line.
enum Line {
    Entry,
    Closing(Mark),
}

impl<R: BufRead> Checker<R> {
    /// Reads the opening line, and gives the place where the log ends.
    fn open(input: R) -> Result<(Self, Mark), Error> {
        let mut checker =
            Self { input, lines: Lines::default(), line: Vec::new(), number: 0, seq: 0, last: None };
        checker.read()?;
        let not_one = |_| checker.flaw("this is not the first line of a gpuledger export");
        let Opening { gpuledger_export: format, last } = checker.parse().map_err(not_one)?;
        if format != FORMAT {
            return Err(checker.flaw(format!(
                "it has format {format}, but this gpuledger reads only {FORMAT}; upgrade it"
            )));
        }
        checker.check()?;
        checker.last = Some(last.clone()).filter(|last| last.record > 0);
        Ok((checker, last))
    }

    fn next(&mut self) -> Result<Option<Line>, Error> {
        match (self.read()?, &self.last) {
            (false, None) => return Ok(None),
            (true, None) => return Err(self.flaw("it follows the last record")),
            (false, Some(Mark { record, seq, .. })) => {
                return Err(
                    self.flaw(format!("it is missing: the log goes on to record {record}, seq {seq}"))
                );
            }
            (true, Some(_)) => self.check()?,
        }
        if self.line.starts_with(br#"{"failed""#) {
            Err(self.flaw(self.parse::<Failure>()?.failed))
        } else if self.line.starts_with(br#"{"record""#) {
            let mark: Mark = self.parse()?;
            self.seq = mark.seq;
            self.last.take_if(|last| *last == mark);
            Ok(Some(Line::Closing(mark)))
        } else {
            Ok(Some(Line::Entry))
        }
    }

    fn read(&mut self) -> Result<bool, Error> {
        self.line.clear();
        self.number += 1;
        let read = self.input.by_ref().take(LINE_BYTES).read_until(b'\n', &mut self.line);
        Ok(read.map_err(|error| self.flaw(error))? > 0)
    }

    fn check(&mut self) -> Result<(), Error> {
        let line = self.line.trim_ascii_end();
        let (text, ending) = line.split_at(line.len().saturating_sub(CHECK_BYTES));
        if self.lines.ending(text).as_bytes() == ending {
            Ok(())
        } else {
            Err(self.flaw("it does not match its check: it was edited, cut off or moved, or a line before it is missing"))
        }
    }

    fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Error> {
        serde_json::from_slice(&self.line).map_err(|error| self.flaw(error))
    }

    fn flaw(&self, flaw: impl ToString) -> Error {
        Error::Line { number: self.number, seq: self.seq, flaw: flaw.to_string() }
    }
}

/// Copies an export, and fails unless it is whole.
pub fn copy(
    input: impl BufRead,
    mut output: impl Write,
    mut progress: impl FnMut(Progress),
) -> Result<Mark, Error> {
    let (mut checker, last) = Checker::open(input)?;
    output.write_all(&checker.line)?;
    while let Some(line) = checker.next()? {
        output.write_all(&checker.line)?;
        if let Line::Closing(mark) = line {
            progress(Progress { done: mark.seq, total: last.seq });
        }
    }
    output.flush()?;
    Ok(last)
}

/// Makes a ledger of an export, in a new or empty folder, and starts a new epoch.
pub fn import(
    input: impl BufRead,
    folder: &Path,
    mut progress: impl FnMut(Progress),
) -> Result<Revived, Error> {
    let mut incoming = Incoming::begin(folder)?;
    let (mut checker, last) = Checker::open(input)?;
    let mut draft = None;
    while let Some(line) = checker.next()? {
        let head = incoming.log.head();
        match line {
            Line::Entry => {
                let EntryLine::<Entry> { at, entry, .. } = checker.parse()?;
                draft
                    .get_or_insert_with(|| Draft::new(&head, at))
                    .push(entry)
                    .map_err(|flaw| checker.flaw(flaw))?;
            }
            Line::Closing(mark) => {
                let record = draft.take().unwrap_or_else(|| Draft::new(&head, mark.at)).seal();
                if Mark::from(record.head()) != mark {
                    return Err(
                        checker.flaw(format!("the entries of record {} do not give its hash", mark.record))
                    );
                }
                incoming.log.push(record)?;
                progress(Progress { done: mark.seq, total: last.seq });
            }
        }
    }
    incoming.revive()
}
