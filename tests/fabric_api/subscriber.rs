//! The example subscriber, against a real `nats-server`.

#[path = "../../examples/subscriber.rs"]
#[expect(dead_code, reason = "its `main` only reads the arguments")]
mod example;

use std::os::unix::fs::PermissionsExt;

use super::*;

#[test]
fn the_example_acts_on_each_grant_in_order_and_stops_at_a_failure() {
    let nats = Nats::start();
    let ledger = Ledger::start_with(&format!("--nats {}", nats.url));
    ledger.fleet(UFM, 2, &[]);
    let client = Client { api: ledger.api(), prefix: "" };
    client.create("acme", -1).ok();
    client.patch("acme", "ADD", &["hgx-01"], Some(true)).ok();
    client.ports("acme", "ADD", &["hgx-01"], &[1, 2]).ok();
    client.patch("acme", "DELETE", &["hgx-01"], None).ok();
    client.delete("acme").ok();

    let program = ledger.dir.path().join("switches");
    std::fs::write(&program, "#!/bin/sh\necho \"$@\" >>\"$0.log\"\ntest \"$1\" != delete-tenant\n").unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    let connection = nats.connect();
    let stopped =
        block_on(example::follow(connection.clone(), "east", program.to_str().unwrap())).unwrap_err();
    assert!(stopped.to_string().contains("comes again at the next start"), "{stopped:#}");
    assert_eq!(
        std::fs::read_to_string(program.with_extension("log")).unwrap(),
        "set-pkey acme 0x7ffe\nadd-ports acme hgx-01 1,2 full\nremove-ports acme hgx-01 1,2\ndelete-tenant acme\n"
    );

    let unacknowledged = block_on(async {
        let stream = async_nats::jetstream::new(connection).get_stream("GPULEDGER_EVENTS").await.unwrap();
        stream.consumer_info("switches-east").await.unwrap().num_ack_pending
    });
    assert_eq!(unacknowledged, 1);
}
