//! What the subcommands that take the whole log share: where it is, and how far they are.

use std::io::{self, BufRead, BufReader};
use std::ops::ControlFlow;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail};
use clap::Args;
use futures_util::TryStreamExt;
use gpuledger_replay::{Error, Progress, Update};
use gpuledger_schema::Problem;
use gpuledger_store::Store;
use indicatif::ProgressBar;
use reqwest::Method;
use reqwest::header::ACCEPT;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::{Context, output};

pub(super) struct Bar(ProgressBar);

impl Bar {
    pub(super) fn new(doing: &'static str) -> Self {
        Self(
            output::progress("{msg} {wide_bar} {human_pos}/{human_len} events, {eta} left", None)
                .with_message(doing),
        )
    }

    pub(super) fn show(&self, Progress { done, total }: Progress) {
        if self.0.length() != Some(total) {
            self.0.set_length(total);
        }
        self.0.set_position(done);
    }
}

#[derive(Args)]
pub(super) struct Source {
    /// Read a stopped ledger's folder, or a backup [default: ask the running ledger]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

impl Source {
    /// None if the running ledger is to be asked.
    pub(super) fn open(&self) -> Result<Option<Store>> {
        self.data.as_deref().map(Store::read).transpose().map_err(|error| match error {
            gpuledger_store::Error::Locked(_) => anyhow::anyhow!("{error}; leave out --data to ask it"),
            error => error.into(),
        })
    }

    /// Does a job on the folder, or has the running ledger do it at `/v1/{route}`.
    pub(super) async fn run<T: DeserializeOwned + Send + 'static>(
        &self,
        context: &Context,
        (route, query): (&str, &impl Serialize),
        bar: Bar,
        job: impl FnOnce(&Store, &dyn Fn(Progress) -> ControlFlow<()>) -> Result<T, Error>,
    ) -> Result<T> {
        if let Some(store) = self.open()? {
            let show = |progress| {
                bar.show(progress);
                ControlFlow::Continue(())
            };
            return Ok(job(&store, &show)?);
        }
        let follow = move |updates: Box<dyn BufRead>| {
            for line in updates.lines() {
                match serde_json::from_str(&line.context("the ledger's answer broke off")?)? {
                    Update::Progress(progress) => bar.show(progress),
                    Update::Done(result) => return Ok(result),
                    Update::Refused(refusal) => bail!(Problem::from(refusal)),
                }
            }
            bail!("the ledger's answer broke off")
        };
        download(context, route, query, follow).await
    }
}

/// Hands the body of `GET /v1/{route}` to code that blocks.
pub(super) async fn download<T: Send + 'static>(
    context: &Context,
    route: &str,
    query: &impl Serialize,
    read: impl FnOnce(Box<dyn BufRead>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let client = context.client()?;
    let request = client.request(Method::GET, &[route]).query(query).header(ACCEPT, "application/jsonl, */*");
    let body = client.send(request).await?.bytes_stream().map_err(io::Error::other);
    let body = BufReader::with_capacity(256 << 10, SyncIoBridge::new(StreamReader::new(body)));
    tokio::task::spawn_blocking(|| read(Box::new(body))).await?
}
