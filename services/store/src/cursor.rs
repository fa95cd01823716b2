//! Reading the log in order, with every link checked.

use std::iter;

use rocksdb::{DBRawIterator, ReadOptions};

use crate::passage::Skimmer;
use crate::{Error, Flaw, Head, Passage, Record, Store};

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

    /// The rest as a replay needs it. A passage has one record, and more until there are `enough`.
    pub fn passages(
        mut self,
        enough: impl Fn(&Passage) -> bool,
    ) -> impl Iterator<Item = Result<Passage, Error>> {
        let mut skimmer = Skimmer::after(self.head);
        iter::from_fn(move || {
            loop {
                if let Err(error) = self.advance(|stored, _| Ok((skimmer.add(stored)?, ())))? {
                    return Some(Err(error));
                }
                if self.head.number == self.last || enough(skimmer.passage()) {
                    return Some(Ok(skimmer.take()));
                }
            }
        })
    }

    /// Ends after the record of that number, if not sooner.
    pub fn until(self, number: u64) -> Self {
        Self { last: self.last.min(number), ..self }
    }

    /// Moves past the next record. `read` is given the head before it, and says where it leaves the log.
    fn advance<T>(
        &mut self,
        read: impl FnOnce(&[u8], &Head) -> Result<(Head, T), Flaw>,
    ) -> Option<Result<T, Error>> {
        (self.head.number < self.last).then(|| {
            let (head, value) =
                self.stored().and_then(|stored| read(stored, &self.head)).map_err(|flaw| {
                    self.last = 0;
                    flaw.after(&self.head)
                })?;
            self.head = head;
            self.records.next();
            Ok(value)
        })
    }

    fn stored(&self) -> Result<&[u8], Flaw> {
        self.records.status().map_err(Flaw::unreadable)?;
        let key = (self.head.number + 1).to_be_bytes();
        Ok(self.records.item().filter(|&(found, _)| found == key).ok_or(Flaw::Missing)?.1)
    }
}

impl Iterator for Cursor<'_> {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance(|stored, head| {
            let record = Record::decode(stored.to_vec())?;
            record.follows(head)?;
            Ok((record.head(), record))
        })
    }
}
