//! The writer's loop: it decides the next group while another thread commits the last.

use std::collections::VecDeque;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use gpuledger_schema::Time;
use gpuledger_store::Ids;
use parking_lot::Mutex;

use crate::Error;
use crate::commit::{Append, Halt, commit};
use crate::decider::{Decider, Group};
use crate::job::Job;
use crate::node::Node;

/// A batch that takes longer than this goes to the back of the line.
const TURN: Duration = Duration::from_millis(2);
/// A group takes no more once deciding it has taken this long.
const GROUP: Duration = Duration::from_millis(4);
/// Unless the group before it is still being committed, which in a cluster may take far longer than a sync.
const GROUP_BEHIND_COMMIT: Duration = Duration::from_millis(32);
/// Fewer commands take less time to decide than waking a thread for them does, so they wait for the sync in
/// progress, and the writer commits them itself.
const FEW_STEPS: usize = 128;
/// What is decided is committed before a job with commands of this size starts.
const HEAVY_STEP_BYTES: usize = 256 << 10;
/// The wall clock may step while the writer sleeps towards a timer.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

/// Writes until the queue is closed and all in it is answered.
pub(crate) fn run(node: &Node, ids: &mut Ids, log: &mut dyn Append) -> Result<(), Halt> {
    let log = Mutex::new(log);
    let commit = |group| commit(node, *log.lock(), group);
    let (to_commit, groups) = mpsc::sync_channel::<Group>(1);
    let (report, results) = mpsc::sync_channel(1);
    thread::scope(|scope| {
        let committer = move || {
            for group in groups {
                let result = panic::catch_unwind(AssertUnwindSafe(|| commit(group)));
                report.send(result.unwrap_or(Err(Halt::Failed(Error::Panicked)))).ok();
                node.queue.nudge();
            }
        };
        let builder = thread::Builder::new().name("committer".into());
        builder.spawn_scoped(scope, committer).expect("a thread can be started");
        // Owned here, so that leaving ends the committer.
        let to_commit = to_commit;

        let mut writer = Writer::new(Decider::new(node.store.clone(), node.state(), Time::now()));
        let (mut syncing, mut open) = (false, true);
        while open || syncing || !writer.is_idle() {
            let (steps, timeout) = writer.sleep(syncing);
            open = node.queue.take(&mut writer.freed_bytes, steps, timeout, &mut writer.jobs);
            if let Ok(result) = results.try_recv() {
                result?;
                writer.decider.settle(ids);
                syncing = false;
            }
            writer.decide(ids, syncing)?;
            if !syncing && writer.decider.has_group() {
                syncing = writer.steps >= FEW_STEPS || !writer.jobs.is_empty();
                let group = writer.close_group();
                if syncing {
                    to_commit.send(group).expect("the committer outlives the writer");
                } else {
                    commit(group)?;
                    writer.decider.settle(ids);
                }
            }
        }
        Ok(())
    })
}

struct Writer {
    decider: Decider,
    jobs: VecDeque<Job>,
    freed_bytes: usize,
    /// What has gone into the open group.
    steps: usize,
    spent: Duration,
}

impl Writer {
    fn new(decider: Decider) -> Self {
        Self { decider, jobs: VecDeque::new(), freed_bytes: 0, steps: 0, spent: Duration::ZERO }
    }

    fn is_idle(&self) -> bool {
        self.jobs.is_empty() && !self.decider.has_group()
    }

    fn is_full(&self, syncing: bool) -> bool {
        let most = if syncing { GROUP_BEHIND_COMMIT } else { GROUP };
        let is_heavy = |job: &Job| job.bytes / job.steps().max(1) >= HEAVY_STEP_BYTES;
        self.decider.has_group() && (self.spent >= most || self.jobs.front().is_some_and(is_heavy))
    }

    /// How many steps are worth waking for, and how long to sleep at most.
    fn sleep(&self, syncing: bool) -> (usize, Duration) {
        if syncing && self.is_full(syncing) {
            (usize::MAX, LONGEST_SLEEP)
        } else if !self.jobs.is_empty() {
            (0, Duration::ZERO)
        } else if syncing {
            (FEW_STEPS, LONGEST_SLEEP)
        } else {
            let until_due = |due: Time| Duration::from_micros(due.micros_since(Time::now()).max(1000));
            (1, self.decider.due().map_or(LONGEST_SLEEP, until_due).min(LONGEST_SLEEP))
        }
    }

    /// Runs the timers that are due, then serves the jobs in turn until the group is full.
    fn decide(&mut self, ids: &mut Ids, syncing: bool) -> Result<(), Halt> {
        if self.is_full(syncing) {
            return Ok(());
        }
        let (started, before) = (Instant::now(), self.spent);
        let on_time = self.decider.advance(Time::now(), || before + started.elapsed() < GROUP);

        self.spent = before + started.elapsed();
        while on_time
            && !self.is_full(syncing)
            && let Some(job) = self.jobs.pop_front()
        {
            let (bytes, steps, turn_ends) = (job.bytes, job.steps(), started + (self.spent - before) + TURN);
            self.steps += steps;
            self.decider.expect(&self.jobs);
            let unfinished = self.decider.serve(ids, job, || Instant::now() < turn_ends)?;
            self.spent = before + started.elapsed();
            match unfinished {
                Some(job) => self.jobs.push_back(job),
                None => self.freed_bytes += bytes,
            }
            // The commit may have ended meanwhile.
            if self.is_full(false) {
                break;
            }
        }
        if !self.decider.has_group() {
            self.spent = Duration::ZERO;
        }
        Ok(())
    }

    fn close_group(&mut self) -> Group {
        (self.steps, self.spent) = (0, Duration::ZERO);
        self.decider.close_group()
    }
}
