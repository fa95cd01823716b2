//! The past of a running ledger.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use gpuledger_domain::State;
use gpuledger_engine::Ledger;
use gpuledger_schema::{Code, Moment, Refusal, Seq, Time};
use parking_lot::Mutex;

use crate::index::Index;

const TICK: Duration = Duration::from_millis(250);
/// How long the indexer rests after it met a record that it cannot read.
const AFTER_DAMAGE: Duration = Duration::from_secs(60);
/// The pages of a list ask for one moment again and again, and a period or a comparison for two.
const KEPT_STATES: usize = 2;
const KEPT_FOR: Duration = Duration::from_secs(30);

/// Answers questions about the past. Dropping it ends the thread that indexes the log.
pub struct Past {
    pub(crate) ledger: Ledger,
    pub(crate) index: Arc<Index>,
    recent: Arc<Mutex<VecDeque<Kept>>>,
    upkeep: Option<(Sender<()>, JoinHandle<()>)>,
}

struct Kept {
    point: Point,
    state: State,
    used: Instant,
}

/// A moment whose state no later command can change.
#[derive(Clone, Copy, PartialEq)]
enum Point {
    AfterRecord(u64),
    Seq(Seq),
}

impl Past {
    pub fn open(ledger: Ledger) -> Self {
        Self::with_stretch(ledger, Index::STRETCH_BYTES)
    }

    /// The index then goes to disk whenever the log has grown by so many bytes.
    pub fn with_stretch(ledger: Ledger, stretch_bytes: usize) -> Self {
        let index = Arc::new(Index::open(ledger.store().clone(), stretch_bytes));
        let recent = Arc::<Mutex<VecDeque<Kept>>>::default();
        let (running, stopped) = mpsc::channel();
        let upkeep = {
            let (ledger, index, recent) = (ledger.clone(), index.clone(), recent.clone());
            move || keep_up(&ledger, &index, &recent, &stopped)
        };
        let thread = thread::Builder::new().name("history".into()).spawn(upkeep);
        Self { ledger, index, recent, upkeep: Some((running, thread.expect("a thread can be started"))) }
    }

    /// The state at a moment, and the time as of which its views are shown.
    pub fn state_at(&self, at: Moment) -> Result<(State, Time), Refusal> {
        let (store, present) = (self.ledger.store(), self.ledger.state());
        refuse_future(at, present.seq())?;
        let state = match at {
            Moment::Seq(seq) if seq == present.seq() => present,
            Moment::Time(time) if time >= present.time() => present,
            Moment::Seq(seq) => self.replayed(Point::Seq(seq))?,
            Moment::Time(time) => self.state_after(store.number_at_time(time)?)?,
        };
        let then = shown_at(at, &state, self.ledger.now());
        Ok((state, then))
    }

    pub(crate) fn state_after(&self, record: u64) -> Result<State, Refusal> {
        self.replayed(Point::AfterRecord(record))
    }

    fn replayed(&self, point: Point) -> Result<State, Refusal> {
        if let Some(kept) = self.recent.lock().iter_mut().find(|kept| kept.point == point) {
            kept.used = Instant::now();
            return Ok(kept.state.clone());
        }
        let store = self.ledger.store();
        let state = match point {
            Point::AfterRecord(number) => gpuledger_engine::state_after(store, number),
            Point::Seq(seq) => gpuledger_engine::state_at(store, Moment::Seq(seq)),
        }?;
        let mut recent = self.recent.lock();
        recent.push_back(Kept { point, state: state.clone(), used: Instant::now() });
        let oldest = (recent.len() > KEPT_STATES).then(|| recent.pop_front()).flatten();
        // Freeing a state takes time, for which nobody need wait.
        if let Some(oldest) = oldest {
            thread::spawn(|| drop(oldest));
        }
        Ok(state)
    }
}

impl Drop for Past {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.upkeep.take() {
            drop(running);
            thread.join().ok();
        }
    }
}

/// A year or a mistyped position would otherwise show the present as if it were the past.
pub(crate) fn refuse_future(at: Moment, last: Seq) -> Result<(), Refusal> {
    match at {
        Moment::Seq(seq) if seq > last => {
            Err(Code::InvalidQuery.because(format!("at: there is no seq {seq} yet; the log ends at {last}")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn shown_at(at: Moment, state: &State, now: Time) -> Time {
    match at {
        Moment::Time(time) => time.min(now),
        Moment::Seq(_) => state.time(),
    }
}

fn keep_up(ledger: &Ledger, index: &Index, recent: &Mutex<VecDeque<Kept>>, stopped: &Receiver<()>) {
    // On a busy machine the index lags, and a query then catches it up. Only Linux keeps a priority for each thread.
    #[cfg(target_os = "linux")]
    rustix::process::setpriority_process(None, 15).ok();

    let mut rest = Duration::ZERO;
    while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
        let expired = |kept: &mut Kept| kept.used.elapsed() > KEPT_FOR;
        let oldest = recent.lock().pop_front_if(expired);
        drop(oldest);
        rest = match index.step_towards(ledger.seq()) {
            Ok(true) => TICK,
            Ok(false) => Duration::ZERO,
            Err(error) => {
                tracing::error!(%error, "the history cannot be indexed");
                AFTER_DAMAGE
            }
        };
    }
}
