//! Prints what `kubectl get nodes,pods -A -o json` would for a large cluster, for the benchmark.
//!
//! Usage: `kubernetes_dump [NODES [PODS]] [--compact]`. Each node has 8 GPUs. Of its pods, the first four
//! hold 2 GPUs each and the rest none.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

const TIME: &str = "2027-01-02T10:00:00Z";

fn main() -> io::Result<()> {
    let is_compact = std::env::args().any(|argument| argument == "--compact");
    let mut numbers = std::env::args().skip(1).filter_map(|argument| argument.parse::<usize>().ok());
    let (nodes, pods) = (numbers.next().unwrap_or(5000).max(1), numbers.next().unwrap_or(150_000));
    let mut out = BufWriter::new(io::stdout().lock());
    out.write_all(br#"{"apiVersion": "v1", "items": ["#)?;
    for (position, item) in (0..nodes).map(node).chain((0..pods).map(|number| pod(number, nodes))).enumerate()
    {
        out.write_all(if position == 0 { b"\n" } else { b",\n" })?;
        if is_compact {
            serde_json::to_writer(&mut out, &item)?;
        } else {
            item.serialize(&mut Serializer::with_formatter(&mut out, PrettyFormatter::with_indent(b"    ")))?;
        }
    }
    writeln!(out, r#"], "kind": "List", "metadata": {{"resourceVersion": ""}}}}"#)?;
    out.flush()
}

fn conditions(kinds: &[&str]) -> Value {
    kinds
        .iter()
        .map(
            |kind| json!({"lastProbeTime": null, "lastTransitionTime": TIME, "status": "True", "type": kind}),
        )
        .collect()
}

fn node(number: usize) -> Value {
    let name = format!("hgx-{number:05}");
    let offer = json!({"cpu": "224", "memory": "2113480756Ki", "nvidia.com/gpu": "8", "pods": "110", "rdma/hca": "1k"});
    let image = |image: usize| json!({"names": [format!("registry.example/image-{image}@sha256:{number:064x}")], "sizeBytes": 1 << 30});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "annotations": {"node.alpha.kubernetes.io/ttl": "0"},
            "creationTimestamp": TIME,
            "labels": {
                "kubernetes.io/arch": "amd64", "kubernetes.io/hostname": name, "kubernetes.io/os": "linux",
                "nvidia.com/gpu.count": "8", "nvidia.com/gpu.memory": "81559", "nvidia.com/gpu.replicas": "1",
                "nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "topology.kubernetes.io/zone": "east-1",
            },
            "name": name,
            "uid": format!("00000000-0000-4000-8000-{number:012x}"),
        },
        "spec": {"podCIDR": "10.0.0.0/24", "taints": [{"effect": "NoSchedule", "key": "nvidia.com/gpu"}]},
        "status": {"allocatable": offer, "capacity": offer, "conditions": conditions(&["Ready"]), "images": Value::from_iter((0..20).map(image))},
    })
}

fn pod(number: usize, nodes: usize) -> Value {
    let (name, team) = (format!("train-{number}"), format!("team-{:03}", number % nodes % 1000));
    let mut amounts = json!({"cpu": "4", "memory": "32Gi"});
    if number / nodes < 4 {
        amounts["nvidia.com/gpu"] = "2".into();
    }
    let variable = |index: usize| json!({"name": format!("SETTING_{index}"), "value": format!("value-{index}-of-{name}")});
    let toleration = |key: &str| json!({"effect": "NoExecute", "key": key, "operator": "Exists", "tolerationSeconds": 300});
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "annotations": {"example.com/config": json!({"epochs": 90, "run": name}).to_string()},
            "creationTimestamp": TIME,
            "labels": {"app": "train", "job-name": name, "team": team},
            "name": name,
            "namespace": team,
            "ownerReferences": [{"apiVersion": "batch/v1", "controller": true, "kind": "Job", "name": name}],
            "resourceVersion": number.to_string(),
            "uid": format!("00000000-0000-4000-9000-{number:012x}"),
        },
        "spec": {
            "containers": [{
                "command": ["python", "train.py"],
                "env": Value::from_iter((0..6).map(variable)),
                "image": "registry.example/train:1",
                "name": "main",
                "resources": {"limits": amounts, "requests": amounts},
                "volumeMounts": [{"mountPath": "/data", "name": "data", "readOnly": true}],
            }],
            "dnsPolicy": "ClusterFirst",
            "nodeName": format!("hgx-{:05}", number % nodes),
            "restartPolicy": "Never",
            "schedulerName": "default-scheduler",
            "tolerations": [toleration("node.kubernetes.io/not-ready"), toleration("node.kubernetes.io/unreachable")],
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
        },
        "status": {
            "conditions": conditions(&["Initialized", "Ready", "ContainersReady", "PodScheduled"]),
            "containerStatuses": [{
                "containerID": format!("containerd://{number:064x}"),
                "image": "registry.example/train:1",
                "name": "main",
                "ready": true,
                "restartCount": 0,
                "state": {"running": {"startedAt": TIME}},
            }],
            "phase": "Running",
            "podIP": "10.0.0.7",
            "startTime": TIME,
        },
    })
}
