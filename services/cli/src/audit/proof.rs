//! `verify` and `replay`.

use anyhow::Result;
use clap::Args;
use gpuledger_replay::{Mark, Rebuilt, Verified, rebuild, verify};
use gpuledger_schema::{Moment, Query};
use gpuledger_store::Hash;

use super::job::{Bar, Source};
use crate::{Context, output, parse, show};

/// Check the hash chain, and that a replay gives the stored views
#[derive(Args)]
#[command(
    after_help = "Keep the hash that it prints somewhere else: --contains then proves that nothing up to
there was rewritten. Exit status 1 names the first bad position.

Examples:
  gpuledger verify
  gpuledger verify --data /backups/2027-01-05 \\
    --contains 5d1c0a7be3f94c6280b1d2e7a9f3c4586e0d7b1a2c93f8e4d5a6b7c8091a2b3c"
)]
pub(crate) struct Verify {
    #[command(flatten)]
    source: Source,
    /// Fail unless the log still contains this hash, which an earlier check printed
    #[arg(long, value_name = "HASH")]
    contains: Option<Hash>,
}

impl Verify {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { source, contains } = self;
        let (query, bar) = ([("contains", contains.map(|hash| hash.to_string()))], Bar::new("verifying"));
        let verified: Verified = source
            .run(context, ("verify", &query), bar, |store, progress| verify(store, None, contains, progress))
            .await?;
        output::warnings(&verified.warnings);
        if context.json {
            return output::json(&verified);
        }
        output::line("the log is whole, and a replay gives the stored views")?;
        show::facts([
            ("ledger", verified.ledger.to_string()),
            ("epoch", verified.epoch.to_string()),
            ("snapshots", verified.snapshots.to_string()),
            ("contains", output::optional(&verified.contains.as_ref().map(place))),
            ("head", place(&verified.head)),
            ("hash", verified.head.hash),
        ])
    }
}

pub(super) fn place(mark: &Mark) -> String {
    format!("seq {} (record {}, {})", mark.seq, mark.record, output::time(mark.at))
}

/// Rebuild every view from the log alone, and print them
#[derive(Args)]
#[command(after_help = "It uses no snapshot or index. For one view, `--at` on its own subcommand is quicker.

Examples:
  gpuledger replay --json
  gpuledger replay --data /var/lib/gpuledger --at '2027-01-05 03:12'")]
pub(crate) struct Replay {
    #[command(flatten)]
    source: Source,
    /// Stop at a seq or a time, such as '2027-01-05 03:12' (UTC) or '3d ago'
    #[arg(long, value_name = "MOMENT", value_parser = parse::moment)]
    at: Option<Moment>,
}

impl Replay {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let Self { source, at } = self;
        let (query, bar) = (Query { at, ..Query::new() }, Bar::new("replaying"));
        let rebuilt: Rebuilt = source
            .run(context, ("replay", &query), bar, |store, progress| rebuild(store, at, progress))
            .await?;
        if context.json {
            return output::json(&rebuilt);
        }
        output::line(format_args!("replayed to seq {}, {}", rebuilt.seq, output::time(rebuilt.at)))?;
        for views in rebuilt.fabrics {
            show::section(&[views.fabric])?;
            show::section(&views.tenants)?;
            show::section(&views.servers)?;
            show::section(&views.devices)?;
            show::section(&views.ports)?;
            show::section(&views.allocations)?;
            show::section(&views.findings)?;
            show::section(&views.sources)?;
        }
        Ok(())
    }
}
