//! gpuledger's own format: a `sync` command, which may leave out what the command line says.

use anyhow::{Result, ensure};
use gpuledger_schema::{
    ActionKind, FabricName, Measure, Mode, Name, ServerName, ServerSpec, Shows, SyncFields, TenantReport,
    Time,
};
use serde::Deserialize;

use crate::draft::label;
use crate::{Reading, input};

/// Spelt out rather than flattened, which would lose the line of a bad field.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
struct Document {
    r#type: Option<ActionKind>,
    fabric: Option<FabricName>,
    source: Option<Name>,
    servers: Option<Vec<ServerSpec>>,
    tenants: Option<Vec<TenantReport>>,
    sees: Option<Vec<Measure>>,
    covers: Option<Vec<ServerName>>,
    observed_at: Option<Time>,
    interval_seconds: Option<u32>,
    shows: Shows,
    mode: Mode,
}

pub(crate) fn translate(text: &str, stem: &str, target: &FabricName) -> Result<Reading> {
    ensure!(text.trim_start().starts_with('{'), "line 1: expected a JSON object with `servers` or `tenants`");
    let Document {
        r#type,
        fabric,
        source,
        servers,
        tenants,
        sees,
        covers,
        observed_at,
        interval_seconds,
        shows,
        mode,
    } = input::json(text)?;
    ensure!(r#type.is_none_or(|kind| kind == ActionKind::Sync), "it is a command, but not a `sync`");
    if let Some(fabric) = fabric {
        ensure!(fabric == *target, "it is for fabric {fabric}, not {target}");
    }
    let source = source.unwrap_or_else(|| label(&format!("json:{stem}")));
    let fields =
        SyncFields { source, servers, tenants, sees, covers, observed_at, interval_seconds, shows, mode };
    Ok(Reading { fields, warnings: Vec::new(), bare_nodes: Vec::new() })
}
