//! The subcommands that read the ledger's views.

mod detail;
mod events;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use gpuledger_schema::*;
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use strum::VariantArray;

use self::detail::Detail;
use crate::client::FabricArg;
use crate::exit::{Exit, Usage};
use crate::show::{self, Row};
use crate::want::WantArgs;
use crate::{Context, output, parse};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List the fabrics
    #[command(
        after_help = "Examples:\n  gpuledger fabrics\n  gpuledger fabrics east --at '2027-01-05 03:12'"
    )]
    Fabrics {
        /// Show only this one
        name: Option<FabricName>,
        #[command(flatten)]
        view: View,
    },
    /// List the tenants with all their counters, or show one beside what the sources see
    #[command(after_help = "Examples:\n  gpuledger tenants\n  gpuledger tenants acme --at '3d ago'")]
    Tenants {
        /// Show this one in full
        name: Option<TenantName>,
        #[command(flatten)]
        of: InFabric,
    },
    /// List the servers, or show one
    #[command(after_help = "Examples:\n  gpuledger servers --label rack=r01\n  gpuledger servers hgx-01")]
    Servers {
        /// Show this one in full
        #[arg(conflicts_with_all = ["tenant", "label"])]
        name: Option<ServerName>,
        /// Only those on which this tenant holds anything
        #[arg(long, short)]
        tenant: Option<TenantName>,
        /// Only those with this label
        #[arg(long, value_name = "KEY[=VALUE]")]
        label: Option<String>,
        #[command(flatten)]
        of: InFabric,
    },
    /// List the GPUs and other devices
    #[command(after_help = "Examples:
  gpuledger devices --state withheld
  gpuledger devices --health quarantined
  gpuledger devices --server hgx-01 --at '2027-01-05 03:12'")]
    Devices {
        #[command(flatten)]
        units: Units,
        /// Only the GPU with this UUID
        #[arg(long)]
        uuid: Option<Name>,
        /// Only in this condition, whether or not they are held
        #[arg(long, value_parser = parse::one_of(Health::VARIANTS))]
        health: Option<Health>,
        #[command(flatten)]
        of: InFabric,
    },
    /// List the InfiniBand and NVLink ports
    #[command(after_help = "Examples:
  gpuledger ports --tenant acme --plane infiniband
  gpuledger ports --guid 0x0a1b2c0300000011")]
    Ports {
        #[command(flatten)]
        units: Units,
        /// Only on this plane
        #[arg(long, value_parser = parse::one_of(&[Plane::Infiniband, Plane::Nvlink]))]
        plane: Option<Plane>,
        /// Only the port with this GUID
        #[arg(long)]
        guid: Option<Guid>,
        #[command(flatten)]
        of: InFabric,
    },
    /// List the current allocations, or show any one
    #[command(after_help = "Example:\n  gpuledger allocations --tenant acme")]
    Allocations {
        /// Show this one in full, also if it has ended
        #[arg(conflicts_with = "tenant")]
        id: Option<AllocationId>,
        /// Only this tenant's
        #[arg(long, short)]
        tenant: Option<TenantName>,
        #[command(flatten)]
        of: InFabric,
    },
    /// List the open and pending findings, or show one with its evidence
    #[command(after_help = "Example:\n  gpuledger findings --kind leak --state open")]
    Findings {
        /// Show this one in full
        #[arg(conflicts_with_all = ["tenant", "kind", "state"])]
        id: Option<FindingId>,
        /// Only this tenant's
        #[arg(long, short)]
        tenant: Option<TenantName>,
        /// Only of this kind
        #[arg(long, value_parser = parse::one_of(FindingKind::VARIANTS))]
        kind: Option<FindingKind>,
        /// Only in this state
        #[arg(long, value_parser = parse::one_of(FindingState::VARIANTS))]
        state: Option<FindingState>,
        #[command(flatten)]
        of: InFabric,
    },
    /// List the sources, and how long ago each reported
    #[command(after_help = "Example:\n  gpuledger sources --fabric east")]
    Sources(InFabric),
    /// List the instance types, and how many of each could be granted
    #[command(after_help = "Example:\n  gpuledger instance-types --fabric east")]
    InstanceTypes(InFabric),
    /// List the servers on which a shape fits, best first
    #[command(after_help = r#"Examples:
  gpuledger candidates --gpus 4 --model A100 --within numa --limit 10
  gpuledger candidates --want '{"gpus":1,"devices":[{"resources":{"vf":1},"requires":["rdma"]}]}'"#)]
    Candidates {
        #[command(flatten)]
        want: Box<WantArgs>,
        #[command(flatten)]
        of: InFabric,
    },
    Events(events::Events),
}

#[derive(Args)]
pub(crate) struct Units {
    /// Only on this server
    #[arg(long, short)]
    server: Option<ServerName>,
    /// Only this tenant's
    #[arg(long, short)]
    tenant: Option<TenantName>,
    /// Only in this state; one that is held is `held`, whatever its health
    #[arg(long, value_parser = parse::one_of(UnitState::VARIANTS))]
    state: Option<UnitState>,
}

impl Units {
    fn into_query(self) -> Query {
        let Self { server, tenant, state } = self;
        Query { server, tenant, state: state.map(|state| state.to_string()), ..Query::new() }
    }
}

/// What every view takes.
#[derive(Args)]
#[command(next_help_heading = "View options")]
pub(crate) struct View {
    /// As it was at a seq or a time, such as '2027-01-05 03:12' (UTC) or '3d ago'
    #[arg(long, value_name = "MOMENT", value_parser = parse::moment)]
    at: Option<Moment>,
    /// First wait until the ledger has reached this seq
    #[arg(long, value_name = "SEQ")]
    min_seq: Option<Seq>,
    /// At most so many items [default: all]
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<usize>,
}

impl View {
    fn query(&self, filters: Query) -> Query {
        Query { at: self.at, min_seq: self.min_seq, limit: self.limit, ..filters }
    }

    async fn one<T: Detail>(&self, context: &Context, path: &[&str]) -> Result<()> {
        let query = Query { limit: None, ..self.query(Query::new()) };
        let item: T = context.client()?.get(path, &query).await?;
        if context.json { output::json(&item) } else { item.print() }
    }
}

#[derive(Args)]
#[command(next_help_heading = "View options")]
pub(crate) struct InFabric {
    #[command(flatten)]
    fabric: FabricArg,
    #[command(flatten)]
    view: View,
}

impl InFabric {
    async fn list<T: Listed>(&self, context: &Context, what: &str, filters: Query) -> Result<()> {
        let client = context.client()?;
        let path = ["fabrics", &self.fabric.resolve(&client).await?, what];
        print::<T>(context, what, &client.list(&path, &self.view.query(filters)).await?)
    }

    async fn list_or_one<T: Listed + Detail>(
        &self,
        context: &Context,
        what: &str,
        name: Option<impl ToString>,
        filters: Query,
    ) -> Result<()> {
        let Some(name) = name else { return self.list::<T>(context, what, filters).await };
        let fabric = self.fabric.resolve(&context.client()?).await?;
        self.view.one::<T>(context, &["fabrics", &fabric, what, &name.to_string()]).await
    }

    async fn candidates(&self, context: &Context, want: WantArgs) -> Result<()> {
        let Some(want) = want.into_want() else { bail!(Usage("give a shape, such as --gpus 8".to_owned())) };
        let client = context.client()?;
        let path = ["fabrics", &self.fabric.resolve(&client).await?, "candidates"];
        let request = |query: &Query| client.request(Method::POST, &path).query(query).json(&want);
        print::<CandidateView>(
            context,
            "candidates",
            &client.pages(&self.view.query(Query::new()), request).await?,
        )
    }
}

trait Listed: Row + Serialize + DeserializeOwned {}
impl<T: Row + Serialize + DeserializeOwned> Listed for T {}

fn print<T: Listed>(context: &Context, what: &str, page: &Page<T>) -> Result<()> {
    if context.json {
        return output::json(page);
    }
    show::rows(&page.items)?;
    if page.items.is_empty() {
        output::note(format_args!("no {what}"));
    } else if page.next.is_some() {
        output::note(format_args!("there may be more than these {}", page.items.len()));
    }
    page.reasons.iter().for_each(output::reasons);
    Ok(())
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<Exit> {
        let any = Query::new();
        match self {
            Self::Fabrics { name: Some(name), view } => {
                view.one::<FabricView>(context, &["fabrics", &name]).await
            }
            Self::Fabrics { name: None, view } => print::<FabricView>(
                context,
                "fabrics",
                &context.client()?.list(&["fabrics"], &view.query(any)).await?,
            ),
            Self::Tenants { name, of } => of.list_or_one::<TenantView>(context, "tenants", name, any).await,
            Self::Servers { name, tenant, label, of } => {
                of.list_or_one::<ServerView>(context, "servers", name, Query { tenant, label, ..any }).await
            }
            Self::Devices { units, uuid, health, of } => {
                of.list::<DeviceView>(context, "devices", Query { uuid, health, ..units.into_query() }).await
            }
            Self::Ports { units, plane, guid, of } => {
                of.list::<PortView>(context, "ports", Query { plane, guid, ..units.into_query() }).await
            }
            Self::Allocations { id, tenant, of } => {
                of.list_or_one::<AllocationView>(context, "allocations", id, Query { tenant, ..any }).await
            }
            Self::Findings { id, tenant, kind, state, of } => {
                let filters = Query { tenant, kind, state: state.map(|state| state.to_string()), ..any };
                of.list_or_one::<FindingView>(context, "findings", id, filters).await
            }
            Self::Sources(of) => of.list::<SourceView>(context, "sources", any).await,
            Self::InstanceTypes(of) => of.list::<InstanceTypeView>(context, "instance-types", any).await,
            Self::Candidates { want, of } => of.candidates(context, *want).await,
            Self::Events(events) => events.run(context).await,
        }?;
        Ok(Exit::Done)
    }
}
