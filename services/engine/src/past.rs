//! The state at any point of the log: the nearest snapshot, and a replay of what follows it.

use std::sync::mpsc;
use std::thread;

use gpuledger_domain::{Replay, State};
use gpuledger_schema::Moment;
use gpuledger_store::{Error, Head, Passage, Store};

use crate::Config;
use crate::node::Committed;

/// The state after the last whole command that is not later than `moment`. A moment that is yet to come gives
/// the present.
pub fn state_at(store: &Store, moment: Moment) -> Result<State, Error> {
    let seq = match moment {
        Moment::Time(time) => return state_after(store, store.number_at_time(time)?),
        Moment::Seq(seq) => seq,
    };
    let Some(before) = store.number_of_seq(seq.saturating_add(1))?.checked_sub(1) else {
        return Ok(State::default());
    };
    let mut state = state_after(store, before)?;
    let record = store.record(before + 1)?;
    state.apply_all(record.time(), record.entries_until(seq));
    Ok(state)
}

/// The state after the record of that number.
pub fn state_after(store: &Store, number: u64) -> Result<State, Error> {
    Ok(replay(store, number, &Config::new(store.path()))?.0.state)
}

/// Replays up to a record, and on the way writes the snapshots that are lacking.
pub(crate) fn replay(store: &Store, last: u64, config: &Config) -> Result<(Committed, Pace), Error> {
    let (mut head, state) = store.snapshots().latest(last, State::SNAPSHOT_VERSION).unwrap_or_default();
    let mut replay = Replay::after(state);
    let mut pace = Pace { log_bytes: 0, snapshot_bytes: store.snapshots().bytes(head.number) };
    // Snapshots may be set to come more often than passages do.
    let is_stop = |passage: &Passage| passage.bytes >= config.snapshot_bytes;
    each_passage(store, head, last, is_stop, |passage| {
        replay.apply(&passage.steps);
        head = passage.head;
        pace.grow(passage.bytes);
        // A running ledger takes its snapshots a little late, and those are not lacking.
        if pace.log_bytes >= pace.interval(config) * 3 / 2 {
            let snapshot_bytes = save(store, &Committed { head, state: replay.state() }, config);
            pace = Pace { log_bytes: 0, snapshot_bytes };
        }
        Ok::<_, Error>(())
    })?;
    Ok((Committed { head, state: replay.state() }, pace))
}

/// Visits the log after `head`, up to record number `last`, while another thread reads and checks what comes
/// next. A passage ends wherever `is_stop` says, and at other places too.
pub fn each_passage<E: From<Error>>(
    store: &Store,
    head: Head,
    last: u64,
    is_stop: impl Fn(&Passage) -> bool + Send,
    mut visit: impl FnMut(&Passage) -> Result<(), E>,
) -> Result<(), E> {
    const PASSAGE_BYTES: u64 = 64 << 10;
    let (send, passages) = mpsc::sync_channel(4);
    let (send_back, visited) = mpsc::channel::<Passage>();
    thread::scope(|scope| {
        scope.spawn(move || {
            let enough = |passage: &Passage| passage.bytes >= PASSAGE_BYTES || is_stop(passage);
            store.after(head).until(last).passages(enough).try_for_each(|passage| {
                // Freeing is work too, and is quickest on the thread that allocated.
                visited.try_iter().for_each(drop);
                send.send(passage).ok()
            })
        });
        // This drops the receiver when it ends early, which ends the reader too.
        passages.into_iter().try_for_each(|passage| {
            let passage = passage?;
            visit(&passage)?;
            send_back.send(passage).ok();
            Ok(())
        })
    })
}

/// How far the log has grown since the last snapshot, and how large that was.
pub(crate) struct Pace {
    pub(crate) log_bytes: u64,
    pub(crate) snapshot_bytes: u64,
}

impl Pace {
    pub(crate) fn grow(&mut self, bytes: u64) {
        self.log_bytes += bytes;
    }

    /// Grows with the state, so that snapshots never take more than a fraction of the log's disk and time.
    pub(crate) fn interval(&self, config: &Config) -> u64 {
        config.snapshot_bytes.max(2 * self.snapshot_bytes)
    }
}

/// Writes a snapshot if the disk has room, and gives its size. Nothing depends on its success.
pub(crate) fn save(store: &Store, Committed { head, state }: &Committed, config: &Config) -> u64 {
    if !store.is_writable() || !store.free_bytes().is_ok_and(|free| free > config.disk_reserve) {
        return 0;
    }
    let saved = store.snapshots().save(head, State::SNAPSHOT_VERSION, state);
    saved.inspect_err(|error| tracing::warn!(%error, "a snapshot could not be written")).unwrap_or(0)
}
