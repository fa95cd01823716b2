//! Every way in which holds end.

use gpuledger_schema::{
    AllocationId, Attachment, Event, GpuId, Plane, Planes, Release, ReleaseCause, Released, TenantName,
};
use smallvec::SmallVec;

use super::grant::once_each;
use super::{Decision, Draft, runs};
use crate::state::{Holding, Lot, Server, ServerIx, TenantIx};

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
        if fields.or_deleted && fabric.is_deleted(&fields.tenant) {
            return Ok(());
        }
        let tenant = fabric.tenant(&fields.tenant)?;
        // Naming every plane of a fabric without `compute` must not leave its attachments behind.
        let named = fields.planes.map(|planes| fabric.check_planes(planes)).transpose()?;
        let planes = named.filter(|&planes| planes != fabric.planes()).unwrap_or_else(all_planes);

        let mut cuts = Cuts::new();
        // It takes the units on the `named` planes, and on `planes` the ports that go with those.
        let mut cut = |server: &Server, slots: Option<&[GpuId]>, named: Planes, planes: Planes| -> Decision {
            // Nothing is held on a retired server, so releasing it succeeds.
            if !server.hardware.stated.retired {
                let gpus = slots
                    .map(|slots| server.gpus_in(slots))
                    .transpose()?
                    .map(|gpus| server.hardware.with_parts(gpus));
                server.cut(tenant.ix, planes, &mut cuts, |lot| match fields.assigned && !lot.is_assigned() {
                    true => Holding::default(),
                    false => lot.holding.part(named, gpus.as_ref()),
                });
            }
            Ok(())
        };
        let known = |name| fabric.server_known_as(name).map_or_else(|| fabric.server(name), Ok);
        match (fields.allocation, &fields.servers, &fields.holds) {
            (Some(id), ..) => cuts = self.cuts_of(tenant.ix, id, planes),
            (None, Some(names), _) => {
                let mut servers = SmallVec::<[&Server; 1]>::new();
                for name in names {
                    servers.push(known(name)?);
                }
                servers.sort_by_key(|server| server.ix);
                servers.dedup_by_key(|server| server.ix);
                if fields.assigned {
                    servers.retain(|server| {
                        server.lots_of(tenant.ix).any(Lot::is_assigned)
                            && !server.holding(tenant.ix).is_dedicated()
                    });
                }
                servers
                    .into_iter()
                    .try_for_each(|server| cut(server, fields.gpu_ids.as_deref(), planes, planes))?;
            }
            (None, None, Some(holds)) => {
                for (server, hold) in once_each(holds, |hold| known(&hold.server))? {
                    let keeps_ports = hold.shared && !server.holding(tenant.ix).is_dedicated();
                    let named =
                        planes.iter().filter(|plane| !(keeps_ports && plane.is_east_west())).collect();
                    // Of GPUs that are named, those that it gives up still take their ports along.
                    cut(
                        server,
                        hold.gpu_ids.as_deref(),
                        named,
                        if hold.gpu_ids.is_some() { planes } else { named },
                    )?;
                }
            }
            (None, None, None) => {
                fabric.servers_of(tenant).try_for_each(|server| cut(server, None, planes, planes))?
            }
        }
        self.emit_release(tenant.ix, cuts, ReleaseCause::Requested);
        Ok(())
    }

    /// Ends the shared attachments on which the tenant holds nothing else.
    pub(super) fn detach_from_empty(&mut self, name: &TenantName) -> Decision {
        let (tenant, mut cuts) = (self.fabric.tenant(name)?, Cuts::new());
        let empty = Holding::default().attached(Some(Attachment::Shared));
        for server in self.fabric.servers_of(tenant).filter(|server| server.holding(tenant.ix) == empty) {
            server.cut(tenant.ix, all_planes(), &mut cuts, |lot| lot.holding.clone());
        }
        self.emit_release(tenant.ix, cuts, ReleaseCause::Requested);
        Ok(())
    }

    /// None if the allocation has ended or is another tenant's, so a late release touches no new holder.
    pub(super) fn cuts_of(&self, tenant: TenantIx, id: AllocationId, planes: Planes) -> Cuts {
        let mut cuts = Cuts::new();
        let allocation = self.fabric.allocations.get(id).filter(|allocation| allocation.tenant == tenant);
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
                if cause != ReleaseCause::Replaced
                    && !holding.gpus().is_empty()
                    && server.lots.iter().any(|lot| lot.holding.is_dedicated())
                {
                    broken_up.push(server.ix);
                }
            }
            let ends = emptied == self.fabric.allocations[allocation].servers.len();
            let mut runs = runs(holds).peekable();
            while let Some(holds) = runs.next() {
                let ended = ends && runs.peek().is_none();
                self.emit(Event::Released(Released {
                    tenant: name.clone(),
                    allocation,
                    holds: holds.into(),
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

impl Lot {
    /// Whether these are ports by themselves, which did not come with a server or its GPUs.
    fn is_assigned(&self) -> bool {
        self.holding.attachment.is_none() && !self.holding.computes() && !self.holding.ports().is_empty()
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
