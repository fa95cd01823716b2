//! When a listing leaves open which of a GPU's parts is the one that a tenant holds.
//!
//! Without UUIDs, matching can only guess, and a wrong guess would grant the part twice. So its result is judged
//! by a rule that does not depend on how it guessed.

use gpuledger_schema::{DeviceFacts, DeviceIndex, DeviceSpec, Name};
use itertools::Itertools;

use super::identify::{
    Listed, detail, gpu_above, gpu_over, is_bare, is_like, may_be, rank, stem, was_ever_listed,
};
use crate::state::DeviceSet;

/// The GPUs on which a part that seems free may be a held one. `found` is what each listed device was taken for.
pub(super) fn doubtful_gpus(
    known: &[DeviceFacts],
    held: &DeviceSet,
    source: Option<&Name>,
    listed: &[Listed],
    found: &[Option<usize>],
) -> DeviceSet {
    let parts_of = |gpu: usize| {
        let is_own = |part: &&DeviceFacts| gpu_over(known, part.index.into()) == Some(gpu);
        let is_below =
            |(each, _): &(&Listed, _)| gpu_above(listed, each).is_some_and(|above| found[above] == Some(gpu));
        let now = listed
            .iter()
            .zip(found)
            .filter(is_below)
            .map(|(each, at)| Seen { spec: each.spec, taken_for: at.map(|at| &known[at]).filter(is_own) });
        Parts {
            before: known.iter().filter(is_own).sorted_by_key(|part| rank(&part.name)).collect(),
            now: now.sorted_by_key(|seen| seen.spec.name.as_ref().map(rank)).collect(),
        }
    };
    let gpus = held.iter().filter_map(|part| gpu_over(known, part.into())).unique();
    gpus.filter(|&gpu| parts_of(gpu).are_in_doubt(held, source)).map(|gpu| known[gpu].index).collect()
}

/// One GPU's parts, in the order of their names.
struct Parts<'a> {
    before: Vec<&'a DeviceFacts>,
    now: Vec<Seen<'a>>,
}

struct Seen<'a> {
    spec: &'a DeviceSpec,
    taken_for: Option<&'a DeviceFacts>,
}

impl Parts<'_> {
    fn are_in_doubt(&self, held: &DeviceSet, source: Option<&Name>) -> bool {
        let unchanged: DeviceSet = self.now.iter().filter_map(Seen::unchanged).collect();
        let mut held_parts = self.before.iter().filter(|part| held.contains(part.index));
        unchanged.len() < self.now.len() as u64
            && held_parts.any(|part| self.is_in_doubt(part, &unchanged, source))
    }

    /// Parts like this one may come, or go, or be renamed in their order. If some come and others go, it is in doubt.
    fn is_in_doubt(&self, part: &DeviceFacts, unchanged: &DeviceSet, source: Option<&Name>) -> bool {
        // A bare name from a source that never knew the part is some other device.
        let could_be = |spec| resembles(part, spec) && (!is_bare(spec) || was_ever_listed(part, source));
        let now = self.now.iter().filter(|seen| could_be(seen.spec)).collect_vec();
        let Some(vaguest) = now.iter().map(|seen| seen.spec).min_by_key(|spec| detail(spec)) else {
            return false;
        };
        let matched: DeviceSet = now.iter().filter_map(|seen| Some(seen.taken_for?.index)).collect();
        // Once all have been away, it is not known which were the last to go.
        let were_away = self.before.iter().all(|other| other.absent);
        let was_alike = |other: &&&DeviceFacts| {
            let was_there = matched.contains(other.index)
                || ((were_away || !other.absent) && was_ever_listed(other, source));
            other.index == part.index || (was_there && resembles(other, vaguest))
        };
        let before = self.before.iter().filter(was_alike).map(|other| other.index).collect_vec();

        let some_came = now.iter().any(|seen| seen.unchanged().is_none());
        let some_went = before.iter().any(|&other| !unchanged.contains(other));
        let place = now.iter().position(|seen| seen.taken_for.is_some_and(|it| it.index == part.index));
        let is_sure = |place: usize| {
            now[place].has_its_uuid() || (now.len() == before.len() && before[place] == part.index)
        };
        some_came && some_went && !place.is_some_and(is_sure)
    }
}

impl Seen<'_> {
    fn has_its_uuid(&self) -> bool {
        self.taken_for.is_some_and(|part| part.uuid.is_some() && part.uuid == self.spec.uuid)
    }

    /// The part, if this has its UUID, or its name and its sort.
    fn unchanged(&self) -> Option<DeviceIndex> {
        let part = self.taken_for?;
        let is_named = self.spec.name.as_ref().is_some_and(|name| stem(name) == stem(&part.name));
        (self.has_its_uuid() || (is_named && resembles(part, self.spec))).then_some(part.index)
    }
}

/// Wider than [`is_like`]: a listing may also add to what is known of a part.
fn resembles(part: &DeviceFacts, spec: &DeviceSpec) -> bool {
    let agreements =
        || spec.resources.iter().filter_map(|(name, amount)| Some(part.resources.get(name)? == amount));
    may_be(part, spec) && (is_like(part, spec) || agreements().all_equal_value() == Ok(true))
}
