//! The projectors: how each entry changes the state. Nothing here can refuse, and nothing here decides.

mod evidence;
mod holds;
mod inventory;
mod partitions;
mod totals;

use gpuledger_schema::{CommandEntry, Entry, Event, FabricName, FabricSettings, Plane, TenantProfile, Time};

use crate::State;
use crate::collections::Shared;
use crate::state::{Account, EastWest, Fabric, Token, aliases_of};

impl State {
    /// Replays entries of a record that was written at `at`.
    pub fn apply_all(&mut self, at: Time, entries: &[Entry]) {
        for (index, entry) in entries.iter().enumerate() {
            self.expect_entries(&entries[index + 1..]);
            self.apply(at, entry);
        }
    }

    pub fn apply(&mut self, at: Time, entry: &Entry) {
        self.time = at;
        match entry {
            Entry::Command(command) => {
                if !command.events.is_empty() {
                    self.apply_events(at, command);
                }
            }
            Entry::EpochStarted { ledger, epoch } => {
                self.ledger = *ledger;
                self.epochs.begin(self.seq, *epoch);
                for name in self.fabrics.keys().cloned().collect::<Vec<_>>() {
                    self.fabrics[&name].restored_at = Some(at);
                }
            }
            Entry::TokenCreated { token, hash, .. } => {
                self.tokens.insert(*hash, Token { caller: token.clone(), created_at: at });
            }
            Entry::TokenRevoked { name, .. } => self.revoke(|token| token.caller.name == *name),
            Entry::TookOver { node } => self.leader = Some(node.clone()),
        }
    }

    fn apply_events(&mut self, at: Time, command: &CommandEntry) {
        if let Some(Event::FabricCreated(settings)) = command.events.first() {
            self.add_fabric(at, &command.fabric, *settings);
        }
        let fabric = &mut *self.fabrics[&command.fabric];
        command.events.iter().for_each(|event| fabric.apply(at, event));
        self.advance(at, &command.events);
    }

    pub(crate) fn add_fabric(&mut self, at: Time, name: &FabricName, settings: FabricSettings) {
        self.fabrics.insert(name.clone(), Shared::new(Fabric::new(name.clone(), settings, at)));
    }

    /// What remains to be done once a fabric has applied these events.
    pub(crate) fn advance(&mut self, at: Time, events: &[Event]) {
        self.time = at;
        self.seq += events.len() as u64;
        for event in events {
            if let Event::TenantDeleted { tenant_id, .. } = event {
                self.revoke(|token| token.caller.tenant.as_ref().is_some_and(|scope| scope.id == *tenant_id));
            }
        }
    }

    fn revoke(&mut self, revoked: impl Fn(&Token) -> bool) {
        let hashes: Vec<_> =
            self.tokens.iter().filter(|(_, token)| revoked(token)).map(|(&hash, _)| hash).collect();
        for hash in hashes {
            self.tokens.remove(&hash);
        }
    }
}

impl Fabric {
    pub(crate) fn apply(&mut self, at: Time, event: &Event) {
        match event {
            Event::Allocated(grant) | Event::Assigned(grant) => self.grant(at, grant),
            Event::Released(released) => self.release(at, released),
            Event::AttachmentShared { tenant, server } => self.share_attachment(at, tenant, server),
            Event::Renewed { allocation, expires_at, .. } => self.renew(*allocation, *expires_at),

            Event::FabricCreated(settings) | Event::FabricUpdated(settings) => self.configure(at, *settings),
            Event::TenantCreated(profile) | Event::TenantUpdated(profile) => {
                self.describe_tenant(at, profile)
            }
            Event::TenantDeleted { tenant, .. } => {
                let tenant = self.tenants.intern(tenant);
                (self.tenants[tenant].live, self.tenants[tenant].deleted_at) = (false, Some(at));
                self.give_back_numbers(at, tenant);
            }
            Event::PkeyAssigned { tenant, pkey, named } => {
                let tenant = self.tenants.intern(tenant);
                self.take_number(at, tenant, Plane::Infiniband, pkey.0, *named);
            }
            Event::NvlinkPartitionAssigned { tenant, partition_id } => {
                let tenant = self.tenants.intern(tenant);
                self.take_number(at, tenant, Plane::Nvlink, *partition_id, false);
            }

            Event::ServerAdded(change) | Event::ServerChanged(change) => self.update_inventory(at, change),
            Event::ServerRetired { server } => self.retire(at, server),
            Event::Quarantined(target) => self.quarantine(at, target, true),
            Event::Unquarantined(target) => self.quarantine(at, target, false),
            Event::GpuReplaced { .. } => {}

            Event::Synced(synced) => self.hear(at, synced),
            Event::CoverageChanged(change) => self.cover(at, change),
            Event::EvidenceChanged { source, sightings } => self.sight(source, sightings),
            Event::ReportSetAside(report) => self.set_aside(at, report),
            Event::SourceForgotten { source } => self.forget(at, source),

            Event::FindingOpened(change) | Event::FindingRevised(change) => self.revise_finding(at, change),
            Event::FindingClosed(closure) => self.close_finding(at, closure),
            Event::ReclaimRequested(request) => self.request_reclaim(at, request),
        }
    }

    /// The planes say what `gpusAllocated` counts, so new ones mean counting everything again.
    fn configure(&mut self, at: Time, settings: FabricSettings) {
        let recounted = self.servers.iter().filter(|_| settings.planes != self.planes());
        let servers: Vec<_> = recounted.map(|server| server.ix).collect();
        servers.iter().for_each(|&server| self.post_server(at, server, totals::Side::Out));
        self.settings = settings;
        servers.iter().for_each(|&server| self.post_server(at, server, totals::Side::In));
    }

    fn describe_tenant(&mut self, at: Time, profile: &TenantProfile) {
        let ix = self.tenants.intern(&profile.tenant);
        let tenant = &mut self.tenants[ix];
        let former = tenant.account.take();
        let created_at = former.as_ref().filter(|_| tenant.live).map_or(at, |account| account.created_at);
        if !tenant.live {
            tenant.meters.close(at, former.as_ref().map(|account| account.profile.tenant_id));
            tenant.numbers = EastWest::default();
        }
        tenant.live = true;
        tenant.account = Some(Shared::new(Account { profile: profile.clone(), created_at, updated_at: at }));

        for alias in former.iter().flat_map(|account| aliases_of(&account.profile)) {
            if self.alias_owner(&alias) == Some(ix) {
                self.tenant_patterns.remove(&alias);
                self.tenant_aliases.remove(&alias);
            }
        }
        for alias in aliases_of(profile) {
            if alias.contains('*') {
                self.tenant_patterns.insert(alias, ix);
            } else {
                self.tenant_aliases.insert(alias, ix);
            }
        }
    }

    pub(crate) fn alias_owner(&self, alias: &str) -> Option<crate::state::TenantIx> {
        self.tenant_aliases.get(alias).or_else(|| self.tenant_patterns.get(alias)).copied()
    }
}
