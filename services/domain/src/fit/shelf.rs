//! A run of servers that are neighbours by name, grouped by what a request can ask of them.

use bincode::{Decode, Encode};
use gpuledger_schema::{Name, ServerName};

use super::index::BuildId;
use super::room::Room;
use crate::collections::Shared;
use crate::state::ServerIx;

/// A bit for each server of a shelf, so that one operation accepts or turns down them all.
pub(super) type Seats = u128;
pub(super) type Label = (Name, String);

#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Shelf {
    /// Apart from `rooms`, so that a grant after a reader's snapshot need not copy it.
    pub inventory: Shared<Inventory>,
    pub rooms: Groups<Room>,
}

#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(super) struct Inventory {
    /// Sorted. A server's position here is its seat.
    pub servers: Vec<(ServerName, ServerIx)>,
    /// A retired server is in none.
    pub builds: Groups<BuildId>,
    pub labels: Groups<Label>,
}

impl Shelf {
    pub(super) const SEATS: usize = Seats::BITS as usize;

    pub(super) fn servers(&self) -> &[(ServerName, ServerIx)] {
        &self.inventory.servers
    }

    /// Seats a server, in no group yet.
    pub(super) fn insert(&mut self, seat: usize, server: (ServerName, ServerIx)) {
        self.inventory.servers.insert(seat, server);
        let before = (1 << seat) - 1;
        self.reseat(|seats| seats & before | (seats & !before) << 1);
    }

    pub(super) fn split_off(&mut self, seat: usize) -> Self {
        let mut rest = self.clone();
        rest.inventory.servers.drain(..seat);
        rest.reseat(|seats| seats >> seat);
        self.inventory.servers.truncate(seat);
        self.reseat(|seats| seats & ((1 << seat) - 1));
        rest
    }

    fn reseat(&mut self, change: impl Fn(Seats) -> Seats) {
        let Inventory { builds, labels, .. } = &mut *self.inventory;
        builds.change(&change);
        labels.change(&change);
        self.rooms.change(&change);
    }

    /// Each value of a label, with the servers that have it.
    pub(super) fn values_of<'a>(&'a self, key: &'a Name) -> impl Iterator<Item = (&'a str, Seats)> {
        let labels = &self.inventory.labels.0;
        let from_first = &labels[labels.partition_point(|((other, _), _)| other < key)..];
        let of_key = from_first.iter().take_while(move |((other, _), _)| other == key);
        of_key.map(|((_, value), seats)| (value.as_str(), *seats))
    }
}

/// The servers that have each key. Sorted, and no group is empty.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(super) struct Groups<K>(Vec<(K, Seats)>);

impl<K> Default for Groups<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Ord> Groups<K> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &(K, Seats)> {
        self.0.iter()
    }

    pub(super) fn with(&self, key: &K) -> Seats {
        self.0.binary_search_by(|(other, _)| other.cmp(key)).map_or(0, |at| self.0[at].1)
    }

    pub(super) fn key_of(&self, seat: usize) -> Option<&K> {
        self.0.iter().find(|(_, seats)| seats >> seat & 1 == 1).map(|(key, _)| key)
    }

    /// Moves a server into the groups of these distinct keys, and out of all others.
    pub(super) fn set(&mut self, seat: usize, keys: impl IntoIterator<Item = K>) {
        let (bit, sorted) = (1 << seat, self.0.len());
        self.0.iter_mut().for_each(|(_, seats)| *seats &= !bit);
        for key in keys {
            match self.0[..sorted].binary_search_by(|(other, _)| other.cmp(&key)) {
                Ok(at) => self.0[at].1 |= bit,
                Err(_) => self.0.push((key, bit)),
            }
        }
        if self.0.len() > sorted {
            self.0.sort_by(|(left, _), (right, _)| left.cmp(right));
        }
        self.0.retain(|&(_, seats)| seats != 0);
    }

    fn change(&mut self, change: impl Fn(Seats) -> Seats) {
        self.0.iter_mut().for_each(|(_, seats)| *seats = change(*seats));
        self.0.retain(|&(_, seats)| seats != 0);
    }
}

/// Lowest first.
pub(super) fn each_seat(mut seats: Seats) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let seat = (seats != 0).then(|| seats.trailing_zeros() as usize)?;
        seats &= seats - 1;
        Some(seat)
    })
}
