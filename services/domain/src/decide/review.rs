//! What the evidence proves of one claim, and so what its findings may say.

use gpuledger_schema::{FindingKind, Measure, Name, Time};

use super::Draft;
use super::findings::Scope;
use crate::compare::{Claim, NOW, Surplus};
use crate::state::{DeviceSet, Fabric, Finding, Part, ServerIx, TenantIx};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Occasion {
    /// What no moment after `start` explains opens. A report that is not `whole` names holds that could not be
    /// placed, so nothing is missing from it.
    Report { start: Time, whole: bool },
    /// Holds changed. What the ledger now agrees with leaves, and nothing opens.
    Command,
    /// The same, where the new holds are known to be what the source counted.
    Adoption,
}

/// The findings on one side of a difference.
struct Known<'a>([Option<&'a Finding>; 2]);

impl Known<'_> {
    fn on(&self, server: ServerIx) -> Part {
        let parts = self.0.iter().flatten().filter_map(|finding| finding.parts.get(&server));
        parts.fold(Part::default(), |sum, part| sum.plus(part))
    }

    /// Cuts a surplus down to what these already say, and to what `proved` finds new in each part.
    fn narrow(&self, surplus: &mut Surplus, total_is_proved: bool, proved: impl Fn(ServerIx, &Part) -> Part) {
        surplus.parts.retain(|&server, part| {
            *part = part.within(&self.on(server).plus(&proved(server, part)));
            !part.is_empty()
        });
        if !total_is_proved {
            surplus.unplaced =
                surplus.unplaced.min(self.0.iter().flatten().map(|finding| finding.unplaced).sum());
        }
    }
}

impl Draft<'_> {
    /// Brings the findings on one claim in line with the evidence.
    pub(super) fn review(
        &mut self,
        source: &Name,
        tenant: TenantIx,
        measure: &Measure,
        scope: Scope,
        occasion: Occasion,
    ) {
        let fabric = &*self.fabric;
        let claim = Claim { source: &fabric.sources[source], tenant: &fabric.tenants[tenant], measure };
        let (start, whole) = match occasion {
            Occasion::Report { start, whole } => (Some(start), whole),
            Occasion::Command | Occasion::Adoption => (None, false),
        };
        let servers = || scope.servers(claim.tenant.servers.iter());
        let mut difference = fabric.difference(claim, servers(), start.unwrap_or(NOW));
        let agrees = difference.excess.size() == 0 && difference.shortage.size() == 0;
        if agrees && fabric.findings_of(&claim.tenant.name).next().is_none() {
            return;
        }
        if occasion == Occasion::Command {
            fabric.keep_counts(claim, servers(), &mut difference.excess);
        }

        let kinds = [FindingKind::Leak, FindingKind::Conflict, FindingKind::Missing, FindingKind::Idle];
        let subjects = kinds.map(|kind| claim.subject(kind));
        let [leak, conflict, missing, idle] = subjects.each_ref().map(|subject| fabric.finding(subject));
        // Where part of the window is forgotten, only the GPUs that took no part in that can be judged.
        let remembers_all = start.is_some_and(|start| claim.tenant.forgotten_until <= start);
        let remembers =
            |ix| remembers_all || start.is_some_and(|start| fabric.servers[ix].forgotten_until <= start);
        let total_is_proved = remembers_all && matches!(scope, Scope::All);
        Known([leak, conflict]).narrow(&mut difference.excess, total_is_proved, |ix, part| match start {
            Some(_) if remembers(ix) => part.clone(),
            Some(_) => Part::new(&part.gpus - &fabric.servers[ix].forgotten_gpus, 0),
            None => Part::default(),
        });
        Known([missing, idle]).narrow(&mut difference.shortage, total_is_proved && whole, |ix, part| {
            if whole && remembers(ix) { part.clone() } else { Part::default() }
        });

        let mut leak = Surplus { unplaced: difference.excess.unplaced, ..Surplus::default() };
        let mut conflict = Surplus::default();
        for (server, excess) in difference.excess.parts {
            let (leaked, conflicting) = fabric.servers[server].split_excess(tenant, measure, &excess);
            leak.put(server, leaked);
            conflict.put(server, conflicting);
        }
        let (missing, idle) = match claim.shortage_kind() {
            FindingKind::Missing => (difference.shortage, Surplus::default()),
            _ => (Surplus::default(), difference.shortage),
        };
        for (subject, surplus) in subjects.iter().zip([leak, conflict, missing, idle]) {
            self.reconcile(subject, scope, surplus, |fabric| fabric.figures(subject));
        }
    }
}

impl Fabric {
    /// A source counted before this command, so granting other units cannot explain its count: that stays in excess
    /// for as long as the released units which it may mean are not granted again.
    fn keep_counts(&self, claim: Claim, servers: impl Iterator<Item = ServerIx>, excess: &mut Surplus) {
        let Claim { source, tenant, measure } = claim;
        for server in servers.map(|ix| &self.servers[ix]) {
            let counted = server
                .sight(&source.name, tenant.ix, measure, false)
                .map_or(0, |sight| sight.reading.unnamed());
            let read = |holding: &_| self.gauge(server).read(measure, holding).gpus;
            let ever =
                server.past_of(tenant.ix).fold(DeviceSet::EMPTY, |gpus, past| gpus | &read(&past.holding));
            let released = (ever - &read(&server.holding(tenant.ix))).len();
            let mut part = excess.parts.remove(&server.ix).unwrap_or_default();
            part.count = part.count.max(counted.min(released));
            excess.put(server.ix, part);
        }
        let suspects = self.suspects(&claim.subject(FindingKind::Leak));
        excess.unplaced = excess.unplaced.max(suspects.values().map(Part::size).sum());
    }
}
