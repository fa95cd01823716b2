//! Allocation by shape, from outside. The search itself is tested in the domain.

use serde_json::json;

use crate::harness::*;

#[test]
fn the_first_candidate_is_what_allocate_grants_also_after_a_restart() {
    let mut ledger = Ledger::start();
    ledger.fleet(&["compute", "infiniband"], 3, &["acme"]);
    ledger.cli("allocate --tenant acme --servers hgx-02 --gpu-ids 2").ok();
    ledger.cli("quarantine --server hgx-03").ok();
    let want = json!({"gpus": 4, "model": "H100", "contiguous": true});
    let page = ledger.post("/v1/fabrics/east/candidates?limit=1", &want).ok();
    assert_has(&page, json!({"items": [{"server": "hgx-02"}], "reasons": {"quarantined": 1}}));
    assert_eq!(page["items"][0]["holds"][0]["gpuIds"], json!([3, 4, 5, 6]));
    let next = format!("/v1/fabrics/east/candidates?cursor={}", page["next"].as_str().unwrap());
    assert_has(&ledger.post(&next, &want).ok(), json!({"items": [{"server": "hgx-01"}], "next": null}));

    ledger.restart();
    let command = json!({"id": "once", "type": "allocate", "tenant": "acme", "want": want});
    let holds = &page["items"][0]["holds"];
    assert_has(&ledger.command(command.clone()).ok(), json!({"holds": holds, "replayed": false}));
    ledger.restart();
    assert_has(&ledger.command(command).ok(), json!({"holds": holds, "replayed": true}));
    assert_eq!(ledger.list("/v1/fabrics/east/allocations").len(), 2);
}

#[test]
fn callers_that_race_for_instances_get_exactly_as_many_as_were_available() {
    let ledger = Ledger::start();
    ledger.fleet(&["compute"], 2, &["acme", "bolt"]);
    let available = || {
        let types = ledger.list("/v1/fabrics/east/instance-types");
        types.iter().find(|item| item["name"] == "H100_2x").unwrap()["available"].clone()
    };
    assert_eq!(available(), 8);
    let api: &Api = &ledger;
    let ask = |tenant| {
        api.command(json!({"type": "allocate", "tenant": tenant, "want": {"instanceType": "H100_2x"}}))
    };
    let answers: Vec<_> = std::thread::scope(|scope| {
        let callers: Vec<_> =
            ["acme", "bolt"].repeat(10).into_iter().map(|tenant| scope.spawn(move || ask(tenant))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect()
    });
    let (granted, refused): (Vec<_>, Vec<_>) = answers.into_iter().partition(|answer| answer.status == 200);
    assert_eq!((granted.len(), available()), (8, json!(0)));
    for answer in refused {
        assert_eq!(answer.refused("NO_FIT")["reasons"], json!({"notEnough": 2}));
    }
}

#[test]
fn only_the_tenant_that_released_a_withheld_gpu_is_offered_it_and_no_other_learns_its_name() {
    let ledger = Ledger::start();
    ledger.fleet(&["compute"], 1, &["acme", "bolt"]);
    ledger.cli("allocate --tenant bolt --gpus 8").ok();
    let shown = json!([{"name": "bolt", "holds": [{"server": "hgx-01", "plane": "compute", "count": 8}]}]);
    let report = json!({"type": "sync", "source": "fm", "intervalSeconds": 3600, "sees": ["gpusAllocated"], "tenants": shown});
    ledger.command(report).ok();
    ledger.command(json!({"type": "release", "tenant": "bolt", "all": true})).ok();

    let [acme, bolt] = ["acme", "bolt"].map(|tenant| {
        let token =
            ledger.cli(&format!("token create {tenant} --role tenant --fabric east --tenant {tenant}")).ok();
        ledger.with_token(token.stdout.trim())
    });
    let offered = |api: &Api| api.post("/v1/fabrics/east/candidates", &json!({"gpus": 8})).ok();
    assert_has(&offered(&bolt), json!({"items": [{"server": "hgx-01"}]}));
    assert_eq!(offered(&acme)["reasons"], json!({"withheld": 1}));
    let refusal = acme.cli("allocate --tenant acme --gpus 8").exits(1).says("NO_FIT").says("withheld=1");
    assert!(!refusal.stderr.contains("bolt"));
}

#[test]
fn a_bad_shape_is_refused_with_its_field() {
    let ledger = Ledger::start();
    ledger.fleet(&["compute"], 1, &["acme"]);
    for (want, field) in [
        (json!({}), "gpus"),
        (json!({"instanceType": "H100"}), "instanceType"),
        (json!({"gpus": 1, "policy": "random"}), "policy"),
    ] {
        let listed = ledger.post("/v1/fabrics/east/candidates", &want);
        let granted = ledger.command(json!({"type": "allocate", "tenant": "acme", "want": want}));
        for answer in [listed, granted] {
            assert_eq!(answer.status, 400, "{want}");
            assert!(answer.json["detail"].as_str().unwrap().contains(field), "{}", answer.text);
        }
    }
}
