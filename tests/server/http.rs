//! What HTTP adds to the rules: replies, ids, paging, bad input, start and stop.

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn a_batch_is_answered_in_order_and_each_command_on_its_own() {
    let ledger = east("");
    let batch =
        json!([assign("acme", "hgx-01"), assign("bolt", "hgx-01"), {"type": "nope"}, 7, release("acme")]);
    let expected = json!([
        {"outcome": "applied"},
        {"code": "GPU_ALREADY_ALLOCATED", "status": 409},
        {"code": "INVALID_COMMAND"},
        {"code": "INVALID_COMMAND"},
        {"outcome": "applied"},
    ]);
    assert_has(&ledger.command(batch).ok(), expected);
}

#[test]
fn an_idempotency_key_is_the_commands_id() {
    let ledger = east("");
    let keyed = |key, body: Value| {
        send(ledger.request(Method::POST, "/v1/commands").header("Idempotency-Key", key).json(&body))
    };
    let first = keyed("k", assign("acme", "hgx-01")).ok();
    let again = ledger.command(with(assign("acme", "hgx-01"), "id", "k")).ok();
    assert_has(&again, json!({"replayed": true, "allocation": first["allocation"]}));
    keyed("k", assign("acme", "hgx-02")).refused("ID_REUSED");
    keyed("k", with(release("acme"), "id", "other")).refused("INVALID_COMMAND");

    let batch = || json!([release("acme"), with(assign("bolt", "hgx-01"), "id", "own")]);
    assert_has(&keyed("b", batch()).ok(), json!([{"id": "b:0", "replayed": false}, {"id": "own"}]));
    assert_has(&keyed("b", batch()).ok(), json!([{"replayed": true}, {"replayed": true}]));
}

#[test]
fn a_bad_body_is_refused_by_its_field_and_changes_nothing() {
    let ledger = east("");
    let before = last_seq(&ledger);
    let assign =
        |fields| format!(r#"{{"type":"assign","fabric":"east","tenant":"acme",{fields}}}"#).into_bytes();
    for (body, status, says) in [
        (b"".to_vec(), 400, "broken JSON"),
        (b"{\"type\":".to_vec(), 400, "broken JSON"),
        (b"\xff\xfe".to_vec(), 400, "UTF-8"),
        (b"[]".to_vec(), 400, "empty"),
        (assign(r#""servers":["hgx-01"],"gpus":[1]"#), 400, "unknown field `gpus`"),
        (assign(r#""servers":[]"#), 400, "servers"),
        (assign(r#""servers":["hgx-01"],"gpuIds":[-1]"#), 400, "gpuIds[0]"),
        (assign(r#""servers":["hgx-1"]"#), 404, "hgx-01"),
    ] {
        let response = send(ledger.request(Method::POST, "/v1/commands").body(body));
        assert_eq!(response.headers["content-type"], "application/problem+json");
        assert_has(&response.json, json!({"outcome": "refused", "status": status}));
        assert!(response.json["detail"].as_str().unwrap().contains(says), "{}", response.text);
    }
    assert_eq!(last_seq(&ledger), before);
}

#[test]
fn a_bad_read_is_a_problem_that_names_the_cause() {
    let ledger = east("");
    for (path, code, says) in [
        ("/v1/fabrics/east/ports?tennant=acme", "INVALID_QUERY", "tennant"),
        ("/v1/fabrics/east/tenants?server=hgx-01", "INVALID_QUERY", "takes minSeq"),
        ("/v1/fabrics/east/ports?plane=ethernet", "INVALID_QUERY", "plane"),
        ("/v1/fabrics/east/ports?state=gone", "INVALID_QUERY", "state"),
        ("/v1/fabrics/east/ports?limit=0", "INVALID_QUERY", "limit"),
        ("/v1/fabrics/east/ports?limit=1&limit=2", "INVALID_QUERY", "limit"),
        ("/v1/fabrics/east/ports?at=yesterday", "INVALID_QUERY", "at"),
        ("/v1/fabrics/east/allocations/7", "INVALID_QUERY", "UUID"),
        ("/v1/fabrics/east/tenants/%ff", "INVALID_QUERY", "UTF-8"),
        ("/v1/events?cursor=7", "INVALID_QUERY", "cursor"),
        ("/v1/fabrics/west/ports", "FABRIC_NOT_FOUND", "west"),
        ("/v1/fabrics/east/tenants/acne", "TENANT_NOT_FOUND", "acme"),
        ("/v1/fabric", "NOT_FOUND", "/openapi.json"),
        ("/v1/commands", "METHOD_NOT_ALLOWED", "GET"),
    ] {
        let problem = ledger.get(path).refused(code);
        assert!(problem["detail"].as_str().unwrap().contains(says), "{path}: {problem}");
    }
    assert_eq!(ledger.get("/v1/commands").headers["allow"], "POST");
    ledger.post("/v1/commands?dryRun=true", &assign("acme", "hgx-01")).refused("INVALID_QUERY");
    ledger.post(&format!("{EAST}/candidates"), &json!({"gpu": 1})).refused("INVALID_COMMAND");
}

#[test]
fn small_pages_add_up_to_the_whole_list() {
    let ledger = east("");
    ledger
        .command(json!([assign("acme", "hgx-01"), assign("bolt", "hgx-02"), assign("bolt", "hgx-03")]))
        .ok();
    for name in ["a", "b", "c"] {
        token(&ledger, json!({"name": name, "role": "reader"}));
    }
    let of_fabric =
        ["tenants", "servers", "devices", "ports", "allocations"].map(|list| format!("{EAST}/{list}"));
    for path in of_fabric.iter().map(String::as_str).chain(["/v1/events", "/v1/tokens"]) {
        let (mut items, mut cursor) = (Vec::new(), None::<String>);
        loop {
            let paging = [("limit", Some("1")), ("cursor", cursor.as_deref())];
            let page = send(ledger.request(Method::GET, path).query(&paging)).ok();
            items.extend(page["items"].as_array().unwrap().iter().cloned());
            cursor = page["next"].as_str().map(str::to_owned);
            if cursor.is_none() {
                break;
            }
        }
        assert!(items.len() > 1, "{path}");
        assert_eq!(items, ledger.list(path), "{path}");
    }
}

#[test]
fn a_name_with_odd_characters_survives_the_path_and_the_query() {
    let ledger = east("");
    ledger
        .command(json!([{"type": "createTenant", "tenant": "r&d 100%é"}, assign("r&d 100%é", "hgx-01")]))
        .ok();
    assert_eq!(ledger.get(&format!("{EAST}/tenants/r&d%20100%25%C3%A9")).ok()["name"], "r&d 100%é");
    assert_eq!(ledger.list(&format!("{EAST}/ports?tenant=r%26d+100%25%C3%A9")).len(), 8);
}

#[test]
fn a_read_waits_for_min_seq_and_can_look_back() {
    let ledger = east("");
    let before = last_seq(&ledger);
    let ports = |query: String| {
        ledger.get(&format!("{EAST}/tenants/acme?{query}")).ok()["counters"]["ufmAllocatedPorts"].clone()
    };
    let waiting =
        Raw::start(&ledger, &format!("GET {EAST}/tenants/acme?minSeq={}", before + 1), "connection: close");
    let allocation = ledger.command(assign("acme", "hgx-01")).ok()["allocation"].clone();
    assert!(waiting.rest().contains(r#""ufmAllocatedPorts":8"#));
    assert_eq!(ports(format!("at={before}")), 0);
    ledger.get(&format!("{EAST}?minSeq=1&epoch=0123456789abcdef")).refused("OUTDATED");

    let path = format!("{EAST}/allocations/{}", allocation.as_str().unwrap());
    assert!(ledger.get(&path).ok()["endedAt"].is_null());
    ledger.command(release("acme")).ok();
    let ended = ledger.get(&path).ok();
    assert_has(&ended, json!({"tenant": "acme", "holds": [{"server": "hgx-01"}]}));
    assert!(ended["endedAt"].is_string());
}

#[test]
fn the_openapi_document_needs_no_token() {
    let document = Ledger::start().with_token("").get("/openapi.json").ok();
    assert_has(
        &document,
        json!({"openapi": "3.1.0", "paths": {"/v1/commands": {"post": {"operationId": "submit"}}}}),
    );
}

#[test]
fn with_default_settings_clients_find_the_ledger_and_its_kept_token() {
    let home = tempfile::tempdir().unwrap();
    let at_home = |arguments| {
        let mut command = gpuledger(arguments);
        command.env("XDG_DATA_HOME", home.path());
        command
    };
    let file = home.path().join("gpuledger/admin.token");
    let tokens = [(); 2].map(|()| {
        let mut server = Process::spawn(&mut at_home("serve --listen 127.0.0.1:0 --log debug"));
        server.wait_for_output("is listening on");
        assert_has(
            &run(&mut at_home("whoami --json")).ok().json(),
            json!({"name": "admin", "role": "admin"}),
        );
        server.signal("TERM");
        let (log, token) = (server.finish().ok().stderr, std::fs::read_to_string(&file).unwrap());
        assert!(log.contains("GET /v1/whoami") && !log.contains(token.trim()), "{log}");
        token
    });
    assert_eq!(tokens[0], tokens[1]);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!file.with_file_name("url").exists());
}

#[test]
fn a_start_that_cannot_work_says_why() {
    let ledger = Ledger::start();
    run(Ledger::stopped("").serve_command().env("GPULEDGER_ADMIN_TOKEN", ""))
        .exits(1)
        .says("must hold a token");
    run(&mut ledger.serve_command()).exits(1).says("cannot listen on");
    run(gpuledger("serve --listen 127.0.0.1:0 --data").arg(ledger.data())).exits(1);
    assert_eq!(std::fs::read_to_string(ledger.data().join("url")).unwrap().trim(), ledger.url);
}

#[test]
fn a_stop_answers_the_request_in_flight_and_ends_streams() {
    let mut ledger = east("--log-format json");
    let stream = Followed::open(Followed::request(&ledger, &format!("after={}", last_seq(&ledger))));
    let body = assign("acme", "hgx-01").to_string();
    let headers = format!("content-length: {}\r\nexpect: 100-continue", body.len());
    let mut slow = Raw::start(&ledger, "POST /v1/commands", &headers);
    slow.0.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    ledger.process().signal("TERM");
    assert_eq!(stream.count(), 0);
    slow.send(body);
    assert!(slow.rest().contains(r#""outcome":"applied""#));
    assert!(ledger.process().wait().success());
    for line in ledger.process().stderr().lines() {
        assert_has(&serde_json::from_str(line).unwrap(), json!({"level": "INFO"}));
    }
    ledger.restart();
    assert_eq!(ledger.list(&format!("{EAST}/ports?tenant=acme")).len(), 8);
}
