use gpuledger_sources::Kind::Slurm;
use serde_json::{Value, json};

use crate::{check, read, refused};

fn node(name: &str, gres: &str, used: &str) -> Value {
    json!({"name": name, "state": ["MIXED"], "gres": gres, "gres_used": used})
}

fn job(id: u32, account: &str, nodes: &str, detail: &[&str]) -> Value {
    json!({"job_id": id, "account": account, "job_state": ["RUNNING"], "nodes": nodes, "gres_detail": detail})
}

#[test]
fn states_are_read_in_old_and_new_formats() {
    let nodes = json!([
        {"name": "a", "gres": "gpu:2", "state": "idle", "state_flags": ["DRAIN"]},
        {"name": "b", "gres": "gpu:2", "state": ["ALLOCATED", "NOT_RESPONDING"]},
        {"name": "c", "gres": "gpu:mi300x:2,fpga:1", "state": ["IDLE", "CLOUD"], "gres_used": null},
        {"name": "cpu", "gres": "", "state": "down", "gres_used": "gpu:0"},
    ]);
    check(
        read(Slurm, &[json!({"nodes": nodes})]),
        "a (1-2) closed \n b (1-2) down \n c (1-2 mi300x amd.com/gpu) \n warning GRES `fpga` is not known",
    );
}

#[test]
fn jobs_hold_indices_counts_and_slices() {
    let nodes = [
        node(
            "n0",
            "gpu:a100_1g.10gb:7,gpu:a100:2,shard:16",
            "gpu:a100_1g.10gb:1(IDX:0),gpu:a100:1(IDX:8),shard:3(3/8,-/8)",
        ),
        node("n1", "gpu:4", "gpu:4"),
        node("n2", "gpu:4", "gpu:2"),
    ];
    let jobs = [
        job(1, "a", "n[1,0]", &["gpu:2(IDX:0,3)", "gpu:a100:1(IDX:8)"]),
        job(2, "b", "n0", &["gpu:a100_1g.10gb:1(IDX:0),shard:3(3/8,0/8)"]),
        json!({"job_id": 3, "account": "c", "job_state": "SUSPENDED", "nodes": "n[1-2]", "tres_alloc_str": "cpu=2,gres/gpu=4"}),
        json!({"job_id": 4, "account": "d", "job_state": "COMPLETED", "nodes": "n2", "tres_alloc_str": "gres/gpu=4"}),
        json!({"job_id": 5, "account": "d", "job_state": ["PENDING"], "nodes": "", "tres_per_node": "gres/gpu:4"}),
    ];
    check(
        read(Slurm, &[json!({"jobs": jobs}), json!({"nodes": nodes, "errors": []})]),
        "n0 (1-2 a100) gres/shard=16 nvidia.com/mig-1g.10gb=7 closed
        n1 (1-4)
        n2 (1-4)
        sees gpusAllocated gres/shard nvidia.com/mig-1g.10gb
        covers n0 n1 n2
        a holds n1 #1 #4
        a holds n0 #2
        b holds n0 nvidia.com/mig-1g.10gb=1
        b holds n0 gres/shard=3
        c holds n1 2x
        c holds n2 2x
        warning cannot be counted from Slurm",
    );
}

#[test]
fn a_node_whose_jobs_are_hidden_is_not_called_free() {
    let nodes = [node("busy", "gpu:4", "gpu:4(IDX:0-3)"), node("idle", "gpu:4", "gpu:0")];
    check(
        read(Slurm, &[json!({"nodes": nodes, "jobs": []})]),
        "busy (1-4) closed \n idle (1-4) \n sees gpusAllocated \n covers idle \n warning hidden or still ending: busy",
    );
}

#[test]
fn errors_and_accounting_records_are_refused() {
    refused(
        read(Slurm, &[json!({"jobs": [], "errors": [{"error": "Unable to contact slurm controller"}]})]),
        "Unable to contact",
    );
    refused(
        read(Slurm, &[json!({"jobs": [{"job_id": 4711, "state": {"current": ["COMPLETED"]}}]})]),
        "missing field `job_state`",
    );
    refused(read(Slurm, &[json!({"sinfo": []})]), "scontrol --all --json show nodes");
}
