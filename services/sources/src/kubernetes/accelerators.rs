//! The one table of accelerator names, which serves nodes, pods, DRA and HAMi.

use std::collections::HashMap;

use gpuledger_schema::Name;
use wildmatch::WildMatch;

use crate::draft::label;

/// Each list holds whole names, parted by spaces, in which `*` and `?` are wildcards.
struct Vendor {
    domain: &'static str,
    /// Whole devices. The first is the name for devices that DRA or HAMi list.
    whole: &'static str,
    /// Parts of those devices, or places in their queue.
    slices: &'static str,
    /// Not a count of devices.
    other: &'static str,
    /// Its DRA driver.
    driver: &'static str,
    /// What HAMi calls it in annotations that name devices.
    hami: &'static str,
}

const fn vendor(domain: &'static str, [whole, slices, other]: [&'static str; 3]) -> Vendor {
    Vendor { domain, whole, slices, other, driver: "", hami: "" }
}

impl Vendor {
    const fn driver(self, driver: &'static str) -> Self {
        Self { driver, ..self }
    }

    const fn hami(self, hami: &'static str) -> Self {
        Self { hami, ..self }
    }
}

#[rustfmt::skip]
const VENDORS: &[Vendor] = &[
    vendor("nvidia.com", [
        // A GPU that is passed through to virtual machines goes by the name of its chip.
        "gpu pgpu GP1??* GV1??* TU1??* GA1??* AD1??* GH1??* GB1??* GB2??*",
        "gpu.shared mig-*g.*gb* GRID_* NVIDIA_*-*",
        "gpumem gpumem-percentage gpucores priority *NVSWITCH* hostdev mlnxnics",
    ]).driver("gpu.nvidia.com").hami("nvidia vgpu"),
    vendor("amd.com", ["gpu spx_nps?", "dpx_nps? tpx_nps? qpx_nps? cpx_nps?", "gpumem gpucores"])
        .driver("gpu.amd.com").hami("amd"),
    vendor("gpu.intel.com", ["i915 xe", "", "monitoring i915_monitoring xe_monitoring millicores memory.max tiles"])
        .driver("gpu.intel.com"),
    vendor("habana.ai", ["gaudi gaudi2", "", ""]).driver("gaudi.intel.com"),
    vendor("intel.com", ["gaudi", "", "sriov*"]),
    vendor("aws.amazon.com", ["neuron", "neuroncore", ""]),
    vendor("google.com", ["tpu", "", ""]),
    vendor("huawei.com", [
        "Ascend910 Ascend310 Ascend910A Ascend910B? Ascend910B4-1 Ascend910C Ascend310P",
        "Ascend*-*c",
        "Ascend*-memory Ascend*-core",
    ]).hami("Ascend*"),
    vendor("cambricon.com", ["mlu mlu???", "vmlu *.share *.mim-*", "*.smlu.vmemory *.smlu.vcore"]),
    vendor("hygon.com", ["dcu", "dcunum dcu-share-*", "dcumem dcucores"]).hami("dcu"),
    vendor("kunlunxin.com", ["xpu", "vxpu", "vxpu-memory"]).hami("xpu"),
    vendor("metax-tech.com", ["gpu", "sgpu", "vcore vmemory"]),
    vendor("enflame.com", ["gcu", "drs-gcu", "gcu-memory gcu-core"]),
    vendor("mthreads.com", ["", "vgpu", "sgpu-memory sgpu-core"]),
    vendor("iluvatar.ai", ["gpu", "*-vgpu", "*.vMem *.vCore"]).hami("MR-* BI-*"),
    vendor("volcano.sh", ["", "vgpu-number", "vgpu-memory vgpu-cores"]),
    vendor("birentech.com", ["gpu", "", ""]).hami("biren Biren"),
    vendor("vastaitech.com", ["va", "", ""]).hami("va Vastai"),
];

/// Other names for the same devices, which nodes advertise side by side.
const SYNONYMS: [(&str, &str); 1] = [("aws.amazon.com/neurondevice", "aws.amazon.com/neuron")];
/// Common extended resources and DRA drivers that are no accelerators, and so deserve no warning.
const HARMLESS: &str = "rdma/* */rdma* */fuse vpc.amazonaws.com/* devices.kubevirt.io/* *kubernetes.io/* \
    networking.gke.io* smarter-devices/* compute-domain.nvidia.com dra.net";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// Under the name by which the ledger counts them.
    Whole(Name),
    Slice(Name),
    Other,
    Unknown,
}

/// Remembers its answers, since a cluster asks for the same few names a million times.
pub(super) struct Classifier(HashMap<String, Class>);

impl Classifier {
    pub(super) fn new(also_whole: &[Name]) -> Self {
        Self(also_whole.iter().map(|name| (name.to_string(), Class::Whole(name.clone()))).collect())
    }

    pub(super) fn class(&mut self, resource: &str) -> Class {
        if let Some(class) = self.0.get(resource) {
            return class.clone();
        }
        self.0.entry(resource.into()).or_insert(classify(resource)).clone()
    }
}

fn classify(resource: &str) -> Class {
    let resource =
        SYNONYMS.iter().find(|(synonym, _)| *synonym == resource).map_or(resource, |(_, name)| name);
    let Some((domain, name)) = resource.split_once('/') else { return Class::Other };
    match VENDORS.iter().find(|vendor| vendor.domain == domain) {
        Some(vendor) if is_among(name, vendor.other) => Class::Other,
        Some(vendor) if is_among(name, vendor.whole) => Class::Whole(label(resource)),
        Some(vendor) if is_among(name, vendor.slices) => Class::Slice(label(resource)),
        _ if is_among(resource, HARMLESS) => Class::Other,
        _ => Class::Unknown,
    }
}

/// What a DRA driver's devices are.
pub(super) fn of_driver(driver: &str) -> Class {
    match VENDORS.iter().find(|vendor| is_among(driver, vendor.driver)) {
        Some(vendor) => Class::Whole(vendor.resource_name()),
        None if is_among(driver, HARMLESS) => Class::Other,
        None => Class::Unknown,
    }
}

/// The resource name of a HAMi backend's devices, if it gives them real ids.
pub(super) fn of_hami(backend: &str) -> Option<Name> {
    VENDORS.iter().find(|vendor| is_among(backend, vendor.hami)).map(Vendor::resource_name)
}

impl Vendor {
    fn resource_name(&self) -> Name {
        label(&format!("{}/{}", self.domain, self.whole.split(' ').next().unwrap_or_default()))
    }
}

fn is_among(name: &str, patterns: &str) -> bool {
    patterns.split_whitespace().any(|pattern| WildMatch::new(pattern).matches(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_names_are_matched_and_never_prefixes() {
        for (class, names) in [
            (
                "Whole",
                "nvidia.com/gpu nvidia.com/GH100_H100_SXM5_80GB amd.com/spx_nps1 huawei.com/Ascend910B4-1",
            ),
            (
                "Slice",
                "nvidia.com/gpu.shared nvidia.com/mig-1g.10gb.me aws.amazon.com/neuroncore huawei.com/Ascend910-2c",
            ),
            (
                "Other",
                "cpu nvidia.com/gpumem nvidia.com/GH100_H100_NVSWITCH rdma/hca huawei.com/Ascend910B3-memory",
            ),
            ("Unknown", "nvidia.com/gpux example.com/npu notnvidia.com/gpu"),
        ] {
            for name in names.split(' ') {
                assert!(format!("{:?}", classify(name)).starts_with(class), "{name}");
            }
        }
    }
}
