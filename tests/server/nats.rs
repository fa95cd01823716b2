//! The three kinds of subject, through outages of either side.

use async_nats::jetstream::consumer::pull::OrderedConfig;
use async_nats::{Client, Subscriber, jetstream};
use futures_util::{StreamExt, TryStreamExt};

use super::*;
use crate::story::{TOPOLOGIES, tell};

pub(super) const COMMANDS: &str = "gpuledger.commands.east";

pub(super) struct Bus {
    pub(super) nats: Nats,
    client: Client,
}

impl Bus {
    pub(super) fn start(configuration: &str) -> Self {
        let nats = Nats::start_with(configuration);
        Self { client: nats.connect(), nats }
    }

    pub(super) fn flag(&self) -> String {
        format!("--nats {}", self.nats.url)
    }

    pub(super) fn restart(&mut self) {
        self.nats.restart();
        self.client = self.nats.connect();
    }

    pub(super) fn request(&self, subject: &'static str, body: impl ToString) -> Value {
        let reply = block_on(self.client.request(subject, body.to_string().into())).unwrap();
        serde_json::from_slice(&reply.payload).unwrap()
    }

    pub(super) fn enqueue(&self, bodies: impl IntoIterator<Item: ToString>) {
        block_on(async {
            let jetstream = jetstream::new(self.client.clone());
            for body in bodies {
                jetstream
                    .publish("gpuledger.queue.east", body.to_string().into())
                    .await
                    .unwrap()
                    .await
                    .unwrap();
            }
        });
    }

    fn subscribe(&self, subject: &'static str) -> Subscriber {
        let subscriber = block_on(self.client.subscribe(subject)).unwrap();
        self.held("GPULEDGER_QUEUE");
        subscriber
    }

    /// How many messages a stream holds, if it exists.
    fn held(&self, stream: &str) -> Option<u64> {
        let stream = block_on(async { jetstream::new(self.client.clone()).get_stream(stream).await });
        Some(stream.ok()?.cached_info().state.messages)
    }

    fn delete(&self, stream: &str) {
        block_on(async { jetstream::new(self.client.clone()).delete_stream(stream).await }).unwrap();
    }

    /// All that the stream of events holds, once that is at least `count`.
    fn events(&self, count: usize) -> Vec<Value> {
        let enough = || self.held("GPULEDGER_EVENTS").filter(|&held| held >= count as u64);
        let held = eventually("the events are published", enough);
        let messages: Vec<_> = block_on(async {
            let stream = jetstream::new(self.client.clone()).get_stream("GPULEDGER_EVENTS").await.unwrap();
            let consumer = stream.create_consumer(OrderedConfig::default()).await.unwrap();
            consumer.messages().await.unwrap().take(held as usize).try_collect().await.unwrap()
        });
        let event = |message: jetstream::Message| {
            let event: Value = serde_json::from_slice(&message.payload).unwrap();
            let [fabric, kind] = ["fabric", "type"].map(|field| event[field].as_str().unwrap());
            assert_eq!(message.subject.as_str(), format!("gpuledger.events.{fabric}.{kind}"));
            event
        };
        messages.into_iter().map(event).collect()
    }

    #[track_caller]
    pub(super) fn assert_mirrors(&self, ledger: &Api) {
        let log = ledger.list("/v1/events");
        assert!(self.events(log.len()) == log, "the stream differs from the log");
    }
}

fn take(subscriber: &mut Subscriber, count: usize) -> Value {
    let parsed =
        subscriber.take(count).map(|message| serde_json::from_slice::<Value>(&message.payload).unwrap());
    block_on(parsed.collect::<Vec<_>>()).into()
}

#[test]
fn leaked_ports_are_released_and_then_named_on_every_topology() {
    for topology in &TOPOLOGIES {
        let bus = Bus::start("");
        let ledger = Ledger::start_with(&bus.flag());
        tell(&ledger, topology, |step| bus.request(COMMANDS, step.into_json()));
        bus.assert_mirrors(&ledger);
    }
}

#[test]
fn a_lost_reply_is_given_again_after_a_restart_and_over_the_other_transport() {
    let bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    let any = |gpus| json!({"type": "allocate", "fabric": "east", "id": "job-1", "tenant": "acme", "want": {"gpus": gpus}});
    let first = bus.request(COMMANDS, any(8));
    assert_eq!(first["outcome"], "applied");
    ledger.restart();
    for again in [bus.request(COMMANDS, any(8)), ledger.command(any(8)).ok()] {
        assert_eq!(again, with(first.clone(), "replayed", true));
    }
    assert_eq!(bus.request(COMMANDS, any(4))["code"], "ID_REUSED");
    assert_eq!(ledger.list(&format!("{EAST}/allocations")).len(), 1);
}

#[test]
fn a_request_is_confined_to_the_fabric_of_its_subject() {
    let bus = Bus::start("");
    let ledger = east(&bus.flag());
    assert_eq!(bus.request("gpuledger.commands.west", assign("acme", "hgx-01"))["code"], "INVALID_COMMAND");
    assert_eq!(bus.request(COMMANDS, "{")["code"], "INVALID_COMMAND");
    let batch = json!([with(release("acme"), "fabric", "west"), assign("bolt", "hgx-01")]);
    assert_has(&bus.request(COMMANDS, batch), json!([{"code": "INVALID_COMMAND"}, {"outcome": "applied"}]));
    assert_eq!(ledger.list("/v1/events").last().unwrap()["actor"], "nats");

    let (before, body) = (last_seq(&ledger), release("bolt").to_string());
    block_on(bus.client.publish_with_reply(COMMANDS, "gpuledger.events.east.released", body.into())).unwrap();
    wait_until("the release is applied", || last_seq(&ledger) > before);
    bus.request(COMMANDS, assign("acme", "hgx-01"));
    bus.assert_mirrors(&ledger);
}

#[test]
fn a_reply_that_is_too_large_drops_its_holds() {
    let bus = Bus::start("max_payload: 8KB");
    let ledger = Ledger::start_with(&bus.flag());
    ledger.fleet(&["compute", "infiniband"], 100, &["acme"]);
    let servers: Value = (1..=100).map(|n| format!("hgx-{n:02}")).collect();
    let reply = bus.request(
        COMMANDS,
        json!({"type": "allocate", "fabric": "east", "tenant": "acme", "servers": servers}),
    );
    assert_has(
        &reply,
        json!({"outcome": "applied", "truncated": true, "holds": null, "counters": {"gpusAllocated": 800}}),
    );
    let replies = bus.request(COMMANDS, json!(vec![release("acme"); 60]));
    assert_has(&replies[59], json!({"outcome": "unchanged", "truncated": true}));
}

#[test]
fn the_queue_waits_for_the_ledger_and_a_malformed_message_does_not_block_it() {
    let bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    ledger.kill();
    let mut results = bus.subscribe("gpuledger.results.east");
    let named = with(assign("bolt", "hgx-01"), "id", "once").to_string();
    let batch = json!([release("acme"), release("acme")]).to_string();
    bus.enqueue([&assign("acme", "hgx-01").to_string(), "not JSON", &batch, &named, &named]);
    ledger.restart();
    let expected = json!([
        {"outcome": "applied"},
        {"code": "INVALID_COMMAND"},
        [{"outcome": "applied"}, {"outcome": "unchanged"}],
        {"outcome": "applied", "replayed": false},
        {"outcome": "applied", "replayed": true},
    ]);
    assert_has(&take(&mut results, 5), expected);
    wait_until("the queue is empty", || bus.held("GPULEDGER_QUEUE") == Some(0));
}

#[test]
fn the_queue_is_applied_once_and_in_order_through_crashes_of_either_side() {
    const COUNT: usize = 3000;
    let mut bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    let before = last_seq(&ledger);
    ledger.kill();
    // Without ids, and each makes an event again if it is applied again or out of turn.
    bus.enqueue((0..COUNT).map(
        |n| json!({"type": "updateTenant", "fabric": "east", "tenant": "acme", "description": n.to_string()}),
    ));
    for round in 1..=4 {
        ledger.restart();
        wait_until("some are applied", || last_seq(&ledger) > before + round * 300);
        if round == 2 {
            bus.restart();
        }
    }
    wait_until("the queue is empty", || bus.held("GPULEDGER_QUEUE") == Some(0));
    let applied = ledger.list(&format!("/v1/events?after={before}"));
    let order: Vec<usize> =
        applied.iter().map(|event| event["description"].as_str().unwrap().parse().unwrap()).collect();
    assert!(order.iter().copied().eq(0..COUNT), "{order:?}");
    bus.assert_mirrors(&ledger);
}

#[test]
fn streams_that_are_deleted_come_back_whole() {
    let bus = Bus::start("");
    let ledger = east(&bus.flag());
    let mut results = bus.subscribe("gpuledger.results.east");
    for (tenant, server) in [("acme", "hgx-01"), ("bolt", "hgx-02")] {
        // Both are the first message of their stream, and must not be taken for each other.
        bus.enqueue([assign(tenant, server)]);
        assert_has(&take(&mut results, 1), json!([{"outcome": "applied", "replayed": false}]));
        bus.assert_mirrors(&ledger);
        bus.delete("GPULEDGER_QUEUE");
        bus.delete("GPULEDGER_EVENTS");
        wait_until("the queue is back", || bus.held("GPULEDGER_QUEUE").is_some());
    }
    bus.assert_mirrors(&ledger);
}

#[test]
fn events_that_were_stored_but_not_published_follow_when_both_are_back() {
    let mut bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    bus.assert_mirrors(&ledger);
    bus.nats.kill();
    ledger.command(churn(10)).ok();
    wait_until("it is not ready", || ledger.get("/readyz").status == 503);

    ledger.spawn(&mut ledger.serve_command());
    ledger.wait_for("/healthz");
    ledger.command(churn(10)).ok();
    bus.restart();
    ledger.wait_for("/readyz");
    assert_eq!(bus.request(COMMANDS, assign("bolt", "hgx-01"))["outcome"], "applied");
    bus.assert_mirrors(&ledger);
}

#[test]
fn a_second_ledger_keeps_off_the_streams_of_the_first() {
    let bus = Bus::start("");
    let first = east(&bus.flag());
    bus.assert_mirrors(&first);
    let mut second = Ledger::stopped(&bus.flag());
    second.spawn(&mut second.serve_command());
    second.process().wait_for_output("belongs to the ledger");
    second.fleet(&["compute"], 1, &[]);
    second.get("/readyz").refused("UNAVAILABLE");
    for _ in 0..20 {
        assert_eq!(bus.request(COMMANDS, release("acme"))["outcome"], "unchanged");
    }
    bus.assert_mirrors(&first);
}

#[test]
fn after_a_restore_events_go_on_from_where_the_histories_part() {
    let bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    let (backup, kept) = (ledger.dir.path().join("backup"), last_seq(&ledger) as usize);
    ledger.cli(&format!("backup {backup:?}")).ok();
    ledger.command(churn(50)).ok();
    let mut published = bus.events(kept + 50);

    // The second time, the stream ends in an epoch that the restored log has never known.
    for count in [70, 3] {
        ledger.kill();
        std::fs::remove_dir_all(ledger.data()).unwrap();
        run(gpuledger("restore --data").arg(ledger.data()).arg(&backup)).ok();
        ledger.restart();
        ledger.command(churn(count)).ok();
        let new = ledger.list(&format!("/v1/events?after={kept}"));
        assert_ne!(new[0]["epoch"], published.last().unwrap()["epoch"]);
        published.extend(new);
        assert!(bus.events(published.len()) == published, "an event is missing or doubled");
    }
}
