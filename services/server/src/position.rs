//! A place in the log that a client remembers.

use std::fmt;
use std::str::FromStr;

use gpuledger_domain::State;
use gpuledger_schema::{Epoch, EventView, Refusal, Seq};

/// `epoch:seq`. The epoch tells it from the same `seq` after a restore.
#[derive(Clone, Copy)]
pub(crate) struct Position {
    pub(crate) epoch: Epoch,
    pub(crate) seq: Seq,
}

impl Position {
    pub(crate) fn of(event: &EventView) -> Self {
        Self { epoch: event.epoch, seq: event.seq }
    }

    /// Refuses it if a restore discarded it.
    pub(crate) fn check(self, state: &State) -> Result<(), Refusal> {
        state.epochs().check(self.epoch, self.seq)
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse =
            |(epoch, seq): (&str, &str)| Some(Self { epoch: epoch.parse().ok()?, seq: seq.parse().ok()? });
        text.split_once(':').and_then(parse).ok_or("a position has the form epoch:seq")
    }
}

impl fmt::Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}:{}", self.epoch, self.seq)
    }
}
