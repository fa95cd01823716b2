//! The flags of `serve` that open the engine.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use gpuledger_engine::{Config, Engine};

use crate::client::default_data_dir;

#[derive(Args)]
pub(super) struct EngineArgs {
    /// The folder of the log, created if need be
    #[arg(long, env = "GPULEDGER_DATA", value_name = "DIR", default_value_os_t = default_data_dir())]
    pub(super) data: PathBuf,
    /// With fewer bytes free on the disk, commands get 503 and reads go on
    #[arg(long, env = "GPULEDGER_DISK_RESERVE", value_name = "BYTES", default_value_t = Config::DISK_RESERVE)]
    disk_reserve: u64,
}

impl EngineArgs {
    pub(super) async fn open(&self, _nats: Option<&async_nats::Client>) -> Result<Engine> {
        let config = Config { disk_reserve: self.disk_reserve, ..Config::new(&self.data) };
        Ok(tokio::task::spawn_blocking(|| Engine::open(config)).await??)
    }
}
