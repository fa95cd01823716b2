//! A replay groups each fabric's commands, and skims all of them.

use std::ops::ControlFlow::{Break, Continue};

use fastrand::Rng;
use gpuledger_engine::state_after;
use gpuledger_replay::{Error, Scribe, verify};
use gpuledger_schema::*;
use gpuledger_store::Store;
use serde_json::json;
use tempfile::TempDir;

use crate::SEEDS;

#[test]
fn interleaved_fabrics_and_tokens_replay_to_the_state_that_was_live() {
    for (seed, fabrics) in SEEDS.zip([2, 5, 40].into_iter().cycle()) {
        let (mut random, dir) = (Rng::with_seed(seed), TempDir::new().unwrap());
        let mut scribe = Scribe::begin(dir.path(), Time::default()).unwrap();
        let (mut live, mut tokens) = (Vec::new(), Vec::new());
        for step in 0..1500_u32 {
            let fabric = format!("f{}", random.usize(..fabrics));
            let units =
                |kind, slot| json!({"type": kind, "tenant": "acme", "servers": ["s1"], "gpuIds": [slot]});
            let mut command = match random.u8(..12) {
                0..2 => json!({"type": "createFabric", "planes": ["compute"]}),
                2..4 => json!({"type": "sync", "source": "cmdb", "servers": [{"name": "s1", "gpus": 4}]}),
                4..6 => json!({"type": "createTenant", "tenant": "acme"}),
                6 => json!({"type": "deleteTenant", "tenant": "acme", "force": true}),
                7..10 => units("allocate", random.u8(1..=4)),
                _ => units("release", random.u8(1..=4)),
            };
            command["fabric"] = fabric.as_str().into();
            command["id"] = json!(random.bool().then(|| step.to_string()));
            command["reason"] = json!(random.bool().then_some("für später"));
            scribe.send(&Scribe::ACTOR, &command.to_string()).unwrap();

            if random.u8(..40) == 0 {
                let new =
                    json!({"name": format!("t{step}"), "role": "tenant", "fabric": fabric, "tenant": "acme"});
                let (new, hash) = (serde_json::from_value(new).unwrap(), Digest::of(&step.to_le_bytes()));
                if let Ok((entry, _)) =
                    scribe.state().clone().create_token(scribe.now(), &Scribe::ACTOR, &new, hash)
                {
                    scribe.note(entry);
                    tokens.push(hash);
                }
            }
            if random.u8(..8) == 0 {
                live.push(scribe.state().clone());
                scribe.pass(Time::SECOND).unwrap();
            }
        }
        let last = scribe.state().clone();
        scribe.finish().unwrap();

        let store = Store::read(dir.path()).unwrap();
        assert!(last.seq() > 200);
        assert!(tokens.iter().any(|hash| last.authenticate(hash).is_none()), "no token went with its tenant");
        for state in live.iter().step_by(5) {
            assert!(
                state_after(&store, store.number_at_time(state.time()).unwrap()).unwrap() == *state,
                "seed {seed}"
            );
        }
        verify(&store, Some(last), None, |_| Continue(())).unwrap();
    }
}

#[test]
fn a_long_replay_can_be_called_off() {
    let dir = TempDir::new().unwrap();
    let mut scribe = Scribe::begin(dir.path(), Time::default()).unwrap();
    for number in 0..300 {
        let (fabric, reason) = (format!("f{number}"), "x".repeat(4000));
        let command =
            json!({"type": "createFabric", "fabric": fabric, "planes": ["compute"], "reason": reason});
        scribe.send(&Scribe::ACTOR, &command.to_string()).unwrap();
        scribe.pass(1).unwrap();
    }
    scribe.finish().unwrap();
    let verified = verify(&Store::read(dir.path()).unwrap(), None, None, |_| Break(()));
    std::assert_matches!(verified, Err(Error::CalledOff));
}
