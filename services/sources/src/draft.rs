//! A reading in the making.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{
    Counter, DeviceSpec, GpuId, Measure, Name, ReportedHold, ServerName, ServerSpec, Shows, SyncFields,
    TenantName, TenantReport, limits,
};
use itertools::Itertools;

use crate::Reading;

/// A GPU's own resources, of which a tenant may hold a share.
pub(crate) const MEMORY: Name = Name::constant("memoryMiB");
pub(crate) const CORES: Name = Name::constant("cores");
/// As a number of GPUs to keep back: all, even those that only another source lists.
pub(crate) const ALL_GPUS: u16 = limits::SERVER_DEVICES as u16;

#[derive(Default)]
pub(crate) struct Draft {
    pub(crate) servers: Vec<ServerSpec>,
    bare_nodes: Vec<ServerSpec>,
    /// With none, there is no report.
    pub(crate) sees: BTreeSet<Measure>,
    /// Absent for every server.
    pub(crate) covers: Option<BTreeSet<ServerName>>,
    shows: Shows,
    tenants: BTreeMap<TenantName, TenantReport>,
    uncertain: BTreeSet<ServerName>,
    /// Each message with what it is about, so that a fault on a thousand servers takes one line.
    warnings: BTreeMap<String, BTreeSet<String>>,
}

/// Whether a scheduler's node takes new work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Readiness {
    Ready,
    /// Cordoned, draining or powered down: nothing is broken, but nothing may be granted.
    Closed,
    Down,
}

impl Readiness {
    fn apply_to(self, server: &mut ServerSpec) {
        match self {
            Self::Ready => {}
            Self::Closed => server.unhealthy_gpus = ALL_GPUS,
            Self::Down => server.healthy = Some(false),
        }
    }
}

impl Draft {
    /// For a source that shows usage, and speaks only of its own nodes.
    pub(crate) fn of_scheduler() -> Self {
        Self { covers: Some(BTreeSet::new()), shows: Shows::Usage, ..Self::default() }
    }

    /// Lists a scheduler's node. With no devices it says nothing of them.
    pub(crate) fn list_node(&mut self, mut server: ServerSpec, gpus: Vec<DeviceSpec>, readiness: Readiness) {
        readiness.apply_to(&mut server);
        // A count does not say of which vendor's GPUs it speaks.
        let is_mixed = !gpus.iter().map(|gpu| &gpu.resource_name).all_equal();
        if server.unhealthy_gpus > 0 && (is_mixed || usize::from(server.unhealthy_gpus) >= gpus.len()) {
            server.unhealthy_gpus = ALL_GPUS;
        }
        // Nothing else closes a server that offers only slices.
        if readiness == Readiness::Closed
            && gpus.is_empty()
            && server.resources.values().any(|&amount| amount > 0)
        {
            server.healthy = Some(false);
        }
        server.devices = (!gpus.is_empty()).then_some(gpus);
        self.servers.push(server);
    }

    /// Notes the health of a node that shows no accelerator.
    pub(crate) fn note_bare_node(&mut self, name: &ServerName, readiness: Readiness) {
        let mut server = ServerSpec::new(name.clone());
        readiness.apply_to(&mut server);
        self.bare_nodes.push(server);
    }

    pub(crate) fn see(&mut self, counter: Counter) {
        self.sees.insert(counter.into());
    }

    pub(crate) fn cover(&mut self, server: &ServerName) {
        if let Some(covers) = &mut self.covers {
            covers.insert(server.clone());
        }
    }

    /// Closes a server and keeps it out of the report, because the input shows only part of what is held there.
    pub(crate) fn leave_out(&mut self, server: &ServerName, why: &str) {
        self.uncertain.insert(server.clone());
        self.warn_of(format!("holdings were not compared, and no GPU may be granted, where {why}"), server);
    }

    pub(crate) fn tenant(&mut self, name: &TenantName) -> &mut TenantReport {
        self.tenants.entry(name.clone()).or_insert_with(|| TenantReport::new(name.clone()))
    }

    pub(crate) fn hold(&mut self, tenant: &TenantName, hold: ReportedHold) {
        if let Some(server) = &hold.server {
            self.cover(server);
        }
        self.tenant(tenant).holds.push(hold);
    }

    pub(crate) fn warn(&mut self, message: impl Into<String>) {
        self.warnings.entry(message.into()).or_default();
    }

    pub(crate) fn warn_of(&mut self, message: impl Into<String>, subject: impl ToString) {
        self.warnings.entry(message.into()).or_default().insert(subject.to_string());
    }

    pub(crate) fn finish(mut self, source: &str) -> Reading {
        let certain = |server: &ServerName| !self.uncertain.contains(server);
        for server in
            self.servers.iter_mut().chain(&mut self.bare_nodes).filter(|server| !certain(&server.name))
        {
            Readiness::Closed.apply_to(server);
        }
        let mut fields = SyncFields::new(label(source));
        let covers = self.covers.take().map(|covers| covers.into_iter().filter(certain).collect_vec());
        if !self.sees.is_empty() && covers.as_ref().is_none_or(|covers| !covers.is_empty()) {
            for tenant in self.tenants.values_mut() {
                tenant.holds.retain(|hold| hold.server.as_ref().is_none_or(certain));
            }
            fields.tenants = Some(self.tenants.into_values().collect());
            fields.sees = Some(self.sees.into_iter().collect());
            fields.covers = covers;
            fields.shows = self.shows;
        }
        let mut warnings =
            self.warnings.into_iter().map(|(text, subjects)| spell(text, &subjects)).collect_vec();
        if self.servers.is_empty() && fields.tenants.is_none() {
            warnings.push("the input shows no GPU and nobody who holds one".into());
        }
        if !self.servers.is_empty() || fields.tenants.is_none() {
            fields.servers = Some(self.servers);
        }
        Reading { fields, warnings, bare_nodes: self.bare_nodes }
    }
}

fn spell(message: String, subjects: &BTreeSet<String>) -> String {
    const SHOWN: usize = 8;
    let first = subjects.iter().take(SHOWN).join(", ");
    match subjects.len() {
        0 => message,
        1..=SHOWN => format!("{message}: {first}"),
        all => format!("{message}: {first} and {} more", all - SHOWN),
    }
}

/// A name made of text that only has to be recognisable, such as a pod's reference.
pub(crate) fn label(text: &str) -> Name {
    let clean: String = text.chars().filter(|c| !c.is_control()).take(253).collect();
    clean.parse().unwrap_or(Name::constant("unnamed"))
}

/// The slot of the GPU with this index, which counts from 0.
pub(crate) fn slot(index: impl TryInto<usize>) -> anyhow::Result<GpuId> {
    let index = index.try_into().ok().filter(|&index| index < limits::SERVER_DEVICES);
    index
        .map(|index| index as GpuId + 1)
        .ok_or_else(|| anyhow::anyhow!("a server has at most {} GPUs", limits::SERVER_DEVICES))
}

/// The GPU with this index, of which nothing else is known yet.
pub(crate) fn gpu(index: impl TryInto<usize>) -> anyhow::Result<DeviceSpec> {
    Ok(DeviceSpec { gpu_id: Some(slot(index)?), ..DeviceSpec::default() })
}

/// A hold that names nothing yet.
pub(crate) fn hold_on(server: &ServerName, reference: &Name) -> ReportedHold {
    ReportedHold {
        server: Some(server.clone()),
        reference: Some(reference.clone()),
        ..ReportedHold::default()
    }
}

/// Health as a `sync` states it, where saying nothing means healthy.
pub(crate) fn health(healthy: bool) -> Option<bool> {
    (!healthy).then_some(false)
}
