//! The amounts of resources that a holding has.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use bincode::{Decode, Encode};

use super::Stock;

/// Nearly always there are none, and then it is one word, which takes no time to copy or drop.
#[derive(Clone, Debug, Default, Eq, Encode, Decode)]
#[expect(clippy::box_collection, reason = "it keeps a holding small")]
pub(crate) struct Amounts(Option<Box<BTreeMap<Stock, u64>>>);

impl Deref for Amounts {
    type Target = BTreeMap<Stock, u64>;

    fn deref(&self) -> &Self::Target {
        static NONE: BTreeMap<Stock, u64> = BTreeMap::new();
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl DerefMut for Amounts {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.0.get_or_insert_default()
    }
}

impl PartialEq for Amounts {
    fn eq(&self, other: &Self) -> bool {
        (self.0.is_none() && other.0.is_none()) || **self == **other
    }
}
