//! The files around the log: the lock, the format's number and the mark of the last record.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::record::{self, FORMAT, Head};

/// A data folder that no other process has open.
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    lock: File,
}

impl Folder {
    pub(crate) fn create(path: &Path) -> Result<Self, Error> {
        if !path.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::file(path))?;
            // The folder's own name must outlive a power failure too.
            File::open(path.join("..")).and_then(|parent| parent.sync_all()).map_err(Error::file(path))?;
        }
        Self::lock(path)
    }

    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        let lock = File::open(path).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::NoLedger(path.to_owned()),
            _ => Error::file(path)(cause),
        })?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), lock }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(path.to_owned())),
            Err(TryLockError::Error(cause)) => Err(Error::file(path)(cause)),
        }
    }

    pub(crate) fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    /// Whether a ledger was made here. One of a newer format is an error.
    pub(crate) fn has_ledger(&self) -> Result<bool, Error> {
        let path = self.path.join("format");
        match fs::read_to_string(&path).map(|text| text.trim().parse::<u32>()) {
            Ok(Ok(found)) if found == u32::from(FORMAT) => Ok(true),
            Ok(Ok(found @ 1..)) => Err(Error::NewerFormat { folder: self.path.clone(), found }),
            Ok(_) => Err(Error::NoFormat(path)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(Error::file(&path)(cause)),
        }
    }

    pub(crate) fn no_format(&self) -> Error {
        Error::NoFormat(self.path.join("format"))
    }

    /// Written last, so that a folder whose making was cut short is made again.
    pub(crate) fn write_format(&self) -> Result<(), Error> {
        let (draft, path) = (self.path.join("format.new"), self.path.join("format"));
        let write = || {
            let mut file = File::create(&draft)?;
            writeln!(file, "{FORMAT}")?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            self.lock.sync_all()
        };
        write().map_err(Error::file(&path))
    }

    /// A record that the log is known to have held. A power failure may leave an older one, or none.
    pub(crate) fn read_mark(&self) -> Option<Head> {
        let bytes = fs::read(self.path.join("head")).ok()?;
        Some(record::decode(record::unseal(&bytes).ok()?.0).ok()?.0)
    }

    pub(crate) fn open_mark(&self) -> Result<Mark, Error> {
        let path = self.path.join("head");
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        file.map(Mark).map_err(Error::file(&path))
    }
}

impl Drop for Folder {
    /// Closing alone would leave the lock with a child process that is just being started.
    fn drop(&mut self) {
        self.lock.unlock().ok();
    }
}

/// Notes the last synced record outside RocksDB, which takes a truncated write-ahead log for a torn write.
pub(crate) struct Mark(File);

impl Mark {
    const BYTES: usize = 64;

    pub(crate) fn write(&self, head: &Head) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(2 * Self::BYTES);
        record::encode(head, &mut bytes);
        bytes.resize(Self::BYTES, 0);
        record::seal(&mut bytes);
        self.0.write_all_at(&bytes, 0)
    }
}
