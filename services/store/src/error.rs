//! What can go wrong with a data folder.

use std::io;
use std::path::{Path, PathBuf};

use gpuledger_schema::{Code, Refusal, Seq};

use crate::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is in use by another gpuledger process")]
    Locked(PathBuf),
    #[error("{0} holds no ledger")]
    NoLedger(PathBuf),
    #[error("{0} already holds a ledger; choose an empty folder")]
    NotEmpty(PathBuf),
    #[error("{0} is a backup; `gpuledger restore --data DIR {0}` makes a ledger of it")]
    Backup(PathBuf),
    #[error("the backup {0} ends at record {1}, whose hash is not the one in its file `backup`")]
    BackupDiffers(PathBuf, u64),
    #[error("{0} holds a restore or import that was cut short; run it again")]
    Unfinished(PathBuf),
    #[error("{0} is damaged, so a lost tail of the log would go unnoticed; delete it to go on all the same")]
    BadMark(PathBuf),
    #[error("{folder} has format {found}, but this gpuledger reads only up to format {FORMAT}; upgrade it")]
    NewerFormat { folder: PathBuf, found: u32 },
    #[error("{0} is missing or damaged; it holds the number of the folder's format, such as 1")]
    NoFormat(PathBuf),
    #[error("the log is damaged at record {number}{}: {flaw}", after(*.seq))]
    Damaged { number: u64, seq: Option<Seq>, flaw: Flaw },
    #[error("the log in {folder} cannot be opened{}: {cause}", reached(*.mark))]
    Unopenable { folder: PathBuf, mark: Option<(u64, Seq)>, cause: rocksdb::Error },
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("RocksDB: {0}")]
    Database(rocksdb::Error),
}

fn after(seq: Option<Seq>) -> String {
    seq.map_or_default(|seq| format!(", after seq {seq}"))
}

fn reached(mark: Option<(u64, Seq)>) -> String {
    mark.map_or_default(|(number, seq)| format!(" (it had reached record {number}, seq {seq})"))
}

impl Error {
    pub fn file(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}

impl From<rocksdb::Error> for Error {
    fn from(cause: rocksdb::Error) -> Self {
        Self::Database(cause)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Code::Damaged.because(error.to_string())
    }
}

/// What is wrong with one record.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("it is missing")]
    Missing,
    #[error("it is missing, though the log had reached record {number}, seq {seq}")]
    Lost { number: u64, seq: Seq },
    #[error("it is not the record that was written here")]
    Replaced,
    #[error("its bytes do not match its hash")]
    WrongHash,
    #[error("it has format {0}, but this gpuledger reads only format {FORMAT}")]
    UnknownFormat(u8),
    #[error("it cannot be read: {0}")]
    Unreadable(String),
    #[error("record {0} stands in its place")]
    WrongNumber(u64),
    #[error("it does not name the hash of the record before it")]
    BrokenChain,
    #[error("its events start at seq {0}")]
    WrongSeq(Seq),
    #[error("it is older than the record before it")]
    TimeReversed,
}

impl Flaw {
    pub(crate) fn unreadable(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }

    /// Places it in the record that should follow `head`.
    pub fn after(self, head: &crate::Head) -> Error {
        Error::Damaged { number: head.number + 1, seq: Some(head.seq), flaw: self }
    }

    pub(crate) fn at(self, number: u64) -> Error {
        Error::Damaged { number, seq: None, flaw: self }
    }
}
