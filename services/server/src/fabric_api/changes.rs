//! The calls that change something. Each is one command.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use gpuledger_schema::{Action, Allocate, Answer, Checked, Code, Command, Reply, body_text, parse_json};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::operations::{self, Operation};
use super::requests::{self, Gpus, NewTenant, Ports, Servers, Webhook};
use super::{Failure, Handled, tenants, with_reader};
use crate::http::reply;
use crate::{Call, Lane};

/// Room to name each GPU of a fleet of 500,000.
const BODY_BYTES: usize = 8 << 20;

pub(super) async fn create_tenant(call: Call) -> Handled {
    let (change, ()) = Change::read(call, |_, body: NewTenant| Ok((body.action()?, ()))).await?;
    if change.is_async() {
        return operations::start(change).await;
    }
    let mut body = success(&change.submit().await?);
    let app = change.call.app.clone();
    let show = move || {
        with_reader(&change.call, |reader| tenants::find(&change.call, reader, &change.operation.tenant))
    };
    // It may have been deleted since, which makes its creation no less a success.
    body["data"] = app.run(Lane::Page, show).await.unwrap_or(json!({"tenant": null})).to_string().into();
    Ok((StatusCode::CREATED, reply::json(&body)).into_response())
}

pub(super) async fn delete_tenant(call: Call) -> Handled {
    plain(call, |call, _: Webhook| Ok(requests::delete_tenant(call.path("tenant")?))).await
}

pub(super) async fn servers(call: Call) -> Handled {
    plain(call, |call, body: Servers| {
        let mut action = body.action(call.path("tenant")?)?;
        if let Action::Allocate(Allocate { tenant, holds: Some(holds), labels, .. }) = &mut action {
            *labels = with_reader(call, |reader| Ok(tenants::names_as_sent(reader, tenant, holds)))??;
        }
        Ok(action)
    })
    .await
}

pub(super) async fn gpus(call: Call) -> Handled {
    plain(call, |call, body: Gpus| body.action(call.path("tenant")?)).await
}

/// Its clients never poll, whatever they prefer.
pub(super) async fn ports(call: Call) -> Handled {
    let (change, body) =
        Change::read(call, |call, body: Ports| Ok((body.action(call.path("tenant")?)?, body))).await?;
    let done = change.submit().await?;
    Ok(reply::json(&json!({
        "success": true,
        "message": message(&done),
        "operation": body.operation,
        "fabricName": change.command.fabric,
        "tenantName": change.operation.tenant,
        "serversProcessed": body.server_names.as_ref().map(Vec::len),
        "servers": body.server_names,
        "gpuIdsProcessed": body.gpu_ids.map(|slots| slots.len()),
    })))
}

async fn plain<B: DeserializeOwned + 'static>(
    call: Call,
    action: fn(&Call, B) -> Result<Action, Failure>,
) -> Handled {
    let (change, ()) = Change::read(call, move |call, body| Ok((action(call, body)?, ()))).await?;
    match change.is_async() {
        true => operations::start(change).await,
        false => Ok(reply::json(&success(&change.submit().await?))),
    }
}

/// A call, with the command that it stands for.
pub(super) struct Change {
    pub call: Call,
    pub command: Checked,
    pub operation: Operation,
    body_bytes: usize,
}

impl Change {
    async fn read<B: DeserializeOwned, T: Send + 'static>(
        mut call: Call,
        translate: impl FnOnce(&Call, B) -> Result<(Action, T), Failure> + Send + 'static,
    ) -> Result<(Self, T), Failure> {
        let (bytes, app) = (call.bytes(BODY_BYTES).await?, call.app.clone());
        let read = move || {
            let text = match body_text(&bytes)?.trim() {
                "" | "null" => "{}",
                text => text,
            };
            parse_json::<Webhook>(text)?.refuse()?;
            let (action, kept) = translate(&call, parse_json(text)?)?;
            let operation = Operation::of(&action);
            let id =
                call.header("idempotency-key")?.filter(|key| !key.is_empty()).map(str::parse).transpose();
            let id = id.map_err(|error| Code::InvalidQuery.because(format!("Idempotency-Key: {error}")))?;
            let command = Command {
                id,
                reason: Some(operation.reason()),
                ..Command::new(call.path("fabric")?, action)
            };
            Ok((Self { command: command.checked()?, operation, call, body_bytes: bytes.len() }, kept))
        };
        app.run(Lane::Body, read).await
    }

    fn is_async(&self) -> bool {
        let headers =
            self.call.head.headers.get_all("prefer").iter().filter_map(|header| header.to_str().ok());
        headers
            .flat_map(|header| header.split([',', ';']))
            .any(|wish| wish.trim().eq_ignore_ascii_case("respond-async"))
    }

    pub(super) async fn answer(&self) -> Answer {
        self.call.app.ledger.submit_one(self.call.caller(), self.command.clone(), self.body_bytes).await
    }

    async fn submit(&self) -> Result<Reply, Failure> {
        match self.answer().await {
            Answer::Done(done) => self.operation.judge(done.outcome).map(|()| done),
            Answer::Refused(problem) => Err(Failure::of_command(problem)),
        }
    }
}

fn success(done: &Reply) -> Value {
    json!({"status": "success", "message": message(done)})
}

/// Says what the tenant is left with, since these clients have no other field in which to see a leak.
fn message(done: &Reply) -> String {
    let held = done.counters.iter().flat_map(|counters| counters.iter()).filter(|&(_, value)| value > 0);
    let held: Vec<_> = held.map(|(counter, value)| format!("{counter} {value}")).collect();
    let held = (!held.is_empty()).then(|| format!("the tenant holds {}", held.join(", ")));
    let leaks = done.leaks.iter().flatten().filter_map(|leak| {
        Some(format!("{} finding: {} {} of {}", leak.state, leak.kind, leak.size, leak.counter.as_ref()?))
    });
    let parts = [done.outcome.to_string()].into_iter().chain(held).chain(leaks).chain(done.warnings.clone());
    parts.collect::<Vec<_>>().join("; ")
}
