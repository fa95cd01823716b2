//! The `gpuledger` binary: the server, and a client of it.

mod audit;
mod client;
mod cluster;
mod commands;
mod demo;
mod describe;
mod exit;
mod leaks;
mod output;
mod parse;
mod reads;
mod serve;
mod show;
mod sync;
mod token;
mod want;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::client::{Client, Connection};
use crate::exit::Exit;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The system of record for multi-tenant GPU clouds
#[derive(Parser)]
#[command(name = "gpuledger", version, max_term_width = 110)]
#[command(after_help = "Start with `gpuledger demo`. Each subcommand's --help has examples.

Clients read GPULEDGER_URL and GPULEDGER_TOKEN; on the ledger's own machine they need neither.
Exit status: 0 done, 1 refused or failed, 2 bad usage, 3 an alarm is open or the tenant is leaking.")]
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

    /// A command line for the same ledger, which a shell takes as it is meant whatever the values.
    fn pasteable(&self, subcommand: &str, flags: &[(&str, &str)]) -> String {
        let connection = self.connection.flags();
        let flags =
            connection.iter().map(|(name, value)| (*name, value.as_str())).chain(flags.iter().copied());
        flags.fold(format!("gpuledger {subcommand}"), |line, (name, value)| {
            let separator = if value.starts_with('-') { '=' } else { ' ' };
            format!("{line} --{name}{separator}{}", output::shell_word(value))
        })
    }
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Demo),
    #[command(flatten)]
    Serve(serve::Command),
    Leaks(leaks::Leaks),
    #[command(flatten)]
    Change(commands::Command),
    #[command(flatten)]
    Sync(sync::Command),
    #[command(flatten)]
    Read(reads::Command),
    #[command(flatten)]
    Audit(audit::Command),
    #[command(flatten)]
    Token(token::Command),
    #[command(flatten)]
    Cluster(cluster::Command),
    /// Print a shell's completion script
    #[command(after_help = "Examples:
  source <(gpuledger completions bash)
  gpuledger completions fish > ~/.config/fish/completions/gpuledger.fish")]
    Completions {
        /// The shell
        shell: Shell,
    },
}

impl Command {
    async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Demo(demo) => demo.run().await,
            Self::Serve(command) => command.run(context).await,
            Self::Leaks(command) => command.run(context).await,
            Self::Change(command) => command.run(context).await,
            Self::Read(command) => command.run(context).await,
            Self::Sync(command) => command.run(context).await,
            Self::Audit(command) => command.run(context).await,
            Self::Token(command) => command.run(context).await,
            Self::Cluster(command) => command.run(context).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "gpuledger", &mut script);
                output::raw(&script).map(|()| Exit::Done)
            }
        }
    }
}

fn main() -> ExitCode {
    let Cli { command, context } = Cli::parse();
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    rustls::crypto::ring::default_provider().install_default().expect("no other provider is installed");
    // One core is left to the ledger's writer.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() - 1).max(1));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build();
    let result = runtime.map_err(Into::into).and_then(|runtime| {
        let result = runtime.block_on(command.run(&context));
        // Its tasks may hold a database, which must close before the exit. But a read of standard input may
        // never end, so the wait is bounded.
        runtime.shutdown_timeout(std::time::Duration::from_secs(2));
        result
    });
    result.unwrap_or_else(|error| exit::report(&error, context.json)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_subcommand_has_examples_that_parse() {
        fn check(command: &clap::Command) {
            if command.has_subcommands() {
                return command.get_subcommands().for_each(check);
            }
            let help = command.get_after_help().map_or_default(ToString::to_string);
            assert!(help.contains("Example"), "{command} has no example");
            for example in help.replace("\\\n", "").lines().filter(|line| line.starts_with("  gpuledger ")) {
                let words = shlex::split(example).unwrap();
                let own = words.iter().take_while(|word| !["|", ">", "<", "&&"].contains(&word.as_str()));
                Cli::try_parse_from(own).map(drop).unwrap_or_else(|error| panic!("{example}\n{error}"));
            }
        }
        Cli::command().debug_assert();
        check(&Cli::command());
    }
}
