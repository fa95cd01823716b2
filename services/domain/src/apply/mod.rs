//! The projectors: how each entry changes the state. Nothing here can refuse, and nothing here decides.

mod evidence;
mod holds;
mod inventory;
mod partitions;
mod replay;
mod totals;

use std::borrow::Borrow;
use std::slice;

use gpuledger_schema::{Entry, Event, FabricName, FabricSettings, Plane, TenantProfile, Time};
pub use replay::Replay;

use crate::State;
use crate::ahead::Guess;
use crate::collections::Shared;
use crate::state::{Account, EastWest, Fabric, Token, aliases_of};

impl State {
    /// Applies entries of a record that was written at `at`.
    pub fn apply_all(&mut self, at: Time, entries: &[Entry]) {
        entries.chunk_by(are_of_one_fabric).for_each(|run| self.apply_run(at, run));
    }

    pub fn apply(&mut self, at: Time, entry: &Entry) {
        self.apply_run(at, slice::from_ref(entry));
    }

    /// Commands of one fabric, or one other entry.
    fn apply_run(&mut self, at: Time, run: &[Entry]) {
        self.time = at;
        match &run[0] {
            Entry::Command(first) => {
                let events: Vec<_> = run.iter().flat_map(Entry::events).map(|event| (at, event)).collect();
                self.apply_events(&first.fabric, &events, at);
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

    fn apply_events(&mut self, fabric: &FabricName, events: &[(Time, impl Borrow<Event>)], until: Time) {
        if let Some((at, first)) = events.first() {
            // A fabric is never deleted, so no later event creates it.
            if let Event::FabricCreated(settings) = first.borrow() {
                self.add_fabric(*at, fabric, *settings);
            }
            self.fabrics[fabric].apply_in_turn(events);
        }
        // Another fabric's later commands may have come first.
        self.advance(self.time.max(until), events.iter().map(|(_, event)| event.borrow()));
    }

    pub(crate) fn add_fabric(&mut self, at: Time, name: &FabricName, settings: FabricSettings) {
        self.fabrics.insert(name.clone(), Shared::new(Fabric::new(name.clone(), settings, at)));
    }

    /// What remains to be done once a fabric has applied these events.
    pub(crate) fn advance<'a>(&mut self, at: Time, events: impl ExactSizeIterator<Item = &'a Event>) {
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

fn are_of_one_fabric(left: &Entry, right: &Entry) -> bool {
    matches!((left, right), (Entry::Command(left), Entry::Command(right)) if left.fabric == right.fabric)
}

impl Fabric {
    pub(crate) fn apply(&mut self, at: Time, event: &Event, guess: Guess) {
        match event {
            Event::Allocated(grant) | Event::Assigned(grant) => self.grant(at, grant, guess),
            Event::Released(released) => self.release(at, released, guess),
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
