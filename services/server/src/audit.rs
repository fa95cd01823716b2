//! Usage, and the jobs that take the whole log: verify, replay, export and backup.

use std::ops::ControlFlow;
use std::sync::Arc;

use axum::body::Body;
use axum::http::Method;
use axum::response::Response;
use futures_util::stream;
use gpuledger_replay::{
    Chunks, Error, Form, Progress, Rebuilt, Update, Verified, backup, export, rebuild, usage_csv, verify,
};
use gpuledger_schema::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::api::views::catch_up;
use crate::http::reply;
use crate::intake::to_json;
use crate::{Access, App, Call, Lane, Route};

const CSV: &str = "text/csv; charset=utf-8";
const JSON_LINES: &str = "application/jsonl";
const BYTES: &str = "application/octet-stream";
/// About as many as a spreadsheet holds.
const CSV_ROWS: usize = 1_000_000;

pub(crate) fn routes() -> Vec<Route> {
    let get = Method::GET;
    vec![
        Route::new(get.clone(), "/v1/fabrics/{fabric}/usage", Access::Read, usage)
            .named("getUsage", "GPU-hours over [from, to), by tenant and model or by allocation")
            .takes::<Query>(&[
                "from", "to", "tenant", "groupBy", "format", "limit", "cursor", "minSeq", "epoch",
            ])
            .replies::<Page<UsageView>>()
            .replies_as(CSV),
        Route::new(get.clone(), "/v1/verify", Access::Monitor, verify_log)
            .named("verify", "Check every record, and that a replay gives the stored views")
            .takes::<VerifyQuery>(&["contains"])
            .replies::<Verified>()
            .replies_as(JSON_LINES),
        Route::new(get.clone(), "/v1/replay", Access::Monitor, replay_log)
            .named("replay", "Every view, rebuilt from the log alone")
            .takes::<Query>(&["at"])
            .replies::<Rebuilt>()
            .replies_as(JSON_LINES),
        Route::new(get.clone(), "/v1/export", Access::Administer, |call| {
            send_log(call, JSON_LINES, export::Lines::default())
        })
        .named("export", "The whole log as JSON Lines")
        .replies_as(JSON_LINES),
        Route::new(get, "/v1/backup", Access::Administer, |call| send_log(call, BYTES, backup::Frames))
            .named("backup", "The log's stored bytes, which `gpuledger backup` reads")
            .replies_as(BYTES),
    ]
}

async fn usage(call: Call) -> Result<Response, Refusal> {
    let (app, fabric, query) = (call.app.clone(), call.path("fabric")?, call.query::<Query>()?);
    let is_csv = query.format == Some(Format::Csv);
    if is_csv && (query.limit.is_some() || query.cursor.is_some()) {
        return Err(Code::InvalidQuery.because("format: CSV has all rows, so it takes no limit or cursor"));
    }
    let limit = if is_csv { CSV_ROWS } else { query.page_size()? };
    catch_up(&app, query.epoch, query.min_seq).await?;
    app.ledger.complete_until(query.to).await?;
    let body = app.run(Lane::Search, move || {
        let page = call.app.past.usage(call.caller(), &fabric, &query, limit)?;
        match (is_csv, &page.next) {
            (false, _) => Ok(to_json(&page)),
            (true, None) => Ok(usage_csv(&page.items, query.group_by)),
            (true, Some(_)) => Err(Code::TooLarge.because(format!(
                "CSV has at most {CSV_ROWS} rows; ask for one tenant, a shorter period, or pages of JSON"
            ))),
        }
    });
    reply::bounded(&app, if is_csv { CSV } else { reply::JSON }, body.await?)
}

#[derive(Deserialize, JsonSchema)]
struct VerifyQuery {
    /// A hash that an earlier check gave, which the log must still contain.
    contains: Option<String>,
}

async fn verify_log(call: Call) -> Result<Response, Refusal> {
    let noted = call.query::<VerifyQuery>()?.contains.map(|hash| hash.parse()).transpose();
    let noted = noted.map_err(|_| Code::InvalidQuery.because("contains: a hash has 64 hex digits"))?;
    long_job(call, move |app, progress| verify(app.ledger.store(), Some(app.ledger.state()), noted, progress))
        .await
}

async fn replay_log(call: Call) -> Result<Response, Refusal> {
    let at = call.query::<Query>()?.at;
    if let Some(Moment::Time(time)) = at {
        call.app.ledger.complete_until(Some(time)).await?;
    }
    long_job(call, move |app, progress| rebuild(app.ledger.store(), at, progress)).await
}

/// Answers with the job's result or, if the caller accepts JSON Lines, with its progress and then its result.
/// The job ends when its caller hangs up.
async fn long_job<T: Serialize + Send + 'static>(
    call: Call,
    job: impl FnOnce(&App, &mut dyn FnMut(Progress) -> ControlFlow<()>) -> Result<T, Error> + Send + 'static,
) -> Result<Response, Refusal> {
    let (app, (send, mut updates)) = (call.app.clone(), mpsc::channel(1));
    let wants_lines = call.header("accept")?.is_some_and(|accept| accept.contains(JSON_LINES));
    let work = {
        let (app, send) = (app.clone(), send.clone());
        move || {
            let outcome = job(&app, &mut |progress| {
                send.try_send(Update::Progress(progress)).ok();
                let is_wanted = !send.is_closed() && !app.stopping.is_cancelled();
                if is_wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            match outcome {
                // A result can be huge, so it is printed here and not on the async thread.
                Ok(result) if wants_lines => Update::Done(line(&Update::Done(result))),
                Ok(result) => Update::Done(to_json(&result)),
                Err(error) => Update::Refused(error.into()),
            }
        }
    };
    let runner = app.clone();
    app.tasks.spawn(async move { send.send(runner.run(Lane::Audit, work).await).await.ok() });

    if wants_lines {
        let print = |update| match update {
            Update::Done(line) => Ok::<_, !>(line),
            other => Ok(line(&other)),
        };
        let lines = stream::poll_fn(move |task| updates.poll_recv(task).map(|update| update.map(print)));
        return Ok(reply::content(JSON_LINES, Body::from_stream(lines)));
    }
    loop {
        match updates.recv().await.expect("a job ends with its result") {
            Update::Progress(_) => {}
            Update::Done(json) => return reply::bounded(&app, reply::JSON, json),
            Update::Refused(refusal) => return Err(refusal),
        }
    }
}

fn line(update: &Update<impl Serialize>) -> Vec<u8> {
    let mut line = to_json(update);
    line.push(b'\n');
    line
}

/// Reads the log only as fast as the caller takes it. A stream that is not whole ends in an error.
async fn send_log(call: Call, media_type: &'static str, form: impl Form) -> Result<Response, Refusal> {
    let chunks = Chunks::new(call.app.ledger.store(), form);
    let body = stream::try_unfold((Arc::new(call), chunks), |(call, mut chunks)| async move {
        let (app, store) = (&call.app, call.app.ledger.store().clone());
        app.ledger.peek(|state| call.caller().check(state))?;
        if app.stopping.is_cancelled() {
            return Err(Code::Unavailable.because("the ledger is stopping"));
        }
        let (chunk, chunks) = app.run(Lane::Page, move || (chunks.next(&store), chunks)).await;
        Ok(chunk.map(|chunk| (chunk, (call, chunks))))
    });
    Ok(reply::content(media_type, Body::from_stream(body)))
}
