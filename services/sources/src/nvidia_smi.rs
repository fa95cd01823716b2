//! One server's GPUs, from `nvidia-smi --query-gpu=… --format=csv`.

use anyhow::{Context, Result, ensure};
use gpuledger_schema::{DeviceSpec, Labels, NVLINK_DOMAIN, ServerName, ServerSpec};
use itertools::Itertools;

use crate::Reading;
use crate::draft::{self, Draft, MEMORY, health};
use crate::table::{Row, Table, key, whole_number};

/// What nvidia-smi prints in place of a row, or before the header, for a GPU that does not answer.
const LOST: &str = "Unable to determine the device handle for GPU";
/// What it prints in place of any value of a GPU in trouble.
const FAULTS: [&str; 3] = ["[GPU requires reset]", "[Unknown Error]", "[GPU is lost]"];
/// Columns, each with the value that a healthy GPU has there if it has any.
const VITAL_SIGNS: [(&str, &str); 6] = [
    ("gpu_recovery_action", "None"),
    ("remapped_rows.pending", "No"),
    ("remapped_rows.failure", "No"),
    ("retired_pages.pending", "No"),
    ("reset_status.reset_required", "No"),
    ("ecc.errors.uncorrected.volatile.total", "0"),
];

pub(crate) fn translate(text: &str, server: &ServerName) -> Result<Reading> {
    let is_header = |keys: &[String]| keys.iter().any(|key| matches!(&**key, "uuid" | "gpuuuid" | "index"));
    let table = Table::find(text, is_header)?.context(
        "line 1: found no header with `uuid` or `index`; save \
         `nvidia-smi --query-gpu=index,uuid,name,memory.total,count --format=csv`, without noheader",
    )?;
    let mut draft = Draft::default();
    let (mut gpus, mut labels) = (Vec::new(), Labels::new());
    let lost = text.lines().filter_map(|line| Some(line.split_once(LOST)?.1)).collect_vec();
    for rest in &lost {
        draft.warn_of("GPUs that do not answer", format_args!("GPU{rest}"));
        // Older drivers give only a PCI address, as in `GPU0000:C1:00.0`. That GPU turns absent.
        if let Some(index) = rest.split_once(": ").and_then(|(index, _)| index.parse::<usize>().ok()) {
            gpus.push(DeviceSpec { healthy: Some(false), ..draft::gpu(index)? });
        }
    }
    if table.column(&["count"])?.is_none() {
        draft.warn("add `count` to --query-gpu; without it, a file that is cut short turns GPUs absent");
    }
    let listed = lost.len() + table.rows.iter().filter(|row| !row.cells[0].starts_with(LOST)).count();
    for (position, row) in table.rows.iter().enumerate() {
        if !row.cells[0].starts_with(LOST) {
            let values = Values { table: &table, row };
            let gpu = values.gpu(position, listed, &mut draft);
            let gpu = gpu.with_context(|| format!("line {}", row.line))?;
            let is_new = gpus
                .iter()
                .all(|known| known.gpu_id != gpu.gpu_id && (gpu.uuid.is_none() || known.uuid != gpu.uuid));
            ensure!(
                is_new,
                "line {}: this GPU is listed twice; keep one listing of one server in a file",
                row.line
            );
            labels.extend(values.nvlink_domain()?.map(|domain| (NVLINK_DOMAIN, domain)));
            gpus.push(gpu);
        }
    }
    table.check_ending(&[table.column(&["uuid", "gpuuuid"])?])?;
    gpus.sort_by_key(|gpu| gpu.gpu_id);
    draft.servers.push(ServerSpec {
        devices: Some(gpus),
        labels: Some(labels),
        ..ServerSpec::new(server.clone())
    });
    // One name serves a whole fleet, since an inventory leaves alone the servers that it does not list.
    Ok(draft.finish("nvidia-smi"))
}

struct Values<'a> {
    table: &'a Table,
    row: &'a Row,
}

impl Values<'_> {
    /// A value that is not there is written `N/A` or as a reason in brackets. It is never zero.
    fn get(&self, keys: &[&str]) -> Result<Option<&str>> {
        Ok(self.row.cell(self.table.column(keys)?).filter(|cell| *cell != "N/A" && !cell.starts_with('[')))
    }

    fn gpu(&self, position: usize, listed: usize, draft: &mut Draft) -> Result<DeviceSpec> {
        self.table.check_width(self.row)?;
        if let Some(count) = self.get(&["count"])? {
            ensure!(
                whole_number::<usize>(count, "count")? <= listed,
                "the server has {count} GPUs, but the file lists fewer"
            );
        }
        let index = self.get(&["index"])?.map_or(Ok(position), |index| whole_number(index, "index"))?;
        let mut gpu = draft::gpu(index)?;
        gpu.uuid = self.get(&["uuid", "gpuuuid"])?.map(str::parse).transpose()?;
        gpu.model = self.get(&["name", "gpuname"])?.map(str::parse).transpose()?;
        if let Some(memory) = self.get(&["memorytotal"])? {
            gpu.resources
                .insert(MEMORY, whole_number(memory.trim_end_matches("MiB").trim_end(), "memory.total")?);
        }
        let fault = self.fault()?;
        gpu.healthy = health(fault.is_none());
        if let Some(fault) = fault {
            draft.warn_of("GPUs with a fault", format_args!("index {index} ({fault})"));
        }
        Ok(gpu)
    }

    fn fault(&self) -> Result<Option<String>> {
        for (column, healthy) in VITAL_SIGNS {
            if let Some(value) = self.get(&[&key(column)])?
                && !value.eq_ignore_ascii_case(healthy)
                && whole_number(value, column).ok() != Some(0_u64)
            {
                return Ok(Some(format!("{column} is {value}")));
            }
        }
        Ok(self.row.cells.iter().find(|cell| FAULTS.contains(&cell.as_str())).cloned())
    }

    /// Spelt as GPU feature discovery spells it. A cluster of all zeros is none.
    fn nvlink_domain(&self) -> Result<Option<String>> {
        let cluster =
            self.get(&["fabricclusteruuid"])?.filter(|uuid| uuid.contains(|c| c != '0' && c != '-'));
        Ok(cluster.zip(self.get(&["fabriccliqueid"])?).map(|(cluster, clique)| format!("{cluster}.{clique}")))
    }
}
