//! Responses.

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use gpuledger_schema::{Code, Problem, Refusal};
use serde::Serialize;

use crate::App;
use crate::budget::Charge;
use crate::intake::to_json;

pub(crate) const JSON: &str = "application/json";
pub(crate) const PROBLEM: &str = "application/problem+json";

pub(crate) fn content(media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

pub(crate) fn json(value: &impl Serialize) -> Response {
    content(JSON, to_json(value))
}

/// For what holds a secret, or never ends.
pub(crate) fn uncached(mut response: Response) -> Response {
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// The connection ends over a body that is left unread, so the client must not use it again.
pub(super) fn after_body(is_received: bool, mut response: Response) -> Response {
    if !is_received && !response.status().is_success() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// The answer to a read. A large one counts against a budget until the client has taken it.
pub(crate) fn bounded(app: &App, media_type: &'static str, bytes: Vec<u8>) -> Result<Response, Refusal> {
    Ok(content(media_type, charged(app, bytes)?))
}

pub(crate) fn charged(app: &App, bytes: Vec<u8>) -> Result<Bytes, Refusal> {
    struct Charged {
        bytes: Vec<u8>,
        _charge: Charge,
    }

    impl AsRef<[u8]> for Charged {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    if bytes.len() <= 64 << 10 {
        return Ok(bytes.into());
    }
    // No reply is charged more than a quarter of the budget, so that even the largest can be served.
    let _charge = app.replies.charge(bytes.len().min(64 << 20))?;
    Ok(Bytes::from_owner(Charged { bytes, _charge }))
}

pub(crate) fn problem(problem: &Problem) -> Response {
    let mut response = content(PROBLEM, to_json(problem));
    *response.status_mut() = StatusCode::from_u16(problem.status).expect("a code has a valid status");
    advise(&mut response, problem.code);
    response
}

/// Adds the header that tells a refused client what to do next.
pub(crate) fn advise(response: &mut Response, code: Code) {
    match code {
        Code::Unavailable => response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1")),
        Code::Unauthorized => {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
        }
        _ => None,
    };
}

pub(crate) fn refusal(refusal: Refusal) -> Response {
    problem(&refusal.into())
}
