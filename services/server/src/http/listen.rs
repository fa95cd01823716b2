//! Connections: how many, for how long, and under TLS or not.

use std::fmt::Display;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use gpuledger_schema::Code;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::reply;
use super::router::Router;
use crate::{App, Error, api};

/// Of a request's line and headers, and of what a connection buffers.
const BUFFER_BYTES: usize = 64 << 10;
/// Connections past the limit that are kept for long enough to be told so.
const TURNED_AWAY: usize = 128;
/// How long a closing connection discards what the client still sends.
const LINGER: Duration = Duration::from_secs(5);

/// Where and how to listen.
pub struct Listen {
    pub address: SocketAddr,
    pub tls: Option<Tls>,
    /// Whether tokens may cross a network in plain text.
    pub allow_plain_text: bool,
    pub max_connections: usize,
}

impl Listen {
    pub const MAX_CONNECTIONS: usize = 4096;
}

/// A certificate chain and its key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    pub fn from_pem_files(chain: &Path, key: &Path) -> Result<Self, Error> {
        let unusable =
            |file: &Path, cause: &dyn Display| Error::Tls(file.display().to_string(), cause.to_string());
        let certificates = CertificateDer::pem_file_iter(chain).and_then(Iterator::collect);
        let certificates = certificates.map_err(|error| unusable(chain, &error))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, &error))?;
        let provider = CryptoProvider::get_default().expect("the program has installed one").clone();
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(certificates, key));
        Ok(Self(Arc::new(config.map_err(|error| unusable(chain, &error))?).into()))
    }
}

pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    tls: Option<Tls>,
    max_connections: usize,
}

impl Listener {
    pub(crate) fn bind(config: &Listen) -> Result<Self, Error> {
        let wanted = config.address;
        if config.tls.is_none() && !config.allow_plain_text && !wanted.ip().to_canonical().is_loopback() {
            return Err(Error::PlainText(wanted));
        }
        let bind = || {
            let socket = if wanted.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(wanted)?;
            let (address, socket) = (socket.local_addr()?, socket.listen(4096)?);
            // Half of the descriptors stay with the log, whose writer must stop if it cannot open a file.
            let descriptors = rlimit::increase_nofile_limit(u64::MAX)?;
            let max_connections = config.max_connections.min((descriptors / 2) as usize);
            Ok(Self { socket, address, tls: config.tls.clone(), max_connections })
        };
        bind().map_err(|error| Error::Listen(wanted, error))
    }

    pub(crate) fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" })
    }

    pub(crate) async fn accept(self, app: Arc<App>) {
        let router = Arc::new(Router::new(app.clone()));
        let [places, spare] =
            [self.max_connections, TURNED_AWAY].map(|count| Arc::new(Semaphore::new(count)));
        while let Some(accepted) = app.stopping.run_until_cancelled(self.socket.accept()).await {
            let stream = match accepted {
                Ok((stream, _)) => stream,
                Err(error) => {
                    warn!(%error, "cannot accept a connection");
                    sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let place = places.clone().try_acquire_owned();
            let crowded = place.is_err();
            let Ok(place) = place.or_else(|_| spare.clone().try_acquire_owned()) else { continue };
            let connection = Connection { app: app.clone(), router: router.clone(), crowded };
            let tls = self.tls.clone();
            app.tasks.spawn(async move {
                connection.app.connections.fetch_add(1, Relaxed);
                if let Err(error) = connection.open(stream, tls).await {
                    debug!(%error, "a connection failed");
                }
                connection.app.connections.fetch_sub(1, Relaxed);
                drop(place);
            });
        }
    }
}

struct Connection {
    app: Arc<App>,
    router: Arc<Router>,
    /// Whether it came past the limit, and gets one refusal.
    crowded: bool,
}

impl Connection {
    fn patience(&self) -> Duration {
        if self.crowded { LINGER } else { self.app.client_timeout }
    }

    async fn open(&self, stream: TcpStream, tls: Option<Tls>) -> io::Result<()> {
        stream.set_nodelay(true)?;
        // The kernel then drops a client that takes none of its reply, and its buffers with it.
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(self.patience()))?;
        match tls {
            Some(Tls(tls)) => self.serve(timeout(self.patience(), tls.accept(stream)).await??).await,
            None => self.serve(stream).await,
        }
    }

    async fn serve(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let service = service_fn(|request: hyper::Request<Incoming>| async move {
            // A busy ledger must not look dead to whatever would restart it.
            let response = if self.crowded && request.uri().path() != api::HEALTH {
                reply::refusal(Code::Unavailable.because("too many connections are open; retry shortly"))
            } else {
                self.router.serve(request.map(Body::new)).await
            };
            Ok::<_, !>(response)
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(self.patience());
        builder.max_buf_size(BUFFER_BYTES).keep_alive(!self.crowded);
        // A token of its own, since it is polled at every wake-up and takes a lock.
        let stopping = self.app.stopping.child_token();
        {
            let mut http = pin!(builder.serve_connection(TokioIo::new(&mut stream), service));
            let served = stopping.run_until_cancelled(&mut http).await;
            let Some(served) = served else {
                http.as_mut().graceful_shutdown();
                return http.await.map_err(io::Error::other);
            };
            served.map_err(io::Error::other)?;
        }
        // Closing with unread input would reset the connection, and the client would never see why its
        // body was refused.
        let linger = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        stopping.run_until_cancelled(timeout(LINGER, linger)).await;
        Ok(())
    }
}
