//! Reading the log in order, with every link checked.

use rocksdb::{DBRawIterator, ReadOptions};

use crate::{Error, Flaw, Head, Record, Store};

/// Yields each record up to the one that was last when it was made, or else one error that names the
/// position. It never ends early.
pub struct Cursor<'a> {
    records: DBRawIterator<'a>,
    head: Head,
    last: u64,
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(store: &'a Store, head: Head) -> Self {
        // Read first: the iterator sees only what was written before it was made.
        let last = store.head().number;
        let mut options = ReadOptions::default();
        options.fill_cache(false);
        let mut records = store.db.raw_iterator_opt(options);
        records.seek((head.number + 1).to_be_bytes());
        Self { records, head, last }
    }

    /// Where the records so far leave the log.
    pub fn head(&self) -> Head {
        self.head
    }

    fn read(&mut self) -> Result<Record, Flaw> {
        self.records.status().map_err(Flaw::unreadable)?;
        let key = (self.head.number + 1).to_be_bytes();
        let (_, stored) = self.records.item().filter(|&(found, _)| found == key).ok_or(Flaw::Missing)?;
        let record = Record::decode(stored.to_vec())?;
        record.follows(&self.head)?;
        self.head = record.head();
        self.records.next();
        Ok(record)
    }
}

impl Iterator for Cursor<'_> {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        (self.head.number < self.last).then(|| {
            self.read().map_err(|flaw| {
                self.last = 0;
                flaw.after(&self.head)
            })
        })
    }
}
