//! `sync`: brings in what an outside source shows.

mod reclaim;
mod session;
mod summary;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::{Args, Subcommand};
use gpuledger_schema::{self as schema, Action, Checked, FabricName, Mode, Name, Problem, ServerName, Time};
use gpuledger_sources::{Credentials, Input, Kind, Reading, Settings, Source};
use itertools::Itertools;
use strum::VariantArray;

use self::session::Session;
use crate::client::{self, FabricArg};
use crate::exit::{Exit, Usage};
use crate::{Context, output, parse};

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
        let mut session = Session::new(&self, context, fabric.clone(), source.map_err(usage)?, size);
        if self.print {
            let prepared = session.read()?.into_iter().map(|reading| self.prepare(reading, &fabric));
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
