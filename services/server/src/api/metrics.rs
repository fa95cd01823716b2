//! `/metrics`, in Prometheus's text format. No label names a tenant or a server, so that the number of
//! series does not grow with the fleet.

use std::collections::BTreeMap;
use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use axum::http::Method;
use axum::response::Response;
use gpuledger_schema::*;
use strum::VariantArray;

use crate::http::reply;
use crate::nats::Part;
use crate::{Access, App, Call, Lane, Route};

const TEXT_FORMAT: &str = "text/plain; version=0.0.4; charset=utf-8";
/// The fabrics that get series, and the sources of each that do, the most silent first.
const FABRICS: usize = 200;
const SOURCES: usize = 50;

pub(super) fn routes() -> Vec<Route> {
    let route = Route::new(Method::GET, "/metrics", Access::Monitor, scrape);
    vec![route.named("metrics", "Figures for Prometheus").replies_as("text/plain")]
}

async fn scrape(call: Call) -> Result<Response, Refusal> {
    let app = call.app.clone();
    let text = app.run(Lane::Page, move || {
        let mut families = Families::default();
        node(&mut families, &call.app);
        bus(&mut families, &call.app);
        fabrics(&mut families, &call).map(|()| families.0.into_values().collect::<String>())
    });
    reply::bounded(&app, TEXT_FORMAT, text.await?.into())
}

fn node(out: &mut Families, app: &App) {
    let (ledger, metrics) = (&app.ledger, app.ledger.metrics());
    out.gauge("build_info", "Always 1.").add(&[("version", &env!("CARGO_PKG_VERSION"))], 1);
    out.gauge("ready", "Whether the writer takes commands.").set(u8::from(ledger.ready().is_ok()));
    out.gauge("leader", "Whether this node decides the commands.").set(u8::from(*ledger.leading().borrow()));
    out.gauge("seq", "The last event that this node has applied.").set(ledger.seq());
    out.gauge("replica_lag_events", "Events that the leader has and this node lacks.")
        .set(metrics.replica_lag);
    out.gauge("queued_bytes", "Commands that wait for the writer.").set(metrics.queued_bytes);
    out.gauge("disk_free_bytes", "Room on the disk of the data folder.").set(metrics.free_disk_bytes);
    out.gauge("http_connections", "Open HTTP connections.").set(app.connections.load(Relaxed));
    out.family("log_written_bytes_total", "counter", "Bytes added to the log.").set(metrics.log_bytes);

    for budget in [&app.bodies, &app.replies] {
        out.gauge("in_flight_bytes", "Large bodies in memory.").add(&[("of", &budget.of)], budget.used());
    }

    let mut commands = out.family("commands_total", "counter", "Commands by outcome.");
    for (outcome, count) in [
        ("applied", metrics.applied),
        ("unchanged", metrics.unchanged),
        ("refused", metrics.refused),
        ("replayed", metrics.replayed),
        ("unavailable", metrics.unavailable),
    ] {
        commands.add(&[("outcome", &outcome)], count);
    }

    let commits = &metrics.commit_seconds;
    let mut histogram =
        out.family("commit_seconds", "histogram", "The time to make one group of commands durable.");
    for (bound, count) in &commits.buckets {
        histogram.sample("_bucket", &[("le", bound)], count);
    }
    histogram.sample("_bucket", &[("le", &"+Inf")], commits.count);
    histogram.sample("_sum", &[], commits.sum);
    histogram.sample("_count", &[], commits.count);
}

fn bus(out: &mut Families, app: &App) {
    let Some(status) = &app.nats else { return };
    for &part in Part::VARIANTS {
        let mut up = out.gauge("nats_up", "Whether this part of the NATS transport is in service.");
        up.add(&[("part", &part)], u8::from(status.is_up(part)));
    }
    if *app.ledger.leading().borrow() {
        let lag = app.ledger.seq().saturating_sub(status.published.load(Relaxed));
        out.gauge("nats_lag_events", "Events that are stored but not known to be published.").set(lag);
        out.gauge("nats_queued_messages", "Messages that wait in the queue.")
            .set(status.queued.load(Relaxed));
    }
}

fn fabrics(out: &mut Families, call: &Call) -> Result<(), Refusal> {
    let (state, now) = (call.app.ledger.state(), call.app.ledger.now());
    let fabrics = state.fabrics(now, call.caller(), &Query { limit: Some(FABRICS), ..Query::default() })?;
    let mut truncated = fabrics.next.is_some();
    for view in fabrics.items {
        let reader = state.read(now, call.caller(), &view.name)?;
        let fabric: Label = ("fabric", &view.name);
        out.gauge("servers", "Servers in the inventory.").add(&[fabric], view.servers);
        out.gauge("tenants", "Tenants.").add(&[fabric], view.tenants);
        for (state, count) in [
            (UnitState::Held, view.held_gpus),
            (UnitState::Quarantined, view.quarantined_gpus),
            (UnitState::Unhealthy, view.unhealthy_gpus),
            (UnitState::Withheld, view.withheld_gpus),
            (UnitState::Free, view.free_gpus),
        ] {
            out.gauge("gpus", "GPUs by state.").add(&[fabric, ("state", &state)], count);
        }
        out.gauge("held_quarantined_gpus", "The held GPUs that are in quarantine.")
            .add(&[fabric], view.held_quarantined_gpus);

        let tenants = Page::all_as(Query::new(), |query| reader.tenants(query), |tenant| tenant.counters)?;
        for &counter in Counter::ALL {
            let sum: u64 = tenants.iter().map(|counters| counters[counter]).sum();
            out.gauge("held", "Each counter, summed over the tenants.")
                .add(&[fabric, ("counter", &counter)], sum);
        }

        let open = Query { state: Some(FindingState::Open.to_string()), ..Query::new() };
        let open = Page::all_as(open, |query| reader.findings(query), |finding| finding.kind)?;
        for kind in FindingKind::VARIANTS {
            let count = open.iter().filter(|&open| open == kind).count();
            out.gauge("findings", "Open findings by kind.").add(&[fabric, ("kind", kind)], count);
        }

        let mut sources = Page::all(Query::new(), |query| reader.sources(query))?;
        sources.sort_by_key(|source| (!source.stale, !source.live, source.observed_at));
        truncated |= sources.len() > SOURCES;
        for source in sources.iter().take(SOURCES) {
            let labels = [fabric, ("source", &source.name)];
            let age = now.micros_since(source.observed_at) as f64 / Time::SECOND as f64;
            out.gauge("source_age_seconds", "The time since a source's latest listing began.")
                .add(&labels, age);
            out.gauge("source_stale", "Whether a live source is overdue.")
                .add(&labels, u8::from(source.stale));
        }
    }
    out.gauge("metrics_truncated", "Whether some fabrics or sources have no series.")
        .set(u8::from(truncated));
    Ok(())
}

type Label<'a> = (&'static str, &'a dyn Display);

/// The text of each family of series, whose lines have to stay together.
#[derive(Default)]
struct Families(BTreeMap<&'static str, String>);

struct Family<'a> {
    name: &'static str,
    text: &'a mut String,
}

impl Families {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let heading = || format!("# HELP gpuledger_{name} {help}\n# TYPE gpuledger_{name} {kind}\n");
        Family { name, text: self.0.entry(name).or_insert_with(heading) }
    }

    fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }
}

impl Family<'_> {
    fn set(&mut self, value: impl Display) {
        self.add(&[], value);
    }

    fn add(&mut self, labels: &[Label], value: impl Display) {
        self.sample("", labels, value);
    }

    fn sample(&mut self, suffix: &str, labels: &[Label], value: impl Display) {
        // No name has a control character, so JSON's escapes are those of this format too.
        let pair = |(key, value): &Label| format!("{key}={}", serde_json::Value::from(value.to_string()));
        let pairs: Vec<_> = labels.iter().map(pair).collect();
        let labels = if pairs.is_empty() { String::new() } else { format!("{{{}}}", pairs.join(",")) };
        writeln!(self.text, "gpuledger_{}{suffix}{labels} {value}", self.name)
            .expect("a String takes any text");
    }
}
