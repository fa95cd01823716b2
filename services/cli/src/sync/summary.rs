//! What is said after a sync.

use anyhow::Result;
use gpuledger_schema::*;
use itertools::Itertools;
use serde::Serialize;

use crate::client::Client;
use crate::describe::{self, count};
use crate::exit::Exit;
use crate::output::{self, Table, cells};
use crate::show;

const SHOWN_FINDINGS: usize = 20;

#[derive(Serialize)]
pub(super) struct Summary<'a> {
    source: &'a Name,
    #[serde(flatten)]
    reply: Reply,
    /// The fabric's worst. Absent if they were not read, as with a token that may only sync.
    #[serde(skip_serializing_if = "Option::is_none")]
    findings: Option<Vec<FindingView>>,
    #[serde(skip)]
    has_more_findings: bool,
    #[serde(skip)]
    fields: &'a SyncFields,
}

impl<'a> Summary<'a> {
    /// `dating` says how the report got its time, should that be why it is set aside.
    pub(super) fn new(
        fields: &'a SyncFields,
        mut warnings: Vec<String>,
        dating: Option<&str>,
        mut reply: Reply,
    ) -> Self {
        warnings.append(&mut reply.warnings);
        if reply.sync.as_ref().is_some_and(|sync| sync.untimely) {
            warnings.extend(dating.map(str::to_owned));
        }
        Self {
            source: &fields.source,
            reply: Reply { warnings, ..reply },
            findings: None,
            has_more_findings: false,
            fields,
        }
    }

    fn changes(&self) -> SyncSummary {
        self.reply.sync.as_deref().cloned().unwrap_or_default()
    }

    pub(super) fn warnings(&self) -> &[String] {
        &self.reply.warnings
    }

    pub(super) fn has_changes(&self) -> bool {
        SyncSummary { set_aside: false, untimely: false, ..self.changes() } != SyncSummary::default()
    }

    pub(super) fn exit(&self) -> Exit {
        if self.changes().set_aside { Exit::Failed } else { Exit::Done }
    }

    /// The sync is done whether or not this works.
    pub(super) async fn add_findings(&mut self, client: &Client, fabric: &FabricName) {
        let query = Query { limit: Some(SHOWN_FINDINGS), min_seq: Some(self.reply.seq), ..Query::new() };
        let matter = self.fields.tenants.is_some() || self.changes().findings_opened > 0;
        if matter
            && !self.reply.dry_run
            && let Ok(page) = client.list(&["fabrics", fabric, "findings"], &query).await
        {
            (self.findings, self.has_more_findings) = (Some(page.items), page.next.is_some());
        }
    }

    pub(super) fn print(&self, with_time: bool) -> Result<()> {
        let time = if with_time { format!("{} ", output::time(Time::now())) } else { String::new() };
        output::line(format_args!("{time}{} shows {}.", self.source, self.shown()))?;
        if self.reply.dry_run {
            self.print_events()?;
            return output::line(format_args!("Dry run. Would record: {}.", self.changed()));
        }
        output::line(format_args!("Recorded: {}.", self.changed()))?;
        match self.findings.as_deref() {
            Some([]) if self.fields.tenants.is_some() && self.exit() == Exit::Done => {
                output::line("No findings.")
            }
            Some([]) | None => Ok(()),
            Some(findings) => {
                output::line("")?;
                show::rows(findings)?;
                let more = if self.has_more_findings { "There are more. " } else { "" };
                let next = match findings.iter().any(|finding| finding.state == FindingState::Open) {
                    true => "`gpuledger leaks` shows how to repair the open ones.",
                    false => {
                        "None is open: a lag would explain them, unless a sync after the fabric's grace still shows them."
                    }
                };
                output::line(format_args!("{more}{next}"))
            }
        }
    }

    fn shown(&self) -> String {
        fn gpus(devices: &[DeviceSpec]) -> usize {
            devices.iter().map(|device| usize::from(device.is_gpu()) + gpus(&device.devices)).sum()
        }
        let inventory = self.fields.servers.as_ref().map(|servers| {
            let of = |server: &ServerSpec| {
                gpus(server.devices.as_deref().unwrap_or_default()).max(server.gpus.unwrap_or(0).into())
            };
            format!("{} with {}", count(servers.len(), "server"), count(servers.iter().map(of).sum(), "GPU"))
        });
        let report = self
            .fields
            .tenants
            .as_ref()
            .map(|tenants| format!("the holdings of {}", count(tenants.len(), "tenant")));
        inventory.into_iter().chain(report).join(", and ")
    }

    fn changed(&self) -> String {
        let changes = self.changes();
        let parts = [
            (changes.servers_added, "server", "added"),
            (changes.servers_changed, "server", "changed"),
            (changes.tenants_created, "tenant", "created"),
            (changes.holds_adopted, "hold", "adopted"),
            (changes.holds_released, "hold", "released"),
            (changes.findings_opened, "finding", "opened"),
            (changes.findings_closed, "finding", "closed"),
        ];
        let parts = parts.iter().filter(|(number, ..)| *number > 0);
        let parts = parts.map(|&(number, noun, verb)| format!("{} {verb}", count(number as usize, noun)));
        let all = parts.chain(changes.set_aside.then(|| "holdings not compared".into())).join(", ");
        if all.is_empty() { "no change".into() } else { all }
    }

    fn print_events(&self) -> Result<()> {
        // The rest is the ledger's own bookkeeping.
        let is_change = |event: &&Event| {
            !matches!(event, Event::Synced(_) | Event::CoverageChanged(_) | Event::EvidenceChanged { .. })
        };
        let events = self.reply.events.iter().filter(is_change).collect_vec();
        if !events.is_empty() {
            let mut table = Table::new(["CHANGE", "TENANT", "WHAT"]);
            for event in events {
                table.row(cells![
                    <&str>::from(event),
                    event.tenant().iter().join(""),
                    describe::event(event)
                ]);
            }
            table.print()?;
        }
        if self.reply.events.len() >= limits::DRY_RUN_EVENTS {
            output::line("There are more.")
        } else {
            Ok(())
        }
    }
}
