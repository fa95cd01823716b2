//! Logging in to Fabric Manager, and making it let go.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::fake::{Answer, Fake};
use super::*;

/// A Fabric Manager under `/api/fm`, whose tenant `fm-acme` has the first four ports of two servers.
fn manager(names_ports: bool) -> Fake {
    let held: BTreeSet<(u64, u64)> =
        (1..=2).flat_map(|server| (1..=4).map(move |gpu| (server, gpu))).collect();
    let held = Mutex::new(held);
    Fake::start(move |request| {
        let mut held = held.lock().unwrap();
        let host = |server: u64| {
            let port = |gpu: u64| {
                let tenant = held.contains(&(server, gpu)).then_some("fm-acme");
                json!({"portGuid": format!("0x{server}{gpu}"), "dname": format!("mlx5_{gpu}"), "tenantName": tenant})
            };
            json!({"hostname": format!("hgx-0{server}"), "ports": Value::from_iter((1..=8).map(port))})
        };
        Answer::Json(match request.path.trim_start_matches("/api/fm/fabrics/east") {
            "/api/user/login" if request.body == json!({"username": "me", "password": "hunter2"}) => {
                json!({"data": {"token": "session"}})
            }
            path if !request.path.starts_with("/api/") || path.contains("getAll") => {
                return Answer::Status(404);
            }
            _ if request.header("authorization") != "session" => return Answer::Status(401),
            "/tenants" => {
                json!({"tenants": [{"name": "fm-acme", "gpusAllocated": 0, "ufmAllocatedPorts": held.len()}]})
            }
            "/inventoryPorts" if names_ports => json!({"hosts": [host(1), host(2)]}),
            "/tenants/fm-acme/gpus" => {
                let named = |&(server, gpu): &(u64, u64)| {
                    request.body["serverNames"] == json!([format!("hgx-0{server}")])
                        && request.body["gpuIds"].as_array().unwrap().contains(&gpu.into())
                };
                held.retain(|port| !named(port));
                json!({"success": true})
            }
            _ => return Answer::Status(404),
        })
    })
}

fn ledger() -> Ledger {
    let ledger = Ledger::start();
    ledger.fleet(&["compute", "infiniband"], 2, &[]);
    ledger.command(json!({"type": "createTenant", "tenant": "acme", "aliases": ["fm-acme"]})).ok();
    ledger
}

fn sync(ledger: &Ledger, fake: &Fake, flags: &str) -> Ran {
    let mut command = ledger.cli_command(&format!("sync --from fabric-manager {} {flags}", fake.url));
    run(command.env("GPULEDGER_SOURCE_USER", "me").env("GPULEDGER_SOURCE_PASSWORD", "hunter2"))
}

fn approve(ledger: &Ledger) {
    for finding in open_findings(ledger).as_array().unwrap() {
        let (id, revision) = (&finding["id"], &finding["revision"]);
        ledger
            .command(json!({"type": "resolve", "finding": id, "revision": revision, "action": "reclaim"}))
            .ok();
    }
}

fn assign(ledger: &Ledger, server: &str, gpu_ids: &[u16]) {
    ledger.command(json!({"type": "assign", "tenant": "acme", "servers": [server], "gpuIds": gpu_ids})).ok();
}

fn changes(fake: &Fake) -> Vec<Value> {
    let changes = fake
        .requests()
        .into_iter()
        .filter(|request| request.method != "GET" && !request.path.ends_with("login"));
    changes.map(|request| request.body).collect()
}

#[test]
fn only_what_was_approved_and_not_granted_again_is_reclaimed() {
    let (ledger, fake) = (ledger(), manager(true));
    assign(&ledger, "hgx-01", &[1]);
    sync(&ledger, &fake, "--reclaim").ok();
    assert_has(
        &open_findings(&ledger),
        json!([{"kind": "leak", "tenant": "acme", "ledger": 1, "observed": 8}]),
    );
    approve(&ledger);
    sync(&ledger, &fake, "").ok();
    sync(&ledger, &fake, "--reclaim --dry-run")
        .ok()
        .says("would reclaim infiniband 2,3,4 of fm-acme on hgx-01");
    assert_eq!(changes(&fake), [] as [Value; 0]);

    assign(&ledger, "hgx-02", &[4]);
    sync(&ledger, &fake, "--reclaim").ok().says("1 finding closed");
    assert_eq!(
        changes(&fake),
        [
            json!({"operation": "DELETE", "serverNames": ["hgx-01"], "gpuIds": [2, 3, 4]}),
            json!({"operation": "DELETE", "serverNames": ["hgx-02"], "gpuIds": [1, 2, 3]}),
        ]
    );
    assert_eq!(open_findings(&ledger), json!([]));
}

#[test]
fn a_bare_count_is_never_reclaimed_by_guessing() {
    let (ledger, fake) = (ledger(), manager(false));
    assign(&ledger, "hgx-01", &[1, 2, 3, 4, 5, 6, 7, 8]);
    ledger.command(json!({"type": "release", "tenant": "acme", "all": true})).ok();
    sync(&ledger, &fake, "").ok();
    assert_has(
        &open_findings(&ledger),
        json!([{"observed": 8, "holds": [], "suspects": [{"server": "hgx-01"}]}]),
    );
    approve(&ledger);
    sync(&ledger, &fake, "--reclaim").ok().says("cannot reclaim");
    assert_eq!(changes(&fake), [] as [Value; 0]);
}

#[test]
fn gpus_and_attachments_are_reclaimed_each_by_its_own_route() {
    let ledger = ledger();
    let fake = Fake::start(|request| {
        Answer::Json(match (&*request.method, request.path.trim_start_matches("/fabrics/east")) {
            ("POST", "/login") => json!({"access_token": "session"}),
            _ if request.header("authorization") != "Bearer session" => return Answer::Status(401),
            ("GET", "/tenants") => {
                json!({"tenants": [{"name": "acme", "gpusAllocated": 1, "allotedGpus": "hgx-01"}]})
            }
            ("GET", "/gpuTenantMappings") => {
                json!([{"serverName": "hgx-01", "logicalGpuName": "G2", "tenantName": "acme"}])
            }
            ("GET", "/getAllGpusList/east") => json!(vec![json!({"gpuHostname": "hgx-01", "suId": 3}); 8]),
            ("POST", "/tenants/acme/gpuAllocations") => json!({"status": "success"}),
            ("PATCH", "/tenants/acme") => json!({"status": "error", "message": "a switch is away"}),
            _ => return Answer::Status(404),
        })
    });
    sync(&ledger, &fake, "").ok();
    approve(&ledger);
    sync(&ledger, &fake, "--reclaim")
        .exits(1)
        .says("reclaimed compute 3 of acme on hgx-01")
        .says("a switch is away");
    assert_has(
        &changes(&fake).into(),
        json!([
            {"operation": "DELETE", "suid": {"3": {"hgx-01": {"gpus": ["G2"]}}}},
            {"operation": "DELETE", "servers": [{"serverName": "hgx-01", "shared": true}]},
        ]),
    );
}

#[test]
fn a_port_that_it_has_in_another_slot_is_not_reclaimed() {
    let (ledger, fake) = (ledger(), manager(true));
    let rows: String = (1..=8).map(|gpu| format!("hgx-01,{gpu},0x1{}\n", 9 - gpu)).collect();
    let file = save(&ledger, "ports.csv", format!("server,gpuId,portGuid\n{rows}"));
    ledger.cli(&format!("sync --from csv {file}")).ok();
    assign(&ledger, "hgx-01", &[8]);
    sync(&ledger, &fake, "--no-inventory").ok();
    approve(&ledger);
    sync(&ledger, &fake, "--no-inventory --reclaim").ok().says("other ports in those slots");
    assert_eq!(changes(&fake), [] as [Value; 0]);
}

#[test]
fn the_session_token_is_in_no_error() {
    let fake = Fake::start(|request| {
        Answer::Json(match &*request.path {
            "/login" => json!({"access_token": "s3cret"}),
            _ => {
                json!({"status": "error", "message": format!("expired: {}", request.header("authorization"))})
            }
        })
    });
    sync(&ledger(), &fake, "").exits(1).says("expired: Bearer ***");
}
