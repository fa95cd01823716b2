//! Which devices of one server fill a plan.
//!
//! Distinct devices for the demands are a matching. Only one thing lies outside it: a GPU that is taken whole
//! has nothing left to give in amounts, of its own or of its pieces. When a matching trips over that, the search
//! branches on one of its GPUs, which is either taken whole or not. So it is complete, and nearly always over
//! after one step.

use std::cell::Cell;
use std::cmp::Reverse;

use gpuledger_schema::{Code, DeviceIndex, Name, Planes, Policy, Refusal};
use itertools::Itertools;
use smallvec::{SmallVec, smallvec};

use super::build::Part;
use super::matching::{self, Claim, Matching};
use super::plan::{Demand, Loose, Plan};
use crate::state::{DeviceSet, Holding};

/// Bounds the branching of one request. The first few steps on a server are free, so that the size of the
/// fleet alone never uses it up.
pub(super) struct Budget(Cell<usize>);

impl Budget {
    /// In devices looked at.
    const TOTAL: usize = 500_000;
    const FREE_STEPS: usize = 16;

    pub(super) fn new() -> Self {
        Self(Cell::new(Self::TOTAL))
    }

    fn spend(&self, devices: usize) -> Result<(), Refusal> {
        let left = self.0.get().checked_sub(devices).ok_or_else(|| {
            Code::TooComplex.because(
                "the search for this shape ran past its budget of steps; ask for the whole GPUs in one command, \
                 and for amounts of the other GPUs in a second",
            )
        })?;
        self.0.set(left);
        Ok(())
    }
}

/// One try at a server.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub plan: &'a Plan<'a>,
    pub planes: Planes,
    pub budget: &'a Budget,
    /// What everybody holds there.
    pub held: &'a Holding,
    /// What the gate stops.
    pub closed: &'a DeviceSet,
    /// Whether `within` and `contiguous` apply.
    pub topology: bool,
}

/// A part of the search: the whole GPUs are all of `taken`, and the rest of them are among `allowed`.
struct Branch {
    taken: DeviceSet,
    allowed: DeviceSet,
}

/// The devices that can serve a demand as the server stands, best first.
type Able = SmallVec<[DeviceIndex; 16]>;

impl Attempt<'_> {
    pub(super) fn solve(self) -> Result<Option<Holding>, Refusal> {
        let (plan, build) = (self.plan, self.plan.build);
        let has_own = plan.own.iter().all(|(resource, &amount)| self.left(None, resource) >= amount);
        let open = &build.devices - &build.with_pieces(&(self.held.gpus() | self.closed));
        let vacant = (&open & &build.gpus) - &build.gpus_touched_by(&self.held.drawn_on());
        if self.held.is_dedicated() || !has_own || vacant.len() < plan.whole_gpus {
            return Ok(None);
        }
        let able: SmallVec<[Able; 2]> =
            plan.demands.iter().map(|demand| self.able(demand, &open, &vacant)).collect();
        let in_gpus = build.with_pieces(&build.gpus);
        let mut steps = 0;
        for scope in self.scopes(&vacant) {
            // Loose amounts may come from outside the scope, but not from a GPU there.
            let givers = &open - &(&in_gpus - scope);
            let found = Scope { attempt: self, devices: scope, able: &able, givers }.search(&mut steps)?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn left(&self, part: Option<&Part>, resource: &Name) -> u64 {
        let offered = part.map_or(&self.plan.build.layout.resources, |part| &part.resources).get(resource);
        let held = self.held.amount(&(part.map(|part| part.index), resource.clone()));
        offered.map_or(0, |offered| offered.saturating_sub(held))
    }

    /// Lower is better: `binpack` takes what has least left, `spread` what has most.
    fn rank(&self, left: u64) -> u64 {
        if self.plan.want.policy == Policy::Binpack { left } else { !left }
    }

    /// An amount goes to a device that is drawn on already, unless it is to be spread.
    fn rank_giver(&self, part: &Part, resource: &Name, drawn_on: &DeviceSet) -> (u64, u64) {
        (self.rank((!drawn_on.contains(part.index)).into()), self.rank(self.left(Some(part), resource)))
    }

    fn able(&self, demand: &Demand, open: &DeviceSet, vacant: &DeviceSet) -> Able {
        let build = self.plan.build;
        let Some(amounts) = demand.amounts else {
            return build.parts(&(&demand.from & vacant)).map(|part| part.index).collect();
        };
        let (from, drawn_on) = (&demand.from & open, self.held.drawn_on());
        let has_all =
            |part: &&Part| amounts.iter().all(|(name, &amount)| self.left(Some(part), name) >= amount);
        let rank = |part: &&Part| amounts.keys().next().map(|name| self.rank_giver(part, name, &drawn_on));
        build.parts(&from).filter(has_all).sorted_by_cached_key(rank).map(|part| part.index).collect()
    }

    /// The sets of devices in one of which all demands must be met, best first.
    fn scopes(&self, vacant: &DeviceSet) -> SmallVec<[&DeviceSet; 4]> {
        let build = self.plan.build;
        let Some(kind) = self.plan.want.within.as_ref().filter(|_| self.topology) else {
            return smallvec![&build.devices];
        };
        let of_kind = build.subtrees.iter().filter(|(other, _)| other == kind);
        let mut scopes: SmallVec<[&DeviceSet; 4]> = of_kind.map(|(_, below)| below).collect();
        scopes.sort_by_key(|&below| self.rank((below & vacant).len()));
        scopes
    }
}

/// The search within one scope.
struct Scope<'a> {
    attempt: Attempt<'a>,
    devices: &'a DeviceSet,
    /// For each demand.
    able: &'a [Able],
    /// The devices that may give loose amounts.
    givers: DeviceSet,
}

impl Scope<'_> {
    fn search(&self, steps: &mut usize) -> Result<Option<Holding>, Refusal> {
        let Attempt { plan, budget, topology, .. } = self.attempt;
        let demands = || plan.demands.iter().zip(self.able);
        if demands().any(|(demand, able)| self.in_scope(able).len() < demand.count) {
            return Ok(None);
        }
        let whole = demands().filter(|(demand, _)| demand.amounts.is_none());
        let allowed = whole.fold(DeviceSet::EMPTY, |all, (_, able)| all | &self.in_scope(able));
        let mut branches: SmallVec<[Branch; 4]> =
            match topology && plan.want.contiguous && plan.whole_gpus > 1 {
                true => self.ranges(&allowed).rev().collect(),
                false => smallvec![Branch { taken: DeviceSet::EMPTY, allowed }],
            };

        while let Some(branch) = branches.pop() {
            *steps += 1;
            if *steps > Budget::FREE_STEPS {
                budget.spend(plan.build.layout.parts.len() * (plan.demands.len() + plan.loose.len()))?;
            }
            let Some(matching) = self.relax(&branch) else { continue };
            let whole = plan.demands.iter().zip(&matching).filter(|(demand, _)| demand.amounts.is_none());
            let whole = whole.fold(DeviceSet::EMPTY, |all, (_, gpus)| all | gpus);
            if let Some(holding) = self.complete(&matching, &whole) {
                return Ok(Some(holding));
            }
            let Branch { taken, allowed } = branch;
            let Some(gpu) = plan.build.parts(&(whole - &taken)).next().map(|gpu| gpu.index) else { continue };
            let gpu = DeviceSet::from_iter([gpu]);
            let with_it = &taken | &gpu;
            let rest = if with_it.len() == plan.whole_gpus { with_it.clone() } else { allowed.clone() };
            branches.extend([
                Branch { taken, allowed: allowed - &gpu },
                Branch { taken: with_it, allowed: rest },
            ]);
        }
        Ok(None)
    }

    fn in_scope(&self, able: &Able) -> DeviceSet {
        able.iter().copied().collect::<DeviceSet>() & self.devices
    }

    /// Each run of consecutive slots that is as long as the request, lowest first.
    fn ranges(&self, gpus: &DeviceSet) -> impl DoubleEndedIterator<Item = Branch> {
        let (plan, length) = (self.attempt.plan, self.attempt.plan.whole_gpus as usize);
        let slots = plan.build.parts(gpus).filter_map(|gpu| Some((usize::from(gpu.slot?), gpu.index)));
        let slots = slots.collect_vec();
        let runs = slots.windows(length).filter(|run| run[length - 1].0 - run[0].0 == length - 1);
        let runs = runs.map(|run| run.iter().map(|&(_, gpu)| gpu).collect::<DeviceSet>());
        runs.map(|run| Branch { taken: run.clone(), allowed: run }).collect_vec().into_iter()
    }

    /// A matching that overlooks what the whole GPUs outside `taken` use up. Without one the branch is dead.
    fn relax(&self, branch: &Branch) -> Option<Matching> {
        let plan = self.attempt.plan;
        let gone = plan.build.with_pieces(&branch.taken);
        let mut claims = SmallVec::<[Claim; 2]>::new();
        for (demand, able) in plan.demands.iter().zip(self.able) {
            let from = match demand.amounts {
                None => self.in_scope(able) & &branch.allowed,
                Some(_) => {
                    let from = self.in_scope(able) - &gone;
                    (self.most(branch, &from, |_| 1) >= demand.count.into()).then_some(from)?
                }
            };
            claims.push(Claim { count: demand.count, from, preference: able });
        }
        let suffices = |loose: &Loose| self.supply(branch, loose, &gone) >= self.need(loose);
        plan.loose.iter().all(suffices).then(|| matching::assign(&claims))?
    }

    fn supply(&self, branch: &Branch, loose: &Loose, gone: &DeviceSet) -> u128 {
        let left = |part: Option<&Part>| self.attempt.left(part, loose.resource);
        let of_server = if loose.from_server { left(None) } else { 0 };
        u128::from(of_server)
            + self.most(branch, &((&loose.from & &self.givers) - gone), |part| left(Some(part)))
    }

    /// A loose amount, with what the rest of the plan draws from the same stock, wherever that lands.
    fn need(&self, loose: &Loose) -> u128 {
        let plan = self.attempt.plan;
        let drawn = |demand: &Demand| {
            Some(u128::from(*demand.amounts?.get(loose.resource)?) * u128::from(demand.count))
        };
        let own = plan.own.get(loose.resource).filter(|_| loose.from_server).copied().unwrap_or(0);
        u128::from(loose.amount + own) + plan.demands.iter().filter_map(drawn).sum::<u128>()
    }

    /// The most that these devices can be worth once the branch's remaining whole GPUs are gone.
    fn most(&self, branch: &Branch, devices: &DeviceSet, worth: impl Fn(&Part) -> u64) -> u128 {
        let plan = self.attempt.plan;
        let total: u128 = plan.build.parts(devices).map(|part| u128::from(worth(part))).sum();
        let (undecided, to_take) = (&branch.allowed - &branch.taken, plan.whole_gpus - branch.taken.len());
        if to_take == 0 {
            return total;
        }
        let at_stake = plan.build.parts(devices).filter_map(|part| {
            Some((part.gpu.filter(|&gpu| undecided.contains(gpu))?, u128::from(worth(part))))
        });
        let costs = at_stake.into_grouping_map().sum();
        let costless = undecided.len() - costs.len() as u64;
        total - costs.into_values().k_smallest(to_take.saturating_sub(costless) as usize).sum::<u128>()
    }

    /// The holds for a matching, unless its whole GPUs use up what the rest needs.
    fn complete(&self, matching: &Matching, whole: &DeviceSet) -> Option<Holding> {
        let Attempt { plan, planes, .. } = self.attempt;
        let gone = plan.build.with_pieces(whole);
        let mut holding = Holding::of_units(whole, planes);
        plan.own.iter().for_each(|(name, &amount)| holding.add_amount((None, name.clone()), amount));
        for (demand, devices) in plan.demands.iter().zip(matching) {
            let Some(amounts) = demand.amounts else { continue };
            if devices.overlaps(&gone) {
                return None;
            }
            for (device, (name, &amount)) in devices.iter().cartesian_product(amounts) {
                holding.add_amount((Some(device), name.clone()), amount);
            }
        }
        for loose in &plan.loose {
            self.draw(loose, &gone, &mut holding)?;
        }
        Some(holding)
    }

    /// Takes a loose amount from one giver if any has it all, the server before a device; else from the fewest.
    fn draw(&self, loose: &Loose, gone: &DeviceSet, holding: &mut Holding) -> Option<()> {
        let (attempt, resource) = (&self.attempt, loose.resource);
        let devices = (&loose.from & &self.givers) - gone;
        let givers =
            loose.from_server.then_some(None).into_iter().chain(attempt.plan.build.parts(&devices).map(Some));
        let stock = |giver: Option<&Part>| (giver.map(|part| part.index), resource.clone());
        let givers =
            givers.map(|giver| (giver, attempt.left(giver, resource) - holding.amount(&stock(giver))));
        let drawn_on = attempt.held.drawn_on() | &holding.drawn_on();
        let givers = givers.sorted_by_cached_key(|&(giver, left)| {
            let rank = giver.map(|part| {
                (!self.devices.contains(part.index), attempt.rank_giver(part, resource, &drawn_on))
            });
            (Reverse(left.min(loose.amount)), rank)
        });
        let mut lacking = loose.amount;
        for (giver, left) in givers {
            holding.add_amount(stock(giver), left.min(lacking));
            lacking = lacking.saturating_sub(left);
        }
        (lacking == 0).then_some(())
    }
}
