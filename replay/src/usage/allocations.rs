//! Usage by allocation. The state forgets an allocation when it ends, so this replays the period.

use foldhash::HashMap;
use gpuledger_domain::{Charge, State};
use gpuledger_schema::{AllocationId, Entry, Refusal, ServerName, Time};
use itertools::Itertools;

use super::{Account, Bill, Line, Lines};
use crate::Past;

impl Past {
    /// The first `room` lines, from those of the allocation `first` on.
    pub(super) fn allocated(
        &self,
        bill: &Bill,
        first: Option<AllocationId>,
        room: usize,
    ) -> Result<Lines, Refusal> {
        let store = self.ledger.store();
        // Ids sort by age, so a later page needs nothing from before its first allocation.
        let created = first.map_or(Ok(0), |first| store.number_of_seq(first.seq()))?;
        let start = store.head_at(store.number_at_time(bill.from)?.max(created.saturating_sub(1)))?;
        let mut state = self.state_after(start.number)?;
        let mut tally = Tally { bill, first, room, lines: Lines::new(), running: HashMap::default() };
        for server in state.charges(bill.fabric, None).into_iter().map(|(server, _)| server).dedup() {
            tally.start(&state, server, bill.from);
        }

        for record in store.after(start) {
            let record = record?;
            if record.time() >= bill.to || tally.is_final() {
                break;
            }
            for entry in record.entries() {
                state.apply(record.time(), entry);
                if matches!(entry, Entry::Command(command) if command.fabric == *bill.fabric) {
                    let mut servers = Vec::new();
                    entry.events().iter().for_each(|event| event.each_server(|server| servers.push(server)));
                    servers.dedup();
                    for server in servers {
                        tally.stop(server, record.time());
                        tally.start(&state, server, record.time());
                    }
                }
            }
        }
        for server in tally.running.keys().cloned().collect::<Vec<_>>() {
            tally.stop(&server, bill.to);
        }
        Ok(tally.lines)
    }
}

/// Keeps only the lines that can be on the page, so its memory does not grow with the period.
struct Tally<'a> {
    bill: &'a Bill<'a>,
    first: Option<AllocationId>,
    room: usize,
    lines: Lines,
    /// What is being run up on each server, and since when.
    running: HashMap<ServerName, (Time, Vec<(Line, Charge)>)>,
}

impl Tally<'_> {
    fn is_full(&self) -> bool {
        self.lines.len() >= self.room
    }

    /// Whether nothing later can change it, since later allocations sort after all that it holds.
    fn is_final(&self) -> bool {
        self.is_full() && self.running.is_empty()
    }

    fn start(&mut self, state: &State, server: &ServerName, at: Time) {
        let mut own = Vec::new();
        for (_, charge) in state.charges(self.bill.fabric, Some(server)) {
            let account = Account { tenant: charge.tenant.clone(), id: charge.tenant_id };
            let allocation = Some(charge.allocation);
            let is_beyond = self.is_full()
                && self.lines.last_key_value().is_none_or(|(last, _)| allocation > last.allocation);
            if allocation < self.first || is_beyond || !self.bill.includes(&account) {
                continue;
            }
            let line = Line { allocation, account, model: charge.model.clone() };
            if !charge.is_free() {
                self.lines.entry(line.clone()).or_default();
                if self.lines.len() > self.room {
                    self.lines.pop_last();
                }
            }
            own.push((line, charge));
        }
        if !own.is_empty() {
            self.running.insert(server.clone(), (at, own));
        }
    }

    fn stop(&mut self, server: &ServerName, at: Time) {
        let Some((since, charges)) = self.running.remove(server) else { return };
        for (line, charge) in charges {
            if let Some(usage) = self.lines.get_mut(&line) {
                *usage += charge.over(since, at);
            }
        }
    }
}
