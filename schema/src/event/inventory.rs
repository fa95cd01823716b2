//! Inventory as the ledger keeps it, after the sources' words are merged.

use std::collections::BTreeSet;

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{GpuId, Guid, Labels, Name, Resources, ServerName, is_default};

/// A device's place in its server's list. It never changes and is never reused.
pub type DeviceIndex = u16;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct ServerChange {
    pub server: ServerName,
    pub source: Name,
    /// The server's own facts, if they changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub facts: Option<ServerFacts>,
    /// The devices that are new or changed, each in full.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<DeviceFacts>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ServerFacts {
    #[serde(skip_serializing_if = "is_default")]
    pub aliases: BTreeSet<ServerName>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub traits: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    pub sources: Vec<ServerWord>,
}

/// One source's latest word on a server.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ServerWord {
    pub source: Name,
    pub healthy: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unhealthy_gpus: u16,
    /// The keys of the labels that it gave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeviceFacts {
    pub index: DeviceIndex,
    /// Unique in its server.
    pub name: Name,
    pub kind: Name,
    /// The device above it; absent directly below the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<DeviceIndex>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu_id: Option<GpuId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Name>,
    /// The name under which a whole GPU is counted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource_name: Option<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_guid: Option<Guid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub traits: BTreeSet<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resources: Resources,
    #[serde(default, skip_serializing_if = "is_default")]
    pub absent: bool,
    pub sources: Vec<DeviceWord>,
}

impl DeviceFacts {
    pub const GPU: Name = Name::constant("gpu");
    pub const DEFAULT_RESOURCE_NAME: Name = Name::constant("nvidia.com/gpu");

    pub fn is_gpu(&self) -> bool {
        self.kind == Self::GPU
    }
}

/// One source's latest word on a device.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct DeviceWord {
    pub source: Name,
    pub says: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Healthy,
    Unhealthy,
    Absent,
}

/// Whether two resource names may be ways to ask for the same hardware.
pub fn same_vendor(one: &str, other: &str) -> bool {
    one.split('/').next() == other.split('/').next()
}
