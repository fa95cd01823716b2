//! A real `nats-server` with JetStream.

use std::process::Command;

use tempfile::TempDir;

use super::{Process, block_on, free_port};

/// It keeps its streams and its port through restarts.
pub(crate) struct Nats {
    process: Option<Process>,
    pub(crate) port: u16,
    pub(crate) url: String,
    pub(crate) dir: TempDir,
}

impl Nats {
    #[track_caller]
    pub(crate) fn start() -> Self {
        Self::start_with("")
    }

    /// With further lines of configuration: users, TLS, a cluster.
    #[track_caller]
    pub(crate) fn start_with(configuration: &str) -> Self {
        let mut nats = Self::stopped(configuration);
        nats.restart();
        nats
    }

    pub(crate) fn stopped(configuration: &str) -> Self {
        let (port, dir) = (free_port(), TempDir::new().unwrap());
        let own = format!("listen: \"127.0.0.1:{port}\"\njetstream {{ store_dir: {:?} }}", dir.path());
        std::fs::write(dir.path().join("nats.conf"), format!("{own}\n{configuration}\n")).unwrap();
        Self { process: None, port, url: format!("nats://127.0.0.1:{port}"), dir }
    }

    /// Starts it, after a `kill -9` if it is running, and waits until it is ready.
    #[track_caller]
    pub(crate) fn restart(&mut self) {
        self.kill();
        // Debian installs it where only root's PATH looks.
        let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default());
        let mut command = Command::new("nats-server");
        command.env("PATH", path).arg("-c").arg(self.dir.path().join("nats.conf"));
        self.process.insert(Process::spawn(&mut command)).wait_for_output("Server is ready");
    }

    /// `kill -9`
    pub(crate) fn kill(&mut self) {
        self.process.iter_mut().for_each(Process::kill);
    }

    /// Its latest run.
    #[track_caller]
    pub(crate) fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("nats-server was started")
    }

    /// A client, to be used inside [`block_on`].
    pub(crate) fn connect(&self) -> async_nats::Client {
        block_on(async_nats::connect(&self.url)).unwrap()
    }
}
