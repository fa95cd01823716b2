//! Reports that drop too much at once to be believed.

use std::collections::BTreeMap;

use gpuledger_schema::{
    Code, Counter, Event, Name, Plane, ServerName, SetAside, Shows, Sighting, Synced, TenantReport, Time,
};
use itertools::Itertools;

use super::listing::Listing;
use super::{Decision, Draft, runs};
use crate::state::TenantIx;

/// A report is suspect only if it drops at least so many units.
const SUSPECT_UNITS: u64 = 100;

impl Draft<'_> {
    /// If the report drops most of the units on which both books agreed: how many those were, and are left.
    pub(super) fn sudden_drop(&self, listing: &Listing, sightings: &[Sighting]) -> Option<(u64, u64)> {
        if listing.header.shows == Shows::Usage || sightings.is_empty() {
            return None;
        }
        let (fabric, source) = (&*self.fabric, &listing.source);
        let start = listing.observed_at.minus_seconds(fabric.settings.grace_seconds);
        let (mut agreed, mut left) = (0, 0);
        for counter in Plane::ALL.iter().map(|&plane| Counter::of_units(plane)) {
            let measure = &counter.into();
            // Without `compute`, `gpusAllocated` counts the ports again.
            let counted_twice = !fabric.planes().contains(counter.plane()) && listing.header.sees.len() > 1;
            if !listing.sees(measure) || counted_twice {
                continue;
            }
            let mut by_tenant = BTreeMap::<TenantIx, (u64, u64)>::new();
            for server in listing.covered(fabric) {
                for tenant in server.tenants() {
                    let ledger = fabric.gauge(server).read(measure, &server.holding(tenant)).count;
                    let old =
                        server.sight(source, tenant, measure, false).map_or(0, |sight| sight.reading.count);
                    let showing = listing
                        .on(server.ix)
                        .iter()
                        .find(|showing| showing.tenant == fabric.tenants[tenant].name);
                    let new = showing.map_or(0, |showing| showing.read(fabric, server, measure).count);
                    let (before, after) = by_tenant.entry(tenant).or_default();
                    (*before, *after) = (*before + old.min(ledger), *after + new.min(ledger));
                }
            }
            for (tenant, (before, after)) in by_tenant {
                let tenant = &fabric.tenants[tenant];
                let old_total = tenant
                    .gap(source, measure)
                    .and_then(|gap| gap.total)
                    .filter(|_| listing.header.covers_all);
                // A total may well drop by what the ledger itself has lately released.
                let released = || fabric.total_range(tenant, measure, start).1 - tenant.counters[counter];
                let before = old_total
                    .map_or(before, |total| total.saturating_sub(released()))
                    .min(tenant.counters[counter]);
                let after =
                    listing.totals.get(&(tenant.name.clone(), measure.clone())).copied().unwrap_or(after);
                (agreed, left) = (agreed + before, left + after.min(before));
            }
        }
        (agreed - left >= SUSPECT_UNITS && left * 2 < agreed).then_some((agreed, left))
    }

    /// Logs a suspect report, and says whether it did: it does not if the same is kept already.
    pub(super) fn keep_aside(
        &mut self,
        source: &Name,
        covers: &[ServerName],
        tenants: &[TenantReport],
    ) -> bool {
        let pieces = |tenant: &TenantReport| {
            let mut counters = Some(tenant.counters.clone());
            let piece = |holds| TenantReport {
                name: tenant.name.clone(),
                counters: counters.take().unwrap_or_default(),
                holds,
            };
            runs(tenant.holds.clone()).map(piece).collect_vec()
        };
        let tenants = tenants.iter().flat_map(pieces).collect_vec();
        let kept = self.fabric.sources.get(source).and_then(|source| source.set_aside.as_ref());
        if kept.is_some_and(|kept| kept.covers == covers && kept.tenants == tenants) {
            return false;
        }
        let covers =
            runs(covers.to_vec()).filter(|covers| !covers.is_empty()).map(|covers| (covers, Vec::new()));
        for (index, (covers, tenants)) in
            covers.chain(runs(tenants).map(|tenants| (Vec::new(), tenants))).enumerate()
        {
            self.emit(Event::ReportSetAside(Box::new(SetAside {
                source: source.clone(),
                continued: index > 0,
                covers,
                tenants,
            })));
        }
        true
    }

    /// Whether a listing speaks of all that the kept report does, as that of another rack would not.
    pub(super) fn replaces_kept_report(&self, listing: &Listing) -> bool {
        let Some(kept) = &self.fabric.sources[&listing.source].set_aside else { return false };
        let mut servers = kept.covers.iter().filter_map(|name| self.fabric.server(name).ok());
        kept.header.as_ref().is_some_and(|(_, header)| {
            let covered = listing.header.covers_all
                || (!header.covers_all && servers.all(|server| listing.covers.contains(&server.ix)));
            covered && header.sees.iter().any(|measure| listing.sees(measure))
        })
    }

    /// Applies the report that was set aside, as of the time at which it was observed.
    pub(super) fn accept(&mut self, source: &Name) -> Decision {
        let kept = self.fabric.sources[source].set_aside.clone().expect("the finding is about a kept report");
        let (observed_at, header): (Time, _) = kept.header.expect("a kept report is followed by its header");
        let listing = self.listing(source, (observed_at, header.clone()), &kept.covers, &kept.tenants);
        if let Some(why) = self.superseded(&listing) {
            return Err(
                Code::Outdated.because(format!("that report was observed {why}; dismiss the finding"))
            );
        }
        let (source, report) = (source.clone(), Some(header));
        let synced = Synced {
            source,
            observed_at,
            inventory: false,
            interval_seconds: None,
            report,
            set_aside: false,
        };
        self.take_in(&listing, self.new_evidence(&listing), synced);
        Ok(())
    }
}
