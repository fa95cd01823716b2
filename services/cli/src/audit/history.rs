//! `history`: who changed one tenant, server, GPU or port, when, and why.

use anyhow::Result;
use clap::{ArgGroup, Args};
use gpuledger_schema::{EventView, FabricName, Guid, Name, Order, Page, Query, ServerName, TenantName, Time};

use crate::{Context, output, parse, show};

/// Show all that happened to one tenant, server, GPU or port
#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true).multiple(true))]
#[command(after_help = "A GPU's history follows it through other slots and servers. Times are in UTC.

Examples:
  gpuledger history --uuid GPU-7f3a9c1e --to '2027-01-05 03:12' --last 5
  gpuledger history --tenant acme --from '7d ago'
  gpuledger history --guid 0x0a1b2c0300000011 --json")]
pub(crate) struct History {
    /// The live or latest tenant of this name; an earlier one goes by its id
    #[arg(long, short, value_name = "NAME|ID", group = "subject")]
    tenant: Option<TenantName>,
    /// A server, by its name or an alias
    #[arg(long, short, group = "subject")]
    server: Option<ServerName>,
    /// The GPU with this UUID
    #[arg(long, visible_alias = "gpu", group = "subject")]
    uuid: Option<Name>,
    /// The InfiniBand port with this GUID
    #[arg(long, group = "subject")]
    guid: Option<Guid>,
    /// Only in this fabric [default: all]
    #[arg(long, short)]
    fabric: Option<FabricName>,
    /// Only from this time on, such as '2027-01-05 03:12' or '3d ago'
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    from: Option<Time>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    to: Option<Time>,
    /// Only the latest so many
    #[arg(long, short = 'n', value_name = "COUNT")]
    last: Option<usize>,
}

impl History {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { tenant, server, uuid, guid, fabric, from, to, last } = self;
        // Going backwards comes to an end however busy the ledger is.
        let order = Some(Order::Newest);
        let query =
            Query { tenant, server, uuid, guid, fabric, from, to, limit: last, order, ..Query::new() };
        let mut page: Page<EventView> = context.client()?.list(&["events"], &query).await?;
        page.items.reverse();
        if context.json {
            return output::json(&Page { next: None, ..page });
        }
        if page.items.is_empty() {
            output::note("no events");
        }
        if from.or(to).is_some() {
            output::note("times are in UTC");
        }
        show::rows(&page.items)
    }
}
