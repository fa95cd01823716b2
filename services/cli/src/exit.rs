//! How the program ends.

use std::process::ExitCode;

use gpuledger_schema::Problem;

use crate::output::{self, ClosedPipe};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Done = 0,
    /// Refused or failed.
    Failed = 1,
    Usage = 2,
    /// An alarm is open, or a released tenant is `leaking`.
    Alarm = 3,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// A mistake on the command line that the parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub(crate) String);

/// Says what went wrong. With `--json`, a refusal also goes to standard output as the ledger sent it.
pub(crate) fn report(error: &anyhow::Error, json: bool) -> Exit {
    if error.is::<ClosedPipe>() {
        return Exit::Done;
    }
    let (message, problem) = (format!("error: {error:#}"), error.downcast_ref::<Problem>());
    // Any other refusal is about the JSON that was sent, and keeps its terms.
    let is_advice = problem.is_some_and(|problem| problem.code.is_by_state());
    output::note(if is_advice { output::as_typed(&message) } else { message });
    if let Some(problem) = problem {
        output::reasons(&problem.reasons);
        if json {
            // The refusal matters more than a failure to print it.
            let _ = output::json(problem);
        }
    }
    if error.is::<Usage>() { Exit::Usage } else { Exit::Failed }
}
