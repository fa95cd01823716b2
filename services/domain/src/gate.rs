//! The one gate: whether a device may be granted. Every path that grants asks it, and so do the views.

use gpuledger_schema::{
    Code, DeviceIndex, FindingId, FindingKind, Measure, Plane, Refusal, Time, UnitState, Withholding,
    WithholdingCause,
};

use crate::compare::Claim;
use crate::state::{DeviceSet, Fabric, Hardware, Part, Server, ServerIx, Sight, Source, TenantIx};

/// What stands between one server's devices and a tenant.
pub(crate) struct Gate<'a> {
    server: &'a Server,
    blocks: Vec<Block>,
}

/// GPUs that are free on paper and withheld for one reason.
struct Block {
    gpus: DeviceSet,
    /// The tenant that may still be on them.
    tenant: Option<TenantIx>,
    why: Withholding,
}

impl Gate<'_> {
    /// Every device that may not be granted.
    pub(crate) fn closed(&self) -> DeviceSet {
        let hardware = &self.server.hardware;
        self.withheld() | &hardware.faulty() | &hardware.quarantined
    }

    pub(crate) fn withheld(&self) -> DeviceSet {
        self.blocks.iter().fold(DeviceSet::EMPTY, |gpus, block| gpus | &block.gpus)
    }

    /// The state of a device that nobody holds or, with none given, of the server itself.
    pub(crate) fn state(&self, device: Option<DeviceIndex>) -> UnitState {
        let hardware: &Hardware = &self.server.hardware;
        let has =
            |set: &DeviceSet, server_has: bool| device.map_or(server_has, |device| set.contains(device));
        if has(&hardware.absent, hardware.retired) {
            UnitState::Absent
        } else if has(&hardware.quarantined, hardware.server_quarantined) {
            UnitState::Quarantined
        } else if has(&hardware.unhealthy, !hardware.server_healthy) {
            UnitState::Unhealthy
        } else if device.is_some_and(|device| self.withheld_by(device).next().is_some()) {
            UnitState::Withheld
        } else {
            UnitState::Free
        }
    }

    pub(crate) fn withheld_by(&self, device: DeviceIndex) -> impl Iterator<Item = &Withholding> {
        self.blocks.iter().filter(move |block| block.gpus.contains(device)).map(|block| &block.why)
    }

    /// Refuses unless the server and all these devices are usable. `discreet` leaves out other tenants' names.
    pub(crate) fn admit(&self, devices: &DeviceSet, discreet: bool) -> Result<(), Refusal> {
        let closed = self.closed() & devices;
        let blocked =
            std::iter::once(None).chain(closed.iter().map(Some)).map(|device| (self.state(device), device));
        let Some((state, device)) = blocked.filter(|&(state, _)| state != UnitState::Free).min() else {
            return Ok(());
        };

        let server = &self.server.name;
        let it = device.map_or_else(
            || server.to_string(),
            |at| format!("{} of {server}", self.server.hardware.describe(at)),
        );
        Err(match (state, device.and_then(|device| self.withheld_by(device).next())) {
            (UnitState::Withheld, Some(why)) => withheld(&it, why, discreet),
            (UnitState::Quarantined, _) => Code::Quarantined.because(format!("{it} is quarantined; unquarantine lifts that")),
            (UnitState::Absent, _) => Code::Unhealthy.because(format!(
                "{it} is absent: a source no longer lists it; name other GPUs, or sync it once it is back or replaced"
            )),
            _ => Code::Unhealthy.because(format!(
                "{it} is unhealthy; it can be granted again once the source that said so reports it healthy"
            )),
        })
    }
}

fn withheld(it: &str, why: &Withholding, discreet: bool) -> Refusal {
    let source = &why.source;
    let tenant = why.tenant.as_ref().filter(|_| !discreet).map_or("another tenant", |tenant| tenant.as_str());
    let way_out = "if that source is gone, dismiss its staleSource finding or use forgetSource";
    let reason = match (why.cause, why.finding.filter(|_| !discreet)) {
        (WithholdingCause::UnhealthyCount, _) => {
            return Code::Unhealthy.because(format!(
                "{it} cannot be granted: source {source} counts unhealthy GPUs on that server, and no more healthy ones are left"
            ));
        }
        (WithholdingCause::Finding, Some(finding)) => format!(
            "source {source} shows {tenant} on it (finding {finding}); it is free once a report shows that they \
             let go, or when you resolve the finding with dismiss"
        ),
        (WithholdingCause::Finding | WithholdingCause::StillShown, _) => format!(
            "source {source} still shows {tenant} on it; it is free once a report shows that they let go, or when \
             the finding that opens after the grace is dismissed; {way_out}"
        ),
        (WithholdingCause::Unconfirmed, _) => {
            format!("{tenant} released it, and it waits for the next report of source {source}; {way_out}")
        }
        (WithholdingCause::Restored, _) => {
            format!("the ledger was restored, and it waits for the next report of source {source}; {way_out}")
        }
    };
    Code::Withheld.because(format!("{it} is withheld: {reason}"))
}

impl Fabric {
    /// The gate as it stands for `asker`, or for a stranger. Where a source counts unhealthy GPUs without naming
    /// them, that many are kept back, from outside `wanted` as far as possible.
    pub(crate) fn gate<'a>(
        &self,
        server: &'a Server,
        asker: Option<TenantIx>,
        wanted: &DeviceSet,
    ) -> Gate<'a> {
        let mut gate = Gate { server, blocks: Vec::new() };
        for name in self.watchers.iter() {
            self.await_source(&mut gate, asker, &self.sources[name]);
        }
        // Named units go first, so that a count picks among the GPUs that are left.
        let mut counts = Vec::new();
        for sight in &server.sights {
            self.heed(&mut gate, asker, sight, &mut counts);
        }
        for (measure, count, mut block) in counts {
            block.gpus = self.likeliest(&gate, measure, count, block.tenant);
            gate.blocks.push(block);
        }

        let hardware = &server.hardware;
        if let Some(word) = hardware.facts.sources.iter().max_by_key(|word| word.unhealthy_gpus)
            && hardware.unnamed_unhealthy > 0
        {
            let free = server.vacant() - &gate.closed();
            let (spare, asked) = (&free - wanted, &free & wanted);
            let highest = hardware.in_slot_order(&spare).rev().chain(hardware.in_slot_order(&asked).rev());
            let gpus = highest.take(hardware.unnamed_unhealthy as usize).collect();
            let cause = WithholdingCause::UnhealthyCount;
            let why = Withholding { cause, source: word.source.clone(), tenant: None, finding: None };
            gate.blocks.push(Block { gpus, tenant: None, why });
        }
        gate
    }

    /// Withholds what was released, or might have been granted, since a live source last looked.
    fn await_source(&self, gate: &mut Gate, asker: Option<TenantIx>, source: &Source) {
        let server = gate.server;
        for plane in self.planes().iter() {
            let Some(looked) = self.last_look(source, plane, server.ix) else { continue };
            if self.restored_at.is_some_and(|restored| restored >= looked) {
                gate.add(self.block(server.vacant(), WithholdingCause::Restored, source, None, None));
            }
            for past in server.past.iter().rev().take_while(|past| past.until >= looked) {
                if !past.holding[plane].is_empty() && !self.is_own(asker, past.tenant, past.until) {
                    let released = &past.holding[plane] - &server.holding(past.tenant)[plane];
                    gate.add(self.block(
                        released,
                        WithholdingCause::Unconfirmed,
                        source,
                        Some(past.tenant),
                        None,
                    ));
                }
            }
        }
    }

    /// When a live source last looked at a server's plane. One that has gone on reporting for three intervals
    /// without it no longer covers it.
    pub(crate) fn last_look(&self, source: &Source, plane: Plane, server: ServerIx) -> Option<Time> {
        let on_plane = source.seen.iter().filter(|(measure, _)| self.planes_behind(measure).contains(plane));
        let looks = on_plane.filter_map(|(_, coverage)| coverage.of(server));
        looks
            .filter(|&looked| source.patience_ends(looked).is_some_and(|end| end >= source.observed_at))
            .min()
    }

    /// Withholds what a sight shows in excess: under an open finding always, else if its source is live.
    fn heed<'a>(
        &self,
        gate: &mut Gate,
        asker: Option<TenantIx>,
        sight: &'a Sight,
        counts: &mut Vec<(&'a Measure, u64, Block)>,
    ) {
        let server = gate.server;
        let mut excess = server.excess_now(self.planes(), sight);
        if excess.is_empty() {
            return;
        }
        let claim = Claim {
            source: &self.sources[&sight.source],
            tenant: &self.tenants[sight.tenant],
            measure: &sight.measure,
        };
        let mut withhold = |part: &Part, cause, finding, since| {
            if !self.is_own(asker, sight.tenant, since) {
                let block = |gpus| self.block(gpus, cause, claim.source, Some(sight.tenant), finding);
                gate.add(block(part.gpus.clone()));
                counts
                    .extend((part.count > 0).then(|| (&sight.measure, part.count, block(DeviceSet::EMPTY))));
            }
        };
        for kind in [FindingKind::Conflict, FindingKind::Leak] {
            let Some(finding) = self.finding(&claim.subject(kind)) else { continue };
            let part = match sight.suspected {
                true => (finding.unplaced > 0 && !finding.dismissed).then(|| excess.clone()),
                false => finding.parts.get(&server.ix).cloned(),
            };
            let Some(part) = part else { continue };
            if !finding.dismissed {
                withhold(&part, WithholdingCause::Finding, Some(finding.id), finding.since);
            }
            excess = excess.minus(&part);
        }
        if claim.source.is_live() {
            withhold(&excess, WithholdingCause::StillShown, None, claim.source.observed_at);
        }
    }

    /// The free GPUs that an excess without names most likely means: the tenant's latest releases, then the
    /// highest slots. An excess of servers means all that the tenant released there.
    fn likeliest(&self, gate: &Gate, measure: &Measure, count: u64, tenant: Option<TenantIx>) -> DeviceSet {
        let (server, hardware) = (gate.server, &gate.server.hardware);
        let spoken_for = gate.blocks.iter().filter(|block| block.tenant != tenant);
        let mut free = spoken_for.fold(server.vacant(), |free, block| free - &block.gpus);
        if let Measure::Resource(name) = measure {
            free = free & hardware.gpus_named(name);
        }
        let planes = self.planes_behind(measure);
        let past = tenant.into_iter().flat_map(|tenant| server.past_of(tenant));
        let mut released = past.map(|past| past.holding.part(planes, None).gpus() & &free);
        if !self.counts_gpus(measure) {
            return released.find(|gpus| !gpus.is_empty()).unwrap_or_default();
        }
        let usable = (&free - &hardware.faulty()) - &hardware.quarantined;
        let mut picked = DeviceSet::EMPTY;
        for candidates in released.chain([usable]) {
            let (fresh, lacking) = (candidates - &picked, count - picked.len());
            picked |= &hardware
                .in_slot_order(&fresh)
                .rev()
                .take(lacking.try_into().unwrap_or(usize::MAX))
                .collect();
        }
        picked
    }

    /// A tenant may take back what waits only because of itself, but not what an earlier namesake left.
    fn is_own(&self, asker: Option<TenantIx>, tenant: TenantIx, since: Time) -> bool {
        let row = &self.tenants[tenant];
        let created_at = row.account.as_ref().map(|account| account.created_at);
        asker == Some(tenant) && (row.deleted_at.is_none() || Some(since) > created_at)
    }

    fn block(
        &self,
        gpus: DeviceSet,
        cause: WithholdingCause,
        source: &Source,
        tenant: Option<TenantIx>,
        finding: Option<FindingId>,
    ) -> Block {
        let name = tenant.map(|tenant| self.tenants[tenant].name.clone());
        Block { gpus, tenant, why: Withholding { cause, source: source.name.clone(), tenant: name, finding } }
    }
}

impl Gate<'_> {
    fn add(&mut self, block: Block) {
        match self.blocks.iter_mut().find(|known| known.why == block.why) {
            Some(known) => known.gpus |= &block.gpus,
            None if block.gpus.is_empty() => {}
            None => self.blocks.push(block),
        }
    }
}
