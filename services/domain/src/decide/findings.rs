//! When findings open, change and close. Only a report or a timer opens one; a command can only narrow it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{
    ClosureCause, Counter, Event, FindingChange, FindingClosure, FindingId, FindingKind, Measure, Name,
    Subject, Time,
};
use itertools::{Either, Itertools};

use super::report::sighting;
use super::{Draft, runs};
use crate::compare::{Claim, NOW, Surplus};
use crate::state::{Fabric, Finding, Part, Reading, ServerIx, TenantIx};

/// The servers on which a comparison has something to say. A finding keeps what it has on the others.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    All,
    /// Sorted.
    Only(&'a [ServerIx]),
}

impl<'a> Scope<'a> {
    fn servers(self, all: impl Iterator<Item = &'a ServerIx>) -> impl Iterator<Item = ServerIx> {
        let servers = match self {
            Self::All => Either::Left(all),
            Self::Only(servers) => Either::Right(servers.iter()),
        };
        servers.copied()
    }
}

/// The values that an event gives for the ledger and the source.
type Figures = (Option<u64>, Option<u64>);

impl Draft<'_> {
    /// Brings the findings on one claim in line with the evidence. With the `start` of a report's window, what
    /// that window does not explain opens; without, only what the ledger now agrees with leaves.
    pub(super) fn review(
        &mut self,
        source: &Name,
        tenant: TenantIx,
        measure: &Measure,
        scope: Scope,
        start: Option<Time>,
    ) {
        let fabric = &*self.fabric;
        let claim = Claim { source: &fabric.sources[source], tenant: &fabric.tenants[tenant], measure };
        let mut difference =
            fabric.difference(claim, scope.servers(claim.tenant.servers.iter()), start.unwrap_or(NOW));
        if difference.excess.size() + difference.shortage.size() == 0
            && fabric.findings_of(&claim.tenant.name).next().is_none()
        {
            return;
        }

        let subjects = [FindingKind::Leak, FindingKind::Conflict, FindingKind::Missing, FindingKind::Idle]
            .map(|kind| claim.subject(kind));
        let [leak, conflict, missing, idle] = subjects.each_ref().map(|subject| fabric.finding(subject));
        // Where part of the window is forgotten, nothing new can be proved.
        let proves = |server: Option<ServerIx>| {
            let remembered = |start| {
                claim.tenant.forgotten_until <= start
                    || server.is_some_and(|ix| fabric.servers[ix].forgotten_until <= start)
            };
            start.is_some_and(remembered) && (server.is_some() || matches!(scope, Scope::All))
        };
        narrow(&mut difference.excess, [leak, conflict], proves);
        narrow(&mut difference.shortage, [missing, idle], proves);

        let mut surpluses: [Surplus; 4] = Default::default();
        surpluses[0].unplaced = difference.excess.unplaced;
        for (server, excess) in difference.excess.parts {
            let (leak, conflict) = fabric.servers[server].split_excess(tenant, measure, &excess);
            surpluses[0].put(server, leak);
            surpluses[1].put(server, conflict);
        }
        surpluses[if claim.shortage_kind() == FindingKind::Missing { 2 } else { 3 }] = difference.shortage;
        for (subject, surplus) in subjects.iter().zip(surpluses) {
            self.reconcile(subject, scope, surplus, |fabric| fabric.figures(subject));
        }
    }

    /// Makes a finding say this much within the scope, by opening, revising or closing it.
    pub(super) fn reconcile(
        &mut self,
        subject: &Subject,
        scope: Scope,
        mut surplus: Surplus,
        figures: impl Fn(&Fabric) -> Figures,
    ) {
        let fabric = &*self.fabric;
        let old = fabric.finding(subject);
        let mut changes = BTreeMap::new();
        let mut size = old.map_or(0, |old| old.placed);
        let former = old.iter().flat_map(|old| old.parts.keys());
        for server in
            scope.servers(former).chain(surplus.parts.keys().copied().collect_vec()).sorted().dedup()
        {
            let mut part = surplus.parts.remove(&server).unwrap_or_default();
            part.allocations = fabric.holders_of(subject, &fabric.servers[server], &part);
            let before = old.and_then(|old| old.parts.get(&server));
            if before.map_or(!part.is_empty(), |before| *before != part) {
                size = size + u128::from(part.size()) - before.map_or(0, |before| before.size().into());
                changes.insert(&fabric.servers[server].name, fabric.disputed_hold(subject, server, &part));
            }
        }
        if size == 0 && surplus.unplaced == 0 {
            return self.close(subject, ClosureCause::Settled);
        }
        if changes.is_empty() && old.is_some_and(|old| old.unplaced == surplus.unplaced) {
            return;
        }

        let (finding, revision) =
            old.map_or((self.next_id(FindingId::new), 1), |old| (old.id, old.revision + 1));
        let mut opens = old.is_none_or(|old| old.dismissed);
        let (ledger, observed) = figures(fabric);
        for holds in runs(changes.into_values().collect()) {
            let (subject, unplaced) = (subject.clone(), surplus.unplaced);
            let change =
                Box::new(FindingChange { finding, revision, subject, ledger, observed, unplaced, holds });
            self.emit(if std::mem::take(&mut opens) {
                Event::FindingOpened(change)
            } else {
                Event::FindingRevised(change)
            });
        }
    }

    pub(super) fn close(&mut self, subject: &Subject, cause: ClosureCause) {
        if let Some(finding) = self.fabric.finding(subject).map(|finding| finding.id) {
            self.emit(Event::FindingClosed(Box::new(FindingClosure {
                finding,
                subject: subject.clone(),
                cause,
            })));
        }
    }

    /// After holds have changed: takes out of the findings what the ledger now agrees with, so that no repair can
    /// touch what was granted since.
    pub(super) fn settle_findings(&mut self) {
        let fabric = &*self.fabric;
        if fabric.findings.is_empty() && fabric.unopened_strandings.is_empty() {
            return;
        }
        let mut touched = BTreeSet::new();
        for event in self
            .events
            .iter()
            .filter(|event| !event.holds().is_empty() || matches!(event, Event::AttachmentShared { .. }))
        {
            let tenant = event.tenant().and_then(|name| fabric.tenants.find(name)).map(|tenant| tenant.ix);
            event.each_server(|name| {
                let server = fabric.servers.find(name).expect("an event names only servers that exist");
                let shown = server.sights.iter().map(|sight| sight.tenant);
                touched.extend(shown.chain(tenant).map(|tenant| (tenant, server.ix)));
            });
        }
        for (tenant, pairs) in &touched.into_iter().chunk_by(|&(tenant, _)| tenant) {
            self.narrow_findings(tenant, &pairs.map(|(_, server)| server).collect_vec());
        }
    }

    pub(super) fn narrow_findings(&mut self, tenant: TenantIx, servers: &[ServerIx]) {
        let row = &self.fabric.tenants[tenant];
        let subjects = self
            .fabric
            .findings_of(&row.name)
            .map(|(subject, _)| (subject.source.clone(), subject.counter.clone()));
        let subjects = subjects.dedup().collect_vec();
        if !row.stranded_on.is_empty() || subjects.iter().any(|(source, _)| source.is_none()) {
            self.review_stranded(tenant, servers);
        }
        for (source, measure) in subjects.into_iter().filter_map(|(source, measure)| source.zip(measure)) {
            self.review(&source, tenant, &measure, Scope::Only(servers), None);
        }
    }

    pub(super) fn review_stranded(&mut self, tenant: TenantIx, servers: &[ServerIx]) {
        let ripe = self.at.minus_seconds(self.fabric.settings.grace_seconds);
        for counter in self.fabric.planes().east_west().iter().map(Counter::of_units) {
            let row = &self.fabric.tenants[tenant];
            let stranded = self
                .fabric
                .stranded(row, counter, servers.iter().copied(), |since, opened| opened || since <= ripe);
            let subject = row.stranded_subject(counter);
            self.reconcile(&subject, Scope::Only(servers), stranded, |fabric| fabric.figures(&subject));
        }
    }

    /// Where a source gives only a total, and that is in excess, points at the releases that it most likely
    /// means, so that they are withheld. A server's release is suspected whole, as nobody knows which part.
    pub(super) fn suspect(&mut self, source: &Name, tenant: TenantIx, measure: &Measure) {
        let fabric = &*self.fabric;
        let claim = Claim { source: &fabric.sources[source], tenant: &fabric.tenants[tenant], measure };
        let old = fabric
            .servers_of(claim.tenant)
            .filter_map(|server| Some((server.ix, &server.sight(source, tenant, measure, true)?.reading)));
        let old: BTreeMap<_, _> = old.collect();
        let leak = fabric.finding(&claim.subject(FindingKind::Leak));
        let dismissed = leak.filter(|leak| leak.dismissed).map_or(0, |leak| leak.unplaced);
        let excess = fabric.unplaced_excess(claim).saturating_sub(dismissed);

        let mut new = BTreeMap::<ServerIx, Reading>::new();
        if excess > 0 && !fabric.planes_behind(measure).is_empty() {
            let releases = fabric.releases(claim);
            let mut suspected = 0;
            let mut take = |up_to: u64, eligible: &dyn Fn(Time, ServerIx) -> bool| {
                for (until, server, released) in &releases {
                    if suspected < up_to && eligible(*until, *server) {
                        let reading = new.entry(*server).or_default();
                        suspected -= reading.count;
                        reading.gpus |= &released.gpus;
                        reading.count = reading.gpus.len().max(released.count);
                        suspected += reading.count;
                    }
                }
            };
            // A later release that went well must not take the place of those that an open finding began with.
            if let Some(leak) = leak.filter(|leak| !leak.dismissed) {
                take(leak.unplaced.min(excess), &|until, server| {
                    until <= leak.since && old.contains_key(&server)
                });
            }
            take(excess, &|_, _| true);
        }

        let (nothing, mut sightings) = (Reading::default(), Vec::new());
        for server in old.keys().chain(new.keys()).sorted().dedup() {
            if old.get(server).copied() != new.get(server) {
                let reading = new.get(server).unwrap_or(&nothing);
                sightings.push(sighting(
                    &fabric.servers[*server],
                    &claim.tenant.name,
                    measure,
                    reading,
                    &[],
                    true,
                ));
            }
        }
        self.emit_sightings(source, sightings);
    }
}

impl Fabric {
    /// What the tenant gave back of a measure and the source does not name, latest first.
    fn releases(&self, Claim { source, tenant, measure }: Claim) -> Vec<(Time, ServerIx, Reading)> {
        let mut releases = Vec::new();
        for server in self.servers_of(tenant).filter(|server| !server.hardware.retired) {
            let read = |holding: &_| self.gauge(server).read(measure, holding);
            let mut known = read(&server.holding(tenant.ix));
            if let Some(sight) = server.sight(&source.name, tenant.ix, measure, false) {
                known = Reading {
                    gpus: known.gpus | &sight.reading.gpus,
                    count: known.count.max(sight.reading.count),
                };
            }
            for past in server.past_of(tenant.ix) {
                let then = read(&past.holding);
                let released = match measure.counts_servers() {
                    true => Reading { count: then.count.saturating_sub(known.count), ..Reading::default() },
                    false => Reading::of(&then.gpus - &known.gpus),
                };
                known = Reading { gpus: known.gpus | &then.gpus, count: known.count.max(then.count) };
                releases.extend((released.count > 0).then_some((past.until, server.ix, released)));
            }
        }
        releases.sort_by_key(|&(until, server, _)| (Reverse(until), server));
        releases
    }

    /// The ledger's value and the source's, as they stand.
    pub(crate) fn figures(&self, subject: &Subject) -> Figures {
        let tenant = subject.tenant.as_ref().and_then(|name| self.tenants.find(name));
        match (self.claim(subject), tenant, &subject.counter) {
            (Some(claim), ..) => (Some(self.ledger_value(claim)), Some(claim.observed())),
            (None, Some(tenant), Some(Measure::Counter(counter))) => (Some(tenant.counters[*counter]), None),
            _ => self.finding(subject).map_or((None, None), |finding| finding.figures),
        }
    }
}

/// Cuts a surplus down to what the known findings already say, except where something new can be proved.
fn narrow(surplus: &mut Surplus, known: [Option<&Finding>; 2], proves: impl Fn(Option<ServerIx>) -> bool) {
    let known = || known.iter().flatten();
    surplus.parts.retain(|&server, part| {
        if !proves(Some(server)) {
            let said = known()
                .filter_map(|finding| finding.parts.get(&server))
                .fold(Part::default(), |sum, part| sum.plus(part));
            *part = part.within(&said);
        }
        !part.is_empty()
    });
    if !proves(None) {
        surplus.unplaced = surplus.unplaced.min(known().map(|finding| finding.unplaced).sum());
    }
}
