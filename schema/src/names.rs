//! Names that are checked once, where they enter.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;

use bincode::de::read::Reader;
use bincode::de::{Decode, Decoder};
use bincode::enc::{Encode, Encoder};
use bincode::error::{DecodeError, EncodeError};
use smallstr::SmallString;
use smol_str::SmolStr;

use crate::{json_from_str, json_string};

/// Text that is not a well-formed name, id or time.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{shown:?} is not a valid {what}: {rule}")]
pub struct Malformed {
    shown: String,
    what: &'static str,
    rule: &'static str,
}

impl Malformed {
    pub(crate) fn new(text: &str, what: &'static str, rule: &'static str) -> Self {
        Self { shown: text.chars().take(80).collect(), what, rule }
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident($text:ty), $what:literal, $most:literal, $is_valid:expr, $pattern:literal, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        pub struct $name($text);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Malformed;

            fn from_str(text: &str) -> Result<Self, Malformed> {
                let fits = !text.is_empty() && (text.len() <= $most || text.chars().count() <= $most);
                if fits && $is_valid(text) {
                    Ok(Self(text.into()))
                } else {
                    Err(Malformed::new(text, $what, $rule))
                }
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl Encode for $name {
            fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
                self.as_str().encode(encoder)
            }
        }

        // Not checked again: a stricter rule must never make an old log unreadable.
        impl<C> Decode<C> for $name {
            fn decode<D: Decoder<Context = C>>(decoder: &mut D) -> Result<Self, DecodeError> {
                decode_short_text(decoder).map(Self)
            }
        }
        bincode::impl_borrow_decode!($name);
        json_from_str!($name, { "type": "string", "minLength": 1, "maxLength": $most, "pattern": $pattern });
    };
}

name! {
    /// A fabric's name, which is safe in a NATS subject and in a URL.
    FabricName(SmolStr), "fabric name", 63, fits_subject,
    "^[A-Za-z0-9_-]+$", "use 1 to 63 letters, digits, `_` or `-`"
}
name! {
    TenantName(SmolStr), "tenant name", 253, fits_path_and_list,
    "^[^/,\\x00-\\x1f\\x7f-\\x9f]+$", "use 1 to 253 characters, with no `/`, `,` or control character, and not `.` or `..`"
}
name! {
    ServerName(SmolStr), "server name", 253, fits_path_and_list,
    "^[^/,\\x00-\\x1f\\x7f-\\x9f]+$", "use 1 to 253 characters, with no `/`, `,` or control character, and not `.` or `..`"
}
name! {
    /// Any other name: of a source, device, model, resource, trait, label, token or GPU UUID.
    Name(SmolStr), "name", 253, is_printable,
    "^[^\\x00-\\x1f\\x7f-\\x9f]+$", "use 1 to 253 characters, with no control character"
}
name! {
    /// The caller's id for a command, under which it is applied once.
    // It has room for a UUID, so that the usual one needs no allocation.
    CommandId(SmallString<[u8; 40]>), "command id", 128, is_printable,
    "^[^\\x00-\\x1f\\x7f-\\x9f]+$", "use 1 to 128 characters, with no control character"
}

fn fits_subject(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
}

/// A URL cannot name `.` or `..`, however they are escaped.
fn fits_path_and_list(text: &str) -> bool {
    text.chars().all(|c| !c.is_control() && c != '/' && c != ',') && !matches!(text, "." | "..")
}

fn is_printable(text: &str) -> bool {
    !text.chars().any(char::is_control)
}

impl Name {
    /// A name that the program itself chose.
    pub const fn constant(text: &'static str) -> Self {
        Self(SmolStr::new_static(text))
    }
}

/// Reads a string without the heap, which replay would otherwise visit several times for each event.
fn decode_short_text<T: for<'a> From<&'a str>, D: Decoder>(decoder: &mut D) -> Result<T, DecodeError> {
    let length = usize::decode(decoder)?;
    decoder.claim_bytes_read(length)?;
    let bytes =
        decoder.reader().peek_read(length).ok_or(DecodeError::UnexpectedEnd { additional: length })?;
    let text = T::from(str::from_utf8(bytes).map_err(|inner| DecodeError::Utf8 { inner })?);
    decoder.reader().consume(length);
    Ok(text)
}

/// An InfiniBand port's GUID. Every spelling of one number is the same GUID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bincode::Encode, bincode::Decode)]
pub struct Guid(pub u64);

impl FromStr for Guid {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text).replace(':', "");
        match u64::from_str_radix(&digits, 16) {
            Ok(number) if !digits.starts_with('+') => Ok(Self(number)),
            _ => {
                Err(Malformed::new(text, "GUID", "use up to 16 hex digits, with or without `0x` and colons"))
            }
        }
    }
}

impl fmt::Display for Guid {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:#018x}", self.0)
    }
}
json_string!(Guid, { "type": "string", "pattern": "^(0[xX])?[0-9a-fA-F:]{1,23}$" });
