//! The subcommands that read the past, and those that check, copy and restore the log.

mod copies;
mod diff;
mod history;
mod job;
mod proof;
mod usage;

use anyhow::Result;
use clap::Subcommand;

use crate::Context;
use crate::exit::Exit;

#[derive(Subcommand)]
pub(crate) enum Command {
    History(history::History),
    Diff(diff::Diff),
    Usage(usage::Usage),
    Verify(proof::Verify),
    Replay(proof::Replay),
    Export(copies::Export),
    Import(copies::Import),
    Backup(copies::Backup),
    Restore(copies::Restore),
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::History(command) => command.run(context).await,
            Self::Diff(command) => command.run(context).await,
            Self::Usage(command) => command.run(context).await,
            Self::Verify(command) => command.run(context).await,
            Self::Replay(command) => command.run(context).await,
            Self::Export(command) => command.run(context).await,
            Self::Import(command) => command.run(context),
            Self::Backup(command) => command.run(context).await,
            Self::Restore(command) => command.run(context),
        }?;
        Ok(Exit::Done)
    }
}
