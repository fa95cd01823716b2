//! A copy of the log's stored bytes: sent as a stream, kept as a folder, and restored from there.

use std::io::Read;
use std::path::Path;

use bincode::config::standard;
use bincode::{Decode, Encode};
use gpuledger_store::{BACKUP_NOTE, Head, Record, Store};

use crate::incoming::Incoming;
use crate::{Error, Form, Mark, Progress, Revived};

/// No record is larger.
const FRAME_BYTES: usize = 2 << 30;

#[derive(Encode, Decode)]
enum Frame<Stored = Vec<u8>> {
    /// The first frame says where the stream will end.
    Last(Head),
    Record(Stored),
    Failed(String),
}

/// The form that [`receive`] reads.
pub struct Frames;

impl Frames {
    fn write(frame: &Frame<&[u8]>, bytes: &mut Vec<u8>) {
        bincode::encode_into_std_write(frame, bytes, standard()).expect("a Vec takes any bytes");
    }
}

impl Form for Frames {
    fn begin(&mut self, last: Head, bytes: &mut Vec<u8>) {
        Self::write(&Frame::Last(last), bytes);
    }

    fn record(&mut self, record: &Record, bytes: &mut Vec<u8>) {
        Self::write(&Frame::Record(record.stored()), bytes);
    }

    fn fail(&mut self, cause: String, bytes: &mut Vec<u8>) {
        Self::write(&Frame::Failed(cause), bytes);
    }
}

/// Checks a stream of [`Frames`], and keeps it in a new or empty folder.
pub fn receive(
    mut stream: impl Read,
    folder: &Path,
    mut progress: impl FnMut(Progress),
) -> Result<Mark, Error> {
    let (mut incoming, mut last) = (Incoming::begin(folder)?, None::<Head>);
    while last != Some(incoming.log.head()) {
        let head = incoming.log.head();
        let broke_off = |cause| Error::BrokeOff { number: head.number, seq: head.seq, cause };
        let frame =
            bincode::decode_from_std_read::<Frame, _, _>(&mut stream, standard().with_limit::<FRAME_BYTES>());
        match frame.map_err(|_| broke_off("the stream ends there; try again".into()))? {
            Frame::Last(announced) => last = Some(announced),
            Frame::Record(stored) => {
                incoming.log.push(Record::decode(stored).map_err(|flaw| flaw.after(&head))?)?
            }
            Frame::Failed(cause) => return Err(broke_off(cause)),
        }
        progress(Progress { done: incoming.log.head().seq, total: last.unwrap_or_default().seq });
    }
    let mark = Mark::from(incoming.log.head());
    let Mark { seq, at, hash, .. } = &mark;
    incoming.keep(BACKUP_NOTE, &format!("A gpuledger backup up to seq {seq}, {at}, hash {hash}\n"))?;
    Ok(mark)
}

/// Copies a backup, or any stopped ledger's folder, into a new or empty folder, and starts a new epoch.
pub fn restore(from: &Path, folder: &Path, mut progress: impl FnMut(Progress)) -> Result<Revived, Error> {
    let source = Store::read(from)?;
    let mut incoming = Incoming::begin(folder)?;
    for record in source.after(Head::default()) {
        incoming.log.push(record?)?;
        progress(Progress { done: incoming.log.head().seq, total: source.head().seq });
    }
    incoming.revive()
}
