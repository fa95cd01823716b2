//! Measures the real binary, and its peers, on this machine's loopback. Run it through `ops/bench`.

mod breadth;
mod churn;
mod cluster;
mod dump;
mod http;
mod load;
mod month;
mod past;
mod peers;
mod servers;
mod table;

use std::time::Duration;

use anyhow::Result;
use clap::{Parser, ValueEnum};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures gpuledger beside Redis and PostgreSQL, and prints Markdown tables
#[derive(Parser)]
#[command(name = "ops/bench")]
pub(crate) struct Options {
    /// What to measure
    #[arg(default_values = ["churn"])]
    suites: Vec<Suite>,
    /// How often the contestants take turns; the median counts
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How long each run lasts
    #[arg(long, default_value_t = 5)]
    seconds: u64,
    /// Only the workloads or fleets whose name contains one of these
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Commands per second and latency, beside the peers
    Churn,
    /// Memory and disk over 20 million commands
    Memory,
    /// Replay, restart, past views, history and usage, at 1 and 10 million events
    Past,
    /// Every command, read, route and subcommand, on fleets of several sizes and shapes
    Breadth,
    /// Batches and failover on three nodes, beside a single node
    Cluster,
    /// Reading the dump of a large Kubernetes cluster
    Dump,
}

impl Options {
    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    fn wants(&self, row: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| row.contains(part))
    }
}

// One thread, as the peers' own load generators have, so that the rest of the machine is the server's.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    for suite in &options.suites {
        match suite {
            Suite::Churn => churn::compare(&options).await?,
            Suite::Past => past::measure(&options).await?,
            Suite::Breadth => breadth::measure(&options).await?,
            Suite::Cluster => cluster::measure(&options).await?,
            Suite::Dump => dump::measure().await?,
            Suite::Memory => churn::memory().await?,
        }
    }
    Ok(())
}
