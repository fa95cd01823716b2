//! What opens a finding, and what must not.

use serde_json::json;

use crate::ledger::Ledger;

crate::script::scenarios! {
    a_release_that_never_arrived_is_one_finding_however_many_reports_show_it "
        given {}
        allocate {tenant: a, servers: [s1]} as $lost
        report {sees: [gpusAllocated], tenants: []}
        findings => [{kind: missing, state: pending}]
        wait 11m
        report {sees: [gpusAllocated], tenants: []} => {sync: {findingsOpened: 1}}
        report {sees: [gpusAllocated], tenants: []} => unchanged
        findings => [{kind: missing, state: open, revision: 1, tenant: a, ledger: 8, observed: 0, since: '~T00:11:00',
          | holds: [{server: s1, gpuIds: [1, 2, 3, 4, 5, 6, 7, 8], allocations: [$lost]}]}]
        slots s1 => hhhhhhhh
    "

    ports_that_remain_are_a_leak_though_the_gpus_are_gone "
        given {planes: [compute, infiniband, nvlink]}
        allocate {tenant: a, servers: [s1]}
        release {tenant: a, all: true}
        wait 11m
        report {sees: [gpusAllocated, ufmAllocatedPorts, nmxcGpusAllocated],
          | tenants: [{name: a, counters: {gpusAllocated: 0, ufmAllocatedPorts: 8, nmxcGpusAllocated: 2}}]}
        release {tenant: a, all: true} => {outcome: unchanged, verdict: leaking,
          | leaks: [{counter: ufmAllocatedPorts, ledger: 0, observed: 8}, {counter: nmxcGpusAllocated, observed: 2}]}
        deleteTenant {tenant: a} => {code: STILL_HELD, detail: '~leaking'}
        report {sees: [gpusAllocated, ufmAllocatedPorts, nmxcGpusAllocated], tenants: []}
        release {tenant: a, all: true} => {verdict: clean, leaks: []}
    "

    swapped_ports_are_two_conflicts_though_every_total_matches "
        given {grace: 0}
        assign {tenant: a, servers: [s1], gpuIds: [1]}
        assign {tenant: b, servers: [s1], gpuIds: [2]}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [2], ref: pkey-a}]},
          | {name: b, holds: [{server: s1, plane: infiniband, gpuIds: [1]}]}]}
        findings => [{kind: conflict, tenant: a, holders: [b], ledger: 1, observed: 1, holds: [{gpuIds: [2], refs: [pkey-a]}]},
          | {kind: conflict, tenant: b, holders: [a]}]
        # Once the rightful holder leaves, the intruder is still there.
        release {tenant: b, all: true}
        findings {state: open} => [{kind: conflict, tenant: b}, {kind: leak, tenant: a, holds: [{gpuIds: [2]}]}]
        slots s1 => hwffffff
    "

    an_unknown_or_deleted_tenant_leaks_too "
        given {}
        updateTenant {tenant: a, aliases: [ns-a]}
        allocate {tenant: a, servers: [s1], gpuIds: [1]} as $gone
        release {tenant: a, all: true}
        deleteTenant {tenant: a}
        report {sees: [gpusAllocated], tenants: [{name: ns-a, holds: [{server: s1, gpuIds: [1]}]}, {name: stranger, holds: [{server: s2, gpuIds: [3]}]}]}
        findings => [{kind: leak, state: open, tenant: stranger}, {kind: leak, state: pending, tenant: a}]
        slots s2 => ffwfffff
        wait 11m
        report {sees: [gpusAllocated], tenants: [{name: ns-a, holds: [{server: s1, gpuIds: [1]}]}]}
        findings => [{state: open, tenant: a, holds: [{releasedFrom: $gone}]}]
        # A new tenant of that name is another tenant.
        createTenant {tenant: a}
        allocate {tenant: a, servers: [s1], gpuIds: [1]} => WITHHELD
    "

    a_finished_job_of_the_same_number_releases_nothing "
        given {grace: 0}
        report {mode: follow, shows: usage, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, gpuIds: [1], ref: job/4711}]}]}
        report {mode: follow, shows: usage, sees: [gpusAllocated], observedAt: -900d, tenants: []} => {sync: {setAside: true}}
        slots s1 => hfffffff
    "

    what_a_report_does_not_cover_or_see_is_unknown "
        given {grace: 0}
        allocate {tenant: a, servers: [s1, s2]}
        report {sees: [gpusAllocated], covers: [s1], tenants: [{name: a, holds: [{server: s1, count: 8}, {server: s2, count: 1}, {server: s9, count: 1}]}]}
          => {warnings: ['~s9', '~s2']}
        findings => []
        tenant a => {verdict: unverified, observed: [{counter: gpusAllocated, ledger: 8, observed: 8}]}
        report {sees: [gpusAllocated], covers: [s2], tenants: []}
        findings => [{kind: missing, counter: gpusAllocated, holds: [{server: s2}]}]
        report {sees: [gpusAllocated], covers: [s1], tenants: [{name: a, holds: [{server: s1, count: 8}]}]} => unchanged
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 16}}]}
        findings => [{kind: missing, revision: 1}]
    "

    a_misspelt_counter_is_refused "
        given {}
        report {sees: [ufmAllocatedPort], tenants: []} => {code: INVALID_COMMAND, detail: '~did you mean ufmAllocatedPorts?'}
        sources => [{name: cmdb}]
    "

    a_silent_source_is_stale_and_never_in_sync "
        given {planes: [compute]}
        report {sees: [gpusAllocated], intervalSeconds: 30, tenants: []}
        tenant a => {verdict: clean}
        wait 1h
        findings => [{kind: staleSource, source: fm, since: '~T00:01:30'}]
        sources => [{name: cmdb, stale: false}, {name: fm, stale: true}]
        tenant a => {verdict: unverified}
        report {sees: [gpusAllocated], intervalSeconds: 30, tenants: []}
        findings => []
        # It is not to blame for the ledger's own absence.
        down 1h
        wait 80s
        findings => []
    "

    a_listing_that_began_before_a_grant_or_release_proves_nothing "
        given {grace: 0}
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        wait 1m
        allocate {tenant: b, servers: [s1], gpuIds: [2]}
        release {tenant: a, all: true}
        wait 3s
        report {sees: [gpusAllocated], observedAt: -5s, tenants: [{name: a, holds: [{server: s1, gpuIds: [1]}]}]}
        findings => [{kind: leak, state: pending, id: null}, {kind: missing, state: pending}]
        # Time alone opens nothing.
        wait 2h
        findings {state: open} => []
    "

    a_late_report_changes_no_view "
        given {grace: 0}
        report {sees: [gpusAllocated], tenants: []}
        report {sees: [gpusAllocated], observedAt: -10s, tenants: [{name: a, counters: {gpusAllocated: 3}}]}
          => {outcome: unchanged, sync: {setAside: true}, warnings: ['~latest']}
        findings => []
    "

    a_late_report_on_other_servers_counts "
        given {grace: 0}
        report {sees: [gpusAllocated], covers: [s1], tenants: []}
        report {sees: [gpusAllocated], covers: [s2], observedAt: -10s, tenants: [{name: a, holds: [{server: s2, count: 1}]}]}
        findings => [{kind: leak, state: open}]
        report {sees: [gpusAllocated], covers: [s1], observedAt: -5s, tenants: []} => {sync: {setAside: true}}
    "

    a_total_is_explained_while_each_server_may_still_lag "
        given {}
        assign {tenant: a, servers: [s1]}
        release {tenant: a, all: true}
        assign {tenant: a, servers: [s2]}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 16}}]}
        findings => [{state: pending, size: 8}]
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 17}}]}
        findings => [{state: open, size: 1}, {state: pending, size: 8}]
    "

    holds_that_fall_short_of_their_total_prove_nothing_missing "
        given {grace: 0}
        allocate {tenant: a, servers: [s1, s2]}
        report {sees: [gpusAllocated], tenants: [{name: a, counters: {gpusAllocated: 16}, holds: [{server: s1, gpuIds: [1]}]}]}
        findings => []
    "

    using_less_is_idle_and_using_parts_of_a_whole_gpu_is_nothing "
        given {grace: 0, servers: 0}
        list {name: s1, devices: [{gpuId: 1, uuid: U1, resources: {memoryMiB: 100}}, {gpuId: 2, uuid: U2}]}
        allocate {tenant: a, servers: [s1]}
        report {shows: usage, sees: [gpusAllocated, gpuShares, memoryMiB], tenants: [{name: a, holds: [{uuids: [U1], resources: {memoryMiB: 30}}]}]}
        findings => [{kind: idle, holds: [{gpuIds: [2]}]}]
    "

    units_are_known_by_uuid_guid_and_alias "
        given {grace: 0, servers: 0}
        list {name: s1, aliases: [s1.prod], devices: [{gpuId: 1, uuid: U1, portGuid: '0x0A'}, {gpuId: 2, uuid: U2}]}
        updateTenant {tenant: a, aliases: ['team-*']}
        updateTenant {tenant: b, aliases: ['team-b*']}
        createTenant {tenant: c, aliases: ['team-*']} => ALREADY_EXISTS
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        allocate {tenant: b, servers: [s1], gpuIds: [2]}
        report {sees: [gpusAllocated, ufmAllocatedPorts], tenants: [{name: team-x, holds: [{uuids: [U1]}]}, {name: team-y, holds: [{guids: ['000000000000000a']}]},
          | {name: team-blue, holds: [{server: s1.prod, count: 1}, {server: s1.prod, guids: ['0xff']}]}]}
          => {warnings: ['~0x00000000000000ff']}
        findings => []
    "

    resources_and_attachments_are_compared "
        given {grace: 0, servers: 0}
        list {name: s1, resources: {VCPU: 64}, devices: [{gpuId: 1}, {gpuId: 2, resourceName: habana.ai/gaudi}]}
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        report {sees: [habana.ai/gaudi, nvidia.com/gpu, VCPU, serversAllocated], tenants: [
          | {name: a, holds: [{server: s1, count: 1, resourceName: habana.ai/gaudi}, {server: s1, resources: {VCPU: 4}}]},
          | {name: b, holds: [{server: s1, attachment: shared}]}]}
        findings => [{kind: leak, counter: VCPU, size: 4}, {kind: leak, counter: habana.ai/gaudi},
          | {kind: leak, tenant: b, counter: serversAllocated}, {kind: missing, counter: nvidia.com/gpu}]
    "

    ports_kept_after_their_gpu_is_given_up_are_stranded "
        given {}
        allocate {tenant: a, servers: [s1]}
        assign {tenant: b, servers: [s2]}
        release {tenant: a, servers: [s1], planes: [compute]} => {verdict: pending, leaks: [{kind: stranded, state: pending, size: 8}]}
        wait 11m
        findings => [{kind: stranded, state: open, tenant: a, counter: ufmAllocatedPorts, source: null}]
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        findings => [{revision: 2, holds: [{gpuIds: [2, 3, 4, 5, 6, 7, 8]}]}]
        repair {kind: stranded, action: release} => {holds: [{plane: infiniband, gpuIds: [2, 3, 4, 5, 6, 7, 8]}]}
        findings => []
    "

    adopting_creates_tenants_and_passes_gate_and_quota_but_books_nothing_twice "
        given {grace: 0}
        list {name: s1, devices: [{gpuId: 1, healthy: false}]}
        updateTenant {tenant: a, maxGpusAllowed: 1}
        allocate {tenant: b, servers: [s1], gpuIds: [8]}
        report {mode: adopt, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 2}]},
          | {name: c, holds: [{server: s1, gpuIds: [2, 8]}]}, {name: d, holds: [{server: s1, count: 4}]}]}
        allocations => [{tenant: b}, {tenant: a, adoptedFrom: fm, holds: [{gpuIds: [3, 4]}]}, {tenant: c, holds: [{gpuIds: [2]}]},
          | {tenant: d, holds: [{gpuIds: [1, 5, 6, 7]}]}]
        findings => [{kind: conflict, tenant: c}]
        report {mode: adopt, sees: [gpusAllocated], tenants: []}
        slots s1 => hhhhhhhh
    "

    following_releases_only_what_the_source_adopted "
        given {}
        allocate {tenant: a, servers: [s1], gpuIds: [5]}
        report {mode: follow, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 3}]}]}
        slots s1 => hhffhfff
        report {mode: follow, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 3}]}]} => unchanged
        report {mode: follow, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 2}]}, {name: b, holds: [{server: s1, gpuIds: [1]}]}]}
        devices {tenant: a} => [{gpuId: 2}, {gpuId: 5}]
        devices {tenant: b} => [{gpuId: 1}]
        report {mode: follow, sees: [gpusAllocated], tenants: []}
        slots s1 => ffffhfff
    "

    a_followed_fabric_manager_shows_its_own_leaks "
        given {}
        report {mode: follow, sees: [serversAllocated, ufmAllocatedPorts],
          | tenants: [{name: a, holds: [{server: s1, attachment: shared}, {server: s1, plane: infiniband, gpuIds: [1, 2]}]}]}
        report {mode: follow, sees: [serversAllocated, ufmAllocatedPorts], tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2]}]}]}
        wait 11m
        findings => [{kind: stranded, state: open, holds: [{server: s1, gpuIds: [1, 2]}]}]
    "

    an_old_listing_does_not_undo_a_release "
        given {}
        allocate {tenant: a, servers: [s1]}
        wait 1m
        release {tenant: a, all: true}
        report {mode: adopt, sees: [gpusAllocated], observedAt: -5s, tenants: [{name: a, holds: [{server: s1, gpuIds: [1]}, {server: s1, count: 2}]}]}
        allocations => []
    "

    disputed_hours_are_metered_apart "
        given {grace: 0}
        allocate {tenant: a, servers: [s1]}
        allocate {tenant: b, servers: [s2]}
        wait 1h
        release {tenant: a, all: true}
        report {sees: [gpusAllocated, ufmAllocatedPorts], tenants: [{name: a, counters: {gpusAllocated: 8, ufmAllocatedPorts: 8}}]}
        wait 4h
        report {sees: [gpusAllocated, ufmAllocatedPorts], tenants: [{name: b, counters: {gpusAllocated: 8, ufmAllocatedPorts: 8}}]}
        wait 1h
        usage => {a: {held: 8, leaked: 32, unused: 0}, b: {held: 48, leaked: 0, unused: 32}}
    "

    units_that_cannot_be_placed_are_not_taken_for_none "
        given {grace: 0}
        assign {tenant: a, servers: [s1], gpuIds: [1, 2]}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{guids: [a1, a2]}]}]} => {warnings: ['~match no GPU']}
        findings => []
        release {tenant: a, all: true}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{guids: [a1, a2]}]}]}
        findings => [{kind: leak, state: open, observed: 2}]
        slots s1 => wwffffff
    "

    a_server_under_an_unknown_name_frees_nothing_and_is_not_missing "
        given {grace: 0}
        report {mode: follow, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 2}]}]}
        report {mode: follow, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1.prod, count: 2}]}]} => {warnings: ['~s1.prod']}
        slots s1 => hhffffff
        findings {state: open} => []
    "

    a_count_does_not_stand_for_what_was_granted_after_it "
        given {}
        report {mode: follow, sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 2}]}]}
        wait 1m
        allocate {tenant: a, servers: [s1], gpuIds: [7, 8]}
        report {mode: follow, sees: [gpusAllocated], observedAt: -5s, tenants: [{name: a, holds: [{server: s1, count: 2}]}]}
        slots s1 => hhffffhh
    "

    ports_that_are_given_up_twice_are_stranded_once "
        given {grace: 0}
        allocate {tenant: a, servers: [s1], shared: true}
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        release {tenant: a, servers: [s1], gpuIds: [1], planes: [compute]}
        release {tenant: a, servers: [s1], planes: [compute]}
        wait 1m
        findings => [{kind: stranded, revision: 1}]
        report {intervalSeconds: 0, servers: []} => {detail: '~intervalSeconds'}
    "

    a_count_on_another_tenants_dedicated_server_is_a_conflict "
        given {grace: 0}
        allocate {tenant: b, servers: [s1]}
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 2}]}, {name: b, holds: [{server: s1, count: 8}]}]}
        findings => [{kind: conflict, state: open, tenant: a, size: 2, holders: [b]}]
        release {tenant: b, all: true}
        findings {tenant: a} => [{kind: leak, state: open, size: 2}]
        slots s1 => ffffffww
    "
}

/// A ledger in which `a` holds so many servers, and the report of a source that agrees.
pub(crate) fn agreed_fleet(servers: usize) -> (Ledger, serde_json::Value) {
    let mut ledger = Ledger::new();
    let names: Vec<_> =
        (0..servers).map(|number| format!("server-with-a-name-of-ordinary-length-{number}")).collect();
    ledger.must(json!({"type": "createFabric", "planes": ["compute"], "graceSeconds": 0}));
    ledger.must(json!({"type": "createTenant", "tenant": "a"}));
    let inventory: Vec<_> = names.iter().map(|name| json!({"name": name, "gpus": 8})).collect();
    ledger.must(json!({"type": "sync", "source": "cmdb", "servers": inventory}));
    ledger.must(json!({"type": "allocate", "tenant": "a", "servers": names}));
    let holds: Vec<_> =
        names.iter().map(|name| json!({"server": name, "gpuIds": [1, 2, 3, 4, 5, 6, 7, 8]})).collect();
    let report = json!({"type": "sync", "source": "fm", "servers": inventory, "sees": ["gpusAllocated"], "covers": names,
                        "tenants": [{"name": "a", "holds": holds}]});
    ledger.must(report.clone());
    (ledger, report)
}

#[test]
fn large_effects_are_several_events_and_a_repeated_report_is_one_small_one() {
    let (mut ledger, report) = agreed_fleet(4000);
    ledger.must(report);
    assert!(gpuledger_schema::json_len(&ledger.log.last().unwrap().1) < 1024);

    let before = ledger.state.seq();
    let released = ledger.must(json!({"type": "release", "tenant": "a", "all": true}));
    assert!(released.seq > before + 1);
    assert_eq!(released.holds.unwrap().len(), 4000);
    ledger.check_replay();
}

#[test]
fn a_busy_server_forgets_without_a_false_alarm() {
    let (mut ledger, _) = agreed_fleet(1);
    let server = "server-with-a-name-of-ordinary-length-0";
    ledger.must(json!({"type": "updateFabric", "graceSeconds": 600}));
    ledger.must(json!({"type": "release", "tenant": "a", "all": true}));
    for number in 0..200 {
        let tenant = format!("t{number}");
        ledger.must(json!({"type": "createTenant", "tenant": tenant}));
        ledger.must(json!({"type": "allocate", "tenant": tenant, "servers": [server]}));
        ledger.must(json!({"type": "release", "tenant": tenant, "all": true}));
    }
    let report = json!({"type": "sync", "source": "fm", "sees": ["gpusAllocated"], "tenants": [{"name": "t0", "holds": [{"server": server, "gpuIds": [1]}]}]});
    ledger.must(report.clone());
    assert_eq!(ledger.open_findings(), []);
    ledger.pass(601 * gpuledger_schema::Time::SECOND);
    ledger.must(report);
    assert_eq!(ledger.open_findings().len(), 1);
    ledger.check_replay();
}
