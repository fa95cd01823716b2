//! The rules of gpuledger, free of I/O, clocks and randomness.
//!
//! [`State::execute`] decides a command into events, and [`State::apply`] folds events into the state.
//! Deciding may refuse; applying cannot, and it is all that a replay calls, so a later change of the rules
//! never alters history.

mod access;
mod ahead;
mod answer;
mod apply;
mod collections;
mod compare;
mod decide;
mod fit;
mod gate;
mod pending;
mod state;
mod usage;
mod verdict;
mod view;

pub use access::{Need, may_see, may_sync, permit, receipt, sent_by};
pub use apply::Replay;
pub use decide::Executed;
pub use state::{Epochs, State};
pub use usage::{Charge, Metered, Usage};
pub use view::Reader;
