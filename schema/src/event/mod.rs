//! What happened. An event carries all that was decided, so applying it needs no rule and cannot fail.

mod evidence;
mod inventory;

use bincode::{Decode, Encode};
pub use evidence::*;
pub use inventory::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use strum::{Display, IntoStaticStr};

use crate::{
    AllocationId, Blank, CommandId, Epoch, FabricName, GpuIds, Hold, Labels, Membership, Name, Pkey, Planes,
    Seldom, Seq, ServerName, TenantId, TenantName, Time, is_default,
};

#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize, JsonSchema, IntoStaticStr)]
#[serde(tag = "type", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Event {
    Allocated(Grant),
    Assigned(Grant),
    Released(Released),
    /// Part of a dedicated server was released, so it now admits others.
    AttachmentShared {
        tenant: TenantName,
        server: ServerName,
    },
    Renewed {
        tenant: TenantName,
        allocation: AllocationId,
        expires_at: Time,
    },

    FabricCreated(FabricSettings),
    FabricUpdated(FabricSettings),
    TenantCreated(Box<TenantProfile>),
    TenantUpdated(Box<TenantProfile>),
    TenantDeleted {
        tenant: TenantName,
        tenant_id: TenantId,
    },

    ServerAdded(Box<ServerChange>),
    ServerChanged(Box<ServerChange>),
    ServerRetired {
        server: ServerName,
    },
    Quarantined(Target),
    Unquarantined(Target),
    /// The `allocated` and `released` events that move the holds follow.
    GpuReplaced {
        from: Name,
        from_server: ServerName,
        to: Name,
        to_server: ServerName,
    },

    /// A source spoke. It follows the events that say what its word changed.
    Synced(Box<Synced>),
    CoverageChanged(Box<CoverageChange>),
    EvidenceChanged {
        source: Name,
        sightings: Vec<Sighting>,
    },
    ReportSetAside(Box<SetAside>),
    SourceForgotten {
        source: Name,
    },

    FindingOpened(Box<FindingChange>),
    FindingRevised(Box<FindingChange>),
    FindingClosed(Box<FindingClosure>),
    /// An operator asks the outside system to let go of these units.
    ReclaimRequested(Box<FindingChange>),

    /// The tenant's InfiniBand ports belong in this partition from now on.
    PkeyAssigned {
        tenant: TenantName,
        pkey: Pkey,
        /// Whether its own name or an alias gave it, rather than the ledger's choice.
        #[serde(default, skip_serializing_if = "is_default")]
        named: bool,
    },
    /// The id of the tenant's partition in each NVLink domain in which it holds GPUs.
    NvlinkPartitionAssigned {
        tenant: TenantName,
        partition_id: u16,
    },
}

impl Event {
    /// Its `type`.
    pub fn kind(&self) -> &'static str {
        self.into()
    }

    /// The one tenant that it is about.
    pub fn tenant(&self) -> Option<&TenantName> {
        match self {
            Self::Allocated(Grant { tenant, .. })
            | Self::Assigned(Grant { tenant, .. })
            | Self::Released(Released { tenant, .. })
            | Self::AttachmentShared { tenant, .. }
            | Self::Renewed { tenant, .. }
            | Self::PkeyAssigned { tenant, .. }
            | Self::NvlinkPartitionAssigned { tenant, .. }
            | Self::TenantDeleted { tenant, .. } => Some(tenant),
            Self::TenantCreated(profile) | Self::TenantUpdated(profile) => Some(&profile.tenant),
            Self::FindingOpened(change) | Self::FindingRevised(change) | Self::ReclaimRequested(change) => {
                change.subject.tenant.as_ref()
            }
            Self::FindingClosed(closure) => closure.subject.tenant.as_ref(),
            _ => None,
        }
    }

    /// What it grants or releases.
    pub fn holds(&self) -> &[Hold] {
        match self {
            Self::Allocated(Grant { holds, .. })
            | Self::Assigned(Grant { holds, .. })
            | Self::Released(Released { holds, .. }) => holds,
            _ => &[],
        }
    }

    /// Visits the servers in whose history it belongs, perhaps more than once each.
    pub fn each_server<'a>(&'a self, mut visit: impl FnMut(&'a ServerName)) {
        match self {
            Self::AttachmentShared { server, .. }
            | Self::ServerRetired { server }
            | Self::Quarantined(Target { server, .. })
            | Self::Unquarantined(Target { server, .. }) => visit(server),
            Self::ServerAdded(change) | Self::ServerChanged(change) => visit(&change.server),
            Self::GpuReplaced { from_server, to_server, .. } => {
                [from_server, to_server].into_iter().for_each(visit)
            }
            Self::FindingOpened(change) | Self::FindingRevised(change) | Self::ReclaimRequested(change) => {
                change.holds.iter().for_each(|hold| visit(&hold.server));
            }
            _ => self.holds().iter().for_each(|hold| visit(&hold.server)),
        }
    }
}

/// An event with one hold then lies in one piece of memory, which is quick to hand to another thread.
pub type Holds = SmallVec<[Hold; 1]>;

/// Holds that join an allocation. The first such event creates it.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub tenant: TenantName,
    pub allocation: AllocationId,
    pub holds: Holds,
    #[serde(flatten)]
    pub terms: Seldom<Terms>,
}

/// What an allocation was granted with.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Terms {
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub membership: Option<Membership>,
    /// The source whose report it was adopted from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_from: Option<Name>,
}

impl Blank for Terms {
    const BLANK: &Self =
        &Self { labels: Labels::new(), expires_at: None, membership: None, adopted_from: None };
}

/// Holds that leave one allocation.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct Released {
    pub tenant: TenantName,
    pub allocation: AllocationId,
    pub holds: Holds,
    pub cause: ReleaseCause,
    /// Whether the allocation holds nothing more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum ReleaseCause {
    /// A `release` command.
    Requested,
    Expired,
    /// The source that it was adopted from no longer shows it.
    Followed,
    /// The repair of a finding.
    Resolved,
    Replaced,
    Retired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FabricSettings {
    pub planes: Planes,
    pub grace_seconds: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TenantProfile {
    pub tenant: TenantName,
    pub tenant_id: TenantId,
    pub description: Option<String>,
    pub max_gpus_allowed: Option<u64>,
    pub aliases: Vec<Name>,
}

/// Some devices of a server or, if it names none, the server itself.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub server: ServerName,
    #[serde(default, skip_serializing_if = "GpuIds::is_empty")]
    pub gpu_ids: GpuIds,
    /// The names of those that have no slot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Name>,
}

/// An event with its place and its author, as `/v1/events` and NATS publish it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EventView {
    pub seq: Seq,
    pub epoch: Epoch,
    pub at: Time,
    pub fabric: FabricName,
    pub command_id: Option<CommandId>,
    pub actor: Name,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub event: Event,
}
