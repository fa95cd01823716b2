//! Fabrics and tenants.

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use gpuledger_schema::{
    Action, DeleteTenant, FabricFields, FabricName, Name, Planes, TenantFields, TenantName,
};

use super::{Addressed, Envelope};
use crate::client::FabricArg;
use crate::exit::Exit;
use crate::{Context, parse};

#[derive(Subcommand)]
pub(crate) enum Fabric {
    /// Create a fabric: one cluster, with its own servers and tenants
    #[command(mut_arg("planes", |planes| planes.required(true)))]
    #[command(after_help = "Example:\n  gpuledger fabric create east --planes compute,infiniband")]
    Create(FabricArgs),
    /// Add planes to a fabric, or change its grace
    #[command(after_help = "Example:\n  gpuledger fabric update east --grace 5m")]
    Update(FabricArgs),
}

#[derive(Args)]
pub(crate) struct FabricArgs {
    /// Letters, digits, `_` and `-`
    name: FabricName,
    /// Some of compute,infiniband,nvlink
    #[arg(long, value_parser = parse::planes)]
    planes: Option<Planes>,
    /// How far a source may lag before a difference is a finding: 10m at first, at most 1h
    #[arg(long, value_name = "DURATION", value_parser = parse::seconds)]
    grace: Option<u32>,
    #[command(flatten)]
    envelope: Envelope,
}

impl Fabric {
    pub(super) async fn run(self, context: &Context) -> Result<Exit> {
        let (action, FabricArgs { name, planes, grace, envelope }): (fn(_) -> _, _) = match self {
            Self::Create(args) => (Action::CreateFabric, args),
            Self::Update(args) => (Action::UpdateFabric, args),
        };
        let to = Addressed { fabric: FabricArg { fabric: Some(name) }, envelope };
        to.send(context, action(FabricFields { planes, grace_seconds: grace })).await
    }
}

#[derive(Subcommand)]
pub(crate) enum Tenant {
    /// Create a tenant
    #[command(
        after_help = "Example:\n  gpuledger tenant create acme --max-gpus 64 --aliases 'acme-*,0x0a01'"
    )]
    Create(TenantArgs),
    /// Change a tenant's quota, description or aliases
    #[command(after_help = "Example:\n  gpuledger tenant update acme --max-gpus unlimited")]
    Update(TenantArgs),
    /// Delete a tenant that holds nothing
    #[command(after_help = "Example:\n  gpuledger tenant delete acme --reason 'contract ended'")]
    Delete {
        /// The tenant
        name: TenantName,
        /// Even while it is leaking
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        to: Addressed,
    },
}

#[derive(Args)]
pub(crate) struct TenantArgs {
    /// The tenant
    name: TenantName,
    /// Its quota: a number of GPUs, or `unlimited`
    #[arg(long, alias = "max-gpus-allowed", value_name = "COUNT", value_parser = quota)]
    max_gpus: Option<Quota>,
    /// A note for people
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// All the names or `*` patterns by which sources know it; '' for none
    #[arg(long, value_name = "NAMES", value_parser = aliases)]
    aliases: Option<Aliases>,
    #[command(flatten)]
    to: Addressed,
}

// Named, so that the parser takes each for one value.
type Quota = Option<u64>;
type Aliases = Vec<Name>;

fn quota(text: &str) -> Result<Quota> {
    (text != "unlimited").then(|| text.parse().ok().context("use a whole number or `unlimited`")).transpose()
}

fn aliases(text: &str) -> Result<Aliases> {
    text.split_terminator(',').map(|alias| Ok(alias.trim().parse()?)).collect()
}

impl Tenant {
    pub(super) async fn run(self, context: &Context) -> Result<Exit> {
        let (action, TenantArgs { name, max_gpus, description, aliases, to }): (fn(_) -> _, _) = match self {
            Self::Create(args) => (Action::CreateTenant, args),
            Self::Update(args) => (Action::UpdateTenant, args),
            Self::Delete { name, force, to } => {
                return to
                    .send(context, Action::DeleteTenant(DeleteTenant { force, ..DeleteTenant::new(name) }))
                    .await;
            }
        };
        let fields = TenantFields { tenant: name, description, max_gpus_allowed: max_gpus, aliases };
        to.send(context, action(fields)).await
    }
}
