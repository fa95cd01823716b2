//! Reading a source and sending what it shows, once or at an interval.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context as _, Result};
use gpuledger_schema::{Action, Code, FabricName, Name, Problem, Query, Reply, ServerName, ServerView, Time};
use gpuledger_sources::{Reading, Source};
use itertools::Itertools;
use reqwest::Method;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until};

use super::summary::Summary;
use super::{Prepared, Sync, reclaim};
use crate::Context;
use crate::client::Client;
use crate::exit::Exit;
use crate::output::{self, ClosedPipe, progress};

/// However long an outage lasts, a watch that polls more often than this tries again this soon.
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

pub(super) struct Session<'a> {
    options: &'a Sync,
    context: &'a Context,
    fabric: FabricName,
    source: Source,
    /// Of all inputs together, if they are files.
    size: Option<u64>,
    /// The servers listed so far, for a token that may not ask the ledger for them.
    known: HashSet<ServerName>,
    /// Those of the round before and of this one, so that a watch says each thing once.
    warnings: [HashSet<String>; 2],
}

impl<'a> Session<'a> {
    pub(super) fn new(
        options: &'a Sync,
        context: &'a Context,
        fabric: FabricName,
        source: Source,
        size: Option<u64>,
    ) -> Self {
        Self { options, context, fabric, source, size, known: HashSet::new(), warnings: Default::default() }
    }

    pub(super) fn read(&mut self) -> Result<Vec<Reading>> {
        let bar = match self.size {
            Some(_) => progress("reading {bar:30} {decimal_bytes} of {decimal_total_bytes}", self.size),
            None => progress("{spinner} reading: {decimal_bytes}", None),
        };
        block_in_place(|| self.source.read(&|bytes| bar.inc(bytes)))
    }

    /// Reads and checks every input, so that one bad file stops all from being sent.
    async fn read_for(&mut self, client: &Client) -> Result<Vec<Prepared>> {
        let mut prepared = Vec::new();
        for mut reading in self.read()? {
            if !self.options.no_inventory {
                self.list_bare_nodes(&mut reading, client).await?;
            } else if reading.offers_resources()
                && let Some(servers) = self.servers(client).await?
            {
                reading.keep_to_resources_of(&servers);
            }
            prepared.push(self.options.prepare(reading, &self.fabric)?);
        }
        Ok(prepared)
    }

    async fn list_bare_nodes(&mut self, reading: &mut Reading, client: &Client) -> Result<()> {
        if !reading.bare_nodes.is_empty() {
            if let Some(servers) = self.servers(client).await? {
                self.known = servers
                    .into_iter()
                    .flat_map(|server| server.aliases.into_iter().chain([server.name]))
                    .collect();
            }
            reading.list_bare_nodes(&self.known);
        }
        self.known.extend(reading.fields.servers.iter().flatten().map(|server| server.name.clone()));
        Ok(())
    }

    /// Absent for a token of role `source`, which may not read.
    async fn servers(&self, client: &Client) -> Result<Option<Vec<ServerView>>> {
        let is_forbidden = |problem: &Problem| problem.code == Code::Forbidden;
        match client.list(&["fabrics", &self.fabric, "servers"], &Query::new()).await {
            Err(error) if error.downcast_ref().is_some_and(is_forbidden) => Ok(None),
            page => Ok(Some(page?.items)),
        }
    }

    fn dating(&self) -> Option<&'static str> {
        let by_file = self.size.is_some() && self.options.observed_at.is_none();
        by_file.then_some(match self.options.watch {
            Some(_) => "a file dates from when it was last modified, so something must keep rewriting it",
            None => "a file dates from when it was last modified; if it is current, add --observed-at now",
        })
    }

    fn warn(&mut self, warnings: &[String]) {
        let [before, now] = &mut self.warnings;
        let fresh =
            warnings.iter().filter(|&warning| now.insert(warning.clone()) && !before.contains(warning));
        output::warnings(&fresh.cloned().collect_vec());
    }

    pub(super) async fn round(&mut self, client: &Client, is_first: bool) -> Result<Exit> {
        self.warnings = [std::mem::take(&mut self.warnings[1]), HashSet::new()];
        let (mut exit, source) = self.read_and_send(client, is_first).await?;
        if self.options.reclaim && exit == Exit::Done {
            let manager = self.source.fabric_manager().context("no Fabric Manager was read")?;
            let source = source.context("nothing was sent")?;
            let job =
                reclaim::Job { client, fabric: &self.fabric, source: &source, dry_run: self.options.dry_run };
            let tally = job.run(manager).await?;
            self.warn(&tally.warnings);
            if !tally.done.is_empty() {
                // Only a report closes a finding.
                (exit, _) = self.read_and_send(client, false).await?;
            }
            if tally.has_failed {
                exit = Exit::Failed;
            }
        }
        Ok(exit)
    }

    /// Also returns the name under which it was sent.
    async fn read_and_send(&mut self, client: &Client, is_first: bool) -> Result<(Exit, Option<Name>)> {
        let all = self.read_for(client).await.context("nothing was sent")?;
        let is_stream = all.len() > 1 || self.options.watch.is_some() || self.options.reclaim;
        let (mut exit, mut source) = (Exit::Done, None);
        for Prepared { command, warnings } in all {
            let bar = progress("{spinner} waiting for the ledger", None);
            let reply =
                client.fetch::<Reply>(client.request(Method::POST, &["commands"]).json(&*command)).await;
            drop(bar);
            let Action::Sync(fields) = &command.action else { unreachable!("it was prepared as a sync") };
            let mut summary = Summary::new(fields, warnings, self.dating(), reply?);
            self.warn(summary.warnings());
            exit = exit.max(summary.exit());
            source = Some(fields.source.clone());
            if is_first || summary.has_changes() {
                summary.add_findings(client, &self.fabric).await;
                match (self.context.json, is_stream) {
                    (true, true) => output::json_line(&summary)?,
                    (true, false) => output::json(&summary)?,
                    (false, _) => summary.print(self.options.watch.is_some())?,
                }
            }
        }
        Ok((exit, source))
    }

    /// Ends only with a signal: either side may be away for any length of time.
    pub(super) async fn watch(&mut self, client: &Client, interval: Duration) -> Result<Exit> {
        let (mut is_first, mut failures) = (true, 0);
        loop {
            let began = Instant::now();
            match self.round(client, is_first).await {
                Ok(_) => {
                    if failures > 0 {
                        output::note(format_args!("{} in sync again", output::time(Time::now())));
                    }
                    (is_first, failures) = (false, 0);
                    sleep_until(began + interval).await;
                }
                Err(error) if error.is::<ClosedPipe>() => return Err(error),
                Err(error) => {
                    let pause = backoff(interval, failures);
                    failures += 1;
                    output::note(format_args!(
                        "{} error: {error:#}; next try in {pause:.0?}",
                        output::time(Time::now())
                    ));
                    sleep_until(Instant::now() + pause).await;
                }
            }
        }
    }
}

/// The first retries come within the three intervals after which the ledger calls a source stale.
fn backoff(interval: Duration, failures: u32) -> Duration {
    let longest = interval.max(LONGEST_BACKOFF.min(8 * interval));
    let pause = (interval / 2).saturating_mul(2_u32.saturating_pow(failures)).min(longest);
    pause.mul_f64(1.0 - fastrand::f64() / 5.0)
}
