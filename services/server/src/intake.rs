//! From bytes to commands, the same over every transport.

use bytes::Bytes;
use gpuledger_schema::{Answer, Body, Code, CommandId, Refusal};
use serde::Serialize;

use crate::{App, Lane};

/// About a millisecond of parsing.
const INLINE_BYTES: usize = 128 << 10;

pub(crate) async fn parse(app: &App, bytes: Bytes) -> Result<Body, Refusal> {
    let lane = if bytes.len() <= INLINE_BYTES { Lane::Inline } else { Lane::Body };
    app.run(lane, move || Body::parse(&bytes)).await
}

/// Gives each command that has no id one made from `key`: the key itself or, in a batch, `key:index`.
pub(crate) fn identify(body: Body, key: &str) -> Result<Body, Refusal> {
    let id = |text: &str| {
        text.parse::<CommandId>()
            .map_err(|error| Code::InvalidCommand.because(format!("Idempotency-Key: {error}")))
    };
    Ok(match body {
        Body::One(command) => Body::One(command.or_id(id(key)?)),
        Body::Batch(commands) => {
            let identified = commands.into_iter().enumerate().map(|(index, command)| {
                id(&format!("{key}:{index}")).map(|id| command.map(|command| command.or_id(id)))
            });
            Body::Batch(identified.collect::<Result<_, _>>()?)
        }
    })
}

pub(crate) fn lane_to_print(answers: &[Answer]) -> Lane {
    if Answer::are_bulky(answers) { Lane::Body } else { Lane::Inline }
}

pub(crate) fn to_json(value: &impl Serialize) -> Vec<u8> {
    print(value, 1)
}

pub(crate) fn list_json(answers: &[Answer]) -> Vec<u8> {
    print(&answers, answers.len())
}

fn print(value: &impl Serialize, answers: usize) -> Vec<u8> {
    // Room for the answers to common commands, so that they are never moved.
    let mut json = Vec::with_capacity(512 * answers);
    serde_json::to_writer(&mut json, value).expect("the wire types are plain data");
    json
}
