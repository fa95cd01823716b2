//! The index's sorted rows: in a RocksDB of their own, but for those that are yet to be written.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use bincode::config::standard;
use bincode::{Decode, Encode};
use gpuledger_schema::Seq;
use gpuledger_store::{Head, Store};
use rocksdb::{DB, DBCompressionType, FlushOptions, Options, WriteBatch, WriteOptions};
use tracing::warn;

use super::postings::{Key, encode};

/// Changes with the keys, the postings, or what they are made from.
const VERSION: u32 = 2;

#[derive(Encode)]
pub(super) enum Row<'a> {
    /// How far the stored rows reach.
    Head,
    /// A posting list, under its last seq.
    List(&'a Key),
    Copy,
}

impl Row<'_> {
    /// The rows of one kind sort by `seq`.
    fn at(&self, seq: Seq) -> Vec<u8> {
        let mut bytes = Vec::new();
        encode(self, &mut bytes);
        bytes.extend(seq.to_be_bytes());
        bytes
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Unusable {
    #[error(transparent)]
    Database(#[from] rocksdb::Error),
    #[error("a row cannot be read")]
    Garbled,
    #[error("it belongs to another log or version")]
    Foreign,
}

pub(super) struct Shelf {
    path: PathBuf,
    /// Without one, as on a disk that refuses it, all rows stay in memory.
    db: Option<DB>,
    unwritten: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl Shelf {
    /// Gives the place in the log up to which it is complete.
    pub(super) fn open(store: &Store) -> (Self, Head) {
        let mut shelf = Self { path: store.derived("history"), db: None, unwritten: BTreeMap::new() };
        let head = shelf.reopen(store).unwrap_or_else(|cause| {
            shelf.discard(&cause);
            Head::default()
        });
        (shelf, head)
    }

    fn reopen(&mut self, store: &Store) -> Result<Head, Unusable> {
        let Some(row) = self.connect()?.get(Row::Head.at(0))? else { return Ok(Head::default()) };
        match decode(&row)? {
            (VERSION, head) if store.contains(&head).unwrap_or(false) => Ok(head),
            _ => Err(Unusable::Foreign),
        }
    }

    fn connect(&mut self) -> Result<&DB, rocksdb::Error> {
        let mut options = Options::default();
        options.create_if_missing(true);
        options.set_compression_type(DBCompressionType::Lz4);
        options.set_max_open_files(128);
        options.set_keep_log_file_num(2);
        options.set_stats_dump_period_sec(0);
        Ok(self.db.insert(DB::open(&options, &self.path)?))
    }

    /// Empties it, to be filled from the log again.
    pub(super) fn discard(&mut self, cause: &Unusable) {
        warn!(%cause, "rebuilding the history index");
        self.db = None;
        self.unwritten.clear();
        let removed = fs::remove_dir_all(&self.path).map_err(|error| error.to_string());
        if let Err(cause) = removed.and_then(|()| self.connect().map(drop).map_err(Into::into)) {
            warn!(cause, "keeping the history index in memory");
        }
    }

    pub(super) fn put(&mut self, row: &Row, seq: Seq, value: Vec<u8>) {
        self.unwritten.insert(row.at(seq), value);
    }

    /// Writes the rows together with their head. That is atomic without a write-ahead log, and whatever a
    /// crash loses is read from the log again.
    pub(super) fn write(&mut self, head: &Head) -> Result<(), rocksdb::Error> {
        let Some(db) = &self.db else { return Ok(()) };
        let (mut batch, mut mark) = (WriteBatch::default(), Vec::new());
        encode((VERSION, head), &mut mark);
        batch.put(Row::Head.at(0), mark);
        self.unwritten.iter().for_each(|(key, value)| batch.put(key, value));
        let mut unlogged = WriteOptions::default();
        unlogged.disable_wal(true);
        db.write_opt(batch, &unlogged)?;
        self.unwritten.clear();
        let mut later = FlushOptions::default();
        later.set_wait(false);
        db.flush_opt(&later)
    }

    /// The first row of this kind at or after `seq`.
    pub(super) fn at_or_after(&self, row: &Row, seq: Seq) -> Result<Option<Vec<u8>>, Unusable> {
        let (first, last) = (row.at(seq), row.at(Seq::MAX));
        let stored = self.stored(&first, &last, |rows| rows.seek(&first))?;
        Ok(stored.or_else(|| self.unwritten.range(first..=last).next().map(|(_, value)| value.clone())))
    }

    /// The last row of this kind at or before `seq`.
    pub(super) fn at_or_before(&self, row: &Row, seq: Seq) -> Result<Option<Vec<u8>>, Unusable> {
        let (first, last) = (row.at(0), row.at(seq));
        match self.unwritten.range(first.clone()..=last.clone()).next_back() {
            Some((_, value)) => Ok(Some(value.clone())),
            None => self.stored(&first, &last, |rows| rows.seek_for_prev(&last)),
        }
    }

    fn stored(
        &self,
        first: &[u8],
        last: &[u8],
        seek: impl FnOnce(&mut rocksdb::DBRawIterator),
    ) -> Result<Option<Vec<u8>>, Unusable> {
        let Some(mut rows) = self.db.as_ref().map(DB::raw_iterator) else { return Ok(None) };
        seek(&mut rows);
        rows.status()?;
        Ok(rows.item().filter(|(key, _)| (first..=last).contains(key)).map(|(_, value)| value.to_vec()))
    }
}

pub(super) fn decode<T: Decode<()>>(bytes: &[u8]) -> Result<T, Unusable> {
    bincode::decode_from_slice(bytes, standard()).map(|(value, _)| value).map_err(|_| Unusable::Garbled)
}
