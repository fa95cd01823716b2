//! Grants, releases, quotas and leases.

crate::script::scenarios! {
    ports_are_released_though_no_gpu_is_allocated "
        given {}
        assign {tenant: a, servers: [s1]} => {counters: {gpusAllocated: 0, ufmAllocatedPorts: 8, ufmAllocatedServers: 1}}
        deleteTenant {tenant: a} => {code: STILL_HELD, detail: '~ufmAllocatedPorts is 8'}
        release {tenant: a, all: true}
          => {outcome: applied, verdict: unverified, holds: [{server: s1, plane: infiniband}], counters: {ufmAllocatedPorts: 0}}
        release {tenant: a, all: true} => {outcome: unchanged, holds: []}
        deleteTenant {tenant: a} => applied
    "

    without_a_compute_plane_ports_count_as_gpus_until_one_is_added "
        given {planes: [infiniband]}
        assign {tenant: a, servers: [s1], gpuIds: [1, 2]} => {counters: {gpusAllocated: 2, serversAllocated: 0}}
        allocate {tenant: b, servers: [s2]} => {counters: {gpusAllocated: 8, serversAllocated: 1, ufmAllocatedPorts: 8}}
        assign {tenant: a, servers: [s1], planes: [nvlink]} => NO_SUCH_PLANE
        release {tenant: b, servers: [s2], planes: [infiniband]} => {counters: {serversAllocated: 0}}
        updateFabric {planes: [compute]} => INVALID_COMMAND
        updateFabric {planes: [compute, infiniband]}
        tenant a => {counters: {gpusAllocated: 0, ufmAllocatedPorts: 2}, gpusCharged: 2}
    "

    a_gpu_takes_its_ports_along_whichever_allocation_gave_them "
        given {planes: [compute, infiniband, nvlink]}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2], planes: [compute]} as $gpus
        assign {tenant: a, servers: [s1], gpuIds: [2, 3]}
        release {tenant: a, allocation: $gpus}
          => {holds: [{plane: compute, gpuIds: [1, 2]}, {plane: infiniband, gpuIds: [2]}, {plane: nvlink, gpuIds: [2]}]}
        allocations => [{holds: [{gpuIds: [3]}, {gpuIds: [3]}]}]
    "

    an_attachment_takes_along_only_the_ports_of_gpus_that_are_not_kept "
        given {}
        allocate {tenant: a, servers: [s1], shared: true} as $attachment
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        assign {tenant: a, servers: [s1], gpuIds: [2]}
        release {tenant: a, allocation: $attachment} => {holds: [{attachment: shared}, {plane: infiniband, gpuIds: [2]}]}
        slots s1 => hfffffff
    "

    releasing_part_of_a_dedicated_server_makes_it_shared "
        given {}
        allocate {tenant: a, servers: [s1]} => {holds: [{plane: compute, attachment: dedicated}, {plane: infiniband}]}
        allocate {tenant: b, servers: [s1], shared: true} => {code: GPU_ALREADY_ALLOCATED, detail: '~dedicated to a'}
        release {tenant: a, servers: [s1], gpuIds: [8]}
        events => [{type: released}, {type: attachmentShared}]
        allocate {tenant: b, servers: [s1], gpuIds: [8]} => applied
        allocate {tenant: a, servers: [s1]} => {code: GPU_ALREADY_ALLOCATED, detail: '~b holds GPU 8'}
    "

    asking_again_grants_only_the_rest "
        given {}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2]} as $first
        allocate {tenant: a, servers: [s1], gpuIds: [2]} => {outcome: unchanged, allocation: $first, holds: []}
        allocate {tenant: a, servers: [s1], gpuIds: [2, 3]} => {holds: [{gpuIds: [3]}, {gpuIds: [3]}]}
        createTenant {tenant: a} => unchanged
        createTenant {tenant: a, maxGpusAllowed: 1} => ALREADY_EXISTS
    "

    a_quota_counts_each_gpu_once_and_refuses_only_growth "
        given {}
        updateTenant {tenant: a, maxGpusAllowed: 8}
        allocate {tenant: a, servers: [s1], planes: [compute]}
        updateTenant {tenant: a, maxGpusAllowed: 4}
        assign {tenant: a, servers: [s1]} => applied
        assign {tenant: a, servers: [s2], gpuIds: [1]} => {code: QUOTA_EXCEEDED, detail: '~8 of 4'}
        release {tenant: a, servers: [s1], gpuIds: [1]} => applied
        updateTenant {tenant: a, description: kept}
        tenant a => {maxGpusAllowed: 4}
        updateTenant {tenant: a, maxGpusAllowed: null}
        assign {tenant: a, servers: [s2]} => applied
    "

    a_dry_run_answers_in_full_and_changes_nothing "
        given {}
        allocate {tenant: a, servers: [s1], dryRun: true} => {outcome: applied, counters: {gpusAllocated: 8}, events: [{type: allocated}]}
        slots s1 => ffffffff
    "

    an_unknown_name_is_answered_with_a_near_one "
        given {}
        createTenant {tenant: acme}
        allocate {tenant: amce, servers: [s1]} => {code: TENANT_NOT_FOUND, detail: '~did you mean acme?'}
        allocate {tenant: a, servers: [S1]} => {code: SERVER_NOT_FOUND, detail: '~did you mean s1?'}
        allocate {tenant: a, servers: [s1], gpuIds: [9]} => {code: DEVICE_NOT_FOUND, detail: '~1 to 8'}
    "

    an_old_release_does_not_touch_the_new_holder "
        given {}
        allocate {tenant: a, servers: [s1], gpuIds: [1]} as $old
        release {tenant: a, allocation: $old}
        allocate {tenant: b, servers: [s1], gpuIds: [1]} as $new
        release {tenant: a, allocation: $old} => unchanged
        release {tenant: a, allocation: $new} => unchanged
        release {tenant: a, servers: [s1]} => unchanged
        tenant b => {counters: {gpusAllocated: 1, ufmAllocatedPorts: 1}}
    "

    an_old_release_does_not_touch_the_same_tenants_new_allocation "
        given {}
        allocate {tenant: a, servers: [s1]} as $old
        release {tenant: a, allocation: $old}
        allocate {tenant: a, servers: [s1]}
        release {tenant: a, allocation: $old} => {outcome: unchanged, counters: {gpusAllocated: 8}}
    "

    a_lease_ends_once_at_its_own_time_though_the_ledger_was_down "
        given {}
        allocate {tenant: a, servers: [s1], planes: [compute], ttlSeconds: 3600} as $lease
        assign {tenant: a, servers: [s1]}
        down 5h
        events => [{type: released, cause: expired, allocation: $lease, ended: true}, {type: released, cause: expired}]
        allocate {tenant: b, servers: [s1]} => applied
        renew {tenant: a, allocation: $lease, ttlSeconds: 60} => NOT_FOUND
        usage => {a: {held: 8}}
    "

    a_renewed_lease_runs_to_its_new_end "
        given {}
        assign {tenant: a, servers: [s1], ttlSeconds: 60} as $lease
        renew {tenant: b, allocation: $lease, ttlSeconds: 1} => NOT_FOUND
        renew {tenant: a, allocation: $lease, expiresAt: '2020-01-01T00:00:00Z'} => INVALID_COMMAND
        renew {tenant: a, allocation: $lease, ttlSeconds: 600}
        wait 9m
        slots s1 => hhhhhhhh
        wait 2m
        slots s1 => ffffffff
    "

    asking_again_with_another_end_says_that_the_old_one_stands "
        given {}
        allocate {tenant: a, servers: [s1], ttlSeconds: 60} as $lease
        allocate {tenant: a, servers: [s1]} => {outcome: unchanged, warnings: ['~$lease (until']}
    "

    a_part_of_a_gpu_is_a_share_of_it "
        given {servers: 0}
        list {name: s1, devices: [{gpuId: 1, devices: [{name: m0, resources: {mig: 1}}, {name: m1, resources: {mig: 1}}]}]}
        allocate {tenant: a, want: {resources: {mig: 1}}} => {counters: {gpuShares: 1}}
        tenant a => {gpusCharged: 0.5}
        slots s1 => h
        assign {tenant: b, servers: [s1]} => {code: GPU_ALREADY_ALLOCATED, detail: '~a holds GPU 1'}
        release {tenant: a, servers: [s1], gpuIds: [1]} => {counters: {gpuShares: 0}}
    "

    a_release_of_assigned_ports_leaves_those_that_came_with_gpus "
        given {}
        allocate {tenant: a, servers: [s1], gpuIds: [1, 2]}
        allocate {tenant: a, servers: [s2]}
        release {tenant: a, servers: [s2], gpuIds: [1]}
        assign {tenant: a, servers: [s1], gpuIds: [2, 3]}
        release {tenant: a, servers: [s1, s2], assigned: true} => {holds: [{server: s1, gpuIds: [3]}], counters: {ufmAllocatedPorts: 9}}
    "

    a_held_port_keeps_its_membership "
        given {}
        assign {tenant: a, servers: [s1], gpuIds: [1]}
        assign {tenant: a, servers: [s1], gpuIds: [1], membership: full} => unchanged
        assign {tenant: a, servers: [s1], membership: limited} => {code: ALREADY_EXISTS, detail: '~release them and assign'}
        assign {tenant: a, servers: [s1], gpuIds: [2], membership: limited} => applied
        assign {tenant: a, servers: [s1], gpuIds: [2], membership: full} => ALREADY_EXISTS
        assign {tenant: a, servers: [s1], gpuIds: [2]} => unchanged
    "
}
