//! Asking Fabric Manager to let go of what an operator approved.

use std::fmt;

use gpuledger_schema::{Counter, DisputedHold, FindingView, GpuId, GpuIds, Plane, Planes, ServerName};
use itertools::Itertools;
use reqwest::Method;
use serde_json::{Value, json};

use super::translate::TENANT_REF;

/// One call's worth of an approved request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reclaim {
    pub server: ServerName,
    /// As Fabric Manager knows it.
    pub(super) tenant: String,
    what: What,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum What {
    Units(Plane, GpuIds),
    Attachment,
}

impl Reclaim {
    /// What lets go of one of a finding's holds, on a fabric with these planes. A bare count has nothing:
    /// a guess could cut off a port that is in use.
    pub fn of(finding: &FindingView, hold: &DisputedHold, planes: Planes) -> Option<Self> {
        let what = if finding.counter == Some(Counter::ServersAllocated.into()) {
            What::Attachment
        } else {
            // Without `compute`, a finding on GPUs is about their ports.
            let plane = if planes.contains(hold.plane) { hold.plane } else { planes.iter().next()? };
            What::Units(plane, Some(hold.gpu_ids.clone()).filter(|gpu_ids| !gpu_ids.is_empty())?)
        };
        // With two of its tenants behind one of the ledger's, it is not known which has which unit.
        let shown = hold.refs.iter().filter_map(|each| each.strip_prefix(TENANT_REF)).at_most_one().ok()?;
        let tenant = shown.or(finding.tenant.as_deref())?.into();
        Some(Self { server: hold.server.clone(), tenant, what })
    }

    /// The slots whose InfiniBand ports it cuts off.
    pub(super) fn port_slots(&self) -> &[GpuId] {
        match &self.what {
            What::Units(Plane::Infiniband, gpu_ids) => gpu_ids,
            _ => &[],
        }
    }

    /// The method, the path below the tenant, and the body. `unit` is the server's scalable unit.
    pub(super) fn call(&self, unit: u32) -> (Method, &'static [&'static str], Value) {
        let server = self.server.as_str();
        match &self.what {
            What::Attachment => {
                // `shared` keeps the tenant's ports there, which need an approval of their own.
                let servers = json!([{ "serverName": server, "shared": true }]);
                (Method::PATCH, &[], json!({ "operation": "DELETE", "servers": servers }))
            }
            What::Units(Plane::Compute, gpu_ids) => {
                let gpus = gpu_ids.iter().map(|id| format!("G{}", id.saturating_sub(1))).collect_vec();
                let suid = json!({ unit.to_string(): { server: { "gpus": gpus } } });
                let body = json!({ "operation": "DELETE", "configScope": "PARTICULAR_GPU", "suid": suid });
                (Method::POST, &["gpuAllocations"], body)
            }
            What::Units(Plane::Infiniband | Plane::Nvlink, gpu_ids) => {
                let body = json!({ "operation": "DELETE", "serverNames": [server], "gpuIds": gpu_ids });
                (Method::POST, &["gpus"], body)
            }
        }
    }
}

impl fmt::Display for Reclaim {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.what {
            What::Units(plane, gpu_ids) => write!(formatter, "{plane} {}", gpu_ids.iter().join(","))?,
            What::Attachment => formatter.write_str("the attachment")?,
        }
        write!(formatter, " of {} on {}", self.tenant, self.server)
    }
}
