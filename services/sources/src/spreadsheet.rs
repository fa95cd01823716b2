//! An inventory from a spreadsheet: a row for each server, or a row for each GPU.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, bail, ensure};
use gpuledger_schema::{DeviceSpec, GpuId, Labels, NVLINK_DOMAIN, Name, ServerName, ServerSpec, limits};
use itertools::Itertools;

use crate::draft::{self, Draft, health};
use crate::table::{Row, Table, key, whole_number};
use crate::{Reading, hostlist};

const SERVER: &[&str] = &["server", "servername", "hostname", "host", "node", "nodename"];
const GPUS: &[&str] = &["gpus", "gpucount"];
const MODEL: &[&str] = &["model", "gpumodel"];
const GPU_ID: &[&str] = &["gpuid"];
const UUID: &[&str] = &["uuid", "gpuuuid"];
const PORT_GUID: &[&str] = &["portguid"];

pub(crate) fn translate(text: &str, stem: &str) -> Result<Reading> {
    let is_header = |keys: &[String]| {
        let has = |names: &[&str]| keys.iter().any(|key| names.contains(&key.as_str()));
        has(SERVER) && [GPUS, MODEL, GPU_ID, UUID, PORT_GUID].into_iter().any(has)
    };
    let table = Table::find(text, is_header)?.context(
        "line 1: found no header; it needs `server`, and `gpus` and `model` or `gpuId`, `uuid` and `portGuid`",
    )?;
    let mut sheet = Sheet::new(&table)?;
    for row in &table.rows {
        sheet.add(row).with_context(|| format!("line {}", row.line))?;
    }
    table.check_ending(&[sheet.uuid, sheet.port_guid])?;
    Ok(sheet.finish().finish(&format!("csv:{stem}")))
}

struct Sheet<'a> {
    table: &'a Table,
    server: Option<usize>,
    gpus: Option<usize>,
    model: Option<usize>,
    gpu_id: Option<usize>,
    uuid: Option<usize>,
    port_guid: Option<usize>,
    resource_name: Option<usize>,
    healthy: Option<usize>,
    labels: BTreeMap<Name, usize>,

    servers: BTreeMap<ServerName, Entry>,
    /// The line on which each thing that may occur only once was seen.
    seen: HashMap<String, usize>,
    draft: Draft,
}

struct Entry {
    spec: ServerSpec,
    labels: Labels,
    /// Labels on which its rows disagree.
    disputed: BTreeSet<Name>,
}

impl<'a> Sheet<'a> {
    fn new(table: &'a Table) -> Result<Self> {
        let known = [SERVER, GPUS, MODEL, GPU_ID, UUID, PORT_GUID, &["resourcename"], &["healthy"]];
        let known: Vec<_> = known.iter().map(|keys| table.column(keys)).try_collect()?;
        let [server, gpus, model, gpu_id, uuid, port_guid, resource_name, healthy] = known[..] else {
            unreachable!("one column for each list of keys")
        };
        let mut labels = BTreeMap::new();
        for (column, title) in table.titles.iter().enumerate() {
            if !title.is_empty() && !known.contains(&Some(column)) {
                ensure!(labels.insert(label_name(title), column).is_none(), "the header has {title:?} twice");
            }
        }
        let (servers, seen, draft) = Default::default();
        Ok(Self {
            table,
            server,
            gpus,
            model,
            gpu_id,
            uuid,
            port_guid,
            resource_name,
            healthy,
            labels,
            servers,
            seen,
            draft,
        })
    }

    fn add(&mut self, row: &Row) -> Result<()> {
        let first = row.cells.iter().find(|cell| !cell.is_empty()).map(|cell| key(cell));
        if matches!(first.as_deref(), Some("total" | "totals" | "grandtotal" | "subtotal" | "sum")) {
            self.draft.warn_of("a row of totals was skipped", format_args!("line {}", row.line));
            return Ok(());
        }
        self.table.check_width(row)?;
        for name in hostlist::expand(row.cell(self.server).context("it names no server")?)? {
            self.add_server(name.parse()?, row)?;
        }
        ensure!(
            self.servers.len() <= hostlist::MAX_HOSTS,
            "there are more than {} servers",
            hostlist::MAX_HOSTS
        );
        Ok(())
    }

    fn add_server(&mut self, name: ServerName, row: &Row) -> Result<()> {
        let mut once = |what: String| match self.seen.insert(what.clone(), row.line) {
            Some(line) => bail!("{what} is on line {line} too"),
            None => Ok(()),
        };
        let Entry { spec, labels, disputed } = self.servers.entry(name.clone()).or_insert_with(|| Entry {
            spec: ServerSpec::new(name.clone()),
            labels: Labels::new(),
            disputed: BTreeSet::new(),
        });
        let mut gpu = DeviceSpec {
            gpu_id: row.cell(self.gpu_id).map(|cell| whole_number(cell, "gpuId")).transpose()?,
            uuid: row.parse(self.uuid)?,
            port_guid: row.parse(self.port_guid)?,
            model: row.parse(self.model)?,
            resource_name: row.parse(self.resource_name)?,
            healthy: health(row.cell(self.healthy).map_or(Ok(true), yes_or_no)?),
            ..DeviceSpec::default()
        };
        if gpu.gpu_id.is_some() || gpu.uuid.is_some() || gpu.port_guid.is_some() {
            let gpus = spec.devices.get_or_insert_default();
            if gpu.gpu_id.is_none() {
                gpu.gpu_id = Some(draft::slot(gpus.len())?);
                self.draft.warn_of("GPUs without a gpuId took their slots in the order of the rows", &name);
            }
            ensure!(gpu.gpu_id != Some(0), "gpuId counts from 1, so add 1 to an index that counts from 0");
            gpu.gpu_id.iter().try_for_each(|id| once(format!("GPU {id} of {name}")))?;
            gpu.uuid.iter().try_for_each(|uuid| once(format!("UUID {uuid}")))?;
            gpu.port_guid.iter().try_for_each(|guid| once(format!("port {guid}")))?;
            gpus.push(gpu);
        } else {
            once(format!("server {name}"))?;
            spec.gpus = row.cell(self.gpus).map(|cell| whole_number::<GpuId>(cell, "gpus")).transpose()?;
            if spec.gpus.is_none() {
                self.draft.warn_of("no column counts or lists the GPUs of", &name);
            }
            let most = limits::SERVER_DEVICES;
            ensure!(usize::from(spec.gpus.unwrap_or(0)) <= most, "a server has at most {most} GPUs");
            (spec.model, spec.resource_name, spec.healthy) = (gpu.model, gpu.resource_name, gpu.healthy);
        }
        for (label, &column) in &self.labels {
            if let Some(value) = row.cell(Some(column))
                && labels.insert(label.clone(), value.into()).is_some_and(|earlier| earlier != value)
            {
                disputed.insert(label.clone());
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Draft {
        for Entry { mut spec, mut labels, disputed } in self.servers.into_values() {
            for label in disputed {
                labels.remove(&label);
                self.draft.warn_of(
                    format!("`{label}` is no label where a server's rows disagree on it"),
                    &spec.name,
                );
            }
            spec.devices.iter_mut().for_each(|gpus| gpus.sort_by_key(|gpu| gpu.gpu_id));
            self.draft.servers.push(ServerSpec { labels: Some(labels), ..spec });
        }
        self.draft
    }
}

/// `Rack` and `RACK` are `rack`; a title in camel case is meant as it is.
fn label_name(title: &str) -> Name {
    if key(title) == key(&NVLINK_DOMAIN) {
        NVLINK_DOMAIN
    } else if title.starts_with(char::is_lowercase) {
        draft::label(title)
    } else {
        draft::label(&title.to_lowercase())
    }
}

fn yes_or_no(cell: &str) -> Result<bool> {
    match cell.to_lowercase().as_str() {
        "true" | "yes" | "y" | "1" => Ok(true),
        "false" | "no" | "n" | "0" => Ok(false),
        _ => bail!("healthy is {cell:?}; write yes or no"),
    }
}
