//! Who may do what.

use gpuledger_server::{Access, Route};

use super::*;

const ROLES: [&str; 5] = ["admin", "operator", "source", "reader", "tenant"];

/// The roles that may call a route, or None if it needs no token. This is written apart from the table of
/// routes, so that opening one takes two deliberate changes.
fn allowed(Route { method, path, .. }: &Route) -> Option<&'static [&'static str]> {
    Some(match (method.as_str(), path.as_str()) {
        ("GET", "/healthz" | "/readyz" | "/openapi.json" | "/" | "/console/{*file}") => return None,
        ("POST", "/v1/commands") | ("GET", "/v1/whoami") => &ROLES,
        ("GET", "/metrics" | "/v1/cluster" | "/v1/verify" | "/v1/replay") => &["admin", "operator", "reader"],
        (_, "/v1/tokens" | "/v1/tokens/{name}" | "/v1/export" | "/v1/backup") => &["admin"],
        ("GET", "/v1/events") | ("POST", "/v1/fabrics/{fabric}/candidates") => READERS,
        ("GET", path) if path.starts_with("/v1/fabrics") => READERS,
        // The Fabric API. The domain decides on a call's command, once its body says which.
        ("POST", "/login" | "/refresh" | "/api/auth/logout") => return None,
        ("POST", "/api/user/login" | "/api/user/refresh" | "/api/user/logout") => return None,
        ("DELETE", path) if path.ends_with("/tenants/{tenant}") => &["admin", "operator"],
        (_, path) if path.ends_with("/available_servers") || path.ends_with("/inventorySync") => {
            &["admin", "operator", "reader"]
        }
        (_, path) if FABRIC_API.iter().any(|start| path.starts_with(start)) => READERS,
        _ => panic!("say in this function who may call {method} {path}"),
    })
}
const FABRIC_API: [&str; 4] = ["/api/fm/", "/fabrics", "/operations/", "/getAllGpusList/"];
const READERS: &[&str] = &["admin", "operator", "reader", "tenant"];

fn as_role(admin: &Api, role: &str) -> Api {
    let scope = if role == "tenant" { json!({"fabric": "east", "tenant": "acme"}) } else { json!({}) };
    token(admin, with(with(scope, "name", format!("a-{role}")), "role", role))
}

/// The route's path, aimed at the fabric `east` and at `tenant`.
fn aimed(route: &Route, tenant: &str, id: &str) -> String {
    let part = |part| match part {
        "{fabric}" => "east",
        "{tenant}" => tenant,
        "{server}" => "hgx-01",
        _ if part.starts_with('{') => id,
        _ => part,
    };
    route.path.split('/').map(part).collect::<Vec<_>>().join("/")
}

const NO_ID: &str = "00000000-0000-8000-8000-000000000000";

#[test]
fn each_route_admits_exactly_its_roles() {
    let ledger = east("");
    // Without a hold, the route that deletes a tenant would take its token too.
    ledger.command(assign("acme", "hgx-01")).ok();
    // With a hold, acme and its token outlive the routes that delete a tenant.
    ledger.command(json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-02"], "gpuIds": [1]})).ok();
    let callers = ROLES.map(|role| (role, as_role(&ledger, role)));
    let revoked = token(&ledger, json!({"name": "gone", "role": "admin"}));
    send(ledger.request(Method::DELETE, "/v1/tokens/gone")).ok();
    for route in gpuledger_server::routes() {
        let (method, path) = (&route.method, aimed(&route, "acme", NO_ID));
        let Some(roles) = allowed(&route) else {
            assert_eq!(route.access, Access::Public, "{method} {path}");
            continue;
        };
        let status = |request: RequestBuilder| request.send().unwrap().status().as_u16();
        assert_eq!(
            status(ledger.http.request(method.clone(), format!("{}{path}", ledger.url))),
            401,
            "{path}"
        );
        for stranger in [&ledger.with_token("guess"), &revoked] {
            assert_eq!(status(stranger.request(method.clone(), &path)), 401, "{method} {path}");
        }
        for (role, caller) in &callers {
            let status = status(caller.request(method.clone(), &path));
            assert_eq!(
                !matches!(status, 401 | 403),
                roles.contains(role),
                "{role}: {method} {path}: {status}"
            );
        }
    }
}

#[test]
fn each_command_admits_exactly_its_roles() {
    let ledger = east("");
    let examples: Vec<Value> = serde_json::from_str(include_str!("../../schema/examples.json")).unwrap();
    let inventory = json!({"type": "sync", "source": "s", "sees": ["gpusAllocated"], "tenants": []});
    let takeovers = ["adopt", "follow"].map(|mode| with(inventory.clone(), "mode", mode));
    for role in ROLES {
        let caller = as_role(&ledger, role);
        for command in examples.iter().chain(&takeovers) {
            let kind = command["type"].as_str().unwrap();
            let permitted = match role {
                "admin" | "operator" => true,
                "source" => kind == "sync" && command["mode"].is_null(),
                "tenant" => ["allocate", "assign", "renew", "release"].contains(&kind),
                _ => false,
            };
            let answer = caller.command(with(command.clone(), "dryRun", true));
            assert_eq!(answer.status != 403, permitted, "{role}: {command}: {}", answer.text);
        }
    }
}

#[test]
fn a_token_of_one_fabric_reaches_no_other() {
    let ledger = east("");
    ledger.command(json!({"type": "createFabric", "fabric": "west", "planes": ["compute"]})).ok();
    let west = token(&ledger, json!({"name": "w", "role": "operator", "fabric": "west"}));
    west.command(release("acme")).refused("FORBIDDEN");
    west.get("/v1/events?fabric=east").refused("FORBIDDEN");
    for route in gpuledger_server::routes().iter().filter(|route| route.access != Access::Public) {
        let answer = send(west.request(route.method.clone(), &aimed(route, "acme", NO_ID)));
        if route.path.starts_with("/v1/fabrics/{fabric}") {
            answer.refused("FORBIDDEN");
        } else {
            assert!(answer.status >= 400 || !answer.text.contains("east"), "{}: {}", route.path, answer.text);
        }
    }
}

/// The tenant `rival` holds, shares, leaks and conflicts all around acme. Gives the ids that are its own.
fn crowd_acme(ledger: &Api) -> Vec<String> {
    let gpu = json!({"name": "g", "kind": "gpu", "uuid": "GPU-1", "resources": {"memoryMiB": 100}});
    let share =
        |tenant| json!({"type": "allocate", "tenant": tenant, "want": {"resources": {"memoryMiB": 40}}});
    let gpus =
        |tenant, ids| json!({"type": "allocate", "tenant": tenant, "servers": ["hgx-01"], "gpuIds": ids});
    let seen = |name, server, ids| json!({"name": name, "holds": [{"server": server, "plane": "infiniband", "gpuIds": ids, "ref": format!("pod/{name}")}]});
    let batch = json!([
        {"type": "createTenant", "tenant": "rival", "description": "rival's secret"},
        {"type": "sync", "source": "cmdb", "servers": [{"name": "shared", "devices": [gpu]}]},
        share("rival"), share("acme"), gpus("rival", [1, 2]), gpus("acme", [3, 4]),
        {"type": "allocate", "id": "same-id", "tenant": "rival", "servers": ["hgx-02"], "labels": {"of": "rival"}},
        assign("rival", "hgx-03"),
        {"type": "release", "tenant": "rival", "servers": ["hgx-03"]},
    ]);
    let mut report = json!({"type": "sync", "source": "ufm", "sees": ["ufmAllocatedPorts"], "tenants": [
        seen("acme", "hgx-01", json!([1])),
        seen("rival", "hgx-01", json!([3])),
    ]});
    report["tenants"][1]["holds"]
        .as_array_mut()
        .unwrap()
        .push(json!({"server": "hgx-03", "plane": "infiniband", "gpuIds": [1]}));
    let answers = ledger.command(batch).ok();
    assert!(answers.as_array().unwrap().iter().all(|answer| answer["outcome"] == "applied"), "{answers:#}");
    ledger.command(report).ok();
    assert_eq!(ledger.list(&format!("{EAST}/findings?kind=conflict&state=open")).len(), 2);

    let own = ["findings?tenant=rival&state=open", "allocations?tenant=rival"]
        .map(|list| ledger.list(&format!("{EAST}/{list}")));
    let ids = own.iter().flatten().map(|item| item["id"].clone());
    let ids = ids.chain([
        answers[7]["allocation"].clone(),
        ledger.get(&format!("{EAST}/tenants/rival")).ok()["id"].clone(),
    ]);
    ids.map(|id| id.as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_tenant_learns_nothing_of_another() {
    let ledger = east("");
    let acme = as_role(&ledger, "tenant");
    let ids = crowd_acme(&ledger);
    let secrets: Vec<&str> = ids.iter().map(String::as_str).chain(["rival"]).collect();
    // A refusal may repeat what the caller itself said.
    let check = |asked: &str, answer: Response| {
        for secret in secrets.iter().filter(|&secret| answer.status < 400 || !asked.contains(secret)) {
            assert!(!answer.text.contains(secret), "{asked} shows {secret}: {}", answer.text);
        }
    };

    let at = format!("at={}", last_seq(&ledger));
    let period = "from=2000-01-01T00:00:00Z&to=2100-01-01T00:00:00Z";
    let queries = [
        "",
        "tenant=rival",
        "server=hgx-01",
        "server=hgx-03",
        "uuid=GPU-1",
        "state=held",
        "state=withheld",
        &at,
        period,
    ];
    for route in gpuledger_server::routes().iter().filter(|route| route.access != Access::Public) {
        let mut paths = std::collections::BTreeSet::new();
        for tenant in ["acme", "rival", "rivel"] {
            paths.extend(ids.iter().map(|id| aimed(route, tenant, id)));
        }
        for target in paths.iter().flat_map(|path| queries.map(|query| format!("{path}?{query}"))) {
            check(&target, send(acme.request(route.method.clone(), &target).json(&json!({"gpus": 1}))));
        }
    }
    for server in ["hgx-02", "hgx-03", "shared"] {
        check("", acme.get(&format!("{EAST}/servers/{server}")));
    }
    let [known, unknown] =
        ["rival", "nobody"].map(|name| acme.get(&format!("{EAST}/tenants/{name}")).text.replace(name, ""));
    assert_eq!(known, unknown, "a refusal tells which tenants exist");

    for command in [
        assign("acme", "hgx-01"),
        assign("acme", "hgx-03"),
        assign("rivel", "hgx-04"),
        json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-02"]}),
        json!({"type": "allocate", "tenant": "acme", "servers": ["hgx-02"], "shared": true}),
        json!({"type": "allocate", "tenant": "acme", "servers": ["shared"]}),
        json!({"type": "allocate", "tenant": "acme", "want": {"gpus": 8, "serverCount": 4}}),
        json!({"type": "release", "tenant": "acme", "allocation": ids[ids.len() - 3]}),
        json!({"type": "renew", "tenant": "acme", "allocation": ids[ids.len() - 3], "ttlSeconds": 9}),
        with(release("acme"), "dryRun", true),
    ] {
        check(&command.to_string(), acme.command(command.clone()));
    }
    acme.command(release("rival")).refused("FORBIDDEN");
    assert_eq!(ledger.list(&format!("{EAST}/allocations?tenant=rival")).len(), 3);

    let own = acme.command(with(release("acme"), "id", "same-id"));
    assert_has(&own.json, json!({"outcome": "applied", "replayed": false}));
    check("", own);
    let last = acme.command(assign("acme", "hgx-04")).ok()["seq"].clone();
    let stream = Followed::open(Followed::request(&acme, ""));
    let events: Vec<_> = stream.map(|(_, event)| event).take_while(|event| event["seq"] != last).collect();
    assert!(events.iter().any(|event| event["actor"] == "a-tenant"));
    assert!(secrets.iter().all(|secret| !json!(events).to_string().contains(secret)), "{events:#?}");
}

#[test]
fn a_secret_is_shown_once_and_kept_nowhere() {
    let mut ledger = east("--log trace");
    let secret = ledger.cli("token create scheduler --role operator --fabric east").ok().stdout;
    let scheduler = ledger.with_token(secret.trim());
    scheduler.command(assign("acme", "hgx-01")).ok();
    assert_eq!(ledger.list("/v1/events").last().unwrap()["actor"], "scheduler");
    ledger.cli("token list").ok().says("scheduler operator east");
    ledger.cli("token create scheduler --role reader").exits(1).says("scheduler");
    ledger.cli("token create nats --role reader").exits(1).says("built-in");
    ledger.cli("token create lost --role tenant").exits(1).says("tenant");
    let shown = [ledger.get("/v1/tokens").text, ledger.get("/v1/events").text, ledger.process().stderr()];
    assert!(!shown.concat().contains(secret.trim()));
    ledger.kill();
    run(std::process::Command::new("grep").args(["-rF", secret.trim()]).arg(ledger.data())).exits(1);

    ledger.restart();
    scheduler.cli("whoami").ok().says("scheduler operator east");
    ledger.cli("token revoke scheduler").ok();
    ledger.restart();
    scheduler.get("/v1/whoami").refused("UNAUTHORIZED");
}

#[test]
fn revoking_a_token_or_deleting_its_tenant_ends_its_streams() {
    let ledger = east("");
    let callers = ["reader", "tenant"].map(|role| as_role(&ledger, role));
    let after = format!("after={}", last_seq(&ledger));
    let [of_reader, of_tenant] =
        callers.each_ref().map(|caller| Followed::open(Followed::request(caller, &after)));
    ledger.cli("token revoke a-reader").ok();
    assert_eq!(of_reader.count(), 0);
    ledger
        .command(
            json!([{"type": "deleteTenant", "tenant": "acme"}, {"type": "createTenant", "tenant": "acme"}]),
        )
        .ok();
    assert_eq!(of_tenant.count(), 0);
    for caller in callers {
        caller.get(EAST).refused("UNAUTHORIZED");
    }
    let successor = as_role(&ledger, "tenant");
    let history = successor.list("/v1/events");
    assert_has(
        &history[0],
        json!({"type": "tenantCreated", "tenantId": successor.get(&format!("{EAST}/tenants/acme")).ok()["id"]}),
    );
}
