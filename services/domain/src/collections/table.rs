//! Named rows, such as a fabric's servers and tenants.

use std::borrow::Borrow;
use std::hash::BuildHasher;
use std::marker::PhantomData;
use std::ops::{Bound, Index, IndexMut};

use arrayvec::ArrayVec;
use bincode::de::{BorrowDecoder, Decoder};
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{BorrowDecode, Decode, Encode};
use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::{Map, Shared};

/// What a [`Table`] holds.
pub(crate) trait Row: Clone {
    type Name: Clone + Ord + Borrow<str>;

    fn named(name: Self::Name, id: Id<Self>) -> Self;
    fn name(&self) -> &Self::Name;
}

/// A row's number, which stands for its name everywhere else in the state.
#[derive(Encode, Decode)]
#[bincode(encode_bounds = "", decode_bounds = "", borrow_decode_bounds = "")]
pub(crate) struct Id<R>(u32, PhantomData<fn() -> R>);

impl<R> Id<R> {
    pub(crate) fn number(self) -> usize {
        self.0 as usize
    }
}

// By hand, because the derives would ask the same of `R`.
impl<R> Copy for Id<R> {}
impl<R> Clone for Id<R> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<R> Eq for Id<R> {}
impl<R> PartialEq for Id<R> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}
impl<R> Ord for Id<R> {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.cmp(&other.0)
    }
}
impl<R> PartialOrd for Id<R> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

/// Rows that are found by name once and by number from then on. A row is never removed.
///
/// Every command comes through here several times, so it is flatter than the trees of `imbl`: a change after a
/// copy takes one page of rows, or one part of the names, and the short list that leads to it.
#[derive(Clone)]
pub(crate) struct Table<R: Row> {
    pages: Vec<Page<R>>,
    /// Holds no names, and so is small enough to stay in the processor's cache.
    by_name: Shared<[Shared<HashTable<Id<R>>>; NAME_PARTS]>,
    hasher: RandomState,
    sorted: Map<R::Name, Id<R>>,
}

type Page<R> = Shared<ArrayVec<Shared<R>, PAGE_ROWS>>;

const PAGE_ROWS: usize = 256;
const NAME_PARTS: usize = 128;

/// From the middle of the hash, since a `HashTable` goes by both of its ends.
fn part_of(hash: u64) -> usize {
    (hash >> 32) as usize % NAME_PARTS
}

fn row_in<R>(pages: &[Page<R>], id: Id<R>) -> &R {
    &pages[id.number() / PAGE_ROWS][id.number() % PAGE_ROWS]
}

impl<R: Row> Table<R> {
    pub(crate) fn find(&self, name: &str) -> Option<&R> {
        self.search(name, |id| self[id].name().borrow() == name).map(|id| &self[id])
    }

    /// Nearly always the row of this name, found without reading it.
    pub(crate) fn guess(&self, name: &str) -> Option<Id<R>> {
        self.search(name, |_| true)
    }

    /// The row of this name, which is added if there is none.
    pub(crate) fn intern(&mut self, name: &R::Name) -> Id<R> {
        let known = self.search(name.borrow(), |id| self[id].name() == name);
        known.unwrap_or_else(|| self.push(|id| R::named(name.clone(), id)))
    }

    /// As [`Self::intern`], without a search if the guess is right.
    #[inline]
    pub(crate) fn intern_likely(&mut self, name: &R::Name, guess: Option<Id<R>>) -> Id<R> {
        guess.filter(|&id| self[id].name() == name).unwrap_or_else(|| self.intern(name))
    }

    fn search(&self, name: &str, is_it: impl Fn(Id<R>) -> bool) -> Option<Id<R>> {
        let hash = self.hasher.hash_one(name);
        self.by_name[part_of(hash)].find(hash, |&id| is_it(id)).copied()
    }

    #[cold]
    fn push(&mut self, row: impl FnOnce(Id<R>) -> R) -> Id<R> {
        let id =
            Id(u32::try_from(self.sorted.len()).expect("fewer than 2^32 rows fit in memory"), PhantomData);
        let row = row(id);
        self.sorted.insert(row.name().clone(), id);
        if id.number().is_multiple_of(PAGE_ROWS) {
            self.pages.push(Shared::default());
        }
        self.pages[id.number() / PAGE_ROWS].push(Shared::new(row));
        let hash = |&id: &Id<R>| self.hasher.hash_one::<&str>(row_in(&self.pages, id).name().borrow());
        self.by_name[part_of(hash(&id))].insert_unique(hash(&id), id, hash);
        id
    }

    /// In the order of their numbers.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &R> {
        self.pages.iter().flat_map(|page| page.iter()).map(|row| &**row)
    }

    /// In the order of their names.
    pub(crate) fn sorted_from<'a>(&'a self, start: Bound<&str>) -> impl Iterator<Item = &'a R> + use<'a, R> {
        let start = start.map(str::to_owned);
        self.sorted.range::<_, str>(Span(start, Bound::Unbounded)).map(|(_, &id)| &self[id])
    }

    /// The rows whose names sort next to this one: enough to suggest a near name at a fixed cost.
    pub(crate) fn around<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a R> + use<'a, R> {
        const REACH: usize = 32;
        let before = self.sorted.range::<_, str>(Span(Bound::Unbounded, Bound::Excluded(name.to_owned())));
        let before = before.rev().take(REACH).map(|(_, &id)| &self[id]);
        before.chain(self.sorted_from(Bound::Included(name)).take(REACH))
    }
}

/// A range of names that owns its ends, so that an iterator over it borrows only the table.
struct Span(Bound<String>, Bound<String>);

impl std::ops::RangeBounds<str> for Span {
    fn start_bound(&self) -> Bound<&str> {
        self.0.as_ref().map(String::as_str)
    }

    fn end_bound(&self) -> Bound<&str> {
        self.1.as_ref().map(String::as_str)
    }
}

impl<R: Row> Default for Table<R> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            by_name: Shared::new(std::array::repeat(Shared::default())),
            hasher: RandomState::default(),
            sorted: Map::default(),
        }
    }
}

impl<R: Row + PartialEq> PartialEq for Table<R> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<R: Row> Index<Id<R>> for Table<R> {
    type Output = R;

    fn index(&self, id: Id<R>) -> &R {
        row_in(&self.pages, id)
    }
}

impl<R: Row> IndexMut<Id<R>> for Table<R> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id<R>) -> &mut R {
        &mut self.pages[id.number() / PAGE_ROWS][id.number() % PAGE_ROWS]
    }
}

impl<R: Row + Encode> Encode for Table<R> {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        self.sorted.len().encode(encoder)?;
        self.iter().try_for_each(|row| row.encode(encoder))
    }
}

impl<C, R: Row + Decode<C>> Decode<C> for Table<R> {
    fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        let mut table = Self::default();
        for _ in 0..usize::decode(decoder)? {
            let row = R::decode(decoder)?;
            table.push(|_| row);
        }
        Ok(table)
    }
}

impl<'de, C, R: Row + Decode<C>> BorrowDecode<'de, C> for Table<R> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
        Self::decode(decoder)
    }
}
