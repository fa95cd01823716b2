//! Too much and too slow: each is refused or dropped, within bounded memory, and the rest goes on.

use super::nats::Bus;
use super::*;

/// About so many MiB of events, times `GPULEDGER_TEST_SCALE`. Each shows its command's reason, which is stored
/// once, so the log's own buffers do not hide what a reader takes.
fn write_bulky_events(api: &Api, mebibytes: u64) {
    for round in 0..mebibytes * setting("GPULEDGER_TEST_SCALE", 1) {
        let server = |n| json!({"name": format!("bulky-{n}"), "labels": {"round": round.to_string()}});
        let servers: Value = (0..240).map(server).collect();
        api.command(json!({"type": "sync", "source": "s", "servers": servers, "reason": "x".repeat(4096)}))
            .ok();
    }
}

#[test]
fn more_commands_than_the_disk_takes_are_refused_and_reads_go_on() {
    let mut ledger = east("--client-timeout 10m");
    let disk = Disk::under(&mut ledger);
    let queued = |ledger: &Api| metric(ledger, "gpuledger_queued_bytes").unwrap() as usize;
    let filler = format!(",{}", release("acme")).repeat(4000);
    let offer = |ledger: &Ledger, body: String| {
        let headers = format!("content-length: {}\r\nconnection: close", body.len());
        let (before, mut client) = (queued(ledger), Raw::start(ledger, "POST /v1/commands", &headers));
        client.send(body);
        wait_until("it is queued or refused", || queued(ledger) > before || client.is_answered());
        client
    };
    let create = |n: usize| json!({"type": "createTenant", "fabric": "east", "tenant": format!("t{n}")});

    disk.stall();
    // The writer stops at this one, and decides no other meanwhile.
    let mut waiting = vec![offer(&ledger, create(0).to_string())];
    assert_grows_less_than(220, &mut ledger, |ledger| {
        let mut refused = 0;
        while refused < 10 * setting("GPULEDGER_TEST_SCALE", 1) {
            let client = offer(ledger, format!("[{}{filler}]", create(waiting.len())));
            assert!(queued(ledger) <= 128 * MIB);
            if client.is_answered() {
                refused += 1;
                let refusal = client.rest();
                assert!(
                    refusal.starts_with("HTTP/1.1 503") && refusal.contains("retry-after"),
                    "{refusal:.300}"
                );
            } else {
                waiting.push(client);
            }
        }
    });
    let tenants = || ledger.list(&format!("{EAST}/tenants")).len();
    assert_eq!(tenants(), 2, "readers see only what is synced");

    disk.resume();
    waiting.iter_mut().for_each(|client| assert_eq!(client.status(), 200));
    assert_eq!(tenants(), 2 + waiting.len(), "a refused batch leaves nothing");
    ledger.command(assign("acme", "hgx-01")).ok();
}

#[test]
fn large_bodies_in_flight_are_bounded_and_small_commands_pass_them() {
    let mut ledger = east("--client-timeout 10m");
    assert_grows_less_than(350, &mut ledger, |ledger| {
        // Together they are all that may be in flight, but for a few bytes.
        let almost_whole = vec![b' '; 64 * MIB - 1];
        let held = [(); 2].map(|()| {
            let mut upload =
                Raw::start(ledger, "POST /v1/commands", &format!("content-length: {}", 64 * MIB));
            upload.send(&almost_whole);
            upload
        });
        let large = || {
            send(
                ledger
                    .request(Method::POST, "/v1/commands")
                    .body(release("acme").to_string() + &" ".repeat(MIB)),
            )
        };
        let in_flight = || metric(ledger, r#"gpuledger_in_flight_bytes{of="requests"}"#).unwrap() as usize;
        wait_until("both have arrived", || in_flight() > 127 * MIB + MIB / 2);
        let refused = large();
        assert_eq!(refused.headers["retry-after"], "1");
        assert_eq!(refused.headers["connection"], "close");
        refused.refused("UNAVAILABLE");
        ledger.command(assign("acme", "hgx-01")).ok();
        drop(held);
        wait_until("there is room again", || large().status == 200);
    });
}

#[test]
fn connections_past_the_limit_or_half_of_the_file_limit_are_told_to_retry() {
    for (flag, most) in [("--max-connections 8", 8), ("", 100)] {
        let mut ledger = Ledger::stopped(&format!("{flag} --client-timeout 10m"));
        ledger.spawn(&mut ledger.serve_command_after("ulimit -n 200"));
        ledger.process().wait_for_output("is listening on");
        let idle: Vec<_> = (0..most).map(|_| Raw::open(&ledger)).collect();
        let ask = |path: &str| Raw::start(&ledger, &format!("GET {path}"), "connection: close").rest();
        let refusal = ask("/v1/fabrics");
        assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("retry-after: 1"), "{refusal}");
        assert!(ask("/healthz").starts_with("HTTP/1.1 200"));
        drop(idle);
        wait_until("there is room again", || ask("/v1/fabrics").starts_with("HTTP/1.1 200"));
    }
}

#[test]
fn idle_and_slow_clients_are_dropped() {
    let mut ledger = east("");
    ledger.arguments = "--client-timeout 1s".into();
    ledger.restart();
    let (idle, mut slow_head) = (Raw::open(&ledger), Raw::open(&ledger));
    slow_head.send("POST /v1/commands HTTP/1.1\r\nhost: te");
    let mut trickle = Raw::start(&ledger, "POST /v1/commands", "content-length: 1000000");
    wait_until("the trickle is answered", || {
        trickle.send(" ");
        trickle.is_answered()
    });
    assert!(trickle.rest().starts_with("HTTP/1.1 408"));
    assert_eq!((idle.rest(), slow_head.rest()), Default::default());
}

#[test]
fn a_reader_that_takes_nothing_is_dropped() {
    let mut ledger = east("");
    write_bulky_events(&ledger, 8);
    ledger.arguments = "--client-timeout 2s".into();
    ledger.restart();
    let _stalled = Raw::start(&ledger, "GET /v1/events", "accept: text/event-stream");
    wait_until("only the asker is connected", || {
        let metrics = Raw::start(&ledger, "GET /metrics", "connection: close").rest();
        metrics.contains("\ngpuledger_http_connections 1\n")
    });
}

#[test]
fn replies_that_nobody_takes_are_bounded_and_small_reads_pass_them() {
    let mut ledger = east("--client-timeout 10m");
    write_bulky_events(&ledger, 48);
    let page = "/v1/events?limit=10000";
    assert!(ledger.get(page).text.len() < 24 * MIB, "a page ends early when its events are large");
    assert_grows_less_than(400, &mut ledger, |ledger| {
        let ask = |_| {
            let mut client = Raw::start(ledger, &format!("GET {page}"), "accept: */*");
            (client.status() == 200).then_some(client)
        };
        let stalled: Vec<_> = (0..100).map_while(ask).collect();
        assert!(stalled.len() < 100);
        ledger.get(page).refused("UNAVAILABLE");
        ledger.get(EAST).ok();
        drop(stalled);
        wait_until("there is room again", || ask(0).is_some());
    });
}

#[test]
fn stalled_streams_hold_little_and_lose_nothing() {
    let mut ledger = east("--client-timeout 10m");
    write_bulky_events(&ledger, 24);
    assert_grows_less_than(120, &mut ledger, |ledger| {
        let _stalled = [(); 10].map(|()| Raw::start(ledger, "GET /v1/events", "accept: text/event-stream"));
        let paused = Followed::open(Followed::request(ledger, ""));
        let last = ledger.command(assign("bolt", "hgx-01")).ok()["seq"].as_u64().unwrap();
        assert!(paused.take(last as usize).map(|(_, event)| event["seq"].as_u64().unwrap()).eq(1..=last));
    });
}

#[test]
fn events_that_gave_way_to_a_flood_of_commands_all_follow() {
    let bus = Bus::start("");
    let ledger = east(&bus.flag());
    let batch: Value = (0..1500).flat_map(|_| [assign("acme", "hgx-01"), release("acme")]).collect();
    (0..3).for_each(|_| drop(ledger.command(batch.clone()).ok()));
    assert!(last_seq(&ledger) > 9000);
    wait_until("the lag is gone", || metric(&ledger, "gpuledger_nats_lag_events") == Some(0.0));
    bus.assert_mirrors(&ledger);
}

#[test]
fn a_long_nats_outage_blocks_nothing_and_loses_nothing() {
    let mut bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    let lag = |ledger: &Api| metric(ledger, "gpuledger_nats_lag_events").unwrap();
    // A frozen server is worse than a dead one: the connection stays open, and takes nothing.
    bus.nats.process().signal("STOP");
    assert_grows_less_than(64, &mut ledger, |ledger| {
        write_bulky_events(ledger, 64);
        assert!(lag(ledger) >= 64.0 * 240.0);
        bus.restart();
        wait_until("the lag is gone", || lag(ledger) == 0.0);
    });
    bus.assert_mirrors(&ledger);
}
