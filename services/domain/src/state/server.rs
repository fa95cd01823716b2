//! One server in both books: what the ledger gives there, what it gave lately, and what sources show.

use bincode::{Decode, Encode};
use gpuledger_schema::{
    AllocationId, DeviceIndex, Hold, Measure, Name, Plane, Resources, ServerName, Time, limits,
};
use itertools::Itertools;

use super::{DeviceSet, Hardware, Holding, Reading, TenantIx};
use crate::collections::{Id, Row};

pub(crate) type ServerIx = Id<Server>;

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Server {
    pub ix: ServerIx,
    pub name: ServerName,
    pub hardware: Hardware,
    pub lots: Vec<Lot>,
    /// Oldest first.
    pub past: Vec<Past>,
    /// The end of the latest moment that has left `past`.
    pub forgotten_until: Time,
    /// The GPUs of the moments that have left it lately.
    pub forgotten_gpus: DeviceSet,
    pub strandings: Vec<Stranding>,
    pub sights: Vec<Sight>,
}

/// What one allocation holds on one server.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Lot {
    pub tenant: TenantIx,
    pub allocation: AllocationId,
    pub holding: Holding,
}

/// All that a tenant once held on the server, and when that last ceased to be so. A holding that recurs is
/// kept once, so steady churn takes no memory.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Past {
    pub tenant: TenantIx,
    pub holding: Holding,
    pub until: Time,
    /// The allocation whose change ended it.
    pub ended_by: AllocationId,
}

/// GPUs that a tenant gave up on `compute` while it kept ports on them.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Stranding {
    pub tenant: TenantIx,
    pub gpus: DeviceSet,
    pub since: Time,
    /// Whether a finding has taken it up.
    pub opened: bool,
}

/// What a source shows of one tenant and counter on the server.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Sight {
    pub tenant: TenantIx,
    pub source: Name,
    pub measure: Measure,
    /// The source gave only a total, and this release is suspected of its excess.
    pub suspected: bool,
    pub reading: Reading,
    pub refs: Vec<Name>,
}

impl Row for Server {
    type Name = ServerName;

    fn named(name: ServerName, ix: ServerIx) -> Self {
        Self {
            ix,
            name,
            hardware: Hardware::default(),
            lots: Vec::new(),
            past: Vec::new(),
            forgotten_until: Time::default(),
            forgotten_gpus: DeviceSet::EMPTY,
            strandings: Vec::new(),
            sights: Vec::new(),
        }
    }

    fn name(&self) -> &ServerName {
        &self.name
    }
}

impl Server {
    pub(crate) fn lots_of(&self, tenant: TenantIx) -> impl Iterator<Item = &Lot> {
        self.lots.iter().filter(move |lot| lot.tenant == tenant)
    }

    pub(crate) fn holding(&self, tenant: TenantIx) -> Holding {
        sum(self.lots_of(tenant))
    }

    /// What everybody but this tenant holds; with none, what everybody holds.
    pub(crate) fn others(&self, tenant: Option<TenantIx>) -> Holding {
        sum(self.lots.iter().filter(|lot| Some(lot.tenant) != tenant))
    }

    /// The GPUs that this holding keeps from other tenants: all of them, if it is dedicated.
    #[inline]
    pub(crate) fn occupied_by(&self, holding: &Holding) -> DeviceSet {
        if holding.is_dedicated() {
            self.hardware.gpus.clone()
        } else {
            holding.gpus() | &holding.shares(&self.hardware)
        }
    }

    /// A lot of another tenant that rules out these holds. Only shares of a GPU may belong to several.
    pub(crate) fn blocker(&self, tenant: TenantIx, wanted: &Holding) -> Option<&Lot> {
        self.lots.iter().filter(|lot| lot.tenant != tenant).find(|Lot { holding: theirs, .. }| {
            wanted.is_dedicated()
                || theirs.is_dedicated()
                || self.occupied_by(theirs).overlaps(&wanted.gpus())
                || theirs.gpus().overlaps(&wanted.shares(&self.hardware))
        })
    }

    /// Whether anybody holds anything of a device, or of a part of it if it is a GPU.
    pub(crate) fn is_held(&self, device: DeviceIndex) -> bool {
        self.lots.iter().any(|lot| lot.holding.devices(&self.hardware).contains(device))
    }

    /// The GPUs of which nobody holds anything.
    pub(crate) fn vacant(&self) -> DeviceSet {
        self.lots
            .iter()
            .fold(self.hardware.present_gpus(), |vacant, lot| vacant - &self.occupied_by(&lot.holding))
    }

    pub(crate) fn tenants(&self) -> impl Iterator<Item = TenantIx> + use<> {
        self.lots.iter().map(|lot| lot.tenant).sorted_unstable().dedup()
    }

    /// Newest first.
    pub(crate) fn past_of(&self, tenant: TenantIx) -> impl Iterator<Item = &Past> {
        self.past.iter().rev().filter(move |past| past.tenant == tenant)
    }

    pub(crate) fn sight(
        &self,
        source: &Name,
        tenant: TenantIx,
        measure: &Measure,
        suspected: bool,
    ) -> Option<&Sight> {
        self.sights.iter().find(|sight| sight.is(source, tenant, measure, suspected))
    }

    /// Whether either book has a word on the tenant here.
    pub(crate) fn mentions(&self, tenant: TenantIx) -> bool {
        let lots = self.lots.iter().map(|lot| lot.tenant);
        let past = self.past.iter().map(|past| past.tenant);
        lots.chain(past).chain(self.sights.iter().map(|sight| sight.tenant)).contains(&tenant)
    }

    /// Adds a moment to the past, and returns those that had to make room.
    pub(crate) fn remember(&mut self, moment: Past) -> Vec<Past> {
        /// Bounds the memory of a server that many tenants come and go on.
        const MOST: usize = 128;
        /// Below this it is not worth looking for what is out of date.
        const FEW: usize = 8;

        let horizon = moment.until.minus_seconds(limits::REPORT_AGE_SECONDS + limits::GRACE_SECONDS);
        if let Some(same) =
            self.past.iter().position(|past| past.tenant == moment.tenant && past.holding == moment.holding)
        {
            self.past.remove(same);
        }
        self.past.push(moment);
        let crowded = self.past.len() > MOST;
        if !crowded && (self.past.len() < FEW || self.past[0].until >= horizon) {
            return Vec::new();
        }

        // A unit's last release stays however old it is: withholding and evidence rest on it.
        let mut later = Holding::default();
        let mut forgotten = Vec::new();
        for (age, index) in (0..self.past.len()).rev().enumerate() {
            let Past { holding, until, .. } = &self.past[index];
            let superseded = Plane::ALL.iter().all(|&plane| (&holding[plane] - &later[plane]).is_empty());
            Plane::ALL.iter().for_each(|&plane| later[plane] |= &holding[plane]);
            if superseded && (*until < horizon || (crowded && age >= MOST * 3 / 4)) {
                if self.forgotten_until < horizon {
                    self.forgotten_gpus = DeviceSet::EMPTY;
                }
                self.forgotten_gpus |= &holding.devices(&self.hardware);
                self.forgotten_until = self.forgotten_until.max(*until);
                forgotten.push(self.past.remove(index));
            }
        }
        forgotten
    }

    /// A holding as events and replies name it: an entry for each plane, then one for each device drawn on.
    pub(crate) fn write_holds(&self, holding: &Holding, holds: &mut Vec<Hold>) {
        for &plane in Plane::ALL {
            let attachment = holding.attachment.filter(|_| plane == Plane::Compute);
            if attachment.is_some() || !holding[plane].is_empty() {
                let (gpu_ids, absent_gpus) = self.hardware.name(&holding[plane]);
                holds.push(Hold {
                    plane: Some(plane),
                    gpu_ids,
                    absent_gpus: absent_gpus.into(),
                    attachment,
                    ..Hold::on(self.name.clone())
                });
            }
        }
        if holding.amounts.is_empty() {
            return;
        }
        for (device, amounts) in &holding.amounts.iter().chunk_by(|((device, _), _)| *device) {
            holds.push(Hold {
                device: device.map(|device| self.hardware.device(device).name.clone()),
                resources: amounts
                    .map(|((_, resource), &amount)| (resource.clone(), amount))
                    .collect::<Resources>()
                    .into(),
                ..Hold::on(self.name.clone())
            });
        }
    }

    /// The inverse of [`Self::write_holds`].
    pub(crate) fn read_holds(&self, holds: &[Hold]) -> Holding {
        let mut holding = Holding::default();
        for hold in holds {
            holding.attachment = holding.attachment.max(hold.attachment);
            match hold.plane {
                Some(plane) => holding[plane] |= &self.hardware.identify(&hold.gpu_ids, &hold.absent_gpus),
                None => {
                    let device = self.hardware.identify(&[], hold.device.as_slice()).iter().next();
                    hold.resources
                        .iter()
                        .for_each(|(name, &amount)| holding.add_amount((device, name.clone()), amount));
                }
            }
        }
        holding
    }
}

impl Sight {
    pub(crate) fn is(&self, source: &Name, tenant: TenantIx, measure: &Measure, suspected: bool) -> bool {
        self.tenant == tenant
            && self.suspected == suspected
            && self.measure == *measure
            && self.source == *source
    }
}

fn sum<'a>(lots: impl Iterator<Item = &'a Lot>) -> Holding {
    let mut sum = Holding::default();
    lots.for_each(|lot| sum.add(&lot.holding));
    sum
}
