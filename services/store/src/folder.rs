//! The files around the log: the lock, the format's number and the mark of the last record.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use crate::Error;
use crate::record::{self, FORMAT, Head};

/// The file that marks a folder as a backup.
pub const BACKUP_NOTE: &str = "backup";
/// Where a copy is built: inside its destination, which may be a mount point and so cannot be renamed onto.
pub const INCOMING: &str = ".incoming";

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
    pub(crate) fn read_mark(&self) -> Result<Option<Head>, Error> {
        let path = self.path.join("head");
        match fs::read(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(Error::file(&path)(cause)),
            // It was made, and its first write never reached the disk.
            Ok(bytes) if bytes.iter().all(|&byte| byte == 0) => Ok(None),
            Ok(bytes) => {
                let mark = record::unseal(&bytes).and_then(|(bytes, _)| record::decode(bytes));
                mark.map(|(head, _)| Some(head)).map_err(|_| Error::BadMark(path))
            }
        }
    }

    /// What a backup says of itself, which includes the hash of its last record.
    pub(crate) fn read_backup_note(&self) -> Result<Option<String>, Error> {
        let path = self.path.join(BACKUP_NOTE);
        path.is_file().then(|| fs::read_to_string(&path).map_err(Error::file(&path))).transpose()
    }

    /// Written to, it would give new events the epoch and seqs of those that came after it was made.
    pub(crate) fn refuse_backup(&self) -> Result<(), Error> {
        self.read_backup_note()?.map_or(Ok(()), |_| Err(Error::Backup(self.path.clone())))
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
