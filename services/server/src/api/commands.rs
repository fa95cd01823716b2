//! `POST /v1/commands`

use std::borrow::Cow;

use axum::http::Method;
use axum::response::Response;
use gpuledger_domain::may_sync;
use gpuledger_schema::{Answer, Body, Code, Command, CommandId, Refusal, Reply, limits};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::http::reply;
use crate::{Access, Call, Route, intake};

/// Only a `sync` needs more, and a body takes many times its size in memory before it can be refused.
const BODY_BYTES_WITHOUT_SYNC: usize = 8 << 20;

pub(super) fn routes() -> Vec<Route> {
    let route = Route::new(Method::POST, super::COMMANDS, Access::Token, submit)
        .named("submit", "Apply one command, or a batch in order and each on its own")
        .header::<CommandId>(
            "Idempotency-Key",
            "The command's `id`. In a batch, those without one get `key:index`.",
        )
        .body::<OneOrBatch<Command, Command>>()
        .replies::<OneOrBatch<Reply, Answer>>();
    vec![route]
}

async fn submit(mut call: Call) -> Result<Response, Refusal> {
    let most = if may_sync(call.caller()) { limits::BODY_BYTES } else { BODY_BYTES_WITHOUT_SYNC };
    let bytes = call.bytes(most).await?;
    let (app, size) = (&call.app, bytes.len());
    let mut body = intake::parse(app, bytes).await?;
    if let Some(key) = call.header("idempotency-key")? {
        if matches!(&body, Body::One(command) if command.id.as_deref().is_some_and(|id| id != key)) {
            return Err(
                Code::InvalidCommand.because("id: it differs from the Idempotency-Key; give one of them")
            );
        }
        body = intake::identify(body, key)?;
    }
    Ok(match body {
        Body::One(command) => {
            let answer = app.ledger.submit_one(call.caller(), command, size).await;
            let lane = intake::lane_to_print(std::slice::from_ref(&answer));
            app.run(lane, move || match answer {
                Answer::Done(done) => reply::json(&done),
                Answer::Refused(problem) => reply::problem(&problem),
            })
            .await
        }
        Body::Batch(commands) => {
            let answers = app.ledger.submit(call.caller(), commands, size).await?;
            let lane = intake::lane_to_print(&answers);
            app.run(lane, move || reply::content(reply::JSON, intake::list_json(&answers))).await
        }
    })
}

/// Describes a body that is one value or an array.
struct OneOrBatch<One, Item>(std::marker::PhantomData<(One, Item)>);

impl<One: JsonSchema, Item: JsonSchema> JsonSchema for OneOrBatch<One, Item> {
    fn schema_name() -> Cow<'static, str> {
        format!("{}OrBatch", One::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let (one, item) = (generator.subschema_for::<One>(), generator.subschema_for::<Item>());
        json_schema!({"oneOf": [one, {"type": "array", "items": item, "minItems": 1, "maxItems": limits::BATCH_COMMANDS}]})
    }
}
