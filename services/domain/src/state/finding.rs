//! A difference between the two books that no lag explains.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use gpuledger_schema::{AllocationId, FindingId, Time};

use super::{DeviceSet, ServerIx};
use crate::collections::Map;

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Finding {
    pub id: FindingId,
    pub revision: u32,
    pub since: Time,
    /// A dismissed finding is kept out of sight, so that the same difference does not open it again.
    pub dismissed: bool,
    pub parts: Map<ServerIx, Part>,
    /// The sum over `parts`.
    pub placed: u128,
    pub unplaced: u64,
    /// As of this revision, for the kinds that have no counter to read them from.
    pub figures: (Option<u64>, Option<u64>),
    pub reclaim: Option<Reclaim>,
}

impl Finding {
    pub(crate) fn size(&self) -> u64 {
        super::saturate(self.placed).saturating_add(self.unplaced)
    }
}

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Reclaim {
    pub requested_at: Time,
    /// What was approved and has stayed in dispute ever since.
    pub parts: Map<ServerIx, Part>,
}

/// A difference on one server.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct Part {
    pub gpus: DeviceSet,
    /// Beyond those GPUs.
    pub count: u64,
    /// The allocations that hold it. When they change, so does the finding's revision.
    pub allocations: Vec<AllocationId>,
}

pub(crate) type Parts = BTreeMap<ServerIx, Part>;

impl Part {
    pub(crate) fn new(gpus: DeviceSet, count: u64) -> Self {
        Self { gpus, count, allocations: Vec::new() }
    }

    pub(crate) fn size(&self) -> u64 {
        self.gpus.len().saturating_add(self.count)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0 && self.gpus.is_empty()
    }

    pub(crate) fn plus(&self, other: &Self) -> Self {
        Self::new(&self.gpus | &other.gpus, self.count.saturating_add(other.count))
    }

    pub(crate) fn minus(&self, other: &Self) -> Self {
        Self::new(&self.gpus - &other.gpus, self.count.saturating_sub(other.count))
    }

    pub(crate) fn within(&self, other: &Self) -> Self {
        Self::new(&self.gpus & &other.gpus, self.count.min(other.count))
    }
}
