//! Which known device each listed one is.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use gpuledger_schema::{DeviceFacts, DeviceSpec, Name, same_vendor};
use itertools::Itertools;

use crate::state::{DeviceSet, lineage};

/// A listed device, with the place in the listing of the one above it.
pub(super) struct Listed<'a> {
    pub spec: &'a DeviceSpec,
    pub parent: Option<usize>,
}

pub(super) fn flatten<'a>(specs: &'a [DeviceSpec], parent: Option<usize>, listed: &mut Vec<Listed<'a>>) {
    for spec in specs {
        listed.push(Listed { spec, parent });
        flatten(&spec.devices, Some(listed.len() - 1), listed);
    }
}

/// By UUID, else slot, else name, else likeness. Two different UUIDs never match.
pub(super) fn identify(
    known: &[DeviceFacts],
    held: &DeviceSet,
    source: Option<&Name>,
    listed: &[Listed],
) -> Vec<Option<usize>> {
    let mut pairs =
        Pairs { known, listed, source, found: vec![None; listed.len()], taken: vec![false; known.len()] };
    let by_uuid = index(known, |device| device.uuid.as_ref());
    pairs.pass(|Listed { spec, .. }| by_uuid.get(spec.uuid.as_ref()?).copied());
    let by_slot = index(known, |device| device.gpu_id.as_ref());
    pairs.pass(|Listed { spec, .. }| {
        by_slot.get(spec.gpu_id.as_ref()?).copied().filter(|&at| !other_vendor(known, at, spec))
    });
    let (by_name, renumbered) = (index(known, |device| Some(&device.name)), pairs.renumbered_gpus());
    pairs.pass(|each| {
        let at = *by_name.get(each.spec.name.as_ref()?)?;
        // The parts of a replacement may have the names of the old GPU's, but are not those.
        let misleads = gpu_over(known, at).zip(gpu_above(listed, each)).is_some_and(|(gpu, above)| {
            !may_be(&known[gpu], listed[above].spec) || renumbered.contains(&gpu)
        });
        (!misleads).then_some(at)
    });
    pairs.pair_shifted_gpus();
    pairs.pair_numbered_parts();
    pairs.pair_like_parts(held);
    pairs.found
}

struct Pairs<'a> {
    known: &'a [DeviceFacts],
    listed: &'a [Listed<'a>],
    source: Option<&'a Name>,
    /// For each listed device.
    found: Vec<Option<usize>>,
    /// For each known device.
    taken: Vec<bool>,
}

impl Pairs<'_> {
    fn pass(&mut self, candidate: impl Fn(&Listed) -> Option<usize>) {
        for (place, each) in self.listed.iter().enumerate() {
            if self.found[place].is_none()
                && let Some(at) = candidate(each).filter(|&at| self.is_open(at, each.spec))
            {
                self.pair(place, at);
            }
        }
    }

    fn is_open(&self, at: usize, spec: &DeviceSpec) -> bool {
        !self.taken[at] && may_be(&self.known[at], spec)
    }

    fn pair(&mut self, place: usize, at: usize) {
        (self.found[place], self.taken[at]) = (Some(at), true);
    }

    /// When a GPU is lost and the rest shift down, a source that only counts slots still means that GPU.
    fn pair_shifted_gpus(&mut self) {
        let (known, listed) = (self.known, self.listed);
        let gpus = || known.iter().filter(|device| device.is_gpu());
        // Where one vendor's GPUs come or go, those of the others shift too.
        let is_mixed = !gpus()
            .map(|gpu| &gpu.resource_name)
            .chain(listed.iter().map(|each| &each.spec.resource_name))
            .flatten()
            .all_equal();
        for (place, Listed { spec, .. }) in listed.iter().enumerate() {
            let (None, DeviceSpec { gpu_id: Some(_), uuid: None, name: None, .. }) =
                (self.found[place], spec)
            else {
                continue;
            };
            let has_shifted = |gpu: &&DeviceFacts| {
                gpu.gpu_id.is_none() || (is_mixed && gpu.resource_name == spec.resource_name)
            };
            let fits = |&at: &usize| {
                was_ever_listed(&known[at], self.source)
                    && self.is_open(at, spec)
                    && !other_vendor(known, at, spec)
            };
            if let Some(at) = gpus().filter(has_shifted).map(|gpu| usize::from(gpu.index)).find(fits) {
                self.pair(place, at);
            }
        }
    }

    /// For each known GPU, the parts that are listed under it and have no match yet, and its own that have none.
    fn loose_parts(&self) -> BTreeMap<usize, (Vec<usize>, Vec<usize>)> {
        let mut parts = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (place, part) in self.listed.iter().enumerate() {
            if self.found[place].is_none()
                && !part.spec.is_gpu()
                && let Some(gpu) = gpu_above(self.listed, part).and_then(|above| self.found[above])
            {
                parts.entry(gpu).or_default().0.push(place);
            }
        }
        for at in (0..self.known.len()).filter(|&at| !self.taken[at] && !self.known[at].is_gpu()) {
            if let Some((_, own)) = gpu_over(self.known, at).and_then(|gpu| parts.get_mut(&gpu)) {
                own.push(at);
            }
        }
        parts
    }

    /// The GPUs that have changed slots, and have as many parts as before under other names.
    fn renumbered_gpus(&self) -> HashSet<usize> {
        let moved = self.listed.iter().zip(&self.found).filter_map(|(each, &at)| {
            at.filter(|&at| each.spec.gpu_id.is_some_and(|slot| self.known[at].gpu_id != Some(slot)))
        });
        let mut moved: HashSet<_> = moved.collect();
        if !moved.is_empty() {
            let parts = self.loose_parts();
            moved.retain(|gpu| {
                let Some((places, own)) = parts.get(gpu) else { return false };
                let present = own.iter().map(|&at| &self.known[at]).filter(|part| !part.absent);
                let before: HashSet<_> = present.map(|part| &part.name).collect();
                let now: HashSet<_> =
                    places.iter().filter_map(|&place| self.listed[place].spec.name.as_ref()).collect();
                before.len() == now.len() && before != now
            });
        }
        moved
    }

    /// A part whose name another device had was given a number, of which its source knows nothing.
    fn pair_numbered_parts(&mut self) {
        let (known, listed) = (self.known, self.listed);
        for (places, own) in self.loose_parts().into_values() {
            let numbered = own.into_iter().filter(|&at| !known[at].absent && known[at].name.contains('~'));
            let by_stem: HashMap<_, _> = numbered.map(|at| (stem(&known[at].name), at)).collect();
            for place in places {
                let spec = listed[place].spec;
                if let Some(&at) = spec.name.as_ref().and_then(|name| by_stem.get(name.as_str()))
                    && self.is_open(at, spec)
                    && is_like(&known[at], spec)
                {
                    self.pair(place, at);
                }
            }
        }
    }

    /// Parts are often named after their GPU's slot, so a GPU that has moved or come back has its own under other
    /// names. Taken for new ones, they would be granted a second time.
    fn pair_like_parts(&mut self, held: &DeviceSet) {
        let (known, listed) = (self.known, self.listed);
        for (mut places, own) in self.loose_parts().into_values() {
            // The less is said of a part, the more parts it is like, so it chooses later.
            places.sort_by_key(|&place| Reverse(detail(listed[place].spec)));
            let is_any_held = own.iter().any(|&at| held.contains(known[at].index));
            while let Some(spec) = places.first().map(|&place| listed[place].spec) {
                let mut alike = places
                    .extract_if(.., |&mut place| {
                        let other = listed[place].spec;
                        (&other.kind, &other.resources, &other.uuid)
                            == (&spec.kind, &spec.resources, &spec.uuid)
                    })
                    .collect_vec();

                let fits = |&at: &usize| {
                    // A bare name is too little to go on, unless a hold is at stake.
                    (!is_bare(spec) || (is_any_held && !known[at].absent))
                        && self.is_open(at, spec)
                        && was_ever_listed(&known[at], self.source)
                        && is_like(&known[at], spec)
                };
                let unlikelihood = |&at: &usize| {
                    (
                        known[at].absent,
                        known[at].resources.len(),
                        !held.contains(known[at].index),
                        Reverse(at),
                    )
                };
                let likeliest = own
                    .iter()
                    .copied()
                    .filter(fits)
                    .k_smallest_by_key(alike.len(), unlikelihood)
                    .sorted_by_key(|&at| rank(&known[at].name));
                alike.sort_by_key(|&place| listed[place].spec.name.as_ref().map(rank));
                alike.into_iter().zip(likeliest).for_each(|(place, at)| self.pair(place, at));
            }
        }
    }
}

/// With no source given, by any.
pub(super) fn was_ever_listed(device: &DeviceFacts, source: Option<&Name>) -> bool {
    device.sources.is_empty()
        || source.is_none_or(|source| device.sources.iter().any(|word| word.source == *source))
}

/// How many resources a listing gives a part, and whether it gives a kind.
pub(super) fn detail(spec: &DeviceSpec) -> (usize, bool) {
    (spec.resources.values().filter(|&&amount| amount > 0).count(), spec.kind.is_some())
}

pub(super) fn is_bare(spec: &DeviceSpec) -> bool {
    detail(spec) == (0, false)
}

/// A listing may leave out what is known of a part.
pub(super) fn is_like(part: &DeviceFacts, spec: &DeviceSpec) -> bool {
    spec.kind.as_ref().is_none_or(|kind| *kind == part.kind)
        && spec.resources.iter().all(|(name, amount)| part.resources.get(name).unwrap_or(&0) == amount)
}

/// Without what was appended to keep it unique.
pub(super) fn stem(name: &Name) -> &str {
    name.split_once('~').map_or(name, |(stem, _)| stem)
}

/// Puts `m9` before `m10`.
pub(super) fn rank(name: &Name) -> (usize, &str) {
    (stem(name).len(), stem(name))
}

/// The GPU of which a known device is a part.
pub(super) fn gpu_over(known: &[DeviceFacts], at: usize) -> Option<usize> {
    lineage(known, known[at].index).skip(1).find(|above| above.is_gpu()).map(|gpu| gpu.index.into())
}

/// The place in the listing of the GPU of which a listed device is a part.
pub(super) fn gpu_above(listed: &[Listed], part: &Listed) -> Option<usize> {
    std::iter::successors(part.parent, |&above| listed[above].parent)
        .find(|&above| listed[above].spec.is_gpu())
}

/// The default name may be a mere guess, unless the server is known to have the listed one beside it.
fn other_vendor(known: &[DeviceFacts], at: usize, spec: &DeviceSpec) -> bool {
    let (Some(own), Some(given)) = (&known[at].resource_name, &spec.resource_name) else { return false };
    !same_vendor(own, given)
        && (*own != DeviceFacts::DEFAULT_RESOURCE_NAME
            || known.iter().any(|device| device.resource_name == spec.resource_name))
}

fn index<'a, K: Eq + std::hash::Hash>(
    devices: &'a [DeviceFacts],
    key: impl Fn(&'a DeviceFacts) -> Option<&'a K>,
) -> HashMap<&'a K, usize> {
    devices.iter().enumerate().filter_map(|(at, device)| Some((key(device)?, at))).collect()
}

/// A GPU stays a GPU, since its holds and its history are a GPU's.
pub(super) fn may_be(device: &DeviceFacts, spec: &DeviceSpec) -> bool {
    let other_uuid = device.uuid.is_some() && spec.uuid.is_some() && device.uuid != spec.uuid;
    let other_kind = device.is_gpu() && spec.kind.as_ref().is_some_and(|kind| *kind != DeviceFacts::GPU);
    !other_uuid && !other_kind
}
