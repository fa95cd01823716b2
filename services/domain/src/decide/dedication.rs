//! A dedicated server comes with everything in it, also with the GPUs that are added later.

use gpuledger_schema::{Event, Planes};

use super::Draft;
use crate::state::{DeviceSet, Fabric, Holding, Lot, Server, ServerIx};

impl Draft<'_> {
    /// Grants the GPUs among these new devices within their server's allocation. Nobody else could have them, so
    /// the quota does not apply.
    pub(super) fn extend_dedications(&mut self, grown: Vec<(ServerIx, DeviceSet)>) {
        let mut extended = Vec::new();
        for (ix, added) in grown {
            let server = &self.fabric.servers[ix];
            let Some(lot) = server.lots.iter().find(|lot| lot.holding.is_dedicated()) else { continue };
            let terms = self.fabric.allocations[lot.allocation].terms.clone();
            let addition = self.fabric.addition(server, lot, added);
            // What was adopted is for its source to tell.
            if terms.adopted_from.is_none() && !addition.is_empty() {
                extended.push(server.name.clone());
                self.emit_grant(lot.tenant, lot.allocation, &[(ix, addition)], terms, Event::Allocated);
            }
        }
        self.warn_of("new GPUs were granted to the tenants of these dedicated servers", extended);
    }
}

impl Fabric {
    /// The usable new GPUs, on the planes of the tenant's others. One is left to `replaceGpu` for each held GPU
    /// that is absent, so that no tenant pays for both.
    fn addition(&self, server: &Server, lot: &Lot, added: DeviceSet) -> Holding {
        let (hardware, held) = (&server.hardware, server.holding(lot.tenant));
        let new = (added & &hardware.slotted) - &held.devices(hardware);
        let replacements = (held.gpus() & &hardware.absent).len() as usize;
        let gpus: DeviceSet = hardware.in_slot_order(&new).skip(replacements).collect();
        let usable = &gpus - &self.gate(server, Some(lot.tenant), &gpus).closed();
        let planes: Planes = self.planes().iter().filter(|&plane| !held[plane].is_empty()).collect();
        Holding::of_units(&usable, if planes.is_empty() { self.planes() } else { planes })
    }
}
