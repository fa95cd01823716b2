//! One node, whose syncs fail and whose writes are torn.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use gpuledger_store::{Record, Store};

use super::*;
use crate::commit::Halt;

/// A write that a power failure cuts short.
struct Tear {
    file: PathBuf,
    length: u64,
    /// The mark as it was, since it is written only after a sync.
    mark: Vec<u8>,
}

struct FaultyDisk<'a> {
    store: &'a Store,
    random: Rng,
    tear: Option<Tear>,
}

fn write_ahead_log(folder: &Path) -> (PathBuf, u64) {
    let files = fs::read_dir(folder.join("log")).unwrap().map(|file| file.unwrap().path());
    let file = files.filter(|path| path.extension().is_some_and(|it| it == "log")).max().unwrap();
    let length = fs::metadata(&file).unwrap().len();
    (file, length)
}

impl Append for FaultyDisk<'_> {
    fn append(&mut self, records: &[Record]) -> Result<(), Halt> {
        let folder = self.store.path();
        match self.random.u8(..40) {
            0 => {}
            1 => self.store.append(records).unwrap(),
            2 if !records.is_empty() => {
                let ((_, before), mark) = (write_ahead_log(folder), fs::read(folder.join("head")).unwrap());
                self.store.append(records).unwrap();
                let (file, after) = write_ahead_log(folder);
                self.tear = Some(Tear { file, length: self.random.u64(before..after), mark });
            }
            _ => {
                self.store.append(records).unwrap();
                return Ok(());
            }
        }
        Err(Halt::Deposed)
    }
}

#[test]
fn acknowledged_means_stored_once_on_one_node() {
    each_seed(|mut random| {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        Store::create(folder).unwrap().append(&[first_record()]).unwrap();
        let (mut clients, mut clock) = (Clients::default(), START);
        let mut process = Process::start(folder);
        process.lead(clock);
        for _ in 0..1500 {
            step_clock(&mut clock, &mut random);
            let store = process.node.store.clone();
            let mut disk = FaultyDisk { store: &store, random: random.fork(), tear: None };
            if process.write(&mut random, clock, &mut clients, &mut disk) && random.u16(..300) > 0 {
                continue;
            }
            let tear = disk.tear;
            drop((process, store));
            if let Some(Tear { file, length, mark }) = tear {
                File::options().write(true).open(file).unwrap().set_len(length).unwrap();
                fs::write(folder.join("head"), mark).unwrap();
            }
            if random.u8(..4) == 0 {
                fs::remove_dir_all(folder.join("derived")).unwrap();
            }
            clock = clock.plus_seconds(random.u8(..100));
            process = Process::start(folder);
            process.lead(clock);
        }
        clients.check(&process.node);
    });
}
