//! What the sources say of a tenant as a whole.

use gpuledger_schema::{FindingKind, Time, Verdict};
use itertools::Itertools;

use crate::compare::Claim;
use crate::state::{Fabric, Server, Source, Tenant};

impl Fabric {
    pub(crate) fn verdict(&self, tenant: &Tenant, now: Time) -> Verdict {
        if self.open_leaks(tenant).next().is_some() {
            return Verdict::Leaking;
        }
        let pending = self.pending_leaks(tenant);
        // A source that is not live may never look again, so its excess counts only if it saw the last release.
        let stands = |claim: Claim| claim.source.is_live() || self.is_seen_since_release(claim);
        if pending.iter().any(|(subject, _)| self.claim(subject).is_none_or(stands))
            || self.is_unconfirmed(tenant)
        {
            return Verdict::Pending;
        }
        let dismissed = self
            .findings_of(&tenant.name)
            .any(|(subject, _)| matches!(subject.kind, FindingKind::Leak | FindingKind::Conflict));
        if pending.is_empty() && !dismissed && self.is_verified(tenant, now) {
            Verdict::Clean
        } else {
            Verdict::Unverified
        }
    }

    fn is_seen_since_release(&self, Claim { source, tenant, measure }: Claim) -> bool {
        let is_later = |looked: Option<Time>| looked > tenant.released_at;
        let Some(coverage) = source.seen.get(measure).filter(|coverage| is_later(coverage.latest)) else {
            return false;
        };
        let has_excess = |server: &Server| {
            let sight = server.sight(&source.name, tenant.ix, measure, false);
            sight.is_some_and(|sight| !server.excess_now(self.planes(), sight).is_empty())
        };
        is_later(coverage.everywhere)
            || self.servers_of(tenant).any(|server| is_later(coverage.of(server.ix)) && has_excess(server))
    }

    /// Whether a live source has yet to look at something that the tenant released.
    pub(crate) fn is_unconfirmed(&self, tenant: &Tenant) -> bool {
        let Some((changed, last)) = tenant.changed else { return false };
        let behind = |source: &&Source| {
            source.seen.values().any(|coverage| coverage.everywhere.is_none_or(|looked| looked <= changed))
        };
        let waits = |source: &Source, server: &Server| {
            self.unconfirmed(source, server).any(|(past, _)| past.tenant == tenant.ix)
        };
        // Right after a release, its own server settles the question.
        let servers = || std::iter::once(&self.servers[last]).chain(self.servers_of(tenant));
        let mut watchers = self.watchers.iter().map(|name| &*self.sources[name]).filter(behind);
        watchers.any(|source| servers().any(|server| waits(source, server)))
    }

    /// Whether on each plane a source that is not stale has reported on the tenant's servers since its holds
    /// last changed.
    fn is_verified(&self, tenant: &Tenant, now: Time) -> bool {
        let changed = tenant.changed.map(|(changed, _)| changed).max(self.restored_at);
        self.planes().iter().all(|plane| {
            let sources = self.sources.values().filter(|source| !source.is_stale(now));
            let seen =
                sources.flat_map(|source| &source.seen).filter(|(_, coverage)| coverage.latest > changed);
            let on_plane = seen.filter(|(measure, _)| {
                self.counts_gpus(measure) && self.planes_behind(measure).contains(plane)
            });
            let coverages = on_plane.map(|(_, coverage)| coverage).collect_vec();
            let looked_at = |server: &Server| {
                server.hardware.stated.retired
                    || coverages.iter().any(|coverage| coverage.of(server.ix) > changed)
            };
            !coverages.is_empty()
                && (coverages.iter().any(|coverage| coverage.everywhere > changed)
                    || self.servers_of(tenant).all(looked_at))
        })
    }
}
