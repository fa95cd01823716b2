//! From the many spellings of a GPU's model to its family and board.

use std::fmt;

use bincode::{Decode, Encode};
use itertools::Itertools;

/// Products whose own names hide their memory or form, or mislead about it. All others follow the general
/// rule. Snapshots hold the result, so a change here or in the rule needs a new `SNAPSHOT_VERSION`.
const BOARDS: &[(&str, &str)] = &[
    ("A10", "A10-24GB-PCIE"),
    ("A10G", "A10G-24GB-PCIE"),
    ("B200", "B200-180GB-SXM"),
    ("GAUDI-2", "GAUDI2"),
    ("GB200", "GB200-186GB"),
    ("GB300", "GB300-279GB"),
    ("GH200-480GB", "GH200-96GB"),
    ("H100-80GB-HBM3", "H100-80GB-SXM"),
    ("H100-NVL", "H100-94GB-PCIE"),
    ("H100-PCIE", "H100-80GB-PCIE"),
    ("H200", "H200-141GB-SXM"),
    ("H200-NVL", "H200-141GB-PCIE"),
    ("HL-225", "GAUDI2-96GB-OAM"),
    ("L4", "L4-24GB-PCIE"),
    ("L40", "L40-48GB-PCIE"),
    ("L40S", "L40S-48GB-PCIE"),
    ("MI300X", "MI300X-192GB-OAM"),
    ("MI300X-OAM", "MI300X-192GB-OAM"),
    ("MI300X-OAM-VF", "MI300X-192GB-OAM"),
    ("MI300X-VF", "MI300X-192GB-OAM"),
    ("RTX-PRO-6000-BLACKWELL-SERVER-EDITION", "RTXPRO6000-96GB-PCIE"),
    ("T4", "T4-16GB-PCIE"),
];

/// Words that tell no two products apart.
const NOISE: &[&str] =
    &["AMD", "GEFORCE", "GRID", "HABANA", "INSTINCT", "INTEL", "NVIDIA", "QUADRO", "TESLA"];

/// What is known of a GPU, or asked of one. Its display is a name that [`Product::parse`] reads back.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub(super) struct Product {
    family: String,
    memory: Option<String>,
    form: Option<String>,
    /// A MIG profile. A slice is never handed out in place of the card.
    slice: Option<String>,
}

impl Product {
    pub(super) fn parse(text: &str) -> Self {
        // Kubernetes labels lack the punctuation that the driver prints.
        let kept = text.to_uppercase().replace(|c: char| !c.is_alphanumeric() && !" -_.".contains(c), "");
        // Time slicing, which labels mark as `SHARED`, does not make it another product.
        let all =
            kept.split([' ', '-', '_']).filter(|&word| !word.is_empty() && word != "SHARED").collect_vec();
        let (card, slice) = match all.iter().skip(1).position(|&word| word == "MIG") {
            Some(at) => (&all[..=at], Some(all[at + 2..].join("-").replace('.', "-").to_lowercase())),
            None => (&all[..], None),
        };
        let mut words = card.iter().copied().filter(|word| !NOISE.contains(word)).collect_vec();
        // The driver's "NVIDIA H200" is one board, but a bare "h200" is any of the family.
        if card.len() > 1 {
            let name = words.join("-");
            if let Some((_, board)) = BOARDS.iter().find(|(known, _)| *known == name) {
                words = board.split('-').collect();
            }
        }
        let memory = take_only(&mut words, |word| word.strip_suffix("GB").is_some_and(is_number));
        let form = take_only(&mut words, is_form);
        let family = match words.first() {
            None if card.is_empty() => text.to_owned(),
            None => card.join("-"),
            Some(&"RTX" | &"GTX") => words.concat(),
            Some(_) => words.join("-"),
        };
        let form = form.map(|form| if form.starts_with("SXM") { "SXM" } else { form });
        Self { family, memory: memory.map(Into::into), form: form.map(Into::into), slice }
    }

    pub(super) fn family(&self) -> Self {
        Self { memory: None, form: None, ..self.clone() }
    }

    /// Whether `gpu` is all that this names.
    pub(super) fn covers(&self, gpu: &Self) -> bool {
        let agrees = |asked: &Option<String>, has| asked.is_none() || asked == has;
        self.family == gpu.family
            && self.slice == gpu.slice
            && agrees(&self.memory, &gpu.memory)
            && agrees(&self.form, &gpu.form)
    }
}

impl fmt::Display for Product {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let board = [Some(&self.family), self.memory.as_ref(), self.form.as_ref()];
        write!(formatter, "{}", board.into_iter().flatten().format("-"))?;
        self.slice.iter().try_for_each(|profile| write!(formatter, "-MIG-{profile}"))
    }
}

/// Removes the word that passes the test, if there is exactly one and it is not the whole name.
fn take_only<'a>(words: &mut Vec<&'a str>, test: impl Fn(&str) -> bool) -> Option<&'a str> {
    let at = words.iter().positions(|word| test(word)).exactly_one().ok()?;
    (words.len() > 1).then(|| words.remove(at))
}

fn is_form(word: &str) -> bool {
    let stem = word.split(|c: char| c.is_ascii_digit()).next();
    matches!(word, "NVL" | "OAM" | "PCIE") || matches!(stem, Some("HBM" | "SXM"))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
