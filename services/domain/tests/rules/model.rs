//! The rules of the ledger, held against a model too simple to be wrong in the same way; and random commands
//! of every kind, held against what must be true whatever they are.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use gpuledger_schema::*;
use serde_json::{Value, json};

use crate::ledger::{Ledger, everything};

const TENANTS: [&str; 3] = ["a", "b", "c"];
const SERVERS: [&str; 3] = ["s1", "s2", "s3"];
const SLOTS: [u16; 4] = [1, 2, 3, 4];
const QUOTA: usize = 7;

type Name = &'static str;

#[derive(Clone, Default, PartialEq)]
struct Model {
    /// The holder of each server, slot and plane.
    units: BTreeMap<(Name, u16, Plane), Name>,
    /// Whether each attachment of a server and a tenant is dedicated.
    attachments: BTreeMap<(Name, Name), bool>,
    quarantined: BTreeSet<(Name, u16)>,
}

impl Model {
    fn grant(
        &mut self,
        tenant: Name,
        server: Name,
        slots: &[u16],
        planes: &[Plane],
        dedicated: Option<bool>,
    ) -> Option<()> {
        let before = self.clone();
        for (&slot, &plane) in itertools::iproduct!(slots, planes) {
            self.units.entry((server, slot, plane)).or_insert(tenant);
        }
        if let Some(dedicated) = dedicated {
            *self.attachments.entry((server, tenant)).or_default() |= dedicated;
        }
        let others = before.units.iter().filter(|&(&(on, ..), &holder)| on == server && holder != tenant);
        let taken = others.clone().any(|((_, slot, _), _)| slots.contains(slot));
        let mut neighbours =
            before.attachments.iter().filter(|&(&(on, holder), _)| on == server && holder != tenant);
        let excluded = neighbours.any(|(_, &theirs)| theirs || dedicated == Some(true));
        let is_new =
            |slot: &u16| planes.iter().any(|&plane| !before.units.contains_key(&(server, *slot, plane)));
        let becomes_dedicated =
            dedicated == Some(true) && before.attachments.get(&(server, tenant)) != Some(&true);
        let gated = slots
            .iter()
            .any(|slot| self.quarantined.contains(&(server, *slot)) && (becomes_dedicated || is_new(slot)));
        let over = self.gpus(tenant, Plane::ALL) > QUOTA.max(before.gpus(tenant, Plane::ALL));
        (!taken && !excluded && !gated && !over).then_some(())
    }

    fn release(&mut self, tenant: Name, server: Name, slots: Option<&[u16]>) {
        let count = self.units.len();
        self.units.retain(|&(on, slot, _), &mut holder| {
            on != server || holder != tenant || slots.is_some_and(|slots| !slots.contains(&slot))
        });
        if slots.is_none() {
            self.attachments.remove(&(server, tenant));
        } else if let Some(dedicated) = self.attachments.get_mut(&(server, tenant)) {
            *dedicated &= count == self.units.len();
        }
    }

    fn held(&self, tenant: Name, planes: &[Plane]) -> BTreeSet<(Name, u16)> {
        let own =
            self.units.iter().filter(|&((.., plane), &holder)| holder == tenant && planes.contains(plane));
        own.map(|(&(server, slot, _), _)| (server, slot)).collect()
    }

    fn gpus(&self, tenant: Name, planes: &[Plane]) -> usize {
        self.held(tenant, planes).len()
    }

    fn counters(&self, tenant: Name, planes: &[Plane]) -> Counters {
        let servers = |plane| {
            self.held(tenant, &[plane]).into_iter().map(|(server, _)| server).collect::<BTreeSet<_>>()
        };
        let attached = self
            .attachments
            .keys()
            .filter(|(_, holder)| *holder == tenant)
            .map(|&(server, _)| server)
            .collect();
        Counters::from_fn(|counter| match counter {
            Counter::GpusAllocated if !planes.contains(&Plane::Compute) => self.gpus(tenant, planes),
            Counter::GpusAllocated => self.gpus(tenant, &[Plane::Compute]),
            Counter::ServersAllocated => servers(Plane::Compute).union(&attached).count(),
            Counter::GpuShares => 0,
            Counter::UfmAllocatedPorts => self.gpus(tenant, &[Plane::Infiniband]),
            Counter::UfmAllocatedServers => servers(Plane::Infiniband).len(),
            Counter::NmxcGpusAllocated => self.gpus(tenant, &[Plane::Nvlink]),
            Counter::NmxcServersAllocated => servers(Plane::Nvlink).len(),
        } as u64)
    }
}

fn some<T: Copy>(random: &mut Rng, all: &[T]) -> Vec<T> {
    let count = 1 + random.usize(..all.len()).min(random.usize(..all.len()));
    random.choose_multiple(all.iter().copied(), count)
}

fn fleet(random: &mut Rng) -> (Ledger, Vec<Plane>) {
    use Plane::*;
    let planes =
        random.choice([&[Compute, Infiniband][..], &[Infiniband], &[Compute, Nvlink], Plane::ALL]).unwrap();
    let mut ledger = Ledger::new();
    ledger.must(json!({"type": "createFabric", "planes": planes, "graceSeconds": random.choice([0, 60])}));
    for tenant in TENANTS {
        ledger.must(json!({"type": "createTenant", "tenant": tenant, "maxGpusAllowed": QUOTA}));
    }
    ledger.must(json!({"type": "sync", "source": "cmdb", "servers": SERVERS.map(|name| json!({"name": name, "gpus": 4}))}));
    (ledger, planes.to_vec())
}

#[test]
fn the_ledger_agrees_with_a_simple_model() {
    let mut outcomes = BTreeSet::new();
    for seed in crate::seeds(80) {
        let random = &mut Rng::with_seed(seed);
        let (mut ledger, planes) = fleet(random);
        let ports: Vec<_> = planes.iter().copied().filter(|plane| plane.is_east_west()).collect();
        let mut model = Model::default();
        for _ in 0..60 {
            let (tenant, servers, slots) =
                (random.choice(TENANTS).unwrap(), some(random, &SERVERS), some(random, &SLOTS));
            let mut next = model.clone();
            let mut grant = |slots: &[u16], planes: &[Plane], dedicated| {
                servers.iter().try_for_each(|server| next.grant(tenant, server, slots, planes, dedicated))
            };
            let (mut command, allowed) = match random.u8(..9) {
                0 => (json!({"type": "allocate", "servers": servers}), grant(&SLOTS, &planes, Some(true))),
                1 => (
                    json!({"type": "allocate", "servers": servers, "shared": true}),
                    grant(&[], &[], Some(false)),
                ),
                2 => (
                    json!({"type": "allocate", "servers": servers, "gpuIds": slots}),
                    grant(&slots, &planes, None),
                ),
                3 => (
                    json!({"type": "assign", "servers": servers, "gpuIds": slots}),
                    grant(&slots, &ports, None),
                ),
                4 | 5 => {
                    servers.iter().for_each(|server| next.release(tenant, server, Some(&slots)));
                    (json!({"type": "release", "servers": servers, "gpuIds": slots}), Some(()))
                }
                6 => {
                    servers.iter().for_each(|server| next.release(tenant, server, None));
                    (json!({"type": "release", "servers": servers}), Some(()))
                }
                7 => {
                    SERVERS.iter().for_each(|server| next.release(tenant, server, None));
                    (json!({"type": "release", "all": true}), Some(()))
                }
                _ => {
                    let gpu = model.quarantined.first().copied().unwrap_or((servers[0], slots[0]));
                    let kind = if model.quarantined.remove(&gpu) { "unquarantine" } else { "quarantine" };
                    model.quarantined.extend((kind == "quarantine").then_some(gpu));
                    ledger.must(json!({"type": kind, "server": gpu.0, "gpuIds": [gpu.1]}));
                    continue;
                }
            };
            command["tenant"] = json!(tenant);
            let expected = match allowed {
                None => Outcome::Refused,
                Some(()) if next == model => Outcome::Unchanged,
                Some(()) => Outcome::Applied,
            };
            let answer = ledger.send(command.clone());
            assert_eq!(answer.outcome(), expected, "seed {seed}: {command} gave {answer:?}");
            outcomes.insert(json!(answer).get("code").map_or(expected.to_string(), Value::to_string));
            model = if allowed.is_some() { next } else { model };

            for tenant in TENANTS {
                assert_eq!(
                    ledger.read().tenant(tenant).unwrap().counters,
                    model.counters(tenant, &planes),
                    "seed {seed}: {command}"
                );
            }
            let ports = ledger.read().ports(&everything()).unwrap().items;
            let holder = |port: &PortView| {
                model.units.get(&(&*port.server, port.gpu_id.unwrap(), port.plane)).copied()
            };
            assert!(
                ports.iter().all(|port| port.tenant.as_deref() == holder(port)),
                "seed {seed}: {command}"
            );
        }
        ledger.check_replay();
    }
    assert_eq!(outcomes.len(), 5, "the runs must meet every outcome: {outcomes:?}");
}

fn any_inventory(random: &mut Rng) -> Value {
    let mut uuids = random.choose_multiple(0..14, 4).into_iter().map(|number| format!("U{number}"));
    let mut devices = Vec::new();
    for slot in some(random, &SLOTS)
        .into_iter()
        .chain(SLOTS)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .skip(random.usize(..2))
    {
        let mut gpu = json!({"gpuId": slot, "healthy": random.u8(..8) > 0, "resources": {"memoryMiB": random.choice([60, 100])}});
        gpu["uuid"] = json!(uuids.next().filter(|_| random.u8(..3) == 0));
        gpu["name"] = json!(random.bool().then(|| format!("g{slot}")));
        devices.push(gpu);
    }
    let devices = if random.bool() {
        json!(devices)
    } else {
        json!([{"name": "numa", "kind": "numa", "devices": devices}])
    };
    json!([{"name": random.choice(SERVERS), "devices": devices, "unhealthyGpus": random.u8(..6) / 5}])
}

fn any_report(random: &mut Rng, planes: &[Plane]) -> Value {
    let any_hold = |random: &mut Rng| {
        let mut hold = match random.u8(..5) {
            0 => json!({"count": random.u8(1..4)}),
            1 => json!({"attachment": random.choice(["shared", "dedicated"])}),
            2 => json!({"gpuIds": some(random, &SLOTS), "resources": {"memoryMiB": 40}}),
            _ => json!({"gpuIds": some(random, &SLOTS)}),
        };
        (hold["server"], hold["plane"]) = (json!(random.choice(SERVERS)), json!(random.choice(planes)));
        hold
    };
    let (sees, covers) = (some(random, Counter::ALL), random.bool().then(|| some(random, &SERVERS)));
    let tenants = some(random, &["a", "b", "c", "stranger"]).into_iter().map(|name| {
        let counters = BTreeMap::from_iter((covers.is_none() && random.u8(..3) == 0).then(|| (sees[0], random.u8(..9))));
        json!({"name": name, "counters": counters, "holds": (0..random.u8(..4)).map(|_| any_hold(random)).collect::<Vec<_>>()})
    });
    json!({"type": "sync", "tenants": tenants.collect::<Vec<_>>(), "sees": sees, "covers": covers, "source": random.choice(["fm", "k8s"]),
           "mode": random.choice(["compare", "compare", "adopt", "follow"]), "shows": random.choice(["provisioned", "usage"]),
           "intervalSeconds": random.choice([None, Some(30)]).unwrap()})
}

fn any_command(random: &mut Rng, ledger: &Ledger, planes: &[Plane]) -> Value {
    let (tenant, servers, slots) = (random.choice(TENANTS), some(random, &SERVERS), some(random, &SLOTS));
    let allocation = random.choice(ledger.read().allocations(&everything()).unwrap().items);
    let finding = random.choice(ledger.open_findings());
    let (some_planes, ttl) =
        (random.bool().then(|| some(random, planes)), random.bool().then(|| random.u8(1..)));
    match (random.u8(..20), allocation, finding) {
        (0, ..) => {
            json!({"type": "allocate", "tenant": tenant, "servers": servers, "planes": some_planes, "ttlSeconds": ttl})
        }
        (1, ..) => json!({"type": "allocate", "tenant": tenant, "servers": servers, "shared": true}),
        (2, ..) => {
            json!({"type": "allocate", "tenant": tenant, "servers": [servers[0]], "gpuIds": slots, "planes": some_planes})
        }
        (3, ..) => {
            json!({"type": "allocate", "tenant": tenant, "want": {"devices": [{"resources": {"memoryMiB": 30}}]}, "ttlSeconds": ttl})
        }
        (4, ..) => {
            json!({"type": "assign", "tenant": tenant, "servers": [servers[0]], "gpuIds": slots, "ttlSeconds": ttl})
        }
        (5, ..) => {
            json!({"type": "release", "tenant": tenant, "servers": servers, "gpuIds": slots, "planes": some_planes})
        }
        (6, ..) => json!({"type": "release", "tenant": tenant, "all": true, "planes": some_planes}),
        (7, Some(held), _) => {
            json!({"type": "release", "tenant": held.tenant, "allocation": held.id, "planes": some_planes})
        }
        (8 | 9, ..) => {
            json!({"type": "sync", "source": random.choice(["smi", "k8s"]), "servers": any_inventory(random)})
        }
        (10, ..) => {
            json!({"type": "replaceGpu", "from": format!("U{}", random.u8(..14)), "to": format!("U{}", random.u8(..14))})
        }
        (11, ..) => match random.u8(..5) {
            0 => json!({"type": "retire", "servers": [servers[0]], "force": random.bool()}),
            1 => json!({"type": "forgetSource", "source": random.choice(["smi", "k8s", "fm"])}),
            2 => json!({"type": "deleteTenant", "tenant": tenant, "force": true}),
            3 => {
                json!({"type": "updateFabric", "planes": random.bool().then_some(Plane::ALL), "graceSeconds": random.u8(..)})
            }
            _ => json!({"type": "createTenant", "tenant": tenant}),
        },
        (12..=14, _, Some(finding)) => {
            let action = random.choice(finding.evidence.unwrap().actions);
            json!({"type": "resolve", "finding": finding.id, "revision": finding.revision, "action": action})
        }
        _ => any_report(random, planes),
    }
}

/// Recounts from the allocations what the ledger keeps as running totals, and looks for a double booking.
fn check_books(ledger: &Ledger) {
    let read = ledger.read();
    let allocations = read.allocations(&everything()).unwrap().items;
    let devices = read.devices(&everything()).unwrap().items;
    let (mut units, mut holders) = (BTreeSet::new(), BTreeMap::new());
    for AllocationView { tenant, holds, .. } in &allocations {
        assert!(!holds.is_empty());
        for hold in holds {
            let named = |gpu: &&DeviceView| {
                gpu.gpu_id.map_or(hold.absent_gpus.contains(&gpu.name), |slot| hold.gpu_ids.contains(&slot))
            };
            for gpu in devices.iter().filter(|gpu| gpu.server == hold.server).filter(named) {
                assert!(units.insert((&gpu.server, &gpu.name, hold.plane, tenant)), "a unit is held twice");
                assert_eq!(
                    *holders.entry((&gpu.server, &gpu.name)).or_insert(tenant),
                    tenant,
                    "a GPU has two holders"
                );
                assert!(gpu.shares.iter().all(|share| share.tenant == *tenant), "a held GPU is shared");
            }
        }
    }
    for server in read.servers(&everything()).unwrap().items {
        assert!(
            server.dedicated_to.is_none_or(|only| server.tenants == [only]),
            "a dedicated server is shared"
        );
        assert_eq!(
            server.free_gpus as usize,
            server.slots.iter().filter(|slot| slot.state == UnitState::Free).count()
        );
        assert!(server.slots.windows(2).all(|pair| pair[0].gpu_id < pair[1].gpu_id), "a slot has two GPUs");
    }
    for tenant in read.tenants(&everything()).unwrap().items {
        for plane in read.fabric().planes.iter() {
            let held = units.iter().filter(|(.., on, holder)| *on == Some(plane) && **holder == tenant.name);
            assert_eq!(
                tenant.counters[Counter::of_units(plane)],
                held.count() as u64,
                "{plane}: {}",
                json!(allocations)
            );
        }
    }
    let findings = read.findings(&everything()).unwrap().items;
    assert!(findings.iter().all(|finding| finding.size > 0));
}

#[test]
fn no_mix_of_commands_books_twice_or_lets_a_total_drift() {
    let mut kinds = BTreeSet::new();
    for seed in crate::seeds(40) {
        let random = &mut Rng::with_seed(seed);
        let (mut ledger, planes) = fleet(random);
        for _ in 0..80 {
            ledger.pass(random.choice([0, 0, 5, 40, 4000]).unwrap() * Time::SECOND);
            ledger.pass(1000);
            let (mut command, before) = (any_command(random, &ledger, &planes), ledger.state.clone());
            command["dryRun"] = json!(random.u8(..10) == 0);
            println!("seed {seed}: {command}");
            if ledger.send(command.clone()).outcome() == Outcome::Refused || command["dryRun"] == true {
                assert!(ledger.state == before || ledger.log.last().unwrap().0 > before.time());
            }
            check_books(&ledger);
        }
        for tenant in ledger.read().tenants(&everything()).unwrap().items {
            assert_eq!(
                ledger.must(json!({"type": "release", "tenant": tenant.name, "all": true})).counters,
                Some(Counters::default())
            );
            assert_eq!(ledger.read().tenant(&tenant.name).unwrap().gpus_charged, 0.0);
        }
        assert_eq!(ledger.read().allocations(&everything()).unwrap().items, []);
        assert!(ledger.open_findings().iter().all(|finding| !matches!(
            finding.kind,
            FindingKind::Missing | FindingKind::Idle | FindingKind::Stranded | FindingKind::Conflict
        )));
        ledger.check_replay();
        kinds.extend(ledger.log.iter().flat_map(|(_, entry)| entry.events()).map(Event::kind));
    }
    assert!(kinds.len() >= 19, "the runs must meet most kinds of event: {kinds:?}");
}
