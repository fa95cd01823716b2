//! Sets of one server's devices.

use std::ops::{BitAnd, BitAndAssign, BitOr, BitOrAssign, Sub, SubAssign};

use bincode::{Decode, Encode};
use gpuledger_schema::{DeviceIndex, limits};

const HIGH_WORDS: usize = limits::SERVER_DEVICES_EVER / 64 - 1;

/// A bit for each device. Nearly every server has at most 64, and then the set is one word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub(crate) struct DeviceSet {
    low: u64,
    /// Never all zero, so that equal sets look alike.
    high: Option<High>,
}

/// The words after the first. All work on them is out of line, so that the work on one word is inlined.
#[derive(Debug, Eq, Hash, Encode, Decode)]
#[expect(clippy::derived_hash_with_manual_eq, reason = "the two agree")]
struct High(Box<[u64; HIGH_WORDS]>);

impl High {
    #[cold]
    #[inline(never)]
    fn len(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }
}

impl Clone for High {
    #[cold]
    #[inline(never)]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl PartialEq for High {
    #[cold]
    #[inline(never)]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl DeviceSet {
    pub(crate) const EMPTY: Self = Self { low: 0, high: None };

    pub(crate) fn is_empty(&self) -> bool {
        self.low == 0 && self.high.is_none()
    }

    #[inline]
    pub(crate) fn len(&self) -> u64 {
        u64::from(self.low.count_ones() + self.high.as_ref().map_or(0, High::len))
    }

    pub(crate) fn contains(&self, device: DeviceIndex) -> bool {
        self.word(usize::from(device / 64)) >> (device % 64) & 1 == 1
    }

    pub(crate) fn insert(&mut self, device: DeviceIndex) {
        let word = match usize::from(device / 64) {
            0 => &mut self.low,
            index => &mut self.high.get_or_insert_with(|| High(Box::new([0; HIGH_WORDS]))).0[index - 1],
        };
        *word |= 1 << (device % 64);
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        !(self & other).is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = DeviceIndex> {
        self.words().zip((0..).step_by(64)).flat_map(|(mut word, base): (u64, DeviceIndex)| {
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as DeviceIndex)?;
                word &= word - 1;
                Some(base + bit)
            })
        })
    }

    fn words(&self) -> impl Iterator<Item = u64> {
        let high = self.high.as_ref().map_or(&[][..], |high| &*high.0);
        std::iter::once(self.low).chain(high.iter().copied())
    }

    fn word(&self, index: usize) -> u64 {
        if index == 0 { self.low } else { self.high.as_ref().map_or(0, |high| high.0[index - 1]) }
    }

    #[inline]
    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let large = self.high.is_some() || other.high.is_some();
        let high = if large { self.combine_high(other, operation) } else { None };
        Self { low: operation(self.low, other.low), high }
    }

    #[inline]
    fn update(&mut self, other: &Self, operation: fn(u64, u64) -> u64) {
        self.low = operation(self.low, other.low);
        if self.high.is_some() || other.high.is_some() {
            self.high = self.combine_high(other, operation);
        }
    }

    #[cold]
    #[inline(never)]
    fn combine_high(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Option<High> {
        let words = std::array::from_fn(|index| operation(self.word(index + 1), other.word(index + 1)));
        (words != [0; HIGH_WORDS]).then(|| High(Box::new(words)))
    }
}

macro_rules! operator {
    ($trait:ident::$method:ident, $assigning:ident::$assign:ident, $operation:expr) => {
        impl $assigning<&DeviceSet> for DeviceSet {
            #[inline]
            fn $assign(&mut self, other: &DeviceSet) {
                self.update(other, $operation);
            }
        }

        impl $trait<&DeviceSet> for &DeviceSet {
            type Output = DeviceSet;

            #[inline]
            fn $method(self, other: &DeviceSet) -> DeviceSet {
                self.combine(other, $operation)
            }
        }

        impl $trait<&DeviceSet> for DeviceSet {
            type Output = DeviceSet;

            #[inline]
            fn $method(mut self, other: &DeviceSet) -> DeviceSet {
                self.update(other, $operation);
                self
            }
        }
    };
}
operator!(BitOr::bitor, BitOrAssign::bitor_assign, |left, right| left | right);
operator!(BitAnd::bitand, BitAndAssign::bitand_assign, |left, right| left & right);
operator!(Sub::sub, SubAssign::sub_assign, |left, right| left & !right);

impl FromIterator<DeviceIndex> for DeviceSet {
    fn from_iter<I: IntoIterator<Item = DeviceIndex>>(devices: I) -> Self {
        let mut set = Self::EMPTY;
        devices.into_iter().for_each(|device| set.insert(device));
        set
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_behaves_like_a_set_on_both_sides_of_the_first_word() {
        let mut random = fastrand::Rng::with_seed(1);
        for bound in [8, 64, 70, 4096].repeat(50) {
            let mut draw = || (0..random.u8(..12)).map(|_| random.u16(..bound)).collect::<BTreeSet<_>>();
            let (left, right) = (draw(), draw());
            let set = |model: &BTreeSet<u16>| model.iter().copied().collect::<DeviceSet>();
            assert_eq!(set(&left) | &set(&right), set(&(&left | &right)));
            assert_eq!(set(&left) & &set(&right), set(&(&left & &right)));
            assert_eq!(set(&left) - &set(&right), set(&(&left - &right)));
            assert!(set(&left).iter().eq(left.iter().copied()));
            assert_eq!(set(&left).len(), left.len() as u64);
            assert!(right.iter().all(|&device| set(&left).contains(device) == left.contains(&device)));
        }
    }
}
