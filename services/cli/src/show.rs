//! The table in which each view is listed.

use std::fmt::Display;

use anyhow::Result;
use gpuledger_schema::*;
use itertools::Itertools;

use crate::describe;
use crate::output::{self, Table, age, cells, optional, pairs};

pub(crate) trait Row {
    fn headings() -> Vec<String>;
    fn cells(&self) -> Vec<String>;
}

/// Prints nothing if there are no items.
pub(crate) fn rows<T: Row>(items: &[T]) -> Result<()> {
    let mut table = Table::new(T::headings());
    items.iter().for_each(|item| table.row(item.cells()));
    if items.is_empty() { Ok(()) } else { table.print() }
}

/// Keeps each heading beside its cell.
macro_rules! columns {
    ($($view:ty: |$item:ident| { $($heading:literal => $cell:expr,)* })*) => {$(
        impl Row for $view {
            fn headings() -> Vec<String> {
                cells![$($heading),*]
            }

            fn cells(&self) -> Vec<String> {
                let $item = self;
                cells![$($cell),*]
            }
        }
    )*};
}

columns! {
    FabricView: |fabric| {
        "NAME" => fabric.name,
        "PLANES" => list(fabric.planes.iter()),
        "GRACE" => format!("{}s", fabric.grace_seconds),
        "TENANTS" => fabric.tenants,
        "SERVERS" => fabric.servers,
        "GPUS" => fabric.gpus,
        "HELD" => fabric.held_gpus,
        "FREE" => fabric.free_gpus,
        "WITHHELD" => fabric.withheld_gpus,
        "UNHEALTHY" => fabric.unhealthy_gpus,
        "QUARANTINED" => fabric.quarantined_gpus,
        "HELD-QUARANTINED" => fabric.held_quarantined_gpus,
    }

    ServerView: |server| {
        "NAME" => server.name,
        "HEALTH" => health(server.healthy, server.quarantined),
        "GPUS" => server.gpus,
        "FREE" => server.free_gpus,
        "MODEL" => list(&server.models),
        "TENANTS" => describe::summary(list(&server.tenants)),
        "LABELS" => describe::summary(pairs(&server.labels)),
    }

    SlotView: |slot| {
        "GPU" => slot.gpu_id,
        "STATE" => slot.state,
        "HEALTH" => health(!slot.faulty, slot.quarantined),
        "TENANT" => optional(&slot.tenant),
        "PLANES" => list(slot.planes.iter()),
    }

    DeviceView: |device| {
        "SERVER" => device.server,
        "NAME" => device.name,
        "KIND" => device.kind,
        "GPU" => optional(&device.gpu_id),
        "STATE" => device.state,
        "HEALTH" => if device.absent { "absent" } else { health(device.healthy, device.quarantined) },
        "TENANT" => list(device.tenant.iter().chain(device.shares.iter().map(|share| &share.tenant)).unique()),
        "MODEL" => optional(&device.model),
        "UUID" => optional(&device.uuid),
        "WITHHELD-BY" => describe::withheld(&device.withheld_by),
    }

    PortView: |port| {
        "SERVER" => port.server,
        "GPU" => port.gpu_id.map_or(port.device.to_string(), |id| id.to_string()),
        "PLANE" => port.plane,
        "GUID" => optional(&port.guid),
        "STATE" => port.state,
        "TENANT" => optional(&port.tenant),
        "ALLOCATION" => optional(&port.allocation),
        "WITHHELD-BY" => describe::withheld(&port.withheld_by),
    }

    AllocationView: |allocation| {
        "ID" => allocation.id,
        "TENANT" => allocation.tenant,
        "CREATED" => output::time(allocation.created_at),
        "EXPIRES" => optional(&allocation.expires_at.map(output::time)),
        "LABELS" => describe::summary(pairs(&allocation.labels)),
        "HOLDS" => describe::holds(&allocation.holds),
    }

    FindingView: |finding| {
        "KIND" => finding.kind,
        "STATE" => finding.state,
        "TENANT" => optional(&finding.tenant),
        "COUNTER" => optional(&finding.counter),
        "LEDGER" => optional(&finding.ledger),
        "OBSERVED" => optional(&finding.observed),
        "SOURCE" => optional(&finding.source),
        "AGE" => age(finding.since),
        "ID" => optional(&finding.id),
        "REVISION" => optional(&finding.revision),
    }

    DisputedHold: |hold| {
        "SERVER" => hold.server,
        "PLANE" => hold.plane,
        "GPUS" => describe::disputed_units(hold),
        "SHOWN-BY" => list(&hold.refs),
        "ALLOCATIONS" => list(&hold.allocations),
        "RELEASED-FROM" => optional(&hold.released_from),
    }

    describe::Group: |group| {
        "SERVERS" => group.servers,
        "GPUS" => group.units,
        "HOLDS" => group.what,
    }

    ObservedView: |observed| {
        "SOURCE" => observed.source,
        "COUNTER" => observed.counter,
        "LEDGER" => observed.ledger,
        "OBSERVED" => observed.observed,
    }

    SourceView: |source| {
        "NAME" => source.name,
        "STATE" => if source.stale { "stale" } else if source.live { "live" } else { "" },
        "AGE" => age(source.observed_at),
        "INTERVAL" => optional(&source.interval_seconds.map(|seconds| format!("{seconds}s"))),
        "MODE" => optional(&source.mode),
        "SHOWS" => optional(&source.shows),
        "SEES" => list(&source.sees),
    }

    InstanceTypeView: |instance_type| {
        "NAME" => instance_type.name,
        "GPUS" => instance_type.gpus,
        "AVAILABLE" => instance_type.available,
        "RESOURCES" => pairs(&instance_type.resources),
    }

    CandidateView: |candidate| {
        "SERVER" => candidate.server,
        "HOLDS" => describe::holds(&candidate.holds),
    }

    EventView: |view| {
        "SEQ" => view.seq,
        "TIME" => output::time(view.at),
        "FABRIC" => view.fabric,
        "TYPE" => view.event.kind(),
        "TENANT" => optional(&view.event.tenant()),
        "ACTOR" => view.actor,
        "DETAIL" => describe::event(&view.event)
            + &optional(&view.reason.as_ref().map(|reason| describe::summary(format!(": {reason}")))),
    }
}

/// Every counter has a column, under its name on the wire.
impl Row for TenantView {
    fn headings() -> Vec<String> {
        [cells!["NAME", "VERDICT", "CHARGED", "QUOTA"], Counter::ALL.iter().map(Counter::to_string).collect()]
            .concat()
    }

    fn cells(&self) -> Vec<String> {
        let own = cells![self.name, self.verdict, charged(self), optional(&self.max_gpus_allowed)];
        [own, self.counters.iter().map(|(_, value)| value.to_string()).collect()].concat()
    }
}

pub(crate) fn charged(tenant: &TenantView) -> f64 {
    (tenant.gpus_charged * 100.0).round() / 100.0
}

pub(crate) fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().join(",")
}

pub(crate) fn health(healthy: bool, quarantined: bool) -> &'static str {
    match (healthy, quarantined) {
        (true, false) => "healthy",
        (true, true) => "quarantined",
        (false, false) => "unhealthy",
        (false, true) => "unhealthy,quarantined",
    }
}

/// A name and a value on each line. Those with no value are left out.
pub(crate) fn facts(facts: impl IntoIterator<Item = (impl Display, String)>) -> Result<()> {
    let mut table = Table::new(None::<&str>);
    for (name, value) in facts.into_iter().filter(|(_, value)| !value.is_empty()) {
        table.row(cells![name, value]);
    }
    table.print()
}

/// A table after a blank line, if it has any rows.
pub(crate) fn section<T: Row>(items: &[T]) -> Result<()> {
    if !items.is_empty() {
        output::line("")?;
    }
    rows(items)
}

pub(crate) fn counters(counters: &Counters) -> Result<()> {
    output::line("")?;
    facts(counters.iter().map(|(counter, value)| (counter, value.to_string())))
}
