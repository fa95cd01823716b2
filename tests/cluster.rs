//! Several nodes on one replicated log.

mod faults;
mod rig;

use rig::*;

use crate::harness::*;

fn init(nats: &Nats, arguments: &str) -> Ran {
    run(&mut gpuledger(&format!("cluster init --replicas 1 --nats {} {arguments}", nats.url)))
}

fn start_nodes<const N: usize>(nats: &Nats) -> [Ledger; N] {
    let mut nodes = std::array::from_fn(|index| node(&nats.url, &format!("node-{index}")));
    nodes.iter_mut().for_each(Ledger::restart);
    nodes
}

fn allocate(id: &str, server: &str) -> Value {
    json!({"id": id, "type": "allocate", "tenant": "t0", "servers": [server]})
}

fn delete_stream(nats: &Nats) {
    let client = nats.connect();
    block_on(async { async_nats::jetstream::new(client).delete_stream("GPULEDGER_LOG").await.unwrap() });
}

#[test]
fn a_follower_does_all_that_a_single_node_does() {
    let nats = Nats::start();
    init(&nats, "").ok();
    let nodes = start_nodes::<2>(&nats);
    let leading = leader(&nodes);
    let (leader, follower) = (&nodes[leading], &nodes[1 - leading]);
    fleet(follower, 2);

    let granted = insist(follower, allocate("a-1", "hgx-0")).ok();
    let held = json!({"counters": {"gpusAllocated": 8}});
    assert_has(&follower.get("/v1/fabrics/east/tenants/t0").ok(), held.clone());
    assert_has(&leader.get(&format!("/v1/fabrics/east/tenants/t0?minSeq={}", granted["seq"])).ok(), held);
    assert_has(
        &insist(leader, allocate("a-1", "hgx-0")).ok(),
        json!({"replayed": true, "seq": granted["seq"]}),
    );
    insist(follower, allocate("a-1", "hgx-1")).refused("ID_REUSED");
    let mixed = insist(follower, json!([{"type": "nonsense"}, allocate("a-2", "hgx-9")])).ok();
    assert_has(&mixed, json!([{"code": "INVALID_COMMAND"}, {"code": "SERVER_NOT_FOUND"}]));

    let secret = follower.cli("token create ops --role operator").ok().stdout;
    let operator = follower.with_token(secret.trim());
    insist(&operator, json!({"id": "r-1", "type": "release", "tenant": "t0", "all": true})).ok();
    follower.cli("token revoke ops").ok();
    operator.get("/v1/fabrics").refused("UNAUTHORIZED");

    wait_for_one_head(&nodes);
    follower.cli("cluster status").ok().says(&format!("node-{leading} leader")).says("follower");
}

#[test]
fn leases_the_queue_and_events_carry_on_under_the_next_leader() {
    let nats = Nats::start();
    init(&nats, "").ok();
    let mut nodes = start_nodes::<2>(&nats);
    let first = leader(&nodes);
    fleet(&nodes[first], 2);
    let mut lease = allocate("lease", "hgx-0");
    lease["ttlSeconds"] = 2.into();
    let lease = insist(&nodes[first], lease).ok();

    let client = nats.connect();
    let jetstream = block_on(async { async_nats::jetstream::new(client) });
    for round in 0..40 {
        let kind = ["allocate", "release"][round % 2];
        let command = json!({"type": kind, "fabric": "east", "tenant": "t1", "servers": ["hgx-1"]});
        block_on(async {
            jetstream.publish("gpuledger.queue.east", command.to_string().into()).await?.await
        })
        .unwrap();
        if round == 20 {
            nodes[first].kill();
        }
    }
    let next = &nodes[1 - first];
    let held = |stream| block_on(jetstream.get_stream(stream)).unwrap().cached_info().state.messages as usize;
    wait_until("the queue is empty", || held("GPULEDGER_QUEUE") == 0);
    assert_eq!(next.list("/v1/events?tenant=t1").len(), 1 + 40);
    let expired = eventually("the lease ends", || {
        next.list("/v1/events").into_iter().find(|event| event["cause"] == "expired")
    });
    assert_eq!(expired["at"], lease["expiresAt"]);
    wait_until("each event is published once", || held("GPULEDGER_EVENTS") == next.list("/v1/events").len());
}

#[test]
fn what_is_larger_than_a_message_reaches_every_node_and_a_wiped_one() {
    let nats = Nats::start_with("max_payload: 16384");
    init(&nats, "").ok();
    let mut nodes = start_nodes::<2>(&nats);
    let follower = 1 - leader(&nodes);
    fleet(&nodes[follower], 1500);
    let servers: Value = (0..1500).map(|n| format!("hgx-{n}")).collect();
    let all = json!({"id": "all", "type": "allocate", "tenant": "t0", "servers": servers});
    assert_eq!(insist(&nodes[follower], all.clone()).ok()["holds"].as_array().unwrap().len(), 1500);

    nodes[follower].kill();
    std::fs::remove_dir_all(nodes[follower].data()).unwrap();
    let wiped = &mut nodes[follower];
    wiped.spawn(&mut wiped.serve_command());
    wiped.wait_for("/healthz");
    assert_has(&wiped.get("/v1/fabrics/east").ok(), json!({"gpus": 12_000, "freeGpus": 0}));
    assert!(nodes[1 - follower].stop().success());
    assert_has(&insist(&nodes[follower], all).ok(), json!({"replayed": true}));
}

#[test]
fn a_single_node_becomes_a_cluster_and_a_lost_stream_is_made_anew() {
    let nats = Nats::start();
    let mut first = Ledger::start();
    fleet(&first, 2);
    let data = format!("--data {}", first.data().display());
    init(&nats, &data).exits(1).says("in use");
    first.stop();
    let older = first.dir.path().join("older");
    run(std::process::Command::new("cp").arg("-r").arg(first.data()).arg(&older)).ok();
    init(&nats, &data).ok();
    init(&nats, &data).exits(1).says("already holds");
    run(&mut first.serve_command()).exits(1).says("belongs to a cluster");

    first.arguments = format!("--nats {} --cluster", nats.url);
    first.restart();
    insist(&first, allocate("a-1", "hgx-0")).ok();
    first.stop();

    delete_stream(&nats);
    run(&mut first.serve_command()).exits(1).says("cluster init");
    init(&nats, &format!("--data {}", older.display())).ok();
    run(&mut first.serve_command()).exits(1).says("has lost records");
    delete_stream(&nats);
    init(&nats, "").ok();
    run(&mut first.serve_command()).exits(1).says("holds another");

    delete_stream(&nats);
    init(&nats, &data).ok();
    first.restart();
    let [second] = start_nodes(&nats);
    assert_has(&insist(&second, allocate("a-1", "hgx-0")).ok(), json!({"replayed": true}));
    wait_for_one_head(&[first, second]);
}

#[test]
fn a_node_that_is_cut_off_gives_no_bill_for_a_time_that_it_may_have_missed() {
    let mut nats = Nats::start();
    init(&nats, "").ok();
    let nodes = start_nodes::<2>(&nats);
    fleet(&nodes[0], 1);
    insist(&nodes[0], allocate("a-1", "hgx-0")).ok();
    wait_for_one_head(&nodes);
    let known = nodes[0].list("/v1/events")[0]["at"].take();
    let later = gpuledger_schema::Time::now();
    let paths = |time: &str| ["usage?to", "tenants?at"].map(|path| format!("/v1/fabrics/east/{path}={time}"));
    let unsure = [paths(&later.to_string()).as_slice(), &["/v1/fabrics/east/usage".into()]].concat();
    for node in &nodes {
        unsure.iter().for_each(|path| wait_until("it is answered", || node.get(path).status == 200));
    }
    nats.kill();
    for node in &nodes {
        node.get("/v1/fabrics/east/usage").refused("UNAVAILABLE");
        let now = gpuledger_schema::Time::now().to_string();
        paths(&now).iter().for_each(|path| drop(node.get(path).refused("UNAVAILABLE")));
        paths(known.as_str().unwrap()).iter().for_each(|path| drop(node.get(path).ok()));
    }
}
