//! Records as a replay reads them: what happened, without who asked for it and why.

use std::mem;

use bincode::de::BorrowDecoder;
use bincode::error::DecodeError;
use bincode::{BorrowDecode, Decode};
use gpuledger_schema::{Decided, Digest, Event, Seq, Step, TenantId, Time};

use crate::record::{Unsealed, borrow, decode};
use crate::{Flaw, Head};

/// Records that follow each other, each checked against its hash and the one before.
#[derive(Debug)]
pub struct Passage {
    /// Where the last leaves the log.
    pub head: Head,
    /// Their stored size.
    pub bytes: u64,
    pub steps: Vec<Step>,
}

/// The first byte of a stored `Entry::Command`.
const COMMAND: u8 = 0;

/// Commands of so many fabrics may be interleaved, and each fabric's still make one step.
const INTERLEAVED_FABRICS: usize = 16;

/// A stored `CommandEntry` up to its first event. The hash vouches for its text, which is not decoded.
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

type Events = Vec<(Time, Event)>;

/// Where a command's events go as they are decoded, which spares each of them two copies.
struct Funnel<'a> {
    list: &'a mut Events,
    at: Time,
    count: Seq,
}

/// What is left of events that went into a [`Funnel`].
struct Poured;

impl<'de, 'a> BorrowDecode<'de, Funnel<'a>> for Poured {
    fn borrow_decode<D: BorrowDecoder<'de, Context = Funnel<'a>>>(
        decoder: &mut D,
    ) -> Result<Self, DecodeError> {
        for _ in 0..decoder.context().count {
            let event = Event::decode(decoder)?;
            let Funnel { list, at, .. } = decoder.context();
            list.push((*at, event));
        }
        Ok(Self)
    }
}

/// Makes one passage after another.
pub(crate) struct Skimmer {
    passage: Passage,
    /// Events are decoded into these and then moved in bulk: scattered writes to memory that another core has read
    /// are several times slower.
    spare: Vec<Events>,
}

impl Skimmer {
    pub(crate) fn after(head: Head) -> Self {
        Self { passage: Passage { head, bytes: 0, steps: Vec::new() }, spare: Vec::new() }
    }

    pub(crate) fn passage(&self) -> &Passage {
        &self.passage
    }

    pub(crate) fn add(&mut self, stored: &[u8]) -> Result<Head, Flaw> {
        let (record, mut events) = (Unsealed::of(stored)?, 0);
        record.header.follows(&self.passage.head)?;
        let at = record.header.time;
        record.each_entry(|bytes| {
            let [COMMAND, command @ ..] = bytes else {
                let (entry, rest) = decode(bytes)?;
                self.passage.steps.push(Step::Other(at, entry));
                return Ok(rest);
            };
            let (Preamble { fabric, events: count, .. }, rest) = borrow(command, ())?;
            let list = self.events_of(fabric, command, at)?;
            let (Poured, rest) = borrow(rest, Funnel { list, at, count })?;
            events += count;
            Ok(rest)
        })?;
        self.passage.head = record.header.head(record.hash, events);
        self.passage.bytes += stored.len() as u64;
        Ok(self.passage.head)
    }

    /// Hands over what was added, and begins the next.
    pub(crate) fn take(&mut self) -> Passage {
        let mut steps = mem::take(&mut self.passage.steps);
        for step in &mut steps {
            if let Step::Commands { events, .. } = step {
                let mut moved = Vec::new();
                moved.append(events);
                self.spare.push(mem::replace(events, moved));
            }
        }
        Passage { head: self.passage.head, bytes: mem::take(&mut self.passage.bytes), steps }
    }

    /// The list that a command's events join. Fabrics are independent, so it may lie before those of others.
    fn events_of(&mut self, name: &[u8], command: &[u8], at: Time) -> Result<&mut Events, Flaw> {
        let steps = &mut self.passage.steps;
        let mut fabrics = steps.iter().rev().take(INTERLEAVED_FABRICS).map_while(|step| match step {
            Step::Commands { fabric, .. } => Some(fabric),
            Step::Other(..) => None,
        });
        let age = match fabrics.position(|fabric| fabric.as_bytes() == name) {
            Some(age) => age,
            None => {
                let events = self.spare.pop().unwrap_or_default();
                steps.push(Step::Commands { fabric: decode(command)?.0, events, until: at });
                0
            }
        };
        let Some(Step::Commands { events, until, .. }) = steps.iter_mut().nth_back(age) else {
            unreachable!("it was just found or added");
        };
        *until = at;
        Ok(events)
    }
}
