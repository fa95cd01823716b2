//! Findings and sources.

use gpuledger_schema::{
    DisputedHold, FindingEvidence, FindingId, FindingKind, FindingState, FindingView, Page, Query,
    ReclaimView, Refusal, SourceView, Subject, Time,
};
use itertools::{Either, Itertools};

use super::{Reader, parse_cursor, parse_state};
use crate::state::{Fabric, Finding, Part, ServerIx, Tenant, no_finding};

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
            .filter_map(|&id| self.name_of(fabric.allocations[id].tenant))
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
                .map_or_default(|finding| fabric.repairs(subject, finding)),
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
            hold.allocations.retain(|&id| self.may_see(self.fabric.allocations[id].tenant));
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

    /// A tenant's `leak`, `conflict` and `stranded` findings, open and pending, without their units.
    /// `discreet` leaves out those that it inherited.
    pub(crate) fn leaks(&self, tenant: &Tenant, discreet: bool) -> Vec<FindingView> {
        let open = self.open_leaks(tenant);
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
        let changed = self.tenant_of(subject).and_then(|tenant| tenant.changed).map(|(changed, _)| changed);
        changed
            .or_else(|| Some(self.sources.get(subject.source.as_ref()?)?.received_at))
            .unwrap_or(self.created_at)
    }
}
