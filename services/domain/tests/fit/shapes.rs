//! Choosing devices within a server.

use super::*;

fn share(memory: u64) -> Value {
    json!({"devices": [{"resources": {"memoryMiB": memory}}]})
}

fn two_numa_nodes() -> Ledger {
    let mut second = gpus(5..=8, "NVIDIA A100-SXM4-40GB", 40_000);
    second.as_array_mut().unwrap().push(json!({"name": "nic", "kind": "nic", "resources": {"vf": 1}}));
    fleet(json!([{"name": "a", "devices": [
        {"name": "numa0", "kind": "numa", "devices": gpus(1..=4, "NVIDIA A100-SXM4-40GB", 40_000)},
        {"name": "numa1", "kind": "numa", "devices": second},
    ]}]))
}

#[test]
fn a_matching_is_found_where_first_fit_takes_the_wrong_device() {
    let device =
        |name: &str, traits: &[&str]| json!({"name": name, "traits": traits, "resources": {"vf": 1}});
    let devices = [device("x", &["p", "q"]), device("y", &["q", "r"]), device("z", &["r"])];
    let mut ledger = fleet(json!([{"name": "a", "devices": devices}]));
    let groups = ["q", "r", "p"].map(|needed| json!({"resources": {"vf": 1}, "requires": [needed]}));
    ledger.grants("acme", json!({"devices": groups}), "a/x:vf=1 a/y:vf=1 a/z:vf=1");
}

#[test]
fn a_share_comes_with_a_nic_on_its_numa_node() {
    let (memory, nic) = (json!({"memoryMiB": 20_000}), json!({"resources": {"vf": 1}}));
    for want in [
        json!({"model": "A100", "within": "numa", "devices": [{"resources": memory}, nic]}),
        json!({"model": "A100", "within": "numa", "devices": [nic], "resources": memory}),
    ] {
        two_numa_nodes().grants("acme", want, "a/gpu5:memoryMiB=20000 a/nic:vf=1");
    }
}

#[test]
fn topology_is_the_reason_only_where_there_is_enough() {
    let mut ledger = two_numa_nodes();
    ledger.take("bolt", "a", &[2, 7, 8]);
    ledger.misses(json!({"gpus": 4, "within": "numa"}), json!({"topology": 1}));
    ledger.misses(json!({"gpus": 1, "within": "rack"}), json!({"topology": 1}));
    ledger.misses(json!({"gpus": 5, "contiguous": true}), json!({"topology": 1}));
    ledger.misses(json!({"gpus": 3, "contiguous": true, "within": "numa"}), json!({"topology": 1}));
    ledger.misses(json!({"gpus": 6, "contiguous": true}), json!({"notEnough": 1}));
    ledger.grants("acme", json!({"gpus": 2, "within": "numa"}), "a:5,6");
}

#[test]
fn a_group_may_ask_for_whole_gpus_with_a_trait() {
    let devices = [json!({"gpuId": 1}), json!({"gpuId": 2, "traits": ["nvlink"]})];
    let mut ledger = fleet(json!([{"name": "a", "devices": devices}]));
    let group = json!({"resources": {"nvidia.com/gpu": 1}, "requires": ["nvlink"]});
    ledger.grants("acme", json!({"devices": [group]}), "a:2");
}

#[test]
fn tenants_share_a_gpu_until_it_is_full_and_nobody_gets_it_whole() {
    let mut ledger = fleet(json!([{"name": "a", "devices": gpus(1..=2, "NVIDIA L40S", 48_000)}]));
    ledger.grants("acme", share(30_000), "a/gpu1:memoryMiB=30000");
    ledger.grants("bolt", share(10_000), "a/gpu1:memoryMiB=10000");
    ledger.misses(json!({"gpus": 2}), json!({"notEnough": 1}));
    ledger.grants("acme", json!({"gpus": 1}), "a:2");

    // 8,000 are left, and the items of one command count together.
    let slice = json!({"resources": {"memoryMiB": 6_000}});
    ledger.misses(json!({"devices": [slice, slice]}), json!({"notEnough": 1}));
    ledger.misses(json!({"devices": [slice], "resources": {"memoryMiB": 6_000}}), json!({"notEnough": 1}));
    ledger.grants("bolt", share(8_000), "a/gpu1:memoryMiB=8000");
    ledger.misses(share(1), json!({"notEnough": 1}));
    ledger.must(json!({"type": "release", "tenant": "bolt", "all": true}));
    ledger.grants("acme", share(18_000), "a/gpu1:memoryMiB=18000");
    ledger.check_replay();
}

#[test]
fn a_misspelt_resource_is_named_with_the_right_one() {
    let problem = two_numa_nodes().misses(json!({"resources": {"memoryMB": 1}}), json!({"notEnough": 1}));
    assert!(problem.detail.ends_with("there is no resource memoryMB; did you mean memoryMiB?"), "{problem}");
}

#[test]
fn spread_puts_a_share_on_the_emptiest_gpu() {
    let mut ledger = fleet(json!([{"name": "a", "devices": gpus(1..=2, "NVIDIA L40S", 48_000)}]));
    let want = json!({"resources": {"cores": 25}, "policy": "spread"});
    for expected in ["a/gpu1:cores=25", "a/gpu2:cores=25", "a/gpu1:cores=25"] {
        ledger.grants("acme", want.clone(), expected);
    }
}

#[test]
fn quota_counts_a_share_by_its_largest_fraction() {
    let mut ledger = fleet(json!([{"name": "a", "devices": gpus(1..=4, "NVIDIA L40S", 48_000)}]));
    ledger.must(json!({"type": "updateTenant", "tenant": "acme", "maxGpusAllowed": 1}));
    let half = json!({"devices": [{"resources": {"memoryMiB": 4_800, "cores": 50}}], "policy": "spread"});
    ledger.grants("acme", half.clone(), "a/gpu1:cores=50,memoryMiB=4800");
    ledger.refuses("acme", json!({"gpus": 1}), "QUOTA_EXCEEDED");
    ledger.grants("acme", half.clone(), "a/gpu2:cores=50,memoryMiB=4800");
    ledger.refuses("acme", half, "QUOTA_EXCEEDED");
}

#[test]
fn a_port_or_a_dedicated_server_keeps_shapes_away() {
    let server = |name| json!({"name": name, "resources": {"VCPU": 8}, "devices": gpus(1..=1, H100, 80_000)});
    let mut ledger = fleet(json!([server("a"), server("b")]));
    ledger.must(json!({"type": "allocate", "tenant": "bolt", "servers": ["a"]}));
    ledger.must(json!({"type": "assign", "tenant": "bolt", "servers": ["b"]}));
    ledger.misses(json!({"gpus": 1}), json!({"notEnough": 2}));
    ledger.misses(share(1), json!({"notEnough": 2}));
    assert_eq!(ledger.servers_for(&json!({"resources": {"VCPU": 1}})), ["b"]);
}

#[test]
fn planes_choose_the_units_and_amounts_need_compute() {
    let mut ledger = fleet(json!([{"name": "a", "devices": gpus(1..=2, H100, 80_000)}]));
    let on_ports =
        |want| json!({"type": "allocate", "tenant": "acme", "planes": ["infiniband"], "want": want});
    let holds = ledger.must(on_ports(json!({"gpus": 1}))).holds;
    assert_eq!(json!(holds), json!([{"server": "a", "plane": "infiniband", "gpuIds": [1]}]));
    assert_eq!(json!(ledger.send(on_ports(share(1))))["code"], "INVALID_COMMAND");
}

#[test]
fn each_cause_of_the_gate_is_told_apart() {
    let names = ["counted", "gone", "quarantined", "released", "sick"];
    let mut ledger = fleet(names.map(|name| json!({"name": name, "gpus": 2})).into_iter().collect());
    ledger.sync(json!([
        {"name": "counted", "unhealthyGpus": 1},
        {"name": "gone", "devices": [{"gpuId": 1}]},
        {"name": "sick", "healthy": false},
    ]));
    ledger.must(json!({"type": "quarantine", "server": "quarantined"}));
    ledger.take("bolt", "released", &[1]);
    ledger.must(json!({"type": "sync", "source": "fm", "intervalSeconds": 30, "sees": ["gpusAllocated"],
                       "tenants": [{"name": "bolt", "holds": [{"server": "released", "plane": "compute", "gpuIds": [1]}]}]}));
    ledger.must(json!({"type": "release", "tenant": "bolt", "all": true}));

    ledger.misses(json!({"gpus": 2}), json!({"quarantined": 1, "unhealthy": 3, "withheld": 1}));
    ledger.misses(json!({"gpus": 3}), json!({"notEnough": 5}));
    ledger.grants("bolt", json!({"gpus": 2}), "released:1,2");
}

#[test]
fn the_largest_servers_and_amounts_are_ordinary() {
    let most = 1_u64 << 53;
    let mut ledger = fleet(json!([{"name": "a", "devices": gpus(1..=1024, H100, most)}]));
    ledger.take("bolt", "a", &[500]);
    let groups = vec![json!({"count": 60, "resources": {"memoryMiB": most}}); 8];
    let mut want =
        json!({"gpus": 520, "contiguous": true, "devices": groups, "resources": {"memoryMiB": most}});
    assert_eq!(ledger.servers_for(&want), ["a"]);
    (want["gpus"], want["contiguous"]) = (json!(543), json!(false));
    ledger.misses(want, json!({"notEnough": 1}));
}

/// Which GPUs to take whole, so that the others still give two amounts, is the subset sum problem.
#[test]
fn a_puzzle_is_too_complex_and_changes_nothing() {
    let gpu = |slot: u64| json!({"gpuId": slot, "resources": {"x": 2 * slot, "y": 200 - 2 * slot}});
    let mut ledger = fleet(json!([{"name": "a", "devices": (1..=64).map(gpu).collect_vec()}]));
    let (want, seq) =
        (json!({"gpus": 32, "resources": {"x": 2081, "y": 32 * 200 - 2081}}), ledger.state.seq());
    assert_eq!(ledger.page(&want, &everything()).unwrap_err().code.to_string(), "TOO_COMPLEX");
    ledger.refuses("acme", want, "TOO_COMPLEX");
    assert_eq!(ledger.state.seq(), seq);
}
