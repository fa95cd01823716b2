//! A tenant's totals, which `apply` keeps equal to the sums over its servers.

use bincode::{Decode, Encode};
use gpuledger_schema::{AllocationId, Counters, Measure, Name, TenantName, TenantProfile, Time};

use super::{EastWest, ServerIx};
use crate::collections::{Id, Row, Set, Shared};
use crate::usage::Meters;

pub(crate) type TenantIx = Id<Tenant>;

/// All that is known under one name. Sources know only names, so the row outlives a deleted tenant and
/// also serves one that only a source knows.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Tenant {
    pub ix: TenantIx,
    pub name: TenantName,
    /// That of the latest tenant of this name.
    pub account: Option<Shared<Account>>,
    pub live: bool,
    /// When a tenant of this name was last deleted.
    pub deleted_at: Option<Time>,
    /// Its PKey, and the id of its NVLink partitions.
    pub numbers: EastWest<Option<u16>>,

    pub counters: Counters,
    pub meters: Meters,
    pub gaps: Vec<Gap>,
    /// The servers that mention it.
    pub servers: Set<ServerIx>,
    pub stranded_on: Set<ServerIx>,
    /// When and where its holds last changed.
    pub changed: Option<(Time, ServerIx)>,
    pub released_at: Option<Time>,
    /// The end of its latest moment that a server has forgotten.
    pub forgotten_until: Time,
}

#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Account {
    pub profile: TenantProfile,
    pub created_at: Time,
    pub updated_at: Time,
}

/// What one source shows of the tenant on one counter, against the ledger as it stands.
#[derive(Clone, PartialEq, Encode, Decode)]
pub(crate) struct Gap {
    pub source: Name,
    pub measure: Measure,
    /// The source's own total, where that is not `shown`.
    pub total: Option<u64>,
    /// These are sums over the servers, wide enough never to wrap.
    pub shown: u128,
    pub leak: u128,
    pub conflict: u128,
}

impl Gap {
    pub(crate) fn observed(&self) -> u64 {
        self.total.unwrap_or(saturate(self.shown))
    }
}

pub(crate) fn saturate(sum: u128) -> u64 {
    sum.try_into().unwrap_or(u64::MAX)
}

impl Row for Tenant {
    type Name = TenantName;

    fn named(name: TenantName, ix: TenantIx) -> Self {
        Self {
            ix,
            name,
            account: None,
            live: false,
            deleted_at: None,
            numbers: EastWest::default(),
            counters: Counters::default(),
            meters: Meters::default(),
            gaps: Vec::new(),
            servers: Set::default(),
            stranded_on: Set::default(),
            changed: None,
            released_at: None,
            forgotten_until: Time::default(),
        }
    }

    fn name(&self) -> &TenantName {
        &self.name
    }
}

impl Tenant {
    pub(crate) fn profile(&self) -> Option<&TenantProfile> {
        self.account.as_ref().map(|account| &account.profile)
    }

    /// Whether an allocation under this name was that of an earlier tenant.
    pub(crate) fn is_namesakes(&self, allocation: AllocationId) -> bool {
        self.deleted_at.is_some() && self.profile().is_some_and(|own| allocation.seq() < own.tenant_id.seq())
    }

    pub(crate) fn gap(&self, source: &Name, measure: &Measure) -> Option<&Gap> {
        self.gaps.iter().find(|gap| gap.measure == *measure && gap.source == *source)
    }

    /// Keeps the gaps sorted and drops empty ones, so that equal states look alike.
    pub(crate) fn change_gap(&mut self, source: &Name, measure: &Measure, change: impl FnOnce(&mut Gap)) {
        let found = self.gaps.binary_search_by(|gap| (&gap.source, &gap.measure).cmp(&(source, measure)));
        let index = found.unwrap_or_else(|index| {
            let (source, measure) = (source.clone(), measure.clone());
            self.gaps.insert(index, Gap { source, measure, total: None, shown: 0, leak: 0, conflict: 0 });
            index
        });
        let gap = &mut self.gaps[index];
        change(gap);
        if gap.shown == 0 && gap.total.is_none() {
            self.gaps.remove(index);
        }
    }
}
