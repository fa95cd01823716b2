//! Who held it then, who changed that, and why.

use super::*;

fn inventory(server: &str, gpus: &[Option<&str>]) -> Value {
    let gpu = |(slot, uuid): (usize, &Option<&str>)| json!({"kind": "gpu", "name": format!("g{slot}"), "gpuId": slot + 1, "uuid": uuid});
    let devices: Value = gpus.iter().enumerate().map(gpu).collect();
    json!({"type": "sync", "source": "cmdb", "servers": [{"name": server, "aliases": [format!("{server}.prod")], "devices": devices}]})
}

fn allocate(tenant: &str, server: &str, slot: u16, reason: &str) -> Value {
    json!({"type": "allocate", "tenant": tenant, "servers": [server], "gpuIds": [slot], "reason": reason})
}

fn history(api: &Api, arguments: &str) -> Vec<Value> {
    serde_json::from_value(api.cli(&format!("history --json {arguments}")).ok().json()["items"].take())
        .unwrap()
}

fn reasons(events: Vec<Value>) -> Value {
    events.into_iter().map(|mut event| event["reason"].take()).filter(Value::is_string).collect()
}

#[test]
fn last_tuesday_at_three_twelve() {
    let mut ledger = Ledger::stopped("");
    let mut past = Backdated::begin(&ledger.data(), "2024-06-03T09:00:00Z");
    past.send(inventory("s1", &[Some("GPU-a"), Some("GPU-b")]));
    past.send(json!({"type": "createTenant", "tenant": "acme"}));
    past.send(json!({"type": "createTenant", "tenant": "bolt"}));
    past.until("2024-06-04T03:00:00Z");
    past.send(allocate("acme", "s1", 1, "training"));
    past.until("2024-06-04T04:00:00Z");
    past.send(release_all("acme"));
    past.send(allocate("bolt", "s1", 1, "inference"));
    past.serve(&mut ledger);

    ledger.cli("devices --uuid GPU-a --at '2024-06-04 03:12'").ok().says("held healthy acme");
    let last = ledger.cli("history --uuid GPU-a --to '2024-06-04 03:12' --last 1").ok().says("UTC");
    assert_eq!(
        last.says("2024-06-04T03:00:00Z east allocated acme admin").says("training").stdout.lines().count(),
        2
    );
    ledger.cli("history").exits(2);
    ledger.cli("history --uuid GPU-z").ok().says("no events");
    ledger.cli("tenants --at 2024").exits(1).says("there is no seq 2024 yet");

    let diff = ledger.cli("diff '2024-06-04 03:12'").ok().says("devices s1/g0 changed tenant: acme -> bolt");
    diff.says("counters.gpusAllocated: 1 -> 0").says("removed holds: s1:1 compute,infiniband, tenant: acme");
    let change = json!({"list": "devices", "name": "s1/g0", "before": {"state": "free"}, "after": {"state": "held", "tenant": "acme"}});
    assert_eq!(
        ledger.cli("diff 2024-06-04 '2024-06-04 03:12' --only devices --json").ok().json()["items"],
        json!([change])
    );
    ledger.cli("diff 0 --only tenants").ok().says("2 changes").says("tenants bolt added");
    ledger.cli("diff '1h ago'").ok().says("0 changes");

    let replayed = ledger.cli("replay --at '2024-06-04 03:12' --json").ok().json();
    assert_eq!(
        replayed["fabrics"][0]["ports"],
        json!(ledger.list("/v1/fabrics/east/ports?at=2024-06-04T03:12:00Z"))
    );
    ledger.stop();
    assert_eq!(
        offline("replay --data {} --at '2024-06-04 03:12' --json", &[&ledger.data()]).ok().json(),
        replayed
    );
    offline("replay --data {}", &[&ledger.data()]).ok().says("held healthy bolt");
}

#[test]
fn a_gpus_history_starts_before_its_uuid_was_known_and_follows_it() {
    let ledger = Ledger::start();
    ledger.fleet(PLANES, 0, &["acme"]);
    for command in [
        inventory("s1", &[None, None]),
        allocate("acme", "s1", 1, "a, unnamed"),
        allocate("acme", "s1", 2, "b, unnamed"),
        release_all("acme"),
        inventory("s1", &[Some("GPU-a"), Some("GPU-b")]),
        inventory("s1", &[Some("GPU-b"), Some("GPU-a")]),
        allocate("acme", "s1", 1, "b, shifted"),
        inventory("s1", &[Some("GPU-b"), Some("GPU-c")]),
        allocate("acme", "s1", 2, "c, in the slot of a"),
        inventory("s2", &[Some("GPU-a")]),
        json!({"type": "quarantine", "server": "s1", "reason": "all of s1"}),
        allocate("acme", "s2", 1, "a, moved"),
    ] {
        ledger.command(command).ok();
    }
    assert_eq!(reasons(history(&ledger, "--uuid GPU-a")), json!(["a, unnamed", "a, moved"]));
    assert_eq!(reasons(history(&ledger, "--uuid GPU-b")), json!(["b, unnamed", "b, shifted", "all of s1"]));
    assert_eq!(reasons(history(&ledger, "--uuid GPU-c")), json!(["c, in the slot of a", "all of s1"]));
    assert_eq!(reasons(history(&ledger, "--server s2.prod")), json!(["a, moved"]));

    let mut follower =
        Process::spawn(&mut ledger.cli_command("events --follow --uuid GPU-d --limit 2 --json"));
    follower.wait_for_output("following");
    for command in [
        inventory("s3", &[Some("GPU-e"), Some("GPU-d")]),
        allocate("acme", "s3", 1, "e"),
        allocate("acme", "s3", 2, "d"),
    ] {
        ledger.command(command).ok();
    }
    follower.finish().ok().says("serverAdded").says(r#""reason":"d""#);
}

#[test]
fn a_deleted_tenant_keeps_its_history_and_a_namesake_does_not_inherit_it() {
    let ledger = Ledger::start();
    ledger.fleet(&["compute"], 1, &["acme", "bolt"]);
    let former = ledger.get("/v1/fabrics/east/tenants/acme").ok()["id"].take();
    ledger.command(json!([grant("allocate", "acme", "hgx-01"), release_all("acme"), {"type": "deleteTenant", "tenant": "acme"}])).ok();
    let life = json!(["tenantCreated", "allocated", "released", "tenantDeleted"]);
    assert_eq!(column(&history(&ledger, "--tenant acme"), "type"), life);

    ledger.command(json!({"type": "createTenant", "tenant": "acme"})).ok();
    assert_eq!(column(&history(&ledger, "--tenant acme"), "type"), json!(["tenantCreated"]));
    assert_eq!(column(&history(&ledger, &format!("--tenant {former}")), "type"), life);
    let own =
        token_for(&ledger, json!({"name": "own", "role": "tenant", "fabric": "east", "tenant": "acme"}));
    assert_eq!(own.list("/v1/events"), history(&ledger, "--tenant acme"));
    for other in [format!("--tenant {former}"), "--tenant bolt".into(), "--server hgx-01".into()] {
        assert!(history(&own, &other).is_empty(), "{other}");
    }
}

#[test]
fn a_fleet_that_came_in_one_command_has_a_history_for_each_server() {
    let mut ledger = Ledger::start();
    ledger.fleet(PLANES, 600, &["acme"]);
    let churn = [grant("assign", "acme", "hgx-07"), release_all("acme")];
    ledger.command(churn.into_iter().cycle().take(3000).collect()).ok();
    let all = ledger.list("/v1/events");
    let own: Vec<_> =
        all.iter().filter(|event| event.to_string().contains(r#""server":"hgx-07""#)).cloned().collect();
    assert_eq!(own.len(), 3001);
    ledger.restart();
    assert!(ledger.list("/v1/events?server=hgx-07") == own && history(&ledger, "--server hgx-07") == own);

    let first = ledger.get("/v1/events?order=newest&limit=2").ok();
    let second = ledger
        .get(&format!("/v1/events?order=newest&limit=1&cursor={}", first["next"].as_str().unwrap()))
        .ok();
    assert_eq!(
        [&first["items"][0], &first["items"][1], &second["items"][0]],
        [1, 2, 3].map(|back| &all[all.len() - back])
    );
}

#[test]
fn a_name_that_is_used_again_brings_no_history_along() {
    let ledger = Ledger::start();
    ledger.fleet(&["compute"], 2, &["acme"]);
    let list =
        |server: Value| ledger.command(json!({"type": "sync", "source": "cmdb", "servers": [server]})).ok();
    list(json!({"name": "hgx-02", "aliases": ["spare"]}));
    ledger.command(json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-01", "hgx-02"]})).ok();
    ledger.command(json!({"type": "retire", "servers": ["hgx-01"], "force": true})).ok();
    list(json!({"name": "hgx-01", "devices": [{"name": "gpu1", "gpuId": 1, "uuid": "GPU-new"}]}));
    list(json!({"name": "hgx-02", "aliases": []}));
    list(json!({"name": "spare", "gpus": 1}));
    for filter in ["uuid=GPU-new", "server=spare"] {
        assert_has(
            &ledger.get(&format!("/v1/events?{filter}")).ok()["items"],
            json!([{"type": "serverAdded"}]),
        );
    }
}
