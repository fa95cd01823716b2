//! Acts on a fabric's InfiniBand grants by running your program for each of them:
//!
//! ```text
//! cargo run --example subscriber -- nats://127.0.0.1:4222 east ./program-switches
//!
//! ./program-switches set-pkey      TENANT PKEY
//! ./program-switches add-ports     TENANT SERVER GPU_IDS MEMBERSHIP
//! ./program-switches remove-ports  TENANT SERVER GPU_IDS
//! ./program-switches delete-tenant TENANT
//! ```
//!
//! An event is acknowledged only once the program has succeeded, so a step may come twice but is never skipped.

use anyhow::{Context, Result, bail, ensure};
use async_nats::jetstream::consumer::pull;
use futures_util::TryStreamExt;
use gpuledger_schema::{Event, EventView, Hold, Membership, Plane};
use itertools::Itertools;

#[tokio::main]
async fn main() -> Result<()> {
    let Some((url, fabric, program)) = std::env::args().skip(1).collect_tuple() else {
        bail!("usage: subscriber NATS_URL FABRIC PROGRAM");
    };
    follow(async_nats::connect(url).await?, &fabric, &program).await
}

pub(crate) async fn follow(nats: async_nats::Client, fabric: &str, program: &str) -> Result<()> {
    let name = format!("switches-{fabric}");
    let config = pull::Config {
        durable_name: Some(name.clone()),
        filter_subject: format!("gpuledger.events.{fabric}.>"),
        // With more, a port's next grant could overtake its release.
        max_ack_pending: 1,
        ..pull::Config::default()
    };
    let stream = async_nats::jetstream::new(nats).get_stream("GPULEDGER_EVENTS").await?;
    let mut messages = stream.get_or_create_consumer(&name, config).await?.messages().await?;
    while let Some(message) = messages.try_next().await? {
        let EventView { seq, event, .. } = serde_json::from_slice(&message.payload)?;
        for step in steps(&event) {
            let status = tokio::process::Command::new(program).args(&step).status().await;
            let status = status.with_context(|| format!("cannot run {program}"))?;
            ensure!(
                status.success(),
                "{step:?} failed ({status}); event {seq} comes again at the next start"
            );
        }
        message.double_ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    Ok(())
}

fn steps(event: &Event) -> Vec<Vec<String>> {
    let tenant = event.tenant().map_or_default(ToString::to_string);
    let step = |verb: &str, rest: &[String]| [&[verb.to_owned(), tenant.clone()], rest].concat();
    let ports =
        event.holds().iter().filter(|hold| hold.plane == Some(Plane::Infiniband) && !hold.gpu_ids.is_empty());
    let ports = ports.map(|Hold { server, gpu_ids, .. }| (server.to_string(), gpu_ids.iter().join(",")));
    match event {
        Event::PkeyAssigned { pkey, .. } => vec![step("set-pkey", &[pkey.to_string()])],
        Event::Allocated(grant) | Event::Assigned(grant) => {
            let membership = grant.terms.membership.unwrap_or(Membership::Full);
            ports.map(|(server, gpus)| step("add-ports", &[server, gpus, membership.to_string()])).collect()
        }
        Event::Released(_) => ports.map(|(server, gpus)| step("remove-ports", &[server, gpus])).collect(),
        Event::TenantDeleted { .. } => vec![step("delete-tenant", &[])],
        _ => Vec::new(),
    }
}
