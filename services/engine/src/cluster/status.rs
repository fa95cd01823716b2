//! What one node knows of its cluster.

use gpuledger_schema::{Name, Seq};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The node that answers.
    pub node: Name,
    /// None while no node is known to lead.
    pub leader: Option<Name>,
    /// Whether most of the NATS servers that keep the log are in touch.
    pub quorum: bool,
    /// How many NATS servers keep it.
    pub replicas: usize,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: Name,
    pub leading: bool,
    /// Its last event.
    pub seq: Seq,
    /// The number and hash of its last record.
    pub record: u64,
    pub hash: String,
    /// How many events it is behind the node that is furthest ahead.
    pub lag: u64,
    /// How long ago it was last heard from.
    pub silent_seconds: f64,
}
