//! The limits of `docs/api.md`. They are spelled out here, so that a change of one cannot pass unseen.

use super::*;

fn text(length: usize) -> String {
    "x".repeat(length)
}

fn list(length: usize, item: impl Fn(usize) -> Value) -> Value {
    (0..length).map(item).collect()
}

fn inventory(server: Value) -> Value {
    json!({"type": "sync", "source": "s", "servers": [with(server, "name", "big")]})
}

fn device(n: usize) -> Value {
    json!({"name": n.to_string(), "kind": "nic"})
}

fn labels(count: usize) -> Value {
    (0..count).map(|n| (format!("{n:03}"), text(119))).collect()
}

/// So many servers of 1,024 GPUs, with numbers from `first` on.
fn dense_fleet(first: usize, servers: usize) -> Value {
    let servers = list(servers, |n| json!({"name": (first + n).to_string(), "gpus": 1024}));
    json!({"type": "sync", "source": "s", "servers": servers})
}

fn is_past_a_limit(answer: &Response) -> bool {
    matches!(answer.status, 400 | 413)
}

#[test]
fn a_command_is_taken_at_each_limit_and_refused_past_it() {
    type OfSize = fn(usize) -> Value;
    let limits: [(usize, OfSize); _] = [
        (10_000, |n| list(n, |_| release("acme"))),
        (63, |n| with(release("acme"), "fabric", text(n))),
        (253, |n| release(&text(n))),
        (253, |n| assign("acme", &text(n))),
        (253, |n| json!({"type": "forgetSource", "source": text(n)})),
        (128, |n| with(release("acme"), "id", text(n))),
        (4096, |n| with(release("acme"), "reason", text(n))),
        (4096, |n| json!({"type": "updateTenant", "tenant": "acme", "description": text(n)})),
        // Each alias or label takes 128 bytes of JSON, so the 256th passes 32 KiB.
        (255, |n| {
            let aliases = list(n, |n| format!("{n:0125}").into());
            json!({"type": "updateTenant", "tenant": "acme", "aliases": aliases})
        }),
        (255, |n| with(assign("acme", "hgx-01"), "labels", labels(n))),
        // A server's facts also note which source gave each label.
        (24, |n| inventory(json!({"labels": labels(10 * n)}))),
        (1024, |n| inventory(json!({"gpus": n}))),
        (1024, |n| inventory(json!({"devices": list(n, device)}))),
        (8, |n| {
            let tree = (0..n).fold(json!([]), |below, n| json!([with(device(n), "devices", below)]));
            inventory(json!({"devices": tree}))
        }),
        (250_000, |n| with(assign("nobody", "a"), "servers", list(n, |n| n.to_string().into()))),
        (1 << 53, |n| inventory(json!({"resources": {"VCPU": n}}))),
        (1 << 53, |n| json!({"type": "updateTenant", "tenant": "acme", "maxGpusAllowed": n})),
        (3600, |n| json!({"type": "updateFabric", "graceSeconds": n})),
        (8, |n| {
            let groups = list(n, |_| json!({"resources": {"cores": 1}}));
            json!({"type": "allocate", "tenant": "acme", "want": {"devices": groups}})
        }),
        (64, |n| {
            let resources: Value = (0..n).map(|n| (format!("r{n}"), 1)).collect();
            let report = with(inventory(json!({"resources": resources})), "tenants", json!([]));
            with(report, "sees", list(n, |n| format!("r{n}").into()))
        }),
    ];
    let mut ledger = east("");
    assert_grows_less_than(100, &mut ledger, |ledger| {
        for (most, of_size) in limits {
            let (seq, past) = (last_seq(ledger), ledger.command(of_size(most + 1)));
            assert!(is_past_a_limit(&past), "past {most}: {:.300}", past.text);
            assert_eq!(last_seq(ledger), seq);
            let at = ledger.command(of_size(most));
            assert!(!is_past_a_limit(&at), "at {most}: {:.300}", at.text);
        }
    });
}

#[test]
fn a_request_is_taken_at_each_limit_and_refused_past_it() {
    let ledger = east("");
    ledger.get(&format!("{EAST}/ports?limit=10000")).ok();
    ledger.get(&format!("{EAST}/ports?limit=10001")).refused("INVALID_QUERY");
    let padded =
        |kib: usize| Raw::start(&ledger, "GET /v1/whoami", &format!("padding: {}", text(kib << 10))).status();
    // The buffer is measured between reads, so a head that is a little too long may pass.
    assert_eq!([63, 256].map(padded), [200, 431]);
}

#[test]
fn devices_that_are_gone_count_towards_a_limit_of_their_own() {
    let ledger = east("");
    let replace = |round: usize| {
        ledger.command(inventory(json!({"devices": list(1024, |n| device(1024 * round + n))})))
    };
    (0..4).for_each(|round| _ = replace(round).ok());
    replace(4).refused("TOO_LARGE");
}

#[test]
fn a_short_body_that_stands_for_much_is_refused() {
    let mut ledger = east("");
    assert_grows_less_than(50, &mut ledger, |ledger| {
        // The last server is the first past 1,500,000 servers and devices.
        assert!(
            ledger.command(dense_fleet(0, 1464)).refused("INVALID_COMMAND").to_string().contains("1500000")
        );
        let deep = format!(
            r#"{{"type":"sync","fabric":"east","source":"s","servers":[{}"#,
            r#"{"devices":["#.repeat(100_000)
        );
        for body in ["[".repeat(MIB), deep] {
            send(ledger.request(Method::POST, "/v1/commands").body(body)).refused("INVALID_COMMAND");
        }
    });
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
        send(ledger.request(Method::POST, &format!("{EAST}/candidates")).body(vec![b' '; MIB + 1]))
            .refused("TOO_LARGE");
        send(ledger.request(Method::POST, "/v1/commands").body(vec![b' '; 64 * MIB + 1]))
            .refused("TOO_LARGE");
        for (path, most) in [("/fabrics/east/tenants", 8 * MIB), ("/login", 16 << 10)] {
            assert_eq!(
                send(ledger.request(Method::POST, path).body(vec![b' '; most + 1])).status,
                413,
                "{path}"
            );
        }
    });
    assert_grows_less_than(200, &mut ledger, |ledger| {
        let mut chunked = Raw::start(ledger, "POST /v1/commands", "transfer-encoding: chunked");
        let chunk = format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB));
        (0..65).for_each(|_| chunked.send(&chunk));
        assert!(chunked.rest().contains("TOO_LARGE"));
    });
}

#[test]
#[ignore = "it takes minutes and gigabytes"]
fn the_largest_limits_hold() {
    let mut ledger = east("");
    assert_grows_less_than(1024, &mut ledger, |ledger| {
        let holds = vec![r#"{"server":"a"}"#; 1_500_000].join(",");
        let report = r#""type":"sync","fabric":"east","source":"s","sees":["gpusAllocated"]"#;
        let body = format!(r#"{{{report},"tenants":[{{"name":"acme","holds":[{holds}]}}]}}"#);
        let problem =
            send(ledger.request(Method::POST, "/v1/commands").body(body)).refused("INVALID_COMMAND");
        assert!(problem.to_string().contains("1500000"));
    });
    // 4,882 such servers are the most that fit in 5,000,000 devices.
    (0..4882)
        .step_by(200)
        .for_each(|first| _ = ledger.command(dense_fleet(first, 200.min(4882 - first))).ok());
    ledger.command(dense_fleet(4882, 1)).refused("TOO_LARGE");
}
