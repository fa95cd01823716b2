//! Files that each hold the state after one record. What the state is, the store does not know.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};

use bincode::{Decode, Encode};

use crate::{Error, Flaw, Head, Store, record};

pub struct Snapshots<'a> {
    store: &'a Store,
    folder: PathBuf,
}

impl<'a> Snapshots<'a> {
    pub(crate) fn of(store: &'a Store) -> Self {
        Self { store, folder: store.derived("snapshots") }
    }

    fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:020}"))
    }

    /// The records that have a snapshot, oldest first.
    pub fn numbers(&self) -> Vec<u64> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut numbers: Vec<u64> =
            files.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The size of one, or 0.
    pub fn bytes(&self, number: u64) -> u64 {
        fs::metadata(self.path(number)).map_or(0, |file| file.len())
    }

    /// Writes one and gives its size. It is not synced: its checksum tells if a crash tore it.
    pub fn save(&self, head: &Head, version: u32, state: &impl Encode) -> Result<u64, Error> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        let mut bytes = Vec::new();
        record::encode((version, head, state), &mut bytes);
        record::seal(&mut bytes);
        // Each process counts from 0, so drafts that a crash left behind are overwritten.
        let draft = self.folder.join(format!("draft-{}", DRAFTS.fetch_add(1, Ordering::Relaxed) % 16));
        let path = self.path(head.number);
        let written = fs::create_dir_all(&self.folder)
            .and_then(|()| fs::write(&draft, &bytes))
            .and_then(|()| fs::rename(&draft, &path));
        if written.is_err() {
            fs::remove_file(&draft).ok();
        }
        written.map(|()| bytes.len() as u64).map_err(Error::file(&path))
    }

    /// The latest sound snapshot that is not after record `number`. Others met on the way are deleted.
    pub fn latest<S: Decode<()>>(&self, number: u64, version: u32) -> Option<(Head, S)> {
        self.numbers().into_iter().rev().filter(|&found| found <= number).find_map(|found| {
            self.load(found, version)
                .inspect_err(|cause| {
                    tracing::warn!(record = found, %cause, "ignoring a snapshot");
                    self.discard(found);
                })
                .ok()
        })
    }

    /// Reads one, if it is whole, of this version and of this log.
    pub fn load<S: Decode<()>>(&self, number: u64, version: u32) -> Result<(Head, S), Flaw> {
        let sealed = fs::read(self.path(number)).map_err(Flaw::unreadable)?;
        let ((found, head), state): ((u32, Head), _) = record::decode(record::unseal(&sealed)?.0)?;
        if found != version {
            return Err(Flaw::unreadable(format!("it has version {found}, not {version}")));
        }
        if head.number != number || !self.store.contains(&head).map_err(Flaw::unreadable)? {
            return Err(Flaw::unreadable("it belongs to another log"));
        }
        // The checksum vouches for its lengths, and a state may be larger than any record.
        let decoded = bincode::decode_from_slice(state, bincode::config::standard());
        Ok((head, decoded.map_err(Flaw::unreadable)?.0))
    }

    /// Deletes one, unless the folder was opened for reading.
    pub fn discard(&self, number: u64) {
        if self.store.is_writable() {
            fs::remove_file(self.path(number)).ok();
        }
    }
}
