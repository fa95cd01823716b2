//! The table of command ids: for each one that was ever recorded, the number of its record.
//!
//! New ids gather in a map. A full map is frozen and written in the background, as one sorted file that also
//! says how far the table reaches. So a commit writes nothing here, and a start refills the map from the log.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use foldhash::HashMap;
use gpuledger_schema::{Digest, Entry};
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompactionStyle, DBCompressionType, DEFAULT_COLUMN_FAMILY_NAME,
    IngestExternalFileOptions, Options, ReadOptions, SstFileWriter,
};

use crate::{Error, Head, Record, Store, record};

/// Just below the size at which the map would double.
const MAP_IDS: usize = 440_000;
/// Bounds how much of the log a start has to read, when few commands have ids.
const MAP_LOG_BYTES: usize = 64 << 20;
/// Shorter than any id's key, and sorted before them.
const REACH_KEY: &[u8] = &[0];

type Map = HashMap<Digest, u64>;

pub struct Ids {
    store: Arc<Store>,
    /// None only while it is being replaced.
    db: Option<Arc<DB>>,
    read_options: ReadOptions,
    current: Map,
    current_log_bytes: usize,
    frozen: Option<Frozen>,
    /// The last record whose ids are known.
    head: Head,
}

struct Frozen {
    ids: Arc<Map>,
    writing: JoinHandle<Result<(), Error>>,
}

impl Ids {
    /// Opens the table and brings it up to the log's head. One that is missing or damaged is rebuilt.
    pub fn open(store: Arc<Store>) -> Result<Self, Error> {
        let mut ids = Self {
            store,
            db: None,
            read_options: ReadOptions::default(),
            current: Map::default(),
            current_log_bytes: 0,
            frozen: None,
            head: Head::default(),
        };
        match ids.load() {
            Ok(true) => ids.catch_up()?,
            Ok(false) => ids.rebuild("it belongs to another log")?,
            Err(error) => ids.rebuild(&error.to_string())?,
        }
        Ok(ids)
    }

    /// Opens the database, and says whether it fits the log.
    fn load(&mut self) -> Result<bool, Error> {
        let path = self.store.derived("ids");
        fs::create_dir_all(&path).map_err(Error::file(&path))?;
        let db = DB::open_cf_with_opts(&options(), path, [(DEFAULT_COLUMN_FAMILY_NAME, options())])?;
        let db = self.db.insert(Arc::new(db));
        self.head = match db.get(REACH_KEY)? {
            Some(bytes) => record::decode(&bytes).map_err(|flaw| flaw.at(0))?.0,
            None => Head::default(),
        };
        self.store.contains(&self.head)
    }

    fn rebuild(&mut self, cause: &str) -> Result<(), Error> {
        tracing::warn!(cause, "rebuilding the table of command ids from the log");
        self.thaw();
        self.current.clear();
        self.current_log_bytes = 0;
        self.db = None;
        let path = self.store.derived("ids");
        fs::remove_dir_all(&path).map_err(Error::file(&path))?;
        self.load()?;
        self.catch_up()
    }

    /// Learns the ids of the records that were stored since the last that it knows.
    pub fn catch_up(&mut self) -> Result<(), Error> {
        let store = self.store.clone();
        store.after(self.head).try_for_each(|record| record.map(|record| self.learn_record(&record)))
    }

    /// Takes the ids of the next synced record.
    pub fn learn_record(&mut self, record: &Record) {
        let ids = record.entries().iter().filter_map(|entry| match entry {
            Entry::Command(command) => command.key(),
            _ => None,
        });
        self.learn(record.head(), record.stored().len(), ids.map(|key| (key, record.number())));
    }

    /// Takes the ids of the `log_bytes` of synced records that lead up to `head`.
    pub fn learn(&mut self, head: Head, log_bytes: usize, ids: impl IntoIterator<Item = (Digest, u64)>) {
        // After a rebuild the table may be ahead of its caller.
        if head.number <= self.head.number {
            return;
        }
        self.head = head;
        self.current.extend(ids);
        self.current_log_bytes += log_bytes;
        if self.current.len() >= MAP_IDS || self.current_log_bytes >= MAP_LOG_BYTES {
            self.freeze();
        }
    }

    /// For each id, the number of the record in which it stands. Several at once take much less time each.
    pub fn find(&mut self, keys: &[Digest]) -> Result<Vec<Option<u64>>, Error> {
        self.look_up(keys).or_else(|error| {
            self.rebuild(&error.to_string())?;
            self.look_up(keys)
        })
    }

    fn look_up(&self, keys: &[Digest]) -> Result<Vec<Option<u64>>, Error> {
        let recent = |key| self.current.get(key).or_else(|| self.frozen.as_ref()?.ids.get(key)).copied();
        let mut numbers: Vec<_> = keys.iter().map(recent).collect();
        let (db, bytes) = (self.db(), keys.iter().map(|key| &key.0));
        let family = db.cf_handle(DEFAULT_COLUMN_FAMILY_NAME).expect("it was opened with it");
        for (number, stored) in
            numbers.iter_mut().zip(db.batched_multi_get_cf_opt(family, bytes, false, &self.read_options))
        {
            if let Some(bytes) = stored? {
                *number = Some(record::decode(&bytes).map_err(|flaw| flaw.at(0))?.0);
            }
        }
        Ok(numbers)
    }

    fn db(&self) -> &Arc<DB> {
        self.db.as_ref().expect("a failed rebuild stops the ledger")
    }

    /// Starts to write the current map to disk.
    pub(crate) fn freeze(&mut self) {
        let spare = self.thaw();
        let ids = Arc::new(std::mem::replace(&mut self.current, spare));
        self.current_log_bytes = 0;
        let (db, frozen, head) = (self.db().clone(), ids.clone(), self.head);
        let file = self.store.derived("ids").join("next");
        self.frozen = Some(Frozen { ids, writing: thread::spawn(move || write(&db, &file, &frozen, head)) });
    }

    /// Waits until the frozen map is written, and gives it back empty. Ids that could not be written, as on a
    /// full disk, return to the current map.
    fn thaw(&mut self) -> Map {
        let Some(Frozen { ids, writing }) = self.frozen.take() else { return Map::default() };
        let written = writing.join().expect("writing ids does not panic");
        let mut ids = Arc::into_inner(ids).expect("the thread that shared it has ended");
        if let Err(error) = written {
            tracing::warn!(%error, "command ids stay in memory, since they could not be written");
            self.current.extend(ids.drain());
        }
        ids.clear();
        ids
    }
}

impl Drop for Ids {
    fn drop(&mut self) {
        self.thaw();
    }
}

fn write(db: &DB, file: &Path, ids: &Map, reach: Head) -> Result<(), Error> {
    let mut sorted: Vec<_> = ids.iter().map(|(key, &number)| (u128::from_be_bytes(key.0), number)).collect();
    sorted.sort_unstable_by_key(|&(key, _)| key);
    let options = options();
    let mut writer = SstFileWriter::create(&options);
    // A file that a crash left behind may be a second name of one that the database now uses.
    fs::remove_file(file).ok();
    writer.open(file)?;
    let mut value = Vec::new();
    record::encode(reach, &mut value);
    writer.put(REACH_KEY, &value)?;
    for (key, number) in sorted {
        value.clear();
        record::encode(number, &mut value);
        writer.put(key.to_be_bytes(), &value)?;
    }
    writer.finish()?;
    let mut moving = IngestExternalFileOptions::default();
    moving.set_move_files(true);
    Ok(db.ingest_external_file_opts(&moving, vec![file])?)
}

fn options() -> Options {
    // Filters stay outside the block cache, so that a new id never costs a read.
    let mut table = BlockBasedOptions::default();
    table.set_bloom_filter(14.0, false);
    table.set_block_cache(&Cache::new_lru_cache(4 << 20));
    let mut options = Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&table);
    options.set_compression_type(DBCompressionType::None);
    // Random keys overlap everywhere, and this style rewrites them least.
    options.set_compaction_style(DBCompactionStyle::Universal);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options
}
