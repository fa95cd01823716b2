//! Moments in time, as the log keeps them.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};
use jiff::Timestamp;

use crate::{Malformed, json_string};

/// Microseconds since 1970, printed as RFC 3339 in UTC.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Time(i64);

impl Time {
    pub const SECOND: i64 = 1_000_000;

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    /// The wall clock. The domain never calls this: it is handed its time.
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    pub fn plus_seconds(self, seconds: impl Into<i64>) -> Self {
        Self(self.0.saturating_add(seconds.into().saturating_mul(Self::SECOND)))
    }

    pub fn minus_seconds(self, seconds: impl Into<i64>) -> Self {
        self.plus_seconds(seconds.into().saturating_neg())
    }

    /// Zero if `earlier` is not earlier.
    pub fn micros_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).try_into().unwrap_or(0)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self(timestamp.as_microsecond())
    }
}

impl From<Time> for Timestamp {
    fn from(time: Time) -> Self {
        Self::from_microsecond(time.0).unwrap_or(if time.0 < 0 { Self::MIN } else { Self::MAX })
    }
}

impl FromStr for Time {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let malformed = |_| Malformed::new(text, "time", "use RFC 3339, such as 2027-01-02T10:00:00Z");
        text.parse::<Timestamp>().map(Self::from).map_err(malformed)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.6}", Timestamp::from(*self))
    }
}

impl fmt::Debug for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
json_string!(Time, { "type": "string", "format": "date-time" });
