//! Logs of a month on 100,000 GPUs.

use std::path::Path;

use anyhow::{Result, bail};
use gpuledger_replay::Scribe;
use gpuledger_schema::{AllocationId, Answer, Outcome, Seq, Time};
use itertools::Itertools;
use serde_json::json;

use crate::churn::SERVERS;

pub(crate) const SECONDS: i64 = 30 * 86_400;
const TENANTS: usize = 1000;
const FABRICS: [&str; 4] = ["east", "west", "north", "south"];
/// What fills a record of a busy ledger.
const FULL_RECORD: Seq = 140;

#[derive(Clone, Copy)]
pub(crate) enum Month {
    /// Each command assigns or releases one half of a random server's ports.
    Churn,
    /// The same from one client at a time, so that each command has a record of its own.
    Trickle,
    /// Allocations of 1 to 8 GPUs with their ports, a label and a lease, which keep four fabrics two thirds full.
    Jobs,
}

impl Month {
    pub(crate) fn write(self, folder: &Path, start: Time, events: Seq) -> Result<()> {
        let mut scribe = Scribe::begin(folder, start)?;
        let (fabrics, record) = match self {
            Self::Churn => (&FABRICS[..1], FULL_RECORD),
            Self::Trickle => (&FABRICS[..1], 1),
            Self::Jobs => (&FABRICS[..], FULL_RECORD),
        };
        for fabric in fabrics {
            furnish(&mut scribe, fabric, SERVERS / fabrics.len(), TENANTS / fabrics.len())?;
        }
        let (mut is_held, mut jobs) = (vec![false; 2 * SERVERS], Vec::new());
        let pause = SECONDS * Time::SECOND / (events / record) as i64;
        while scribe.state().seq() < events {
            match self {
                Self::Churn | Self::Trickle => flip_ports(&mut scribe, &mut is_held)?,
                Self::Jobs => start_or_end_job(&mut scribe, &mut jobs)?,
            }
            if scribe.state().seq().is_multiple_of(record) {
                scribe.pass(pause)?;
            }
        }
        Ok(scribe.finish()?)
    }
}

pub(crate) fn uuid(server: usize, slot: usize) -> String {
    format!("GPU-{server:08x}-0000-4000-8000-{slot:012x}")
}

fn furnish(scribe: &mut Scribe, fabric: &str, servers: usize, tenants: usize) -> Result<()> {
    let servers = (0..servers).map(|server| {
        let gpu = |slot| {
            let guid = format!("{:#x}", server << 8 | slot);
            json!({"name": format!("gpu{slot}"), "kind": "gpu", "model": "H100", "uuid": uuid(server, slot), "portGuid": guid})
        };
        json!({"name": format!("hgx-{server}"), "devices": (1..=8).map(gpu).collect_vec()})
    });
    let tenant = |tenant| json!({"type": "createTenant", "fabric": fabric, "tenant": format!("tenant-{tenant}"), "maxGpusAllowed": 1000});
    let create = json!({"type": "createFabric", "fabric": fabric, "planes": ["compute", "infiniband"]});
    let inventory =
        json!({"type": "sync", "fabric": fabric, "source": "cmdb", "servers": servers.collect_vec()});
    for command in [create, inventory].into_iter().chain((0..tenants).map(tenant)) {
        apply(scribe, &command.to_string())?;
        scribe.pass(1)?;
    }
    Ok(())
}

fn flip_ports(scribe: &mut Scribe, is_held: &mut [bool]) -> Result<()> {
    let half = fastrand::usize(..is_held.len());
    is_held[half] ^= true;
    let (kind, slots) = (["release", "assign"][usize::from(is_held[half])], ["1,2,3,4", "5,6,7,8"][half % 2]);
    let (server, tenant) = (half / 2, half / 2 % TENANTS);
    let own = format!(r#""servers":["hgx-{server}"],"gpuIds":[{slots}]"#);
    apply(scribe, &command(kind, "east", tenant, &own)).map(drop)
}

fn start_or_end_job(scribe: &mut Scribe, jobs: &mut Vec<(&str, usize, AllocationId)>) -> Result<()> {
    const RUNNING: usize = 18_000;
    if jobs.len() == RUNNING {
        let (fabric, tenant, id) = jobs.swap_remove(fastrand::usize(..RUNNING));
        return apply(scribe, &command("release", fabric, tenant, &format!(r#""allocation":"{id}""#)))
            .map(drop);
    }
    let (fabric, tenant) =
        (FABRICS[fastrand::usize(..FABRICS.len())], fastrand::usize(..TENANTS / FABRICS.len()));
    let (gpus, job, lease) = (1 << fastrand::u8(..4), fastrand::u32(..), 2 * SECONDS);
    let own = format!(r#""want":{{"gpus":{gpus}}},"labels":{{"job":"{job}"}},"ttlSeconds":{lease}"#);
    jobs.extend(apply(scribe, &command("allocate", fabric, tenant, &own))?.map(|id| (fabric, tenant, id)));
    Ok(())
}

/// Under a fresh random id.
fn command(kind: &str, fabric: &str, tenant: usize, own: &str) -> String {
    let id = fastrand::u128(..);
    format!(r#"{{"type":"{kind}","fabric":"{fabric}","id":"{id:032x}","tenant":"tenant-{tenant}",{own}}}"#)
}

fn apply(scribe: &mut Scribe, command: &str) -> Result<Option<AllocationId>> {
    match scribe.send(&Scribe::ACTOR, command)? {
        Answer::Done(reply) if reply.outcome == Outcome::Applied => Ok(reply.allocation),
        answer => bail!("not applied: {answer:?}"),
    }
}
