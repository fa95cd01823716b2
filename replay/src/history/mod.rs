//! The events that a caller may see and a query's filters keep.

mod allocation;
mod closures;
mod server;
mod tenant;
mod unit;

use std::ops::RangeInclusive;
use std::sync::Arc;

use gpuledger_domain::may_see;
use gpuledger_engine::{Events, Ledger};
use gpuledger_schema::{Caller, Event, EventView, FabricName, Order, Query, Refusal, Seq, Time, json_len};
use gpuledger_store::{Error, Store};

use self::closures::WithClosures;
use self::server::ServerFilter;
use self::tenant::TenantFilter;
pub(crate) use self::tenant::created_with_id;
use self::unit::{Identity, UnitFilter};
use crate::Past;
use crate::index::{Index, Key, Slots};

/// One read gives no more than this, but for one event.
const KEPT_BYTES: usize = 1 << 20;
/// The log is read forwards, so going backwards takes it in steps of so many events.
const BACKWARD_STEP: Seq = 256;

/// A filter that the index can serve.
trait Filter: Send {
    /// Learns what its name has meant up to `seq`. It fails if the index does not reach so far just now.
    fn learn(&mut self, index: &Index, seq: Seq) -> Result<bool, Error>;

    /// Between them, these have every event that it keeps.
    fn keys(&self) -> Vec<(Key, Slots)>;

    fn keeps(&self, fabric: &FabricName, seq: Seq, event: &Event) -> bool;
}

/// A cursor that holds little more than its position.
pub struct History {
    ledger: Ledger,
    index: Arc<Index>,
    sieve: Sieve,
    order: Order,
    /// The events that are yet to be looked at lie after the first of these, up to the second.
    after: Seq,
    until: Seq,
    from: Option<Time>,
    /// The end of the period, for as long as the log has not reached it.
    to: Option<Time>,
    scan: Option<Events>,
}

struct Sieve {
    caller: Caller,
    fabric: Option<FabricName>,
    /// The one with the fewest events first.
    filters: Vec<Box<dyn Filter>>,
}

impl Sieve {
    fn keeps(&self, fabric: &FabricName, seq: Seq, event: &Event) -> bool {
        may_see(&self.caller, fabric, seq, event)
            && self.fabric.as_ref().is_none_or(|wanted| wanted == fabric)
            && self.filters.iter().all(|filter| filter.keeps(fabric, seq, event))
    }
}

impl Past {
    /// Oldest first it starts after `position`; newest first it starts there, or else at the end of the log.
    pub fn history(&self, caller: &Caller, query: &Query, position: Option<Seq>) -> Result<History, Refusal> {
        let identities =
            query.uuid.clone().map(Identity::Uuid).into_iter().chain(query.guid.map(Identity::Guid));
        let mut filters = Vec::<Box<dyn Filter>>::new();
        filters
            .extend(identities.map(|identity| Box::new(WithClosures::new(UnitFilter::new(identity))) as _));
        filters.extend(
            query.server.clone().map(|server| Box::new(WithClosures::new(ServerFilter::new(server))) as _),
        );
        if let Some(tenant) = query.tenant.as_ref().or(caller.tenant.as_ref().map(|own| &own.name)) {
            filters.push(Box::new(TenantFilter::new(&self.ledger, tenant)?));
        }
        self.sift(caller, query, filters, position)
    }

    fn sift(
        &self,
        caller: &Caller,
        query: &Query,
        filters: Vec<Box<dyn Filter>>,
        position: Option<Seq>,
    ) -> Result<History, Refusal> {
        let (store, order) = (self.ledger.store(), query.order.unwrap_or(Order::Oldest));
        let (after, until) = match order {
            Order::Oldest => (position.unwrap_or(0), Seq::MAX),
            Order::Newest => (query.after.unwrap_or(0), position.unwrap_or(Seq::MAX).min(self.ledger.seq())),
        };
        let mut history = History {
            ledger: self.ledger.clone(),
            index: self.index.clone(),
            sieve: Sieve { caller: caller.clone(), fabric: query.fabric.clone(), filters },
            order,
            after: after.max(query.from.map_or(Ok(0), |from| last_before(store, from))?),
            until,
            from: query.from,
            to: query.to,
            scan: None,
        };
        history.place_end()?;
        Ok(history)
    }
}

/// An id holds the seq of the event that created its thing, and this is the way back.
fn event_at(ledger: &Ledger, seq: Seq) -> Result<Option<EventView>, Refusal> {
    Ok(ledger.events(seq.saturating_sub(1)).read(1, |_, _, _| true)?.pop())
}

/// The last event so far that is earlier than `time`.
fn last_before(store: &Store, time: Time) -> Result<Seq, Error> {
    let number = store.number_at_time(Time::from_micros(time.micros().saturating_sub(1)))?;
    Ok(store.head_at(number)?.seq)
}

impl History {
    /// At most `limit` events. The work is bounded, so it may give none although more follow.
    pub fn read(&mut self, limit: usize) -> Result<Vec<EventView>, Refusal> {
        let present = self.ledger.seq();
        self.place_end()?;
        let seqs = self.after.saturating_add(1)..=self.until.min(present);
        if seqs.is_empty() {
            return Ok(Vec::new());
        }
        let mut events = match (self.sieve.filters.is_empty(), self.order) {
            (true, Order::Oldest) => self.scan_forwards(limit, seqs),
            (true, Order::Newest) => self.scan_backwards(limit, seqs),
            (false, _) => self.look_up(limit, seqs, present),
        }?;
        // A period may begin later than the log ended when it was asked for.
        events.retain(|event| self.from.is_none_or(|from| event.at >= from));
        Ok(events)
    }

    /// Where a later call can go on.
    pub fn position(&self) -> Seq {
        match self.order {
            Order::Oldest => self.after,
            Order::Newest => self.until,
        }
    }

    /// Whether no further event can match, now or later.
    pub fn is_over(&self) -> bool {
        self.after >= self.until
    }

    /// Whether it has looked at all that it is going to of the events up to `seq`.
    pub fn has_passed(&self, seq: Seq) -> bool {
        self.after >= self.until.min(seq)
    }

    fn place_end(&mut self) -> Result<(), Error> {
        let store = self.ledger.store();
        if let Some(to) = self.to.take_if(|to| store.head().time >= *to) {
            self.until = self.until.min(last_before(store, to)?);
        }
        Ok(())
    }

    fn scan_forwards(&mut self, limit: usize, seqs: RangeInclusive<Seq>) -> Result<Vec<EventView>, Refusal> {
        let cursor = self.scan.take().filter(|cursor| cursor.position() == self.after);
        let cursor = self.scan.insert(cursor.unwrap_or_else(|| self.ledger.events(self.after)));
        let events = cursor
            .read(limit, |fabric, seq, event| seqs.contains(&seq) && self.sieve.keeps(fabric, seq, event))?;
        self.after = cursor.position().min(*seqs.end());
        Ok(events)
    }

    fn scan_backwards(&mut self, limit: usize, seqs: RangeInclusive<Seq>) -> Result<Vec<EventView>, Refusal> {
        let (last, before) = (*seqs.end(), seqs.end().saturating_sub(BACKWARD_STEP).max(self.after));
        let (mut cursor, mut events) = (self.ledger.events(before), Vec::new());
        while cursor.position() < last {
            let mut step = cursor.read((last - cursor.position()) as usize, |_, _, _| true)?;
            step.retain(|view| self.sieve.keeps(&view.fabric, view.seq, &view.event));
            events.append(&mut step);
        }
        events.reverse();
        self.until = events.get(limit).map_or(before, |next| next.seq);
        events.truncate(limit);
        Ok(events)
    }

    fn look_up(
        &mut self,
        limit: usize,
        seqs: RangeInclusive<Seq>,
        present: Seq,
    ) -> Result<Vec<EventView>, Refusal> {
        let (index, order, mut events) = (self.index.clone(), self.order, Vec::new());
        let mut is_ready = index.step_towards(present)?;
        for filter in &mut self.sieve.filters {
            is_ready = is_ready && filter.learn(&index, present)?;
        }
        if !is_ready {
            return Ok(events);
        }

        // The runs of several keys are complete only as far as the shortest goes.
        let (mut postings, mut whole) = (Vec::new(), seqs.clone());
        for (key, slots) in self.sieve.filters[0].keys() {
            let Some(run) = index.run(&key, &seqs, order) else { return Ok(events) };
            if let Some(last) = run.last().filter(|_| run.len() >= Index::RUN) {
                whole = match order {
                    Order::Oldest => *whole.start()..=last.seq.min(*whole.end()),
                    Order::Newest => last.seq.max(*whole.start())..=*whole.end(),
                };
            }
            postings.extend(run.into_iter().filter(|posting| posting.slots.may_meet(slots)));
        }
        postings.retain(|posting| whole.contains(&posting.seq));
        postings.sort_by_key(|posting| if order == Order::Oldest { posting.seq } else { !posting.seq });
        postings.dedup();

        let (mut fetcher, mut bytes) = (index.fetcher(), 0);
        for posting in &postings {
            if events.len() >= limit || bytes >= KEPT_BYTES {
                return Ok(events);
            }
            let found = fetcher.fetch(posting)?;
            if self.sieve.keeps(&found.fabric, found.seq, &found.event) {
                bytes += json_len(&found.event);
                events.push(found.into_view(self.ledger.peek(|state| state.epochs().at(posting.seq))));
            }
            self.pass(posting.seq..=posting.seq);
        }
        self.pass(whole);
        Ok(events)
    }

    fn pass(&mut self, seqs: RangeInclusive<Seq>) {
        match self.order {
            Order::Oldest => self.after = *seqs.end(),
            Order::Newest => self.until = seqs.start() - 1,
        }
    }
}
