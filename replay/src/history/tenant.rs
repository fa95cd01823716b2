//! One tenant's events, and none of a namesake's.

use std::collections::BTreeMap;

use gpuledger_engine::Ledger;
use gpuledger_schema::{Event, FabricName, Refusal, Seq, TenantId, TenantName};
use gpuledger_store::Error;

use super::{Filter, event_at};
use crate::index::{Index, Key, Slots};

pub(super) struct TenantFilter {
    name: TenantName,
    /// The tenant that was asked for by its id. A name means the latest of each fabric.
    only: Option<(FabricName, TenantId)>,
    /// Where each tenant of the name was created.
    creations: BTreeMap<FabricName, Vec<Seq>>,
    /// How far `creations` goes, if there is more to learn.
    known: Option<Seq>,
}

impl TenantFilter {
    pub(super) fn new(ledger: &Ledger, name_or_id: &TenantName) -> Result<Self, Refusal> {
        let (name, only) = match created_with_id(ledger, name_or_id)? {
            Some((fabric, name, id)) => (name, Some((fabric, id))),
            None => (name_or_id.clone(), None),
        };
        Ok(Self { only, known: Some(0), ..Self::of_all_named(name) })
    }

    /// One that does not tell namesakes apart.
    pub(super) fn of_all_named(name: TenantName) -> Self {
        Self { name, only: None, creations: BTreeMap::new(), known: None }
    }
}

/// The tenant whose id this text is, if it is one.
pub(crate) fn created_with_id(
    ledger: &Ledger,
    text: &str,
) -> Result<Option<(FabricName, TenantName, TenantId)>, Refusal> {
    let Ok(id) = text.parse::<TenantId>() else { return Ok(None) };
    Ok(event_at(ledger, id.seq())?.and_then(|view| match view.event {
        Event::TenantCreated(profile) if profile.tenant_id == id => Some((view.fabric, profile.tenant, id)),
        _ => None,
    }))
}

impl Filter for TenantFilter {
    fn learn(&mut self, index: &Index, seq: Seq) -> Result<bool, Error> {
        let Some(known) = self.known else { return Ok(true) };
        let Some(created) = index.all(&Key::Namesakes(self.name.clone()), known + 1..=seq)? else {
            return Ok(false);
        };
        for found in created {
            self.creations.entry(found.fabric).or_default().push(found.seq);
        }
        // Whoever follows a name goes on with its next tenant, and misses nothing of the present one.
        self.known = self.only.is_some().then_some(seq);
        Ok(true)
    }

    fn keys(&self) -> Vec<(Key, Slots)> {
        vec![(Key::Tenant(self.name.clone()), Slots::ALL)]
    }

    fn keeps(&self, fabric: &FabricName, seq: Seq, event: &Event) -> bool {
        let creations = self.creations.get(fabric).map_or(&[][..], Vec::as_slice);
        let created = creations[..creations.partition_point(|&created| created <= seq)].last();
        event.tenant() == Some(&self.name)
            && match &self.only {
                Some((own, id)) => own == fabric && created == Some(&id.seq()),
                None => created == creations.last(),
            }
    }
}
