//! The differences that no finding has taken up. They are derived when they are asked for, and never stored.

use gpuledger_schema::{Counter, FindingKind, Subject};

use crate::compare::{Claim, NOW, Surplus};
use crate::state::{Fabric, Finding, Tenant, saturate};

impl Fabric {
    /// These come from totals that `apply` keeps, so a release pays nothing for the size of its tenant.
    pub(crate) fn pending_leaks(&self, tenant: &Tenant) -> Vec<(Subject, u64)> {
        let mut pending = Vec::new();
        for gap in &tenant.gaps {
            let claim = Claim { source: &self.sources[&gap.source], tenant, measure: &gap.measure };
            let leak = saturate(gap.leak).saturating_add(self.unplaced_excess(claim));
            for (kind, size) in [(FindingKind::Conflict, saturate(gap.conflict)), (FindingKind::Leak, leak)] {
                if size > 0 {
                    let subject = claim.subject(kind);
                    let known = self.finding(&subject).map_or(0, Finding::size);
                    pending.extend((size > known).then(|| (subject, size - known)));
                }
            }
        }
        for plane in self.planes().east_west().iter().filter(|_| !tenant.stranded_on.is_empty()) {
            let subject = tenant.stranded_subject(Counter::of_units(plane));
            pending.extend(
                Some(self.pending_units(&subject).size())
                    .filter(|&size| size > 0)
                    .map(|size| (subject, size)),
            );
        }
        pending
    }

    pub(crate) fn pending_shortages<'a>(
        &'a self,
        tenant: &'a Tenant,
    ) -> impl Iterator<Item = (Subject, u64)> {
        let claims = self.claims(tenant).take_while(|_| !tenant.servers.is_empty());
        let subjects = claims.map(|claim| claim.subject(claim.shortage_kind()));
        subjects
            .map(|subject| (self.pending_units(&subject).size(), subject))
            .filter(|&(size, _)| size > 0)
            .map(|(size, subject)| (subject, size))
    }

    /// The difference as it stands now, less what a finding already says.
    pub(crate) fn pending_units(&self, subject: &Subject) -> Surplus {
        let tenant = self.tenant_of(subject).expect("only a tenant has pending findings");
        let Some(claim) = self.claim(subject) else {
            let counter =
                Counter::of_units(subject.counter.as_ref().expect("ports are stranded on a counter").plane());
            return self.stranded(tenant, counter, tenant.stranded_on.iter().copied(), |_, opened| !opened);
        };
        let difference = self.difference(claim, tenant.servers.iter().copied(), NOW);
        let whole = if subject.kind.is_leak() { difference.excess } else { difference.shortage };
        let (known, mut pending) = (self.finding(subject), Surplus::default());
        if subject.kind != FindingKind::Conflict {
            pending.unplaced = whole.unplaced.saturating_sub(known.map_or(0, |known| known.unplaced));
        }
        for (server, part) in whole.parts {
            let split = || self.servers[server].split_excess(tenant.ix, claim.measure, &part);
            let part = match subject.kind {
                FindingKind::Leak => split().0,
                FindingKind::Conflict => split().1,
                _ => part,
            };
            pending.put(
                server,
                known
                    .and_then(|known| known.parts.get(&server))
                    .map_or(part.clone(), |known| part.minus(known)),
            );
        }
        pending
    }
}
