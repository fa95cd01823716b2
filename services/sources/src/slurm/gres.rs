//! Slurm's generic resources, such as `gpu:h100:2(IDX:0-1),shard:8(S:0)`.

use anyhow::{Context, Result};
use gpuledger_schema::{Name, limits};
use itertools::Itertools;

use crate::draft::label;
use crate::hostlist::{Run, split_outside};

const PARENTHESES: [char; 2] = ['(', ')'];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Gres {
    pub(crate) name: String,
    /// Slurm's "type": free text that usually names the model.
    pub(crate) model: Option<String>,
    pub(crate) count: u64,
    /// From 0, across all types of one name. Empty where Slurm does not know the devices.
    pub(crate) indices: Vec<u16>,
}

pub(crate) enum Meaning {
    Gpus,
    /// Parts of GPUs, under this resource name.
    Slices(Name),
    Other,
}

impl Gres {
    pub(crate) fn meaning(&self) -> Meaning {
        match (self.name.as_str(), self.model.as_deref().and_then(mig_profile)) {
            ("gpu", None) => Meaning::Gpus,
            ("gpu", Some(profile)) => Meaning::Slices(label(&format!("nvidia.com/mig-{profile}"))),
            (name @ ("shard" | "mps"), _) => Meaning::Slices(label(&format!("gres/{name}"))),
            _ => Meaning::Other,
        }
    }
}

/// The `1g.10gb` of a type such as `nvidia_a100_1g.10gb`.
fn mig_profile(model: &str) -> Option<&str> {
    let (before, after) = model.split_once("g.")?;
    let prefix = before.strip_suffix(|c: char| c.is_ascii_digit())?;
    after.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with("gb").then(|| &model[prefix.len()..])
}

/// Leaves out entries that count nothing or are never used up.
pub(crate) fn parse(text: &str) -> Result<Vec<Gres>> {
    let entries = split_outside(text, ',', PARENTHESES).map(str::trim);
    let entries =
        entries.filter(|entry| !matches!(*entry, "" | "N/A" | "(null)") && !entry.contains(":no_consume"));
    let parsed = entries
        .map(|text| entry(text).with_context(|| format!("{text:.80} is not a GRES, such as gpu:h100:8")));
    parsed.filter_ok(|gres| gres.count > 0).collect()
}

fn entry(text: &str) -> Option<Gres> {
    let (text, detail) = match text.strip_suffix(')').filter(|_| !text.ends_with(":(null)")) {
        Some(text) => text.rsplit_once('(')?,
        None => (text, ""),
    };
    let mut parts = split_outside(text, ':', PARENTHESES).collect_vec();
    let count = match (detail.strip_prefix("CNT:"), &parts[1..]) {
        (Some(count), _) => amount(count)?,
        (None, []) => 1,
        (None, [model])
            if amount(model).is_none() && !model.chars().all(|c| c.is_ascii_digit() || c == '-') =>
        {
            1
        }
        (None, _) => amount(parts.pop()?)?,
    };
    let (name, model) = match parts[..] {
        [name] | [name, "(null)" | ""] => (name, None),
        [name, model] => (name, Some(model)),
        _ => return None,
    };
    if name.is_empty() || [name, model.unwrap_or_default()].iter().any(|part| part.contains(PARENTHESES)) {
        return None;
    }
    let listed = detail.strip_prefix("IDX:").filter(|listed| name == "gpu" && *listed != "N/A");
    let indices = listed.map_or(Some(Vec::new()), indices)?;
    Some(Gres { name: name.into(), model: model.map(Into::into), count, indices })
}

fn indices(list: &str) -> Option<Vec<u16>> {
    let runs: Vec<Run> = list.split(',').map(Run::parse).collect::<Option<_>>()?;
    let numbers = runs.into_iter().flat_map(|run| run.numbers).take(limits::SERVER_DEVICES + 1);
    let indices: Vec<u16> = numbers.map(|number| number.try_into().ok()).collect::<Option<_>>()?;
    (indices.len() <= limits::SERVER_DEVICES).then_some(indices)
}

fn amount(text: &str) -> Option<u64> {
    let (digits, power) = match text.chars().last().and_then(|last| "KMGTP".find(last)) {
        Some(place) => (&text[..text.len() - 1], place as u32 + 1),
        None => (text, 0),
    };
    digits.parse::<u64>().ok()?.checked_mul(1024_u64.pow(power)).filter(|&amount| amount <= limits::AMOUNT)
}

/// The GRES among trackable resources, as in `cpu=2,gres/gpu=4,gres/gpu:a100=4` or `gres:gpu:2`.
pub(crate) fn of_tres(text: &str) -> Result<Vec<Gres>> {
    let entries = text.split(',').map(|entry| entry.trim_start_matches("gres/").trim_start_matches("gres:"));
    let ours =
        entries.filter(|entry| matches!(entry.split([':', '=']).next(), Some("gpu" | "shard" | "mps")));
    let mut all = parse(&ours.map(|entry| entry.replace('=', ":")).join(","))?;
    // An untyped entry is the total, which includes the typed ones.
    let typed = all.iter().filter(|gres| gres.model.is_some()).cloned().collect_vec();
    for total in all.iter_mut().filter(|gres| gres.model.is_none()) {
        let included = typed.iter().filter(|gres| gres.name == total.name);
        total.count = included.fold(total.count, |rest, gres| rest.saturating_sub(gres.count));
    }
    all.retain(|gres| gres.count > 0);
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spell(all: Result<Vec<Gres>>) -> String {
        let spell = |gres: &Gres| {
            let what = match gres.meaning() {
                Meaning::Gpus => gres.model.clone().unwrap_or("gpu".into()),
                Meaning::Slices(name) => name.to_string(),
                Meaning::Other => format!("other {}", gres.name),
            };
            format!("{} {what}{}", gres.count, gres.indices.iter().map(|index| format!(" #{index}")).join(""))
        };
        all.map_or("refused".into(), |all| all.iter().map(spell).join(", "))
    }

    #[test]
    fn every_spelling_is_read() {
        for (text, reading) in [
            ("gpu:a100:8(S:0-1)", "8 a100"),
            ("gpu:rtx8000:3(IDX:0-1,3),tpu:0", "3 rtx8000 #0 #1 #3"),
            ("gpu:h100:1(IDX:0),gpu:h200:1(IDX:2)", "1 h100 #0, 1 h200 #2"),
            ("gpu:h100:0(IDX:N/A),gpu:0", ""),
            ("", ""),
            ("gpu:1,gpu:(null):2(IDX:0-1),gpu(CNT:2),gpu(IDX:5)", "1 gpu, 2 gpu #0 #1, 2 gpu, 1 gpu #5"),
            ("gpu:1g.10gb:21(S:1),gpu:a100_3g.40gb:2", "21 nvidia.com/mig-1g.10gb, 2 nvidia.com/mig-3g.40gb"),
            ("shard:a100:3(3/8,0/8),mps:1K", "3 gres/shard, 1024 gres/mps"),
            ("bandwidth:lustre:no_consume:4G,fpga:2", "2 other fpga"),
            ("gpu:a100:8(S:0", "refused"),
            ("gpu:a100:many", "refused"),
            ("gpu:-1", "refused"),
            ("gpu:8(IDX:0-99999999999)", "refused"),
        ] {
            assert_eq!(spell(parse(text)), reading, "{text}");
        }
    }

    #[test]
    fn a_total_is_not_added_to_its_types() {
        assert_eq!(spell(of_tres("cpu=2,gres/gpu=4,gres/gpu:a100=3,gres/gpumem=4G")), "1 gpu, 3 a100");
        assert_eq!(spell(of_tres("gres:gpu:2")), "2 gpu");
    }
}
