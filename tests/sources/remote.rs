//! Syncing from servers that page, fail and hang.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use super::fake::{Answer, Fake, Request};
use super::*;

const SECRET: &str = "hunter2-secret";

fn sync(ledger: &Ledger, arguments: &str) -> Ran {
    let ran =
        run(ledger.cli_command(&format!("sync --from {arguments}")).env("GPULEDGER_SOURCE_TOKEN", SECRET));
    assert!(!format!("{ran:?}").contains(SECRET), "{ran:?}");
    ran
}

fn kubeconfig(ledger: &Ledger, server: &str) -> String {
    super::kubeconfig(ledger, json!({"server": server}), SECRET)
}

/// Each system in good health, in which `acme` or its PKey holds two units of `hgx-01`.
fn healthy(request: &Request) -> Answer {
    let page = |kind: &str, items: Value, next: &str| json!({"kind": kind, "metadata": {"continue": next}, "items": items});
    let train = |name| json!([pod("acme", name, "hgx-01", gpus(1))]);
    let is = |header: &str, scheme: &str| request.header(header) == format!("{scheme}{SECRET}");
    Answer::Json(match &*request.path {
        path if path.starts_with("/slurm/") && !is("x-slurm-user-token", "") => return Answer::Status(401),
        path if path.starts_with("/ufm") && !is("authorization", "Basic ") => return Answer::Status(401),
        path if path.starts_with("/api") && !is("authorization", "Bearer ") => return Answer::Status(401),
        "/api/v1/nodes" => page("NodeList", json!([node("hgx-01", gpus(8))]), ""),
        "/api/v1/pods" if request.query.contains("continue=last") => page("PodList", train("b"), ""),
        "/api/v1/pods" if request.query.contains("continue=empty") => page("PodList", json!([]), "last"),
        "/api/v1/pods" => page("PodList", train("a"), "empty"),
        "/slurm/v0.0.42/nodes" => json!({"nodes": [{"name": "hgx-01", "state": ["MIXED"], "gres": "gpu:8"}]}),
        "/slurm/v0.0.42/jobs" => json!({"jobs": [
            {"job_id": 1, "account": "acme", "job_state": ["RUNNING"], "nodes": "hgx-01", "gres_detail": ["gpu:2(IDX:0-1)"]},
        ]}),
        "/ufmRestV3/resources/pkeys" => {
            json!({"0x7fff": {}, "0x2a": {"guids": [{"guid": "1"}, {"guid": "2"}]}})
        }
        "/ufmRestV3/resources/ports" => {
            let guid = if request.query.contains("page_number=2") { "2" } else { "1" };
            json!({"num_of_pages": 2, "data": [{"guid": guid, "system_name": "hgx-01"}]})
        }
        "/fabrics/east/tenants" => json!({"tenants": [{"name": "acme", "ufmAllocatedPorts": 2}]}),
        "/fabrics/east/inventoryPorts" => json!({"hosts": []}),
        _ => return Answer::Status(404),
    })
}

/// The arguments for each way to reach a system, and a request that comes late in its listing.
fn systems(ledger: &Ledger, url: &str) -> [(String, &'static str); 5] {
    [
        (format!("kubernetes {url}"), "continue=last"),
        (format!("kubernetes --source kubeconfig --kubeconfig {}", kubeconfig(ledger, url)), "continue=last"),
        (format!("slurm {url}"), "jobs"),
        (format!("ufm {url}"), "page_number=2"),
        (format!("fabric-manager {url}"), "inventoryPorts"),
    ]
}

fn one_server() -> Ledger {
    let ledger = Ledger::start();
    ledger.fleet(&["compute", "infiniband"], 1, &[]);
    ledger
}

#[test]
fn every_page_is_read_and_nothing_is_written() {
    let (ledger, fake) = (one_server(), Fake::start(healthy));
    for (arguments, _) in systems(&ledger, &fake.url) {
        sync(&ledger, &arguments).ok();
    }
    assert_has(&open_findings(&ledger), json!(vec![json!({"kind": "leak", "observed": 2}); 5]));
    assert!(fake.requests().iter().all(|request| request.method == "GET"));
}

#[test]
fn a_read_that_fails_late_sends_nothing() {
    type Fault = fn(Value) -> Answer;
    let faults: [Fault; 5] =
        [|_| Answer::Status(500), |_| Answer::Status(302), Answer::Cut, Answer::Stall, |_| Answer::Hang];
    let ledger = one_server();
    let plan = Arc::new(Mutex::new(("", faults[0])));
    let shared = plan.clone();
    let fake = Fake::start(move |request| match (healthy(request), *shared.lock().unwrap()) {
        (Answer::Json(body), (late, fault))
            if request.path.ends_with(late) || request.query.contains(late) =>
        {
            fault(body)
        }
        (answer, _) => answer,
    });
    let before = ledger.views();
    for (arguments, late) in systems(&ledger, &fake.url) {
        for fault in faults {
            *plan.lock().unwrap() = (late, fault);
            sync(&ledger, &format!("{arguments} --timeout 500ms")).exits(1).says("nothing was sent");
        }
    }
    assert_eq!(ledger.views(), before);
}

#[test]
fn an_expired_listing_starts_again_without_its_pages() {
    let (ledger, listings) = (one_server(), AtomicUsize::new(0));
    let fake = Fake::start(move |request| match &*request.path {
        "/api/v1/pods" if request.query.contains("continue=expired") => Answer::Status(410),
        "/api/v1/pods" if listings.fetch_add(1, SeqCst) == 0 => {
            let items = [pod("gone", "old", "hgx-01", gpus(4))];
            Answer::Json(json!({"kind": "PodList", "metadata": {"continue": "expired"}, "items": items}))
        }
        _ => healthy(request),
    });
    sync(&ledger, &format!("kubernetes --kubeconfig {}", kubeconfig(&ledger, &fake.url))).ok();
    assert_has(&open_findings(&ledger), json!([{"tenant": "acme", "observed": 2}]));
}

#[test]
fn pages_that_go_round_in_a_circle_are_refused() {
    let fake = Fake::start(|_| {
        Answer::Json(json!({"kind": "NodeList", "metadata": {"continue": "again"}, "items": []}))
    });
    sync(&one_server(), &format!("kubernetes {}", fake.url)).exits(1).says("its pages never end");
}

#[test]
fn a_broken_kubeconfig_is_not_quoted() {
    let ledger = one_server();
    let file =
        save(&ledger, "kubeconfig", format!("users:\n- name: a\n  user: {{token: {SECRET}, exec: ]\n"));
    sync(&ledger, &format!("kubernetes --kubeconfig {file}")).exits(1).says("the kubeconfig cannot be used");
}

#[test]
fn tls_is_verified_before_a_credential_is_sent() {
    let ledger = one_server();
    let ((fake, certificate), (_, another)) = (Fake::start_tls(healthy), Fake::start_tls(healthy));
    for (arguments, _) in systems(&ledger, &fake.url) {
        sync(&ledger, &arguments).exits(1);
        sync(&ledger, &format!("{arguments} --source-ca {}", save(&ledger, "ca.pem", &another)))
            .exits(1)
            .says("certificate");
    }
    assert!(fake.requests().is_empty());
    for (arguments, _) in systems(&ledger, &fake.url) {
        sync(&ledger, &format!("{arguments} --source-ca {}", save(&ledger, "ca.pem", &certificate))).ok();
    }
}

#[test]
fn a_watch_outlasts_its_source_its_token_and_its_ledger() {
    let mut ledger = one_server();
    let answer = Arc::new(Mutex::new(Answer::Status(503)));
    let shared = answer.clone();
    let fake = Fake::start(move |request| match &*request.path {
        _ if request.header("authorization") != format!("Bearer {SECRET}") => Answer::Status(401),
        "/fabrics/east/tenants" => shared.lock().unwrap().clone(),
        _ => Answer::Status(404),
    });
    let show = |ports: u32| {
        *answer.lock().unwrap() =
            Answer::Json(json!({"tenants": [{"name": "acme", "ufmAllocatedPorts": ports}]}))
    };
    let shown = |ledger: &Ledger, ports: u32| {
        let leaks = || ledger.list("/v1/fabrics/east/findings?kind=leak").into();
        wait_until("the report arrives", || has(&leaks(), &json!([{"observed": ports}])));
    };
    let mut command = ledger
        .cli_command(&format!("sync -f east --from fabric-manager {} --watch 1s --retry-for 0s", fake.url));
    let mut watch =
        Process::spawn(command.env("GPULEDGER_SOURCE_TOKEN_FILE", save(&ledger, "token", "expired\n")));

    watch.wait_for_output("401");
    save(&ledger, "token", format!("{SECRET}\n"));
    watch.wait_for_output("503");
    show(8);
    shown(&ledger, 8);
    assert_has(
        &ledger.list("/v1/fabrics/east/sources")[1],
        json!({"name": "fabric-manager", "intervalSeconds": 1}),
    );

    ledger.kill();
    watch.wait_for_output("no answer from the ledger");
    show(4);
    ledger.restart();
    shown(&ledger, 4);
    assert!(watch.status().is_none() && !(watch.stdout() + &watch.stderr()).contains(SECRET));
}
