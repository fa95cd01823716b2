//! An outside system, and when it last spoke of what.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use gpuledger_schema::{Measure, Mode, Name, ReportHeader, ServerName, Shows, TenantReport, Time};

use super::ServerIx;
use crate::collections::{Map, Set};

/// How many intervals of silence make a source stale.
const PATIENCE: i64 = 3;

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Source {
    pub name: Name,
    /// Those of its latest report.
    pub manner: Option<(Shows, Mode)>,
    /// Present while it is live.
    pub interval_seconds: Option<u32>,
    pub observed_at: Time,
    pub received_at: Time,
    pub listed: Coverage,
    pub seen: BTreeMap<Measure, Coverage>,
    pub set_aside: Option<KeptReport>,
}

/// A suspect report, waiting for an operator's word.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct KeptReport {
    pub header: Option<(Time, ReportHeader)>,
    pub covers: Vec<ServerName>,
    pub tenants: Vec<TenantReport>,
}

/// When a source last spoke of each server. Speaking of the same servers again changes a single time.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Coverage {
    pub everywhere: Option<Time>,
    /// The servers of its latest list, and that list's time.
    pub recent: Set<ServerIx>,
    pub recent_at: Option<Time>,
    /// Those that have left the list.
    pub earlier: Map<ServerIx, Time>,
    /// The latest of all these times.
    pub latest: Option<Time>,
}

impl Coverage {
    pub(crate) fn of(&self, server: ServerIx) -> Option<Time> {
        let listed =
            if self.recent.contains(&server) { self.recent_at } else { self.earlier.get(&server).copied() };
        listed.max(self.everywhere)
    }
}

impl Source {
    pub(crate) fn new(name: Name, at: Time) -> Self {
        Self {
            name,
            manner: None,
            interval_seconds: None,
            observed_at: Time::default(),
            received_at: at,
            listed: Coverage::default(),
            seen: BTreeMap::new(),
            set_aside: None,
        }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.interval_seconds.is_some()
    }

    pub(crate) fn shows(&self) -> Shows {
        self.manner.map_or_else(Shows::default, |(shows, _)| shows)
    }

    /// When silence since this moment makes it stale; never, if it is not live.
    pub(crate) fn patience_ends(&self, since: Time) -> Option<Time> {
        self.interval_seconds.map(|interval| since.plus_seconds(PATIENCE * i64::from(interval)))
    }

    pub(crate) fn is_stale(&self, now: Time) -> bool {
        self.patience_ends(self.received_at).is_some_and(|end| end <= now)
    }

    pub(crate) fn observed(&self, measure: &Measure, server: ServerIx) -> Option<Time> {
        self.seen.get(measure)?.of(server)
    }
}
