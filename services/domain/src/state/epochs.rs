//! The stretches of the log, of which a restore or an import starts a new one.

use bincode::{Decode, Encode};
use gpuledger_schema::{Code, Epoch, Refusal, Seq};

use crate::collections::Shared;

/// Each epoch, after the position at which it began. A copy is free.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub struct Epochs(Shared<Vec<(Seq, Epoch)>>);

impl Epochs {
    pub(crate) fn begin(&mut self, after: Seq, epoch: Epoch) {
        self.0.push((after, epoch));
    }

    /// The one in which this event was written, or will be.
    pub fn at(&self, seq: Seq) -> Epoch {
        let latest_before = self.0.iter().rfind(|&&(began, _)| began < seq);
        latest_before.or(self.0.first()).map_or_else(Epoch::default, |&(_, epoch)| epoch)
    }

    /// Refuses a position that a restore discarded.
    pub fn check(&self, epoch: Epoch, seq: Seq) -> Result<(), Refusal> {
        let mut since = self.0.iter().skip_while(|&&(_, known)| known != epoch);
        let detail = match (since.next(), since.next()) {
            (None, _) => format!("epoch {epoch} is not part of this log; read again from the start"),
            (Some(_), Some(&(end, _))) if seq > end => {
                format!(
                    "a restore discarded the events of epoch {epoch} after seq {end}; read again from there"
                )
            }
            _ => return Ok(()),
        };
        Err(Code::Outdated.because(detail))
    }
}
