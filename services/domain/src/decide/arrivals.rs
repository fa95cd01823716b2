//! What an operator has to do about GPUs that come and go. Inventory itself grants nothing and ends no hold.

use gpuledger_schema::ServerName;

use super::Draft;
use crate::state::{Hardware, ServerIx};

impl Draft<'_> {
    /// `changed` are servers with the hardware that they had before this `sync`.
    pub(super) fn advise_on(&mut self, changed: Vec<(ServerIx, Hardware)>) {
        let (mut gone, mut grown) = (Vec::new(), Vec::<ServerName>::new());
        for (ix, before) in changed {
            let server = &self.fabric.servers[ix];
            let (hardware, held) = (&server.hardware, server.others(None));
            let lost = (held.devices(hardware) & &hardware.absent) & &before.present_gpus();
            let added = (hardware.present_gpus() - &before.gpus) - &held.devices(hardware);
            if held.is_dedicated() && added.len() > lost.len() {
                grown.push(server.name.clone());
            }
            gone.extend(lost.iter().map(|gpu| {
                let device = hardware.device(gpu);
                format!("{} of {}", device.uuid.as_ref().unwrap_or(&device.name), server.name)
            }));
        }
        self.warn_of(
            "these GPUs are gone, but stay held and billed until they are replaced or released",
            gone,
        );
        self.warn_of(
            "the new GPUs of these dedicated servers are billed only once they are allocated",
            grown,
        );
    }
}
