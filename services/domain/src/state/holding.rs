//! What somebody holds on one server, and how the counters read it.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use bincode::{Decode, Encode};
use gpuledger_schema::{Attachment, Counter, Counters, DeviceIndex, Measure, Name, Plane, Planes, Seldom};
use strum::EnumCount;

use super::{DeviceSet, Hardware};

/// One resource of a device or, with no device, of the server itself.
pub(crate) type Stock = (Option<DeviceIndex>, Name);

/// Holds on one server. Indexing by a plane gives the GPUs whose unit on it is held.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Holding {
    pub attachment: Option<Attachment>,
    units: [DeviceSet; Plane::COUNT],
    /// Never zero.
    pub amounts: Seldom<BTreeMap<Stock, u64>>,
}

impl Holding {
    pub(crate) fn of_units(gpus: &DeviceSet, planes: Planes) -> Self {
        let mut holding = Self::default();
        planes.iter().for_each(|plane| holding[plane] = gpus.clone());
        holding
    }

    pub(crate) fn attached(mut self, attachment: Option<Attachment>) -> Self {
        self.attachment = attachment;
        self
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.attachment.is_none() && self.amounts.is_empty() && self.units.iter().all(DeviceSet::is_empty)
    }

    pub(crate) fn is_dedicated(&self) -> bool {
        self.attachment == Some(Attachment::Dedicated)
    }

    /// GPUs held whole on any plane.
    #[inline]
    pub(crate) fn gpus(&self) -> DeviceSet {
        self.ports() | &self[Plane::Compute]
    }

    /// GPUs of which a port is held.
    #[inline]
    pub(crate) fn ports(&self) -> DeviceSet {
        &self[Plane::Infiniband] | &self[Plane::Nvlink]
    }

    /// Devices of which an amount is held.
    pub(crate) fn drawn_on(&self) -> DeviceSet {
        if self.amounts.is_empty() {
            return DeviceSet::EMPTY;
        }
        self.amounts.keys().filter_map(|&(device, _)| device).collect()
    }

    /// GPUs of which an amount is held: of their own resources, or of a part such as a MIG instance.
    #[inline]
    pub(crate) fn shares(&self, hardware: &Hardware) -> DeviceSet {
        if self.amounts.is_empty() { DeviceSet::EMPTY } else { self.gpus_drawn_on(hardware) }
    }

    #[inline(never)]
    fn gpus_drawn_on(&self, hardware: &Hardware) -> DeviceSet {
        self.amounts.keys().filter_map(|&(device, _)| hardware.gpu_of(device?)).collect()
    }

    /// Devices of which anything is held, with the GPUs that they are parts of.
    pub(crate) fn devices(&self, hardware: &Hardware) -> DeviceSet {
        self.gpus() | &self.drawn_on() | &self.shares(hardware)
    }

    /// GPUs held on `compute`, whole or in part.
    #[inline]
    pub(crate) fn computes_on(&self, hardware: &Hardware) -> DeviceSet {
        self.shares(hardware) | &self[Plane::Compute]
    }

    /// Whether any device is held on `compute`, whole or in part.
    pub(crate) fn computes(&self) -> bool {
        !self[Plane::Compute].is_empty() || !self.drawn_on().is_empty()
    }

    pub(crate) fn amount(&self, stock: &Stock) -> u64 {
        self.amounts.get(stock).copied().unwrap_or(0)
    }

    pub(crate) fn add_amount(&mut self, stock: Stock, amount: u64) {
        if amount > 0 {
            let held = self.amounts.entry(stock).or_default();
            *held = held.saturating_add(amount);
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, other: &Self) {
        self.attachment = self.attachment.max(other.attachment);
        Plane::ALL.iter().for_each(|&plane| self[plane] |= &other[plane]);
        if !other.amounts.is_empty() {
            self.add_amounts(other);
        }
    }

    #[inline(never)]
    fn add_amounts(&mut self, other: &Self) {
        other.amounts.iter().for_each(|(stock, &amount)| self.add_amount(stock.clone(), amount));
    }

    /// A shared attachment does not take away a dedicated one.
    pub(crate) fn remove(&mut self, other: &Self) {
        self.attachment = self.attachment.filter(|&mine| Some(mine) > other.attachment);
        Plane::ALL.iter().for_each(|&plane| self[plane] -= &other[plane]);
        if !other.amounts.is_empty() {
            self.amounts.retain(|stock, held| {
                *held = held.saturating_sub(other.amount(stock));
                *held > 0
            });
        }
    }

    pub(crate) fn without(mut self, other: &Self) -> Self {
        self.remove(other);
        self
    }

    /// The part that lies on these planes and, if given, these devices. Attachments and amounts are on `compute`.
    pub(crate) fn part(&self, planes: Planes, devices: Option<&DeviceSet>) -> Self {
        let mut part = Self::default();
        for plane in planes.iter() {
            part[plane] = devices.map_or_else(|| self[plane].clone(), |devices| &self[plane] & devices);
        }
        if planes.contains(Plane::Compute) {
            part.attachment = self.attachment.filter(|_| devices.is_none());
            for (stock, &amount) in self.amounts.iter() {
                if devices.is_none_or(|devices| stock.0.is_some_and(|device| devices.contains(device))) {
                    part.add_amount(stock.clone(), amount);
                }
            }
        }
        part
    }

    /// The GPUs that are given up on `compute` when this shrinks to `rest`: all of them, if the server is.
    pub(crate) fn given_up(&self, rest: &Self, hardware: &Hardware) -> DeviceSet {
        let detached = self.attachment.is_some() && rest.attachment.is_none();
        let before = if detached { hardware.gpus.clone() } else { self.computes_on(hardware) };
        before - &rest.computes_on(hardware)
    }
}

impl Index<Plane> for Holding {
    type Output = DeviceSet;

    fn index(&self, plane: Plane) -> &DeviceSet {
        &self.units[plane as usize]
    }
}

impl IndexMut<Plane> for Holding {
    fn index_mut(&mut self, plane: Plane) -> &mut DeviceSet {
        &mut self.units[plane as usize]
    }
}

/// A counter's value on one server, in either book.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub(crate) struct Reading {
    /// The GPUs behind it, as far as they are known.
    pub gpus: DeviceSet,
    /// Named or not.
    pub count: u64,
}

impl Reading {
    pub(crate) fn of(gpus: DeviceSet) -> Self {
        Self { count: gpus.len(), gpus }
    }

    fn whether(holds: bool) -> Self {
        Self { gpus: DeviceSet::EMPTY, count: holds.into() }
    }

    pub(crate) fn unnamed(&self) -> u64 {
        self.count - self.gpus.len()
    }
}

/// Reads counters off the holdings of one server. This is the only definition of what each counter counts.
#[derive(Clone, Copy)]
pub(crate) struct Gauge<'a> {
    pub planes: Planes,
    pub hardware: &'a Hardware,
}

impl Gauge<'_> {
    #[inline]
    fn counter(self, counter: Counter, holding: &Holding) -> Reading {
        let units = &holding[counter.plane()];
        match counter {
            Counter::GpusAllocated if !self.planes.contains(Plane::Compute) => Reading::of(holding.gpus()),
            Counter::GpusAllocated | Counter::UfmAllocatedPorts | Counter::NmxcGpusAllocated => {
                Reading::of(units.clone())
            }
            Counter::GpuShares => Reading::of(holding.shares(self.hardware)),
            Counter::ServersAllocated => Reading::whether(
                holding.attachment.is_some() || !units.is_empty() || !holding.amounts.is_empty(),
            ),
            Counter::UfmAllocatedServers | Counter::NmxcServersAllocated => {
                Reading::whether(!units.is_empty())
            }
        }
    }

    pub(crate) fn counters(self, holding: &Holding) -> Counters {
        Counters::from_fn(|counter| self.counter(counter, holding).count)
    }

    pub(crate) fn read(self, measure: &Measure, holding: &Holding) -> Reading {
        let name = match measure {
            Measure::Counter(counter) => return self.counter(*counter, holding),
            Measure::Resource(name) => name,
        };
        let whole = self.counter(Counter::GpusAllocated, holding).gpus;
        let mut reading = Reading::of(whole & self.hardware.gpus_named(name));
        let amounts = self.amounts(holding).filter(|&(resource, _)| resource == name);
        reading.count = amounts.fold(reading.count, |sum, (_, amount)| sum.saturating_add(amount));
        reading
    }

    /// The most that a source may show of a holding without excess: a GPU held whole may be used in parts.
    pub(crate) fn allowance(self, measure: &Measure, holding: &Holding) -> Reading {
        let mut reading = self.read(measure, holding);
        let whole = || self.counter(Counter::GpusAllocated, holding).gpus;
        match measure {
            Measure::Counter(Counter::GpuShares) => reading = Reading::of(whole() | &reading.gpus),
            Measure::Counter(_) => {}
            Measure::Resource(name) => {
                for part in self.hardware.with_parts(whole()).iter() {
                    reading.count = reading.count.saturating_add(self.hardware.offered(Some(part), name));
                }
            }
        }
        reading
    }

    /// Every amount that is held, by resource name, with whole GPUs under their own.
    pub(crate) fn resources<'b>(&'b self, holding: &'b Holding) -> impl Iterator<Item = (&'b Name, u64)> {
        let whole = self.counter(Counter::GpusAllocated, holding).gpus;
        let gpus = self.hardware.resource_names.iter().map(move |(name, gpus)| (name, (gpus & &whole).len()));
        gpus.chain(self.amounts(holding)).filter(|&(_, amount)| amount > 0)
    }

    /// A dedicated server comes with all that it offers outside its GPUs.
    fn amounts<'b>(&'b self, holding: &'b Holding) -> impl Iterator<Item = (&'b Name, u64)> {
        let dedicated = holding.is_dedicated();
        let of_gpu =
            |device: Option<DeviceIndex>| device.and_then(|device| self.hardware.gpu_of(device)).is_some();
        let explicit = holding.amounts.iter().filter(move |((device, _), _)| !dedicated || of_gpu(*device));
        let offers = dedicated.then(|| self.hardware.offers()).into_iter().flatten();
        let implied =
            offers.filter(move |&(device, ..)| !of_gpu(device)).map(|(_, name, amount)| (name, amount));
        explicit.map(|((_, name), &amount)| (name, amount)).chain(implied)
    }
}
