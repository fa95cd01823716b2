//! Times every kind of request once on each fleet, and how long a small command has to wait meanwhile.

mod fleet;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, StreamExt};
use itertools::Itertools;
use serde_json::{Value, json};
use tokio::process::Command;

use self::fleet::{FLEETS, Fleet};
use crate::Options;
use crate::churn::{check_applied, wait_for_events};
use crate::http::{Connection, TOKEN};
use crate::servers::{Server, gpuledger};
use crate::table::{self, quantile};

const SAMPLES: usize = 5;
/// A step that has used this up is not repeated, unless later steps build on its samples.
const PATIENCE: Duration = Duration::from_secs(1);
/// Fields of replies that later steps need.
const REMEMBERED: [(&str, &str); 3] =
    [("$SESSION", "/data/token"), ("$REFRESH", "/refresh_token"), ("$OPERATION", "/data/operationId")];
/// A wait is only worth printing from here on.
const NOTABLE_WAIT: Duration = Duration::from_millis(10);

pub(crate) async fn measure(options: &Options) -> Result<()> {
    let lines = include_str!("steps.txt").lines().filter(|line| !line.starts_with('#'));
    let steps = lines.filter_map(|line| line.split_once(" | ")).collect_vec();
    let fleets = FLEETS.into_iter().filter(|fleet| options.wants(fleet.name)).collect_vec();
    let mut columns = Vec::new();
    for &fleet in &fleets {
        eprintln!("stocking {}", fleet.name);
        let (ledger, folder) = (Server::ledger(None).await?, tempfile::tempdir()?);
        let mut http = Connection::open(ledger.address).await?;
        fleet.stock(&mut http).await?;
        fleet.write_files(folder.path())?;
        let (nats, folder) = (Server::nats(&[]).await?, folder.path());
        let mut bench =
            Bench { fleet, ledger, nats, folder, http, allocations: Vec::new(), fields: BTreeMap::new() };
        let (mut column, mut peak) = (Vec::new(), 0);
        for (name, step) in &steps {
            let cell = bench.time(step).await.unwrap_or_else(|error| format!("failed: {error:.120}"));
            peak = peak.max(bench.ledger.memory("VmHWM")?);
            eprintln!("{name}: {cell}, {} MiB so far", peak >> 20);
            column.push(cell);
        }
        column.push(format!("{} MiB", peak >> 20));
        columns.push(column);
    }
    let headings =
        ["Median (longest wait of another command)"].into_iter().chain(fleets.iter().map(|fleet| fleet.name));
    table::header("Breadth", &headings.collect_vec());
    for (row, name) in steps.iter().map(|&(name, _)| name).chain(["peak memory"]).enumerate() {
        table::row([name].into_iter().chain(columns.iter().map(|column| column[row].as_str())));
    }
    Ok(())
}

struct Bench<'a> {
    fleet: Fleet,
    ledger: Server,
    /// Out of use until the ledger is restarted.
    nats: Server,
    folder: &'a Path,
    http: Connection,
    /// The first that were granted, one for each sample.
    allocations: Vec<String>,
    /// The latest value of each of `REMEMBERED`.
    fields: BTreeMap<&'static str, String>,
}

impl Bench<'_> {
    async fn time(&mut self, step: &str) -> Result<String> {
        if step == "restart" {
            return self.restart().await.map(table::time);
        }
        let (mut times, mut waits) = (Vec::new(), Vec::new());
        // New ones, since the last step may have left the old ones idle for too long.
        self.http = Connection::open(self.ledger.address).await?;
        let mut probe = Connection::open(self.ledger.address).await?;
        let started = Instant::now();
        let patience = |sample| if sample < 2 { 5 * PATIENCE } else { PATIENCE };
        for sample in
            (0..SAMPLES).take_while(|&sample| step.starts_with('{') || started.elapsed() < patience(sample))
        {
            let step = self.fill_in(step, sample).await?;
            let (done, mut longest) = (std::cell::Cell::new(false), Duration::ZERO);
            let watch = async {
                loop {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    if done.get() {
                        return anyhow::Ok(());
                    }
                    let sent = Instant::now();
                    probe.command(&json!({"type": "updateFabric", "fabric": "east"})).await?;
                    longest = longest.max(sent.elapsed());
                }
            };
            let (time, watched) = tokio::join!(self.run(&step).inspect(|_| done.set(true)), watch);
            times.push(watched.and(time)?);
            waits.push(longest);
        }
        let wait = quantile(&waits, 1.0)
            .filter(|&wait| wait >= NOTABLE_WAIT)
            .map(|wait| format!(" ({})", table::time(wait)));
        Ok(table::time(quantile(&times, 0.5).unwrap_or_default()) + &wait.unwrap_or_default())
    }

    /// How long until the ledger is ready again, now with NATS.
    async fn restart(&mut self) -> Result<Duration> {
        let started = Instant::now();
        self.ledger.restart(&["--nats", &self.nats.address.to_string()]).await?;
        let time = started.elapsed();
        wait_for_events(&self.ledger, &self.nats).await.map(|()| time)
    }

    async fn first_id(&mut self, list: &str) -> Result<String> {
        let page: Value = serde_json::from_slice(self.http.get(&format!("/v1/fabrics/east/{list}")).await?)?;
        Ok(page["items"][0]["id"].as_str().with_context(|| format!("{list} is empty"))?.into())
    }

    async fn fill_in(&mut self, step: &str, sample: usize) -> Result<String> {
        let mut step = step.replace(" F", " /v1/fabrics/east").replace("$N", &sample.to_string());
        for (name, list) in
            [("$FINDING", "findings?state=open&tenant=ghost"), ("$CURRENT", "allocations?tenant=cli")]
        {
            if step.contains(name) {
                step = step.replace(name, &self.first_id(&format!("{list}-{sample}")).await?);
            }
        }
        if step.contains("$EARLIER") {
            let present: Value = serde_json::from_slice(self.http.get("/v1/fabrics/east/sources").await?)?;
            step = step.replace(
                "$EARLIER",
                &(present["seq"].as_u64().context("no seq")? - 10 - sample as u64).to_string(),
            );
        }
        let names = [
            ("$HELD", self.fleet.server(sample + 1)),
            ("$FREE", self.fleet.free_server(sample)),
            ("$SPARE", self.fleet.free_server(SAMPLES + sample)),
            ("$LAST", self.fleet.free_server(2 * SAMPLES + sample)),
            ("$UNUSED", self.fleet.free_server(3 * SAMPLES + sample)),
            ("$ALLOCATION", self.allocations.get(sample).cloned().unwrap_or_default()),
            ("$URL", format!("http://{}", self.ledger.address)),
            ("$TOKEN", TOKEN.into()),
            ("$SOURCE", ["fm", "agent", "dcgm", "ufm", "slurm"][sample].into()),
        ];
        Ok(names
            .into_iter()
            .chain(self.fields.clone())
            .fold(step, |step, (name, value)| step.replace(name, &value)))
    }

    /// How long the step took or, for a batch, each repetition in it.
    async fn run(&mut self, step: &str) -> Result<Duration> {
        let (verb, rest) =
            if step.starts_with('{') { ("", step) } else { step.split_once(' ').context("a bad step")? };
        match verb {
            "gpuledger" => return self.run_cli(rest).await,
            "commands" | "queue" => return self.run_nats(verb, rest).await,
            "FOLLOW" => {
                let (stream, sent) = (Connection::open(self.ledger.address).await?, Instant::now());
                return stream.first_event(rest).await.map(|()| sent.elapsed());
            }
            _ => {}
        }
        let repeats = verb.strip_prefix('x').map(str::parse::<u32>).transpose()?;
        let (method, path, body) = if verb.is_empty() || repeats.is_some() {
            let mut commands: Vec<Value> =
                serde_json::Deserializer::from_str(rest).into_iter().try_collect()?;
            commands
                .iter_mut()
                .filter(|command| command["fabric"].is_null())
                .for_each(|command| command["fabric"] = json!("east"));
            let batch = (0..repeats.unwrap_or(1)).flat_map(|_| &commands).collect_vec();
            ("POST", "/v1/commands", serde_json::to_vec(&batch)?)
        } else {
            let (path, body) = rest.split_once(' ').unwrap_or((rest, ""));
            (
                verb,
                path,
                body.strip_prefix('@').map_or(Ok(body.into()), |file| fs::read(self.folder.join(file)))?,
            )
        };
        let (method, token, headers) = match method {
            "ASYNC" => ("POST", TOKEN, "prefer: respond-async\r\n"),
            "SESSION" => ("POST", self.fields.get("$SESSION").context("nobody has logged in")?.as_str(), ""),
            _ => (method, TOKEN, ""),
        };
        let sent = Instant::now();
        let reply = self.http.request_with(method, path, token, headers, &body).await?;
        let time = sent.elapsed() / repeats.unwrap_or(1);
        if path == "/v1/commands" {
            let reply: Value = serde_json::from_slice(reply)?;
            let refused =
                reply.as_array().into_iter().flatten().find(|answer| answer["outcome"] == "refused");
            ensure!(
                refused.is_none(),
                "{}",
                refused.map(|problem| &problem["detail"]).into_iter().format("")
            );
            self.allocations.extend(reply[0]["allocation"].as_str().map(str::to_owned));
        } else if method == "POST" {
            let reply: Value = serde_json::from_slice(reply)?;
            self.fields.extend(
                REMEMBERED
                    .into_iter()
                    .filter_map(|(name, at)| Some((name, reply.pointer(at)?.as_str()?.into()))),
            );
        }
        Ok(time)
    }

    async fn run_nats(&self, path: &str, command: &str) -> Result<Duration> {
        let client = async_nats::connect(self.nats.address.to_string()).await?;
        let mut replies =
            client.subscribe(if path == "queue" { "gpuledger.results.east" } else { "reply" }).await?;
        client.flush().await?;
        let (subject, sent) = (format!("gpuledger.{path}.east"), Instant::now());
        match path {
            "queue" => client.publish(subject, command.to_owned().into()).await?,
            _ => client.publish_with_reply(subject, "reply", command.to_owned().into()).await?,
        }
        let reply = replies.next().await.context("NATS has gone")?;
        let time = sent.elapsed();
        check_applied(&reply.payload, 1).map(|_| time)
    }

    async fn run_cli(&self, line: &str) -> Result<Duration> {
        let (arguments, output) = match line.split_once(" > ") {
            Some((arguments, file)) => (arguments, fs::File::create(self.folder.join(file))?.into()),
            None => (line, Stdio::null()),
        };
        let mut command = Command::new(gpuledger()?);
        command.args(arguments.replace('@', "").split(' ')).current_dir(self.folder);
        command.env("GPULEDGER_URL", format!("http://{}", self.ledger.address));
        command.env("GPULEDGER_TOKEN", TOKEN).env("GPULEDGER_SOURCE_TOKEN", TOKEN);
        let started = Instant::now();
        let child = command.env("GPULEDGER_FABRIC", "east").stdout(output).stderr(Stdio::piped()).spawn()?;
        let output = child.wait_with_output().await?;
        ensure!(
            matches!(output.status.code(), Some(0 | 3)),
            "{}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(started.elapsed())
    }
}
