//! Fetching from memory what the next few steps will touch.
//!
//! A large fleet does not fit in the processor's cache, so a step would spend most of its time waiting for one
//! pointer after another. Asked for early, they arrive while other steps run. Nothing here changes a result.

use std::borrow::Borrow;

use arrayvec::ArrayVec;
use gpuledger_schema::{Action, Command, Event, Time};

use crate::State;
use crate::state::{Fabric, Server, ServerIx, TenantIx};

/// How many steps ahead a command's server is fetched, and then what a server leads to.
const SERVER: usize = 4;
const PARTS: usize = 2;

/// So many events are looked up together. With more, what was fetched for the last is evicted before its turn.
const BATCH: usize = 32;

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
        server(PARTS).into_iter().for_each(prefetch_parts);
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
    pub(crate) fn apply_in_turn(&mut self, mut events: &[(Time, impl Borrow<Event>)]) {
        while let Some(batch) = events.split_off(..events.len().min(BATCH)).filter(|batch| !batch.is_empty())
        {
            let guesses: ArrayVec<_, BATCH> =
                batch.iter().map(|(_, event)| self.look_up(event.borrow())).collect();
            guesses.iter().take(PARTS).for_each(|guess| self.expect(guess));
            for (index, (at, event)) in batch.iter().enumerate() {
                // Another core decoded the next batch, and still has it.
                events.get(index).into_iter().for_each(|(_, later)| prefetch(later.borrow()));
                guesses.get(index + PARTS).into_iter().for_each(|guess| self.expect(guess));
                self.apply(*at, event.borrow(), guesses[index]);
            }
        }
    }

    fn look_up(&self, event: &Event) -> Guess {
        let Some((hold, tenant)) = event.holds().first().zip(event.tenant()) else { return Guess::default() };
        if let Event::Released(released) = event {
            self.allocations.place_of(released.allocation).into_iter().for_each(prefetch);
        }
        let server = self.servers.guess(&hold.server).inspect(|&server| prefetch(&self.servers[server]));
        Guess { server, tenant: self.tenants.guess(tenant) }
    }

    fn expect(&self, guess: &Guess) {
        if let Some((server, tenant)) = guess.server.zip(guess.tenant) {
            prefetch(&self.tenants[tenant]);
            prefetch_parts(&self.servers[server]);
        }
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
