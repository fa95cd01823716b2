//! What a node offers.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use gpuledger_schema::{
    DeviceFacts, DeviceSpec, Labels, NVLINK_DOMAIN, Name, Resources, ServerName, ServerSpec, same_vendor,
};
use itertools::Itertools;

use super::accelerators::{self, Class, Classifier};
use super::hami;
use super::objects::{Object, Texts};
use crate::draft::{self, ALL_GPUS, Draft, MEMORY, Readiness, label};

const NVIDIA: Name = DeviceFacts::DEFAULT_RESOURCE_NAME;
const AMD: Name = Name::constant("amd.com/gpu");
const KEPT_LABELS: [&str; 4] = [
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
    "node.kubernetes.io/instance-type",
    "nvidia.com/gpu.product",
];

pub(super) struct Node {
    /// Absent if the input has its DRA slices, but not the node.
    pub(super) readiness: Option<Readiness>,
    labels: Option<Labels>,
    /// Devices that HAMi or DRA name. They stand for their vendor's counts.
    pub(super) named: Vec<DeviceSpec>,
    /// Devices that a plugin only counts.
    counted: Vec<Cards>,
    pub(super) slices: Resources,
    /// Names of whole devices that this node uses for slices, each with the slices' proper name.
    pub(super) sliced: BTreeMap<Name, Name>,
    /// Whether a device plugin runs or ran here, so that pods can hold devices without a claim.
    pub(super) has_plugin: bool,
    /// NVIDIA GPUs that are advertised whole, so that no slice lies on them.
    uncut: u64,
}

/// Like devices that have no names.
struct Cards {
    resource_name: Name,
    count: u64,
    unhealthy: u64,
    model: Option<Name>,
    memory: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Offer {
    capacity: u64,
    unhealthy: u64,
}

impl Node {
    /// One of which only DRA slices are known.
    pub(super) fn unlisted() -> Self {
        Self {
            readiness: None,
            labels: None,
            named: Vec::new(),
            counted: Vec::new(),
            slices: Resources::new(),
            sliced: BTreeMap::new(),
            has_plugin: false,
            uncut: 0,
        }
    }

    pub(super) fn read(object: &Object, classifier: &mut Classifier, draft: &mut Draft) -> Result<Self> {
        let Object { metadata, status, .. } = object;
        let mut node = Self {
            readiness: Some(readiness(object)),
            labels: Some(kept_labels(&metadata.labels)),
            ..Self::unlisted()
        };
        node.read_hami(object, draft)?;
        let (mut whole, mut slices) = (BTreeMap::new(), BTreeMap::new());
        for (resource, capacity) in &status.capacity {
            let (offers, name) = match classifier.class(resource) {
                Class::Whole(name) => (&mut whole, name),
                Class::Slice(name) => (&mut slices, name),
                Class::Unknown if capacity.whole().ok() != Some(0) => {
                    super::warn_of_unknown(draft, resource, &metadata.name);
                    continue;
                }
                Class::Unknown | Class::Other => continue,
            };
            node.has_plugin = true;
            let capacity = capacity.whole().with_context(|| resource.clone())?;
            let usable = match &status.allocatable {
                Some(all) => all
                    .get(resource)
                    .map_or(Ok(0), |usable| usable.whole())
                    .with_context(|| resource.clone())?,
                None => capacity,
            };
            // HAMi advertises ten slots for each device. Of two names for one device, the unused one lingers at 0.
            if !node.names_vendor_of(&name) {
                let offer: &mut Offer = offers.entry(name).or_default();
                if capacity >= offer.capacity {
                    *offer = Offer { capacity, unhealthy: capacity.saturating_sub(usable) };
                }
            }
        }
        if !node.names_vendor_of(&NVIDIA) {
            node.read_nvidia(object, &mut whole, &mut slices, draft);
        }
        let amd_label = |name: &str| metadata.labels.get(&format!("amd.com/{name}"));
        let partition = amd_label("compute-memory-partition").or(amd_label("gpu.compute-memory-partition"));
        if let Some(partition) = partition.filter(|partition| !partition.starts_with("spx")) {
            node.slice(AMD, label(&format!("amd.com/{partition}")), &mut whole, &mut slices);
        }
        for (resource_name, Offer { capacity, unhealthy }) in whole {
            let model = amd_label("gpu.product-name").filter(|_| same_vendor(&resource_name, &AMD));
            let model = model.and_then(|model| model.replace('_', " ").parse().ok());
            node.counted.push(Cards { resource_name, count: capacity, unhealthy, model, memory: None });
        }
        node.counted.retain(|cards| cards.count > 0);
        node.slices = slices.into_iter().map(|(name, offer)| (name, offer.capacity)).collect();
        Ok(node)
    }

    fn names_vendor_of(&self, resource: &str) -> bool {
        self.named
            .iter()
            .filter_map(|device| device.resource_name.as_ref())
            .any(|own| same_vendor(own, resource))
    }

    fn read_hami(&mut self, node: &Object, draft: &mut Draft) -> Result<()> {
        let annotations = &node.metadata.annotations;
        let cordoned = annotations.get("hami.io/device-cordon").map_or("", String::as_str);
        for (key, text) in annotations {
            let Some(backend) = hami::register_backend(key) else { continue };
            let Some(resource_name) = accelerators::of_hami(backend) else {
                draft.warn_of(
                    format!("HAMi backend `{backend}` is not known and was not counted"),
                    &node.metadata.name,
                );
                continue;
            };
            self.has_plugin = true;
            for mut device in hami::register(text).with_context(|| key.clone())? {
                if cordoned.split([',', ';', ' ']).any(|uuid| Some(uuid) == device.uuid.as_deref()) {
                    device.healthy = Some(false);
                }
                self.named.push(DeviceSpec { resource_name: Some(resource_name.clone()), ..device });
            }
        }
        Ok(())
    }

    /// Says that what is advertised here under `name` are slices.
    fn slice(
        &mut self,
        name: Name,
        proper: Name,
        whole: &mut BTreeMap<Name, Offer>,
        slices: &mut BTreeMap<Name, Offer>,
    ) {
        if let Some(offer) = whole.remove(&name) {
            let known = slices.entry(proper.clone()).or_default();
            if offer.capacity > 0 {
                *known = offer;
            }
        }
        self.sliced.insert(name, proper);
    }

    /// Only the labels of GPU feature discovery tell whether `nvidia.com/gpu` counts GPUs.
    fn read_nvidia(
        &mut self,
        node: &Object,
        whole: &mut BTreeMap<Name, Offer>,
        slices: &mut BTreeMap<Name, Offer>,
        draft: &mut Draft,
    ) {
        const SHARED: Name = Name::constant("nvidia.com/gpu.shared");
        let text =
            |name: &str| node.metadata.labels.get(&format!("nvidia.com/gpu.{name}")).map(String::as_str);
        let number = |name: &str| text(name)?.parse::<u64>().ok().filter(|&number| number > 0);
        let product = text("product").unwrap_or_default();
        let (product, is_shared) =
            product.strip_suffix("-SHARED").map_or((product, false), |product| (product, true));
        if let Some((_, profile)) = product.split_once("-MIG-") {
            // Every label now describes a slice.
            let suffix = if is_shared { ".shared" } else { "" };
            return self.slice(NVIDIA, label(&format!("nvidia.com/mig-{profile}{suffix}")), whole, slices);
        }
        let had_plugin = whole.contains_key(&NVIDIA) || slices.contains_key(&SHARED);
        let is_renamed = slices.get(&SHARED).is_some_and(|offer| offer.capacity > 0);
        if is_shared || (number("replicas") > Some(1) && !is_renamed) {
            self.slice(NVIDIA, SHARED, whole, slices);
        }
        let plain = whole.remove(&NVIDIA).unwrap_or_default();
        if whole.iter().any(|(name, offer)| same_vendor(name, &NVIDIA) && offer.capacity > 0)
            && plain.capacity == 0
        {
            // They are passed through under another name, which counts them.
            return;
        }
        self.uncut = plain.capacity;
        let labelled = number("count");
        let shared = slices.get(&SHARED).copied().unwrap_or_default();
        let replicas = number("replicas").filter(|&replicas| replicas > 1);
        let replicas = replicas.or(labelled.map(|count| shared.capacity.div_ceil(count).max(1)));
        let cards = |slots: u64| replicas.map_or(0, |replicas| slots.div_ceil(replicas));
        let advertised = plain.capacity + cards(shared.capacity);
        let count = advertised.max(labelled.unwrap_or(0));

        // A GPU that is neither advertised nor cut up has been dropped by its plugin, but is still there.
        let is_cut = slices
            .iter()
            .any(|(name, offer)| same_vendor(name, &NVIDIA) && *name != SHARED && offer.capacity > 0);
        let dropped = if had_plugin && !is_cut { count - advertised } else { 0 };
        let is_described = labelled.is_none_or(|labelled| labelled >= count);
        if !is_described {
            draft.warn_of(
                "the GPU labels describe only some of the GPUs, so no model was taken",
                &node.metadata.name,
            );
        }
        self.counted.push(Cards {
            resource_name: NVIDIA,
            count,
            unhealthy: plain.unhealthy + cards(shared.unhealthy) + dropped,
            model: driver_spelling(product).parse().ok().filter(|_| is_described),
            memory: number("memory").filter(|_| is_described),
        });
    }

    /// For a node whose devices are known only in part, since the rest would turn absent.
    pub(super) fn forget_devices(&mut self) {
        self.named.clear();
        self.counted.clear();
    }

    /// Adds the node to the inventory, if it has or had any accelerator.
    pub(super) fn list(&self, name: &ServerName, draft: &mut Draft) -> Result<()> {
        let mut server = ServerSpec {
            labels: self.labels.clone(),
            resources: self.slices.clone(),
            ..ServerSpec::new(name.clone())
        };
        let mut gpus = self.named.clone();
        // Each vendor counts its devices from 0, so later ones follow on.
        if !gpus.iter().map(|gpu| gpu.gpu_id).all_unique() {
            for (index, gpu) in gpus.iter_mut().enumerate() {
                gpu.gpu_id = Some(draft::slot(index)?);
            }
        }
        let mut next = gpus.iter().filter_map(|gpu| gpu.gpu_id).max().map_or(0, u64::from);
        for cards in self.counted.iter().filter(|cards| !self.names_vendor_of(&cards.resource_name)) {
            for index in next..next + cards.count {
                gpus.push(DeviceSpec {
                    model: cards.model.clone(),
                    resource_name: Some(cards.resource_name.clone()),
                    resources: cards.memory.map(|memory| (MEMORY, memory)).into_iter().collect(),
                    ..draft::gpu(index)
                        .with_context(|| format!("it advertises {} {}", cards.count, cards.resource_name))?
                });
            }
            next += cards.count;
            server.unhealthy_gpus += cards.unhealthy.min(cards.count) as u16;
        }
        let has_slices = self.slices.values().any(|&amount| amount > 0);
        if gpus.is_empty() && has_slices {
            draft.warn_of(
                "only slices are advertised, so the GPUs were not counted; sync nvidia-smi or a CSV too",
                name,
            );
        }
        if has_slices {
            // A GPU that is cut up is never offered whole as well. Where their number is unknown, none is.
            let cut = (gpus.len() as u64).checked_sub(self.uncut).filter(|&cut| cut > 0);
            server.unhealthy_gpus += cut.map_or(ALL_GPUS, |cut| cut as u16);
        }
        let readiness = self.readiness.unwrap_or(Readiness::Ready);
        if has_slices || !gpus.is_empty() {
            gpus.sort_by_key(|gpu| gpu.gpu_id);
            draft.list_node(server, gpus, readiness);
        } else if self.has_plugin {
            // Its plugin has dropped every device.
            draft.list_node(server, gpus, readiness.max(Readiness::Closed));
        } else {
            draft.note_bare_node(name, readiness);
        }
        Ok(())
    }
}

fn readiness(node: &Object) -> Readiness {
    let is_ready = node.status.conditions.iter().any(|each| each.r#type == "Ready" && each.status == "True");
    let taints = node.spec.taints.iter().filter_map(|taint| taint.key.strip_prefix("node.kubernetes.io/"));
    let by_taints = taints.map(|taint| match taint {
        "not-ready" | "unreachable" | "out-of-service" | "network-unavailable" => Readiness::Down,
        "unschedulable" | "memory-pressure" | "disk-pressure" | "pid-pressure" => Readiness::Closed,
        _ => Readiness::Ready,
    });
    let own = match (is_ready, node.spec.unschedulable) {
        (false, _) => Readiness::Down,
        (true, true) => Readiness::Closed,
        (true, false) => Readiness::Ready,
    };
    by_taints.fold(own, Readiness::max)
}

fn kept_labels(labels: &Texts) -> Labels {
    let kept = KEPT_LABELS
        .iter()
        .map(|&key| (Name::constant(key), key))
        .chain([(NVLINK_DOMAIN, "nvidia.com/gpu.clique")]);
    kept.filter_map(|(name, key)| Some((name, labels.get(key)?.clone()))).collect()
}

/// The label has hyphens for the driver's spaces, but some names have hyphens of their own.
fn driver_spelling(product: &str) -> String {
    let size = product.rsplit('-').next().and_then(|last| last.strip_suffix(['A', 'B', 'C', 'Q']));
    let is_virtual = size.is_some_and(|size| size.parse::<u8>().is_ok()) && product.matches('-').count() == 2;
    if is_virtual || product.contains("-SXM") || product.contains("-PCIE-") {
        product.replacen('-', " ", 1)
    } else {
        product.replace('-', " ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_label_is_spelt_as_the_driver_spells_it() {
        for name in [
            "NVIDIA A100-SXM4-80GB",
            "NVIDIA A100-PCIE-40GB",
            "NVIDIA A100 80GB PCIe",
            "NVIDIA H100 80GB HBM3",
            "NVIDIA GH200 480GB",
            "Tesla V100-SXM2-16GB",
            "Tesla T4",
            "NVIDIA RTX PRO 6000 Blackwell Server Edition",
            "GRID A100-10C",
            "NVIDIA A16-4Q",
        ] {
            assert_eq!(driver_spelling(&name.replace(' ', "-")), name);
        }
    }
}
