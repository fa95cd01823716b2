//! What the real binary does when its disk fails it.

use std::process::Command;

use crate::harness::*;

#[test]
fn a_failed_write_ends_the_process_and_loses_nothing_that_was_answered() {
    let mut ledger = Ledger::start();
    ledger.fleet(&["compute"], 1, &[]);
    ledger.stop();

    // Past this limit on the size of a file, a write fails as it would on a full disk.
    let serve = ledger.serve_command();
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 2048; exec \"$@\"", "sh"]);
    isolate(limited.arg(serve.get_program()).args(serve.get_args()));
    ledger.spawn(limited.env("GPULEDGER_ADMIN_TOKEN", &ledger.token));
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
