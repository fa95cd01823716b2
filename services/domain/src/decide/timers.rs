//! What happens because time passes: leases end, ports are found stranded, and sources go stale.

use gpuledger_schema::{
    Caller, CommandEntry, Decided, Entry, FindingKind, Name, ReleaseCause, Subject, Time,
};
use itertools::Itertools;

use super::Draft;
use super::findings::Scope;
use super::release::all_planes;
use crate::State;
use crate::compare::Surplus;
use crate::state::Fabric;

impl State {
    /// When [`Self::run_timers`] next has work. No source is blamed for its silence before `up_since`, when the
    /// ledger could not have heard it.
    pub fn due(&self, up_since: Time) -> Option<Time> {
        self.fabrics.values().filter_map(|fabric| fabric.due(up_since)).min()
    }

    /// Does what is due at `at`, and returns the entries to log, already applied.
    pub fn run_timers(&mut self, at: Time, up_since: Time) -> Vec<Entry> {
        let due = self.fabrics.values().filter(|fabric| fabric.due(up_since).is_some_and(|due| due <= at));
        let mut entries = Vec::new();
        for fabric in due.map(|fabric| fabric.name.clone()).collect_vec() {
            let (epoch, seq) = (self.epoch(), self.seq);
            let mut draft = Draft::new(&mut self.fabrics[&fabric], at, epoch, seq);
            draft.expire_leases();
            draft.open_strandings();
            draft.open_stale_sources(up_since);
            let Draft { events, warnings, .. } = draft;
            self.advance(at, events.iter());
            let (actor, result) = (Caller::LEDGER.name, Decided::Applied);
            entries.push(Entry::Command(CommandEntry {
                fabric,
                receipt: None,
                actor,
                reason: None,
                result,
                warnings,
                events,
            }));
        }
        entries
    }
}

impl Fabric {
    fn due(&self, up_since: Time) -> Option<Time> {
        let lease = self.leases.get_min().map(|&(end, _)| end);
        let stranding = self
            .unopened_strandings
            .get_min()
            .map(|&(since, ..)| since.plus_seconds(self.settings.grace_seconds));
        let mut due = lease.into_iter().chain(stranding).min();
        for (earliest, source) in self.expected_sources.iter() {
            if due.is_some_and(|due| due <= *earliest) {
                break;
            }
            due = due.into_iter().chain([self.stale_at(source, *earliest, up_since)]).min();
        }
        due
    }

    fn stale_at(&self, source: &Name, earliest: Time, up_since: Time) -> Time {
        self.sources[source].patience_ends(up_since).map_or(earliest, |end| end.max(earliest))
    }
}

impl Draft<'_> {
    fn expire_leases(&mut self) {
        while let Some(&(_, id)) = self.fabric.leases.get_min().filter(|&&(end, _)| end <= self.at) {
            let tenant = self.fabric.allocations[id].tenant;
            self.emit_release(tenant, self.cuts_of(tenant, id, all_planes()), ReleaseCause::Expired);
        }
        self.settle_findings();
    }

    fn open_strandings(&mut self) {
        let ripe = self.at.minus_seconds(self.fabric.settings.grace_seconds);
        let strandings = self.fabric.unopened_strandings.iter().take_while(|&&(since, ..)| since <= ripe);
        let strandings = strandings.map(|&(_, server, tenant)| (tenant, server)).sorted().dedup();
        for (tenant, pairs) in &strandings.collect_vec().into_iter().chunk_by(|&(tenant, _)| tenant) {
            self.review_stranded(tenant, &pairs.map(|(_, server)| server).collect_vec());
        }
    }

    fn open_stale_sources(&mut self, up_since: Time) {
        let overdue = self.fabric.expected_sources.iter().take_while(|&&(earliest, _)| earliest <= self.at);
        let stale =
            overdue.filter(|(earliest, source)| self.fabric.stale_at(source, *earliest, up_since) <= self.at);
        for source in stale.map(|(_, source)| source.clone()).collect_vec() {
            let silence = Surplus { unplaced: 1, is_news: true, ..Surplus::default() };
            self.reconcile(&Subject::about(&source, FindingKind::StaleSource), Scope::All, silence, |_| {
                (None, None)
            });
        }
    }
}
