//! The parameters of a read.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::command::fields;
use crate::{
    Code, Epoch, FabricName, FindingKind, Guid, Malformed, Name, Plane, Refusal, Seq, ServerName, TenantName,
    Time, json_string, limits,
};

fields! {
    /// Every parameter of every read. Each route takes some of them and refuses the rest.
    #[derive(Default)]
    Query {}
    optional {
        /// Items on a page: by default 100, at most 10,000.
        limit: Option<usize>,
        /// The `next` of the page before.
        cursor: Option<String>,
        /// Wait until this position is applied.
        min_seq: Option<Seq>,
        /// The epoch in which `minSeq` or `after` was seen.
        epoch: Option<Epoch>,
        /// Show the view as it was at this `seq` or time.
        at: Option<Moment>,
        /// Only events after this position.
        after: Option<Seq>,
        /// Only from this time on.
        from: Option<Time>,
        /// Only before this time.
        to: Option<Time>,
        fabric: Option<FabricName>,
        tenant: Option<TenantName>,
        server: Option<ServerName>,
        /// `key` or `key=value`.
        label: Option<String>,
        /// The `state` of the items.
        state: Option<String>,
        /// Only devices in this condition, whether or not they are held.
        health: Option<Health>,
        kind: Option<FindingKind>,
        plane: Option<Plane>,
        uuid: Option<Name>,
        guid: Option<Guid>,
        group_by: Option<GroupBy>,
        format: Option<Format>,
        /// Which events come first. A stream is always oldest first.
        order: Option<Order>,
    }
}

impl Query {
    pub fn page_size(&self) -> Result<usize, Refusal> {
        match self.limit.unwrap_or(limits::DEFAULT_PAGE_ITEMS) {
            limit @ 1..=limits::PAGE_ITEMS => Ok(limit),
            limit => {
                Err(Code::InvalidQuery
                    .because(format!("limit: {limit} is not from 1 to {}", limits::PAGE_ITEMS)))
            }
        }
    }
}

pub fn bad_cursor() -> Refusal {
    Code::InvalidQuery.because("cursor: give the `next` of the page before, unchanged")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GroupBy {
    Tenant,
    Allocation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Json,
    Csv,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    Oldest,
    Newest,
}

/// A device may be in several of these, but one that is `healthy` is in no other.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Health {
    Healthy,
    Unhealthy,
    Quarantined,
    Absent,
}

/// A point in the ledger's past.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Seq(Seq),
    Time(Time),
}

impl FromStr for Moment {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let moment = text.parse().map(Self::Seq).or_else(|_| text.parse().map(Self::Time));
        moment
            .map_err(|_| Malformed::new(text, "moment", "use a seq, or a time such as 2027-01-02T10:00:00Z"))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Seq(seq) => seq.fmt(formatter),
            Self::Time(time) => time.fmt(formatter),
        }
    }
}
json_string!(Moment, { "type": "string", "description": "A `seq`, or a time in RFC 3339." });
