//! The name is not the hardware, and health is not ownership.

crate::script::scenarios! {
    holds_follow_the_uuid_when_a_gpu_falls_off_the_bus "
        given {grace: 0, servers: 0}
        list {source: cmdb, name: s1, gpus: 3}
        list {name: s1, devices: [{gpuId: 1, uuid: U0}, {gpuId: 2, uuid: U1}, {gpuId: 3, uuid: U2}]}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2]}
        allocate {tenant: b, servers: [s1], gpuIds: [3]}
        list {name: s1, devices: [{gpuId: 1, uuid: U1}, {gpuId: 2, uuid: U2}]}
        # A source that only counts slots must not conjure up a GPU for the vacant one.
        list {source: cmdb, name: s1, gpus: 3} => unchanged
        devices => [{uuid: U1, gpuId: 1, tenant: a}, {uuid: U2, gpuId: 2, tenant: b}, {uuid: U0, gpuId: null, absent: true, tenant: a}]
        report {sees: [gpusAllocated], tenants: [{name: a, holds: [{uuids: [U1]}]}, {name: b, holds: [{server: s1, gpuIds: [2]}]}]}
          => {warnings: ['~ambiguous']}
        findings => [{kind: missing, tenant: a, holds: [{gpuIds: null, absentGpus: [gpu1]}]}]
        release {tenant: a, all: true} => {holds: [{gpuIds: [1], absentGpus: [gpu1]}, {}], counters: {gpusAllocated: 0}}
    "

    a_new_uuid_in_a_slot_is_a_new_gpu_and_holds_move_only_on_the_record "
        given {servers: 0}
        list {name: s1, devices: [{name: g, gpuId: 1, uuid: OLD}]}
        allocate {tenant: a, servers: [s1]} as $held
        updateTenant {tenant: a, maxGpusAllowed: 0}
        quarantine {server: s1, gpuIds: [1]}
        list {name: s1, devices: [{name: g, gpuId: 1, uuid: NEW}]}
        devices => [{name: g, uuid: NEW, quarantined: false, allocation: $held},
          | {name: OLD, gpuId: null, absent: true, quarantined: true, tenant: a}]
        tenant a => {unhealthyGpus: 1}
        replaceGpu {from: OLD, to: NONE} => DEVICE_NOT_FOUND
        replaceGpu {from: OLD, to: NEW}
        events => [{type: gpuReplaced}, {type: allocated, allocation: $held}, {type: released, cause: replaced}]
        allocations => [{id: $held, holds: [{gpuIds: [1], absentGpus: null, attachment: dedicated}, {gpuIds: [1]}]}]
        tenant a => {unhealthyGpus: 0, counters: {gpusAllocated: 1}}
        replaceGpu {from: OLD, to: NEW} => unchanged
        findings => []
    "

    a_replacement_passes_the_gate "
        given {servers: 0}
        list {name: s1, devices: [{uuid: U1}, {uuid: U2, healthy: false}, {uuid: U3}]}
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        allocate {tenant: b, servers: [s1], gpuIds: [3]}
        replaceGpu {from: U1, to: U2} => UNHEALTHY
        replaceGpu {from: U1, to: U3} => GPU_ALREADY_ALLOCATED
    "

    a_stale_source_does_not_bring_a_replaced_gpu_back "
        given {servers: 0}
        list {source: cmdb, name: s1, devices: [{gpuId: 1, uuid: OLD}]}
        list {name: s1, devices: [{gpuId: 1, uuid: NEW}]}
        list {source: cmdb, name: s1, devices: [{gpuId: 1, uuid: OLD}]} => unchanged
        devices => [{uuid: NEW, state: free}, {uuid: OLD, state: absent}]
    "

    a_gpu_that_moves_to_another_server_takes_its_holds_and_quarantine "
        given {servers: 0}
        list {name: s1, devices: [{uuid: U1}, {uuid: U2}]}
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        quarantine {server: s1, gpuIds: [2]}
        list {name: s2, devices: [{uuid: U1}, {uuid: U2}]} => {warnings: ['~moved']}
        slots s1 => aa
        slots s2 => hq
        devices {uuid: U1} => [{server: s2, tenant: a}]
    "

    the_order_of_inventory_does_not_matter_and_boards_of_one_name_are_both_kept "
        given {servers: 0}
        list {name: s2, model: A100, devices: [{gpuId: 2, resources: {memoryMiB: 81920}}, {gpuId: 1, resources: {memoryMiB: 40960}}]}
        list {name: s1, model: A100, devices: [{gpuId: 1, resources: {memoryMiB: 40960}, devices: [{name: vf0, kind: vf}]}]}
        devices => [{server: s1, name: gpu1}, {server: s1, name: vf0, parent: gpu1},
          | {server: s2, name: gpu1, resources: {memoryMiB: 40960}}, {server: s2, name: gpu2, resources: {memoryMiB: 81920}}]
        fabric => {gpus: 3}
    "

    sources_merge_and_any_word_of_ill_health_wins "
        given {servers: 0}
        list {source: cmdb, name: s1, labels: {rack: r1}, devices: [{name: numa0, kind: numa, devices: [{name: g1, gpuId: 1, model: L40S}, {name: g2, gpuId: 2}]}]}
        list {name: s1, labels: {driver: '570'}, devices: [{name: other, gpuId: 1, uuid: U1, healthy: false}]}
        list {source: k8s, name: s1, gpus: 2}
        devices => [{name: g1, uuid: U1, model: L40S, parent: numa0, state: unhealthy}, {name: g2, state: free}, {name: numa0}]
        list {source: k8s, name: s1, gpus: 2} => unchanged
        forgetSource {source: smi}
        slots s1 => ff
        # All that lies below a device shares its fate.
        quarantine {server: s1, device: numa0}
        unquarantine {server: s1, gpuIds: [1]} => {outcome: unchanged, warnings: ['~still applies']}
        allocate {tenant: a, servers: [s1], gpuIds: [1]} => QUARANTINED
    "

    only_a_source_that_listed_a_device_can_make_it_absent "
        given {}
        list {name: s1, gpus: 7}
        slots s1 => ffffffff
        list {name: s1, gpus: 6}
        slots s1 => ffffffaf
        allocate {tenant: a, servers: [s1]} => {code: UNHEALTHY, detail: '~GPU 7 of s1 is absent'}
        list {name: s1, labels: {}} => unchanged
        list {name: s1, gpus: 7}
        slots s1 => ffffffff
    "

    old_inventory_applies_unless_its_source_has_sent_newer "
        given {}
        report {observedAt: -2h, servers: [{name: s3, gpus: 2}], sees: [gpusAllocated], tenants: []}
          => {sync: {serversAdded: 1, setAside: true}, warnings: ['~an hour']}
        report {servers: [{name: s3, gpus: 2}]} => unchanged
        report {observedAt: -1h, servers: [{name: s3, gpus: 1}, {name: s4, gpus: 1}]} => {warnings: ['~s3']}
        fabric => {gpus: 19}
    "

    health_ends_no_hold_and_no_path_grants_an_unhealthy_gpu "
        given {}
        allocate {tenant: a, servers: [s1]}
        list {name: s1, devices: [{gpuId: 1, healthy: false}, {gpuId: 2, healthy: false}]}
        tenant a => {counters: {gpusAllocated: 8}, unhealthyGpus: 2}
        fabric => {freeGpus: 8}
        wait 1h
        usage => {a: {held: 8, unhealthy: 2}}
        release {tenant: a, all: true}
        allocate {tenant: b, servers: [s1]} => UNHEALTHY
        allocate {tenant: b, servers: [s1], gpuIds: [2, 3]} => UNHEALTHY
        assign {tenant: b, servers: [s1], gpuIds: [1]} => UNHEALTHY
        list {name: s2, healthy: false}
        allocate {tenant: b, servers: [s2], shared: true} => UNHEALTHY
    "

    a_count_of_unhealthy_gpus_lets_so_many_fewer_be_granted "
        given {}
        list {name: s1, unhealthyGpus: 2}
        fabric => {freeGpus: 14}
        allocate {tenant: a, servers: [s1]} => UNHEALTHY
        allocate {tenant: a, servers: [s1], gpuIds: [4, 5, 6, 7, 8]} => applied
        allocate {tenant: b, servers: [s1], gpuIds: [1, 2]} => UNHEALTHY
        # Once another source names them, they are not counted twice.
        list {source: dcgm, name: s1, devices: [{gpuId: 7, healthy: false}, {gpuId: 8, healthy: false}]}
        allocate {tenant: b, servers: [s1], gpuIds: [1, 2, 3]} => applied
    "

    a_quarantine_lasts_until_it_is_lifted "
        given {}
        allocate {tenant: a, servers: [s1]}
        quarantine {server: s1, gpuIds: [3]} => applied
        quarantine {server: s1, gpuIds: [3]} => unchanged
        list {name: s1, gpus: 8, healthy: true}
        release {tenant: a, all: true}
        slots s1 => ffqfffff
        unquarantine {server: s1, gpuIds: [3]}
        allocate {tenant: b, servers: [s1]} => applied
    "

    a_held_server_is_retired_only_by_force_and_on_the_record "
        given {grace: 0}
        allocate {tenant: a, servers: [s2], gpuIds: [1]}
        assign {tenant: b, servers: [s2], gpuIds: [2]}
        report {sees: [ufmAllocatedPorts], tenants: [{name: c, holds: [{server: s2, plane: infiniband, gpuIds: [5]}]}]}
        retire {servers: [s1, s2]} => {code: STILL_HELD, detail: '~a, b'}
        fabric => {servers: 2}
        retire {servers: [s2], force: true} => {holds: [{plane: compute, gpuIds: [1]}, {plane: infiniband, gpuIds: [1, 2]}]}
        findings => []
        retire {servers: [s2]} => unchanged
        release {tenant: a, servers: [s2]} => unchanged
        allocate {tenant: a, servers: [s2]} => SERVER_NOT_FOUND
        list {name: s2, gpus: 4} => {sync: {serversAdded: 1}}
        allocate {tenant: a, servers: [s2]} => {counters: {gpusAllocated: 4}}
    "

    a_refused_sync_changes_nothing "
        given {}
        report {servers: [{name: s3, gpus: 8}, {name: s4, aliases: [s1]}]} => ALREADY_EXISTS
        report {servers: [{name: s3, devices: [{uuid: U}]}, {name: s4, devices: [{uuid: U}]}]} => {detail: '~servers[1].devices (uuid)'}
        report {servers: [{name: s3, gpus: 1025}]} => {detail: '~servers[0].gpus'}
        fabric => {servers: 2}
    "

    the_largest_server_works "
        given {servers: 0}
        list {name: s1, gpus: 1024}
        allocate {tenant: a, servers: [s1], gpuIds: [1024]}
        assign {tenant: b, servers: [s1]} => GPU_ALREADY_ALLOCATED
        allocate {tenant: a, servers: [s1]} => {counters: {gpusAllocated: 1024}}
        list {source: other, name: s1, devices: [{name: nic}]} => TOO_LARGE
    "

    a_vaguer_name_of_the_same_model_does_not_replace_the_fuller "
        given {servers: 0}
        list {name: s1, gpus: 1, model: NVIDIA H100 80GB HBM3}
        list {source: slurm, name: s1, gpus: 1, model: h100}
        devices => [{model: NVIDIA H100 80GB HBM3}]
        list {source: slurm, name: s1, gpus: 1, model: h200}
        devices => [{model: h200}]
    "

    names_stay_unique_whatever_they_are "
        given {servers: 0}
        list {name: s1, devices: [{name: device, gpuId: 1, uuid: U1}]}
        list {name: s1, devices: [{name: device, gpuId: 1, uuid: U2}]}
        devices => [{name: device, uuid: U2}, {name: U1}]
    "

    a_gpu_does_not_shed_its_leak_by_moving "
        given {servers: 0}
        list {name: s1, devices: [{uuid: U1}]}
        report {sees: [gpusAllocated], tenants: [{name: x, holds: [{uuids: [U1]}]}]}
        list {name: s2, devices: [{uuid: U1}]} => {warnings: ['~moved', '~quarantined']}
        slots s2 => q
    "

    a_gpu_that_is_added_to_a_dedicated_server_is_billed_once_it_is_allocated "
        given {}
        allocate {tenant: a, servers: [s1]}
        list {name: s1, gpus: 10} => {warnings: ['~once they are allocated: s1']}
        wait 1h
        allocate {tenant: a, servers: [s1]} => {counters: {gpusAllocated: 10}}
        wait 1h
        usage => {a: {held: 18}}
    "

    a_replacement_in_a_dedicated_server_is_not_paid_for_twice "
        given {servers: 0}
        list {name: s1, devices: [{gpuId: 1, uuid: U1}]}
        allocate {tenant: a, servers: [s1]}
        list {name: s1, devices: [{gpuId: 1, uuid: U2}]} => {warnings: ['~replaced or released: U1 of s1']}
        tenant a => {counters: {gpusAllocated: 1}}
        replaceGpu {from: U1, to: U2} => applied
        allocations => [{holds: [{gpuIds: [1], attachment: dedicated}, {gpuIds: [1]}]}]
    "
}
