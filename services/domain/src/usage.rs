//! GPU time. Each tenant has running meters, so the usage of a period is the difference of two readings.

use std::collections::BTreeMap;

use bincode::{Decode, Encode};
use gpuledger_schema::{
    AllocationId, DeviceIndex, FabricName, FindingKind, Name, Refusal, TenantId, TenantName, Time,
};
use itertools::Itertools;
use smallvec::SmallVec;

use crate::state::{DeviceSet, Fabric, Hardware, Holding, Server, ServerIx, Tenant};
use crate::{Reader, State};

/// One GPU, in the integers in which fractions are summed. Every count up to 16 divides it, so halves, thirds
/// and sevenths add up exactly.
pub(crate) const WHOLE: u64 = 720_720_000_000;

/// GPU time, summed in integers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Usage {
    pub held: u128,
    /// The part of `held` in which the GPU was unhealthy or absent.
    pub unhealthy: u128,
    /// Under an open `leak`, `conflict` or `stranded` finding.
    pub leaked: u128,
    /// Under an open `missing` or `idle` finding.
    pub unused: u128,
}

impl Usage {
    /// One of its sums in GPU-hours.
    pub fn hours(sum: u128) -> f64 {
        const GPU_HOUR: u128 = WHOLE as u128 * 3600 * Time::SECOND as u128;
        (sum / GPU_HOUR) as f64 + (sum % GPU_HOUR) as f64 / GPU_HOUR as f64
    }

    fn zip(self, other: Self, operation: fn(u128, u128) -> u128) -> Self {
        Self {
            held: operation(self.held, other.held),
            unhealthy: operation(self.unhealthy, other.unhealthy),
            leaked: operation(self.leaked, other.leaked),
            unused: operation(self.unused, other.unused),
        }
    }
}

impl std::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u128::saturating_add)
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl std::ops::Sub for Usage {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        self.zip(earlier, u128::saturating_sub)
    }
}

/// How many GPUs are running up each sum of a [`Usage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Rate {
    pub held: u64,
    pub unhealthy: u64,
    pub leaked: u64,
    pub unused: u64,
}

impl Rate {
    fn over(self, from: Time, to: Time) -> Usage {
        let during = |rate: u64| u128::from(rate) * u128::from(to.micros_since(from));
        let Self { held, unhealthy, leaked, unused } = self;
        Usage {
            held: during(held),
            unhealthy: during(unhealthy),
            leaked: during(leaked),
            unused: during(unused),
        }
    }
}

/// What a holding costs, for each model: a GPU once, however many of its units are held, and a share by its
/// largest fraction.
pub(crate) fn rates<'a>(
    hardware: &'a Hardware,
    holding: &'a Holding,
) -> impl Iterator<Item = (&'a Option<Name>, Rate)> {
    let by_model = hardware.models.iter().map(move |(model, gpus)| {
        let faulty = hardware.faulty() & gpus;
        let unhealthy = if faulty.is_empty() { 0 } else { weigh(hardware, holding, &faulty) };
        (model, Rate { held: weigh(hardware, holding, gpus), unhealthy, ..Rate::default() })
    });
    by_model.filter(|(_, rate)| rate.held > 0)
}

#[inline]
fn weigh(hardware: &Hardware, holding: &Holding, gpus: &DeviceSet) -> u64 {
    let whole = holding.gpus() & gpus;
    let shares = if holding.amounts.is_empty() { 0 } else { weigh_shares(hardware, holding, gpus - &whole) };
    whole.len() * WHOLE + shares
}

#[inline(never)]
fn weigh_shares(hardware: &Hardware, holding: &Holding, gpus: DeviceSet) -> u64 {
    (gpus & &holding.shares(hardware)).iter().map(|gpu| largest_fraction(hardware, holding, gpu)).sum()
}

/// What a holding counts against a quota.
pub(crate) fn weight(hardware: &Hardware, holding: &Holding) -> u64 {
    rates(hardware, holding).map(|(_, rate)| rate.held).sum()
}

fn largest_fraction(hardware: &Hardware, holding: &Holding, gpu: DeviceIndex) -> u64 {
    let of_gpu = |device: Option<DeviceIndex>| device.and_then(|device| hardware.gpu_of(device)) == Some(gpu);
    let held = holding.amounts.iter().filter(|((device, _), _)| of_gpu(*device));
    let held = held.map(|((_, resource), &amount)| (resource, u128::from(amount))).into_grouping_map().sum();
    let parts = hardware.with_parts(DeviceSet::from_iter([gpu]));
    let fractions = held.into_iter().map(|(resource, amount)| {
        let offered: u128 = parts.iter().map(|part| u128::from(hardware.offered(Some(part), resource))).sum();
        // Inventory may have shrunk below what is held.
        (amount * u128::from(WHOLE) / offered.max(amount)) as u64
    });
    fractions.max().unwrap_or(0)
}

/// A tenant's meters, one for each model.
#[derive(Clone, Default, PartialEq, Encode, Decode)]
pub(crate) struct Meters {
    running: SmallVec<[Meter; 1]>,
    /// The last readings of earlier tenants of the same name.
    closed: Vec<(Option<TenantId>, Option<Name>, Usage)>,
}

#[derive(Clone, PartialEq, Encode, Decode)]
struct Meter {
    model: Option<Name>,
    rate: Rate,
    since: Time,
    /// The usage up to `since`.
    before: Usage,
}

impl Meter {
    fn read(&self, at: Time) -> Usage {
        self.before + self.rate.over(self.since, at)
    }

    fn rate_from(&mut self, at: Time) -> &mut Rate {
        if at != self.since {
            (self.before, self.since) = (self.read(at), at);
        }
        &mut self.rate
    }
}

impl Meters {
    /// The rate of one model, to be changed with effect from `at`.
    pub(crate) fn rate_from(&mut self, at: Time, model: &Option<Name>) -> &mut Rate {
        let index = self.running.iter().position(|meter| meter.model == *model).unwrap_or_else(|| {
            self.running.push(Meter {
                model: model.clone(),
                rate: Rate::default(),
                since: at,
                before: Usage::default(),
            });
            self.running.len() - 1
        });
        self.running[index].rate_from(at)
    }

    /// What counts against the quota, and how much of that is unhealthy.
    pub(crate) fn held(&self) -> (u64, u64) {
        self.running.iter().fold((0, 0), |(held, unhealthy), meter| {
            (held + meter.rate.held, unhealthy + meter.rate.unhealthy)
        })
    }

    /// Puts the readings aside under their tenant's id, so that a new tenant of the name starts from zero.
    pub(crate) fn close(&mut self, at: Time, tenant: Option<TenantId>) {
        for meter in &mut self.running {
            meter.rate_from(at);
            self.closed.push((tenant, meter.model.clone(), std::mem::take(&mut meter.before)));
        }
    }

    /// Sets the rates that follow from open findings.
    pub(crate) fn dispute(&mut self, at: Time, disputed: &BTreeMap<Option<Name>, Rate>) {
        for meter in &mut self.running {
            let rate = meter.rate_from(at);
            (rate.leaked, rate.unused) = (0, 0);
        }
        for (model, disputed) in disputed {
            let rate = self.rate_from(at, model);
            (rate.leaked, rate.unused) = (disputed.leaked, disputed.unused);
        }
    }
}

impl Fabric {
    /// The GPUs under a tenant's open findings, by model. One that several findings name counts once.
    pub(crate) fn disputed(&self, tenant: &Tenant) -> BTreeMap<Option<Name>, Rate> {
        let mut rates = BTreeMap::<_, Rate>::new();
        for leaks in [true, false] {
            let mut add = |model: &Option<Name>, gpus: u64| {
                if gpus > 0 {
                    let rate = rates.entry(model.clone()).or_default();
                    let rate = if leaks { &mut rate.leaked } else { &mut rate.unused };
                    *rate = rate.saturating_add(gpus.saturating_mul(WHOLE));
                }
            };
            let (servers, mut unplaced) = self.disputed_gpus(tenant, |kind| kind.is_leak() == leaks);
            for (server, (named, count)) in servers {
                let models = &self.servers[server].hardware.models;
                models.iter().for_each(|(model, gpus)| add(model, (gpus & &named).len()));
                add(models.first().map_or(&None, |(model, _)| model), count.saturating_sub(named.len()));
                unplaced = unplaced.saturating_sub(count.max(named.len()));
            }
            add(&None, unplaced);
        }
        rates
    }

    /// For each server the named GPUs and the largest count, and the size of the largest finding.
    fn disputed_gpus(
        &self,
        tenant: &Tenant,
        wanted: impl Fn(FindingKind) -> bool,
    ) -> (BTreeMap<ServerIx, (DeviceSet, u64)>, u64) {
        let (mut servers, mut largest) = (BTreeMap::<_, (DeviceSet, u64)>::new(), 0);
        for (subject, finding) in self.findings_of(&tenant.name) {
            let of_gpus = subject.counter.as_ref().is_some_and(|measure| self.counts_gpus(measure));
            if of_gpus && !finding.dismissed && wanted(subject.kind) {
                largest = largest.max(finding.size());
                for (&server, part) in finding.parts.iter() {
                    let (named, count) = servers.entry(server).or_default();
                    *named |= &part.gpus;
                    *count = part.size().max(*count);
                }
            }
        }
        (servers, largest)
    }
}

/// The reading of one meter: all usage since the log began.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Metered {
    pub tenant: TenantName,
    pub tenant_id: Option<TenantId>,
    pub model: Option<Name>,
    pub usage: Usage,
}

/// What one allocation is running up on one server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charge {
    pub tenant: TenantName,
    pub tenant_id: Option<TenantId>,
    pub allocation: AllocationId,
    pub model: Option<Name>,
    rate: Rate,
}

impl Charge {
    pub fn over(&self, from: Time, to: Time) -> Usage {
        self.rate.over(from, to)
    }

    /// Whether older allocations of the tenant already pay for all that it holds.
    pub fn is_free(&self) -> bool {
        self.rate == Rate::default()
    }
}

impl Reader<'_> {
    /// The id of the live tenant of this name, else of the latest deleted one. One that only a source knows has
    /// none.
    pub fn tenant_id(&self, name: &str) -> Result<Option<TenantId>, Refusal> {
        Ok(self.tenant_row(name)?.profile().map(|profile| profile.tenant_id))
    }
}

impl State {
    /// Reads a fabric's meters, those of deleted tenants too, supposing that nothing happens until `at`.
    pub fn meters(&self, fabric: &FabricName, at: Time) -> Vec<Metered> {
        let tenants = self.fabrics.get(fabric).into_iter().flat_map(|fabric| fabric.tenants.iter());
        let readings = tenants.flat_map(|tenant| {
            let id = tenant.profile().map(|profile| profile.tenant_id);
            let running =
                tenant.meters.running.iter().map(move |meter| (id, meter.model.clone(), meter.read(at)));
            let all = tenant.meters.closed.iter().cloned().chain(running);
            all.map(|(tenant_id, model, usage)| Metered {
                tenant: tenant.name.clone(),
                tenant_id,
                model,
                usage,
            })
        });
        readings.collect()
    }

    /// What each allocation is running up on one server or, with none given, on all.
    pub fn charges(
        &self,
        fabric: &FabricName,
        server: Option<&str>,
    ) -> Vec<(&gpuledger_schema::ServerName, Charge)> {
        let Some(fabric) = self.fabrics.get(fabric) else { return Vec::new() };
        let mut charges = Vec::new();
        match server {
            Some(name) => {
                fabric.servers.find(name).into_iter().for_each(|server| fabric.charge(server, &mut charges))
            }
            None => fabric.servers.iter().for_each(|server| fabric.charge(server, &mut charges)),
        }
        charges
    }
}

impl Fabric {
    /// A GPU that several allocations of a tenant hold is charged to the oldest, so the parts add up to the whole.
    fn charge<'a>(&self, server: &'a Server, charges: &mut Vec<(&'a gpuledger_schema::ServerName, Charge)>) {
        for tenant in server.tenants().map(|tenant| &self.tenants[tenant]) {
            let tenant_id = tenant.profile().map(|profile| profile.tenant_id);
            let mut older = Holding::default();
            for lot in server.lots_of(tenant.ix) {
                let before = older.clone();
                older.add(&lot.holding);
                for (model, mut rate) in rates(&server.hardware, &older) {
                    if let Some((_, charged)) =
                        rates(&server.hardware, &before).find(|&(known, _)| known == model)
                    {
                        (rate.held, rate.unhealthy) =
                            (rate.held - charged.held, rate.unhealthy - charged.unhealthy);
                    }
                    let (tenant, allocation, model) = (tenant.name.clone(), lot.allocation, model.clone());
                    charges.push((&server.name, Charge { tenant, tenant_id, allocation, model, rate }));
                }
            }
        }
    }
}
