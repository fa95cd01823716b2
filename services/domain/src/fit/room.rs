//! How much of a server is left, in few enough terms that many servers read alike.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use gpuledger_schema::{Name, Resources};

use crate::collections::Shared;
use crate::state::Server;

/// An upper bound: it rules servers out, and never grants anything.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Room {
    /// GPUs of which nobody holds anything, whatever the gate says.
    pub vacant: u16,
    /// Those of them that are healthy and not quarantined: what the policies go by.
    pub free: u16,
    /// The most that one device, or the server itself, has left of each resource. It is only worked out where
    /// somebody holds an amount; elsewhere `vacant` tells as much.
    pub left: Option<Shared<Resources>>,
}

impl Room {
    pub(super) fn of(server: &Server) -> Self {
        let hardware = &server.hardware;
        let (mut vacant, mut drawn_on) = (hardware.slotted.clone(), false);
        for lot in &server.lots {
            if lot.holding.is_dedicated() {
                return Self { vacant: 0, free: 0, left: Some(Shared::default()) };
            }
            vacant -= &server.occupied_by(&lot.holding);
            drawn_on |= !lot.holding.amounts.is_empty();
        }
        let usable = (&vacant - &hardware.faulty()) - &hardware.quarantined;
        Self {
            vacant: vacant.len() as u16,
            free: usable.len().saturating_sub(hardware.unnamed_unhealthy) as u16,
            left: drawn_on.then(|| Shared::new(most_left(server))),
        }
    }
}

#[inline(never)]
fn most_left(server: &Server) -> Resources {
    let held = server.others(None);
    let whole = held.gpus();
    let devices = server.hardware.stated.devices.iter().map(|device| device.index);
    let mut most = BTreeMap::<Name, u64>::new();
    for owner in devices.filter(|&device| !whole.contains(device)).map(Some).chain([None]) {
        for (resource, offered) in server.hardware.resources(owner) {
            let most = most.entry(resource.clone()).or_default();
            *most = offered.saturating_sub(held.amount(&(owner, resource.clone()))).max(*most);
        }
    }
    most.into_iter().collect()
}
