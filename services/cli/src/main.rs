//! The `gpuledger` binary: the server, and a client of it.
#![allow(unused, unreachable_code)]

mod audit;
mod client;
mod cluster;
mod exit;
mod output;
mod parse;
mod serve;
mod sync;
mod token;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::client::{Client, Connection};
use crate::exit::Exit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The system of record for multi-tenant GPU clouds
#[derive(Parser)]
#[command(name = "gpuledger", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

/// The options that every subcommand takes.
#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Context {
    /// Print JSON instead of tables
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Context {
    fn client(&self) -> Result<Client> {
        self.connection.open()
    }
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Serve(serve::Command),
    #[command(flatten)]
    Sync(sync::Command),
    #[command(flatten)]
    Audit(audit::Command),
    #[command(flatten)]
    Token(token::Command),
    #[command(flatten)]
    Cluster(cluster::Command),
}

impl Command {
    async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Serve(command) => command.run(context).await,
            Self::Sync(command) => command.run(context).await,
            Self::Audit(command) => command.run(context).await,
            Self::Token(command) => command.run(context).await,
            Self::Cluster(command) => command.run(context).await,
        }
    }
}

fn main() -> ExitCode {
    let Cli { command, context } = Cli::parse();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    rustls::crypto::ring::default_provider().install_default().expect("no other provider is installed");
    let result = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(command.run(&context));
        // Dropping it would wait for a read of standard input that may never end.
        runtime.shutdown_background();
        result
    });
    result.unwrap_or_else(|error| exit::report(&error, context.json)).into()
}
