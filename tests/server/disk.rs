//! A disk that fills up and is cleared again.

use std::process::Command;

use super::nats::{Bus, COMMANDS};
use super::*;

#[test]
fn on_a_full_disk_commands_are_refused_and_reads_go_on_until_there_is_room() {
    let bus = Bus::start("");
    let mut ledger = east(&bus.flag());
    let free = |ledger: &Api| metric(ledger, "gpuledger_disk_free_bytes").unwrap() as usize;
    // Wide, since other programs share the disk. The ballast is only reserved, never written.
    let room = (free(&ledger) / 4).min(2048 * MIB);
    let reserve = free(&ledger) - room;
    ledger.arguments += &format!(" --disk-reserve {reserve}");
    ledger.restart();
    let stolen = token(&ledger, json!({"name": "stolen", "role": "reader"}));
    let (views, seq) = (ledger.views(), last_seq(&ledger));

    let ballast = ledger.dir.path().join("ballast");
    run(Command::new("fallocate").arg(format!("--length={}", 2 * room)).arg(&ballast)).ok();
    wait_until("the ledger has noticed", || free(&ledger) < reserve);
    let command = with(assign("acme", "hgx-01"), "id", "again");
    let refused = ledger.command(command.clone());
    assert!(refused.headers.contains_key("retry-after") && refused.text.contains("reserve"), "{refused:?}");
    refused.refused("UNAVAILABLE");
    assert_eq!(bus.request(COMMANDS, &command)["status"], 503);
    bus.enqueue([assign("bolt", "hgx-02")]);
    wait_until("the queue is held up", || metric(&ledger, "gpuledger_nats_queued_messages") == Some(1.0));
    ledger.get("/readyz").refused("UNAVAILABLE");
    send(ledger.request(Method::DELETE, "/v1/tokens/stolen")).ok();
    stolen.get(EAST).refused("UNAUTHORIZED");
    assert_eq!(ledger.views(), views);

    // It also starts on a full disk.
    ledger.spawn(&mut ledger.serve_command());
    ledger.wait_for("/healthz");
    ledger.command(command.clone()).refused("UNAVAILABLE");
    assert_eq!(ledger.views(), views);
    let mut stream = Followed::open(Followed::request(&ledger, &format!("after={seq}&tenant=bolt")));

    std::fs::remove_file(ballast).unwrap();
    ledger.wait_for("/readyz");
    assert_has(&stream.next().unwrap().1, json!({"type": "assigned", "tenant": "bolt"}));
    assert_has(&ledger.command(command).ok(), json!({"outcome": "applied", "replayed": false}));
    bus.assert_mirrors(&ledger);
}
