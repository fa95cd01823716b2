//! Kubernetes quantities, such as `8`, `1k` and `80Gi`.

use anyhow::{Context, Result};
use gpuledger_schema::limits;
use serde::Deserialize;

/// As written. Most are amounts of CPU and memory, which are never read.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a quantity")]
pub(crate) enum Quantity {
    Text(String),
    Number(serde_json::Number),
}

impl Quantity {
    pub(crate) fn whole(&self) -> Result<u64> {
        let text = match self {
            Self::Text(text) => text,
            Self::Number(number) => &number.to_string(),
        };
        parse(text).with_context(|| format!("{text:.40} is not a whole number from 0 to 2^53"))
    }
}

/// Exact: a fraction or an overflow is refused, never rounded.
pub(crate) fn parse(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (units, decimals) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{units}{decimals}").parse().ok()?;
    let power =
        |suffixes: [&str; 6]| suffixes.iter().position(|own| *own == suffix).map(|place| place as u32 + 1);
    let (binary, decimal) =
        match (power(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]), power(["k", "M", "G", "T", "P", "E"])) {
            (Some(power), _) => (power, 0),
            (_, Some(power)) => (0, 3 * i64::from(power)),
            _ if suffix.is_empty() => (0, 0),
            _ if suffix == "m" => (0, -3),
            _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()),
        };
    let value = digits.checked_mul(1024_u128.pow(binary))?;
    let exponent = decimal - decimals.len() as i64;
    let scale = 10_u128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
    let value = if exponent >= 0 {
        value.checked_mul(scale)?
    } else {
        (value % scale == 0).then(|| value / scale)?
    };
    value.try_into().ok().filter(|&value| value <= limits::AMOUNT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_exact_or_refused() {
        let whole =
            [("8", 8), ("1k", 1000), ("2000m", 2), ("1.5Ki", 1536), (".5k", 500), ("5.", 5), ("+2E3", 2000)];
        for (text, value) in whole {
            assert_eq!(parse(text), Some(value), "{text}");
        }
        for text in ["", ".", "-1", "1500m", "1K", "1E", "1e99", "1.2.3", "8 ", "1e"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
