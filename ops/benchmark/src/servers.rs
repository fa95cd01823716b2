//! Throw-away servers on loopback. Each is killed, and its folder removed, when it is dropped.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::http::{Connection, TOKEN};

pub(crate) struct Server {
    pub address: SocketAddr,
    process: Child,
    folder: TempDir,
}

pub(crate) fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// The `gpuledger` that was built beside this program.
pub(crate) fn gpuledger() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name("gpuledger"))
}

impl Server {
    /// Runs a command in an empty folder, and waits until it listens on the address that it was given.
    pub(crate) async fn start(command: impl FnOnce(SocketAddr) -> Result<Command>) -> Result<Self> {
        let (address, folder) = (free_address()?, TempDir::new()?);
        let process = spawn(command(address)?, address, folder.path()).await?;
        Ok(Self { address, process, folder })
    }

    pub(crate) async fn nats(arguments: &[&str]) -> Result<Self> {
        Self::start(|address| {
            let mut command = Command::new("nats-server");
            command
                .args(["-js", "-sd", ".", "-a", "127.0.0.1", "-p", &address.port().to_string()])
                .args(arguments)
                .stderr(Stdio::null());
            Ok(command)
        })
        .await
    }

    /// With default settings, so every command is synced before its reply.
    pub(crate) async fn ledger(nats: Option<&Self>) -> Result<Self> {
        match nats {
            Some(nats) => Self::ledger_with(&["--nats", &nats.address.to_string()]).await,
            None => Self::ledger_with(&[]).await,
        }
    }

    pub(crate) async fn ledger_with(arguments: &[&str]) -> Result<Self> {
        let ledger = Self::start(|address| serve(address, arguments)).await?;
        ledger.ready().await?;
        Ok(ledger)
    }

    /// Kills a ledger, and starts it again on its folder.
    pub(crate) async fn restart(&mut self, arguments: &[&str]) -> Result<()> {
        self.process.kill().await?;
        self.process = spawn(serve(self.address, arguments)?, self.address, self.folder.path()).await?;
        self.ready().await
    }

    async fn ready(&self) -> Result<()> {
        let probe = async || Connection::open(self.address).await?.get("/readyz").await.map(drop);
        until(async || probe().await.is_ok()).await
    }

    pub(crate) fn signal(&self, signal: Signal) -> Result<()> {
        let pid = self.process.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(kill_process(pid.context("it has ended")?, signal)?)
    }

    /// A figure of `/proc/PID/status` in bytes, such as `VmRSS` or `VmHWM`.
    pub(crate) fn memory(&self, figure: &str) -> Result<u64> {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id().context("it has ended")?))?;
        let line = status.lines().find_map(|line| line.strip_prefix(figure)).context("no such figure")?;
        Ok(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>()? << 10)
    }

    pub(crate) fn disk(&self) -> u64 {
        size_of(self.folder.path())
    }
}

fn serve(address: SocketAddr, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(gpuledger()?);
    command.args(["serve", "--data", "data", "--log", "warn", "--listen", &address.to_string()]);
    command.args(arguments).env("GPULEDGER_ADMIN_TOKEN", TOKEN);
    Ok(command)
}

async fn spawn(mut command: Command, address: SocketAddr, folder: &Path) -> Result<Child> {
    command.current_dir(folder).stdout(Stdio::null()).kill_on_drop(true);
    let process =
        command.spawn().with_context(|| format!("cannot run {:?}", command.as_std().get_program()))?;
    until(async || TcpStream::connect(address).await.is_ok()).await?;
    Ok(process)
}

/// Files come and go as it looks, so those that it cannot find count as empty.
fn size_of(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

pub(crate) async fn until(mut condition: impl AsyncFnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !condition().await {
        ensure!(start.elapsed() < Duration::from_secs(120), "a server did not become ready");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
