//! `gpuledger sync` from outside formats and APIs. What each format means is tested in `services/sources`.

mod apiserver;
mod fabric_manager;
mod fake;
mod files;
mod remote;

use crate::harness::*;

/// A ledger with the fabric `east`, which has no grace and no servers.
fn empty(planes: &[&str]) -> Ledger {
    let ledger = Ledger::start();
    ledger.fleet(planes, 0, &[]);
    ledger
}

/// Saves a file beside the ledger, and returns its path.
fn save(ledger: &Ledger, name: &str, content: impl ToString) -> String {
    let path = ledger.dir.path().join(name);
    std::fs::write(&path, content.to_string()).unwrap();
    path.display().to_string()
}

fn fabric(ledger: &Ledger) -> Value {
    ledger.get("/v1/fabrics/east").ok()
}

fn open_findings(ledger: &Ledger) -> Value {
    ledger.list("/v1/fabrics/east/findings?state=open").into()
}

fn node(name: &str, offer: Value) -> Value {
    let status =
        json!({"capacity": offer, "allocatable": offer, "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status})
}

fn container(name: &str, limits: Value) -> Value {
    json!({"name": name, "image": "none", "resources": {"limits": limits}})
}

fn pod(namespace: &str, name: &str, node: &str, limits: Value) -> Value {
    let spec = json!({"nodeName": node, "containers": [container("main", limits)]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec})
}

fn gpus(count: u32) -> Value {
    json!({"nvidia.com/gpu": count.to_string()})
}

/// It holds 3 GPUs: an init container uses 1, and then the app 2 beside a sidecar with 1.
fn staged_pod(namespace: &str, node: &str) -> Value {
    let mut staged = pod(namespace, "staged", node, gpus(2));
    staged["spec"]["initContainers"] = json!([container("fetch", gpus(1)), container("sidecar", gpus(1))]);
    staged["spec"]["initContainers"][1]["restartPolicy"] = "Always".into();
    staged
}

/// Saves a kubeconfig for one cluster, and returns its path.
fn kubeconfig(ledger: &Ledger, cluster: Value, token: &str) -> String {
    let config = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
    });
    save(ledger, "kubeconfig", config)
}
