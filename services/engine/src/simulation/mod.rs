//! The engine's real decider, commit, replica and store, driven step by step from a seed, with no real clock.
//!
//! `GPULEDGER_SIMULATION=1000` runs that many seeds, and `GPULEDGER_SEED=17` only that one.

mod clients;
mod cluster;
mod single;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;

use clients::Clients;
use fastrand::Rng;
use gpuledger_schema::{Entry, Epoch, LedgerId, Time};
use gpuledger_store::{Draft, Head, Ids, Record, Store};

use crate::commit::{Append, commit};
use crate::decider::{Decider, Group};
use crate::job::Job;
use crate::node::Node;
use crate::{Config, upkeep};

const LEDGER: LedgerId = LedgerId(1);
const START: Time = Time::from_micros(1_800_000_000 * Time::SECOND);

fn each_seed(run: impl Fn(Rng)) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    let seeds: Range<u64> = match number("GPULEDGER_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("GPULEDGER_SIMULATION").unwrap_or(4),
    };
    for seed in seeds {
        println!("GPULEDGER_SEED={seed}");
        run(Rng::with_seed(seed));
    }
}

fn first_record() -> Record {
    let mut draft = Draft::new(&Head::default(), START);
    draft.push(Entry::EpochStarted { ledger: LEDGER, epoch: Epoch(1) }).unwrap();
    draft.seal()
}

/// Mostly ticks, and sometimes jumps either way.
fn step_clock(clock: &mut Time, random: &mut Rng) {
    *clock = match random.u8(..20) {
        0 => clock.minus_seconds(random.u32(..60)),
        1 => clock.plus_seconds(random.u32(..120)),
        _ => Time::from_micros(clock.micros() + random.i64(0..Time::SECOND)),
    };
}

/// One run of one node. Dropping it is a crash.
struct Process {
    writer: Option<Writer>,
    ids: Ids,
    node: Node,
}

/// What the writer's threads would hold.
struct Writer {
    decider: Decider,
    jobs: VecDeque<Job>,
    syncing: Option<Group>,
}

impl Process {
    fn start(folder: &Path) -> Self {
        let config = Config { snapshot_bytes: 2000, disk_reserve: 0, ..Config::new(folder) };
        let (node, ids) = Node::recover(Store::open(folder).unwrap(), config).unwrap();
        Self { writer: None, ids, node }
    }

    fn lead(&mut self, clock: Time) {
        self.ids.catch_up().unwrap();
        let decider = Decider::new(self.node.store.clone(), self.node.state(), clock);
        self.writer = Some(Writer { decider, jobs: VecDeque::new(), syncing: None });
    }

    /// Takes one of the steps that a writer could take next. False means that an append failed.
    fn write(&mut self, random: &mut Rng, clock: Time, clients: &mut Clients, log: &mut dyn Append) -> bool {
        let Writer { decider, jobs, syncing } = self.writer.as_mut().expect("it leads");
        match random.u8(..10) {
            0..3 => jobs.push_back(clients.next_job(random)),
            3..7 => {
                if decider.advance(clock, || random.bool())
                    && let Some(job) = jobs.pop_front()
                {
                    jobs.extend(decider.serve(&mut self.ids, job, || random.u8(..4) > 0).unwrap());
                }
            }
            _ => match syncing.take() {
                None => *syncing = decider.has_group().then(|| decider.close_group()),
                Some(group) => {
                    if commit(&self.node, log, group).is_err() {
                        self.writer = None;
                        return false;
                    }
                    decider.settle(&mut self.ids);
                    upkeep::take_snapshot(&self.node);
                }
            },
        }
        clients.collect(&self.node);
        true
    }
}
