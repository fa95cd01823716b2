//! Reading gpuledger's past: verify, rebuild, history, usage, export and import.
//!
//! Everything here blocks, and nothing here is on the commit path.

mod appender;
pub mod backup;
mod chunks;
mod error;
pub mod export;
mod history;
mod incoming;
mod index;
mod past;
mod rebuild;
mod scribe;
mod usage;

pub use chunks::{Chunks, Form};
pub use error::Error;
pub use history::History;
pub use incoming::Revived;
pub use past::Past;
pub use rebuild::{FabricViews, Mark, Progress, Rebuilt, Update, Verified, rebuild, verify};
pub use scribe::Scribe;
pub use usage::usage_csv;
