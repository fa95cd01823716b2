//! Fabrics, servers and GPUs, as the Fabric API shows them.

use std::collections::{BTreeMap, HashMap};

use gpuledger_domain::{Need, Reader, permit};
use gpuledger_schema::{
    Code, DeviceView, Digest, FabricName, FindingState, GpuId, Guid, Name, Page, Pkey, Plane, Query, Refusal,
    ServerName, ServerView, SlotView, TenantName, TenantView, UnitState, nvlink_domain,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tenants::{APPLIED, partition};
use super::{Handled, view};
use crate::http::reply;
use crate::{Call, Lane};

/// Replies with a row for each GPU are structs, which take a tenth of the memory of JSON trees.
macro_rules! rows {
    ($($name:ident { $($(#[$meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct $name { $($(#[$meta])* $field: $type,)* }
    )*};
}

rows! {
    Ports {
        success: bool,
        host_count: usize,
        total_port_count: usize,
        available_port_count: usize,
        allocated_port_count: usize,
        hosts: Vec<Host>,
    }
    Host {
        hostname: ServerName,
        ufm_system_name: ServerName,
        port_count: usize,
        available_count: usize,
        allocated_count: usize,
        ports: Vec<Port>,
    }
    Port {
        port_guid: Option<Guid>,
        dname: String,
        port_state: &'static str,
        allocated: bool,
        tenant_id: Option<u64>,
        tenant_name: Option<TenantName>,
        pkey_value: Option<Pkey>,
    }

    Domains {
        success: bool,
        summary: Value,
        domains: Vec<Domain>,
    }
    Domain {
        domain_id: String,
        domain_name: String,
        connection_state: &'static str,
        partitions: Vec<Value>,
        servers: Vec<Tray>,
    }
    Tray {
        server_name: ServerName,
        total_gpus: usize,
        free_gpus: usize,
        allocated_gpus: usize,
        gpus: Vec<LinkedGpu>,
    }
    LinkedGpu {
        gpu_uid: Option<Name>,
        gpu_id: GpuId,
        partition_id: Option<u16>,
        tenant_name: Option<TenantName>,
    }

    Mapping {
        id: usize,
        fabric_name: FabricName,
        server_name: ServerName,
        logical_gpu_name: String,
        gpu_index: GpuId,
        tenant_name: TenantName,
        config_status: &'static str,
    }
    Gpu {
        gpu_hostname: ServerName,
        gpu_port: String,
        gpu_status: UnitState,
        su_id: u32,
        tenant_name: String,
        #[serde(rename = "config_status")]
        config_status: &'static str,
    }
}

pub(super) async fn fabrics(call: Call) -> Handled {
    let app = call.app.clone();
    let list = move || {
        let (now, state) = (call.app.ledger.now(), call.app.ledger.state());
        Page::all(Query::default(), |query| state.fabrics(now, call.caller(), query))
    };
    let fabrics = app.run(Lane::Page, list).await?.into_iter().map(|fabric| {
        let (north_south, east_west) =
            (fabric.planes.contains(Plane::Compute), !fabric.planes.east_west().is_empty());
        let [a, b, c, d, ..] = Digest::of(fabric.name.as_bytes()).0;
        json!({
            "id": u32::from_be_bytes([a, b, c, d]) >> 1,
            "fabricName": fabric.name,
            "description": fabric.planes.to_string(),
            "numOfSUs": 1,
            "maxNumOfSUs": 1,
            "isOnesControlled": false,
            "n-sTenantAware": north_south,
            "nsTenantAware": north_south,
            "e-wTenantAware": east_west,
            "ewTenantAware": east_west,
            "createdAt": fabric.created_at,
            "updatedAt": fabric.created_at,
        })
    });
    Ok(reply::json(&json!({"fabrics": Value::from_iter(fabrics)})))
}

/// Those that could be dedicated now.
pub(super) async fn available(call: Call) -> Handled {
    view(call, |call, reader| {
        permit(call.caller(), Need::Fleet(&call.path("fabric")?))?;
        let is_free = |server: &ServerView| {
            server.tenants.is_empty() && server.free_gpus > 0 && server.free_gpus == server.slots.len() as u64
        };
        let names = servers(reader, None)?.into_iter().filter(is_free).map(|server| server.name);
        Ok(json!({"availableGPUs": Vec::from_iter(names)}))
    })
    .await
}

/// The ledger reads no UFM itself. Listing the findings compares what the sources last said with the present holds.
pub(super) async fn sync(call: Call) -> Handled {
    view(call, |call, reader| {
        permit(call.caller(), Need::Fleet(&call.path("fabric")?))?;
        reader.check_plane(Plane::Infiniband)?;
        let (hosts, findings) = (servers(reader, None)?, Page::all(Query::default(), |query| reader.findings(query))?);
        let open = findings.iter().filter(|finding| finding.state == FindingState::Open).count();
        let pending = findings.len() - open;
        Ok(json!({
            "success": true,
            "fabricName": call.path::<FabricName>("fabric")?,
            "message": format!("compared with what the sources last reported: {open} findings are open, {pending} pending"),
            "timestamp": call.app.ledger.now(),
            "hostsDiscovered": hosts.iter().filter(|host| host.gpus > 0).count(),
            "portsDiscovered": hosts.iter().map(|host| host.gpus).sum::<u64>(),
            "openFindings": open,
            "pendingFindings": pending,
        }))
    })
    .await
}

pub(super) async fn ports(call: Call) -> Handled {
    view(call, |_, reader| {
        reader.check_plane(Plane::Infiniband)?;
        let (tenants, mut hosts) = (tenants(reader)?, Vec::new());
        for server in servers(reader, None)?.iter().filter(|server| !server.slots.is_empty()) {
            let port = |(slot, gpu): (&SlotView, DeviceView)| {
                let tenant = holder(slot, Plane::Infiniband).and_then(|name| tenants.get(name));
                Port {
                    port_guid: gpu.port_guid,
                    dname: gpu_name(slot),
                    port_state: if gpu.healthy && !gpu.absent { "Active" } else { "Down" },
                    allocated: slot.planes.contains(Plane::Infiniband),
                    tenant_id: tenant.map(|tenant| tenant.id.seq()),
                    tenant_name: tenant.map(|tenant| tenant.name.clone()),
                    pkey_value: tenant.and_then(|tenant| tenant.pkey),
                }
            };
            let (available_count, allocated_count) = free_and_held(server, Plane::Infiniband);
            hosts.push(Host {
                hostname: server.name.clone(),
                ufm_system_name: server.aliases.first().unwrap_or(&server.name).clone(),
                port_count: server.slots.len(),
                available_count,
                allocated_count,
                ports: slotted(reader, server)?.map(port).collect(),
            });
        }
        Ok(Ports {
            success: true,
            host_count: hosts.len(),
            total_port_count: hosts.iter().map(|host| host.port_count).sum(),
            available_port_count: hosts.iter().map(|host| host.available_count).sum(),
            allocated_port_count: hosts.iter().map(|host| host.allocated_count).sum(),
            hosts,
        })
    })
    .await
}

pub(super) async fn nvlink(call: Call) -> Handled {
    view(call, |_, reader| {
        reader.check_plane(Plane::Nvlink)?;
        let (tenants, servers) = (tenants(reader)?, servers(reader, None)?);
        let mut partitions = HashMap::<&str, Vec<Value>>::new();
        for tenant in tenants.values() {
            for each in &tenant.nvlink_partitions {
                partitions.entry(&each.domain).or_default().push(partition(tenant, each));
            }
        }
        let mut trays = BTreeMap::<&str, Vec<Tray>>::new();
        for server in servers.iter().filter(|server| !server.slots.is_empty()) {
            let gpu = |(slot, gpu): (&SlotView, DeviceView)| {
                let tenant = holder(slot, Plane::Nvlink).and_then(|name| tenants.get(name));
                LinkedGpu {
                    gpu_uid: gpu.uuid,
                    gpu_id: slot.gpu_id - 1,
                    partition_id: tenant
                        .and_then(|tenant| Some(tenant.nvlink_partitions.first()?.partition_id)),
                    tenant_name: tenant.map(|tenant| tenant.name.clone()),
                }
            };
            let (free_gpus, allocated_gpus) = free_and_held(server, Plane::Nvlink);
            trays.entry(nvlink_domain(&server.name, &server.labels)).or_default().push(Tray {
                server_name: server.name.clone(),
                total_gpus: server.slots.len(),
                free_gpus,
                allocated_gpus,
                gpus: slotted(reader, server)?.map(gpu).collect(),
            });
        }
        let sum = |count: fn(&Tray) -> usize| trays.values().flatten().map(count).sum::<usize>();
        let summary = json!({
            "totalDomains": trays.len(),
            "totalServers": sum(|_| 1),
            "totalGpus": sum(|tray| tray.total_gpus),
            "freeGpus": sum(|tray| tray.free_gpus),
            "allocatedGpus": sum(|tray| tray.allocated_gpus),
        });
        let domain = |(name, servers): (&str, _)| Domain {
            domain_id: name.into(),
            domain_name: name.into(),
            connection_state: "UNKNOWN",
            partitions: partitions.remove(name).unwrap_or_default(),
            servers,
        };
        Ok(Domains { success: true, summary, domains: trays.into_iter().map(domain).collect() })
    })
    .await
}

pub(super) async fn mappings(call: Call) -> Handled {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Filter {
        tenant_name: Option<String>,
    }
    view(call, |call, reader| {
        let only = call.query::<Filter>()?.tenant_name.filter(|name| !name.is_empty());
        let only = only.map(|name| name.parse::<TenantName>()).transpose();
        let only = only.map_err(|error| Code::InvalidQuery.because(format!("tenantName: {error}")))?;
        let servers = match servers(reader, only.clone()) {
            Err(refusal) if refusal.code == Code::TenantNotFound => Vec::new(),
            servers => servers?,
        };
        let (fabric, mut rows) = (call.path::<FabricName>("fabric")?, Vec::new());
        for (server, slot) in each_slot(&servers) {
            let holder =
                holder(slot, Plane::Compute).filter(|&name| only.as_ref().is_none_or(|only| only == name));
            let id = rows.len() + 1;
            rows.extend(holder.map(|tenant| Mapping {
                id,
                fabric_name: fabric.clone(),
                server_name: server.clone(),
                logical_gpu_name: gpu_name(slot),
                gpu_index: slot.gpu_id - 1,
                tenant_name: tenant.clone(),
                config_status: APPLIED,
            }));
        }
        Ok(rows)
    })
    .await
}

pub(super) async fn gpus(call: Call) -> Handled {
    view(call, |_, reader| {
        let gpu = |(server, slot): (&ServerName, &SlotView)| Gpu {
            gpu_hostname: server.clone(),
            gpu_port: gpu_name(slot),
            gpu_status: slot.state,
            su_id: 0,
            tenant_name: slot.tenant.as_deref().unwrap_or_default().into(),
            config_status: APPLIED,
        };
        Ok(each_slot(&servers(reader, None)?).map(gpu).collect::<Vec<_>>())
    })
    .await
}

fn servers(reader: &Reader, tenant: Option<TenantName>) -> Result<Vec<ServerView>, Refusal> {
    Page::all(Query { tenant, ..Query::default() }, |query| reader.servers(query))
}

fn tenants(reader: &Reader) -> Result<BTreeMap<TenantName, TenantView>, Refusal> {
    let tenants = Page::all(Query::default(), |query| reader.tenants(query))?;
    Ok(tenants.into_iter().map(|tenant| (tenant.name.clone(), tenant)).collect())
}

fn each_slot(servers: &[ServerView]) -> impl Iterator<Item = (&ServerName, &SlotView)> {
    servers.iter().flat_map(|server| server.slots.iter().map(|slot| (&server.name, slot)))
}

/// Each slot with its GPU. A server's devices begin with those, in the same order.
fn slotted<'a>(
    reader: &Reader,
    server: &'a ServerView,
) -> Result<impl Iterator<Item = (&'a SlotView, DeviceView)>, Refusal> {
    let on_server = Query { server: Some(server.name.clone()), ..Query::default() };
    Ok(server.slots.iter().zip(Page::all(on_server, |query| reader.devices(query))?))
}

fn holder(slot: &SlotView, plane: Plane) -> Option<&TenantName> {
    slot.tenant.as_ref().filter(|_| slot.planes.contains(plane))
}

/// A unit that is unhealthy, withheld or on a GPU that is held on another plane is neither.
fn free_and_held(server: &ServerView, plane: Plane) -> (usize, usize) {
    let count = |test: &dyn Fn(&SlotView) -> bool| server.slots.iter().filter(|slot| test(slot)).count();
    (count(&|slot| slot.state == UnitState::Free), count(&|slot| slot.planes.contains(plane)))
}

fn gpu_name(slot: &SlotView) -> String {
    format!("G{}", slot.gpu_id - 1)
}
