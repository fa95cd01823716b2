//! Cases that schedulers are known to get wrong.

use super::*;

#[test]
fn trees_a_child_device_and_its_own_server_fit_together() {
    let mut ledger = fleet(json!([
        {"name": "a", "resources": {"VCPU": 16}},
        {"name": "b", "resources": {"VCPU": 16}, "devices": [{"name": "child", "resources": {"VGPU": 1}}]},
        {"name": "c", "resources": {"VCPU": 16}},
    ]));
    let want = json!({"resources": {"VCPU": 1, "VGPU": 1}});
    assert_eq!(ledger.servers_for(&want), ["b"]);
    ledger.grants("acme", want.clone(), "b:VCPU=1 b/child:VGPU=1");
    ledger.misses(want, json!({"notEnough": 3}));
}

#[test]
fn health_one_gate_serves_every_vendor_and_every_path() {
    for vendor in ["nvidia.com/gpu", "aws.amazon.com/neuron", "kunlunxin.com/xpu", "example.com/new"] {
        let gpu = |slot: u16| {
            json!({"gpuId": slot, "model": "X1", "resourceName": vendor, "healthy": slot != 2,
                   "resources": {"memoryMiB": 10}})
        };
        let mut ledger = fleet(json!([{"name": "a", "devices": (1..=4).map(gpu).collect_vec()}]));
        let by_name =
            ledger.send(json!({"type": "allocate", "tenant": "acme", "servers": ["a"], "gpuIds": [2]}));
        assert_eq!(json!(by_name)["code"], "UNHEALTHY");
        for want in [
            json!({"gpus": 4}),
            json!({"instanceType": "X1_4x"}),
            json!({"resources": {vendor: 4}}),
            json!({"resources": {"memoryMiB": 31}}),
            json!({"devices": [{"count": 4, "resources": {"memoryMiB": 1}}]}),
            json!({"gpus": 3, "contiguous": true}),
        ] {
            ledger.misses(want, json!({"unhealthy": 1}));
        }
        ledger.grants("acme", json!({"gpus": 2, "contiguous": true}), "a:3,4");
    }
}

#[test]
fn instance_types_two_boards_of_one_model_publish_each_name_once() {
    let servers = [
        json!({"name": "a", "gpus": 2, "model": "NVIDIA-A100-SXM4-80GB", "resources": {"VCPU": 64, "disk": 10}}),
        json!({"name": "b", "gpus": 1, "model": "NVIDIA A100 80GB PCIe", "resources": {"VCPU": 24}}),
        json!({"name": "c", "gpus": 1, "model": "NVIDIA A100-SXM4-40GB", "resources": {"VCPU": 48}}),
    ];
    for order in servers.into_iter().permutations(3) {
        let mut ledger = fleet(json!(order));
        let expected = [
            "A100_1x 4 VCPU=24",
            "A100_2x 1 VCPU=64 disk=10",
            "A100-40GB-SXM_1x 1 VCPU=48",
            "A100-80GB-PCIE_1x 1 VCPU=24",
            "A100-80GB-SXM_1x 2 VCPU=32 disk=5",
            "A100-80GB-SXM_2x 1 VCPU=64 disk=10",
        ];
        assert_eq!(ledger.types(), expected);
        ledger.grants("acme", json!({"instanceType": "A100_1x"}), "b:1 b:VCPU=24");
        assert_eq!(ledger.read().allocations(&everything()).unwrap().items.len(), 1);
        ledger.grants("acme", json!({"instanceType": "A100-80GB-SXM_1x"}), "a:1 a:VCPU=32,disk=5");
        ledger.misses(json!({"instanceType": "A100-80GB-PCIE_1x"}), json!({"notEnough": 1, "wrongModel": 2}));
    }
}

#[test]
fn sums_gpus_of_two_vendors_add_up_in_any_order() {
    for vendors in ["nvidia.com/gpu", "habana.ai/gaudi", "habana.ai/gaudi"].into_iter().permutations(3) {
        let devices = (1..)
            .zip(vendors)
            .map(|(slot, vendor)| json!({"gpuId": slot, "resourceName": vendor}))
            .collect_vec();
        let mut ledger = fleet(json!([{"name": "a", "devices": devices}]));
        ledger.misses(json!({"resources": {"nvidia.com/gpu": 2}}), json!({"notEnough": 1}));
        let asked = json!({"nvidia.com/gpu": 1, "habana.ai/gaudi": 2});
        let reply = ledger.grants("acme", json!({"resources": asked}), "a:1,2,3");
        assert_eq!(json!(reply)["counters"]["gpusAllocated"], 3);
        assert_eq!(json!(ledger.read().tenants(&everything()).unwrap().items)[0]["resources"], asked);
    }
}
