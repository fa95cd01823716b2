use std::io::Read;
use std::path::Path;

use gpuledger_engine::{Config, Engine, Principal};
use gpuledger_replay::{Chunks, Error, Form, Scribe, backup, export};
use gpuledger_schema::{Answer, Command, Digest};
use gpuledger_store::Store;
use itertools::Itertools;

use crate::SEEDS;
use crate::world::World;

fn written(world: &World, form: impl Form) -> Vec<u8> {
    let (store, mut bytes) = (Store::read(&world.data()).unwrap(), Vec::new());
    Chunks::new(&store, form).into_reader(&store).read_to_end(&mut bytes).unwrap();
    bytes
}

fn open(folder: &Path) -> Engine {
    Engine::open(Config { disk_reserve: 0, ..Config::new(folder) }).unwrap()
}

async fn answers_again(engine: &Engine, world: &World) -> Vec<Answer> {
    let commands = world.steps.iter().filter_map(|step| step.command.as_ref());
    let commands = commands.map(|(json, _)| Command::parse(json)?.checked()).collect();
    engine.ledger().submit(&Principal::trusted(Scribe::ACTOR), commands, 0).await.unwrap()
}

#[tokio::test]
async fn a_copy_has_the_same_views_and_the_same_answers_to_repeated_ids() {
    for seed in SEEDS {
        let world = World::new(seed);
        let [imported, kept, restored] =
            ["imported", "kept", "restored"].map(|name| world.dir.path().join(name));
        let head =
            export::import(&written(&world, export::Lines::default())[..], &imported, drop).unwrap().head;
        assert_eq!(backup::receive(&written(&world, backup::Frames)[..], &kept, drop).unwrap(), head);
        assert_eq!(backup::restore(&kept, &restored, drop).unwrap().head, head);

        let original = open(&world.data());
        let (state, answers) = (original.ledger().state(), answers_again(&original, &world).await);
        for (again, (_, first)) in
            answers.iter().zip_eq(world.steps.iter().filter_map(|step| step.command.as_ref()))
        {
            assert_eq!(again.outcome(), first.outcome());
        }
        for copy in [open(&imported), open(&restored)] {
            assert_eq!(answers_again(&copy, &world).await, answers);
            let own = copy.ledger().state();
            assert_eq!((own.seq(), own.ledger()), (state.seq(), state.ledger()));
            assert_ne!(own.epoch(), state.epoch());
            let now = own.time();
            let all = |state| gpuledger_replay::Rebuilt::of(state, now).unwrap().fabrics;
            assert_eq!(all(&own), all(&state));
        }
    }
}

#[test]
fn any_change_to_an_export_is_refused_at_its_line_and_leaves_nothing() {
    let mut world = World::new(0);
    let (export, folder) = (written(&world, export::Lines::default()), world.dir.path().join("imported"));
    let whole = export.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect_vec();
    for round in 0..48 {
        let ends = [0, whole.len() - 2].get(round / 6).copied();
        let (mut lines, line) =
            (whole.clone(), ends.unwrap_or_else(|| world.random.usize(..whole.len() - 1)));
        let byte = world.random.usize(..lines[line].len() - 1);
        match round % 6 {
            0 => lines[line][byte] ^= 1,
            1 => drop(lines.remove(line)),
            2 => lines.swap(line, line + 1),
            3 => lines.insert(line, whole[line.saturating_sub(1)][..].repeat(2)),
            4 => lines.truncate(line),
            _ => {
                lines.truncate(line + 1);
                lines[line].truncate(byte);
            }
        }
        // A first line that is doubled is wrong only the second time.
        let expected = line as u64 + 1 + u64::from(round == 3);
        let refused = export::import(&lines.concat()[..], &folder, drop);
        assert!(
            matches!(refused, Err(Error::Line { number, .. }) if number == expected),
            "{round}: {refused:?}"
        );
        assert!(!folder.exists());
    }
    let longer = [&export[..], &whole[1]].concat();
    assert!(export::import(&longer[..], &folder, drop).is_err());
}

#[test]
fn an_edit_with_new_checks_does_not_give_the_records_hash() {
    let world = World::new(0);
    let export = String::from_utf8(written(&world, export::Lines::default())).unwrap();
    let mut check = Digest([0; 16]);
    let forge = |line: &str| {
        let (text, _) = line.rsplit_once(r#","check""#).unwrap();
        check = Digest::of(&[&check.0, text.as_bytes()].concat());
        format!("{text},\"check\":\"{check}\"}}\n")
    };
    let forged = export.replacen(r#""actor":"admin""#, r#""actor":"other""#, 1).lines().map(forge).join("");
    let refused = export::import(forged.as_bytes(), &world.dir.path().join("imported"), drop).unwrap_err();
    assert!(refused.to_string().contains("the entries of record 1 do not give its hash"), "{refused}");
}

#[test]
fn a_backup_that_is_cut_off_or_garbled_on_its_way_leaves_nothing() {
    let mut world = World::new(0);
    let (whole, folder) = (written(&world, backup::Frames), world.dir.path().join("kept"));
    for round in 0..10 {
        let (mut bytes, place) = (whole.clone(), world.random.usize(..whole.len()));
        if round % 2 == 0 {
            bytes.truncate(place)
        } else {
            bytes[place] ^= 1
        }
        let refused = backup::receive(&bytes[..], &folder, drop).unwrap_err();
        assert!(refused.to_string().contains("seq "), "{refused}");
        assert!(!folder.exists());
    }
}
