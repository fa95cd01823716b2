//! Which releases an excess in a bare total most likely means.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuledger_schema::{FindingKind, Measure, Name, Time};
use itertools::Itertools;

use super::Draft;
use super::report::sighting;
use crate::compare::Claim;
use crate::state::{Fabric, Reading, ServerIx, TenantIx};

impl Draft<'_> {
    /// Where a source gives only a total, and that is in excess, points at the releases that it most likely
    /// means, so that they are withheld. A server's release is suspected whole, as nobody knows which part.
    pub(super) fn suspect(&mut self, source: &Name, tenant: TenantIx, measure: &Measure) {
        let fabric = &*self.fabric;
        let claim = Claim { source: &fabric.sources[source], tenant: &fabric.tenants[tenant], measure };
        let old = fabric
            .servers_of(claim.tenant)
            .filter_map(|server| Some((server.ix, &server.sight(source, tenant, measure, true)?.reading)));
        let old: BTreeMap<_, _> = old.collect();
        let leak = fabric.finding(&claim.subject(FindingKind::Leak));
        let dismissed = leak.filter(|leak| leak.dismissed).map_or(0, |leak| leak.unplaced);
        let excess = fabric.unplaced_excess(claim).saturating_sub(dismissed);

        let mut new = BTreeMap::<ServerIx, Reading>::new();
        if excess > 0 && !fabric.planes_behind(measure).is_empty() {
            let releases = fabric.releases(claim);
            let mut suspected = 0;
            let mut take = |up_to: u64, eligible: &dyn Fn(Time, ServerIx) -> bool| {
                for (until, server, released) in &releases {
                    if suspected < up_to && eligible(*until, *server) {
                        let reading = new.entry(*server).or_default();
                        suspected -= reading.count;
                        reading.gpus |= &released.gpus;
                        reading.count = reading.gpus.len().max(released.count);
                        suspected += reading.count;
                    }
                }
            };
            // A later release that went well must not take the place of those that an open finding began with.
            if let Some(leak) = leak.filter(|leak| !leak.dismissed) {
                take(leak.unplaced.min(excess), &|until, server| {
                    until <= leak.since && old.contains_key(&server)
                });
            }
            take(excess, &|_, _| true);
        }

        let (nothing, mut sightings) = (Reading::default(), Vec::new());
        for server in old.keys().chain(new.keys()).sorted().dedup() {
            if old.get(server).copied() != new.get(server) {
                let reading = new.get(server).unwrap_or(&nothing);
                sightings.push(sighting(
                    &fabric.servers[*server],
                    &claim.tenant.name,
                    measure,
                    reading,
                    &[],
                    true,
                ));
            }
        }
        self.emit_sightings(source, sightings);
    }
}

impl Fabric {
    /// What the tenant gave back of a measure and the source does not name, latest first.
    fn releases(&self, Claim { source, tenant, measure }: Claim) -> Vec<(Time, ServerIx, Reading)> {
        let mut releases = Vec::new();
        for server in self.servers_of(tenant).filter(|server| !server.hardware.stated.retired) {
            let read = |holding: &_| self.gauge(server).read(measure, holding);
            let mut known = read(&server.holding(tenant.ix));
            if let Some(sight) = server.sight(&source.name, tenant.ix, measure, false) {
                known = Reading {
                    gpus: known.gpus | &sight.reading.gpus,
                    count: known.count.max(sight.reading.count),
                };
            }
            for past in server.past_of(tenant.ix) {
                let then = read(&past.holding);
                let released = match measure.counts_servers() {
                    true => Reading { count: then.count.saturating_sub(known.count), ..Reading::default() },
                    false => Reading::of(&then.gpus - &known.gpus),
                };
                known = Reading { gpus: known.gpus | &then.gpus, count: known.count.max(then.count) };
                releases.extend((released.count > 0).then_some((past.until, server.ix, released)));
            }
        }
        releases.sort_by_key(|&(until, server, _)| (Reverse(until), server));
        releases
    }
}
