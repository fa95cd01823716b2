//! The churn workload: 12,500 servers of 8 GPUs and 1,000 tenants with quotas. Each command assigns or
//! releases 4 ports of a random server under a fresh random id, and is synced before its reply.

use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use itertools::Itertools;
use serde_json::{Value, json};

use crate::http::Connection;
use crate::load::{self, Client, Run};
use crate::servers::{Server, until};
use crate::table::{self, quantile};
use crate::{Options, peers};

pub(crate) const SERVERS: usize = 12_500;
const TENANTS: usize = 1000;
pub(crate) const BATCH: usize = 500;
/// Enough clients to keep any contestant busy with batches.
pub(crate) const BATCH_CLIENTS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Via {
    Http,
    /// HTTP, while one more client reads.
    HttpWithReads,
    NatsRequest,
    NatsQueue,
    Redis,
    Postgres,
}

/// A name, an interface, how many clients, and how many commands each sends at once.
type Contest = (&'static str, Via, usize, usize);

const CONTESTS: &[Contest] = &[
    ("single: Redis", Via::Redis, 64, 1),
    ("single: HTTP", Via::Http, 64, 1),
    ("single: NATS request", Via::NatsRequest, 64, 1),
    ("single: NATS queue", Via::NatsQueue, 64, 1),
    ("single: PostgreSQL", Via::Postgres, 64, 1),
    ("single: PostgreSQL, fewer clients", Via::Postgres, 16, 1),
    ("batches: Redis", Via::Redis, BATCH_CLIENTS, BATCH),
    ("batches: HTTP", Via::Http, BATCH_CLIENTS, BATCH),
    ("batches: NATS request", Via::NatsRequest, BATCH_CLIENTS, BATCH),
    ("one client: Redis", Via::Redis, 1, 1),
    ("one client: HTTP", Via::Http, 1, 1),
    ("reads beside single commands", Via::HttpWithReads, 64, 1),
    ("reads beside batches", Via::HttpWithReads, BATCH_CLIENTS, BATCH),
];

pub(crate) async fn compare(options: &Options) -> Result<()> {
    let contests = CONTESTS.iter().filter(|(name, ..)| options.wants(name)).collect_vec();
    let mut runs = contests.iter().map(|_| Vec::new()).collect_vec();
    for round in 1..=options.rounds {
        for (&&(name, via, clients, batch), runs) in contests.iter().zip(&mut runs) {
            let run = measure(via, clients, batch, options.duration()).await.context(name)?;
            eprintln!("round {round}, {name}: {}", table::count(run.per_second));
            runs.push(run);
        }
    }

    let rates = |runs: &[Run]| runs.iter().map(|run| run.per_second).collect_vec();
    let columns = [
        "Workload",
        "Clients",
        "Commands a second",
        "Range",
        "Against Redis",
        "Median latency",
        "p99",
        "With every event published",
    ];
    table::header("Churn", &columns);
    for (&&(name, via, clients, batch), own) in contests.iter().zip(&runs) {
        let [low, median, high] =
            [0.0, 0.5, 1.0].map(|fraction| quantile(&rates(own), fraction).unwrap_or(0.0));
        let redis = contests
            .iter()
            .position(|contest| (contest.1, contest.2, contest.3) == (Via::Redis, clients, batch));
        let redis = redis.and_then(|redis| quantile(&rates(&runs[redis]), 0.5)).filter(|_| via != Via::Redis);
        let latency = |fraction| {
            let of_each_run = own.iter().filter_map(|run| quantile(&run.latencies, fraction)).collect_vec();
            quantile(&of_each_run, 0.5).map_or_default(table::time)
        };
        let (range, ratio) = (
            [low, high].map(table::count).join(" to "),
            redis.map(|redis| format!("{:.2}x", median / redis)),
        );
        table::row([
            name.into(),
            clients.to_string(),
            table::count(median),
            range,
            ratio.unwrap_or_default(),
            latency(0.5),
            latency(0.99),
            quantile(&own.iter().filter_map(|run| run.published_per_second).collect_vec(), 0.5)
                .map(|rate| {
                    table::count(rate) + &redis.map_or_default(|redis| format!(" ({:.2}x)", rate / redis))
                })
                .unwrap_or_default(),
        ]);
    }
    let best = |wanted: Via, batch: usize| {
        let own = contests.iter().zip(&runs).filter(|(contest, _)| (contest.1, contest.3) == (wanted, batch));
        own.filter_map(|(_, runs)| quantile(&rates(runs), 0.5)).reduce(f64::max)
    };
    if let Some((http, postgres)) = best(Via::Http, 1).zip(best(Via::Postgres, 1)) {
        println!("\nSingle commands over HTTP reach {:.1}x PostgreSQL's best.", http / postgres);
    }
    Ok(())
}

async fn measure(via: Via, clients: usize, batch: usize, duration: Duration) -> Result<Run> {
    let nats = match via {
        Via::Redis => return peers::redis(clients, batch, duration).await,
        Via::Postgres => return peers::postgres(clients, duration).await,
        Via::NatsRequest | Via::NatsQueue => Some(Server::nats(&[]).await?),
        Via::Http | Via::HttpWithReads => None,
    };
    let ledger = Server::ledger(nats.as_ref()).await?;
    stock(&ledger).await?;
    if let Some(nats) = &nats {
        wait_for_events(&ledger, nats).await?;
        let client = async_nats::connect(nats.address.to_string()).await?;
        let run = if via == Via::NatsQueue {
            queue(&client, clients, duration).await?
        } else {
            let clients = Churn::for_each(clients, batch).map(|churn| (churn, client.clone())).collect();
            load::run(clients, duration).await?.0
        };
        return published(run, &ledger, nats).await;
    }
    let writes = load::run(http_clients(&ledger, clients, batch).await?, duration);
    if via == Via::Http {
        return Ok(writes.await?.0);
    }
    let reads = load::run(vec![Reads(Connection::open(ledger.address).await?)], duration);
    let ((writes, _), (reads, _)) = tokio::try_join!(writes, reads)?;
    Ok(Run { latencies: reads.latencies, ..writes })
}

/// Waits for the stream of events, which falls behind while commands take all of the machine.
pub(crate) async fn published(run: Run, ledger: &Server, nats: &Server) -> Result<Run> {
    let ended = Instant::now();
    wait_for_events(ledger, nats).await?;
    let share = run.seconds / (run.seconds + ended.elapsed().as_secs_f64());
    Ok(Run { published_per_second: Some(run.per_second * share), ..run })
}

pub(crate) async fn wait_for_events(ledger: &Server, nats: &Server) -> Result<()> {
    let fabrics: Value =
        serde_json::from_slice(Connection::open(ledger.address).await?.get("/v1/fabrics").await?)?;
    let jetstream = async_nats::jetstream::new(async_nats::connect(nats.address.to_string()).await?);
    let events = jetstream.get_stream_no_info("GPULEDGER_EVENTS").await?;
    until(async || {
        events.get_info().await.is_ok_and(|info| Some(info.state.last_sequence) >= fabrics["seq"].as_u64())
    })
    .await
}

pub(crate) async fn memory() -> Result<()> {
    let ledger = Server::ledger(None).await?;
    stock(&ledger).await?;
    let mut clients = http_clients(&ledger, BATCH_CLIENTS, BATCH).await?;
    table::header(
        "Memory and disk at 100,000 GPUs",
        &["Commands", "Commands a second", "Resident", "Peak", "Disk"],
    );
    let mut commands = 0;
    for goal in [1, 5, 10, 15, 20].map(|millions| millions * 1_000_000) {
        let mut rates = Vec::new();
        while commands < goal {
            let run;
            (run, clients) = load::run(clients, Duration::from_millis(500)).await?;
            commands += run.latencies.len() * BATCH;
            rates.push(run.per_second);
        }
        let sizes = [ledger.memory("VmRSS")?, ledger.memory("VmHWM")?, ledger.disk()];
        let counts = [commands as f64, rates.iter().sum::<f64>() / rates.len() as f64].map(table::count);
        table::row(counts.into_iter().chain(sizes.map(|bytes| format!("{} MiB", bytes >> 20))));
    }
    Ok(())
}

/// Creates the workload's fabric, tenants and servers.
pub(crate) async fn stock(ledger: &Server) -> Result<()> {
    let servers =
        (0..SERVERS).map(|server| json!({"name": format!("hgx-{server}"), "gpus": 8})).collect_vec();
    let tenant = |tenant| json!({"type": "createTenant", "fabric": "east", "tenant": format!("tenant-{tenant}"), "maxGpusAllowed": 1000});
    let fabric = json!({"type": "createFabric", "fabric": "east", "planes": ["compute", "infiniband"]});
    let inventory = json!({"type": "sync", "fabric": "east", "source": "cmdb", "servers": servers});
    let commands: Value = [fabric, inventory].into_iter().chain((0..TENANTS).map(tenant)).collect();
    Connection::open(ledger.address).await?.command(&commands).await.map(drop)
}

pub(crate) async fn http_clients(
    ledger: &Server,
    clients: usize,
    batch: usize,
) -> Result<Vec<(Churn, Connection)>> {
    let mut connections = Vec::new();
    for churn in Churn::for_each(clients, batch) {
        connections.push((churn, Connection::open(ledger.address).await?));
    }
    Ok(connections)
}

/// One client's commands. It has servers of its own, so it knows which to assign and which to release.
pub(crate) struct Churn {
    /// The end of each server's commands, and whether its ports are held.
    servers: Vec<(String, bool)>,
    batch: usize,
    body: Vec<u8>,
}

impl Churn {
    fn for_each(clients: usize, batch: usize) -> impl Iterator<Item = Self> {
        (0..clients).map(move |client| {
            let fields = |server| {
                format!(
                    r#"","tenant":"tenant-{}","servers":["hgx-{server}"],"gpuIds":[1,2,3,4]}}"#,
                    server % TENANTS
                )
            };
            let servers = (client..SERVERS).step_by(clients).map(|server| (fields(server), false));
            Self { servers: servers.collect(), batch, body: Vec::new() }
        })
    }

    fn next_body(&mut self) -> Result<&[u8]> {
        self.body.clear();
        for index in 0..self.batch {
            if self.batch > 1 {
                self.body.push(if index == 0 { b'[' } else { b',' });
            }
            let server = fastrand::usize(..self.servers.len());
            let (fields, held) = &mut self.servers[server];
            *held = !*held;
            let kind = if *held { "assign" } else { "release" };
            write!(
                self.body,
                r#"{{"type":"{kind}","fabric":"east","id":"{:032x}{fields}"#,
                fastrand::u128(..)
            )?;
        }
        self.body.extend((self.batch > 1).then_some(b']'));
        Ok(&self.body)
    }
}

/// Only a command that changed the ledger counts.
pub(crate) fn check_applied(reply: &[u8], commands: usize) -> Result<usize> {
    let applied = memchr::memmem::find_iter(reply, br#""outcome":"applied""#).count();
    ensure!(applied == commands, "not all was applied: {:.500}", String::from_utf8_lossy(reply));
    Ok(applied)
}

impl Client for (Churn, Connection) {
    async fn exchange(&mut self) -> Result<usize> {
        let (churn, connection) = self;
        check_applied(connection.request("POST", "/v1/commands", churn.next_body()?).await?, churn.batch)
    }
}

impl Client for (Churn, async_nats::Client) {
    async fn exchange(&mut self) -> Result<usize> {
        let (churn, client) = self;
        let reply = client.request("gpuledger.commands.east", churn.next_body()?.to_vec().into()).await?;
        check_applied(&reply.payload, churn.batch)
    }
}

/// Publishes and forgets, keeping a window of commands ahead of their results.
async fn queue(client: &async_nats::Client, window: usize, duration: Duration) -> Result<Run> {
    struct Queue(Churn, async_nats::Client, async_nats::Subscriber);

    impl Queue {
        async fn publish(&mut self) -> Result<()> {
            Ok(self.1.publish("gpuledger.queue.east", self.0.next_body()?.to_vec().into()).await?)
        }
    }

    impl Client for Queue {
        async fn exchange(&mut self) -> Result<usize> {
            self.publish().await?;
            check_applied(&self.2.next().await.context("NATS has gone")?.payload, 1)
        }
    }

    let churn = Churn::for_each(1, 1).next().context("there is one client")?;
    let mut queue = Queue(churn, client.clone(), client.subscribe("gpuledger.results.east").await?);
    for _ in 1..window {
        queue.publish().await?;
    }
    Ok(Run { latencies: Vec::new(), ..load::run(vec![queue], duration).await?.0 })
}

/// Reads a random tenant, or a random server's ports or devices.
struct Reads(Connection);

impl Client for Reads {
    async fn exchange(&mut self) -> Result<usize> {
        let server = fastrand::usize(..SERVERS);
        let path = match fastrand::u8(..3) {
            0 => format!("/v1/fabrics/east/tenants/tenant-{}", server % TENANTS),
            1 => format!("/v1/fabrics/east/ports?server=hgx-{server}"),
            _ => format!("/v1/fabrics/east/devices?server=hgx-{server}"),
        };
        self.0.get(&path).await.map(|_| 1)
    }
}
