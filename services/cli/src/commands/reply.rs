//! What a command was answered with.

use anyhow::Result;
use gpuledger_schema::{Command, Outcome, Reply, Verdict};

use crate::exit::Exit;
use crate::output::{self, optional};
use crate::{Context, describe, show};

pub(super) fn show(context: &Context, command: &Command, reply: &Reply) -> Result<Exit> {
    output::warnings(&reply.warnings);
    output::even_if_closed(if context.json { output::json(reply) } else { print(context, command, reply) })?;
    Ok(exit(reply))
}

pub(super) fn exit(reply: &Reply) -> Exit {
    match (&reply.sync, reply.verdict) {
        (Some(sync), _) if sync.set_aside => Exit::Failed,
        (_, Some(Verdict::Leaking)) => Exit::Alarm,
        _ => Exit::Done,
    }
}

pub(super) fn outcome(reply: &Reply) -> String {
    match reply.outcome {
        Outcome::Applied if reply.dry_run && !reply.replayed => "would be applied (dry run)".to_owned(),
        outcome if reply.replayed => format!("{outcome} before, under the same id"),
        outcome => outcome.to_string(),
    }
}

fn print(context: &Context, command: &Command, reply: &Reply) -> Result<()> {
    show::facts([
        ("outcome", outcome(reply)),
        ("seq", optional(&(!reply.dry_run).then_some(reply.seq))),
        ("allocation", optional(&reply.allocation)),
        ("expires", optional(&reply.expires_at.map(output::time))),
        ("verdict", optional(&reply.verdict.map(|verdict| format!("{verdict}: {}", meaning(verdict))))),
    ])?;
    match &reply.holds {
        Some(holds) => show::section(&describe::groups(holds))?,
        None => reply.events.iter().try_for_each(|event| {
            let tenant = event.tenant().map(|tenant| format!(" {tenant}"));
            output::line(format_args!("  {}{}: {}", event.kind(), optional(&tenant), describe::event(event)))
        })?,
    }
    // Creating or updating a tenant changes none of them.
    if let (Some(counters), Some(_)) = (&reply.counters, &reply.holds) {
        show::counters(counters)?;
    }
    show::section(reply.leaks.as_deref().unwrap_or_default())?;
    if let (Some(Verdict::Leaking), Some(tenant)) = (reply.verdict, command.action.tenant()) {
        let leaks = context.pasteable("leaks", &[("fabric", &command.fabric), ("tenant", tenant)]);
        output::line("")?;
        output::line(format_args!("For the units and the repair: {leaks}"))?;
    }
    Ok(())
}

fn meaning(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Leaking => "the tenant still has what it should not",
        Verdict::Pending => "it is too early to tell",
        Verdict::Clean => "a source confirms it on every plane",
        Verdict::Unverified => "no source confirms it on every plane",
    }
}
