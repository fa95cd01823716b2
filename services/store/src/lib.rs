//! gpuledger's data folder: the log in RocksDB, and what derives from it.
//!
//! The log is the truth. Whatever lies under `derived/` can be deleted, and is then rebuilt from the log.

mod cursor;
mod error;
mod folder;
mod ids;
mod log;
mod passage;
mod record;
mod snapshots;

pub use cursor::Cursor;
pub use error::{Error, Flaw};
pub use folder::{BACKUP_NOTE, INCOMING};
pub use ids::Ids;
pub use log::Store;
pub use passage::Passage;
pub use record::{Draft, FORMAT, Hash, Head, Record};
pub use snapshots::Snapshots;

#[cfg(test)]
mod tests;
