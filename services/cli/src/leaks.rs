//! `leaks`: the operator's first screen.

use anyhow::Result;
use clap::Args;
use gpuledger_schema::*;
use itertools::Itertools;
use serde::Serialize;

use crate::Context;
use crate::client::Client;
use crate::describe::{self, count};
use crate::exit::Exit;
use crate::output::{self, Table, age, cells, optional};

/// Show where the sources disagree with the ledger, worst first, and how to repair it
#[derive(Args)]
#[command(after_help = "Exits with 3 while an alarm is open, which is any open finding but `idle`.

Examples:
  gpuledger leaks
  gpuledger leaks --fabric east --tenant acme --pending")]
pub(crate) struct Leaks {
    /// Only in this fabric [default: all, whatever GPULEDGER_FABRIC says]
    #[arg(long, short)]
    fabric: Option<FabricName>,
    /// Only this tenant's
    #[arg(long, short)]
    tenant: Option<TenantName>,
    /// Also list the differences that a lagging source would explain
    #[arg(long)]
    pending: bool,
}

#[derive(Serialize)]
struct Item {
    fabric: FabricName,
    #[serde(flatten)]
    finding: FindingView,
    /// The command that repairs it.
    repair: Option<String>,
    /// When its source last looked.
    #[serde(skip)]
    observed_at: Option<Time>,
}

#[derive(Default, Serialize)]
struct Screen {
    items: Vec<Item>,
    alarms: usize,
    pending: usize,
    /// The fabrics on which no source has reported, where a leak would go unseen.
    unwatched: Vec<FabricName>,
}

impl Leaks {
    pub(crate) async fn run(self, context: &Context) -> Result<Exit> {
        let screen = self.gather(context, &context.client()?).await?;
        output::even_if_closed(if context.json { output::json(&screen) } else { screen.print() })?;
        Ok(if screen.alarms > 0 { Exit::Alarm } else { Exit::Done })
    }

    async fn gather(self, context: &Context, client: &Client) -> Result<Screen> {
        let fabrics = match self.fabric {
            Some(fabric) => vec![fabric],
            None => client.fabrics(&Query::new()).await?,
        };
        let filters = Query { tenant: self.tenant, ..Query::new() };
        let mut screen = Screen::default();
        let mut unknown_in = Vec::new();
        for fabric in &fabrics {
            let findings = match client.list::<FindingView>(&["fabrics", fabric, "findings"], &filters).await
            {
                Err(error)
                    if error
                        .downcast_ref()
                        .is_some_and(|problem: &Problem| problem.code == Code::TenantNotFound) =>
                {
                    unknown_in.push(error);
                    continue;
                }
                findings => findings?,
            };
            let sources = client.list::<SourceView>(&["fabrics", fabric, "sources"], &Query::new()).await?;
            for finding in findings.items {
                let is_open = finding.state == FindingState::Open;
                screen.alarms += usize::from(is_open && finding.kind.is_alarm());
                screen.pending += usize::from(!is_open);
                if is_open || self.pending {
                    let repair = repair(context, fabric, &finding);
                    let source =
                        sources.items.iter().find(|source| finding.source.as_ref() == Some(&source.name));
                    let observed_at = source.map(|source| source.observed_at);
                    screen.items.push(Item { fabric: fabric.clone(), finding, repair, observed_at });
                }
            }
            if sources.items.iter().all(|source| source.sees.is_empty()) {
                screen.unwatched.push(fabric.clone());
            }
        }
        // A tenant need not be in every fabric, but one that is in none is a typing mistake.
        if unknown_in.len() == fabrics.len()
            && let Some(error) = unknown_in.pop()
        {
            return Err(error);
        }
        screen.items.sort_by_key(|Item { finding, .. }| {
            (finding.state.rank(finding.kind, finding.size), finding.since)
        });
        Ok(screen)
    }
}

fn repair(context: &Context, fabric: &FabricName, finding: &FindingView) -> Option<String> {
    let (id, revision) = (finding.id?.to_string(), finding.revision?.to_string());
    let action = finding.evidence.as_ref()?.actions.first()?.to_string();
    Some(context.pasteable(
        "resolve",
        &[("fabric", fabric), ("finding", &id), ("revision", &revision), ("action", &action)],
    ))
}

impl Screen {
    fn print(&self) -> Result<()> {
        if !self.items.is_empty() {
            self.table().print()?;
            output::line("")?;
        }
        for (number, item) in (1..).zip(&self.items) {
            if let (Some(repair), Some(evidence)) = (&item.repair, &item.finding.evidence) {
                // Neither line has a name that a tenant or source chose, so both are safe to paste.
                output::line(format_args!("# {number}: {}", advice(item, evidence)))?;
                output::line(repair)?;
                output::line("")?;
            }
        }
        let pending = (self.pending > 0).then(|| format!(", {} pending", count(self.pending, "difference")));
        output::line(format_args!("{} open{}.", count(self.alarms, "alarm"), optional(&pending)))?;
        self.unwatched.iter().try_for_each(|fabric| {
            output::line(format_args!(
                "No source reports on fabric {fabric}, so a leak there would go unseen."
            ))
        })
    }

    fn table(&self) -> Table {
        let mut table = Table::new([
            "#",
            "FABRIC",
            "KIND",
            "TENANT",
            "COUNTER",
            "LEDGER",
            "OBSERVED",
            "SOURCE",
            "AGE",
            "GPU-HOURS",
            "UNITS",
        ]);
        for (number, Item { fabric, finding, .. }) in (1..).zip(&self.items) {
            let evidence = finding.evidence.as_deref();
            let state = (finding.state == FindingState::Pending).then_some("(pending)");
            table.row(cells![
                number,
                fabric,
                format!("{}{}", finding.kind, optional(&state)),
                optional(&finding.tenant),
                optional(&finding.counter),
                optional(&finding.ledger),
                optional(&finding.observed),
                optional(&finding.source),
                age(finding.since),
                optional(&evidence.map(|evidence| format!("{:.1}", evidence.gpu_hours))),
                optional(&evidence.map(units)),
            ]);
        }
        table
    }
}

fn units(evidence: &FindingEvidence) -> String {
    if evidence.holds.is_empty() && !evidence.suspects.is_empty() {
        return format!("perhaps {}", describe::disputed(&evidence.suspects));
    }
    let refs = describe::summary(evidence.holds.iter().flat_map(|hold| &hold.refs).unique().join(","));
    let holders = describe::summary(evidence.holders.iter().join(","));
    let notes =
        [(" via", refs), (", granted to", holders)].into_iter().filter(|(_, names)| !names.is_empty());
    describe::disputed(&evidence.holds) + &notes.map(|(words, names)| format!("{words} {names}")).join("")
}

/// What the printed repair does, and what else could be done.
fn advice(item: &Item, evidence: &FindingEvidence) -> String {
    let effect = match (evidence.actions.first(), &evidence.reclaim) {
        (Some(Repair::Reclaim), Some(reclaim)) if item.observed_at < Some(reclaim.requested_at) => {
            format!(
                "asked {} ago to let go, and waiting for the source's next report",
                age(reclaim.requested_at)
            )
        }
        (Some(Repair::Reclaim), Some(reclaim)) => {
            format!(
                "asked {} ago to let go, and the source still shows it; ask again",
                age(reclaim.requested_at)
            )
        }
        (Some(Repair::Reclaim), None) => "ask the outside system to let go".to_owned(),
        (Some(Repair::Adopt), _) => "grant the tenant what the source shows".to_owned(),
        (Some(Repair::Release), _) => "if the tenant is done with them, end these holds".to_owned(),
        (Some(Repair::Accept), _) => "if the source is right, apply the report that was set aside".to_owned(),
        _ if item.finding.kind == FindingKind::StaleSource => {
            "restart the source, or stop waiting for it".to_owned()
        }
        _ => "close it, and free what it withholds".to_owned(),
    };
    match evidence.actions.iter().skip(1).join(", ") {
        others if others.is_empty() => effect,
        others => format!("{effect}; other actions: {others}"),
    }
}
