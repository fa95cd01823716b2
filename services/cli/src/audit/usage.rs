//! `usage`: GPU-hours over a period.

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use gpuledger_replay::usage_csv;
use gpuledger_schema::{GroupBy, Page, Query, TenantName, Time, UsageView};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, civil};

use crate::client::FabricArg;
use crate::output::{self, Table, cells, optional};
use crate::{Context, exit, parse};

/// Add up GPU-hours for each tenant and model, or for each allocation
#[derive(Args)]
#[command(
    after_help = "A share counts as its fraction of a GPU. UNHEALTHY is part of GPU-HOURS; LEAKED and UNUSED
are the hours under open findings.

Examples:
  gpuledger usage --month 2027-01 --csv > january.csv
  gpuledger usage --month 2027-01 --zone America/Chicago
  gpuledger usage --tenant acme --from '2027-01-05 03:12' --to 2027-01-06 --by allocation"
)]
pub(crate) struct Usage {
    #[command(flatten)]
    fabric: FabricArg,
    /// A calendar month, such as 2027-01 [default: this one]
    #[arg(long, value_name = "YYYY-MM", value_parser = month, conflicts_with_all = ["from", "to"])]
    month: Option<civil::Date>,
    /// From this time on, such as '2027-01-05 03:12' or '3d ago' [default with --to: the start of the log]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Up to just before this time [default: now]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
    /// The time zone of the month, and of times that name none
    #[arg(long, value_name = "NAME", default_value = "UTC", value_parser = TimeZone::get)]
    zone: TimeZone,
    /// Only this tenant; an earlier tenant of the same name goes by its id
    #[arg(long, short, value_name = "NAME|ID")]
    tenant: Option<TenantName>,
    /// What each row is for
    #[arg(long, alias = "group-by", default_value = "tenant", value_parser = ["tenant", "allocation"])]
    by: String,
    /// Print CSV, with unrounded hours
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn month(text: &str) -> Result<civil::Date> {
    format!("{text}-01").parse().ok().context("use a year and a month, such as 2027-01")
}

impl Usage {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let (from, to) = self.period().map_err(|error| exit::Usage(format!("{error:#}")))?;
        let group_by = (self.by == "allocation").then_some(GroupBy::Allocation);
        let query = Query { from, to, group_by, tenant: self.tenant.clone(), ..Query::new() };
        let client = context.client()?;
        let path = ["fabrics", &self.fabric.resolve(&client).await?, "usage"];
        let page: Page<UsageView> = client.list(&path, &query).await?;

        let now = Time::now();
        let local = |time: Time| {
            Timestamp::from(time).to_zoned_datetime(self.zone.clone()).strftime("%F %T").to_string()
        };
        output::note(format_args!(
            "from {} to {}, in the time zone {}",
            from.map_or("the start".into(), local),
            to.filter(|&to| to <= now || from > Some(now)).map_or("now".into(), local),
            self.zone.iana_name().unwrap_or("UTC"),
        ));
        if context.json {
            output::json(&page)
        } else if self.csv {
            output::raw(&usage_csv(&page.items, group_by))
        } else {
            print(&page.items, group_by.is_some())
        }
    }

    fn period(&self) -> Result<(Option<Time>, Option<Time>)> {
        if self.from.is_none() && self.to.is_none() {
            let this = || Timestamp::now().to_zoned_datetime(self.zone.clone()).date().first_of_month();
            let first = self.month.unwrap_or_else(this);
            let start = |day: civil::Date| {
                day.to_zoned_datetime(self.zone.clone()).map(|zoned| Some(zoned.timestamp().into()))
            };
            return Ok((start(first)?, start(first.checked_add(1.month())?)?));
        }
        let time =
            |text: &Option<String>| text.as_deref().map(|text| parse::time_in(&self.zone, text)).transpose();
        let (from, to) = (time(&self.from).context("--from")?, time(&self.to).context("--to")?);
        ensure!(from <= to || to.is_none(), "--to is before --from");
        Ok((from, to))
    }
}

fn print(rows: &[UsageView], by_allocation: bool) -> Result<()> {
    if rows.is_empty() {
        output::note("no usage");
        return Ok(());
    }
    let id_heading = if by_allocation { "ALLOCATION" } else { "TENANT-ID" };
    let mut table = Table::new(["TENANT", "MODEL", "GPU-HOURS", "UNHEALTHY", "LEAKED", "UNUSED", id_heading]);
    for row in rows {
        let hours = [row.gpu_hours, row.unhealthy_gpu_hours, row.leaked_gpu_hours, row.unused_gpu_hours];
        let id = if by_allocation { optional(&row.allocation) } else { optional(&row.tenant_id) };
        let hours = hours.map(|hours| format!("{hours:.3}")).to_vec();
        table.row([cells![row.tenant, optional(&row.model)], hours, vec![id]].concat());
    }
    table.print()
}
