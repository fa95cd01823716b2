//! A request that was admitted to its route.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{RawPathParams, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use gpuledger_engine::Principal;
use gpuledger_schema::{Code, Refusal, body_text, parse_json};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::App;
use crate::budget::Charge;

/// Up to here a body is not charged: the number of connections bounds these, and large ones cannot crowd
/// them out.
const SMALL_BODY: usize = 16 << 10;
/// A body may arrive no slower than this many bytes a second, once the client timeout has passed.
const SLOWEST_RATE: usize = 64 << 10;
/// Of a body that is not a command.
const JSON_BODY: usize = 1 << 20;

pub(crate) struct Call {
    pub(crate) app: Arc<App>,
    pub(crate) head: Parts,
    /// Set once all of the body has come.
    received: Arc<AtomicBool>,
    /// Never locked: the mutex only lets a `&Call` cross threads.
    body: Mutex<Body>,
    path: Option<RawPathParams>,
    pub(super) principal: Option<Principal>,
    /// The body's memory, which lives on as commands until the call ends.
    charge: Charge,
}

impl Call {
    pub(super) fn new(
        app: Arc<App>,
        path: Option<RawPathParams>,
        request: Request,
        received: Arc<AtomicBool>,
    ) -> Self {
        let (head, body) = request.into_parts();
        received.store(body.is_end_stream(), Relaxed);
        Self { app, head, received, body: Mutex::new(body), path, principal: None, charge: Charge::default() }
    }

    pub(crate) fn caller(&self) -> &Principal {
        self.principal.as_ref().expect("only a public route has no caller")
    }

    /// The `{name}` part of the path.
    pub(crate) fn path<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Refusal> {
        let invalid = |cause: &dyn Display| Code::InvalidQuery.because(format!("{name}: {cause}"));
        let part = self.path.iter().flatten().find(|&(key, _)| key == name);
        let (_, text) = part.ok_or_else(|| invalid(&"the path is not UTF-8"))?;
        text.parse().map_err(|error| invalid(&error))
    }

    pub(crate) fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let pairs = form_urlencoded::parse(self.head.uri.query().unwrap_or_default().as_bytes());
        serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs))
            .map_err(|error| Code::InvalidQuery.because(error.to_string()))
    }

    pub(crate) fn header(&self, name: &'static str) -> Result<Option<&str>, Refusal> {
        let text = self.head.headers.get(name).map(|value| str::from_utf8(value.as_bytes()));
        text.transpose().map_err(|_| Code::InvalidQuery.because(format!("{name}: the header is not UTF-8")))
    }

    /// The whole body, which may have `most` bytes.
    pub(crate) async fn bytes(&mut self, most: usize) -> Result<Bytes, Refusal> {
        self.receive(most).await.inspect(|_| self.received.store(true, Relaxed))
    }

    async fn receive(&mut self, most: usize) -> Result<Bytes, Refusal> {
        let too_large = || {
            let (size, unit) = if most < 1 << 20 { (most >> 10, "KiB") } else { (most >> 20, "MiB") };
            Code::TooLarge.because(format!("a body has at most {size} {unit} here; split it"))
        };
        let body = self.body.get_mut();
        if body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        let (began, mut whole) = (Instant::now(), Vec::new());
        let mut heard = began;
        loop {
            let earned = began + Duration::from_secs((whole.len() / SLOWEST_RATE) as u64);
            let frame = timeout_at(heard.min(earned) + self.app.client_timeout, body.frame()).await;
            let frame =
                frame.map_err(|_| Code::Timeout.because("the body came too slowly; nothing was done"))?;
            let Some(frame) = frame else { return Ok(whole.into()) };
            let broken = |error| Code::InvalidCommand.because(format!("the body is cut short: {error}"));
            let data = frame.map_err(broken)?.into_data().unwrap_or_default();
            let length = whole.len() + data.len();
            if length > most {
                return Err(too_large());
            } else if length > SMALL_BODY {
                self.app.bodies.add(&mut self.charge, data.len())?;
            }
            if whole.is_empty() && body.size_hint().exact() == Some(0) {
                return Ok(data);
            }
            whole.extend_from_slice(&data);
            heard = Instant::now();
        }
    }

    /// A small JSON body.
    pub(crate) async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        let bytes = self.bytes(JSON_BODY).await?;
        parse_json(body_text(&bytes)?)
    }
}
