//! The annotations in which HAMi lists a node's devices and a pod's shares of them.

use anyhow::{Context, Result, bail};
use gpuledger_schema::{DeviceSpec, Name, limits};
use itertools::Itertools;

use crate::draft::{self, CORES, MEMORY, health};
use crate::input::{self, foreign};

foreign! { "lowercase"
    /// HAMi leaves out zero values, so a device without `health` is unhealthy.
    struct Registered { id: Name, .. index: usize, devmem: u32, devcore: u32, r#type: String, health: bool, }
}

/// The backend whose devices a node's annotation lists.
pub(super) fn register_backend(key: &str) -> Option<&str> {
    let rest = key.strip_prefix("hami.io/node-")?;
    rest.strip_suffix("-register").or(rest.strip_prefix("register-"))
}

/// The backend whose devices a pod's annotation grants.
pub(super) fn allocation_backend(key: &str) -> Option<&str> {
    key.strip_circumfix("hami.io/", "-devices-allocated")
}

pub(crate) fn register(text: &str) -> Result<Vec<DeviceSpec>> {
    let devices: Vec<Registered> = match text.trim_start().starts_with('[') {
        true => input::json(text)?,
        false => text.split(':').filter(|entry| !entry.trim().is_empty()).map(registered).try_collect()?,
    };
    // The short form has no index, which reads as 0 for all.
    let has_indices = devices.iter().map(|device| device.index).all_unique();
    let spec = |(position, device): (usize, Registered)| {
        let model = device.r#type.strip_prefix("NVIDIA-").unwrap_or(&device.r#type);
        let resources = [(MEMORY, device.devmem.into()), (CORES, device.devcore.into())];
        Ok(DeviceSpec {
            uuid: Some(device.id),
            model: model.parse().ok(),
            resources: resources.into_iter().filter(|&(_, amount)| amount > 0).collect(),
            healthy: health(device.health),
            ..draft::gpu(if has_indices { device.index } else { position })?
        })
    };
    devices.into_iter().enumerate().map(spec).collect()
}

fn registered(entry: &str) -> Result<Registered> {
    let fields = entry.trim().split(',').collect_vec();
    let [id, _slots, devmem, devcore, model, _numa, health, ref rest @ ..] = fields[..] else {
        bail!("{entry:.80} has fewer than 7 fields")
    };
    let index = match rest {
        [] => 0,
        [index, _mode] => number(index)? as usize,
        _ => bail!("{entry:.80} has neither 7 nor 9 fields"),
    };
    let health = health.parse().with_context(|| format!("{health:.20} is no health"))?;
    Ok(Registered {
        id: id.parse()?,
        index,
        devmem: number(devmem)?,
        devcore: number(devcore)?,
        r#type: model.into(),
        health,
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Share {
    pub(crate) uuid: Name,
    pub(crate) memory: u64,
    pub(crate) cores: u64,
}

/// The shares of each container in turn.
pub(crate) fn allocation(text: &str) -> Result<Vec<Vec<Share>>> {
    let share = |entry: &str| {
        let [id, _model, memory, cores, ..] = entry.split(',').collect_vec()[..] else {
            bail!("{entry:.80} is not uuid,type,MiB,cores")
        };
        // An old MIG id is its card's, followed by `[template-slice]`.
        let uuid = id.split('[').next().unwrap_or(id).parse()?;
        Ok(Share { uuid, memory: number(memory)?.into(), cores: number(cores)?.into() })
    };
    let container = |text: &str| text.split(':').filter(|entry| !entry.is_empty()).map(share).try_collect();
    let containers: Vec<Vec<Share>> = text.trim().split_terminator(';').map(container).try_collect()?;
    let count = containers.len() + containers.iter().map(Vec::len).sum::<usize>();
    anyhow::ensure!(count <= 2 * limits::SERVER_DEVICES, "it lists too many devices");
    Ok(containers)
}

fn number(text: &str) -> Result<u32> {
    text.parse().with_context(|| format!("{text:.20} is no amount"))
}
