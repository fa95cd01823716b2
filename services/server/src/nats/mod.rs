//! The ledger on NATS: requests, a durable queue of commands, and the stream of events.
//!
//! Each runs in a session of its own, which starts afresh after any fault. A session keeps nothing that matters:
//! the queue has what is not yet acknowledged, and the stream's last event says where to go on.

mod events;
mod messages;
mod queue;
mod requests;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::{Client, jetstream};
use gpuledger_engine::Principal;
use gpuledger_schema::{Caller, Code, Refusal};
use strum::{Display, VariantArray};
use tokio::time::sleep;
use tracing::warn;

use crate::App;

const RETRY: Duration = Duration::from_millis(250);
/// A fault that lasts is logged this often.
const REMINDER: Duration = Duration::from_secs(60);

/// Why a session ended.
type Fault = async_nats::Error;

#[derive(Default)]
pub(crate) struct Status {
    /// Whether each [`Part`] is in service.
    up: [AtomicBool; Part::VARIANTS.len()],
    /// The last event that the stream is known to have.
    pub(crate) published: AtomicU64,
    /// Queued messages that were waiting at the last delivery.
    pub(crate) queued: AtomicU64,
}

#[derive(Clone, Copy, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Part {
    Commands,
    Queue,
    Events,
}

impl Status {
    pub(crate) fn is_up(&self, part: Part) -> bool {
        self.up[part as usize].load(Relaxed)
    }

    /// Whether commands are taken.
    pub(crate) fn ready(&self) -> Result<(), Refusal> {
        let down = || Code::Unavailable.because("NATS is not in service; the server's log says why");
        (self.is_up(Part::Commands) && self.is_up(Part::Queue)).ok_or_else(down)
    }
}

struct Bus {
    app: Arc<App>,
    client: Client,
    jetstream: jetstream::Context,
    operator: Principal,
}

pub(crate) fn start(app: &Arc<App>, client: Client) {
    let operator = Principal::trusted(Caller::NATS);
    let bus = Arc::new(Bus { app: app.clone(), jetstream: jetstream::new(client.clone()), client, operator });
    for &part in Part::VARIANTS {
        app.tasks.spawn(app.stopping.clone().run_until_cancelled_owned(bus.clone().keep_running(part)));
    }
}

impl Bus {
    fn status(&self) -> &Status {
        self.app.nats.as_ref().expect("the ledger was started with NATS")
    }

    async fn keep_running(self: Arc<Self>, part: Part) {
        let mut reported = (String::new(), Instant::now());
        loop {
            let Err(fault) = tokio::select! {
                biased;
                () = self.disconnected() => Err("not connected".into()),
                ended = self.session(part) => ended,
            };
            self.status().up[part as usize].store(false, Relaxed);
            if fault.to_string() != reported.0 || reported.1.elapsed() > REMINDER {
                reported = (fault.to_string(), Instant::now());
                warn!(%part, %fault, "NATS is out of service; retrying");
            }
            sleep(RETRY).await;
        }
    }

    async fn session(self: &Arc<Self>, part: Part) -> Result<!, Fault> {
        let up = || self.status().up[part as usize].store(true, Relaxed);
        // This fails if the streams are another ledger's, whose commands this one must not take.
        let events = events::stream(self).await?;
        match part {
            Part::Commands => {
                let subscriber = requests::subscribe(self).await?;
                // The server answers in order, so after any round trip it has the subscription.
                events.get_info().await?;
                up();
                requests::serve(self, subscriber).await
            }
            Part::Queue => {
                let queue = queue::stream(self).await?;
                up();
                self.while_leading(|| queue::consume(self, &queue)).await
            }
            Part::Events => {
                up();
                self.while_leading(|| events::publish(self, &events)).await
            }
        }
    }

    /// Ends once the present connection is gone, since messages may have gone with it.
    async fn disconnected(&self) {
        let connects = || self.client.statistics().connects.load(Relaxed);
        let present = connects();
        while self.client.connection_state() == State::Connected && connects() == present {
            sleep(RETRY).await;
        }
    }

    async fn while_leading<F>(&self, work: impl Fn() -> F) -> Result<!, Fault>
    where
        F: Future<Output = Result<!, Fault>>,
    {
        let mut leading = self.app.ledger.leading();
        loop {
            leading.wait_for(|&leads| leads).await?;
            tokio::select! {
                ended = work() => return ended,
                _ = leading.wait_for(|&leads| !leads) => {}
            }
        }
    }

    /// Finds a stream, or creates it. An operator may create it first, or change its limits later.
    async fn stream(&self, config: jetstream::stream::Config) -> Result<jetstream::stream::Stream, Fault> {
        let name = config.name.clone();
        let config = jetstream::stream::Config {
            num_replicas: self.app.ledger.cluster().map_or(1, |cluster| cluster.replicas),
            ..config
        };
        let stream = self.jetstream.get_or_create_stream(config).await;
        stream.map_err(|error| format!("cannot open the stream {name}; is JetStream on? {error}").into())
    }
}
