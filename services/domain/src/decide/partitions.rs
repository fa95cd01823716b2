//! Which PKey and NVLink partition a tenant gets, and whom a source means by a PKey.

use gpuledger_schema::{
    Code, Counter, Event, Pkey, Plane, ReportedHold, TenantName, TenantProfile, TenantReport,
    unknown_nvlink_tenant,
};

use super::{Decision, Draft};
use crate::state::{DeviceSet, Fabric, Server, Tenant, TenantIx, named_pkeys};

impl Draft<'_> {
    /// Gives a tenant the numbers that it lacks, and the PKey that it names.
    pub(super) fn number_tenant(&mut self, ix: TenantIx) {
        for plane in self.fabric.planes().east_west().iter() {
            let (fabric, tenant) = (&*self.fabric, &self.fabric.tenants[ix]);
            let profile = tenant.profile().filter(|_| plane == Plane::Infiniband);
            let named = profile.into_iter().flat_map(named_pkeys);
            let named: Vec<_> =
                named.filter(|&pkey| fabric.pkey_holder(pkey).is_none_or(|holder| holder.ix == ix)).collect();
            match (named.first(), tenant.numbers[plane]) {
                (_, Some(own)) if named.is_empty() || named.contains(&Pkey(own)) => {}
                (Some(&pkey), _) => {
                    self.emit(Event::PkeyAssigned { tenant: tenant.name.clone(), pkey, named: true });
                }
                (None, _) => self.draw_number(ix, plane),
            }
        }
    }

    /// A tenant that came when all numbers were taken tries again whenever it is granted something.
    pub(super) fn number_latecomer(&mut self, ix: TenantIx) {
        for &plane in Plane::ALL.iter().filter(|plane| plane.is_east_west()) {
            let tenant = &self.fabric.tenants[ix];
            if tenant.numbers[plane].is_none() && tenant.counters[Counter::of_units(plane)] > 0 {
                self.draw_number(ix, plane);
            }
        }
    }

    fn draw_number(&mut self, ix: TenantIx, plane: Plane) {
        let fabric = &*self.fabric;
        let tenant = fabric.tenants[ix].name.clone();
        let number = fabric.pools[plane].vacant().find(|&number| !fabric.is_spoken_for(plane, number));
        match (number, plane) {
            (Some(number), Plane::Infiniband) => {
                self.emit(Event::PkeyAssigned { tenant, pkey: Pkey(number), named: false });
            }
            (Some(partition_id), _) => self.emit(Event::NvlinkPartitionAssigned { tenant, partition_id }),
            (None, _) => {
                let warning = format!(
                    "every {plane} partition is taken, so a tenant is left without one until it is granted \
                     ports while one is free; delete tenants that are no longer needed"
                );
                if !self.warnings.contains(&warning) {
                    self.warnings.push(warning);
                }
            }
        }
    }

    pub(super) fn check_pkeys(&self, profile: &TenantProfile) -> Decision {
        for pkey in named_pkeys(profile) {
            if let Some(holder) = self.fabric.pkey_holder(pkey).filter(|holder| holder.name != profile.tenant)
            {
                let holder = &holder.name;
                return Err(Code::AlreadyExists.because(format!(
                    "tenant {holder} has the PKey {pkey}; if its real one is another, give it that as an alias first"
                )));
            }
            if let Some(former) = self.fabric.lingers_in(pkey) {
                return Err(Code::StillHeld.because(format!(
                    "a source may still show ports of the deleted tenant {} in the PKey {pkey}; choose another, or \
                     remove them and let the source report",
                    former.name
                )));
            }
        }
        Ok(())
    }
}

impl Fabric {
    fn pkey_holder(&self, Pkey(number): Pkey) -> Option<&Tenant> {
        let lease =
            self.pools[Plane::Infiniband].lease(number).filter(|lease| lease.spare_since.is_none())?;
        Some(&self.tenants[lease.tenant?])
    }

    /// The deleted tenant whose ports may still be in this partition.
    fn lingers_in(&self, Pkey(number): Pkey) -> Option<&Tenant> {
        let lease = self.pools[Plane::Infiniband].lease(number)?;
        let former = &self.tenants[lease.tenant?];
        let lingers = || match former.live {
            true => self
                .claims(former)
                .any(|claim| claim.measure.plane() == Plane::Infiniband && self.is_inherited(claim)),
            false => self.is_spoken_for(Plane::Infiniband, number),
        };
        (lease.spare_since? <= former.deleted_at? && lingers()).then_some(former)
    }

    /// Whether a number that no live tenant has may yet be in use outside.
    fn is_spoken_for(&self, plane: Plane, number: u16) -> bool {
        let is_shown = |tenant: &Tenant| {
            tenant
                .gaps
                .iter()
                .any(|gap| gap.observed() > 0 && self.planes_behind(&gap.measure).contains(plane))
        };
        // This is what sources call a partition whose tenant they do not know.
        let name = match plane {
            Plane::Infiniband => Pkey(number).to_string(),
            _ => unknown_nvlink_tenant(number.into()),
        };
        let former =
            self.pools[plane].lease(number).and_then(|lease| lease.tenant).map(|ix| &self.tenants[ix]);
        former.is_some_and(|former| is_shown(former) || self.is_unconfirmed(former))
            || self.tenants.find(&name).is_some_and(|namesake| namesake.live || is_shown(namesake))
            || self.tenant_aliases.get(name.as_str()).is_some_and(|&ix| self.tenants[ix].live)
    }

    /// The tenant that a report means. A PKey that the ledger chose may be a stranger's in a fabric that never
    /// heard of that choice, so it stands for its tenant only with a port that the tenant has or had.
    pub(super) fn tenant_reported(&self, report: &TenantReport) -> TenantName {
        let known = self.tenant_known_as(&report.name);
        let is_meant = |tenant: &Tenant| {
            tenant.live
                && (tenant.name == report.name
                    || self.tenant_aliases.get(report.name.as_str()) == Some(&tenant.ix))
        };
        let Some(pkey) =
            report.name.parse::<Pkey>().ok().filter(|_| !self.tenants.find(known).is_some_and(is_meant))
        else {
            return known.clone();
        };
        let owner = self.pools[Plane::Infiniband].lease(pkey.0).and_then(|lease| {
            let owner = &self.tenants[lease.tenant?];
            let borne_out = match report.holds.as_slice() {
                [] => {
                    report.counters.values().all(|&value| value == 0)
                        || self.servers_of(owner).any(|server| !server.ports_ever(owner.ix).is_empty())
                }
                holds => holds.iter().any(|hold| self.has_had(owner.ix, hold)),
            };
            (owner.numbers[Plane::Infiniband] == Some(pkey.0) && (lease.named || borne_out)).then_some(owner)
        });
        match owner {
            Some(owner) => owner.name.clone(),
            None if *known != report.name => known.clone(),
            None => self.tenant_known_as(&pkey.to_string().parse().expect("a PKey is a valid name")).clone(),
        }
    }

    fn has_had(&self, tenant: TenantIx, hold: &ReportedHold) -> bool {
        let on_server =
            hold.server.as_ref().and_then(|name| self.server_known_as(name)).is_some_and(|server| {
                let ever = server.ports_ever(tenant);
                let mut named = hold.gpu_ids.iter().filter_map(|&slot| server.hardware.gpu_in(slot));
                named.any(|gpu| ever.contains(gpu)) || (hold.count > 0 && !ever.is_empty())
            });
        let by_guid = hold.guids.iter().filter_map(|guid| self.guids.get(guid));
        let mut places = by_guid.chain(hold.uuids.iter().filter_map(|uuid| self.uuids.get(uuid)));
        on_server || places.any(|&(server, gpu)| self.servers[server].ports_ever(tenant).contains(gpu))
    }
}

impl Server {
    /// The InfiniBand ports that the tenant holds, or held as far as is remembered.
    fn ports_ever(&self, tenant: TenantIx) -> DeviceSet {
        let now = self.holding(tenant)[Plane::Infiniband].clone();
        self.past_of(tenant).fold(now, |ports, past| ports | &past.holding[Plane::Infiniband])
    }
}
