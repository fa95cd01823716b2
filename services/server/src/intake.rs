//! From bytes to commands, the same over every transport.

use bytes::Bytes;
use gpuledger_schema::{Answer, Body, Code, CommandId, Refusal};
use serde::Serialize;

use crate::{App, Lane};

pub(crate) async fn parse(app: &App, bytes: Bytes) -> Result<Body, Refusal> {
    app.run(lane_for(bytes.len()), move || Body::parse(&bytes)).await
}

/// The bounds are about a tenth of a millisecond of parsing, and a whole one.
fn lane_for(bytes: usize) -> Lane {
    match bytes >> 10 {
        ..16 => Lane::Inline,
        16..128 => Lane::Brief,
        128.. => Lane::Body,
    }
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
    lane_for(Answer::weight(answers))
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
