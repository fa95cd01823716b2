//! Logins, roles and tenants' tokens.

use super::*;

fn post(api: &Api, path: &str, body: Value) -> Response {
    send(api.http.post(format!("{}{path}", api.url)).json(&body))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn the_provider_logs_in_refreshes_and_logs_out() {
    let (mut ledger, client) = east(UFM);
    let secret = new_token(&ledger, json!({"name": "terraform", "role": "operator"}));
    for (username, password) in [("admin", &*secret), ("terraform", "guess")] {
        fails(
            post(&ledger, "/login", json!({"username": username, "password": password})),
            401,
            "UNAUTHORIZED",
        );
    }
    assert!(!fails(post(&ledger, "/login", json!(secret)), 400, "INVALID_REQUEST_BODY").contains(&secret));
    let first = post(&ledger, "/login", json!({"username": "terraform", "password": secret})).ok();
    assert_has(&first, json!({"token_type": "Bearer", "expires_in": 3600}));
    let call = |token: &Value| client.with_token(text(token)).patch("acme", "ADD", &["hgx-01"], None);
    let refresh = |token: &Value| post(&client.api, "/refresh", json!({"refresh_token": token}));
    call(&first["access_token"]).ok();
    assert_eq!(ledger.list("/v1/events").last().unwrap()["actor"], "terraform");
    fails(call(&first["refresh_token"]), 401, "UNAUTHORIZED");
    fails(refresh(&first["access_token"]), 401, "UNAUTHORIZED");
    fails(call(&text(&first["access_token"]).replacen(".e", ".f", 1).into()), 401, "UNAUTHORIZED");
    let log = ledger.process().stderr();
    assert!(!log.contains(&secret) && !log.contains(text(&first["access_token"])));

    ledger.restart();
    let second = refresh(&first["refresh_token"]).ok();
    assert!(
        second["access_token"] != first["access_token"] && second["refresh_token"] != first["refresh_token"]
    );
    call(&second["access_token"]).ok();
    post(&ledger, "/api/auth/logout", json!({"refresh_token": second["refresh_token"]})).ok();
    for session in [first, second] {
        fails(call(&session["access_token"]), 401, "UNAUTHORIZED");
        fails(refresh(&session["refresh_token"]), 401, "UNAUTHORIZED");
    }
    call(&secret.into()).ok();
}

#[test]
fn an_sdk_has_one_token_which_ends_with_a_logout_or_a_revocation() {
    let (ledger, client) = east(UFM);
    let secret = new_token(&ledger, json!({"name": "sdk", "role": "reader"}));
    let session = |reply: Response| client.sdk().with_token(text(&reply.ok()["data"]["token"]));
    let log_in = || session(post(&ledger, "/api/user/login", json!({"username": "sdk", "password": secret})));
    let user = |sdk: &Client, what: &str| {
        send(
            ledger
                .http
                .post(format!("{}/api/user/{what}", ledger.url))
                .header("Authorization", &sdk.api.token),
        )
    };
    let (first, other) = (log_in(), log_in());
    let renewed = session(user(&first, "refresh"));
    renewed.get("/tenants").ok();
    fails(renewed.patch("acme", "ADD", &["hgx-01"], None), 403, "FORBIDDEN");
    user(&renewed, "logout").ok();
    fails(first.get("/tenants"), 401, "UNAUTHORIZED");
    other.get("/tenants").ok();

    send(ledger.request(Method::DELETE, "/v1/tokens/sdk")).ok();
    new_token(&ledger, json!({"name": "sdk", "role": "admin"}));
    fails(other.get("/tenants"), 401, "UNAUTHORIZED");
    fails(user(&other, "refresh"), 401, "UNAUTHORIZED");
}

#[test]
fn a_tenants_token_reaches_only_its_own_tenant() {
    let (ledger, client) = east(&["compute", "infiniband", "nvlink"]);
    client.create("rival", -1).ok();
    client.patch("rival", "ADD", &["hgx-01"], None).ok();
    let token = json!({"name": "own", "role": "tenant", "fabric": "east", "tenant": "acme"});
    let acme = client.with_token(&new_token(&ledger, token));
    acme.patch("acme", "ADD", &["hgx-02"], None).ok();
    for refused in [
        acme.get("/tenants/rival"),
        acme.get("/tenants/never"),
        acme.get("/gpuTenantMappings?tenantName=rival"),
        acme.patch("rival", "DELETE", &["hgx-01"], None),
        acme.create("bolt", -1),
        acme.delete("acme"),
        acme.get("/available_servers"),
        acme.call(Method::POST, "/inventorySync", json!({})),
    ] {
        fails(refused, 403, "FORBIDDEN");
    }
    assert!(
        !fails(acme.ports("acme", "ADD", &["hgx-01"], &[]), 409, "GPU_ALREADY_ALLOCATED").contains("rival")
    );
    let lists =
        ["/tenants", "/inventoryPorts", "/nmxc/inventory", "/gpuTenantMappings"].map(|list| acme.get(list));
    for Response { text, .. } in lists.into_iter().chain([send(acme.at(Method::GET, "/getAllGpusList/east"))])
    {
        assert!(text.contains("acme"), "{text}");
        assert!(
            ["rival", "0x7ffd", "32764"].iter().all(
                |theirs| !text.contains(&format!("{theirs}\"")) && !text.contains(&format!(":{theirs},"))
            ),
            "{text}"
        );
    }
}
