//! Fetching from memory what the next few steps will touch.
//!
//! A large fleet does not fit in the processor's cache, so a step would spend most of its time waiting for one
//! pointer after another. Asked for early, they arrive while other steps run. No result depends on a guess.

use std::borrow::Borrow;

use gpuledger_schema::{Action, Command, Event, Time};

use crate::State;
use crate::state::{Fabric, Server, ServerIx, TenantIx};

/// How many steps ahead a server is fetched, and then what it leads to.
const SERVER: usize = 5;
const PARTS: usize = 2;

impl State {
    /// Call it before each command. `upcoming(0)` is the one after that.
    pub fn expect<'a>(&self, upcoming: impl Fn(usize) -> Option<&'a Command>) {
        let server = |steps: usize| {
            let command = upcoming(steps - 1)?;
            let names = match &command.action {
                Action::Allocate(fields) => fields.servers.as_ref()?,
                Action::Assign(fields) => &fields.servers,
                Action::Release(fields) => fields.servers.as_ref()?,
                _ => return None,
            };
            let servers = &self.fabrics.get(&command.fabric)?.servers;
            Some(&servers[servers.guess(names.first()?)?])
        };
        server(SERVER).into_iter().for_each(prefetch);
        if let Some(server) = server(PARTS) {
            prefetch(&server.hardware.stated.retired);
            prefetch_parts(server);
        }
    }
}

/// The rows that an event probably names first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Guess {
    pub server: Option<ServerIx>,
    pub tenant: Option<TenantIx>,
}

impl Fabric {
    /// Applies each event once what it touches has had time to arrive.
    pub(crate) fn apply_in_turn(&mut self, events: &[(Time, impl Borrow<Event>)]) {
        let guesses: Vec<_> = events.iter().map(|(_, event)| self.guess(event.borrow())).collect();
        for step in 0..events.len() + SERVER {
            let ahead = |steps: usize| {
                let index = (step + steps).checked_sub(SERVER)?;
                Some((events.get(index)?, guesses[index]))
            };
            if let Some(((_, event), Guess { server: Some(server), .. })) = ahead(SERVER) {
                prefetch(&self.servers[server]);
                if let Event::Released(released) = event.borrow() {
                    self.allocations.place_of(released.allocation).into_iter().for_each(prefetch);
                }
            }
            if let Some((_, Guess { server: Some(server), tenant: Some(tenant) })) = ahead(PARTS) {
                prefetch(&self.tenants[tenant]);
                prefetch_parts(&self.servers[server]);
            }
            if let Some(((at, event), guess)) = ahead(0) {
                self.apply(*at, event.borrow(), guess);
            }
        }
    }

    fn guess(&self, event: &Event) -> Guess {
        let Some((hold, tenant)) = event.holds().first().zip(event.tenant()) else { return Guess::default() };
        Guess { server: self.servers.guess(&hold.server), tenant: self.tenants.guess(tenant) }
    }
}

fn prefetch_parts(server: &Server) {
    prefetch(first_few(&server.lots));
    prefetch(first_few(&server.past));
}

fn first_few<T>(items: &[T]) -> &[T] {
    &items[..items.len().min(8)]
}

#[inline]
fn prefetch<T: ?Sized>(value: &T) {
    const LINE_BYTES: usize = 64;
    // From a word earlier, where a shared value has its count.
    let start = std::ptr::from_ref(value).cast::<u8>().wrapping_sub(size_of::<usize>());
    let bytes = size_of::<usize>() + size_of_val(value);
    let fetch = |offset| branches::prefetch_read_data::<_, 0>(start.wrapping_add(offset));
    (0..bytes).step_by(LINE_BYTES).for_each(fetch);
    fetch(bytes - 1);
}
