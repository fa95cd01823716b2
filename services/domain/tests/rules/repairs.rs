//! `resolve`, and the guard of its revision.

use gpuledger_schema::FindingKind;
use serde_json::json;

use crate::comparison::agreed_fleet;

crate::script::scenarios! {
    a_release_never_frees_what_was_granted_since "
        given {}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2]}
        wait 11m
        report {sees: [gpusAllocated], tenants: []}
        release {tenant: a, servers: [s1], gpuIds: [2]}
        allocate {tenant: a, servers: [s1], gpuIds: [2, 3]}
        repair {kind: missing, action: release, revision: 1} => OUTDATED
        repair {kind: missing, action: adopt} => INVALID_COMMAND
        repair {kind: missing, action: release} => {holds: [{plane: compute, gpuIds: [1]}, {plane: infiniband, gpuIds: [1]}]}
        slots s1 => fhhfffff
        findings {state: open} => []
    "

    a_release_does_not_guess_which_units_a_count_means "
        given {grace: 0}
        allocate {tenant: a, servers: [s1]}
        report {shows: usage, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 3}]}]}
        findings => [{kind: idle, size: 5, actions: [dismiss]}]
        repair {kind: idle, action: release} => {code: INVALID_COMMAND, detail: '~does not say which'}
    "

    a_reclaim_covers_only_what_was_approved_and_closes_with_a_report "
        given {grace: 0}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2]}]}]}
        repair {kind: leak, action: reclaim}
        events => [{type: reclaimRequested, tenant: a, source: fm, holds: [{server: s1, gpuIds: [1, 2]}]}]
        repair {kind: leak, action: reclaim} => unchanged
        assign {tenant: a, servers: [s1], gpuIds: [1]}
        release {tenant: a, all: true}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2, 3]}]}]}
        findings => [{revision: 3, holds: [{gpuIds: [1, 2, 3]}], reclaim: {holds: [{gpuIds: [2]}]}}]
        report {sees: [ufmAllocatedPorts], tenants: []}
        findings => []
    "

    adopting_a_leak_grants_it_even_to_an_unknown_tenant "
        given {grace: 0}
        report {sees: [gpusAllocated], tenants: [{name: c, holds: [{server: s1, gpuIds: [4]}, {server: s2, count: 2}]}]}
        repair {kind: leak, action: adopt} => {holds: [{server: s1, gpuIds: [4]}, {server: s2, gpuIds: [1, 2]}]}
        tenant c => {counters: {gpusAllocated: 3}}
        findings => []
    "

    adopting_a_total_takes_back_the_suspected_release "
        given {grace: 0}
        assign {tenant: a, servers: [s2]}
        release {tenant: a, all: true}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 8}}, {name: b, counters: {ufmAllocatedPorts: 1}}]}
        repair {kind: leak, action: adopt} => {holds: [{server: s2, plane: infiniband}]}
        findings => [{tenant: b, actions: [reclaim, dismiss]}]
    "

    a_dismissed_finding_stays_closed_until_it_changes "
        given {grace: 0}
        report {sees: [gpusAllocated], intervalSeconds: 600, tenants: [{name: a, holds: [{server: s1, gpuIds: [1]}]}]}
        repair {kind: leak, action: dismiss}
        slots s1 => ffffffff
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, gpuIds: [1]}]}]} => unchanged
        findings => []
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, gpuIds: [1, 2]}]}]}
        findings => [{kind: leak, state: open, revision: 2}]
        slots s1 => wwffffff
    "

    a_dismissed_leak_becomes_a_conflict_once_another_holds_the_gpu "
        given {grace: 0}
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, gpuIds: [1]}]}]}
        repair {kind: leak, action: dismiss}
        allocate {tenant: b, servers: [s1], gpuIds: [1]} => applied
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, gpuIds: [1]}]}]}
        findings => [{kind: conflict, state: open, tenant: a, holders: [b]}]
    "
}

#[test]
fn an_empty_list_from_a_restarted_source_is_one_alarm_and_frees_nothing() {
    let (mut ledger, mut report) = agreed_fleet(1250);
    report["tenants"] = json!([]);
    for mode in ["compare", "follow", "compare"] {
        report["mode"] = json!(mode);
        assert!(ledger.must(report.clone()).sync.unwrap().set_aside);
    }
    let findings = ledger.read().findings(&crate::ledger::everything()).unwrap().items;
    let [alarm] = &findings[..] else { panic!("{findings:?}") };
    assert_eq!(
        (alarm.kind, alarm.revision, alarm.ledger, alarm.observed),
        (FindingKind::SuspectReport, Some(1), Some(10_000), Some(0))
    );
    assert_eq!(ledger.read().fabric().held_gpus, 10_000);

    ledger.must(json!({"type": "resolve", "finding": alarm.id, "revision": 1, "action": "accept"}));
    let findings: Vec<_> =
        ledger.open_findings().iter().map(|finding| (finding.kind, finding.size)).collect();
    assert_eq!(findings, [(FindingKind::Missing, 10_000)]);
    assert_eq!(ledger.read().fabric().held_gpus, 10_000);
    ledger.check_replay();
}

#[test]
fn a_suspect_report_is_forgotten_when_the_source_recovers() {
    let (mut ledger, report) = agreed_fleet(20);
    let empty = json!({"type": "sync", "source": "fm", "sees": ["gpusAllocated"], "tenants": []});
    ledger.must(empty.clone());
    ledger.must(json!({"type": "resolve", "finding": ledger.open_findings()[0].id, "revision": 1, "action": "dismiss"}));
    assert!(ledger.must(empty.clone()).sync.unwrap().set_aside);
    assert_eq!(ledger.open_findings(), []);

    assert!(!ledger.must(report).sync.unwrap().set_aside);
    // What the ledger has released itself may vanish all at once.
    ledger.must(json!({"type": "release", "tenant": "a", "all": true}));
    assert!(!ledger.must(empty).sync.unwrap().set_aside);
    assert_eq!(ledger.open_findings(), []);
    ledger.check_replay();
}

#[test]
fn accept_applies_only_the_report_that_was_seen_and_another_rack_does_not_clear_it() {
    let (mut ledger, mut report) = agreed_fleet(40);
    let servers = report["covers"].as_array().unwrap().clone();
    (report["covers"], report["tenants"]) = (json!(servers[..20]), json!([]));
    ledger.must(report.clone());
    ledger.must(json!({"type": "sync", "source": "fm", "sees": ["gpusAllocated"], "covers": [servers[39]],
                       "tenants": [{"name": "a", "holds": [{"server": servers[39], "count": 8}]}]}));
    let alarm = ledger.open_findings().remove(0);
    assert_eq!((alarm.kind, alarm.revision), (FindingKind::SuspectReport, Some(1)));

    report["tenants"] = json!([{"name": "x", "holds": [{"server": servers[0], "gpuIds": [1]}]}]);
    ledger.must(report);
    assert_eq!(
        ledger
            .send(json!({"type": "resolve", "finding": alarm.id, "revision": 1, "action": "accept"}))
            .status(),
        409
    );
}
