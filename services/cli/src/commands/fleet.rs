//! Looking after the hardware and the findings.

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use gpuledger_schema::{
    Action, DeviceView, FindingId, ForgetSource, GpuIds, Name, Quarantine, Query, Repair, ReplaceGpu,
    Resolve, Retire, ServerName,
};
use strum::VariantArray;

use super::Addressed;
use crate::Context;
use crate::exit::Exit;
use crate::parse::{self, Hosts};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Repair or dismiss a finding
    #[command(after_help = "`gpuledger leaks` prints this command for each open finding.

Example:
  gpuledger resolve --finding 00000000-0039-8001-8023-456789abcdef --revision 1 --action reclaim")]
    Resolve {
        /// Its id
        #[arg(long, value_name = "ID")]
        finding: FindingId,
        /// The revision that you looked at; if the finding has changed since, nothing is done
        #[arg(long, value_name = "NUMBER")]
        revision: u32,
        /// What to do about it
        #[arg(long, value_parser = parse::one_of(Repair::VARIANTS))]
        action: Repair,
        #[command(flatten)]
        to: Addressed,
    },
    /// Keep a server, GPUs or a device from being granted; holds stay
    #[command(after_help = "Examples:
  gpuledger quarantine --server hgx-01 --gpu-ids 3 --reason 'Xid 79'
  gpuledger quarantine --uuid GPU-7f3a1c52")]
    Quarantine(QuarantineArgs),
    /// Lift a quarantine
    #[command(after_help = "Example:\n  gpuledger unquarantine --server hgx-01 --gpu-ids 3")]
    Unquarantine(QuarantineArgs),
    /// Move the holds of a failed GPU to its replacement
    #[command(
        after_help = "Example:\n  gpuledger replace-gpu --from GPU-7f3a1c52 --to GPU-91be04d7 --reason 'RMA 1182'"
    )]
    ReplaceGpu {
        /// The failed GPU
        #[arg(long, value_name = "UUID")]
        from: Name,
        /// Its replacement, which a sync has already listed
        #[arg(long = "to", value_name = "UUID")]
        replacement: Name,
        #[command(flatten)]
        to: Addressed,
    },
    /// Take servers out of the fleet
    #[command(after_help = "Example:\n  gpuledger retire --servers 'hgx-[01-04]' --reason sold")]
    Retire {
        /// Names and ranges
        #[arg(long, short)]
        servers: Hosts,
        /// End the holds on them
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        to: Addressed,
    },
    /// Drop a source's evidence and findings, and free what waited for it
    #[command(after_help = "Example:\n  gpuledger forget-source --source old-ufm")]
    ForgetSource {
        /// Its name in `gpuledger sources`
        #[arg(long, value_name = "NAME")]
        source: Name,
        #[command(flatten)]
        to: Addressed,
    },
}

#[derive(Args)]
pub(crate) struct QuarantineArgs {
    /// The whole server, unless --gpu-ids or --device is given
    #[arg(long, short, required_unless_present = "uuid")]
    server: Option<ServerName>,
    /// The GPU with this UUID, wherever it is
    #[arg(long, conflicts_with_all = ["server", "gpu_ids", "device"])]
    uuid: Option<Name>,
    /// These of its GPUs, such as 1-4,7
    #[arg(long, value_name = "SLOTS", value_parser = parse::gpu_ids, conflicts_with = "device")]
    gpu_ids: Option<GpuIds>,
    /// This device, with all below it
    #[arg(long, value_name = "NAME")]
    device: Option<Name>,
    #[command(flatten)]
    to: Addressed,
}

impl QuarantineArgs {
    async fn into_action(
        self,
        context: &Context,
        action: fn(Quarantine) -> Action,
    ) -> Result<(Addressed, Action)> {
        let Self { mut server, uuid, gpu_ids, device, to } = self;
        if uuid.is_some() {
            let (client, query) = (context.client()?, Query { uuid: uuid.clone(), ..Query::new() });
            let path = ["fabrics", &to.fabric.resolve(&client).await?, "devices"];
            server = client.list::<DeviceView>(&path, &query).await?.items.pop().map(|gpu| gpu.server);
        }
        let server = server.context("no GPU has that UUID; sync it as inventory first")?;
        Ok((to, action(Quarantine { server, gpu_ids, device: uuid.or(device) })))
    }
}

impl Command {
    pub(super) async fn run(self, context: &Context) -> Result<Exit> {
        let (to, action) = match self {
            Self::Resolve { finding, revision, action, to } => {
                (to, Action::Resolve(Resolve { finding, revision, action }))
            }
            Self::Quarantine(args) => args.into_action(context, Action::Quarantine).await?,
            Self::Unquarantine(args) => args.into_action(context, Action::Unquarantine).await?,
            Self::ReplaceGpu { from, replacement, to } => {
                (to, Action::ReplaceGpu(ReplaceGpu::new(from, replacement)))
            }
            Self::Retire { servers: Hosts(servers), force, to } => {
                (to, Action::Retire(Retire { servers, force }))
            }
            Self::ForgetSource { source, to } => (to, Action::ForgetSource(ForgetSource { source })),
        };
        to.send(context, action).await
    }
}
