//! gpuledger's one writer: group commit, timers and replication.
//!
//! Transports hand jobs to a [`Ledger`]. The decider turns them into groups of records, on a state of its own
//! that runs ahead of the log. A group is then committed: appended and synced, applied to the readers' state,
//! and only then answered.

mod cluster;
mod commit;
mod decider;
mod events;
mod job;
mod ledger;
mod metrics;
mod node;
mod past;

mod queue;
mod upkeep;
mod writer;

#[cfg(test)]
mod simulation;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

pub use cluster::{ClusterStatus, NodeStatus, init_cluster};
use commit::Halt;
pub use events::Events;
use gpuledger_schema::{Code, Entry, Epoch, LedgerId, Time};
use gpuledger_store::{Draft, Head, Store};
pub use job::Principal;
pub use ledger::Ledger;
pub use metrics::{Histogram, Metrics};
use node::Node;
pub use past::{each_passage, state_after, state_at};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

#[derive(Clone, Debug)]
pub struct Config {
    pub data: PathBuf,
    /// With fewer bytes free on the disk, commands are refused and reads go on.
    pub disk_reserve: u64,
    /// How much may wait for the writer before commands are refused.
    pub queue_bytes: usize,
    /// How much the log grows from one snapshot to the next, at least.
    pub snapshot_bytes: u64,
}

impl Config {
    pub const DISK_RESERVE: u64 = 512 << 20;
    const SNAPSHOT_BYTES: u64 = 24 << 20;

    pub fn new(data: impl Into<PathBuf>) -> Self {
        Self {
            data: data.into(),
            disk_reserve: Self::DISK_RESERVE,
            queue_bytes: 128 << 20,
            snapshot_bytes: Self::SNAPSHOT_BYTES,
        }
    }
}

/// Why the engine cannot start, or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] gpuledger_store::Error),
    #[error("the log could not be synced, and only a restart can tell what it holds: {0}")]
    Sync(gpuledger_store::Error),
    #[error("{0}")]
    Cluster(String),
    #[error("the engine met a state that should be impossible; a restart replays the log")]
    Panicked,
}

/// Owns the threads of a running ledger. Dropping it answers the commands that wait, and stops them.
pub struct Engine {
    ledger: Ledger,
    failures: UnboundedReceiver<Error>,
    /// Dropped to end the upkeep.
    running: Option<Sender<()>>,
    threads: Vec<JoinHandle<()>>,
    /// Those of a cluster, which end with it.
    _tasks: JoinSet<()>,
}

impl Engine {
    /// Locks the data folder, recovers the state from it, and starts to take commands.
    pub fn open(config: Config) -> Result<Self, Error> {
        let store = Store::open(&config.data)?;
        cluster::refuse_member(&store)?;
        if store.head().number == 0 {
            store.append(&[first_record(LedgerId(random()))])?;
        }
        let (node, mut ids) = Node::recover(store, config)?;
        node.queue.open();
        node.leading.send_replace(true);
        let write = move |node: &Node| writer::run(node, &mut ids, &mut &*node.store).or_else(Halt::fatal);
        Ok(Self::start(Ledger { node: Arc::new(node), cluster: None }, JoinSet::new(), write))
    }

    fn start(
        ledger: Ledger,
        tasks: JoinSet<()>,
        write: impl FnOnce(&Node) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        let (failed, failures) = unbounded_channel();
        let (running, stopped) = mpsc::channel();
        let upkeep = move |node: &Node| {
            upkeep::run(node, &stopped);
            Ok(())
        };
        let node = &ledger.node;
        let threads = vec![spawn("writer", node, &failed, write), spawn("upkeep", node, &failed, upkeep)];
        Self { ledger, failures, running: Some(running), threads, _tasks: tasks }
    }

    pub fn ledger(&self) -> Ledger {
        self.ledger.clone()
    }

    /// Completes if the engine cannot go on. It takes no more commands, and the process should end.
    pub async fn failure(&mut self) -> Error {
        match self.failures.recv().await {
            Some(error) => error,
            None => std::future::pending().await,
        }
    }

    /// Refuses new commands, and blocks until those that wait are answered.
    pub fn stop(self) {}
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.ledger
            .node
            .queue
            .end(Code::Unavailable.because("the ledger is stopping; retry with the same id"));
        self.running = None;
        for thread in self.threads.drain(..) {
            thread.join().ok();
        }
    }
}

fn spawn(
    name: &str,
    node: &Arc<Node>,
    failed: &UnboundedSender<Error>,
    work: impl FnOnce(&Node) -> Result<(), Error> + Send + 'static,
) -> JoinHandle<()> {
    let (node, failed) = (node.clone(), failed.clone());
    let supervised = move || {
        // Release builds abort on a panic. Others must not leave callers waiting for a dead thread.
        let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&node)));
        if let Err(error) = ended.unwrap_or(Err(Error::Panicked)) {
            tracing::error!(%error, "the ledger stops");
            node.queue.end(Code::Unavailable.because("the ledger has failed; retry with the same id"));
            node.queue.clear();
            node.leading.send_replace(false);
            failed.send(error).ok();
        }
    };
    thread::Builder::new().name(name.into()).spawn(supervised).expect("a thread can be started")
}

/// The record that follows `head` with a new epoch, as a new log's first does.
pub fn begin_epoch(ledger: LedgerId, head: &Head) -> (gpuledger_store::Record, Epoch) {
    let (mut draft, epoch) = (Draft::new(head, Time::now().max(head.time)), Epoch(random()));
    draft.push(Entry::EpochStarted { ledger, epoch }).expect("it is small");
    (draft.seal(), epoch)
}

fn first_record(ledger: LedgerId) -> gpuledger_store::Record {
    begin_epoch(ledger, &Head::default()).0
}

fn random() -> u64 {
    getrandom::u64().expect("the operating system has randomness")
}
