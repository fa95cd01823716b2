//! Free on paper is not free.

crate::script::scenarios! {
    with_no_live_source_a_released_unit_is_free_at_once "
        given {}
        allocate {tenant: a, servers: [s1]}
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 8}]}]}
        release {tenant: a, all: true} => {verdict: unverified, leaks: [{kind: leak, state: pending}]}
        allocate {tenant: b, servers: [s1]} => applied
    "

    a_released_gpu_waits_until_a_live_source_has_let_go "
        given {}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2]}
        report {sees: [ufmAllocatedPorts], intervalSeconds: 600, tenants: []}
        wait 10s
        release {tenant: a, all: true} => {verdict: pending}
        allocate {tenant: b, servers: [s1], gpuIds: [1]} => {code: WITHHELD, detail: '~next report of source fm'}
        ports {state: withheld} => [{gpuId: 1, withheldBy: [{cause: unconfirmed, source: fm, tenant: a}]}, {gpuId: 2}]
        # A listing that began before the release confirms nothing.
        report {sees: [ufmAllocatedPorts], observedAt: -5s, tenants: []}
        slots s1 => wwffffff
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [2]}]}]}
        slots s1 => fwffffff
        allocate {tenant: b, servers: [s1]} => {code: WITHHELD, detail: '~still shows a'}
        fabric => {freeGpus: 15, withheldGpus: 1}
        allocate {tenant: a, servers: [s1], gpuIds: [2]} => applied
    "

    only_a_source_that_sees_the_plane_and_covers_the_server_is_waited_for "
        given {}
        assign {tenant: a, servers: [s1]}
        allocate {tenant: a, servers: [s2]}
        report {source: k8s, sees: [gpusAllocated], covers: [s1], intervalSeconds: 600, tenants: []}
        release {tenant: a, all: true}
        fabric => {freeGpus: 16}
    "

    every_live_source_must_confirm "
        given {}
        allocate {tenant: a, servers: [s1]}
        report {source: k8s, sees: [gpusAllocated], intervalSeconds: 600, tenants: []}
        report {source: ufm, sees: [ufmAllocatedPorts], intervalSeconds: 600, tenants: []}
        release {tenant: a, all: true}
        report {source: k8s, sees: [gpusAllocated], tenants: []}
        slots s1 => wwwwwwww
        report {source: ufm, sees: [ufmAllocatedPorts], tenants: []}
        slots s1 => ffffffff
        tenant a => {verdict: clean}
    "

    a_count_withholds_that_many_on_its_server_the_released_ones_first "
        given {grace: 0}
        allocate {tenant: a, servers: [s1], gpuIds: [2, 3]}
        release {tenant: a, all: true}
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{server: s1, count: 3}]}, {name: x, holds: [{server: s1, count: 1}]}]}
        slots s1 => fwwfffww
    "

    a_total_withholds_the_latest_releases_and_keeps_to_them "
        given {grace: 0, servers: 3}
        assign {tenant: a, servers: [s1, s2, s3]}
        release {tenant: a, servers: [s1]}
        release {tenant: a, servers: [s2]}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 16}}]}
        findings => [{kind: leak, holds: [], suspects: [{server: s2}]}]
        slots s1 => ffffffff
        slots s2 => wwwwwwww
        release {tenant: a, servers: [s3]}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 8}}]}
        slots s2 => wwwwwwww
        slots s3 => ffffffff
        repair {kind: leak, action: dismiss}
        slots s2 => ffffffff
    "

    a_live_total_withholds_while_it_is_pending "
        given {}
        assign {tenant: a, servers: [s1]}
        release {tenant: a, all: true}
        report {sees: [ufmAllocatedPorts], intervalSeconds: 30, tenants: [{name: a, counters: {ufmAllocatedPorts: 4}}]}
        release {tenant: a, all: true} => {verdict: pending, leaks: [{state: pending, ledger: 0, observed: 4}]}
        slots s1 => wwwwwwww
        report {sees: [ufmAllocatedPorts], intervalSeconds: 30, tenants: []}
        slots s1 => ffffffff
    "

    a_source_that_is_gone_is_waited_for_until_an_operator_says_so "
        given {}
        allocate {tenant: a, servers: [s1]}
        report {sees: [gpusAllocated], intervalSeconds: 30, tenants: [{name: a, holds: [{server: s1, count: 8}]}]}
        release {tenant: a, all: true}
        wait 1d
        slots s1 => wwwwwwww
        repair {kind: staleSource, action: dismiss}
        slots s1 => ffffffff
        sources => [{}, {name: fm, live: false}]
        report {sees: [gpusAllocated], intervalSeconds: 30, tenants: [{name: a, holds: [{server: s1, gpuIds: [1]}]}]}
        slots s1 => wfffffff
        forgetSource {source: fm}
        slots s1 => ffffffff
        findings => []
        forgetSource {source: fm} => NOT_FOUND
    "

    after_a_restore_nothing_is_free_until_live_sources_have_looked "
        given {}
        report {sees: [gpusAllocated], covers: [s1], intervalSeconds: 600, tenants: []}
        restore
        allocate {tenant: a, servers: [s1]} => {code: WITHHELD, detail: '~restored'}
        slots s2 => ffffffff
        report {sees: [gpusAllocated], covers: [s1], tenants: []}
        slots s1 => ffffffff
    "

    another_grant_does_not_explain_an_older_count "
        given {grace: 0}
        assign {tenant: a, servers: [s1]}
        release {tenant: a, all: true}
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 8}}]}
        assign {tenant: a, servers: [s2]}
        slots s1 => wwwwwwww
        assign {tenant: a, servers: [s1]}
        findings {kind: leak} => []
    "

    nor_does_it_while_that_count_is_pending "
        given {}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2]}
        release {tenant: a, all: true}
        report {sees: [gpusAllocated], intervalSeconds: 600, tenants: [{name: a, holds: [{server: s1, count: 2}]}]}
        allocate {tenant: a, servers: [s1], gpuIds: [7, 8]}
        slots s1 => wwffffhh
    "

    a_server_in_excess_withholds_what_was_released_there_or_all_of_it "
        given {grace: 0}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2]}
        release {tenant: a, servers: [s1], gpuIds: [1]}
        release {tenant: a, all: true}
        report {sees: [serversAllocated], tenants: [{name: a, holds: [{server: s1, attachment: shared}]},
          | {name: x, holds: [{server: s2, attachment: dedicated}]}]}
        slots s1 => wwffffff
        slots s2 => wwwwwwww
        retire {servers: [s2]} => {code: STILL_HELD, detail: '~still shows'}
    "

    a_rack_that_falls_silent_confirms_nothing "
        given {}
        allocate {tenant: a, servers: [s1]}
        report {sees: [gpusAllocated], covers: [s1], intervalSeconds: 30, tenants: []}
        release {tenant: a, all: true}
        wait 5m
        report {sees: [gpusAllocated], covers: [s2], intervalSeconds: 30, tenants: []}
        slots s1 => wwwwwwww
    "

    a_released_share_waits_too "
        given {servers: 0}
        list {name: s1, devices: [{gpuId: 1, resources: {memoryMiB: 100}}]}
        allocate {tenant: a, want: {resources: {memoryMiB: 10}}}
        report {sees: [gpuShares], intervalSeconds: 600, tenants: []}
        release {tenant: a, all: true} => {verdict: pending}
        allocate {tenant: b, servers: [s1]} => WITHHELD
    "

    a_report_from_the_future_confirms_nothing "
        given {}
        report {sees: [gpusAllocated], intervalSeconds: 600, tenants: []}
        allocate {tenant: a, servers: [s1]}
        release {tenant: a, all: true}
        report {sees: [gpusAllocated], observedAt: --5h, tenants: []}
          => {sync: {setAside: true, untimely: true}, warnings: ['~in the future']}
        slots s1 => wwwwwwww
        # A clock that is only a little fast is forgiven.
        report {sees: [gpusAllocated], observedAt: --5s, tenants: []} => {sync: {setAside: false}}
        slots s1 => ffffffff
    "

    a_source_that_repeats_one_listing_goes_stale "
        given {}
        report {sees: [gpusAllocated], observedAt: '2027-01-01T00:00:00Z', intervalSeconds: 30, tenants: []}
        wait 1m
        report {sees: [gpusAllocated], observedAt: '2027-01-01T00:00:00Z', intervalSeconds: 30, tenants: []}
        findings => []
        wait 1m
        report {sees: [gpusAllocated], observedAt: '2027-01-01T00:00:00Z', intervalSeconds: 30, tenants: []}
          => {warnings: ['~repeats its listing']}
        findings => [{kind: staleSource}]
        report {sees: [gpusAllocated], intervalSeconds: 30, tenants: []}
        findings => []
    "

    a_repeated_listing_does_not_undo_the_dismissal_of_its_stale_source "
        given {}
        report {sees: [gpusAllocated], observedAt: '2027-01-01T00:00:00Z', intervalSeconds: 30, tenants: []}
        allocate {tenant: a, servers: [s1]}
        release {tenant: a, all: true}
        wait 2m
        repair {kind: staleSource, action: dismiss}
        report {sees: [gpusAllocated], observedAt: '2027-01-01T00:00:00Z', intervalSeconds: 30, tenants: []}
        slots s1 => ffffffff
    "

    only_a_report_on_the_released_server_makes_the_verdict_pending "
        given {}
        allocate {tenant: a, servers: [s1, s2]}
        report {sees: [gpusAllocated], covers: [s1], tenants: [{name: a, holds: [{server: s1, count: 8}]}]}
        release {tenant: a, all: true} => {verdict: unverified}
        report {sees: [gpusAllocated], covers: [s2], tenants: []}
        tenant a => {verdict: unverified}
        report {sees: [gpusAllocated], covers: [s1], tenants: [{name: a, holds: [{server: s1, count: 8}]}]}
        tenant a => {verdict: pending}
        allocate {tenant: a, servers: [s2], gpuIds: [1]}
        tenant a => {verdict: pending}
    "

    the_verdict_is_pending_while_a_later_report_of_any_source_shows_an_excess "
        given {}
        assign {tenant: a, servers: [s1]}
        release {tenant: a, all: true}
        report {sees: [gpusAllocated, ufmAllocatedPorts], tenants: [{name: a, counters: {ufmAllocatedPorts: 8}}]}
        release {tenant: a, all: true} => {verdict: pending, leaks: [{kind: leak, state: pending}]}
        report {sees: [gpusAllocated, ufmAllocatedPorts], tenants: []}
        tenant a => {verdict: clean}
    "
}
