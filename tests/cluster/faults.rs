//! Clients race for the same GPUs while nodes and NATS servers are killed, paused and cut off.
//!
//! Each fault strikes the leading node and the leading server. With `GPULEDGER_FAULTS=all` it strikes each node
//! and each server in turn.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use reqwest::Method;

use super::rig::*;
use crate::harness::*;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    CutOff,
}

#[derive(Clone, Copy, Debug)]
enum Victim {
    Node(usize),
    Server(usize),
}

/// nats-server 2.9 now and then loses its last messages when its leader changes. The nodes must then halt, and
/// their own logs must still have all that was answered.
#[derive(Debug)]
struct StreamLost;

impl Rig {
    fn process(&mut self, victim: Victim) -> &mut Process {
        match victim {
            Victim::Node(index) => self.nodes[index].process(),
            Victim::Server(index) => self.servers[index].process(),
        }
    }

    fn switch(&self, victim: Victim) -> &Switch {
        match victim {
            Victim::Node(index) => &self.node_switches[index],
            Victim::Server(index) => &self.server_switches[index],
        }
    }

    fn strike(&mut self, fault: Fault, victim: Victim) {
        match fault {
            Fault::Kill => self.process(victim).kill(),
            Fault::Pause => self.process(victim).signal("STOP"),
            Fault::CutOff => drop(self.switch(victim).send_replace(true)),
        }
    }

    fn heal(&mut self, fault: Fault, victim: Victim) {
        match (fault, victim) {
            (Fault::Kill, Victim::Node(index)) => self.nodes[index].restart(),
            (Fault::Kill, Victim::Server(index)) => self.servers[index].restart(),
            (Fault::Pause, _) => self.process(victim).signal("CONT"),
            (Fault::CutOff, _) => drop(self.switch(victim).send_replace(false)),
        }
    }

    fn go_through(&mut self, race: &Race, fault: Fault, victim: Victim) -> Result<(), StreamLost> {
        self.strike(fault, victim);
        let (struck, round) = (Instant::now(), race.round.fetch_add(1, Relaxed) + 1);
        let flowed = self.until("commands flow", |_| race.answered_round.load(Relaxed) >= round);
        println!("{fault:?} {victim:?}: {flowed:?} after {:.1?}", struck.elapsed());
        let flowed = flowed.and_then(|()| self.run_on(race));
        self.heal(fault, victim);
        flowed?;
        let is_ready =
            |node: &Ledger| try_send(node.request(Method::GET, "/readyz")).is_ok_and(|it| it.status == 200);
        self.until("all are ready", |nodes| nodes.iter().all(is_ready))?;
        self.leading_server();
        self.run_on(race)
    }

    fn run_on(&mut self, race: &Race) -> Result<(), StreamLost> {
        let enough = race.answers.load(Relaxed) + 100;
        self.until("more commands are answered", |_| race.answers.load(Relaxed) >= enough)
    }

    fn until(&mut self, what: &str, holds: impl Fn(&[Ledger]) -> bool) -> Result<(), StreamLost> {
        let has_halted = |node: &mut Ledger| node.process().stderr().contains("has lost records");
        eventually(what, || match self.nodes.iter_mut().any(has_halted) {
            true => Some(Err(StreamLost)),
            false => holds(&self.nodes).then_some(Ok(())),
        })
    }

    /// As `docs/cluster.md` has it.
    fn make_stream_anew(&mut self) {
        self.nodes.iter_mut().for_each(Ledger::kill);
        let records = |node: &&Ledger| {
            let verified = run(gpuledger("verify --json --data").arg(node.data())).ok();
            serde_json::from_str::<Value>(&verified.stdout).unwrap()["record"].as_u64()
        };
        let longest = self.nodes.iter().max_by_key(records).unwrap().data();
        let client = self.servers[0].connect();
        let jetstream = block_on(async { async_nats::jetstream::new(client) });
        wait_until("the stream is deleted", || block_on(jetstream.delete_stream("GPULEDGER_LOG")).is_ok());
        let init = format!("cluster init --nats {} --data", self.servers[0].url);
        wait_until("the stream is made", || run(gpuledger(&init).arg(&longest)).code == Some(0));
        self.nodes.iter_mut().for_each(|node| node.spawn(&mut node.serve_command()));
        self.nodes.iter_mut().for_each(|node| node.wait_for("/readyz"));
    }
}

#[derive(Default)]
struct Race {
    is_over: AtomicBool,
    has_failed: AtomicBool,
    /// Counts the faults, so that an answer can be told to belong to a command that was sent after one.
    round: AtomicU64,
    answered_round: AtomicU64,
    answers: AtomicU64,
}

impl Race {
    /// Gives each command with its answer. One that gets none is sent again, to any node.
    fn client(&self, number: u64, nodes: &[Api]) -> Vec<(Value, Value)> {
        let (mut random, mut answered, mut failures) = (fastrand::Rng::with_seed(number), Vec::new(), 0);
        while !self.is_over.load(Relaxed) {
            let command = json!({
                "id": format!("c-{number}-{}", answered.len()),
                "type": if random.bool() { "allocate" } else { "release" },
                "fabric": "east",
                "tenant": format!("t{number}"),
                "servers": ["hgx-0"],
                "gpuIds": [random.u8(1..=4)],
            });
            // A client stays with a node that answers, and moves on with each round.
            let round = self.round.load(Relaxed);
            let answer = loop {
                let node = &nodes[(number + round + failures) as usize % nodes.len()];
                let request = node.request(Method::POST, "/v1/commands").json(&command);
                match try_send(request.timeout(Duration::from_secs(1))) {
                    Ok(answer) if answer.status != 503 => break answer,
                    _ if self.has_failed.load(Relaxed) => return answered,
                    _ => failures += 1,
                }
                thread::sleep(Duration::from_millis(25));
            };
            assert!(matches!(answer.status, 200 | 409), "{}", answer.text);
            self.answered_round.fetch_max(round, Relaxed);
            self.answers.fetch_add(1, Relaxed);
            answered.push((command, answer.json));
            thread::sleep(Duration::from_millis(10));
        }
        answered
    }
}

/// Ends the race also when the test fails.
struct Finish<'a>(&'a Race);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
        self.0.has_failed.store(thread::panicking(), Relaxed);
    }
}

#[test]
fn no_fault_loses_a_command_or_books_a_gpu_twice() {
    let mut rig = Rig::start();
    fleet(&rig.nodes[0], 1);
    wait_for_one_head(&rig.nodes);
    let (race, apis) = (&Race::default(), &rig.nodes.each_ref().map(Ledger::api));
    let strikes_all = std::env::var("GPULEDGER_FAULTS").is_ok_and(|faults| faults == "all");
    let answered: Vec<_> = thread::scope(|scope| {
        let clients = [0, 1, 2, 3].map(|number| scope.spawn(move || race.client(number, apis)));
        let finish = Finish(race);
        rig.run_on(race).unwrap();
        for is_server in [false, true] {
            for fault in [Fault::Kill, Fault::Pause, Fault::CutOff] {
                for turn in 0..if strikes_all { 3 } else { 1 } {
                    let (leading_node, leading_server) = (rig.leading_node(), rig.leading_server());
                    let victim = match is_server {
                        false => Victim::Node(if strikes_all { turn } else { leading_node }),
                        true => Victim::Server(if strikes_all { turn } else { leading_server }),
                    };
                    if let Err(StreamLost) = rig.go_through(race, fault, victim) {
                        assert!(is_server, "the nodes halted although NATS was left alone");
                        rig.make_stream_anew();
                    }
                }
            }
        }
        rig.make_stream_anew();
        rig.run_on(race).unwrap();
        drop(finish);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    wait_for_one_head(&rig.nodes);
    let events = rig.nodes[0].list("/v1/events");
    let (mut holders, mut seqs) = (BTreeMap::new(), BTreeMap::new());
    for event in events.iter().filter(|event| event["type"] == "allocated" || event["type"] == "released") {
        assert_eq!(
            seqs.insert(event["commandId"].to_string(), &event["seq"]),
            None,
            "applied twice: {event}"
        );
        let gpu = event["holds"][0]["gpuIds"][0].as_u64().unwrap();
        if event["type"] == "allocated" {
            assert_eq!(holders.insert(gpu, &event["tenant"]), None, "booked twice: {event}");
        } else {
            assert_eq!(holders.remove(&gpu), Some(&event["tenant"]), "{event}");
        }
    }
    assert!(!seqs.is_empty());
    for (command, answer) in &answered {
        let expected = (answer["outcome"] == "applied").then_some(&answer["seq"]);
        assert_eq!(seqs.remove(&command["id"].to_string()), expected, "{command} was answered {answer}");
    }
    assert!(seqs.is_empty(), "nobody sent {seqs:?}");

    // Refusals and no-ops leave no event, but stand for their ids too.
    for some in answered.chunks(1000) {
        let again = insist(&rig.nodes[1], some.iter().map(|(command, _)| command.clone()).collect()).ok();
        for ((_, first), again) in some.iter().zip(again.as_array().unwrap()) {
            assert_has(again, json!({"replayed": true, "outcome": first["outcome"], "seq": first["seq"]}));
        }
    }

    // One of three servers is no quorum.
    rig.servers[..2].iter_mut().for_each(Nats::kill);
    for node in &rig.nodes {
        wait_until("the node is not ready", || node.get("/readyz").status == 503);
        node.command(json!({"type": "createTenant", "tenant": "late"})).refused("UNAVAILABLE");
        node.get("/v1/fabrics/east/tenants/t0").ok();
    }
}
