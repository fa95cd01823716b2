//! Grants and releases.

use gpuledger_schema::{AllocationId, Attachment, Grant, Released, ServerName, TenantName, Time};
use smallvec::SmallVec;

use super::totals::{Side, post_holding, post_sights};
use crate::ahead::Guess;
use crate::state::{Allocation, Fabric, Gauge, Holding, Lot, Past, Server, ServerIx, Stranding, TenantIx};

impl Fabric {
    pub(super) fn grant(&mut self, at: Time, grant: &Grant, guess: Guess) {
        let (tenant, id) = (self.tenants.intern_likely(&grant.tenant, guess.tenant), grant.allocation);
        let mut servers = SmallVec::<[ServerIx; 4]>::new();
        for holds in grant.holds.chunk_by(|left, right| left.server == right.server) {
            let ix = self.servers.intern_likely(&holds[0].server, guess.server);
            servers.push(ix);
            self.change_holds(at, ix, tenant, id, |server| {
                let holding = server.read_holds(holds);
                match server.lots.binary_search_by_key(&id, |lot| lot.allocation) {
                    Ok(index) => server.lots[index].holding.add(&holding),
                    Err(index) => {
                        insert_tightly(&mut server.lots, index, Lot { tenant, allocation: id, holding })
                    }
                }
            });
        }
        let allocation = self.allocations.or_new(id, || {
            self.leases.extend(grant.terms.expires_at.map(|end| (end, id)));
            Allocation { id, tenant, created_at: at, terms: grant.terms.clone(), servers: SmallVec::new() }
        });
        let all = &mut allocation.servers;
        all.extend(servers);
        all.sort_unstable();
        all.dedup();
    }

    pub(super) fn release(&mut self, at: Time, released: &Released, guess: Guess) {
        let (tenant, id) = (self.tenants.intern_likely(&released.tenant, guess.tenant), released.allocation);
        let mut left = SmallVec::<[ServerIx; 4]>::new();
        for holds in released.holds.chunk_by(|left, right| left.server == right.server) {
            let ix = self.servers.intern_likely(&holds[0].server, guess.server);
            self.change_holds(at, ix, tenant, id, |server| {
                let holding = server.read_holds(holds);
                let index = server.lots.binary_search_by_key(&id, |lot| lot.allocation);
                let index = index.expect("only what is held is released");
                server.lots[index].holding.remove(&holding);
                if server.lots[index].holding.is_empty() {
                    server.lots.remove(index);
                    left.push(ix);
                }
            });
        }
        self.tenants[tenant].released_at = Some(at);
        if released.ended {
            let allocation = self.allocations.remove(id).expect("only what is held is released");
            assert_eq!(allocation.servers.len(), left.len(), "an allocation ends with its last hold");
            if let Some(end) = allocation.terms.expires_at {
                self.leases.remove(&(end, id));
            }
        } else if !left.is_empty() {
            left.sort_unstable();
            self.allocations[id].servers.retain(|server| left.binary_search(server).is_err());
        }
    }

    pub(super) fn share_attachment(&mut self, at: Time, tenant: &TenantName, server: &ServerName) {
        let (tenant, ix) = (self.tenants.intern(tenant), self.servers.intern(server));
        let lots = &self.servers[ix].lots;
        let index = lots
            .iter()
            .position(|lot| lot.holding.is_dedicated())
            .expect("only a dedicated server is shared");
        self.change_holds(at, ix, tenant, lots[index].allocation, |server| {
            server.lots[index].holding.attachment = Some(Attachment::Shared);
        });
    }

    pub(super) fn renew(&mut self, id: AllocationId, end: Time) {
        if let Some(former) = self.allocations[id].terms.expires_at.replace(end) {
            self.leases.remove(&(former, id));
        }
        self.leases.insert((end, id));
    }

    /// The one way in which holds change.
    fn change_holds(
        &mut self,
        at: Time,
        ix: ServerIx,
        tenant_ix: TenantIx,
        allocation: AllocationId,
        change: impl FnOnce(&mut Server),
    ) {
        let (planes, server) = (self.planes(), &mut self.servers[ix]);
        let was_mentioned = server.mentions(tenant_ix);
        let before = server.holding(tenant_ix);
        post_sights(&mut self.tenants, planes, server, Side::Out);
        change(server);
        post_sights(&mut self.tenants, planes, server, Side::In);
        let after = server.holding(tenant_ix);
        self.room.holds_changed(server);

        let (tenant, gauge) = (&mut self.tenants[tenant_ix], Gauge { planes, hardware: &server.hardware });
        post_holding(tenant, at, gauge, &before, Side::Out);
        post_holding(tenant, at, gauge, &after, Side::In);
        tenant.changed = Some((at, ix));
        if !was_mentioned {
            tenant.servers.insert(ix);
        }

        let stranded = before.given_up(&after, &server.hardware) & &after.ports();
        let restrand = !stranded.is_empty() || !server.strandings.is_empty();
        let attached = before.attachment.is_none() && after.attachment.is_some();
        let forgotten =
            server.remember(Past { tenant: tenant_ix, holding: before, until: at, ended_by: allocation });
        if restrand {
            let still = if attached { Holding::default() } else { after };
            let idle_ports = still.ports() - &still.computes_on(&server.hardware);
            self.change_strandings(ix, tenant_ix, |strandings| {
                let gpus = strandings.iter().fold(stranded, |gpus, older| gpus - &older.gpus);
                strandings.push(Stranding { tenant: tenant_ix, gpus, since: at, opened: false });
                strandings.iter_mut().for_each(|each| each.gpus = &each.gpus & &idle_ports);
            });
        }
        for Past { tenant, until, .. } in forgotten {
            self.tenants[tenant].forgotten_until = self.tenants[tenant].forgotten_until.max(until);
            self.note_mention(ix, tenant);
        }
    }

    /// Changes one tenant's strandings on a server, and the indexes over them.
    pub(super) fn change_strandings(
        &mut self,
        ix: ServerIx,
        tenant: TenantIx,
        change: impl FnOnce(&mut Vec<Stranding>),
    ) {
        let all = &mut self.servers[ix].strandings;
        let mut own: Vec<_> = all.extract_if(.., |stranding| stranding.tenant == tenant).collect();
        for stranding in &own {
            self.unopened_strandings.remove(&(stranding.since, ix, tenant));
        }
        change(&mut own);
        own.retain(|stranding| !stranding.gpus.is_empty());
        let unopened = own.iter().filter(|stranding| !stranding.opened);
        self.unopened_strandings.extend(unopened.map(|stranding| (stranding.since, ix, tenant)));
        if own.is_empty() {
            self.tenants[tenant].stranded_on.remove(&ix);
        } else {
            self.tenants[tenant].stranded_on.insert(ix);
        }
        all.extend(own);
    }
}

/// Most servers never have a second lot, so `Vec`'s room for four would be wasted on each.
fn insert_tightly<T>(items: &mut Vec<T>, index: usize, item: T) {
    if items.capacity() == 0 {
        items.reserve_exact(1);
    }
    items.insert(index, item);
}
