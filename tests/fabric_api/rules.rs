//! What the provider and the SDKs rely on.

use super::*;

#[test]
fn a_tenant_is_404_until_it_is_created_and_200_from_then_on() {
    let (mut ledger, client) = east(UFM);
    fails(client.get("/tenants/bolt"), 404, "TENANT_NOT_FOUND");
    let created = client.create("bolt", 8).ok();
    let inside: Value = serde_json::from_str(created["data"].as_str().unwrap()).unwrap();
    assert_eq!(inside["tenant"], client.tenant("bolt"));
    assert_has(&inside["tenant"], json!({"name": "bolt", "fabricName": "east", "pkeyValue": "0x7ffd"}));
    fails(client.create("bolt", 8), 409, "ALREADY_EXISTS");
    ledger.restart();
    assert_eq!(inside["tenant"], client.tenant("bolt"));
    assert_eq!(client.get("/tenants").ok()["tenants"], json!([client.tenant("acme"), inside["tenant"]]));
}

#[test]
fn description_and_quota_come_back_unchanged() {
    let (_ledger, client) = east(UFM);
    client.create("bolt", 8).ok();
    client.call(Method::POST, "/tenants", json!({"tenantName": "cog", "description": ""})).ok();
    assert_has(&client.tenant("acme"), json!({"description": " Team «1» ", "maxGpusAllowed": -1}));
    assert_has(&client.tenant("bolt"), json!({"maxGpusAllowed": 8}));
    assert_has(&client.tenant("cog"), json!({"description": "", "maxGpusAllowed": -1}));
}

#[test]
fn the_list_of_servers_is_the_planned_one_under_the_names_as_sent() {
    let (ledger, client) = east(UFM);
    let aliased = json!([{"name": "hgx-01", "aliases": ["hgx-01.prod"]}]);
    ledger.command(json!({"type": "sync", "source": "dns", "servers": aliased})).ok();
    client.ports("acme", "ADD", &["hgx-04"], &[]).ok();
    let mixed = json!([{"serverName": "hgx-02", "shared": true}, {"serverName": "hgx-01.prod"}, "hgx-03"]);
    client.call(Method::PATCH, "/tenants/acme", json!({"operation": "ADD", "servers": mixed})).ok();
    assert_eq!(client.holds("acme"), "G16 P24 hgx-01.prod,hgx-02,hgx-03");
    client.patch("acme", "DELETE", &["hgx-01.prod", "hgx-02", "hgx-03"], None).ok();
    assert_eq!(client.holds("acme"), "P8");
}

#[test]
fn a_server_is_listed_only_by_those_who_are_attached_to_it() {
    let (_ledger, client) = east(UFM);
    client.create("bolt", -1).ok();
    client.patch("acme", "ADD", &["hgx-01"], Some(false)).ok();
    client.ports("acme", "ADD", &["hgx-02"], &[1]).ok();
    for refused in [
        client.patch("bolt", "ADD", &["hgx-03", "hgx-01"], Some(true)),
        client.ports("bolt", "ADD", &["hgx-03", "hgx-02"], &[]),
    ] {
        assert!(fails(refused, 409, "GPU_ALREADY_ALLOCATED").contains("acme"));
    }
    assert_eq!(client.holds("bolt"), "", "a call is refused whole");

    // The provider makes this check itself, so a server that stayed on the list would block the next tenant.
    client.ports("bolt", "ADD", &["hgx-02"], &[2]).ok();
    client.patch("acme", "DELETE", &["hgx-01"], None).ok();
    let tenants = client.get("/tenants").ok();
    assert_has(&tenants["tenants"], json!([{"allotedGpus": ""}, {"allotedGpus": ""}]));
    client.patch("bolt", "ADD", &["hgx-01"], Some(true)).ok();
}

#[test]
fn unassigning_all_listed_servers_releases_only_what_was_assigned() {
    let (ledger, client) = east(UFM);
    ledger.command(json!({"type": "sync", "source": "cmdb", "servers": [{"name": "small", "gpus": 2}]})).ok();
    client.patch("acme", "ADD", &["hgx-01"], Some(false)).ok();
    client.patch("acme", "ADD", &["hgx-02", "small"], Some(true)).ok();
    client.gpus("acme", "ADD", &[("hgx-02", &["G6"])]).ok();
    client.ports("acme", "ADD", &["hgx-02"], &[7, 8]).ok();
    for _ in 0..2 {
        assert_eq!(
            client.ports("acme", "DELETE", &["hgx-01", "hgx-02", "small"], &[7, 8]).ok()["success"],
            true
        );
        assert_eq!(client.holds("acme"), "G9 P8 hgx-01,hgx-02,small");
    }
}

#[test]
fn adding_again_the_gpus_that_are_kept_changes_nothing() {
    let (ledger, client) = east(NS_ONLY);
    client.create("bolt", 3).ok();
    client.patch("bolt", "ADD", &["hgx-01"], Some(true)).ok();
    client.gpus("bolt", "ADD", &[("hgx-01", &["G0", "G1", "G2"])]).ok();
    fails(client.gpus("bolt", "ADD", &[("hgx-01", &["G3"])]), 409, "QUOTA_EXCEEDED");
    let events = ledger.list("/v1/events");
    client.gpus("bolt", "ADD", &[("hgx-01", &["G0", "G1"])]).ok();
    assert_eq!(ledger.list("/v1/events"), events);
    client.gpus("bolt", "DELETE", &[("hgx-01", &["G2"])]).ok();
    assert_eq!(client.holds("bolt"), "G2 hgx-01");
}

#[test]
fn destroying_a_tenant_detaches_servers_of_either_kind_by_name() {
    let (_ledger, client) = east(NMX_C);
    client.patch("acme", "ADD", &["hgx-01"], Some(false)).ok();
    client.patch("acme", "ADD", &["hgx-02"], Some(true)).ok();
    client.gpus("acme", "ADD", &[("hgx-02", &["G0"])]).ok();
    client.ports("acme", "ADD", &["hgx-02"], &[5]).ok();
    let tenant = client.tenant("acme");
    client
        .patch("acme", "DELETE", &Vec::from_iter(tenant["allotedGpus"].as_str().unwrap().split(',')), None)
        .ok();
    assert_eq!(client.holds("acme"), "");
    assert_eq!(client.delete("acme").status, 200);
    fails(client.delete("never"), 404, "TENANT_NOT_FOUND");
}

#[test]
fn the_cleanup_of_the_sdks_needs_no_patch() {
    let (_ledger, client) = east(UFM);
    let sdk = client.sdk();
    sdk.create("bolt", -1).ok();
    sdk.patch("acme", "ADD", &["hgx-01"], Some(false)).ok();
    sdk.patch("acme", "ADD", &["hgx-02", "hgx-03"], Some(true)).ok();
    sdk.patch("bolt", "ADD", &["hgx-02"], Some(true)).ok();
    sdk.gpus("bolt", "ADD", &[("hgx-02", &["G0"])]).ok();
    let elsewhere = json!({"operation": "ADD", "suid": {"3": {"hgx-02": {"gpus": ["G2", "G3"]}}}});
    sdk.call(Method::POST, "/tenants/acme/gpuAllocations", elsewhere).ok();

    let mappings = sdk.get("/gpuTenantMappings?tenantName=acme").ok();
    assert_eq!(mappings.as_array().unwrap().len(), 10);
    assert_has(&mappings[9], json!({"serverName": "hgx-02", "logicalGpuName": "G3", "gpuIndex": 3}));
    for row in mappings.as_array().unwrap() {
        let [server, gpu] = ["serverName", "logicalGpuName"].map(|field| row[field].as_str().unwrap());
        sdk.gpus("acme", "DELETE", &[(server, &[gpu])]).ok();
    }
    sdk.delete("acme").ok();
    assert_eq!(sdk.available(), json!(["hgx-01", "hgx-03", "hgx-04"]));
    assert_has(&sdk.get("/gpuTenantMappings").ok(), json!([{"tenantName": "bolt", "logicalGpuName": "G0"}]));
    assert_eq!(sdk.get("/gpuTenantMappings?tenantName=never").ok(), json!([]));
}

#[test]
fn no_client_has_to_wait_for_the_configuration() {
    let (_ledger, client) = east(UFM);
    assert_eq!(client.tenant("acme")["config_status"], "1");
    client.patch("acme", "ADD", &["hgx-01"], None).ok();
    assert_eq!(client.tenant("acme")["config_status"], "1");
    assert_eq!(client.get("/gpuTenantMappings").ok()[0]["configStatus"], "1");
}

#[test]
fn unknown_fields_empty_bodies_and_any_preference_are_accepted() {
    let (_ledger, client) = east(UFM);
    let loose = json!({"tenantName": "bolt", "shared": true, "tags": [{"a": "b"}], "enableWebhook": false, "description": null});
    send(client.request(Method::POST, "/tenants?x=1").header("Prefer", "respond-sync").json(&loose)).ok();
    let eager = |method, path| {
        client
            .request(method, path)
            .header("Prefer", "respond-async")
            .header("Content-Type", "application/json")
    };
    assert_eq!(send(eager(Method::GET, "/tenants/bolt")).status, 200);
    assert_eq!(send(eager(Method::POST, "/inventorySync")).status, 200);
    let unassign = json!({"operation": "DELETE", "serverNames": ["hgx-01"]});
    assert_eq!(send(eager(Method::POST, "/tenants/bolt/gpus").json(&unassign)).status, 200);
    assert_eq!(client.call(Method::DELETE, "/tenants/bolt", json!({})).status, 200);
    assert_eq!(send(eager(Method::DELETE, "/tenants/acme")).status, 202);
}

#[test]
fn hundreds_of_servers_keep_their_aliases_and_each_has_one_name() {
    let (ledger, client) = east(NS_ONLY);
    let (regular, odd) =
        (|n| format!("n{n:03}.dc1.prod.gpu.example.com"), |n| format!("asset-{:040}", n * 7));
    let servers =
        (0..600).map(|n| json!({"name": format!("n{n:03}"), "gpus": 1, "aliases": [regular(n), odd(n)]}));
    ledger.command(json!({"type": "sync", "source": "dns", "servers": Value::from_iter(servers)})).ok();
    let add = |names: &[String]| {
        client.patch("acme", "ADD", &Vec::from_iter(names.iter().map(String::as_str)), None)
    };
    let refused = fails(add(&Vec::from_iter((0..600).map(odd))), 400, "INVALID_SERVER_LIST");
    assert!(refused.contains("several calls"), "{refused}");

    let names = Vec::from_iter([odd(0), "n001".into()].into_iter().chain((2..600).map(regular)));
    for _ in 0..2 {
        add(&names).ok();
        assert_eq!(client.tenant("acme")["allotedGpus"], names.join(","));
    }
    assert!(fails(add(&[regular(1)]), 409, "ALREADY_EXISTS").contains("as n001;"));
}

#[test]
fn ports_outlast_a_release_of_gpus_that_were_never_held_and_block_their_tenants_deletion() {
    let (_ledger, client) = east(UFM);
    client.patch("acme", "ADD", &["hgx-01"], Some(true)).ok();
    client.gpus("acme", "ADD", &[("hgx-01", &["G0"])]).ok();
    client.ports("acme", "ADD", &["hgx-01", "hgx-02"], &[1, 2]).ok();
    client.gpus("acme", "DELETE", &[("hgx-01", &["G1"])]).ok();
    assert_eq!(client.holds("acme"), "G1 P4 hgx-01");
    client.gpus("acme", "DELETE", &[("hgx-01", &["G0", "G1"])]).ok();
    assert_eq!(client.holds("acme"), "P3 hgx-01");

    client.patch("acme", "DELETE", &["hgx-01"], None).ok();
    let refused = fails(client.delete("acme"), 409, "GPUS_ALLOCATED");
    assert!(refused.contains("POST /gpus DELETE") && !refused.contains("all: true"), "{refused}");
    client.ports("acme", "DELETE", &["hgx-02"], &[]).ok();
    client.delete("acme").ok();
}
