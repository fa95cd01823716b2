//! What each source makes of its files, through the crate's public interface.

mod fabrics;
mod kubernetes;
mod samples;
mod slurm;
mod tables;

use std::path::PathBuf;

use anyhow::Result;
use gpuledger_schema::{Action, Command, DeviceSpec, ReportedHold, Resources, ServerSpec};
use gpuledger_sources::{Input, Kind, Reading, Settings, Source};
use itertools::Itertools;

fn read_paths(kind: Kind, paths: impl IntoIterator<Item = PathBuf>) -> Result<Reading> {
    let mut settings = Settings::new(kind, "east".parse()?, paths.into_iter().map(Input::File).collect());
    settings.server = (kind == Kind::NvidiaSmi).then(|| "hgx-01".parse().unwrap());
    let reading = Source::new(settings)?.read(&|_| ())?.remove(0);
    let command = Command::new("east".parse()?, Action::Sync(Box::new(reading.fields.clone())));
    command.checked().expect("the ledger takes every reading");
    Ok(reading)
}

/// Saves the documents as files named `0`, `1` …, and reads them.
fn read_bytes(kind: Kind, documents: &[impl AsRef<[u8]>]) -> Result<Reading> {
    let dir = tempfile::tempdir()?;
    let paths = (0..documents.len()).map(|number| dir.path().join(number.to_string())).collect_vec();
    paths.iter().zip(documents).try_for_each(|(path, document)| std::fs::write(path, document))?;
    read_paths(kind, paths)
}

fn read(kind: Kind, documents: &[serde_json::Value]) -> Result<Reading> {
    read_bytes(kind, &documents.iter().map(|document| format!("{document:#}")).collect_vec())
}

/// Compares a reading with its short form. A `warning` line need only be a part of the warning.
#[track_caller]
fn check(reading: Result<Reading>, expected: &str) {
    let Reading { fields, warnings, .. } = reading.unwrap();
    let mut lines = fields.servers.iter().flatten().map(server).collect_vec();
    lines.extend(fields.sees.map(|sees| format!("sees {}", sees.iter().join(" "))));
    lines.extend(fields.covers.map(|covers| format!("covers {}", covers.iter().join(" "))));
    for tenant in fields.tenants.iter().flatten() {
        let counters = tenant.counters.iter().map(|(counter, value)| format!("{counter}={value}")).join(" ");
        lines.extend((!counters.is_empty()).then(|| format!("{} counts {counters}", tenant.name)));
        lines.extend(tenant.holds.iter().map(|each| format!("{} holds {}", tenant.name, hold(each))));
    }
    let expected = expected.lines().map(str::trim).filter(|line| !line.is_empty());
    let (parts, expected): (Vec<_>, Vec<_>) = expected.partition(|line| line.starts_with("warning "));
    assert!(lines == expected, "the reading is\n{}\n{warnings:#?}", lines.join("\n"));
    let is_said = |part: &&str| warnings.iter().any(|warning| warning.contains(&part["warning ".len()..]));
    assert!(parts.len() == warnings.len() && parts.iter().all(is_said), "the warnings are {warnings:#?}");
}

#[track_caller]
fn refused(reading: Result<Reading>, part: &str) {
    let message = format!("{:#}", reading.unwrap_err());
    assert!(message.contains(part), "{message}");
}

fn words(words: impl IntoIterator<Item = Option<String>>) -> String {
    words.into_iter().flatten().filter(|word| !word.is_empty()).join(" ")
}

fn amounts(resources: &Resources) -> Option<String> {
    Some(resources.iter().map(|(name, amount)| format!("{name}={amount}")).join(" "))
}

fn text(value: &Option<impl ToString>) -> Option<String> {
    value.as_ref().map(ToString::to_string)
}

/// Like GPUs in a row are written once, with their slots.
fn server(server: &ServerSpec) -> String {
    let like = |gpu: &DeviceSpec| {
        let resource_name = text(&gpu.resource_name).filter(|name| name != "nvidia.com/gpu");
        let port = gpu.port_guid.map(|guid| format!("{:#x}", guid.0));
        let health = gpu.healthy.map(|_| "unhealthy".into());
        words([
            text(&gpu.model),
            resource_name,
            amounts(&gpu.resources),
            gpu.uuid.as_ref().map(|_| "named".into()),
            port,
            health,
        ])
    };
    let groups = server.devices.iter().flatten().chunk_by(|gpu| like(gpu));
    let groups = groups.into_iter().map(|(like, gpus)| {
        let slots = gpuledger_sources::hostlist::compress(gpus.map(|gpu| gpu.gpu_id.unwrap().to_string()));
        Some(format!("({})", words([Some(slots.replace(['[', ']'], "")), Some(like)])))
    });
    let own = [
        text(&server.gpus),
        text(&server.model),
        amounts(&server.resources),
        server.healthy.map(|_| "down".into()),
        match usize::from(server.unhealthy_gpus) {
            0 => None,
            gpuledger_schema::limits::SERVER_DEVICES => Some("closed".into()),
            some => Some(format!("minus {some}")),
        },
    ];
    words([Some(server.name.to_string())].into_iter().chain(groups.collect_vec()).chain(own))
}

fn hold(hold: &ReportedHold) -> String {
    words([
        text(&hold.server),
        text(&hold.plane),
        Some(hold.gpu_ids.iter().map(|id| format!("#{id}")).join(" ")),
        Some(hold.uuids.iter().join(" ")),
        Some(hold.guids.iter().map(|guid| format!("{:#x}", guid.0)).join(" ")),
        (hold.count > 0).then(|| format!("{}x", hold.count)),
        text(&hold.resource_name).filter(|name| name != "nvidia.com/gpu"),
        amounts(&hold.resources),
        text(&hold.attachment),
    ])
}
