//! `history`: who changed one tenant, server, GPU or port, when, and why.

use anyhow::Result;
use clap::{ArgGroup, Args};
use gpuledger_schema::{
    EventView, FabricName, Guid, Name, Order, Page, Problem, Query, ServerName, TenantName, Time,
};
use serde::de::IgnoredAny;

use crate::client::Client;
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
        let client = context.client()?;
        let mut page: Page<EventView> = client.list(&["events"], &query).await?;
        // Whatever existed once has events, so with none at all a name is likely mistyped.
        if page.items.is_empty() && from.or(to).is_none() {
            match (&query.server, &query.tenant) {
                (Some(server), None) => check_known(&client, &query, "servers", server).await?,
                (None, Some(tenant)) => check_known(&client, &query, "tenants", tenant).await?,
                _ => {}
            }
        }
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

/// Passes on the ledger's refusal, with its near name, if none of the query's fabrics has this one.
async fn check_known(client: &Client, query: &Query, list: &str, name: &str) -> Result<()> {
    let fabrics = match &query.fabric {
        Some(fabric) => vec![fabric.clone()],
        None => client.fabrics(&Query::new()).await?,
    };
    let mut unknown = None;
    for fabric in &fabrics {
        match client.get::<IgnoredAny>(&["fabrics", fabric, list, name], &Query::new()).await {
            Err(error) if error.downcast_ref().is_some_and(|problem: &Problem| problem.status == 404) => {
                unknown = Some(error);
            }
            _ => return Ok(()),
        }
    }
    unknown.map_or(Ok(()), Err)
}
