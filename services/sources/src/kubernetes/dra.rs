//! Dynamic resource allocation: slices list devices, and claims hold them.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use gpuledger_schema::{DeviceSpec, GpuId, Name, ReportedHold, ServerName, TenantName};
use itertools::Itertools;

use super::accelerators::{self, Class};
use super::node::Node;
use super::objects::{Allocated, Device, DeviceId, Object, Taint};
use super::quantity::Quantity;
use crate::draft::{self, Draft, MEMORY, health, hold_on, label};

#[derive(Default)]
pub(super) struct Dra {
    /// By driver and name.
    pools: BTreeMap<(String, String), Pool>,
    /// By namespace and name.
    claims: BTreeMap<(TenantName, String), Vec<Allocated>>,
    /// What the taint rules put out of use.
    tainted: Vec<DeviceId>,
}

#[derive(Default)]
struct Pool {
    generation: i64,
    expected_slices: usize,
    slices: BTreeMap<String, Vec<Device>>,
}

/// What a claim on a device holds, by its driver, pool and name.
pub(super) type Places = HashMap<(String, String, String), Place>;

pub(super) struct Place {
    server: ServerName,
    uuid: Option<Name>,
    gpu_id: Option<GpuId>,
    /// The memory of a MIG device, which is a share of the GPU.
    part: Option<u64>,
}

impl Device {
    /// An attribute's key may or may not start with its driver's domain.
    fn text(&self, key: &str) -> Option<&str> {
        let mut own = self.attributes.iter().filter(|(name, _)| name.rsplit('/').next() == Some(key));
        own.find_map(|(_, attribute)| attribute.string.as_deref())
    }

    fn memory(&self) -> Result<Option<u64>> {
        memory(self.capacity.iter().map(|(name, capacity)| (name, &capacity.value)))
    }

    fn is_whole(&self) -> bool {
        match self.text("type") {
            Some(kind) => matches!(kind, "gpu" | "vfio" | "amdgpu"),
            None => self.consumes_counters.is_empty(),
        }
    }
}

impl Pool {
    /// By the UUID of their GPU. Under static MIG only the parts are listed, and they are all that it offers.
    fn memory_in_parts(&self) -> Result<HashMap<&str, u64>> {
        let mut sums = HashMap::<_, u64>::new();
        for part in self.slices.values().flatten() {
            if let Some(parent) = part.text("parentUUID") {
                let sum = sums.entry(parent).or_default();
                *sum = sum.saturating_add(part.memory()?.unwrap_or(1));
            }
        }
        Ok(sums)
    }
}

impl Taint {
    fn bars_use(&self) -> bool {
        matches!(&*self.effect, "NoSchedule" | "NoExecute")
    }
}

/// The memory in a map of capacities, in MiB.
fn memory<'a>(mut amounts: impl Iterator<Item = (&'a String, &'a Quantity)>) -> Result<Option<u64>> {
    let bytes = amounts.find(|(name, _)| name.rsplit('/').next() == Some("memory"));
    bytes.map(|(_, bytes)| Ok(bytes.whole()?.div_ceil(1 << 20))).transpose()
}

/// The index in NVIDIA's names, such as `gpu-3` and `gpu-3-mig-1g10gb-0`.
fn index(name: &str) -> Option<u16> {
    let rest = name.strip_prefix("gpu-")?;
    rest.split_once("-mig").map_or(rest, |(index, _)| index).parse().ok()
}

impl Dra {
    pub(super) fn add_slice(&mut self, Object { metadata, spec, .. }: Object) -> Result<()> {
        let listed: Vec<Device> = spec
            .devices
            .map_or(Ok(Vec::new()), |json| serde_json::from_str(json.get()))
            .context("in spec.devices")?;
        let devices = listed.into_iter().map(|mut device| {
            if let Some(basic) = device.basic.take() {
                device = Device { name: device.name, ..*basic };
            }
            if device.node_name.is_empty() {
                device.node_name = spec.node_name.clone();
            }
            device
        });
        let fresh = Pool {
            generation: spec.pool.generation,
            expected_slices: spec.pool.resource_slice_count,
            ..Pool::default()
        };
        let pool = self
            .pools
            .entry((spec.driver, spec.pool.name))
            .or_insert(Pool { generation: i64::MIN, ..Pool::default() });
        match fresh.generation.cmp(&pool.generation) {
            Ordering::Less => return Ok(()),
            Ordering::Greater => *pool = fresh,
            Ordering::Equal => {}
        }
        pool.slices.insert(metadata.name, devices.collect());
        Ok(())
    }

    pub(super) fn add_claim(
        &mut self,
        Object { metadata, status, .. }: Object,
        draft: &mut Draft,
    ) -> Result<()> {
        let mut held = status.allocation.devices.results;
        held.retain(|result| !result.admin_access && accelerators::of_driver(&result.driver) != Class::Other);
        if !held.is_empty() && status.reserved_for.is_empty() {
            draft.warn_of(
                "claims that hold devices for no pod",
                format_args!("{}/{}", metadata.namespace, metadata.name),
            );
        }
        self.claims.insert((super::tenant(&metadata)?, metadata.name), held);
        Ok(())
    }

    pub(super) fn add_taint_rule(&mut self, rule: Object) {
        self.tainted.extend(rule.spec.device_selector.filter(|_| rule.spec.taint.bars_use()));
    }

    /// Gives each node its devices. A node with a pool in mid-update gets none.
    pub(super) fn place(&self, nodes: &mut BTreeMap<ServerName, Node>, draft: &mut Draft) -> Result<Places> {
        let (mut places, mut incomplete) = (Places::new(), Vec::new());
        for ((driver, name), pool) in &self.pools {
            let resource_name = match accelerators::of_driver(driver) {
                Class::Whole(resource_name) => resource_name,
                Class::Unknown => {
                    warn_of_driver(draft, driver, name);
                    continue;
                }
                Class::Slice(_) | Class::Other => continue,
            };
            let cut_memory = pool.memory_in_parts().with_context(|| format!("pool {name}"))?;
            // Whole GPUs first, so that their parts find them.
            let devices = pool.slices.values().flatten();
            for device in
                devices.sorted_by_key(|device| (!device.is_whole(), device.name.len(), &device.name))
            {
                let Ok(server) = device.node_name.parse::<ServerName>() else {
                    draft.warn_of("DRA devices that belong to no one node were not counted, in pools", name);
                    continue;
                };
                let is_named = |selector: &DeviceId| {
                    let parts = [
                        (&selector.driver, driver),
                        (&selector.pool, name),
                        (&selector.device, &device.name),
                    ];
                    parts.iter().all(|(wanted, own)| wanted.is_empty() || wanted == own)
                };
                let is_tainted =
                    device.taints.iter().any(Taint::bars_use) || self.tainted.iter().any(is_named);
                let gpus = &mut nodes.entry(server.clone()).or_insert_with(Node::unlisted).named;
                let place = add_device(device, &resource_name, is_tainted, &cut_memory, server.clone(), gpus);
                match place.with_context(|| format!("device {} of pool {name}", device.name))? {
                    Some(place) => {
                        drop(places.insert((driver.clone(), name.clone(), device.name.clone()), place))
                    }
                    None => draft.warn_of("partitions that do not name their GPU were not counted", &server),
                }
                incomplete.extend((pool.slices.len() < pool.expected_slices).then_some(server));
            }
        }
        for server in incomplete {
            nodes.entry(server.clone()).and_modify(Node::forget_devices);
            draft.leave_out(&server, "some of the DRA slices are missing");
        }
        Ok(places)
    }

    pub(super) fn report(&self, places: &Places, draft: &mut Draft) -> Result<()> {
        for ((tenant, name), results) in &self.claims {
            let reference = label(&format!("{tenant}/resourceclaim/{name}"));
            for result in results {
                let Allocated { driver, pool, device, .. } = result;
                let Class::Whole(resource_name) = accelerators::of_driver(driver) else {
                    warn_of_driver(draft, driver, pool);
                    continue;
                };
                let share = memory(result.consumed_capacity.iter()).with_context(|| reference.to_string())?;
                let share =
                    |part: Option<u64>| share.or(part).map(|memory| (MEMORY, memory)).into_iter().collect();
                let hold = match places.get(&(driver.clone(), pool.clone(), device.clone())) {
                    Some(Place { server, uuid, gpu_id, part }) => ReportedHold {
                        uuids: uuid.iter().cloned().collect(),
                        gpu_ids: gpu_id.filter(|_| uuid.is_none()).into_iter().collect(),
                        resources: share(*part),
                        ..hold_on(server, &reference)
                    },
                    // GPU drivers name a pool after its node.
                    None => {
                        let Ok(server) = pool.parse() else { continue };
                        let Some(index) = index(device).filter(|_| !device.contains("-mig")) else {
                            draft.leave_out(
                                &server,
                                "a claim holds a device that is no GPU of any listed slice",
                            );
                            continue;
                        };
                        let (gpu_ids, resource_name) =
                            ([draft::slot(index)?].into_iter().collect(), Some(resource_name));
                        ReportedHold {
                            gpu_ids,
                            resource_name,
                            resources: share(None),
                            ..hold_on(&server, &reference)
                        }
                    }
                };
                draft.hold(tenant, hold);
            }
        }
        Ok(())
    }
}

/// Adds the GPU that a device is, or is a part of, unless it is there already.
fn add_device(
    device: &Device,
    resource_name: &Name,
    is_tainted: bool,
    cut_memory: &HashMap<&str, u64>,
    server: ServerName,
    gpus: &mut Vec<DeviceSpec>,
) -> Result<Option<Place>> {
    let memory = device.memory()?;
    let is_whole = device.is_whole();
    let uuid = device.text("parentUUID").or(device.text("uuid").filter(|_| is_whole));
    let uuid: Option<Name> = uuid.map(str::parse).transpose()?;
    if !is_whole && uuid.is_none() {
        return Ok(None);
    }
    let known = gpus.iter().position(|gpu| uuid.is_some() && gpu.uuid == uuid);
    if known.is_none() {
        let is_free = |index: &u16| gpus.iter().all(|gpu| gpu.gpu_id != index.checked_add(1));
        let index = index(&device.name).into_iter().chain(0..).find(is_free).unwrap_or(u16::MAX);
        let offered =
            if is_whole { memory } else { uuid.as_deref().and_then(|uuid| cut_memory.get(uuid).copied()) };
        gpus.push(DeviceSpec {
            uuid: uuid.clone(),
            model: device.text("productName").and_then(|model| model.replace('_', " ").parse().ok()),
            resource_name: Some(resource_name.clone()),
            resources: offered.map(|memory| (MEMORY, memory)).into_iter().collect(),
            ..draft::gpu(index)?
        });
    }
    let last = gpus.len() - 1;
    let gpu = &mut gpus[known.unwrap_or(last)];
    gpu.healthy = gpu.healthy.or(health(!is_tainted));
    Ok(Some(Place { server, uuid, gpu_id: gpu.gpu_id, part: (!is_whole).then(|| memory.unwrap_or(1)) }))
}

fn warn_of_driver(draft: &mut Draft, driver: &str, pool: &str) {
    draft.warn_of(format!("DRA driver `{driver}` is not known, and its devices were not counted"), pool);
}
