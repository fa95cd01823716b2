//! `events`: the log, as it is and as it grows.

use std::io;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use futures_util::TryStreamExt;
use gpuledger_schema::*;
use reqwest::Method;
use reqwest::header::ACCEPT;
use tokio::io::AsyncBufReadExt;
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;

use crate::client::Client;
use crate::show::{self, Row};
use crate::{Context, output, parse};

/// A stream that says nothing for this long is opened again, since its connection may be dead.
const SILENCE: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// List the events, oldest first, or follow new ones
#[derive(Args)]
#[command(after_help = "With --json, each event is one line.

Examples:
  gpuledger events --tenant acme --from '1d ago'
  gpuledger events --server hgx-01 --limit 20
  gpuledger events --follow --json")]
pub(crate) struct Events {
    /// Only of this fabric [default: all]
    #[arg(long, short)]
    fabric: Option<FabricName>,
    /// Only about this tenant
    #[arg(long, short)]
    tenant: Option<TenantName>,
    /// Only about this server
    #[arg(long, short)]
    server: Option<ServerName>,
    /// Only about the GPU with this UUID
    #[arg(long)]
    uuid: Option<Name>,
    /// Only about the port with this GUID
    #[arg(long)]
    guid: Option<Guid>,
    /// Only after this seq
    #[arg(long, value_name = "SEQ")]
    after: Option<Seq>,
    /// Only from this time on, such as '2027-01-05 03:12' (UTC) or '3d ago'
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    from: Option<Time>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = parse::time, conflicts_with = "follow")]
    to: Option<Time>,
    /// Stop after so many [default: all]
    #[arg(long, short = 'n', value_name = "COUNT")]
    limit: Option<usize>,
    /// Print new events as they happen; those before only with --after or --from
    #[arg(long)]
    follow: bool,
}

impl Events {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { fabric, tenant, server, uuid, guid, after, from, to, limit, follow } = self;
        let query = Query { fabric, tenant, server, uuid, guid, after, from, to, ..Query::new() };
        let reader = Reader {
            client: context.client()?,
            json: context.json,
            query,
            left: limit.unwrap_or(usize::MAX),
        };
        if follow { reader.follow().await } else { reader.list().await }
    }
}

struct Reader {
    client: Client,
    json: bool,
    query: Query,
    /// How many more to print.
    left: usize,
}

impl Reader {
    /// A page at a time, since a log may be larger than memory.
    async fn list(mut self) -> Result<()> {
        let mut end = None;
        while self.left > 0 {
            self.query.limit = Some(self.left.min(limits::PAGE_ITEMS));
            let page: Page<EventView> = self.client.get(&["events"], &self.query).await?;
            if self.json {
                page.items.iter().try_for_each(output::json_line)
            } else {
                show::rows(&page.items)
            }?;
            self.left = self.left.saturating_sub(page.items.len());
            // A busy ledger would never run out of pages.
            let end = *end.get_or_insert(page.seq);
            if page.next.is_none() || page.items.last().is_some_and(|last| last.seq >= end) {
                break;
            }
            self.query.cursor = page.next;
        }
        Ok(())
    }

    async fn follow(mut self) -> Result<()> {
        if self.query.after.is_none() && self.query.from.is_none() {
            let head: Page<FabricView> =
                self.client.get(&["fabrics"], &Query { limit: Some(1), ..Query::new() }).await?;
            (self.query.after, self.query.epoch) = (Some(head.seq), Some(head.epoch));
            output::note(format_args!("following the events after seq {}", head.seq));
        }
        while self.left > 0 {
            self.read_stream().await?;
            sleep(RECONNECT_PAUSE).await;
        }
        Ok(())
    }

    /// Returns when the stream ends or breaks. The query then says where to go on.
    async fn read_stream(&mut self) -> Result<()> {
        let request = self.client.request(Method::GET, &["events"]).query(&self.query);
        let response = self.client.send(request.header(ACCEPT, "text/event-stream")).await?;
        let mut lines = StreamReader::new(response.bytes_stream().map_err(io::Error::other)).lines();
        while self.left > 0
            && let Ok(Ok(Some(line))) = timeout(SILENCE, lines.next_line()).await
        {
            let Some(data) = line.strip_prefix("data:") else { continue };
            let event: EventView = serde_json::from_str(data)?;
            if self.json { output::json_line(&event) } else { output::line(streamed(&event)) }?;
            (self.query.after, self.query.epoch) = (Some(event.seq), Some(event.epoch));
            self.left -= 1;
        }
        Ok(())
    }
}

/// A row whose columns line up with those of the usual rows to come.
fn streamed(event: &EventView) -> String {
    let cells = event.cells().into_iter().zip([8, 20, 8, 16, 12, 14, 0]);
    cells
        .map(|(cell, width)| format!("{:width$}", if cell.is_empty() { "-" } else { &cell }))
        .collect::<Vec<_>>()
        .join("  ")
}
