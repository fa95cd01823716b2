//! The subcommands that change the ledger.

mod apply;
mod fleet;
mod holds;
mod reply;
mod setup;

use anyhow::Result;
use clap::{Args, Subcommand};
use gpuledger_schema::{Action, CommandId, FabricName};

use crate::Context;
use crate::client::{Client, FabricArg, new_id};
use crate::exit::{Exit, Usage};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Create or update a fabric
    #[command(subcommand)]
    Fabric(setup::Fabric),
    /// Create, update or delete a tenant
    #[command(subcommand)]
    Tenant(setup::Tenant),
    #[command(flatten)]
    Holds(holds::Command),
    #[command(flatten)]
    Fleet(fleet::Command),
    Apply(apply::Apply),
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Fabric(command) => command.run(context).await,
            Self::Tenant(command) => command.run(context).await,
            Self::Holds(command) => command.run(context).await,
            Self::Fleet(command) => command.run(context).await,
            Self::Apply(command) => command.run(context).await,
        }
    }
}

/// What every command may carry.
#[derive(Args)]
#[command(next_help_heading = "Command options")]
pub(crate) struct Envelope {
    /// Apply it once under this id, however often it is run [default: a random one]
    #[arg(long)]
    id: Option<CommandId>,
    /// Why; it is kept with the events
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Show the answer, but record nothing
    #[arg(long)]
    dry_run: bool,
}

impl Envelope {
    fn seal(self, fabric: FabricName, action: Action) -> Result<gpuledger_schema::Command> {
        let Self { id, reason, dry_run } = self;
        let command =
            gpuledger_schema::Command { id: id.or_else(|| Some(new_id())), fabric, action, reason, dry_run };
        command.clone().checked().map_err(|refusal| Usage(refusal.detail))?;
        Ok(command)
    }
}

/// The same, with the fabric to which it goes.
#[derive(Args)]
#[command(next_help_heading = "Command options")]
pub(crate) struct Addressed {
    #[command(flatten)]
    fabric: FabricArg,
    #[command(flatten)]
    envelope: Envelope,
}

impl Addressed {
    async fn seal(self, client: &Client, action: Action) -> Result<gpuledger_schema::Command> {
        self.envelope.seal(self.fabric.resolve(client).await?, action)
    }

    async fn send(self, context: &Context, action: Action) -> Result<Exit> {
        let client = context.client()?;
        let command = self.seal(&client, action).await?;
        reply::show(context, &command, &client.command(command.clone()).await?)
    }
}
