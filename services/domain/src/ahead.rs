//! Fetching from memory what the next few steps will touch.
//!
//! A large fleet does not fit in the processor's cache, so a step would spend most of its time waiting for one
//! pointer after another. Asked for together, the fetches overlap. Nothing here changes a result.

use gpuledger_schema::{Action, Command, Entry, FabricName, ServerName, TenantName};
use smallvec::SmallVec;

use crate::State;
use crate::state::Fabric;

/// The fabric, tenant and first server of a step.
type Touch<'a> = (&'a FabricName, &'a TenantName, &'a ServerName);

impl State {
    /// How many steps are worth fetching for at once.
    pub const AHEAD: usize = 32;

    /// Makes executing these commands quicker.
    pub fn expect<'a>(&self, commands: impl Iterator<Item = &'a Command>) {
        self.fetch(commands.filter_map(|command| {
            let (tenant, servers) = match &command.action {
                Action::Allocate(fields) => (&fields.tenant, fields.servers.as_ref()?),
                Action::Assign(fields) => (&fields.tenant, &fields.servers),
                Action::Release(fields) => (&fields.tenant, fields.servers.as_ref()?),
                _ => return None,
            };
            Some((&command.fabric, tenant, servers.first()?))
        }));
    }

    pub(crate) fn expect_entries(&self, entries: &[Entry]) {
        self.fetch(entries.iter().filter_map(|entry| {
            let Entry::Command(command) = entry else { return None };
            let event = command.events.first()?;
            Some((&command.fabric, event.tenant()?, &event.holds().first()?.server))
        }));
    }

    fn fetch<'a>(&self, touches: impl Iterator<Item = Touch<'a>>) {
        let (mut servers, mut last) = (SmallVec::<[_; Self::AHEAD]>::new(), None);
        for (name, tenant, server) in touches {
            last = last.filter(|fabric: &&Fabric| fabric.name == *name);
            last = last.or_else(|| self.fabrics.get(name).map(|fabric| &**fabric));
            let Some(fabric) = last else { continue };
            fabric.tenants.guess(tenant).into_iter().for_each(prefetch);
            servers.extend(fabric.servers.guess(server).inspect(|&server| prefetch(server)));
        }
        for server in servers {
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
