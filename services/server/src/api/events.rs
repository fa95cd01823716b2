//! `/v1/events`: the log in pages, or followed as server-sent events.

use std::io::Write;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderValue, Method};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use gpuledger_domain::{Need, permit};
use gpuledger_replay::History;
use gpuledger_schema::{Code, EventView, Order, Page, Query, Refusal, Seq};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::views::catch_up;
use crate::http::reply;
use crate::intake::to_json;
use crate::position::Position;
use crate::{Access, Call, Lane, Route};

const EVENT_STREAM: &str = "text/event-stream";
/// After this long, or at this size, a page ends early and its `next` goes on from there.
const PAGE_TIME: Duration = Duration::from_secs(2);
const PAGE_BYTES: usize = 16 << 20;
/// Events that a page reads between looks at its size. Each shows its command's reason, which is stored once,
/// so their stored size says little.
const PAGE_STEP: usize = 1000;
/// Events that a stream reads at once, which is all that a stalled reader holds.
const STREAM_EVENTS: usize = 256;
/// On a busy ledger a stream lets events gather this long, instead of waking a thread for each commit.
const PACE: Duration = Duration::from_millis(10);
/// A quiet stream sends a comment this often, so that proxies keep it and a dead peer is noticed.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub(super) fn routes() -> Vec<Route> {
    let route = Route::new(Method::GET, "/v1/events", Access::Read, events)
        .named("listEvents", "The log in order. With `Accept: text/event-stream`, follows it")
        .takes::<Query>(&["limit", "cursor", "minSeq", "after", "epoch", "order"])
        .takes::<Query>(&["fabric", "tenant", "server", "uuid", "guid", "from", "to"])
        .header::<String>("Last-Event-ID", "Go on after this position, given as `epoch:seq`.")
        .replies::<Page<EventView>>()
        .replies_as(EVENT_STREAM);
    vec![route]
}

async fn events(call: Call) -> Result<Response, Refusal> {
    let query: Query = call.query()?;
    permit(call.caller(), Need::Read(query.fabric.as_ref()))?;
    let limit = query.page_size()?;
    catch_up(&call.app, query.epoch, query.min_seq).await?;
    let is_stream = call.header("accept")?.is_some_and(|accept| accept.contains(EVENT_STREAM));
    let position = match query.order {
        Some(Order::Newest) if is_stream => {
            return Err(Code::InvalidQuery.because("order: a stream is oldest first"));
        }
        Some(Order::Newest) if query.cursor.is_none() => start(&call, &query).map(|_| None)?,
        _ => Some(start(&call, &query)?),
    };
    let (app, caller) = (call.app.clone(), call.caller().clone());
    let history = call.app.run(Lane::Page, move || app.past.history(&caller, &query, position)).await?;
    if is_stream { Ok(follow(call, history)) } else { page(call, history, limit).await }
}

/// The position after which the caller wants events.
fn start(call: &Call, query: &Query) -> Result<Seq, Refusal> {
    let parse = |name, text: &str| {
        text.parse().map_err(|error| Code::InvalidQuery.because(format!("{name}: {error}")))
    };
    let position: Position = match (call.header("last-event-id")?, &query.cursor, query.epoch, query.after) {
        (Some(id), ..) if !id.is_empty() => parse("Last-Event-ID", id)?,
        (_, Some(cursor), ..) => parse("cursor", cursor)?,
        (_, _, Some(epoch), Some(seq)) => Position { epoch, seq },
        (.., after) => return Ok(after.unwrap_or(0)),
    };
    call.app.ledger.peek(|state| position.check(state)).map(|()| position.seq)
}

async fn page(call: Call, mut history: History, limit: usize) -> Result<Response, Refusal> {
    let ledger = call.app.ledger.clone();
    let json = call.app.run(Lane::Page, move || {
        let (began, end) = (Instant::now(), ledger.seq());
        let (mut items, mut bytes) = (Vec::new(), 0);
        let ended = |history: &History| history.has_passed(end);
        while !ended(&history) && items.len() < limit && bytes < PAGE_BYTES && began.elapsed() < PAGE_TIME {
            for event in history.read(PAGE_STEP.min(limit - items.len()))? {
                let json = serde_json::value::to_raw_value(&event).expect("an event is plain data");
                bytes += json.get().len();
                items.push(json);
            }
        }
        let seq = history.position();
        let page = ledger.peek(|state| {
            let next =
                (!ended(&history)).then(|| Position { epoch: state.epochs().at(seq), seq }.to_string());
            // Not the latest position: whoever goes on from the last page's `seq` must miss nothing.
            let seq = end.max(seq.min(state.seq()));
            Page { items, next, seq, epoch: state.epoch(), reasons: None }
        });
        Ok::<_, Refusal>(to_json(&page))
    });
    reply::bounded(&call.app, reply::JSON, json.await?)
}

/// A cursor on the log that advances only as fast as its client reads, so nothing queues up.
fn follow(call: Call, history: History) -> Response {
    let commits = call.app.ledger.watch();
    let chunks = stream::unfold(Follower { call, history, commits, caught_up: None }, Follower::next);
    // A first chunk makes proxies and browsers pass the headers on at once.
    let chunks = stream::iter([Bytes::from_static(b"retry: 1000\n\n")]).chain(chunks).map(Ok::<_, !>);
    let mut response = reply::uncached(reply::content(EVENT_STREAM, Body::from_stream(chunks)));
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

struct Follower {
    call: Call,
    history: History,
    commits: watch::Receiver<Seq>,
    /// When a read last reached the end of the log.
    caught_up: Option<Instant>,
}

impl Follower {
    /// The next chunk of the stream, or None to end it.
    async fn next(self) -> Option<(Bytes, Self)> {
        let Self { call, mut history, mut commits, mut caught_up } = self;
        let (app, quiet_until) = (call.app.clone(), Instant::now() + KEEP_ALIVE);
        let chunk = loop {
            if let Some(at) = caught_up.take() {
                sleep_until(at + PACE).await;
            }
            let (end, mut text) = (*commits.borrow_and_update(), Vec::new());
            if history.position() < end && !history.is_over() {
                let read = move || (history.read(STREAM_EVENTS).map(|events| print(&events)), history);
                let printed;
                (printed, history) = app.run(Lane::Page, read).await;
                caught_up = (history.position() >= end).then(Instant::now);
                text = printed.inspect_err(|refusal| warn!(%refusal, "an event stream ends")).ok()?;
            }
            // Checked after the read, so that nothing written after a revocation is ever sent.
            if app.stopping.is_cancelled() || app.ledger.peek(|state| call.caller().check(state)).is_err() {
                return None;
            } else if !text.is_empty() {
                break reply::charged(&app, text).ok()?;
            } else if history.is_over() {
                return None;
            }
            let behind = history.position() < end;
            tokio::select! {
                biased;
                () = sleep_until(quiet_until) => break Bytes::from_static(b":\n\n"),
                () = std::future::ready(()), if behind => {}
                changed = app.stopping.run_until_cancelled(commits.changed()) => changed?.ok()?,
            }
        };
        Some((chunk, Self { call, history, commits, caught_up }))
    }
}

fn print(events: &[EventView]) -> Vec<u8> {
    let mut text = Vec::new();
    for event in events {
        // JSON escapes line breaks, so an event is always one line.
        write!(text, "id: {}\ndata: ", Position::of(event)).expect("a Vec takes any bytes");
        serde_json::to_writer(&mut text, event).expect("an event is plain data");
        text.extend_from_slice(b"\n\n");
    }
    text
}
