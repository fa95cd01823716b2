//! The demo's hardware: 2,048 GPUs of five models.

use std::iter::repeat_with;

use fastrand::Rng;
use gpuledger_schema::Guid;
use serde_json::{Value, json};

struct Kind {
    prefix: &'static str,
    servers: u32,
    gpus: u32,
    model: &'static str,
    memory_mib: u64,
    cpus: u64,
    per_rack: u32,
    /// How many servers share an NVLink domain, where it reaches beyond one.
    per_domain: Option<u32>,
}

#[rustfmt::skip]
const KINDS: [Kind; 5] = [
    Kind { prefix: "h100", servers: 128, gpus: 8, model: "NVIDIA H100 80GB HBM3", memory_mib: 81_559, cpus: 224, per_rack: 4, per_domain: Some(32) },
    Kind { prefix: "gb200", servers: 144, gpus: 4, model: "NVIDIA GB200", memory_mib: 189_471, cpus: 144, per_rack: 18, per_domain: Some(18) },
    Kind { prefix: "h200", servers: 24, gpus: 8, model: "NVIDIA H200", memory_mib: 143_771, cpus: 224, per_rack: 4, per_domain: None },
    Kind { prefix: "a100", servers: 24, gpus: 8, model: "NVIDIA A100-SXM4-80GB", memory_mib: 81_920, cpus: 128, per_rack: 4, per_domain: None },
    Kind { prefix: "l40s", servers: 16, gpus: 4, model: "NVIDIA L40S", memory_mib: 46_068, cpus: 64, per_rack: 8, per_domain: None },
];

/// The `servers` of a `sync`.
pub(super) fn servers(rng: &mut Rng) -> Vec<Value> {
    let (mut servers, mut racks) = (Vec::new(), 0);
    for kind in &KINDS {
        for index in 0..kind.servers {
            racks += u32::from(index % kind.per_rack == 0);
            let mut labels = json!({"rack": format!("r{racks:02}")});
            if let Some(size) = kind.per_domain {
                labels["nvlinkDomain"] = format!("{}-nvl{}", kind.prefix, index / size + 1).into();
            }
            servers.push(json!({
                "name": format!("{}-{:03}", kind.prefix, index + 1),
                "model": kind.model,
                "labels": labels,
                "resources": {"VCPU": kind.cpus, "MEMORY_MB": u64::from(kind.gpus) * 262_144},
                "devices": [numa_node(kind, 0, rng), numa_node(kind, 1, rng)],
            }));
        }
    }
    servers
}

fn numa_node(kind: &Kind, node: u32, rng: &mut Rng) -> Value {
    let slots = node * kind.gpus / 2 + 1..=(node + 1) * kind.gpus / 2;
    let gpus = slots.zip(repeat_with(|| (rng.u128(..), rng.u32(..)))).map(|(slot, (uuid, guid))| {
        json!({
            "name": format!("gpu{slot}"),
            "gpuId": slot,
            "uuid": format!("GPU-{}", uuid::Uuid::from_u128(uuid)),
            "portGuid": Guid(0x0a1b_2c03 << 32 | u64::from(guid)),
            "resources": {"memoryMiB": kind.memory_mib, "cores": 100},
        })
    });
    let nic =
        json!({"name": format!("nic{node}"), "kind": "nic", "traits": ["rdma"], "resources": {"vf": 16}});
    json!({"name": format!("numa{node}"), "kind": "numa", "devices": Value::from_iter(gpus.chain([nic]))})
}
