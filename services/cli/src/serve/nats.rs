//! How to reach NATS.

use std::future::ready;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, mem};

use anyhow::{Context, Result};
use async_nats::{Client, ConnectOptions, Event, ServerAddr};
use clap::Args;
use itertools::Itertools;
use percent_encoding::percent_decode_str;
use tracing::{info, warn};

#[derive(Args)]
#[command(next_help_heading = "NATS")]
pub(crate) struct NatsArgs {
    /// The NATS servers, separated by commas. A URL may hold `user:password@` or `token@`
    #[arg(long, env = "GPULEDGER_NATS", value_name = "URL", value_delimiter = ',', hide_env_values = true)]
    nats: Vec<String>,
    /// A credentials file, with a JWT and its seed
    #[arg(long, env = "GPULEDGER_NATS_CREDS", value_name = "FILE", requires = "nats")]
    nats_creds: Option<PathBuf>,
    /// A file with the seed of an NKey
    #[arg(long, env = "GPULEDGER_NATS_NKEY", value_name = "FILE", requires = "nats")]
    nats_nkey: Option<PathBuf>,
    /// Require TLS, and trust this authority (PEM). A tls:// URL alone trusts those of the system
    #[arg(long, env = "GPULEDGER_NATS_CA", value_name = "FILE", requires = "nats")]
    nats_ca: Option<PathBuf>,
    /// A client certificate (PEM)
    #[arg(long, env = "GPULEDGER_NATS_CERT", value_name = "FILE", requires_all = ["nats", "nats_key"])]
    nats_cert: Option<PathBuf>,
    /// The client certificate's private key (PEM)
    #[arg(long, env = "GPULEDGER_NATS_KEY", value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

impl NatsArgs {
    /// None without `--nats`. It does not wait for a server: the client connects, and reconnects, by itself.
    pub(crate) async fn connect(&self) -> Result<Option<Client>> {
        if self.nats.is_empty() {
            return Ok(None);
        }
        let mut options = self.options()?;
        let mut servers = Vec::new();
        for url in &self.nats {
            // The client ignores credentials in a URL, and would log them.
            let mut url = url
                .parse::<ServerAddr>()
                .ok()
                .context("--nats takes URLs such as nats://host:4222")?
                .into_inner();
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options = match (url.username(), url.password()) {
                ("", _) => options,
                (token, None) => options.token(decode(token)),
                (user, Some(password)) => options.user_and_password(decode(user), decode(password)),
            };
            url.set_password(None)
                .and(url.set_username(""))
                .ok()
                .context("--nats has a URL without a host")?;
            servers.push(ServerAddr::from_url(url)?);
        }
        let addresses = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).join(",");
        let last = Mutex::new(String::new());
        options = options.event_callback(move |event| {
            // Each attempt to reconnect fails alike, so only a change is logged.
            let text = event.to_string();
            let is_new = last.lock().is_ok_and(|mut last| mem::replace(&mut *last, text.clone()) != text);
            match event {
                Event::Connected => info!("connected to NATS"),
                Event::ClientError(cause) if is_new => {
                    warn!(addresses, %cause, "cannot connect to NATS; retrying")
                }
                event if is_new => warn!(addresses, %event, "NATS"),
                _ => {}
            }
            ready(())
        });
        Ok(Some(options.connect(servers).await?))
    }

    fn options(&self) -> Result<ConnectOptions> {
        let mut options = ConnectOptions::new()
            .name("gpuledger")
            .retry_on_initial_connect()
            .max_reconnects(None)
            .reconnect_delay_callback(|attempts| {
                Duration::from_millis(100 * attempts.saturating_sub(1).min(20) as u64)
            })
            .ping_interval(Duration::from_secs(10));
        if let Some(file) = &self.nats_creds {
            options = options.credentials(&read(file)?).context("--nats-creds is not a credentials file")?;
        }
        if let Some(file) = &self.nats_nkey {
            options = options.nkey(read(file)?.trim().to_owned());
        }
        // The client reads these at each connection. A wrong path should stop the start instead.
        for file in [&self.nats_ca, &self.nats_cert, &self.nats_key].into_iter().flatten() {
            read(file)?;
            options = options.require_tls(true);
        }
        if let Some(file) = &self.nats_ca {
            options = options.add_root_certificates(file.clone());
        }
        if let Some((certificate, key)) = self.nats_cert.clone().zip(self.nats_key.clone()) {
            options = options.add_client_certificate(certificate, key);
        }
        Ok(options)
    }
}

fn read(file: &Path) -> Result<String> {
    fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}
