//! The handle through which transports reach the ledger.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use gpuledger_domain::State;
use gpuledger_schema::{
    Answer, Caller, Checked, Code, Digest, Name, NewToken, Refusal, Seq, Time, TokenView,
};
use gpuledger_store::Store;
use tokio::sync::watch;

use crate::cluster::Cluster;
use crate::job::{Request, Response, outcome_unknown};
use crate::node::Node;
use crate::{ClusterStatus, Events, Metrics, Principal};

/// Once a call has queued a command, the writer sees it through even if the caller goes away.
#[derive(Clone)]
pub struct Ledger {
    pub(crate) node: Arc<Node>,
    pub(crate) cluster: Option<Arc<Cluster>>,
}

impl Ledger {
    pub fn authenticate(&self, hash: &Digest) -> Option<Principal> {
        self.peek(|state| Principal::of_token(state, hash))
    }

    /// `body_bytes` is the size of the command as it was sent.
    pub async fn submit_one(&self, principal: &Principal, command: Checked, body_bytes: usize) -> Answer {
        let answers = self.submit(principal, vec![Ok(command)], body_bytes).await;
        answers.and_then(|mut answers| answers.pop().ok_or_else(outcome_unknown)).unwrap_or_else(Answer::from)
    }

    /// Decides the commands in order, each on its own. After an error, none of them or only the first few
    /// were recorded.
    pub async fn submit(
        &self,
        principal: &Principal,
        commands: Vec<Result<Checked, Refusal>>,
        body_bytes: usize,
    ) -> Result<Vec<Answer>, Refusal> {
        let count = commands.len() as u64;
        match self.call(principal, Request::Commands(commands.into()), body_bytes).await {
            Ok(Response::Answers(answers)) => Ok(answers),
            other => {
                self.node.meter.lock().0.unavailable += count;
                Err(refusal(other))
            }
        }
    }

    pub async fn create_token(
        &self,
        principal: &Principal,
        token: NewToken,
        hash: Digest,
    ) -> Result<TokenView, Refusal> {
        match self.call(principal, Request::CreateToken(token, hash), 0).await {
            Ok(Response::Token(view)) => Ok(view),
            other => Err(refusal(other)),
        }
    }

    pub async fn revoke_token(&self, principal: &Principal, name: Name) -> Result<(), Refusal> {
        match self.call(principal, Request::RevokeToken(name), 0).await {
            Ok(Response::Revoked) => Ok(()),
            other => Err(refusal(other)),
        }
    }

    async fn call(
        &self,
        principal: &Principal,
        request: Request,
        body_bytes: usize,
    ) -> Result<Response, Refusal> {
        // The reserve is there for what cannot wait: timers, and shutting out a stolen token.
        if !matches!(request, Request::RevokeToken(_)) {
            self.node.check_disk()?;
        }
        self.route(principal, request, body_bytes).await
    }

    async fn route(
        &self,
        principal: &Principal,
        request: Request,
        body_bytes: usize,
    ) -> Result<Response, Refusal> {
        match self.following() {
            Some(cluster) => Box::pin(cluster.forward(principal.clone(), request, body_bytes)).await,
            None => self.node.call(principal.clone(), request, body_bytes).await,
        }
    }

    fn following(&self) -> Option<&Cluster> {
        self.cluster.as_deref().filter(|_| !*self.node.leading.borrow())
    }

    /// A copy of the committed state, for a slow read. Making it is free, but the next writes then copy what
    /// they touch.
    pub fn state(&self) -> State {
        self.node.state()
    }

    /// Lends the committed state for a tiny read. Commits wait until it returns, so it must not call the ledger.
    pub fn peek<T>(&self, read: impl FnOnce(&State) -> T) -> T {
        read(&self.node.committed.read().state)
    }

    /// The clock, but never before the log's own time.
    pub fn now(&self) -> Time {
        Time::now().max(self.node.store.head().time)
    }

    /// The last committed event.
    pub fn seq(&self) -> Seq {
        *self.node.seq.borrow()
    }

    /// Fires on every commit, also on one without events.
    pub fn watch(&self) -> watch::Receiver<Seq> {
        self.node.seq.subscribe()
    }

    /// Completes once readers see that event, however long it takes.
    pub async fn wait_for(&self, min_seq: Seq) {
        self.watch().wait_for(|&seq| seq >= min_seq).await.ok();
    }

    /// Completes once this node has all that happened up to `time`, or up to now. A node of a cluster that
    /// cannot make sure of it refuses, since leases and meters would run on over what it has missed.
    pub async fn complete_until(&self, time: Option<Time>) -> Result<(), Refusal> {
        if self.cluster.is_none() || time.is_some_and(|time| time < self.node.committed.read().head.time) {
            return Ok(());
        }
        // Even an empty batch is answered only after it has passed the fence, and this node has caught up.
        let nobody = Principal::trusted(Caller::LEDGER);
        self.route(&nobody, Request::Commands([].into()), 0).await.map(drop).map_err(|_| {
            Code::Unavailable
                .because("this node cannot tell whether its log is complete up to that time; retry")
        })
    }

    pub fn events(&self, after: Seq) -> Events {
        Events::new(self.node.clone(), after)
    }

    /// Says why commands would be refused just now.
    pub fn ready(&self) -> Result<(), Refusal> {
        self.node.check_disk()?;
        self.cluster.as_deref().map_or(Ok(()), Cluster::check_quorum)?;
        match self.following() {
            Some(cluster) => cluster.leader().map(drop),
            None => self.node.queue.check(),
        }
    }

    /// Whether commands come faster than they can be decided.
    pub fn is_flooded(&self) -> bool {
        self.node.queue.is_flooded()
    }

    /// Whether this node decides the commands, as a single node always does.
    pub fn leading(&self) -> watch::Receiver<bool> {
        self.node.leading.subscribe()
    }

    /// None on a single node.
    pub fn cluster(&self) -> Option<ClusterStatus> {
        self.cluster.as_deref().map(Cluster::status)
    }

    pub fn metrics(&self) -> Metrics {
        let counts = self.node.meter.lock().0.clone();
        Metrics {
            queued_bytes: self.node.queue.bytes() as u64,
            free_disk_bytes: self.node.free_disk.load(Relaxed),
            replica_lag: self.cluster.as_deref().map_or(0, Cluster::lag),
            ..counts
        }
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.node.store
    }
}

fn refusal(response: Result<Response, Refusal>) -> Refusal {
    response.err().unwrap_or_else(outcome_unknown)
}
