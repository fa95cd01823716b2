//! How the two books differ, over a window of time.
//!
//! A source lags, so what it shows is held against every holding that the ledger went through in the window.
//! Each server may lag by its own amount, so a total is held against the sum of the servers' own ranges.

use gpuledger_schema::{Counter, DisputedHold, FindingKind, Measure, Name, Planes, Shows, Subject, Time};
use itertools::Itertools;

use crate::state::{
    DeviceSet, Fabric, Gauge, Part, Parts, Reading, Server, ServerIx, Sight, Source, Tenant, TenantIx,
    saturate,
};

/// The start of a window that holds only the present.
pub(crate) const NOW: Time = Time::from_micros(i64::MAX);

/// One source's word on one tenant and counter.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub source: &'a Source,
    pub tenant: &'a Tenant,
    pub measure: &'a Measure,
}

impl Claim<'_> {
    pub(crate) fn subject(self, kind: FindingKind) -> Subject {
        let (tenant, source, counter) =
            (self.tenant.name.clone(), self.source.name.clone(), self.measure.clone());
        Subject { tenant: Some(tenant), source: Some(source), counter: Some(counter), kind }
    }

    /// What it is called when the ledger gives more than this source shows.
    pub(crate) fn shortage_kind(self) -> FindingKind {
        if self.source.shows() == Shows::Usage { FindingKind::Idle } else { FindingKind::Missing }
    }

    pub(crate) fn total(self) -> Option<u64> {
        self.tenant.gap(&self.source.name, self.measure)?.total
    }

    pub(crate) fn observed(self) -> u64 {
        self.tenant.gap(&self.source.name, self.measure).map_or(0, |gap| gap.observed())
    }
}

/// What one book has and the other lacks.
#[derive(Default)]
pub(crate) struct Surplus {
    pub parts: Parts,
    /// The part of a total that lies on no known server.
    pub unplaced: u64,
    /// Whether it is a new revision even if it reads as before. What a timer finds always is, so that the timer
    /// is sure to leave an event that clears it.
    pub is_news: bool,
}

impl Surplus {
    pub(crate) fn size(&self) -> u64 {
        self.parts.values().map(Part::size).fold(self.unplaced, u64::saturating_add)
    }

    pub(crate) fn put(&mut self, server: ServerIx, part: Part) {
        if !part.is_empty() {
            self.parts.insert(server, part);
        }
    }
}

#[derive(Default)]
pub(crate) struct Difference {
    /// The source shows more.
    pub excess: Surplus,
    /// The ledger gives more.
    pub shortage: Surplus,
}

/// All that the ledger gave a tenant on one server during a window.
struct Range {
    /// The GPUs of any moment, and the largest count.
    most: Reading,
    /// The GPUs of every moment, and the smallest count.
    least: Reading,
}

impl Range {
    fn excess(&self, shown: &Reading) -> Part {
        let gpus = &shown.gpus - &self.most.gpus;
        let beyond = (shown.count - gpus.len()).saturating_sub(self.most.count);
        Part::new(gpus, beyond.min(shown.unnamed()))
    }

    fn shortage(&self, shown: &Reading) -> Part {
        if shown.unnamed() == 0 && !self.most.gpus.is_empty() {
            return Part::new(&self.least.gpus - &shown.gpus, 0);
        }
        // Units that the source names in excess cannot stand in for those that it lacks.
        let explained = shown.count - (&shown.gpus - &self.most.gpus).len();
        Part::new(DeviceSet::EMPTY, self.least.count.saturating_sub(explained))
    }
}

impl Server {
    fn range(&self, planes: Planes, tenant: TenantIx, measure: &Measure, start: Time) -> Range {
        let (gauge, now) = (Gauge { planes, hardware: &self.hardware }, self.holding(tenant));
        let mut range = Range { most: gauge.allowance(measure, &now), least: gauge.read(measure, &now) };
        for past in
            self.past.iter().rev().take_while(|past| past.until > start).filter(|past| past.tenant == tenant)
        {
            let (most, least) = (gauge.allowance(measure, &past.holding), gauge.read(measure, &past.holding));
            range.most =
                Reading { gpus: most.gpus | &range.most.gpus, count: most.count.max(range.most.count) };
            range.least =
                Reading { gpus: least.gpus & &range.least.gpus, count: least.count.min(range.least.count) };
        }
        range
    }

    /// What a sight counts beyond the units that the tenant has held ever since `since`.
    pub(crate) fn count_beyond(&self, planes: Planes, sight: &Sight, since: Time) -> u64 {
        let held = self.range(planes, sight.tenant, &sight.measure, since).least.gpus - &sight.reading.gpus;
        sight.reading.unnamed().saturating_sub(held.len())
    }

    pub(crate) fn excess_now(&self, planes: Planes, sight: &Sight) -> Part {
        self.range(planes, sight.tenant, &sight.measure, NOW).excess(&sight.reading)
    }

    /// Parts an excess into a leak, and a conflict on the GPUs or the whole server that the ledger gives to others.
    pub(crate) fn split_excess(&self, tenant: TenantIx, measure: &Measure, excess: &Part) -> (Part, Part) {
        if excess.is_empty() {
            return Default::default();
        }
        let mut others = self.others(Some(tenant));
        if others.is_dedicated() {
            return (Part::default(), excess.clone());
        }
        if *measure == Counter::GpuShares.into() {
            others.amounts.clear();
        }
        let conflict = Part::new(self.occupied_by(&others) & &excess.gpus, 0);
        (excess.minus(&conflict), conflict)
    }

    /// The GPUs on which a source shows anybody at all, on a measure's plane.
    fn in_use(&self, source: &Name, measure: &Measure) -> DeviceSet {
        let on_plane = |sight: &&Sight| !sight.suspected && sight.measure.plane() == measure.plane();
        let sights = self.sights.iter().filter(on_plane).filter(|sight| sight.source == *source);
        sights.fold(DeviceSet::EMPTY, |gpus, sight| gpus | &sight.reading.gpus)
    }
}

impl Fabric {
    /// What no moment after `start` explains: on these servers, and in the source's total if it gave one.
    pub(crate) fn difference(
        &self,
        claim: Claim,
        servers: impl Iterator<Item = ServerIx>,
        start: Time,
    ) -> Difference {
        let Claim { source, tenant, measure } = claim;
        let mut difference = Difference::default();
        let Some(coverage) = source.seen.get(measure) else { return difference };
        let (total, nothing) = (claim.total(), Reading::default());
        for ix in servers.filter(|&ix| coverage.everywhere.is_some() || coverage.of(ix).is_some()) {
            let server = &self.servers[ix];
            let shown = server
                .sight(&source.name, tenant.ix, measure, false)
                .map_or(&nothing, |sight| &sight.reading);
            let range = server.range(self.planes(), tenant.ix, measure, start);
            difference.excess.put(ix, range.excess(shown));
            // Where the holds do not add up to the total, a unit that they leave out may well be there.
            let mut shortage = if total.is_none() { range.shortage(shown) } else { Part::default() };
            if !shortage.gpus.is_empty() {
                // A unit in somebody's use is not missing, and releasing it would be no repair.
                shortage.gpus -= &server.in_use(&source.name, measure);
            }
            difference.shortage.put(ix, shortage);
        }
        if let Some(total) = total {
            let (least, most) = self.total_range(tenant, measure, start);
            difference.excess.unplaced = total.saturating_sub(most).saturating_sub(difference.excess.size());
            difference.shortage.unplaced = least.saturating_sub(total);
        }
        difference
    }

    /// The least and the most that a source may show as a tenant's total.
    pub(crate) fn total_range(&self, tenant: &Tenant, measure: &Measure, start: Time) -> (u64, u64) {
        let steady = tenant.changed.is_none_or(|(changed, _)| changed <= start);
        match *measure {
            Measure::Counter(counter) if steady && counter != Counter::GpuShares => {
                (tenant.counters[counter], tenant.counters[counter])
            }
            _ => {
                let ranges = self
                    .servers_of(tenant)
                    .map(|server| server.range(self.planes(), tenant.ix, measure, start));
                ranges.fold((0, 0), |(least, most), range| {
                    (range.least.count.saturating_add(least), range.most.count.saturating_add(most))
                })
            }
        }
    }

    /// The ledger's side of a claim: its value on the servers that the source covers.
    pub(crate) fn ledger_value(&self, Claim { source, tenant, measure }: Claim) -> u64 {
        let everywhere = source.seen.get(measure).is_some_and(|coverage| coverage.everywhere.is_some());
        match *measure {
            Measure::Counter(counter) if everywhere || tenant.counters[counter] == 0 => {
                tenant.counters[counter]
            }
            _ => {
                let covered =
                    self.servers_of(tenant).filter(|server| source.observed(measure, server.ix).is_some());
                let values =
                    covered.map(|server| self.gauge(server).read(measure, &server.holding(tenant.ix)).count);
                saturate(values.map(u128::from).sum())
            }
        }
    }

    /// Every source's word on each counter of a tenant.
    pub(crate) fn claims<'a>(&'a self, tenant: &'a Tenant) -> impl Iterator<Item = Claim<'a>> {
        self.sources
            .values()
            .flat_map(move |source| source.seen.keys().map(move |measure| Claim { source, tenant, measure }))
    }

    /// Whether a source shows more of a re-created tenant than it has held at any moment of its own life.
    pub(crate) fn is_inherited(&self, claim: Claim) -> bool {
        let Claim { tenant, .. } = claim;
        tenant.deleted_at.and(tenant.account.as_ref()).is_some_and(|account| {
            self.difference(claim, tenant.servers.iter().copied(), account.created_at).excess.size() > 0
        })
    }

    pub(crate) fn claim_of<'a>(&'a self, sight: &'a Sight) -> Claim<'a> {
        Claim {
            source: &self.sources[&sight.source],
            tenant: &self.tenants[sight.tenant],
            measure: &sight.measure,
        }
    }

    /// The claim behind a finding, if it is of a kind that has one.
    pub(crate) fn claim<'a>(&'a self, subject: &'a Subject) -> Option<Claim<'a>> {
        let source = self.sources.get(subject.source.as_ref()?)?;
        Some(Claim { source, tenant: self.tenant_of(subject)?, measure: subject.counter.as_ref()? })
    }

    /// A tenant's stranded ports on one plane, of the strandings that `wanted` lets through by their start
    /// and by whether a finding has taken them up.
    pub(crate) fn stranded(
        &self,
        tenant: &Tenant,
        counter: Counter,
        servers: impl Iterator<Item = ServerIx>,
        wanted: impl Fn(Time, bool) -> bool,
    ) -> Surplus {
        let mut stranded = Surplus::default();
        for server in servers.map(|ix| &self.servers[ix]) {
            let own = server
                .strandings
                .iter()
                .filter(|each| each.tenant == tenant.ix && wanted(each.since, each.opened));
            let gpus = own.fold(DeviceSet::EMPTY, |gpus, stranding| gpus | &stranding.gpus);
            stranded.put(server.ix, Part::new(gpus & &server.holding(tenant.ix)[counter.plane()], 0));
        }
        stranded
    }

    /// The allocations that hold the units of a part.
    pub(crate) fn holders_of(
        &self,
        subject: &Subject,
        server: &Server,
        part: &Part,
    ) -> Vec<gpuledger_schema::AllocationId> {
        let tenant = self.tenant_of(subject).map(|tenant| tenant.ix);
        let lots = server.lots.iter().filter(|lot| match subject.kind {
            FindingKind::Leak => false,
            FindingKind::Conflict => {
                let is_counted = part.count > 0 && lot.holding.is_dedicated();
                Some(lot.tenant) != tenant
                    && (is_counted || server.occupied_by(&lot.holding).overlaps(&part.gpus))
            }
            _ => {
                let reading =
                    subject.counter.as_ref().map(|measure| self.gauge(server).read(measure, &lot.holding));
                let involved = |reading: Reading| {
                    reading.gpus.overlaps(&part.gpus) || (part.count > 0 && reading.count > 0)
                };
                Some(lot.tenant) == tenant && reading.is_some_and(involved)
            }
        });
        lots.map(|lot| lot.allocation).collect()
    }

    /// A part of a finding with its evidence, as events and views name it.
    pub(crate) fn disputed_hold(&self, subject: &Subject, ix: ServerIx, part: &Part) -> DisputedHold {
        let server = &self.servers[ix];
        let (gpu_ids, absent_gpus) = server.hardware.name(&part.gpus);
        let mut hold = DisputedHold {
            server: server.name.clone(),
            plane: subject.counter.as_ref().expect("only a finding on a counter has parts").plane(),
            gpu_ids,
            absent_gpus,
            count: part.count,
            refs: Vec::new(),
            allocations: self.holders_of(subject, server, part),
            released_from: None,
        };
        if let Some(Claim { source, tenant, measure }) = self.claim(subject).filter(|_| !part.is_empty()) {
            let sight = server.sight(&source.name, tenant.ix, measure, false);
            hold.refs = sight.iter().flat_map(|sight| &sight.refs).cloned().collect_vec();
            let read = |holding| self.gauge(server).read(measure, holding);
            let now = server.holding(tenant.ix);
            let had_it = |reading: Reading| {
                reading.gpus.overlaps(&part.gpus) || (part.count > 0 && reading.count > read(&now).count)
            };
            let released =
                server.past_of(tenant.ix).find(|past| subject.kind.is_leak() && had_it(read(&past.holding)));
            hold.released_from = released.map(|past| past.ended_by);
        }
        hold
    }
}

impl Fabric {
    /// How far a source's total exceeds the ledger now, beyond the excess that it places on servers.
    pub(crate) fn unplaced_excess(&self, claim: Claim) -> u64 {
        let Some((gap, total)) = claim.tenant.gap(&claim.source.name, claim.measure).zip(claim.total())
        else {
            return 0;
        };
        let (_, most) = self.total_range(claim.tenant, claim.measure, NOW);
        total.saturating_sub(most).saturating_sub(saturate(gap.leak + gap.conflict))
    }
}

impl Tenant {
    pub(crate) fn stranded_subject(&self, counter: Counter) -> Subject {
        Subject {
            tenant: Some(self.name.clone()),
            source: None,
            counter: Some(counter.into()),
            kind: FindingKind::Stranded,
        }
    }
}
