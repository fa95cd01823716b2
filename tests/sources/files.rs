//! Syncing from files.

use std::time::{Duration, SystemTime};

use super::*;

fn dump(ledger: &Ledger, items: &[Value]) -> String {
    save(ledger, "cluster.json", json!({"kind": "List", "items": items}))
}

#[test]
fn the_first_day_shows_the_fleet_its_holders_and_its_leaks() {
    let ledger = empty(&["compute"]);
    let nodes = [node("n1", gpus(8)), node("n2", gpus(8))];
    let file = dump(&ledger, &[&nodes[..], &[pod("acme", "train", "n1", gpus(4))]].concat());
    let sync = |flags: &str| ledger.cli(&format!("sync --from kubernetes {file} {flags}"));

    sync("--dry-run").ok().says("serverAdded - n2 from kubernetes").says("2 servers added, 1 finding opened");
    assert_has(&fabric(&ledger), json!({"servers": 0}));

    sync("")
        .ok()
        .says("kubernetes shows 2 servers with 16 GPUs, and the holdings of 1 tenant")
        .says("leak open acme");
    assert_has(
        &open_findings(&ledger),
        json!([{"observed": 4, "holds": [{"server": "n1", "refs": ["acme/pod/train"]}]}]),
    );

    sync("--follow").ok().says("1 tenant created").says("No findings");
    assert_has(&fabric(&ledger), json!({"heldGpus": 4, "freeGpus": 12}));
    assert_has(&sync("--follow --json").ok().json(), json!({"sync": {"holdsAdopted": 0}, "findings": []}));

    // Nodes alone do not say that the pod is gone; another namespace's pod in its place does.
    dump(&ledger, &nodes);
    sync("--follow").ok().says("nothing to adopt");
    assert_has(&fabric(&ledger), json!({"heldGpus": 4}));
    dump(&ledger, &[&nodes[..], &[pod("kube-system", "dns", "n1", json!({}))]].concat());
    sync("--follow").ok().says("released");
    assert_has(&fabric(&ledger), json!({"heldGpus": 0}));
}

#[test]
fn a_pod_is_counted_by_vendor_and_by_its_effective_request() {
    let ledger = empty(&["compute"]);
    let mixed = json!({"nvidia.com/gpu": "1", "habana.ai/gaudi": "2", "example.com/npu": "1"});
    let offer = json!({"nvidia.com/gpu": "8", "habana.ai/gaudi": "4"});
    let file = dump(&ledger, &[node("n", offer), pod("acme", "mixed", "n", mixed), staged_pod("bolt", "n")]);

    ledger
        .cli(&format!("sync --from kubernetes {file} --adopt"))
        .ok()
        .says("`example.com/npu` is no known accelerator");
    assert_has(
        &ledger.list("/v1/fabrics/east/tenants").into(),
        json!([
            {"name": "acme", "counters": {"gpusAllocated": 3}, "resources": {"nvidia.com/gpu": 1, "habana.ai/gaudi": 2}},
            {"name": "bolt", "counters": {"gpusAllocated": 3}},
        ]),
    );
}

#[test]
fn slices_and_shares_agree_with_what_was_adopted_from_them() {
    let ledger = empty(&["compute"]);
    let (mut sliced, mut hami) = (node("sliced", gpus(8)), node("hami", gpus(10)));
    sliced["metadata"]["labels"] = json!({"nvidia.com/gpu.count": "2", "nvidia.com/gpu.replicas": "4"});
    hami["metadata"]["annotations"] =
        json!({"hami.io/node-nvidia-register": "GPU-a,10,16000,100,Tesla T4,0,true:"});
    let mut share = pod("bolt", "share", "hami", gpus(1));
    share["metadata"]["annotations"] = json!({"hami.io/vgpu-devices-allocated": "GPU-a,NVIDIA,4000,25:;"});
    let file = dump(&ledger, &[sliced, hami, share, pod("acme", "slices", "sliced", gpus(3))]);

    ledger
        .cli(&format!("sync --from kubernetes {file} --adopt"))
        .ok()
        .says("2 servers with 3 GPUs")
        .says("No findings");
    assert_has(
        &ledger.list("/v1/fabrics/east/tenants").into(),
        json!([
            {"counters": {"gpusAllocated": 0}, "resources": {"nvidia.com/gpu.shared": 3}},
            {"counters": {"gpusAllocated": 0, "gpuShares": 1}, "gpusCharged": 0.25},
        ]),
    );
    ledger
        .command(json!({"type": "allocate", "tenant": "bolt", "servers": ["sliced"], "gpuIds": [1]}))
        .refused("UNHEALTHY");
}

#[test]
fn sources_that_describe_the_same_gpus_do_not_add_any() {
    let ledger = empty(&["compute"]);
    let mut cordoned = node("n2", gpus(2));
    cordoned["spec"] = json!({"unschedulable": true});
    let smi = "index, uuid, gpu_recovery_action\n0, GPU-0, None\n1, GPU-1, Reset\n";
    for (kind, file) in [
        ("csv", save(&ledger, "fleet.csv", "server,gpus,model\nn[1-2],2,NVIDIA L4\n")),
        ("nvidia-smi --server n1", save(&ledger, "n1.csv", smi)),
        ("kubernetes", dump(&ledger, &[node("n1", gpus(2)), cordoned])),
        (
            "slurm",
            save(&ledger, "nodes.json", json!({"nodes": [{"name": "n1", "state": "idle", "gres": "gpu:2"}]})),
        ),
    ] {
        ledger.cli(&format!("sync --from {kind} {file}")).ok();
    }
    assert_has(
        &ledger.list("/v1/fabrics/east/devices").into(),
        json!([
            {"uuid": "GPU-0", "model": "NVIDIA L4", "state": "free"},
            {"uuid": "GPU-1", "state": "unhealthy"},
            {"server": "n2", "healthy": true, "state": "withheld"},
            {"server": "n2", "healthy": true, "state": "withheld"},
        ]),
    );
}

#[test]
fn an_untimely_file_gives_its_inventory_and_says_that_it_was_not_compared() {
    let ledger = empty(&["compute"]);
    let file = dump(&ledger, &[node("n", gpus(8)), pod("acme", "train", "n", gpus(4))]);
    let opened = std::fs::File::options().write(true).open(&file).unwrap();
    opened.set_modified(SystemTime::now() + Duration::from_secs(2 * 3600)).unwrap();
    ledger.cli(&format!("sync --from kubernetes {file}")).exits(1).says("in the future");
    opened.set_modified(SystemTime::now() - Duration::from_secs(2 * 3600)).unwrap();

    ledger
        .cli(&format!("sync --from kubernetes {file}"))
        .exits(1)
        .says("no holdings were compared")
        .says("--observed-at");
    assert_has(&fabric(&ledger), json!({"gpus": 8}));
    assert_eq!(open_findings(&ledger), json!([]));

    ledger.cli(&format!("sync --from kubernetes {file} --observed-at now")).ok();
    assert_has(&open_findings(&ledger), json!([{"kind": "leak"}]));
}

#[test]
fn one_bad_file_stops_all() {
    let ledger = empty(&["compute"]);
    let good = save(&ledger, "good.csv", "server,gpus\na,8\n");
    let cut = save(&ledger, "cut.csv", "server,gpus,model\nb,8,H200\nc,8");
    ledger
        .cli(&format!("sync --from csv {good} {cut}"))
        .exits(1)
        .says("nothing was sent")
        .says("cut.csv: line 3");
    ledger.cli(&format!("sync --from slurm {good}")).exits(1).says("good.csv: line 1");
    assert_has(&fabric(&ledger), json!({"servers": 0}));
}

#[test]
fn a_command_printed_elsewhere_is_sent_by_a_token_that_may_only_sync() {
    let ledger = empty(&["compute"]);
    let printed =
        run_with_input(&mut gpuledger("sync -f east --from csv - --print"), "server,gpus\na,8\n").ok();
    let token = ledger.cli("token create feed --role source").ok().stdout;
    let mut sync = ledger.with_token(token.trim()).cli_command("sync -f east --from json -");
    run_with_input(&mut sync, printed.stdout).ok().says("csv:stdin shows 1 server with 8 GPUs");
    assert_has(&fabric(&ledger), json!({"gpus": 8}));
}

#[test]
fn options_that_cannot_work_together_are_bad_usage() {
    for (arguments, message) in [
        ("csv", "needs a file"),
        ("nvidia-smi gpus.csv", "--server"),
        ("csv - --watch 1s", "standard input"),
        ("fabric-manager tenants.json --reclaim", "a URL"),
        ("slurm nodes.json --kubeconfig config", "--from kubernetes"),
    ] {
        run(&mut gpuledger(&format!("sync -f east --from {arguments}"))).exits(2).says(message);
    }
    let ran = run(&mut gpuledger("sync -f east --from ufm https://me:hunter2@ufm.invalid")).exits(2);
    assert!(!ran.says("GPULEDGER_SOURCE_PASSWORD").stderr.contains("hunter2"));
}

fn sync_cluster(ledger: &Ledger, items: &[Value], flags: &str) -> Ran {
    ledger.cli(&format!("sync --from kubernetes {} {flags}", dump(ledger, items))).ok()
}

#[test]
fn a_dead_node_is_closed_until_the_node_itself_shows_otherwise() {
    let ledger = empty(&["compute"]);
    let free_after = |items: &[Value]| {
        sync_cluster(&ledger, items, "");
        fabric(&ledger)["freeGpus"].clone()
    };
    assert_eq!(free_after(&[node("n", gpus(1))]), 1);
    assert_eq!(free_after(&[node("n", gpus(0))]), 0);
    assert_eq!(free_after(&[node("n", gpus(1))]), 1);

    let [mut dead, mut cpu] = ["n", "cpu"].map(|name| node(name, json!({})));
    dead["status"]["conditions"] = json!([]);
    cpu["status"]["conditions"] = json!([]);
    assert_eq!(free_after(&[dead, cpu]), 0);
    assert_has(&fabric(&ledger), json!({"servers": 1}));

    let spec = json!({"driver": "gpu.nvidia.com", "nodeName": "n", "pool": {"name": "n"}, "devices": [{"name": "gpu-0"}]});
    let slice = json!({"kind": "ResourceSlice", "metadata": {"name": "s"}, "spec": spec});
    assert_eq!(free_after(&[slice.clone(), pod("kube-system", "dns", "n", json!({}))]), 0);
    assert_eq!(free_after(&[slice, node("n", json!({}))]), 1);
}

#[test]
fn a_sliced_gpu_is_in_no_instance() {
    let ledger = empty(&["compute"]);
    let mut mixed = node("n", json!({"nvidia.com/gpu": "1", "nvidia.com/mig-1g.10gb": "7"}));
    mixed["metadata"]["labels"] =
        json!({"nvidia.com/gpu.count": "2", "nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB"});
    sync_cluster(&ledger, &[mixed], "");
    ledger.command(json!({"type": "createTenant", "tenant": "acme"})).ok();
    ledger.cli("allocate -t acme --instance-type A100_2x").exits(1).says("cordoned or sliced");
    ledger.cli("allocate -t acme --instance-type A100_1x").ok();
    let tenant = ledger.get("/v1/fabrics/east/tenants/acme").ok();
    assert_eq!(tenant["resources"], json!({"nvidia.com/gpu": 1}));
}

#[test]
fn a_hold_keeps_its_vendor_while_slots_shift() {
    let ledger = empty(&["compute"]);
    for (nvidia, absent) in [("1", 0), ("0", 1), ("1", 0)] {
        let both = node("n", json!({"nvidia.com/gpu": nvidia, "habana.ai/gaudi": "2"}));
        sync_cluster(&ledger, &[both, pod("acme", "train", "n", gpus(1))], "--adopt");
        let devices = ledger.list("/v1/fabrics/east/devices");
        assert_eq!((devices.len(), devices.iter().filter(|gpu| gpu["absent"] == true).count()), (3, absent));
        let held: Vec<_> = devices.iter().filter(|gpu| gpu["tenant"] == "acme").collect();
        assert_has(&json!(held), json!([{"resourceName": "nvidia.com/gpu"}]));
    }
}

#[test]
fn slices_are_compared_without_inventory_only_if_the_ledger_has_them() {
    let ledger = empty(&["compute"]);
    ledger.cli(&format!("sync --from csv {}", save(&ledger, "fleet.csv", "server,gpus\nn,2\n"))).ok();
    let slices = json!({"nvidia.com/gpu.shared": "8"});
    let items = [node("n", slices.clone()), pod("acme", "slices", "n", slices)];
    sync_cluster(&ledger, &items, "--no-inventory --adopt").says("nvidia.com/gpu.shared was not compared");
    sync_cluster(&ledger, &items[..1], "");
    sync_cluster(&ledger, &items, "--no-inventory --adopt").says("1 hold adopted");
}
