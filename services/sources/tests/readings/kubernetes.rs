use anyhow::Result;
use gpuledger_sources::Kind::Kubernetes;
use gpuledger_sources::Reading;
use serde_json::{Value, json};

use crate::{check, read, read_bytes, refused};

fn cluster(items: &[Value]) -> Result<Reading> {
    read(Kubernetes, &[json!({"kind": "List", "items": items})])
}

/// Labels are given without their `nvidia.com/gpu.`.
fn node(name: &str, capacity: Value, labels: &[(&str, &str)]) -> Value {
    let labels =
        Value::from_iter(labels.iter().map(|(key, value)| (format!("nvidia.com/gpu.{key}"), *value)));
    let status = json!({"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status})
}

fn gpus(count: u32) -> Value {
    json!({"nvidia.com/gpu": count.to_string()})
}

fn container(limits: Value) -> Value {
    json!({"resources": {"limits": limits}})
}

fn pod(namespace: &str, node: &str, limits: Value) -> Value {
    let spec = json!({"nodeName": node, "containers": [container(limits)]});
    json!({"kind": "Pod", "metadata": {"name": node, "namespace": namespace}, "spec": spec, "status": {"phase": "Running"}})
}

/// Shows that the listing was of all namespaces.
fn system_pod() -> Value {
    pod("kube-system", "n", json!({"cpu": "100m"}))
}

fn with(mut object: Value, pointer: &str, value: Value) -> Value {
    *pointer.split('.').fold(&mut object, |object, key| &mut object[key]) = value;
    object
}

fn slice(name: &str, generation: u32, slices: u32, devices: Value) -> Value {
    let pool = json!({"name": "n", "generation": generation, "resourceSliceCount": slices});
    let spec = json!({"driver": "gpu.nvidia.com", "nodeName": "n", "pool": pool, "devices": devices});
    json!({"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec})
}

fn device(index: u32) -> Value {
    json!({"name": format!("gpu-{index}"), "attributes": {"type": {"string": "gpu"}, "uuid": {"string": format!("GPU-{index}")}}})
}

fn claim(namespace: &str, device: &str, more: Value) -> Value {
    let result = with(
        with(with(more, "driver", json!("gpu.nvidia.com")), "pool", json!("n")),
        "device",
        json!(device),
    );
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"name": "a"}, {"name": "b"}]});
    json!({"kind": "ResourceClaim", "metadata": {"name": "c", "namespace": namespace}, "spec": {"devices": {}}, "status": status})
}

#[test]
fn vendors_add_up_and_an_unknown_name_is_reported() {
    let offer =
        json!({"nvidia.com/gpu": "2", "habana.ai/gaudi": "2", "example.com/npu": "4", "rdma/hca": "1k"});
    let asks = json!({"nvidia.com/gpu": "1", "habana.ai/gaudi": 2, "example.com/npu": "1", "nvidia.com/gpumem": "3k"});
    let mut items = [node("n", offer, &[]), pod("a", "n", asks), system_pod()];
    for _ in 0..2 {
        check(
            cluster(&items),
            "n (1-2) (3-4 habana.ai/gaudi)
            sees gpusAllocated gpuShares
            covers n
            a holds n 2x habana.ai/gaudi
            a holds n 1x
            warning `example.com/npu` is no known accelerator",
        );
        items.reverse();
    }
}

#[test]
fn a_pod_holds_its_effective_request() {
    let sidecar = |count| with(container(gpus(count)), "restartPolicy", json!("Always"));
    let init = |count| container(gpus(count));
    for (path, value, held) in [
        ("spec.initContainers", json!([init(1), sidecar(1)]), 3),
        ("spec.initContainers", json!([sidecar(1), init(4), sidecar(1)]), 5),
        ("spec.overhead", gpus(1), 3),
        ("spec.containers", json!([{"resources": {"requests": gpus(1), "limits": gpus(4)}}, init(3)]), 4),
        ("metadata.deletionTimestamp", json!("2027-01-02T10:00:00Z"), 2),
        ("status.phase", json!("Pending"), 2),
        ("status.phase", json!("Succeeded"), 0),
        ("status.phase", json!("Failed"), 0),
        ("spec.nodeName", Value::Null, 0),
    ] {
        let pod = with(pod("a", "n", gpus(2)), path, value);
        let hold = if held > 0 { format!("a holds n {held}x") } else { String::new() };
        let expected = format!("n (1-8) \n sees gpusAllocated gpuShares \n covers n \n {hold}");
        check(cluster(&[node("n", gpus(8), &[]), pod.clone(), pod, system_pod()]), &expected);
    }
}

#[test]
fn slices_are_not_extra_gpus() {
    let shared = [("product", "Tesla-T4-SHARED"), ("count", "2"), ("replicas", "4")];
    let renamed = [("product", "Tesla-T4"), ("count", "8"), ("replicas", "16")];
    let single = [("product", "NVIDIA-H200-MIG-1g.18gb"), ("count", "14"), ("memory", "16384")];
    check(
        cluster(&[
            node("amd", json!({"amd.com/cpx_nps4": "64"}), &[]),
            node("mixed", json!({"nvidia.com/gpu": "1", "nvidia.com/mig-1g.10gb": "7"}), &[("count", "2")]),
            node("neuron", json!({"aws.amazon.com/neuron": "2", "aws.amazon.com/neurondevice": "2", "aws.amazon.com/neuroncore": "4"}), &[]),
            node("renamed", json!({"nvidia.com/gpu": "0", "nvidia.com/gpu.shared": "128"}), &renamed),
            node("shared", gpus(8), &shared),
            node("single", gpus(14), &single),
            pod("a", "shared", gpus(3)),
            pod("b", "single", gpus(1)),
        ]),
        "amd amd.com/cpx_nps4=64 closed
        mixed (1-2) nvidia.com/mig-1g.10gb=7 minus 1
        neuron (1-2 aws.amazon.com/neuron) aws.amazon.com/neuroncore=4 closed
        renamed (1-8 Tesla T4) nvidia.com/gpu.shared=128 closed
        shared (1-2 Tesla T4) nvidia.com/gpu.shared=8 closed
        single nvidia.com/mig-1g.18gb=14 closed
        sees gpusAllocated gpuShares amd.com/cpx_nps4 aws.amazon.com/neuroncore nvidia.com/gpu.shared nvidia.com/mig-1g.10gb nvidia.com/mig-1g.18gb
        covers amd mixed neuron renamed shared single
        a holds shared nvidia.com/gpu.shared=3
        b holds single nvidia.com/mig-1g.18gb=1
        warning sync nvidia-smi or a CSV too: amd, single",
    );
}

#[test]
fn trouble_withholds_gpus_and_removes_none() {
    check(
        cluster(&[
            with(node("cordoned", gpus(8), &[]), "spec.unschedulable", json!(true)),
            node("dropped", gpus(0), &[("count", "8")]),
            with(node("failing", gpus(8), &[]), "status.allocatable", gpus(6)),
            with(
                node("lost", gpus(8), &[]),
                "status.conditions",
                json!([{"type": "Ready", "status": "Unknown"}]),
            ),
            with(
                node("reserved", gpus(8), &[]),
                "spec.taints",
                json!([{"key": "team", "effect": "NoSchedule"}]),
            ),
        ]),
        "cordoned (1-8) closed
        dropped (1-8) closed
        failing (1-8) minus 2
        lost (1-8) down
        reserved (1-8)",
    );
}

#[test]
fn hami_names_devices_and_shares_once() {
    let hami_pod = |namespace, shares: &str| {
        with(
            pod(namespace, "n", gpus(1)),
            "metadata.annotations",
            json!({"hami.io/vgpu-devices-allocated": shares}),
        )
    };
    let with_init = with(
        hami_pod("c", "GPU-a,NVIDIA,9000,0:;GPU-a[1-2],NVIDIA,500,0:;"),
        "spec.initContainers",
        json!([{}]),
    );
    for register in [
        "GPU-a,10,16000,100,NVIDIA-Tesla T4,0,true:GPU-b,10,16000,100,NVIDIA-Tesla T4,0,false:",
        r#"[{"id":"GPU-b","index":1,"devmem":16000,"devcore":100,"type":"Tesla T4"},
            {"id":"GPU-a","devmem":16000,"devcore":100,"type":"Tesla T4","health":true}]"#,
    ] {
        check(
            cluster(&[
                with(node("n", gpus(20), &[("count", "2")]), "metadata.annotations", json!({"hami.io/node-nvidia-register": register})),
                hami_pod("a", "GPU-a,NVIDIA,3000,30:;"),
                hami_pod("b", "GPU-b,NVIDIA,16000,0:;"),
                with_init.clone(),
                with(with(with_init.clone(), "status.phase", json!("Pending")), "metadata.namespace", json!("d")),
                with(hami_pod("e", "GPU-a,NVIDIA,1,1:;"), "status.phase", json!("Succeeded")),
            ]),
            "n (1 Tesla T4 cores=100 memoryMiB=16000 named) (2 Tesla T4 cores=100 memoryMiB=16000 named unhealthy)
            sees gpusAllocated gpuShares
            covers n
            a holds n GPU-a cores=30 memoryMiB=3000
            b holds n GPU-b
            c holds n GPU-a memoryMiB=500
            d holds n GPU-a memoryMiB=9000",
        );
    }
}

#[test]
fn dra_counts_each_card_and_each_claim_once() {
    let mig = json!({
        "name": "gpu-2-mig-1g10gb-0", "consumesCounters": [{}], "capacity": {"memory": {"value": "10Gi"}},
        "attributes": {"type": {"string": "mig"}, "uuid": {"string": "MIG-0"}, "parentUUID": {"string": "GPU-2"}},
    });
    let tainted = with(device(1), "taints", json!([{"key": "gpu.nvidia.com/xid", "effect": "NoSchedule"}]));
    let rule = json!({"deviceSelector": {"pool": "n", "device": "gpu-3"}, "taint": {"effect": "NoExecute"}});
    let mapped = json!({"requestMappings": [{"resourceName": "nvidia.com/gpu"}]});
    check(
        cluster(&[
            node("n", gpus(4), &[]),
            slice("new-1", 2, 2, json!([mig, tainted, device(0)])),
            slice("old", 1, 1, json!([device(7)])),
            slice("new-2", 2, 2, json!([device(2), device(3)])),
            json!({"kind": "DeviceTaintRule", "metadata": {"name": "r"}, "spec": rule}),
            claim("a", "gpu-0", json!({})),
            with(pod("a", "n", gpus(1)), "status.extendedResourceClaimStatus", mapped),
            claim("b", "gpu-2-mig-1g10gb-0", json!({})),
            claim("c", "gpu-1", json!({"shareID": "s", "consumedCapacity": {"memory": "2Gi"}})),
            claim("monitoring", "gpu-0", json!({"adminAccess": true})),
            system_pod(),
        ]),
        "n (1 named) (2 named unhealthy) (3 named) (4 named unhealthy)
        sees gpusAllocated gpuShares
        covers n
        a holds n GPU-0
        b holds n GPU-2 memoryMiB=10240
        c holds n GPU-1 memoryMiB=2048",
    );
}

#[test]
fn a_partial_view_says_nothing_of_what_it_lacks() {
    let other = || node("other", gpus(1), &[]);
    let rest = "other (1) \n sees gpusAllocated gpuShares \n covers other";
    let claimant = with(pod("a", "n", json!({})), "spec.resourceClaims", json!([{"name": "gpu"}]));
    check(
        cluster(&[other(), claimant, system_pod()]),
        &format!("{rest} \n warning has no resourceclaims: n"),
    );
    check(
        cluster(&[other(), slice("s", 1, 2, json!([device(0)])), pod("a", "n", gpus(1)), system_pod()]),
        &format!("{rest} \n warning slices are missing: n"),
    );
    check(
        cluster(&[
            other(),
            node("n", json!({}), &[]),
            slice("s", 1, 1, json!([device(0)])),
            claim("a", "gpu-0", json!({})),
        ]),
        "n (1 named) \n other (1) closed \n sees gpusAllocated gpuShares \n covers n \n a holds n GPU-0
        warning the input has no pods: other",
    );
}

#[test]
fn a_cut_or_wrong_file_is_refused() {
    let whole = format!("{:#}", json!({"kind": "NodeList", "items": [node("n", gpus(8), &[])]}));
    check(read_bytes(Kubernetes, &[format!("\u{feff}{}", whole.replace('\n', "\r\n"))]), "n (1-8)");
    refused(read_bytes(Kubernetes, &[&whole[..whole.len() / 2]]), "the JSON is cut short");
    refused(read_bytes(Kubernetes, &["apiVersion: v1\nitems: []"]), "0: line 1: expected JSON");
    refused(
        read(Kubernetes, &[json!({"kind": "PodList", "metadata": {"continue": "x"}, "items": []})]),
        "one page",
    );
    refused(read(Kubernetes, &[json!({"kind": "ServiceList", "items": []})]), "it lists Service objects");
    refused(read(Kubernetes, &[pod("a", "n", gpus(1))]), "it has no `items`");
    refused(cluster(&[]), "no node, pod, slice or claim");
    refused(
        cluster(&[pod("a", "n", json!({"nvidia.com/gpu": "-1"}))]),
        "line 3: Pod n: nvidia.com/gpu: -1 is not",
    );
    refused(cluster(&[node("n", gpus(4_000_000_000), &[])]), "at most 1024 GPUs");
}

#[test]
fn a_count_of_unhealthy_gpus_closes_a_node_of_two_vendors() {
    let both = node("n", json!({"nvidia.com/gpu": "1", "habana.ai/gaudi": "2"}), &[]);
    check(
        cluster(&[with(both, "status.allocatable", json!({"habana.ai/gaudi": "2"}))]),
        "n (1) (2-3 habana.ai/gaudi) closed",
    );
}

#[test]
fn a_gpu_under_static_mig_offers_the_memory_of_its_parts() {
    let part = |number: u32| {
        let attributes = json!({"type": {"string": "mig"}, "parentUUID": {"string": "GPU-0"}});
        json!({"name": format!("gpu-0-mig-{number}"), "attributes": attributes, "capacity": {"memory": {"value": "10Gi"}}})
    };
    check(cluster(&[slice("s", 1, 1, json!([part(0), part(1)]))]), "n (1 memoryMiB=20480 named)");
}
