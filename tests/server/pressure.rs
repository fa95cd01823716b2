//! Too much, too slow and too large: each is refused or dropped, within bounded memory, and the rest goes on.

use super::nats::Bus;
use super::*;

const MIB: usize = 1 << 20;

/// The most memory that the process has had, in MiB.
fn peak_memory(ledger: &mut Ledger) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", ledger.process().id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<usize>().unwrap() >> 10
}

#[track_caller]
fn assert_grows_less_than(most: usize, ledger: &mut Ledger, during: impl FnOnce(&Ledger)) {
    let before = peak_memory(ledger);
    during(ledger);
    let grown = peak_memory(ledger) - before;
    assert!(grown < most, "memory grew by {grown} MiB");
}

/// Events of about 30 KB each, in all so many MiB.
fn write_bulky_events(api: &Api, mebibytes: usize) {
    let aliases: Value = (0..120).map(|n| format!("{n:0250}")).collect();
    api.command(json!({"type": "updateTenant", "tenant": "acme", "aliases": aliases})).ok();
    for _ in 0..mebibytes {
        let update =
            |n: usize| json!({"type": "updateTenant", "tenant": "acme", "description": n.to_string()});
        api.command((0..35).map(update).collect()).ok();
    }
}

#[test]
fn input_past_each_limit_is_refused() {
    let mut ledger = east("");
    let before = last_seq(&ledger);
    let server =
        |server: Value| json!({"type": "sync", "source": "s", "servers": [with(server, "name", "big")]});
    let device = |n: usize| json!({"name": n.to_string(), "kind": "nic"});
    let nested = |levels| {
        (0..levels).fold(json!({}), |below, n| json!({"devices": [with(device(n), "devices", below.get("devices").cloned().unwrap_or(json!([])))]}))
    };
    let fleet: Value = (0..2000).map(|n| json!({"name": n.to_string(), "gpus": 1024})).collect();
    let groups = vec![json!({"count": 1, "resources": {"cores": 1}}); 9];
    let commands = [
        (churn(10_001), "10000 commands"),
        (with(release("acme"), "id", "x".repeat(129)), "id"),
        (with(release("acme"), "fabric", "x".repeat(64)), "fabric"),
        (release(&"x".repeat(254)), "tenant"),
        (with(release("acme"), "reason", "x".repeat(4097)), "reason"),
        (json!({"type": "updateFabric", "graceSeconds": 3601}), "graceSeconds"),
        (server(json!({"gpus": 1025})), "1024"),
        (server(json!({"devices": (0..1025).map(device).collect::<Value>()})), "1024"),
        (server(nested(9)), "8 levels"),
        (server(json!({"resources": {"VCPU": (1u64 << 53) + 1}})), "resources"),
        (json!({"type": "sync", "source": "s", "servers": fleet}), "1500000"),
        (json!({"type": "allocate", "tenant": "acme", "want": {"devices": groups}}), "devices"),
    ];
    assert_grows_less_than(100, &mut ledger, |ledger| {
        for (command, says) in commands {
            let answer = ledger.command(command);
            assert!(
                matches!(answer.status, 400 | 413) && answer.text.contains(says),
                "{says}: {}",
                answer.text
            );
        }
        let deep = format!(
            r#"{{"type":"sync","fabric":"east","source":"s","servers":[{}"#,
            r#"{"devices":["#.repeat(100_000)
        );
        for body in ["[".repeat(MIB), deep] {
            send(ledger.request(Method::POST, "/v1/commands").body(body)).refused("INVALID_COMMAND");
        }
        ledger.get(&format!("{EAST}/ports?limit=10001")).refused("INVALID_QUERY");
        let long_header = Raw::start(ledger, "GET /v1/whoami", &format!("padding: {}", "x".repeat(MIB)));
        assert!(long_header.rest().starts_with("HTTP/1.1 431"));
    });
    assert_eq!(last_seq(&ledger), before);
}

#[test]
fn a_list_far_past_its_limit_is_refused_before_it_is_in_memory() {
    let mut ledger = Ledger::start();
    assert_grows_less_than(100, &mut ledger, |ledger| {
        for (head, item, tail) in [
            (r#""type":"assign","tenant":"a","servers":["#, r#""a""#, "]"),
            (
                r#""type":"allocate","tenant":"a","want":{"devices":["#,
                r#"{"count":1,"resources":{"a":1}}"#,
                "]}",
            ),
            (
                r#""type":"sync","source":"s","servers":[{"name":"a","devices":["#,
                r#"{"name":"a","kind":"b"}"#,
                "]}]",
            ),
        ] {
            let items = format!("{item},").repeat(10 * MIB / (item.len() + 1));
            let body = format!(r#"{{"fabric":"east",{head}{items}{item}{tail}}}"#);
            send(ledger.request(Method::POST, "/v1/commands").body(body)).refused("INVALID_COMMAND");
        }
    });
}

#[test]
fn a_body_past_the_limit_is_refused_whether_or_not_it_says_its_length() {
    let mut ledger = Ledger::start();
    assert_grows_less_than(20, &mut ledger, |ledger| {
        let reader = token(ledger, json!({"name": "r", "role": "reader"}));
        send(reader.request(Method::POST, "/v1/commands").body(vec![b' '; 8 * MIB + 1])).refused("TOO_LARGE");
        send(ledger.request(Method::POST, "/v1/commands").body(vec![b' '; 64 * MIB + 1]))
            .refused("TOO_LARGE");
    });
    assert_grows_less_than(200, &mut ledger, |ledger| {
        let mut chunked = Raw::start(ledger, "POST /v1/commands", "transfer-encoding: chunked");
        let chunk = format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB));
        (0..65).for_each(|_| chunked.send(&chunk));
        assert!(chunked.rest().contains("TOO_LARGE"));
    });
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
        refused.refused("UNAVAILABLE");
        ledger.command(assign("acme", "hgx-01")).ok();
        drop(held);
        wait_until("there is room again", || large().status == 200);
    });
}

#[test]
fn connections_past_the_limit_are_told_to_retry() {
    let ledger = Ledger::start_with("--max-connections 8 --client-timeout 10m");
    let idle: Vec<_> = (0..8).map(|_| Raw::open(&ledger)).collect();
    let ask = |path: &str| Raw::start(&ledger, &format!("GET {path}"), "connection: close").rest();
    let refusal = ask("/v1/fabrics");
    assert!(refusal.starts_with("HTTP/1.1 503") && refusal.contains("retry-after: 1"), "{refusal}");
    assert!(ask("/healthz").starts_with("HTTP/1.1 200"));
    drop(idle);
    wait_until("there is room again", || ask("/v1/fabrics").starts_with("HTTP/1.1 200"));
}

#[test]
fn idle_and_slow_clients_are_dropped() {
    let mut ledger = east("");
    ledger.arguments = "--client-timeout 1s".into();
    ledger.restart();
    let (idle, mut slow_head) = (Raw::open(&ledger), Raw::open(&ledger));
    slow_head.send("POST /v1/commands HTTP/1.1\r\nhost: te");
    let mut trickle = Raw::start(&ledger, "POST /v1/commands", "content-length: 1000000");
    trickle.0.set_nonblocking(true).unwrap();
    wait_until("the trickle is answered", || {
        trickle.send(" ");
        trickle.0.peek(&mut [0]).is_ok()
    });
    trickle.0.set_nonblocking(false).unwrap();
    assert!(trickle.rest().starts_with("HTTP/1.1 408"));
    assert_eq!((idle.rest(), slow_head.rest()), Default::default());
}

#[test]
fn stalled_streams_hold_little_and_lose_nothing() {
    let mut ledger = east("--client-timeout 10m");
    write_bulky_events(&ledger, 16);
    assert_grows_less_than(120, &mut ledger, |ledger| {
        let _stalled = [(); 10].map(|()| Raw::start(ledger, "GET /v1/events", "accept: text/event-stream"));
        let paused = Followed::open(Followed::request(ledger, ""));
        let last = ledger.command(assign("bolt", "hgx-01")).ok()["seq"].as_u64().unwrap();
        assert!(paused.take(last as usize).map(|(_, event)| event["seq"].as_u64().unwrap()).eq(1..=last));
    });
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
fn a_long_nats_outage_blocks_nothing_and_loses_nothing() {
    let mut bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    // A frozen server is worse than a dead one: the connection stays open, and takes nothing.
    bus.nats.process().signal("STOP");
    assert_grows_less_than(100, &mut ledger, |ledger| {
        for _ in 0..6 {
            ledger.command(churn(1000)).ok();
        }
    });
    assert!(metric(&ledger, "gpuledger_nats_lag_events") >= Some(6000.0));
    bus.restart();
    bus.assert_mirrors(&ledger);
    wait_until("the lag is gone", || metric(&ledger, "gpuledger_nats_lag_events") == Some(0.0));
}
