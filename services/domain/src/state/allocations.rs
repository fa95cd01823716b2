//! The allocations that still hold something. What they hold is in their servers' lots.

use std::ops::{Index, IndexMut};

use bincode::{Decode, Encode};
use gpuledger_schema::{AllocationId, Seq, Terms, Time};
use smallvec::SmallVec;

use super::{ServerIx, TenantIx};
use crate::collections::{Lookup, Set, Shared};

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Allocation {
    pub tenant: TenantIx,
    pub created_at: Time,
    pub terms: Terms,
    /// Sorted.
    pub servers: SmallVec<[ServerIx; 4]>,
}

/// Those of one stretch of the log share a list, so that most grants and releases leave the order as it is.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Allocations {
    stretches: Lookup<Seq, Shared<Stretch>>,
    order: Set<Seq>,
}

/// Sorted, and never empty.
type Stretch = Vec<(AllocationId, Shared<Allocation>)>;

fn stretch_of(id: AllocationId) -> Seq {
    id.seq() / 128
}

fn place(stretch: &Stretch, id: AllocationId) -> Option<usize> {
    stretch.iter().position(|&(known, _)| known == id)
}

impl Allocations {
    pub(crate) fn get(&self, id: AllocationId) -> Option<&Allocation> {
        let stretch = self.stretches.get(&stretch_of(id))?;
        Some(&stretch[place(stretch, id)?].1)
    }

    /// The allocation of this id, which is added if there is none.
    pub(crate) fn or_new(&mut self, id: AllocationId, new: impl FnOnce() -> Allocation) -> &mut Allocation {
        let number = stretch_of(id);
        if !self.stretches.contains_key(&number) {
            self.stretches.insert(number, Shared::default());
            self.order.insert(number);
        }
        let stretch = &mut self.stretches[&number];
        let at = stretch.binary_search_by_key(&id, |&(known, _)| known).unwrap_or_else(|at| {
            stretch.insert(at, (id, Shared::new(new())));
            at
        });
        &mut stretch[at].1
    }

    pub(crate) fn remove(&mut self, id: AllocationId) -> Option<Shared<Allocation>> {
        let stretch = self.stretches.get_mut(&stretch_of(id))?;
        let at = place(stretch, id)?;
        let (_, allocation) = stretch.remove(at);
        if stretch.is_empty() {
            self.stretches.remove(&stretch_of(id));
            self.order.remove(&stretch_of(id));
        } else if stretch.len() * 8 <= stretch.capacity() {
            stretch.shrink_to_fit();
        }
        Some(allocation)
    }

    /// Oldest first.
    pub(crate) fn ids_after(&self, id: Option<AllocationId>) -> impl Iterator<Item = AllocationId> {
        let stretches = self.order.range(id.map_or(0, stretch_of)..);
        stretches
            .flat_map(|number| self.stretches[number].iter())
            .map(|&(id, _)| id)
            .filter(move |&later| Some(later) > id)
    }
}

impl Index<AllocationId> for Allocations {
    type Output = Allocation;

    fn index(&self, id: AllocationId) -> &Allocation {
        self.get(id).expect("a lot's allocation is current")
    }
}

impl IndexMut<AllocationId> for Allocations {
    fn index_mut(&mut self, id: AllocationId) -> &mut Allocation {
        self.or_new(id, || unreachable!("an event changes only current allocations"))
    }
}
