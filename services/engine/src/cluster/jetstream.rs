//! The stream in NATS JetStream that holds the replicated log.

use std::time::Duration;

use async_nats::jetstream::context::GetStreamErrorKind;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, Info, RawMessageErrorKind, RetentionPolicy, StorageType};
use async_nats::jetstream::{self, Context, ErrorCode};
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep_until, timeout};

use super::parts;
use super::replica::{Stream, Unreachable};
use crate::Error;

pub(super) const NAME: &str = "GPULEDGER_LOG";
const SUBJECT: &str = "gpuledger.cluster.log";
const TIMEOUT: Duration = Duration::from_millis(1500);
/// A failure takes at least this long, so that retries do not spin.
const PAUSE: Duration = Duration::from_millis(100);
/// The servers exchange heartbeats every second.
const OUT_OF_TOUCH: Duration = Duration::from_secs(3);

/// Its [`Stream`] methods block, so they are for threads outside the runtime.
#[derive(Clone)]
pub(super) struct JetStream {
    context: Context,
    stream: stream::Stream<()>,
    runtime: Handle,
}

impl JetStream {
    pub(super) async fn new(nats: async_nats::Client) -> Self {
        let context = jetstream::new(nats);
        let stream = context.get_stream_no_info(NAME).await.expect("the name is valid");
        Self { context, stream, runtime: Handle::current() }
    }

    pub(super) async fn create(&self, replicas: usize) -> Result<(), Error> {
        let config = stream::Config {
            name: NAME.into(),
            description: Some("gpuledger's replicated log".into()),
            subjects: vec![SUBJECT.into()],
            storage: StorageType::File,
            num_replicas: replicas,
            deny_delete: true,
            deny_purge: true,
            ..Default::default()
        };
        self.context.create_stream(config).await.map(drop).map_err(|cause| {
            Error::Cluster(format!("the stream {NAME} cannot be created with {replicas} replicas: {cause}"))
        })
    }

    /// None if the stream does not exist.
    pub(super) async fn info(&self) -> Result<Option<Info>, Unreachable> {
        match timeout(TIMEOUT, self.context.get_stream(NAME)).await.map_err(|_| Unreachable)? {
            Ok(stream) => Ok(Some(stream.cached_info().clone())),
            Err(error) => match error.kind() {
                GetStreamErrorKind::JetStream(error) if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                    Ok(None)
                }
                _ => Err(Unreachable),
            },
        }
    }

    /// Asks the stream's leader for one message. Unlike a consumer, this keeps no state that a failure could
    /// lose, and cannot skip.
    pub(super) async fn get(&self, position: u64) -> Result<Option<Bytes>, Unreachable> {
        match timeout(TIMEOUT, self.stream.get_raw_message(position)).await {
            Ok(Ok(message)) => Ok(Some(message.payload)),
            Ok(Err(error)) if error.kind() == RawMessageErrorKind::NoMessageFound => Ok(None),
            _ => Err(Unreachable),
        }
    }
}

impl Stream for JetStream {
    fn publish(&mut self, after: u64, message: &Bytes) -> bool {
        self.runtime.block_on(async {
            let started = Instant::now();
            // The fence on the subject's last sequence is not checked again after replication. This one is.
            let fenced = PublishMessage::build().payload(message.clone()).expected_last_sequence(after);
            let ack =
                timeout(TIMEOUT, async { self.context.send_publish(SUBJECT, fenced).await?.await }).await;
            let is_stored = matches!(ack, Ok(Ok(ack)) if ack.sequence == after + 1);
            if !is_stored {
                sleep_until(started + PAUSE).await;
            }
            is_stored
        })
    }

    fn read(&mut self, after: u64, most: u64) -> Result<Vec<Bytes>, Unreachable> {
        self.runtime.block_on(async {
            let started = Instant::now();
            let replies = join_all((1..=most).map(|step| self.get(after + step))).await;
            if let Some(Err(Unreachable)) = replies.first() {
                sleep_until(started + PAUSE).await;
                return Err(Unreachable);
            }
            Ok(replies.into_iter().map_while(|reply| reply.ok().flatten()).collect())
        })
    }

    fn part_bytes(&self) -> usize {
        parts::part_bytes(&self.context.client())
    }
}

/// Refuses a stream that could drop a message, or already has.
pub(super) fn check(Info { config, state, .. }: &Info) -> Result<(), Error> {
    let has_limit =
        [config.max_messages, config.max_bytes, config.max_messages_per_subject].iter().any(|&most| most > 0);
    let faults = [
        (config.storage != StorageType::File, "is not kept in files"),
        (config.retention != RetentionPolicy::Limits, "drops messages that were consumed"),
        (has_limit || !config.max_age.is_zero(), "has a limit on its size or age"),
        (!config.deny_delete || !config.deny_purge || config.allow_rollup, "allows messages to be deleted"),
        (config.subjects != [SUBJECT], "has other subjects than gpuledger.cluster.log"),
        (state.first_sequence > 1, "has lost its first messages"),
    ];
    match faults.into_iter().find(|&(applies, _)| applies) {
        Some((_, fault)) => {
            Err(Error::Cluster(format!("the stream {NAME} {fault}, so it cannot hold the log")))
        }
        None => Ok(()),
    }
}

/// Whether the stream's leader has lately heard from most of its replicas. It is a hint for readiness only.
pub(super) fn has_quorum(info: &Info) -> bool {
    let replicas = info.config.num_replicas;
    let in_touch =
        info.cluster.iter().filter(|cluster| cluster.leader.is_some()).flat_map(|cluster| &cluster.replicas);
    let in_touch =
        in_touch.filter(|peer| !peer.offline && !peer.active.is_zero() && peer.active < OUT_OF_TOUCH);
    1 + in_touch.count() > replicas / 2
}
