//! Figures, as they are printed.

use std::time::Duration;

use itertools::Itertools;

pub(crate) fn header(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    row(columns.iter().map(|_| "---"));
}

pub(crate) fn row(cells: impl IntoIterator<Item = impl std::fmt::Display>) {
    println!("| {} |", cells.into_iter().join(" | "));
}

/// The value below which this fraction of the values lies.
pub(crate) fn quantile<T: Copy + PartialOrd>(values: &[T], fraction: f64) -> Option<T> {
    let sorted = values.iter().sorted_by(|left, right| left.partial_cmp(right).expect("no figure is NaN"));
    sorted.copied().nth((values.len().saturating_sub(1) as f64 * fraction).round() as usize)
}

/// Rounded to three figures, with thousands apart.
pub(crate) fn count(value: f64) -> String {
    let step = 10f64.powi(value.max(1.0).log10() as i32 - 2).max(1.0);
    let digits = format!("{:.0}", (value / step).round() * step);
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

pub(crate) fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ 1.0.. => format!("{seconds:.2} s"),
        seconds @ 0.001.. => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.0} µs", seconds * 1e6),
    }
}
