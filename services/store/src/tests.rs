use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gpuledger_schema::*;
use tempfile::tempdir;

use crate::*;

fn receipt(id: u64) -> Receipt {
    Receipt { id: format!("c-{id}").parse().unwrap(), scope: None, fingerprint: Digest([7; 16]) }
}

fn key(id: u64) -> Digest {
    id_key(&"east".parse().unwrap(), None, &receipt(id).id)
}

/// The record after `head`: one command with so many events, whose id and time in seconds are its number.
fn next(head: &Head, events: usize) -> Record {
    let number = head.number + 1;
    let mut draft = Draft::new(head, Time::from_micros(number as i64 * Time::SECOND));
    let entry = CommandEntry {
        fabric: "east".parse().unwrap(),
        receipt: Some(receipt(number)),
        actor: Name::constant("ops"),
        reason: None,
        result: Decided::Applied,
        warnings: Vec::new(),
        events: vec![Event::ServerRetired { server: "hgx-01".parse().unwrap() }; events].into(),
    };
    draft.push(Entry::Command(entry)).unwrap();
    draft.seal()
}

fn grow(store: &Store, events: &[usize]) {
    events.iter().for_each(|&events| store.append(&[next(&store.head(), events)]).unwrap());
}

fn file_ending(folder: &Path, extension: &str) -> PathBuf {
    let files = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|found| found == extension)).max().unwrap()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

fn failure<T>(result: Result<T, Error>) -> String {
    result.err().expect("it should fail").to_string()
}

#[test]
fn the_stored_bytes_of_format_1_never_change() {
    let record = next(&Head::default(), 1);
    let expected = [
        "01",                               // format
        "01",                               // number
        &"00".repeat(32),                   // previous hash
        "fc80841e00",                       // time
        "01",                               // first seq
        "01",                               // one entry,
        "000465617374",                     // a command in east,
        "0103632d3100",                     // with the id c-1
        "07070707070707070707070707070707", // and its fingerprint,
        "036f7073000000",                   // applied by ops
        "010c066867782d3031",               // with one event
    ];
    let (bytes, hash) = record.stored().split_last_chunk::<32>().unwrap();
    assert_eq!(hex::encode(bytes), expected.concat());
    assert_eq!(blake3::hash(bytes), *hash);
    assert_eq!(Record::decode(record.stored().to_vec()), Ok(record));
}

#[test]
fn mangled_records_are_refused_or_read_but_never_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    let stored = next(&Head::default(), 3).stored().to_vec();
    let skim = |bytes: &[u8]| passage::Skimmer::after(Head::default()).add(bytes);
    for _ in 0..20_000 {
        let mut bytes = stored.clone();
        let place = random.usize(..bytes.len());
        bytes[place] ^= random.u8(1..);
        assert_eq!(Record::decode(bytes.clone()), Err(Flaw::WrongHash));
        assert_eq!(skim(&bytes), Err(Flaw::WrongHash));
        // With a hash that fits, the decoder itself is on trial.
        bytes.truncate(stored.len() - 32 - random.usize(..2));
        record::seal(&mut bytes);
        if let (skimmed, Ok(record)) = (skim(&bytes), Record::decode(bytes)) {
            assert_eq!(skimmed, record.follows(&Head::default()).map(|()| record.head()));
        }
    }
}

#[test]
fn records_are_found_by_seq_and_time() {
    let folder = tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    grow(&store, &[0, 2, 0, 0, 1, 3, 0]);
    let by_seq: Vec<_> = (1..=7).map(|seq| store.number_of_seq(seq).unwrap()).collect();
    assert_eq!(by_seq, [2, 2, 5, 6, 6, 6, 7]);
    for second in 0..10 {
        let found = store.number_at_time(Time::from_micros(second * Time::SECOND + 1)).unwrap();
        assert_eq!(found, second.min(7) as u64);
    }
}

#[test]
fn an_entry_is_read_by_its_offset() {
    let folder = tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let mut draft = Draft::new(&Head::default(), Time::default());
    (0..300).for_each(|events| draft.push(next(&Head::default(), events % 3).entries()[0].clone()).unwrap());
    let records = [draft.seal()];
    store.append(&records).unwrap();
    let read: Vec<_> = records[0].entry_offsets().map(|offset| store.entry(1, offset).unwrap().1).collect();
    assert_eq!(read, records[0].entries());
}

#[test]
fn only_the_next_record_is_appended() {
    let folder = tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    grow(&store, &[1, 1]);
    let head = store.head();
    let cases = [
        (next(&Head { number: 5, ..head }, 1), "record 6 stands in its place"),
        (next(&Head { hash: Hash([1; 32]), ..head }, 1), "hash of the record before"),
        (next(&Head { seq: 9, ..head }, 1), "start at seq 10"),
        (Draft::new(&head, Time::default()).seal(), "older than"),
    ];
    for (record, flaw) in cases {
        let message = failure(store.append(&[record]));
        assert!(message.contains("record 3, after seq 2") && message.contains(flaw), "{message}");
    }
    assert_eq!(store.head(), head);
}

#[test]
fn a_hole_is_an_error_and_not_the_end() {
    let folder = tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    grow(&store, &[1; 4]);
    store.db.delete(3_u64.to_be_bytes()).unwrap();
    let mut records: Vec<_> = store.after(Head::default()).collect();
    assert_eq!(failure(records.remove(2)), "the log is damaged at record 3, after seq 2: it is missing");
    assert_eq!(records.len(), 2);
    let passages: Vec<_> = store.after(Head::default()).passages(|_| false).map(failure).collect();
    assert_eq!(passages, ["the log is damaged at record 3, after seq 2: it is missing"]);
}

#[test]
fn a_damaged_tail_is_never_a_shorter_log() {
    let damages: [fn(&Path); 4] = [
        |log| edit(log, |bytes| bytes.truncate(bytes.len() - 10)),
        |log| edit(log, Vec::clear),
        |log| edit(log, |bytes| bytes[200] ^= 1),
        |log| fs::remove_file(log).unwrap(),
    ];
    for damage in damages {
        let folder = tempdir().unwrap();
        grow(&Store::open(folder.path()).unwrap(), &[1; 5]);
        damage(&file_ending(&folder.path().join("log"), "log"));
        for message in [failure(Store::read(folder.path())), failure(Store::open(folder.path()))] {
            assert!(message.contains("had reached record 5, seq 5"), "{message}");
        }
    }
}

#[test]
fn a_large_record_has_a_file_of_its_own_whose_damage_names_it() {
    let damages: [fn(&Path); 2] =
        [|blob| edit(blob, |bytes| bytes[100] ^= 1), |blob| fs::remove_file(blob).unwrap()];
    for damage in damages {
        let folder = tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        grow(&store, &[1, 1, 40_000, 1]);
        store.db.flush().unwrap();
        assert!(store.after(Head::default()).all(|record| record.is_ok()));
        drop(store);
        damage(&file_ending(&folder.path().join("log"), "blob"));
        let read = Store::read(folder.path())
            .and_then(|store| store.after(Head::default()).try_for_each(|it| it.map(drop)));
        let message = failure(read);
        assert!(
            message.contains("record 3, after seq 2") || message.contains("had reached record 4"),
            "{message}"
        );
    }
}

#[test]
fn a_folder_is_refused_when_locked_newer_or_taken() {
    let folder = tempdir().unwrap();
    let path = folder.path();
    assert!(failure(Store::read(path)).contains("holds no ledger"));
    let store = Store::open(path).unwrap();
    grow(&store, &[1]);
    assert!(failure(Store::read(path)).contains("in use"));
    drop(store);
    assert!(failure(Store::create(path)).contains("already holds a ledger"));
    fs::write(path.join("format"), "2\n").unwrap();
    assert!(failure(Store::open(path)).contains("has format 2"));
    fs::remove_file(path.join("format")).unwrap();
    assert!(failure(Store::open(path)).contains("format is missing"));
}

#[test]
fn ids_outlive_any_damage_to_their_table() {
    let damages: [fn(&Path); 5] = [
        |_| (),
        |table| fs::remove_dir_all(table).unwrap(),
        |table| fs::remove_file(file_ending(table, "sst")).unwrap(),
        |table| edit(&file_ending(table, "sst"), |bytes| bytes[10] ^= 1),
        // Not in the first block, so that only a later look-up meets it.
        |table| edit(&file_ending(table, "sst"), |bytes| bytes[6000] ^= 1),
    ];
    for damage in damages {
        let folder = tempdir().unwrap();
        let store = Arc::new(Store::open(folder.path()).unwrap());
        let records =
            std::iter::successors(Some(next(&Head::default(), 1)), |last| Some(next(&last.head(), 1)));
        store.append(&records.take(500).collect::<Vec<_>>()).unwrap();
        Ids::open(store.clone()).unwrap().freeze();
        grow(&store, &[1; 2]);
        damage(&store.derived("ids"));
        let mut ids = Ids::open(store).unwrap();
        let keys: Vec<_> = (1..=503).map(key).collect();
        assert_eq!(ids.find(&keys).unwrap(), (1..=502).map(Some).chain([None]).collect::<Vec<_>>());
    }
}

#[test]
fn bad_snapshots_are_passed_over() {
    let folder = tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    grow(&store, &[1; 4]);
    let (snapshots, head) = (store.snapshots(), |number| store.head_at(number).unwrap());
    snapshots.save(&head(1), 1, &"sound").unwrap();
    snapshots.save(&head(2), 0, &"outdated").unwrap();
    snapshots.save(&Head { hash: Hash::default(), ..head(3) }, 1, &"foreign").unwrap();
    snapshots.save(&head(4), 1, &"torn").unwrap();
    edit(&store.derived("snapshots").join(format!("{:020}", 4)), |bytes| bytes[40] ^= 1);
    assert_eq!(snapshots.latest(4, 1), Some((head(1), "sound".to_owned())));
    assert_eq!(snapshots.numbers(), [1]);
}
