//! What the ledger and its sources must agree on about NVLink.

use crate::{Labels, Name, ServerName};

/// The label of servers whose GPUs reach each other over NVLink.
pub const NVLINK_DOMAIN: Name = Name::constant("nvlinkDomain");
/// The partition of GPUs that nobody holds. Those of tenants lie below it.
pub const DEFAULT_NVLINK_PARTITION: u16 = 32766;

/// The NVLink domain of a server with these labels.
pub fn nvlink_domain<'a>(server: &'a ServerName, labels: &'a Labels) -> &'a str {
    labels.get(&NVLINK_DOMAIN).map_or(server, String::as_str)
}

/// What sources call the tenant of a partition when they do not know it.
pub fn unknown_nvlink_tenant(partition: u32) -> String {
    format!("partition-{partition}")
}
