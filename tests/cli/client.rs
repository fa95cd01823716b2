//! Finding the ledger, and getting through to it.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use itertools::Itertools;

use super::*;

#[test]
fn on_the_ledgers_own_machine_it_needs_no_settings_and_keeps_the_token_there() {
    let home = tempfile::tempdir().unwrap();
    let here = |arguments: &str| {
        let mut command = gpuledger(arguments);
        command.env("XDG_DATA_HOME", home.path());
        command
    };
    let mut serve = Process::spawn(&mut here("serve --listen 127.0.0.1:0"));
    serve.wait_for_output("is listening on");
    run(&mut here("fabric create east --planes compute")).ok();

    let stranger = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", stranger.local_addr().unwrap());
    run(here("fabrics").env("GPULEDGER_URL", &url)).exits(1).says("set GPULEDGER_TOKEN");
    run(here("fabrics").env("http_proxy", &url).env_remove("no_proxy").env_remove("NO_PROXY"))
        .ok()
        .says("east");
    stranger.set_nonblocking(true).unwrap();
    assert_eq!(stranger.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_wrong_token_is_not_retried() {
    let refused = ledger().with_token("wrong").cli("allocate -f east -t acme -s hgx-01 --json").exits(1);
    assert_has(&refused.json(), json!({"code": "UNAUTHORIZED"}));
    assert!(!refused.stderr.contains("retrying"));
}

#[test]
fn a_command_waits_for_a_restart_or_says_how_to_repeat_it() {
    let mut ledger = ledger();
    ledger.kill();
    let allocate = |options| ledger.cli_command(&format!("allocate -f east -t acme -s hgx-01 {options}"));
    run(&mut allocate("--retry-for 0 --id order-1")).exits(1).says("it is safe to repeat with --id order-1");

    let mut waiting = Process::spawn(&mut allocate("--retry-for 5m"));
    waiting.wait_for_output("retrying");
    ledger.restart();
    waiting.finish().ok().says("gpusAllocated 8");
}

/// Passes commands on. It turns the first reply into a 503 and breaks off the second.
async fn unreliable(
    State((ledger, seen)): State<(Api, Arc<Mutex<Vec<Value>>>)>,
    body: Bytes,
) -> (StatusCode, Body) {
    let command: Value = serde_json::from_slice(&body).unwrap();
    seen.lock().unwrap().push(command["id"].clone());
    let reply = tokio::task::spawn_blocking(move || ledger.command(command).text).await.unwrap();
    match seen.lock().unwrap().len() {
        1 => (StatusCode::SERVICE_UNAVAILABLE, Body::empty()),
        2 => {
            (StatusCode::OK, Body::from_stream(futures_util::stream::iter([Ok("{"), Err("the line broke")])))
        }
        _ => (StatusCode::OK, reply.into()),
    }
}

#[test]
fn lost_replies_do_not_double_a_grant() {
    let ledger = ledger();
    let seen = Arc::default();
    let proxy =
        Router::new().route("/v1/commands", post(unreliable)).with_state((ledger.api(), Arc::clone(&seen)));
    let address = block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, proxy).into_future());
        address
    });
    let reply =
        ledger.cli(&format!("allocate -f east -t acme --gpus 8 --json --url http://{address}")).ok().json();
    assert_eq!(*seen.lock().unwrap(), vec![reply["id"].clone(); 3]);
    assert_has(&reply, json!({"outcome": "applied", "counters": {"gpusAllocated": 8}}));
}

#[test]
fn following_goes_on_through_a_restart_with_no_gap_or_repeat() {
    let mut ledger = ledger();
    let mut follower =
        Process::spawn(&mut ledger.cli_command("events --follow --json --limit 3 --retry-for 5m"));
    follower.wait_for_output("following");
    ledger.cli("assign -t acme -s hgx-01 --id first").ok();
    follower.wait_for_output("first");
    ledger.restart();
    ledger.cli("assign -t acme -s hgx-02 --id second").ok();
    ledger.cli("assign -t acme -s hgx-03 --id third").ok();
    let events: Vec<Value> =
        follower.finish().ok().stdout.lines().map(serde_json::from_str).try_collect().unwrap();
    assert_has(
        &events.into(),
        json!([{"commandId": "first"}, {"commandId": "second"}, {"commandId": "third"}]),
    );
}
