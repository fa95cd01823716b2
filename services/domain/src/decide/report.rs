//! `sync`: whether a report counts, and what it changes in the second book.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{
    ClosureCause, Code, Counter, Event, FindingKind, Measure, Mode, Name, Plane, ReportHeader, Shown,
    Sighting, Subject, SyncFields, Synced, TenantName, TenantReport, Time, limits,
};
use itertools::Itertools;

use super::findings::Scope;
use super::listing::Listing;
use super::review::Occasion;
use super::{Decision, Draft, runs};
use crate::compare::Surplus;
use crate::state::{Reading, Server, ServerIx, Sight, TenantIx, not_found};

impl Draft<'_> {
    pub(super) fn sync(&mut self, fields: &SyncFields) -> Decision {
        let source = &fields.source;
        let observed_at = fields.observed_at.map_or(self.at, |claimed| claimed.min(self.at));
        if let Some(servers) = &fields.servers {
            self.list_servers(source, observed_at, servers)?;
        }
        let (inventory, interval_seconds) = (fields.servers.is_some(), fields.interval_seconds);
        let mut synced = Synced {
            source: source.clone(),
            observed_at,
            inventory,
            interval_seconds,
            report: None,
            set_aside: false,
        };
        let Some(tenants) = &fields.tenants else {
            self.hear(synced);
            return Ok(());
        };

        let header = self.header(fields, tenants)?;
        let covers = fields.covers.as_deref().unwrap_or_default();
        let listing = self.listing(source, (observed_at, header), covers, tenants);
        let claimed = fields.observed_at.unwrap_or(self.at);
        if let Some(why) = self.out_of_time(claimed).or_else(|| self.superseded(&listing)) {
            self.warnings.push(format!(
                "the report was set aside, and no holdings were compared: it was observed at {claimed}, {why}"
            ));
            synced.set_aside = true;
            self.hear(synced);
            return Ok(());
        }

        synced.report = Some(listing.header.clone());
        let sightings = self.new_evidence(&listing);
        match self.sudden_drop(&listing, &sightings) {
            Some((agreed, left)) => {
                let is_news = self.keep_aside(source, covers, tenants);
                self.hear(Synced { set_aside: true, ..synced });
                let drop = Surplus { unplaced: agreed - left, is_news, ..Surplus::default() };
                self.reconcile(&Subject::about(source, FindingKind::SuspectReport), Scope::All, drop, |_| {
                    (Some(agreed), Some(left))
                });
                self.warnings.push(format!(
                    "the report was set aside: it shows only {left} of the {agreed} units that both books agreed on; \
                     if that is true, resolve the suspectReport finding with accept"
                ));
            }
            None => self.take_in(&listing, sightings, synced),
        }
        Ok(())
    }

    /// Checks `sees`, where a misspelt counter would be compared with nothing and hide every leak.
    fn header(&mut self, fields: &SyncFields, tenants: &[TenantReport]) -> Decision<ReportHeader> {
        let mut sees = Vec::new();
        for measure in fields.sees.iter().flatten() {
            if let Measure::Resource(name) = measure
                && !self.fabric.resources.contains_key(name)
            {
                let counters = Counter::ALL.iter().map(|counter| -> &str { counter.into() });
                let known = counters.chain(self.fabric.resources.keys().take(256).map(Name::as_str));
                let unknown = not_found(
                    Code::InvalidCommand,
                    "counter or resource",
                    name,
                    known,
                    "sync its inventory first",
                );
                return Err(Code::InvalidCommand.because(format!("sees: {}", unknown.detail)));
            }
            let plane = measure.plane();
            let says_some = |tenant: &TenantReport| {
                tenant.counters.get(measure).is_some_and(|&value| value > 0)
                    || tenant.holds.iter().any(|hold| hold.plane() == plane)
            };
            if plane == Plane::Compute || self.fabric.planes().contains(plane) {
                sees.push(measure.clone());
            } else if tenants.iter().any(says_some) {
                self.warnings.push(format!(
                    "{measure} was not compared: the fabric has no {plane} plane; updateFabric adds one"
                ));
            }
        }
        Ok(ReportHeader { sees, covers_all: fields.covers.is_none(), shows: fields.shows, mode: fields.mode })
    }

    /// A report from the future would pass for a new one each time, and confirm releases that it never saw.
    fn out_of_time(&self, observed_at: Time) -> Option<&'static str> {
        if observed_at > self.at.plus_seconds(limits::CLOCK_SKEW_SECONDS) {
            return Some("in the future; check the source's clock and time zone");
        }
        (observed_at < self.at.minus_seconds(limits::REPORT_AGE_SECONDS)).then_some("more than an hour ago")
    }

    pub(super) fn superseded(&self, listing: &Listing) -> Option<&'static str> {
        let source = self.fabric.sources.get(&listing.source)?;
        let observed = Some(listing.observed_at);
        let newer =
            listing.header.sees.iter().filter_map(|measure| source.seen.get(measure)).any(|coverage| {
                coverage.latest > observed
                    && (listing.header.covers_all
                        || listing.covers.iter().any(|&ix| coverage.of(ix) > observed))
            });
        newer.then_some("before this source's latest for those servers")
    }

    /// Records that the source spoke, which ends an alarm about its silence.
    fn hear(&mut self, synced: Synced) {
        let (name, counts) = (synced.source.clone(), synced.report.is_some() && !synced.set_aside);
        self.emit(Event::Synced(Box::new(synced)));
        let source = &self.fabric.sources[&name];
        if !source.is_stale(self.at) {
            self.close(&Subject::about(&name, FindingKind::StaleSource), ClosureCause::Settled);
        } else if counts {
            self.warnings.push(format!(
                "source {name} is stale: it still repeats its listing of {}, which confirms no later release",
                source.observed_at
            ));
        }
    }

    /// Makes the listing the source's evidence, and compares the two books.
    pub(super) fn take_in(&mut self, listing: &Listing, sightings: Vec<Sighting>, synced: Synced) {
        let source = &listing.source;
        if listing.header.mode != Mode::Compare {
            self.adopt(listing);
        }
        // A tenant that the report drops must be looked at too, and is no longer to be found afterwards.
        let mut concerned = self.concerned(listing);
        self.emit_sightings(source, sightings);
        if !listing.header.covers_all {
            listing.header.sees.iter().for_each(|measure| self.cover(source, Some(measure), &listing.covers));
        }
        self.hear(synced);
        if self.replaces_kept_report(listing) {
            self.close(&Subject::about(source, FindingKind::SuspectReport), ClosureCause::Settled);
        }

        concerned.extend(self.concerned(listing));
        let start = listing.observed_at.minus_seconds(self.fabric.settings.grace_seconds);
        for (tenant, pairs) in &concerned.into_iter().chunk_by(|&(tenant, _)| tenant) {
            let servers = pairs.filter_map(|(_, server)| server).collect_vec();
            let whole = !listing.incomplete.contains(&self.fabric.tenants[tenant].name);
            for measure in &listing.header.sees {
                let scope = if listing.header.covers_all { Scope::All } else { Scope::Only(&servers) };
                self.review(source, tenant, measure, scope, Occasion::Report { start, whole });
                if listing.header.covers_all {
                    self.suspect(source, tenant, measure);
                }
            }
        }
    }

    /// The tenants on which either book has a word, each with its covered servers unless all are covered.
    fn concerned(&self, listing: &Listing) -> BTreeSet<(TenantIx, Option<ServerIx>)> {
        if listing.header.covers_all {
            let known = self
                .fabric
                .tenants
                .iter()
                .filter(|tenant| !tenant.servers.is_empty() || !tenant.gaps.is_empty());
            return known.map(|tenant| (tenant.ix, None)).collect();
        }
        let on = |server: &Server| {
            let tenants = server
                .lots
                .iter()
                .map(|lot| lot.tenant)
                .chain(server.sights.iter().map(|sight| sight.tenant));
            tenants.map(|tenant| (tenant, Some(server.ix))).dedup().collect_vec()
        };
        listing.covered(self.fabric).flat_map(on).collect()
    }

    pub(super) fn emit_sightings(&mut self, source: &Name, sightings: Vec<Sighting>) {
        for sightings in runs(sightings).filter(|sightings| !sightings.is_empty()) {
            self.emit(Event::EvidenceChanged { source: source.clone(), sightings });
        }
    }

    /// Where the listing differs from the source's evidence, for the counters it sees and the servers it covers.
    pub(super) fn new_evidence(&self, listing: &Listing) -> Vec<Sighting> {
        let (fabric, mut sightings) = (&*self.fabric, Vec::new());
        for server in listing.covered(fabric) {
            let replaced = |sight: &&Sight| {
                !sight.suspected && sight.source == listing.source && listing.sees(&sight.measure)
            };
            let mut old = server.sights.iter().filter(replaced).collect_vec();
            for showing in listing.on(server.ix) {
                let tenant = fabric.tenants.find(&showing.tenant).map(|tenant| tenant.ix);
                for measure in &listing.header.sees {
                    let (reading, refs) =
                        (showing.read(fabric, server, measure), &showing.refs[measure.plane() as usize]);
                    let former = old
                        .iter()
                        .position(|sight| Some(sight.tenant) == tenant && sight.measure == *measure);
                    let former = former.map(|index| old.swap_remove(index));
                    if former
                        .map_or(reading.count > 0, |sight| sight.reading != reading || sight.refs != *refs)
                    {
                        sightings.push(sighting(server, &showing.tenant, measure, &reading, refs, false));
                    }
                }
            }
            for Sight { tenant, measure, .. } in old {
                sightings.push(sighting(
                    server,
                    &fabric.tenants[*tenant].name,
                    measure,
                    &Reading::default(),
                    &[],
                    false,
                ));
            }
        }

        let mut totals: BTreeMap<_, _> = listing
            .totals
            .iter()
            .map(|((tenant, measure), &total)| ((tenant, measure), Some(total)))
            .collect();
        for tenant in fabric.tenants.iter().take_while(|_| listing.header.covers_all) {
            for gap in tenant.gaps.iter().filter(|gap| {
                gap.total.is_some() && gap.source == listing.source && listing.sees(&gap.measure)
            }) {
                if *totals.entry((&tenant.name, &gap.measure)).or_default() == gap.total {
                    totals.remove(&(&tenant.name, &gap.measure));
                }
            }
        }
        for ((tenant, measure), total) in totals {
            sightings.push(Sighting {
                tenant: tenant.clone(),
                counter: measure.clone(),
                shown: Shown::Fabric { total },
            });
        }
        sightings
    }
}

pub(super) fn sighting(
    server: &Server,
    tenant: &TenantName,
    measure: &Measure,
    reading: &Reading,
    refs: &[Name],
    suspected: bool,
) -> Sighting {
    let (gpu_ids, absent_gpus) = server.hardware.name(&reading.gpus);
    let (server, count, refs) = (server.name.clone(), reading.count, refs.to_vec());
    let shown = Shown::Server { server, count, gpu_ids, absent_gpus, refs, suspected };
    Sighting { tenant: tenant.clone(), counter: measure.clone(), shown }
}
