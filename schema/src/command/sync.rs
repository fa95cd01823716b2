//! What a source sends: inventory, a report, or both.

use std::collections::{BTreeMap, BTreeSet};

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::{bounded, fields};
use crate::{
    Attachment, GpuId, GpuIds, Guid, Labels, Measure, Name, Plane, Resources, ServerName, TenantName, Time,
};

fields! {
    /// Inventory (`servers`), a report (`tenants` with `sees`), or both.
    SyncFields { source: Name, }
    optional {
        /// Adds or updates these, and leaves the others alone.
        #[serde(deserialize_with = "bounded::optional")]
        servers: Option<Vec<ServerSpec>>,
        /// Who holds what. An unlisted tenant holds nothing.
        #[serde(deserialize_with = "bounded::optional")]
        tenants: Option<Vec<TenantReport>>,
        /// The counters that the report speaks of.
        sees: Option<Vec<Measure>>,
        /// The servers that the report speaks of; by default all.
        #[serde(deserialize_with = "bounded::optional")]
        covers: Option<Vec<ServerName>>,
        /// When the listing began; by default its arrival. A report from the future is set aside.
        observed_at: Option<Time>,
        /// Makes the source live: released units wait for its next report.
        interval_seconds: Option<u32>,
        shows: Shows,
        mode: Mode,
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Shows {
    #[default]
    Provisioned,
    /// Using less than one holds is normal.
    Usage,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Mode {
    /// The report is evidence, and grants and frees nothing.
    #[default]
    Compare,
    /// Creates the tenants, and grants them what it shows and nobody else holds.
    Adopt,
    /// Adopts, and releases what this source adopted and no longer shows.
    Follow,
}

fields! {
    /// A server as one source lists it. Omitted fields keep their value, except health.
    ServerSpec { name: ServerName, }
    optional {
        /// Short for GPUs in slots 1 to n.
        gpus: Option<u16>,
        /// Of its GPUs, unless they have their own.
        model: Option<Name>,
        /// Of its GPUs, unless they have their own. New GPUs default to `nvidia.com/gpu`.
        resource_name: Option<Name>,
        /// Replace the labels that this source gave before.
        labels: Option<Labels>,
        /// Other names by which sources know it.
        aliases: Option<BTreeSet<ServerName>>,
        traits: Option<BTreeSet<Name>>,
        /// Merged by name; 0 withdraws a resource.
        resources: Resources,
        /// By default true.
        healthy: Option<bool>,
        /// For sources that know how many GPUs are unhealthy, but not which.
        unhealthy_gpus: u16,
        #[serde(deserialize_with = "bounded::optional")]
        devices: Option<Vec<DeviceSpec>>,
    }
}

fields! {
    /// A device as one source lists it. It needs a `name`, `gpuId` or `uuid`.
    #[derive(Default)]
    DeviceSpec {}
    optional {
        /// Unique in its server.
        name: Option<Name>,
        /// Free text; `gpu` makes it a GPU, as a `gpuId` does.
        kind: Option<Name>,
        gpu_id: Option<GpuId>,
        uuid: Option<Name>,
        model: Option<Name>,
        resource_name: Option<Name>,
        port_guid: Option<Guid>,
        traits: Option<BTreeSet<Name>>,
        /// Merged by name; 0 withdraws a resource.
        resources: Resources,
        /// By default true.
        healthy: Option<bool>,
        #[serde(deserialize_with = "bounded::list")]
        devices: Vec<DeviceSpec>,
    }
}

impl DeviceSpec {
    /// Without a `kind`, it goes by what only a GPU has, or may lack.
    pub fn is_gpu(&self) -> bool {
        let looks_so = self.gpu_id.is_some() || self.resource_name.is_some() || self.name.is_none();
        self.kind.as_ref().map_or(looks_so, |kind| *kind == crate::DeviceFacts::GPU)
    }
}

fields! {
    /// What a source shows of one tenant, under its name or an alias.
    #[derive(Encode, Decode)]
    TenantReport { name: TenantName, }
    optional {
        /// A counter that is not given is what `holds` add up to.
        counters: BTreeMap<Measure, u64>,
        #[serde(deserialize_with = "bounded::list")]
        holds: Vec<ReportedHold>,
    }
}

fields! {
    /// Units by `gpuIds`, `uuids` or `guids`, or a `count`, `resources` or `attachment`.
    #[derive(Default, Encode, Decode)]
    ReportedHold {}
    optional {
        /// Its name or an alias. Only `uuids` and `guids` do without.
        server: Option<ServerName>,
        /// By default `infiniband` with `guids`, else `compute`.
        plane: Option<Plane>,
        gpu_ids: GpuIds,
        uuids: Vec<Name>,
        guids: Vec<Guid>,
        /// So many whole units, without saying which.
        count: u64,
        resource_name: Option<Name>,
        /// Amounts of each named GPU, else of `device`, else of the server.
        resources: Resources,
        device: Option<Name>,
        attachment: Option<Attachment>,
        /// The pod, job or PKey, to be shown on findings.
        #[serde(rename = "ref")]
        reference: Option<Name>,
    }
}

impl ReportedHold {
    pub fn plane(&self) -> Plane {
        self.plane.unwrap_or(if self.guids.is_empty() { Plane::Compute } else { Plane::Infiniband })
    }
}
