//! Scenarios as text. Each line is a step, with what must come of it after `=>`, both in YAML's flow style.
//!
//! | Step | Does |
//! |---|---|
//! | `given {planes: [..], servers: 2, grace: 600}` | a fabric with tenants `a` and `b`, and servers `s1`… of 8 GPUs |
//! | `TYPE {fields}` | a command, which must not be refused unless a code is expected; `as $name` keeps its allocation |
//! | `report {fields}`, `list {fields}` | a `sync` from source `fm`, and one of a server's inventory from `smi` |
//! | `repair {kind, action, revision?}` | `resolve` of the first open finding of that kind |
//! | `wait 10m`, `down 10m`, `restore` | time passes, with the ledger up or down; a new epoch begins |
//! | `be NAME`, `be operator` | the steps that follow have that tenant's token, or the operator's again |
//! | `findings`, `devices`, `ports`, `allocations`, `sources` | a list, with its filters |
//! | `tenant NAME`, `fabric`, `usage`, `events` | other reads; `events` are those of the last entry |
//! | `slots SERVER` | a letter for the state of each slot: **h**eld, **a**bsent, **q**uarantined, **u**nhealthy, **w**ithheld, **f**ree |
//!
//! An expected object names only the fields that matter, a list has exactly its items, and `"~text"` is any
//! string that contains the text. `-5s` as `observedAt` is so long ago, and `--5s` so far ahead.

use std::collections::HashMap;

use gpuledger_domain::Usage;
use gpuledger_schema::*;
use serde_json::{Value, json};

use crate::ledger::Ledger;

#[track_caller]
pub(crate) fn check(script: &str) {
    let (mut ledger, mut names) = (Ledger::new(), HashMap::<String, String>::new());
    // A line that begins with `=>` or `|` goes on with the one before.
    let joined = script
        .lines()
        .map(str::trim)
        .collect::<Vec<_>>()
        .join("\n")
        .replace("\n=>", " =>")
        .replace("\n|", " ");
    for line in joined.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (step, keep) = line.split_once(" as $").unwrap_or((line, ""));
        let step = names.iter().fold(step.to_owned(), |step, (name, value)| step.replace(name, value));
        let (step, expected) =
            step.split_once("=>").map_or((&*step, None), |(step, expected)| (step, Some(yaml(expected))));
        let (verb, argument) = step.trim().split_once(' ').unwrap_or((step.trim(), "{}"));
        let result = run(&mut ledger, verb, argument.trim());
        let as_expected = match &expected {
            Some(Value::String(word)) if result.is_object() => {
                result["code"] == *word || result["outcome"] == *word
            }
            Some(expected) => matches(&result, expected),
            None => result["outcome"] != "refused",
        };
        assert!(as_expected, "at `{line}`\ncame {result}");
        if !keep.is_empty() {
            names.insert(format!("${keep}"), result["allocation"].as_str().unwrap().to_owned());
        }
    }
    ledger.check_replay();
}

fn run(ledger: &mut Ledger, verb: &str, argument: &str) -> Value {
    let query = || serde_json::from_value::<Query>(yaml(argument)).unwrap();
    match verb {
        "given" => given(ledger, &yaml(argument)),
        "wait" => json!(ledger.pass(micros(argument))),
        "down" => json!(ledger.down_for(micros(argument))),
        "be" => json!(ledger.act_as(argument)),
        "restore" => json!(ledger.start_epoch()),
        "findings" => json!(ledger.read().findings(&query()).unwrap().items),
        "devices" => json!(ledger.read().devices(&query()).unwrap().items),
        "ports" => json!(ledger.read().ports(&query()).unwrap().items),
        "allocations" => json!(ledger.read().allocations(&query()).unwrap().items),
        "sources" => json!(ledger.read().sources(&query()).unwrap().items),
        "tenant" => json!(ledger.read().tenant(argument).unwrap()),
        "fabric" => json!(ledger.read().fabric()),
        "events" => json!(ledger.log.last().unwrap().1.events()),
        "usage" => usage(ledger),
        "slots" => {
            let slots = ledger.read().server(argument).unwrap().slots;
            json!(slots.iter().map(|slot| slot.state.to_string().remove(0)).collect::<String>())
        }
        "repair" => {
            let fields = yaml(argument);
            let finding =
                ledger.open_findings().into_iter().find(|finding| json!(finding.kind) == fields["kind"]);
            let finding = finding.unwrap_or_else(|| panic!("no such finding is open: {argument}"));
            let revision = fields.get("revision").cloned().unwrap_or(json!(finding.revision));
            json!(ledger.send(json!({"type": "resolve", "finding": finding.id, "revision": revision, "action": fields["action"]})))
        }
        "report" => send(ledger, json!({"type": "sync", "source": "fm"}), yaml(argument)),
        "list" => {
            let mut server = yaml(argument);
            let source = server.as_object_mut().unwrap().remove("source").unwrap_or(json!("smi"));
            send(ledger, json!({"type": "sync", "source": source}), json!({"servers": [server]}))
        }
        _ => send(ledger, json!({"type": verb}), yaml(argument)),
    }
}

fn given(ledger: &mut Ledger, fields: &Value) -> Value {
    let planes = fields.get("planes").cloned().unwrap_or(json!(["compute", "infiniband"]));
    ledger.must(json!({"type": "createFabric", "planes": planes, "graceSeconds": fields["grace"]}));
    ledger.must(json!({"type": "createTenant", "tenant": "a"}));
    ledger.must(json!({"type": "createTenant", "tenant": "b"}));
    let servers = (1..=fields["servers"].as_u64().unwrap_or(2))
        .map(|number| json!({"name": format!("s{number}"), "gpus": 8, "model": "H100"}));
    json!(ledger.must(json!({"type": "sync", "source": "cmdb", "servers": servers.collect::<Vec<_>>()})))
}

fn send(ledger: &mut Ledger, mut command: Value, fields: Value) -> Value {
    command.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    if let Some(ago) = command["observedAt"].as_str().and_then(|text| text.strip_prefix('-')) {
        command["observedAt"] = json!(Time::from_micros(ledger.now.micros() - micros(ago)));
    }
    json!(ledger.send(command))
}

/// Each tenant's GPU-hours so far, rounded to hide the milliseconds between steps.
fn usage(ledger: &Ledger) -> Value {
    let mut sums = std::collections::BTreeMap::<_, Usage>::new();
    for meter in ledger.state.meters(&"east".parse().unwrap(), ledger.now) {
        let sum = sums.entry(meter.tenant.to_string()).or_default();
        *sum += meter.usage;
    }
    let hours = |sum| (Usage::hours(sum) * 100.0).round() / 100.0;
    let row = |usage: Usage| json!({"held": hours(usage.held), "unhealthy": hours(usage.unhealthy), "leaked": hours(usage.leaked), "unused": hours(usage.unused)});
    sums.into_iter().map(|(tenant, usage)| (tenant, row(usage))).collect()
}

fn matches(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, expected)| matches(&actual[name], expected))
        }
        (Value::Array(items), Value::Array(expected)) => {
            items.len() == expected.len()
                && items.iter().zip(expected).all(|(item, expected)| matches(item, expected))
        }
        (Value::Number(actual), Value::Number(expected)) => actual.as_f64() == expected.as_f64(),
        (Value::String(text), Value::String(part)) if part.starts_with('~') => text.contains(&part[1..]),
        _ => actual == expected,
    }
}

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn micros(text: &str) -> i64 {
    let (number, unit) = text.split_at(text.len() - 1);
    let seconds = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)]
        .into_iter()
        .find(|&(name, _)| name == unit)
        .unwrap()
        .1;
    number.parse::<i64>().unwrap() * seconds * Time::SECOND
}

/// A test for each named script.
macro_rules! scenarios {
    ($($name:ident $script:literal)*) => {$(
        #[test]
        fn $name() {
            crate::script::check($script);
        }
    )*};
}
pub(crate) use scenarios;
