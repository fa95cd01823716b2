//! A report, with its names resolved against the ledger.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{
    Counter, DeviceIndex, Measure, Name, Plane, ReportHeader, ReportedHold, ServerName, TenantName,
    TenantReport, Time,
};
use smallvec::SmallVec;
use strum::EnumCount;

use super::Draft;
use crate::state::{DeviceSet, Fabric, Holding, Place, Reading, Server, ServerIx};

/// How many pods, jobs or PKeys are kept as evidence for each tenant, server and plane.
const REFS: usize = 16;

pub(super) struct Listing {
    pub source: Name,
    pub observed_at: Time,
    pub header: ReportHeader,
    /// Empty if the header says that it covers all.
    pub covers: BTreeSet<ServerIx>,
    /// Every tenant that it names, under the ledger's name for it.
    pub tenants: BTreeSet<TenantName>,
    pub servers: BTreeMap<ServerIx, Vec<Showing>>,
    /// The counters that it gives outright, where its holds add up to something else.
    pub totals: BTreeMap<(TenantName, Measure), u64>,
    /// The tenants of which it names holds that could not be placed. Nothing of theirs is known to be gone.
    pub incomplete: BTreeSet<TenantName>,
}

/// All that a report shows of one tenant on one server.
pub(super) struct Showing {
    pub tenant: TenantName,
    pub holding: Holding,
    /// Whole units that it counts without naming them, with their plane and resource name.
    pub unnamed: SmallVec<[(Plane, Option<Name>, u64); 1]>,
    pub refs: [Vec<Name>; Plane::COUNT],
}

impl Showing {
    pub(super) fn unnamed_on(&self, plane: Plane) -> u64 {
        self.unnamed.iter().filter(|(on, ..)| *on == plane).map(|(.., count)| count).sum()
    }

    pub(super) fn read(&self, fabric: &Fabric, server: &Server, measure: &Measure) -> Reading {
        let mut reading = fabric.gauge(server).read(measure, &self.holding);
        let on_any_plane =
            *measure == Counter::GpusAllocated.into() && !fabric.planes().contains(Plane::Compute);
        reading.count = match measure {
            _ if self.unnamed.is_empty() => reading.count,
            _ if on_any_plane => {
                let per_plane =
                    Plane::ALL.iter().map(|&plane| self.holding[plane].len() + self.unnamed_on(plane));
                per_plane.fold(reading.count, u64::max)
            }
            _ if measure.counts_servers() => reading.count.max(self.unnamed_on(measure.plane()).min(1)),
            Measure::Counter(Counter::GpuShares) => reading.count,
            Measure::Counter(counter) => reading.count + self.unnamed_on(counter.plane()),
            Measure::Resource(name) => {
                let usual = server.hardware.resource_names.first().map(|(name, _)| name);
                let named_so = |(plane, given, _): &&(Plane, Option<Name>, u64)| {
                    *plane == Plane::Compute && given.as_ref().or(usual) == Some(name)
                };
                self.unnamed
                    .iter()
                    .filter(named_so)
                    .fold(reading.count, |sum, (.., count)| sum.saturating_add(*count))
            }
        };
        reading
    }
}

impl Listing {
    pub(super) fn covered<'a>(&'a self, fabric: &'a Fabric) -> impl Iterator<Item = &'a Server> {
        let all = self.header.covers_all.then(|| fabric.servers_in_service()).into_iter().flatten();
        all.chain(self.covers.iter().map(|&server| &fabric.servers[server]))
    }

    pub(super) fn on(&self, server: ServerIx) -> &[Showing] {
        self.servers.get(&server).map_or(&[], Vec::as_slice)
    }

    pub(super) fn sees(&self, measure: &Measure) -> bool {
        self.header.sees.contains(measure)
    }

    fn showing(&mut self, server: ServerIx, tenant: &TenantName, hold: &ReportedHold) -> &mut Showing {
        let showings = self.servers.entry(server).or_insert_with(|| Vec::with_capacity(1));
        let index = showings.binary_search_by(|showing| showing.tenant.cmp(tenant)).unwrap_or_else(|index| {
            let (tenant, holding, unnamed) = (tenant.clone(), Holding::default(), SmallVec::new());
            showings.insert(index, Showing { tenant, holding, unnamed, refs: Default::default() });
            index
        });
        // Sorted, so that the order of a source's list is no change of evidence.
        let refs = &mut showings[index].refs[hold.plane() as usize];
        if let Some(reference) = &hold.reference
            && let Err(place) = refs.binary_search(reference)
        {
            refs.insert(place, reference.clone());
            refs.truncate(REFS);
        }
        &mut showings[index]
    }
}

/// The names in a report that match nothing, and others that deserve a look.
#[derive(Default)]
struct Strays {
    servers: BTreeSet<ServerName>,
    uncovered: BTreeSet<ServerName>,
    devices: BTreeSet<String>,
    ambiguous: BTreeSet<ServerName>,
    /// Units that it names only by a UUID or GUID which the inventory lacks.
    unplaced: BTreeMap<(TenantName, Measure), u64>,
}

impl Draft<'_> {
    pub(super) fn listing(
        &mut self,
        source: &Name,
        (observed_at, header): (Time, ReportHeader),
        covers: &[ServerName],
        tenants: &[TenantReport],
    ) -> Listing {
        let (fabric, mut strays) = (&*self.fabric, Strays::default());
        let covers =
            covers.iter().filter_map(|name| strays.server(fabric, name)).map(|server| server.ix).collect();
        let (source, servers, totals) = (source.clone(), BTreeMap::new(), BTreeMap::new());
        let mut listing = Listing {
            source,
            observed_at,
            header,
            covers,
            tenants: BTreeSet::new(),
            servers,
            totals,
            incomplete: BTreeSet::new(),
        };

        for report in tenants {
            let tenant = &fabric.tenant_reported(report);
            listing.tenants.insert(tenant.clone());
            report.holds.iter().for_each(|hold| strays.place(fabric, &mut listing, tenant, hold));
            for (measure, &value) in
                report.counters.iter().filter(|(measure, _)| listing.header.sees.contains(measure))
            {
                let total = listing.totals.entry((tenant.clone(), measure.clone())).or_default();
                *total = total.saturating_add(value);
            }
        }
        settle_totals(fabric, &mut listing, strays.unplaced);

        self.warn_of("these names match no server, so what was said of them is left out", strays.servers);
        self.warn_of(
            "holds on these servers are left out, since covers does not name them",
            strays.uncovered,
        );
        self.warn_of("these match no GPU of the inventory", strays.devices);
        self.warn_of(
            "slots alone are ambiguous where a GPU is absent, so name them by UUID on",
            strays.ambiguous,
        );
        listing
    }
}

/// Keeps the totals that differ from the sum over the servers: given ones, and those with unplaced units.
fn settle_totals(fabric: &Fabric, listing: &mut Listing, unplaced: BTreeMap<(TenantName, Measure), u64>) {
    if listing.totals.is_empty() && unplaced.is_empty() {
        return;
    }
    let mut sums = BTreeMap::<_, u64>::new();
    for (&server, showings) in &listing.servers {
        for (showing, measure) in itertools::iproduct!(showings, &listing.header.sees) {
            let sum = sums.entry((&showing.tenant, measure)).or_default();
            *sum = sum.saturating_add(showing.read(fabric, &fabric.servers[server], measure).count);
        }
    }
    let sum = |(tenant, measure): &(TenantName, Measure)| sums.get(&(tenant, measure)).copied().unwrap_or(0);
    for (key, units) in unplaced {
        listing.totals.entry(key).or_insert_with_key(|key| sum(key).saturating_add(units));
    }
    listing.totals.retain(|key, total| *total != sum(key));
}

impl Strays {
    fn server<'a>(&mut self, fabric: &'a Fabric, name: &ServerName) -> Option<&'a Server> {
        let server = fabric.server_known_as(name).filter(|server| !server.hardware.stated.retired);
        if server.is_none() {
            self.servers.insert(name.clone());
        }
        server
    }

    /// Adds one hold to the listing. A GPU that the inventory lacks still counts on its server, without a name.
    fn place(&mut self, fabric: &Fabric, listing: &mut Listing, tenant: &TenantName, hold: &ReportedHold) {
        let server = hold.server.as_ref().and_then(|name| self.server(fabric, name));
        let is_gpu = |&(server, device): &Place| {
            let hardware = &fabric.servers[server].hardware;
            hardware.gpus.contains(device) && !hardware.stated.retired
        };
        // One GPU may be named in several ways, so only the way with the most strays counts.
        let (mut gpus, mut unknown) = (SmallVec::<[Place; 8]>::new(), [0; 3]);
        let mut look_up =
            |way: usize, place: Option<Place>, name: &dyn std::fmt::Display| match place.filter(is_gpu) {
                Some(place) => gpus.push(place),
                None => {
                    unknown[way] += 1;
                    self.devices.insert(name.to_string());
                }
            };
        for (server, &slot) in itertools::iproduct!(server, &hold.gpu_ids) {
            let place = server.hardware.gpu_in(slot).map(|gpu| (server.ix, gpu));
            look_up(0, place, &format_args!("GPU {slot} of {}", server.name));
        }
        hold.uuids.iter().for_each(|uuid| look_up(1, fabric.uuids.get(uuid).copied(), uuid));
        hold.guids.iter().for_each(|guid| look_up(2, fabric.guids.get(guid).copied(), guid));
        let names = [hold.gpu_ids.len(), hold.uuids.len(), hold.guids.len()].into_iter().max().unwrap_or(0);
        gpus.sort_unstable();
        gpus.dedup();
        let unknown = unknown.into_iter().max().unwrap_or(0).min(names.saturating_sub(gpus.len()) as u64);

        let mut is_covered = |listing: &Listing, server: &Server| {
            let covered = listing.header.covers_all || listing.covers.contains(&server.ix);
            self.uncovered.extend((!covered).then(|| server.name.clone()));
            covered
        };
        let (plane, is_share) = (hold.plane(), !hold.resources.is_empty());
        let draw = |showing: &mut Showing, device: Option<DeviceIndex>| {
            hold.resources
                .iter()
                .for_each(|(name, &amount)| showing.holding.add_amount((device, name.clone()), amount));
        };
        for gpus in gpus.chunk_by(|left, right| left.0 == right.0) {
            if is_covered(listing, &fabric.servers[gpus[0].0]) {
                let showing = listing.showing(gpus[0].0, tenant, hold);
                match is_share {
                    true => gpus.iter().for_each(|&(_, gpu)| draw(showing, Some(gpu))),
                    false => {
                        showing.holding[plane] |= &gpus.iter().map(|&(_, gpu)| gpu).collect::<DeviceSet>()
                    }
                }
            }
        }

        if server.is_none() && (unknown > 0 || gpus.is_empty()) {
            listing.incomplete.insert(tenant.clone());
            // On an unknown server they are no units of this fabric. With none named, they may well be.
            let measure = Measure::from(Counter::of_units(plane));
            if hold.server.is_none() && !is_share && listing.header.covers_all && listing.sees(&measure) {
                *self.unplaced.entry((tenant.clone(), measure)).or_default() += unknown;
            }
        }
        let Some(server) = server.filter(|server| is_covered(listing, server)) else { return };
        let showing = listing.showing(server.ix, tenant, hold);
        showing.holding.attachment = showing.holding.attachment.max(hold.attachment);
        let mut count = hold.count + if is_share { 0 } else { unknown };
        if is_share && names == 0 {
            draw(showing, hold.device.as_ref().and_then(|name| server.hardware.device_named(name)));
            // Under a GPU's resource name an amount means whole GPUs.
            for (name, &amount) in
                hold.resources.iter().filter(|(name, _)| fabric.resources.get(*name) == Some(&true))
            {
                showing.holding.amounts.retain(|(_, held), _| held != name);
                showing.unnamed.push((Plane::Compute, Some(name.clone()), amount.min(u32::MAX.into())));
                count = 0;
            }
        }
        if count > 0 {
            match showing.unnamed.iter_mut().find(|(on, name, _)| *on == plane && *name == hold.resource_name)
            {
                Some((.., sum)) => *sum += count,
                None => showing.unnamed.push((plane, hold.resource_name.clone(), count)),
            }
        }
        if hold.uuids.is_empty()
            && hold.guids.is_empty()
            && !hold.gpu_ids.is_empty()
            && server.hardware.gpus != server.hardware.slotted
        {
            self.ambiguous.insert(server.name.clone());
        }
    }
}
