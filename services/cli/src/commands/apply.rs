//! `apply`: commands as the API takes them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context as _, Result, bail, ensure};
use clap::Args;
use gpuledger_schema::{Answer, json_len, limits};
use itertools::Itertools;
use serde_json::{Deserializer, Map, Value};

use super::{Addressed, Envelope, reply};
use crate::client::new_id;
use crate::exit::Exit;
use crate::output::{self, Table, cells, optional};
use crate::{Context, describe};

type Fields = Map<String, Value>;

/// Send JSON commands from a file, in order and each on its own
#[derive(Args)]
#[command(
    after_help = r#"The options fill in what a command leaves out. With --id ID, command N gets the id ID-N, so
the file can be applied again after a failure. Exits with 1 if any command is refused.

Examples:
  gpuledger apply tenants.json --id onboarding-7
  echo '{"type":"release","tenant":"acme","all":true}' | gpuledger apply -"#
)]
pub(crate) struct Apply {
    /// One command, an array of them or JSON Lines; `-` is standard input
    file: PathBuf,
    #[command(flatten)]
    to: Addressed,
}

impl Apply {
    pub(super) async fn run(self, context: &Context) -> Result<Exit> {
        let Addressed { fabric, envelope: Envelope { id, reason, dry_run } } = self.to;
        let (mut commands, is_single) =
            read(&self.file).with_context(|| format!("cannot read {}", self.file.display()))?;
        let client = context.client()?;
        let id = id.unwrap_or_else(new_id);
        let needs_fabric = commands.iter().any(|command| !command.contains_key("fabric"));
        let fabric = if needs_fabric { Some(fabric.resolve(&client).await?) } else { None };
        for (number, command) in (1..).zip(&mut commands) {
            let defaults = [
                ("id", Some(format!("{id}-{number}"))),
                ("fabric", fabric.as_deref().map(Into::into)),
                ("reason", reason.clone()),
            ];
            for (field, default) in defaults {
                if let Some(default) = default.filter(|_| command.get(field).is_none_or(Value::is_null)) {
                    command.insert(field.to_owned(), default.into());
                }
            }
            if dry_run {
                command.insert("dryRun".to_owned(), true.into());
            }
        }

        let mut answers = Vec::<Answer>::new();
        for batch in batches(&commands) {
            let answered = client.submit::<Vec<Answer>>(&batch, &id).await;
            answers.extend(answered.with_context(|| format!("at command {}", answers.len() + 1))?);
        }
        output::even_if_closed(match context.json {
            true if is_single => output::json(&answers[0]),
            true => output::json(&answers),
            false => print(&commands, &answers),
        })?;
        let exits = answers.iter().map(|answer| match answer {
            Answer::Refused(_) => Exit::Failed,
            Answer::Done(reply) => reply::exit(reply),
        });
        Ok(exits.filter(|&exit| exit != Exit::Done).min().unwrap_or(Exit::Done))
    }
}

/// The commands, and whether the file is just one object.
fn read(file: &Path) -> Result<(Vec<Fields>, bool)> {
    let text = if file == "-" { io::read_to_string(io::stdin()) } else { fs::read_to_string(file) }?;
    let values: Vec<Value> =
        Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter().try_collect()?;
    let is_single = matches!(values[..], [Value::Object(_)]);
    let items = values.into_iter().flat_map(|value| match value {
        Value::Array(batch) => batch,
        single => vec![single],
    });
    let mut commands = Vec::new();
    for item in items {
        let Value::Object(fields) = item else {
            bail!("command {} is not a JSON object", commands.len() + 1)
        };
        commands.push(fields);
    }
    ensure!(!commands.is_empty(), "it holds no command");
    Ok((commands, is_single))
}

/// Splits them where a request would be too long or too large.
fn batches(mut rest: &[Fields]) -> impl Iterator<Item = &[Fields]> {
    std::iter::from_fn(move || {
        let mut bytes = "[".len();
        let fitting = rest.iter().take(limits::BATCH_COMMANDS).take_while(|command| {
            bytes += json_len(command) + ",".len();
            bytes <= limits::BODY_BYTES
        });
        // One that is too large by itself goes alone, for the ledger to refuse.
        let length = fitting.count().max(1);
        rest.split_off(..length)
    })
}

fn print(commands: &[Fields], answers: &[Answer]) -> Result<()> {
    let mut table = Table::new(["#", "TYPE", "OUTCOME", "DETAIL"]);
    for (number, (command, answer)) in (1..).zip(commands.iter().zip(answers)) {
        let (outcome, detail) = match answer {
            Answer::Refused(problem) => (problem.outcome.to_string(), problem.to_string()),
            Answer::Done(reply) => {
                output::warnings(
                    &reply.warnings.iter().map(|text| format!("command {number}: {text}")).collect_vec(),
                );
                let holds = describe::holds(reply.holds.as_deref().unwrap_or_default());
                let parts = [optional(&reply.allocation), optional(&reply.verdict), holds];
                (reply::outcome(reply), parts.iter().filter(|part| !part.is_empty()).join(" "))
            }
        };
        table.row(cells![number, optional(&command.get("type").and_then(Value::as_str)), outcome, detail]);
    }
    table.print()
}
