//! The one gate: whether a device may be granted. Every path that grants asks it, and so do the views.

use gpuledger_schema::{
    Code, Counter, DeviceIndex, FindingId, FindingKind, Measure, Plane, Refusal, Time, UnitState,
    Withholding, WithholdingCause,
};

use crate::state::{
    DeviceSet, Fabric, Hardware, Holding, Part, Past, Server, ServerIx, Sight, Source, TenantIx,
};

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

/// An excess without names, for which GPUs have yet to be picked.
struct Count<'a> {
    sight: &'a Sight,
    /// So many free GPUs are withheld, and up to so many if the tenant has released them.
    of_any: u64,
    of_released: u64,
    /// Those that the asker may take back, should they be picked.
    own: DeviceSet,
    block: Block,
}

impl Gate<'_> {
    fn add(&mut self, block: Block) {
        match self.blocks.iter_mut().find(|known| known.why == block.why) {
            Some(known) => known.gpus |= &block.gpus,
            None if block.gpus.is_empty() => {}
            None => self.blocks.push(block),
        }
    }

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
        if has(&hardware.absent, hardware.stated.retired) {
            UnitState::Absent
        } else if has(&hardware.quarantined, hardware.stated.server_quarantined) {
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
    let way_out =
        "if that source no longer reports on it, dismiss its staleSource finding or use forgetSource";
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
        for mut count in counts {
            count.block.gpus = self.likeliest(&gate, &count) - &count.own;
            gate.blocks.push(count.block);
        }

        let hardware = &server.hardware;
        if hardware.unnamed_unhealthy > 0
            && let Some(word) = hardware.stated.facts.sources.iter().max_by_key(|word| word.unhealthy_gpus)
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
        let restored_since = |looked| self.restored_at.is_some_and(|restored| restored >= looked);
        if self.restored_at.is_some()
            && self
                .planes()
                .iter()
                .filter_map(|plane| self.last_look(source, plane, server.ix))
                .any(restored_since)
        {
            gate.add(self.block(server.vacant(), WithholdingCause::Restored, source, None, None));
        }
        for (past, released) in self.unconfirmed(source, server) {
            if asker != Some(past.tenant) || self.tenants[past.tenant].is_namesakes(past.ended_by) {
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

    /// The GPUs of which a unit or a share was given back since the source last looked at such holds there.
    pub(crate) fn unconfirmed<'a>(
        &'a self,
        source: &'a Source,
        server: &'a Server,
    ) -> impl Iterator<Item = (&'a Past, DeviceSet)> {
        let units =
            self.planes().iter().map(move |plane| (Some(plane), self.last_look(source, plane, server.ix)));
        let shares = (None, source.observed(&Counter::GpuShares.into(), server.ix));
        let looks = units.chain([shares]).filter_map(|(plane, looked)| Some((plane, looked?)));
        let released = looks.flat_map(move |(plane, looked)| {
            let held = move |holding: &Holding| {
                plane.map_or_else(|| holding.shares(&server.hardware), |plane| holding[plane].clone())
            };
            let since = server.past.iter().rev().take_while(move |past| past.until >= looked);
            since.map(move |past| (past, held(&past.holding) - &held(&server.holding(past.tenant))))
        });
        released.filter(|(_, gpus)| !gpus.is_empty())
    }

    fn last_look(&self, source: &Source, plane: Plane, server: ServerIx) -> Option<Time> {
        let on_plane = source.seen.iter().filter(|(measure, _)| self.planes_behind(measure).contains(plane));
        on_plane.filter_map(|(_, coverage)| coverage.of(server)).max()
    }

    /// Withholds what a sight shows in excess: under an open finding always, else if its source is live.
    fn heed<'a>(
        &self,
        gate: &mut Gate,
        asker: Option<TenantIx>,
        sight: &'a Sight,
        counts: &mut Vec<Count<'a>>,
    ) {
        let server = gate.server;
        let mut excess = server.excess_now(self.planes(), sight);
        if excess.is_empty() && (sight.reading.unnamed() == 0 || sight.measure.counts_servers()) {
            return;
        }
        let claim = self.claim_of(sight);
        // A tenant may take back what waits only because of itself, but not what an earlier namesake left.
        let own = match asker == Some(sight.tenant) {
            true if claim.tenant.deleted_at.is_none() => return,
            true => self.held_itself(server, sight),
            false => DeviceSet::EMPTY,
        };
        let mut withhold = |part: &Part, of_released: u64, cause, finding| {
            let block = |gpus| self.block(gpus, cause, claim.source, Some(sight.tenant), finding);
            gate.add(block(&part.gpus - &own));
            let (of_any, of_released) = (part.count, of_released.max(part.count));
            let count =
                || Count { sight, of_any, of_released, own: own.clone(), block: block(DeviceSet::EMPTY) };
            counts.extend((of_released > 0).then(count));
        };
        let mut dismissed = 0;
        for kind in [FindingKind::Conflict, FindingKind::Leak] {
            let Some(finding) = self.finding(&claim.subject(kind)) else { continue };
            let part = match sight.suspected {
                true => (finding.unplaced > 0 && !finding.dismissed).then(|| excess.clone()),
                false => finding.parts.get(&server.ix).cloned(),
            };
            let Some(part) = part else { continue };
            if finding.dismissed {
                dismissed += part.count;
            } else {
                withhold(&part, 0, WithholdingCause::Finding, Some(finding.id));
            }
            excess = excess.minus(&part);
        }
        if claim.source.is_live() {
            // Units that were granted after the source counted cannot be the ones that it counted.
            let looked =
                claim.source.observed(&sight.measure, server.ix).filter(|_| self.counts_gpus(&sight.measure));
            let earlier = looked.map_or(0, |looked| {
                server.count_beyond(self.planes(), sight, looked).saturating_sub(dismissed)
            });
            withhold(&excess, earlier, WithholdingCause::StillShown, None);
        }
    }

    /// The free GPUs that an excess without names most likely means: the tenant's latest releases, then the
    /// highest slots.
    fn likeliest(&self, gate: &Gate, &Count { sight, of_any, of_released, .. }: &Count) -> DeviceSet {
        let (server, hardware, measure) = (gate.server, &gate.server.hardware, &sight.measure);
        let tenant = Some(sight.tenant);
        let spoken_for = gate.blocks.iter().filter(|block| block.tenant != tenant);
        let mut free = spoken_for.fold(server.vacant(), |free, block| free - &block.gpus);
        if let Measure::Resource(name) = measure {
            free &= hardware.gpus_named(name);
        }
        let planes = self.planes_behind(measure);
        let released =
            server.past_of(sight.tenant).map(|past| past.holding.part(planes, None).gpus() & &free);
        if !self.counts_gpus(measure) {
            // A server in excess means all that the tenant released there, or else all of it, unless its units are told too.
            let units = Counter::of_units(measure.plane()).into();
            if !measure.counts_servers()
                || server.sight(&sight.source, sight.tenant, &units, sight.suspected).is_some()
            {
                return DeviceSet::EMPTY;
            }
            let released = released.fold(DeviceSet::EMPTY, |all, gpus| all | &gpus);
            return if released.is_empty() { free } else { released };
        }
        let usable = (&free - &hardware.faulty()) - &hardware.quarantined;
        let mut picked = DeviceSet::EMPTY;
        for (candidates, count) in released.map(|gpus| (gpus, of_released)).chain([(usable, of_any)]) {
            let (fresh, lacking) = (candidates - &picked, count.saturating_sub(picked.len()));
            picked |= &hardware
                .in_slot_order(&fresh)
                .rev()
                .take(lacking.try_into().unwrap_or(usize::MAX))
                .collect();
        }
        picked
    }

    /// The GPUs of which the present tenant of a sight's name has held such units.
    fn held_itself(&self, server: &Server, sight: &Sight) -> DeviceSet {
        let (tenant, planes) = (&self.tenants[sight.tenant], self.planes_behind(&sight.measure));
        let held = |holding: &Holding| holding.part(planes, None).gpus() | &holding.shares(&server.hardware);
        let own = server.past_of(tenant.ix).take_while(|past| !tenant.is_namesakes(past.ended_by));
        own.fold(held(&server.holding(tenant.ix)), |gpus, past| gpus | &held(&past.holding))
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
