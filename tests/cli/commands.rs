//! Each subcommand says to the ledger what was typed, and shows its answer.

use itertools::Itertools;

use super::*;

/// Runs a transcript. `$ ARGUMENTS` must succeed, `! ARGUMENTS` must be refused and `? ARGUMENTS` is bad usage.
/// Any other line is text that the command before it prints.
#[track_caller]
fn check(ledger: &Api, transcript: &str) {
    let mut last = None;
    for line in transcript.lines().map(str::trim).filter(|line| !line.is_empty()) {
        println!("{line}");
        last = Some(match line.split_once(' ') {
            Some(("$", arguments)) => ledger.cli(arguments).ok(),
            Some(("!", arguments)) => ledger.cli(arguments).exits(1),
            Some(("?", arguments)) => ledger.cli(arguments).exits(2),
            _ => Ran::says(last.unwrap(), line),
        });
    }
}

#[test]
fn fabrics_and_tenants() {
    check(
        &Ledger::start(),
        "
        ! tenants
            there is no fabric yet
        ? fabric create east
        ? fabric create east --planes compute --grace 2h
            graceSeconds
        $ fabric create east --planes compute
        $ fabric update east --planes compute,nvlink --grace 5m
        $ fabrics
            east compute,nvlink 300s
        $ tenant create acme --max-gpus 64 --aliases 'acme-*,0x0a01' --description 'Acme Inc.' --dry-run
            would be applied
            tenantCreated acme: quota 64
        ! tenants acme
            TENANT_NOT_FOUND
        $ tenant create acme --max-gpus 64 --aliases 'acme-*,0x0a01' --description 'Acme Inc.'
        $ tenant update acme --max-gpus unlimited
        $ tenants acme
            description Acme Inc. aliases 0x0a01,acme-*
            quota unlimited
        $ tenant update acme --aliases ''
        $ tenants acme
            description Acme Inc. created
        $ fabric create west --planes compute
        ? tenants
            choose with --fabric: east, west
        $ tenant delete acme -f east --reason 'contract ended'
        $ events --tenant acme
            contract ended
        ",
    );
}

#[test]
fn holds_by_name() {
    check(
        &ledger(),
        "
        $ allocate -t acme -s 'hgx-[01-02]' --label job=7 --id order-1
            hgx-[01-02] 1-8 compute(dedicated),infiniband
            gpusAllocated 16
        $ allocate -t acme -s 'hgx-[01-02]' --label job=7 --id order-1
            applied before
        ! allocate -t bolt -s hgx-02 --gpu-ids 3
            GPU_ALREADY_ALLOCATED
        ! allocate -t bolt -s hgx-2
            SERVER_NOT_FOUND
        ? allocate -t bolt -s 'hgx-[1-999999999]'
        ? allocate -t bolt
        ? allocate -t bolt -s hgx-03 --gpus 1
        $ allocate -t bolt -s hgx-03 --shared
            hgx-03 - compute(shared)
        $ assign -t bolt -s hgx-03 --gpu-ids 1-2,5 --membership limited --expires-at '2999-01-05 03:12'
            expires 2999-01-05T03:12:00Z
        $ ports --tenant bolt --plane infiniband --limit 1
            hgx-03 1 infiniband - held bolt
            there may be more
        $ release -t acme -s hgx-01 --gpu-ids 1-4 --dry-run
            gpusAllocated 12
        $ tenants
            acme unverified 16 - 16 2 0 16 2 0 0
        $ release -t acme -s hgx-01 --gpu-ids 1-4
        $ allocations -t acme
            job=7 hgx-01:5-8 compute(shared),infiniband; hgx-02:1-8 compute(dedicated)
        $ servers -t acme
            hgx-01 healthy 8 4
        $ servers hgx-01
            4 free healthy - - 5 held healthy acme compute,infiniband
        ",
    );
}

#[test]
fn advice_works_as_it_is_printed() {
    check(
        &ledger(),
        "
        ! allocate -t zeta --gpus 1
            `gpuledger tenant create` makes one
        ! allocate -t acme --gpus 20
            the largest has 8: ask for 8 with --server-count 3
        ! devices --at '1d ago' -f east
            did not exist at that moment
        ! history --server hgx-1
            did you mean
        $ allocate -t acme -s hgx-01 --id order-1
        $ release -t acme --all
        $ allocate -t acme -s hgx-01 --id order-1
            has ended since
        ",
    );
}

#[test]
fn a_held_gpu_is_found_by_its_health_and_before_its_uuid_was_known() {
    let ledger = ledger();
    let seq = ledger.cli("allocate -t acme -s hgx-01 --json").ok().json()["seq"].clone();
    let servers = json!([{"name": "hgx-01", "devices": [{"gpuId": 2, "uuid": "GPU-x"}]}]);
    ledger.command(json!({"type": "sync", "source": "smi", "servers": servers})).ok();
    ledger.cli(&format!("devices --uuid GPU-x --at {seq}")).ok().says("hgx-01 gpu2 gpu 2 held healthy acme");

    ledger.cli("quarantine --uuid GPU-y").exits(1).says("no GPU has that UUID");
    ledger.cli("quarantine --uuid GPU-x").ok();
    assert_has(
        &ledger.cli("devices --health quarantined --json").ok().json(),
        json!({"items": [{"uuid": "GPU-x", "state": "held"}]}),
    );
    ledger.cli("servers hgx-01").ok().says("2 held quarantined acme");
    ledger.cli("fabrics east").ok().says("quarantined 0 held-quarantined 1");
}

#[test]
fn a_gpu_that_moves_does_not_take_on_the_past_of_its_new_slot() {
    let ledger = ledger();
    ledger.cli("tenant create other").ok();
    ledger.cli("allocate -t acme -s hgx-01").ok();
    let seq = ledger.cli("allocate -t other -s hgx-02 --json").ok().json()["seq"].clone();
    ledger.cli("release -t acme --all").ok();
    ledger.cli("release -t other --all").ok();
    for server in ["hgx-01", "hgx-02"] {
        let servers = json!([{"name": server, "devices": [{"gpuId": 2, "uuid": "GPU-x"}]}]);
        ledger.command(json!({"type": "sync", "source": "smi", "servers": servers})).ok();
    }
    ledger.cli("retire --servers hgx-01").ok();
    ledger.command(json!({"type": "sync", "source": "smi", "servers": [{"name": "hgx-01", "gpus": 1}]})).ok();
    ledger.cli(&format!("devices --uuid GPU-x --at {seq}")).ok().says("hgx-01 gpu2 gpu 2 held healthy acme");
    let history = ledger.list("/v1/events?uuid=GPU-x");
    let tenants: Vec<_> = history.iter().filter_map(|event| event["tenant"].as_str()).collect();
    assert_eq!(tenants, ["acme", "acme"]);
}

#[test]
fn what_is_stated_after_a_retirement_reaches_back_to_it_and_no_further() {
    let ledger = ledger();
    let list = |device| {
        let servers = json!([{"name": "hgx-01", "gpus": 7, "devices": [device]}]);
        ledger.command(json!({"type": "sync", "source": "smi", "servers": servers})).ok();
    };
    ledger.cli("tenant create other").ok();
    let before = ledger.cli("allocate -t other -s hgx-01 --json").ok().json()["seq"].clone();
    ledger.cli("release -t other --all").ok();
    list(json!({"gpuId": 2, "portGuid": "0x1"}));
    ledger.cli("retire --servers hgx-01").ok();
    list(json!({"gpuId": 2, "name": "gpu2", "portGuid": "0x2"}));
    let after = ledger.cli("allocate -t acme -s hgx-01 --json").ok().json()["seq"].clone();
    list(json!({"gpuId": 2, "uuid": "GPU-x"}));

    let found = |query: String| ledger.list(&format!("/v1/fabrics/east/{query}")).len();
    assert_eq!([&before, &after].map(|at| found(format!("devices?uuid=GPU-x&at={at}"))), [0, 1]);
    assert_eq!(["0x1", "0x2"].map(|guid| found(format!("ports?guid={guid}&at={before}"))), [1, 0]);
    assert_eq!(["0x1", "0x2"].map(|guid| found(format!("ports?guid={guid}&at={after}"))), [0, 1]);
    let history = ledger.list("/v1/events?uuid=GPU-x");
    let tenants: Vec<_> = history.iter().filter_map(|event| event["tenant"].as_str()).collect();
    assert_eq!(tenants, ["acme"]);
}

#[test]
fn leases_and_the_past() {
    let ledger = ledger();
    let granted = ledger.cli("allocate -t acme -s hgx-01 --ttl 1h --json").ok().json();
    let (id, seq) = (granted["allocation"].as_str().unwrap(), &granted["seq"]);
    check(
        &ledger,
        &format!(
            "
            ? renew -t acme --allocation {id}
            $ renew -t acme --allocation {id} --expires-at 2999-02
            $ allocations {id}
                expires 2999-02-01T00:00:00Z
            $ release -t acme --allocation {id}
            $ allocations
                no allocations
            $ allocations {id}
                ended
            $ devices --server hgx-01 --at {seq}
                hgx-01 gpu8 gpu 8 held healthy acme
            $ tenants acme --at now --min-seq {seq}
                gpusAllocated 0
            "
        ),
    );
}

#[test]
fn shapes() {
    let ledger = ledger();
    let gpu = |slot| json!({"gpuId": slot, "resources": {"memoryMiB": 46_068}});
    let numa = |name, slots: [u8; 2]| json!({"name": name, "kind": "numa", "devices": slots.map(gpu)});
    let servers = [("l1", "r1"), ("l2", "r2"), ("l3", "r2")].map(|(name, rack)| {
        json!({
            "name": name, "model": "NVIDIA L40S", "labels": {"rack": rack}, "traits": ["quiet"],
            "resources": {"VCPU": 64}, "devices": [numa("numa0", [1, 2]), numa("numa1", [3, 4])],
        })
    });
    ledger.command(json!({"type": "sync", "source": "cmdb", "servers": servers})).ok();
    check(
        &ledger,
        r#"
        $ instance-types
            L40S_2x 2 6 VCPU=32
        ? candidates
        ? candidates --want '{"gpu":1}'
            unknown field
        $ candidates --gpus 3 --model L40S,A100 --within numa
            no candidates
            wrongModel=4
        $ candidates --want '{"gpus":2}' --requires quiet --server-label rack=r1
            l1 l1:1-2 compute,infiniband
        $ candidates --gpus 2 --forbids quiet --policy spread --contiguous -n 1
            hgx-01
        $ allocate -t acme --gpus 4 --model L40S --server-count 2 --same-label rack
            l[2-3] 1-4
        $ allocate -t bolt --share memoryMiB=20000 --resources VCPU=8 --server-label rack=r1
            gpuShares 1
            VCPU=8
        $ allocate -t acme --instance-type L40S_2x
            VCPU=32
        ! allocate -t acme --gpus 16
            NO_FIT
            servers turned down
        "#,
    );
}

#[test]
fn hardware() {
    let ledger = ledger();
    let gpus = json!([{"gpuId": 1, "uuid": "GPU-old", "portGuid": "0x1f"}, {"gpuId": 2, "uuid": "GPU-new"}]);
    ledger
        .command(json!({"type": "sync", "source": "smi", "servers": [{"name": "hgx-01", "devices": gpus}]}))
        .ok();
    check(
        &ledger,
        "
        $ allocate -t acme -s hgx-01 --gpu-ids 1
        $ quarantine -s hgx-01 --gpu-ids 1 --reason 'Xid 79'
        $ replace-gpu --from GPU-old --to GPU-new
        $ devices --uuid GPU-new
            held healthy acme
        $ ports --guid 1f
            hgx-01 1 infiniband 0x000000000000001f quarantined
        $ unquarantine -s hgx-01 --device gpu1
        $ devices --state quarantined
            no devices
        ! retire -s 'hgx-[01-02]'
            STILL_HELD
        $ retire -s 'hgx-[01-02]' --force
        $ fabrics east
            servers 2
        $ sources
            smi
        $ forget-source --source smi
        $ events
            hgx-01:1: Xid 79
            sourceForgotten - admin smi
        ",
    );
}

#[test]
fn a_finding_with_its_evidence() {
    let ledger = ledger();
    let tenants =
        json!([{"name": "acme", "holds": [{"server": "hgx-01", "gpuIds": [2, 3], "ref": "pod/train-0"}]}]);
    ledger
        .command(json!({"type": "sync", "source": "k8s", "sees": ["gpusAllocated"], "tenants": tenants}))
        .ok();
    let findings = ledger.cli("findings --kind leak --state open --json").ok().json();
    let id = findings["items"][0]["id"].as_str().unwrap();
    check(
        &ledger,
        &format!(
            "
            $ findings {id}
                hgx-01 compute 2-3 pod/train-0
            $ tenants acme
                k8s gpusAllocated 0 2
            $ devices --state withheld
                finding(k8s,acme)
            ! resolve --finding {id} --revision 2 --action adopt
                OUTDATED
            $ resolve --finding {id} --revision 1 --action adopt
            $ allocations
                hgx-01:2-3 compute
            "
        ),
    );
}

#[test]
fn apply_goes_on_past_a_refusal_and_can_be_repeated() {
    let ledger = ledger();
    let apply = |arguments: &str, input: &str| {
        run_with_input(&mut ledger.cli_command(&format!("apply - {arguments}")), input)
    };
    let file = r#"
        [{"type":"allocate","tenant":"acme","servers":["hgx-01"]},{"type":"allocate","tenant":"bolt","servers":["hgx-01"]}]
        {"type":"allocate","tenant":"bolt","server":"hgx-02"}
        {"type":"allocate","tenant":"bolt","servers":["hgx-02"],"id":"own"}
    "#;
    let before = ledger.views();
    apply("--dry-run", file).exits(1).says("4 allocate would be applied");
    apply("", &file[..file.len() - 20]).exits(1).says("line 4");
    apply("", "").exits(1).says("no command");
    assert_eq!(ledger.views(), before);

    apply("--id batch", file)
        .exits(1)
        .says("2 allocate refused GPU_ALREADY_ALLOCATED")
        .says("unknown field `server`");
    let again =
        json!([{"id": "batch-1", "replayed": true}, {"replayed": true}, {"status": 400}, {"id": "own"}]);
    assert_has(&apply("--id batch --json", file).exits(1).json(), again);
}

#[test]
fn more_than_a_batch_goes_in_and_more_than_a_page_comes_out() {
    let ledger = ledger();
    let names = (0..10_001).map(|n| format!("t{n:05}")).collect_vec();
    let lines = names.iter().map(|name| json!({"type": "createTenant", "tenant": name})).join("\n");
    run_with_input(&mut ledger.cli_command("apply -"), lines).ok();

    let listed = ledger.cli("tenants").ok().stdout;
    assert_eq!(listed.lines().skip(3).map(|line| line.split(' ').next().unwrap()).collect_vec(), names);
    assert_eq!(
        json!(ledger.cli("events --json").ok().stdout.lines().count()),
        ledger.get("/v1/fabrics").ok()["seq"]
    );
    let head = paste(&ledger, "set -o pipefail; gpuledger events | head -n 1").ok().says("SEQ");
    assert_eq!(head.stderr, "");
}

#[test]
fn completions_know_the_subcommands() {
    let script = "source <(gpuledger completions bash); COMP_WORDS=(gpuledger repl); COMP_CWORD=1
                  _gpuledger gpuledger repl gpuledger; echo ${COMPREPLY[@]}";
    paste(&Ledger::stopped(""), script).ok().says("replace-gpu");
}
