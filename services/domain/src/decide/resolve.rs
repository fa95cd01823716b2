//! The repairs of findings. Each touches only what the named revision lists.

use gpuledger_schema::{
    Attachment, ClosureCause, Code, Counter, Event, FindingChange, FindingKind, Measure, Planes,
    ReleaseCause, Repair, Resolve, Subject,
};
use itertools::Itertools;

use super::adopt::Adoption;
use super::release::{Cuts, all_planes};
use super::{Decision, Draft, runs};
use crate::state::{Fabric, Finding, Holding, Part};

impl Fabric {
    /// The repairs that can be made without guessing.
    pub(crate) fn repairs(&self, subject: &Subject, finding: &Finding) -> Vec<Repair> {
        let measure = subject.counter.as_ref();
        let is_attachment = measure == Some(&Counter::ServersAllocated.into());
        let attached_only = |(&server, _)| self.attachment_alone(subject, server);
        let names_units = finding.parts.values().any(|part| !part.gpus.is_empty());
        let adoptable = !finding.parts.is_empty()
            && (is_attachment || measure.is_some_and(|measure| self.counts_gpus(measure)));
        let releasable = names_units || (is_attachment && finding.parts.iter().any(attached_only));
        let repairs: &[_] = match subject.kind {
            FindingKind::Conflict => &[(Repair::Reclaim, true)],
            FindingKind::Leak => {
                &[(Repair::Reclaim, true), (Repair::Adopt, adoptable || !self.suspects(subject).is_empty())]
            }
            FindingKind::Stranded | FindingKind::Missing | FindingKind::Idle => {
                &[(Repair::Release, releasable)]
            }
            FindingKind::SuspectReport => &[(Repair::Accept, true)],
            FindingKind::StaleSource => &[],
        };
        repairs
            .iter()
            .filter(|(_, possible)| *possible)
            .map(|&(repair, _)| repair)
            .chain([Repair::Dismiss])
            .collect()
    }

    fn attachment_alone(&self, subject: &Subject, server: crate::state::ServerIx) -> bool {
        let holding = self.claim(subject).map(|claim| self.servers[server].holding(claim.tenant.ix));
        holding.is_some_and(|holding| holding.attachment.is_some() && !holding.computes())
    }

    /// The releases that are withheld for a leak that is only a total.
    pub(crate) fn suspects(&self, subject: &Subject) -> crate::state::Parts {
        let Some(claim) =
            self.claim(subject).filter(|claim| subject.kind == FindingKind::Leak && claim.total().is_some())
        else {
            return Default::default();
        };
        let suspect = |server: &crate::state::Server| {
            let sight = server.sight(&claim.source.name, claim.tenant.ix, claim.measure, true)?;
            Some((server.ix, server.excess_now(self.planes(), sight))).filter(|(_, part)| !part.is_empty())
        };
        self.servers_of(claim.tenant).filter_map(suspect).collect()
    }
}

impl Draft<'_> {
    pub(super) fn resolve(&mut self, &Resolve { finding: id, revision, action }: &Resolve) -> Decision {
        let (subject, finding) = self.fabric.open_finding(id)?;
        let (subject, finding) = (subject.clone(), finding.clone());
        if finding.revision != revision {
            let detail = format!(
                "finding {id} is now at revision {}, not {revision}; look at it again",
                finding.revision
            );
            return Err(Code::Outdated.because(detail));
        }
        let repairs = self.fabric.repairs(&subject, &finding);
        if !repairs.contains(&action) {
            let guess = matches!(
                (subject.kind, action),
                (FindingKind::Leak, Repair::Adopt)
                    | (FindingKind::Missing | FindingKind::Idle, Repair::Release)
            );
            let why = if guess {
                ", since its source does not say which units it means: name them in a command of your own"
            } else {
                ""
            };
            let (kind, repairs) = (subject.kind, repairs.iter().join(" or "));
            return Err(Code::InvalidCommand
                .because(format!("action: this {kind} finding takes {repairs}, not {action}{why}")));
        }
        match (action, &subject.source) {
            (Repair::Reclaim, _) => self.request_reclaim(&subject, &finding),
            (Repair::Adopt, _) => self.adopt_leak(&subject, &finding)?,
            (Repair::Release, _) => self.release_disputed(&subject, &finding),
            (Repair::Accept, source) => self.accept(source.as_ref().expect("a report has a source"))?,
            (Repair::Dismiss, _) => self.close(&subject, ClosureCause::Dismissed),
        }
        if let Some(claim) = self.fabric.claim(&subject).filter(|_| subject.kind == FindingKind::Leak) {
            let (source, tenant, measure) =
                (claim.source.name.clone(), claim.tenant.ix, claim.measure.clone());
            self.suspect(&source, tenant, &measure);
        }
        Ok(())
    }

    fn request_reclaim(&mut self, subject: &Subject, finding: &Finding) {
        if finding.reclaim.as_ref().is_some_and(|reclaim| reclaim.parts == finding.parts) {
            return;
        }
        let holds =
            finding.parts.iter().map(|(&server, part)| self.fabric.disputed_hold(subject, server, part));
        let (ledger, observed) = self.fabric.figures(subject);
        for holds in runs(holds.collect()) {
            let (subject, &Finding { id, revision, unplaced, .. }) = (subject.clone(), finding);
            let request = FindingChange { finding: id, revision, subject, ledger, observed, unplaced, holds };
            self.emit(Event::ReclaimRequested(Box::new(request)));
        }
    }

    fn adopt_leak(&mut self, subject: &Subject, finding: &Finding) -> Decision {
        let (Some(name), Some(source), Some(measure)) = (&subject.tenant, &subject.source, &subject.counter)
        else {
            unreachable!("a leak has a tenant, a source and a counter")
        };
        let tenant = self.ensure_tenant(name);
        let mut parts: crate::state::Parts =
            finding.parts.iter().map(|(&server, part)| (server, part.clone())).collect();
        let mut unplaced = finding.unplaced;
        for (server, suspect) in self.fabric.suspects(subject) {
            let gpus = suspect.gpus.iter().take(unplaced.try_into().unwrap_or(usize::MAX)).collect();
            let suspect = Part::new(gpus, suspect.count.min(unplaced));
            unplaced -= suspect.size();
            parts.entry(server).and_modify(|part| *part = part.plus(&suspect)).or_insert(suspect);
        }

        let planes: Planes = self
            .fabric
            .planes_behind(measure)
            .iter()
            .filter(|&plane| self.fabric.planes().contains(plane))
            .collect();
        let resource = if let Measure::Resource(name) = measure { Some(name) } else { None };
        let mut picks = Vec::new();
        for (ix, part) in parts {
            let server = &self.fabric.servers[ix];
            let mut adoption = Adoption::new(server, self.at);
            if *measure == Counter::ServersAllocated.into() {
                adoption.take(
                    tenant,
                    Holding::default().attached(Some(Attachment::Shared)).without(&server.holding(tenant)),
                );
            } else if let Some(plane) = planes.iter().next().filter(|_| !measure.counts_servers()) {
                adoption.take(tenant, Holding::of_units(&part.gpus, planes).without(&server.holding(tenant)));
                let counted = adoption.lowest_free(tenant, plane, resource, part.count);
                adoption.take(tenant, Holding::of_units(&counted, planes).without(&server.holding(tenant)));
            }
            picks.extend(adoption.taken.into_values().map(|holding| (ix, holding)));
        }
        if picks.is_empty() {
            let detail = format!(
                "nothing that source {source} shows for {name} is free to be adopted; use reclaim or dismiss"
            );
            return Err(Code::GpuAlreadyAllocated.because(detail));
        }
        self.emit_adoption(tenant, source, &picks);
        Ok(())
    }

    /// Releases the named units. A GPU takes its ports along, as in any release.
    fn release_disputed(&mut self, subject: &Subject, finding: &Finding) {
        let (Some(name), Some(measure)) = (&subject.tenant, &subject.counter) else {
            unreachable!("only a finding on a tenant's counter has units")
        };
        let tenant = self.fabric.tenants.find(name).expect("a finding's tenant has a row").ix;
        let mut cuts = Cuts::new();
        for (&ix, part) in finding.parts.iter() {
            let select = |holding: &Holding| match measure {
                Measure::Counter(Counter::ServersAllocated) => Holding::default()
                    .attached(holding.attachment.filter(|_| self.fabric.attachment_alone(subject, ix))),
                Measure::Counter(Counter::GpuShares) => holding
                    .part(all_planes(), Some(&self.fabric.servers[ix].hardware.with_parts(part.gpus.clone())))
                    .without(&Holding::of_units(&part.gpus, all_planes())),
                _ => {
                    let mut units = holding.part(self.fabric.planes_behind(measure), Some(&part.gpus));
                    units.amounts.clear();
                    units
                }
            };
            // An attachment's ports are not in dispute, so they stay, and show as stranded.
            let ports = if measure.counts_servers() { Planes::default() } else { all_planes() };
            self.fabric.servers[ix].cut(tenant, ports, &mut cuts, |lot| select(&lot.holding));
        }
        self.emit_release(tenant, cuts, ReleaseCause::Resolved);
    }
}
