//! Which events concern a tenant, a server, a GPU or a port.
//!
//! The index follows the log at its own pace. An event costs it a few bytes in a list in memory, and the lists go
//! to disk once for each large stretch of the log.

mod postings;
mod shelf;

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bincode::{Decode, Encode};
use foldhash::HashMap;
use gpuledger_schema::{
    CommandEntry, CommandId, Entry, Epoch, Event, EventView, FabricName, Name, Order, Seq, Time,
};
use gpuledger_store::{Error, Flaw, Head, Record, Store};
use parking_lot::Mutex;

pub(crate) use self::postings::{Key, Posting, Slots};
use self::postings::{List, encode};
use self::shelf::{Row, Shelf, Unusable};

/// A list is closed at this size, so that a page of a busy key reads little that it does not need.
const LIST_BYTES: usize = 8 << 10;
/// The events of a record of this size are copied into the index. One `sync` can describe a whole fleet, and
/// the history of each of its GPUs would otherwise read all of it.
const LARGE_RECORD_BYTES: usize = 128 << 10;
/// How much of the log one step reads.
const STEP_BYTES: usize = 4 << 20;

pub(crate) struct Index {
    store: Arc<Store>,
    stretch_bytes: usize,
    lists: Mutex<Lists>,
}

struct Lists {
    head: Head,
    /// The latest list of each key that the present stretch has named.
    open: HashMap<Key, List>,
    shelf: Shelf,
    /// Of the present stretch.
    log_bytes: usize,
}

/// An event with all that its record and entry say of it.
#[derive(Encode, Decode)]
pub(crate) struct Found {
    pub(crate) seq: Seq,
    pub(crate) at: Time,
    pub(crate) fabric: FabricName,
    command_id: Option<CommandId>,
    actor: Name,
    reason: Option<String>,
    pub(crate) event: Event,
}

impl Found {
    fn new(seq: Seq, at: Time, command: &CommandEntry, event: &Event) -> Self {
        Self {
            seq,
            at,
            fabric: command.fabric.clone(),
            command_id: command.receipt.as_ref().map(|receipt| receipt.id.clone()),
            actor: command.actor.clone(),
            reason: command.reason.clone(),
            event: event.clone(),
        }
    }

    pub(crate) fn into_view(self, epoch: Epoch) -> EventView {
        let Self { seq, at, fabric, command_id, actor, reason, event } = self;
        EventView { seq, epoch, at, fabric, command_id, actor, reason, event }
    }
}

impl Index {
    /// Also the most that a restart reads again.
    pub(crate) const STRETCH_BYTES: usize = 32 << 20;

    pub(crate) const RUN: usize = 16;

    pub(crate) fn open(store: Arc<Store>, stretch_bytes: usize) -> Self {
        let (shelf, head) = Shelf::open(&store);
        let lists = Lists { head, open: HashMap::default(), shelf, log_bytes: 0 };
        Self { store, stretch_bytes, lists: Mutex::new(lists) }
    }

    /// Indexes a bounded part of the log, and tells whether the index then reaches `seq`. Several threads may
    /// do so at once: none waits while another reads the log.
    pub(crate) fn step_towards(&self, seq: Seq) -> Result<bool, Error> {
        let (head, mut bytes) = (self.lists.lock().head, 0);
        if head.seq >= seq {
            return Ok(true);
        }
        for record in self.store.after(head) {
            let record = record?;
            let mut lists = self.lists.lock();
            if record.number() == lists.head.number + 1 {
                lists.add(&record);
                if lists.log_bytes >= self.stretch_bytes {
                    lists.write();
                }
            }
            bytes += record.stored().len();
            if lists.head.seq >= seq || bytes >= STEP_BYTES {
                return Ok(lists.head.seq >= seq);
            }
        }
        Ok(false)
    }

    /// The first postings of a key within `seqs`, in that order: at least [`Self::RUN`], unless there are no more.
    /// `None` means that the index does not reach so far just now.
    pub(crate) fn run(&self, key: &Key, seqs: &RangeInclusive<Seq>, order: Order) -> Option<Vec<Posting>> {
        let mut lists = self.lists.lock();
        if lists.head.seq < *seqs.end() {
            return None;
        }
        let (mut run, mut seqs) = (Vec::new(), seqs.clone());
        while run.len() < Self::RUN && !seqs.is_empty() {
            let list = match order {
                Order::Oldest => lists.reaching(key, *seqs.start()),
                Order::Newest => lists.before(key, *seqs.end()),
            };
            let mut list = list.inspect_err(|cause| lists.discard(cause)).ok()?;
            list.retain(|posting| seqs.contains(&posting.seq));
            let Some(last) = list.last() else { break };
            seqs = match order {
                Order::Oldest => last.seq + 1..=*seqs.end(),
                Order::Newest => *seqs.start()..=last.seq - 1,
            };
            run.append(&mut list);
        }
        Some(run)
    }

    /// All events of a key within `seqs`, oldest first, for the keys that have few. `None` as for [`Self::run`].
    pub(crate) fn all(&self, key: &Key, mut seqs: RangeInclusive<Seq>) -> Result<Option<Vec<Found>>, Error> {
        let (mut all, mut fetcher) = (Vec::new(), self.fetcher());
        while !seqs.is_empty() {
            let Some(run) = self.run(key, &seqs, Order::Oldest) else { return Ok(None) };
            seqs = run.last().map_or(*seqs.end(), |last| last.seq) + 1..=*seqs.end();
            for posting in &run {
                all.push(fetcher.fetch(posting)?);
            }
        }
        Ok(Some(all))
    }

    pub(crate) fn fetcher(&self) -> Fetcher<'_> {
        Fetcher { index: self, last: None }
    }

    fn copy(&self, seq: Seq) -> Option<Found> {
        let row = self.lists.lock().shelf.at_or_after(&Row::Copy, seq).ok()??;
        shelf::decode::<Found>(&row).ok().filter(|found| found.seq == seq)
    }
}

impl Lists {
    fn add(&mut self, record: &Record) {
        let is_large = record.stored().len() >= LARGE_RECORD_BYTES;
        for ((before, entry), offset) in record.placed_entries().zip(record.entry_offsets()) {
            let Entry::Command(command) = entry else { continue };
            for (ordinal, event) in command.events.iter().enumerate() {
                let (seq, slots) = (before + 1 + ordinal as Seq, Slots::named_by(event));
                let posting =
                    Posting { seq, record: record.number(), offset, ordinal, slots, copied: is_large };
                let mut is_posted = false;
                Key::each_of(event, |key| {
                    is_posted = true;
                    self.post(key, posting);
                });
                if is_large && is_posted {
                    let mut copy = Vec::new();
                    encode(Found::new(seq, record.time(), command, event), &mut copy);
                    self.shelf.put(&Row::Copy, seq, copy);
                }
            }
        }
        self.head = record.head();
        self.log_bytes += record.stored().len();
    }

    fn post(&mut self, key: Key, posting: Posting) {
        let Some(list) = self.open.get_mut(&key) else {
            return self.open.entry(key).or_default().push(posting);
        };
        if list.bytes.len() >= LIST_BYTES && posting.seq > list.last_seq {
            let full = mem::take(list);
            self.shelf.put(&Row::List(&key), full.last_seq, full.bytes);
        }
        list.push(posting);
    }

    fn write(&mut self) {
        for (key, list) in mem::take(&mut self.open) {
            self.shelf.put(&Row::List(&key), list.last_seq, list.bytes);
        }
        self.log_bytes = 0;
        if let Err(error) = self.shelf.write(&self.head) {
            tracing::warn!(%error, "the history index could not be written");
        }
    }

    fn discard(&mut self, cause: &Unusable) {
        self.shelf.discard(cause);
        self.open.clear();
        (self.head, self.log_bytes) = (Head::default(), 0);
    }

    /// The first list of a key that reaches `seq`.
    fn reaching(&self, key: &Key, seq: Seq) -> Result<Vec<Posting>, Unusable> {
        let closed = self.shelf.at_or_after(&Row::List(key), seq)?;
        let open = || self.open.get(key).map(|list| list.bytes.as_slice());
        List::read(closed.as_deref().or_else(open).unwrap_or_default()).ok_or(Unusable::Garbled)
    }

    /// The last list of a key that starts at or before `seq`, newest first.
    fn before(&self, key: &Key, seq: Seq) -> Result<Vec<Posting>, Unusable> {
        let mut list = self.reaching(key, seq)?;
        if list.first().is_none_or(|first| first.seq > seq) {
            let closed = self.shelf.at_or_before(&Row::List(key), seq)?;
            list = List::read(&closed.unwrap_or_default()).ok_or(Unusable::Garbled)?;
        }
        list.reverse();
        Ok(list)
    }
}

/// Reads the events of postings. It keeps the last entry, which may hold the next event too.
pub(crate) struct Fetcher<'a> {
    index: &'a Index,
    last: Option<((u64, usize), (Time, Entry))>,
}

impl Fetcher<'_> {
    pub(crate) fn fetch(&mut self, posting: &Posting) -> Result<Found, Error> {
        let &Posting { seq, record, offset, ordinal, copied, .. } = posting;
        if let Some(found) = copied.then(|| self.index.copy(seq)).flatten() {
            return Ok(found);
        }
        let last = match self.last.take().filter(|(place, _)| *place == (record, offset)) {
            Some(last) => last,
            None => ((record, offset), self.index.store.entry(record, offset)?),
        };
        match self.last.insert(last) {
            (_, (at, Entry::Command(command))) if ordinal < command.events.len() => {
                Ok(Found::new(seq, *at, command, &command.events[ordinal]))
            }
            _ => Err(Error::Damaged { number: record, seq: Some(seq - 1), flaw: Flaw::Replaced }),
        }
    }
}
