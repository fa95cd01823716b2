//! `diff`: what differs between two moments.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use clap::Args;
use gpuledger_schema::{Code, FabricName, FabricView, Hold, Moment, Page, Problem, Query, Seq};
use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::client::{Client, FabricArg};
use crate::output::{self, Table, cells};
use crate::{Context, describe, parse};

/// One of the lists of a fabric.
struct View {
    list: &'static str,
    /// The fields that make an item the same one at both moments.
    identity: &'static [&'static str],
    /// Those by which people know it.
    name: &'static [&'static str],
    /// Those that are compared. The others follow from these, or from the clock.
    compared: &'static [&'static str],
}

const VIEWS: [View; 6] = [
    View {
        list: "tenants",
        identity: &["id"],
        name: &["name"],
        compared: &["description", "maxGpusAllowed", "aliases", "counters", "resources", "verdict"],
    },
    View {
        list: "servers",
        identity: &["name"],
        name: &["name"],
        compared: &[
            "gpus",
            "healthy",
            "quarantined",
            "tenants",
            "dedicatedTo",
            "labels",
            "aliases",
            "traits",
            "resources",
        ],
    },
    View {
        list: "devices",
        identity: &["server", "name"],
        name: &["server", "name"],
        compared: &[
            "state",
            "tenant",
            "shares",
            "healthy",
            "absent",
            "quarantined",
            "gpuId",
            "uuid",
            "model",
            "traits",
            "resources",
        ],
    },
    View {
        list: "ports",
        identity: &["server", "device", "plane"],
        name: &["server", "device", "plane"],
        compared: &["state", "tenant", "guid", "membership"],
    },
    View {
        list: "allocations",
        identity: &["id"],
        name: &["id"],
        compared: &["tenant", "holds", "expiresAt"],
    },
    View {
        list: "findings",
        identity: &["kind", "tenant", "counter", "source"],
        name: &["kind", "tenant", "counter", "source"],
        compared: &["state", "ledger", "observed", "revision"],
    },
];

/// Show what differs between two moments: tenants, servers, devices, ports, allocations and findings
#[derive(Args)]
#[command(after_help = "A moment is a seq, or a time in UTC.

Examples:
  gpuledger diff '1d ago'
  gpuledger diff '2027-01-05 03:00' '2027-01-05 04:00' --only tenants,findings
  gpuledger diff 120 180 --json")]
pub(crate) struct Diff {
    /// The first moment
    #[arg(value_parser = parse::moment)]
    from: Moment,
    /// The second [default: now]
    #[arg(value_parser = parse::moment)]
    to: Option<Moment>,
    #[command(flatten)]
    fabric: FabricArg,
    /// Only these lists
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = VIEWS.map(|view| view.list))]
    only: Vec<String>,
}

type Fields = Map<String, Value>;

#[derive(Serialize)]
struct Change {
    list: &'static str,
    name: String,
    /// The fields that differ. Null if it did not exist.
    before: Option<Fields>,
    after: Option<Fields>,
}

impl Diff {
    pub(super) async fn run(self, context: &Context) -> Result<()> {
        let client = context.client()?;
        let fabric = self.fabric.resolve(&client).await?;
        client.get::<FabricView>(&["fabrics", &fabric], &Query::new()).await?;
        let to = match self.to {
            Some(to) => to,
            // Every list must be of the same moment.
            None => Moment::Seq(seq_at(&client, None).await?),
        };
        let seqs = (seq_at(&client, Some(self.from)).await?, seq_at(&client, Some(to)).await?);

        let mut changes = Vec::new();
        for view in
            VIEWS.iter().filter(|view| self.only.is_empty() || self.only.iter().any(|only| only == view.list))
        {
            let (before, after) =
                (view.read(&client, &fabric, self.from).await?, view.read(&client, &fabric, to).await?);
            changes.extend(view.compare(before, after).sorted_by(|left, right| left.name.cmp(&right.name)));
        }
        if context.json {
            return output::json(&json!({"from": seqs.0, "to": seqs.1, "items": changes}));
        }
        let moment = |moment, seq| match moment {
            Moment::Seq(_) => format!("seq {seq}"),
            Moment::Time(time) => format!("{} (UTC, seq {seq})", output::time(time)),
        };
        output::note(format_args!(
            "{} changes from {} to {}",
            changes.len(),
            moment(self.from, seqs.0),
            moment(to, seqs.1)
        ));
        let mut table = Table::new(["LIST", "NAME", "CHANGE", "DETAIL"]);
        changes.iter().for_each(|change| table.row(change.cells()));
        if changes.is_empty() { Ok(()) } else { table.print() }
    }
}

async fn seq_at(client: &Client, at: Option<Moment>) -> Result<Seq> {
    Ok(client.get::<Page<FabricView>>(&["fabrics"], &Query { at, limit: Some(1), ..Query::new() }).await?.seq)
}

/// The name and the compared fields of each item, by its identity.
type Items = BTreeMap<String, (String, Fields)>;

impl View {
    async fn read(&self, client: &Client, fabric: &FabricName, at: Moment) -> Result<Items> {
        let page = client
            .list::<Value>(&["fabrics", fabric, self.list], &Query { at: Some(at), ..Query::new() })
            .await;
        let is_yet_to_come =
            |problem: &Problem| matches!(problem.code, Code::FabricNotFound | Code::TenantNotFound);
        let items = match page {
            Err(error) if error.downcast_ref().is_some_and(is_yet_to_come) => Vec::new(),
            page => page?.items,
        };
        let items = items.iter().map(|item| {
            let values = |fields: &[&str]| fields.iter().map(|&field| item[field].clone()).collect_vec();
            let name = values(self.name).iter().filter(|value| !value.is_null()).map(text).join("/");
            (Value::from(values(self.identity)).to_string(), (name, self.fields(item)))
        });
        Ok(items.collect())
    }

    /// Each counter, resource and label is a field of its own.
    fn fields(&self, item: &Value) -> Fields {
        let fields = self.compared.iter().flat_map(|&field| match &item[field] {
            Value::Object(parts) => {
                parts.iter().map(|(part, value)| (format!("{field}.{part}"), value.clone())).collect()
            }
            value => vec![(field.to_owned(), value.clone())],
        });
        fields.filter(|(_, value)| !value.is_null()).collect()
    }

    fn compare(&self, before: Items, after: Items) -> impl Iterator<Item = Change> {
        let pairs = before.into_iter().merge_join_by(after, |(left, _), (right, _)| left.cmp(right));
        pairs.filter_map(|pair| {
            let name = pair.as_ref().into_left().1.0.clone();
            let (mut before, mut after) =
                pair.map_any(|(_, (_, fields))| fields, |(_, (_, fields))| fields).left_and_right();
            if let (Some(before), Some(after)) = (&mut before, &mut after) {
                before
                    .retain(|field, value| after.get(field) != Some(value) || after.remove(field).is_none());
                if before.is_empty() && after.is_empty() {
                    return None;
                }
            }
            Some(Change { list: self.list, name, before, after })
        })
    }
}

impl Change {
    fn cells(&self) -> Vec<String> {
        let whole = |fields: &Fields| {
            let said =
                fields.iter().filter(|&(_, value)| ![json!(0), json!(false), json!([])].contains(value));
            said.map(|(field, value)| format!("{field}: {}", text(value))).join(", ")
        };
        let (change, detail) = match (&self.before, &self.after) {
            (Some(before), Some(after)) => {
                let of = |fields: &Fields, field| text(fields.get(field).unwrap_or(&Value::Null));
                let fields: BTreeSet<_> = before.keys().chain(after.keys()).collect();
                let mut changes =
                    fields.into_iter().map(|it| format!("{it}: {} -> {}", of(before, it), of(after, it)));
                ("changed", changes.join(", "))
            }
            (Some(before), None) => ("removed", whole(before)),
            (None, after) => ("added", after.iter().map(whole).join("")),
        };
        cells![self.list, self.name, change, detail]
    }
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => match serde_json::from_value::<Vec<Hold>>(value.clone()) {
            Ok(holds) => describe::holds(&holds),
            Err(_) => items.iter().map(text).join(","),
        },
        Value::Object(fields) => {
            fields.iter().map(|(field, value)| format!("{field}={}", text(value))).join(" ")
        }
        other => other.to_string(),
    }
}
