//! Request bodies, and the one command that each stands for. Unknown fields are ignored, and any may be null.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{
    Action, Allocate, Assign, DeleteTenant, GpuId, GpuIds, Membership, Plane, Portion, Release, ServerName,
    TenantFields, TenantName,
};
use serde::Deserialize;

use super::Failure;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
pub(super) struct Webhook {
    enable_webhook: Option<bool>,
    webhook_url: Option<String>,
}

impl Webhook {
    pub(super) fn refuse(self) -> Result<(), Failure> {
        match self.enable_webhook.unwrap_or(self.webhook_url.is_some_and(|url| !url.is_empty())) {
            true => Err(Failure::unsupported(
                "gpuledger calls no webhooks, and nothing was done; poll /operations/{id}, or follow the events \
                 on NATS or /v1/events",
            )),
            false => Ok(()),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NewTenant {
    tenant_name: Option<TenantName>,
    description: Option<String>,
    max_gpus_allowed: Option<i64>,
    /// The provider sends both spellings, and then all of it once more under `tenant`.
    #[serde(rename = "maxGPUsAllowed")]
    quota: Option<i64>,
    tenant: Option<Box<NewTenant>>,
}

impl NewTenant {
    pub(super) fn action(self) -> Result<Action, Failure> {
        let inner = self.tenant.unwrap_or_default();
        let name = self.tenant_name.or(inner.tenant_name);
        let name = name.ok_or_else(|| malformed("tenantName: name the tenant"))?;
        let quota = match self.max_gpus_allowed.or(self.quota).or(inner.max_gpus_allowed).or(inner.quota) {
            None | Some(-1) => None,
            Some(most @ 1..) => Some(most.unsigned_abs()),
            Some(other) => {
                let detail =
                    format!("maxGpusAllowed: {other} is neither positive nor -1, which is unlimited");
                return Err(Failure::invalid("MAX_GPUS_INVALID", detail));
            }
        };
        Ok(Action::CreateTenant(TenantFields {
            description: self.description.or(inner.description),
            max_gpus_allowed: Some(quota),
            ..TenantFields::new(name)
        }))
    }
}

pub(super) fn delete_tenant(tenant: TenantName) -> Action {
    Action::DeleteTenant(DeleteTenant { detach: true, or_deleted: true, ..DeleteTenant::new(tenant) })
}

/// The body of a PATCH.
#[derive(Deserialize)]
pub(super) struct Servers {
    operation: Option<String>,
    servers: Option<Vec<Server>>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    rename_all_fields = "camelCase",
    expecting = "a server's name, or an object with a serverName"
)]
enum Server {
    Named(String),
    Described { server_name: String, shared: Option<bool> },
}

impl Servers {
    pub(super) fn action(self, tenant: TenantName) -> Result<Action, Failure> {
        let adds = adds(self.operation.as_deref())?;
        let entries = self.servers.into_iter().flatten().map(|server| match server {
            Server::Named(name) => (name, false),
            Server::Described { server_name, shared } => (server_name, shared.unwrap_or(false)),
        });
        let mut holds = Vec::new();
        for (name, shared) in BTreeSet::from_iter(entries) {
            holds.push(Portion { shared, ..Portion::new(server_name(&name)?) });
        }
        let holds = Some(some_servers(holds)?);
        Ok(match adds {
            true => Action::Allocate(Allocate { holds, ..Allocate::new(tenant) }),
            false => Action::Release(Release { holds, ..release(tenant) }),
        })
    }
}

/// The body of `/gpus`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Ports {
    pub operation: Option<String>,
    pub server_names: Option<Vec<String>>,
    pub gpu_ids: Option<GpuIds>,
    membership: Option<String>,
}

impl Ports {
    pub(super) fn action(&self, tenant: TenantName) -> Result<Action, Failure> {
        let adds = adds(self.operation.as_deref())?;
        let names = BTreeSet::from_iter(self.server_names.iter().flatten());
        let servers =
            some_servers(names.into_iter().map(|name| server_name(name)).collect::<Result<_, _>>()?)?;
        let membership = self.membership.as_deref().filter(|text| !text.is_empty());
        let membership = membership.map(|text| text.to_lowercase().parse::<Membership>()).transpose();
        let membership = membership.map_err(|_| malformed("membership: use full or limited"))?;
        let gpu_ids = self.gpu_ids.clone();
        Ok(match adds {
            true => Action::Assign(Assign { gpu_ids, membership, ..Assign::new(tenant, servers) }),
            false => Action::Release(Release {
                servers: Some(servers),
                gpu_ids,
                assigned: true,
                ..release(tenant)
            }),
        })
    }
}

/// The body of `/gpuAllocations`.
#[derive(Deserialize)]
pub(super) struct Gpus {
    operation: Option<String>,
    /// By scalable unit, which says nothing that the server's name does not.
    suid: Option<BTreeMap<String, BTreeMap<String, GpuNames>>>,
}

#[derive(Deserialize)]
struct GpuNames {
    gpus: Vec<String>,
}

impl Gpus {
    pub(super) fn action(self, tenant: TenantName) -> Result<Action, Failure> {
        let adds = adds(self.operation.as_deref())?;
        let mut servers = BTreeMap::<ServerName, BTreeSet<GpuId>>::new();
        for (server, GpuNames { gpus }) in self.suid.into_iter().flat_map(BTreeMap::into_values).flatten() {
            let slots = servers.entry(server_name(&server)?).or_default();
            for gpu in gpus {
                slots.insert(
                    slot_of(&gpu).ok_or_else(|| malformed(format!("gpus: {gpu:.20} is not G0, G1, …")))?,
                );
            }
        }
        // `shared` spares the ports of GPUs that the tenant does not hold on `compute`.
        let portion = |(server, slots)| Portion {
            gpu_ids: Some(GpuIds::from_iter(slots)),
            shared: !adds,
            ..Portion::new(server)
        };
        let holds = Some(some_servers(servers.into_iter().map(portion).collect())?);
        let planes = Some(Plane::Compute.into());
        Ok(match adds {
            true => Action::Allocate(Allocate { holds, planes, if_attached: true, ..Allocate::new(tenant) }),
            false => Action::Release(Release { holds, ..release(tenant) }),
        })
    }
}

/// `G0` is the GPU in slot 1.
fn slot_of(name: &str) -> Option<GpuId> {
    name.strip_prefix('G')?.parse::<GpuId>().ok()?.checked_add(1)
}

/// A destroy may come again, or after its tenant's.
fn release(tenant: TenantName) -> Release {
    Release { or_deleted: true, ..Release::new(tenant) }
}

fn adds(operation: Option<&str>) -> Result<bool, Failure> {
    match operation {
        Some("ADD") => Ok(true),
        Some("DELETE") => Ok(false),
        _ => Err(Failure::invalid("INVALID_OPERATION", "operation: use ADD or DELETE")),
    }
}

fn server_name(name: &str) -> Result<ServerName, Failure> {
    name.parse().map_err(|error| Failure::invalid("INVALID_SERVER_LIST", format!("{error}")))
}

fn some_servers<T>(servers: Vec<T>) -> Result<Vec<T>, Failure> {
    match servers.is_empty() {
        true => Err(Failure::invalid("INVALID_SERVER_LIST", "name at least one server")),
        false => Ok(servers),
    }
}

fn malformed(detail: impl Into<String>) -> Failure {
    Failure::invalid("INVALID_REQUEST_BODY", detail)
}
