//! Times and durations as people type them. Each function is a `value_parser`.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuledger_schema::{Moment, Time};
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
    let civil = |text: &str| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let timestamp = match text {
        "now" => Some(Timestamp::now()),
        _ if text.ends_with("ago") => span(text).and_then(|span| Timestamp::now().checked_add(span).ok()),
        _ => text.parse().ok().or_else(|| civil(text)).or_else(|| civil(&format!("{text}-01"))),
    };
    timestamp.map(Time::from).context("use a time such as 2027-01-05, '2027-01-05 03:12' (UTC) or '3d ago'")
}

/// A `seq` or a time.
pub(crate) fn moment(text: &str) -> Result<Moment> {
    text.parse().map(Moment::Seq).or_else(|_| time(text).map(Moment::Time))
}
