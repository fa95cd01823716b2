//! One server's events.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{Event, FabricName, Seq, ServerName};
use gpuledger_store::Error;

use super::Filter;
use crate::index::{Index, Key, Slots};

pub(super) struct ServerFilter {
    name: ServerName,
    /// In each fabric, the server that last had the name as an alias.
    aliased: BTreeMap<FabricName, ServerName>,
    /// The fabrics in which it is a server's own name, and so stands for no other.
    real: BTreeSet<FabricName>,
    known: Seq,
}

impl ServerFilter {
    pub(super) fn new(name: ServerName) -> Self {
        Self { name, aliased: BTreeMap::new(), real: BTreeSet::new(), known: 0 }
    }
}

impl Filter for ServerFilter {
    fn learn(&mut self, index: &Index, seq: Seq) -> Result<bool, Error> {
        let Some(described) = index.all(&Key::Alias(self.name.clone()), self.known + 1..=seq)? else {
            return Ok(false);
        };
        let Some(own) = index.all(&Key::Inventory(self.name.clone()), self.known + 1..=seq)? else {
            return Ok(false);
        };
        self.real.extend(own.into_iter().map(|found| found.fabric));
        for found in described {
            found.event.each_server(|server| drop(self.aliased.insert(found.fabric.clone(), server.clone())));
        }
        self.aliased.retain(|fabric, _| !self.real.contains(fabric));
        self.known = seq;
        Ok(true)
    }

    fn keys(&self) -> Vec<(Key, Slots)> {
        self.aliased
            .values()
            .chain([&self.name])
            .map(|name| (Key::Server(name.clone()), Slots::ALL))
            .collect()
    }

    fn keeps(&self, fabric: &FabricName, _: Seq, event: &Event) -> bool {
        let mut is_named = false;
        event.each_server(|server| {
            is_named |= *server == self.name || self.aliased.get(fabric) == Some(server)
        });
        is_named
    }
}
