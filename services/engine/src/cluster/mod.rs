//! Several nodes over one replicated JetStream stream.

mod status;

pub use status::{ClusterStatus, NodeStatus};
