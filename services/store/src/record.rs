//! The stored form of a record: a version byte, its header and entries in bincode, and the hash of all that.

use std::fmt;
use std::str::FromStr;

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::{BorrowDecode, Decode, Encode};
use gpuledger_schema::{Entry, Seq, Time};

use crate::Flaw;

/// The version of the records, and of the folder that holds them.
pub const FORMAT: u8 = 1;

/// The memory that decoding one entry may claim.
const DECODED_BYTES: usize = 1 << 30;
const CODEC: Configuration<LittleEndian, Varint, Limit<DECODED_BYTES>> =
    bincode::config::standard().with_limit();
/// No value takes 256 times its stored size in memory, so a smaller entry is sure to be within the limit.
const SURELY_READABLE_BYTES: usize = DECODED_BYTES / 256;

/// The BLAKE3 hash of a record, which through the chain stands for the whole log up to there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(formatter)
    }
}

impl FromStr for Hash {
    type Err = blake3::HexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(text).map(|hash| Self(hash.into()))
    }
}

/// Appends the hash of `bytes` to them.
pub(crate) fn seal(bytes: &mut Vec<u8>) -> Hash {
    let hash = Hash::of(bytes);
    bytes.extend_from_slice(&hash.0);
    hash
}

/// The bytes before the hash, if they match it.
pub(crate) fn unseal(sealed: &[u8]) -> Result<(&[u8], Hash), Flaw> {
    let (bytes, &hash) = sealed.split_last_chunk().ok_or(Flaw::WrongHash)?;
    if Hash::of(bytes).0 == hash { Ok((bytes, Hash(hash))) } else { Err(Flaw::WrongHash) }
}

pub(crate) fn encode(value: impl Encode, bytes: &mut Vec<u8>) {
    bincode::encode_into_std_write(value, bytes, CODEC).expect("stored types are plain data");
}

/// Reads a value from the start of `bytes`, and gives the rest.
pub(crate) fn decode<T: Decode<()>>(bytes: &[u8]) -> Result<(T, &[u8]), Flaw> {
    let (value, length) = bincode::decode_from_slice(bytes, CODEC).map_err(Flaw::unreadable)?;
    Ok((value, &bytes[length..]))
}

/// As [`decode`], for a value that borrows from `bytes` or needs a context.
pub(crate) fn borrow<'a, C, T: BorrowDecode<'a, C>>(
    bytes: &'a [u8],
    context: C,
) -> Result<(T, &'a [u8]), Flaw> {
    let (value, length) =
        bincode::borrow_decode_from_slice_with_context(bytes, CODEC, context).map_err(Flaw::unreadable)?;
    Ok((value, &bytes[length..]))
}

/// Where the log stands after a record. The default is the place before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Head {
    /// Records count from 1.
    pub number: u64,
    pub hash: Hash,
    pub time: Time,
    /// The last event so far.
    pub seq: Seq,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Header {
    number: u64,
    previous: Hash,
    pub(crate) time: Time,
    /// The seq that the record's first event takes, if it has one.
    pub(crate) first_seq: Seq,
}

impl Header {
    /// Reads it from a stored record, and gives what follows it.
    pub(crate) fn decode(bytes: &[u8]) -> Result<(Self, &[u8]), Flaw> {
        match bytes {
            [FORMAT, rest @ ..] => decode(rest),
            [other, ..] => Err(Flaw::UnknownFormat(*other)),
            [] => Err(Flaw::Missing),
        }
    }

    /// Checks that its record is the one that can come after `head`.
    pub(crate) fn follows(&self, head: &Head) -> Result<(), Flaw> {
        let Self { number, previous, time, first_seq } = *self;
        if number != head.number + 1 {
            Err(Flaw::WrongNumber(number))
        } else if previous != head.hash {
            Err(Flaw::BrokenChain)
        } else if first_seq != head.seq + 1 {
            Err(Flaw::WrongSeq(first_seq))
        } else if time < head.time {
            Err(Flaw::TimeReversed)
        } else {
            Ok(())
        }
    }

    pub(crate) fn head(&self, hash: Hash, events: Seq) -> Head {
        Head { number: self.number, hash, time: self.time, seq: self.first_seq - 1 + events }
    }
}

/// A stored record that matches its hash, before its entries are read.
pub(crate) struct Unsealed<'a> {
    pub(crate) header: Header,
    pub(crate) hash: Hash,
    count: usize,
    entries: &'a [u8],
}

impl<'a> Unsealed<'a> {
    pub(crate) fn of(stored: &'a [u8]) -> Result<Self, Flaw> {
        let (bytes, hash) = unseal(stored)?;
        let (header, rest) = Header::decode(bytes)?;
        if header.number == 0 || !(1..=Seq::MAX / 2).contains(&header.first_seq) {
            return Err(Flaw::unreadable("its position is out of range"));
        }
        let (count, entries) = decode(rest)?;
        Ok(Self { header, hash, count, entries })
    }

    /// `read` takes one entry from the start of its bytes, and gives the rest.
    pub(crate) fn each_entry(
        &self,
        mut read: impl FnMut(&'a [u8]) -> Result<&'a [u8], Flaw>,
    ) -> Result<(), Flaw> {
        match (0..self.count).try_fold(self.entries, |bytes, _| read(bytes))? {
            [] => Ok(()),
            _ => Err(Flaw::unreadable("bytes follow its last entry")),
        }
    }
}

/// Entries of one moment, with the bytes in which they are stored. These are never encoded again.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    header: Header,
    head: Head,
    entries: Entries,
    stored: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Entries {
    list: Vec<Entry>,
    /// Where each starts, counted from the first.
    offsets: Vec<usize>,
    bytes: usize,
    events: Seq,
}

impl Entries {
    fn push(&mut self, entry: Entry, bytes: usize) {
        self.offsets.push(self.bytes);
        self.bytes += bytes;
        self.events += entry.events().len() as Seq;
        self.list.push(entry);
    }
}

impl Record {
    /// Checks a stored record against its hash, and reads it.
    pub fn decode(stored: Vec<u8>) -> Result<Self, Flaw> {
        let (record, mut entries) = (Unsealed::of(&stored)?, Entries::default());
        // A damaged count must not claim memory.
        entries.list.reserve_exact(record.count.min(1024));
        entries.offsets.reserve_exact(record.count.min(1024));
        record.each_entry(|bytes| {
            let (entry, rest) = decode(bytes)?;
            entries.push(entry, bytes.len() - rest.len());
            Ok(rest)
        })?;
        Ok(Self::assemble(record.header, record.hash, entries, stored))
    }

    fn assemble(header: Header, hash: Hash, entries: Entries, stored: Vec<u8>) -> Self {
        Self { header, head: header.head(hash, entries.events), entries, stored }
    }

    /// Checks that it is the one record that can come after `head`.
    pub fn follows(&self, head: &Head) -> Result<(), Flaw> {
        self.header.follows(head)
    }

    pub fn head(&self) -> Head {
        self.head
    }

    pub fn number(&self) -> u64 {
        self.head.number
    }

    pub fn time(&self) -> Time {
        self.head.time
    }

    pub fn first_seq(&self) -> Seq {
        self.header.first_seq
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries.list
    }

    /// Those whose events all lie at or before `seq`.
    pub fn entries_until(&self, seq: Seq) -> &[Entry] {
        let is_whole = |&(before, entry): &(Seq, &Entry)| before + entry.events().len() as Seq <= seq;
        &self.entries()[..self.placed_entries().take_while(is_whole).count()]
    }

    /// Each entry, with the seq at which the log stood before it.
    pub fn placed_entries(&self) -> impl Iterator<Item = (Seq, &Entry)> {
        place(self.header.first_seq, self.entries())
    }

    /// Where each entry starts in the stored bytes, for [`Store::entry`](crate::Store::entry).
    pub fn entry_offsets(&self) -> impl Iterator<Item = usize> {
        let first = self.stored.len() - size_of::<Hash>() - self.entries.bytes;
        self.entries.offsets.iter().map(move |offset| first + offset)
    }

    pub fn stored(&self) -> &[u8] {
        &self.stored
    }
}

fn place(first_seq: Seq, entries: &[Entry]) -> impl Iterator<Item = (Seq, &Entry)> {
    entries.iter().scan(first_seq - 1, |seq, entry| {
        let before = *seq;
        *seq += entry.events().len() as Seq;
        Some((before, entry))
    })
}

/// A record that is still taking entries.
#[derive(Debug)]
pub struct Draft {
    header: Header,
    entries: Entries,
    encoded: Vec<u8>,
}

impl Draft {
    pub fn new(after: &Head, time: Time) -> Self {
        let header =
            Header { number: after.number + 1, previous: after.hash, time, first_seq: after.seq + 1 };
        Self { header, entries: Entries::default(), encoded: Vec::new() }
    }

    /// One that follows `last`, with room for a little more than that holds.
    pub fn like(last: &Record, time: Time) -> Self {
        let mut draft = Self::new(&last.head, time);
        let entries = last.entries().len() * 9 / 8;
        draft.entries.list.reserve_exact(entries);
        draft.entries.offsets.reserve_exact(entries);
        draft.encoded.reserve_exact((last.stored.len() * 9 / 8).min(64 << 10));
        draft
    }

    /// Adds an entry, unless it is so large that the record could not be read back.
    pub fn push(&mut self, entry: Entry) -> Result<(), Flaw> {
        let start = self.encoded.len();
        encode(&entry, &mut self.encoded);
        if self.encoded.len() - start > SURELY_READABLE_BYTES
            && let Err(flaw) = decode::<Entry>(&self.encoded[start..])
        {
            self.encoded.truncate(start);
            return Err(flaw);
        }
        self.entries.push(entry, self.encoded.len() - start);
        Ok(())
    }

    pub fn time(&self) -> Time {
        self.header.time
    }

    /// The size of its entries.
    pub fn bytes(&self) -> usize {
        self.encoded.len()
    }

    /// As [`Record::placed_entries`].
    pub fn placed_entries(&self) -> impl Iterator<Item = (Seq, &Entry)> {
        place(self.header.first_seq, &self.entries.list)
    }

    pub fn seal(self) -> Record {
        let mut stored = Vec::with_capacity(self.encoded.len() + 128);
        encode((FORMAT, self.header, self.entries.list.len()), &mut stored);
        stored.extend_from_slice(&self.encoded);
        let hash = seal(&mut stored);
        Record::assemble(self.header, hash, self.entries, stored)
    }
}
