//! A server's inventory, with the sets that commands work on.

use std::ops::Deref;

use bincode::{Decode, Encode};
use gpuledger_schema::{
    Condition, DeviceFacts, DeviceIndex, GpuId, GpuIds, Health, Name, Resources, ServerFacts, limits,
};
use smallvec::SmallVec;

use super::DeviceSet;
use crate::collections::{Interned, Shared};

type Groups<K> = SmallVec<[(K, DeviceSet); 1]>;

/// It dereferences to the sets.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Hardware {
    pub stated: Shared<Stated>,
    /// Most servers of a fleet have the same, which so stay in the processor's cache.
    sets: Interned<Sets>,
}

/// What sources and operators have said of a server.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Stated {
    pub facts: ServerFacts,
    /// By their `index`.
    pub devices: Vec<DeviceFacts>,
    pub retired: bool,
    /// After each, the same name may be another machine.
    pub retirements: u32,
    pub server_quarantined: bool,
    /// The devices that an operator named.
    pub quarantines: DeviceSet,
}

/// What follows from that. A device has the faults of all that is above it.
#[derive(Clone, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub(crate) struct Sets {
    pub gpus: DeviceSet,
    /// The GPUs that make up the server: all but the absent ones that lost their slot.
    pub slotted: DeviceSet,
    pub gpus_have_parts: bool,
    pub absent: DeviceSet,
    pub quarantined: DeviceSet,
    pub unhealthy: DeviceSet,
    pub server_healthy: bool,
    /// How many more GPUs a source counts as unhealthy than are known by name.
    pub unnamed_unhealthy: u64,
    /// In the order of the slots.
    pub slots: SmallVec<[(GpuId, DeviceIndex); 8]>,
    pub models: Groups<Option<Name>>,
    pub resource_names: Groups<Name>,
}

impl Stated {
    fn sets(&self) -> Sets {
        let all_gpus = || self.devices.iter().filter(|device| device.is_gpu());
        let gpus: DeviceSet = all_gpus().map(|gpu| gpu.index).collect();
        let mut slots: SmallVec<_> = all_gpus().filter_map(|gpu| Some((gpu.gpu_id?, gpu.index))).collect();
        slots.sort_unstable();
        let slotted = slots.iter().map(|&(_, gpu)| gpu).collect();

        let server_healthy = self.facts.sources.iter().all(|word| word.healthy);
        let is_unhealthy =
            |device: &DeviceFacts| device.sources.iter().any(|word| word.says == Condition::Unhealthy);
        let unhealthy = self.at_or_below(|device| !server_healthy || is_unhealthy(device));
        let absent = self.at_or_below(|device| device.absent);
        let counted = self.facts.sources.iter().map(|word| u64::from(word.unhealthy_gpus)).max().unwrap_or(0);
        Sets {
            gpus_have_parts: self
                .devices
                .iter()
                .filter_map(|device| device.parent)
                .any(|above| gpus.contains(above)),
            quarantined: self
                .at_or_below(|device| self.server_quarantined || self.quarantines.contains(device.index)),
            unnamed_unhealthy: counted.saturating_sub(((&unhealthy | &absent) & &slotted).len()),
            models: group(all_gpus().map(|gpu| (gpu.model.clone(), gpu.index))),
            resource_names: group(all_gpus().filter_map(|gpu| Some((gpu.resource_name.clone()?, gpu.index)))),
            gpus,
            slotted,
            absent,
            unhealthy,
            server_healthy,
            slots,
        }
    }

    fn at_or_below(&self, test: impl Fn(&DeviceFacts) -> bool) -> DeviceSet {
        let below = self.devices.iter().filter(|device| lineage(&self.devices, device.index).any(&test));
        below.map(|device| device.index).collect()
    }
}

impl Deref for Hardware {
    type Target = Sets;

    fn deref(&self) -> &Sets {
        &self.sets
    }
}

impl Hardware {
    pub(crate) fn restate(&mut self, change: impl FnOnce(&mut Stated)) {
        change(&mut self.stated);
        self.sets = Interned::new(self.stated.sets());
    }

    pub(crate) fn faulty(&self) -> DeviceSet {
        &self.unhealthy | &self.absent
    }

    pub(crate) fn is_in(&self, device: DeviceIndex, health: Health) -> bool {
        match health {
            Health::Healthy => !(self.faulty() | &self.quarantined).contains(device),
            Health::Unhealthy => self.unhealthy.contains(device),
            Health::Quarantined => self.quarantined.contains(device),
            Health::Absent => self.absent.contains(device),
        }
    }

    pub(crate) fn present_gpus(&self) -> DeviceSet {
        &self.gpus - &self.absent
    }

    pub(crate) fn device(&self, index: DeviceIndex) -> &DeviceFacts {
        &self.stated.devices[usize::from(index)]
    }

    /// Whether this description brings a device, or its UUID, to the server.
    pub(crate) fn is_arrival(&self, device: &DeviceFacts) -> bool {
        let former = self.stated.devices.get(usize::from(device.index));
        !device.absent && former.is_none_or(|former| former.absent || former.uuid != device.uuid)
    }

    /// The GPU that a device is, or is a part of.
    pub(crate) fn gpu_of(&self, device: DeviceIndex) -> Option<DeviceIndex> {
        lineage(&self.stated.devices, device)
            .map(|above| above.index)
            .find(|&above| self.gpus.contains(above))
    }

    /// These GPUs with all that lies below them.
    pub(crate) fn with_parts(&self, gpus: DeviceSet) -> DeviceSet {
        if self.gpus_have_parts {
            self.stated.at_or_below(|device| gpus.contains(device.index))
        } else {
            gpus
        }
    }

    pub(crate) fn device_named(&self, name: &str) -> Option<DeviceIndex> {
        self.stated.devices.iter().find(|device| *device.name == *name).map(|device| device.index)
    }

    pub(crate) fn gpu_in(&self, slot: GpuId) -> Option<DeviceIndex> {
        // Slots seldom have gaps.
        let guess = self.slots.get(usize::from(slot).wrapping_sub(1)).filter(|&&(there, _)| there == slot);
        let search =
            || self.slots.binary_search_by_key(&slot, |&(slot, _)| slot).ok().map(|at| &self.slots[at]);
        guess.or_else(search).map(|&(_, gpu)| gpu)
    }

    /// The GPUs that are counted under this resource name.
    pub(crate) fn gpus_named(&self, resource: &Name) -> &DeviceSet {
        static NONE: DeviceSet = DeviceSet::EMPTY;
        self.resource_names.iter().find(|(name, _)| name == resource).map_or(&NONE, |(_, gpus)| gpus)
    }

    pub(crate) fn in_slot_order<'a>(
        &'a self,
        gpus: &'a DeviceSet,
    ) -> impl DoubleEndedIterator<Item = DeviceIndex> {
        self.slots.iter().map(|&(_, gpu)| gpu).filter(|&gpu| gpus.contains(gpu))
    }

    pub(crate) fn resources(&self, device: Option<DeviceIndex>) -> &Resources {
        device.map_or(&self.stated.facts.resources, |device| &self.device(device).resources)
    }

    pub(crate) fn offered(&self, device: Option<DeviceIndex>, resource: &Name) -> u64 {
        self.resources(device).get(resource).copied().unwrap_or(0)
    }

    /// Every amount that the server and its present devices offer.
    pub(crate) fn offers(&self) -> impl Iterator<Item = (Option<DeviceIndex>, &Name, u64)> {
        let present = self
            .stated
            .devices
            .iter()
            .map(|device| device.index)
            .filter(|&index| !self.absent.contains(index));
        let offers = |owner| self.resources(owner).iter().map(move |(name, &amount)| (owner, name, amount));
        std::iter::once(None).chain(present.map(Some)).flat_map(offers)
    }

    /// Names devices as events and replies do: by slot, or by name where there is none.
    pub(crate) fn name(&self, devices: &DeviceSet) -> (GpuIds, Vec<Name>) {
        let slots =
            self.slots.iter().filter(|&&(_, gpu)| devices.contains(gpu)).map(|&(slot, _)| slot).collect();
        (slots, (devices - &self.slotted).iter().map(|device| self.device(device).name.clone()).collect())
    }

    /// The inverse of [`Self::name`].
    pub(crate) fn identify(&self, slots: &[GpuId], names: &[Name]) -> DeviceSet {
        let mut devices = DeviceSet::EMPTY;
        let mut add =
            |device: Option<_>| devices.insert(device.expect("an event names only devices that exist"));
        slots.iter().for_each(|&slot| add(self.gpu_in(slot)));
        names.iter().for_each(|name| add(self.device_named(name)));
        devices
    }

    /// For a message: `GPU 3`, or `device nic0`.
    pub(crate) fn describe(&self, index: DeviceIndex) -> String {
        let device = self.device(index);
        device.gpu_id.map_or_else(|| format!("device {}", device.name), |slot| format!("GPU {slot}"))
    }
}

/// A device and those above it. It yields one more than a tree may have, so that a loop ends and shows.
pub(crate) fn lineage(devices: &[DeviceFacts], index: DeviceIndex) -> impl Iterator<Item = &DeviceFacts> {
    let device = |index: DeviceIndex| devices.get(usize::from(index));
    std::iter::successors(device(index), move |child| device(child.parent?)).take(limits::DEVICE_LEVELS + 1)
}

fn group<K: PartialEq>(members: impl Iterator<Item = (K, DeviceIndex)>) -> Groups<K> {
    let mut groups = Groups::new();
    for (key, device) in members {
        match groups.iter_mut().find(|(known, _)| *known == key) {
            Some((_, devices)) => devices.insert(device),
            None => groups.push((key, DeviceSet::from_iter([device]))),
        }
    }
    groups
}
