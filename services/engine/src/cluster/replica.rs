//! One node's copy of the replicated log. All that makes a cluster safe is here, and none of it reads a clock.
//!
//! A message is stored only if it names the stream's last position, which is the fence. A node names a position
//! only after it has applied all up to there, and sends one message at a time. So whatever is stored was
//! decided on everything before it, whoever believed to lead.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bincode::{Decode, Encode};
use bytes::Bytes;
use gpuledger_schema::{Entry, LedgerId, Name, Time};
use gpuledger_store::{Draft, Head, Ids, Record, Store};

use super::parts::{self, Assembly, Part};
use crate::Error;
use crate::commit::{Append, Halt};
use crate::node::Node;

/// How often a message whose fate is unknown is sent, before the node gives up its lead.
const ATTEMPTS: usize = 3;

/// A replicated sequence of messages, which count from 1.
pub(crate) trait Stream: Send {
    /// Stores a message if the last one is at `after`. False means only that no confirmation came.
    fn publish(&mut self, after: u64, message: &Bytes) -> bool;
    /// Up to `most` messages that follow `after`; none at the end.
    fn read(&mut self, after: u64, most: u64) -> Result<Vec<Bytes>, Unreachable>;
    fn part_bytes(&self) -> usize;
}

#[derive(Debug)]
pub(crate) struct Unreachable;

/// Marks the messages of one append. Its records count only once all of them are stored.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(crate) struct Label {
    pub(crate) ledger: LedgerId,
    /// Makes the bytes differ from those of any other append.
    nonce: u64,
    /// The head that its records follow.
    pub(crate) base: Head,
    /// An older log is still being copied in, so nobody may lead yet.
    pub(crate) seeding: bool,
}

/// The writing end of a stream.
pub(crate) struct Link<S> {
    pub(crate) stream: S,
    pub(crate) ledger: LedgerId,
    pub(crate) nonce: u64,
    /// The last message that was written or read.
    pub(crate) position: Arc<AtomicU64>,
}

impl<S: Stream> Link<S> {
    /// After false, the records may or may not be stored, now or later. Reading on tells.
    pub(crate) fn send(&mut self, base: Head, records: &[Record], seeding: bool) -> bool {
        self.nonce = self.nonce.wrapping_add(1);
        let label = Label { ledger: self.ledger, nonce: self.nonce, base, seeding };
        let stored: Vec<_> = records.iter().map(Record::stored).collect();
        let whole =
            bincode::encode_to_vec(stored, bincode::config::standard()).expect("bytes are plain data");
        let mut position = self.position.load(Relaxed);
        for message in parts::split(label, &whole, self.stream.part_bytes()) {
            if !self.place(position, &message) {
                return false;
            }
            position += 1;
        }
        self.position.store(position, Relaxed);
        true
    }

    fn place(&mut self, after: u64, message: &Bytes) -> bool {
        for _ in 0..ATTEMPTS {
            if self.stream.publish(after, message) {
                return true;
            }
            // The fence also turns away a second copy of our own message, so only the slot can tell.
            if let Ok([found, ..]) = self.stream.read(after, 1).as_deref() {
                return found == message;
            }
        }
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    Moved,
    AtEnd,
    Unreachable,
}

pub(crate) struct Replica<S> {
    link: Link<S>,
    store: Arc<Store>,
    assembly: Assembly<Label>,
    /// The last record that the stream has shown. After a start, the store may be ahead of it.
    reached: u64,
    seeding: bool,
}

impl<S: Stream> Replica<S> {
    /// `ledger` is the stream's. The replica starts at its beginning.
    pub(crate) fn new(stream: S, store: Arc<Store>, ledger: LedgerId, nonce: u64) -> Self {
        let link = Link { stream, ledger, nonce, position: Arc::default() };
        Self { link, store, assembly: Assembly::new(), reached: 0, seeding: true }
    }

    pub(crate) fn position(&self) -> &Arc<AtomicU64> {
        &self.link.position
    }

    pub(crate) fn reached(&self) -> u64 {
        self.reached
    }

    pub(crate) fn is_seeding(&self) -> bool {
        self.seeding
    }

    /// Skips to just before the append that brought the store's last record, among the first `last` messages.
    /// Finding it anew means that no stored position can disagree with the log.
    pub(crate) fn seek(&mut self, last: u64) -> Result<(), Unreachable> {
        let head = self.store.head();
        let (mut low, mut high, mut start) = (0, last, (0, 0));
        while low < high {
            let middle = low.midpoint(high);
            match self.link.stream.read(middle, 1)?.first().and_then(Part::<Label>::decode) {
                Some(part) if part.label.base.number < head.number => {
                    start = (middle.saturating_sub(part.index), part.label.base.number);
                    low = middle + 1;
                }
                _ => high = middle,
            }
        }
        self.link.position.store(start.0, Relaxed);
        self.reached = start.1;
        Ok(())
    }

    /// Reads up to `most` further messages, and stores and applies the records that they complete.
    pub(crate) fn follow(&mut self, node: &Node, ids: &mut Ids, most: u64) -> Result<Progress, Error> {
        let mut position = self.link.position.load(Relaxed);
        let messages = match self.link.stream.read(position, most) {
            Ok(messages) if messages.is_empty() => return Ok(Progress::AtEnd),
            Ok(messages) => messages,
            Err(Unreachable) => return Ok(Progress::Unreachable),
        };
        let mut new = Vec::new();
        for message in &messages {
            position += 1;
            // It can never be deleted, so halting on it would end the cluster. The chain shows that it hides nothing.
            if parts::is_stray(message) {
                tracing::warn!(position, "passing over a stray message in the replicated log");
                continue;
            }
            self.take(message, &mut new).map_err(|cause| {
                Error::Cluster(format!(
                    "message {position} of the replicated log does not fit this node's log: {cause}"
                ))
            })?;
        }
        self.store.append(&new).map_err(Error::Sync)?;
        node.publish(&new, None);
        new.iter().for_each(|record| ids.learn_record(record));
        self.link.position.store(position, Relaxed);
        Ok(Progress::Moved)
    }

    /// Checks one message, and adds the records that it completes and the store lacks to `new`.
    fn take(&mut self, message: &Bytes, new: &mut Vec<Record>) -> Result<(), Box<dyn std::error::Error>> {
        let part = Part::<Label>::decode(message).ok_or("it is not from this version of gpuledger")?;
        let label = part.label;
        let Some(whole) = self.assembly.add(part).map_err(|_| "the message before it is missing")? else {
            return Ok(());
        };
        self.check_known(&label.base, new)?;
        // Only the copying of an older log may repeat itself, when it is resumed.
        if label.base.number != self.reached && !label.seeding {
            return Err(format!("it follows record {}, not {}", label.base.number, self.reached).into());
        }
        let codec = bincode::config::standard().with_limit::<{ u32::MAX as usize }>();
        let (stored, _): (Vec<&[u8]>, _) = bincode::borrow_decode_from_slice(&whole, codec)?;
        let mut head = label.base;
        for stored in stored {
            let record = Record::decode(stored.to_vec()).map_err(|flaw| flaw.after(&head))?;
            record.follows(&head).map_err(|flaw| flaw.after(&head))?;
            head = record.head();
            if head.number <= self.store.head().number + new.len() as u64 {
                self.check_known(&head, new)?;
            } else {
                new.push(record);
            }
        }
        (self.reached, self.seeding) = (head.number, label.seeding);
        Ok(())
    }

    fn check_known(&self, head: &Head, new: &[Record]) -> Result<(), Box<dyn std::error::Error>> {
        let is_new = new.iter().rev().any(|record| record.head() == *head);
        if is_new || self.store.head() == *head || self.store.contains(head)? {
            return Ok(());
        }
        Err(format!("the two differ at record {}, seq {}", head.number, head.seq).into())
    }

    /// Claims the lead with a record like any other, so it succeeds only at the stream's end.
    pub(crate) fn take_over(&mut self, node: &Node, name: &Name, clock: Time) -> Result<(), Halt> {
        let head = self.store.head();
        if self.seeding || self.reached != head.number {
            return Err(Halt::Deposed);
        }
        // A later time would move the leases that ran out meanwhile, which must end at their own.
        let mut draft =
            Draft::new(&head, node.state().due(clock).map_or(clock, |due| due.min(clock)).max(head.time));
        draft.push(Entry::TookOver { node: name.clone() }).expect("it is small");
        let records = [draft.seal()];
        self.append(&records)?;
        node.publish(&records, None);
        Ok(())
    }
}

impl<S: Stream> Append for Replica<S> {
    fn append(&mut self, records: &[Record]) -> Result<(), Halt> {
        // Even with no records a message goes out: only passing the fence shows that an answer is not stale.
        if !self.link.send(self.store.head(), records, false) {
            return Err(Halt::Deposed);
        }
        Append::append(&mut &*self.store, records)?;
        self.reached = self.store.head().number;
        Ok(())
    }
}
