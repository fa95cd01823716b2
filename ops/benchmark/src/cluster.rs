//! Three nodes on three NATS servers, all on this machine, beside a single node.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use itertools::Itertools;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::Options;
use crate::churn::{self, BATCH, BATCH_CLIENTS};
use crate::http::Connection;
use crate::load::{self, Run};
use crate::servers::{Server, free_address, gpuledger, until};
use crate::table::{self, quantile};

const SET_UPS: [&str; 3] = ["one node", "three nodes, to the leader", "three nodes, to a follower"];
const FAULTS: [(&str, Signal); 3] =
    [("kill -9", Signal::KILL), ("a pause", Signal::STOP), ("SIGTERM", Signal::TERM)];

pub(crate) async fn measure(options: &Options) -> Result<()> {
    let (mut runs, mut gaps) = (SET_UPS.map(|_| Vec::new()), FAULTS.map(|_| Vec::new()));
    for round in 0..options.rounds.max(FAULTS.len()) {
        let single = Server::ledger(None).await?;
        churn::stock(&single).await?;
        runs[0].push(batches(&single, options).await?);
        drop(single);

        let cluster = Cluster::start().await?;
        let [leader, follower] = cluster.roles().await?;
        churn::stock(leader).await?;
        churn::wait_for_events(leader, &cluster.nats[0]).await?;
        let mut clients = churn::http_clients(leader, BATCH_CLIENTS, BATCH).await?;
        for (node, runs) in [leader, follower].into_iter().zip(&mut runs[1..]) {
            for (_, connection) in &mut clients {
                *connection = Connection::open(node.address).await?;
            }
            let run;
            (run, clients) = load::run(clients, options.duration()).await?;
            runs.push(churn::published(run, leader, &cluster.nats[0]).await?);
        }
        let fault = round % FAULTS.len();
        gaps[fault].push(failover(leader, follower, FAULTS[fault].1).await?);
        eprintln!(
            "round {}: {}",
            round + 1,
            runs.iter().map(|runs| table::count(runs[round].per_second)).format(", ")
        );
    }

    let median = |runs: &[Run], rate: fn(&Run) -> Option<f64>| {
        quantile(&runs.iter().filter_map(rate).collect_vec(), 0.5)
    };
    let rates = runs.each_ref().map(|runs| median(runs, |run| Some(run.per_second)).unwrap_or(0.0));
    table::header(
        "A cluster",
        &["Batches", "Commands a second", "Against one node", "With every event published"],
    );
    for ((name, rate), runs) in SET_UPS.into_iter().zip(rates).zip(&runs) {
        let published = median(runs, |run| run.published_per_second)
            .map(|rate| format!("{} ({:.2}x)", table::count(rate), rate / rates[0]));
        table::row([
            name.into(),
            table::count(rate),
            format!("{:.2}x", rate / rates[0]),
            published.unwrap_or_default(),
        ]);
    }
    table::header("Failover", &["The leader gets", "Until a command is answered"]);
    for ((name, _), gaps) in FAULTS.iter().zip(&gaps) {
        table::row([name.to_string(), quantile(gaps, 1.0).map_or_default(table::time)]);
    }
    Ok(())
}

async fn batches(ledger: &Server, options: &Options) -> Result<Run> {
    let clients = churn::http_clients(ledger, BATCH_CLIENTS, BATCH).await?;
    Ok(load::run(clients, options.duration()).await?.0)
}

/// From the signal until a follower has answered a command that was sent after it.
async fn failover(leader: &Server, follower: &Server, signal: Signal) -> Result<Duration> {
    let mut http = Connection::open(follower.address).await?;
    // A leader that is asked to stop still answers for a moment, which does not count.
    let led_by = async |http: &mut Connection| anyhow::Ok(status(http).await?["leader"].take());
    let (former, began) = (led_by(&mut http).await?, Instant::now());
    leader.signal(signal)?;
    let command = json!({"type": "createTenant", "fabric": "east", "tenant": "after", "id": "after"});
    until(async || {
        http.command(&command).await.is_ok()
            && led_by(&mut http).await.is_ok_and(|new| new.is_string() && new != former)
    })
    .await?;
    Ok(began.elapsed())
}

async fn status(http: &mut Connection) -> Result<Value> {
    Ok(serde_json::from_slice(http.get("/v1/cluster").await?)?)
}

struct Cluster {
    nodes: Vec<Server>,
    nats: Vec<Server>,
}

impl Cluster {
    async fn start() -> Result<Self> {
        let listeners = [free_address()?, free_address()?, free_address()?].map(|at| format!("nats://{at}"));
        let (mut nats, routes) = (Vec::new(), listeners.join(","));
        for (index, own) in listeners.iter().enumerate() {
            let name = format!("n{index}");
            nats.push(
                Server::nats(&[
                    "-n",
                    &name,
                    "--cluster_name",
                    "bench",
                    "--cluster",
                    own,
                    "--routes",
                    &routes,
                ])
                .await?,
            );
        }
        let (urls, mut init) =
            (nats.iter().map(|server| server.address).join(","), Command::new(gpuledger()?));
        init.args(["cluster", "init", "--nats", &urls]);
        // It fails until the servers have found each other.
        until(async || init.output().await.is_ok_and(|output| output.status.success())).await?;
        let arguments = ["a", "b", "c"].map(|name| ["--nats", &urls, "--cluster", "--node", name]);
        let nodes =
            futures_util::future::try_join_all(arguments.iter().map(|it| Server::ledger_with(it))).await?;
        Ok(Self { nodes, nats })
    }

    /// The leader, and one of the others.
    async fn roles(&self) -> Result<[&Server; 2]> {
        for (node, next) in self.nodes.iter().circular_tuple_windows() {
            let status = status(&mut Connection::open(node.address).await?).await?;
            if status["leader"] == status["node"] {
                return Ok([node, next]);
            }
        }
        bail!("no node leads")
    }
}
