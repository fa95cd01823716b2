//! The numbers that keep tenants apart on the east-west planes: PKeys, and the ids of NVLink partitions.
//!
//! A tenant has one number on each such plane. An NVLink partition lies inside one domain, and the tenant's has
//! the same id in all of them, so neither a grant nor a relabelled server has anything to decide.

use std::ops::{Index, IndexMut};

use bincode::{Decode, Encode};
use gpuledger_schema::{DEFAULT_NVLINK_PARTITION, Name, Pkey, Plane, TenantProfile, Time};

use super::TenantIx;
use crate::collections::{Map, Set};

/// A value for each east-west plane.
#[derive(Clone, Copy, Default, PartialEq, Encode, Decode)]
pub(crate) struct EastWest<T>([T; 2]);

impl<T> Index<Plane> for EastWest<T> {
    type Output = T;

    fn index(&self, plane: Plane) -> &T {
        &self.0[plane as usize - Plane::Infiniband as usize]
    }
}

impl<T> IndexMut<Plane> for EastWest<T> {
    fn index_mut(&mut self, plane: Plane) -> &mut T {
        &mut self.0[plane as usize - Plane::Infiniband as usize]
    }
}

/// The numbers of one plane. They are handed out from the top, far from those that fabric managers choose, and
/// none is used again until all have been used.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Pool {
    /// The highest that has not had its turn.
    fresh: u16,
    /// Those that were given back or passed over, and since when.
    spare: Set<(Time, u16)>,
    leases: Map<u16, Lease>,
}

/// Who has a number, or had it last.
#[derive(Clone, Copy, PartialEq, Encode, Decode)]
pub(crate) struct Lease {
    pub tenant: Option<TenantIx>,
    /// Whether the tenant's own name or alias gave it, so that it is known to be the real one.
    pub named: bool,
    pub spare_since: Option<Time>,
}

impl Pool {
    pub(crate) fn for_each_plane() -> EastWest<Self> {
        let pool = |fresh| Self { fresh, spare: Set::default(), leases: Map::default() };
        EastWest([Pkey::HIGHEST, DEFAULT_NVLINK_PARTITION - 1].map(pool))
    }

    pub(crate) fn lease(&self, number: u16) -> Option<Lease> {
        self.leases.get(&number).copied()
    }

    /// The numbers that no live tenant has, in the order of their turns.
    pub(crate) fn vacant(&self) -> impl Iterator<Item = u16> {
        let fresh = (1..=self.fresh).rev().filter(|number| !self.leases.contains_key(number));
        fresh.chain(self.spare.iter().map(|&(_, number)| number))
    }

    fn set(&mut self, number: u16, lease: Lease) {
        if let Some(since) = self.leases.insert(number, lease).and_then(|former| former.spare_since) {
            self.spare.remove(&(since, number));
        }
        self.spare.extend(lease.spare_since.map(|since| (since, number)));
    }

    pub(crate) fn take(&mut self, at: Time, number: u16, tenant: TenantIx, named: bool) {
        self.set(number, Lease { tenant: Some(tenant), named, spare_since: None });
        while self.fresh > 0 && (self.leases.contains_key(&self.fresh) || (!named && self.fresh > number)) {
            if !self.leases.contains_key(&self.fresh) {
                self.set(self.fresh, Lease { tenant: None, named: false, spare_since: Some(at) });
            }
            self.fresh -= 1;
        }
    }

    pub(crate) fn give_back(&mut self, at: Time, number: u16, tenant: TenantIx) {
        let lease = self.leases[&number];
        if lease.tenant == Some(tenant) {
            self.set(number, Lease { spare_since: lease.spare_since.or(Some(at)), ..lease });
        }
    }
}

pub(crate) fn named_pkeys(profile: &TenantProfile) -> impl Iterator<Item = Pkey> {
    let names = profile.aliases.iter().map(Name::as_str).chain([profile.tenant.as_str()]);
    names.filter_map(|name| name.parse().ok())
}

/// A tenant's aliases, and the usual spelling of each PKey that it names, by which two spellings are found to be one.
pub(crate) fn aliases_of(profile: &TenantProfile) -> impl Iterator<Item = Name> {
    let pkeys =
        named_pkeys(profile).map(|pkey| pkey.to_string()).filter(|pkey| pkey != profile.tenant.as_str());
    profile.aliases.iter().cloned().chain(pkeys.map(|pkey| pkey.parse().expect("a PKey is a valid name")))
}
