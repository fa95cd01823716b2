//! `gpuledger serve` on a folder and a port of its own.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use reqwest::Method;
use tempfile::TempDir;

use super::{Api, Process, free_port, gpuledger, isolate, try_send};

/// It keeps its folder, port and token through restarts, and derefs to its admin's [`Api`].
pub(crate) struct Ledger {
    process: Option<Process>,
    api: Api,
    /// Further arguments of `serve`, for the next start.
    pub(crate) arguments: String,
    pub(crate) port: u16,
    /// Holds the data folder, and has room for a test's own files.
    pub(crate) dir: TempDir,
}

impl Ledger {
    #[track_caller]
    pub(crate) fn start() -> Self {
        Self::start_with("")
    }

    #[track_caller]
    pub(crate) fn start_with(arguments: &str) -> Self {
        let mut ledger = Self::stopped(arguments);
        ledger.restart();
        ledger
    }

    /// One that has never run, and whose data folder does not exist yet.
    pub(crate) fn stopped(arguments: &str) -> Self {
        let port = free_port();
        let api = Api::new(&format!("http://127.0.0.1:{port}"), &uuid::Uuid::new_v4().simple().to_string());
        Self { process: None, api, arguments: arguments.to_owned(), port, dir: TempDir::new().unwrap() }
    }

    pub(crate) fn data(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub(crate) fn api(&self) -> Api {
        self.api.clone()
    }

    /// The command that starts it, to be changed and given to `spawn`.
    pub(crate) fn serve_command(&self) -> Command {
        let mut command = gpuledger(&format!("serve --listen 127.0.0.1:{} {}", self.port, self.arguments));
        command.arg("--data").arg(self.data()).env("GPULEDGER_ADMIN_TOKEN", &self.api.token);
        command
    }

    /// The same, from a shell that first runs this line, such as a `ulimit`.
    pub(crate) fn serve_command_after(&self, line: &str) -> Command {
        let (serve, mut shell) = (self.serve_command(), Command::new("sh"));
        shell.args(["-c", &format!("{line}; exec \"$@\""), "sh"]);
        isolate(shell.arg(serve.get_program()).args(serve.get_args()));
        shell.env("GPULEDGER_ADMIN_TOKEN", &self.api.token);
        shell
    }

    /// Starts it without waiting until it is ready.
    pub(crate) fn spawn(&mut self, command: &mut Command) {
        self.kill();
        self.process = Some(Process::spawn(command));
    }

    /// Waits until `/readyz` or `/healthz` answers 200.
    #[track_caller]
    pub(crate) fn wait_for(&mut self, path: &str) {
        let api = self.api();
        let answers = |_: &_| try_send(api.request(Method::GET, path)).is_ok_and(|reply| reply.status == 200);
        self.process().wait_for(&format!("{path} answers"), answers);
    }

    /// Starts it, after a `kill -9` if it is running, and waits until it is ready.
    #[track_caller]
    pub(crate) fn restart(&mut self) {
        self.spawn(&mut self.serve_command());
        self.wait_for("/readyz");
    }

    /// `kill -9`
    pub(crate) fn kill(&mut self) {
        self.process.iter_mut().for_each(Process::kill);
    }

    /// Asks it to stop, and waits until it has.
    #[track_caller]
    pub(crate) fn stop(&mut self) -> ExitStatus {
        self.process().signal("TERM");
        self.process().wait()
    }

    /// Its latest run.
    #[track_caller]
    pub(crate) fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the ledger was started")
    }
}

impl Deref for Ledger {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
