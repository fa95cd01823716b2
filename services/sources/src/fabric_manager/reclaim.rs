//! Asking Fabric Manager to let go of what an operator approved.

use std::fmt;

use gpuledger_schema::{Counter, DisputedHold, FindingId, FindingView, GpuIds, Measure, Plane, ServerName};
use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use super::translate::TENANT_REF;

/// One call's worth of an approved request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reclaim {
    pub finding: FindingId,
    pub server: ServerName,
    /// As Fabric Manager knows it.
    pub(super) tenant: String,
    what: Option<What>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum What {
    Units(Plane, GpuIds),
    Attachment,
}

impl Reclaim {
    /// What is approved of a finding. Suspects are guesses, and never among it.
    pub fn approved(finding: &FindingView) -> Vec<Self> {
        let request = finding.evidence.as_ref().and_then(|evidence| evidence.reclaim.as_ref());
        let (Some(id), Some(tenant), Some(request)) = (finding.id, &finding.tenant, request) else {
            return Vec::new();
        };
        let reclaim = |hold: &DisputedHold| {
            let what = match &finding.counter {
                Some(Measure::Counter(Counter::ServersAllocated)) => Some(What::Attachment),
                _ if hold.gpu_ids.is_empty() => None,
                _ => Some(What::Units(hold.plane, hold.gpu_ids.clone())),
            };
            // With two of its tenants behind one of the ledger's, it is not known which has which unit.
            let shown = hold
                .refs
                .iter()
                .filter_map(|reference| reference.strip_prefix(TENANT_REF))
                .at_most_one()
                .ok();
            let what = what.filter(|_| shown.is_some());
            Self {
                finding: id,
                server: hold.server.clone(),
                tenant: shown.flatten().unwrap_or(tenant).into(),
                what,
            }
        };
        request.holds.iter().map(reclaim).collect()
    }

    /// Whether it says exactly what to let go of. A bare count does not.
    pub fn is_exact(&self) -> bool {
        self.what.is_some()
    }

    /// The method, the path below the tenant, and the body. `unit` is the server's scalable unit.
    pub(super) fn call(&self, unit: u32) -> Option<(Method, &'static [&'static str], Value)> {
        let server = self.server.as_str();
        Some(match self.what.as_ref()? {
            // `shared` keeps the tenant's ports there, which need an approval of their own.
            What::Attachment => (
                Method::PATCH,
                &[],
                json!({ "operation": "DELETE", "servers": [{ "serverName": server, "shared": true }] }),
            ),
            What::Units(Plane::Compute, gpu_ids) => {
                let gpus = gpu_ids.iter().map(|id| format!("G{}", id.saturating_sub(1))).collect_vec();
                let suid = json!({ unit.to_string(): { server: { "gpus": gpus } } });
                (
                    Method::POST,
                    &["gpuAllocations"],
                    json!({ "operation": "DELETE", "configScope": "PARTICULAR_GPU", "suid": suid }),
                )
            }
            What::Units(Plane::Infiniband | Plane::Nvlink, gpu_ids) => (
                Method::POST,
                &["gpus"],
                json!({ "operation": "DELETE", "serverNames": [server], "gpuIds": gpu_ids }),
            ),
        })
    }
}

impl fmt::Display for Reclaim {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.what {
            Some(What::Units(plane, gpu_ids)) => write!(formatter, "{plane} {}", gpu_ids.iter().join(","))?,
            Some(What::Attachment) => formatter.write_str("the attachment")?,
            None => formatter.write_str("unnamed units")?,
        }
        write!(formatter, " of {} on {}", self.tenant, self.server)
    }
}
