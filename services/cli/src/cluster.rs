//! `cluster`: the replicated log.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use gpuledger_engine::{ClusterStatus, NodeStatus, init_cluster};
use serde_json::json;

use crate::Context;
use crate::exit::{Exit, Usage};
use crate::output::{self, Table, cells};
use crate::serve::nats::NatsArgs;

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run several nodes on one replicated log
    #[command(subcommand)]
    Cluster(Action),
}

#[derive(Subcommand)]
pub(crate) enum Action {
    /// Create the replicated log in NATS JetStream
    ///
    /// Run it once, then start each node with `serve --cluster`.
    #[command(after_help = "Examples:
  gpuledger cluster init --nats nats://n1:4222
  gpuledger cluster init --nats nats://n1:4222 --data /var/lib/gpuledger")]
    Init(Init),
    /// Show the leader, and how far each node has got
    ///
    /// Exits 1 while there is no leader or no quorum.
    #[command(after_help = "Examples:\n  gpuledger cluster status")]
    Status,
}

#[derive(Args)]
pub(crate) struct Init {
    /// Start from the log of this stopped ledger, whose folder becomes that of a node
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// How many NATS servers keep the log
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=5))]
    replicas: u8,
    #[command(flatten)]
    nats: NatsArgs,
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Cluster(Action::Init(init)) => init.run(context).await,
            Self::Cluster(Action::Status) => status(context).await,
        }
    }
}

impl Init {
    async fn run(self, context: &Context) -> Result<Exit> {
        let Some(nats) = self.nats.connect().await? else {
            bail!(Usage("name the NATS servers with --nats".into()));
        };
        let bar = output::progress("copying {wide_bar} {human_pos}/{human_len} records", None);
        let shown = bar.clone();
        let progress = move |copied, records| {
            shown.set_length(records);
            shown.set_position(copied);
        };
        let head = init_cluster(nats, self.replicas.into(), self.data, progress).await?;
        bar.finish_and_clear();
        if context.json {
            output::json(&json!({"record": head.number, "seq": head.seq, "hash": head.hash.to_string()}))?;
        } else {
            output::line(format_args!(
                "created the replicated log, at record {} and seq {}",
                head.number, head.seq
            ))?;
            output::note("start each node with `gpuledger serve --cluster --nats URL`");
        }
        Ok(Exit::Done)
    }
}

async fn status(context: &Context) -> Result<Exit> {
    let client = context.client()?;
    let status: ClusterStatus = client.fetch(client.request(reqwest::Method::GET, &["cluster"])).await?;
    if context.json {
        output::json(&status)?;
    } else {
        let mut table = Table::new(["NODE", "ROLE", "SEQ", "LAG", "RECORD", "HASH", "HEARD"]);
        for NodeStatus { name, leading, seq, record, hash, lag, silent_seconds } in &status.nodes {
            let role = if *leading { "leader" } else { "follower" };
            let hash: String = hash.chars().take(12).collect();
            table.row(cells![name, role, seq, lag, record, hash, format!("{silent_seconds:.1}s ago")]);
        }
        table.print()?;
    }
    match status {
        ClusterStatus { quorum: false, .. } => bail!("no quorum: most of the NATS servers are out of reach"),
        ClusterStatus { leader: None, .. } => bail!("no node leads just now"),
        _ => Ok(Exit::Done),
    }
}
