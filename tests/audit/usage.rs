//! The bill.

use super::*;

const USAGE: &str = "/v1/fabrics/east/usage";

fn fleet(ledger: &Ledger, time: &str, tenants: &[&str]) -> Backdated {
    let mut past = Backdated::begin(&ledger.data(), time);
    let shareable = json!({"name": "g1", "kind": "gpu", "model": "L40S", "resources": {"memoryMiB": 48000}});
    let servers =
        json!([{"name": "hgx-01", "gpus": 8, "model": "H100"}, {"name": "mix-01", "devices": [shareable]}]);
    past.send(json!({"type": "sync", "source": "cmdb", "servers": servers}));
    for tenant in tenants {
        past.send(json!({"type": "createTenant", "tenant": tenant}));
    }
    past
}

#[test]
fn a_deleted_tenants_hours_fall_into_their_months_and_shares_are_fractions() {
    let mut ledger = Ledger::stopped("");
    let mut past = fleet(&ledger, "2024-05-31T23:00:00Z", &["acme", "bolt"]);
    past.send(grant("allocate", "acme", "hgx-01"));
    past.until("2024-06-01T01:00:00Z");
    past.send(release_all("acme"));
    past.send(json!({"type": "deleteTenant", "tenant": "acme"}));
    for _ in 0..4 {
        let want = json!({"devices": [{"resources": {"memoryMiB": 12000}}]});
        past.send(json!({"type": "allocate", "tenant": "bolt", "want": want, "ttlSeconds": 3600}));
    }
    past.serve(&mut ledger);

    let rows = |arguments: &str| ledger.cli(&format!("usage --json {arguments}")).ok().json()["items"].take();
    let acme = json!({"tenant": "acme", "model": "H100", "gpuHours": 8.0, "unhealthyGpuHours": 0.0});
    assert_has(&rows("--month 2024-05"), json!([acme]));
    assert_has(&rows("--month 2024-06"), json!([acme, {"tenant": "bolt", "model": "L40S", "gpuHours": 1.0}]));
    assert_has(
        &rows("--month 2024-06 --tenant bolt --by allocation"),
        json!(vec![json!({"gpuHours": 0.25}); 4]),
    );
    assert_has(&rows("--month 2024-06 --tenant acme --zone Europe/Oslo"), json!([{"gpuHours": 16.0}]));
    assert_has(&rows("--from '2024-06-01 00:45' --to '2024-06-01 01:00'"), json!([{"gpuHours": 2.0}]));
    assert_has(&rows("--month 2999-01"), json!([]));
    let printed = ledger.cli("usage --month 2024-05").ok().says("acme H100 8.000 0.000");
    printed.says("from 2024-05-01 00:00:00 to 2024-06-01 00:00:00, in the time zone UTC");

    let former = rows("--month 2024-05")[0]["tenantId"].take();
    ledger.command(json!({"type": "createTenant", "tenant": "acme"})).ok();
    let own =
        token_for(&ledger, json!({"name": "own", "role": "tenant", "fabric": "east", "tenant": "acme"}));
    assert_has(&rows("--month 2024-05 --tenant acme"), json!([]));
    assert_has(&rows(&format!("--month 2024-05 --tenant {former}")), json!([acme]));
    assert!(own.list(USAGE).is_empty() && own.list(&format!("{USAGE}?groupBy=allocation")).is_empty());
    for other in ["bolt", former.as_str().unwrap()] {
        own.get(&format!("{USAGE}?tenant={other}")).refused("FORBIDDEN");
    }
}

#[test]
fn leaked_and_unhealthy_hours_are_shown_apart() {
    let mut ledger = Ledger::stopped("");
    let mut past = fleet(&ledger, "2024-06-03T10:00:00Z", &["acme"]);
    let report = |slots: &[u16]| {
        let holds =
            slots.iter().map(|slot| json!({"server": "hgx-01", "plane": "infiniband", "gpuIds": [slot]}));
        let tenants = json!([{"name": "acme", "holds": holds.collect::<Value>()}]);
        json!({"type": "sync", "source": "fm", "sees": ["ufmAllocatedPorts"], "tenants": tenants})
    };
    past.send(grant("allocate", "acme", "hgx-01"));
    past.until("2024-06-03T11:30:00Z");
    past.send(json!({"type": "sync", "source": "dcgm", "servers": [{"name": "hgx-01", "healthy": false}]}));
    past.until("2024-06-03T12:00:00Z");
    past.send(release_all("acme"));
    past.until("2024-06-03T13:00:00Z");
    past.send(report(&[1, 2]));
    past.until("2024-06-07T13:00:00Z");
    past.send(report(&[]));
    past.serve(&mut ledger);

    let whole = json!([{"gpuHours": 16.0, "unhealthyGpuHours": 4.0, "leakedGpuHours": 192.0}]);
    assert_has(&ledger.list(USAGE).into(), whole);
    let parts = json!([{"allocation": null, "gpuHours": 0.0, "leakedGpuHours": 192.0}, {"gpuHours": 16.0, "leakedGpuHours": 0.0}]);
    assert_has(&ledger.list(&format!("{USAGE}?groupBy=allocation")).into(), parts);
}

#[test]
fn csv_has_every_row_and_no_formula() {
    let names: Vec<_> = (0..150).map(|number| format!("=HYPERLINK(\"{number}\")")).collect();
    let mut ledger = Ledger::stopped("");
    let mut past =
        fleet(&ledger, "2024-06-01T00:00:00Z", &names.iter().map(String::as_str).collect::<Vec<_>>());
    for name in &names {
        past.send(grant("allocate", name, "hgx-01"));
        past.0.pass(900 * Time::SECOND).unwrap();
        past.send(release_all(name));
    }
    past.serve(&mut ledger);

    let csv = ledger.get(&format!("{USAGE}?format=csv"));
    assert_eq!(csv.headers["content-type"], "text/csv; charset=utf-8");
    let lines: Vec<_> = csv.text.lines().collect();
    assert_eq!(lines[0], "tenant,tenantId,model,gpuHours,unhealthyGpuHours,leakedGpuHours,unusedGpuHours");
    assert_eq!(lines.len(), 1 + names.len());
    assert!(
        lines[1..]
            .iter()
            .all(|line| line.starts_with("\"'=HYPERLINK(\"\"") && line.ends_with(",H100,2,0,0,0"))
    );
    assert_eq!(ledger.cli("usage --month 2024-06 --csv").ok().stdout, csv.text);
}

#[test]
fn a_period_ends_now_at_the_latest_and_a_wrong_one_is_refused() {
    let ledger = Ledger::start();
    ledger.fleet(PLANES, 1, &["acme"]);
    let began = Time::now();
    ledger.command(grant("allocate", "acme", "hgx-01")).ok();
    let hours = ledger.list(&format!("{USAGE}?to=2999-01-01T00:00:00Z"))[0]["gpuHours"].as_f64().unwrap();
    assert!(hours > 0.0 && hours <= 8.0 * Time::now().micros_since(began) as f64 / 3.6e9);

    for query in
        ["from=2024-02-01T00:00:00Z&to=2024-01-01T00:00:00Z", "from=monday", "cursor=x", "format=csv&limit=1"]
    {
        ledger.get(&format!("{USAGE}?{query}")).refused("INVALID_QUERY");
    }
    ledger.cli("usage --tenant acne").exits(1).says("did you mean acme?");
    for arguments in
        ["--month 2024-13", "--from 2024-02-01 --to 2024-01-01", "--zone Mars/Base", "--from soon"]
    {
        ledger.cli(&format!("usage {arguments}")).exits(2);
    }
}
