//! What a record of the log holds.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    AllocationId, Caller, CommandId, Epoch, Event, FabricName, LedgerId, Malformed, Name, Refusal, TenantId,
    Time, json_string,
};

/// One indivisible step of the ledger. Only the events inside take a `seq`.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
#[serde(tag = "entry", rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "nearly every entry is a command")]
pub enum Entry {
    /// A command and what came of it, or the work of a timer.
    Command(CommandEntry),
    /// The first entry of a log, and the first after each restore or import.
    EpochStarted {
        ledger: LedgerId,
        epoch: Epoch,
    },
    TokenCreated {
        actor: Name,
        token: Caller,
        hash: Digest,
    },
    TokenRevoked {
        actor: Name,
        name: Name,
    },
    /// A node of a cluster leads from here on.
    TookOver {
        node: Name,
    },
}

impl Entry {
    pub fn events(&self) -> &[Event] {
        match self {
            Self::Command(command) => &command.events,
            _ => &[],
        }
    }
}

/// The store's `Preamble` repeats its stored layout, to skim it.
#[derive(Clone, Debug, PartialEq, Encode, Decode, Serialize, Deserialize)]
pub struct CommandEntry {
    pub fabric: FabricName,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    pub actor: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub result: Decided,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    pub events: Events,
}

impl CommandEntry {
    /// What its id is looked up by, if it has one.
    pub fn key(&self) -> Option<Digest> {
        self.receipt.as_ref().map(|receipt| id_key(&self.fabric, receipt.scope, &receipt.id))
    }
}

/// Most commands have one event, which then needs no allocation.
pub type Events = SmallVec<[Event; 1]>;

/// What a replay needs of the log.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Commands of one fabric, the last of them at `until`.
    Commands {
        fabric: FabricName,
        events: Vec<(Time, Event)>,
        until: Time,
    },
    Other(Time, Box<Entry>),
}

/// What recognises a command when it is sent again.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
pub struct Receipt {
    pub id: CommandId,
    /// The tenant whose token sent it, which has ids of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<TenantId>,
    pub fingerprint: Digest,
}

/// The same for two commands exactly if they share their fabric, scope and id.
pub fn id_key(fabric: &FabricName, scope: Option<TenantId>, id: &CommandId) -> Digest {
    let mut bytes = SmallVec::<[u8; 128]>::new();
    // No name holds a NUL, so the parts cannot run into each other.
    for part in [fabric.as_bytes(), b"\0", id.as_bytes(), b"\0"] {
        bytes.extend_from_slice(part);
    }
    if let Some(tenant) = scope {
        bytes.extend_from_slice(&tenant.seq().to_be_bytes());
    }
    Digest::of(&bytes)
}

/// The outcome that stands for a command's id.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "camelCase")]
pub enum Decided {
    Applied,
    Unchanged {
        /// The allocation that already holds all that was asked for.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        allocation: Option<AllocationId>,
    },
    Refused(Box<Refusal>),
}

/// The first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::cut(blake3::hash(bytes))
    }

    /// That of its own bytes and these.
    pub fn chain(self, bytes: &[u8]) -> Self {
        Self::cut(blake3::Hasher::new().update(&self.0).update(bytes).finalize())
    }

    fn cut(hash: blake3::Hash) -> Self {
        Self(std::array::from_fn(|index| hash.as_bytes()[index]))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl FromStr for Digest {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let number =
            u128::from_str_radix(text, 16).map_err(|_| Malformed::new(text, "hash", "it has 32 hex digits"));
        Ok(Self(number?.to_be_bytes()))
    }
}
json_string!(Digest, { "type": "string", "pattern": "^[0-9a-f]{32}$" });
