//! Carrying something of any size in NATS messages, which have a limit.

use bincode::{Decode, Encode};
use bytes::Bytes;

/// One message. All parts of one whole have the same label.
pub(crate) struct Part<L> {
    pub(crate) label: L,
    pub(crate) index: u64,
    pub(crate) is_last: bool,
    pub(crate) bytes: Bytes,
}

const MAGIC: [u8; 4] = *b"GPUL";
const VERSION: u8 = 1;
const LABEL_BYTES: usize = 256;

/// How much one part carries, with room to spare for its label and the headers of NATS.
pub(crate) fn part_bytes(nats: &async_nats::Client) -> usize {
    (nats.max_payload() / 2).clamp(1, 512 << 10)
}

/// The messages that carry `whole`, of which there is at least one.
pub(crate) fn split(label: impl Encode, whole: &[u8], part_bytes: usize) -> impl Iterator<Item = Bytes> {
    let count = whole.len().div_ceil(part_bytes).max(1);
    (0..count).map(move |index| {
        let bytes = &whole[index * part_bytes..whole.len().min((index + 1) * part_bytes)];
        let mut message = Vec::with_capacity(LABEL_BYTES + bytes.len());
        let header = (MAGIC, VERSION, &label, index, index + 1 == count);
        bincode::encode_into_std_write(header, &mut message, bincode::config::standard())
            .expect("a label is plain data");
        message.extend_from_slice(bytes);
        message.into()
    })
}

/// Whether no version of gpuledger sent it.
pub(crate) fn is_stray(message: &[u8]) -> bool {
    !message.starts_with(&MAGIC)
}

impl<L: Decode<()>> Part<L> {
    /// None if it is no part, or one of a later version.
    pub(crate) fn decode(message: &Bytes) -> Option<Self> {
        let codec = bincode::config::standard().with_limit::<LABEL_BYTES>();
        let ((magic, version, label, index, is_last), length): (([u8; 4], u8, _, _, _), _) =
            bincode::decode_from_slice(message, codec).ok()?;
        (magic == MAGIC && version == VERSION).then(|| Self {
            label,
            index,
            is_last,
            bytes: message.slice(length..),
        })
    }
}

/// The parts of one whole that have come so far.
pub(crate) struct Assembly<L> {
    label: Option<L>,
    parts: Vec<Bytes>,
}

/// A part came without the one before it.
pub(crate) struct Gap;

impl<L: PartialEq> Assembly<L> {
    pub(crate) const fn new() -> Self {
        Self { label: None, parts: Vec::new() }
    }

    /// Gives the whole once its last part is in. A first part abandons whatever was unfinished.
    pub(crate) fn add(&mut self, part: Part<L>) -> Result<Option<Vec<u8>>, Gap> {
        if part.index == 0 {
            *self = Self { label: Some(part.label), parts: Vec::new() };
        } else if self.label != Some(part.label) || part.index != self.parts.len() as u64 {
            return Err(Gap);
        }
        self.parts.push(part.bytes);
        Ok(part.is_last.then(|| std::mem::take(&mut self.parts).concat()))
    }
}
