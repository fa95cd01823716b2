//! The ways in which allocation accounting usually goes wrong, each shown not to.

use std::sync::Barrier;
use std::thread;

use itertools::Itertools;

use crate::harness::*;

const PLANES: &[&str] = &["compute", "infiniband", "nvlink"];

fn ledger(servers: usize) -> Ledger {
    let ledger = Ledger::start();
    ledger.fleet(PLANES, servers, &["acme", "bolt"]);
    ledger
}

/// Asserts the refusal, and that it left no trace in any view.
#[track_caller]
fn assert_refused(ledger: &Api, command: Value, code: &str, names: &str) {
    let before = ledger.views();
    let problem = ledger.command(command).refused(code);
    assert!(problem["detail"].as_str().unwrap().contains(names), "expected {names:?} in {problem}");
    assert_eq!(ledger.views(), before);
}

#[test]
fn each_counter_is_compared_on_its_own() {
    let ledger = ledger(2);
    ledger.command(json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-01"]})).ok();
    let release = json!({"type": "release", "tenant": "acme", "all": true});
    ledger.command(release.clone()).ok();

    let sees = gpuledger_schema::Counter::ALL;
    for counter in sees {
        let tenants = json!([{"name": "acme", "counters": {counter.to_string(): 1}}]);
        ledger.command(json!({"type": "sync", "source": "fm", "sees": sees, "tenants": tenants})).ok();
        let leaks =
            json!([{"kind": "leak", "state": "open", "counter": counter, "ledger": 0, "observed": 1}]);
        assert_has(&ledger.command(release.clone()).ok(), json!({"verdict": "leaking", "leaks": leaks}));
        ledger.command(json!({"type": "deleteTenant", "tenant": "acme"})).refused("STILL_HELD");
    }
}

#[test]
fn a_late_release_leaves_the_new_holder_alone() {
    let ledger = ledger(1);
    let allocate =
        |tenant| json!({"type": "allocate", "tenant": tenant, "servers": ["hgx-01"], "gpuIds": [3]});
    let first = ledger.command(allocate("acme")).ok()["allocation"].take();
    let release = |id| json!({"type": "release", "id": id, "tenant": "acme", "allocation": first});
    assert_has(&ledger.command(release("first")).ok(), json!({"outcome": "applied"}));

    ledger.command(allocate("bolt")).ok();
    let before = ledger.views();
    let by_name = json!({"type": "release", "tenant": "acme", "servers": ["hgx-01"], "gpuIds": [3]});
    for late in [release("second"), by_name] {
        assert_has(&ledger.command(late).ok(), json!({"outcome": "unchanged"}));
    }
    assert_eq!(ledger.views(), before);

    // Nor does it touch the same tenant's next allocation of that GPU.
    ledger.command(json!({"type": "release", "tenant": "bolt", "all": true})).ok();
    ledger.command(allocate("acme")).ok();
    assert_has(
        &ledger.command(release("third")).ok(),
        json!({"outcome": "unchanged", "counters": {"gpusAllocated": 1}}),
    );
}

#[test]
fn a_retry_gets_the_first_answer_after_a_restart_and_from_the_command_line() {
    let mut ledger = ledger(3);
    let any = |gpus| json!({"type": "allocate", "id": "order-1", "tenant": "acme", "want": {"gpus": gpus}});
    let first = ledger.command(any(8)).ok();
    assert_has(&first, json!({"outcome": "applied", "replayed": false}));
    ledger.restart();

    let mut again = first.clone();
    again["replayed"] = true.into();
    assert_eq!(ledger.command(any(8)).ok(), again);
    assert_eq!(ledger.cli("allocate --id order-1 --tenant acme --gpus 8 --json").ok().json(), again);
    assert_refused(&ledger, any(4), "ID_REUSED", "another command");
    assert_eq!(ledger.list("/v1/fabrics/east/allocations").len(), 1);
}

#[test]
fn a_refusal_stands_for_its_id_once_the_blocker_is_gone() {
    let mut ledger = ledger(1);
    ledger.command(json!({"type": "allocate", "tenant": "bolt", "servers": ["hgx-01"]})).ok();
    let allocate = |id| json!({"type": "allocate", "id": id, "tenant": "acme", "servers": ["hgx-01"]});
    ledger.command(allocate("first")).refused("GPU_ALREADY_ALLOCATED");
    ledger.command(json!({"type": "release", "tenant": "bolt", "all": true})).ok();
    ledger.restart();

    assert_has(
        &ledger.command(allocate("first")).refused("GPU_ALREADY_ALLOCATED"),
        json!({"replayed": true}),
    );
    assert_has(&ledger.command(allocate("second")).ok(), json!({"outcome": "applied"}));
}

#[test]
fn one_taken_server_refuses_all_sixteen() {
    let ledger = ledger(17);
    ledger.command(json!({"type": "updateTenant", "tenant": "acme", "maxGpusAllowed": 128})).ok();
    ledger.command(json!({"type": "allocate", "tenant": "bolt", "servers": ["hgx-11"]})).ok();
    let all_but = |left_out| {
        let servers = (1..=17).filter(|&n| n != left_out).map(|n| format!("hgx-{n:02}")).collect_vec();
        json!({"type": "allocate", "tenant": "acme", "servers": servers})
    };
    assert_refused(&ledger, all_but(17), "GPU_ALREADY_ALLOCATED", "hgx-11");
    assert_has(&ledger.command(all_but(11)).ok(), json!({"counters": {"gpusAllocated": 128}}));
}

#[test]
fn an_empty_list_means_neither_all_nor_done() {
    let ledger = ledger(1);
    ledger.command(json!({"type": "assign", "tenant": "acme", "servers": ["hgx-01"]})).ok();
    for kind in ["release", "allocate", "assign"] {
        for field in ["servers", "gpuIds", "planes"] {
            let mut command = json!({"type": kind, "tenant": "acme", "servers": ["hgx-01"]});
            command[field] = json!([]);
            assert_refused(&ledger, command, "INVALID_COMMAND", field);
        }
    }
    assert_refused(&ledger, json!({"type": "release", "tenant": "acme"}), "INVALID_COMMAND", "all");

    let before = ledger.views();
    for unset in ["--servers ''", "--servers hgx-01 --gpu-ids ''", "--all --planes ''", ""] {
        ledger.cli(&format!("release --tenant acme {unset}")).exits(2);
    }
    assert_eq!(ledger.views(), before);
}

/// Sends the commands at once, each on its own connection. Exactly one must win.
fn assert_one_wins(ledger: &Api, commands: Vec<Value>, code: &str) -> Value {
    let start = Barrier::new(commands.len());
    let (mut won, lost): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let racers = commands.into_iter().map(|command| {
            scope.spawn(|| {
                start.wait();
                (command["tenant"].clone(), ledger.command(command))
            })
        });
        racers
            .collect_vec()
            .into_iter()
            .map(|racer| racer.join().unwrap())
            .partition(|(_, reply)| reply.status == 200)
    });
    lost.into_iter().for_each(|(_, reply)| drop(reply.refused(code)));
    assert_eq!(won.len(), 1, "{won:#?}");
    won.remove(0).0
}

#[test]
fn one_of_a_hundred_callers_gets_the_last_gpu() {
    let ledger = ledger(1);
    let tenants = (0..100).map(|n| format!("racer-{n}")).collect_vec();
    ledger.command(tenants.iter().map(|name| json!({"type": "createTenant", "tenant": name})).collect()).ok();
    let seven =
        json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-01"], "gpuIds": [1, 2, 3, 4, 5, 6, 7]});
    ledger.command(seven).ok();

    let by_name = |name| json!({"type": "allocate", "tenant": name, "servers": ["hgx-01"], "gpuIds": [8]});
    let winner = assert_one_wins(&ledger, tenants.iter().map(by_name).collect(), "GPU_ALREADY_ALLOCATED");
    assert_has(&ledger.list("/v1/fabrics/east/devices")[7], json!({"gpuId": 8, "tenant": winner}));

    ledger.command(json!({"type": "release", "tenant": winner, "all": true})).ok();
    let by_shape = |name| json!({"type": "allocate", "tenant": name, "want": {"gpus": 1}});
    assert_one_wins(&ledger, tenants.iter().map(by_shape).collect(), "NO_FIT");
}

#[test]
fn one_of_a_hundred_callers_gets_the_last_unit_of_a_quota() {
    let ledger = ledger(14);
    ledger.command(json!({"type": "updateTenant", "tenant": "acme", "maxGpusAllowed": 9})).ok();
    ledger.command(json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-14"]})).ok();
    let distinct = (0..100).map(|n| {
        json!({"type": "allocate", "tenant": "acme", "servers": [format!("hgx-{:02}", n / 8 + 1)], "gpuIds": [n % 8 + 1]})
    });
    assert_one_wins(&ledger, distinct.collect(), "QUOTA_EXCEEDED");
    assert_has(&ledger.get("/v1/fabrics/east/tenants/acme").ok(), json!({"counters": {"gpusAllocated": 9}}));
}

#[test]
fn server_gpu_share_and_port_exclude_each_other() {
    let ledger = Ledger::start();
    ledger.fleet(PLANES, 0, &["acme", "bolt"]);
    let gpus = json!([{"gpuId": 1}, {"gpuId": 2}, {"gpuId": 3, "resources": {"memoryMiB": 48_000}}]);
    ledger
        .command(json!({"type": "sync", "source": "cmdb", "servers": [{"name": "mix", "devices": gpus}]}))
        .ok();
    let claims = |tenant: &str| {
        [
            json!({"type": "allocate", "tenant": tenant, "servers": ["mix"]}),
            json!({"type": "allocate", "tenant": tenant, "servers": ["mix"], "gpuIds": [3], "planes": ["compute"]}),
            json!({"type": "assign", "tenant": tenant, "servers": ["mix"], "gpuIds": [3], "planes": ["infiniband"]}),
            json!({"type": "assign", "tenant": tenant, "servers": ["mix"], "gpuIds": [3], "planes": ["nvlink"]}),
            json!({"type": "allocate", "tenant": tenant, "want": {"devices": [{"resources": {"memoryMiB": 6_000}}]}}),
        ]
    };
    for held in claims("bolt") {
        ledger.command(held.clone()).ok();
        for asked in claims("acme") {
            match (held.get("want"), asked.get("want")) {
                (_, None) => assert_refused(&ledger, asked, "GPU_ALREADY_ALLOCATED", "mix"),
                (None, Some(_)) => assert_refused(&ledger, asked, "NO_FIT", ""),
                (Some(_), Some(_)) => {
                    assert_has(&ledger.command(asked).ok(), json!({"counters": {"gpuShares": 1}}))
                }
            }
        }
        ledger.command(json!({"type": "release", "tenant": "bolt", "all": true})).ok();
    }
}

#[test]
fn counts_never_wrap() {
    let ledger = ledger(9);
    ledger.command(json!({"type": "updateTenant", "tenant": "acme", "maxGpusAllowed": 64})).ok();
    for count in [json!(-1), json!(i64::MIN), json!(i64::MAX), json!(u64::MAX), json!(1e30), json!(0.5)] {
        let want = |want| json!({"type": "allocate", "tenant": "acme", "want": want});
        let counters = json!([{"name": "acme", "counters": {"gpusAllocated": count}}]);
        for (field, command) in [
            ("gpus", want(json!({"gpus": count}))),
            ("serverCount", want(json!({"gpus": 8, "serverCount": count}))),
            ("resources", want(json!({"resources": {"nvidia.com/gpu": count}}))),
            (
                "gpuIds",
                json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-01"], "gpuIds": [count]}),
            ),
            ("maxGpusAllowed", json!({"type": "updateTenant", "tenant": "acme", "maxGpusAllowed": count})),
            (
                "counters",
                json!({"type": "sync", "source": "fm", "sees": ["gpusAllocated"], "tenants": counters}),
            ),
        ] {
            assert_refused(&ledger, command, "INVALID_COMMAND", field);
        }
    }
    let servers =
        |count| json!({"type": "allocate", "tenant": "acme", "want": {"gpus": 8, "serverCount": count}});
    assert_refused(&ledger, servers(9), "QUOTA_EXCEEDED", "64");
    assert_has(&ledger.command(servers(8)).ok(), json!({"counters": {"gpusAllocated": 64}}));
}
