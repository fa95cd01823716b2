//! One ledger audits another, which stands in for a fabric manager.

use super::*;

fn sync(auditor: &Ledger, manager: &Api, options: &str) -> Ran {
    let mut command =
        auditor.cli_command(&format!("sync --fabric east --from fabric-manager {} {options}", manager.url));
    run(command.env("GPULEDGER_SOURCE_TOKEN", &manager.token)).ok()
}

fn findings(ledger: &Ledger) -> Vec<Value> {
    ledger.list("/v1/fabrics/east/findings")
}

#[test]
fn an_empty_ledger_adopts_and_follows_another_on_each_topology() {
    for planes in [NS_ONLY, UFM, IB_ONLY, NMX_C] {
        let (manager, client) = east(planes);
        client.create("bolt", -1).ok();
        client.patch("acme", "ADD", &["hgx-01"], Some(false)).ok();
        client.patch("bolt", "ADD", &["hgx-02"], Some(true)).ok();
        if planes != NS_ONLY {
            client.ports("bolt", "ADD", &["hgx-02", "hgx-03"], &[2, 3]).ok();
        }
        if planes != IB_ONLY {
            client.gpus("bolt", "ADD", &[("hgx-02", &["G1", "G7"])]).ok();
        }
        let auditor = Ledger::start();
        auditor.fleet(planes, 0, &[]);
        let copy = Client { api: auditor.api(), prefix: "" };
        for _ in 0..2 {
            sync(&auditor, &manager, "--follow");
            assert_eq!(findings(&auditor), [json!(null); 0], "{planes:?}");
            let slots = |ledger: &Ledger| {
                Vec::from_iter(
                    ledger.list("/v1/fabrics/east/servers").iter().map(|server| server["slots"].clone()),
                )
            };
            assert_eq!(slots(&auditor), slots(&manager), "{planes:?}");
            assert_eq!(copy.holds("acme"), client.holds("acme"), "{planes:?}");
            client.patch("acme", "DELETE", &["hgx-01"], None).ok();
        }
    }
}

#[test]
fn what_the_other_ledger_kept_is_found_and_reclaimed() {
    for planes in [NS_ONLY, UFM, IB_ONLY, NMX_C] {
        let [(manager, real), (auditor, intended)] = [(); 2].map(|()| east(planes));
        for client in [&real, &intended] {
            client.patch("acme", "ADD", &["hgx-01"], Some(false)).ok();
            client.patch("acme", "ADD", &["hgx-02"], Some(true)).ok();
            match planes {
                NS_ONLY => client.gpus("acme", "ADD", &[("hgx-02", &["G0", "G1", "G2"])]).ok(),
                _ => client.ports("acme", "ADD", &["hgx-02"], &[1, 2, 3]).ok(),
            };
        }
        sync(&auditor, &manager, "");
        assert_eq!(findings(&auditor), [json!(null); 0], "{planes:?}");

        let release = json!({"type": "release", "tenant": "acme", "servers": ["hgx-02"], "gpuIds": [2, 3]});
        auditor.command(release).ok();
        let reader = manager.with_token(&new_token(&manager, json!({"name": "audit", "role": "reader"})));
        sync(&auditor, &reader, "");
        let leaks = findings(&auditor);
        assert!(!leaks.is_empty(), "{planes:?}");
        auditor.cli("leaks --fabric east").exits(3);
        for leak in &leaks {
            let holds = json!([{"server": "hgx-02", "gpuIds": [2, 3]}]);
            assert_has(leak, json!({"kind": "leak", "state": "open", "tenant": "acme", "holds": holds}));
            let reclaim = json!({"type": "resolve", "finding": leak["id"], "revision": leak["revision"], "action": "reclaim"});
            auditor.command(reclaim).ok();
        }
        assert_ne!(real.holds("acme"), intended.holds("acme"));
        sync(&auditor, &manager, "--reclaim");
        assert_eq!(real.holds("acme"), intended.holds("acme"), "{planes:?}");
        sync(&auditor, &manager, "");
        assert_eq!(findings(&auditor), [json!(null); 0], "{planes:?}");
    }
}

#[test]
fn an_auditor_may_log_in_as_the_sdks_do() {
    let [(manager, _), (auditor, _)] = [(); 2].map(|()| east(UFM));
    let secret = new_token(&manager, json!({"name": "audit", "role": "reader"}));
    let mut command =
        auditor.cli_command(&format!("sync --fabric east --from fabric-manager {}/api/fm", manager.url));
    run(command.env("GPULEDGER_SOURCE_USER", "audit").env("GPULEDGER_SOURCE_PASSWORD", secret)).ok();
    assert_eq!(auditor.get("/v1/fabrics/east/tenants/acme").ok()["verdict"], "clean");
}
