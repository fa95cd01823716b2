//! The one search behind `allocate` and `candidates`: which servers take a shape, best first, and why the
//! others do not.

use foldhash::HashMap;
use gpuledger_schema::{Name, Planes, Policy, Refusal};
use itertools::Itertools;
use smallvec::SmallVec;

use super::cause::{Cause, Tally};
use super::index::BuildId;
use super::plan::{Plan, Shape};
use super::shelf::{Seats, Shelf, each_seat};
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

/// For servers that cannot be granted. They are looked at only to explain a miss.
const LAST: Rank = Rank::MAX;

/// Servers of one shelf and rank.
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
    shape: &'a Shape<'a>,
    planes: Planes,
    /// For the builds met so far. One that could not take the shape even if new and empty has the cause instead.
    plans: HashMap<BuildId, Result<Plan<'a>, Cause>>,
    /// Servers that have room, and that the gate is sure to stop.
    gated: Vec<Batch<'a>>,
    budget: Budget,
    /// Complete once a search has run to its end.
    pub tally: Tally,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        fabric: &'a Fabric,
        asker: Option<TenantIx>,
        shape: &'a Shape<'a>,
        planes: Planes,
    ) -> Self {
        let (plans, gated, tally) = Default::default();
        Self { fabric, asker, shape, planes, plans, gated, budget: Budget::new(), tally }
    }

    pub(super) fn server_count(&self) -> usize {
        self.shape.want.server_count.unwrap_or(1) as usize
    }

    /// The servers to grant, or fewer if there are not enough. Under `sameLabel` they are those of the best
    /// server whose value enough others share.
    pub(super) fn best(&mut self) -> Result<Vec<Fit<'a>>, Refusal> {
        let count = self.server_count();
        let Some(key) = &self.shape.want.same_label else { return self.first(count) };
        let (batches, mut domains) = self.domains(key)?;
        for lead in leads(self.fabric, &batches) {
            let value = lead.server.hardware.stated.facts.labels[key].as_str();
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
        let Some(key) = &self.shape.want.same_label else { return self.first(usize::MAX) };
        let (batches, _) = self.domains(key)?;
        let mut fits = self.fits(leads(self.fabric, &batches), usize::MAX)?;
        let value = |fit: &Fit<'a>| &fit.server.hardware.stated.facts.labels[key];
        let (sizes, before) = (fits.iter().counts_by(value), fits.len());
        fits.retain(|fit| sizes[value(fit)] >= self.server_count());
        self.tally.add(Cause::TooFewWithLabel, (before - fits.len()) as u64);
        Ok(fits)
    }

    /// Goes no further down the ranks than it must.
    fn first(&mut self, most: usize) -> Result<Vec<Fit<'a>>, Refusal> {
        let mut fits = Vec::new();
        for batch in self.ranked() {
            let batch = self.sift(batch)?;
            fits.extend(self.fits(leads(self.fabric, &[batch]), most - fits.len())?);
            if fits.len() == most {
                return Ok(fits);
            }
        }
        let gated = std::mem::take(&mut self.gated);
        fits.extend(self.fits(leads(self.fabric, &gated), most - fits.len())?);
        Ok(fits)
    }

    /// The whole fleet, best first.
    fn ranked(&self) -> Vec<Batch<'a>> {
        let mut batches = Vec::<Batch>::new();
        for shelf in self.fabric.room.shelves() {
            let first = batches.len();
            for &(ref room, seats) in shelf.rooms.iter() {
                let rank = match self.shape.want.policy {
                    _ if Some(room.free) < self.shape.gpus => LAST,
                    Policy::Binpack => room.free.into(),
                    Policy::Spread => (!room.free).into(),
                };
                match batches[first..].iter_mut().find(|batch| batch.rank == rank) {
                    Some(batch) => batch.seats |= seats,
                    None => batches.push(Batch { rank, shelf, seats }),
                }
            }
        }
        batches.sort_by_key(|batch| batch.rank);
        batches
    }

    /// Turns down all that the index alone can, and returns the rest.
    fn sift(&mut self, batch: Batch<'a>) -> Result<Batch<'a>, Refusal> {
        let (shape, shelf) = (self.shape, batch.shelf);
        let with_key = |key| shelf.values_of(key).fold(0, |all, (_, seats)| all | seats);
        let labelled = shape.want.same_label.as_ref().map_or(Seats::MAX, with_key);
        let labelled =
            shape.labels.iter().fold(labelled, |all, label| all & shelf.inventory.labels.with(label));

        let (mut open, mut gated) = (0, 0);
        for &(build, built) in shelf.inventory.builds.iter().filter(|(_, built)| built & batch.seats != 0) {
            self.tally.add(Cause::WrongLabels, (built & batch.seats & !labelled).count_ones());
            let seats = built & batch.seats & labelled;
            if seats == 0 {
                continue;
            }
            let cause = match self.plan(build)? {
                Err(cause) => *cause,
                Ok(plan) => {
                    for (room, in_room) in shelf.rooms.iter().filter(|(_, in_room)| in_room & seats != 0) {
                        match plan.gpus_needed_in(room) {
                            Some(needed) if needed <= room.free.into() => open |= in_room & seats,
                            Some(_) => gated |= in_room & seats,
                            None => {}
                        }
                    }
                    Cause::NotEnough
                }
            };
            self.tally.add(cause, (seats & !open & !gated).count_ones());
        }
        if gated != 0 {
            self.gated.push(Batch { rank: LAST, shelf, seats: gated });
        }
        Ok(Batch { seats: open, ..batch })
    }

    fn plan(&mut self, build: BuildId) -> Result<&Result<Plan<'a>, Cause>, Refusal> {
        if !self.plans.contains_key(&build) {
            let mut plan = Plan::new(self.shape, self.fabric.room.build(build));
            if let Ok(possible) = &plan
                && let Some(cause) = miss(self.attempt(possible, &Holding::default()))?
            {
                plan = Err(cause);
            }
            self.plans.insert(build, plan);
        }
        Ok(&self.plans[&build])
    }

    /// The sifted fleet, whole and by a label's value, without the values that too few servers have.
    fn domains(&mut self, key: &'a Name) -> Result<(Vec<Batch<'a>>, Domains<'a>), Refusal> {
        let mut batches: Vec<_> = self.ranked().into_iter().map(|batch| self.sift(batch)).try_collect()?;
        batches.retain(|batch| batch.seats != 0);
        batches.append(&mut self.gated);
        let values = |Batch { shelf, seats, .. }: Batch<'a>| {
            let values = shelf.values_of(key).map(move |(value, with_it)| (value, with_it & seats));
            values.filter(|&(_, seats)| seats != 0)
        };
        let mut sizes = HashMap::<&str, usize>::default();
        for (value, seats) in batches.iter().copied().flat_map(values) {
            *sizes.entry(value).or_default() += seats.count_ones() as usize;
        }
        let mut domains = Domains::default();
        for batch in &mut batches {
            for (value, seats) in values(*batch) {
                if sizes[value] >= self.server_count() {
                    domains.entry(value).or_default().push(Batch { seats, ..*batch });
                } else {
                    self.tally.add(Cause::TooFewWithLabel, seats.count_ones());
                    batch.seats &= !seats;
                }
            }
        }
        Ok((batches, domains))
    }

    fn fits(&mut self, leads: impl Iterator<Item = Lead<'a>>, most: usize) -> Result<Vec<Fit<'a>>, Refusal> {
        leads.filter_map(|lead| self.examine(lead).transpose()).take(most).collect()
    }

    fn examine(&mut self, Lead { rank, shelf, seat, server }: Lead<'a>) -> Result<Option<Fit<'a>>, Refusal> {
        let plan = shelf.inventory.builds.key_of(seat).and_then(|id| self.plans[id].as_ref().ok());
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

fn leads<'a>(fabric: &'a Fabric, batches: &[Batch<'a>]) -> impl Iterator<Item = Lead<'a>> {
    batches.iter().flat_map(move |&Batch { rank, shelf, seats }| {
        let server = move |seat: usize| &fabric.servers[shelf.servers()[seat].1];
        each_seat(seats).map(move |seat| Lead { rank, shelf, seat, server: server(seat) })
    })
}
