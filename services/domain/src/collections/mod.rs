//! Persistent collections, which make a copy of the whole state cost nothing.

mod interned;
mod table;

use std::ops::{Deref, DerefMut};

use bincode::de::{BorrowDecoder, Decoder};
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{BorrowDecode, Decode, Encode};
use imbl::shared_ptr::DefaultSharedPtr;
pub(crate) use interned::Interned;
pub(crate) use table::{Id, Row, Table};
use triomphe::Arc;

pub(crate) type Map<K, V> = Storable<imbl::OrdMap<K, V>>;
pub(crate) type Set<T> = Storable<imbl::OrdSet<T>>;
/// Its order differs between runs, so nothing may be decided by iterating over it.
pub(crate) type Lookup<K, V> =
    Storable<imbl::GenericHashMap<K, V, foldhash::quality::RandomState, DefaultSharedPtr>>;

/// Adds the `BorrowDecode` that bincode's derive asks for and `imbl` lacks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Storable<T>(T);

impl<T> Deref for Storable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Storable<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T: Encode> Encode for Storable<T> {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        self.0.encode(encoder)
    }
}

impl<C, T: Decode<C>> Decode<C> for Storable<T> {
    fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        T::decode(decoder).map(Self)
    }
}

impl<'de, C, T: Decode<C>> BorrowDecode<'de, C> for Storable<T> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::decode(decoder)
    }
}

/// A value that copies of the state have in common, until one of them changes it. Unlike with the `Arc` of `std`,
/// changing one that is not shared takes no atomic operation.
#[derive(Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shared<T>(Arc<T>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T: Clone> Shared<T> {
    #[cold]
    #[inline(never)]
    fn unshare(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // `make_mut` alone does the same, but is too large to be inlined.
        if self.0.is_unique() { Arc::get_mut(&mut self.0).expect("it is unique") } else { self.unshare() }
    }
}

impl<T: Encode> Encode for Shared<T> {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        T::encode(self, encoder)
    }
}

impl<C, T: Decode<C>> Decode<C> for Shared<T> {
    fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        T::decode(decoder).map(Self::new)
    }
}

impl<'de, C, T: Decode<C>> BorrowDecode<'de, C> for Shared<T> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::decode(decoder)
    }
}
