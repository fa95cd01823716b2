//! Replays of the whole log, which trust nothing that derives from it.

use std::ops::ControlFlow;

use gpuledger_domain::{Reader, Replay, State};
use gpuledger_engine::each_passage;
use gpuledger_schema::*;
use gpuledger_store::{Hash, Head, Passage, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::past::{refuse_future, shown_at};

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
    let stored = store.snapshots().numbers();
    let has_snapshot = |number| stored.binary_search(&number).is_ok();
    let is_stop =
        |head: &Head| noted == Some(head.hash) || live_seq == Some(head.seq) || has_snapshot(head.number);
    let (mut contains, mut snapshots, mut warnings) = (None, 0, Vec::new());
    let (_, state) = walk(store, head.number, head.seq, progress, is_stop, |head, state| {
        let Head { number, seq, hash, .. } = head;
        if noted == Some(hash) {
            contains = Some(head.into());
        }
        live.take_if(|live| live.seq() == seq && live == state);
        if has_snapshot(number) {
            match store.snapshots().load::<State>(number, State::SNAPSHOT_VERSION) {
                Ok((_, snapshot)) if snapshot == *state => snapshots += 1,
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
    // The moment may lie inside the last record, which is therefore read in full.
    let before = last.saturating_sub(1);
    let (head_before, mut state) =
        walk(store, before, store.head_at(last)?.seq, progress, |_| false, |_, _| Ok(()))?;
    for record in store.after(head_before).until(last) {
        let record = record?;
        state.apply_all(record.time(), record.entries_until(seq));
    }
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

/// Replays the log from its start to record number `last`, and shows the state at each stop.
fn walk(
    store: &Store,
    last: u64,
    total: Seq,
    mut progress: impl FnMut(Progress) -> ControlFlow<()>,
    is_stop: impl Fn(&Head) -> bool + Sync,
    mut visit: impl FnMut(Head, &State) -> Result<(), Error>,
) -> Result<(Head, State), Error> {
    let (mut reached, mut replay) = (Head::default(), Replay::default());
    each_passage(
        store,
        Head::default(),
        last,
        |passage| is_stop(&passage.head),
        |Passage { head, steps, .. }| {
            replay.apply(steps);
            reached = *head;
            if progress(Progress { done: head.seq, total }).is_break() {
                return Err(Error::CalledOff);
            }
            if is_stop(head) { visit(*head, &replay.state()) } else { Ok(()) }
        },
    )?;
    Ok((reached, replay.state()))
}
