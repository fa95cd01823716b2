//! The second book: what sources show, and the findings that follow from it.

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::{
    DisputedHold, FindingId, GpuIds, Measure, Mode, Name, ServerName, Shows, TenantName, TenantReport, Time,
    is_default,
};

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Synced {
    pub source: Name,
    pub observed_at: Time,
    /// Whether it listed the servers of its inventory coverage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inventory: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interval_seconds: Option<u32>,
    /// Absent if it sent none, or one that was untimely.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<ReportHeader>,
    /// Whether its report was untimely or too suspect to count as evidence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub set_aside: bool,
}

/// What a report says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReportHeader {
    pub sees: Vec<Measure>,
    /// Whether it speaks of every server, rather than those of its coverage.
    pub covers_all: bool,
    pub shows: Shows,
    pub mode: Mode,
}

/// How the servers that a source speaks of differ from its last time, so that a repeated list costs nothing.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct CoverageChange {
    pub source: Name,
    /// Absent for its inventory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<Measure>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub added: Vec<ServerName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<ServerName>,
}

/// What a source now shows of one tenant and counter.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct Sighting {
    pub tenant: TenantName,
    pub counter: Measure,
    #[serde(flatten)]
    pub shown: Shown,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "scope", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Shown {
    /// On one server. A `count` of 0 withdraws what was shown there.
    Server {
        server: ServerName,
        /// Named or not.
        count: u64,
        #[serde(default, skip_serializing_if = "GpuIds::is_empty")]
        gpu_ids: GpuIds,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        absent_gpus: Vec<Name>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        refs: Vec<Name>,
        /// The source did not name it: the ledger suspects this release of an excess in the total.
        #[serde(default, skip_serializing_if = "is_default")]
        suspected: bool,
    },
    /// In the whole fabric, where that is not the sum over the servers. Null withdraws it.
    Fabric { total: Option<u64> },
}

/// A suspect report, kept so that `accept` can apply it. A large one goes on in further events.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct SetAside {
    pub source: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub continued: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<ServerName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tenants: Vec<TenantReport>,
}

/// The kinds of difference between the two books, worst first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Encode,
    Decode,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum FindingKind {
    /// A source shows its tenant on a unit that the ledger gives to another.
    Conflict,
    /// A source shows more than the ledger gives.
    Leak,
    /// A tenant gave up a GPU or server on `compute` and kept ports on it.
    Stranded,
    /// A source dropped most of what both books agreed on, so its report was set aside.
    SuspectReport,
    /// A live source sent no new listing for three intervals.
    StaleSource,
    /// The ledger gives more than a source shows.
    Missing,
    /// The same, from a source that shows usage.
    Idle,
}

impl FindingKind {
    pub fn is_alarm(self) -> bool {
        self != Self::Idle
    }

    /// Whether it makes its tenant `leaking`.
    pub fn is_leak(self) -> bool {
        matches!(self, Self::Conflict | Self::Leak | Self::Stranded)
    }
}

/// What a finding is about. At most one finding is open for each.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode, Serialize, Deserialize, JsonSchema,
)]
pub struct Subject {
    pub tenant: Option<TenantName>,
    pub source: Option<Name>,
    pub counter: Option<Measure>,
    pub kind: FindingKind,
}

impl Subject {
    /// That of a finding about a source itself.
    pub fn about(source: &Name, kind: FindingKind) -> Self {
        Self { tenant: None, source: Some(source.clone()), counter: None, kind }
    }
}

/// A revision of a finding. A large one goes on in further events.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct FindingChange {
    pub finding: FindingId,
    pub revision: u32,
    #[serde(flatten)]
    pub subject: Subject,
    pub ledger: Option<u64>,
    pub observed: Option<u64>,
    /// How much of the difference lies on no known server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unplaced: u64,
    /// The servers on which it changed. One that names and counts nothing has left the finding.
    pub holds: Vec<DisputedHold>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct FindingClosure {
    pub finding: FindingId,
    #[serde(flatten)]
    pub subject: Subject,
    pub cause: ClosureCause,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum ClosureCause {
    /// The difference is gone.
    Settled,
    /// It stays closed until its revision would change.
    Dismissed,
    SourceForgotten,
}
