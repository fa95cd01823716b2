//! One cluster, and the ways to find things in it.

use bincode::{Decode, Encode};
use gpuledger_schema::{
    AllocationId, Code, Counter, DeviceIndex, FabricName, FabricSettings, FindingId, FindingKind, GpuId,
    Guid, Measure, Name, Plane, Planes, Refusal, ServerName, Subject, TenantName, Time,
};

use wildmatch::WildMatchPattern;

use super::*;
use crate::collections::{Lookup, Map, Set, Shared, Table};
use crate::fit;

/// A device anywhere in the fabric.
pub(crate) type Place = (ServerIx, DeviceIndex);

/// A device, and how often its server had been retired when something was stated of it.
pub(crate) type Origin = (Place, u32);

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Fabric {
    pub name: FabricName,
    pub settings: FabricSettings,
    pub created_at: Time,
    pub restored_at: Option<Time>,

    pub servers: Table<Server>,
    pub server_aliases: Lookup<ServerName, ServerIx>,
    /// How many all servers have together.
    pub devices: usize,
    pub uuids: Lookup<Name, Place>,
    pub guids: Lookup<Guid, Place>,
    /// For those that were first stated for a device which was already known without one. A GUID that is no longer in
    /// `guids` is here too, so that it is not taken for new.
    pub uuid_origins: Lookup<Name, Origin>,
    pub guid_origins: Lookup<Guid, Option<Origin>>,
    /// Every resource that inventory has named, and whether it means whole GPUs.
    pub resources: Map<Name, bool>,
    pub room: fit::Index,

    pub tenants: Table<Tenant>,
    /// These outlive their tenant until another takes them, since a lagging source still uses them.
    pub tenant_aliases: Lookup<Name, TenantIx>,
    pub tenant_patterns: Map<Name, TenantIx>,
    pub pools: EastWest<Pool>,
    pub allocations: Allocations,

    pub sources: Map<Name, Shared<Source>>,
    /// The live sources that report on holdings.
    pub watchers: Set<Name>,
    pub findings: Map<Subject, Shared<Finding>>,
    pub finding_subjects: Map<FindingId, Subject>,

    // What the timers wait for, soonest first.
    pub leases: Set<(Time, AllocationId)>,
    pub unopened_strandings: Set<(Time, ServerIx, TenantIx)>,
    pub expected_sources: Set<(Time, Name)>,
}

impl Fabric {
    pub(crate) fn new(name: FabricName, settings: FabricSettings, created_at: Time) -> Self {
        Self {
            name,
            settings,
            created_at,
            restored_at: None,
            servers: Table::default(),
            server_aliases: Lookup::default(),
            devices: 0,
            uuids: Lookup::default(),
            guids: Lookup::default(),
            uuid_origins: Lookup::default(),
            guid_origins: Lookup::default(),
            resources: Map::default(),
            room: fit::Index::default(),
            tenants: Table::default(),
            tenant_aliases: Lookup::default(),
            tenant_patterns: Map::default(),
            pools: Pool::for_each_plane(),
            allocations: Allocations::default(),
            sources: Map::default(),
            watchers: Set::default(),
            findings: Map::default(),
            finding_subjects: Map::default(),
            leases: Set::default(),
            unopened_strandings: Set::default(),
            expected_sources: Set::default(),
        }
    }

    pub(crate) fn planes(&self) -> Planes {
        self.settings.planes
    }

    pub(crate) fn gauge<'a>(&self, server: &'a Server) -> Gauge<'a> {
        Gauge { planes: self.planes(), hardware: &server.hardware }
    }

    /// Refuses a plane that the fabric lacks.
    pub(crate) fn check_planes(&self, planes: Planes) -> Result<Planes, Refusal> {
        let Some(lacking) = planes.iter().find(|&plane| !self.planes().contains(plane)) else {
            return Ok(planes);
        };
        let (name, has) = (&self.name, self.planes());
        Err(Code::NoSuchPlane
            .because(format!("fabric {name} has no {lacking} plane, only {has}; updateFabric adds one")))
    }

    /// Whether each 1 of this measure is a whole GPU or its port.
    pub(crate) fn counts_gpus(&self, measure: &Measure) -> bool {
        match measure {
            Measure::Counter(counter) => *counter == Counter::of_units(counter.plane()),
            Measure::Resource(name) => self.resources.get(name) == Some(&true),
        }
    }

    /// The planes of the units that lie behind a measure.
    pub(crate) fn planes_behind(&self, measure: &Measure) -> Planes {
        let on_compute = measure.plane() == Plane::Compute;
        if !self.counts_gpus(measure) && !measure.counts_servers() {
            Planes::default()
        } else if on_compute && self.counts_gpus(measure) && !self.planes().contains(Plane::Compute) {
            self.planes()
        } else {
            measure.plane().into()
        }
    }

    pub(crate) fn tenant(&self, name: &str) -> Result<&Tenant, Refusal> {
        self.tenants.find(name).filter(|tenant| tenant.live).ok_or_else(|| {
            let known =
                self.tenants.around(name).filter(|tenant| tenant.live).map(|tenant| tenant.name.as_str());
            not_found(Code::TenantNotFound, "tenant", name, known, "createTenant makes one")
        })
    }

    pub(crate) fn is_deleted(&self, tenant: &str) -> bool {
        self.tenants.find(tenant).is_some_and(|tenant| !tenant.live && tenant.account.is_some())
    }

    /// The tenant that a source means by this name, a live one if possible.
    pub(crate) fn tenant_known_as<'a>(&'a self, name: &'a TenantName) -> &'a TenantName {
        let named = self.tenants.find(name).filter(|tenant| tenant.account.is_some());
        if named.is_some_and(|tenant| tenant.live) {
            return name;
        }
        let mut patterns: Vec<_> =
            self.tenant_patterns.iter().filter(|(pattern, _)| matches(pattern, name)).collect();
        patterns.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.replace('*', "").len()));
        let aliased =
            self.tenant_aliases.get(name.as_str()).into_iter().chain(patterns.into_iter().map(|(_, ix)| ix));
        let candidates = named.into_iter().chain(aliased.map(|&ix| &self.tenants[ix]));
        candidates.min_by_key(|tenant| !tenant.live).map_or(name, |tenant| &tenant.name)
    }

    pub(crate) fn server(&self, name: &str) -> Result<&Server, Refusal> {
        self.server_known_as(name).filter(|server| !server.hardware.stated.retired).ok_or_else(|| {
            let known = self.servers.around(name).filter(|server| !server.hardware.stated.retired);
            let known = known.map(|server| server.name.as_str());
            not_found(Code::ServerNotFound, "server", name, known, "a sync of inventory adds one")
        })
    }

    /// By name or alias. It may be retired.
    pub(crate) fn server_known_as(&self, name: &str) -> Option<&Server> {
        let named = self.servers.find(name);
        let aliased = || self.server_aliases.get(name).map(|&ix| &self.servers[ix]);
        named.filter(|server| !server.hardware.stated.retired).or_else(aliased).or(named)
    }

    pub(crate) fn servers_in_service(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().filter(|server| !server.hardware.stated.retired)
    }

    pub(crate) fn servers_of<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = &'a Server> {
        tenant.servers.iter().map(|&ix| &self.servers[ix])
    }

    pub(crate) fn gpu_with(&self, uuid: &Name) -> Result<Place, Refusal> {
        let place = self.uuids.get(uuid).copied();
        let gpu = place.filter(|&(server, device)| self.servers[server].hardware.gpus.contains(device));
        gpu.ok_or_else(|| {
            Code::DeviceNotFound.because(format!("no GPU has the UUID {uuid}; sync it as inventory first"))
        })
    }

    /// Open or dismissed.
    pub(crate) fn findings_of<'a>(
        &'a self,
        tenant: &'a TenantName,
    ) -> impl Iterator<Item = (&'a Subject, &'a Finding)> {
        let first = || Subject {
            tenant: Some(tenant.clone()),
            source: None,
            counter: None,
            kind: FindingKind::Conflict,
        };
        let from_first =
            (!self.findings.is_empty()).then(|| self.findings.range(first()..)).into_iter().flatten();
        let own = from_first.take_while(move |(subject, _)| subject.tenant.as_ref() == Some(tenant));
        own.map(|(subject, finding)| (subject, &**finding))
    }

    /// Those that make a tenant `leaking`.
    pub(crate) fn open_leaks<'a>(
        &'a self,
        tenant: &'a Tenant,
    ) -> impl Iterator<Item = (&'a Subject, &'a Finding)> {
        self.findings_of(&tenant.name)
            .filter(|(subject, finding)| subject.kind.is_leak() && !finding.dismissed)
    }

    pub(crate) fn tenant_of(&self, subject: &Subject) -> Option<&Tenant> {
        self.tenants.find(subject.tenant.as_ref()?)
    }

    pub(crate) fn finding(&self, subject: &Subject) -> Option<&Finding> {
        self.findings.get(subject).map(|finding| &**finding)
    }

    pub(crate) fn open_finding(&self, id: FindingId) -> Result<(&Subject, &Finding), Refusal> {
        let found =
            self.finding_subjects.get(&id).and_then(|subject| Some((subject, self.finding(subject)?)));
        found.filter(|(_, finding)| !finding.dismissed).ok_or_else(|| no_finding(id))
    }
}

pub(crate) fn no_finding(id: FindingId) -> Refusal {
    Code::NotFound.because(format!("no finding {id} is open; list the findings again"))
}

impl Server {
    /// The GPUs in these slots.
    pub(crate) fn gpus_in(&self, slots: &[GpuId]) -> Result<DeviceSet, Refusal> {
        let lacking = |slot| {
            let has = match (self.hardware.slots.first(), self.hardware.slots.last()) {
                (Some((first, _)), Some((last, _))) => format!("its slots run from {first} to {last}"),
                _ => "it has none".into(),
            };
            Code::DeviceNotFound.because(format!("{} has no GPU {slot}; {has}", self.name))
        };
        slots.iter().map(|&slot| self.hardware.gpu_in(slot).ok_or_else(|| lacking(slot))).collect()
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    // Compiling a pattern costs far more than ruling it out by its ends.
    let (start, end) = (pattern.split('*').next().unwrap_or(""), pattern.rsplit('*').next().unwrap_or(""));
    name.starts_with(start)
        && name.ends_with(end)
        && WildMatchPattern::<'*', '\0'>::new(pattern).matches(name)
}
