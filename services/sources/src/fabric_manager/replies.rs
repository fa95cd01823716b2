//! The replies of the Fabric API that matter here.

use anyhow::{Result, bail, ensure};
use gpuledger_schema::{Counter, Guid, ServerName, TenantName};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::input::{self, foreign};

foreign! { "camelCase"
    /// Any reply that is an object. Which list it has says what it is.
    struct Reply {
        ..
        success: Option<bool>,
        status: String,
        message: String,
        data: Option<Box<RawValue>>,
        tenants: Option<Vec<Tenant>>,
        tenant: Option<IgnoredAny>,
        hosts: Option<Vec<Host>>,
        host_count: usize,
        domains: Option<Vec<Domain>>,
    }

    struct Tenant {
        name: TenantName,
        ..
        gpus_allocated: Option<u64>,
        /// Despite its name, servers, joined by commas.
        alloted_gpus: Option<String>,
        ufm_allocated_ports: Option<u64>,
        ufm_allocated_servers: Option<u64>,
        nmxc_gpus_allocated: Option<u64>,
        nmxc_servers_allocated: Option<u64>,
        shared: bool,
    }

    struct Host { hostname: ServerName, ports: Vec<Port>, .. ufm_system_name: String, }
    struct Port {
        ..
        port_guid: Option<Guid>,
        dname: String,
        port_state: String,
        allocated: Option<bool>,
        tenant_name: String,
        pkey_value: String,
    }

    struct Domain { .. domain_name: String, partitions: Vec<Partition>, servers: Vec<Tray>, }
    struct Partition { partition_id: u32, .. tenant_name: String, }
    struct Tray { server_name: ServerName, .. gpus: Vec<LinkedGpu>, }
    struct LinkedGpu { gpu_id: u16, .. partition_id: Option<u32>, tenant_name: String, }

    /// A row of `gpuTenantMappings`, which has a `serverName`, or of `getAllGpusList`, which has a `gpuHostname`.
    struct GpuRow {
        ..
        server_name: Option<ServerName>,
        logical_gpu_name: String,
        gpu_index: Option<u16>,
        tenant_name: String,
        gpu_hostname: Option<ServerName>,
        su_id: Option<u32>,
    }
}

impl Tenant {
    pub(super) fn servers(&self) -> impl Iterator<Item = &str> {
        self.alloted_gpus
            .iter()
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .filter(|name| !name.is_empty())
    }

    pub(super) fn counter(&self, counter: Counter) -> Option<u64> {
        match counter {
            Counter::GpusAllocated => self.gpus_allocated,
            Counter::ServersAllocated => self.alloted_gpus.as_ref().map(|_| self.servers().count() as u64),
            Counter::GpuShares => None,
            Counter::UfmAllocatedPorts => self.ufm_allocated_ports,
            Counter::UfmAllocatedServers => self.ufm_allocated_servers,
            Counter::NmxcGpusAllocated => self.nmxc_gpus_allocated,
            Counter::NmxcServersAllocated => self.nmxc_servers_allocated,
        }
    }
}

/// A reply with status 200 that says it failed.
#[derive(Debug, thiserror::Error)]
#[error("it reports a failure: {0:.200}")]
pub(super) struct Failed(String);

impl Reply {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let reply: Self = input::json(text)?;
        ensure!(reply.success != Some(false) && reply.status != "error", Failed(reply.message));
        Ok(reply)
    }
}

/// All that was read of one fabric. Each list is absent until a reply has it.
#[derive(Default)]
pub(super) struct Replies {
    pub(super) tenants: Option<Vec<Tenant>>,
    pub(super) hosts: Option<Vec<Host>>,
    pub(super) domains: Option<Vec<Domain>>,
    pub(super) rows: Vec<GpuRow>,
}

impl Replies {
    pub(super) fn add(&mut self, text: &str) -> Result<()> {
        const WANTED: &str = "save the reply of GET /fabrics/FABRIC/tenants, inventoryPorts, nmxc/inventory or gpuTenantMappings";
        if text.trim_start().starts_with('[') {
            let rows: Vec<GpuRow> = input::json(text)?;
            ensure!(
                rows.iter().all(|row| row.server_name.is_some() || row.gpu_hostname.is_some()),
                "this is no list of GPUs; {WANTED}"
            );
            self.rows.extend(rows);
            return Ok(());
        }
        let Reply { data, tenants, tenant, hosts, host_count, domains, .. } = Reply::parse(text)?;
        match (tenants, hosts, domains, data) {
            (Some(tenants), ..) => once(&mut self.tenants, tenants, "tenants"),
            (_, Some(hosts), ..) => {
                ensure!(hosts.len() >= host_count, "it lists {} of {host_count} hosts", hosts.len());
                once(&mut self.hosts, hosts, "ports")
            }
            (_, _, Some(domains), _) => once(&mut self.domains, domains, "NVLink domains"),
            (.., Some(data)) if data.get().starts_with(['{', '[']) && !data.get().contains("\"data\"") => {
                self.add(data.get())
            }
            _ if tenant.is_some() => bail!("it shows one tenant, as if the others held nothing; {WANTED}"),
            _ => bail!("line 1: it has no `tenants`, `hosts` or `domains`; {WANTED}"),
        }
    }
}

fn once<T>(list: &mut Option<T>, items: T, what: &str) -> Result<()> {
    ensure!(list.replace(items).is_none(), "another input lists the {what} too; give one reply of each kind");
    Ok(())
}
