//! Keeps each tenant's totals equal to the sums over its servers.
//!
//! No event adds to or subtracts from a counter. Each change takes the server's part out of the totals,
//! changes the server, and puts its part back in, so a total cannot drift from the holds behind it.

use std::ops::{AddAssign, SubAssign};

use gpuledger_schema::{Planes, Time};

use crate::collections::Table;
use crate::state::{Fabric, Gauge, Holding, Server, ServerIx, Sight, Stated, Tenant, TenantIx};
use crate::usage;

#[derive(Clone, Copy)]
pub(super) enum Side {
    Out,
    In,
}

impl Side {
    fn post<T: AddAssign + SubAssign>(self, total: &mut T, amount: T) {
        match self {
            Self::Out => *total -= amount,
            Self::In => *total += amount,
        }
    }
}

pub(super) fn post_holding(tenant: &mut Tenant, at: Time, gauge: Gauge, holding: &Holding, side: Side) {
    if holding.is_empty() {
        return;
    }
    gauge
        .counters(holding)
        .iter()
        .for_each(|(counter, value)| side.post(&mut tenant.counters[counter], value));
    for (model, rate) in usage::rates(gauge.hardware, holding) {
        let total = tenant.meters.rate_from(at, model);
        side.post(&mut total.held, rate.held);
        side.post(&mut total.unhealthy, rate.unhealthy);
    }
}

/// One tenant's holds can turn another's leak into a conflict, so every sight on the server is posted.
#[inline]
pub(super) fn post_sights(tenants: &mut Table<Tenant>, planes: Planes, server: &Server, side: Side) {
    for sight in server.sights.iter().filter(|sight| !sight.suspected) {
        post_sight(&mut tenants[sight.tenant], planes, server, sight, side);
    }
}

#[inline(never)]
fn post_sight(tenant: &mut Tenant, planes: Planes, server: &Server, sight: &Sight, side: Side) {
    let excess = server.excess_now(planes, sight);
    let (leak, conflict) = server.split_excess(sight.tenant, &sight.measure, &excess);
    tenant.change_gap(&sight.source, &sight.measure, |gap| {
        side.post(&mut gap.shown, sight.reading.count.into());
        side.post(&mut gap.leak, leak.size().into());
        side.post(&mut gap.conflict, conflict.size().into());
    });
}

impl Fabric {
    pub(super) fn post_server(&mut self, at: Time, server: ServerIx, side: Side) {
        let server = &self.servers[server];
        let gauge = self.gauge(server);
        for tenant in server.tenants() {
            post_holding(&mut self.tenants[tenant], at, gauge, &server.holding(tenant), side);
        }
        post_sights(&mut self.tenants, gauge.planes, server, side);
    }

    pub(super) fn change_hardware(&mut self, at: Time, ix: ServerIx, change: impl FnOnce(&mut Stated)) {
        self.post_server(at, ix, Side::Out);
        let server = &mut self.servers[ix];
        server.hardware.restate(change);
        self.room.hardware_changed(server);
        self.post_server(at, ix, Side::In);
    }

    pub(super) fn change_sights(&mut self, ix: ServerIx, change: impl FnOnce(&mut Server)) {
        let (planes, server) = (self.planes(), &mut self.servers[ix]);
        let mut tenants: Vec<_> = server.sights.iter().map(|sight| sight.tenant).collect();
        post_sights(&mut self.tenants, planes, server, Side::Out);
        change(server);
        post_sights(&mut self.tenants, planes, server, Side::In);
        tenants.extend(server.sights.iter().map(|sight| sight.tenant));
        tenants.dedup();
        tenants.into_iter().for_each(|tenant| self.note_mention(ix, tenant));
    }

    /// Keeps the tenant's list of servers true for this one.
    pub(super) fn note_mention(&mut self, server: ServerIx, tenant: TenantIx) {
        let mentioned = self.servers[server].mentions(tenant);
        if mentioned && !self.tenants[tenant].servers.contains(&server) {
            self.tenants[tenant].servers.insert(server);
        } else if !mentioned {
            self.tenants[tenant].servers.remove(&server);
        }
    }
}
