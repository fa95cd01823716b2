//! Host ranges in Slurm's notation, such as `hgx-[01-04,07],login`.
//!
//! The crates for this sort their result and expand without a bound. Slurm pairs a job's nodes with its
//! GPUs by position, so the order must be kept.

use std::ops::RangeInclusive;

use itertools::Itertools;

/// The most names that one list may stand for.
pub const MAX_HOSTS: usize = 200_000;
/// The most bytes in one name: 253 characters of any script.
const MAX_NAME_BYTES: usize = 4 * 253;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{shown:?} is not a valid host list: {cause}")]
pub struct BadHostList {
    shown: String,
    cause: Cause,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
enum Cause {
    #[error("its brackets do not pair up")]
    Brackets,
    #[error("brackets hold numbers and rising ranges, as in hgx-[01-04,07]")]
    Range,
    #[error("it has an empty name")]
    Empty,
    #[error("it has a name that is too long")]
    TooLong,
    #[error("it stands for more than {MAX_HOSTS} names")]
    TooMany,
}

/// The names that a list stands for, in the order written. An empty list has none.
pub fn expand(list: &str) -> Result<Vec<String>, BadHostList> {
    let mut hosts = Vec::new();
    if !list.trim().is_empty() {
        for pattern in split_outside(list, ',', ['[', ']']) {
            let more = expand_pattern(pattern.trim(), MAX_HOSTS - hosts.len());
            hosts
                .extend(more.map_err(|cause| BadHostList { shown: list.chars().take(80).collect(), cause })?);
        }
    }
    Ok(hosts)
}

/// Splits at each `separator` that is not between the `brackets`.
pub(crate) fn split_outside(text: &str, separator: char, brackets: [char; 2]) -> impl Iterator<Item = &str> {
    let mut depth = 0_usize;
    text.split(move |c| {
        if c == brackets[0] {
            depth += 1;
        } else if c == brackets[1] {
            depth = depth.saturating_sub(1);
        }
        c == separator && depth == 0
    })
}

fn expand_pattern(mut rest: &str, room: usize) -> Result<Vec<String>, Cause> {
    if rest.is_empty() {
        return Err(Cause::Empty);
    }
    // Everything is measured before anything is built, so that a refusal is quick.
    let (mut parts, mut count, mut length) = (Vec::new(), 1_u64, 0);
    while let Some((text, tail)) = rest.split_once('[') {
        let (inside, tail) = tail.split_once(']').filter(|_| !text.contains(']')).ok_or(Cause::Brackets)?;
        let runs: Vec<Run> = inside.split(',').map(Run::parse).collect::<Option<_>>().ok_or(Cause::Range)?;
        count = count.saturating_mul(runs.iter().map(Run::len).fold(0, u64::saturating_add));
        length += text.len() + runs.iter().map(|run| run.width).max().unwrap_or(0);
        parts.push((text, runs));
        rest = tail;
    }
    if rest.contains(']') {
        return Err(Cause::Brackets);
    } else if length + rest.len() > MAX_NAME_BYTES {
        return Err(Cause::TooLong);
    } else if count > room as u64 {
        return Err(Cause::TooMany);
    }
    let pieces = parts.iter().map(|(text, runs)| {
        let numbers = runs.iter().flat_map(|run| run.numbers.clone().map(|number| (number, run.width)));
        numbers.map(|(number, width)| format!("{text}{number:0width$}")).collect_vec()
    });
    let pieces = pieces.chain([vec![rest.to_owned()]]).collect_vec();
    let names = pieces.iter().map(|choices| choices.iter().map(String::as_str)).multi_cartesian_product();
    Ok(names.map(|name| name.concat()).collect())
}

/// Consecutive numbers, padded with zeros to the width of the first.
pub(crate) struct Run {
    pub(crate) numbers: RangeInclusive<u64>,
    width: usize,
}

impl Run {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = (first.trim(), last.trim());
        let numbers = number(first)?..=number(last)?;
        (!numbers.is_empty()).then_some(Self { numbers, width: first.len() })
    }

    fn len(&self) -> u64 {
        (self.numbers.end() - self.numbers.start()).saturating_add(1)
    }

    /// Grows by `next` if that is how this run would spell its next number.
    fn absorb(&mut self, next: &Self) -> bool {
        let number = *next.numbers.start();
        let follows = self.numbers.end().checked_add(1) == Some(number)
            && next.width == self.width.max(number.ilog10() as usize + 1);
        if follows {
            self.numbers = *self.numbers.start()..=number;
        }
        follows
    }

    fn spell(&self) -> String {
        let (first, last, width) = (self.numbers.start(), self.numbers.end(), self.width);
        if first == last { format!("{first:0width$}") } else { format!("{first:0width$}-{last:0width$}") }
    }
}

/// A short list for these names, in their order: neighbours that differ only in their last number share
/// brackets.
pub fn compress(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut groups: Vec<(String, Vec<Run>, String)> = Vec::new();
    for host in hosts {
        let host = host.as_ref();
        let stem = host.trim_end_matches(|c: char| !c.is_ascii_digit());
        let prefix = stem.trim_end_matches(|c: char| c.is_ascii_digit());
        let suffix = &host[stem.len()..];
        match (Run::parse(&stem[prefix.len()..]), groups.last_mut()) {
            (Some(run), Some((before, runs, after)))
                if before == prefix && after == suffix && !runs.is_empty() =>
            {
                if !runs.last_mut().is_some_and(|last| last.absorb(&run)) {
                    runs.push(run);
                }
            }
            (Some(run), _) => groups.push((prefix.into(), vec![run], suffix.into())),
            (None, _) => groups.push((host.into(), Vec::new(), String::new())),
        }
    }
    let spell = |(prefix, runs, suffix): &(String, Vec<Run>, String)| match runs.as_slice() {
        [] => prefix.clone(),
        [only] if only.len() == 1 => format!("{prefix}{}{suffix}", only.spell()),
        _ => format!("{prefix}[{}]{suffix}", runs.iter().map(Run::spell).join(",")),
    };
    groups.iter().map(spell).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_in_the_order_written() {
        for (list, names) in [
            ("", ""),
            ("gpu[1-2]", "gpu1 gpu2"),
            ("lx[15,18,32-33]", "lx15 lx18 lx32 lx33"),
            ("n[008-011]", "n008 n009 n010 n011"),
            ("n[9-10].prod", "n9.prod n10.prod"),
            ("rack[0-1]_blade[0-1]", "rack0_blade0 rack0_blade1 rack1_blade0 rack1_blade1"),
            ("a, b[1-2]", "a b1 b2"),
            ("worker-[1,0]", "worker-1 worker-0"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
    }

    #[test]
    fn a_bad_list_is_refused_with_its_cause() {
        for (list, cause) in [
            ("n[1-2", Cause::Brackets),
            ("n1]", Cause::Brackets),
            ("n[2-1]", Cause::Range),
            ("n[a]", Cause::Range),
            ("n[]", Cause::Range),
            ("a,,b", Cause::Empty),
            ("n[0-18446744073709551615]", Cause::TooMany),
            ("n[0-999][0-999]", Cause::TooMany),
            (&"n".repeat(2000), Cause::TooLong),
        ] {
            assert_eq!(expand(list).unwrap_err().cause, cause, "{list}");
        }
    }

    #[test]
    fn neighbours_share_brackets() {
        assert_eq!(
            compress(["hgx-01", "hgx-02", "hgx-04", "login", "n9", "n10"]),
            "hgx-[01-02,04],login,n[9-10]"
        );
        assert_eq!(compress(["a1.prod", "a2.prod", "a3"]), "a[1-2].prod,a3");
    }
}
