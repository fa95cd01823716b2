use std::fs;
use std::ops::ControlFlow::Continue;

use gpuledger_domain::State;
use gpuledger_replay::{Error, Rebuilt, rebuild, verify};
use gpuledger_schema::{Moment, Time};
use itertools::Itertools;

use crate::SEEDS;
use crate::world::{World, views};

#[test]
fn a_past_view_is_the_one_that_was_live() {
    for seed in SEEDS {
        let mut world = World::new(seed);
        let (past, engine) = world.open();
        assert!(engine.ledger().store().snapshots().numbers().len() > 1);
        for (before, step) in
            world.steps.iter().tuple_windows().filter(|(_, step)| step.command.is_some()).step_by(5)
        {
            // A position inside a command means the one before it.
            for seq in before.state.seq() + 1..=step.state.seq() {
                let live = if seq == step.state.seq() { &step.state } else { &before.state };
                let (state, _) = past.state_at(Moment::Seq(seq)).unwrap();
                assert_eq!(Rebuilt::of(&state, step.at), Rebuilt::of(live, step.at), "seq {seq}");
            }
        }
        for _ in 0..10 {
            let time = Time::from_micros(world.time().micros() - world.random.i64(0..2));
            let live = world.steps.iter().rfind(|step| step.at <= time).map(|step| step.state.clone());
            let live = live.unwrap_or_default();
            assert!(past.state_at(Moment::Time(time)).unwrap() == (live.clone(), time), "{time}");
            let rebuilt =
                rebuild(engine.ledger().store(), Some(Moment::Time(time)), |_| Continue(())).unwrap();
            assert_eq!(Ok(rebuilt), Rebuilt::of(&live, time));
        }
    }
}

#[test]
fn a_snapshot_and_its_tail_equal_a_full_replay() {
    for seed in SEEDS {
        let world = World::new(seed);
        let whole = world.open().1.ledger().state();
        let snapshots = fs::read_dir(world.data().join("derived/snapshots")).unwrap();
        for path in snapshots.map(|file| file.unwrap().path()).sorted().rev() {
            let (_, engine) = world.open();
            assert!(engine.ledger().state() == whole);
            let verified =
                verify(engine.ledger().store(), Some(whole.clone()), None, |_| Continue(())).unwrap();
            assert!(verified.snapshots > 0);
            drop(engine);
            fs::write(path, "torn").unwrap();
        }
        assert_eq!(views(&world.open().1.ledger().state()), views(&whole));
    }
}

#[test]
fn verify_names_a_snapshot_or_a_live_state_that_the_log_does_not_give() {
    let (world, other) = (World::new(0), World::new(1));
    let (store, wrong) = (world.open().1.ledger().store().clone(), other.steps[50].state.clone());
    let checked = verify(&store, Some(wrong.clone()), None, |_| Continue(()));
    std::assert_matches!(checked, Err(Error::Diverged { seq, .. }) if seq == wrong.seq());

    store.snapshots().save(&store.head_at(7).unwrap(), State::SNAPSHOT_VERSION, &wrong).unwrap();
    let checked = verify(&store, None, None, |_| Continue(()));
    std::assert_matches!(checked, Err(Error::Diverged { number: 7, .. }));
}
