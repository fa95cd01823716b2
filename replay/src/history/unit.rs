//! The events of one GPU or port. Events name a GPU by its slot at the time, so its history has to follow it from
//! slot to slot and from server to server.

use std::collections::BTreeMap;

use gpuledger_schema::{
    Attachment, DeviceFacts, DeviceIndex, Event, FabricName, GpuId, Guid, Name, Plane, Seq, ServerName,
    limits,
};
use gpuledger_store::Error;

use super::Filter;
use crate::index::{Found, Index, Key, Slots};

pub(super) enum Identity {
    Uuid(Name),
    Guid(Guid),
}

impl Identity {
    fn key(&self) -> Key {
        match self {
            Self::Uuid(uuid) => Key::Uuid(uuid.clone()),
            Self::Guid(guid) => Key::Guid(*guid),
        }
    }

    /// `None` if the device has no identity of this sort.
    fn is_of(&self, device: &DeviceFacts) -> Option<bool> {
        match self {
            Self::Uuid(uuid) => device.uuid.as_ref().map(|own| own == uuid),
            Self::Guid(guid) => device.port_guid.map(|own| own == *guid),
        }
    }
}

pub(super) struct UnitFilter {
    identity: Identity,
    /// Every server that ever had it.
    hosts: BTreeMap<ServerName, Host>,
    /// The event that first stated it.
    stated: Option<Seq>,
    known: Seq,
}

#[derive(Default)]
struct Host {
    /// The events that describe the devices of the servers of this name, up to `known`.
    inventory: Vec<Found>,
    known: Seq,
    /// Where the unit is from each of those events on.
    stays: BTreeMap<FabricName, Vec<(Seq, Vec<Spot>)>>,
}

/// The unit's device as events name it at one time.
struct Spot {
    slot: Option<GpuId>,
    uuid: Option<Name>,
    is_gpu: bool,
    is_present: bool,
    /// The device, then those above it.
    lineage: Vec<(DeviceIndex, Name)>,
    /// The device and those below it.
    parts: Vec<Name>,
}

impl UnitFilter {
    pub(super) fn new(identity: Identity) -> Self {
        Self { identity, hosts: BTreeMap::new(), stated: None, known: 0 }
    }

    fn concerns(&self, event: &Event, server: &ServerName, spot: &Spot) -> bool {
        let name = &spot.lineage[0].1;
        let in_slots = |slots: &[GpuId]| spot.slot.is_some_and(|slot| slots.contains(&slot));
        let is_port = matches!(self.identity, Identity::Guid(_));
        let has_unit = |on: &ServerName, plane, slots: &[GpuId], absent: &[Name]| {
            on == server
                && (!is_port || plane == Some(Plane::Infiniband))
                && (in_slots(slots) || absent.contains(name))
        };
        match event {
            Event::ServerAdded(change) | Event::ServerChanged(change) => {
                let is_own =
                    |device: &DeviceFacts| spot.lineage.iter().any(|(index, _)| *index == device.index);
                (spot.is_present && (change.facts.is_some() || change.devices.iter().any(is_own)))
                    || change.devices.iter().any(|device| device.index == spot.lineage[0].0)
            }
            Event::ServerRetired { .. } => spot.is_present,
            Event::AttachmentShared { .. } => spot.is_present && !is_port,
            Event::Quarantined(target) | Event::Unquarantined(target) => {
                (spot.is_present && target.gpu_ids.is_empty() && target.devices.is_empty())
                    || in_slots(&target.gpu_ids)
                    || spot.lineage.iter().any(|(_, name)| target.devices.contains(name))
            }
            Event::GpuReplaced { from, to, .. } => {
                spot.uuid.as_ref().is_some_and(|own| own == from || own == to)
            }
            Event::FindingOpened(change)
            | Event::FindingRevised(change)
            | Event::ReclaimRequested(change) => {
                let mut holds = change.holds.iter();
                holds.any(|hold| has_unit(&hold.server, Some(hold.plane), &hold.gpu_ids, &hold.absent_gpus))
            }
            _ => event.holds().iter().any(|hold| {
                // A dedicated server takes in the GPUs that are added to it later.
                let is_dedicated = hold.server == *server && hold.attachment == Some(Attachment::Dedicated);
                let is_drawn_on = hold.server == *server
                    && hold.device.as_ref().is_some_and(|device| spot.parts.contains(device));
                has_unit(&hold.server, hold.plane, &hold.gpu_ids, &hold.absent_gpus)
                    || (is_drawn_on && !(is_port && spot.is_gpu))
                    || (is_dedicated && spot.is_present && !is_port)
            }),
        }
    }
}

impl Filter for UnitFilter {
    fn learn(&mut self, index: &Index, seq: Seq) -> Result<bool, Error> {
        let Some(sightings) = index.all(&self.identity.key(), self.known + 1..=seq)? else {
            return Ok(false);
        };
        for found in sightings {
            self.stated.get_or_insert(found.seq);
            found.event.each_server(|server| _ = self.hosts.entry(server.clone()).or_default());
        }
        self.known = seq;
        for (server, host) in &mut self.hosts {
            let Some(news) = index.all(&Key::Inventory(server.clone()), host.known + 1..=seq)? else {
                return Ok(false);
            };
            host.known = seq;
            if !news.is_empty() {
                host.inventory.extend(news);
                host.stays = trace(&self.identity, self.stated, &host.inventory);
            }
        }
        Ok(true)
    }

    fn keys(&self) -> Vec<(Key, Slots)> {
        let slots = |host: &Host| {
            let spots = host.stays.values().flatten().flat_map(|(_, spots)| spots);
            Slots::of(spots.filter_map(|spot| spot.slot))
        };
        self.hosts.iter().map(|(server, host)| (Key::Server(server.clone()), slots(host))).collect()
    }

    fn keeps(&self, fabric: &FabricName, seq: Seq, event: &Event) -> bool {
        let mut is_kept = false;
        event.each_server(|server| {
            let Some(stays) = self.hosts.get(server).and_then(|host| host.stays.get(fabric)) else { return };
            // An event of inventory concerns the unit both where it was and where it then is.
            let earlier = stays.partition_point(|&(since, _)| since < seq);
            let current =
                &stays[earlier.saturating_sub(1)..stays.partition_point(|&(since, _)| since <= seq)];
            is_kept |=
                current.iter().flat_map(|(_, spots)| spots).any(|spot| self.concerns(event, server, spot));
        });
        is_kept
    }
}

/// Replays the inventory of the servers of one name.
fn trace(
    identity: &Identity,
    stated: Option<Seq>,
    inventory: &[Found],
) -> BTreeMap<FabricName, Vec<(Seq, Vec<Spot>)>> {
    // Until a device's identity is first stated, it is taken to have the one that was learnt later, unless
    // that came from elsewhere. This does not reach back past a retirement, after which the same name may be another
    // machine.
    let mut origins = BTreeMap::new();
    for (found, retirements) in with_retirements(inventory) {
        for device in described(&found.event) {
            if let Some(is_it) = identity.is_of(device) {
                let origin = (is_it && stated == Some(found.seq)).then_some(retirements);
                origins.entry((&found.fabric, device.index)).or_insert(origin);
            }
        }
    }

    let (mut servers, mut stays) = (BTreeMap::<_, Devices>::new(), BTreeMap::<_, Vec<_>>::new());
    for (Found { seq, fabric, event, .. }, retirements) in with_retirements(inventory) {
        let devices = servers.entry(fabric).or_default();
        if matches!(event, Event::ServerRetired { .. }) {
            devices.values_mut().for_each(|device| (device.absent, device.gpu_id) = (true, None));
        }
        devices.extend(described(event).iter().map(|device| (device.index, device.clone())));
        let in_hindsight =
            |device: &DeviceFacts| origins.get(&(fabric, device.index)) == Some(&Some(retirements));
        let own =
            devices.values().filter(|device| identity.is_of(device).unwrap_or_else(|| in_hindsight(device)));
        stays.entry(fabric.clone()).or_default().push((*seq, own.map(|own| spot(devices, own)).collect()));
    }
    stays
}

/// Each event, with how often the server of its fabric has been retired by then.
fn with_retirements(inventory: &[Found]) -> impl Iterator<Item = (&Found, u32)> {
    inventory.iter().scan(BTreeMap::new(), |counts, found| {
        let count = counts.entry(&found.fabric).or_insert(0);
        *count += u32::from(matches!(found.event, Event::ServerRetired { .. }));
        Some((found, *count))
    })
}

type Devices = BTreeMap<DeviceIndex, DeviceFacts>;

fn described(event: &Event) -> &[DeviceFacts] {
    match event {
        Event::ServerAdded(change) | Event::ServerChanged(change) => &change.devices,
        _ => &[],
    }
}

fn spot(devices: &Devices, own: &DeviceFacts) -> Spot {
    let lineage = |device| {
        std::iter::successors(Some(device), |child: &&DeviceFacts| devices.get(&child.parent?))
            .take(limits::DEVICE_LEVELS)
    };
    let parts = devices.values().filter(|device| lineage(device).any(|above| above.index == own.index));
    Spot {
        slot: own.gpu_id,
        uuid: own.uuid.clone(),
        is_gpu: own.is_gpu(),
        is_present: !own.absent,
        lineage: lineage(own).map(|device| (device.index, device.name.clone())).collect(),
        parts: parts.map(|part| part.name.clone()).collect(),
    }
}
