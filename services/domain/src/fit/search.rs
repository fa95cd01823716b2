//! The one search behind `allocate` and `candidates`: which servers take a shape, best first, and why the
//! others do not.

use foldhash::HashMap;
use gpuledger_schema::{Name, Planes, Policy, Refusal, Want};
use itertools::Itertools;
use smallvec::SmallVec;

use super::cause::{Cause, Tally};
use super::index::BuildId;
use super::plan::{Plan, Shape};
use super::shelf::{Label, Seats, Shelf, each_seat};
use super::solve::{Attempt, Budget};
use crate::state::{DeviceSet, Fabric, Holding, Server, TenantIx};

/// A server on which the shape fits.
pub(super) struct Fit<'a> {
    pub rank: Rank,
    pub server: &'a Server,
    pub holding: Holding,
}

/// A server's place under the policy. Lower is better, and ties go by name.
pub(super) type Rank = u32;

/// For servers that the gate is sure to stop. They are looked at only to explain a miss.
const LAST: Rank = Rank::MAX;

/// Servers of one shelf and rank that the index could not rule out.
#[derive(Clone, Copy)]
struct Batch<'a> {
    rank: Rank,
    shelf: &'a Shelf,
    seats: Seats,
}

/// One server of a batch.
#[derive(Clone, Copy)]
struct Lead<'a> {
    rank: Rank,
    shelf: &'a Shelf,
    seat: usize,
    server: &'a Server,
}

/// The batches of each value of `sameLabel`, best first.
type Domains<'a> = HashMap<&'a str, SmallVec<[Batch<'a>; 2]>>;

pub(super) struct Search<'a> {
    fabric: &'a Fabric,
    asker: Option<TenantIx>,
    want: &'a Want,
    planes: Planes,
    /// Sorted. A build that could not take the shape even if new and empty has the cause instead.
    plans: Vec<(BuildId, Result<Plan<'a>, Cause>)>,
    budget: Budget,
    /// Complete once a search has run to its end.
    pub tally: Tally,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        fabric: &'a Fabric,
        asker: Option<TenantIx>,
        shape: &Shape<'a>,
        planes: Planes,
    ) -> Result<Self, Refusal> {
        let (want, budget, tally) = (shape.want, Budget::new(), Tally::default());
        let mut search = Self { fabric, asker, want, planes, plans: Vec::new(), budget, tally };
        for (id, build) in fabric.room.builds() {
            let mut plan = Plan::new(shape, build);
            if let Ok(possible) = &plan
                && let Some(cause) = miss(search.attempt(possible, &Holding::default()))?
            {
                plan = Err(cause);
            }
            search.plans.push((id, plan));
        }
        Ok(search)
    }

    pub(super) fn server_count(&self) -> usize {
        self.want.server_count.unwrap_or(1) as usize
    }

    /// The servers to grant, or fewer if there are not enough. Under `sameLabel` they are those of the best
    /// server whose value enough others share.
    pub(super) fn best(&mut self) -> Result<Vec<Fit<'a>>, Refusal> {
        let (mut batches, count) = (self.sift(), self.server_count());
        let Some(key) = &self.want.same_label else {
            return self.fits(leads(self.fabric, &batches), count);
        };
        let mut domains = self.domains(key, &mut batches);
        for lead in leads(self.fabric, &batches) {
            let value = lead.server.hardware.facts.labels[key].as_str();
            let Some(domain) = domains.get(value) else { continue };
            let Some(first) = self.examine(lead)? else { continue };
            let later =
                leads(self.fabric, domain).skip_while(|other| other.server.ix != lead.server.ix).skip(1);
            let mut fits = self.fits(later, count - 1)?;
            fits.insert(0, first);
            if fits.len() == count {
                return Ok(fits);
            }
            self.tally.add(Cause::TooFewWithLabel, fits.len() as u64);
            domains.remove(value);
        }
        Ok(Vec::new())
    }

    /// Every server that could be part of a grant.
    pub(super) fn all(&mut self) -> Result<Vec<Fit<'a>>, Refusal> {
        let mut batches = self.sift();
        let Some(key) = &self.want.same_label else {
            return self.fits(leads(self.fabric, &batches), usize::MAX);
        };
        self.domains(key, &mut batches);
        let mut fits = self.fits(leads(self.fabric, &batches), usize::MAX)?;
        let value = |fit: &Fit<'a>| &fit.server.hardware.facts.labels[key];
        let (sizes, before) = (fits.iter().counts_by(value), fits.len());
        fits.retain(|fit| sizes[value(fit)] >= self.server_count());
        self.tally.add(Cause::TooFewWithLabel, (before - fits.len()) as u64);
        Ok(fits)
    }

    /// Turns down all that the index alone can, and returns the rest, best first.
    fn sift(&mut self) -> Vec<Batch<'a>> {
        let (want, tally) = (self.want, &mut self.tally);
        let labels: Vec<Label> = want.labels.clone().into_iter().collect();
        let mut batches = Vec::<Batch>::new();
        for shelf in self.fabric.room.shelves() {
            let with_key = |key| shelf.values_of(key).fold(0, |all, (_, seats)| all | seats);
            let labelled = want.same_label.as_ref().map_or(Seats::MAX, with_key);
            let labelled =
                labels.iter().fold(labelled, |all, label| all & shelf.inventory.labels.with(label));
            let first = batches.len();
            for &(build, built) in shelf.inventory.builds.iter() {
                tally.add(Cause::WrongLabels, (built & !labelled).count_ones());
                let built = built & labelled;
                let plan = match plan_of(&self.plans, build) {
                    Ok(plan) => plan,
                    Err(cause) => {
                        tally.add(*cause, built.count_ones());
                        continue;
                    }
                };
                let mut cramped = built;
                for (room, seats) in shelf.rooms.iter().filter(|(_, seats)| seats & built != 0) {
                    let Some(needed) = plan.gpus_needed_in(room) else { continue };
                    let rank = match want.policy {
                        _ if u64::from(room.free) < needed => LAST,
                        Policy::Binpack => room.free.into(),
                        Policy::Spread => (!room.free).into(),
                    };
                    cramped &= !seats;
                    match batches[first..].iter_mut().find(|batch| batch.rank == rank) {
                        Some(batch) => batch.seats |= seats & built,
                        None => batches.push(Batch { rank, shelf, seats: seats & built }),
                    }
                }
                tally.add(Cause::NotEnough, cramped.count_ones());
            }
        }
        batches.sort_by_key(|batch| batch.rank);
        batches
    }

    /// Divides the batches by a label's value, and strikes out the values that too few servers have.
    fn domains(&mut self, key: &'a Name, batches: &mut [Batch<'a>]) -> Domains<'a> {
        let values = |Batch { shelf, seats, .. }: Batch<'a>| {
            let values = shelf.values_of(key).map(move |(value, with_it)| (value, with_it & seats));
            values.filter(|&(_, seats)| seats != 0)
        };
        let mut sizes = HashMap::<&str, usize>::default();
        for (value, seats) in batches.iter().copied().flat_map(values) {
            *sizes.entry(value).or_default() += seats.count_ones() as usize;
        }
        let mut domains = Domains::default();
        for batch in batches {
            for (value, seats) in values(*batch) {
                if sizes[value] >= self.server_count() {
                    domains.entry(value).or_default().push(Batch { seats, ..*batch });
                } else {
                    self.tally.add(Cause::TooFewWithLabel, seats.count_ones());
                    batch.seats &= !seats;
                }
            }
        }
        domains
    }

    fn fits(&mut self, leads: impl Iterator<Item = Lead<'a>>, most: usize) -> Result<Vec<Fit<'a>>, Refusal> {
        leads.filter_map(|lead| self.examine(lead).transpose()).take(most).collect()
    }

    fn examine(&mut self, Lead { rank, shelf, seat, server }: Lead<'a>) -> Result<Option<Fit<'a>>, Refusal> {
        let plan = shelf.inventory.builds.key_of(seat).and_then(|&id| plan_of(&self.plans, id).as_ref().ok());
        let verdict = self.judge(plan.expect("only servers with a plan pass the sift"), server)?;
        let verdict = verdict.inspect_err(|&cause| self.tally.add(cause, 1_u64));
        Ok(verdict.ok().map(|holding| Fit { rank, server, holding }))
    }

    /// What to grant on a server, or the cause to turn it down.
    fn judge(&self, plan: &Plan, server: &Server) -> Result<Result<Holding, Cause>, Refusal> {
        let (held, gate) = (server.others(None), self.fabric.gate(server, self.asker, &DeviceSet::EMPTY));
        let ungated = self.attempt(plan, &held);
        if let Some(cause) = Cause::at_gate(&gate, None) {
            return Ok(Err(miss(ungated)?.unwrap_or(cause)));
        }
        let mut closed = gate.closed();
        if let Some(holding) = (Attempt { closed: &closed, ..ungated }).solve()? {
            return Ok(Ok(holding));
        }
        // The gate is opened a cause at a time, so that the one to blame is the last that stood in the way.
        for cause in Cause::OF_GATE {
            let lifted = closed.iter().filter(|&device| Cause::at_gate(&gate, Some(device)) == Some(cause));
            let lifted: DeviceSet = lifted.collect();
            closed -= &lifted;
            if !lifted.is_empty() && (Attempt { closed: &closed, ..ungated }).solve()?.is_some() {
                return Ok(Err(cause));
            }
        }
        shortfall(ungated).map(Err)
    }

    /// With the gate open.
    fn attempt<'b>(&'b self, plan: &'b Plan, held: &'b Holding) -> Attempt<'b> {
        static NONE: DeviceSet = DeviceSet::EMPTY;
        Attempt { plan, planes: self.planes, budget: &self.budget, held, closed: &NONE, topology: true }
    }
}

/// Why an attempt fails, if it does.
fn miss(attempt: Attempt) -> Result<Option<Cause>, Refusal> {
    attempt.solve()?.is_none().then(|| shortfall(attempt)).transpose()
}

/// Why an attempt failed.
fn shortfall(attempt: Attempt) -> Result<Cause, Refusal> {
    let want = attempt.plan.want;
    let placed = want.within.is_some() || want.contiguous;
    let has_enough = placed && Attempt { topology: false, ..attempt }.solve()?.is_some();
    Ok(if has_enough { Cause::Topology } else { Cause::NotEnough })
}

fn plan_of<T>(plans: &[(BuildId, T)], build: BuildId) -> &T {
    &plans[plans.partition_point(|&(id, _)| id < build)].1
}

fn leads<'a>(fabric: &'a Fabric, batches: &[Batch<'a>]) -> impl Iterator<Item = Lead<'a>> {
    batches.iter().flat_map(move |&Batch { rank, shelf, seats }| {
        let server = move |seat: usize| &fabric.servers[shelf.servers()[seat].1];
        each_seat(seats).map(move |seat| Lead { rank, shelf, seat, server: server(seat) })
    })
}
