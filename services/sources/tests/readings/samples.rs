//! Captures of real systems, which belong to other projects. `GPULEDGER_SAMPLES` names their folder.
//!
//! | File | GitHub repository | Path |
//! |---|---|---|
//! | `k8s-nodes-mixed.json` | replicatedhq/troubleshoot | `pkg/analyze/files/nodes.json` |
//! | `k8s-nodes-4gpu.json`, `k8s-pods-pending-bound.json` | microsoft/pai | `src/watchdog/src/testdata/{node,pod}_list.json` |
//! | `k8s-nodes-cordoned.json` | microsoft/DLWorkspace | `src/docker-images/watchdog/test/data/dlws_nodes_list_with_unschedulable.json` |
//! | `dra-slices-h100.json` | NVIDIA/aicr | `docs/conformance/cncf/evidence/secure-accelerator-access.md`, its YAML as JSON |
//! | `dra-slices-vgpu.json`, `dra-claims-vgpu.json` | cncf/k8s-ai-conformance | `v1.36/vks/dra_support.md`, its YAML as JSON |
//! | `slurm-nodes-25.11.json` | rackslab/Slurm-web | `tests/assets/slurmrestd/25.11/0.0.44/slurm-nodes.json` |
//! | `slurm-nodes-two-types-24.11.json`, `slurm-jobs-two-nodes-24.11.json` | rackslab/Slurm-web | `tests/assets/slurmrestd/24.11/0.0.42/slurm-{node-with-gpus-model-allocated,job-gpus-multi-nodes}.json` |
//! | `slurm-nodes-21.08.json` | mila-iqia/clockwork | `slurm_state_test/files/sinfo_1` |
//! | `nvidia-smi-h200-mig.csv` | utkuozdemir/nvidia_gpu_exporter | `internal/captures/linux-x86_64__nvidia-h200-mig__590.48.01.txt`, the two CSV lines of its idle section |

use std::io::Write;
use std::path::Path;

use gpuledger_sources::Kind::{self, Kubernetes, NvidiaSmi, Slurm};

use crate::{check, read_paths};

const READINGS: &[(Kind, &str, &str)] = &[
    (Kubernetes, "k8s-nodes-mixed.json", "ip-172-31-21-92 (1 Tesla T4 memoryMiB=15360)"),
    (Kubernetes, "k8s-nodes-4gpu.json", "test_node_0 (1-4)"),
    (Kubernetes, "k8s-nodes-cordoned.json", "dltsp40-infra01 (1-4) closed"),
    (
        Kubernetes,
        "k8s-nodes-4gpu.json k8s-pods-pending-bound.json",
        "test_node_0 (1-4)
        sees gpusAllocated gpuShares
        covers test_node_0 test_node_1
        default holds test_node_1 1x
        warning every pod is in namespace default",
    ),
    (
        Kubernetes,
        "k8s-pods-pending-bound.json",
        "sees gpusAllocated gpuShares
        covers test_node_0 test_node_1
        default holds test_node_1 1x
        warning the input has no nodes
        warning every pod is in namespace default",
    ),
    (
        Kubernetes,
        "dra-slices-h100.json",
        "gpu-node-1 (1-8 NVIDIA H100 80GB HBM3 memoryMiB=81559 named)
        gpu-node-2 (1-8 NVIDIA H100 80GB HBM3 memoryMiB=81559 named)",
    ),
    (
        Kubernetes,
        "dra-claims-vgpu.json dra-slices-vgpu.json",
        "conformance-test-np1-qcqc8-bpdtl-rcj8j (1 GRID A100-10C memoryMiB=10240 named)
        conformance-test-np1-qcqc8-bpdtl-wv2gs (1 GRID A100-10C memoryMiB=10240 named)
        sees gpusAllocated gpuShares
        covers conformance-test-np1-qcqc8-bpdtl-rcj8j conformance-test-np1-qcqc8-bpdtl-wv2gs
        gpu-test1 holds conformance-test-np1-qcqc8-bpdtl-wv2gs GPU-44d2411e-1604-478f-aa96-5a3c00000000",
    ),
    (
        Kubernetes,
        "dra-claims-vgpu.json",
        "sees gpusAllocated gpuShares
        covers conformance-test-np1-qcqc8-bpdtl-wv2gs
        gpu-test1 holds conformance-test-np1-qcqc8-bpdtl-wv2gs #1",
    ),
    (Slurm, "slurm-nodes-25.11.json", "gpu1 (1-4 h100) \n gpu2 (1-4 h100) \n gpu3 (1-4) \n gpu4 (1-4)"),
    (Slurm, "slurm-nodes-two-types-24.11.json", "ia1 (1-2 h100) (3-6 h200) \n warning 6 GPUs are in use"),
    (
        Slurm,
        "slurm-nodes-two-types-24.11.json slurm-jobs-two-nodes-24.11.json",
        "ia1 (1-2 h100) (3-6 h200)
        sees gpusAllocated
        covers ia1 ia2
        biology holds ia1 #1 #2
        biology holds ia1 #3 #4 #5 #6
        biology holds ia2 #1 #2
        biology holds ia2 #3 #4 #5 #6",
    ),
    (Slurm, "slurm-nodes-21.08.json", "test-node-1 (1) down"),
    (NvidiaSmi, "nvidia-smi-h200-mig.csv", "hgx-01 (1 NVIDIA H200 memoryMiB=143771 named)"),
];

#[test]
fn every_sample_gives_its_reading() {
    let Some(dir) = std::env::var_os("GPULEDGER_SAMPLES") else {
        // `eprintln!` would be captured, and the skip go unseen.
        return writeln!(std::io::stderr(), "skipped the samples: GPULEDGER_SAMPLES is not set").unwrap();
    };
    for &(kind, files, expected) in READINGS {
        check(read_paths(kind, files.split(' ').map(|file| Path::new(&dir).join(file))), expected);
    }
}
