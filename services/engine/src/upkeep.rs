//! Work beside the commit path: watching the disk and taking snapshots.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use crate::node::Node;
use crate::past;

const TICK: Duration = Duration::from_millis(200);
const TICKS_BETWEEN_TRIMS: u64 = 50;

pub(crate) fn run(node: &Node, stopped: &Receiver<()>) {
    let mut ticks = 0;
    while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
        watch_disk(node);
        take_snapshot(node);
        ticks += 1;
        if ticks % TICKS_BETWEEN_TRIMS == 0 {
            node.store.trim();
        }
    }
}

fn watch_disk(node: &Node) {
    let Ok(free) = node.store.free_bytes() else { return };
    let reserve = node.config.disk_reserve;
    match (node.free_disk.swap(free, Relaxed) < reserve, free < reserve) {
        (false, true) => tracing::error!(free, reserve, "the disk is below its reserve; refusing commands"),
        (true, false) => tracing::info!(free, reserve, "the disk has room again; taking commands"),
        _ => {}
    }
}

/// Takes one if the log has grown enough since the last.
pub(crate) fn take_snapshot(node: &Node) {
    let mut pace = node.pace.lock();
    if pace.log_bytes < pace.interval(&node.config) {
        return;
    }
    pace.log_bytes = 0;
    drop(pace);
    let committed = node.committed.read().clone();
    let bytes = past::save(&node.store, &committed, &node.config);
    node.pace.lock().snapshot_bytes = bytes;
}
