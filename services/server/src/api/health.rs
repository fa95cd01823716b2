//! What anybody may ask.

use std::sync::LazyLock;

use axum::http::Method;
use axum::response::Response;
use gpuledger_schema::Refusal;
use serde_json::{Map, Value};

use crate::http::{openapi, reply};
use crate::intake::to_json;
use crate::{Access, Call, Route, nats};

const TEXT: &str = "text/plain";
static OPENAPI: LazyLock<Vec<u8>> = LazyLock::new(|| to_json(&openapi()));

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(Method::GET, super::HEALTH, Access::Public, async |_| Ok(reply::content(TEXT, "ok\n")))
            .named("health", "Whether the process is alive")
            .replies_as(TEXT),
        Route::new(Method::GET, "/readyz", Access::Public, ready)
            .named("ready", "Whether the node takes commands on every transport that it was started with")
            .replies_as(TEXT),
        Route::new(Method::GET, "/openapi.json", Access::Public, async |_| {
            Ok(reply::content(reply::JSON, &OPENAPI[..]))
        })
        .named("openapi", "This document")
        .replies::<Map<String, Value>>(),
    ]
}

async fn ready(Call { app, .. }: Call) -> Result<Response, Refusal> {
    app.ledger.ready()?;
    app.nats.as_ref().map_or(Ok(()), nats::Status::ready)?;
    Ok(reply::content(TEXT, "ready\n"))
}
