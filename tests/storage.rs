//! What the real binary does when its disk fails it.

use std::fs;

use crate::harness::*;

#[test]
fn a_failed_write_ends_the_process_and_loses_nothing_that_was_answered() {
    let mut ledger = Ledger::start();
    ledger.fleet(&["compute"], 1, &[]);
    ledger.stop();

    // Past this limit on the size of a file, a write fails as it would on a full disk.
    ledger.spawn(&mut ledger.serve_command_after("trap '' XFSZ; ulimit -f 2048"));
    ledger.wait_for("/readyz");

    let batch = |round: usize| -> Value {
        let tenant = |n| {
            let name = format!("t-{round}-{n}");
            json!({"type": "createTenant", "id": name, "tenant": name, "reason": "x".repeat(4000)})
        };
        (0..20).map(tenant).collect()
    };
    let fails = |&round: &usize| !ledger.try_command(batch(round)).is_ok_and(|reply| reply.status == 200);
    let failed = (0..100).find(fails).expect("the limit is reached");
    assert!(failed > 0);
    assert_eq!(ledger.process().wait().code(), Some(1));
    assert!(ledger.process().stderr().contains("could not be synced"));

    ledger.restart();
    for round in 0..=failed {
        for answer in ledger.command(batch(round)).ok().as_array().unwrap() {
            assert_eq!(answer["outcome"], "applied");
            assert!(answer["replayed"] == true || round == failed, "{answer}");
        }
    }
    assert_eq!(ledger.list("/v1/fabrics/east/tenants").len(), 20 * (failed + 1));
}

#[test]
fn a_command_whose_sync_fails_is_not_acknowledged() {
    let mut ledger = Ledger::stopped("");
    let disk = Disk::under(&mut ledger);
    ledger.fleet(&["compute"], 1, &["acme"]);
    disk.fail();
    let command = json!({"type": "allocate", "id": "job", "tenant": "acme", "want": {"gpus": 1}});
    if let Ok(answer) = ledger.try_command(command.clone()) {
        answer.refused("UNAVAILABLE");
    }
    assert_eq!(ledger.process().wait().code(), Some(1));

    ledger.restart();
    assert_has(
        &ledger.command(command).ok(),
        json!({"outcome": "applied", "counters": {"gpusAllocated": 1}}),
    );
}

#[test]
fn a_folder_that_could_pass_for_another_log_is_refused() {
    let mut ledger = Ledger::start();
    ledger.fleet(&["compute"], 1, &[]);
    let (data, backup) = (ledger.data(), ledger.dir.path().join("copy"));
    run(ledger.cli_command("backup").arg(&backup)).ok();
    ledger.stop();
    let verify = |folder| run(gpuledger("verify --data").arg(folder));

    let nats = Nats::start();
    let mut init = gpuledger(&format!("cluster init --replicas 1 --nats {} --data", nats.url));
    run(init.arg(&backup)).exits(1).says("is a backup");

    // Without its mark and its write-ahead file, the log reads as empty.
    fs::remove_file(data.join("head")).unwrap();
    let files = fs::read_dir(data.join("log")).unwrap().map(|file| file.unwrap().path());
    let logs = files.filter(|path| path.extension().is_some_and(|it| it == "log"));
    logs.for_each(|path| fs::write(path, "").unwrap());
    verify(&data).exits(1).says("holds no ledger");

    fs::write(data.join("head"), "garbled").unwrap();
    run(&mut ledger.serve_command()).exits(1).says("head is damaged");

    fs::write(backup.join("backup"), format!("hash {}", "0".repeat(64))).unwrap();
    verify(&backup).exits(1).says("is not the one in its file");

    fs::remove_dir_all(&data).unwrap();
    fs::create_dir_all(data.join(".incoming")).unwrap();
    run(&mut ledger.serve_command()).exits(1).says("cut short");
}
