//! A data folder in the making. It is built aside and moved into place only when it is whole.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use gpuledger_schema::Epoch;
use gpuledger_store::{Error as StoreError, INCOMING, Store};
use serde::Serialize;

use crate::appender::Appender;
use crate::{Error, Mark};

/// A log that was brought back.
#[derive(Debug, Serialize)]
pub struct Revived {
    /// The last record that was copied.
    #[serde(flatten)]
    pub head: Mark,
    /// The new one, which begins after that record.
    pub epoch: Epoch,
}

pub(crate) struct Incoming {
    pub(crate) log: Appender,
    /// Last, so that the store is closed before its files are removed.
    site: Site,
}

/// An empty folder that no ledger can open meanwhile. Dropping it removes what was not moved into place.
struct Site {
    path: PathBuf,
    lock: File,
    is_new: bool,
}

impl Site {
    fn claim(path: &Path) -> Result<Self, Error> {
        let (is_new, failed) = (!path.exists(), || StoreError::file(path));
        DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed())?;
        let lock = File::open(path).map_err(failed())?;
        lock.try_lock().map_err(|_| StoreError::Locked(path.to_owned()))?;
        for file in fs::read_dir(path).map_err(failed())? {
            // A new file system has the one, and an attempt that was killed leaves the other.
            if !["lost+found", INCOMING].map(Into::into).contains(&file.map_err(failed())?.file_name()) {
                return Err(Error::NotEmpty(path.to_owned()));
            }
        }
        fs::remove_dir_all(path.join(INCOMING)).ok();
        Ok(Self { path: path.to_owned(), lock, is_new })
    }

    /// A folder counts as a ledger once it has the file `format`, so that goes last.
    fn move_in(&self) -> std::io::Result<()> {
        let aside = self.path.join(INCOMING);
        let mut names =
            fs::read_dir(&aside)?.map(|file| Ok(file?.file_name())).collect::<std::io::Result<Vec<_>>>()?;
        names.sort_by_key(|name| (name == "format", name != "log"));
        for name in names {
            fs::rename(aside.join(&name), self.path.join(&name))?;
            self.lock.sync_all()?;
        }
        File::open(self.path.join(".."))?.sync_all()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        fs::remove_dir_all(self.path.join(INCOMING)).ok();
        if self.is_new {
            // It fails, as it should, unless the folder is empty.
            fs::remove_dir(&self.path).ok();
        }
        self.lock.unlock().ok();
    }
}

impl Incoming {
    pub(crate) fn begin(path: &Path) -> Result<Self, Error> {
        let site = Site::claim(path)?;
        Ok(Self { log: Appender::new(Store::create(&path.join(INCOMING))?), site })
    }

    /// Leaves the log as it came, with this file beside it.
    pub(crate) fn keep(mut self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.log.sync()?.path().join(name);
        fs::write(&path, text)
            .and_then(|()| File::open(&path)?.sync_all())
            .map_err(StoreError::file(&path))?;
        self.finish()
    }

    /// Starts a new epoch, by which readers can tell that the log may have lost what they saw.
    pub(crate) fn revive(mut self) -> Result<Revived, Error> {
        let store = self.log.sync()?;
        let head = store.head();
        if head.number == 0 {
            return Err(StoreError::NoLedger("the source".into()).into());
        }
        // This also writes the snapshots, so the first start is as quick as any other.
        let ledger = gpuledger_engine::state_after(store, head.number)?.ledger();
        let (record, epoch) = gpuledger_engine::begin_epoch(ledger, &head);
        store.append(&[record])?;
        self.finish().map(|()| Revived { head: head.into(), epoch })
    }

    fn finish(self) -> Result<(), Error> {
        let Self { log, site } = self;
        drop(log);
        Ok(site.move_in().map_err(StoreError::file(&site.path))?)
    }
}
