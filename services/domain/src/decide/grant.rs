//! `allocate`, `assign` and `renew`.

use gpuledger_schema::{
    Allocate, AllocationId, Assign, Attachment, Code, Event, GpuId, Grant, Membership, Plane, Planes,
    Portion, Refusal, Renew, ServerName, Terms, Time,
};
use itertools::Itertools;
use smallvec::SmallVec;

use super::{Decision, Draft, runs};
use crate::state::{DeviceSet, Holding, Lot, Server, ServerIx, Tenant, TenantIx};
use crate::usage::{WHOLE, weight};

/// What is to be granted on one server.
pub(crate) type Pick = (ServerIx, Holding);
type Picks = SmallVec<[Pick; 1]>;

impl Draft<'_> {
    pub(super) fn allocate(&mut self, fields: &Allocate) -> Decision {
        let fabric = &*self.fabric;
        let tenant = fabric.tenant(&fields.tenant)?;
        let planes = fabric.check_planes(fields.planes.unwrap_or(fabric.planes()))?;
        let expires_at = self.lease(fields.ttl_seconds, fields.expires_at)?;
        let picks = match (&fields.want, &fields.holds) {
            (Some(want), _) => fabric.pick(tenant, want, planes)?.into(),
            (None, Some(holds)) => {
                let mut picks = Picks::new();
                for (server, hold) in once_each(holds, |hold| fabric.server(&hold.server))? {
                    let servers = std::slice::from_ref(&server.name);
                    picks.extend(self.attach(servers, hold.gpu_ids.as_deref(), hold.shared, planes)?);
                }
                picks
            }
            (None, None) => {
                let servers = fields.servers.as_deref().unwrap_or_default();
                self.attach(servers, fields.gpu_ids.as_deref(), fields.shared, planes)?
            }
        };
        let mut required = picks.iter().filter(|_| fields.if_attached).map(|&(ix, _)| &fabric.servers[ix]);
        if let Some(server) = required.find(|server| server.holding(tenant.ix).attachment.is_none()) {
            let detail = format!("{} is not attached to {}; attach it first", tenant.name, server.name);
            return Err(Code::NotFound.because(detail));
        }
        let terms = Terms { labels: fields.labels.clone(), expires_at, ..Terms::default() };
        self.grant(tenant.ix, picks, terms, Event::Allocated)
    }

    /// What `allocate` asks for by name: dedicated servers, some of their GPUs, or shared attachments.
    fn attach(
        &self,
        servers: &[ServerName],
        gpu_ids: Option<&[GpuId]>,
        shared: bool,
        planes: Planes,
    ) -> Decision<Picks> {
        // An attachment is a hold on `compute`, unless the fabric has no such plane to leave out.
        let attaches = planes.contains(Plane::Compute) || planes == self.fabric.planes();
        if shared && !attaches {
            return Err(Code::InvalidCommand.because("planes: a shared attachment is a hold on compute"));
        }
        let (gpu_ids, attachment) = match (gpu_ids, shared) {
            (gpu_ids, true) => (gpu_ids.or(Some(&[])), Some(Attachment::Shared)),
            (None, false) => (None, attaches.then_some(Attachment::Dedicated)),
            (gpu_ids, false) => (gpu_ids, None),
        };
        self.by_name(servers, gpu_ids, |gpus| Holding::of_units(gpus, planes).attached(attachment))
    }

    pub(super) fn assign(&mut self, fields: &Assign) -> Decision {
        let fabric = &*self.fabric;
        let tenant = fabric.tenant(&fields.tenant)?;
        let planes = fabric.check_planes(fields.planes.unwrap_or(fabric.planes().east_west()))?;
        if planes.is_empty() {
            let detail = format!(
                "fabric {} has no infiniband or nvlink plane, so no ports; use allocate",
                fabric.name
            );
            return Err(Code::NoSuchPlane.because(detail));
        }
        let expires_at = self.lease(fields.ttl_seconds, fields.expires_at)?;
        let picks =
            self.by_name(&fields.servers, fields.gpu_ids.as_deref(), |gpus| Holding::of_units(gpus, planes))?;
        let terms = Terms {
            labels: fields.labels.clone(),
            expires_at,
            membership: fields.membership,
            adopted_from: None,
        };
        self.grant(tenant.ix, picks, terms, Event::Assigned)
    }

    /// The same slots, or all, of each named server.
    fn by_name(
        &self,
        servers: &[ServerName],
        gpu_ids: Option<&[GpuId]>,
        shape: impl Fn(&DeviceSet) -> Holding,
    ) -> Decision<Picks> {
        let mut picks = Picks::new();
        for name in servers {
            let server = self.fabric.server(name)?;
            let holding = shape(
                &gpu_ids
                    .map_or_else(|| Ok(server.hardware.slotted.clone()), |slots| server.gpus_in(slots))?,
            );
            if holding.is_empty() {
                return Err(
                    Code::DeviceNotFound.because(format!("{name} has no GPUs; sync them as inventory first"))
                );
            }
            picks.push((server.ix, holding));
        }
        // Two names may be one server's.
        picks.sort_by(|(left, _), (right, _)| {
            self.fabric.servers[*left].name.cmp(&self.fabric.servers[*right].name)
        });
        picks.dedup_by_key(|(server, _)| *server);
        Ok(picks)
    }

    /// Grants what the tenant does not hold yet, if others, the gate and its quota allow it all.
    fn grant(
        &mut self,
        tenant: TenantIx,
        mut picks: Picks,
        terms: Terms,
        event: fn(Grant) -> Event,
    ) -> Decision {
        let mut already = None;
        let (mut growth, mut other_terms) = (0, Vec::new());
        for (ix, wanted) in &mut picks {
            let server = &self.fabric.servers[*ix];
            if let Some(membership) = terms.membership {
                self.check_membership(server, tenant, wanted, membership)?;
            }
            let mut held = server.holding(tenant);
            let whole = server.lots_of(tenant).find(|lot| wanted.clone().without(&lot.holding).is_empty());
            let whole = whole.map(|lot| lot.allocation);
            already = Some(whole.filter(|_| already.is_none_or(|same| same == whole)));

            let overlapping = server.lots_of(tenant).filter(|lot| {
                wanted.amounts.is_empty() && lot.holding.clone().without(wanted) != lot.holding
            });
            let ends = overlapping
                .map(|lot| (lot.allocation, self.fabric.allocations[lot.allocation].terms.expires_at));
            other_terms.extend(ends.filter(|&(_, end)| end != terms.expires_at));

            // Amounts add to what is held; units and attachments cannot be held twice.
            let amounts = std::mem::take(&mut wanted.amounts);
            wanted.remove(&held);
            wanted.amounts = amounts;
            if !wanted.is_empty() {
                self.admit(server, tenant, wanted)?;
                let before = weight(&server.hardware, &held);
                held.add(wanted);
                growth += weight(&server.hardware, &held) - before;
            }
        }
        check_quota(&self.fabric.tenants[tenant], growth)?;
        picks.retain(|(_, wanted)| !wanted.is_empty());
        self.already = already.flatten();
        if !other_terms.is_empty() {
            let ends = other_terms.into_iter().sorted().dedup().map(|(id, end)| match end {
                Some(end) => format!("{id} (until {end})"),
                None => format!("{id} (no end)"),
            });
            self.warn_of("what was held already keeps its own end, which renew changes, in allocation", ends);
        }
        self.emit_grant(tenant, self.next_id(AllocationId::new), &picks, terms, event);
        Ok(())
    }

    /// A port keeps the membership that it was granted with.
    fn check_membership(
        &self,
        server: &Server,
        tenant: TenantIx,
        wanted: &Holding,
        asked: Membership,
    ) -> Decision {
        for lot in server.lots_of(tenant) {
            let ports = &lot.holding[Plane::Infiniband] & &wanted[Plane::Infiniband];
            let has = || self.fabric.allocations[lot.allocation].terms.membership.unwrap_or(Membership::Full);
            if !ports.is_empty() && has() != asked {
                return Err(Code::AlreadyExists.because(format!(
                    "the ports of {} of {} are held with {} membership; to make it {asked}, release them and assign \
                     them again",
                    super::some_of(ports.iter().map(|gpu| server.hardware.describe(gpu))),
                    server.name,
                    has()
                )));
            }
        }
        Ok(())
    }

    /// Refuses what another tenant holds, and what the gate stops.
    pub(super) fn admit(&self, server: &Server, tenant: TenantIx, wanted: &Holding) -> Decision {
        if let Some(lot) = server.blocker(tenant, wanted) {
            return Err(self.taken(server, lot, wanted));
        }
        let devices = if wanted.is_dedicated() {
            server.hardware.slotted.clone()
        } else {
            wanted.devices(&server.hardware)
        };
        self.fabric.gate(server, Some(tenant), &devices).admit(&devices, self.discreet)
    }

    fn taken(&self, server: &Server, lot: &Lot, wanted: &Holding) -> Refusal {
        let (name, clash) = (&server.name, server.occupied_by(&lot.holding) & &server.occupied_by(wanted));
        let (holder, allocation) = match self.discreet {
            true => ("another tenant", String::new()),
            false => {
                (self.fabric.tenants[lot.tenant].name.as_str(), format!(" (allocation {})", lot.allocation))
            }
        };
        let blocker = if lot.holding.is_dedicated() {
            format!("{name} is dedicated to {holder}")
        } else if clash.is_empty() {
            format!("{name} cannot be dedicated while {holder} has a hold on it")
        } else {
            format!(
                "{holder} holds {} of {name}",
                super::some_of(clash.iter().map(|gpu| server.hardware.describe(gpu)))
            )
        };
        Code::GpuAlreadyAllocated
            .because(format!("{blocker}{allocation}; ask for others, or have them release it"))
    }

    /// Records a grant that is already allowed.
    pub(super) fn emit_grant(
        &mut self,
        tenant: TenantIx,
        allocation: AllocationId,
        picks: &[Pick],
        terms: Terms,
        event: fn(Grant) -> Event,
    ) {
        let mut holds = Vec::with_capacity(picks.len());
        picks
            .iter()
            .for_each(|(server, holding)| self.fabric.servers[*server].write_holds(holding, &mut holds));
        for holds in runs(holds).filter(|holds| !holds.is_empty()) {
            let tenant = self.fabric.tenants[tenant].name.clone();
            self.emit(event(Grant { tenant, allocation, holds: holds.into(), terms: terms.clone().into() }));
        }
        if !picks.is_empty() {
            self.number_latecomer(tenant);
        }
    }

    pub(super) fn renew(&mut self, fields: &Renew) -> Decision {
        let (tenant, id) = (self.fabric.tenant(&fields.tenant)?, fields.allocation);
        let Some(allocation) =
            self.fabric.allocations.get(id).filter(|allocation| allocation.tenant == tenant.ix)
        else {
            let detail =
                format!("{} has no current allocation {id}; if it has ended, allocate again", tenant.name);
            return Err(Code::NotFound.because(detail));
        };
        let end = self.lease(fields.ttl_seconds, fields.expires_at)?;
        self.already = Some(id);
        if let Some(expires_at) = end.filter(|_| end != allocation.terms.expires_at) {
            self.emit(Event::Renewed { tenant: fields.tenant.clone(), allocation: id, expires_at });
        }
        Ok(())
    }

    fn lease(&self, ttl_seconds: Option<u32>, expires_at: Option<Time>) -> Decision<Option<Time>> {
        match expires_at {
            Some(end) if end <= self.at => {
                Err(Code::InvalidCommand
                    .because(format!("expiresAt: {end} has passed; it is now {}", self.at)))
            }
            end => Ok(end.or(ttl_seconds.map(|seconds| self.at.plus_seconds(seconds)))),
        }
    }
}

/// The portions with their servers, in the order of their names. Two names may be one server's.
pub(super) fn once_each<'a>(
    holds: &'a [Portion],
    server: impl Fn(&'a Portion) -> Decision<&'a Server>,
) -> Decision<Vec<(&'a Server, &'a Portion)>> {
    let mut found: Vec<_> =
        holds.iter().map(|hold| server(hold).map(|server| (server, hold))).try_collect()?;
    found.sort_by_key(|&(server, _)| &server.name);
    match found.iter().tuple_windows().find(|((left, _), (right, _))| left.ix == right.ix) {
        Some(((_, left), (_, right))) => Err(Code::InvalidCommand
            .because(format!("holds: {} and {} are one server; name it once", left.server, right.server))),
        None => Ok(found),
    }
}

/// Only growth is refused, so a tenant that is over its quota can still add ports to GPUs that it holds.
fn check_quota(tenant: &Tenant, growth: u64) -> Decision {
    let Some(quota) = tenant.profile().and_then(|profile| profile.max_gpus_allowed) else { return Ok(()) };
    let (held, _) = tenant.meters.held();
    if growth == 0 || u128::from(held + growth) <= u128::from(quota) * u128::from(WHOLE) {
        return Ok(());
    }
    let [held, growth] = [held, growth].map(|weight| (weight as f64 / WHOLE as f64 * 1e4).round() / 1e4);
    Err(Code::QuotaExceeded.because(format!(
        "{} holds {held} of {quota} GPUs and asks for {growth} more; release some, or raise maxGpusAllowed",
        tenant.name
    )))
}
