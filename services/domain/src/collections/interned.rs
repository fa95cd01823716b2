//! Values that many rows have alike.

use std::hash::Hash;
use std::ops::Deref;

use bincode::de::{BorrowDecoder, Decoder};
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{BorrowDecode, Decode, Encode};
use internment::ArcIntern;

pub(crate) trait Internable: Eq + Hash + Send + Sync + 'static {}
impl<T: Eq + Hash + Send + Sync + 'static> Internable for T {}

/// A value that is in memory once, however often it is made or read from a snapshot. It goes with its last user.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Interned<T: Internable>(ArcIntern<T>);

impl<T: Internable> Interned<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(ArcIntern::new(value))
    }
}

impl<T: Internable> Deref for Interned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Internable + Encode> Encode for Interned<T> {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        T::encode(self, encoder)
    }
}

impl<C, T: Internable + Decode<C>> Decode<C> for Interned<T> {
    fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        T::decode(decoder).map(Self::new)
    }
}

impl<'de, C, T: Internable + Decode<C>> BorrowDecode<'de, C> for Interned<T> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::decode(decoder)
    }
}
