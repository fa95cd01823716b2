//! Reading the past of a ledger that has had a month of churn on 100,000 GPUs.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuledger_schema::{Seq, Time};
use itertools::Itertools;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::Options;
use crate::churn::SERVERS;
use crate::http::{Connection, TOKEN};
use crate::month::{self, Month, uuid};
use crate::servers::{Server, gpuledger, until};
use crate::table::{self, quantile};

const MONTHS: [(Month, &str); 3] = [
    (Month::Jobs, "replay of jobs, events a second"),
    (Month::Trickle, "replay of a trickle, events a second"),
    (Month::Churn, "replay of churn, events a second"),
];
const REPLAYS: usize = 5;
const SAMPLES: usize = 15;

pub(crate) async fn measure(options: &Options) -> Result<()> {
    let sizes = [("1 million", 1_000_000), ("10 million", 10_000_000)];
    let sizes = sizes.into_iter().filter(|(name, _)| options.wants(name)).collect_vec();
    let mut columns = Vec::new();
    for &(name, events) in &sizes {
        let (start, mut column) = (Time::now().minus_seconds(month::SECONDS + 3600), Vec::new());
        for (month, row) in MONTHS {
            let folder = TempDir::new()?;
            eprintln!("writing {name} events for: {row}");
            month.write(folder.path(), start, events)?;
            column.push((row, replay_rate(folder.path(), events).await?));
            if let Month::Churn = month {
                column.extend(figures(folder.path(), start, events).await?);
            }
        }
        columns.push(column);
    }
    let headings = ["Median (slowest)"].into_iter().chain(sizes.iter().map(|&(name, _)| name)).collect_vec();
    table::header("The past, by the number of events", &headings);
    for (row, (name, _)) in columns.first().into_iter().flatten().enumerate() {
        table::row([*name].into_iter().chain(columns.iter().map(|column| column[row].1.as_str())));
    }
    Ok(())
}

/// With no snapshot to compare yet, `verify` is a replay that checks every hash.
async fn replay_rate(folder: &Path, events: Seq) -> Result<String> {
    let mut times = Vec::new();
    for _ in 0..REPLAYS {
        let began = Instant::now();
        let verified = Command::new(gpuledger()?).args(["verify", "--data"]).arg(folder).output().await?;
        ensure!(verified.status.success(), "{}", String::from_utf8_lossy(&verified.stderr));
        times.push(began.elapsed());
    }
    summary(&times, |time| table::count(events as f64 / time.as_secs_f64()))
}

async fn figures(folder: &Path, start: Time, events: Seq) -> Result<Vec<(&'static str, String)>> {
    let mut rows = Vec::new();
    let (mut ledger, mut http, took) = start_on(folder).await?;
    rows.push(("start with nothing but the log", table::time(took)));
    let history = || {
        format!("/v1/events?limit=10000&uuid={}", uuid(fastrand::usize(..SERVERS), fastrand::usize(1..=8)))
    };
    rows.push((
        "the first history, which builds the index",
        table::time(read_all(&mut http, &history()).await?),
    ));

    let mut restarts = Vec::new();
    for _ in 0..3 {
        drop(ledger);
        until(async || File::open(folder).is_ok_and(|folder| folder.try_lock().is_ok())).await?;
        let took;
        (ledger, http, took) = start_on(folder).await?;
        restarts.push(took);
    }
    rows.push(("restart after kill -9", summary(&restarts, table::time)?));
    rows.push(("the first history after it", table::time(read_all(&mut http, &history()).await?)));

    let day = |most: i64| start.plus_seconds(fastrand::i64(0..most * 86_400));
    let reads: [(&str, &dyn Fn() -> String); 5] = [
        ("all of one GPU's history", &history),
        ("all of one server's history", &|| {
            format!("/v1/events?limit=10000&server=hgx-{}", fastrand::usize(..SERVERS))
        }),
        ("a view `at` a random seq", &|| {
            format!("/v1/fabrics/east/servers/hgx-7?at={}", fastrand::u64(20_000..events))
        }),
        ("usage of every tenant, a random 28 days", &|| {
            let from = day(2);
            format!("/v1/fabrics/east/usage?limit=10000&from={from}&to={}", from.plus_seconds(28 * 86_400))
        }),
        ("usage of one tenant by allocation, a random day", &|| {
            let from = day(29);
            let period = format!("from={from}&to={}", from.plus_seconds(86_400));
            format!("/v1/fabrics/east/usage?limit=10000&groupBy=allocation&tenant=tenant-7&{period}")
        }),
    ];
    for (name, path) in reads {
        let mut times = Vec::new();
        for _ in 0..SAMPLES {
            times.push(read_all(&mut http, &path()).await?);
        }
        rows.push((name, summary(&times, table::time)?));
    }
    rows.push(("peak memory", format!("{} MiB", ledger.memory("VmHWM")? >> 20)));
    Ok(rows)
}

async fn start_on(folder: &Path) -> Result<(Server, Connection, Duration)> {
    let began = Instant::now();
    let ledger = Server::start(|address| {
        let mut command = Command::new(gpuledger()?);
        command.args(["serve", "--log", "warn", "--listen", &address.to_string(), "--data"]).arg(folder);
        command.env("GPULEDGER_ADMIN_TOKEN", TOKEN);
        Ok(command)
    });
    let ledger = ledger.await?;
    // The port is open during the recovery, and this waits in its backlog.
    let mut http = Connection::open(ledger.address).await?;
    http.get("/readyz").await?;
    Ok((ledger, http, began.elapsed()))
}

/// How long the ledger takes for all pages of a list that is not empty, or for a single view.
async fn read_all(http: &mut Connection, path: &str) -> Result<Duration> {
    let (mut took, mut next, mut items) = (Duration::ZERO, Some(path.to_owned()), 0);
    while let Some(page) = next {
        let began = Instant::now();
        let body = http.get(&page).await?;
        took += began.elapsed();
        let page: Value = serde_json::from_slice(body)?;
        items += page["items"].as_array().map_or(1, Vec::len);
        next = page["next"].as_str().map(|cursor| format!("{path}&cursor={cursor}"));
    }
    ensure!(items > 0, "{path} gave nothing");
    Ok(took)
}

fn summary(times: &[Duration], show: impl Fn(Duration) -> String) -> Result<String> {
    let time = |fraction| quantile(times, fraction).map(&show).context("nothing was measured");
    Ok(format!("{} ({})", time(0.5)?, time(1.0)?))
}
