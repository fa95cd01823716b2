//! What all requests share.

use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use gpuledger_engine::{Ledger, Principal};
use gpuledger_replay::Past;
use gpuledger_schema::{Caller, Code, Digest, Refusal, limits};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::budget::Budget;
use crate::fabric_api::Sessions;
use crate::{Config, nats};

pub(crate) struct App {
    pub(crate) ledger: Ledger,
    pub(crate) past: Past,
    admin: (Digest, Principal),
    pub(crate) sessions: Sessions,
    pub(crate) client_timeout: Duration,
    pub(crate) bodies: Budget,
    pub(crate) replies: Budget,
    /// For each lane but the inline one.
    turns: [Arc<Semaphore>; 5],
    pub(crate) nats: Option<nats::Status>,
    pub(crate) connections: AtomicU64,
    pub(crate) stopping: CancellationToken,
    /// What a stop waits for.
    pub(crate) tasks: TaskTracker,
}

/// Where work runs. Each lane has turns of its own, so that slow work cannot starve quick work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lane {
    /// On the async thread: quicker than a hand-over.
    Inline,
    /// On the async thread too, but long enough that several in a row would hold up the quick requests.
    Brief,
    /// Parsing or printing a large body.
    Body,
    /// One page of a list.
    Page,
    /// A search, or a replay of the past.
    Search,
    /// A replay of the whole log.
    Audit,
}

impl App {
    pub(crate) fn new(ledger: Ledger, config: &Config) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let workers = tokio::runtime::Handle::current().metrics().num_workers();
        Self {
            past: Past::open(ledger.clone()),
            ledger,
            admin: (hash(&config.admin_token), Principal::trusted(Caller::FIRST_ADMIN)),
            sessions: Sessions::new(&config.admin_token),
            client_timeout: config.client_timeout,
            bodies: Budget::new("requests", 2 * limits::BODY_BYTES),
            replies: Budget::new("replies", 256 << 20),
            turns: [workers, cores, 2 * cores, cores.min(4), 1].map(|turns| Arc::new(Semaphore::new(turns))),
            nats: config.nats.as_ref().map(|_| nats::Status::default()),
            connections: AtomicU64::new(0),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Only hashes are compared, so the time that it takes says nothing about a secret.
    pub(crate) fn authenticate(&self, secret: &str) -> Result<Principal, Refusal> {
        self.authenticate_hash(&hash(secret))
    }

    pub(crate) fn authenticate_hash(&self, hash: &Digest) -> Result<Principal, Refusal> {
        let (admin_hash, admin) = &self.admin;
        let principal = if hash == admin_hash { Some(admin.clone()) } else { self.ledger.authenticate(hash) };
        principal.ok_or_else(|| {
            Code::Unauthorized.because("the token is unknown or revoked; ask an admin for one")
        })
    }

    /// Runs work that may block. It keeps its turn to the end, also if the caller hangs up.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        lane: Lane,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let [brief, bodies, pages, searches, audits] = &self.turns;
        let turns = match lane {
            Lane::Inline => return work(),
            Lane::Brief => {
                let _turn = brief.acquire().await;
                // The runtime then looks at its sockets, and serves what is ready.
                tokio::task::yield_now().await;
                return work();
            }
            Lane::Body => bodies,
            Lane::Page => pages,
            Lane::Search => searches,
            Lane::Audit => audits,
        };
        let turn = turns.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work()
        });
        done.await.expect("blocking work runs to its end")
    }
}

/// A fast hash is enough, since a secret is random and cannot be guessed.
pub(crate) fn hash(secret: &str) -> Digest {
    Digest::of(secret.as_bytes())
}

/// 192 random bits, behind a prefix by which scanners can find a leaked token.
pub fn new_secret() -> String {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes).expect("the operating system has randomness");
    format!("gpl_{}", hex::encode(bytes))
}
