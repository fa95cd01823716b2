//! The leak story, told by running this same program against the demo.

use std::env;
use std::path::Path;

use anyhow::{Result, ensure};
use tokio::process::Command;

use super::FABRIC;
use crate::exit::Exit;
use crate::output::{self, shell_word};

pub(super) struct Story {
    pub(super) url: String,
    pub(super) token: String,
    /// A server that nobody holds.
    pub(super) server: String,
}

impl Story {
    pub(super) async fn grant(&self) -> Result<()> {
        self.tell("A fleet with five weeks of history:", "fabrics").await?;
        let assign = format!("assign --tenant acme --servers {} --planes infiniband", self.server);
        self.tell("acme gets the InfiniBand ports of a server, and none of its GPUs:", &assign).await
    }

    pub(super) async fn leak(&self) -> Result<()> {
        let release = "gpusAllocated is 0, so a tool that looked only there would skip the release.\n\
                       gpuledger looks at every counter, and releases the ports:";
        self.tell(release, "release --tenant acme --all").await?;
        let again = "Asking twice does no harm. But the fabric manager goes on reporting the 8 ports:";
        self.tell(again, "release --tenant acme --all --wait").await?;
        let leaks = "No other tenant gets those GPUs until it lets go. And there is an older leak, too:";
        self.tell(leaks, "leaks").await
    }

    async fn tell(&self, words: &str, arguments: &str) -> Result<()> {
        lines(&format!("{words}\n\n$ gpuledger {arguments}"))?;
        let mut command = Command::new(env::current_exe()?);
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"GPULEDGER_"))
        {
            command.env_remove(name);
        }
        let status =
            command.args(arguments.split(' ')).envs(self.variables()).kill_on_drop(true).status().await?;
        ensure!(
            status.success() || status.code() == Some(Exit::Alarm as i32),
            "`gpuledger {arguments}` failed"
        );
        output::line("")
    }

    fn variables(&self) -> [(&str, &str); 3] {
        [("GPULEDGER_URL", &self.url), ("GPULEDGER_TOKEN", &self.token), ("GPULEDGER_FABRIC", FABRIC)]
    }

    pub(super) fn invite(&self) -> Result<()> {
        lines(
            "Try these in a second terminal, then paste a repair from `leaks`, which the fabric will obey:\n\n",
        )?;
        if let Some(folder) = folder_to_add_to_path()? {
            output::line(format_args!("  export PATH={}:\"$PATH\"", shell_word(&folder)))?;
        }
        for (name, value) in self.variables() {
            output::line(format_args!("  export {name}={}", shell_word(value)))?;
        }
        let Self { url, token, server } = self;
        lines(&format!(
            "  gpuledger tenants
  gpuledger tenants ember --at '2 weeks ago'
  gpuledger allocate --tenant acme --gpus 8 --model H100 --server-count 8 --same-label nvlinkDomain
  gpuledger allocate --tenant borealis --servers {server} --dry-run
  gpuledger instance-types
  gpuledger usage --from '30d ago'
  gpuledger history --server h100-011 --last 10
  gpuledger verify
  gpuledger devices --state withheld
  gpuledger leaks

The console, signed in: {url}/#token={token}
Ctrl-C ends the demo and deletes its data."
        ))
    }
}

fn lines(text: &str) -> Result<()> {
    text.lines().try_for_each(output::line)
}

/// `None` if a shell finds this program by its name.
fn folder_to_add_to_path() -> Result<Option<String>> {
    let program = env::current_exe()?;
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|folder| folder.join("gpuledger").canonicalize().ok());
    Ok(program
        .parent()
        .filter(|_| found.as_ref() != Some(&program))
        .map(Path::display)
        .map(|folder| folder.to_string()))
}
