//! `gpuledger.commands.<fabric>`: request and reply.

use std::sync::Arc;

use async_nats::{Message, Subscriber};
use futures_util::{FutureExt, StreamExt};
use gpuledger_schema::{Problem, Refusal};
use tracing::warn;

use super::messages::Batch;
use super::{Bus, Fault};
use crate::intake::to_json;

/// What a message costs beyond its payload.
const OVERHEAD_BYTES: usize = 1 << 10;

pub(super) async fn subscribe(bus: &Bus) -> Result<Subscriber, Fault> {
    // In a group, each request goes to one node of a cluster.
    Ok(bus.client.queue_subscribe("gpuledger.commands.*", "gpuledger".into()).await?)
}

/// Takes messages as fast as they come, since the client's own buffer has no bound in bytes.
pub(super) async fn serve(bus: &Arc<Bus>, subscriber: Subscriber) -> Result<!, Fault> {
    let mut arrivals = subscriber.ready_chunks(256);
    loop {
        let messages = arrivals.next().await.ok_or("the subscription to commands ended")?;
        // Small requests share a task. A large one has its own, so that nobody waits for its parsing.
        let (small, large): (Vec<_>, Vec<_>) =
            messages.into_iter().partition(|it| it.length < OVERHEAD_BYTES);
        for messages in large.into_iter().map(|it| vec![it]).chain((!small.is_empty()).then_some(small)) {
            match bus.app.bodies.charge(messages.iter().map(|it| it.length + OVERHEAD_BYTES).sum()) {
                Ok(charge) => drop(bus.app.tasks.spawn(answer(bus.clone(), messages).map(|()| drop(charge)))),
                Err(refusal) => reply(bus, &messages, refusals(refusal, &messages)).await,
            }
        }
    }
}

async fn answer(bus: Arc<Bus>, messages: Vec<Message>) {
    let mut batch = Batch::default();
    for message in &messages {
        batch.add(&bus, message, None).await;
    }
    let payloads = match batch.submit(&bus).await {
        Ok(answers) => answers.payloads(&bus).await,
        Err(refusal) => refusals(refusal, &messages),
    };
    reply(&bus, &messages, payloads).await;
    if bus.app.stopping.is_cancelled() {
        // The process ends with this task. A failure means that nobody is connected to hear the reply.
        let _ = bus.client.flush().await;
    }
}

fn refusals(refusal: Refusal, messages: &[Message]) -> Vec<Vec<u8>> {
    vec![to_json(&Problem::from(refusal)); messages.len()]
}

async fn reply(bus: &Bus, messages: &[Message], payloads: Vec<Vec<u8>>) {
    for (message, payload) in messages.iter().zip(payloads) {
        // A caller must not borrow the ledger's right to publish events, commands or JetStream requests.
        let inbox = message.reply.clone().filter(|to| !to.starts_with("gpuledger.") && !to.starts_with('$'));
        let Some(inbox) = inbox else { continue };
        if let Err(error) = bus.client.publish(inbox, payload.into()).await {
            warn!(%error, "cannot reply over NATS");
        }
    }
}
