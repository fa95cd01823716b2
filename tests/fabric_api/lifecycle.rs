//! Create, attach, assign, unassign, detach and delete, on each topology.

use super::*;

const TWO: &[&str] = &["hgx-01", "hgx-02"];

/// What the tenant holds once attached, and once it also has two ports on each server, where there are ports.
struct Expected {
    attached: &'static str,
    assigned: Option<&'static str>,
}

fn check(planes: &[&str], dedicated: Expected, shared: Expected) {
    let (ledger, provider) = east(planes);
    for (is_shared, expected) in [(false, dedicated), (true, shared)] {
        for client in [provider.clone(), provider.sdk()] {
            let unassign = || assert_eq!(client.ports("bolt", "DELETE", TWO, &[1, 2]).ok()["success"], true);
            let detach =
                || assert_eq!(client.patch("bolt", "DELETE", TWO, Some(is_shared)).ok()["status"], "success");
            let delete = || assert_eq!(client.delete("bolt").status, 200);
            let gone = || {
                fails(client.get("/tenants/bolt"), 404, "TENANT_NOT_FOUND");
                assert_eq!(client.available(), json!(["hgx-01", "hgx-02", "hgx-03", "hgx-04"]));
                for list in ["allocations", "ports?state=held", "findings"] {
                    assert_eq!(ledger.list(&format!("/v1/fabrics/east/{list}")), [json!(null); 0], "{list}");
                }
            };

            // In order, each step twice, and then the whole destroy again.
            apply(&client, is_shared, &expected);
            (0..2).for_each(|_| unassign());
            assert_eq!(client.holds("bolt"), expected.attached);
            (0..2).for_each(|_| detach());
            assert_eq!(client.holds("bolt"), "");
            delete();
            gone();
            unassign();
            detach();
            delete();
            gone();

            // The servers before the ports.
            apply(&client, is_shared, &expected);
            detach();
            unassign();
            assert_eq!(client.holds("bolt"), "");
            delete();
            gone();

            // The tenant first, which detaches without saying how it was attached.
            apply(&client, is_shared, &expected);
            if !is_shared || expected.assigned.is_some() {
                fails(client.delete("bolt"), 409, "GPUS_ALLOCATED");
                assert_eq!(client.holds("bolt"), expected.assigned.unwrap_or(expected.attached));
            }
            client.patch("bolt", "DELETE", TWO, None).ok();
            delete();
            unassign();
            detach();
            gone();
        }
    }
}

fn apply(client: &Client, shared: bool, expected: &Expected) {
    assert_eq!(client.create("bolt", 16).status, 201);
    assert_eq!(client.holds("bolt"), "");
    client.patch("bolt", "ADD", TWO, Some(shared)).ok();
    assert_eq!(client.holds("bolt"), expected.attached);
    assert_eq!(client.available(), json!(["hgx-03", "hgx-04"]));
    let assigned = client.ports("bolt", "ADD", TWO, &[1, 2]);
    match expected.assigned {
        Some(_) => {
            assert_has(&assigned.ok(), json!({"success": true, "serversProcessed": 2, "gpuIdsProcessed": 2}))
        }
        None => _ = fails(assigned, 409, "NO_SUCH_PLANE"),
    }
    assert_eq!(client.holds("bolt"), expected.assigned.unwrap_or(expected.attached));
}

#[test]
fn north_south_only() {
    check(
        NS_ONLY,
        Expected { attached: "G16 hgx-01,hgx-02", assigned: None },
        Expected { attached: "hgx-01,hgx-02", assigned: None },
    );
}

#[test]
fn north_south_and_infiniband() {
    check(
        UFM,
        Expected { attached: "G16 P16 hgx-01,hgx-02", assigned: Some("G16 P16 hgx-01,hgx-02") },
        Expected { attached: "hgx-01,hgx-02", assigned: Some("P4 hgx-01,hgx-02") },
    );
}

#[test]
fn infiniband_only() {
    check(
        IB_ONLY,
        Expected { attached: "G16 P16", assigned: Some("G16 P16") },
        Expected { attached: "hgx-01,hgx-02", assigned: Some("G4 P4 hgx-01,hgx-02") },
    );
}

#[test]
fn nvlink() {
    check(
        NMX_C,
        Expected { attached: "G16 N16 hgx-01,hgx-02", assigned: Some("G16 N16 hgx-01,hgx-02") },
        Expected { attached: "hgx-01,hgx-02", assigned: Some("N4 hgx-01,hgx-02") },
    );
}

#[test]
fn ports_that_a_shared_detach_leaves_are_named_and_keep_the_tenant() {
    let (ledger, client) = east(UFM);
    client.patch("acme", "ADD", &["hgx-01"], Some(true)).ok();
    client.ports("acme", "ADD", &["hgx-01"], &[1, 2]).ok();
    let detached = client.patch("acme", "DELETE", &["hgx-01"], Some(true)).ok();
    assert!(detached["message"].as_str().unwrap().contains("stranded 2 of ufmAllocatedPorts"), "{detached}");
    assert_eq!(client.holds("acme"), "P2");
    assert_eq!(ledger.list("/v1/fabrics/east/findings?kind=stranded").len(), 1);
    assert!(fails(client.delete("acme"), 409, "GPUS_ALLOCATED").contains("ufmAllocatedPorts is 2"));

    // A dedicated server takes its ports along, whatever the flag says.
    client.patch("acme", "ADD", &["hgx-02"], Some(false)).ok();
    client.patch("acme", "DELETE", &["hgx-02"], Some(true)).ok();
    assert_eq!(client.holds("acme"), "P2");
}

#[test]
fn single_gpus_move_only_their_own_counter() {
    for planes in [NS_ONLY, UFM, NMX_C, IB_ONLY] {
        let (_ledger, client) = east(planes);
        let wanted: &[(&str, &[&str])] = &[("hgx-01", &["G0", "G1"]), ("hgx-02", &["G7"])];
        if planes == IB_ONLY {
            fails(client.gpus("acme", "ADD", wanted), 409, "NO_SUCH_PLANE");
            continue;
        }
        client.patch("acme", "ADD", &["hgx-01"], Some(true)).ok();
        fails(client.gpus("acme", "ADD", wanted), 404, "SERVER_NOT_ALLOCATED_TO_TENANT");
        assert_eq!(client.holds("acme"), "hgx-01");
        client.patch("acme", "ADD", &["hgx-02"], Some(true)).ok();
        client.gpus("acme", "ADD", wanted).ok();
        assert_eq!(client.holds("acme"), "G3 hgx-01,hgx-02");
        client.gpus("acme", "DELETE", wanted).ok();
        assert_eq!(client.holds("acme"), "hgx-01,hgx-02");
    }
}
