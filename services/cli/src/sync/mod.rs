//! `sync`: brings in what an outside source shows.

mod reclaim;
mod summary;

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use gpuledger_schema::{
    self as schema, Action, Checked, Code, FabricName, Mode, Name, Problem, Query, Reply, ServerName,
    ServerView, Time,
};
use gpuledger_sources::{Credentials, Input, Kind, Reading, Settings, Source};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use itertools::Itertools;
use reqwest::Method;
use strum::VariantArray;
use summary::Summary;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep_until};

use crate::client::{self, Client, FabricArg};
use crate::exit::{Exit, Usage};
use crate::output::{self, ClosedPipe};
use crate::{Context, parse};

/// However long an outage lasts, a watch that polls more often than this tries again this soon.
const LONGEST_BACKOFF: Duration = Duration::from_secs(120);

#[derive(Subcommand)]
pub(crate) enum Command {
    Sync(Box<Sync>),
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<Exit> {
        let Self::Sync(sync) = self;
        sync.run(context).await
    }
}

/// Bring in the inventory and the holdings that an outside system shows, and compare them with the ledger
#[derive(Args)]
#[command(after_help = "A URL's credential is GPULEDGER_SOURCE_TOKEN, or GPULEDGER_SOURCE_USER and \
GPULEDGER_SOURCE_PASSWORD. Add _FILE to the name of the token or the password to read it from a file.

Examples:
  gpuledger sync --from csv fleet.csv --dry-run
  gpuledger sync --from nvidia-smi --server hgx-01 gpus.csv
  gpuledger sync --from kubernetes --kubeconfig prod.yaml --adopt
  gpuledger sync --from slurm nodes.json jobs.json
  gpuledger sync --from ufm https://ufm.example --source-ca ca.pem
  gpuledger sync --fabric east --from fabric-manager https://fm.example --watch 30s")]
pub(crate) struct Sync {
    #[command(flatten)]
    fabric: FabricArg,
    /// The kind of source
    #[arg(long, value_name = "KIND", value_parser = parse::one_of(Kind::VARIANTS))]
    from: Kind,
    /// Files, `-` for standard input, or a URL. Kubernetes with none uses your kubeconfig
    // Parsed later, since a parser's error would repeat a password in the URL.
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,
    /// The source's name in the ledger [default: the kind; for csv and json, with the file's name]
    #[arg(long, value_name = "NAME")]
    source: Option<Name>,
    /// Create the tenants that it shows, and grant them what nobody else holds
    #[arg(long, conflicts_with = "follow")]
    adopt: bool,
    /// Adopt, and release what this source adopted and no longer shows
    #[arg(long)]
    follow: bool,
    /// Send only the holdings, because another source describes the hardware better
    #[arg(long)]
    no_inventory: bool,
    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the command in place of sending it; `--from json` reads it back
    #[arg(long, conflicts_with_all = ["dry_run", "watch", "reclaim"])]
    print: bool,
    /// Keep polling at this interval. Released GPUs then wait for this source to confirm
    #[arg(long, value_name = "INTERVAL", value_parser = parse::seconds, conflicts_with_all = ["dry_run", "observed_at"])]
    watch: Option<u32>,
    /// When the listing began, or `now` [default: when the oldest file was last modified]
    #[arg(long, value_name = "TIME", value_parser = parse::time)]
    observed_at: Option<Time>,

    /// nvidia-smi: the server that it ran on
    #[arg(long, value_name = "NAME", help_heading = KINDS)]
    server: Option<ServerName>,
    /// kubernetes: one more resource name that counts whole devices; may be repeated
    #[arg(long, value_name = "NAME", help_heading = KINDS)]
    accelerator: Vec<Name>,
    /// kubernetes: the kubeconfig [default: KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE", help_heading = KINDS)]
    kubeconfig: Option<PathBuf>,
    /// kubernetes: the kubeconfig's context
    #[arg(long, value_name = "NAME", help_heading = KINDS)]
    context: Option<String>,
    /// fabric-manager: carry out the reclaim requests that an operator approved
    #[arg(long, help_heading = KINDS)]
    reclaim: bool,

    /// Trust these PEM certificates for the source, in place of the system's
    #[arg(long, value_name = "FILE", env = "GPULEDGER_SOURCE_CA", help_heading = CONNECTION)]
    source_ca: Option<PathBuf>,
    /// Show the source this PEM certificate, with its key in the same file
    #[arg(long, value_name = "FILE", env = "GPULEDGER_SOURCE_CERT", help_heading = CONNECTION)]
    source_cert: Option<PathBuf>,
    /// How long each request to the source may take
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = parse::duration, help_heading = CONNECTION)]
    timeout: Duration,
}

const KINDS: &str = "Options for one kind";
const CONNECTION: &str = "Connection to the source";

/// A reading that is ready to be sent.
struct Prepared {
    command: Checked,
    warnings: Vec<String>,
}

impl Sync {
    async fn run(self, context: &Context) -> Result<Exit> {
        let usage = |error: anyhow::Error| Usage(format!("{error:#}"));
        let inputs = self.inputs().map_err(usage)?;
        let size = inputs.iter().map(Input::size).sum::<Option<u64>>().filter(|&size| size > 0);
        let fabric = match &self.fabric.fabric {
            Some(fabric) => fabric.clone(),
            None => self.fabric.resolve(&context.client()?).await?,
        };
        let source = Source::new(Settings {
            server: self.server.clone(),
            accelerators: self.accelerator.clone(),
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.clone(),
            credentials: Credentials::from_env(),
            ca: self.source_ca.clone(),
            client_cert: self.source_cert.clone(),
            timeout: self.timeout,
            ..Settings::new(self.from, fabric.clone(), inputs)
        });
        let mut session = Session {
            source: source.map_err(usage)?,
            options: &self,
            context,
            fabric,
            size,
            known: HashSet::new(),
            warnings: Default::default(),
        };
        if self.print {
            let prepared = session.read()?.into_iter().map(|reading| self.prepare(reading, &session.fabric));
            for Prepared { command, warnings } in prepared.collect::<Result<Vec<_>>>()? {
                output::warnings(&warnings);
                output::json_line(&*command)?;
            }
            return Ok(Exit::Done);
        }
        let client = context.client()?;
        match self.watch {
            Some(seconds) => session.watch(&client, Duration::from_secs(seconds.into())).await,
            None => session.round(&client, true).await,
        }
    }

    fn inputs(&self) -> Result<Vec<Input>> {
        let inputs: Vec<Input> = self.inputs.iter().map(|input| input.parse()).try_collect()?;
        anyhow::ensure!(self.watch != Some(0), "--watch needs an interval of a second or more");
        anyhow::ensure!(
            self.watch.is_none() || !inputs.contains(&Input::Stdin),
            "--watch cannot read standard input twice"
        );
        anyhow::ensure!(
            !self.reclaim
                || (self.from == Kind::FabricManager && inputs.iter().any(|input| input.url().is_some())),
            "--reclaim goes with --from fabric-manager and a URL"
        );
        Ok(inputs)
    }

    /// Applies the command line to a reading.
    fn prepare(
        &self,
        Reading { mut fields, mut warnings, .. }: Reading,
        fabric: &FabricName,
    ) -> Result<Prepared> {
        fields.source = self.source.clone().unwrap_or(fields.source);
        fields.observed_at = self.observed_at.or(fields.observed_at);
        if self.no_inventory {
            anyhow::ensure!(
                fields.tenants.is_some(),
                "the input shows no holdings, so --no-inventory leaves nothing to send"
            );
            fields.servers = None;
        }
        if fields.tenants.is_some() {
            fields.interval_seconds = self.watch.or(fields.interval_seconds);
            fields.mode = match (self.adopt, self.follow) {
                (_, true) => Mode::Follow,
                (true, _) => Mode::Adopt,
                _ => fields.mode,
            };
        } else if self.adopt || self.follow {
            warnings.push("the input shows no holdings, so there is nothing to adopt".into());
        }
        let source = fields.source.clone();
        let mut command = schema::Command::new(fabric.clone(), Action::Sync(Box::new(fields)));
        command.dry_run = self.dry_run;
        command.id = (!self.print).then(client::new_id);
        let command = command.checked().map_err(Problem::from).with_context(|| source.to_string())?;
        Ok(Prepared { command, warnings })
    }
}

struct Session<'a> {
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

impl Session<'_> {
    fn read(&mut self) -> Result<Vec<Reading>> {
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

    fn warn(&mut self, warnings: &[String]) {
        let [before, now] = &mut self.warnings;
        let fresh =
            warnings.iter().filter(|&warning| now.insert(warning.clone()) && !before.contains(warning));
        output::warnings(&fresh.cloned().collect_vec());
    }

    async fn round(&mut self, client: &Client, is_first: bool) -> Result<Exit> {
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
            let mut summary = Summary::new(fields, warnings, reply?);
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
    async fn watch(&mut self, client: &Client, interval: Duration) -> Result<Exit> {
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

/// Shown only on a terminal, until it is dropped.
fn progress(template: &str, length: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
