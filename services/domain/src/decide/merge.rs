//! How one source's word on a server merges with what is known of it.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use gpuledger_schema::{
    Condition, DeviceFacts, DeviceIndex, DeviceSpec, DeviceWord, GpuId, Name, Resources, ServerFacts,
    ServerSpec, ServerWord,
};

use super::doubt::doubtful_gpus;
use super::identify::{Listed, flatten, gpu_above, gpu_over, identify};
use crate::state::{DeviceSet, lineage};

pub(super) fn merge_facts(mut facts: ServerFacts, source: &Name, spec: &ServerSpec) -> ServerFacts {
    let index = facts.sources.iter().position(|word| word.source == *source).unwrap_or_else(|| {
        let (source, labels) = (source.clone(), BTreeSet::new());
        facts.sources.push(ServerWord { source, healthy: true, unhealthy_gpus: 0, labels });
        facts.sources.len() - 1
    });
    let word = &mut facts.sources[index];
    (word.healthy, word.unhealthy_gpus) = (spec.healthy.unwrap_or(true), spec.unhealthy_gpus);
    if let Some(labels) = &spec.labels {
        let former = std::mem::replace(&mut word.labels, labels.keys().cloned().collect());
        let still_given = |key: &Name| facts.sources.iter().any(|word| word.labels.contains(key));
        facts.labels.retain(|key, _| !former.contains(key) || still_given(key));
        facts.labels.extend(labels.clone());
    }
    replace(&mut facts.aliases, &spec.aliases);
    replace(&mut facts.traits, &spec.traits);
    merge_resources(&mut facts.resources, &spec.resources);
    facts
}

pub(super) struct Merged {
    /// Each keeps its index, and new ones follow.
    pub devices: Vec<DeviceFacts>,
    /// The GPUs on which it is no longer sure which parts are held.
    pub doubtful: DeviceSet,
}

/// The server's devices after this word.
pub(super) fn merge_devices(
    known: &[DeviceFacts],
    held: &DeviceSet,
    source: &Name,
    spec: &ServerSpec,
) -> Merged {
    let mut merged = overlay(known, held, source, spec);
    // Where sources spell one product differently, the fuller name stands, or the bill would be split by spelling.
    let mut judged = HashMap::new();
    for (old, new) in known.iter().zip(&mut merged.devices).filter(|(_, new)| new.sources.len() > 1) {
        if let (Some(fuller), Some(given)) = (&old.model, &mut new.model)
            && given != fuller
            && *judged
                .entry((fuller, given.clone()))
                .or_insert_with(|| crate::fit::says_no_more(given, fuller))
        {
            given.clone_from(fuller);
        }
    }
    merged
}

fn overlay(known: &[DeviceFacts], held: &DeviceSet, source: &Name, spec: &ServerSpec) -> Merged {
    let mut devices = known.to_vec();
    if spec.gpus.is_none() && spec.devices.is_none() {
        devices
            .iter_mut()
            .filter(|device| device.is_gpu() && !device.absent)
            .for_each(|gpu| inherit(gpu, spec));
        return Merged { devices, doubtful: DeviceSet::EMPTY };
    }

    let mut listed = Vec::new();
    flatten(spec.devices.as_deref().unwrap_or_default(), None, &mut listed);
    let explicit: HashSet<_> = listed.iter().filter_map(|device| device.spec.gpu_id).collect();
    let shorthand = (1..=spec.gpus.unwrap_or(0)).filter(|slot| !explicit.contains(slot));
    let shorthand: Vec<_> =
        shorthand.map(|slot| DeviceSpec { gpu_id: Some(slot), ..DeviceSpec::default() }).collect();
    flatten(&shorthand, None, &mut listed);

    let found = identify(known, held, Some(source), &listed);
    let doubtful = doubtful_gpus(known, held, Some(source), &listed, &found);
    let places: Vec<usize> =
        found.into_iter().map(|found| found.unwrap_or_else(|| add_blank(&mut devices))).collect();
    let mut specs = vec![None; devices.len()];
    for (Listed { spec: given, .. }, &at) in listed.iter().zip(&places) {
        describe(&mut devices[at], given, spec);
        say(
            &mut devices[at],
            source,
            if given.healthy == Some(false) { Condition::Unhealthy } else { Condition::Healthy },
        );
        specs[at] = Some(*given);
    }
    for (device, _) in devices.iter_mut().zip(&specs).filter(|(_, spec)| spec.is_none()) {
        if device.sources.iter().any(|word| word.source == *source) {
            say(device, source, Condition::Absent);
        }
    }
    seat(&mut devices, &specs, source, known.len());
    name(&mut devices, &specs, source, known.len());
    let to_held = held.iter().flat_map(|part| lineage(known, part)).map(|device| device.index);
    let anchored: DeviceSet = to_held.filter(|&device| gpu_over(known, device.into()).is_some()).collect();
    for (each, &at) in listed.iter().zip(&places) {
        // Without its held part, a GPU would seem free.
        if anchored.contains(devices[at].index) && gpu_above(&listed, each).is_none() {
            continue;
        }
        // A flat list does not tear down the tree that another source gave.
        let others_know = devices[at].sources.len() > 1;
        let kept = devices[at].parent.filter(|&above| others_know && !devices[usize::from(above)].absent);
        devices[at].parent = each.parent.map(|above| devices[places[above]].index).or(kept);
    }
    Merged { devices, doubtful }
}

/// Stands for the name and the kind of a new device until it has its own.
pub(super) const UNKNOWN: Name = Name::constant("device");

fn add_blank(devices: &mut Vec<DeviceFacts>) -> usize {
    devices.push(DeviceFacts {
        index: devices.len() as DeviceIndex,
        name: UNKNOWN,
        kind: UNKNOWN,
        parent: None,
        gpu_id: None,
        uuid: None,
        model: None,
        resource_name: None,
        port_guid: None,
        traits: BTreeSet::new(),
        resources: Resources::new(),
        absent: false,
        sources: Vec::with_capacity(1),
    });
    devices.len() - 1
}

fn describe(device: &mut DeviceFacts, spec: &DeviceSpec, server: &ServerSpec) {
    replace(&mut device.kind, &spec.kind.clone().or(spec.is_gpu().then_some(DeviceFacts::GPU)));
    if device.is_gpu() {
        device.resource_name.get_or_insert(DeviceFacts::DEFAULT_RESOURCE_NAME);
        inherit(device, server);
    }
    update(&mut device.uuid, &spec.uuid);
    update(&mut device.model, &spec.model);
    update(&mut device.resource_name, &spec.resource_name);
    update(&mut device.port_guid, &spec.port_guid);
    replace(&mut device.traits, &spec.traits);
    merge_resources(&mut device.resources, &spec.resources);
}

fn inherit(gpu: &mut DeviceFacts, server: &ServerSpec) {
    update(&mut gpu.model, &server.model);
    update(&mut gpu.resource_name, &server.resource_name);
}

/// Records a source's word. A device is absent while any source says so.
pub(super) fn say(device: &mut DeviceFacts, source: &Name, says: Condition) {
    match device.sources.iter_mut().find(|word| word.source == *source) {
        Some(word) => word.says = says,
        None => device.sources.push(DeviceWord { source: source.clone(), says }),
    }
    device.absent = device.sources.iter().any(|word| word.says == Condition::Absent);
}

/// Gives each present GPU a slot of its own. An absent one keeps its slot until that is taken.
fn seat(devices: &mut [DeviceFacts], specs: &[Option<&DeviceSpec>], source: &Name, known: usize) {
    let asked = |at: usize| specs[at]?.gpu_id.filter(|_| !devices[at].absent);
    let claims: HashMap<GpuId, usize> = (0..devices.len()).filter_map(|at| Some((asked(at)?, at))).collect();
    let swapped_in = |at: usize| at >= known && specs[at].is_some_and(|spec| spec.uuid.is_some());
    for (at, device) in devices.iter_mut().enumerate() {
        if let Some(&taker) = device.gpu_id.and_then(|slot| claims.get(&slot)).filter(|&&taker| taker != at) {
            device.gpu_id = None;
            if specs[at].is_none() && swapped_in(taker) {
                say(device, source, Condition::Absent);
            }
        }
    }
    claims.iter().for_each(|(&slot, &at)| devices[at].gpu_id = Some(slot));
    let taken: HashSet<GpuId> = devices.iter().filter_map(|device| device.gpu_id).collect();
    let mut free = (1..=GpuId::MAX).filter(|slot| !taken.contains(slot));
    for gpu in
        devices.iter_mut().filter(|device| device.is_gpu() && !device.absent && device.gpu_id.is_none())
    {
        gpu.gpu_id = free.next();
    }
}

/// Keeps names unique. The first source to name a device goes on naming it, so that two do not take turns.
fn name(devices: &mut [DeviceFacts], specs: &[Option<&DeviceSpec>], source: &Name, known: usize) {
    let parse = |text: String| text.parse::<Name>().expect("it is short and has no control character");
    let wish = |(device, spec): (&DeviceFacts, &Option<&DeviceSpec>)| {
        let by_slot = || device.gpu_id.map(|slot| parse(format!("gpu{slot}")));
        let given = spec.and_then(|spec| spec.name.clone());
        if usize::from(device.index) >= known {
            return given.or_else(by_slot).or(device.uuid.clone());
        }
        // One that has nothing else to be known by must have its latest name.
        let goes_by_name = device.uuid.is_none() && !device.is_gpu();
        let may_name = || {
            goes_by_name || device.sources[0].source == *source || Some(&device.name) == by_slot().as_ref()
        };
        given.filter(|given| *given != device.name && may_name())
    };
    let wishes: Vec<_> = devices.iter().zip(specs).map(wish).collect();
    if wishes.iter().all(Option::is_none) {
        return;
    }
    let mut order: Vec<_> = (0..devices.len()).collect();
    order.sort_by_key(|&at| (devices[at].absent, wishes[at].is_some()));
    let mut taken = HashSet::new();
    for at in order {
        let device = &mut devices[at];
        let wished = wishes[at].clone().unwrap_or_else(|| device.name.clone());
        let stem: String = wished.chars().take(200).collect();
        let numbered = (at..).map(|number| parse(format!("{stem}~{number}")));
        let mut choices = [wished].into_iter().chain(device.uuid.clone()).chain(numbered);
        device.name = choices.find(|name| taken.insert(name.clone())).expect("the numbers do not run out");
    }
}

fn merge_resources(resources: &mut Resources, given: &Resources) {
    if given.iter().any(|(name, amount)| resources.get(name).unwrap_or(&0) != amount) {
        let kept = resources.iter().filter(|(name, _)| !given.contains_key(*name));
        let offered = kept.chain(given).filter(|&(_, &amount)| amount > 0);
        *resources = offered.map(|(name, &amount)| (name.clone(), amount)).collect();
    }
}

fn replace<T: Clone>(field: &mut T, given: &Option<T>) {
    if let Some(given) = given {
        field.clone_from(given);
    }
}

fn update<T: Clone>(field: &mut Option<T>, given: &Option<T>) {
    if given.is_some() {
        field.clone_from(given);
    }
}
