//! Fetching from memory what the next few steps will touch.
//!
//! A large fleet does not fit in the processor's cache, so a step would spend most of its time waiting for one
//! pointer after another. Asked for early, they arrive while other steps run. Nothing here changes a result.

use gpuledger_schema::{Action, Command, Entry, FabricName, ServerName};

use crate::State;

/// How many steps ahead each link is fetched: an entry, its holds, their server, and what that leads to.
const ENTRY: usize = 8;
const HOLDS: usize = 5;
const SERVER: usize = 3;
const PARTS: usize = 1;

impl State {
    /// Call it before each command. `upcoming(0)` is the one after that.
    pub fn expect<'a>(&self, upcoming: impl Fn(usize) -> Option<&'a Command>) {
        self.fetch(|steps| {
            let command = upcoming(steps)?;
            let servers = match &command.action {
                Action::Allocate(fields) => fields.servers.as_ref()?,
                Action::Assign(fields) => &fields.servers,
                Action::Release(fields) => fields.servers.as_ref()?,
                _ => return None,
            };
            Some((&command.fabric, servers.first()?))
        });
    }

    pub(crate) fn expect_entries(&self, upcoming: &[Entry]) {
        let first_hold = |steps: usize| match upcoming.get(steps)? {
            Entry::Command(command) => Some((&command.fabric, command.events.first()?.holds().first()?)),
            _ => None,
        };
        upcoming.get(ENTRY).into_iter().for_each(prefetch);
        first_hold(HOLDS).into_iter().for_each(|(_, hold)| prefetch(hold));
        self.fetch(|steps| first_hold(steps).map(|(fabric, hold)| (fabric, &hold.server)));
    }

    fn fetch<'a>(&self, upcoming: impl Fn(usize) -> Option<(&'a FabricName, &'a ServerName)>) {
        let server = |steps| {
            let (fabric, server) = upcoming(steps)?;
            self.fabrics.get(fabric)?.servers.guess(server)
        };
        server(SERVER).into_iter().for_each(prefetch);
        if let Some(server) = server(PARTS) {
            prefetch(&*server.hardware);
            prefetch(first_few(&server.lots));
            prefetch(first_few(&server.past));
        }
    }
}

fn first_few<T>(items: &[T]) -> &[T] {
    &items[..items.len().min(8)]
}

fn prefetch<T: ?Sized>(value: &T) {
    const LINE_BYTES: usize = 64;
    // From a word earlier, where a shared value has its count.
    let start = std::ptr::from_ref(value).cast::<u8>().wrapping_sub(size_of::<usize>());
    for offset in (0..size_of_val(value) + LINE_BYTES).step_by(LINE_BYTES) {
        branches::prefetch_read_data::<_, 0>(start.wrapping_add(offset));
    }
}
