//! A follower passes requests to the leader, and answers once it has itself applied what they wrote.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use async_nats::Subscriber;
use bincode::{Decode, Encode};
use foldhash::HashMap;
use futures_util::StreamExt;
use gpuledger_schema::{Answer, Code, Command, Digest, Name, NewToken, Refusal};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use super::Cluster;
use super::parts::{self, Assembly, Part};
use super::peers::BEAT;
use crate::job::{Principal, Request, Response, outcome_unknown};

/// NATS may drop a message, and then nothing else would end the wait.
const PATIENCE: Duration = Duration::from_secs(30);
/// JSON of this size is read and written off the runtime's own threads.
const LARGE_BYTES: usize = 128 << 10;
/// What a waiting call takes, beside its body.
const CALL_BYTES: usize = 2 << 10;

pub(super) fn subject(instance: u64) -> String {
    format!("gpuledger.cluster.node.{instance:016x}")
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Encode, Decode)]
enum Label {
    Call { from: u64, number: u64 },
    Return { number: u64 },
}

/// A [`Request`] on its way, with each command as a `C`.
#[derive(Serialize, Deserialize)]
enum Call<C> {
    Commands(Vec<Result<C, Refusal>>),
    CreateToken(NewToken, Digest),
    RevokeToken(Name),
}

#[derive(Serialize, Deserialize)]
struct Return {
    response: Result<Response, Refusal>,
    /// A record that is not before any on which the response rests.
    record: u64,
}

/// The calls that wait for the leader.
pub(super) struct Calls {
    count: AtomicU64,
    waiting: Mutex<HashMap<u64, oneshot::Sender<Vec<u8>>>>,
    bytes: Semaphore,
}

impl Calls {
    pub(super) fn new(most_bytes: usize) -> Self {
        Self { count: AtomicU64::new(0), waiting: Mutex::default(), bytes: Semaphore::new(most_bytes) }
    }
}

impl Cluster {
    pub(crate) async fn forward(
        &self,
        principal: Principal,
        request: Request,
        body_bytes: usize,
    ) -> Result<Response, Refusal> {
        let leader = self.leader()?;
        let bytes = (body_bytes + CALL_BYTES).min(self.node.config.queue_bytes);
        let room = self.calls.bytes.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX));
        let _room = room.map_err(|_| crate::queue::overloaded())?;
        let call = sized(body_bytes, move || write_call(&principal, request)).await;
        let number = self.calls.count.fetch_add(1, Relaxed);
        let (returned, result) = oneshot::channel();
        self.calls.waiting.lock().insert(number, returned);

        let exchange = async {
            self.send(leader, Label::Call { from: self.instance, number }, &call).await;
            let json = result.await.ok()?;
            let Return { response, record } =
                sized(json.len(), move || serde_json::from_slice(&json)).await.ok()?;
            let mut commits = self.node.seq.subscribe();
            while self.node.committed.read().head.number < record {
                commits.changed().await.ok()?;
            }
            Some(response)
        };
        let leader_gone = async {
            while self.leader() == Ok(leader) {
                sleep(BEAT).await;
            }
            // What it sent last may still be on its way.
            sleep(BEAT).await;
        };
        tokio::select! {
            Ok(Some(response)) = timeout(PATIENCE, exchange) => response,
            _ = timeout(PATIENCE, leader_gone) => Err(outcome_unknown()),
        }
    }

    async fn send(&self, to: u64, label: Label, whole: &[u8]) {
        for message in parts::split(label, whole, parts::part_bytes(&self.nats)) {
            if self.nats.publish(subject(to), message).await.is_err() {
                return;
            }
        }
    }

    /// Takes the calls of followers, and the returns of this node's own.
    pub(super) async fn receive(self: Arc<Self>, mut messages: Subscriber) {
        let mut unfinished = HashMap::<Label, (Assembly<Label>, Instant)>::default();
        let mut sweeps = tokio::time::interval(PATIENCE);
        loop {
            let message = tokio::select! {
                Some(message) = messages.next() => message,
                _ = sweeps.tick() => {
                    unfinished.retain(|_, (_, since)| since.elapsed() < PATIENCE);
                    self.calls.waiting.lock().retain(|_, caller| !caller.is_closed());
                    continue;
                }
            };
            let Some(part) = Part::<Label>::decode(&message.payload) else { continue };
            let label = part.label;
            let (mut assembly, since) =
                unfinished.remove(&label).unwrap_or((Assembly::new(), Instant::now()));
            match (assembly.add(part), label) {
                (Ok(None), _) => drop(unfinished.insert(label, (assembly, since))),
                (Ok(Some(call)), Label::Call { from, number }) => {
                    drop(tokio::spawn(self.clone().answer(from, number, call)))
                }
                (Ok(Some(json)), Label::Return { number }) => {
                    self.calls.waiting.lock().remove(&number).map(|caller| caller.send(json));
                }
                (Err(_), _) => {}
            }
        }
    }

    async fn answer(self: Arc<Self>, from: u64, number: u64, call: Vec<u8>) {
        let bytes = call.len();
        let response = match sized(bytes, move || read_call(&call)).await {
            Ok((principal, request)) => self.node.call(principal, request, bytes).await,
            Err(cause) => {
                Err(Code::Unavailable.because(format!("the leader cannot read this node's request: {cause}")))
            }
        };
        let record = if response.is_ok() { self.node.committed.read().head.number } else { 0 };
        let weight = if let Ok(Response::Answers(answers)) = &response { Answer::weight(answers) } else { 0 };
        let json = sized(weight, move || serde_json::to_vec(&Return { response, record })).await;
        self.send(from, Label::Return { number }, &json.expect("a response is plain data")).await;
    }
}

fn write_call(principal: &Principal, request: Request) -> Vec<u8> {
    let call = match &request {
        Request::Commands(commands) => Call::Commands(
            commands.iter().map(|command| command.as_deref().map_err(Refusal::clone)).collect(),
        ),
        Request::CreateToken(token, hash) => Call::CreateToken(token.clone(), *hash),
        Request::RevokeToken(name) => Call::RevokeToken(name.clone()),
    };
    serde_json::to_vec(&(principal, call)).expect("a request is plain data")
}

fn read_call(json: &[u8]) -> serde_json::Result<(Principal, Request)> {
    let (principal, call): (_, Call<&RawValue>) = serde_json::from_slice(json)?;
    let request = match call {
        Call::Commands(commands) => Request::Commands(
            commands.into_iter().map(|json| Command::parse(json?.get())?.checked()).collect(),
        ),
        Call::CreateToken(token, hash) => Request::CreateToken(token, hash),
        Call::RevokeToken(name) => Request::RevokeToken(name),
    };
    Ok((principal, request))
}

/// Does work that grows with `bytes`, where it cannot hold up the heartbeats.
async fn sized<T: Send + 'static>(bytes: usize, work: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes < LARGE_BYTES { work() } else { super::blocking(work).await }
}
