//! `demo`: a throw-away ledger with a past, a simulated fabric and two leaks.

mod fleet;
mod history;
mod managers;
mod story;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::Args;
use gpuledger_domain::{Reader, State};
use gpuledger_engine::{Config, Engine, Ledger, Principal};
use gpuledger_schema::*;
use gpuledger_server::{Listen, Server, new_secret};
use serde_json::Value;

use self::managers::{Managers, everything};
use self::story::Story;
use crate::exit::Exit;
use crate::{output, serve};

const FABRIC: &str = "east";
const OPERATOR: Name = Name::constant("operations");
/// A real fabric's is minutes, which nobody would watch.
const GRACE_SECONDS: u32 = 2;
const REPORT_EVERY: Duration = Duration::from_secs(2);
/// What the sources promise. It is long, so that a busy laptop does not make them stale.
const INTERVAL_SECONDS: u32 = 30;

/// Serve a throw-away ledger with a realistic fleet, its history and a leak
#[derive(Args)]
#[command(after_help = "Examples:\n  gpuledger demo\n  gpuledger demo --listen 127.0.0.1:8089")]
pub(crate) struct Demo {
    /// Port 0 takes any free one. Beyond loopback, its token travels in plain text
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
}

impl Demo {
    pub(crate) async fn run(self) -> Result<Exit> {
        // From here on, Ctrl-C leaves time to delete the folder.
        let interrupted = serve::stop_signal()?;
        let token = new_secret();
        let (address, max_connections) = (self.listen, Listen::MAX_CONNECTIONS);
        let server = Server::bind(&Listen { address, tls: None, allow_plain_text: true, max_connections })?;
        let data = tempfile::Builder::new().prefix("gpuledger-demo-").tempdir()?;
        output::note("making a fleet and its history");
        let managers = history::write(data.path())?;
        let engine = Engine::open(Config { disk_reserve: 0, ..Config::new(data.path()) })?;

        let live = Live { ledger: engine.ledger(), managers };
        let story = Story { url: server.url(), token: token.clone(), server: live.free_server()? };
        let mut played = Ok(Exit::Done);
        let ended = async {
            tokio::select! {
                biased;
                () = interrupted => {}
                result = live.play(story) => played = result,
            }
        };
        serve::serve_until(server, engine, gpuledger_server::Config::new(token), ended).await?;
        played
    }
}

struct Live {
    ledger: Ledger,
    managers: Managers,
}

impl Live {
    fn free_server(&self) -> Result<String> {
        let servers = reader(&self.ledger.state(), self.ledger.now())?.servers(&everything())?.items;
        let free =
            servers.iter().rfind(|server| server.name.starts_with("h100") && server.free_gpus == server.gpus);
        Ok(free.context("no server is free for the story")?.name.to_string())
    }

    /// Ends only with an error.
    async fn play(mut self, story: Story) -> Result<Exit> {
        story.grant().await?;
        let acme = Query { tenant: Some("acme".parse()?), ..Query::new() };
        for granted in reader(&self.ledger.state(), self.ledger.now())?.allocations(&acme)?.items {
            self.managers.stick(&granted.tenant, granted.holds);
        }
        self.report().await?;
        let told = async { story.leak().await.and_then(|()| story.invite()) };
        tokio::try_join!(told, self.keep_reporting()).map(|_| Exit::Done)
    }

    async fn keep_reporting(&mut self) -> Result<()> {
        loop {
            tokio::time::sleep(REPORT_EVERY).await;
            self.report().await?;
        }
    }

    async fn report(&mut self) -> Result<()> {
        let now = self.ledger.now();
        for (source, report) in
            self.managers.report(&reader(&self.ledger.state(), now)?, now, Some(INTERVAL_SECONDS))?
        {
            let principal = Principal::trusted(Caller::new(source, Role::Source));
            let bytes = json_len(&report);
            // Whatever the user has done to the fleet, the demo goes on.
            if let Answer::Refused(problem) =
                self.ledger.submit_one(&principal, command(report)?, bytes).await
            {
                output::note(format_args!("a simulated report was refused: {problem}"));
            }
        }
        Ok(())
    }
}

fn reader(state: &State, now: Time) -> Result<Reader<'_>> {
    static CALLER: Caller = Caller::new(OPERATOR, Role::Reader);
    Ok(state.read(now, &CALLER, &FABRIC.parse()?)?)
}

fn addressed(mut fields: Value) -> String {
    fields["fabric"] = FABRIC.into();
    fields.to_string()
}

fn command(fields: Value) -> Result<Checked> {
    Ok(Command::parse(&addressed(fields))?.checked()?)
}
