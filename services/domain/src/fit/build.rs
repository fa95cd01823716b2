//! What servers that are built alike have in common, so that a request is matched against it once.

use std::collections::BTreeSet;

use bincode::{Decode, Encode};
use gpuledger_schema::{DeviceFacts, DeviceIndex, GpuId, Name, Resources};
use itertools::Itertools;

use super::product::Product;
use crate::collections::Shared;
use crate::state::{DeviceSet, Hardware, lineage};

/// A server's inventory without its names, labels and health.
#[derive(PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Layout {
    pub traits: BTreeSet<Name>,
    pub resources: Resources,
    /// GPUs by slot, then the others by name: the order in which they are picked.
    pub parts: Vec<Part>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct Part {
    pub index: DeviceIndex,
    pub slot: Option<GpuId>,
    /// The nearest GPU at or above it.
    pub gpu: Option<DeviceIndex>,
    parent: Option<DeviceIndex>,
    kind: Name,
    model: Option<Name>,
    pub resource_name: Option<Name>,
    pub traits: BTreeSet<Name>,
    pub resources: Resources,
}

impl Layout {
    pub(super) fn of(hardware: &Hardware) -> Self {
        let order = |device: &&DeviceFacts| (device.gpu_id.is_none(), device.gpu_id, device.name.clone());
        let parts = hardware.stated.devices.iter().sorted_by_key(order).filter_map(|device| {
            let gpu = lineage(&hardware.stated.devices, device.index).find(|above| above.is_gpu());
            // A GPU that lost its slot is only history.
            gpu.is_none_or(|gpu| gpu.gpu_id.is_some()).then(|| Part {
                index: device.index,
                slot: device.gpu_id.filter(|_| device.is_gpu()),
                gpu: gpu.map(|gpu| gpu.index),
                parent: device.parent,
                kind: device.kind.clone(),
                model: device.model.clone().filter(|_| device.is_gpu()),
                resource_name: device.resource_name.clone().filter(|_| device.is_gpu()),
                traits: device.traits.clone(),
                resources: device.resources.clone(),
            })
        });
        let facts = &hardware.stated.facts;
        Self { traits: facts.traits.clone(), resources: facts.resources.clone(), parts: parts.collect() }
    }
}

impl Part {
    pub(super) fn offers(&self, resource: &Name) -> u64 {
        self.resources.get(resource).copied().unwrap_or(0)
    }
}

/// A layout, with the sets that a search works on.
#[derive(PartialEq, Encode, Decode)]
pub(super) struct Build {
    pub layout: Shared<Layout>,
    pub devices: DeviceSet,
    pub gpus: DeviceSet,
    pub products: Vec<(Product, DeviceSet)>,
    /// For each device that has any below it: its kind, and those.
    pub subtrees: Vec<(Name, DeviceSet)>,
    /// A GPU and a device below it, such as a MIG instance.
    pieces: Vec<(DeviceIndex, DeviceIndex)>,
}

impl Build {
    pub(super) fn new(layout: Shared<Layout>, hardware: &Hardware) -> Self {
        let parts = &layout.parts;
        let gpus = hardware.slotted.clone();
        let products = hardware.models.iter().filter_map(|(model, of_model)| {
            let of_model = Some(of_model & &gpus).filter(|gpus| !gpus.is_empty())?;
            Some((Product::parse(model.as_ref()?), of_model))
        });
        let mut below = vec![DeviceSet::EMPTY; hardware.stated.devices.len()];
        for part in parts {
            for above in lineage(&hardware.stated.devices, part.index).skip(1) {
                below[usize::from(above.index)].insert(part.index);
            }
        }
        let subtrees = parts.iter().map(|part| (part.kind.clone(), below[usize::from(part.index)].clone()));
        let pieces = parts.iter().filter_map(|part| Some((part.gpu?, part.index)));
        Self {
            devices: parts.iter().map(|part| part.index).collect(),
            products: products.collect(),
            subtrees: subtrees.filter(|(_, below)| !below.is_empty()).collect(),
            pieces: pieces.filter(|(gpu, piece)| gpu != piece).collect(),
            gpus,
            layout,
        }
    }

    /// In the order in which they are picked.
    pub(super) fn parts<'a>(&'a self, devices: &DeviceSet) -> impl Iterator<Item = &'a Part> {
        self.layout.parts.iter().filter(|part| devices.contains(part.index))
    }

    pub(super) fn select(&self, test: impl Fn(&Part) -> bool) -> DeviceSet {
        self.layout.parts.iter().filter(|part| test(part)).map(|part| part.index).collect()
    }

    pub(super) fn gpus_of(&self, models: &[Product]) -> DeviceSet {
        let covered = self.products.iter().filter(|(gpu, _)| models.iter().any(|model| model.covers(gpu)));
        covered.fold(DeviceSet::EMPTY, |all, (_, gpus)| all | gpus)
    }

    /// These devices and the pieces of the GPUs among them: a piece goes with its GPU.
    pub(super) fn with_pieces(&self, devices: &DeviceSet) -> DeviceSet {
        let pieces = self.pieces.iter().filter(|&&(gpu, _)| devices.contains(gpu));
        devices | &pieces.map(|&(_, piece)| piece).collect()
    }

    /// The GPUs that are not vacant because this holds them, a share or a piece of them.
    pub(super) fn gpus_touched_by(&self, devices: &DeviceSet) -> DeviceSet {
        let pieces = self.pieces.iter().filter(|&&(_, piece)| devices.contains(piece));
        (devices & &self.gpus) | &pieces.map(|&(gpu, _)| gpu).collect()
    }
}
