//! Every way in which holds end.

use gpuledger_schema::{AllocationId, Event, Plane, Planes, Release, ReleaseCause, Released};
use smallvec::SmallVec;

use super::{Decision, Draft, runs};
use crate::state::{DeviceSet, Holding, Lot, Server, ServerIx, TenantIx};

/// What leaves one lot.
pub(super) struct Cut {
    pub allocation: AllocationId,
    pub server: ServerIx,
    pub holding: Holding,
}

pub(super) type Cuts = SmallVec<[Cut; 1]>;

pub(super) fn all_planes() -> Planes {
    Plane::ALL.iter().copied().collect()
}

impl Draft<'_> {
    pub(super) fn release(&mut self, fields: &Release) -> Decision {
        let fabric = &*self.fabric;
        let tenant = fabric.tenant(&fields.tenant)?;
        // Naming every plane of a fabric without `compute` must not leave its attachments behind.
        let named = fields.planes.map(|planes| fabric.check_planes(planes)).transpose()?;
        let planes = named.filter(|&planes| planes != fabric.planes()).unwrap_or_else(all_planes);

        let mut cuts = Cuts::new();
        let mut cut = |server: &Server, gpus: Option<&DeviceSet>| {
            server.cut(tenant.ix, planes, &mut cuts, |lot| lot.holding.part(planes, gpus));
        };
        match (fields.allocation, &fields.servers) {
            (Some(id), _) => cuts = self.cuts_of(tenant.ix, id, planes),
            (None, Some(names)) => {
                let mut servers = SmallVec::<[&Server; 1]>::new();
                for name in names {
                    // Nothing is held on a retired server, so releasing it succeeds.
                    servers.push(fabric.server_known_as(name).map_or_else(|| fabric.server(name), Ok)?);
                }
                servers.sort_by_key(|server| server.ix);
                servers.dedup_by_key(|server| server.ix);
                for server in servers.into_iter().filter(|server| !server.hardware.retired) {
                    cut(
                        server,
                        fields.gpu_ids.as_deref().map(|slots| server.gpus_in(slots)).transpose()?.as_ref(),
                    );
                }
            }
            (None, None) => fabric.servers_of(tenant).for_each(|server| cut(server, None)),
        }
        self.emit_release(tenant.ix, cuts, ReleaseCause::Requested);
        Ok(())
    }

    /// None if the allocation has ended or is another tenant's, so a late release touches no new holder.
    pub(super) fn cuts_of(&self, tenant: TenantIx, id: AllocationId, planes: Planes) -> Cuts {
        let mut cuts = Cuts::new();
        let allocation = self.fabric.allocations.get(&id).filter(|allocation| allocation.tenant == tenant);
        for &server in allocation.iter().flat_map(|allocation| &allocation.servers) {
            let select = |lot: &Lot| {
                if lot.allocation == id { lot.holding.part(planes, None) } else { Holding::default() }
            };
            self.fabric.servers[server].cut(tenant, planes, &mut cuts, select);
        }
        cuts
    }

    /// Records the cuts: an event for each allocation, then one for each server that they leave shared.
    pub(super) fn emit_release(&mut self, tenant: TenantIx, mut cuts: Cuts, cause: ReleaseCause) {
        let servers = &self.fabric.servers;
        cuts.sort_by(|left, right| {
            left.allocation
                .cmp(&right.allocation)
                .then_with(|| servers[left.server].name.cmp(&servers[right.server].name))
        });
        let name = self.fabric.tenants[tenant].name.clone();
        let mut broken_up = Vec::new();
        for cuts in cuts.chunk_by(|left, right| left.allocation == right.allocation) {
            let (allocation, mut holds, mut emptied) =
                (cuts[0].allocation, Vec::with_capacity(cuts.len()), 0);
            for Cut { server, holding, .. } in cuts {
                let server = &self.fabric.servers[*server];
                server.write_holds(holding, &mut holds);
                emptied += server
                    .lots
                    .iter()
                    .filter(|lot| lot.allocation == allocation && lot.holding == *holding)
                    .count();
                let part_of = |lot: &Lot| lot.allocation == allocation || !holding[Plane::Compute].is_empty();
                if cause != ReleaseCause::Replaced
                    && server.lots.iter().any(|lot| lot.holding.is_dedicated() && part_of(lot))
                {
                    broken_up.push(server.ix);
                }
            }
            let ends = emptied == self.fabric.allocations[&allocation].servers.len();
            let mut runs = runs(holds).peekable();
            while let Some(holds) = runs.next() {
                let ended = ends && runs.peek().is_none();
                self.emit(Event::Released(Released {
                    tenant: name.clone(),
                    allocation,
                    holds,
                    cause,
                    ended,
                }));
            }
        }
        for server in broken_up {
            let server = &self.fabric.servers[server];
            if server.holding(tenant).is_dedicated() {
                self.emit(Event::AttachmentShared { tenant: name.clone(), server: server.name.clone() });
            }
        }
    }
}

impl Server {
    /// Cuts what `select` takes of each of the tenant's lots. With a GPU or the server go the tenant's ports on
    /// it, on those of `planes` that have any, whichever allocation gave them.
    pub(super) fn cut(
        &self,
        tenant: TenantIx,
        planes: Planes,
        cuts: &mut Cuts,
        mut select: impl FnMut(&Lot) -> Holding,
    ) {
        let (first, mut before, mut rest) = (cuts.len(), Holding::default(), Holding::default());
        for lot in self.lots_of(tenant) {
            let holding = select(lot);
            before.add(&lot.holding);
            rest.add(&lot.holding.clone().without(&holding));
            cuts.push(Cut { allocation: lot.allocation, server: self.ix, holding });
        }
        let given_up = before.given_up(&rest, &self.hardware);
        if !given_up.is_empty() {
            for (lot, cut) in self.lots_of(tenant).zip(&mut cuts[first..]) {
                cut.holding.add(&lot.holding.part(planes.east_west(), Some(&given_up)));
            }
        }
        for index in (first..cuts.len()).rev() {
            if cuts[index].holding.is_empty() {
                cuts.swap_remove(index);
            }
        }
    }
}
