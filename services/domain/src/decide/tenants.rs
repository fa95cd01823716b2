//! Fabrics and tenants.

use gpuledger_schema::{
    Code, DeleteTenant, Event, FabricFields, FabricSettings, Name, TenantFields, TenantId, TenantName,
    TenantProfile, limits,
};
use itertools::Itertools;

use super::{Decision, Draft};
use crate::state::{TenantIx, aliases_of};

pub(super) fn new_settings(fields: &FabricFields) -> FabricSettings {
    let grace_seconds = fields.grace_seconds.unwrap_or(limits::DEFAULT_GRACE_SECONDS);
    FabricSettings { planes: fields.planes.unwrap_or_default(), grace_seconds }
}

impl Draft<'_> {
    pub(super) fn create_fabric_again(&self, fields: &FabricFields) -> Decision {
        let FabricSettings { planes, grace_seconds } = self.fabric.settings;
        if new_settings(fields) == self.fabric.settings {
            return Ok(());
        }
        Err(Code::AlreadyExists.because(format!(
            "fabric {} exists with other settings (planes {planes}; graceSeconds {grace_seconds}); use updateFabric",
            self.fabric.name
        )))
    }

    pub(super) fn update_fabric(&mut self, fields: &FabricFields) -> Decision {
        let old = self.fabric.settings;
        let planes = fields.planes.unwrap_or(old.planes);
        if let Some(dropped) = old.planes.iter().find(|&plane| !planes.contains(plane)) {
            let detail =
                format!("planes: {dropped} is left out, and an update can only add planes to {}", old.planes);
            return Err(Code::InvalidCommand.because(detail));
        }
        let settings =
            FabricSettings { planes, grace_seconds: fields.grace_seconds.unwrap_or(old.grace_seconds) };
        if settings != old {
            self.emit(Event::FabricUpdated(settings));
        }
        if planes != old.planes {
            let live = self.fabric.tenants.iter().filter(|tenant| tenant.live).map(|tenant| tenant.ix);
            live.collect_vec().into_iter().for_each(|tenant| self.number_tenant(tenant));
        }
        Ok(())
    }

    pub(super) fn create_tenant(&mut self, fields: &TenantFields) -> Decision {
        let name = &fields.tenant;
        let profile = amend(self.blank_profile(name), fields);
        match self.fabric.tenants.find(name).filter(|tenant| tenant.live).and_then(|tenant| tenant.profile())
        {
            Some(old) if *old == TenantProfile { tenant_id: old.tenant_id, ..profile.clone() } => {}
            Some(_) => {
                let detail = format!("tenant {name} exists with other settings; use updateTenant");
                return Err(Code::AlreadyExists.because(detail));
            }
            None => {
                self.check_aliases(&profile)?;
                self.describe_tenant(profile, Event::TenantCreated);
            }
        }
        Ok(())
    }

    /// The live tenant of this name, which is created if there is none.
    pub(super) fn ensure_tenant(&mut self, name: &TenantName) -> TenantIx {
        if !self.fabric.tenants.find(name).is_some_and(|tenant| tenant.live) {
            self.describe_tenant(self.blank_profile(name), Event::TenantCreated);
        }
        self.fabric.tenants.find(name).expect("it exists by now").ix
    }

    fn describe_tenant(&mut self, profile: TenantProfile, event: fn(Box<TenantProfile>) -> Event) {
        let name = profile.tenant.clone();
        self.emit(event(Box::new(profile)));
        self.number_tenant(self.fabric.tenants.find(&name).expect("it exists by now").ix);
    }

    fn blank_profile(&self, name: &TenantName) -> TenantProfile {
        let (tenant, tenant_id) = (name.clone(), self.next_id(TenantId::new));
        TenantProfile { tenant, tenant_id, description: None, max_gpus_allowed: None, aliases: Vec::new() }
    }

    pub(super) fn update_tenant(&mut self, fields: &TenantFields) -> Decision {
        let old = self.fabric.tenant(&fields.tenant)?.profile().expect("a live tenant has a profile");
        let profile = amend(old.clone(), fields);
        if profile != *old {
            self.check_aliases(&profile)?;
            self.describe_tenant(profile, Event::TenantUpdated);
        }
        Ok(())
    }

    /// A name by which sources know two tenants would put one's use on the other's account.
    fn check_aliases(&self, profile: &TenantProfile) -> Decision {
        self.check_pkeys(profile)?;
        let (tenants, aliases) = (&self.fabric.tenants, aliases_of(profile).collect_vec());
        for name in aliases.iter().map(Name::as_str).chain([profile.tenant.as_str()]) {
            let mut owners =
                self.fabric.alias_owner(name).map(|ix| &tenants[ix]).into_iter().chain(tenants.find(name));
            if let Some(owner) = owners.find(|owner| owner.live && owner.name != profile.tenant) {
                let detail = format!(
                    "sources already know tenant {} as {name}; choose another name or alias",
                    owner.name
                );
                return Err(Code::AlreadyExists.because(detail));
            }
        }
        Ok(())
    }

    pub(super) fn delete_tenant(&mut self, fields: &DeleteTenant) -> Decision {
        let DeleteTenant { tenant: name, force, detach, or_deleted } = fields;
        if *or_deleted && self.fabric.is_deleted(name) {
            return Ok(());
        } else if *detach {
            self.detach_from_empty(name)?;
        }
        let tenant = self.fabric.tenant(name)?;
        let held = tenant.counters.iter().filter(|&(_, value)| value > 0);
        let held = held.map(|(counter, value)| format!("{counter} is {value}")).join(", ");
        if !held.is_empty() {
            return Err(
                Code::StillHeld.because(format!("{name} still has holds ({held}); release them all first"))
            );
        }
        if let Some((subject, finding)) = self.fabric.open_leaks(tenant).next().filter(|_| !force) {
            let (source, counter) = (subject.source.iter().format(""), subject.counter.iter().format(""));
            return Err(Code::StillHeld.because(format!(
                "{name} is leaking: source {source} still shows {} of {counter} (finding {}); repair that, or use force",
                finding.size(),
                finding.id
            )));
        }
        let tenant_id = tenant.profile().expect("a live tenant has a profile").tenant_id;
        self.emit(Event::TenantDeleted { tenant: name.clone(), tenant_id });
        Ok(())
    }
}

fn amend(old: TenantProfile, fields: &TenantFields) -> TenantProfile {
    let aliases = fields.aliases.as_ref().map(|aliases| aliases.iter().sorted().dedup().cloned().collect());
    TenantProfile {
        description: fields.description.clone().or(old.description),
        max_gpus_allowed: fields.max_gpus_allowed.unwrap_or(old.max_gpus_allowed),
        aliases: aliases.unwrap_or(old.aliases),
        ..old
    }
}
