//! Starts the real binary and a real `nats-server`, and talks to them as a user does.

mod cli;
mod disk;
mod http;
mod ledger;
mod nats;
mod process;

use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub(crate) use serde_json::{Value, json};

pub(crate) use self::{cli::*, disk::*, http::*, ledger::*, nats::*, process::*};

/// Long enough for a debug build on a busy machine. Only a failing test waits it out.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// A number from the environment, by which a test runs longer.
pub(crate) fn setting(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |text| text.parse().expect("a number"))
}

/// Polls until `probe` has a value.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Runs async code from a test. Tasks that it spawns keep running between calls.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
        install_tls_provider();
        tokio::runtime::Runtime::new().unwrap()
    });
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, future).await.expect("gave up waiting") })
}

#[expect(deprecated, reason = "the binary uses the same provider")]
fn install_tls_provider() {
    // It fails only when another test was first.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Asserts that `actual` has all of `expected`. Objects may have more fields; arrays match item by item.
#[track_caller]
pub(crate) fn assert_has(actual: &Value, expected: Value) {
    assert!(has(actual, &expected), "expected {expected:#}\nin {actual:#}");
}

pub(crate) fn has(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(key, value)| has(&actual[key], value))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, e)| has(a, e))
        }
        _ => actual == expected,
    }
}
