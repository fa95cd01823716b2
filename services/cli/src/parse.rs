//! Values as people type them. Each function is a `value_parser`.

use std::error::Error;
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use gpuledger_schema::{GpuIds, Moment, Name, Plane, Planes, Resources, ServerName, Time};
use gpuledger_sources::hostlist;
use itertools::Itertools;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, civil};

/// `30s`, `1h30m`, `7d`, `2 weeks`, or a number of seconds.
pub(crate) fn duration(text: &str) -> Result<Duration> {
    let signed = text.parse().map(SignedDuration::from_secs).ok().or_else(|| span(text));
    let signed = signed.context("use a duration such as 30s, 1h30m or 7d")?;
    ensure!(signed.is_positive(), "use a duration above zero");
    Ok(signed.unsigned_abs())
}

/// A duration for a field that counts whole seconds.
pub(crate) fn seconds(text: &str) -> Result<u32> {
    if text.parse() == Ok(0u32) || span(text).is_some_and(|span| span.is_zero()) {
        return Ok(0);
    }
    let duration = duration(text)?;
    ensure!(duration.subsec_nanos() == 0, "use whole seconds");
    duration.as_secs().try_into().ok().context("use a duration below 136 years")
}

fn span(text: &str) -> Option<SignedDuration> {
    text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok()
}

/// RFC 3339, `2027-01-05 03:12`, `2027-01-05`, `2027-01`, `3d ago` or `now`. Without an offset it is UTC,
/// like all that the ledger prints, so that a bill does not depend on where it is asked for.
pub(crate) fn time(text: &str) -> Result<Time> {
    time_in(&TimeZone::UTC, text)
}

/// The same, where the user chose the zone.
pub(crate) fn time_in(zone: &TimeZone, text: &str) -> Result<Time> {
    let civil = |text: &str| zone.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let timestamp = match text {
        "now" => Some(Timestamp::now()),
        // A civil time would parse, and its zone be dropped.
        _ if text.ends_with(']') => text.parse().ok(),
        _ if text.ends_with("ago") => span(text).and_then(|span| Timestamp::now().checked_add(span).ok()),
        _ => text.parse().ok().or_else(|| civil(text)).or_else(|| civil(&format!("{text}-01"))),
    };
    timestamp.map(Time::from).context("use a time such as 2027-01-05, '2027-01-05 03:12' (UTC) or '3d ago'")
}

/// A `seq` or a time.
pub(crate) fn moment(text: &str) -> Result<Moment> {
    text.parse().map(Moment::Seq).or_else(|_| time(text).map(Moment::Time))
}

/// Servers, written as names and ranges: `hgx-[01-04],login`.
#[derive(Clone, Debug)]
pub(crate) struct Hosts(pub(crate) Vec<ServerName>);

impl FromStr for Hosts {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let names: Vec<_> = hostlist::expand(text)?.iter().map(|name| name.parse()).try_collect()?;
        ensure!(!names.is_empty(), "name at least one server");
        Ok(Self(names))
    }
}

/// `1-4,7`
pub(crate) fn gpu_ids(text: &str) -> Result<GpuIds> {
    let numbers = hostlist::expand(&format!("[{text}]")).ok().filter(|_| !text.contains(']'));
    let ids = numbers.and_then(|numbers| numbers.iter().map(|number| number.parse().ok()).collect());
    ids.context("use slots and ranges of them, such as 1-4,7")
}

/// `compute,infiniband`
pub(crate) fn planes(text: &str) -> Result<Planes> {
    let planes = text.split(',').map(|plane| plane.trim().parse::<Plane>().ok()).collect::<Option<_>>();
    planes.with_context(|| format!("use one or more of {}", Plane::ALL.iter().join(",")))
}

/// `key=value`
pub(crate) fn label(text: &str) -> Result<(Name, String)> {
    let (key, value) = text.split_once('=').context("use KEY=VALUE")?;
    Ok((key.parse()?, value.to_owned()))
}

/// `memoryMiB=20000,cores=50`
pub(crate) fn resources(text: &str) -> Result<Resources> {
    let mut resources = Resources::new();
    for pair in text.split(',') {
        let amount = pair.rsplit_once('=').and_then(|(name, amount)| Some((name, amount.parse().ok()?)));
        let (name, amount) = amount.context("use NAME=AMOUNT with a whole number, such as VCPU=16")?;
        ensure!(resources.insert(name.trim().parse()?, amount).is_none(), "{name} is named twice");
    }
    Ok(resources)
}

/// One of an enum's values, which the help and the completions then list.
pub(crate) fn one_of<T>(values: &'static [T]) -> impl TypedValueParser<Value = T>
where
    T: Display + FromStr<Err: Error + Send + Sync> + Clone + Send + Sync,
{
    let names = values.iter().map(|value| &*value.to_string().leak());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<T>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_utc_unless_they_say_otherwise() {
        for (typed, meant) in [
            ("2027-01-05 03:12", "2027-01-05T03:12:00Z"),
            ("2027-01-05T03:12:09.5", "2027-01-05T03:12:09.5Z"),
            ("2027-01-05 03:12+02:00", "2027-01-05T01:12:00Z"),
            ("2027-01-05", "2027-01-05T00:00:00Z"),
            ("2027-02", "2027-02-01T00:00:00Z"),
        ] {
            assert_eq!(time(typed).unwrap(), meant.parse().unwrap(), "{typed}");
        }
        let (earliest, typed) = (Time::now().minus_seconds(14 * 86400), time("2 weeks ago").unwrap());
        assert!((earliest..=Time::now().minus_seconds(14 * 86400)).contains(&typed));
        for typed in ["", "2027-02-30", "05/01/2027", "3d", "ago", "2027-01-05 03:12[Europe/Oslo]"] {
            assert!(time(typed).is_err(), "{typed}");
        }
        assert_eq!(moment("2027").unwrap(), Moment::Seq(2027));
    }

    #[test]
    fn durations_are_positive_and_fit_their_field() {
        for (typed, meant) in [("30s", 30), ("90", 90), ("1h30m", 5400), ("7d", 604_800), ("0", 0), ("0s", 0)]
        {
            assert_eq!(seconds(typed).unwrap(), meant, "{typed}");
        }
        for typed in ["", "-5", "1h ago", "500ms", "1 month", "99999999999"] {
            assert!(seconds(typed).is_err(), "{typed}");
        }
        assert!(duration("0s").is_err());
    }

    #[test]
    fn an_empty_list_is_a_mistake() {
        assert_eq!(gpu_ids("1-3,7").unwrap().as_slice(), [1, 2, 3, 7]);
        for typed in ["", "4-1", "70000", "1][2", "a"] {
            assert!(gpu_ids(typed).is_err(), "{typed}");
        }
        assert!("".parse::<Hosts>().is_err() && planes("").is_err() && resources("").is_err());
    }
}
