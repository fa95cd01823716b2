//! Positions in the log, and the ids that are made from them.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};
use uuid::Uuid;

use crate::{Malformed, json_string};

/// An event's place in the log. It counts from 1 with no gaps; 0 is the place before the first event.
pub type Seq = u64;

/// A random mark of one stretch of the log. A restore or an import starts a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Epoch(pub u64);

/// A random mark that a ledger keeps for life, through restores and on every node of a cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct LedgerId(pub u64);

macro_rules! hex_mark {
    ($name:ident, $what:literal) => {
        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                write!(formatter, "{:016x}", self.0)
            }
        }

        impl FromStr for $name {
            type Err = Malformed;

            fn from_str(text: &str) -> Result<Self, Malformed> {
                u64::from_str_radix(text, 16).map(Self).map_err(|_| Malformed::new(text, $what, "it has 16 hex digits"))
            }
        }
        json_string!($name, { "type": "string", "pattern": "^[0-9a-f]{16}$" });
    };
}
hex_mark!(Epoch, "epoch");
hex_mark!(LedgerId, "ledger id");

/// A version 8 UUID made of the position of the event that created the thing. So it is never reused, needs
/// no randomness, sorts by age, and leads to that event without an index.
macro_rules! position_id {
    ($name:ident, $what:literal) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        pub struct $name(u64, u64);

        impl $name {
            pub fn new(epoch: Epoch, seq: Seq) -> Self {
                const VERSION: u64 = 0x8000;
                const VARIANT: u64 = 0x80 << 56;
                Self(seq << 16 | VERSION | epoch.0 >> 56, VARIANT | epoch.0 << 8 >> 8)
            }

            /// The position of the event that created it.
            pub fn seq(self) -> Seq {
                self.0 >> 16
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                Uuid::from_u64_pair(self.0, self.1).fmt(formatter)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                fmt::Display::fmt(self, formatter)
            }
        }

        impl FromStr for $name {
            type Err = Malformed;

            fn from_str(text: &str) -> Result<Self, Malformed> {
                let uuid = Uuid::try_parse(text).map_err(|_| Malformed::new(text, $what, "it is a UUID"))?;
                let (high, low) = uuid.as_u64_pair();
                Ok(Self(high, low))
            }
        }
        json_string!($name, { "type": "string", "format": "uuid" });
    };
}
position_id!(TenantId, "tenant id");
position_id!(AllocationId, "allocation id");
position_id!(FindingId, "finding id");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_a_uuid_that_keeps_its_position() {
        let id = AllocationId::new(Epoch(0x0123_4567_89ab_cdef), 57);
        assert_eq!(id.to_string(), "00000000-0039-8001-8023-456789abcdef");
        assert_eq!(id.to_string().parse::<AllocationId>().map(AllocationId::seq), Ok(57));
    }
}
