//! What a command is answered with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{
    AllocationId, CommandId, Counters, Event, FindingView, Hold, Problem, Refusal, Seq, Time, is_default,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Applied,
    Unchanged,
    Refused,
}

/// What the sources say of a tenant: the first of these that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// A `leak`, `conflict` or `stranded` finding is open.
    Leaking,
    /// Stranded ports are in their grace, a source still shows an excess, or a live one has yet to confirm.
    Pending,
    /// On each plane a source has reported since the holds last changed, with no excess.
    Clean,
    Unverified,
}

/// The answer to a command that was not refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reply {
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<CommandId>,
    /// The command's last event, or the log's latest if it has none.
    pub seq: Seq,
    /// Whether this is the first outcome of an id that was sent before.
    pub replayed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocation: Option<AllocationId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
    /// What was granted or released.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holds: Option<Vec<Hold>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters: Option<Counters>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// The tenant's `leak`, `conflict` and `stranded` findings, without their units.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leaks: Option<Vec<FindingView>>,
    /// What a `sync` changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<Box<SyncSummary>>,
    /// For a dry run, the first 1,000 events that would be logged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Event>,
    /// What was accepted but deserves a look.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// Whether `holds` was dropped to fit the transport.
    #[serde(default, skip_serializing_if = "is_default")]
    pub truncated: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SyncSummary {
    pub servers_added: u64,
    pub servers_changed: u64,
    pub tenants_created: u64,
    pub holds_adopted: u64,
    pub holds_released: u64,
    pub findings_opened: u64,
    pub findings_closed: u64,
    /// Whether the report was not compared. A warning says why.
    pub set_aside: bool,
    /// Whether that was for its `observedAt`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub untimely: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Answer {
    Refused(Problem),
    Done(Reply),
}

impl Answer {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Refused(_) => Outcome::Refused,
            Self::Done(reply) => reply.outcome,
        }
    }

    /// The size of a body that takes about as long to parse as these take to print.
    pub fn weight(answers: &[Self]) -> usize {
        let weight = |answer: &Self| match answer {
            Self::Done(reply) => {
                64 + 32 * reply.holds.as_ref().map_or(0, Vec::len) + 6400 * reply.events.len()
            }
            Self::Refused(_) => 64,
        };
        answers.iter().map(weight).sum()
    }

    /// The HTTP status of a single command.
    pub fn status(&self) -> u16 {
        match self {
            Self::Refused(problem) => problem.status,
            Self::Done(_) => 200,
        }
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal.into())
    }
}
