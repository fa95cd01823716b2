//! The inventory half of `sync`, and `forgetSource`.

use std::collections::BTreeSet;

use gpuledger_schema::{
    ClosureCause, Code, Condition, CoverageChange, DeviceFacts, Event, ForgetSource, Measure, Name,
    ServerChange, ServerFacts, ServerName, ServerSpec, Time, json_len, limits,
};
use itertools::Itertools;

use super::merge::{Merged, merge_devices, merge_facts, say};
use super::travel::same_parts;
use super::{Decision, Draft, hardware, runs};
use crate::state::{DeviceSet, Hardware, Place, ServerIx, lineage, not_found};

impl Draft<'_> {
    pub(super) fn list_servers(
        &mut self,
        source: &Name,
        observed_at: Time,
        specs: &[ServerSpec],
    ) -> Decision {
        let (mut listed, mut outdated, mut moves) = (BTreeSet::new(), Vec::new(), Vec::new());
        let mut unsure = Vec::new();
        let (nothing, mut overdrawn, mut changed) = (Hardware::default(), Vec::new(), Vec::new());
        for spec in specs {
            let known = self.fabric.server_known_as(&spec.name);
            let last_listed = known
                .zip(self.fabric.sources.get(source))
                .and_then(|(server, source)| source.listed.of(server.ix));
            if last_listed.is_some_and(|last| last > observed_at) {
                outdated.push(&spec.name);
                continue;
            }
            let name = known.map_or(&spec.name, |server| &server.name).clone();
            let hardware = known.map_or(&nothing, |server| &server.hardware);
            let facts = merge_facts(hardware.stated.facts.clone(), source, spec);
            let held = known.map_or_default(|server| server.others(None));
            let Merged { devices, doubtful } =
                merge_devices(&hardware.stated.devices, &held.drawn_on(), source, spec);
            if facts.aliases != hardware.stated.facts.aliases {
                self.check_server_aliases(&name, &facts)?;
            }
            let elsewhere = |place: &&Place| known.is_none_or(|server| server.ix != place.0);
            let arrivals = devices.iter().filter(|device| hardware.is_arrival(device)).filter_map(|gpu| {
                Some((*self.fabric.uuids.get(gpu.uuid.as_ref()?).filter(elsewhere)?, gpu.index))
            });
            let arrivals = arrivals.collect_vec();
            let before = known.filter(|server| !server.lots.is_empty()).map(|server| server.hardware.clone());

            let ix = self.change_server(&name, source, facts, devices)?;
            if !listed.insert(ix) {
                return Err(Code::InvalidCommand
                    .because(format!("servers: {name} is listed twice, once by an alias")));
            }
            if self.fabric.devices > limits::FABRIC_DEVICES {
                let most = limits::FABRIC_DEVICES;
                return Err(Code::TooLarge
                    .because(format!("servers: a fabric has at most {most} devices; use another")));
            }
            unsure.extend(self.quarantine_doubtful(ix, doubtful));
            moves.extend(arrivals.into_iter().map(|(from, index)| (from, (ix, index))));
            let server = &self.fabric.servers[ix];
            changed.extend(
                before
                    .filter(|before| before.present_gpus() != server.hardware.present_gpus())
                    .map(|before| (ix, before)),
            );
            if held
                .amounts
                .iter()
                .any(|((device, resource), &held)| held > server.hardware.offered(*device, resource))
            {
                overdrawn.push(name);
            }
        }
        self.warn_of(&format!("source {source} has sent newer inventory, which stands, for"), outdated);
        self.warn_of("more is held than is now offered on", overdrawn);
        unsure.extend(self.follow_moves(source, moves)?);
        self.warn_of(
            "these GPUs are quarantined, because their parts changed and no UUID tells which are held; \
             check the holds, then unquarantine",
            unsure,
        );
        self.advise_on(changed);
        self.cover(source, None, &listed);
        Ok(())
    }

    /// Keeps them from further grants, and names them for a warning.
    fn quarantine_doubtful(&mut self, ix: ServerIx, gpus: DeviceSet) -> Vec<String> {
        let server = &self.fabric.servers[ix];
        let names =
            gpus.iter().map(|gpu| format!("{} of {}", server.hardware.describe(gpu), server.name)).collect();
        let open = gpus - &server.hardware.stated.quarantines;
        if !open.is_empty() {
            self.emit(Event::Quarantined(hardware::target(server, &open)));
        }
        names
    }

    fn check_server_aliases(&self, name: &ServerName, facts: &ServerFacts) -> Decision {
        for alias in &facts.aliases {
            if let Ok(other) = self.fabric.server(alias)
                && other.name != *name
            {
                return Err(Code::AlreadyExists.because(format!(
                    "{name} cannot have the alias {alias}: that is server {}; if they are one machine, retire that first",
                    other.name
                )));
            }
        }
        Ok(())
    }

    /// Records what differs from what is known of a server.
    fn change_server(
        &mut self,
        name: &ServerName,
        source: &Name,
        facts: ServerFacts,
        mut devices: Vec<DeviceFacts>,
    ) -> Decision<ServerIx> {
        let known = self.fabric.servers.find(name).map(|server| &server.hardware);
        let mut is_new = known.is_none_or(|hardware| hardware.stated.retired);
        let mut facts =
            Some(facts).filter(|facts| is_new || known.is_some_and(|known| known.stated.facts != *facts));
        let is_changed = |device: &DeviceFacts| {
            known.and_then(|known| known.stated.devices.get(usize::from(device.index))) != Some(device)
        };
        if facts.is_some() || devices.iter().any(is_changed) {
            check_tree(name, &devices)?;
            devices.retain(is_changed);
            for devices in checked_runs(name, facts.as_ref(), devices)? {
                let change = Box::new(ServerChange {
                    server: name.clone(),
                    source: source.clone(),
                    facts: facts.take(),
                    devices,
                });
                self.emit(if std::mem::take(&mut is_new) {
                    Event::ServerAdded(change)
                } else {
                    Event::ServerChanged(change)
                });
            }
        }
        Ok(self.fabric.servers.find(name).expect("it exists by now").ix)
    }

    /// A UUID that turns up in another server has left its old one, and takes its quarantine and holds along.
    /// Names the GPUs on which it is unsure which parts are held.
    fn follow_moves(&mut self, source: &Name, moves: Vec<(Place, Place)>) -> Decision<Vec<String>> {
        let (mut moved, mut stuck, mut unsure) = (Vec::new(), Vec::new(), Vec::new());
        for (from, to) in moves {
            let old = &self.fabric.servers[from.0];
            let (name, hardware) = (old.name.clone(), old.hardware.clone());
            let held = old.is_held(from.1);
            let leaking = old
                .sights
                .iter()
                .any(|sight| old.excess_now(self.fabric.planes(), sight).gpus.contains(from.1));
            let uuid = hardware.device(from.1).uuid.clone().expect("it was found by its UUID");
            if !hardware.stated.retired {
                let mut devices = hardware.stated.devices.clone();
                say(&mut devices[usize::from(from.1)], source, Condition::Absent);
                self.change_server(&name, source, hardware.stated.facts.clone(), devices)?;
                moved.push(format!("{uuid} ({name} to {})", self.fabric.servers[to.0].name));
            }
            let still_gpu =
                hardware.gpus.contains(from.1) && self.fabric.servers[to.0].hardware.gpus.contains(to.1);
            let same = (held && still_gpu)
                .then(|| same_parts(&self.fabric.servers[from.0], &self.fabric.servers[to.0].hardware, to.1));
            let followed = same.filter(|same| self.move_holds(from, to, Some(same)).is_ok());
            let left_behind = (held && followed.is_none()) || leaking;
            if left_behind || hardware.stated.quarantines.contains(from.1) {
                let target = hardware::target(&self.fabric.servers[to.0], &DeviceSet::from_iter([to.1]));
                self.emit(Event::Quarantined(target));
            }
            if followed.is_some_and(|same| same.are_in_doubt) {
                unsure.extend(self.quarantine_doubtful(to.0, DeviceSet::from_iter([to.1])));
            }
            stuck.extend(left_behind.then_some(uuid));
        }
        self.warn_of("these devices have moved to another server", moved);
        self.warn_of(
            "these are quarantined, because a hold or a leak on them could not move with them; \
             end that on the old server before you unquarantine",
            stuck,
        );
        Ok(unsure)
    }

    /// Records how the servers that a source speaks of differ from its last time.
    pub(super) fn cover(&mut self, source: &Name, counter: Option<&Measure>, servers: &BTreeSet<ServerIx>) {
        let known = self.fabric.sources.get(source);
        let coverage =
            known.and_then(|known| counter.map_or(Some(&known.listed), |measure| known.seen.get(measure)));
        let recent = coverage.map_or_default(|coverage| coverage.recent.clone());
        if recent.iter().eq(servers) {
            return;
        }
        let name = |server: &ServerIx| self.fabric.servers[*server].name.clone();
        let added = servers.iter().filter(|&server| !recent.contains(server)).map(name).collect();
        let removed = recent.iter().filter(|server| !servers.contains(server)).map(name).collect();
        let changes = runs(added)
            .map(|added| (added, Vec::new()))
            .chain(runs(removed).map(|removed| (Vec::new(), removed)));
        for (added, removed) in changes.filter(|(added, removed)| added.len() + removed.len() > 0) {
            let change = CoverageChange { source: source.clone(), counter: counter.cloned(), added, removed };
            self.emit(Event::CoverageChanged(Box::new(change)));
        }
    }

    pub(super) fn forget_source(&mut self, ForgetSource { source }: &ForgetSource) -> Decision {
        if !self.fabric.sources.contains_key(source) {
            let known = self.fabric.sources.keys().take(256).map(Name::as_str);
            return Err(not_found(
                Code::NotFound,
                "source",
                source,
                known,
                "it never synced, or is forgotten already",
            ));
        }
        let findings = self.fabric.findings.keys().filter(|subject| subject.source.as_ref() == Some(source));
        findings
            .cloned()
            .collect_vec()
            .iter()
            .for_each(|subject| self.close(subject, ClosureCause::SourceForgotten));

        for server in self.fabric.servers.clone().iter().filter(|server| !server.hardware.stated.retired) {
            let (mut facts, mut devices) =
                (server.hardware.stated.facts.clone(), server.hardware.stated.devices.clone());
            facts.sources.retain(|word| word.source != *source);
            for device in &mut devices {
                device.sources.retain(|word| word.source != *source);
                // It is back if only this source missed it, another lists it, and its slot is still its own.
                let listed = !device.sources.is_empty()
                    && device.sources.iter().all(|word| word.says != Condition::Absent);
                let here = |uuid| {
                    self.fabric.uuids.get(uuid).is_none_or(|&place| place == (server.ix, device.index))
                };
                let seated = device.gpu_id.is_some() || !device.is_gpu();
                device.absent &= !(listed && seated && device.uuid.as_ref().is_none_or(here));
            }
            self.change_server(&server.name, source, facts, devices)?;
        }
        self.emit(Event::SourceForgotten { source: source.clone() });
        Ok(())
    }
}

/// Each word is within the limits, but their merge may not be.
fn check_tree(name: &ServerName, devices: &[DeviceFacts]) -> Decision {
    let present = devices.iter().filter(|device| !device.absent).count();
    let levels = devices.iter().map(|device| lineage(devices, device.index).count()).max().unwrap_or(0);
    at_most(name, present, limits::SERVER_DEVICES, "devices")?;
    at_most(name, devices.len(), limits::SERVER_DEVICES_EVER, "devices, counting absent ones")?;
    at_most(name, levels, limits::DEVICE_LEVELS, "levels of devices")
}

/// The changed devices, cut into events.
fn checked_runs(
    name: &ServerName,
    facts: Option<&ServerFacts>,
    devices: Vec<DeviceFacts>,
) -> Decision<Vec<Vec<DeviceFacts>>> {
    // Measuring takes time, and nearly always all of them together are within the limit of one.
    if json_len(&(facts, &devices)) <= limits::FACTS_BYTES {
        return Ok(vec![devices]);
    }
    let largest = devices.iter().map(json_len).chain(facts.map(json_len)).max().unwrap_or(0);
    at_most(name, largest, limits::FACTS_BYTES, "bytes of facts on itself or one device")?;
    Ok(runs(devices).collect())
}

fn at_most(name: &ServerName, size: usize, most: usize, what: &str) -> Decision {
    let refusal = || Code::TooLarge.because(format!("servers: {name} would have more than {most} {what}"));
    (size <= most).ok_or_else(refusal)
}
