//! What a deleted tenant leaves to the next one of its name, or of its PKey.

crate::script::scenarios! {
    a_namesake_takes_back_only_what_it_held_itself "
        given {}
        assign {tenant: a, servers: [s1], gpuIds: [1, 2]}
        release {tenant: a, all: true}
        deleteTenant {tenant: a}
        createTenant {tenant: a}
        report {sees: [ufmAllocatedPorts], intervalSeconds: 600, tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2], ref: old}]}]}
        assign {tenant: a, servers: [s1], gpuIds: [1]} => WITHHELD
        assign {tenant: a, servers: [s1], gpuIds: [3]}
        release {tenant: a, all: true}
        wait 11m
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2, 3]}]}]}
        findings => [{kind: leak, state: open, size: 3}]
        assign {tenant: a, servers: [s1], gpuIds: [2]} => WITHHELD
        assign {tenant: a, servers: [s1], gpuIds: [3]} => applied
    "

    nor_does_it_get_what_a_bare_total_suggests "
        given {}
        assign {tenant: a, servers: [s1], gpuIds: [1, 2]}
        release {tenant: a, all: true}
        deleteTenant {tenant: a}
        createTenant {tenant: a}
        report {sees: [ufmAllocatedPorts], intervalSeconds: 600, tenants: [{name: a, counters: {ufmAllocatedPorts: 2}}]}
        be a
        assign {tenant: a, servers: [s1], gpuIds: [1]} => WITHHELD
        findings => []
    "

    a_namesakes_token_sees_its_own_leaks_and_no_inherited_one "
        given {}
        assign {tenant: a, servers: [s1], gpuIds: [1, 2]}
        release {tenant: a, all: true}
        deleteTenant {tenant: a}
        createTenant {tenant: a}
        report {sees: [ufmAllocatedPorts], intervalSeconds: 600, tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2], ref: old}]}]}
        findings => [{state: pending, holds: [{refs: [old]}]}]
        be a
        findings => []
        release {tenant: a, all: true} => {leaks: []}
        be operator
        wait 11m
        report {sees: [ufmAllocatedPorts], intervalSeconds: 600, tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2], ref: old}]}]}
        release {tenant: a, all: true} => {leaks: [{state: open}]}
        be a
        findings => []
        tenant a => {observed: []}
        release {tenant: a, all: true} => {leaks: []}
        assign {tenant: a, servers: [s2], gpuIds: [1]}
        be operator
        report {sees: [ufmAllocatedPorts], tenants: [{name: a, holds: [{server: s2, plane: infiniband, gpuIds: [1], ref: new}]}]}
        be a
        release {tenant: a, all: true} => {leaks: [{size: 1}]}
        findings => [{holds: [{refs: [new]}]}]
    "

    a_pkey_is_not_given_by_name_while_a_source_shows_its_deleted_tenant "
        given {grace: 0}
        assign {tenant: a, servers: [s1], gpuIds: [1, 2]}
        release {tenant: a, all: true}
        report {sees: [ufmAllocatedPorts], intervalSeconds: 600, tenants: [{name: a, holds: [{server: s1, plane: infiniband, gpuIds: [1, 2], ref: old}]}]}
        deleteTenant {tenant: a, force: true}
        createTenant {tenant: z, aliases: ['0x7ffe']} => {code: STILL_HELD, detail: '~deleted tenant a'}
        createTenant {tenant: a}
        updateTenant {tenant: b, aliases: ['0xFFFE']} => STILL_HELD
        report {sees: [ufmAllocatedPorts], tenants: []}
        createTenant {tenant: z, aliases: ['0x7ffe']} => applied
    "

    a_pkey_has_one_tenant_however_it_is_spelt "
        given {}
        createTenant {tenant: x, aliases: ['0x0010', '0x0020', '0xFFFC']}
        createTenant {tenant: z, aliases: ['0x8020']} => {code: ALREADY_EXISTS, detail: '~tenant x'}
        createTenant {tenant: '0x20'} => ALREADY_EXISTS
        createTenant {tenant: z}
        tenant z => {pkey: '0x7ffb'}
        updateTenant {tenant: x, aliases: ['0x0010']}
        updateTenant {tenant: z, aliases: ['0x8020']} => applied
    "
}
