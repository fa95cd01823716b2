//! The modes `adopt` and `follow`, in which a report changes the ledger. They pass the gate and the quota, since
//! they record what is already so, but they never book a GPU twice.

use std::collections::BTreeMap;

use gpuledger_schema::{
    AllocationId, Counter, Event, Measure, Mode, Name, Plane, Planes, ReleaseCause, Terms, Time,
};
use itertools::Itertools;

use super::listing::{Listing, Showing};
use super::release::Cuts;
use super::{Draft, Pick};
use crate::state::{DeviceSet, Fabric, Holding, Lot, Server, Stock, TenantIx};

/// Whether a listing is whole for a tenant on a measure, so that what it leaves out is not there.
fn speaks_of(listing: &Listing, fabric: &Fabric, tenant: TenantIx, measure: &Measure) -> bool {
    let name = &fabric.tenants[tenant].name;
    listing.sees(measure)
        && !listing.incomplete.contains(name)
        && !listing.totals.contains_key(&(name.clone(), measure.clone()))
}

/// The part of a holding that lies on measures which pass the test.
fn seen(fabric: &Fabric, server: &Server, holding: &Holding, passes: impl Fn(&Measure) -> bool) -> Holding {
    let mut seen =
        Holding::default().attached(holding.attachment.filter(|_| passes(&Counter::ServersAllocated.into())));
    for plane in fabric.planes().iter().filter(|&plane| passes(&Counter::of_units(plane).into())) {
        seen[plane] = holding[plane].clone();
    }
    for (name, gpus) in
        server.hardware.resource_names.iter().filter(|_| fabric.planes().contains(Plane::Compute))
    {
        if passes(&Measure::Resource(name.clone())) {
            seen[Plane::Compute] |= &(gpus & &holding[Plane::Compute]);
        }
    }
    for (stock @ (device, name), &amount) in holding.amounts.iter() {
        let is_share = device.and_then(|device| server.hardware.gpu_of(device)).is_some();
        if (is_share && passes(&Counter::GpuShares.into())) || passes(&Measure::Resource(name.clone())) {
            seen.add_amount(stock.clone(), amount);
        }
    }
    seen
}

impl Draft<'_> {
    pub(super) fn adopt(&mut self, listing: &Listing) {
        let holders: std::collections::BTreeSet<_> =
            listing.servers.values().flatten().map(|showing| &showing.tenant).collect();
        for name in &listing.tenants {
            // A source that lags, or keeps an empty record, does not bring a deleted tenant back.
            let deleted_at = self
                .fabric
                .tenants
                .find(name)
                .filter(|tenant| !tenant.live)
                .and_then(|tenant| tenant.deleted_at);
            if deleted_at.is_none_or(|deleted_at| deleted_at < listing.observed_at && holders.contains(name))
            {
                self.ensure_tenant(name);
            }
        }
        let totalled = listing.totals.keys().map(|(tenant, _)| tenant).dedup();
        self.warn_of("a total without its holds cannot be adopted, and is only compared, for", totalled);

        if listing.header.mode == Mode::Follow {
            let mut cuts = BTreeMap::new();
            listing
                .covered(self.fabric)
                .for_each(|server| self.fabric.no_longer_shown(listing, server, &mut cuts));
            cuts.into_iter()
                .for_each(|(tenant, cuts)| self.emit_release(tenant, cuts, ReleaseCause::Followed));
        }
        let mut picks = BTreeMap::<TenantIx, Vec<Pick>>::new();
        for &server in listing.servers.keys() {
            for (tenant, holding) in self.fabric.newly_shown(listing, &self.fabric.servers[server]) {
                picks.entry(tenant).or_default().push((server, holding));
            }
        }
        picks.into_iter().for_each(|(tenant, picks)| self.emit_adoption(tenant, &listing.source, &picks));
    }

    pub(super) fn emit_adoption(&mut self, tenant: TenantIx, source: &Name, picks: &[Pick]) {
        let terms = Terms { adopted_from: Some(source.clone()), ..Terms::default() };
        self.emit_grant(tenant, self.next_id(AllocationId::new), picks, terms, Event::Allocated);
    }
}

impl Fabric {
    /// Cuts what the source adopted and no longer shows. Ports stay for as long as it shows them.
    fn no_longer_shown(&self, listing: &Listing, server: &Server, cuts: &mut BTreeMap<TenantIx, Cuts>) {
        let is_adopted =
            |lot: &Lot| self.allocations[lot.allocation].terms.adopted_from.as_ref() == Some(&listing.source);
        let showings = listing.on(server.ix);
        for tenant in server.tenants() {
            let showing = showings.iter().find(|showing| showing.tenant == self.tenants[tenant].name);
            let mut gone = seen(self, server, &server.holding(tenant), |measure| {
                speaks_of(listing, self, tenant, measure)
            });
            if let Some(showing) = showing {
                let gpus_of = |wanted: &dyn Fn(&Lot) -> bool| {
                    server
                        .lots_of(tenant)
                        .filter(|lot| wanted(lot))
                        .fold(DeviceSet::EMPTY, |gpus, lot| gpus | &lot.holding.gpus())
                };
                // A count stands for the units that were granted before it was taken, then the lowest adopted slots.
                let adopted = gpus_of(&is_adopted);
                let counted =
                    gpus_of(&|lot| self.allocations[lot.allocation].created_at < listing.observed_at)
                        - &adopted;
                let named =
                    showings.iter().fold(DeviceSet::EMPTY, |gpus, showing| gpus | &showing.holding.gpus());
                gone.remove(&showing.holding);
                for (plane, resource, count) in &showing.unnamed {
                    let unnamed = server
                        .of_resource(&gone[*plane] - &(&named - &showing.holding.gpus()), resource.as_ref());
                    gone[*plane] -= &server.first(*count, &[&unnamed & &counted, unnamed & &adopted]);
                }
            }
            if gone.is_empty() {
                continue;
            }
            server.cut(tenant, Planes::default(), cuts.entry(tenant).or_default(), |lot| {
                if !is_adopted(lot) {
                    return Holding::default();
                }
                let cut = lot.holding.clone().without(&lot.holding.clone().without(&gone));
                gone.remove(&cut);
                cut
            });
        }
    }

    /// What the report shows on a server that its tenants lack and nobody else holds.
    fn newly_shown(&self, listing: &Listing, server: &Server) -> Vec<(TenantIx, Holding)> {
        let live = |showing: &Showing| {
            self.tenants.find(&showing.tenant).filter(|tenant| tenant.live).map(|tenant| tenant.ix)
        };
        let showings =
            listing.on(server.ix).iter().filter_map(|showing| Some((live(showing)?, showing))).collect_vec();
        let visible = |holding: &Holding| seen(self, server, holding, |measure| listing.sees(measure));
        let mut adoption = Adoption::new(server, listing.observed_at);
        // Names go first, so that no count takes a slot that another tenant is known to be in.
        for &(tenant, showing) in &showings {
            adoption.take(tenant, visible(&showing.holding).without(&server.holding(tenant)));
        }
        for &(tenant, showing) in &showings {
            let mut spare = server.holding(tenant).without(&showing.holding);
            for (plane, resource, count) in
                showing.unnamed.iter().sorted_by_key(|(_, resource, _)| resource.is_none())
            {
                let held =
                    server.first(*count, &[server.of_resource(spare[*plane].clone(), resource.as_ref())]);
                spare[*plane] -= &held;
                let lacking =
                    (count - held.len()).saturating_sub(adoption.released_since(tenant)[*plane].len());
                let gpus = adoption.lowest_free(tenant, *plane, resource.as_ref(), lacking);
                adoption.take(tenant, visible(&Holding::of_units(&gpus, (*plane).into())));
            }
        }
        adoption.taken.into_iter().collect()
    }
}

/// What is being adopted on one server.
pub(super) struct Adoption<'a> {
    server: &'a Server,
    observed_at: Time,
    pub taken: BTreeMap<TenantIx, Holding>,
}

impl<'a> Adoption<'a> {
    pub(super) fn new(server: &'a Server, observed_at: Time) -> Self {
        Self { server, observed_at, taken: BTreeMap::new() }
    }

    fn holdings(&self, of: impl Fn(TenantIx) -> bool) -> Holding {
        let held = self.server.lots.iter().map(|lot| (lot.tenant, &lot.holding));
        let mut sum = Holding::default();
        let all = held.chain(self.taken.iter().map(|(&tenant, holding)| (tenant, holding)));
        all.filter(|&(tenant, _)| of(tenant)).for_each(|(_, holding)| sum.add(holding));
        sum
    }

    /// What the tenant gave back after the listing began, which the listing cannot know of.
    fn released_since(&self, tenant: TenantIx) -> Holding {
        let (now, mut released) = (self.server.holding(tenant), Holding::default());
        let recent = self.server.past_of(tenant).take_while(|past| past.until > self.observed_at);
        recent.for_each(|past| released.add(&past.holding.clone().without(&now).without(&released)));
        released
    }

    /// Takes as much of `wanted` as books nothing twice.
    pub(super) fn take(&mut self, tenant: TenantIx, mut wanted: Holding) {
        if wanted.is_empty() {
            return;
        }
        let (others, all) = (self.holdings(|holder| holder != tenant), self.holdings(|_| true));
        wanted.remove(&self.released_since(tenant));
        Plane::ALL.iter().for_each(|&plane| wanted[plane] -= &self.server.occupied_by(&others));
        if wanted.is_dedicated() && !others.is_empty() {
            wanted.attachment = None;
        }
        let held_whole = self.server.hardware.with_parts(others.gpus());
        let left =
            |stock @ (device, name): &Stock| match device.is_some_and(|device| held_whole.contains(device)) {
                true => 0,
                false => self.server.hardware.offered(*device, name).saturating_sub(all.amount(stock)),
            };
        wanted.amounts.retain(|stock, amount| {
            *amount = left(stock).min(*amount);
            *amount > 0
        });
        if !wanted.is_empty() && !others.is_dedicated() {
            self.taken.entry(tenant).or_default().add(&wanted);
        }
    }

    /// So many units that nobody holds: on the tenant's own GPUs, then healthy ones, then any.
    pub(super) fn lowest_free(
        &self,
        tenant: TenantIx,
        plane: Plane,
        resource: Option<&Name>,
        count: u64,
    ) -> DeviceSet {
        let (own, others) =
            (self.holdings(|holder| holder == tenant), self.holdings(|holder| holder != tenant));
        let hardware = &self.server.hardware;
        let free = self.server.of_resource(
            (hardware.present_gpus() - &self.server.occupied_by(&others)) - &own[plane],
            resource,
        );
        let sound = (&free - &hardware.unhealthy) - &hardware.quarantined;
        self.server.first(count, &[&free & &own.gpus(), sound - &own.shares(hardware), free])
    }
}

impl Server {
    fn of_resource(&self, gpus: DeviceSet, resource: Option<&Name>) -> DeviceSet {
        resource.map_or(gpus.clone(), |name| gpus & self.hardware.gpus_named(name))
    }

    /// Up to `count` GPUs from the first of these sets, then from the next, each by its lowest slots.
    fn first(&self, count: u64, choices: &[DeviceSet]) -> DeviceSet {
        let in_order = choices.iter().flat_map(|gpus| self.hardware.in_slot_order(gpus).chain(gpus.iter()));
        in_order.unique().take(count.try_into().unwrap_or(usize::MAX)).collect()
    }
}
