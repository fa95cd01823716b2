//! `serve`: runs the ledger.

mod admin;
mod engine;
pub(crate) mod nats;

use std::io::{IsTerminal, stderr};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand, ValueEnum};
use gpuledger_engine::Engine;
use gpuledger_server::{Config, Listen, Server, Tls};
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;
use tracing_subscriber::EnvFilter;

use crate::exit::Exit;
use crate::{Context, output, parse};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run the ledger
    ///
    /// The first admin token is GPULEDGER_ADMIN_TOKEN, or else is made and kept in DIR/admin.token.
    #[command(after_help = "Examples:
  gpuledger serve
  gpuledger serve --data /var/lib/gpuledger --nats nats://127.0.0.1:4222
  gpuledger serve --listen 0.0.0.0:8089 --tls-cert ledger.crt --tls-key ledger.key")]
    Serve(Box<Serve>),
}

#[derive(Args)]
pub(crate) struct Serve {
    #[command(flatten)]
    engine: engine::EngineArgs,
    /// The address and port for HTTP
    #[arg(long, env = "GPULEDGER_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:8089")]
    listen: SocketAddr,
    /// Serve HTTPS with this certificate chain (PEM)
    #[arg(long, env = "GPULEDGER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key (PEM)
    #[arg(long, env = "GPULEDGER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS, behind a proxy or on a network that protects the tokens
    #[arg(long, env = "GPULEDGER_ALLOW_PLAIN_TEXT", value_parser = BoolishValueParser::new())]
    allow_plain_text: bool,
    /// Further connections get 503
    #[arg(long, env = "GPULEDGER_MAX_CONNECTIONS", value_name = "N", default_value_t = Listen::MAX_CONNECTIONS)]
    max_connections: usize,
    /// Drop a client that is idle for this long, or stalls while it sends or receives [default: 30s]
    #[arg(long, env = "GPULEDGER_CLIENT_TIMEOUT", value_name = "DURATION", value_parser = parse::duration)]
    client_timeout: Option<Duration>,
    /// What to log on standard error: a level, or levels by module. `debug` logs each request
    #[arg(long, env = "GPULEDGER_LOG", value_name = "FILTER", default_value = "info,async_nats=warn")]
    log: String,
    /// How to print the log
    #[arg(long, env = "GPULEDGER_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    nats: nats::NatsArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Command {
    pub(crate) async fn run(self, _context: &Context) -> Result<Exit> {
        let Self::Serve(serve) = self;
        serve.run().await.map(|()| Exit::Done)
    }
}

impl Serve {
    async fn run(self) -> Result<()> {
        self.start_logging()?;
        // Whatever can be wrong with the flags comes before the recovery, which may take a while.
        let server = Server::bind(&self.listen()?)?;
        let given_token = admin::given_token()?;
        let nats = self.nats.connect().await?;
        let engine = self.engine.open(nats.as_ref()).await?;

        // The folder is locked by now, so these files are this process's to write.
        let data = &self.engine.data;
        let admin_token = given_token.map_or_else(|| admin::kept_token(data), Ok)?;
        let _announced = admin::Announced::new(data, &server.url())?;
        let stop = stop_signal()?;
        info!(url = server.url(), data = %data.display(), seq = engine.ledger().seq(), "serving");
        output::line(format_args!("gpuledger is listening on {}", server.url()))?;
        let client_timeout = self.client_timeout.unwrap_or(Config::CLIENT_TIMEOUT);
        serve_until(server, engine, Config { nats, client_timeout, ..Config::new(admin_token) }, stop).await
    }

    fn listen(&self) -> Result<Listen> {
        let files = self.tls_cert.as_deref().zip(self.tls_key.as_deref());
        Ok(Listen {
            address: self.listen,
            tls: files.map(|(chain, key)| Tls::from_pem_files(chain, key)).transpose()?,
            allow_plain_text: self.allow_plain_text,
            max_connections: self.max_connections,
        })
    }

    fn start_logging(&self) -> Result<()> {
        let filter = EnvFilter::try_new(&self.log).context("--log is not a valid filter")?;
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_target(false);
        match self.log_format {
            LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        Ok(())
    }
}

/// Serves until `stop`, and then stops in good order. If the engine fails, it returns at once.
pub(crate) async fn serve_until(
    server: Server,
    mut engine: Engine,
    config: Config,
    stop: impl Future,
) -> Result<()> {
    let ledger = engine.ledger();
    let served = tokio::select! {
        () = server.run_until(ledger, config, stop) => Ok(()),
        error = engine.failure() => Err(error.into()),
    };
    // After a failure too: RocksDB aborts a process that exits while it is open.
    tokio::task::spawn_blocking(|| engine.stop()).await?;
    served
}

/// Completes at SIGTERM or SIGINT, which from this call on no longer end the process by themselves.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
