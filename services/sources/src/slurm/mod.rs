//! Slurm's nodes and jobs as JSON, from 21.08 on.

pub(crate) mod gres;

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use gpuledger_schema::{
    Counter, DeviceSpec, GpuIds, Measure, Name, ReportedHold, ServerName, ServerSpec, TenantName,
};
use gres::{Gres, Meaning};
use itertools::Itertools;
use reqwest::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::draft::{self, ALL_GPUS, Draft, Readiness, hold_on, label};
use crate::http::{self, Http};
use crate::input::{Files, Progress, foreign};
use crate::json_stream::JsonStream;
use crate::{Reading, hostlist};

/// The `N` of slurmrestd's `v0.0.N`.
const VERSIONS: std::ops::RangeInclusive<u8> = 37..=47;

foreign! { "snake_case"
    struct Node { name: ServerName, state: Words, .. state_flags: Words, gres: String, gres_used: String, }
    struct Job {
        job_id: u64,
        /// Accounting records lack it, and are refused: they are history, in which job ids repeat.
        job_state: Words,
        ..
        account: String,
        user_name: String,
        nodes: String,
        gres_detail: Vec<String>,
        tres_alloc_str: String,
        tres_per_node: String,
    }
    struct Complaint { .. description: String, error: String, }
}

/// A state with its flags: one string in older formats, an array in newer ones.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a state, as a string or an array of strings")]
pub(super) enum Words {
    One(String),
    Many(Vec<String>),
}

impl Default for Words {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Words {
    fn has_any(&self, wanted: &[&str]) -> bool {
        let words = match self {
            Self::One(word) => std::slice::from_ref(word),
            Self::Many(words) => words,
        };
        let mut words = words.iter().flat_map(|word| word.split('+'));
        words.any(|word| wanted.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
    }
}

impl Node {
    fn readiness(&self) -> Readiness {
        let is = |states: &[&str]| self.state.has_any(states) || self.state_flags.has_any(states);
        if is(&["DOWN", "ERROR", "FAIL", "NOT_RESPONDING", "INVALID_REG", "UNKNOWN"]) {
            Readiness::Down
        } else if is(&["DRAIN", "DRAINED", "DRAINING", "MAINTENANCE", "REBOOT_REQUESTED", "REBOOT_ISSUED"])
            || is(&["FUTURE", "POWERED_DOWN", "POWERING_UP", "POWERING_DOWN"])
        {
            Readiness::Closed
        } else {
            Readiness::Ready
        }
    }
}

pub(crate) fn from_files(files: &Files) -> Result<Reading> {
    let mut slurm = Slurm::default();
    files.each(|reader| slurm.add(reader))?;
    slurm.translate()
}

pub(crate) fn from_url(http: &Http, progress: Progress) -> Result<Reading> {
    let mut slurm = Slurm::default();
    let mut list = |version: &str, what: &str| {
        let mut request =
            http.request(Method::GET, http.url(|segment| segment == "slurm", ["slurm", version, what]));
        for (header, value) in [("X-SLURM-USER-NAME", &http.user), ("X-SLURM-USER-TOKEN", &http.token)] {
            if let Some(value) = value {
                request = request.header(header, http::sensitive(value)?);
            }
        }
        http.call(request, progress, |reply| slurm.add(reply))
    };
    let versions = match http.url.path().split('/').find(|segment| segment.starts_with("v0.")) {
        Some(given) => vec![given.to_owned()],
        None => VERSIONS.rev().map(|number| format!("v0.0.{number}")).collect(),
    };
    let mut tried = versions.iter().map(|version| (version, list(version, "nodes")));
    let (version, nodes) = tried.find(|(_, nodes)| http::status(nodes) != Some(404)).with_context(|| {
        format!("{} has no /slurm/VERSION/nodes for {}", http::shown(&http.url), versions.join(", "))
    })?;
    nodes?;
    list(version, "jobs")?;
    ensure!(slurm.nodes.is_some() && slurm.jobs.is_some(), "slurmrestd did not list both nodes and jobs");
    slurm.translate()
}

/// Each list is absent until a document has it.
#[derive(Default)]
struct Slurm {
    nodes: Option<BTreeMap<ServerName, Node>>,
    jobs: Option<BTreeMap<u64, Job>>,
}

/// What a job's GRES mean on one node.
#[derive(Default)]
struct Layout {
    /// The slot of each of Slurm's GPU indices. MIG slices take indices too, but are no GPUs.
    slots: Vec<Option<u16>>,
    /// GPUs that the node counts as used, and no job has been found for yet.
    unexplained: u64,
}

impl Slurm {
    fn add(&mut self, reader: &mut dyn Read) -> Result<()> {
        let mut has_list = false;
        JsonStream::object(reader, |stream, key| {
            has_list |= key == "nodes" || key == "jobs";
            match key.as_str() {
                "nodes" => {
                    let nodes = self.nodes.get_or_insert_default();
                    stream.items(|node: Node| {
                        nodes.insert(node.name.clone(), node);
                        Ok(())
                    })
                }
                "jobs" => {
                    let jobs = self.jobs.get_or_insert_default();
                    stream.items(|job: Job| {
                        if !job.nodes.is_empty() {
                            jobs.insert(job.job_id, job);
                        }
                        Ok(())
                    })
                }
                "errors" => stream.items(|Complaint { description, error }| {
                    bail!(
                        "Slurm reports an error, so the list may be partial: {error:.200} {description:.200}"
                    )
                }),
                _ => stream.value().map(|IgnoredAny| ()),
            }
        })?;
        ensure!(
            has_list,
            "it has no `nodes` or `jobs`; save `scontrol --all --json show nodes` or `squeue --all --json`"
        );
        Ok(())
    }

    fn translate(self) -> Result<Reading> {
        let mut draft = Draft::of_scheduler();
        let mut layouts = BTreeMap::new();
        for node in self.nodes.iter().flat_map(BTreeMap::values) {
            let layout = list_node(node, &mut draft).with_context(|| format!("node {}", node.name))?;
            layouts.insert(node.name.clone(), layout);
        }
        let Some(jobs) = &self.jobs else {
            let used = layouts.values().fold(0_u64, |used, layout| used.saturating_add(layout.unexplained));
            if used > 0 {
                draft
                    .warn(format!("{used} GPUs are in use; add `squeue --all --json` to see who holds them"));
            }
            draft.sees.clear();
            return Ok(draft.finish("slurm"));
        };
        draft.see(Counter::GpusAllocated);
        if self.nodes.is_none() {
            draft.warn(
                "only nodes that jobs name were compared; add `scontrol --all --json show nodes` for all",
            );
        }
        for job in jobs.values() {
            let added = add_job(job, self.nodes.is_some(), &mut layouts, &mut draft);
            added.with_context(|| format!("job {}", job.job_id))?;
        }
        for (node, _) in layouts.iter().filter(|(_, layout)| layout.unexplained > 0) {
            draft.leave_out(node, "GPUs are in use by jobs that are hidden or still ending");
        }
        Ok(draft.finish("slurm"))
    }
}

fn list_node(node: &Node, draft: &mut Draft) -> Result<Layout> {
    let (mut server, mut gpus, mut layout) =
        (ServerSpec::new(node.name.clone()), Vec::new(), Layout::default());
    for gres in gres::parse(&node.gres)? {
        let meaning = gres.meaning();
        for _ in (0..gres.count).take_while(|_| gres.name == "gpu") {
            draft::slot(layout.slots.len())?;
            layout.slots.push(matches!(meaning, Meaning::Gpus).then(|| gpus.len() as u16 + 1));
            if let Meaning::Gpus = meaning {
                let model = gres.model.as_deref();
                gpus.push(DeviceSpec {
                    model: model.map(str::parse).transpose()?,
                    resource_name: model.and_then(resource_name),
                    ..draft::gpu(gpus.len())?
                });
            }
        }
        match meaning {
            Meaning::Gpus => {}
            Meaning::Slices(name) => {
                // Slurm does not say which GPUs are cut up, so none is offered whole as well.
                if gres.count > 0 {
                    server.unhealthy_gpus = ALL_GPUS;
                }
                let offered = server.resources.entry(name.clone()).or_default();
                *offered = offered.saturating_add(gres.count);
                draft.sees.insert(Measure::Resource(name));
            }
            Meaning::Other => draft.warn_of(
                format!("GRES `{}` is not known to be a GPU and was not counted", gres.name),
                &node.name,
            ),
        }
    }
    if layout.slots.contains(&None) {
        draft.warn_of(
            "GPUs that are cut into MIG slices cannot be counted from Slurm; sync nvidia-smi too",
            &node.name,
        );
    }
    let used =
        gres::parse(&node.gres_used)?.into_iter().filter(|gres| matches!(gres.meaning(), Meaning::Gpus));
    layout.unexplained = used.fold(0, |sum, gres| sum.saturating_add(gres.count));
    if !gpus.is_empty() || !server.resources.is_empty() {
        draft.cover(&node.name);
        draft.list_node(server, gpus, node.readiness());
    }
    Ok(layout)
}

/// Slurm names no vendor, but the models of some give theirs away.
fn resource_name(model: &str) -> Option<Name> {
    let model = model.to_lowercase();
    let is_instinct =
        model.strip_prefix("mi").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if is_instinct || model.contains("instinct") {
        Some(Name::constant("amd.com/gpu"))
    } else {
        model.contains("gaudi").then_some(Name::constant("habana.ai/gaudi"))
    }
}

fn add_job(
    job: &Job,
    has_nodes: bool,
    layouts: &mut BTreeMap<ServerName, Layout>,
    draft: &mut Draft,
) -> Result<()> {
    let is_holding = job.job_state.has_any(&["RUNNING", "SUSPENDED", "CONFIGURING"]);
    if has_nodes && !is_holding {
        return Ok(());
    }
    let nodes: Vec<ServerName> =
        hostlist::expand(&job.nodes)?.iter().map(|name| name.parse()).try_collect()?;
    if !has_nodes {
        nodes.iter().for_each(|node| draft.cover(node));
    }
    if !is_holding || nodes.is_empty() {
        return Ok(());
    }
    let Some(by_node) = gres_by_node(job, nodes.len())? else {
        nodes.iter().for_each(|node| {
            draft.leave_out(node, "a job does not say which of its nodes has how many GPUs")
        });
        return Ok(());
    };
    let reference = label(&format!("job/{}", job.job_id));
    for (node, all) in nodes.iter().zip(by_node) {
        for gres in all {
            let mut hold = hold_on(node, &reference);
            match gres.meaning() {
                Meaning::Gpus => name_gpus(&mut hold, &gres, layouts.get_mut(node)),
                Meaning::Slices(name) if draft.sees.contains(&Measure::Resource(name.clone())) => {
                    hold.resources.insert(name, gres.count);
                }
                Meaning::Slices(name) => {
                    draft.warn_of("slices that no listed node offers were not compared", name);
                    continue;
                }
                Meaning::Other => {
                    draft.warn_of(
                        format!("GRES `{}` is not known to be a GPU and was not counted", gres.name),
                        node,
                    );
                    continue;
                }
            }
            let holder = if job.account.is_empty() { &job.user_name } else { &job.account };
            draft.hold(&holder.parse::<TenantName>().context("it has no usable account")?, hold);
        }
    }
    Ok(())
}

fn name_gpus(hold: &mut ReportedHold, gres: &Gres, layout: Option<&mut Layout>) {
    let slot = |&index: &u16| match &layout {
        Some(layout) => layout.slots.get(usize::from(index)).copied().flatten(),
        None => draft::slot(index).ok(),
    };
    hold.gpu_ids = gres.indices.iter().filter_map(slot).collect::<GpuIds>();
    hold.count = gres.count.saturating_sub(hold.gpu_ids.len() as u64);
    if let Some(layout) = layout {
        layout.unexplained = layout.unexplained.saturating_sub(gres.count);
    }
}

/// What the job holds on each of its nodes, if that can be told.
fn gres_by_node(job: &Job, nodes: usize) -> Result<Option<Vec<Vec<Gres>>>> {
    if job.gres_detail.iter().any(|detail| !detail.is_empty()) {
        let details: Vec<_> = job.gres_detail.iter().map(|detail| gres::parse(detail)).try_collect()?;
        return Ok((details.len() == nodes).then_some(details));
    }
    // GRES without device files have no detail. A request by node is exact; a total must divide.
    let mut each = gres::of_tres(&job.tres_per_node)?;
    let total = gres::of_tres(&job.tres_alloc_str)?;
    if !total.is_empty() {
        if total.iter().any(|gres| gres.count % nodes as u64 != 0) {
            return Ok(None);
        }
        each = total.into_iter().map(|gres| Gres { count: gres.count / nodes as u64, ..gres }).collect();
    }
    Ok(Some(vec![each; nodes]))
}
