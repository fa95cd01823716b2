//! Tenants and their allocations.

use std::collections::BTreeMap;

use gpuledger_schema::{
    AllocationId, AllocationView, Name, ObservedView, Page, PartitionView, Pkey, Plane, Planes, Query,
    Refusal, TenantView, Terms, nvlink_domain,
};
use itertools::{Either, Itertools};

use super::{Reader, after, parse_cursor};
use crate::state::{Allocation, Tenant};
use crate::usage::WHOLE;

impl Reader<'_> {
    pub fn planes(&self) -> Planes {
        self.fabric.planes()
    }

    /// Refuses a plane that the fabric lacks.
    pub fn check_plane(&self, plane: Plane) -> Result<(), Refusal> {
        self.fabric.check_planes(plane.into()).map(drop)
    }

    pub fn tenants(&self, query: &Query) -> Result<Page<TenantView>, Refusal> {
        let tenants = self
            .fabric
            .tenants
            .sorted_from(after(query))
            .filter(|tenant| tenant.live && self.may_see(tenant.ix));
        self.state.page(query, tenants, |tenant| tenant.name.to_string(), |tenant| self.tenant_view(tenant))
    }

    pub fn tenant(&self, name: &str) -> Result<TenantView, Refusal> {
        self.tenant_row(name)?;
        Ok(self.tenant_view(self.live_tenant(name)?))
    }

    /// How many servers its view has to go through.
    pub fn tenant_servers(&self, name: &str) -> usize {
        self.tenant_row(name).map_or(0, |tenant| tenant.servers.len())
    }

    fn tenant_view(&self, tenant: &Tenant) -> TenantView {
        let (fabric, account) = (self.fabric, tenant.account.as_ref().expect("a live tenant has an account"));
        let mut resources = BTreeMap::<Name, u64>::new();
        for server in fabric.servers_of(tenant) {
            for (name, amount) in fabric.gauge(server).resources(&server.holding(tenant.ix)) {
                let sum = resources.entry(name.clone()).or_default();
                *sum = sum.saturating_add(amount);
            }
        }
        let claims = fabric.claims(tenant).filter(|&claim| self.own.is_none() || !fabric.is_inherited(claim));
        let observed = claims.map(|claim| ObservedView {
            source: claim.source.name.clone(),
            counter: claim.measure.clone(),
            ledger: fabric.ledger_value(claim),
            observed: claim.observed(),
        });
        let (held, unhealthy) = tenant.meters.held();
        TenantView {
            id: account.profile.tenant_id,
            name: tenant.name.clone(),
            description: account.profile.description.clone(),
            max_gpus_allowed: account.profile.max_gpus_allowed,
            aliases: account.profile.aliases.clone(),
            pkey: tenant.numbers[Plane::Infiniband].map(Pkey),
            nvlink_partitions: self.nvlink_partitions(tenant),
            counters: tenant.counters,
            resources: resources.into_iter().collect(),
            gpus_charged: held as f64 / WHOLE as f64,
            unhealthy_gpus: unhealthy.div_ceil(WHOLE),
            verdict: fabric.verdict(tenant, self.now),
            observed: observed.collect(),
            created_at: account.created_at,
            updated_at: account.updated_at,
        }
    }

    fn nvlink_partitions(&self, tenant: &Tenant) -> Vec<PartitionView> {
        let Some(partition_id) = tenant.numbers[Plane::Nvlink] else { return Vec::new() };
        let mut domains = BTreeMap::<&str, u64>::new();
        for server in self.fabric.servers_of(tenant) {
            let domain = nvlink_domain(&server.name, &server.hardware.stated.facts.labels);
            *domains.entry(domain).or_default() += server.holding(tenant.ix)[Plane::Nvlink].len();
        }
        let held = domains.into_iter().filter(|&(_, gpus)| gpus > 0);
        held.map(|(domain, gpus)| PartitionView { domain: domain.into(), partition_id, gpus }).collect()
    }

    /// The current ones, oldest first.
    pub fn allocations(&self, query: &Query) -> Result<Page<AllocationView>, Refusal> {
        let fabric = self.fabric;
        let cursor: Option<AllocationId> = parse_cursor(query.cursor.as_deref())?;
        let ids = match self.tenant_filter(query.tenant.as_ref())? {
            Some(tenant) => {
                let lots = fabric.servers_of(tenant).flat_map(|server| server.lots_of(tenant.ix));
                Either::Left(
                    lots.map(|lot| lot.allocation).filter(|&id| Some(id) > cursor).sorted_unstable().dedup(),
                )
            }
            None => Either::Right(fabric.allocations.ids_after(cursor)),
        };
        self.state
            .page(query, ids, AllocationId::to_string, |id| self.allocation_view(id, &fabric.allocations[id]))
    }

    /// A current one. An ended one is in the log, from `id.seq()` on.
    pub fn allocation(&self, id: AllocationId) -> Option<AllocationView> {
        let allocation =
            self.fabric.allocations.get(id).filter(|allocation| self.may_see(allocation.tenant))?;
        Some(self.allocation_view(id, allocation))
    }

    fn allocation_view(&self, id: AllocationId, allocation: &Allocation) -> AllocationView {
        let mut holds = Vec::new();
        for server in
            allocation.servers.iter().map(|&ix| &self.fabric.servers[ix]).sorted_by_key(|server| &server.name)
        {
            server
                .lots
                .iter()
                .filter(|lot| lot.allocation == id)
                .for_each(|lot| server.write_holds(&lot.holding, &mut holds));
        }
        let terms = Terms::clone(&allocation.terms);
        AllocationView {
            id,
            tenant: self.fabric.tenants[allocation.tenant].name.clone(),
            holds,
            labels: terms.labels,
            membership: terms.membership,
            adopted_from: terms.adopted_from,
            created_at: allocation.created_at,
            expires_at: terms.expires_at,
            ended_at: None,
        }
    }
}
