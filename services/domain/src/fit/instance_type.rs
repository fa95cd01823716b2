//! Named sizes of each family and board.

use std::collections::BTreeMap;
use std::ops::Bound;

use gpuledger_schema::{Code, InstanceTypeView, Name, Page, Query, Refusal, Resources, bad_cursor};
use itertools::Itertools;

use super::build::Build;
use super::cause::Cause;
use super::index::BuildId;
use super::product::Product;
use super::shelf::each_seat;
use crate::Reader;
use crate::state::DeviceSet;

#[derive(Clone)]
pub(super) struct InstanceType {
    pub model: Product,
    pub gpus: u16,
}

impl InstanceType {
    pub(super) fn parse(name: &str) -> Result<Self, Refusal> {
        let parsed = name.rsplit_once('_').and_then(|(model, size)| {
            let gpus = size.strip_suffix(['x', 'X'])?.parse().ok().filter(|&gpus| gpus > 0)?;
            Some(Self { model: Product::parse(model), gpus })
        });
        parsed.ok_or_else(|| {
            Code::InvalidCommand
                .because(format!("instanceType: {name} is not a model and a size, such as A100_1x"))
        })
    }

    /// Its part of the own resources of a server that is built so.
    pub(super) fn resources_on(&self, build: &Build) -> Result<Resources, Cause> {
        let (size, of_model) = (u64::from(self.gpus), self.gpus_on(build).len());
        if size > of_model {
            return Err(Cause::NotEnough);
        } else if !is_size(size, of_model) {
            return Err(Cause::WrongSize);
        }
        let part = |total: u64| (u128::from(total) * u128::from(size) / u128::from(build.gpus.len())) as u64;
        // A name with a domain, such as `nvidia.com/mig-1g.10gb`, counts slices, which lie on other GPUs.
        let own = build.layout.resources.iter().filter(|(name, _)| !name.contains('/'));
        let parts = own.map(|(name, &total)| (name.clone(), part(total)));
        Ok(parts.filter(|&(_, amount)| amount > 0).collect())
    }

    fn gpus_on(&self, build: &Build) -> DeviceSet {
        build.gpus_of(std::slice::from_ref(&self.model))
    }

    /// The types that a build gives rise to. Their names depend on nothing else.
    fn all_of(build: &Build) -> impl Iterator<Item = Self> {
        let models = build.products.iter().flat_map(|(board, _)| [board.family(), board.clone()]);
        models.flat_map(|model| {
            let of_model = build.gpus_of(std::slice::from_ref(&model)).len();
            let sizes = (1..=of_model).filter(move |&size| is_size(size, of_model));
            sizes.map(move |size| Self { model: model.clone(), gpus: size as u16 })
        })
    }

    /// The order of the list: by model, then from small to large.
    fn key(&self) -> (String, u16) {
        (self.model.to_string(), self.gpus)
    }

    /// There is none if the model's name leaves no room for a size.
    fn name(&self) -> Option<Name> {
        format!("{}_{}x", self.model, self.gpus).parse().ok()
    }
}

fn is_size(size: u64, of_model: u64) -> bool {
    size.is_power_of_two() || size == of_model
}

/// What one item of the list takes on the servers of one build.
struct Serving {
    item: usize,
    gpus: DeviceSet,
    resources: Resources,
}

impl Reader<'_> {
    pub fn instance_types(&self, query: &Query) -> Result<Page<InstanceTypeView>, Refusal> {
        let builds = || self.fabric.room.builds();
        let types = builds().flat_map(|(_, build)| InstanceType::all_of(build));
        let types: BTreeMap<_, _> = types.map(|each| (each.key(), each)).collect();
        let cursor =
            query.cursor.as_deref().map(InstanceType::parse).transpose().map_err(|_| bad_cursor())?;
        let start = cursor.map_or(Bound::Unbounded, |last| Bound::Excluded(last.key()));
        let named = types.range((start, Bound::Unbounded)).filter_map(|(_, each)| Some((each.name()?, each)));

        let (mut item, mut servings) = (0, BTreeMap::<BuildId, (&Build, Vec<Serving>)>::new());
        let view = |(name, each): (Name, &InstanceType)| {
            let offers = builds().filter_map(|(id, build)| Some((id, build, each.resources_on(build).ok()?)));
            let offers = offers.collect_vec();
            let resources = offers.iter().map(|(.., resources)| resources.clone()).reduce(least);
            for (id, build, resources) in offers {
                let (_, of_build) = servings.entry(id).or_insert((build, Vec::new()));
                of_build.push(Serving { item, gpus: each.gpus_on(build), resources });
            }
            item += 1;
            InstanceTypeView { name, gpus: each.gpus, resources: resources.unwrap_or_default(), available: 0 }
        };
        let mut page = self.state.page(query, named, |(name, _)| name.to_string(), view)?;
        self.count_available(&servings, &mut page.items);
        Ok(page)
    }

    fn count_available(
        &self,
        servings: &BTreeMap<BuildId, (&Build, Vec<Serving>)>,
        items: &mut [InstanceTypeView],
    ) {
        for shelf in self.fabric.room.shelves() {
            let with_room = shelf.rooms.iter().filter(|(room, _)| room.free > 0);
            for seat in each_seat(with_room.fold(0, |all, (_, seats)| all | seats)) {
                let build = shelf.inventory.builds.key_of(seat);
                let Some((build, servings)) = build.and_then(|id| servings.get(id)) else { continue };
                let server = &self.fabric.servers[shelf.servers()[seat].1];
                let gate = self.fabric.gate(server, self.own.map(|own| own.ix), &DeviceSet::EMPTY);
                let held = server.others(None);
                let free = (&build.gpus - &held.devices(&server.hardware)) - &gate.closed();
                for Serving { item, gpus, resources } in servings {
                    let view = &mut items[*item];
                    let by_resource = resources.iter().map(|(name, amount)| {
                        server.hardware.offered(None, name).saturating_sub(held.amount(&(None, name.clone())))
                            / amount
                    });
                    view.available += by_resource.fold((gpus & &free).len() / u64::from(view.gpus), u64::min);
                }
            }
        }
    }
}

/// What both give for sure.
fn least(left: Resources, right: Resources) -> Resources {
    let common = left.into_iter().filter_map(|(name, amount)| Some((amount.min(*right.get(&name)?), name)));
    common.map(|(amount, name)| (name, amount)).collect()
}
