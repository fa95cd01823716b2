//! `gpuledger.queue.<fabric>`: commands that wait in JetStream, applied once and in order.
//!
//! A message leaves the stream when it is acknowledged, which is after its commit. NATS would redeliver an
//! unacknowledged one behind later ones, so each session makes a new consumer, which begins at the oldest.
//! What is delivered twice is recognised by its command id.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::jetstream::Message;
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::{Config, DiscardPolicy, RetentionPolicy, Stream};
use futures_util::StreamExt;
use gpuledger_schema::FabricName;
use tokio::time::sleep;

use super::messages::{self, Batch};
use super::{Bus, Fault, RETRY};

const STREAM: &str = "GPULEDGER_QUEUE";
const CONSUMER: &str = "gpuledger";
const PULL_MESSAGES: usize = 1000;

pub(super) async fn stream(bus: &Bus) -> Result<Stream, Fault> {
    let config = Config {
        name: STREAM.into(),
        subjects: vec!["gpuledger.queue.*".into()],
        retention: RetentionPolicy::WorkQueue,
        // Under a limit, the publisher hears of a full queue, and no waiting command is dropped.
        discard: DiscardPolicy::New,
        ..Config::default()
    };
    let stream = bus.stream(config).await?;
    if stream.cached_info().config.retention != RetentionPolicy::WorkQueue {
        return Err(
            format!("the stream {STREAM} needs work-queue retention; create it anew with that").into()
        );
    }
    Ok(stream)
}

pub(super) async fn consume(bus: &Bus, stream: &Stream) -> Result<!, Fault> {
    // It fails if there is none. If one is left, the first delivery is out of turn and ends the session.
    let _ = stream.delete_consumer(CONSUMER).await;
    let config = pull::Config {
        durable_name: Some(CONSUMER.into()),
        ack_policy: AckPolicy::Explicit,
        ack_wait: Duration::from_secs(3600),
        max_ack_pending: 4 * PULL_MESSAGES as i64,
        ..pull::Config::default()
    };
    let consumer = stream.create_consumer(config).await?;
    let deliveries = consumer
        .stream()
        .max_messages_per_batch(PULL_MESSAGES)
        .max_bytes_per_batch(8 * bus.client.max_payload().max(1 << 20))
        .expires(Duration::from_secs(5))
        .heartbeat(Duration::from_secs(2));
    let mut deliveries = deliveries.messages().await?.ready_chunks(PULL_MESSAGES);
    let mut delivered = 0;
    bus.status().queued.store(consumer.cached_info().num_pending, Relaxed);
    loop {
        let (mut batch, mut waiting) = (Batch::default(), Vec::new());
        let mut arrived = deliveries.next().await.ok_or("the queue's consumer ended")?.into_iter().peekable();
        while let Some(message) = arrived.next().transpose()? {
            let info = message.info()?;
            delivered += 1;
            if info.consumer_sequence != delivered {
                return Err("a queued message was lost on its way".into());
            }
            // With the time, it differs from the same position in a stream that was created anew.
            let key = format!("queue-{}-{}", info.stream_sequence, info.published.unix_timestamp_nanos());
            let (position, behind) = (info.stream_sequence, info.pending);
            batch.add(bus, &message, Some(&key)).await;
            waiting.push((position, message));
            if batch.is_full() || arrived.peek().is_none() {
                bus.status().queued.store(behind + waiting.len() as u64, Relaxed);
                settle(bus, std::mem::take(&mut batch), std::mem::take(&mut waiting)).await?;
                bus.status().queued.store(behind, Relaxed);
            }
        }
    }
}

/// Applies messages, however long the ledger is busy, then publishes their results and removes them.
async fn settle(bus: &Bus, batch: Batch, messages: Vec<(u64, Message)>) -> Result<(), Fault> {
    let answers = loop {
        match batch.clone().submit(bus).await {
            Ok(answers) if !answers.are_incomplete() => break answers,
            _ => sleep(RETRY).await,
        }
    };
    for ((position, message), payload) in messages.iter().zip(answers.payloads(bus).await) {
        // Any other token might make a subject that NATS refuses, and the queue would never get past it.
        if let Ok(fabric) = messages::fabric(message).parse::<FabricName>() {
            let mut headers = HeaderMap::new();
            headers.insert("Gpuledger-Queue-Sequence", position.to_string());
            bus.client
                .publish_with_headers(format!("gpuledger.results.{fabric}"), headers, payload.into())
                .await?;
        }
        message.ack().await?;
    }
    Ok(())
}
