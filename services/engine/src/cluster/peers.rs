//! What the nodes tell each other: who is alive, and how far each has got. It decides when a node tries to
//! lead, never whether it may.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_nats::Subscriber;
use futures_util::StreamExt;
use gpuledger_schema::{Code, LedgerId, Name, Refusal, Seq};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::jetstream::{self, JetStream};
use super::{Cluster, ClusterStatus, NodeStatus};

pub(super) const SUBJECT: &str = "gpuledger.cluster.nodes";
pub(super) const BEAT: Duration = Duration::from_millis(250);
/// A node that is silent for this long is taken for gone.
pub(super) const SILENCE: Duration = Duration::from_secs(2);
/// A node that is gone stays in the status for this long.
const REMEMBERED: Duration = Duration::from_secs(3600);
const QUORUM_LAPSE: Duration = Duration::from_secs(4);
const RECONNECT_AFTER: Duration = Duration::from_secs(6);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Heartbeat {
    ledger: LedgerId,
    /// Differs for each run of each node.
    instance: u64,
    name: Name,
    leading: bool,
    /// The node that leads according to its log.
    leader: Option<Name>,
    /// It is stopping, so nobody need wait for its silence.
    leaving: bool,
    has_room: bool,
    position: u64,
    record: u64,
    hash: String,
    seq: Seq,
}

pub(super) struct Peers {
    heard: BTreeMap<u64, (Heartbeat, Instant)>,
    /// The last sign that some node leads. None once that node has said goodbye.
    pub(super) led_at: Option<Instant>,
    quorum_at: Instant,
    /// The stream's end, as last seen with a quorum.
    pub(super) stream_end: u64,
    /// The furthest that any node has got, in the stream and in the log.
    pub(super) position: u64,
    pub(super) record: u64,
}

impl Peers {
    pub(super) fn new(stream_end: u64) -> Self {
        let now = Instant::now();
        Self { heard: BTreeMap::new(), led_at: Some(now), quorum_at: now, stream_end, position: 0, record: 0 }
    }

    fn alive(&self) -> impl Iterator<Item = &Heartbeat> {
        self.heard.values().filter(|(peer, at)| !peer.leaving && at.elapsed() < SILENCE).map(|(peer, _)| peer)
    }

    pub(super) fn has_quorum(&self) -> bool {
        self.quorum_at.elapsed() < QUORUM_LAPSE
    }
}

impl Cluster {
    fn heartbeat(&self) -> Heartbeat {
        let committed = self.node.committed.read();
        Heartbeat {
            ledger: self.ledger,
            instance: self.instance,
            name: self.name.clone(),
            leading: *self.node.leading.borrow(),
            leader: committed.state.leader().cloned(),
            leaving: false,
            has_room: self.node.has_room(),
            position: self.position.load(Relaxed),
            record: committed.head.number,
            hash: committed.head.hash.to_string(),
            seq: committed.head.seq,
        }
    }

    async fn say(&self, heartbeat: Heartbeat) {
        let json = serde_json::to_vec(&heartbeat).expect("a heartbeat is plain data");
        timeout(BEAT, self.nats.publish(SUBJECT, json.into())).await.ok();
    }

    /// Beats for as long as the node runs. The leader also does after each commit, which wakes the others.
    pub(super) async fn beat(self: Arc<Self>) {
        let mut commits = self.node.seq.subscribe();
        loop {
            commits.mark_unchanged();
            self.say(self.heartbeat()).await;
            let own_commit =
                async { while commits.changed().await.is_ok() && !*self.node.leading.borrow() {} };
            timeout(BEAT, own_commit).await.ok();
        }
    }

    pub(super) async fn say_goodbye(&self) {
        self.say(Heartbeat { leaving: true, ..self.heartbeat() }).await;
        timeout(BEAT, self.nats.flush()).await.ok();
    }

    pub(super) async fn listen(self: Arc<Self>, mut heartbeats: Subscriber) {
        while let Some(message) = heartbeats.next().await {
            match serde_json::from_slice::<Heartbeat>(&message.payload) {
                Ok(peer) if peer.ledger == self.ledger && peer.instance != self.instance => self.hear(peer),
                _ => {}
            }
        }
    }

    fn hear(&self, peer: Heartbeat) {
        let own = self.heartbeat();
        // An idle leader would not otherwise learn that it was replaced.
        let is_replaced = peer.record > own.record && (peer.leading || peer.leader != own.leader);
        if own.leading && (is_replaced || (peer.has_room && !peer.leaving && !own.has_room)) {
            self.node.queue.clear();
        }
        let mut peers = self.peers.lock();
        if own.leader.as_ref() == Some(&peer.name) && (peer.leading || peer.leaving) {
            peers.led_at = (!peer.leaving).then(Instant::now);
        }
        peers.position = peers.position.max(peer.position);
        peers.record = peers.record.max(peer.record);
        // A heartbeat may be overtaken by the goodbye.
        if peers.heard.get(&peer.instance).is_none_or(|(known, _)| !known.leaving) {
            peers.heard.retain(|_, (known, at)| {
                at.elapsed() < if known.name == peer.name { SILENCE } else { REMEMBERED }
            });
            peers.heard.insert(peer.instance, (peer, Instant::now()));
        }
        self.news.notify_one();
    }

    /// Asks after the stream every second, and moves to another NATS server if this one cannot reach it.
    pub(super) async fn watch_stream(self: Arc<Self>, stream: JetStream) {
        let mut connected_at = Instant::now();
        loop {
            sleep(Duration::from_secs(1)).await;
            let end = match stream.info().await {
                Ok(Some(info)) => jetstream::has_quorum(&info).then_some(info.state.last_sequence),
                Ok(None) | Err(_) => None,
            };
            if let Some(end) = end {
                let mut peers = self.peers.lock();
                (peers.stream_end, peers.quorum_at, connected_at) = (end, Instant::now(), Instant::now());
            } else if connected_at.elapsed() > RECONNECT_AFTER {
                tracing::warn!("the replicated log is out of reach; connecting to NATS anew");
                timeout(BEAT, self.nats.force_reconnect()).await.ok();
                connected_at = Instant::now();
            }
        }
    }

    /// Whether this node should leave the lead to one whose disk has room.
    pub(super) fn should_yield(&self) -> bool {
        !self.node.has_room() && self.peers.lock().alive().any(|peer| peer.has_room)
    }

    pub(crate) fn check_quorum(&self) -> Result<(), Refusal> {
        let detail = "no quorum: most of the NATS servers that keep the log are out of reach";
        if self.peers.lock().has_quorum() { Ok(()) } else { Err(Code::Unavailable.because(detail)) }
    }

    /// The instance of the other node that leads.
    pub(crate) fn leader(&self) -> Result<u64, Refusal> {
        self.node.queue.check_running()?;
        let name = self.node.committed.read().state.leader().cloned();
        let peers = self.peers.lock();
        let leaders = peers.alive().filter(|peer| peer.leading && Some(&peer.name) == name.as_ref());
        let leader = leaders.max_by_key(|peer| peer.record).map(|peer| peer.instance);
        drop(peers);
        leader.ok_or_else(|| {
            let no_leader = || Code::Unavailable.because("no node leads just now; retry with the same id");
            self.check_quorum().err().unwrap_or_else(no_leader)
        })
    }

    pub(crate) fn lag(&self) -> u64 {
        let seq = *self.node.seq.borrow();
        self.peers.lock().heard.values().map(|(peer, _)| peer.seq.saturating_sub(seq)).max().unwrap_or(0)
    }

    pub(crate) fn status(&self) -> ClusterStatus {
        let own = self.heartbeat();
        let (furthest, leader) = (own.seq + self.lag(), own.leader.clone());
        let is_led = own.leading || self.leader().is_ok();
        let peers = self.peers.lock();
        let others = peers.heard.values().map(|(peer, at)| (peer.clone(), at.elapsed()));
        let mut nodes: Vec<_> = others
            .chain([(own, Duration::ZERO)])
            .map(|(node, silent)| NodeStatus {
                leading: node.leading && is_led && Some(&node.name) == leader.as_ref(),
                name: node.name,
                seq: node.seq,
                record: node.record,
                hash: node.hash,
                lag: furthest.saturating_sub(node.seq),
                silent_seconds: silent.as_millis() as f64 / 1000.0,
            })
            .collect();
        nodes.sort_by(|one, other| one.name.cmp(&other.name));
        ClusterStatus {
            node: self.name.clone(),
            leader: leader.filter(|_| is_led),
            quorum: peers.has_quorum(),
            replicas: self.replicas,
            nodes,
        }
    }
}
