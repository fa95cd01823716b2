//! The fabric, its servers, and the device and port projections.

use std::ops::Bound;

use gpuledger_schema::{
    DeviceFacts, DeviceIndex, DeviceView, FabricView, Page, Plane, PortView, Query, Refusal, ServerView,
    ShareView, SlotView, UnitState, Withholding, bad_cursor,
};
use itertools::{Either, Itertools};

use super::{Reader, after, parse_cursor, parse_state};

use crate::gate::Gate;
use crate::state::{DeviceSet, Fabric, Holding, Lot, Origin, Place, Server, Tenant};

/// A server with what is needed to tell the state of each of its devices.
struct Survey<'a> {
    server: &'a Server,
    gate: Gate<'a>,
    held: Holding,
}

impl<'a> Survey<'a> {
    /// Who has a unit of a GPU, on this plane or any, or else has the whole server.
    fn holder(&self, device: DeviceIndex, plane: Option<Plane>) -> Option<&'a Lot> {
        let lots = || self.server.lots.iter();
        let on = |plane: Plane| lots().find(|lot| lot.holding[plane].contains(device));
        match plane {
            Some(plane) => on(plane),
            None => {
                let dedicated = || {
                    lots().find(|lot| {
                        lot.holding.is_dedicated() && !self.server.hardware.absent.contains(device)
                    })
                };
                Plane::ALL.iter().find_map(|&plane| on(plane)).or_else(dedicated)
            }
        }
    }

    fn state(&self, device: DeviceIndex, plane: Option<Plane>) -> UnitState {
        let in_use = plane.is_none() && self.held.devices(&self.server.hardware).contains(device);
        if in_use || self.holder(device, plane).is_some() {
            UnitState::Held
        } else {
            self.gate.state(Some(device))
        }
    }

    fn free_gpus(&self) -> u64 {
        (self.server.vacant() - &self.gate.closed()).len()
    }
}

impl<'a> Reader<'a> {
    fn survey(&self, server: &'a Server) -> Survey<'a> {
        let gate = self.fabric.gate(server, self.own.map(|own| own.ix), &DeviceSet::EMPTY);
        Survey { server, gate, held: server.others(None) }
    }

    pub fn fabric(&self) -> FabricView {
        let fabric = self.fabric;
        let mut view = FabricView {
            name: fabric.name.clone(),
            planes: fabric.planes(),
            grace_seconds: fabric.settings.grace_seconds,
            servers: 0,
            tenants: fabric.tenants.iter().filter(|tenant| tenant.live && self.may_see(tenant.ix)).count()
                as u64,
            gpus: 0,
            free_gpus: 0,
            held_gpus: 0,
            withheld_gpus: 0,
            unhealthy_gpus: 0,
            quarantined_gpus: 0,
            held_quarantined_gpus: 0,
            created_at: fabric.created_at,
        };
        for server in fabric.servers_in_service() {
            let (present, mut rest) = (server.hardware.present_gpus(), server.vacant());
            let held = &present - &rest;
            view.servers += 1;
            view.gpus += present.len();
            view.held_gpus += held.len();
            view.held_quarantined_gpus += (held & &server.hardware.quarantined).len();
            if rest.is_empty() {
                continue;
            }
            let withheld = self.survey(server).gate.withheld();
            for (count, gpus) in [
                (&mut view.quarantined_gpus, &server.hardware.quarantined),
                (&mut view.unhealthy_gpus, &server.hardware.unhealthy),
                (&mut view.withheld_gpus, &withheld),
            ] {
                *count += (&rest & gpus).len();
                rest -= gpus;
            }
            view.free_gpus += rest.len();
        }
        view
    }

    pub fn servers(&self, query: &Query) -> Result<Page<ServerView>, Refusal> {
        let label = query
            .label
            .as_deref()
            .map(|label| label.split_once('=').map_or((label, None), |(key, value)| (key, Some(value))));
        let has_label = |server: &&Server| {
            let labels = &server.hardware.stated.facts.labels;
            label.is_none_or(|(key, value)| {
                labels.get(key).is_some_and(|has| value.is_none_or(|value| has == value))
            })
        };
        let servers = self
            .servers_from(after(query), None, self.tenant_filter(query.tenant.as_ref())?)
            .filter(has_label);
        self.state.page(query, servers, |server| server.name.to_string(), |server| self.server_view(server))
    }

    pub fn server(&self, name: &str) -> Result<ServerView, Refusal> {
        Ok(self.server_view(self.fabric.server(name)?))
    }

    fn server_view(&self, server: &'a Server) -> ServerView {
        let (survey, hardware) = (self.survey(server), &server.hardware);
        let slot = |&(gpu_id, gpu): &(_, DeviceIndex)| {
            let sharer = || {
                server
                    .lots
                    .iter()
                    .find(|lot| self.may_see(lot.tenant) && lot.holding.shares(hardware).contains(gpu))
            };
            SlotView {
                gpu_id,
                state: survey.state(gpu, None),
                faulty: hardware.faulty().contains(gpu),
                quarantined: hardware.quarantined.contains(gpu),
                tenant: survey.holder(gpu, None).or_else(sharer).and_then(|lot| self.name_of(lot.tenant)),
                planes: self
                    .fabric
                    .planes()
                    .iter()
                    .filter(|&plane| survey.held[plane].contains(gpu))
                    .collect(),
            }
        };
        let present = hardware.present_gpus();
        let models = hardware.models.iter().filter(|(_, gpus)| gpus.overlaps(&present));
        ServerView {
            name: server.name.clone(),
            healthy: hardware.server_healthy,
            quarantined: hardware.stated.server_quarantined,
            gpus: present.len(),
            free_gpus: survey.free_gpus(),
            models: models.filter_map(|(model, _)| model.clone()).sorted().collect(),
            tenants: server.tenants().filter_map(|tenant| self.name_of(tenant)).sorted().collect(),
            dedicated_to: server
                .lots
                .iter()
                .find(|lot| lot.holding.is_dedicated())
                .and_then(|lot| self.name_of(lot.tenant)),
            slots: hardware.slots.iter().map(slot).collect(),
            labels: hardware.stated.facts.labels.clone(),
            aliases: hardware.stated.facts.aliases.clone(),
            traits: hardware.stated.facts.traits.clone(),
            resources: hardware.stated.facts.resources.clone(),
        }
    }

    /// In the order of their names: just one, those on which a tenant holds something, or all.
    fn servers_from(
        &self,
        start: Bound<&str>,
        only: Option<&'a Server>,
        tenant: Option<&'a Tenant>,
    ) -> impl Iterator<Item = &'a Server> + use<'a> {
        /// Up to this many, sorting a tenant's own servers beats looking through the fleet's.
        const FEW: usize = 1024;
        let in_range = |server: &&Server| {
            std::ops::RangeBounds::<str>::contains(&(start, Bound::Unbounded), server.name.as_str())
        };
        let few = match (only, tenant) {
            (Some(server), _) => Some(vec![server]),
            (None, Some(tenant)) if tenant.servers.len() <= FEW => {
                Some(self.fabric.servers_of(tenant).collect())
            }
            _ => None,
        };
        let servers = match few {
            Some(few) => Either::Left(few.into_iter().filter(in_range).sorted_by_key(|server| &server.name)),
            None => Either::Right(self.fabric.servers.sorted_from(start)),
        };
        servers.filter(move |server| {
            !server.hardware.stated.retired
                && tenant.is_none_or(|tenant| server.lots_of(tenant.ix).next().is_some())
        })
    }

    pub fn devices(&self, query: &Query) -> Result<Page<DeviceView>, Refusal> {
        let place = query.uuid.as_ref().map(|uuid| {
            self.fabric.uuids.get(uuid).copied().or_else(|| {
                self.in_hindsight(|present| present.uuid_origins.get(uuid), |device| device.uuid.is_none())
            })
        });
        self.units(query, place, &[None], |survey, device, _| self.device_view(survey, device))
    }

    pub fn ports(&self, query: &Query) -> Result<Page<PortView>, Refusal> {
        let place = query.guid.map(|guid| {
            self.fabric.guids.get(&guid).copied().or_else(|| {
                self.in_hindsight(
                    |present| present.guid_origins.get(&guid)?.as_ref(),
                    |device| device.port_guid.is_none(),
                )
            })
        });
        let planes = self
            .fabric
            .planes()
            .east_west()
            .iter()
            .filter(|&plane| query.plane.is_none_or(|only| only == plane));
        let planes =
            planes.filter(|&plane| place.is_none() || plane == Plane::Infiniband).map(Some).collect_vec();
        self.units(query, place, &planes, |survey, gpu, plane| {
            self.port_view(survey, gpu, plane.expect("a port has a plane"))
        })
    }

    /// In the past, a device that had no UUID or GUID yet is taken to have the one that was first stated for it later.
    fn in_hindsight(
        &self,
        origin: impl FnOnce(&Fabric) -> Option<&Origin>,
        has_none: fn(&DeviceFacts) -> bool,
    ) -> Option<Place> {
        let present = self.present?;
        let &((server, device), retirements) = origin(present)?;
        let Server { ix, hardware, .. } = self.fabric.servers.find(&present.servers[server].name)?;
        let is_same_machine = !hardware.stated.retired && hardware.stated.retirements == retirements;
        (is_same_machine && has_none(hardware.stated.devices.get(usize::from(device))?))
            .then_some((*ix, device))
    }

    /// A page of devices or, with planes, of their ports. `place` narrows it to one device, or to none.
    fn units<V>(
        &self,
        query: &Query,
        place: Option<Option<Place>>,
        planes: &[Option<Plane>],
        view: impl Fn(&Survey, &DeviceFacts, Option<Plane>) -> V,
    ) -> Result<Page<V>, Refusal> {
        let (state, tenant) = (parse_state::<UnitState>(query)?, self.tenant_filter(query.tenant.as_ref())?);
        let named = query.server.as_ref().map(|name| self.fabric.server(name)).transpose()?;
        let only = named.or(place.flatten().map(|(server, _)| &self.fabric.servers[server]));
        // A cursor is a server and how many of its units are done. No server's name has a slash.
        let cursor = query
            .cursor
            .as_deref()
            .map(|cursor| cursor.split_once('/').ok_or_else(bad_cursor))
            .transpose()?;
        let done: usize = parse_cursor(cursor.map(|(_, done)| done))?.unwrap_or(0);
        let start = cursor.map_or(Bound::Unbounded, |(server, _)| Bound::Included(server));

        let servers = self.servers_from(start, only, tenant).take_while(|_| place != Some(None));
        let units = servers.flat_map(|server| {
            let (survey, hardware) = (self.survey(server), &server.hardware);
            let own = tenant.map(|tenant| server.holding(tenant.ix));
            let wanted = |device: DeviceIndex, plane: Option<Plane>| {
                let is_tenants = |own: &Holding| plane.map_or(own.is_dedicated() || own.devices(hardware).contains(device), |plane| own[plane].contains(device));
                place.is_none_or(|place| place == Some((server.ix, device)))
                    && own.as_ref().is_none_or(is_tenants)
                    && state.is_none_or(|state| survey.state(device, plane) == state)
                    && query.health.is_none_or(|health| hardware.is_in(device, health))
                    // A GPU that has lost its slot has ports only while they are held.
                    && plane.is_none_or(|plane| hardware.slotted.contains(device) || survey.held[plane].contains(device))
            };
            let unslotted = hardware.stated.devices.iter().map(|device| device.index).filter(|&device| !hardware.slotted.contains(device));
            let devices = hardware.slots.iter().map(|&(_, gpu)| gpu).chain(unslotted);
            let skipped = if cursor.is_some_and(|(name, _)| *server.name == *name) { done } else { 0 };
            let units = devices.cartesian_product(planes).zip(1usize..).skip(skipped).filter(|&((device, &plane), _)| wanted(device, plane));
            units.map(|((device, &plane), number)| (server, number, view(&survey, hardware.device(device), plane))).collect_vec()
        });
        self.state.page(
            query,
            units,
            |(server, number, _)| format!("{}/{number}", server.name),
            |(.., view)| view,
        )
    }

    fn device_view(&self, survey: &Survey, device: &DeviceFacts) -> DeviceView {
        let (server, index, hardware) = (survey.server, device.index, &survey.server.hardware);
        let holder = survey.holder(index, None).filter(|lot| self.may_see(lot.tenant));
        let share = |lot: &Lot| {
            let amounts = lot.holding.amounts.iter().filter(|((of, _), _)| *of == Some(index));
            let resources = amounts.map(|((_, name), &amount)| (name.clone(), amount)).collect();
            Some(ShareView { tenant: self.name_of(lot.tenant)?, allocation: lot.allocation, resources })
        };
        DeviceView {
            server: server.name.clone(),
            name: device.name.clone(),
            kind: device.kind.clone(),
            parent: device.parent.map(|parent| hardware.device(parent).name.clone()),
            gpu_id: device.gpu_id,
            uuid: device.uuid.clone(),
            model: device.model.clone(),
            resource_name: device.resource_name.clone(),
            port_guid: device.port_guid,
            healthy: !hardware.unhealthy.contains(index),
            absent: hardware.absent.contains(index),
            quarantined: hardware.quarantined.contains(index),
            state: survey.state(index, None),
            tenant: holder.and_then(|lot| self.name_of(lot.tenant)),
            allocation: holder.map(|lot| lot.allocation),
            shares: server
                .lots
                .iter()
                .filter(|lot| lot.holding.drawn_on().contains(index))
                .filter_map(share)
                .collect(),
            withheld_by: self.withheld_by(survey, index),
            traits: device.traits.clone(),
            resources: device.resources.clone(),
        }
    }

    fn port_view(&self, survey: &Survey, gpu: &DeviceFacts, plane: Plane) -> PortView {
        let holder = survey.holder(gpu.index, Some(plane)).filter(|lot| self.may_see(lot.tenant));
        let infiniband = plane == Plane::Infiniband;
        PortView {
            server: survey.server.name.clone(),
            gpu_id: gpu.gpu_id,
            device: gpu.name.clone(),
            plane,
            guid: gpu.port_guid.filter(|_| infiniband),
            state: survey.state(gpu.index, Some(plane)),
            tenant: holder.and_then(|lot| self.name_of(lot.tenant)),
            allocation: holder.map(|lot| lot.allocation),
            membership: holder
                .filter(|_| infiniband)
                .and_then(|lot| self.fabric.allocations[lot.allocation].terms.membership),
            withheld_by: self.withheld_by(survey, gpu.index),
        }
    }

    fn withheld_by(&self, survey: &Survey, device: DeviceIndex) -> Vec<Withholding> {
        let shown = |why: &Withholding| match self.own {
            Some(_) => Withholding { tenant: None, finding: None, ..why.clone() },
            None => why.clone(),
        };
        survey.gate.withheld_by(device).map(shown).dedup().collect()
    }
}
