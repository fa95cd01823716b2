//! Sources, what they show, and findings.

use gpuledger_schema::{
    ClosureCause, CoverageChange, DisputedHold, FindingChange, FindingClosure, FindingKind, Name, SetAside,
    Shown, Sighting, Subject, Synced, Time,
};

use crate::collections::{Map, Shared};
use crate::state::{Fabric, Finding, KeptReport, Part, Reading, Reclaim, ServerIx, Sight, Source};

impl Fabric {
    pub(super) fn hear(&mut self, at: Time, synced: &Synced) {
        let observed = Some(synced.observed_at);
        // Once its alarm is dismissed, a source that sends only suspect reports is as good as silent.
        let suspect = Subject::about(&synced.source, FindingKind::SuspectReport);
        let unheard = synced.set_aside && self.finding(&suspect).is_some_and(|finding| finding.dismissed);
        self.change_source(at, &synced.source, |source| {
            if synced.inventory {
                source.listed.recent_at = observed;
            }
            // Inventory is no sign of life from a source whose reports are being waited for.
            if (synced.report.is_some() && !unheard) || (source.seen.is_empty() && !synced.set_aside) {
                // Nor is the same listing again, as of a file that nothing rewrites.
                let is_new = source.seen.is_empty() || synced.observed_at > source.observed_at;
                if is_new {
                    source.received_at = at;
                }
                if is_new || source.is_live() {
                    source.interval_seconds = synced.interval_seconds.or(source.interval_seconds);
                }
            }
            match &synced.report {
                None if source.seen.is_empty() => {
                    source.observed_at = source.observed_at.max(synced.observed_at)
                }
                None => {}
                Some(header) if synced.set_aside => {
                    source.set_aside.get_or_insert_default().header =
                        Some((synced.observed_at, header.clone()));
                }
                Some(header) => {
                    source.manner = Some((header.shows, header.mode));
                    source.observed_at = source.observed_at.max(synced.observed_at);
                    for measure in &header.sees {
                        let coverage = source.seen.entry(measure.clone()).or_default();
                        coverage.latest = coverage.latest.max(observed);
                        *(if header.covers_all {
                            &mut coverage.everywhere
                        } else {
                            &mut coverage.recent_at
                        }) = observed;
                    }
                }
            }
        });
    }

    pub(super) fn cover(&mut self, at: Time, change: &CoverageChange) {
        let added: Vec<_> = change.added.iter().map(|server| self.servers.intern(server)).collect();
        let removed: Vec<_> = change.removed.iter().map(|server| self.servers.intern(server)).collect();
        self.change_source(at, &change.source, |source| {
            let coverage = match &change.counter {
                Some(measure) => source.seen.entry(measure.clone()).or_default(),
                None => &mut source.listed,
            };
            for server in removed {
                coverage.recent.remove(&server);
                coverage.earlier.extend(coverage.recent_at.map(|last| (server, last)));
            }
            for server in added {
                coverage.recent.insert(server);
                coverage.earlier.remove(&server);
            }
        });
    }

    pub(super) fn set_aside(&mut self, at: Time, report: &SetAside) {
        self.change_source(at, &report.source, |source| {
            let kept = source.set_aside.get_or_insert_default();
            if !report.continued {
                *kept = KeptReport::default();
            }
            kept.covers.extend_from_slice(&report.covers);
            kept.tenants.extend_from_slice(&report.tenants);
        });
    }

    /// Changes a source, which is added if it is new, and the indexes over it.
    fn change_source(&mut self, at: Time, name: &Name, change: impl FnOnce(&mut Source)) {
        let source =
            self.sources.entry(name.clone()).or_insert_with(|| Shared::new(Source::new(name.clone(), at)));
        let source = &mut **source;
        let expectation =
            |source: &Source| source.patience_ends(source.received_at).map(|end| (end, name.clone()));
        let before = expectation(source);
        change(source);
        if expectation(source) != before {
            before.and_then(|before| self.expected_sources.remove(&before));
            self.expected_sources.extend(expectation(source));
        }
        if source.is_live() && !source.seen.is_empty() {
            self.watchers.insert(name.clone());
        } else {
            self.watchers.remove(name);
        }
    }

    pub(super) fn sight(&mut self, source: &Name, sightings: &[Sighting]) {
        let server_of = |sighting: &Sighting| match &sighting.shown {
            Shown::Server { server, .. } => Some(server.clone()),
            Shown::Fabric { .. } => None,
        };
        for run in sightings.chunk_by(|left, right| server_of(left) == server_of(right)) {
            let server = server_of(&run[0]).map(|server| self.servers.intern(&server));
            let mut sights = Vec::new();
            for Sighting { tenant, counter, shown } in run {
                let tenant = self.tenants.intern(tenant);
                match (shown, server) {
                    (Shown::Server { count, gpu_ids, absent_gpus, refs, suspected, .. }, Some(server)) => {
                        let gpus = self.servers[server].hardware.identify(gpu_ids, absent_gpus);
                        let (source, measure, refs) = (source.clone(), counter.clone(), refs.clone());
                        let reading = Reading { gpus, count: *count };
                        sights.push(Sight { tenant, source, measure, suspected: *suspected, reading, refs });
                    }
                    (Shown::Fabric { total }, _) => {
                        self.tenants[tenant].change_gap(source, counter, |gap| gap.total = *total);
                    }
                    (Shown::Server { .. }, None) => unreachable!("a run has the server of its sightings"),
                }
            }
            let Some(server) = server else { continue };
            self.change_sights(server, |server| {
                for sight in sights {
                    server
                        .sights
                        .retain(|old| !old.is(source, sight.tenant, &sight.measure, sight.suspected));
                    server.sights.extend((sight.reading.count > 0).then_some(sight));
                }
            });
        }
    }

    /// Its word on health goes by `serverChanged` events of their own.
    pub(super) fn forget(&mut self, at: Time, name: &Name) {
        self.change_source(at, name, |source| source.interval_seconds = None);
        self.sources.remove(name);
        let sighted =
            self.servers.iter().filter(|server| server.sights.iter().any(|sight| sight.source == *name));
        for server in sighted.map(|server| server.ix).collect::<Vec<_>>() {
            self.change_sights(server, |server| server.sights.retain(|sight| sight.source != *name));
        }
        let totalled = self.tenants.iter().filter(|tenant| tenant.gaps.iter().any(|gap| gap.source == *name));
        for tenant in totalled.map(|tenant| tenant.ix).collect::<Vec<_>>() {
            self.tenants[tenant].gaps.retain(|gap| gap.source != *name);
        }
    }

    pub(super) fn revise_finding(&mut self, at: Time, change: &FindingChange) {
        let subject = &change.subject;
        let parts: Vec<_> = change.holds.iter().map(|hold| self.read_part(hold)).collect();
        self.finding_subjects.insert(change.finding, subject.clone());
        let finding = self.findings.entry(subject.clone()).or_insert_with(|| {
            Shared::new(Finding {
                id: change.finding,
                revision: 0,
                since: at,
                dismissed: false,
                parts: Map::default(),
                placed: 0,
                unplaced: 0,
                figures: (None, None),
                reclaim: None,
            })
        });
        let finding = &mut **finding;
        (finding.revision, finding.dismissed) = (change.revision, false);
        (finding.unplaced, finding.figures) = (change.unplaced, (change.ledger, change.observed));
        for (server, part) in &parts {
            finding.placed += u128::from(part.size());
            finding.placed -= finding.parts.get(server).map_or(0, |former| former.size().into());
            put(&mut finding.parts, *server, part.clone());
            // An approval lapses with the dispute, and does not return with a later one.
            if let Some(Reclaim { parts: approved, .. }) = &mut finding.reclaim
                && let Some(still) = approved.get(server).map(|approved| approved.within(part))
            {
                put(approved, *server, still);
            }
        }

        match (subject.kind, &subject.tenant, &subject.source) {
            (FindingKind::Stranded, Some(tenant), _) => {
                let (tenant, ripe) =
                    (self.tenants.intern(tenant), at.minus_seconds(self.settings.grace_seconds));
                for (server, _) in parts {
                    self.change_strandings(server, tenant, |strandings| {
                        strandings
                            .iter_mut()
                            .for_each(|stranding| stranding.opened |= stranding.since <= ripe);
                    });
                }
            }
            (FindingKind::StaleSource, _, Some(name)) => {
                let source = &self.sources[name];
                let expectation = source.patience_ends(source.received_at).map(|end| (end, name.clone()));
                expectation.and_then(|expectation| self.expected_sources.remove(&expectation));
            }
            _ => {}
        }
        self.meter_disputes(at, subject);
    }

    pub(super) fn close_finding(&mut self, at: Time, closure: &FindingClosure) {
        let subject = &closure.subject;
        let dismissed = closure.cause == ClosureCause::Dismissed;
        if dismissed && subject.kind != FindingKind::StaleSource {
            let finding = &mut *self.findings[subject];
            (finding.dismissed, finding.reclaim) = (true, None);
        } else {
            self.findings.remove(subject);
            self.finding_subjects.remove(&closure.finding);
        }
        match (subject.kind, &subject.source) {
            (FindingKind::StaleSource, Some(name)) if dismissed => {
                self.change_source(at, name, |source| source.interval_seconds = None);
            }
            (FindingKind::SuspectReport, Some(name)) if !dismissed => {
                self.change_source(at, name, |source| source.set_aside = None);
            }
            _ => {}
        }
        self.meter_disputes(at, subject);
    }

    pub(super) fn request_reclaim(&mut self, at: Time, request: &FindingChange) {
        let parts: Vec<_> = request.holds.iter().map(|hold| self.read_part(hold)).collect();
        let reclaim = &mut self.findings[&request.subject].reclaim;
        let reclaim = reclaim.get_or_insert_with(|| Reclaim { requested_at: at, parts: Map::default() });
        reclaim.requested_at = at;
        reclaim.parts.extend(parts);
    }

    fn read_part(&self, hold: &DisputedHold) -> (ServerIx, Part) {
        let server = self.servers.find(&hold.server).expect("an event names only servers that exist");
        let gpus = server.hardware.identify(&hold.gpu_ids, &hold.absent_gpus);
        (server.ix, Part { gpus, count: hold.count, allocations: hold.allocations.clone() })
    }

    fn meter_disputes(&mut self, at: Time, subject: &Subject) {
        if let Some(tenant) = &subject.tenant {
            let tenant = self.tenants.intern(tenant);
            let disputed = self.disputed(&self.tenants[tenant]);
            self.tenants[tenant].meters.dispute(at, &disputed);
        }
    }
}

fn put(parts: &mut Map<ServerIx, Part>, server: ServerIx, part: Part) {
    if part.is_empty() {
        parts.remove(&server);
    } else {
        parts.insert(server, part);
    }
}
