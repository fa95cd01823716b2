//! A disk whose syncs stall or fail on demand. `kill -9` spares the page cache, so it cannot show a missing sync.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::{Ledger, run_with_input};

pub(crate) struct Disk(TempDir);

impl Disk {
    /// Starts the ledger anew, on this disk.
    #[track_caller]
    pub(crate) fn under(ledger: &mut Ledger) -> Self {
        // The system's temporary folder may forbid programs.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let library = dir.path().join("disk.so");
        let switches = ["STALL", "FAIL"].map(|name| format!("-D{name}={:?}", dir.path().join(name)));
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(&library).args(switches);
        run_with_input(&mut compiler, include_str!("disk.c")).ok();
        ledger.spawn(ledger.serve_command().env("LD_PRELOAD", library));
        ledger.wait_for("/readyz");
        Self(dir)
    }

    pub(crate) fn stall(&self) {
        fs::write(self.0.path().join("STALL"), "").unwrap();
    }

    pub(crate) fn resume(&self) {
        fs::remove_file(self.0.path().join("STALL")).unwrap();
    }

    pub(crate) fn fail(&self) {
        fs::write(self.0.path().join("FAIL"), "").unwrap();
    }
}
