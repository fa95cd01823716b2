//! Allocation by shape, through the domain's public face.

mod brute_force;
mod fleets;
mod instance_types;
#[allow(dead_code)]
#[path = "../rules/ledger.rs"]
mod ledger;
mod oracle;
mod pitfalls;
mod shapes;

use gpuledger_schema::{Answer, CandidateView, Hold, Page, Plane, Problem, Query, Refusal, Reply};
use itertools::Itertools;
use ledger::{Ledger, everything};
use serde_json::{Value, json};

const H100: &str = "NVIDIA H100 80GB HBM3";

/// A fabric of these servers, with the tenants `acme` and `bolt`.
fn fleet(servers: Value) -> Ledger {
    let mut ledger = Ledger::new();
    ledger.must(json!({"type": "createFabric", "planes": ["compute", "infiniband"]}));
    for tenant in ["acme", "bolt"] {
        ledger.must(json!({"type": "createTenant", "tenant": tenant}));
    }
    ledger.sync(servers);
    ledger
}

/// The devices of a server that has these GPUs.
fn gpus(slots: std::ops::RangeInclusive<u16>, model: &str, memory: u64) -> Value {
    let resources = json!({"memoryMiB": memory, "cores": 100});
    slots.map(|slot| json!({"kind": "gpu", "gpuId": slot, "model": model, "resources": resources})).collect()
}

impl Ledger {
    fn sync(&mut self, servers: Value) {
        self.must(json!({"type": "sync", "source": "cmdb", "servers": servers}));
    }

    fn take(&mut self, tenant: &str, server: &str, slots: &[u16]) {
        self.must(json!({"type": "allocate", "tenant": tenant, "servers": [server], "gpuIds": slots}));
    }

    fn allocate(&mut self, tenant: &str, want: &Value) -> Answer {
        self.send(json!({"type": "allocate", "tenant": tenant, "want": want}))
    }

    #[track_caller]
    fn grants(&mut self, tenant: &str, want: Value, expected: &str) -> Reply {
        let Answer::Done(reply) = self.allocate(tenant, &want) else { panic!("{want} was refused") };
        assert_eq!(show(reply.holds.as_deref().unwrap()), expected, "{want}");
        reply
    }

    #[track_caller]
    fn refuses(&mut self, tenant: &str, want: Value, code: &str) -> Problem {
        let Answer::Refused(problem) = self.allocate(tenant, &want) else { panic!("{want} was granted") };
        assert_eq!(problem.code.to_string(), code, "{want}: {problem}");
        problem
    }

    /// Both `allocate` and `candidates` must give these reasons.
    #[track_caller]
    fn misses(&mut self, want: Value, reasons: Value) -> Problem {
        assert_eq!(json!(self.candidates(&want).reasons), reasons, "{want}");
        let problem = self.refuses("acme", want, "NO_FIT");
        assert_eq!(json!(problem.reasons), reasons);
        problem
    }

    fn page(&self, want: &Value, query: &Query) -> Result<Page<CandidateView>, Refusal> {
        self.read().candidates(&serde_json::from_value(want.clone()).unwrap(), query)
    }

    #[track_caller]
    fn candidates(&self, want: &Value) -> Page<CandidateView> {
        self.page(want, &everything()).unwrap()
    }

    #[track_caller]
    fn servers_for(&self, want: &Value) -> Vec<String> {
        self.candidates(want).items.iter().map(|item| item.server.to_string()).collect()
    }
}

/// Holds on `compute`, such as `a:1,2 a:VCPU=8 a/nic0:vf=1`.
fn show(holds: &[Hold]) -> String {
    let show = |hold: &Hold| {
        let device = hold.device.iter().map(|device| format!("/{device}")).join("");
        let amounts = hold.resources.iter().map(|(name, amount)| format!("{name}={amount}"));
        let what = hold.gpu_ids.iter().map(u16::to_string).chain(amounts).join(",");
        format!("{}{device}:{what}", hold.server)
    };
    holds.iter().filter(|hold| hold.plane.is_none_or(|plane| plane == Plane::Compute)).map(show).join(" ")
}
