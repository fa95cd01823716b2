//! Findings and sources. Pending findings are derived here, on reading.

use gpuledger_schema::{
    Counter, DisputedHold, FindingEvidence, FindingId, FindingKind, FindingState, FindingView, Page, Query,
    ReclaimView, Refusal, SourceView, Subject, Time,
};
use itertools::{Either, Itertools};

use super::{Reader, parse_cursor, parse_state};
use crate::compare::{Claim, NOW, Surplus};
use crate::state::{Fabric, Finding, Part, ServerIx, Tenant, no_finding, saturate};

/// An open finding, or the size of a pending one.
#[derive(Clone, Copy)]
enum Standing<'a> {
    Open(&'a Finding),
    Pending(u64),
}

impl Standing<'_> {
    fn state(self) -> FindingState {
        if matches!(self, Self::Open(_)) { FindingState::Open } else { FindingState::Pending }
    }

    fn size(self) -> u64 {
        match self {
            Self::Open(finding) => finding.size(),
            Self::Pending(size) => size,
        }
    }
}

fn worst_first(findings: &mut [(Subject, Standing)]) {
    findings.sort_by_key(|(subject, standing)| standing.state().rank(subject.kind, standing.size()));
}

impl Reader<'_> {
    pub fn findings(&self, query: &Query) -> Result<Page<FindingView>, Refusal> {
        let (fabric, state) = (self.fabric, parse_state::<FindingState>(query)?);
        let only = self.tenant_filter(query.tenant.as_ref())?;
        let mut all = Vec::new();
        if state != Some(FindingState::Pending) {
            let every = || fabric.findings.iter().map(|(subject, finding)| (subject, &**finding));
            let findings = only.map_or_else(
                || Either::Left(every()),
                |tenant| Either::Right(fabric.findings_of(&tenant.name)),
            );
            let open = findings.filter(|(_, finding)| !finding.dismissed);
            all.extend(open.map(|(subject, finding)| (subject.clone(), Standing::Open(finding))));
        }
        if state != Some(FindingState::Open) {
            let shortages = query.kind.is_none_or(|kind| !kind.is_leak());
            for tenant in only.map_or_else(
                || Either::Left(fabric.tenants.iter()),
                |tenant| Either::Right([tenant].into_iter()),
            ) {
                let shortages = shortages.then(|| fabric.pending_shortages(tenant)).into_iter().flatten();
                let pending = fabric.pending_leaks(tenant).into_iter().chain(shortages);
                all.extend(pending.map(|(subject, size)| (subject, Standing::Pending(size))));
            }
        }
        all.retain(|(subject, standing)| {
            query.kind.is_none_or(|kind| kind == subject.kind) && self.may_show(subject, *standing)
        });
        worst_first(&mut all);
        let rest = all.into_iter().zip(1..).skip(parse_cursor(query.cursor.as_deref())?.unwrap_or(0));
        let cursor = |(_, number): &(_, usize)| number.to_string();
        self.state.page(query, rest, cursor, |((subject, standing), _)| self.finding_view(&subject, standing))
    }

    /// An open one.
    pub fn finding(&self, id: FindingId) -> Result<FindingView, Refusal> {
        let (subject, finding) = self.fabric.open_finding(id)?;
        let own = self.own.is_none_or(|own| subject.tenant.as_ref() == Some(&own.name));
        (own && self.may_show(subject, Standing::Open(finding)))
            .then(|| self.finding_view(subject, Standing::Open(finding)))
            .ok_or_else(|| no_finding(id))
    }

    fn may_show(&self, subject: &Subject, standing: Standing) -> bool {
        self.own.is_none_or(|own| !self.fabric.inherits(own, subject, standing))
    }

    fn finding_view(&self, subject: &Subject, standing: Standing) -> FindingView {
        let fabric = self.fabric;
        let view = fabric.finding_summary(subject, standing);
        let holds = match standing {
            Standing::Open(finding) => self.holds(subject, finding.parts.iter()),
            Standing::Pending(_) => self.holds(subject, fabric.pending_units(subject).parts.iter()),
        };
        let in_conflict =
            holds.iter().filter(|_| subject.kind == FindingKind::Conflict).flat_map(|hold| &hold.allocations);
        let holders = in_conflict
            .filter_map(|id| self.name_of(fabric.allocations[id].tenant))
            .sorted()
            .dedup()
            .collect();
        let gpus = if subject.counter.as_ref().is_some_and(|measure| fabric.counts_gpus(measure)) {
            view.size
        } else {
            0
        };
        let open = if let Standing::Open(finding) = standing { Some(finding) } else { None };
        let evidence = FindingEvidence {
            holds,
            suspects: self.holds(subject, fabric.suspects(subject).iter()),
            holders,
            gpu_hours: gpus as f64 * self.now.micros_since(view.since) as f64 / (3600 * Time::SECOND) as f64,
            actions: open
                .filter(|_| self.own.is_none())
                .map(|finding| fabric.repairs(subject, finding))
                .unwrap_or_default(),
            reclaim: open.and_then(|finding| finding.reclaim.as_ref()).map(|reclaim| ReclaimView {
                requested_at: reclaim.requested_at,
                holds: self.holds(subject, reclaim.parts.iter()),
            }),
        };
        FindingView { evidence: Some(Box::new(evidence)), ..view }
    }

    fn holds<'p>(
        &self,
        subject: &Subject,
        parts: impl Iterator<Item = (&'p ServerIx, &'p Part)>,
    ) -> Vec<DisputedHold> {
        let mut holds =
            parts.map(|(&server, part)| self.fabric.disputed_hold(subject, server, part)).collect_vec();
        for hold in &mut holds {
            hold.allocations.retain(|id| self.may_see(self.fabric.allocations[id].tenant));
            hold.released_from.take_if(|id| self.own.is_some_and(|own| own.is_namesakes(*id)));
        }
        holds.sort_by(|left, right| left.server.cmp(&right.server));
        holds
    }

    pub fn sources(&self, query: &Query) -> Result<Page<SourceView>, Refusal> {
        let sources = self.fabric.sources.range::<_, str>((super::after(query), std::ops::Bound::Unbounded));
        self.state.page(
            query,
            sources,
            |(name, _)| name.to_string(),
            |(name, source)| SourceView {
                name: name.clone(),
                sees: source.seen.keys().cloned().collect(),
                shows: source.manner.map(|(shows, _)| shows),
                mode: source.manner.map(|(_, mode)| mode),
                interval_seconds: source.interval_seconds,
                observed_at: source.observed_at,
                received_at: source.received_at,
                live: source.is_live(),
                stale: source.is_stale(self.now),
            },
        )
    }
}

impl Fabric {
    /// Whether a finding tells of what an earlier tenant of this name left behind.
    fn inherits(&self, tenant: &Tenant, subject: &Subject, standing: Standing) -> bool {
        tenant.deleted_at.is_some_and(|deleted_at| {
            matches!(standing, Standing::Open(finding) if finding.since <= deleted_at)
                || self.claim(subject).is_some_and(|claim| self.is_inherited(claim))
        })
    }

    /// Whether a source shows more of a re-created tenant than it has held at any moment of its own life.
    pub(crate) fn is_inherited(&self, claim: Claim) -> bool {
        let Claim { tenant, .. } = claim;
        tenant.deleted_at.and(tenant.account.as_ref()).is_some_and(|account| {
            self.difference(claim, tenant.servers.iter().copied(), account.created_at).excess.size() > 0
        })
    }

    /// A tenant's `leak`, `conflict` and `stranded` findings, open and pending, without their units.
    /// `discreet` leaves out those that it inherited.
    pub(crate) fn leaks(&self, tenant: &Tenant, discreet: bool) -> Vec<FindingView> {
        let open = self
            .findings_of(&tenant.name)
            .filter(|(subject, finding)| subject.kind.is_leak() && !finding.dismissed);
        let pending =
            self.pending_leaks(tenant).into_iter().map(|(subject, size)| (subject, Standing::Pending(size)));
        let mut leaks = open
            .map(|(subject, finding)| (subject.clone(), Standing::Open(finding)))
            .chain(pending)
            .collect_vec();
        leaks.retain(|(subject, standing)| !(discreet && self.inherits(tenant, subject, *standing)));
        worst_first(&mut leaks);
        leaks.iter().map(|(subject, standing)| self.finding_summary(subject, *standing)).collect()
    }

    /// These come from totals that `apply` keeps, so a release pays nothing for the size of its tenant.
    pub(super) fn pending_leaks(&self, tenant: &Tenant) -> Vec<(Subject, u64)> {
        let mut pending = Vec::new();
        for gap in &tenant.gaps {
            let claim = Claim { source: &self.sources[&gap.source], tenant, measure: &gap.measure };
            let leak = saturate(gap.leak).saturating_add(self.unplaced_excess(claim));
            for (kind, size) in [(FindingKind::Conflict, saturate(gap.conflict)), (FindingKind::Leak, leak)] {
                if size > 0 {
                    let subject = claim.subject(kind);
                    let known = self.finding(&subject).map_or(0, Finding::size);
                    pending.extend((size > known).then(|| (subject, size - known)));
                }
            }
        }
        for plane in self.planes().east_west().iter().filter(|_| !tenant.stranded_on.is_empty()) {
            let subject = tenant.stranded_subject(Counter::of_units(plane));
            pending.extend(
                Some(self.pending_units(&subject).size())
                    .filter(|&size| size > 0)
                    .map(|size| (subject, size)),
            );
        }
        pending
    }

    fn pending_shortages<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = (Subject, u64)> {
        let claims = self.claims(tenant).take_while(|_| !tenant.servers.is_empty());
        let subjects = claims.map(|claim| claim.subject(claim.shortage_kind()));
        subjects
            .map(|subject| (self.pending_units(&subject).size(), subject))
            .filter(|&(size, _)| size > 0)
            .map(|(size, subject)| (subject, size))
    }

    /// The difference as it stands now, less what a finding already says.
    fn pending_units(&self, subject: &Subject) -> Surplus {
        let tenant = subject
            .tenant
            .as_ref()
            .and_then(|name| self.tenants.find(name))
            .expect("only a tenant has pending findings");
        let Some(claim) = self.claim(subject) else {
            let counter =
                Counter::of_units(subject.counter.as_ref().expect("ports are stranded on a counter").plane());
            return self.stranded(tenant, counter, tenant.stranded_on.iter().copied(), |_, opened| !opened);
        };
        let difference = self.difference(claim, tenant.servers.iter().copied(), NOW);
        let whole = if subject.kind.is_leak() { difference.excess } else { difference.shortage };
        let (known, mut pending) = (self.finding(subject), Surplus::default());
        if subject.kind != FindingKind::Conflict {
            pending.unplaced = whole.unplaced.saturating_sub(known.map_or(0, |known| known.unplaced));
        }
        for (server, part) in whole.parts {
            let split = || self.servers[server].split_excess(tenant.ix, claim.measure, &part);
            let part = match subject.kind {
                FindingKind::Leak => split().0,
                FindingKind::Conflict => split().1,
                _ => part,
            };
            pending.put(
                server,
                known
                    .and_then(|known| known.parts.get(&server))
                    .map_or(part.clone(), |known| part.minus(known)),
            );
        }
        pending
    }

    fn finding_summary(&self, subject: &Subject, standing: Standing) -> FindingView {
        let (ledger, observed) = self.figures(subject);
        let (id, revision, since) = match standing {
            Standing::Open(finding) => (Some(finding.id), Some(finding.revision), finding.since),
            Standing::Pending(_) => (None, None, self.pending_since(subject)),
        };
        let Subject { tenant, source, counter, kind } = subject.clone();
        let (state, size) = (standing.state(), standing.size());
        FindingView {
            id,
            revision,
            kind,
            state,
            tenant,
            counter,
            ledger,
            observed,
            size,
            source,
            since,
            evidence: None,
        }
    }

    /// A lag explains the difference, so it began with the tenant's last change.
    fn pending_since(&self, subject: &Subject) -> Time {
        let changed = subject
            .tenant
            .as_ref()
            .and_then(|name| self.tenants.find(name)?.changed)
            .map(|(changed, _)| changed);
        changed
            .or_else(|| Some(self.sources.get(subject.source.as_ref()?)?.received_at))
            .unwrap_or(self.created_at)
    }
}
