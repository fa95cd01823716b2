//! What makes a command wrong whatever the ledger's state. Each message begins with the field.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;

use serde::Serialize;

use super::*;
use crate::{Code, DeviceFacts, GpuId, Plane, Resources, limits};

type Check = Result<(), Refusal>;

const EMPTY: &str = "the list is empty, which never means all";

macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(Code::InvalidCommand.because(format!($($message)+)));
        }
    };
}

pub(super) fn command(command: &Command) -> Check {
    text("reason", command.reason.as_deref())?;
    match &command.action {
        Action::CreateFabric(fields) => {
            require!(
                fields.planes.is_some(),
                "planes: name the fabric's planes (compute, infiniband, nvlink)"
            );
            fabric(fields)
        }
        Action::UpdateFabric(fields) => fabric(fields),
        Action::CreateTenant(fields) | Action::UpdateTenant(fields) => tenant(fields),
        Action::Allocate(fields) => allocate(fields),
        Action::Assign(fields) => assign(fields),
        Action::Release(fields) => release(fields),
        Action::Renew(Renew { ttl_seconds, expires_at, .. }) => {
            require!(ttl_seconds.is_some() || expires_at.is_some(), "ttlSeconds: give this or expiresAt");
            lease(*ttl_seconds, *expires_at)
        }
        Action::Sync(fields) => sync(fields),
        Action::Quarantine(fields) | Action::Unquarantine(fields) => {
            require!(
                fields.gpu_ids.is_none() || fields.device.is_none(),
                "device: give this or gpuIds, not both"
            );
            units(None, fields.gpu_ids.as_deref(), None)
        }
        Action::ReplaceGpu(ReplaceGpu { from, to }) => {
            require!(from != to, "to: a GPU cannot replace itself");
            Ok(())
        }
        Action::Retire(fields) => units(Some(&fields.servers), None, None),
        Action::DeleteTenant(_) | Action::Resolve(_) | Action::ForgetSource(_) => Ok(()),
    }
}

fn fabric(fields: &FabricFields) -> Check {
    at_most("graceSeconds", fields.grace_seconds.unwrap_or(0), limits::GRACE_SECONDS)?;
    units(None, None, fields.planes)
}

fn tenant(fields: &TenantFields) -> Check {
    text("description", fields.description.as_deref())?;
    at_most("maxGpusAllowed", fields.max_gpus_allowed.flatten().unwrap_or(0), limits::AMOUNT)?;
    small("aliases", &fields.aliases)
}

fn allocate(fields: &Allocate) -> Check {
    if let Some(holds) = &fields.holds {
        let others =
            fields.servers.is_some() || fields.gpu_ids.is_some() || fields.shared || fields.want.is_some();
        require!(!others, "holds: these name it all, so leave out servers, gpuIds, shared and want");
        portions(holds)?;
    }
    match &fields.want {
        Some(shape) => {
            require!(!fields.if_attached, "ifAttached: this needs servers or holds");
            let by_name = fields.servers.is_some() || fields.gpu_ids.is_some() || fields.shared;
            require!(!by_name, "want: the ledger picks, so leave out servers, gpuIds and shared");
            want(shape).map_err(within("want"))?;
        }
        None => require!(
            fields.servers.is_some() || fields.holds.is_some(),
            "servers: name the servers, or give a want"
        ),
    }
    units(fields.servers.as_deref(), fields.gpu_ids.as_deref(), fields.planes)?;
    labels(&fields.labels)?;
    lease(fields.ttl_seconds, fields.expires_at)
}

fn assign(fields: &Assign) -> Check {
    units(Some(&fields.servers), fields.gpu_ids.as_deref(), fields.planes)?;
    let compute = fields.planes.is_some_and(|planes| planes.contains(Plane::Compute));
    require!(!compute, "planes: assign grants only ports; use allocate for compute");
    labels(&fields.labels)?;
    lease(fields.ttl_seconds, fields.expires_at)
}

fn release(fields: &Release) -> Check {
    units(fields.servers.as_deref(), fields.gpu_ids.as_deref(), fields.planes)?;
    let forms = [fields.allocation.is_some(), fields.servers.is_some(), fields.holds.is_some(), fields.all];
    let one_form = forms.iter().filter(|&&given| given).count() == 1;
    require!(one_form, "give exactly one of allocation, servers, holds and all: true");
    require!(fields.gpu_ids.is_none() || fields.servers.is_some(), "gpuIds: these need servers");
    require!(!fields.assigned || fields.servers.is_some(), "assigned: this needs servers");
    fields.holds.as_deref().map_or(Ok(()), portions)
}

fn portions(holds: &[Portion]) -> Check {
    require!(!holds.is_empty(), "holds: {EMPTY}");
    distinct("holds", holds.iter().map(|hold| &hold.server))?;
    each("holds", holds, |hold| units(None, hold.gpu_ids.as_deref(), None))
}

pub(super) fn want(want: &Want) -> Check {
    let whole = want.gpus.is_some() || want.instance_type.is_some();
    require!(
        whole || !want.resources.is_empty() || !want.devices.is_empty(),
        "gpus: ask for gpus, an instanceType, resources or devices"
    );
    require!(
        want.instance_type.is_none() || (want.gpus.is_none() && want.model.is_none()),
        "instanceType: it sets the count and the model, so leave out gpus and model"
    );
    device_count("gpus", want.gpus)?;
    require!(want.model.as_ref().is_none_or(|models| !models.names().is_empty()), "model: the list is empty");
    require!(want.server_count != Some(0), "serverCount: it must be at least 1");
    wanted_amounts(&want.resources)?;
    at_most("devices (groups)", want.devices.len(), limits::WANT_DEVICE_GROUPS)?;
    each("devices", &want.devices, |group| {
        require!(!group.resources.is_empty(), "resources: say what each device must give");
        device_count("count", group.count)?;
        wanted_amounts(&group.resources)
    })?;
    small("the shape", want)
}

fn wanted_amounts(resources: &Resources) -> Check {
    if let Some((name, _)) = resources.iter().find(|(_, amount)| **amount == 0) {
        require!(false, "resources.{name}: it must be at least 1");
    }
    amounts(resources)
}

fn device_count(field: &str, count: Option<u16>) -> Check {
    require!(count != Some(0), "{field}: it must be at least 1");
    at_most(field, count.unwrap_or(0).into(), limits::SERVER_DEVICES)
}

fn sync(fields: &SyncFields) -> Check {
    require!(
        fields.servers.is_some() || fields.tenants.is_some(),
        "give inventory (servers), a report (tenants with sees), or both"
    );
    require!(fields.interval_seconds != Some(0), "intervalSeconds: it must be at least 1");
    let servers = fields.servers.as_deref().unwrap_or_default();
    distinct("servers", servers.iter().map(|server| &server.name))?;
    let (mut uuids, mut guids) = (HashSet::new(), HashSet::new());
    each("servers", servers, |spec| server(spec, &mut uuids, &mut guids))?;
    match &fields.tenants {
        Some(tenants) => report(fields, tenants),
        None => {
            let speaks_of_report =
                fields.sees.is_some() || fields.covers.is_some() || fields.mode != Mode::Compare;
            require!(
                !speaks_of_report,
                "tenants: sees, covers and mode belong to a report; [] says nobody holds anything"
            );
            Ok(())
        }
    }
}

fn server<'a>(
    spec: &'a ServerSpec,
    uuids: &mut HashSet<&'a Name>,
    guids: &mut HashSet<crate::Guid>,
) -> Check {
    amounts(&spec.resources)?;
    at_most("gpus", spec.gpus.unwrap_or(0).into(), limits::SERVER_DEVICES)?;
    at_most("unhealthyGpus", spec.unhealthy_gpus.into(), limits::SERVER_DEVICES)?;
    let mut devices = Vec::new();
    tree(spec.devices.as_deref().unwrap_or_default(), 1, &mut devices)?;
    distinct("devices (name)", devices.iter().filter_map(|device| device.name.as_ref()))?;
    distinct("devices (gpuId)", devices.iter().filter_map(|device| device.gpu_id))?;
    for device in &devices {
        if let Some(uuid) = &device.uuid {
            require!(uuids.insert(uuid), "devices (uuid): {uuid} is listed twice");
        }
        if let Some(guid) = device.port_guid {
            require!(guids.insert(guid), "devices (portGuid): {guid} is listed twice");
        }
    }
    Ok(())
}

fn tree<'a>(devices: &'a [DeviceSpec], level: usize, all: &mut Vec<&'a DeviceSpec>) -> Check {
    let most = limits::DEVICE_LEVELS;
    require!(devices.is_empty() || level <= most, "devices: a tree has at most {most} levels");
    each("devices", devices, |device| {
        let named = device.name.is_some() || device.gpu_id.is_some() || device.uuid.is_some();
        require!(named, "name: a device needs a name, gpuId or uuid");
        require!(device.gpu_id != Some(0), "gpuId: slots count from 1");
        let is_gpu = device.kind.as_ref().is_none_or(|kind| *kind == DeviceFacts::GPU);
        require!(is_gpu || device.gpu_id.is_none(), "gpuId: only a device of kind gpu has one");
        amounts(&device.resources)?;
        all.push(device);
        tree(&device.devices, level + 1, all)
    })
}

fn report(fields: &SyncFields, tenants: &[TenantReport]) -> Check {
    let sees = fields.sees.as_deref().unwrap_or_default();
    require!(!sees.is_empty(), "sees: name the counters that the report speaks of");
    at_most("sees (counters)", sees.len(), limits::REPORT_COUNTERS)?;
    distinct("sees", sees)?;

    each("tenants", tenants, |tenant| {
        for (counter, &value) in &tenant.counters {
            require!(fields.covers.is_none(), "counters: totals speak of all servers, so leave out covers");
            require!(sees.contains(counter), "counters.{counter}: it is not in sees");
            at_most(format_args!("counters.{counter}"), value, limits::AMOUNT)?;
        }
        each("holds", &tenant.holds, reported_hold)
    })
}

fn reported_hold(hold: &ReportedHold) -> Check {
    let self_placing = !hold.uuids.is_empty() || !hold.guids.is_empty();
    let on_server = !hold.gpu_ids.is_empty() || hold.count > 0 || hold.attachment.is_some();
    require!(
        hold.server.is_some() || (self_placing && !on_server),
        "server: only uuids and guids do without one"
    );
    require!(!hold.gpu_ids.contains(&0), "gpuIds: slots count from 1");
    at_most("gpuIds (slots)", hold.gpu_ids.len(), limits::SERVER_DEVICES)?;
    at_most("count", hold.count, u32::MAX.into())?;
    amounts(&hold.resources)?;
    small("resources", &hold.resources)
}

fn units(servers: Option<&[ServerName]>, gpu_ids: Option<&[GpuId]>, planes: Option<Planes>) -> Check {
    if let Some(servers) = servers {
        require!(!servers.is_empty(), "servers: {EMPTY}");
        distinct("servers", servers)?;
    }
    if let Some(gpu_ids) = gpu_ids {
        require!(!gpu_ids.is_empty(), "gpuIds: {EMPTY}");
        require!(!gpu_ids.contains(&0), "gpuIds: slots count from 1");
        at_most("gpuIds (slots)", gpu_ids.len(), limits::SERVER_DEVICES)?;
    }
    require!(!planes.is_some_and(Planes::is_empty), "planes: {EMPTY}");
    Ok(())
}

fn lease(ttl_seconds: Option<u32>, expires_at: Option<Time>) -> Check {
    require!(ttl_seconds.is_none() || expires_at.is_none(), "expiresAt: give this or ttlSeconds, not both");
    require!(ttl_seconds != Some(0), "ttlSeconds: it must be at least 1");
    Ok(())
}

fn labels(labels: &Labels) -> Check {
    if labels.is_empty() { Ok(()) } else { small("labels", labels) }
}

fn amounts(resources: &Resources) -> Check {
    resources
        .iter()
        .try_for_each(|(name, &amount)| at_most(format_args!("resources.{name}"), amount, limits::AMOUNT))
}

fn text(field: &str, text: Option<&str>) -> Check {
    at_most(format_args!("{field} (bytes)"), text.map_or(0, str::len), limits::TEXT_BYTES)
}

fn small(field: &str, value: &impl Serialize) -> Check {
    at_most(format_args!("{field} (bytes of JSON)"), crate::json_len(value), limits::FACTS_BYTES)
}

fn at_most<T: Ord + Display>(field: impl Display, value: T, most: T) -> Check {
    require!(value <= most, "{field}: {value} is more than the limit of {most}");
    Ok(())
}

fn distinct<T: Eq + Hash + Display>(field: &str, items: impl IntoIterator<Item = T>) -> Check {
    let items = items.into_iter();
    if items.size_hint().1.is_some_and(|most| most < 2) {
        return Ok(());
    }
    let mut seen = HashSet::new();
    for item in items {
        if let Some(twice) = seen.replace(item) {
            require!(false, "{field}: {twice} is listed twice");
        }
    }
    Ok(())
}

fn each<'a, T>(field: &str, items: &'a [T], mut check: impl FnMut(&'a T) -> Check) -> Check {
    let mut numbered = items.iter().enumerate();
    numbered.try_for_each(|(index, item)| check(item).map_err(within(format_args!("{field}[{index}]"))))
}

fn within(field: impl Display) -> impl Fn(Refusal) -> Refusal {
    move |refusal| Refusal { detail: format!("{field}.{}", refusal.detail), ..refusal }
}
