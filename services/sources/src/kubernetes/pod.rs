//! What a pod holds.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use gpuledger_schema::{Name, ServerName, same_vendor};
use itertools::Itertools;

use super::accelerators::{self, Class, Classifier};
use super::hami::{self, Share};
use super::objects::{Amounts, Container, Object, Spec};

/// All that is kept of a bound pod until the nodes are known.
pub(super) struct Pod {
    pub(super) node: ServerName,
    pub(super) requests: Vec<Request>,
    /// From HAMi, which takes the place of the requests for that vendor.
    pub(super) shares: Vec<Share>,
    pub(super) has_claims: bool,
}

pub(super) struct Request {
    pub(super) resource: String,
    pub(super) amount: u64,
    /// The scheduler made a DRA claim of it, and only one of the two may count.
    pub(super) is_claimed: bool,
}

impl Pod {
    /// Absent if it holds nothing of interest.
    pub(super) fn read(pod: &Object, classifier: &mut Classifier) -> Result<Option<Self>> {
        let Object { metadata, spec, status, .. } = pod;
        if spec.node_name.is_empty() || matches!(&*status.phase, "Succeeded" | "Failed") {
            return Ok(None);
        }
        let (mut shares, mut served) = (Vec::new(), Vec::<Name>::new());
        for (key, text) in &metadata.annotations {
            if let Some(resource) = hami::allocation_backend(key).and_then(accelerators::of_hami) {
                let by_container = hami::allocation(text).with_context(|| key.clone())?;
                if by_container.iter().any(|shares| !shares.is_empty()) {
                    shares.extend(effective_shares(spec, &by_container, status.phase == "Running"));
                    served.push(resource);
                }
            }
        }
        let containers = spec.init_containers.iter().chain(&spec.containers);
        let asked =
            containers.flat_map(|container| [&container.resources.requests, &container.resources.limits]);
        let resources = asked.chain([&spec.overhead]).flat_map(Amounts::keys).filter(|resource| {
            classifier.class(resource) != Class::Other
                && !served.iter().any(|served| same_vendor(served, resource))
        });
        let mut requests = Vec::new();
        for resource in resources.collect::<BTreeSet<_>>() {
            let amount = effective_request(spec, resource).with_context(|| resource.clone())?;
            let is_claimed = status.extended_resource_claim_status.as_ref().is_some_and(|claim| {
                let mappings = &claim.request_mappings;
                mappings.is_empty() || mappings.iter().any(|mapping| mapping.resource_name == *resource)
            });
            requests.extend((amount > 0).then(|| Request { resource: resource.clone(), amount, is_claimed }));
        }
        let has_claims = !spec.resource_claims.is_empty();
        if requests.is_empty() && shares.is_empty() && !has_claims {
            return Ok(None);
        }
        Ok(Some(Self { node: spec.node_name.parse()?, requests, shares, has_claims }))
    }
}

/// What a pod needs at once: in the steady state, and at the worst moment of its start.
struct Need {
    steady: u64,
    peak: u64,
}

impl Need {
    /// Takes an amount for each init container, then one for each other container.
    fn of(init: &[Container], amounts: &[u64]) -> Self {
        let (mut steady, mut peak) = (0_u64, 0);
        for (position, &amount) in amounts.iter().enumerate() {
            match init.get(position) {
                // It runs beside the sidecars that started before it, and ends before the next begins.
                Some(container) if container.restart_policy != "Always" => {
                    peak = peak.max(steady.saturating_add(amount))
                }
                _ => steady = steady.saturating_add(amount),
            }
        }
        Self { steady, peak: peak.max(steady) }
    }
}

fn effective_request(spec: &Spec, resource: &str) -> Result<u64> {
    let amount = |amounts: &[&Amounts]| {
        amounts.iter().find_map(|amounts| amounts.get(resource)).map_or(Ok(0), |quantity| quantity.whole())
    };
    let containers = spec.init_containers.iter().chain(&spec.containers);
    let amounts: Vec<u64> =
        containers.map(|each| amount(&[&each.resources.requests, &each.resources.limits])).try_collect()?;
    Ok(Need::of(&spec.init_containers, &amounts).peak.saturating_add(amount(&[&spec.overhead])?))
}

/// Unlike the kubelet, HAMi takes back what init containers had once they have ended.
fn effective_shares(spec: &Spec, by_container: &[Vec<Share>], has_started: bool) -> Vec<Share> {
    // Older versions give init containers no segment.
    let init = if by_container.len() > spec.containers.len() { &spec.init_containers[..] } else { &[] };
    let mut by_device = BTreeMap::<&Name, [Vec<u64>; 2]>::new();
    for (position, shares) in by_container.iter().enumerate() {
        for share in shares {
            let [memory, cores] =
                by_device.entry(&share.uuid).or_insert_with(|| [(); 2].map(|()| vec![0; by_container.len()]));
            memory[position] += share.memory;
            cores[position] += share.cores;
        }
    }
    let shares = by_device.into_iter().filter_map(|(uuid, amounts)| {
        let [memory, cores] = amounts.map(|amounts| Need::of(init, &amounts));
        let is_over = has_started && memory.steady + cores.steady == 0 && memory.peak + cores.peak > 0;
        let [memory, cores] = [memory, cores].map(|need| if has_started { need.steady } else { need.peak });
        (!is_over).then(|| Share { uuid: uuid.clone(), memory, cores })
    });
    shares.collect()
}
