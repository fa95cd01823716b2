//! Holds and events in a few words.

use std::collections::BTreeMap;

use gpuledger_schema::{DisputedHold, Event, GpuId, Hold, Name, ServerName, Subject, Target, Withholding};
use gpuledger_sources::hostlist;
use itertools::Itertools;

use crate::output::{self, optional, pairs};

/// A summary must fit in a table's cell, whatever the size of the fleet.
const SUMMARY_CHARS: usize = 72;

/// What several servers have in common.
pub(crate) struct Group {
    pub(crate) servers: String,
    /// Which GPUs, or which device.
    pub(crate) units: String,
    /// On which planes, or which amounts.
    pub(crate) what: String,
}

impl std::fmt::Display for Group {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let colon = if self.units.is_empty() { "" } else { ":" };
        write!(formatter, "{}{colon}{} {}", self.servers, self.units, self.what)
    }
}

/// Folds the planes of each server's units together, then the servers that look alike.
fn group<'a>(parts: impl Iterator<Item = (&'a ServerName, String, String)>) -> Vec<Group> {
    let mut by_units = BTreeMap::<_, Vec<_>>::new();
    for (server, units, what) in parts {
        by_units.entry((server, units)).or_default().push(what);
    }
    let alike = by_units.into_iter().map(|((server, units), what)| ((units, what.join(",")), server));
    let groups = alike.into_group_map().into_iter().map(|((units, what), servers)| Group {
        servers: hostlist::compress(servers.iter().map(|server| server.as_str())),
        units,
        what,
    });
    groups.sorted_by(|a, b| (&a.servers, &a.units).cmp(&(&b.servers, &b.units))).collect()
}

pub(crate) fn groups(holds: &[Hold]) -> Vec<Group> {
    group(holds.iter().map(|hold| {
        let units = gpus(&hold.gpu_ids, hold.absent_gpus.iter().chain(&hold.device));
        let attachment = hold.attachment.map(|attachment| format!("({attachment})"));
        (&hold.server, units, optional(&hold.plane) + &optional(&attachment) + &pairs(hold.resources.iter()))
    }))
}

/// `hgx-[01-04]:1-8 compute(dedicated),infiniband`
pub(crate) fn holds(holds: &[Hold]) -> String {
    summary(groups(holds).iter().join("; "))
}

pub(crate) fn disputed(holds: &[DisputedHold]) -> String {
    let groups = group(holds.iter().map(|hold| (&hold.server, disputed_units(hold), hold.plane.to_string())));
    summary(groups.iter().join("; "))
}

pub(crate) fn disputed_units(hold: &DisputedHold) -> String {
    let unnamed = (hold.count > 0).then(|| format!("({} unnamed)", hold.count));
    gpus(&hold.gpu_ids, &hold.absent_gpus) + &optional(&unnamed)
}

/// `1-4,7`, then the devices that have no slot.
pub(crate) fn gpus<'a>(ids: &[GpuId], devices: impl IntoIterator<Item = &'a Name>) -> String {
    let runs = ids.iter().map(|&id| (id, id)).coalesce(|run, next| {
        if run.1.checked_add(1) == Some(next.0) { Ok((run.0, next.1)) } else { Err((run, next)) }
    });
    runs.map(|(first, last)| if first == last { first.to_string() } else { format!("{first}-{last}") })
        .chain(devices.into_iter().map(Name::to_string))
        .join(",")
}

pub(crate) fn summary(text: String) -> String {
    match text.char_indices().nth(SUMMARY_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text,
    }
}

pub(crate) fn withheld(causes: &[Withholding]) -> String {
    let cause = |by: &Withholding| {
        let details = [by.source.to_string(), optional(&by.tenant)];
        format!("{}({})", by.cause, details.iter().filter(|detail| !detail.is_empty()).join(","))
    };
    causes.iter().map(cause).join(",")
}

/// What an event says besides its type and its tenant.
pub(crate) fn event(event: &Event) -> String {
    match event {
        Event::Allocated(grant) | Event::Assigned(grant) => holds(&grant.holds),
        Event::Released(released) => format!("{} ({})", holds(&released.holds), released.cause),
        Event::AttachmentShared { server, .. } | Event::ServerRetired { server } => server.to_string(),
        Event::Renewed { allocation, expires_at, .. } => {
            format!("{allocation} until {}", output::time(*expires_at))
        }
        Event::FabricCreated(settings) | Event::FabricUpdated(settings) => {
            format!("{}; grace {}s", settings.planes, settings.grace_seconds)
        }
        Event::TenantCreated(profile) | Event::TenantUpdated(profile) => {
            format!("quota {}", quota(profile.max_gpus_allowed))
        }
        Event::TenantDeleted { tenant_id, .. } => tenant_id.to_string(),
        Event::PkeyAssigned { pkey, .. } => pkey.to_string(),
        Event::NvlinkPartitionAssigned { partition_id, .. } => partition_id.to_string(),
        Event::ServerAdded(change) | Event::ServerChanged(change) => {
            format!("{} from {}, {}", change.server, change.source, count(change.devices.len(), "device"))
        }
        Event::Quarantined(Target { server, gpu_ids, devices })
        | Event::Unquarantined(Target { server, gpu_ids, devices }) => match gpus(gpu_ids, devices) {
            units if units.is_empty() => server.to_string(),
            units => format!("{server}:{units}"),
        },
        Event::GpuReplaced { from, from_server, to, to_server } => {
            format!("{from} in {from_server} by {to} in {to_server}")
        }
        Event::Synced(synced) => {
            format!("{}{}", synced.source, if synced.set_aside { " (set aside)" } else { "" })
        }
        Event::CoverageChanged(change) => {
            format!("{}: {} servers more, {} fewer", change.source, change.added.len(), change.removed.len())
        }
        Event::EvidenceChanged { source, sightings } => {
            format!("{source}: {}", count(sightings.len(), "sighting"))
        }
        Event::ReportSetAside(report) => report.source.to_string(),
        Event::SourceForgotten { source } => source.to_string(),
        Event::FindingOpened(change) | Event::FindingRevised(change) | Event::ReclaimRequested(change) => {
            format!("{} {}", subject(&change.subject), disputed(&change.holds))
        }
        Event::FindingClosed(closure) => format!("{} ({})", subject(&closure.subject), closure.cause),
    }
}

fn subject(Subject { kind, counter, source, .. }: &Subject) -> String {
    let counter = counter.as_ref().map(|counter| format!(" of {counter}"));
    let source = source.as_ref().map(|source| format!(" from {source}"));
    format!("{kind}{}{}", optional(&counter), optional(&source))
}

pub(crate) fn quota(most: Option<u64>) -> String {
    most.map_or("unlimited".to_owned(), |most| most.to_string())
}

/// `1 server`, `2 servers`
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
