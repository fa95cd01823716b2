//! What a source showed, and the parts of it that depend on what the ledger knows.

use std::collections::{BTreeSet, HashSet};

use gpuledger_schema::{Measure, ServerName, ServerSpec, ServerView, SyncFields};

/// One `sync` command, and what its input had that deserves a look.
#[derive(Clone, Debug, PartialEq)]
pub struct Reading {
    pub fields: SyncFields,
    pub warnings: Vec<String>,
    /// The health of nodes that show no accelerator. Most never had one, but a dead node looks the same.
    pub bare_nodes: Vec<ServerSpec>,
}

impl Reading {
    /// Lists those bare nodes that are known to be servers of the ledger.
    pub fn list_bare_nodes(&mut self, known: &HashSet<ServerName>) {
        for node in self.bare_nodes.drain(..).filter(|node| known.contains(&node.name)) {
            self.fields.servers.get_or_insert_default().push(node);
        }
    }

    /// Whether the inventory has resources of servers, such as slices.
    pub fn offers_resources(&self) -> bool {
        self.fields.servers.iter().flatten().any(|server| !server.resources.is_empty())
    }

    /// Takes out of the report the resources that only this reading's own inventory offers.
    pub fn keep_to_resources_of(&mut self, known: &[ServerView]) {
        let offered: HashSet<_> = known.iter().flat_map(|server| server.resources.keys()).collect();
        let own = self.fields.servers.iter().flatten().flat_map(|server| server.resources.keys());
        for name in own.filter(|name| !offered.contains(name)).collect::<BTreeSet<_>>() {
            let measure = Measure::Resource(name.clone());
            let Some(sees) = self.fields.sees.as_mut().filter(|sees| sees.contains(&measure)) else {
                continue;
            };
            sees.retain(|seen| *seen != measure);
            for tenant in self.fields.tenants.iter_mut().flatten() {
                tenant.counters.remove(&measure);
                tenant
                    .holds
                    .retain_mut(|hold| hold.resources.remove(name).is_none() || !hold.resources.is_empty());
            }
            self.warnings.push(format!(
                "{name} was not compared, and GPUs that are cut into it may be granted whole: no server in the \
                 ledger offers it; sync without --no-inventory"
            ));
        }
    }
}
