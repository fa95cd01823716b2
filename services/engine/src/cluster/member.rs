//! The life of a node: it catches up, follows, and leads when nobody else does.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use gpuledger_schema::Time;
use gpuledger_store::Ids;
use tokio::runtime::Handle;

use super::Cluster;
use super::jetstream::{JetStream, NAME};
use super::peers::{BEAT, SILENCE};
use super::replica::{Progress, Replica};
use crate::commit::Halt;
use crate::node::Node;
use crate::{Error, writer};

/// How many messages are asked for at once.
const WINDOW: u64 = 32;
/// A NATS server that is about to lose its own lead may briefly deny what the others have stored.
const LOSS_DOUBTED: Duration = Duration::from_secs(15);
/// How long a starting node waits for NATS to answer.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(60);

pub(super) fn out_of_reach() -> Error {
    Error::Cluster(format!(
        "the stream {NAME} is out of reach; is JetStream on, and are most NATS servers up?"
    ))
}

fn lost(reached: u64, known: u64) -> Error {
    Error::Cluster(format!(
        "the stream {NAME} has lost records: it ends {}, but the log has reached record {known}. Stop all nodes, \
         delete the stream, and run `gpuledger cluster init --data DIR` on the folder with the longest log",
        if reached < known { format!("at record {reached}") } else { "too early".into() },
    ))
}

/// Reads the stream to its end, so that a node never serves a log that it has not checked.
pub(super) fn catch_up(
    replica: &mut Replica<JetStream>,
    node: &Node,
    ids: &mut Ids,
    end: u64,
) -> Result<(), Error> {
    let (mut moved_at, mut told_at) = (Instant::now(), Instant::now());
    while replica.seek(end).is_err() {
        if moved_at.elapsed() > START_PATIENCE {
            return Err(out_of_reach());
        }
    }
    loop {
        let (position, known) = (replica.position().load(Relaxed), node.store.head().number);
        if position >= end && replica.reached() == known {
            break;
        }
        if told_at.elapsed() > Duration::from_secs(5) {
            tracing::info!(message_number = position, of = end, "catching up with the cluster");
            told_at = Instant::now();
        }
        match replica.follow(node, ids, end.saturating_sub(position).clamp(1, WINDOW))? {
            Progress::Moved => moved_at = Instant::now(),
            Progress::AtEnd if moved_at.elapsed() > SILENCE => return Err(lost(replica.reached(), known)),
            Progress::Unreachable if moved_at.elapsed() > START_PATIENCE => return Err(out_of_reach()),
            Progress::AtEnd | Progress::Unreachable => std::thread::sleep(BEAT),
        }
    }
    if replica.is_seeding() { Err(super::unfinished()) } else { Ok(()) }
}

pub(super) struct Member<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) replica: Replica<JetStream>,
    pub(super) ids: Ids,
}

impl Member<'_> {
    pub(super) fn run(mut self, runtime: &Handle) -> Result<(), Error> {
        while self.follow()? {
            self.lead().or_else(Halt::fatal)?;
        }
        runtime.block_on(self.cluster.say_goodbye());
        Ok(())
    }

    /// Follows until it is time to try for the lead, or with false, to stop.
    fn follow(&mut self) -> Result<bool, Error> {
        let (cluster, node) = (self.cluster, &*self.cluster.node);
        // Each node waits for another length of time, so that they seldom try at once.
        let patience = SILENCE + Duration::from_millis(crate::random() % 500);
        let mut whole_at = Instant::now();
        cluster.peers.lock().led_at = Some(Instant::now());
        while node.queue.check_running().is_ok() {
            let position = self.replica.position().load(Relaxed);
            let mut peers = cluster.peers.lock();
            let behind = peers.position.max(peers.stream_end).saturating_sub(position);
            let is_unled = peers.led_at.is_none_or(|at| at.elapsed() > patience);
            let known = peers.record.max(self.replica.reached());
            let is_short = self.replica.reached() < known || peers.stream_end < position;
            if !is_short || !peers.has_quorum() {
                whole_at = Instant::now();
            }
            let is_lost = whole_at.elapsed() > LOSS_DOUBTED;
            if behind == 0 && !is_unled && !is_lost {
                cluster.news.wait_for(&mut peers, BEAT);
                continue;
            }
            drop(peers);
            match self.replica.follow(node, &mut self.ids, behind.clamp(1, WINDOW))? {
                Progress::Moved => {
                    cluster.peers.lock().led_at = Some(Instant::now());
                    whole_at = Instant::now();
                }
                // Leading a log that is shorter than another node's would split the ledger in two.
                Progress::AtEnd if is_unled && !is_short && !cluster.should_yield() => return Ok(true),
                Progress::AtEnd if is_lost => {
                    return Err(lost(self.replica.reached(), known));
                }
                Progress::AtEnd | Progress::Unreachable => std::thread::sleep(BEAT / 5),
            }
        }
        Ok(false)
    }

    fn lead(&mut self) -> Result<(), Halt> {
        let node = &*self.cluster.node;
        self.replica.take_over(node, &self.cluster.name, Time::now())?;
        self.ids.catch_up()?;
        tracing::info!(record = node.store.head().number, "this node leads");
        node.queue.open();
        node.leading.send_replace(true);
        node.seq.send_modify(|_| ());
        let ended = writer::run(node, &mut self.ids, &mut self.replica);
        node.leading.send_replace(false);
        node.queue.clear();
        tracing::info!(record = node.store.head().number, "this node no longer leads");
        ended
    }
}
