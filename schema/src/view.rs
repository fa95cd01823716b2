//! What reads answer with.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::*;

macro_rules! views {
    ($($(#[$meta:meta])* $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }
    )*};
}

/// One page of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `cursor` of the next page; null on the last.
    pub next: Option<String>,
    /// The position that the page shows.
    pub seq: Seq,
    pub epoch: Epoch,
    /// For `candidates`, how many servers were turned down for each cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reasons: Option<Reasons>,
}

impl<T> Page<T> {
    /// The items of every page of a list.
    pub fn all(filter: Query, page: impl Fn(&Query) -> Result<Self, Refusal>) -> Result<Vec<T>, Refusal> {
        Self::all_as(filter, page, |item| item)
    }

    /// The same, keeping only a part of each.
    pub fn all_as<U>(
        filter: Query,
        page: impl Fn(&Query) -> Result<Self, Refusal>,
        keep: fn(T) -> U,
    ) -> Result<Vec<U>, Refusal> {
        let (mut query, mut all) = (Query { limit: Some(limits::PAGE_ITEMS), ..filter }, Vec::new());
        loop {
            let Self { items, next, .. } = page(&query)?;
            all.extend(items.into_iter().map(keep));
            query.cursor = next;
            if query.cursor.is_none() {
                return Ok(all);
            }
        }
    }
}

/// The state of a device or port: the first of these that applies.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum UnitState {
    Held,
    Absent,
    Quarantined,
    Unhealthy,
    Withheld,
    Free,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum FindingState {
    Open,
    /// A difference that a lagging source would explain. Only a later report can open it.
    Pending,
}

impl FindingState {
    /// What findings are sorted by: the worst has the least.
    pub fn rank(self, kind: FindingKind, size: u64) -> impl Ord {
        (!kind.is_alarm(), self, kind, Reverse(size))
    }
}

/// Why a GPU that is free on paper cannot be granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum WithholdingCause {
    /// An open `leak` or `conflict`.
    Finding,
    /// A live source has not reported since the release.
    Unconfirmed,
    /// A live source still shows it.
    StillShown,
    /// A live source has not reported since the ledger was restored.
    Restored,
    /// A source counts unhealthy GPUs on the server without naming them.
    UnhealthyCount,
}

views! {
    FabricView {
        name: FabricName,
        planes: Planes,
        grace_seconds: u32,
        servers: u64,
        tenants: u64,
        /// Those that are not absent.
        gpus: u64,
        free_gpus: u64,
        held_gpus: u64,
        withheld_gpus: u64,
        /// Those that nobody holds.
        unhealthy_gpus: u64,
        /// Those that nobody holds.
        quarantined_gpus: u64,
        /// The part of `heldGpus` that is in quarantine.
        held_quarantined_gpus: u64,
        created_at: Time,
    }

    TenantView {
        id: TenantId,
        name: TenantName,
        description: Option<String>,
        max_gpus_allowed: Option<u64>,
        aliases: Vec<Name>,
        /// Its partition on `infiniband`.
        pkey: Option<Pkey>,
        /// One for each domain in which it holds ports on `nvlink`.
        nvlink_partitions: Vec<PartitionView>,
        counters: Counters,
        resources: Resources,
        /// What counts against the quota: each GPU once, a share by its largest fraction.
        gpus_charged: f64,
        /// GPUs that it holds which are unhealthy or absent.
        unhealthy_gpus: u64,
        verdict: Verdict,
        /// What the sources show, beside the ledger.
        observed: Vec<ObservedView>,
        created_at: Time,
        updated_at: Time,
    }

    PartitionView {
        /// The servers' label `nvlinkDomain` or, without one, the server's name.
        domain: String,
        partition_id: u16,
        gpus: u64,
    }

    ObservedView {
        source: Name,
        counter: Measure,
        /// On the servers that the source covers.
        ledger: u64,
        observed: u64,
    }

    ServerView {
        name: ServerName,
        healthy: bool,
        quarantined: bool,
        /// Those that are not absent.
        gpus: u64,
        free_gpus: u64,
        models: Vec<Name>,
        /// Everybody who holds anything on it.
        tenants: Vec<TenantName>,
        dedicated_to: Option<TenantName>,
        /// The state and the holder of each GPU, in the order of their slots.
        slots: Vec<SlotView>,
        labels: Labels,
        aliases: BTreeSet<ServerName>,
        traits: BTreeSet<Name>,
        resources: Resources,
    }

    SlotView {
        gpu_id: GpuId,
        state: UnitState,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tenant: Option<TenantName>,
        /// Whether it is unhealthy or absent, which the `state` of a held GPU does not tell.
        #[serde(default, skip_serializing_if = "is_default")]
        faulty: bool,
        /// Whether it is in quarantine, which the `state` of a held GPU does not tell either.
        #[serde(default, skip_serializing_if = "is_default")]
        quarantined: bool,
        /// The planes on which it is held whole.
        #[serde(default, skip_serializing_if = "is_default")]
        planes: Planes,
    }

    DeviceView {
        server: ServerName,
        name: Name,
        kind: Name,
        /// The name of the device above it.
        parent: Option<Name>,
        gpu_id: Option<GpuId>,
        uuid: Option<Name>,
        model: Option<Name>,
        resource_name: Option<Name>,
        port_guid: Option<Guid>,
        /// Whether it and all above it are healthy.
        healthy: bool,
        absent: bool,
        quarantined: bool,
        state: UnitState,
        /// Who holds a unit of it, on any plane.
        tenant: Option<TenantName>,
        allocation: Option<AllocationId>,
        shares: Vec<ShareView>,
        withheld_by: Vec<Withholding>,
        traits: BTreeSet<Name>,
        resources: Resources,
    }

    ShareView {
        tenant: TenantName,
        allocation: AllocationId,
        resources: Resources,
    }

    Withholding {
        cause: WithholdingCause,
        source: Name,
        /// The tenant that may still be on it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tenant: Option<TenantName>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        finding: Option<FindingId>,
    }

    PortView {
        server: ServerName,
        gpu_id: Option<GpuId>,
        /// Its GPU's device name.
        device: Name,
        plane: Plane,
        guid: Option<Guid>,
        state: UnitState,
        tenant: Option<TenantName>,
        allocation: Option<AllocationId>,
        membership: Option<Membership>,
        withheld_by: Vec<Withholding>,
    }

    AllocationView {
        id: AllocationId,
        tenant: TenantName,
        /// What it holds now or, once it has ended, all that it was granted.
        holds: Vec<Hold>,
        labels: Labels,
        membership: Option<Membership>,
        adopted_from: Option<Name>,
        created_at: Time,
        expires_at: Option<Time>,
        ended_at: Option<Time>,
    }

    FindingView {
        /// Null while it is pending.
        id: Option<FindingId>,
        revision: Option<u32>,
        kind: FindingKind,
        state: FindingState,
        tenant: Option<TenantName>,
        counter: Option<Measure>,
        /// The ledger's value, on the servers that the source covers.
        ledger: Option<u64>,
        observed: Option<u64>,
        /// How much of the difference belongs to this finding.
        size: u64,
        source: Option<Name>,
        since: Time,
        #[serde(flatten)]
        evidence: Option<Box<FindingEvidence>>,
    }

    /// What a finding has in `F/findings`, and lacks in the reply to a release.
    FindingEvidence {
        /// The unexplained units, where they are known.
        holds: Vec<DisputedHold>,
        /// For an excess that is only a total: the latest releases, which are withheld for it.
        suspects: Vec<DisputedHold>,
        /// Of a `conflict`: those to whom the ledger gives the units.
        holders: Vec<TenantName>,
        /// The GPUs in dispute, times its age.
        gpu_hours: f64,
        /// The repairs that would be accepted.
        actions: Vec<Repair>,
        reclaim: Option<ReclaimView>,
    }

    /// An operator's request that the outside system let go.
    ReclaimView {
        requested_at: Time,
        /// The approved units that are still in dispute and were not granted again.
        holds: Vec<DisputedHold>,
    }

    SourceView {
        name: Name,
        sees: Vec<Measure>,
        shows: Option<Shows>,
        mode: Option<Mode>,
        interval_seconds: Option<u32>,
        /// When its latest listing began.
        observed_at: Time,
        /// When that listing first arrived.
        received_at: Time,
        /// Whether released units wait for its next report.
        live: bool,
        stale: bool,
    }

    InstanceTypeView {
        name: Name,
        gpus: u16,
        /// The least that any matching server gives.
        resources: Resources,
        /// How many could be granted now.
        available: u64,
    }

    CandidateView {
        server: ServerName,
        holds: Vec<Hold>,
    }

    UsageView {
        tenant: TenantName,
        /// Null for a tenant that only a source knows.
        tenant_id: Option<TenantId>,
        /// Only with `groupBy=allocation`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        allocation: Option<AllocationId>,
        model: Option<Name>,
        /// All that the ledger gave it.
        gpu_hours: f64,
        /// The part of `gpuHours` in which the GPU was unhealthy or absent.
        unhealthy_gpu_hours: f64,
        /// Under an open `leak`, `conflict` or `stranded` finding.
        leaked_gpu_hours: f64,
        /// Under an open `missing` or `idle` finding.
        unused_gpu_hours: f64,
    }
}
