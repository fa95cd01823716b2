//! The flags of `serve` that open the engine.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::BoolishValueParser;
use gpuledger_engine::{Config, Engine};
use gpuledger_schema::Name;

use crate::client::default_data_dir;

#[derive(Args)]
pub(super) struct EngineArgs {
    /// The folder of the log, created if need be
    #[arg(long, env = "GPULEDGER_DATA", value_name = "DIR", default_value_os_t = default_data_dir())]
    pub(super) data: PathBuf,
    /// With fewer bytes free on the disk, commands get 503 and reads go on
    #[arg(long, env = "GPULEDGER_DISK_RESERVE", value_name = "BYTES", default_value_t = Config::DISK_RESERVE)]
    disk_reserve: u64,
    /// Run as one node of the cluster that `cluster init` made
    #[arg(long, env = "GPULEDGER_CLUSTER", requires = "nats", value_parser = BoolishValueParser::new())]
    cluster: bool,
    /// This node's name in the cluster [default: the host name]
    #[arg(long, env = "GPULEDGER_NODE", value_name = "NAME", requires = "cluster")]
    node: Option<Name>,
}

impl EngineArgs {
    pub(super) async fn open(&self, nats: Option<&async_nats::Client>) -> Result<Engine> {
        let config = Config { disk_reserve: self.disk_reserve, ..Config::new(&self.data) };
        let Some(nats) = nats.filter(|_| self.cluster) else {
            return Ok(tokio::task::spawn_blocking(|| Engine::open(config)).await??);
        };
        let host = || gethostname::gethostname().to_string_lossy().parse();
        Ok(Engine::join(config, nats.clone(), self.node.clone().map_or_else(host, Ok)?).await?)
    }
}
