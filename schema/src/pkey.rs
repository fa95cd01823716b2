//! The key of an InfiniBand partition.

use std::fmt;
use std::str::FromStr;

use crate::{Malformed, json_string};

/// Every spelling of one number is the same PKey, printed as UFM does: `0x2a`. Only one that a tenant can have
/// is parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode)]
pub struct Pkey(pub u16);

impl Pkey {
    /// Every host port is in it, and no tenant can have it.
    pub const MANAGEMENT: Self = Self(0x7fff);
    pub const HIGHEST: u16 = Self::MANAGEMENT.0 - 1;

    /// Drops the bit that marks full membership, which is no part of the key.
    pub fn masked(number: u16) -> Self {
        Self(number & 0x7fff)
    }
}

impl FromStr for Pkey {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X"));
        let number = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
        match number.map(Self::masked) {
            Some(key @ Self(1..=Self::HIGHEST)) => Ok(key),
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
