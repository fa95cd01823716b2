//! The records in RocksDB, each under its number.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use gpuledger_schema::{Entry, Seq, Time};
use parking_lot::{Mutex, RwLock};
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, DBRecoveryMode, Options, WriteBatch, WriteOptions,
};

use crate::folder::{Folder, INCOMING, Mark};
use crate::record::{self, Header};
use crate::{Cursor, Error, Flaw, Head, Record, Snapshots};

/// A record of this size is kept once it is decoded, since it is likely to be read page by page.
const LARGE_RECORD_BYTES: usize = 256 << 10;
const REMEMBERED_PROBES: usize = 1 << 15;

/// An open data folder.
pub struct Store {
    pub(crate) db: DB,
    head: RwLock<Head>,
    /// Locked for the length of an append. A folder that was opened for reading has none.
    mark: Option<Mutex<Mark>>,
    probes: Mutex<HashMap<u64, (Seq, Time)>>,
    large_record: Mutex<Option<Arc<Record>>>,
    /// Last, so that the lock outlives the database.
    folder: Folder,
}

impl Store {
    /// Opens a ledger's folder for appending, or makes a new one.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let folder = Folder::create(path)?;
        folder.refuse_backup()?;
        let is_new = !folder.has_ledger()?;
        if is_new && path.join(INCOMING).exists() {
            return Err(Error::Unfinished(path.to_owned()));
        }
        let mut options = options();
        options.create_if_missing(is_new);
        let db = DB::open(&options, folder.log());
        let mut store = Self::checked(folder, db)?;
        if is_new {
            if store.head().number > 0 {
                return Err(store.folder.no_format());
            }
            store.folder.write_format()?;
        }
        store.mark = Some(Mutex::new(store.folder.open_mark()?));
        Ok(store)
    }

    /// Opens a folder whose log is empty, for appending.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let store = Self::open(path)?;
        if store.head().number == 0 { Ok(store) } else { Err(Error::NotEmpty(path.to_owned())) }
    }

    /// Opens a stopped ledger's folder, and changes nothing in it.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let folder = Folder::lock(path)?;
        if !folder.has_ledger()? {
            return Err(if folder.log().exists() {
                folder.no_format()
            } else {
                Error::NoLedger(path.into())
            });
        }
        let db = DB::open_for_read_only(&options(), folder.log(), false);
        let store = Self::checked(folder, db)?;
        let Head { number, hash, .. } = store.head();
        match store.folder.read_backup_note()? {
            Some(note) if !note.contains(&hash.to_string()) => Err(Error::BackupDiffers(path.into(), number)),
            _ if number == 0 => Err(Error::NoLedger(path.into())),
            _ => Ok(store),
        }
    }

    /// Refuses a backup, whose log may go on only after a restore has started a new epoch.
    pub fn refuse_backup(&self) -> Result<(), Error> {
        self.folder.refuse_backup()
    }

    /// Finds the head, and makes sure that it is not before the mark.
    fn checked(folder: Folder, db: Result<DB, rocksdb::Error>) -> Result<Self, Error> {
        let mark = folder.read_mark()?;
        let unopenable = |cause| Error::Unopenable {
            folder: folder.path.clone(),
            mark: mark.map(|mark| (mark.number, mark.seq)),
            cause,
        };
        let db = db.map_err(unopenable)?;
        let last = {
            let mut records = db.raw_iterator();
            records.seek_to_last();
            records.status().map_err(unopenable)?;
            records.key().map(|key| key.try_into().map_or(u64::MAX, u64::from_be_bytes))
        };
        let store = Self {
            db,
            head: RwLock::default(),
            mark: None,
            probes: Mutex::default(),
            large_record: Mutex::default(),
            folder,
        };
        let head = store.head_at(last.unwrap_or(0))?;
        *store.head.write() = head;
        match mark {
            Some(Head { number, seq, .. }) if number > head.number => {
                Err(Flaw::Lost { number, seq }.after(&head))
            }
            Some(mark) if store.head_at(mark.number)? != mark => Err(Flaw::Replaced.at(mark.number)),
            _ => Ok(store),
        }
    }

    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// The place for something that can be rebuilt from the log. Its owner creates it.
    pub fn derived(&self, name: &str) -> PathBuf {
        self.path().join("derived").join(name)
    }

    pub fn is_writable(&self) -> bool {
        self.mark.is_some()
    }

    pub fn snapshots(&self) -> Snapshots<'_> {
        Snapshots::of(self)
    }

    pub fn free_bytes(&self) -> Result<u64, Error> {
        fs4::available_space(self.path()).map_err(Error::file(self.path()))
    }

    /// Where the last synced record left the log.
    pub fn head(&self) -> Head {
        *self.head.read()
    }

    /// Stores all of the records or none, and syncs them. After an error nobody knows which: reopen to see.
    pub fn append(&self, records: &[Record]) -> Result<(), Error> {
        if records.is_empty() {
            return Ok(());
        }
        let mark = self.mark.as_ref().expect("the folder was opened for appending").lock();
        let mut head = self.head();
        let bytes = records.iter().map(|record| record.stored().len() + 32).sum();
        let mut batch = WriteBatch::with_capacity_bytes(bytes);
        for record in records {
            record.follows(&head).map_err(|flaw| flaw.after(&head))?;
            head = record.head();
            batch.put(head.number.to_be_bytes(), record.stored());
        }
        let mut synced = WriteOptions::default();
        synced.set_sync(true);
        self.db.write_opt(batch, &synced)?;
        *self.head.write() = head;
        mark.write(&head).map_err(Error::file(self.path()))
    }

    /// One record, checked against its own hash.
    pub fn record(&self, number: u64) -> Result<Arc<Record>, Error> {
        if let Some(record) = self.large_record.lock().as_ref().filter(|record| record.number() == number) {
            return Ok(record.clone());
        }
        let record = Arc::new(self.parse(number, |stored| Record::decode(stored.to_vec()))?);
        if record.number() != number {
            return Err(Flaw::WrongNumber(record.number()).at(number));
        }
        if record.stored().len() >= LARGE_RECORD_BYTES {
            *self.large_record.lock() = Some(record.clone());
        }
        Ok(record)
    }

    /// One entry and its time, without decoding the others of its record.
    pub fn entry(&self, number: u64, offset: usize) -> Result<(Time, Entry), Error> {
        self.parse(number, |stored| {
            let (bytes, _) = record::unseal(stored)?;
            let entry = record::decode(bytes.get(offset..).unwrap_or_default())?.0;
            Ok((Header::decode(bytes)?.0.time, entry))
        })
    }

    /// Frees the large record that was read last.
    pub fn trim(&self) {
        let record = self.large_record.lock().take();
        drop(record);
    }

    fn parse<T>(&self, number: u64, parse: impl FnOnce(&[u8]) -> Result<T, Flaw>) -> Result<T, Error> {
        let stored = self.db.get_pinned(number.to_be_bytes()).map_err(Flaw::unreadable);
        stored.and_then(|stored| parse(&stored.ok_or(Flaw::Missing)?)).map_err(|flaw| flaw.at(number))
    }

    /// Where the log stood after that record; 0 is the place before the first.
    pub fn head_at(&self, number: u64) -> Result<Head, Error> {
        if number == 0 { Ok(Head::default()) } else { Ok(self.record(number)?.head()) }
    }

    /// Whether the log once stood there.
    pub fn contains(&self, head: &Head) -> Result<bool, Error> {
        Ok(head.number <= self.head().number && self.head_at(head.number)? == *head)
    }

    /// The records after `head`, up to the present last one.
    pub fn after(&self, head: Head) -> Cursor<'_> {
        Cursor::new(self, head)
    }

    /// The number of the record that holds this event, or of the last record if the event is yet to come.
    pub fn number_of_seq(&self, seq: Seq) -> Result<u64, Error> {
        self.last_where(|first_seq, _| first_seq <= seq)
    }

    /// The number of the last record that is not later than `time`, or 0.
    pub fn number_at_time(&self, time: Time) -> Result<u64, Error> {
        self.last_where(|_, at| at <= time)
    }

    /// Bisects bit by bit, so that searches share their first probes however the log grows.
    fn last_where(&self, holds: impl Fn(Seq, Time) -> bool) -> Result<u64, Error> {
        let last = self.head().number;
        let mut found = 0;
        for bit in (0..last.bit_width()).rev() {
            let number = found | 1 << bit;
            if number <= last && self.probe(number).map(|(first_seq, time)| holds(first_seq, time))? {
                found = number;
            }
        }
        Ok(found)
    }

    fn probe(&self, number: u64) -> Result<(Seq, Time), Error> {
        if let Some(&known) = self.probes.lock().get(&number) {
            return Ok(known);
        }
        let header = self.parse(number, |stored| Ok(Header::decode(stored)?.0))?;
        let mut probes = self.probes.lock();
        if probes.len() == REMEMBERED_PROBES {
            probes.clear();
        }
        Ok(*probes.entry(number).or_insert((header.first_seq, header.time)))
    }
}

fn options() -> Options {
    let mut table = BlockBasedOptions::default();
    table.set_block_size(16 << 10);
    table.set_block_cache(&Cache::new_lru_cache(16 << 20));
    let mut options = Options::default();
    options.set_block_based_table_factory(&table);
    // The default mode would open normally and drop everything after a damaged write.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_track_and_verify_wals_in_manifest(true);
    options.set_compression_type(DBCompressionType::Lz4);
    // In a table, a large record would be unpacked by every seek that passes its block.
    options.set_enable_blob_files(true);
    options.set_min_blob_size(LARGE_RECORD_BYTES as u64);
    options.set_blob_compression_type(DBCompressionType::Lz4);
    // A start reads back what the buffer held, so its size bounds that time as well as memory.
    options.set_write_buffer_size(32 << 20);
    options.set_max_write_buffer_number(3);
    options.set_max_open_files(256);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options
}
