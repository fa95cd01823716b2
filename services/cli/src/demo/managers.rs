//! Simulated fabric managers. They do what the ledger grants, but sometimes fail to let go.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuledger_domain::Reader;
use gpuledger_schema::*;
use serde_json::{Value, json};

/// Each source, and the planes that it sees.
const SOURCES: [(&str, &[Plane]); 2] =
    [("fabric-manager", &[Plane::Compute, Plane::Infiniband]), ("nmx-c", &[Plane::Nvlink])];

#[derive(Default)]
pub(super) struct Managers {
    /// What stays configured until an operator reclaims it.
    stuck: Vec<(TenantName, Hold)>,
}

/// One page is enough for all that the demo has, and for all that its user could add by hand.
pub(super) fn everything() -> Query {
    Query { limit: Some(limits::PAGE_ITEMS), ..Query::new() }
}

impl Managers {
    /// They will miss the release of these holds.
    pub(super) fn stick(&mut self, tenant: &TenantName, holds: impl IntoIterator<Item = Hold>) {
        self.stuck.extend(holds.into_iter().map(|hold| (tenant.clone(), hold)));
    }

    /// Lets go of what was reclaimed, then lists the fabric: a `sync` from each source, under its name.
    pub(super) fn report(
        &mut self,
        ledger: &Reader,
        at: Time,
        interval: Option<u32>,
    ) -> Result<Vec<(Name, Value)>> {
        for finding in ledger.findings(&everything())?.items {
            if finding.evidence.is_some_and(|evidence| evidence.reclaim.is_some()) {
                self.stuck.retain(|(tenant, _)| finding.tenant.as_ref() != Some(tenant));
            }
        }
        let allocations = ledger.allocations(&everything())?.items;
        let granted = allocations.iter().flat_map(|one| one.holds.iter().map(|hold| (&one.tenant, hold)));
        let shown: Vec<_> = granted.chain(self.stuck.iter().map(|(tenant, hold)| (tenant, hold))).collect();

        let reports = SOURCES.map(|(source, planes)| {
            let mut tenants = BTreeMap::<_, Vec<_>>::new();
            for (tenant, Hold { server, plane, gpu_ids, .. }) in &shown {
                if plane.is_some_and(|plane| planes.contains(&plane)) && !gpu_ids.is_empty() {
                    tenants.entry(tenant).or_default().push(json!({"server": server, "plane": plane, "gpuIds": gpu_ids}));
                }
            }
            let report = json!({
                "type": "sync",
                "source": source,
                "observedAt": at,
                "intervalSeconds": interval,
                "sees": Vec::from_iter(planes.iter().copied().map(Counter::of_units)),
                "tenants": Value::from_iter(tenants.iter().map(|(name, holds)| json!({"name": name, "holds": holds}))),
            });
            (Name::constant(source), report)
        });
        Ok(reports.into())
    }
}
