//! The story that gpuledger exists for: ports that outlive a tenant who seems to hold nothing.

use gpuledger_schema::Counter;

use crate::harness::*;

pub(crate) struct Topology {
    pub(crate) planes: &'static [&'static str],
    /// The counter of the ports that `assign` grants.
    ports: &'static str,
    /// What `gpusAllocated` is while a tenant holds only those.
    gpus: u64,
}

pub(crate) const TOPOLOGIES: [Topology; 3] = [
    Topology { planes: &["compute", "infiniband"], ports: "ufmAllocatedPorts", gpus: 0 },
    Topology { planes: &["infiniband"], ports: "ufmAllocatedPorts", gpus: 8 },
    Topology { planes: &["compute", "nvlink"], ports: "nmxcGpusAllocated", gpus: 0 },
];

/// What is said to the ledger. Each transport has its own words for it.
pub(crate) enum Step {
    Assign,
    Release,
    /// A `sync` from the fabric manager.
    Report(Value),
}

impl Step {
    pub(crate) fn into_json(self) -> Value {
        match self {
            Self::Assign => {
                json!({"type": "assign", "fabric": "east", "tenant": "acme", "servers": ["hgx-01"]})
            }
            Self::Release => json!({"type": "release", "fabric": "east", "tenant": "acme", "all": true}),
            Self::Report(report) => report,
        }
    }
}

/// `say` returns the ledger's reply.
pub(crate) fn tell(ledger: &Api, topology: &Topology, say: impl Fn(Step) -> Value) {
    let Topology { planes, ports, gpus } = *topology;
    ledger.fleet(planes, 2, &["acme"]);
    let report = |shown: u64| {
        Step::Report(json!({
            "type": "sync", "fabric": "east", "source": "fm", "sees": ["gpusAllocated", ports],
            "tenants": [{"name": "acme", "counters": {"gpusAllocated": 0, ports: shown}}],
        }))
    };
    let nothing = Value::from_iter(Counter::ALL.iter().map(|counter| (counter.to_string(), 0)));
    let held = json!([{"server": "hgx-01", "plane": planes.last(), "gpuIds": [1, 2, 3, 4, 5, 6, 7, 8]}]);

    assert_has(&say(Step::Assign), json!({"holds": held, "counters": {"gpusAllocated": gpus, ports: 8}}));
    assert_has(
        &say(Step::Release),
        json!({"outcome": "applied", "holds": held, "counters": nothing, "verdict": "unverified", "leaks": []}),
    );
    assert_has(&say(Step::Release), json!({"outcome": "unchanged", "counters": nothing}));

    say(report(8));
    let leak = json!({"kind": "leak", "state": "open", "counter": ports, "ledger": 0, "observed": 8, "source": "fm"});
    assert_has(&say(Step::Release), json!({"outcome": "unchanged", "verdict": "leaking", "leaks": [leak]}));

    say(report(0));
    assert_has(&say(Step::Release), json!({"outcome": "unchanged", "verdict": "clean", "leaks": []}));
}

#[test]
fn over_http() {
    for topology in &TOPOLOGIES {
        let ledger = Ledger::start();
        tell(&ledger, topology, |step| ledger.command(step.into_json()).ok());
    }
}

#[test]
fn on_the_command_line() {
    for topology in &TOPOLOGIES {
        let ledger = Ledger::start();
        tell(&ledger, topology, |step| {
            let ran = match step {
                Step::Assign => ledger.cli("assign --tenant acme --servers hgx-01 --json"),
                Step::Release => ledger.cli("release --tenant acme --all --json"),
                Step::Report(report) => {
                    run_with_input(&mut ledger.cli_command("apply - --json"), report.to_string())
                }
            };
            let reply = ran.json();
            ran.exits(if reply["verdict"] == "leaking" { 3 } else { 0 });
            reply
        });
    }
}
