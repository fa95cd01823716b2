//! A share of a device below a GPU, such as a MIG instance, is a share of that GPU.

#[track_caller]
fn check(script: &str) {
    crate::script::check(&format!("{SLICED}\n{script}"));
}

const SLICED: &str = "
    given {servers: 0, grace: 0}
    list {name: s1, devices: [{gpuId: 1, uuid: U1, devices: [{name: m1, kind: mig, resources: {mig: 1}}]},
      | {gpuId: 2, uuid: U2, devices: [{name: m2, kind: mig, resources: {mig: 1}}]}, {gpuId: 3, uuid: U3}]}
";

#[test]
fn a_part_of_another_tenants_gpu_is_not_adopted() {
    check("
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        report {mode: adopt, sees: [mig], tenants: [{name: b, holds: [{server: s1, device: m1, resources: {mig: 1}}]}]}
          => {sync: {holdsAdopted: 0}}
        findings => [{tenant: b, state: open}]
    ");
}

#[test]
fn it_is_adopted_and_followed_as_a_share() {
    check("
        report {mode: follow, sees: [gpuShares], tenants: [{name: b, holds: [{server: s1, device: m1, resources: {mig: 1}}]}]}
          => {sync: {holdsAdopted: 1}}
        findings => []
        devices {tenant: b} => [{uuid: U1}, {name: m1}]
        report {mode: follow, sees: [gpuShares], tenants: []} => {sync: {holdsReleased: 1}}
    ");
}

#[test]
fn its_release_takes_the_port_along_or_strands_it() {
    check(
        "
        allocate {tenant: a, want: {resources: {mig: 1}}} as $first
        assign {tenant: a, servers: [s1], gpuIds: [1]}
        release {tenant: a, allocation: $first} => {counters: {ufmAllocatedPorts: 0}}
        allocate {tenant: a, want: {resources: {mig: 1}}}
        assign {tenant: a, servers: [s1], gpuIds: [1]}
        release {tenant: a, all: true, planes: [compute]} => {leaks: [{kind: stranded}]}
        findings => [{kind: stranded, holds: [{gpuIds: [1]}]}]
    ",
    );
}

#[test]
fn it_moves_to_a_replacement_that_is_free_and_sliced_alike() {
    check(
        "
        allocate {tenant: a, want: {resources: {mig: 1}}} => {holds: [{device: m1}]}
        replaceGpu {from: U1, to: U3} => {code: NO_FIT, detail: '~device m1'}
        replaceGpu {from: U1, to: U2} => applied
        allocations => [{holds: [{device: m2, resources: {mig: 1}}]}]
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        replaceGpu {from: U1, to: U2} => GPU_ALREADY_ALLOCATED
    ",
    );
}

#[test]
fn it_follows_its_gpu_to_another_server() {
    check("
        allocate {tenant: a, want: {resources: {mig: 1}}}
        list {name: s2, devices: [{gpuId: 1, uuid: U1, devices: [{name: slice, kind: mig, resources: {mig: 1}}]}]}
        allocations => [{holds: [{server: s2, device: slice}]}]
    ");
}

#[test]
fn a_repair_releases_it() {
    check(
        "
        allocate {tenant: a, want: {resources: {mig: 1}}}
        report {sees: [gpuShares], tenants: []}
        repair {kind: missing, action: release} => {holds: [{device: m1}]}
        findings => []
    ",
    );
}

#[test]
fn a_gpu_that_is_held_whole_may_be_used_in_parts() {
    check(
        "
        allocate {tenant: a, servers: [s1], gpuIds: [1]}
        report {sees: [mig], tenants: [{name: a, holds: [{server: s1, device: m1, resources: {mig: 1}}]}]}
        findings => []
        allocate {tenant: a, servers: [s1]}
        report {sees: [mig], tenants: []}
        findings => []
    ",
    );
}

#[test]
fn it_stays_with_its_gpu_when_a_replacement_has_a_part_of_the_same_name() {
    check(
        "
        allocate {tenant: a, want: {resources: {mig: 1}}} => {holds: [{device: m1}]}
        assign {tenant: a, servers: [s1], gpuIds: [1]}
        list {name: s1, devices: [{gpuId: 1, uuid: U9, devices: [{name: m1, kind: mig, resources: {mig: 1}}]}]}
        replaceGpu {from: U1, to: U9} => applied
        devices {tenant: a} => [{uuid: U9}, {name: m1}]
    ",
    );
}

#[test]
fn it_moves_to_a_healthy_part() {
    check(
        "
        allocate {tenant: a, want: {resources: {mig: 1}}}
        list {name: s2, devices: [{gpuId: 1, uuid: U9, devices: [{name: n1, kind: mig, healthy: false, resources: {mig: 1}},
          | {name: n2, kind: mig, resources: {mig: 1}}]}]}
        replaceGpu {from: U1, to: U9} => applied
        allocations => [{holds: [{device: n2}]}]
    ",
    );
}

#[test]
fn a_whole_gpu_below_a_replaced_one_stays_held() {
    check(
        "
        list {name: s2, devices: [{gpuId: 1, uuid: U8, devices: [{gpuId: 2, uuid: U9}]}]}
        allocate {tenant: a, servers: [s2], gpuIds: [1, 2]}
        replaceGpu {from: U8, to: U3} => applied
        tenant a => {counters: {gpusAllocated: 2}}
    ",
    );
}

#[test]
fn it_stays_held_when_its_gpu_comes_back_or_changes_slots() {
    for (first, second) in [("U9", "U2"), ("U2", "U1")] {
        check(&format!(
            "
            allocate {{tenant: a, want: {{resources: {{mig: 1}}}}}}
            allocate {{tenant: a, want: {{resources: {{mig: 1}}}}}}
            {}
            {}
            allocate {{tenant: b, want: {{resources: {{mig: 1}}}}}} => NO_FIT
            devices {{tenant: a}} => [{{uuid: U1}}, {{uuid: U2}}, {{name: m1}}, {{name: m2}}]
            ",
            sliced(first, second),
            sliced("U1", "U2"),
        ));
    }
}

/// Lists these two GPUs, with parts that are named after their slots.
fn sliced(first: &str, second: &str) -> String {
    let gpu = |slot, uuid| {
        format!(
            "{{gpuId: {slot}, uuid: {uuid}, devices: [{{name: m{slot}, kind: mig, resources: {{mig: 1}}}}]}}"
        )
    };
    format!("list {{name: s1, devices: [{}, {}]}}", gpu(1, first), gpu(2, second))
}

/// With `a` on U1's part, and no other GPU in sight, these must leave `b` nothing.
#[test]
fn a_held_part_under_a_new_name_is_not_granted_again() {
    let part =
        |name: &str, resource: &str| format!("{{name: {name}, kind: mig, resources: {{{resource}: 1}}}}");
    let list = |slot: u32, parts: &[String]| {
        format!("list {{name: s1, devices: [{{gpuId: {slot}, uuid: U1, devices: [{}]}}]}}", parts.join(", "))
    };
    let (m1, m3) = (part("m1", "mig"), part("m3", "mig"));
    let stories = [
        // An older part of the same sort is long gone.
        (
            list(1, &[m1.clone(), part("old", "mig")]) + "\n" + &list(1, std::slice::from_ref(&m1)),
            vec![m3.clone()],
        ),
        // Another source sees the move first.
        ("list {source: cmdb, name: s1, devices: [{gpuId: 3, uuid: U1}]}".into(), vec![m3.clone()]),
        // The GPU has gained a part of another sort.
        (String::new(), vec![part("x3", "big"), m3.clone()]),
        // A listing has given it a resource that the next leaves out.
        (list(1, &[part("m1", "memory")]), vec![m3.clone()]),
        // The GPU has lost a free part of the same sort.
        (list(1, &[m1, part("spare", "mig")]), vec![m3]),
    ];
    for (before, parts) in stories {
        check(&format!(
            "
            allocate {{tenant: a, want: {{resources: {{mig: 1}}}}}} => {{holds: [{{device: m1}}]}}
            {before}
            {}
            allocate {{tenant: b, want: {{resources: {{mig: 1}}}}}} => NO_FIT
            allocations => [{{holds: [{{device: m3}}]}}]
            ",
            list(3, &parts),
        ));
    }
}

#[test]
fn a_part_of_which_nothing_is_said_does_not_revive_a_lost_one() {
    check(
        "
        list {name: s1, devices: [{gpuId: 1, uuid: U1}]}
        list {name: s1, devices: [{gpuId: 1, uuid: U1, devices: [{name: nic0}]}]}
        allocate {tenant: a, want: {resources: {mig: 1}}} => NO_FIT
    ",
    );
}

#[test]
fn parts_that_are_numbered_across_the_server_keep_their_order_when_their_gpu_moves() {
    check(
        "
        allocate {tenant: a, want: {resources: {mig: 1}}} => {holds: [{device: m1}]}
        list {name: s1, devices: [{gpuId: 1, uuid: U1, devices: [{name: m1, kind: mig, resources: {mig: 1}},
          | {name: m2, kind: mig, resources: {mig: 1}}]}]}
        list {name: s1, devices: [{gpuId: 2, uuid: U1, devices: [{name: m1, kind: mig, resources: {mig: 1}},
          | {name: m0, kind: mig, resources: {mig: 1}}]}]}
        allocations => [{holds: [{device: m0}]}]
    ",
    );
}

#[test]
fn a_hold_stays_on_its_part_whatever_the_other_parts_are_and_however_they_are_listed() {
    const SORTS: [&str; 4] = ["mem: 10", "mem: 20", "mem: 10, dec: 1", "mem: 10, enc: 1"];
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let sorts: Vec<_> = (0..random.usize(1..6)).map(|_| SORTS[random.usize(..SORTS.len())]).collect();
        let (held, is_bare) = (random.usize(..sorts.len()), random.u8(..4) == 0);
        let mut list = |slot: u32, is_bare: bool| {
            let part = |(number, sort)| match is_bare {
                true => format!("{{name: g{slot}-{number}}}"),
                false => format!("{{name: g{slot}-{number}, kind: mig, resources: {{{sort}}}}}"),
            };
            let mut parts: Vec<_> = sorts.iter().enumerate().map(part).collect();
            random.shuffle(&mut parts);
            format!(
                "list {{name: s2, devices: [{{gpuId: {slot}, uuid: U9, devices: [{}]}}]}}",
                parts.join(", ")
            )
        };
        let (before, moved, again) = (list(1, false), list(3, is_bare), list(3, false));
        check(&format!(
            "
            {before}
            report {{mode: adopt, sees: [mem], tenants: [{{name: a, holds: [{{server: s2, device: g1-{held}, resources: {{mem: 10}}}}]}}]}}
            {moved}
            {again}
            allocations => [{{holds: [{{device: g3-{held}}}]}}]
            "
        ));
    }
}

/// `1:U1[m0,m1=40]` is a GPU in slot 1 with parts of 10 and 40 `mem`. `m0?` has only a name, `m0+` a second
/// resource, and `m0@M` a UUID.
fn listing(head: &str, gpus: &str) -> String {
    let part = |part: &str| match part.split_once(['=', '@', '?', '+']) {
        Some((name, "")) if part.ends_with('?') => format!("{{name: {name}}}"),
        Some((name, "")) => format!("{{name: {name}, kind: mig, resources: {{mem: 10, dec: 1}}}}"),
        Some((name, uuid)) if part.contains('@') => {
            format!("{{name: {name}, uuid: {uuid}, kind: mig, resources: {{mem: 10}}}}")
        }
        Some((name, size)) => format!("{{name: {name}, kind: mig, resources: {{mem: {size}}}}}"),
        None => format!("{{name: {part}, kind: mig, resources: {{mem: 10}}}}"),
    };
    let gpu = |gpu: &str| {
        let (gpu, parts) = gpu.trim_end_matches(']').split_once('[').unwrap();
        let parts: Vec<_> = parts.split_terminator(',').map(part).collect();
        format!("{{gpuId: {}, devices: [{}]}}", gpu.replace(':', ", uuid: "), parts.join(", "))
    };
    format!("list {{{head}, devices: [{}]}}", gpus.split(' ').map(gpu).collect::<Vec<_>>().join(", "))
}

/// `a` holds the part `m2` of the first listing.
#[track_caller]
fn check_held(first: &str, then: &str) {
    crate::script::check(&format!(
        "
        given {{servers: 0, grace: 0}}
        {}
        report {{mode: adopt, sees: [mem], tenants: [{{name: a, holds: [{{server: s1, device: m2, resources: {{mem: 10}}}}]}}]}}
          => {{sync: {{holdsAdopted: 1}}}}
        {then}
        ",
        listing("name: s1", first)
    ));
}

#[test]
fn a_gpu_is_quarantined_when_it_is_unsure_which_of_its_parts_is_held() {
    for (first, head, then) in [
        ("1:U1[m0] 2:U2[m1,m2,m3]", "name: s1", "1:U1[] 2:U2[m0,m1,m2]"),
        ("1[m1=5] 2[m2]", "name: s1", "1[m1=5,m2] 2[m3]"),
        ("1[m0,m1] 2[m2,m3]", "name: s1", "1[] 2[m0,m1]"),
        ("1:U1[m1=40,m2]", "name: s1", "1:U1[m1,m2=40]"),
        ("1:U1[m1,m2]", "name: s1", "3:U1[g0@MX,g1@MY]"),
        ("1:U1[m1,m2+]", "name: s1", "3:U1[g1]"),
        ("1:U1[m1,m2+]", "name: s1", "3:U1[g0?,g1]"),
        ("1:U1[m2]", "name: s1", "3:U1[g0+]"),
        ("1:U1[m2]", "name: s1, source: agent", "1:U1[slice]"),
        ("1:U1[m1,m2]", "name: s2", "1:U1[m2,m3]"),
        ("1:U1[m1@MX,m2@MY]", "name: s2", "1:U1[m1@MZ,m2@MX]"),
    ] {
        println!("{first} becomes {then}");
        let list = listing(head, then);
        check_held(
            first,
            &format!(
                "{list} => applied\nallocate {{tenant: b, want: {{resources: {{mem: 10}}}}}} => NO_FIT\n{list} => unchanged"
            ),
        );
    }
}

#[test]
fn the_sync_warns_and_an_operator_lifts_the_quarantine() {
    let list = listing("name: s1", "1:U1[m2,m3]");
    check_held(
        "1:U1[m1,m2]",
        &format!(
            "
            {list} => {{warnings: ['~then unquarantine: GPU 1 of s1']}}
            allocate {{tenant: b, want: {{resources: {{mem: 10}}}}}} => NO_FIT
            unquarantine {{server: s1, gpuIds: [1]}}
            {list} => unchanged
            allocate {{tenant: b, want: {{resources: {{mem: 10}}}}}} => {{holds: [{{device: m3}}]}}
            "
        ),
    );
}

#[test]
fn parts_may_come_or_go_or_be_renamed_in_their_order() {
    for (first, head, then, held) in [
        ("1:U1[m2]", "name: s1", "1:U1[m2,m3]", "m2"),
        ("1:U1[m1,m2]", "name: s1", "1:U1[m2]", "m2"),
        ("1:U1[m2,m3]", "name: s1", "1:U1[m2,m4]", "m2"),
        ("1:U1[m1=40,m2]", "name: s1", "1:U1[m2,m3=20]", "m2"),
        ("1:U1[m1@MX,m2@MY]", "name: s1", "1:U1[m1@MY,m2@MZ]", "m1"),
        ("1:U1[m1,m2,m3]", "name: s1", "3:U1[g2,g0,g1]", "g1"),
        ("1:U1[m0] 2:U2[m1,m2,m3]", "name: s1", "1:U2[m0,m1,m2]", "m1"),
        ("1:U1[m0,m1,m2]", "name: s2", "1:U1[m0,m1,m2]", "m2"),
        ("1:U1[m1,m2]", "name: s2", "1:U1[m1,m2,m3]", "m2"),
        ("1:U1[m1+,m2+]", "name: s2, source: agent", "2:U1[g0,g1]", "g1"),
        ("1:U1[m1,m2]", "name: s1", "1:U1[m1+,m2+,m3+]", "m2"),
        ("1:U1[m2@MX]", "name: s1, source: net", "1:U1[nic0?]", "m2"),
        ("1:U1[m1@MX,m2@MY]", "name: s2", "1:U1[n1@MY,n2@MX,n3@MZ]", "n1"),
    ] {
        println!("{first} becomes {then}");
        let list = listing(head, then);
        check_held(
            first,
            &format!(
                "
                {list}
                allocations => [{{holds: [{{device: {held}}}]}}]
                devices {{health: quarantined}} => []
                {list} => unchanged
                "
            ),
        );
    }
}

#[test]
fn a_second_source_may_be_the_first_to_see_a_change_and_repeat_it() {
    let first = "1:U1[m0] 2:U2[m1=20,m2,m3=40]";
    for (then, held) in [("1:U2[m0=20,m1,m2=40]", "m1"), ("1:U9[m0?] 2:U2[m1?,m2?,m3?]", "m2")] {
        let (before, list) =
            (listing("name: s1, source: agent", first), listing("name: s1, source: agent", then));
        check_held(
            first,
            &format!(
                "{before}\n{list}\n{list} => unchanged\nallocations => [{{holds: [{{device: {held}}}]}}]"
            ),
        );
    }
}

#[test]
fn a_gpu_that_was_away_is_judged_by_the_parts_that_it_had() {
    let away = listing("name: s1", "2:U2[]");
    for (head, back, outcome) in [
        ("name: s1", "3:U1[g0,g1]", "NO_FIT"),
        ("name: s2", "1:U1[g0,g1]", "NO_FIT"),
        ("name: s2", "1:U1[m2,m3]", "{holds: [{device: m3}]}"),
    ] {
        let back = listing(head, back);
        check_held(
            "1:U1[m1,m2,m3]",
            &format!("{away}\n{back}\nallocate {{tenant: b, want: {{resources: {{mem: 10}}}}}} => {outcome}"),
        );
    }
}

#[test]
fn a_listing_that_is_flatter_does_not_free_a_gpu_of_its_held_part() {
    for devices in [
        "{gpuId: 1, uuid: U1}, {name: group}, {name: m2}",
        "{name: numa0, devices: [{gpuId: 1, uuid: U1}, {name: group, devices: [{name: m2}]}]}",
        "{name: group}, {name: m2}",
    ] {
        check_held(
            "1:U1[m2]",
            &format!("
            list {{name: s1, devices: [{{gpuId: 1, uuid: U1, devices: [{{name: group, devices: [{{name: m2}}]}}]}}]}}
            list {{name: s1, devices: [{devices}]}}
            list {{name: s1, devices: [{{gpuId: 1, uuid: U1}}, {{name: group}}, {{name: m2}}]}}
            allocate {{tenant: b, want: {{gpus: 1}}}} => NO_FIT
            "),
        );
    }
}
