//! Why a check, a copy or a restore failed.

use std::io;
use std::path::PathBuf;

use gpuledger_schema::{Code, Refusal, Seq};
use gpuledger_store::Hash;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] gpuledger_store::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0} is not empty; nothing is ever overwritten, so choose a new or empty folder")]
    NotEmpty(PathBuf),
    #[error("line {number} of the export, after seq {seq}: {flaw}")]
    Line { number: u64, seq: Seq, flaw: String },
    #[error("the copy broke off after record {number}, seq {seq}: {cause}")]
    BrokeOff { number: u64, seq: Seq, cause: String },
    #[error("no record of this log has the hash {0}: it was rewritten, cut short, or is another ledger's")]
    UnknownHash(Hash),
    #[error(
        "a replay to record {number}, seq {seq}, does not give {what}; the log itself is sound, so stop the \
         ledger and delete derived/ in its folder"
    )]
    Diverged { number: u64, seq: Seq, what: &'static str },
    #[error("it was called off")]
    CalledOff,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::UnknownHash(_) => Code::NotFound.because(error.to_string()),
            Error::CalledOff => Code::Unavailable.because(error.to_string()),
            _ => Code::Damaged.because(error.to_string()),
        }
    }
}
