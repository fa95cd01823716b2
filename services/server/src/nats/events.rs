//! `gpuledger.events.<fabric>.<type>`: every event, in order and with no gap.
//!
//! The publisher is a cursor on the log. Each message expects the stream to end with the one before it, so
//! nothing lands behind a message that was lost.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::header::{HeaderMap, HeaderName, NATS_EXPECTED_LAST_SEQUENCE};
use async_nats::jetstream::stream::{Config, RawMessageErrorKind, Stream};
use bytes::Bytes;
use gpuledger_domain::State;

use gpuledger_schema::{EventView, LedgerId, Seq};
use itertools::Itertools;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{Bus, Fault};
use crate::Lane;
use crate::intake::to_json;
use crate::position::Position;

const STREAM: &str = "GPULEDGER_EVENTS";
const LEDGER_HEADER: HeaderName = HeaderName::from_static("Gpuledger-Ledger");
const POSITION_HEADER: HeaderName = HeaderName::from_static("Gpuledger-Position");
/// Events that are sent before an acknowledgement is awaited.
const WINDOW: usize = 1000;
/// Between windows, during a flood of commands.
const FLOOD_PAUSE: Duration = Duration::from_millis(200);
/// How often an idle publisher makes sure that the stream is still what it was.
const IDLE_CHECK: Duration = Duration::from_secs(2);

/// Fails if the stream is another ledger's.
pub(super) async fn stream(bus: &Bus) -> Result<Stream, Fault> {
    let config =
        Config { name: STREAM.into(), subjects: vec!["gpuledger.events.>".into()], ..Config::default() };
    let stream = bus.stream(config).await?;
    let held = &stream.cached_info().state;
    if held.messages > 0 {
        surviving(bus, &stream, held.last_sequence).await?;
    }
    Ok(stream)
}

pub(super) async fn publish(bus: &Bus, stream: &Stream) -> Result<!, Fault> {
    let (ledger, published) = (&bus.app.ledger, &bus.status().published);
    let (after, mut last) = resume_after(bus, stream).await?;
    info!(after, "publishing events");
    let (id, mut cursor) = (ledger.peek(State::ledger), ledger.events(after));
    loop {
        published.store(cursor.position(), Relaxed);
        while timeout(IDLE_CHECK, ledger.wait_for(cursor.position() + 1)).await.is_err() {
            if stream.get_info().await?.state.last_sequence != last {
                return Err(format!("the stream {STREAM} changed under its publisher").into());
            }
        }
        // An event costs NATS more than its command costs the ledger, and can wait in the log, where a caller cannot.
        if ledger.seq() - cursor.position() > WINDOW as Seq && ledger.is_flooded() {
            sleep(FLOOD_PAUSE).await;
        }
        let read = move || {
            let events = cursor.read(WINDOW, |_: &_, _, _: &_| true);
            let message = |(event, last)| message(id, &event, last);
            (events.map(|events| events.into_iter().zip(last..).map(message).collect::<Vec<_>>()), cursor)
        };

        let messages;
        (messages, cursor) = bus.app.run(Lane::Page, read).await;
        let mut acknowledgements = Vec::new();
        for (place, (subject, headers, payload)) in messages?.into_iter().with_position() {
            // The last lands only if all before it have. After a fault, the first tells its cause.
            if place.is_middle() {
                bus.client.publish_with_headers(subject, headers, payload).await?;
            } else {
                acknowledgements.push(bus.jetstream.publish_with_headers(subject, headers, payload).await?);
            }
            last += 1;
        }
        for acknowledgement in acknowledgements {
            acknowledgement.await?;
        }
    }
}

/// The subject, headers and payload with which an event follows the message at `last`.
fn message(ledger: LedgerId, event: &EventView, last: u64) -> (String, HeaderMap, Bytes) {
    let mut headers = HeaderMap::new();
    headers.insert(LEDGER_HEADER, ledger.to_string());
    headers.insert(POSITION_HEADER, Position::of(event).to_string());
    headers.insert(NATS_EXPECTED_LAST_SEQUENCE, last.to_string());
    (format!("gpuledger.events.{}.{}", event.fabric, event.event.kind()), headers, to_json(event).into())
}

/// The last event that the stream has and the log still has too, and the stream's own last sequence.
///
/// That is the last message, except after a restore, when the stream may end in events that were discarded.
/// Whichever surviving event the search finds, all before it were published, so no gap can come of it.
async fn resume_after(bus: &Bus, stream: &Stream) -> Result<(Seq, u64), Fault> {
    let held = stream.get_info().await?.state;
    let (mut found, mut discarded, mut step) = (None, held.last_sequence + 1, 1);
    let mut floor = held.first_sequence.max(1);
    while floor < discarded {
        let probe = match found {
            None => discarded.saturating_sub(step).max(floor),
            Some(_) => floor.midpoint(discarded),
        };
        match surviving(bus, stream, probe).await? {
            Some(seq) => (found, floor) = (Some(seq), probe + 1),
            None => (discarded, step) = (probe, step.saturating_mul(2)),
        }
    }
    Ok((found.unwrap_or(0), held.last_sequence))
}

/// The `seq` of the event at this place in the stream, if the log has that event.
async fn surviving(bus: &Bus, stream: &Stream, sequence: u64) -> Result<Option<Seq>, Fault> {
    let message = match stream.get_raw_message(sequence).await {
        Err(error) if error.kind() == RawMessageErrorKind::NoMessageFound => return Ok(None),
        message => message?,
    };
    let header = |name: HeaderName| message.headers.get(name).map(|value| value.as_str());
    bus.app.ledger.peek(|state| {
        if let Some(other) = header(LEDGER_HEADER).filter(|&ledger| ledger != state.ledger().to_string()) {
            let way = "give each ledger its own NATS account, or delete the stream if that ledger is gone";
            return Err(format!("the stream {STREAM} belongs to the ledger {other}; {way}").into());
        }
        let position = header(POSITION_HEADER).and_then(|text| text.parse::<Position>().ok());
        Ok(position.filter(|it| it.seq <= state.seq() && it.check(state).is_ok()).map(|it| it.seq))
    })
}
