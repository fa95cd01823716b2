//! The fleet in the order of its names, kept so that a grant costs a few bit operations.

use bincode::{Decode, Encode};

use super::build::{Build, Layout};
use super::room::Room;
use super::shelf::Shelf;
use crate::collections::{Map, Shared};
use crate::state::{Hardware, Server};

pub(super) type BuildId = u64;

#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Index {
    /// In the order in which they were made, so that their numbers last.
    shelves: Shared<Vec<Shared<Shelf>>>,
    /// The shelves' numbers, by the names of their servers.
    order: Shared<Vec<u32>>,
    /// By the servers' numbers.
    places: Shared<Vec<Place>>,
    builds: Map<BuildId, Shared<Build>>,
    /// Each layout's build, and how many servers have it.
    layouts: Map<Shared<Layout>, (BuildId, u32)>,
    /// Only inside a [`Replay`](crate::Replay).
    is_paused: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Encode, Decode)]
struct Place {
    shelf: u32,
    seat: u8,
}

impl Index {
    pub(crate) fn hardware_changed(&mut self, server: &Server) {
        let (shelf, seat) = self.place_of(server).unwrap_or_else(|| self.add(server));
        let hardware = &server.hardware;
        let build = (!hardware.stated.retired).then(|| self.count_in(hardware));
        if let Some(&former) = self.shelves[shelf].inventory.builds.key_of(seat) {
            self.count_out(former);
        }
        let inventory = &mut *self.shelves[shelf].inventory;
        inventory.builds.set(seat, build);
        inventory.labels.set(seat, hardware.stated.facts.labels.clone());
        self.holds_changed(server);
    }

    pub(crate) fn holds_changed(&mut self, server: &Server) {
        if !self.is_paused {
            let (shelf, seat) = self.place_of(server).expect("inventory comes before holds");
            self.shelves[shelf].rooms.set(seat, [Room::of(server)]);
        }
    }

    /// Stops following holds.
    pub(crate) fn pause(&mut self) {
        self.is_paused = true;
    }

    pub(crate) fn resume<'a>(&mut self, servers: impl Iterator<Item = &'a Server>) {
        if std::mem::take(&mut self.is_paused) {
            servers.for_each(|server| self.holds_changed(server));
        }
    }

    /// By the names of their servers.
    pub(super) fn shelves(&self) -> impl Iterator<Item = &Shelf> {
        self.order.iter().map(|&shelf| &*self.shelves[shelf as usize])
    }

    pub(super) fn build(&self, id: BuildId) -> &Build {
        &self.builds[&id]
    }

    pub(super) fn builds(&self) -> impl Iterator<Item = (BuildId, &Build)> {
        self.builds.iter().map(|(&id, build)| (id, &**build))
    }

    fn place_of(&self, server: &Server) -> Option<(usize, usize)> {
        self.places.get(server.ix.number()).map(|place| (place.shelf as usize, place.seat.into()))
    }

    fn add(&mut self, server: &Server) -> (usize, usize) {
        assert_eq!(server.ix.number(), self.places.len(), "a server is indexed as soon as it is known");
        self.places.push(Place::default());
        if self.order.is_empty() {
            self.insert_shelf(0, Shelf::default());
        }
        let starts_before = |&shelf: &u32| self.shelves[shelf as usize].servers()[0].0 < server.name;
        let rank = self.order[1..].partition_point(starts_before);
        let number = self.order[rank] as usize;
        let shelf = &mut *self.shelves[number];
        let seat = shelf.servers().partition_point(|(name, _)| *name < server.name);
        shelf.insert(seat, (server.name.clone(), server.ix));
        if shelf.servers().len() == Shelf::SEATS {
            // Servers mostly arrive in order, and then halving would leave every shelf half empty.
            let at = if seat + 1 == Shelf::SEATS { Shelf::SEATS * 7 / 8 } else { Shelf::SEATS / 2 };
            let rest = shelf.split_off(at);
            self.insert_shelf(rank + 1, rest);
        }
        self.note_places(number, seat);
        self.place_of(server).expect("it was just seated")
    }

    fn insert_shelf(&mut self, rank: usize, shelf: Shelf) {
        let number = self.shelves.len();
        self.shelves.push(Shared::new(shelf));
        self.order.insert(rank, number as u32);
        self.note_places(number, 0);
    }

    fn note_places(&mut self, shelf: usize, from_seat: usize) {
        let places = &mut *self.places;
        for (seat, (_, server)) in self.shelves[shelf].servers().iter().enumerate().skip(from_seat) {
            places[server.number()] = Place { shelf: shelf as u32, seat: seat as u8 };
        }
    }

    fn count_in(&mut self, hardware: &Hardware) -> BuildId {
        let layout = Shared::new(Layout::of(hardware));
        let (id, servers) = self.layouts.entry(layout.clone()).or_insert_with(|| {
            let id = self.builds.get_max().map_or(0, |(last, _)| last + 1);
            self.builds.insert(id, Shared::new(Build::new(layout, hardware)));
            (id, 0)
        });
        *servers += 1;
        *id
    }

    fn count_out(&mut self, id: BuildId) {
        let layout = self.builds[&id].layout.clone();
        let (_, servers) = &mut self.layouts[&layout];
        *servers -= 1;
        if *servers == 0 {
            self.layouts.remove(&layout);
            self.builds.remove(&id);
        }
    }
}
