//! The command line.

mod client;
mod commands;
mod demo;
mod leaks;

use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// A shell in which to paste a script, with nothing of gpuledger in its environment.
fn shell(script: &str) -> Command {
    let mut shell = Command::new("bash");
    shell.args(["-c", script]);
    isolate(&mut shell);
    shell
}

/// The same for somebody who has installed the binary and aimed it at this ledger.
fn paste(ledger: &Api, script: &str) -> Ran {
    let folder = Path::new(env!("CARGO_BIN_EXE_gpuledger")).parent().unwrap();
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    run(shell(script)
        .env("PATH", path)
        .env("GPULEDGER_URL", &ledger.url)
        .env("GPULEDGER_TOKEN", &ledger.token))
}

fn ledger() -> Ledger {
    let ledger = Ledger::start();
    ledger.fleet(&["compute", "infiniband"], 4, &["acme", "bolt"]);
    ledger
}
