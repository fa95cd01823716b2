//! Granting and releasing.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use gpuledger_schema::{
    Action, Allocate, AllocationId, Assign, GpuIds, Membership, Name, Planes, Release, Renew, Reply,
    TenantName, Time, Verdict,
};
use itertools::Itertools;

use super::{Addressed, reply};
use crate::exit::{Exit, Usage};
use crate::parse::{self, Hosts};
use crate::want::WantArgs;
use crate::{Context, output};

const POLL: Duration = Duration::from_millis(500);

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Grant servers, GPUs or shares, by name or by shape
    #[command(after_help = "Examples:
  gpuledger allocate --tenant acme --servers 'hgx-[01-04]'
  gpuledger allocate --tenant acme --servers hgx-05 --gpu-ids 1-4 --ttl 8h
  gpuledger allocate --tenant acme --gpus 8 --model H100 --server-count 8 --same-label nvlinkDomain
  gpuledger allocate --tenant acme --share memoryMiB=20000 --model A100
  gpuledger allocate --tenant acme --instance-type A100_1x --id order-4711")]
    Allocate {
        #[command(flatten)]
        grant: Grant,
        /// Names and ranges; dedicated, unless --gpu-ids or --shared is given
        #[arg(long, short, conflicts_with = "WantArgs")]
        servers: Option<Hosts>,
        /// Attach to the servers, but take no GPU and exclude nobody
        #[arg(long, requires = "servers", conflicts_with = "gpu_ids")]
        shared: bool,
        #[command(flatten)]
        want: Box<WantArgs>,
        #[command(flatten)]
        to: Addressed,
    },
    /// Grant InfiniBand or NVLink ports only
    #[command(after_help = "Examples:
  gpuledger assign --tenant acme --servers 'hgx-[01-02]'
  gpuledger assign --tenant acme --servers hgx-03 --gpu-ids 1-4 --planes infiniband")]
    Assign {
        #[command(flatten)]
        grant: Grant,
        /// Names and ranges
        #[arg(long, short)]
        servers: Hosts,
        /// How the ports belong to their InfiniBand partition
        #[arg(long, value_parser = parse::one_of(&[Membership::Full, Membership::Limited]))]
        membership: Option<Membership>,
        #[command(flatten)]
        to: Addressed,
    },
    /// End a tenant's holds, and say whether anything stayed behind
    #[command(after_help = "Exits with 3 if the tenant is leaking.

Examples:
  gpuledger release --tenant acme --all --wait
  gpuledger release --tenant acme --servers hgx-01 --gpu-ids 1-4
  gpuledger release --tenant acme --servers 'hgx-[01-04]' --planes infiniband --dry-run")]
    Release(ReleaseArgs),
    /// Set when an allocation expires
    #[command(group = ArgGroup::new("end").args(["ttl", "expires_at"]).required(true))]
    #[command(after_help = "Example:
  gpuledger renew --tenant acme --allocation 00000000-0039-8001-8023-456789abcdef --ttl 7d")]
    Renew {
        /// The tenant that holds it
        #[arg(long, short)]
        tenant: TenantName,
        /// Its id
        #[arg(long, value_name = "ID")]
        allocation: AllocationId,
        #[command(flatten)]
        lease: Lease,
        #[command(flatten)]
        to: Addressed,
    },
}

#[derive(Args)]
pub(crate) struct Grant {
    /// The tenant that gets them
    #[arg(long, short)]
    tenant: TenantName,
    /// Only these GPUs of each server, such as 1-4,7
    #[arg(long, value_name = "SLOTS", requires = "servers", value_parser = parse::gpu_ids)]
    gpu_ids: Option<GpuIds>,
    /// Only on these of compute,infiniband,nvlink
    #[arg(long, value_parser = parse::planes)]
    planes: Option<Planes>,
    /// A label for the allocation; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse::label)]
    label: Vec<(Name, String)>,
    #[command(flatten)]
    lease: Lease,
}

#[derive(Args)]
pub(crate) struct Lease {
    /// Release it after this long, such as 8h
    #[arg(long, value_name = "DURATION", value_parser = parse::seconds, conflicts_with = "expires_at")]
    ttl: Option<u32>,
    /// Release it at this time, such as '2027-01-05 03:12' (UTC)
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    expires_at: Option<Time>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").args(["allocation", "servers", "all"]).required(true))]
pub(crate) struct ReleaseArgs {
    /// The tenant that holds them
    #[arg(long, short)]
    tenant: TenantName,
    /// What one allocation holds
    #[arg(long, value_name = "ID")]
    allocation: Option<AllocationId>,
    /// What it holds on these servers, ports included
    #[arg(long, short)]
    servers: Option<Hosts>,
    /// All that it holds
    #[arg(long)]
    all: bool,
    /// Only these GPUs of each server, such as 1-4,7
    #[arg(long, value_name = "SLOTS", conflicts_with_all = ["allocation", "all"], value_parser = parse::gpu_ids)]
    gpu_ids: Option<GpuIds>,
    /// Only on these of compute,infiniband,nvlink
    #[arg(long, value_parser = parse::planes)]
    planes: Option<Planes>,
    /// Wait until the verdict is no longer `pending`
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// Fail if it is still pending after this long
    #[arg(long, value_name = "DURATION", requires = "wait", default_value = "2h", value_parser = parse::duration)]
    timeout: Duration,
    #[command(flatten)]
    to: Addressed,
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Allocate { grant, servers, shared, want, to } => {
                let Grant { tenant, gpu_ids, planes, label, lease: Lease { ttl: ttl_seconds, expires_at } } =
                    grant;
                let (servers, want, labels) =
                    (servers.map(|hosts| hosts.0), want.into_want(), label.into_iter().collect());
                if servers.is_none() && want.is_none() {
                    bail!(Usage("give --servers, or a shape such as --gpus 8".to_owned()));
                }
                let allocate = Allocate {
                    holds: None,
                    if_attached: false,
                    tenant,
                    servers,
                    gpu_ids,
                    shared,
                    want,
                    planes,
                    labels,
                    ttl_seconds,
                    expires_at,
                };
                to.send(context, Action::Allocate(allocate)).await
            }
            Self::Assign { grant, servers: Hosts(servers), membership, to } => {
                let Grant { tenant, gpu_ids, planes, label, lease: Lease { ttl: ttl_seconds, expires_at } } =
                    grant;
                let labels = label.into_iter().collect();
                let assign =
                    Assign { tenant, servers, gpu_ids, planes, membership, labels, ttl_seconds, expires_at };
                to.send(context, Action::Assign(assign)).await
            }
            Self::Release(release) => release.run(context).await,
            Self::Renew { tenant, allocation, lease: Lease { ttl: ttl_seconds, expires_at }, to } => {
                to.send(context, Action::Renew(Renew { tenant, allocation, ttl_seconds, expires_at })).await
            }
        }
    }
}

impl ReleaseArgs {
    async fn run(self, context: &Context) -> Result<Exit> {
        let Self { tenant, allocation, servers, all, gpu_ids, planes, wait, timeout, to } = self;
        let release = Release {
            allocation,
            servers: servers.map(|hosts| hosts.0),
            gpu_ids,
            all,
            planes,
            ..Release::new(tenant)
        };
        let client = context.client()?;
        let command = to.seal(&client, Action::Release(release)).await?;
        let mut reply = client.command(command.clone()).await?;

        let waits = |reply: &Reply| wait && reply.verdict == Some(Verdict::Pending);
        if waits(&reply) {
            output::note("waiting for the verdict");
            let sources = reply.leaks.iter().flatten().filter_map(|leak| leak.source.as_ref());
            for source in sources.unique() {
                output::note(format_args!(
                    "source {source} still shows more: it takes a later sync to settle that"
                ));
            }
        }
        let started = Instant::now();
        while waits(&reply) && started.elapsed() < timeout {
            tokio::time::sleep(POLL).await;
            // Under the same id it releases nothing more, and its verdict is current.
            reply = Reply { replayed: reply.replayed, ..client.command(command.clone()).await? };
        }
        let exit = reply::show(context, &command, &reply)?;
        if waits(&reply) {
            bail!("the release stands, but its verdict is still pending after {timeout:?}");
        }
        Ok(exit)
    }
}
