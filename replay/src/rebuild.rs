//! Replays of the whole log, which trust nothing that derives from it.

use std::ops::ControlFlow;

use gpuledger_domain::{Reader, State};
use gpuledger_engine::each_record;
use gpuledger_schema::*;
use gpuledger_store::{Hash, Head, Record, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::past::{refuse_future, shown_at};

/// Progress is told after so many records.
const STRIDE: u64 = 1024;

/// How far a long job is, in events.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub done: Seq,
    pub total: Seq,
}

/// One line of what a running ledger says about a long job. The last is not `Progress`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Update<T> {
    Progress(Progress),
    Done(T),
    Refused(Refusal),
}

/// A place in the log, with the hash that vouches for all up to there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub record: u64,
    pub seq: Seq,
    pub at: Time,
    pub hash: String,
}

impl From<Head> for Mark {
    fn from(head: Head) -> Self {
        Self { record: head.number, seq: head.seq, at: head.time, hash: head.hash.to_string() }
    }
}

/// A log that is whole, and whose replay gives the views that are stored.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Verified {
    pub ledger: LedgerId,
    pub epoch: Epoch,
    /// The last record.
    #[serde(flatten)]
    pub head: Mark,
    /// The record that has the hash which was asked about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contains: Option<Mark>,
    /// How many snapshots the replay agreed with.
    pub snapshots: u64,
    pub warnings: Vec<String>,
}

/// Checks every record and link, and that a replay passes through each snapshot and through `live`, a state
/// that the running ledger had.
pub fn verify(
    store: &Store,
    mut live: Option<State>,
    noted: Option<Hash>,
    progress: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<Verified, Error> {
    let (head, live_seq) = (store.head(), live.as_ref().map(State::seq));
    let (stored, mut state) = (store.snapshots().numbers(), State::default());
    let (mut contains, mut snapshots, mut warnings) = (None, 0, Vec::new());
    walk(store, head, progress, |record| {
        let Head { number, seq, hash, .. } = record.head();
        state.apply_all(record.time(), record.entries());
        if noted == Some(hash) {
            contains = Some(record.head().into());
        }
        live.take_if(|live| live.seq() == seq && *live == state);
        if stored.binary_search(&number).is_ok() {
            match store.snapshots().load::<State>(number, State::SNAPSHOT_VERSION) {
                Ok((_, snapshot)) if snapshot == state => snapshots += 1,
                Ok(_) => {
                    return Err(Error::Diverged { number, seq, what: "the snapshot that was taken there" });
                }
                Err(flaw) => {
                    warnings.push(format!(
                        "the snapshot of record {number} is of no use, and is rebuilt when needed: {flaw}"
                    ));
                    store.snapshots().discard(number);
                }
            }
        }
        Ok(())
    })?;
    if let Some(seq) = live.and(live_seq) {
        return Err(Error::Diverged {
            number: store.number_of_seq(seq)?,
            seq,
            what: "the views that are served",
        });
    }
    if let Some(hash) = noted.filter(|_| contains.is_none()) {
        return Err(Error::UnknownHash(hash));
    }
    Ok(Verified {
        ledger: state.ledger(),
        epoch: state.epoch(),
        head: head.into(),
        contains,
        snapshots,
        warnings,
    })
}

/// Every view of every fabric.
#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rebuilt {
    pub seq: Seq,
    pub epoch: Epoch,
    pub at: Time,
    pub fabrics: Vec<FabricViews>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FabricViews {
    pub fabric: FabricView,
    pub tenants: Vec<TenantView>,
    pub servers: Vec<ServerView>,
    pub devices: Vec<DeviceView>,
    pub ports: Vec<PortView>,
    pub allocations: Vec<AllocationView>,
    pub findings: Vec<FindingView>,
    pub sources: Vec<SourceView>,
}

/// The views at a moment, by default the last, from the log alone.
pub fn rebuild(
    store: &Store,
    at: Option<Moment>,
    progress: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<Rebuilt, Error> {
    let head = store.head();
    let at = at.unwrap_or(Moment::Seq(head.seq));
    refuse_future(at, head.seq)?;
    let (last, seq) = match at {
        Moment::Seq(seq) => (store.number_of_seq(seq + 1)?, seq),
        Moment::Time(time) => (store.number_at_time(time)?, Seq::MAX),
    };
    let mut state = State::default();
    walk(store, store.head_at(last)?, progress, |record| {
        state.apply_all(record.time(), record.entries_until(seq));
        Ok(())
    })?;
    Ok(Rebuilt::of(&state, shown_at(at, &state, Time::now().max(head.time)))?)
}

impl Rebuilt {
    pub fn of(state: &State, at: Time) -> Result<Self, Refusal> {
        let everything = Caller::LEDGER;
        let views = |fabric: FabricView| {
            let reader: Reader = state.read(at, &everything, &fabric.name)?;
            Ok(FabricViews {
                fabric,
                tenants: Page::all(Query::new(), |query| reader.tenants(query))?,
                servers: Page::all(Query::new(), |query| reader.servers(query))?,
                devices: Page::all(Query::new(), |query| reader.devices(query))?,
                ports: Page::all(Query::new(), |query| reader.ports(query))?,
                allocations: Page::all(Query::new(), |query| reader.allocations(query))?,
                findings: Page::all(Query::new(), |query| reader.findings(query))?,
                sources: Page::all(Query::new(), |query| reader.sources(query))?,
            })
        };
        let fabrics =
            Page::all(Query::new(), |query| state.fabrics(at, &everything, query))?.into_iter().map(views);
        Ok(Self {
            seq: state.seq(),
            epoch: state.epoch(),
            at,
            fabrics: fabrics.collect::<Result<_, Refusal>>()?,
        })
    }
}

/// Visits each record from the first to `last`, checked against its hash and the one before.
fn walk(
    store: &Store,
    last: Head,
    mut progress: impl FnMut(Progress) -> ControlFlow<()>,
    mut visit: impl FnMut(&Record) -> Result<(), Error>,
) -> Result<(), Error> {
    let (mut head, mut outcome) = (Head::default(), Ok(()));
    while head.number < last.number && outcome.is_ok() {
        if progress(Progress { done: head.seq, total: last.seq }).is_break() {
            return Err(Error::CalledOff);
        }
        let read = each_record(store, head, last.number.min(head.number + STRIDE), |record| {
            head = record.head();
            if outcome.is_ok() {
                outcome = visit(record);
            }
        });
        outcome = outcome.and(read.map_err(Error::from));
    }
    outcome
}
