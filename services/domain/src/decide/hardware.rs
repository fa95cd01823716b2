//! What operators do to hardware: `quarantine`, `replaceGpu` and `retire`.

use std::collections::BTreeMap;

use gpuledger_schema::{
    Code, DeviceIndex, Event, FindingKind, Health, Plane, Quarantine, ReleaseCause, ReplaceGpu, Retire,
    Target, Terms, UnitState,
};
use itertools::Itertools;

use super::release::{Cut, Cuts, all_planes};
use super::review::Occasion;
use super::travel::SameParts;
use super::{Decision, Draft, some_of};
use crate::state::{DeviceSet, Holding, Place, Server, Sight, not_found};

impl Draft<'_> {
    pub(super) fn quarantine(&mut self, fields: &Quarantine, on: bool) -> Decision {
        let server = self.fabric.server(&fields.server)?;
        let (ix, hardware) = (server.ix, &server.hardware);
        let devices = match (&fields.gpu_ids, &fields.device) {
            (Some(slots), _) => server.gpus_in(slots)?,
            (None, Some(name)) => {
                let known = hardware.stated.devices.iter().map(|device| device.name.as_str());
                let by_uuid =
                    hardware.stated.devices.iter().find(|device| device.uuid.as_ref() == Some(name));
                let device = hardware.device_named(name).or(by_uuid.map(|device| device.index));
                let unknown =
                    || not_found(Code::DeviceNotFound, "device", name, known, "list the server's devices");
                DeviceSet::from_iter([device.ok_or_else(unknown)?])
            }
            (None, None) => DeviceSet::EMPTY,
        };
        let changing = if on {
            &devices - &hardware.stated.quarantines
        } else {
            &devices & &hardware.stated.quarantines
        };
        if !changing.is_empty() || (devices.is_empty() && hardware.stated.server_quarantined != on) {
            let target = target(server, &changing);
            self.emit(if on { Event::Quarantined(target) } else { Event::Unquarantined(target) });
        }

        let hardware = self.fabric.servers[ix].hardware.clone();
        let still = if devices.is_empty() {
            hardware.stated.quarantines.clone()
        } else {
            &hardware.quarantined & &devices
        };
        if !on {
            let devices = still.iter().map(|device| hardware.describe(device));
            self.warn_of("another quarantine, which was not named, still applies to", devices);
        }
        Ok(())
    }

    pub(super) fn replace_gpu(&mut self, ReplaceGpu { from, to }: &ReplaceGpu) -> Decision {
        let (old, new) = (self.fabric.gpu_with(from)?, self.fabric.gpu_with(to)?);
        if self.fabric.servers[old.0].is_held(old.1) {
            self.move_holds(old, new, None)?;
        }
        Ok(())
    }

    /// Gives the holds on one GPU to another, each within its allocation. A GPU that has only moved to another
    /// server is the same hardware, and keeps its holds whatever its health: then its `same` parts are given.
    pub(super) fn move_holds(
        &mut self,
        (from, old): Place,
        (to, new): Place,
        same: Option<&SameParts>,
    ) -> Decision {
        let (source, target) = (&self.fabric.servers[from], &self.fabric.servers[to]);
        let (old_gpu, new_gpu) = (DeviceSet::from_iter([old]), DeviceSet::from_iter([new]));
        let old_parts = (source.hardware.with_parts(old_gpu.clone()) - &source.hardware.gpus) | &old_gpu;
        let it = format!("{} of {}", target.hardware.describe(new), target.name);

        let counterparts = counterparts((source, old), (target, new), same).map_err(|lacking| {
            let lacking = source.hardware.describe(lacking);
            Code::NoFit.because(format!(
                "{it} cannot give what is held of {lacking}; choose a larger one, or slice it alike and sync it"
            ))
        })?;

        let mut moves = Vec::new();
        for lot in source.lots.iter().filter(|lot| lot.holding.devices(&source.hardware).contains(old)) {
            let leaving = lot.holding.part(all_planes(), Some(&old_parts));
            let planes = Plane::ALL.iter().copied().filter(|&plane| !leaving[plane].is_empty()).collect();
            let mut arriving = Holding::of_units(&new_gpu, planes);
            for ((device, name), &amount) in leaving.amounts.iter() {
                arriving.add_amount((device.map(|device| counterparts[&device]), name.clone()), amount);
            }
            if same.is_none() || target.blocker(lot.tenant, &arriving).is_some() {
                self.admit(target, lot.tenant, &arriving)?;
            }
            moves.push((
                lot.tenant,
                Cut { allocation: lot.allocation, server: from, holding: leaving },
                arriving,
            ));
        }
        if target.is_held(new) {
            let state = UnitState::Held;
            return Err(Code::GpuAlreadyAllocated
                .because(format!("{it} is {state}; release it, or choose a free one")));
        }

        let uuid = |server: &Server, gpu| {
            server.hardware.device(gpu).uuid.clone().expect("it was found by its UUID")
        };
        let (from_server, to_server) = (source.name.clone(), target.name.clone());
        self.emit(Event::GpuReplaced {
            from: uuid(source, old),
            from_server,
            to: uuid(target, new),
            to_server,
        });
        for (tenant, cut, arriving) in &moves {
            let terms = Terms::clone(&self.fabric.allocations[cut.allocation].terms);
            self.emit_grant(*tenant, cut.allocation, &[(to, arriving.clone())], terms, Event::Allocated);
        }
        for (tenant, cut, _) in moves {
            self.emit_release(tenant, Cuts::from([cut]), ReleaseCause::Replaced);
        }
        Ok(())
    }

    pub(super) fn retire(&mut self, Retire { servers, force }: &Retire) -> Decision {
        for name in servers {
            let server = self.fabric.server_known_as(name).map_or_else(|| self.fabric.server(name), Ok)?;
            let (ix, name, tenants) = (server.ix, server.name.clone(), server.tenants().collect_vec());
            if server.hardware.stated.retired {
                continue;
            }
            if !force && !tenants.is_empty() {
                let holders = some_of(tenants.iter().map(|&tenant| &self.fabric.tenants[tenant].name));
                let detail =
                    format!("{name} is held by {holders}; release it, or use force to end their holds");
                return Err(Code::StillHeld.because(detail));
            }
            let disputes = |sight: &Sight| {
                [FindingKind::Leak, FindingKind::Conflict].into_iter().find_map(|kind| {
                    let finding = self.fabric.finding(&self.fabric.claim_of(sight).subject(kind))?;
                    (!finding.dismissed && (sight.suspected || finding.parts.contains_key(&ix)))
                        .then_some(finding.id)
                })
            };
            if let Some(finding) = server.sights.iter().find_map(disputes).filter(|_| !force) {
                let detail = format!(
                    "a source still shows a tenant on {name} (finding {finding}); repair that, or use force"
                );
                return Err(Code::StillHeld.because(detail));
            }
            for tenant in tenants {
                let mut cuts = Cuts::new();
                self.fabric.servers[ix].cut(tenant, all_planes(), &mut cuts, |lot| lot.holding.clone());
                self.emit_release(tenant, cuts, ReleaseCause::Retired);
            }
            let sighted = self.fabric.servers[ix]
                .sights
                .iter()
                .map(|sight| sight.tenant)
                .sorted()
                .dedup()
                .collect_vec();
            self.emit(Event::ServerRetired { server: name });
            sighted.into_iter().for_each(|tenant| self.narrow_findings(tenant, &[ix], Occasion::Command));
        }
        Ok(())
    }
}

/// For each device of the old GPU that is drawn on, one of the new GPU that offers as much: the GPU for the GPU,
/// and a part for each part. The error is the device that has none.
fn counterparts(
    (source, old): (&Server, DeviceIndex),
    (target, new): (&Server, DeviceIndex),
    same: Option<&SameParts>,
) -> Result<BTreeMap<DeviceIndex, DeviceIndex>, DeviceIndex> {
    let (held, new_gpu) = (source.others(None), DeviceSet::from_iter([new]));
    let mut spare = (target.hardware.with_parts(new_gpu.clone()) - &new_gpu) - &target.hardware.absent;
    let drawn_on = held.drawn_on() & &source.hardware.with_parts(DeviceSet::from_iter([old]));
    let pair = |device: DeviceIndex| {
        let suffices = |&other: &DeviceIndex| {
            let mut amounts = held.amounts.iter().filter(|((of, _), _)| *of == Some(device));
            amounts.all(|((_, name), &amount)| target.hardware.offered(Some(other), name) >= amount)
        };
        let unlikeness = |&other: &DeviceIndex| {
            let is_unfit = !target.hardware.is_in(other, Health::Healthy);
            let (own, other) = (source.hardware.device(device), target.hardware.device(other));
            (is_unfit, own.resources != other.resources, own.traits != other.traits)
        };
        let choices = match same {
            _ if device == old => new_gpu.clone(),
            Some(same) => same.places.get(&device).copied().into_iter().collect(),
            None => spare.clone(),
        };
        let chosen = choices.iter().filter(suffices).min_by_key(unlikeness).ok_or(device)?;
        spare -= &DeviceSet::from_iter([chosen]);
        Ok((device, chosen))
    };
    drawn_on.iter().map(pair).collect()
}

pub(super) fn target(server: &Server, devices: &DeviceSet) -> Target {
    let (gpu_ids, devices) = server.hardware.name(devices);
    Target { server: server.name.clone(), gpu_ids, devices }
}
