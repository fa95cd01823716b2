//! The HTTP client. A refusal comes back as an error that downcasts to [`Problem`].

mod connection;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use clap::Args;
pub(crate) use connection::*;
use gpuledger_schema::{
    Answer, Code, Command, CommandId, FabricName, FabricView, Page, Problem, Query, Reply, limits,
};
use itertools::Itertools;
use reqwest::header::RETRY_AFTER;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::exit::Usage;
use crate::output;

/// How long one attempt at a command or a page may take.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(300);
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    url: Url,
    retry_for: Duration,
    token_file: Option<PathBuf>,
}

/// Why one attempt failed.
enum Setback {
    /// The same request may yet succeed, after the pause that the ledger asked for.
    Passing(anyhow::Error, Option<Duration>),
    Final(anyhow::Error),
}

impl From<reqwest::Error> for Setback {
    fn from(error: reqwest::Error) -> Self {
        let is_tls = std::iter::successors(Some(&error as &dyn std::error::Error), |error| {
            // An I/O error hides the error that it wraps from `source`.
            let wrapped = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
            wrapped.map(|wrapped| wrapped as _).or(error.source())
        })
        .any(|error| error.is::<rustls::Error>());
        let origin = error.url().map(|url| format!(" at {}", url.origin().ascii_serialization()));
        let cause = anyhow::Error::new(error).root_cause().to_string();
        let error = anyhow!("no answer from the ledger{}: {cause}", origin.unwrap_or_default());
        if is_tls { Self::Final(error) } else { Self::Passing(error, None) }
    }
}

impl Client {
    /// A request for `/v1/` and these path segments, each of which may be any name.
    pub(crate) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        self.http.request(method, url)
    }

    /// Sends a request once, and leaves the body of a success to be read as a stream.
    pub(crate) async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        attempt(request)
            .await
            .map_err(|(Setback::Passing(error, _) | Setback::Final(error))| self.trace_token(error))
    }

    /// The file may be another ledger's, as after a restore into a new folder.
    fn trace_token(&self, error: anyhow::Error) -> anyhow::Error {
        match (&self.token_file, error.downcast_ref::<Problem>()) {
            (Some(file), Some(Problem { code: Code::Unauthorized, .. })) => {
                error.context(format!("with the token in {}", file.display()))
            }
            _ => error,
        }
    }

    /// The same, with retries, for a request that is safe to repeat.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.retrying(request, attempt).await
    }

    /// The JSON answer to a request that is safe to repeat.
    pub(crate) async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let whole = |request| async { Ok(attempt(request).await?.bytes().await?) };
        let body = self.retrying(request.timeout(ANSWER_TIMEOUT), whole).await?;
        serde_json::from_slice(&body).with_context(|| format!("cannot read the answer of {}", self.url))
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &impl Serialize) -> Result<T> {
        self.fetch(self.request(Method::GET, path).query(query)).await
    }

    /// Every page of a list as one. `query.limit` bounds the whole, and `next` then says that there is more.
    pub(crate) async fn list<T: DeserializeOwned>(&self, path: &[&str], query: &Query) -> Result<Page<T>> {
        self.pages(query, |query| self.request(Method::GET, path).query(query)).await
    }

    /// The same, for a list that takes more than a `GET`.
    pub(crate) async fn pages<T: DeserializeOwned>(
        &self,
        query: &Query,
        request: impl Fn(&Query) -> RequestBuilder,
    ) -> Result<Page<T>> {
        let most = query.limit.unwrap_or(usize::MAX);
        let mut query = Query { limit: Some(most.min(limits::PAGE_ITEMS)), ..query.clone() };
        let mut all: Page<T> = self.fetch(request(&query)).await?;
        while all.next.is_some() && all.items.len() < most {
            query.cursor = all.next.take();
            query.limit = Some((most - all.items.len()).min(limits::PAGE_ITEMS));
            let page: Page<T> = self.fetch(request(&query)).await?;
            all.items.extend(page.items);
            all.next = page.next;
        }
        Ok(all)
    }

    /// Sends a command under its id or a new one, so that it is applied once however often it is retried.
    pub(crate) async fn command(&self, mut command: Command) -> Result<Reply> {
        let id = command.id.get_or_insert_with(new_id).clone();
        match self.submit(&command, &id).await? {
            Answer::Done(reply) => Ok(reply),
            Answer::Refused(problem) => Err(problem.into()),
        }
    }

    /// Sends commands that all have ids, which `--id` with this value would give them again.
    pub(crate) async fn submit<T: DeserializeOwned>(
        &self,
        body: &impl Serialize,
        id: &CommandId,
    ) -> Result<T> {
        let answer = self.fetch(self.request(Method::POST, &["commands"]).json(body)).await;
        let id = output::shell_word(id);
        answer.map_err(|error| match error.downcast_ref::<Problem>() {
            Some(problem) if problem.status < 500 => error,
            _ => error.context(format!("the outcome is unknown; it is safe to repeat with --id {id}")),
        })
    }

    pub(crate) async fn fabrics(&self, query: &Query) -> Result<Vec<FabricName>> {
        let fabrics = self.list::<FabricView>(&["fabrics"], query).await?;
        Ok(fabrics.items.into_iter().map(|fabric| fabric.name).collect())
    }

    async fn retrying<T, Attempt: Future<Output = Result<T, Setback>>>(
        &self,
        request: RequestBuilder,
        attempt: impl Fn(RequestBuilder) -> Attempt,
    ) -> Result<T> {
        let mut deadline = None;
        let mut pause = FIRST_PAUSE;
        loop {
            let copy = request.try_clone().context("the request cannot be built")?;
            let (error, asked) = match attempt(copy).await {
                Ok(answer) => return Ok(answer),
                Err(Setback::Final(error)) => return Err(self.trace_token(error)),
                Err(Setback::Passing(error, asked)) => (error, asked),
            };
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + self.retry_for);
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(error);
            }
            if pause == FIRST_PAUSE {
                output::note(format_args!("{error:#}; retrying for {:?}", self.retry_for));
            }
            // The jitter keeps the clients of a restarted ledger from coming back all at once.
            tokio::time::sleep(asked.unwrap_or(pause).min(left).mul_f64(1.0 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

async fn attempt(request: RequestBuilder) -> Result<Response, Setback> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let url = response.url().clone();
    let error = match serde_json::from_slice::<Problem>(&response.bytes().await?) {
        Ok(problem) => problem.into(),
        Err(_) => anyhow!("{url} answered {status}, and not as a ledger does"),
    };
    Err(match status {
        // A proxy answers the other two for a ledger that is restarting.
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::BAD_GATEWAY | StatusCode::GATEWAY_TIMEOUT => {
            Setback::Passing(error, asked.map(Duration::from_secs))
        }
        _ => Setback::Final(error),
    })
}

pub(crate) fn new_id() -> CommandId {
    uuid::Uuid::new_v4().to_string().parse().expect("a UUID is a valid command id")
}

#[derive(Args)]
pub(crate) struct FabricArg {
    /// The fabric; may be left out when there is only one
    #[arg(long, short, env = "GPULEDGER_FABRIC")]
    pub(crate) fabric: Option<FabricName>,
}

impl FabricArg {
    pub(crate) async fn resolve(&self, client: &Client) -> Result<FabricName> {
        if let Some(fabric) = &self.fabric {
            return Ok(fabric.clone());
        }
        match client.fabrics(&Query::default()).await.context("cannot choose without --fabric")?.as_slice() {
            [only] => Ok(only.clone()),
            [] => Err(anyhow!("there is no fabric yet: create one with `gpuledger fabric create`")),
            many => Err(Usage(format!("choose with --fabric: {}", many.iter().join(", "))).into()),
        }
    }
}
