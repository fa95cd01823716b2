//! The parts of a GPU that has turned up in another server.

use std::collections::BTreeMap;

use gpuledger_schema::{DeviceFacts, DeviceIndex, DeviceSpec};
use itertools::Itertools;

use super::doubt::doubtful_gpus;
use super::identify::{flatten, identify, stem};
use super::merge::UNKNOWN;
use crate::state::{DeviceSet, Hardware, Server};

pub(super) struct SameParts {
    /// What each part that came along is in the new server.
    pub places: BTreeMap<DeviceIndex, DeviceIndex>,
    pub are_in_doubt: bool,
}

/// Matches them as if the old server had listed the GPU as the new one has it.
pub(super) fn same_parts(from: &Server, to: &Hardware, gpu: DeviceIndex) -> SameParts {
    let present = to.with_parts(DeviceSet::from_iter([gpu])) - &to.gpus - &to.absent;
    let parts = present.iter().collect_vec();
    let devices = parts.iter().map(|&part| restate(to.device(part), Vec::new())).collect();
    let (specs, mut listed) = ([restate(to.device(gpu), devices)], Vec::new());
    flatten(&specs, None, &mut listed);

    let (known, held) = (&from.hardware.stated.devices, from.others(None).drawn_on());
    let found = identify(known, &held, None, &listed);
    let places = found[1..].iter().zip(parts).filter_map(|(&old, new)| Some((known[old?].index, new)));
    SameParts {
        places: places.collect(),
        are_in_doubt: !doubtful_gpus(known, &held, None, &listed, &found).is_empty(),
    }
}

fn restate(device: &DeviceFacts, devices: Vec<DeviceSpec>) -> DeviceSpec {
    DeviceSpec {
        name: stem(&device.name).parse().ok(),
        kind: Some(device.kind.clone()).filter(|kind| *kind != UNKNOWN),
        uuid: device.uuid.clone(),
        resources: device.resources.clone(),
        devices,
        ..DeviceSpec::default()
    }
}
