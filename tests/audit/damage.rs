//! Damage to the log is an error with a position, and damage to anything else is none.

use super::*;

/// Stopped, with part of its log in a table file and the rest in the write-ahead log.
fn stopped() -> (Ledger, Value) {
    let mut ledger = Ledger::start();
    ledger.fleet(PLANES, 2, &["acme"]);
    for is_first in [true, false] {
        for _ in 0..20 {
            ledger.command(json!([grant("assign", "acme", "hgx-01"), release_all("acme")])).ok();
        }
        if is_first {
            ledger.restart();
        }
    }
    let verified = ledger.get("/v1/verify").ok();
    ledger.stop();
    (ledger, verified)
}

#[test]
fn a_damaged_log_is_never_read_as_a_shorter_one() {
    let (ledger, verified) = stopped();
    let (copy, restored) = (ledger.dir.path().join("copy"), ledger.dir.path().join("restored"));
    let mut refused = 0;
    for file in files_below(&ledger.data()) {
        let (name, whole) = (file.strip_prefix(ledger.data()).unwrap(), fs::read(&file).unwrap());
        let holds_records =
            name.starts_with("log") && name.extension().is_some_and(|it| it == "sst" || it == "log");
        let mut flipped = whole.clone();
        flipped.get_mut(whole.len() / 3).into_iter().for_each(|byte| *byte ^= 4);
        for damaged in [Some(flipped), Some(whole[..whole.len() / 2].to_vec()), None] {
            fs::remove_dir_all(&copy).ok();
            copy_folder(&ledger.data(), &copy);
            damaged
                .map_or_else(|| fs::remove_file(copy.join(name)), |bytes| fs::write(copy.join(name), bytes))
                .unwrap();

            let checked = offline("verify --json --data {}", &[&copy]);
            if !holds_records || whole.is_empty() {
                assert!(checked.code == Some(1) || checked.json() == verified, "{name:?}: {checked:?}");
                continue;
            }
            checked.exits(1).says("record ");
            offline("export --data {}", &[&copy]).exits(1).says("record ");
            offline("restore --data {} {}", &[&restored, &copy]).exits(1).says("record ");
            assert!(!restored.exists());
            refused += 1;
        }
    }
    assert!(refused >= 6);
}

#[test]
fn all_that_derives_from_the_log_comes_back() {
    let (mut ledger, verified) = stopped();
    let read = |ledger: &mut Ledger| {
        ledger.restart();
        let paths = ["/v1/events?server=hgx-01", "/v1/fabrics/east/ports?at=10", "/v1/fabrics/east/usage"];
        let read = (paths.map(|path| ledger.list(path)), ledger.get("/v1/verify").ok());
        ledger.stop();
        read
    };
    let (before, derived) = (read(&mut ledger), ledger.data().join("derived"));
    assert_eq!(before.1, verified);
    files_below(&derived).into_iter().for_each(|file| fs::write(file, "garbage").unwrap());
    assert_eq!(read(&mut ledger), before);
    fs::remove_dir_all(&derived).unwrap();
    assert_eq!(read(&mut ledger), before);
}
