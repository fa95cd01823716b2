//! Errors, operations, and the lists of GPUs.

use super::*;

#[test]
fn bad_calls_are_refused_in_the_order_that_clients_know() {
    let (ledger, client) = east(UFM);
    let events = ledger.list("/v1/events");
    let ports = |body| client.call(Method::POST, "/tenants/acme/gpus", body);
    let adding =
        |field: &str, value: Value| json!({"operation": "ADD", "serverNames": ["hgx-01"], field: value});
    let webhook = json!({"tenantName": "bolt", "enableWebhook": true, "webhookUrl": "https://hooks.example"});
    let cases = [
        (client.create("bolt", 0), 400, "MAX_GPUS_INVALID"),
        (client.create("bolt", -2), 400, "MAX_GPUS_INVALID"),
        (client.create("a,b", 1), 400, "INVALID_REQUEST_BODY"),
        (send(client.request(Method::POST, "/tenants").body("{")), 400, "INVALID_REQUEST_BODY"),
        (client.patch("never", "REMOVE", &["nope"], None), 400, "INVALID_OPERATION"),
        (client.patch("never", "ADD", &[], None), 400, "INVALID_SERVER_LIST"),
        (client.patch("never", "DELETE", &["nope"], None), 404, "TENANT_NOT_FOUND"),
        (client.patch("acme", "ADD", &["hgx-01", "nope"], None), 404, "SERVER_NOT_FOUND"),
        (send(client.at(Method::GET, "/fabrics/East/tenants")), 404, "INVALID_FABRIC"),
        (ports(adding("gpuIds", json!([]))), 400, "INVALID_REQUEST_BODY"),
        (ports(adding("gpuIds", json!([0]))), 400, "INVALID_REQUEST_BODY"),
        (ports(adding("gpuIds", json!([9]))), 404, "DEVICE_NOT_FOUND"),
        (ports(adding("membership", json!("half"))), 400, "INVALID_REQUEST_BODY"),
        (client.gpus("acme", "DELETE", &[("hgx-01", &[])]), 400, "INVALID_REQUEST_BODY"),
        (client.gpus("acme", "ADD", &[("hgx-01", &["G65535"])]), 400, "INVALID_REQUEST_BODY"),
        (client.get("/nmxc/inventory"), 409, "NO_SUCH_PLANE"),
        (client.call(Method::POST, "/tenants", webhook), 400, "NOT_SUPPORTED"),
        (client.call(Method::POST, "/vpcpeering", json!({"name": "p"})), 400, "NOT_SUPPORTED"),
        (client.sdk().call(Method::PATCH, "/tenants/acme/ips", json!({})), 400, "NOT_SUPPORTED"),
    ];
    for (response, status, code) in cases {
        fails(response, status, code);
    }
    assert_eq!(ledger.list("/v1/events"), events);
}

#[test]
fn an_operation_is_read_from_the_log_by_its_own_caller() {
    let (mut ledger, client) = east(UFM);
    let other = client.with_token(&new_token(&ledger, json!({"name": "ci", "role": "operator"})));
    let start = |client: &Client, method, path, key: &str, body: Value| {
        let request = client.request(method, path).header("Prefer", "wait=5, respond-async");
        send(request.header("Idempotency-Key", key).json(&body))
    };
    let id = |accepted: Response| {
        assert_eq!(accepted.status, 202, "{}", accepted.text);
        accepted.json["data"]["operationId"].as_str().unwrap().to_owned()
    };
    let poll = |client: &Client, id: &str| send(client.at(Method::GET, &format!("/operations/{id}")));
    let servers = |operation| json!({"operation": operation, "servers": ["hgx-01"]});
    let attach = |client: &Client| start(client, Method::PATCH, "/tenants/acme", "k1", servers("ADD"));

    let operations = [
        (
            id(start(&client, Method::POST, "/tenants", "", json!({"tenantName": "bolt"}))),
            "TENANT_CREATE",
            201,
        ),
        (
            id(start(&client, Method::POST, "/tenants", "", json!({"tenantName": "bolt"}))),
            "TENANT_CREATE",
            409,
        ),
        (id(attach(&client)), "GPU_ALLOCATE", 200),
        (id(start(&client, Method::PATCH, "/tenants/bolt", "k2", servers("ADD"))), "GPU_ALLOCATE", 409),
        (id(start(&client, Method::PATCH, "/tenants/acme", "", servers("DELETE"))), "GPU_DEALLOCATE", 200),
        (id(start(&client, Method::DELETE, "/tenants/bolt", "", json!({}))), "TENANT_DELETE", 200),
    ];
    ledger.restart();
    for (id, kind, code) in &operations {
        let status = if *code == 409 { "FAILED" } else { "SUCCESS" };
        let expected =
            json!({"id": id, "type": kind, "status": status, "httpStatusCode": code, "fabricName": "east"});
        assert_has(&poll(&client.sdk(), id).ok(), expected);
        fails(poll(&other, id), 404, "NOT_FOUND");
    }
    let failed = poll(&client, &operations[3].0).ok();
    assert_has(
        &failed,
        json!({"tenantName": "bolt", "idempotencyKey": "k2", "message": failed["errorMessage"]}),
    );
    assert!(
        failed["message"].as_str().unwrap().starts_with("GPU_ALREADY_ALLOCATED: hgx-01 is dedicated to acme")
    );
    fails(poll(&client, "op-7"), 404, "NOT_FOUND");

    assert_eq!(id(attach(&client)), operations[2].0);
    assert_eq!(id(start(&client, Method::PATCH, "/tenants/bolt", "k2", servers("ADD"))), operations[3].0);
    assert_eq!(client.holds("acme"), "", "a retry grants nothing again");
    fails(attach(&other), 409, "ID_REUSED");
    fails(start(&client, Method::PATCH, "/tenants/acme", "k1", servers("DELETE")), 409, "ID_REUSED");
}

#[test]
fn the_lists_of_gpus_show_holders_and_partitions() {
    let (ledger, client) = east(&["compute", "infiniband", "nvlink"]);
    let gpus = json!([{"gpuId": 2, "uuid": "GPU-2", "portGuid": "0xa2"}, {"gpuId": 1, "healthy": false}]);
    let rack = json!({"nvlinkDomain": "r1"});
    let servers =
        json!([{"name": "a", "devices": gpus, "labels": rack}, {"name": "b", "gpus": 1, "labels": rack}]);
    ledger.command(json!({"type": "sync", "source": "cmdb", "servers": servers})).ok();
    assert_eq!(client.available(), json!(["b", "hgx-01", "hgx-02", "hgx-03", "hgx-04"]));
    client.ports("acme", "ADD", &["a"], &[2]).ok();

    let ports = client.get("/inventoryPorts").ok();
    assert_has(
        &ports,
        json!({"hostCount": 6, "totalPortCount": 35, "availablePortCount": 33, "allocatedPortCount": 1}),
    );
    let held = json!({
        "portGuid": "0x00000000000000a2", "portState": "Active", "allocated": true, "tenantName": "acme",
        "tenantId": client.tenant("acme")["id"], "pkeyValue": "0x7ffe",
    });
    assert_has(&ports["hosts"][0]["ports"], json!([{"portState": "Down", "allocated": false}, held]));

    let partitions = json!([{"partitionId": 32765, "domainName": "r1", "gpuCount": 1, "status": "ACTIVE"}]);
    assert_has(&client.tenant("acme")["nmxcPartitions"], partitions.clone());
    let linked =
        json!([{"gpuId": 0, "partitionId": null}, {"gpuId": 1, "gpuUid": "GPU-2", "partitionId": 32765}]);
    let trays =
        json!([{"serverName": "a", "allocatedGpus": 1, "gpus": linked}, {"serverName": "b", "freeGpus": 1}]);
    assert_has(
        &client.get("/nmxc/inventory").ok()["domains"][4],
        json!({"partitions": partitions, "servers": trays}),
    );

    let fabrics = send(client.at(Method::GET, "/fabrics")).ok();
    assert_has(
        &fabrics["fabrics"],
        json!([{"fabricName": "east", "e-wTenantAware": true, "nsTenantAware": true}]),
    );
}

#[test]
fn an_inventory_sync_compares_the_latest_evidence_with_the_present() {
    let (ledger, client) = east(IB_ONLY);
    let sync = || send(client.request(Method::POST, "/inventorySync")).ok();
    client.ports("acme", "ADD", &["hgx-01"], &[1]).ok();
    let shown =
        json!([{"name": "0x7ffe", "holds": [{"server": "hgx-01", "plane": "infiniband", "gpuIds": [1]}]}]);
    let report = json!({"type": "sync", "source": "ufm", "sees": ["ufmAllocatedPorts"], "tenants": shown});
    ledger.command(report.clone()).ok();
    let counts = |open, pending| json!({"success": true, "hostsDiscovered": 4, "portsDiscovered": 32, "openFindings": open, "pendingFindings": pending});
    assert_has(&sync(), counts(0, 0));
    client.ports("acme", "DELETE", &["hgx-01"], &[]).ok();
    assert_has(&sync(), counts(0, 1));
    ledger.command(report).ok();
    assert_has(&sync(), counts(1, 0));
    assert!(fails(client.delete("acme"), 409, "GPUS_ALLOCATED").contains("leaking"));
}
