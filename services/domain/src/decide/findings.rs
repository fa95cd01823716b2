//! When findings open, change and close. Only a report or a timer opens one; a command can only narrow it.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_schema::{
    ClosureCause, Counter, Event, FindingChange, FindingClosure, FindingId, Measure, Subject,
};
use itertools::{Either, Itertools};

use super::review::Occasion;
use super::{Draft, runs};
use crate::compare::Surplus;
use crate::state::{Fabric, ServerIx, TenantIx};

/// The servers on which a comparison has something to say. A finding keeps what it has on the others.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    All,
    /// Sorted.
    Only(&'a [ServerIx]),
}

impl<'a> Scope<'a> {
    pub(super) fn servers(self, all: impl Iterator<Item = &'a ServerIx>) -> impl Iterator<Item = ServerIx> {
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
            if before.map_or(!part.is_empty(), |before| *before != part || surplus.is_news) {
                size = size + u128::from(part.size()) - before.map_or(0, |before| before.size().into());
                changes.insert(&fabric.servers[server].name, fabric.disputed_hold(subject, server, &part));
            }
        }
        if size == 0 && surplus.unplaced == 0 {
            return self.close(subject, ClosureCause::Settled);
        }
        if changes.is_empty() && !surplus.is_news && old.is_some_and(|old| old.unplaced == surplus.unplaced) {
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
        let adopts =
            |event: &Event| matches!(event, Event::Allocated(grant) if grant.terms.adopted_from.is_some());
        let occasion = if self.events.iter().any(adopts) { Occasion::Adoption } else { Occasion::Command };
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
            self.narrow_findings(tenant, &pairs.map(|(_, server)| server).collect_vec(), occasion);
        }
    }

    pub(super) fn narrow_findings(&mut self, tenant: TenantIx, servers: &[ServerIx], occasion: Occasion) {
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
            self.review(&source, tenant, &measure, Scope::Only(servers), occasion);
        }
    }

    pub(super) fn review_stranded(&mut self, tenant: TenantIx, servers: &[ServerIx]) {
        let ripe = self.at.minus_seconds(self.fabric.settings.grace_seconds);
        for counter in self.fabric.planes().east_west().iter().map(Counter::of_units) {
            let row = &self.fabric.tenants[tenant];
            let among = |wanted: &dyn Fn(_, bool) -> bool| {
                self.fabric.stranded(row, counter, servers.iter().copied(), wanted)
            };
            let is_news = among(&|since, opened| !opened && since <= ripe).size() > 0;
            let stranded = Surplus { is_news, ..among(&|since, opened| opened || since <= ripe) };
            let subject = row.stranded_subject(counter);
            self.reconcile(&subject, Scope::Only(servers), stranded, |fabric| fabric.figures(&subject));
        }
    }
}

impl Fabric {
    /// The ledger's value and the source's, as they stand.
    pub(crate) fn figures(&self, subject: &Subject) -> Figures {
        let tenant = self.tenant_of(subject);
        match (self.claim(subject), tenant, &subject.counter) {
            (Some(claim), ..) => (Some(self.ledger_value(claim)), Some(claim.observed())),
            (None, Some(tenant), Some(Measure::Counter(counter))) => (Some(tenant.counters[*counter]), None),
            _ => self.finding(subject).map_or((None, None), |finding| finding.figures),
        }
    }
}
