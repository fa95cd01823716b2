//! Several nodes over one replicated JetStream stream. They run the single node's code, apart from the append.

mod forward;
mod init;
mod jetstream;
mod member;
mod parts;
mod peers;
pub(crate) mod replica;
mod status;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use forward::Calls;
use gpuledger_schema::{LedgerId, Name};
use gpuledger_store::Store;
pub use init::init_cluster;
use jetstream::{JetStream, NAME};
use member::Member;
use parking_lot::{Condvar, Mutex};
use parts::Part;
use peers::Peers;
use replica::{Label, Replica, Unreachable};
pub use status::{ClusterStatus, NodeStatus};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::node::Node;
use crate::{Config, Engine, Error, Ledger, random};

/// What a node of a cluster has beyond a single one.
pub(crate) struct Cluster {
    node: Arc<Node>,
    nats: async_nats::Client,
    name: Name,
    instance: u64,
    ledger: LedgerId,
    replicas: usize,
    /// The last message of the stream that this node has applied.
    position: Arc<AtomicU64>,
    peers: Mutex<Peers>,
    /// Wakes the follower when `peers` changes.
    news: Condvar,
    calls: Calls,
}

impl Engine {
    /// Opens the data folder as the node `name` of a cluster, and returns once it has caught up. The runtime
    /// must have several threads, and outlive the engine.
    pub async fn join(config: Config, nats: async_nats::Client, name: Name) -> Result<Self, Error> {
        let (node, mut ids) = blocking(|| Node::recover(Store::open(&config.data)?, config)).await?;
        let node = Arc::new(node);
        let stream = JetStream::new(nats.clone()).await;
        let info = patiently(|| stream.info()).await?.filter(|info| info.state.last_sequence > 0);
        let info = info.ok_or_else(|| {
            Error::Cluster(format!(
                "NATS has no log in the stream {NAME}; make one with `gpuledger cluster init`"
            ))
        })?;
        jetstream::check(&info)?;
        let (ledger, end) = (label_at(&stream, 1).await?.ledger, info.state.last_sequence);
        if node.store.head().number > 0
            && let own = init::ledger_of(&node.store)?
            && own != ledger
        {
            let folder = node.store.path().display();
            return Err(Error::Cluster(format!(
                "the stream {NAME} holds ledger {ledger}, but {folder} holds another, {own}; choose an empty folder"
            )));
        }
        mark_member(&node.store)?;

        let mut replica = Replica::new(stream.clone(), node.store.clone(), ledger, random());
        let catching_up = node.clone();
        let (replica, ids) = blocking(move || {
            member::catch_up(&mut replica, &catching_up, &mut ids, end).map(|()| (replica, ids))
        })
        .await?;
        let cluster = Arc::new(Cluster {
            node: node.clone(),
            nats: nats.clone(),
            name,
            instance: random(),
            ledger,
            replicas: info.config.num_replicas,
            position: replica.position().clone(),
            peers: Mutex::new(Peers::new(end)),
            news: Condvar::new(),
            calls: Calls::new(node.config.queue_bytes),
        });

        let subscribe = async |subject: String| {
            nats.subscribe(subject).await.map_err(|cause| Error::Cluster(format!("NATS: {cause}")))
        };
        let mut tasks = JoinSet::new();
        tasks.spawn(cluster.clone().receive(subscribe(forward::subject(cluster.instance)).await?));
        tasks.spawn(cluster.clone().listen(subscribe(peers::SUBJECT.into()).await?));
        tasks.spawn(cluster.clone().beat());
        tasks.spawn(cluster.clone().watch_stream(stream));
        let (ledger, runtime) = (Ledger { node, cluster: Some(cluster.clone()) }, Handle::current());
        Ok(Self::start(ledger, tasks, move |_| Member { cluster: &cluster, replica, ids }.run(&runtime)))
    }
}

/// Asks until NATS answers, since its servers may be starting too.
async fn patiently<T, F: Future<Output = Result<T, Unreachable>>>(ask: impl Fn() -> F) -> Result<T, Error> {
    let started = Instant::now();
    while started.elapsed() < member::START_PATIENCE {
        match ask().await {
            Ok(answer) => return Ok(answer),
            Err(Unreachable) => tracing::warn!("waiting for the stream {NAME}"),
        }
        tokio::time::sleep(2 * peers::BEAT).await;
    }
    Err(member::out_of_reach())
}

async fn label_at(stream: &JetStream, position: u64) -> Result<Label, Error> {
    let part = patiently(|| stream.get(position)).await?.as_ref().and_then(Part::decode);
    let foreign = || {
        format!("message {position} of the stream {NAME} is missing, or not from this version of gpuledger")
    };
    part.map(|part| part.label).ok_or_else(|| Error::Cluster(foreign()))
}

fn unfinished() -> Error {
    Error::Cluster(format!(
        "the stream {NAME} holds only part of a log; finish `gpuledger cluster init --data DIR` with the same folder"
    ))
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and will drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

fn member_file(store: &Store) -> PathBuf {
    store.path().join("cluster")
}

fn mark_member(store: &Store) -> Result<(), Error> {
    let path = member_file(store);
    Ok(fs::write(&path, "This folder belongs to a cluster.\n")
        .map_err(gpuledger_store::Error::file(&path))?)
}

/// A node that ran on its own would grant GPUs that the cluster grants too.
pub(crate) fn refuse_member(store: &Store) -> Result<(), Error> {
    let path = member_file(store);
    if !path.exists() {
        return Ok(());
    }
    Err(Error::Cluster(format!(
        "{} belongs to a cluster, so start it with --cluster. To run it alone for good, stop the other nodes and delete {}",
        store.path().display(),
        path.display(),
    )))
}
