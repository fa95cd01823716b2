//! The allocations that still hold something. What they hold is in their servers' lots.

use std::ops::{Index, IndexMut};

use bincode::{Decode, Encode};
use gpuledger_schema::{AllocationId, Seldom, Seq, Terms, Time};
use smallvec::SmallVec;

use super::{ServerIx, TenantIx};
use crate::collections::{Lookup, Set, Shared};

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Allocation {
    pub id: AllocationId,
    pub tenant: TenantIx,
    pub created_at: Time,
    pub terms: Seldom<Terms>,
    /// Sorted.
    pub servers: SmallVec<[ServerIx; 4]>,
}

/// Those of one stretch of the log share a list, so that most grants and releases leave the order as it is.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Allocations {
    stretches: Lookup<Seq, Shared<Stretch>>,
    order: Set<Seq>,
}

/// At least one of its allocations is current.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
struct Stretch {
    /// A bit for each event that has a place in the list, which finds that place without reading the list.
    listed: u128,
    /// Oldest first. One that ends leaves a gap, so that the others need not move.
    list: Vec<Option<Allocation>>,
    gaps: usize,
}

const STRETCH_EVENTS: Seq = u128::BITS as Seq;

fn stretch_of(id: AllocationId) -> Seq {
    id.seq() / STRETCH_EVENTS
}

fn bit_of(id: AllocationId) -> u128 {
    1 << (id.seq() % STRETCH_EVENTS)
}

impl Stretch {
    /// Where the allocation of this id's event is, or else belongs.
    fn place(&self, id: AllocationId) -> Result<usize, usize> {
        let older = (self.listed & (bit_of(id) - 1)).count_ones() as usize;
        if self.listed & bit_of(id) == 0 { Err(older) } else { Ok(older) }
    }

    fn close_gaps(&mut self) {
        self.list.retain(Option::is_some);
        self.list.shrink_to_fit();
        self.listed = self.list.iter().flatten().fold(0, |bits, allocation| bits | bit_of(allocation.id));
        self.gaps = 0;
    }
}

impl Allocations {
    pub(crate) fn get(&self, id: AllocationId) -> Option<&Allocation> {
        // A caller may name the same position in another epoch.
        self.place_of(id)?.as_ref().filter(|allocation| allocation.id == id)
    }

    /// Where it is if it is current, found without reading it.
    pub(crate) fn place_of(&self, id: AllocationId) -> Option<&Option<Allocation>> {
        let stretch = self.stretches.get(&stretch_of(id))?;
        stretch.list.get(stretch.place(id).ok()?)
    }

    /// The allocation of this id, which is added if there is none.
    pub(crate) fn or_new(&mut self, id: AllocationId, new: impl FnOnce() -> Allocation) -> &mut Allocation {
        let stretch = &mut **self.stretches.entry(stretch_of(id)).or_insert_with(|| {
            self.order.insert(stretch_of(id));
            Shared::default()
        });
        let at = stretch.place(id).unwrap_or_else(|at| {
            stretch.listed |= bit_of(id);
            stretch.list.insert(at, None);
            stretch.gaps += 1;
            at
        });
        stretch.list[at].get_or_insert_with(|| {
            stretch.gaps -= 1;
            new()
        })
    }

    pub(crate) fn remove(&mut self, id: AllocationId) -> Option<Allocation> {
        let stretch = &mut **self.stretches.get_mut(&stretch_of(id))?;
        let at = stretch.place(id).ok()?;
        let allocation = stretch.list[at].take_if(|allocation| allocation.id == id)?;
        stretch.gaps += 1;
        if stretch.gaps == stretch.list.len() {
            self.stretches.remove(&stretch_of(id));
            self.order.remove(&stretch_of(id));
        } else if stretch.gaps * 4 >= stretch.list.len() * 3 {
            stretch.close_gaps();
        }
        Some(allocation)
    }

    /// Oldest first.
    pub(crate) fn ids_after(&self, id: Option<AllocationId>) -> impl Iterator<Item = AllocationId> {
        let stretches = self.order.range(id.map_or(0, stretch_of)..);
        stretches
            .flat_map(|number| self.stretches[number].list.iter().flatten())
            .map(|allocation| allocation.id)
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

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use gpuledger_schema::Epoch;

    use super::*;
    use crate::collections::Table;

    #[test]
    fn it_behaves_like_a_map_whose_memory_follows_its_size() {
        let tenant = Table::default().intern(&"acme".parse().unwrap());
        let (mut random, mut allocations, mut model) =
            (fastrand::Rng::with_seed(1), Allocations::default(), BTreeSet::new());
        for step in 0..20_000 {
            let seq = random.u64(..400);
            let (id, is_filling) = (AllocationId::new(Epoch(1), seq), step / 2500 % 2 == 0);
            if random.u8(..50) < if is_filling { 45 } else { 1 } {
                let (created_at, terms, servers) = Default::default();
                assert_eq!(
                    allocations.or_new(id, || Allocation { id, tenant, created_at, terms, servers }).id,
                    id
                );
                model.insert(id);
            } else {
                assert_eq!(allocations.remove(id).map(|allocation| allocation.id), model.take(&id));
            }
            assert_eq!(allocations.get(id).is_some(), model.contains(&id));
            assert!(allocations.get(AllocationId::new(Epoch(2), seq)).is_none());
            if step % 50 == 0 {
                assert!(
                    allocations.ids_after(Some(id)).eq(model.iter().copied().filter(|&later| later > id))
                );
                let places: usize = allocations.stretches.values().map(|stretch| stretch.list.len()).sum();
                assert!(places <= 4 * model.len());
            }
        }
    }
}
