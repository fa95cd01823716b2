//! A tenant's claim, as replies, views and events name it.

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use strum::{Display, EnumString};

use crate::{AllocationId, Name, Plane, Seldom, ServerName, SmallMap, is_default};

/// A GPU's slot in its server, from 1.
pub type GpuId = u16;
pub type GpuIds = SmallVec<[GpuId; 8]>;
/// Amounts by resource name.
pub type Resources = SmallMap<Name, u64>;
pub type Labels = SmallMap<Name, String>;

/// A hold on a server itself.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Encode,
    Decode,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Attachment {
    Shared,
    /// Admits nobody else.
    Dedicated,
}

/// How a port belongs to its InfiniBand partition.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema, Display, EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Membership {
    Full,
    Limited,
}

/// Units of one server on one plane, or amounts of one device.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub server: ServerName,
    /// Absent for amounts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plane: Option<Plane>,
    #[serde(default, skip_serializing_if = "GpuIds::is_empty")]
    pub gpu_ids: GpuIds,
    /// The device names of GPUs that have lost their slot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent_gpus: Seldom<Vec<Name>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachment: Option<Attachment>,
    /// Whose `resources` these are; absent for the server's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<Name>,
    #[serde(default, skip_serializing_if = "Resources::is_empty")]
    pub resources: Seldom<Resources>,
}

impl Hold {
    /// A hold that names nothing yet.
    pub fn on(server: ServerName) -> Self {
        Self {
            server,
            plane: None,
            gpu_ids: GpuIds::new(),
            absent_gpus: Seldom::default(),
            attachment: None,
            device: None,
            resources: Seldom::default(),
        }
    }
}

/// The part of a finding that lies on one server, with its evidence.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DisputedHold {
    pub server: ServerName,
    pub plane: Plane,
    #[serde(default, skip_serializing_if = "GpuIds::is_empty")]
    pub gpu_ids: GpuIds,
    /// The device names of GPUs that have lost their slot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent_gpus: Vec<Name>,
    /// How many more there are that nobody has named.
    #[serde(default, skip_serializing_if = "is_default")]
    pub count: u64,
    /// The pods, jobs or PKeys through which the source shows it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refs: Vec<Name>,
    /// The allocations that hold these units now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allocations: Vec<AllocationId>,
    /// The allocation from which the tenant released them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub released_from: Option<AllocationId>,
}
