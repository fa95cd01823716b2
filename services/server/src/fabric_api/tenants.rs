//! Tenants, as the Fabric API shows them.

use std::collections::{BTreeMap, BTreeSet};

use gpuledger_domain::Reader;
use gpuledger_schema::{
    Attachment, Code, Counter, FabricName, Labels, Page, PartitionView, Plane, Portion, Query, Refusal,
    ServerName, TenantName, TenantView, Time, json_len, limits,
};
use serde_json::{Value, json};

use super::{Failure, Handled, view};
use crate::Call;

/// Says that the configuration is applied, so that no client waits for it.
pub(super) const APPLIED: &str = "1";
/// The label under which an allocation keeps how its servers were named, as in `{}.prod`. With `/` and a server's
/// name, it keeps an exception.
const ASKED_AS: &str = "askedAs";
const OWN_NAME: &str = "{}";

pub(super) async fn list(call: Call) -> Handled {
    view(call, |call, reader| {
        let (fabric, attached) = (call.path("fabric")?, attached(reader, None)?);
        let tenants = Page::all(Query::default(), |query| reader.tenants(query))?;
        // Each is printed at once, since a tree of them all would take many times the reply's memory.
        let print = |tenant| serde_json::value::to_raw_value(&shown(&fabric, tenant, &attached));
        let tenants: Vec<_> = tenants.iter().map(|tenant| print(tenant).expect("it is plain data")).collect();
        Ok(BTreeMap::from([("tenants", tenants)]))
    })
    .await
}

pub(super) async fn one(call: Call) -> Handled {
    view(call, |call, reader| find(call, reader, &call.path::<String>("tenant")?)).await
}

pub(super) fn find(call: &Call, reader: &Reader, name: &str) -> Result<Value, Refusal> {
    let tenant = reader.tenant(name)?;
    Ok(json!({"tenant": shown(&call.path("fabric")?, &tenant, &attached(reader, Some(&tenant.name))?)}))
}

/// Terraform fails unless it reads back the names that it sent, and those may be aliases.
pub(super) fn names_as_sent(
    reader: &Reader,
    tenant: &TenantName,
    holds: &[Portion],
) -> Result<Labels, Failure> {
    // The command refuses a server or a tenant that is unknown.
    let servers =
        holds.iter().filter_map(|hold| Some((reader.server(&hold.server).ok()?, hold.server.as_str())));
    let sent: Vec<_> =
        servers.map(|(server, sent)| (server.name, sent, !server.aliases.is_empty())).collect();
    if !sent.iter().any(|&(.., has_aliases)| has_aliases) {
        return Ok(Labels::new());
    }
    let listed = attached(reader, Some(tenant)).unwrap_or_default().remove(tenant).unwrap_or_default();
    let mut patterns = BTreeMap::<String, usize>::new();
    for (name, sent, _) in &sent {
        let listed = listed.get(name).map(|alias| alias.as_deref().unwrap_or(name));
        if let Some(listed) = listed.filter(|listed| listed != sent) {
            let detail =
                format!("{sent} is attached to {tenant} as {listed}; use that name, or detach it first");
            return Err(Code::AlreadyExists.because(detail).into());
        }
        *patterns.entry(sent.replacen(name.as_str(), OWN_NAME, 1)).or_default() += 1;
    }
    let (usual, _) = patterns.into_iter().max_by_key(|&(_, count)| count).expect("a server has aliases");
    let exceptions = sent.iter().filter(|(name, sent, _)| usual.replace(OWN_NAME, name) != *sent);
    let exceptions = exceptions.map(|(name, sent, _)| (format!("{ASKED_AS}/{name}"), (*sent).to_owned()));
    let labels = exceptions.chain((usual != OWN_NAME).then(|| (ASKED_AS.to_owned(), usual.clone())));
    let labels: Labels = labels.filter_map(|(key, value)| Some((key.parse().ok()?, value))).collect();
    if json_len(&labels) > limits::FACTS_BYTES {
        let detail = "too many servers are named by aliases that follow no common pattern; add them in several \
                      calls, or by their own names";
        return Err(Failure::invalid("INVALID_SERVER_LIST", detail));
    }
    Ok(labels)
}

/// For each tenant, the servers of its `allotedGpus` with the names under which they are listed.
type Attached = BTreeMap<TenantName, BTreeMap<ServerName, Option<String>>>;

/// Ports alone put no server on the list, nor does a dedicated server of a fabric without `compute`.
fn attached(reader: &Reader, only: Option<&TenantName>) -> Result<Attached, Refusal> {
    let (mut attached, has_compute) = (Attached::new(), reader.planes().contains(Plane::Compute));
    for allocation in
        Page::all(Query { tenant: only.cloned(), ..Query::default() }, |query| reader.allocations(query))?
    {
        let servers = attached.entry(allocation.tenant).or_default();
        for hold in allocation.holds.into_iter().filter(|hold| !hold.plane.is_some_and(Plane::is_east_west)) {
            if has_compute || hold.attachment != Some(Attachment::Dedicated) {
                let exception = allocation.labels.get(format!("{ASKED_AS}/{}", hold.server).as_str());
                let pattern = exception.or(allocation.labels.get(ASKED_AS));
                let is_alias =
                    |alias: &String| reader.server(alias).is_ok_and(|server| server.name == hold.server);
                let alias = pattern.map(|pattern| pattern.replace(OWN_NAME, &hold.server)).filter(is_alias);
                let listed = servers.entry(hold.server).or_default();
                *listed = alias.or(listed.take());
            }
        }
    }
    Ok(attached)
}

fn shown(fabric: &FabricName, tenant: &TenantView, attached: &Attached) -> Value {
    let servers = attached.get(&tenant.name).into_iter().flatten();
    let servers: BTreeSet<&str> = servers.map(|(name, alias)| alias.as_deref().unwrap_or(name)).collect();
    let millis = |time: Time| time.micros() / 1000;
    let mut shown = json!({
        "id": tenant.id.seq(),
        "name": tenant.name,
        "description": tenant.description,
        "fabricName": fabric,
        "maxGpusAllowed": tenant.max_gpus_allowed.map_or(json!(-1), Value::from),
        "allotedGpus": Vec::from_iter(servers).join(","),
        "config_status": APPLIED,
        "pkeyValue": tenant.pkey,
        "ufmPartitionName": tenant.pkey.map(|_| &tenant.name),
        "nmxcPartitions": Value::from_iter(tenant.nvlink_partitions.iter().map(|each| partition(tenant, each))),
        "createdAt": millis(tenant.created_at),
        "updatedAt": millis(tenant.updated_at),
    });
    for &counter in Counter::ALL {
        shown[counter.to_string()] = tenant.counters[counter].into();
    }
    shown
}

/// `name`, `domainId` and `guids` are for one revision of the Go SDK.
pub(super) fn partition(tenant: &TenantView, partition: &PartitionView) -> Value {
    json!({
        "partitionId": partition.partition_id,
        "partitionName": tenant.name,
        "domainName": partition.domain,
        "tenantName": tenant.name,
        "gpuCount": partition.gpus,
        "resiliencyMode": "",
        "status": "ACTIVE",
        "name": tenant.name,
        "domainId": partition.domain,
        "guids": [],
    })
}
