//! From Fabric Manager's replies to a reading.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use gpuledger_schema::{
    Attachment, Counter, DEFAULT_NVLINK_PARTITION, DeviceSpec, GpuId, NVLINK_DOMAIN, Name, Plane,
    ReportedHold, ServerName, ServerSpec, TenantName, unknown_nvlink_tenant,
};
use itertools::Itertools;

use super::replies::{Domain, GpuRow, Host, Replies, Tenant};
use crate::Reading;
use crate::draft::{self, Draft, health, hold_on, label};

/// Assumed of a server whose GPUs no reply lists. The tenant's total is reported as it was given.
const USUAL_GPUS: u64 = 8;
/// Starts the `ref` of each hold. A finding names the ledger's tenant, and a reclaim needs this name back.
pub(super) const TENANT_REF: &str = "tenant/";

#[derive(Default)]
struct Fabric {
    draft: Draft,
    servers: BTreeMap<ServerName, ServerSpec>,
    /// The units that the per-GPU routes name.
    named: BTreeMap<(TenantName, Plane), BTreeMap<ServerName, ReportedHold>>,
}

pub(super) fn translate(replies: &Replies) -> Result<Reading> {
    let mut fabric = Fabric::default();
    for host in replies.hosts.iter().flatten() {
        fabric.add_host(host).with_context(|| format!("host {}", host.hostname))?;
    }
    fabric.add_domains(replies.domains.as_deref().unwrap_or_default())?;
    fabric.add_rows(&replies.rows)?;
    if replies.hosts.is_some() {
        fabric.draft.see(Counter::UfmAllocatedPorts);
    }
    if replies.domains.is_some() {
        fabric.draft.see(Counter::NmxcGpusAllocated);
    }
    match &replies.tenants {
        Some(tenants) => fabric.add_tenants(tenants)?,
        None => {
            // Without the totals, the lists speak only of their own servers and planes.
            fabric.draft.covers = Some(fabric.servers.keys().cloned().collect());
            fabric.named.retain(|(_, plane), _| plane.is_east_west());
            fabric.draft.warn("the input has no list of tenants, so GPUs and attachments were not compared");
        }
    }
    for ((tenant, _), holds) in fabric.named {
        holds.into_values().for_each(|hold| fabric.draft.hold(&tenant, hold));
    }
    fabric.draft.servers = fabric.servers.into_values().collect();
    Ok(fabric.draft.finish("fabric-manager"))
}

fn reference(tenant: &str) -> Name {
    label(&format!("{TENANT_REF}{tenant}"))
}

impl Fabric {
    /// Lists the server, with at least so many GPUs.
    fn server(&mut self, name: &ServerName, gpus: usize) -> Result<&mut ServerSpec> {
        let server = self.servers.entry(name.clone()).or_insert_with(|| ServerSpec::new(name.clone()));
        for index in server.devices.as_ref().map_or(0, Vec::len)..gpus {
            server.devices.get_or_insert_default().push(draft::gpu(index)?);
        }
        Ok(server)
    }

    fn hold(&mut self, tenant: &str, plane: Plane, server: &ServerName) -> Result<&mut ReportedHold> {
        let holds = self.named.entry((tenant.parse()?, plane)).or_default();
        let fresh = || ReportedHold { plane: Some(plane), ..hold_on(server, &reference(tenant)) };
        Ok(holds.entry(server.clone()).or_insert_with(fresh))
    }

    /// The API has a port for each GPU but does not say which. They are paired in the order of their names.
    fn add_host(&mut self, host: &Host) -> Result<()> {
        let mut gpus = Vec::new();
        for port in host.ports.iter().sorted_by_key(|port| (port.dname.len(), &port.dname)) {
            let healthy = health(!port.port_state.eq_ignore_ascii_case("down"));
            let gpu = DeviceSpec { port_guid: port.port_guid, healthy, ..draft::gpu(gpus.len())? };
            if port.allocated.unwrap_or(!port.tenant_name.is_empty()) {
                // A port that outlived its tenant is the very leak to be found.
                let names = [&*port.tenant_name, &port.pkey_value];
                let tenant = names.into_iter().find(|name| !name.is_empty()).unwrap_or("unnamed");
                let hold = self.hold(tenant, Plane::Infiniband, &host.hostname)?;
                match port.port_guid {
                    Some(guid) => hold.guids.push(guid),
                    None => hold.gpu_ids.extend(gpu.gpu_id),
                }
            }
            gpus.push(gpu);
        }
        let server = self.server(&host.hostname, 0)?;
        server.devices = Some(gpus).filter(|gpus| !gpus.is_empty());
        let alias = host.ufm_system_name.parse().ok().filter(|alias| *alias != host.hostname);
        server.aliases = alias.map(|alias| [alias].into());
        Ok(())
    }

    fn add_domains(&mut self, domains: &[Domain]) -> Result<()> {
        // Some versions count GPUs from 0 here, though from 1 everywhere else.
        let all = domains.iter().flat_map(|domain| &domain.servers).flat_map(|tray| &tray.gpus);
        let first = all.map(|gpu| gpu.gpu_id).min().unwrap_or(0).min(1);
        for domain in domains {
            let owners: HashMap<_, _> =
                domain.partitions.iter().map(|each| (each.partition_id, &each.tenant_name)).collect();
            for tray in &domain.servers {
                for gpu in &tray.gpus {
                    let gpu_id =
                        draft::slot(gpu.gpu_id - first).with_context(|| tray.server_name.to_string())?;
                    let server = self.server(&tray.server_name, gpu_id.into())?;
                    if !domain.domain_name.is_empty() {
                        server.labels = Some([(NVLINK_DOMAIN, domain.domain_name.clone())].into());
                    }
                    let partition = gpu.partition_id.filter(|&id| id != 0);
                    let owner = partition.and_then(|id| owners.get(&id).copied());
                    let tenant =
                        [Some(&gpu.tenant_name), owner].into_iter().flatten().find(|name| !name.is_empty());
                    let tenant = tenant.cloned().or(partition.map(unknown_nvlink_tenant));
                    if let Some(tenant) =
                        tenant.filter(|_| partition != Some(u32::from(DEFAULT_NVLINK_PARTITION)))
                    {
                        self.hold(&tenant, Plane::Nvlink, &tray.server_name)?.gpu_ids.push(gpu_id);
                    }
                }
            }
        }
        Ok(())
    }

    fn add_rows(&mut self, rows: &[GpuRow]) -> Result<()> {
        for (server, gpus) in rows.iter().filter_map(|row| row.gpu_hostname.as_ref()).counts() {
            if !self.servers.contains_key(server) {
                self.server(server, gpus).with_context(|| server.to_string())?;
            }
        }
        for row in rows.iter().filter(|row| !row.tenant_name.is_empty()) {
            let Some(server) = &row.server_name else { continue };
            let index =
                row.logical_gpu_name.strip_prefix('G').and_then(|index| index.parse().ok()).or(row.gpu_index);
            let gpu_id: GpuId =
                draft::slot(index.with_context(|| format!("a mapping on {server} names no GPU"))?)?;
            let gpu_ids = &mut self.hold(&row.tenant_name, Plane::Compute, server)?.gpu_ids;
            if !gpu_ids.contains(&gpu_id) {
                gpu_ids.push(gpu_id);
            }
        }
        Ok(())
    }

    fn add_tenants(&mut self, tenants: &[Tenant]) -> Result<()> {
        ensure!(tenants.iter().map(|tenant| &tenant.name).all_unique(), "a tenant is listed twice");
        let names_gpus = self.named.keys().any(|(_, plane)| *plane == Plane::Compute);
        // An InfiniBand-only fabric counts a GPU for each port, and lists a server only if it is shared.
        let counts_ports = !names_gpus
            && tenants
                .iter()
                .all(|tenant| tenant.gpus_allocated.unwrap_or(0) == tenant.ufm_allocated_ports.unwrap_or(0))
            && tenants.iter().any(|tenant| self.has_ports_but_not_whole_servers(tenant));
        let hides_servers = counts_ports
            || tenants
                .iter()
                .any(|tenant| tenant.gpus_allocated > Some(0) && tenant.servers().next().is_none());
        let is_seen = |counter: Counter| match counter {
            Counter::GpuShares => false,
            Counter::ServersAllocated if hides_servers => false,
            _ => tenants.is_empty() || tenants.iter().any(|tenant| tenant.counter(counter).is_some()),
        };
        let seen = Counter::ALL.iter().copied().filter(|&counter| is_seen(counter)).collect_vec();
        ensure!(!seen.is_empty(), "no tenant has a counter such as `gpusAllocated`");
        seen.iter().for_each(|&counter| self.draft.see(counter));
        let attached = tenants.iter().flat_map(Tenant::servers).counts();
        for tenant in tenants {
            // The other counters may be null for a tenant that has nothing on their plane.
            let lacks_gpus = tenant.gpus_allocated.is_none() && seen.contains(&Counter::GpusAllocated);
            ensure!(!lacks_gpus, "tenant {} has no `gpusAllocated`, and unknown is not zero", tenant.name);
            let is_shared = |server: &str| counts_ports || tenant.shared || attached[server] > 1;
            // Some versions count all the GPUs of a shared server for each tenant on it, and some none.
            let is_doubtful =
                |counter| counter == Counter::GpusAllocated && names_gpus && tenant.servers().any(is_shared);
            let given = seen.iter().filter(|&&counter| !is_doubtful(counter));
            self.draft.tenant(&tenant.name).counters =
                given.filter_map(|&counter| Some((counter.into(), tenant.counter(counter)?))).collect();
            self.attach(tenant, is_shared).with_context(|| format!("tenant {}", tenant.name))?;
        }
        Ok(())
    }

    /// Whether its ports are something other than all those of the servers that it lists.
    fn has_ports_but_not_whole_servers(&self, tenant: &Tenant) -> bool {
        let Some(ports) = self.named.get(&(tenant.name.clone(), Plane::Infiniband)) else { return false };
        let is_whole = |server: &str| {
            let size = self.servers.get(server).and_then(|server| server.devices.as_ref()).map(Vec::len);
            ports.get(server).map(|hold| hold.guids.len() + hold.gpu_ids.len()) == size
        };
        tenant.servers().count() != ports.len() || !tenant.servers().all(is_whole)
    }

    /// The API does not say how a server is attached. It is dedicated if the tenant's count needs all of it.
    fn attach(&mut self, tenant: &Tenant, is_shared: impl Fn(&str) -> bool) -> Result<()> {
        let servers: BTreeSet<ServerName> = tenant.servers().map(str::parse).try_collect()?;
        let named = self.named.get(&(tenant.name.clone(), Plane::Compute));
        let named: HashMap<_, _> = named
            .into_iter()
            .flatten()
            .map(|(server, hold)| (server.clone(), hold.gpu_ids.len() as u64))
            .collect();
        let size = |server: &ServerName| Some(self.servers.get(server)?.devices.as_ref()?.len() as GpuId);
        let known: HashMap<_, _> = servers.iter().map(|server| (server, size(server))).collect();
        let size = |server: &ServerName| known[server].map_or(USUAL_GPUS, u64::from);
        let unnamed = tenant.gpus_allocated.unwrap_or(0).saturating_sub(named.values().sum());
        let candidates =
            servers.iter().filter(|&server| !named.contains_key(server) && !is_shared(server)).collect_vec();
        let fills_all = unnamed >= candidates.iter().map(|server| size(server)).sum();
        for server in &servers {
            let is_candidate = candidates.binary_search(&server).is_ok();
            let is_full = named.get(server).map_or(fills_all, |&gpus| gpus >= size(server));
            let hold = self.hold(&tenant.name, Plane::Compute, server)?;
            hold.attachment =
                Some(if is_full && !is_shared(server) { Attachment::Dedicated } else { Attachment::Shared });
            match known[server] {
                _ if !is_candidate => {}
                Some(gpus) if is_full => hold.gpu_ids = (1..=gpus).collect(),
                _ if servers.len() == 1 => hold.count = unnamed,
                _ if is_full => hold.count = USUAL_GPUS,
                _ => {}
            }
        }
        Ok(())
    }
}
