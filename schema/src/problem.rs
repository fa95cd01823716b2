//! Refusals, and the RFC 9457 problems that carry them.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{CommandId, Counters, Outcome, Seq};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Encode,
    Decode,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    IntoStaticStr,
)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    InvalidCommand,
    InvalidQuery,
    TooComplex,
    Unauthorized,
    Forbidden,
    FabricNotFound,
    TenantNotFound,
    ServerNotFound,
    DeviceNotFound,
    NotFound,
    AlreadyExists,
    GpuAlreadyAllocated,
    QuotaExceeded,
    Unhealthy,
    Quarantined,
    Withheld,
    NoFit,
    NoSuchPlane,
    StillHeld,
    Outdated,
    TooLarge,
    IdReused,
    Unavailable,
    MethodNotAllowed,
    Timeout,
    /// The log or a file that derives from it could not be read.
    Damaged,
}

impl Code {
    /// The HTTP status.
    pub fn status(self) -> u16 {
        use Code::*;
        match self {
            InvalidCommand | InvalidQuery | TooComplex => 400,
            Unauthorized => 401,
            Forbidden => 403,
            FabricNotFound | TenantNotFound | ServerNotFound | DeviceNotFound | NotFound => 404,
            MethodNotAllowed => 405,
            Timeout => 408,
            AlreadyExists | GpuAlreadyAllocated | QuotaExceeded | Unhealthy | Quarantined | Withheld
            | NoFit | NoSuchPlane | StillHeld | Outdated => 409,
            TooLarge => 413,
            IdReused => 422,
            Damaged => 500,
            Unavailable => 503,
        }
    }

    /// Whether the ledger's state is the cause. Such a refusal is recorded, and stands for its command id.
    pub fn is_by_state(self) -> bool {
        matches!(self.status(), 404 | 409)
    }

    /// A refusal whose `detail` names the blocker and the way out.
    pub fn because(self, detail: impl Into<String>) -> Refusal {
        Refusal { code: self, detail: detail.into(), reasons: Reasons::new() }
    }
}

/// How many servers were turned down for each cause.
pub type Reasons = BTreeMap<String, u64>;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {detail}")]
pub struct Refusal {
    pub code: Code,
    pub detail: String,
    #[serde(default, skip_serializing_if = "Reasons::is_empty")]
    pub reasons: Reasons,
}

/// A refusal as the caller receives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{code}: {detail}")]
pub struct Problem {
    /// Always `refused`.
    pub outcome: Outcome,
    pub status: u16,
    pub code: Code,
    pub title: String,
    /// Names the blocker and the way out.
    pub detail: String,
    #[serde(default, skip_serializing_if = "Reasons::is_empty")]
    pub reasons: Reasons,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<CommandId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<Seq>,
    #[serde(default)]
    pub replayed: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counters: Option<Box<Counters>>,
}

impl From<Refusal> for Problem {
    fn from(Refusal { code, detail, reasons }: Refusal) -> Self {
        let name: &str = code.into();
        Self {
            outcome: Outcome::Refused,
            status: code.status(),
            code,
            title: format!("{}{}", &name[..1], name[1..].to_lowercase().replace('_', " ")),
            detail,
            reasons,
            id: None,
            seq: None,
            replayed: false,
            counters: None,
        }
    }
}
