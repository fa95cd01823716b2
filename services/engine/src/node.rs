//! What the threads of a running ledger share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;
use std::{mem, thread};

use gpuledger_domain::State;
use gpuledger_schema::{Code, Refusal, Seq, Time};
use gpuledger_store::{Head, Ids, Record, Store};
use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use tokio::sync::watch;

use crate::decider::LARGE_RECORD_BYTES;
use crate::job::{Job, Principal, Request, Response, outcome_unknown};
use crate::metrics::Meter;
use crate::past::{self, Pace};
use crate::queue::Queue;
use crate::{Config, Error};

pub(crate) struct Node {
    pub(crate) config: Config,
    pub(crate) store: Arc<Store>,
    pub(crate) queue: Queue,
    pub(crate) committed: RwLock<Committed>,
    /// Fires on every commit, also on one without events.
    pub(crate) seq: watch::Sender<Seq>,
    pub(crate) leading: watch::Sender<bool>,
    pub(crate) free_disk: AtomicU64,
    pub(crate) pace: Mutex<Pace>,
    pub(crate) meter: Mutex<Meter>,
}

/// The readers' state, which holds only what is synced.
#[derive(Clone, Default)]
pub(crate) struct Committed {
    pub(crate) head: Head,
    pub(crate) state: State,
}

impl Committed {
    pub(crate) fn apply(&mut self, record: &Record) {
        self.state.apply_all(record.time(), record.entries());
        self.head = record.head();
    }
}

impl Node {
    /// Rebuilds what lives in memory. The queue starts closed.
    pub(crate) fn recover(store: Store, config: Config) -> Result<(Self, Ids), Error> {
        let (started, store) = (Instant::now(), Arc::new(store));
        let (replayed, ids) = thread::scope(|scope| {
            let ids = scope.spawn(|| Ids::open(store.clone()));
            (past::replay(&store, store.head().number, &config), ids.join())
        });
        let ((committed, pace), ids) = (replayed?, ids.map_err(|_| Error::Panicked)??);
        let Head { number, seq, time, .. } = committed.head;
        tracing::info!(records = number, seq, millis = started.elapsed().as_millis(), "recovered the log");
        if time > Time::now().plus_seconds(1) {
            tracing::warn!(%time, "the clock is behind the log, whose time stands still until it catches up");
        }
        let node = Self {
            queue: Queue::new(config.queue_bytes),
            committed: RwLock::new(committed),
            seq: watch::Sender::new(seq),
            leading: watch::Sender::new(false),
            free_disk: store.free_bytes()?.into(),
            pace: Mutex::new(pace),
            meter: Mutex::default(),
            config,
            store,
        };
        Ok((node, ids))
    }

    pub(crate) fn state(&self) -> State {
        self.committed.read().state.clone()
    }

    /// Shows synced records to readers. `state` is the state after them, if the caller has it.
    pub(crate) fn publish(&self, records: &[Record], state: Option<State>) {
        let Some(head) = records.last().map(Record::head) else { return };
        let sizes = records.iter().map(|record| record.stored().len());
        if let Some(state) = state {
            self.replace(Committed { head, state });
        } else if sizes.clone().any(|bytes| bytes >= LARGE_RECORD_BYTES) {
            let mut aside = self.committed.read().clone();
            records.iter().for_each(|record| aside.apply(record));
            self.replace(aside);
        } else {
            let mut committed = self.committed.write();
            for record in records {
                RwLockWriteGuard::bump(&mut committed);
                committed.apply(record);
            }
        }
        let bytes = sizes.sum::<usize>() as u64;
        self.pace.lock().grow(bytes);
        self.meter.lock().count_log_bytes(bytes);
        self.seq.send_replace(head.seq);
    }

    fn replace(&self, committed: Committed) {
        let old = mem::replace(&mut *self.committed.write(), committed);
        // Freeing it takes time, so the lock is let go first.
        drop(old);
    }

    /// Queues a request for this node's own writer.
    pub(crate) async fn call(
        &self,
        principal: Principal,
        request: Request,
        body_bytes: usize,
    ) -> Result<Response, Refusal> {
        let (job, response) = Job::new(principal, request, body_bytes);
        self.queue.push(job)?;
        response.await.unwrap_or_else(|_| Err(outcome_unknown()))
    }

    pub(crate) fn has_room(&self) -> bool {
        self.free_disk.load(Relaxed) >= self.config.disk_reserve
    }

    pub(crate) fn check_disk(&self) -> Result<(), Refusal> {
        if self.has_room() {
            return Ok(());
        }
        Err(Code::Unavailable.because(format!(
            "the disk has {} MiB free, below the reserve of {} MiB; commands resume when there is room",
            self.free_disk.load(Relaxed) >> 20,
            self.config.disk_reserve >> 20,
        )))
    }
}
