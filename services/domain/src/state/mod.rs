//! The one state: what the log adds up to. Only `apply` changes it.

mod allocations;
mod device_set;
mod epochs;
mod fabric;
mod finding;
mod hardware;
mod holding;
mod partitions;
mod server;
mod source;
mod tenant;

pub(crate) use allocations::*;
use bincode::{Decode, Encode};
pub(crate) use device_set::*;
pub use epochs::Epochs;
pub(crate) use fabric::*;
pub(crate) use finding::*;
use gpuledger_schema::{Caller, Code, Digest, Epoch, FabricName, LedgerId, Name, Refusal, Seq, Time};
pub(crate) use hardware::*;
pub(crate) use holding::*;
pub(crate) use partitions::*;
pub(crate) use server::*;
pub(crate) use source::*;
pub(crate) use tenant::*;

use crate::collections::{Map, Shared};

/// Everything that the ledger knows. A clone takes constant time and shares its parts with the original, so
/// a slow reader takes one and leaves the writer alone.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub struct State {
    pub(crate) seq: Seq,
    pub(crate) time: Time,
    pub(crate) ledger: LedgerId,
    pub(crate) epochs: Epochs,
    pub(crate) leader: Option<Name>,
    /// By the hash of their secrets.
    pub(crate) tokens: Map<Digest, Token>,
    pub(crate) fabrics: Map<FabricName, Shared<Fabric>>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Token {
    pub caller: Caller,
    pub created_at: Time,
}

impl State {
    /// Changes whenever the state's encoding or what `apply` makes of a log does, which makes older snapshots unusable.
    pub const SNAPSHOT_VERSION: u32 = 7;

    /// The position of the last event.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// The time of the last entry.
    pub fn time(&self) -> Time {
        self.time
    }

    pub fn ledger(&self) -> LedgerId {
        self.ledger
    }

    pub fn epoch(&self) -> Epoch {
        self.epochs.at(Seq::MAX)
    }

    pub fn epochs(&self) -> &Epochs {
        &self.epochs
    }

    /// The node of a cluster that last took over.
    pub fn leader(&self) -> Option<&Name> {
        self.leader.as_ref()
    }

    pub(crate) fn fabric(&self, name: &FabricName, caller: &Caller) -> Result<&Fabric, Refusal> {
        self.fabrics.get(name).map(|fabric| &**fabric).ok_or_else(|| {
            let visible = self.fabrics.keys().filter(|_| caller.fabric.is_none()).take(256);
            not_found(
                Code::FabricNotFound,
                "fabric",
                name,
                visible.map(FabricName::as_str),
                "createFabric makes one",
            )
        })
    }
}

/// Refuses an unknown name, with a near one if there is any, else with the way to make it known.
pub(crate) fn not_found<'a>(
    code: Code,
    what: &str,
    name: &str,
    known: impl Iterator<Item = &'a str>,
    way_out: &str,
) -> Refusal {
    const COMPARED_BYTES: usize = 64;
    let lower = name.to_lowercase();
    let comparable =
        known.filter(|known| known.len().abs_diff(name.len()) <= 3 && name.len() <= COMPARED_BYTES);
    let distances = comparable.map(|known| (strsim::osa_distance(&lower, &known.to_lowercase()), known));
    match distances.filter(|&(distance, _)| distance <= (name.len() / 3).clamp(1, 3)).min() {
        Some((_, near)) => code.because(format!("there is no {what} {name}; did you mean {near}?")),
        None => code.because(format!("there is no {what} {name}; {way_out}")),
    }
}
