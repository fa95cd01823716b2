//! The command line.

use std::io::{Seek, Write};
use std::process::Command;

use super::{Process, Value};

/// The binary with these arguments, split as a shell would, and none of the developer's own settings.
#[track_caller]
pub(crate) fn gpuledger(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gpuledger"));
    command.args(shlex::split(arguments).expect("the quotes are balanced"));
    isolate(&mut command);
    command
}

/// Keeps a program from any ledger that the developer runs.
pub(crate) fn isolate(command: &mut Command) {
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GPULEDGER_"))
    {
        command.env_remove(name);
    }
    command.env("XDG_DATA_HOME", "/dev/null");
}

/// What a program did.
#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

#[track_caller]
pub(crate) fn run(command: &mut Command) -> Ran {
    run_with_input(command, "")
}

#[track_caller]
pub(crate) fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_ref()).and_then(|()| stdin.rewind()).unwrap();
    Process::spawn_reading(command, stdin.into()).finish()
}

impl Process {
    /// Waits for its end.
    #[track_caller]
    pub(crate) fn finish(mut self) -> Ran {
        Ran { code: self.wait().code(), stdout: self.stdout(), stderr: self.stderr() }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream has this text. Runs of white space count as one space.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        let printed = format!("{}{}", self.stdout, self.stderr);
        let words: Vec<_> = printed.split_whitespace().collect();
        assert!(words.join(" ").contains(text), "expected {text:?} in\n{printed}");
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}
