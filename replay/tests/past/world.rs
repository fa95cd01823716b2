//! A random history of a small fleet, with the state that was live after each step.

use std::path::PathBuf;

use fastrand::Rng;
use gpuledger_domain::State;
use gpuledger_engine::{Config, Engine};
use gpuledger_replay::{FabricViews, Past, Rebuilt, Scribe};
use gpuledger_schema::*;
use itertools::Itertools;
use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const TENANTS: [&str; 3] = ["acme", "bolt", "core"];
pub(crate) const SERVERS: [&str; 3] = ["s1", "s2", "s3"];
/// More than there are slots, so that some are always out of the fleet.
pub(crate) const GPUS: usize = 11;
pub(crate) const MEMORY: u64 = 12;
/// All happens on a whole tick, timers included, so the steps show every change.
pub(crate) const TICK: i64 = 60 * Time::SECOND;
const SLOTS: usize = 3;
const STEPS: usize = 400;

pub(crate) struct Step {
    pub(crate) at: Time,
    pub(crate) state: State,
    /// None where only time passed.
    pub(crate) command: Option<(String, Answer)>,
}

pub(crate) struct World {
    pub(crate) random: Rng,
    pub(crate) steps: Vec<Step>,
    pub(crate) dir: TempDir,
    /// The GPUs in the order of the fleet's slots, then the spares.
    rack: Vec<usize>,
}

pub(crate) fn east() -> FabricName {
    "east".parse().unwrap()
}

pub(crate) fn views(state: &State) -> Option<FabricViews> {
    Rebuilt::of(state, state.time()).unwrap().fabrics.pop()
}

impl World {
    pub(crate) fn new(seed: u64) -> Self {
        println!("seed {seed}");
        let (random, dir) = (Rng::with_seed(seed), TempDir::new().unwrap());
        let mut world = Self { random, steps: Vec::new(), dir, rack: (0..GPUS).collect() };
        let mut scribe = Scribe::begin(&world.data(), "2020-01-31T22:00:00Z".parse().unwrap()).unwrap();
        let fabric = json!({"type": "createFabric", "planes": ["compute", "infiniband"], "graceSeconds": 60});
        for command in [fabric, world.inventory()] {
            world.send(&mut scribe, command);
        }
        for _ in 0..STEPS {
            let command = world.command();
            world.send(&mut scribe, command);
            if world.random.bool() {
                scribe.pass(TICK).unwrap();
                world.steps.push(Step { at: scribe.now(), state: scribe.state().clone(), command: None });
            }
        }
        // Nothing is left for the timers of an engine that opens it years later.
        scribe.pass(100 * TICK).unwrap();
        scribe.finish().unwrap();
        world
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    /// With snapshots and index writes as frequent as can be.
    pub(crate) fn open(&self) -> (Past, Engine) {
        let engine =
            Engine::open(Config { snapshot_bytes: 1, disk_reserve: 0, ..Config::new(self.data()) }).unwrap();
        (Past::with_stretch(engine.ledger(), 8 << 10), engine)
    }

    /// A whole tick, from a little before the first step up to the last.
    pub(crate) fn time(&mut self) -> Time {
        let (first, last) = (self.steps[0].at.micros(), self.steps.last().unwrap().at.micros());
        Time::from_micros(first + (self.random.i64(0..=(last - first) / TICK + 2) - 2) * TICK)
    }

    fn send(&mut self, scribe: &mut Scribe, mut command: Value) {
        (command["fabric"], command["id"]) = ("east".into(), self.steps.len().to_string().into());
        let answer = scribe.send(&Scribe::ACTOR, &command.to_string()).unwrap();
        let command = Some((command.to_string(), answer));
        self.steps.push(Step { at: scribe.now(), state: scribe.state().clone(), command });
    }

    fn inventory(&mut self) -> Value {
        let server = |(name, gpus): (&&str, &[usize])| {
            let gpu = |(slot, &gpu): (usize, &usize)| {
                json!({
                    "name": format!("g{gpu}"), "kind": "gpu", "gpuId": slot + 1, "uuid": format!("GPU-{gpu}"),
                    "portGuid": format!("{:#x}", gpu + 1), "model": (["A100", "H100"][gpu % 2]),
                    "resources": {"memory": MEMORY}, "healthy": self.random.u8(..12) > 0,
                })
            };
            json!({"name": name, "devices": gpus.iter().enumerate().map(gpu).collect_vec()})
        };
        let servers = SERVERS.iter().zip(self.rack.chunks(SLOTS)).map(server).collect_vec();
        json!({"type": "sync", "source": "cmdb", "servers": servers})
    }

    fn command(&mut self) -> Value {
        let random = &mut self.random;
        let (tenant, server) = (random.choice(TENANTS).unwrap(), random.choice(SERVERS).unwrap());
        let count = random.usize(1..SLOTS);
        let slots = random.choose_multiple(1..=SLOTS, count);
        let ttl = random.bool().then(|| 60 * random.u32(1..20));
        let uuids = random.choose_multiple((0..GPUS).map(|gpu| format!("GPU-{gpu}")), 2);
        let units = |kind| json!({"type": kind, "tenant": tenant, "servers": [server], "gpuIds": slots});
        let with = |mut command: Value, field: &str, value: Value| {
            command[field] = value;
            command
        };
        match random.u8(..32) {
            0..4 => json!({"type": "createTenant", "tenant": tenant}),
            4..6 => json!({"type": "deleteTenant", "tenant": tenant, "force": true}),
            6..10 => with(units("allocate"), "ttlSeconds", json!(ttl)),
            10..12 => units("assign"),
            12 => {
                json!({"type": "allocate", "tenant": tenant, "servers": [server], "reason": "a \"whole\"\nserver"})
            }
            13..16 => {
                let share = json!({"resources": {"memory": random.u64(1..MEMORY)}});
                json!({"type": "allocate", "tenant": tenant, "want": {"devices": [share]}, "ttlSeconds": ttl})
            }
            16..19 => units("release"),
            19 => with(units("release"), "planes", json!(["compute"])),
            20..23 => json!({"type": "release", "tenant": tenant, "all": true}),
            23..26 => {
                self.rack.swap(random.usize(..GPUS), random.usize(..GPUS));
                self.inventory()
            }
            26 => json!({"type": "replaceGpu", "from": uuids[0], "to": uuids[1]}),
            27 => json!({"type": "retire", "servers": [server], "force": random.u8(..4) == 0}),
            28 => json!({"type": "forgetSource", "source": "fm"}),
            _ => {
                let holds = [json!({"server": server, "plane": "infiniband", "gpuIds": slots})];
                let tenants = [json!({"name": tenant, "holds": holds})];
                json!({"type": "sync", "source": "fm", "sees": ["ufmAllocatedPorts"], "tenants": tenants})
            }
        }
    }
}
