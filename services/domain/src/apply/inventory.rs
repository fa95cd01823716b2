//! Servers and devices.

use gpuledger_schema::{DeviceFacts, Resources, ServerChange, ServerFacts, ServerName, Target, Time};

use crate::state::{Fabric, ServerIx};

impl Fabric {
    pub(super) fn update_inventory(&mut self, at: Time, change: &ServerChange) {
        let ix = self.servers.intern(&change.server);
        if let Some(facts) = &change.facts {
            self.index_server(ix, facts);
        }
        change.devices.iter().for_each(|device| self.index_device(ix, device));
        self.change_hardware(at, ix, |stated| {
            stated.retired = false;
            if let Some(facts) = &change.facts {
                stated.facts = facts.clone();
            }
            stated.devices.reserve_exact(change.devices.len().saturating_sub(stated.devices.len()));
            for device in &change.devices {
                match stated.devices.get_mut(usize::from(device.index)) {
                    Some(known) => *known = device.clone(),
                    None => stated.devices.push(device.clone()),
                }
            }
        });
    }

    fn index_server(&mut self, ix: ServerIx, facts: &ServerFacts) {
        for alias in &self.servers[ix].hardware.stated.facts.aliases {
            self.server_aliases.remove(alias);
        }
        self.server_aliases.extend(facts.aliases.iter().map(|alias| (alias.clone(), ix)));
        self.index_resources(&facts.resources);
    }

    /// A UUID or GUID leads to the device that has it now, else to the one that had it last.
    fn index_device(&mut self, ix: ServerIx, device: &DeviceFacts) {
        let place = (ix, device.index);
        let former = self.servers[ix].hardware.stated.devices.get(usize::from(device.index));
        self.devices += usize::from(former.is_none());
        if let Some(guid) = former.and_then(|former| former.port_guid)
            && device.port_guid != Some(guid)
            && self.guids.get(&guid) == Some(&place)
        {
            self.guids.remove(&guid);
            self.guid_origins.entry(guid).or_insert(None);
        }
        let origin = (place, self.servers[ix].hardware.stated.retirements);
        if let Some(uuid) = &device.uuid {
            if former.is_some_and(|former| former.uuid.is_none()) && self.uuids.get(uuid).is_none() {
                self.uuid_origins.entry(uuid.clone()).or_insert(origin);
            }
            if self.servers[ix].hardware.is_arrival(device) {
                self.uuids.insert(uuid.clone(), place);
            }
        }
        if let Some(guid) = device.port_guid.filter(|guid| self.guids.get(guid) != Some(&place)) {
            if former.is_some_and(|former| former.port_guid.is_none()) && self.guids.get(&guid).is_none() {
                self.guid_origins.entry(guid).or_insert(Some(origin));
            }
            if !device.absent {
                self.guids.insert(guid, place);
            }
        }
        self.index_resources(&device.resources);
        if let Some(resource) = device.resource_name.as_ref().filter(|_| device.is_gpu())
            && self.resources.get(resource) != Some(&true)
        {
            self.resources.insert(resource.clone(), true);
        }
    }

    fn index_resources(&mut self, resources: &Resources) {
        for resource in resources.keys() {
            if !self.resources.contains_key(resource) {
                self.resources.insert(resource.clone(), false);
            }
        }
    }

    /// Its devices keep their identity and quarantine, in case it returns; all else that was said of it goes.
    pub(super) fn retire(&mut self, at: Time, server: &ServerName) {
        let ix = self.servers.intern(server);
        self.index_server(ix, &ServerFacts::default());
        self.change_sights(ix, |server| server.sights.clear());
        self.change_hardware(at, ix, |stated| {
            stated.retired = true;
            stated.retirements += 1;
            stated.facts = ServerFacts::default();
            for device in &mut stated.devices {
                (device.absent, device.gpu_id) = (true, None);
                device.sources.clear();
            }
        });
    }

    pub(super) fn quarantine(&mut self, at: Time, target: &Target, on: bool) {
        let ix = self.servers.intern(&target.server);
        let devices = self.servers[ix].hardware.identify(&target.gpu_ids, &target.devices);
        self.change_hardware(at, ix, |stated| match (devices.is_empty(), on) {
            (true, _) => stated.server_quarantined = on,
            (false, true) => stated.quarantines |= &devices,
            (false, false) => stated.quarantines -= &devices,
        });
    }
}
