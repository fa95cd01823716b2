//! gpuledger over HTTP and NATS. This crate only translates: the rules, access included, are the domain's.

mod api;
mod app;
mod audit;
mod budget;
mod cluster;
mod console;
mod fabric_api;
mod http;
mod intake;
mod nats;
mod position;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use app::new_secret;
use app::{App, Lane};
use gpuledger_engine::Ledger;
pub use http::{Access, Listen, Route, Tls, documents};
use http::{Call, Dialect, Listener};
use tracing::{info, warn};

/// Every route that is served. The router, the OpenAPI document and the test of access are made from this.
pub fn routes() -> Vec<Route> {
    let parts = [audit::routes(), cluster::routes(), console::routes(), fabric_api::routes()];
    api::routes().chain(parts.into_iter().flatten()).collect()
}

pub struct Config {
    /// The secret of the first admin.
    pub admin_token: String,
    pub nats: Option<async_nats::Client>,
    /// How long a client may be idle, or stall while it sends or receives.
    pub client_timeout: Duration,
}

impl Config {
    pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

    pub fn new(admin_token: String) -> Self {
        Self { admin_token, nats: None, client_timeout: Self::CLIENT_TIMEOUT }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is beyond loopback, where tokens would travel in plain text: give --tls-cert and --tls-key, \
         or --allow-plain-text if a proxy or the network protects them"
    )]
    PlainText(SocketAddr),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error("cannot use {0} for TLS: {1}")]
    Tls(String, String),
}

/// A bound port. Callers wait in its backlog until [`Server::run_until`].
pub struct Server(Listener);

impl Server {
    /// How long a stop waits for the requests in flight.
    const GRACE: Duration = Duration::from_secs(10);

    pub fn bind(listen: &Listen) -> Result<Self, Error> {
        Listener::bind(listen).map(Self)
    }

    /// Where clients on this machine reach it.
    pub fn url(&self) -> String {
        self.0.url()
    }

    /// Serves until `stop`, then ends event streams and answers the requests in flight.
    pub async fn run_until(self, ledger: Ledger, config: Config, stop: impl Future) {
        let app = Arc::new(App::new(ledger, &config));
        app.tasks.spawn(self.0.accept(app.clone()));
        if let Some(client) = config.nats {
            nats::start(&app, client);
        }
        stop.await;
        info!("stopping");
        app.stopping.cancel();
        app.tasks.close();
        if tokio::time::timeout(Self::GRACE, app.tasks.wait()).await.is_err() {
            warn!(unfinished = app.tasks.len(), "gave up waiting for slow clients");
        }
    }
}
