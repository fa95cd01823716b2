//! Sending a whole log, at the pace of whoever receives it.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use gpuledger_store::{Head, Record, Store};

const CHUNK_BYTES: usize = 256 << 10;

/// One way of writing a log as a stream of bytes.
pub trait Form: Send + 'static {
    fn begin(&mut self, last: Head, bytes: &mut Vec<u8>);
    fn record(&mut self, record: &Record, bytes: &mut Vec<u8>);
    /// Tells the receiver why the stream ends early.
    fn fail(&mut self, cause: String, bytes: &mut Vec<u8>);
}

/// The log as it is now, in chunks. Between them it holds nothing but its position.
pub struct Chunks<F> {
    form: F,
    head: Option<Head>,
    last: Head,
    is_over: bool,
}

impl<F: Form> Chunks<F> {
    pub fn new(store: &Store, form: F) -> Self {
        Self { form, head: None, last: store.head(), is_over: false }
    }

    pub fn next(&mut self, store: &Store) -> Option<Vec<u8>> {
        let mut bytes = (!self.is_over).then(Vec::new)?;
        let head = self.head.get_or_insert_with(|| {
            self.form.begin(self.last, &mut bytes);
            Head::default()
        });
        for record in store.after(*head).until(self.last.number) {
            match record {
                Ok(record) => {
                    self.form.record(&record, &mut bytes);
                    *head = record.head();
                }
                Err(error) => {
                    self.form.fail(error.to_string(), &mut bytes);
                    break;
                }
            }
            if bytes.len() >= CHUNK_BYTES {
                return Some(bytes);
            }
        }
        self.is_over = true;
        Some(bytes)
    }

    /// The same bytes, for a reader in this process.
    pub fn into_reader(self, store: &Store) -> impl BufRead {
        BufReader::new(Reader { chunks: self, store, chunk: Cursor::default() })
    }
}

struct Reader<'a, F> {
    chunks: Chunks<F>,
    store: &'a Store,
    chunk: Cursor<Vec<u8>>,
}

impl<F: Form> Read for Reader<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.fill_buf()?.is_empty() {
            self.chunk = Cursor::new(self.chunks.next(self.store).unwrap_or_default());
        }
        self.chunk.read(buffer)
    }
}
