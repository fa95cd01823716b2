//! A request in terms of one build's devices: all that can be settled without looking at a server.

use gpuledger_schema::{DeviceGroup, Name, Refusal, Resources, Want};

use super::build::Build;
use super::cause::Cause;
use super::instance_type::InstanceType;
use super::product::Product;
use super::room::Room;
use super::shelf::Label;
use crate::state::DeviceSet;

/// A `want` with its model names read.
pub(super) struct Shape<'a> {
    pub want: &'a Want,
    /// From `gpus` or the instance type.
    pub gpus: Option<u16>,
    pub labels: Vec<Label>,
    models: Option<Vec<Product>>,
    instance_type: Option<InstanceType>,
}

impl<'a> Shape<'a> {
    pub(super) fn new(want: &'a Want) -> Result<Self, Refusal> {
        let instance_type = want.instance_type.as_deref().map(InstanceType::parse).transpose()?;
        let models = match (&instance_type, &want.model) {
            (Some(named), _) => Some(vec![named.model.clone()]),
            (_, Some(models)) => Some(models.names().iter().map(|name| Product::parse(name)).collect()),
            (None, None) => None,
        };
        let gpus = instance_type.as_ref().map(|named| named.gpus).or(want.gpus);
        Ok(Self { want, gpus, labels: want.labels.clone().into_iter().collect(), models, instance_type })
    }
}

/// So many devices that serve no other demand.
pub(super) struct Demand<'a> {
    pub count: u64,
    pub from: DeviceSet,
    /// What each gives; with none, they are whole GPUs.
    pub amounts: Option<&'a Resources>,
}

/// An amount that may be split.
pub(super) struct Loose<'a> {
    pub resource: &'a Name,
    pub amount: u64,
    pub from: DeviceSet,
    pub from_server: bool,
}

pub(super) struct Plan<'a> {
    pub want: &'a Want,
    pub build: &'a Build,
    pub demands: Vec<Demand<'a>>,
    pub loose: Vec<Loose<'a>>,
    /// An instance type's part of the server's own resources.
    pub own: Resources,
    pub whole_gpus: u64,
    /// How many GPUs it draws on or takes, at the least.
    least_gpus: u64,
    /// Amounts that some single device, or the server itself, must have left.
    least_left: Vec<(Name, u64)>,
}

impl<'a> Plan<'a> {
    pub(super) fn new(shape: &Shape<'a>, build: &'a Build) -> Result<Self, Cause> {
        let (want, traits) = (shape.want, &build.layout.traits);
        if !want.requires.is_subset(traits) || !want.forbids.is_disjoint(traits) {
            return Err(Cause::WrongTraits);
        }
        let of_model = shape.models.as_ref().map(|models| build.gpus_of(models));
        if of_model.as_ref().is_some_and(DeviceSet::is_empty) {
            return Err(Cause::WrongModel);
        }
        let own = shape.instance_type.as_ref().map(|named| named.resources_on(build));
        let own = own.transpose()?.unwrap_or_default();

        let offer = Offer { build, of_model };
        let whole = |count, from| Demand { count, from, amounts: None };
        let mut demands = Vec::from_iter(shape.gpus.map(|count| whole(count.into(), offer.gpus().clone())));
        let mut loose = Vec::new();
        for (resource, &amount) in &want.resources {
            match offer.gpus_named(resource) {
                Some(gpus) => demands.push(whole(amount, gpus)),
                None => loose.push(offer.loose(resource, amount)),
            }
        }
        demands.extend(want.devices.iter().map(|group| offer.demand(group)));
        if demands.iter().any(|demand| demand.from.len() < demand.count) {
            return Err(Cause::NotEnough);
        }

        let whole = demands.iter().filter(|demand| demand.amounts.is_none());
        let whole_gpus = whole.map(|demand| demand.count).sum();
        let mut plan =
            Self { want, build, demands, loose, own, whole_gpus, least_gpus: 0, least_left: Vec::new() };
        (plan.least_gpus, plan.least_left) = (whole_gpus + plan.least_shared_gpus(), plan.least_left());
        Ok(plan)
    }

    /// How many of this room's GPUs it needs vacant, or `None` if it cannot fit there, gate or no gate.
    pub(super) fn gpus_needed_in(&self, room: &Room) -> Option<u64> {
        let needed = if room.left.is_some() { self.whole_gpus } else { self.least_gpus };
        let has_amounts = |left: &Resources| {
            self.least_left.iter().all(|(resource, amount)| left.get(resource) >= Some(amount))
        };
        (u64::from(room.vacant) >= needed && room.left.as_deref().is_none_or(has_amounts)).then_some(needed)
    }

    fn shares(&self) -> impl Iterator<Item = (&Demand<'a>, &'a Resources)> {
        self.demands.iter().filter_map(|demand| Some((demand, demand.amounts?)))
    }

    fn least_shared_gpus(&self) -> u64 {
        let only = |from: &DeviceSet, devices| (from - devices).is_empty();
        let of_gpus = self.shares().filter(|(demand, _)| only(&demand.from, &self.build.gpus));
        let loose = self.loose.iter().filter(|loose| !loose.from_server).map(|loose| &loose.from);
        let in_gpus = self.build.with_pieces(&self.build.gpus);
        let any = self.shares().map(|(demand, _)| &demand.from).chain(loose).any(|from| only(from, &in_gpus));
        of_gpus.map(|(demand, _)| demand.count).sum::<u64>().max(any.into())
    }

    fn least_left(&self) -> Vec<(Name, u64)> {
        let undivided = self.shares().flat_map(|(_, amounts)| amounts).chain(&self.own);
        let divided = self.loose.iter().map(|loose| {
            let givers = loose.from.len() + u64::from(loose.from_server);
            (loose.resource.clone(), loose.amount.div_ceil(givers.max(1)))
        });
        undivided.map(|(resource, &amount)| (resource.clone(), amount)).chain(divided).collect()
    }
}

/// What a build has for a request that may name a model.
struct Offer<'a> {
    build: &'a Build,
    of_model: Option<DeviceSet>,
}

impl Offer<'_> {
    fn gpus(&self) -> &DeviceSet {
        self.of_model.as_ref().unwrap_or(&self.build.gpus)
    }

    /// `None` unless the resource means whole GPUs here.
    fn gpus_named(&self, resource: &Name) -> Option<DeviceSet> {
        let named = self.build.select(|part| part.resource_name.as_ref() == Some(resource));
        (!named.is_empty()).then(|| named & self.gpus())
    }

    /// With a model, what any GPU offers comes only from GPUs of that model, and never from the host.
    fn loose<'a>(&self, resource: &'a Name, amount: u64) -> Loose<'a> {
        let build = self.build;
        let from = build.select(|part| part.offers(resource) > 0);
        match &self.of_model {
            Some(gpus) if !build.gpus_touched_by(&from).is_empty() => {
                Loose { resource, amount, from: from & &build.with_pieces(gpus), from_server: false }
            }
            _ => Loose { resource, amount, from, from_server: build.layout.resources.contains_key(resource) },
        }
    }

    fn demand<'a>(&self, group: &'a DeviceGroup) -> Demand<'a> {
        let build = self.build;
        let mut from = build
            .select(|part| group.requires.is_subset(&part.traits) && group.forbids.is_disjoint(&part.traits));
        let mut amounts = Some(&group.resources);
        for (resource, &amount) in &group.resources {
            let able = match self.gpus_named(resource) {
                Some(gpus) => {
                    amounts = None;
                    if amount == 1 { gpus } else { DeviceSet::EMPTY }
                }
                None => {
                    self.loose(resource, amount).from & &build.select(|part| part.offers(resource) >= amount)
                }
            };
            from &= &able;
        }
        Demand { count: group.count.unwrap_or(1).into(), from, amounts }
    }
}
