//! `kill -9` changes nothing that anybody was told.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use fastrand::Rng;
use gpuledger_schema::Time;
use itertools::Itertools;

use crate::harness::*;

const TENANTS: [&str; 4] = ["acme", "bolt", "core", "dune"];
const SERVERS: usize = 6;
const CLIENTS: u64 = 8;

fn random_command(rng: &mut Rng, id: String) -> Value {
    let servers = [format!("hgx-{:02}", rng.usize(1..=SERVERS))];
    let gpu_ids = [rng.u16(1..=4), rng.u16(5..=8)];
    let mut command = match rng.u8(..20) {
        0..5 => json!({"type": "assign", "servers": servers, "gpuIds": gpu_ids}),
        5..10 => json!({"type": "allocate", "servers": servers, "gpuIds": gpu_ids}),
        10..12 => json!({"type": "allocate", "servers": servers}),
        12..19 => json!({"type": "release", "servers": servers}),
        _ => json!({"type": "release", "all": true}),
    };
    command["tenant"] = rng.choice(TENANTS).into();
    command["id"] = id.into();
    command
}

/// What one client knows when the ledger dies.
#[derive(Default)]
struct Witness {
    answered: Vec<(Value, Value)>,
    unanswered: Vec<Value>,
}

fn work_until_killed(ledger: &Api, seed: u64, progress: &AtomicUsize) -> Witness {
    let (mut rng, mut witness) = (Rng::with_seed(seed), Witness::default());
    loop {
        let size = if rng.bool() { 1 } else { rng.usize(2..10) };
        let first = witness.answered.len();
        let batch =
            (first..first + size).map(|n| random_command(&mut rng, format!("{seed}-{n}"))).collect_vec();
        let answers = match batch.as_slice() {
            [single] => ledger.try_command(single.clone()).map(|reply| vec![reply.json]),
            many => ledger.try_command(many.into()).map(|reply| reply.ok().as_array().unwrap().clone()),
        };
        let Ok(answers) = answers else { return Witness { unanswered: batch, ..witness } };
        witness.answered.extend(batch.into_iter().zip_eq(answers));
        progress.fetch_add(size, Ordering::Relaxed);
    }
}

/// Who holds each unit, by the events alone.
#[derive(Default)]
struct Holders(BTreeMap<(String, String, u64), Value>);

fn units(holds: &Value) -> impl Iterator<Item = (String, String, u64)> {
    holds.as_array().into_iter().flatten().flat_map(|hold| {
        let slots = hold["gpuIds"].as_array().into_iter().flatten();
        slots.map(|slot| (hold["server"].to_string(), hold["plane"].to_string(), slot.as_u64().unwrap()))
    })
}

impl Holders {
    fn apply(&mut self, event: &Value) {
        for unit in units(&event["holds"]) {
            if event["type"] == "released" {
                assert_eq!(self.0.remove(&unit).as_ref(), Some(&event["tenant"]), "{event}");
            } else {
                assert_eq!(self.0.insert(unit, event["tenant"].clone()), None, "double booking in {event}");
            }
        }
    }

    fn assert_shown_by(&self, ledger: &Api) {
        let allocations = ledger.list("/v1/fabrics/east/allocations");
        let shown =
            allocations.iter().flat_map(|one| units(&one["holds"]).map(|unit| (unit, one["tenant"].clone())));
        assert_eq!(shown.collect::<BTreeMap<_, _>>(), self.0);
    }
}

/// Every answer has its events in the log, once, and the log has no others.
fn assert_log_agrees(events: &[Value], answers: &[Value]) {
    let mut by_id = events.iter().into_group_map_by(|event| event["commandId"].to_string());
    for answer in answers {
        let Some(events) = by_id.remove(&answer["id"].to_string()) else {
            assert!(answer["outcome"] == "unchanged" || answer["status"] == 409, "not in the log: {answer}");
            continue;
        };
        assert_has(answer, json!({"outcome": "applied", "seq": events.last().unwrap()["seq"]}));
        let logged = events.iter().flat_map(|event| units(&event["holds"])).sorted().collect_vec();
        assert_eq!(logged, units(&answer["holds"]).sorted().collect_vec(), "{answer}");
    }
    assert!(by_id.is_empty(), "events that no command accounts for: {by_id:#?}");
}

/// Sends every command again. Those that were answered must get the same answer.
fn ask_again(ledger: &Api, witness: Witness) -> Vec<Value> {
    let commands = witness.answered.iter().map(|(command, _)| command).chain(&witness.unanswered);
    let answers = ledger.command(commands.cloned().collect()).ok().as_array().unwrap().clone();
    for ((_, first), again) in witness.answered.iter().zip(&answers) {
        assert_eq!(again["replayed"], true, "forgotten: {first}");
        for field in ["id", "outcome", "code", "seq", "allocation", "holds"] {
            assert_eq!(again[field], first[field], "{field} of {first}");
        }
    }
    answers
}

/// GPULEDGER_KILL_ROUNDS=200 makes it a long run.
#[test]
fn no_acknowledged_command_is_lost_under_load() {
    let rounds = setting("GPULEDGER_KILL_ROUNDS", 4);
    let mut ledger = Ledger::start();
    ledger.fleet(&["compute", "infiniband", "nvlink"], SERVERS, &TENANTS);
    let mut seq = ledger.list("/v1/events").len();
    let (mut holders, mut outcomes) = (Holders::default(), BTreeMap::<_, usize>::new());

    for round in 0..rounds {
        let (api, progress) = (ledger.api(), AtomicUsize::new(0));
        let witnesses = thread::scope(|scope| {
            let (api, progress) = (&api, &progress);
            let seeds = round * CLIENTS..(round + 1) * CLIENTS;
            let clients =
                seeds.map(|seed| scope.spawn(move || work_until_killed(api, seed, progress))).collect_vec();
            let enough = Rng::with_seed(round).usize(100..600);
            // A client that failed must not keep the ledger, and so the others, alive.
            wait_until("the load is under way", || {
                progress.load(Ordering::Relaxed) > enough || clients.iter().any(|client| client.is_finished())
            });
            assert_eq!(ledger.process().status(), None, "it died by itself");
            ledger.kill();
            clients.into_iter().map(|client| client.join().unwrap()).collect_vec()
        });
        ledger.restart();

        let answers = witnesses.into_iter().flat_map(|witness| ask_again(&ledger, witness)).collect_vec();
        for answer in &answers {
            *outcomes.entry(answer["outcome"].as_str().unwrap().to_owned()).or_default() += 1;
        }
        let events = ledger.list(&format!("/v1/events?after={seq}"));
        for event in &events {
            seq += 1;
            assert_eq!(event["seq"], seq);
            holders.apply(event);
        }
        assert_log_agrees(&events, &answers);
        holders.assert_shown_by(&ledger);

        let live = ledger.views();
        ledger.restart();
        assert_eq!(ledger.views(), live, "round {round}");
    }
    println!("{rounds} rounds, {seq} events, commands checked: {outcomes:?}");
    assert_eq!(outcomes.len(), 3, "the load must apply, refuse and leave unchanged");
}

#[test]
fn findings_and_what_they_withhold_are_rebuilt() {
    let mut ledger = Ledger::start();
    ledger.fleet(&["compute", "infiniband"], 4, &["acme", "bolt"]);
    let shown =
        json!([{"name": "acme", "holds": [{"server": "hgx-01", "plane": "infiniband", "gpuIds": [1, 2]}]}]);
    for command in [
        json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-01", "hgx-02"], "labels": {"job": "7"}}),
        json!({"type": "allocate", "tenant": "bolt", "servers": ["hgx-03"], "gpuIds": [1], "ttlSeconds": 86_400}),
        json!({"type": "release", "tenant": "acme", "servers": ["hgx-01"]}),
        json!({"type": "sync", "source": "ufm", "sees": ["ufmAllocatedPorts"], "tenants": shown, "intervalSeconds": 3600}),
        json!({"type": "release", "tenant": "acme", "servers": ["hgx-02"], "gpuIds": [8]}),
        json!({"type": "quarantine", "server": "hgx-04", "gpuIds": [2]}),
        json!({"type": "sync", "source": "dcgm", "servers": [{"name": "hgx-03", "healthy": false}]}),
    ] {
        ledger.command(command).ok();
    }
    let live = ledger.views();
    let states = live["devices"].as_array().unwrap().iter().map(|device| device["state"].as_str().unwrap());
    assert_eq!(
        states.unique().sorted().collect_vec(),
        ["free", "held", "quarantined", "unhealthy", "withheld"]
    );
    assert_has(&live["findings"][0], json!({"kind": "leak", "state": "open"}));

    ledger.restart();
    assert_eq!(ledger.views(), live);
}

#[test]
fn a_lease_that_ran_out_while_it_was_down_ends_first_and_once() {
    let mut ledger = Ledger::start();
    ledger.fleet(&["compute", "infiniband"], 1, &["acme", "bolt"]);
    // On a very busy machine the kill may come too late for a short lease.
    let (lease, expiry) = (0..6)
        .find_map(|doublings| {
            let command = json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-01"], "ttlSeconds": 1 << doublings});
            let lease = ledger.command(command).ok();
            let expiry: Time = lease["expiresAt"].as_str().unwrap().parse().unwrap();
            ledger.kill();
            let in_time = Time::now() < expiry;
            wait_until("the lease has run out", || Time::now() > expiry);
            ledger.restart();
            in_time.then_some((lease, expiry))
        })
        .unwrap();

    let next = ledger.command(json!({"type": "allocate", "tenant": "bolt", "servers": ["hgx-01"]})).ok();
    ledger.restart();
    let events = ledger.list(&format!("/v1/events?after={}", lease["seq"]));
    let ended = json!({"type": "released", "cause": "expired", "allocation": lease["allocation"], "holds": lease["holds"]});
    assert_has(&json!(events), json!([ended, {"type": "allocated", "allocation": next["allocation"]}]));
    assert!(events[0]["at"].as_str().unwrap().parse::<Time>().unwrap() >= expiry);
}
