//! The jobs that wait for the writer, and the one place where the writer sleeps.

use std::collections::VecDeque;
use std::time::{Duration, Instant};
use std::{mem, thread};

use gpuledger_schema::{Code, Refusal};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::job::Job;

/// About a thousand commands.
const FLOOD_BYTES: usize = 512 << 10;
/// A flood comes in waves, and is over once none has come for this long.
const EBB: Duration = Duration::from_millis(300);
/// A caller that sends one command after another is back within this time, and waking a thread would take a
/// good part of it.
const LINGER: Duration = Duration::from_micros(100);

pub(crate) struct Queue {
    inner: Mutex<Inner>,
    wake: Condvar,
    most_bytes: usize,
}

struct Inner {
    gate: Gate,
    jobs: VecDeque<Job>,
    steps: usize,
    /// Also counts the jobs that the writer has taken and not yet decided.
    bytes: usize,
    /// The writer sleeps until so many steps wait.
    worth_waking: usize,
    nudged: bool,
    flooded_at: Option<Instant>,
}

enum Gate {
    Open,
    /// This node does not lead.
    Closed,
    Ended(Refusal),
}

impl Queue {
    pub(crate) fn new(most_bytes: usize) -> Self {
        let inner = Inner {
            gate: Gate::Closed,
            jobs: VecDeque::new(),
            steps: 0,
            bytes: 0,
            worth_waking: usize::MAX,
            nudged: false,
            flooded_at: None,
        };
        Self { inner: Mutex::new(inner), wake: Condvar::new(), most_bytes }
    }

    pub(crate) fn open(&self) {
        let gate = &mut self.inner.lock().gate;
        if matches!(gate, Gate::Closed) {
            *gate = Gate::Open;
        }
    }

    /// Takes no more jobs until it is opened again, and drops those that wait.
    pub(crate) fn clear(&self) {
        let mut inner = self.inner.lock();
        if matches!(inner.gate, Gate::Open) {
            inner.gate = Gate::Closed;
        }
        (inner.steps, inner.bytes) = (0, 0);
        inner.jobs.clear();
        drop(inner);
        self.nudge();
    }

    /// Takes no more jobs, for good. The writer still finishes those that wait.
    pub(crate) fn end(&self, why: Refusal) {
        self.inner.lock().gate = Gate::Ended(why);
        self.nudge();
    }

    pub(crate) fn check(&self) -> Result<(), Refusal> {
        self.inner.lock().gate.check()
    }

    /// Refuses only once it has ended.
    pub(crate) fn check_running(&self) -> Result<(), Refusal> {
        match &self.inner.lock().gate {
            Gate::Ended(why) => Err(why.clone()),
            Gate::Open | Gate::Closed => Ok(()),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.inner.lock().bytes
    }

    pub(crate) fn is_flooded(&self) -> bool {
        self.inner.lock().flooded_at.is_some_and(|at| at.elapsed() < EBB)
    }

    pub(crate) fn push(&self, job: Job) -> Result<(), Refusal> {
        let mut inner = self.inner.lock();
        inner.gate.check()?;
        // An empty queue takes any job, so that the largest is never refused for good.
        if inner.bytes > 0 && inner.bytes + job.bytes > self.most_bytes {
            return Err(overloaded());
        }
        inner.bytes += job.bytes;
        if inner.bytes >= FLOOD_BYTES {
            inner.flooded_at = Some(Instant::now());
        }
        inner.steps += job.steps().max(1);
        inner.jobs.push_back(job);
        if inner.steps >= inner.worth_waking {
            inner.worth_waking = usize::MAX;
            drop(inner);
            self.wake.notify_one();
        }
        Ok(())
    }

    /// Ends the writer's present or next sleep.
    pub(crate) fn nudge(&self) {
        self.inner.lock().nudged = true;
        self.wake.notify_one();
    }

    /// Gives back the room of jobs that are decided, sleeps until `steps` wait, a nudge or the timeout, and
    /// moves the waiting jobs to `taken`. Returns whether more may come.
    pub(crate) fn take(
        &self,
        freed: &mut usize,
        steps: usize,
        timeout: Duration,
        taken: &mut VecDeque<Job>,
    ) -> bool {
        let mut inner = self.inner.lock();
        inner.bytes = inner.bytes.saturating_sub(mem::take(freed));
        let began = Instant::now();
        while steps == 1 && inner.steps == 0 && began.elapsed() < LINGER {
            MutexGuard::unlocked(&mut inner, thread::yield_now);
        }
        inner.worth_waking = steps;
        self.wake.wait_while_for(&mut inner, |inner| inner.steps < steps && !inner.nudged, timeout);
        (inner.worth_waking, inner.steps, inner.nudged) = (usize::MAX, 0, false);
        taken.append(&mut inner.jobs);
        matches!(inner.gate, Gate::Open)
    }
}

impl Gate {
    fn check(&self) -> Result<(), Refusal> {
        match self {
            Self::Open => Ok(()),
            Self::Closed => Err(Code::Unavailable.because("this node does not lead; retry with the same id")),
            Self::Ended(why) => Err(why.clone()),
        }
    }
}

pub(crate) fn overloaded() -> Refusal {
    Code::Unavailable.because("too many commands are waiting; retry with the same id")
}
