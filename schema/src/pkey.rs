//! The key of an InfiniBand partition.

use std::fmt;
use std::str::FromStr;

use crate::{Malformed, json_string};

/// A PKey that a tenant can have. Every spelling of one number is the same PKey, printed as UFM does: `0x2a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode)]
pub struct Pkey(pub u16);

impl Pkey {
    /// The one above it is the management partition.
    pub const HIGHEST: u16 = 0x7ffe;
    /// Marks full membership, and is no part of the key.
    const MEMBERSHIP_BIT: u16 = 0x8000;
}

impl FromStr for Pkey {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"));
        let number = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
        match number.map(|number| number & !Self::MEMBERSHIP_BIT) {
            Some(key @ 1..=Self::HIGHEST) => Ok(Self(key)),
            _ => Err(Malformed::new(text, "PKey", "use 0x1 to 0x7ffe")),
        }
    }
}

impl fmt::Display for Pkey {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}
json_string!(Pkey, { "type": "string", "pattern": "^0[xX][0-9a-fA-F]{1,4}$" });
