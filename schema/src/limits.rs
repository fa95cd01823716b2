//! The sizes past which input is refused.

pub const BODY_BYTES: usize = 64 << 20;
pub const BATCH_COMMANDS: usize = 10_000;
/// An event as JSON. A larger effect is several events of one entry.
pub const EVENT_BYTES: usize = 256 << 10;
/// A dry run shows no more events than this.
pub const DRY_RUN_EVENTS: usize = 1000;

pub const DEFAULT_PAGE_ITEMS: usize = 100;
pub const PAGE_ITEMS: usize = 10_000;

/// Any amount, count or quota: the last integer that every JSON reader keeps exact.
pub const AMOUNT: u64 = 1 << 53;
/// A reason or a description.
pub const TEXT_BYTES: usize = 4 << 10;
/// An allocation's labels, a tenant's aliases, or the own facts of one server or device, as JSON.
pub const FACTS_BYTES: usize = 32 << 10;

pub const SERVER_DEVICES: usize = 1024;
/// Absent devices keep their place for the sake of history, so they have room of their own.
pub const SERVER_DEVICES_EVER: usize = 4 * SERVER_DEVICES;
pub const DEVICE_LEVELS: usize = 8;
/// In one `sync`: its servers with their devices, and its tenants with their holds.
pub const SYNC_ITEMS: usize = 1_500_000;
/// Absent ones included.
pub const FABRIC_DEVICES: usize = 5_000_000;
/// In any one list of names.
pub const LISTED_SERVERS: usize = 250_000;
pub const WANT_DEVICE_GROUPS: usize = 8;
pub const REPORT_COUNTERS: usize = 64;

pub const DEFAULT_GRACE_SECONDS: u32 = 600;
pub const GRACE_SECONDS: u32 = 3600;
/// A report that is older than this on arrival is set aside.
pub const REPORT_AGE_SECONDS: u32 = 3600;
/// So is one that is dated further ahead than this. Up to here a fast clock is forgiven.
pub const CLOCK_SKEW_SECONDS: u32 = 60;
