//! Writing a new log quickly.

use gpuledger_store::{Error, Head, Record, Store};

/// Records are synced together until they have this size.
const BATCH_BYTES: usize = 4 << 20;

pub(crate) struct Appender {
    store: Store,
    head: Head,
    batch: Vec<Record>,
    batch_bytes: usize,
}

impl Appender {
    pub(crate) fn new(store: Store) -> Self {
        Self { head: store.head(), store, batch: Vec::new(), batch_bytes: 0 }
    }

    pub(crate) fn head(&self) -> Head {
        self.head
    }

    pub(crate) fn push(&mut self, record: Record) -> Result<(), Error> {
        record.follows(&self.head).map_err(|flaw| flaw.after(&self.head))?;
        self.head = record.head();
        self.batch_bytes += record.stored().len();
        self.batch.push(record);
        if self.batch_bytes >= BATCH_BYTES { self.sync().map(drop) } else { Ok(()) }
    }

    /// The store, once it holds every record.
    pub(crate) fn sync(&mut self) -> Result<&Store, Error> {
        self.store.append(&self.batch)?;
        self.batch.clear();
        self.batch_bytes = 0;
        Ok(&self.store)
    }
}
