//! `leaks`, and `release --wait`.

use itertools::Itertools;

use super::*;

/// A live source that shows these tenants on these InfiniBand ports.
fn report(ledger: &Api, fabric: &str, shown: &[(&str, &str, &[u16])]) {
    let tenants = shown.iter().map(|(name, server, slots)| {
        json!({"name": name, "holds": [{"server": server, "plane": "infiniband", "gpuIds": slots, "ref": "0x0a01"}]})
    });
    let report = json!({
        "type": "sync", "fabric": fabric, "source": "ufm", "intervalSeconds": 3600,
        "sees": ["ufmAllocatedPorts"], "tenants": Value::from_iter(tenants),
    });
    ledger.command(report).ok();
}

#[test]
fn no_alarm_is_not_taken_for_no_leak() {
    let ledger = ledger();
    ledger.cli("leaks").ok().says("0 alarms open. No source reports on fabric east");
    report(&ledger, "east", &[]);
    assert_eq!(ledger.cli("leaks").ok().stdout, "0 alarms open.\n");
}

#[test]
fn the_worst_of_all_fabrics_comes_first_with_a_repair_that_works() {
    let ledger = ledger();
    ledger.cli("fabric create --planes infiniband --grace 0 -- -west").ok();
    let inventory =
        json!({"type": "sync", "fabric": "-west", "source": "cmdb", "servers": [{"name": "w1", "gpus": 8}]});
    ledger.command(inventory).ok();
    ledger.cli("assign -f east -t acme -s hgx-01 --gpu-ids 1-2").ok();
    ledger.cli("assign -f east -t bolt -s hgx-02 --gpu-ids 1").ok();
    report(&ledger, "east", &[("bolt", "hgx-02", &[1]), ("bolt-old", "hgx-01", &[1])]);
    report(&ledger, "-west", &[("gone", "w1", &[1, 2, 3, 5])]);

    let screen = run(ledger.cli_command("leaks").env("GPULEDGER_FABRIC", "east"))
        .exits(3)
        .says("# FABRIC KIND TENANT COUNTER LEDGER OBSERVED SOURCE AGE GPU-HOURS UNITS")
        .says("1 east conflict bolt-old ufmAllocatedPorts 0 1 ufm")
        .says("hgx-01:1 infiniband via 0x0a01, granted to acme")
        .says("2 -west leak gone ufmAllocatedPorts 0 4 ufm")
        .says("w1:1-3,5 infiniband")
        .says("3 east missing acme ufmAllocatedPorts 2 0 ufm")
        .says("3 alarms open.");
    assert_has(
        &ledger.cli("leaks --json --fabric=-west").exits(3).json(),
        json!({"items": [{"tenant": "gone"}]}),
    );
    ledger.cli("leaks --tenant bolt").ok();
    ledger.cli("leaks --tenant gone").exits(3).says("1 alarm open");
    ledger.cli("leaks --tenant bolts").exits(1).says("TENANT_NOT_FOUND");

    for repair in
        screen.stdout.lines().filter(|line| line.starts_with("gpuledger")).collect_array::<3>().unwrap()
    {
        paste(&ledger, repair).ok().says("outcome applied");
    }
    ledger.cli("leaks").exits(3).says("waiting for the source's next report");
    report(&ledger, "-west", &[("gone", "w1", &[1, 2, 3, 5])]);
    ledger.cli("leaks").exits(3).says("and the source still shows it");
    report(&ledger, "-west", &[]);
    ledger.cli("history --server w1 --last 1").ok().says("findingClosed");
    assert_has(
        &ledger.get("/v1/fabrics/east/tenants/acme").ok(),
        json!({"counters": {"ufmAllocatedPorts": 1}}),
    );
}

#[test]
fn idle_gpus_and_pending_differences_are_no_alarm() {
    let ledger = ledger();
    ledger.cli("allocate -t acme -s hgx-01").ok();
    let usage =
        json!({"type": "sync", "source": "k8s", "shows": "usage", "sees": ["gpusAllocated"], "tenants": []});
    ledger.command(usage).ok();
    report(&ledger, "east", &[("acme", "hgx-01", &[1, 2, 3, 4, 5, 6, 7, 8])]);
    ledger.cli("assign -t bolt -s hgx-02").ok();

    let screen =
        ledger.cli("leaks").ok().says("1 east idle acme").says("0 alarms open, 1 difference pending.");
    assert!(!screen.stdout.contains("bolt"));
    ledger.cli("leaks --pending").ok().says("1 east missing(pending) bolt");
}

#[test]
fn a_name_stays_a_name_in_a_shell_and_a_terminal() {
    let ledger = ledger();
    let name = "-a'b\"; echo $(echo x) `y` !! \\ *?#%2e é";
    let reason = "one\n\u{1b}[2J\u{9b}2J\u{202e}two";
    ledger
        .command(json!({"type": "createTenant", "tenant": name, "reason": reason, "description": reason}))
        .ok();
    report(&ledger, "east", &[(name, "hgx-01", &[1])]);

    let released = run(ledger.cli_command("release --all").arg(format!("--tenant={name}"))).exits(3);
    let suggested = released.stdout.split_once("the repair: ").unwrap().1;
    paste(&ledger, suggested).exits(3).says(&format!("leak {name} ufmAllocatedPorts"));

    for read in ["events", "events --json", "tenants --json", "tenants --"] {
        let ran = run(ledger.cli_command(read).args(read.ends_with("--").then_some(name))).ok().says("two");
        assert!(
            !ran.stdout.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !ran.stdout.contains("one\n"),
            "{ran:?}"
        );
    }
    assert_eq!(ledger.cli("tenants --json").json()["items"][0]["description"], reason);
}

#[test]
fn a_repair_goes_to_the_ledger_that_was_asked() {
    let ledger = ledger();
    report(&ledger, "east", &[("acme", "hgx-01", &[1])]);
    let file = ledger.dir.path().join("my token");
    std::fs::write(&file, format!("{}\n", ledger.token)).unwrap();
    let leaks =
        run(gpuledger(&format!("leaks --json --url {} --token-file", ledger.url)).arg(file)).exits(3).json();
    let elsewhere = Api::new(&format!("http://127.0.0.1:{}", free_port()), "another");
    paste(&elsewhere, leaks["items"][0]["repair"].as_str().unwrap()).ok();
}

#[test]
fn release_waits_for_the_source_to_speak() {
    let ledger = ledger();
    for (still_shown, verdict, exit) in
        [(&[][..], "clean", 0), (&[("acme", "hgx-01", &[4][..])], "leaking", 3)]
    {
        ledger.cli("assign -t acme -s hgx-01").ok();
        report(&ledger, "east", &[("acme", "hgx-01", &[1, 2, 3, 4, 5, 6, 7, 8])]);
        let mut release = Process::spawn(&mut ledger.cli_command("release -t acme --all --wait --json"));
        release.wait_for_output("waiting for the verdict");
        ledger
            .command(json!({"type": "sync", "source": "fm", "sees": ["gpusAllocated"], "tenants": []}))
            .ok();
        report(&ledger, "east", still_shown);
        let reply = json!({"outcome": "applied", "replayed": false, "verdict": verdict, "holds": [{"server": "hgx-01"}]});
        assert_has(&release.finish().exits(exit).json(), reply);
    }
}

#[test]
fn release_fails_if_the_wait_is_too_long() {
    let ledger = ledger();
    report(&ledger, "east", &[]);
    ledger.cli("assign -t acme -s hgx-01").ok();
    ledger.cli("release -t acme --all --wait --timeout 1s").exits(1).says("the release stands");
    ledger.cli("release -t acme --all").ok().says("outcome unchanged").says("verdict pending");
}
