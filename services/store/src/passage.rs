//! Records as a replay reads them: what happened, without who asked for it and why.

use bincode::BorrowDecode;
use gpuledger_schema::{Decided, Digest, Event, Seq, Step, TenantId, Time};

use crate::record::{Unsealed, borrow, decode};
use crate::{Flaw, Head};

/// The first byte of a stored `Entry::Command`.
const COMMAND: u8 = 0;

/// Commands of so many fabrics may be interleaved, and each fabric's still make one step.
const INTERLEAVED_FABRICS: usize = 16;

/// A stored `CommandEntry` up to its first event. Decoding its text would take a third of a replay's reading.
#[derive(BorrowDecode)]
struct Preamble<'a> {
    fabric: &'a [u8],
    _receipt: Option<(&'a [u8], Option<TenantId>, Digest)>,
    _actor: &'a [u8],
    _reason: Option<&'a [u8]>,
    _result: Decided,
    _warnings: Vec<&'a [u8]>,
    events: Seq,
}

/// Records that follow each other, each checked against its hash and the one before.
#[derive(Debug)]
pub struct Passage {
    /// Where the last leaves the log.
    pub head: Head,
    /// Their stored size.
    pub bytes: u64,
    pub steps: Vec<Step>,
}

impl Passage {
    pub(crate) fn after(head: Head) -> Self {
        Self { head, bytes: 0, steps: Vec::new() }
    }

    pub(crate) fn add(&mut self, stored: &[u8]) -> Result<Head, Flaw> {
        let (record, mut events) = (Unsealed::of(stored)?, 0);
        record.header.follows(&self.head)?;
        let at = record.header.time;
        record.each_entry(|bytes| {
            let [COMMAND, command @ ..] = bytes else {
                let (entry, rest) = decode(bytes)?;
                self.steps.push(Step::Other(at, entry));
                return Ok(rest);
            };
            let (preamble, mut rest) = borrow::<Preamble>(command)?;
            let list = self.events_of(preamble.fabric, command, at)?;
            for _ in 0..preamble.events {
                let (event, after) = decode(rest)?;
                list.push((at, event));
                rest = after;
            }
            events += preamble.events;
            Ok(rest)
        })?;
        self.head = record.header.head(record.hash, events);
        self.bytes += stored.len() as u64;
        Ok(self.head)
    }

    /// The list that a command's events join. Fabrics are independent, so it may lie before those of others.
    fn events_of(&mut self, name: &[u8], command: &[u8], at: Time) -> Result<&mut Vec<(Time, Event)>, Flaw> {
        let latest = self.steps.iter().rev().take(INTERLEAVED_FABRICS);
        let mut fabrics = latest.map_while(|step| match step {
            Step::Commands { fabric, .. } => Some(fabric),
            Step::Other(..) => None,
        });
        let age = match fabrics.position(|fabric| fabric.as_bytes() == name) {
            Some(age) => age,
            None => {
                self.steps.push(Step::Commands { fabric: decode(command)?.0, events: Vec::new(), until: at });
                0
            }
        };
        let Some(Step::Commands { events, until, .. }) = self.steps.iter_mut().nth_back(age) else {
            unreachable!("it was just found or added");
        };
        *until = at;
        Ok(events)
    }
}
