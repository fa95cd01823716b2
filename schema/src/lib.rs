//! The names on gpuledger's wire and in its log.
//!
//! JSON comes from `serde` and stored bytes from `bincode`'s own derives, so no JSON attribute can change
//! what is stored. A type that derives `Encode` is part of the stored format: its fields and variants may
//! be renamed, and variants appended, but nothing may be reordered, inserted or retyped.

mod access;
mod command;
mod counter;
mod entry;
mod event;
mod hold;
mod ids;
pub mod limits;
mod names;
mod nvlink;
mod pkey;
mod problem;
mod query;
mod reply;
mod seldom;
mod small_map;
mod time;
mod view;

pub use access::*;
pub use command::*;
pub use counter::*;
pub use entry::*;
pub use event::*;
pub use hold::*;
pub use ids::*;
pub use names::*;
pub use nvlink::*;
pub use pkey::*;
pub use problem::*;
pub use query::*;
pub use reply::*;
pub use seldom::*;
pub use small_map::*;
pub use time::*;
pub use view::*;

/// Lets serde leave out a field that says nothing.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Carries a type in JSON as the string that `Display` and `FromStr` agree on.
macro_rules! json_string {
    ($name:ident, $schema:tt) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
        $crate::json_from_str!($name, $schema);
    };
}

/// The reading half of `json_string`, for types that have a quicker way to print.
macro_rules! json_from_str {
    ($name:ident, $schema:tt) => {
        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::Parsed(std::marker::PhantomData))
            }
        }
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }
            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
use {json_from_str, json_string};

struct Parsed<T>(std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err: std::fmt::Display>> serde::de::Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// How many bytes a value takes as JSON.
pub fn json_len(value: &impl serde::Serialize) -> usize {
    struct Count(usize);

    impl std::io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
            self.write(bytes).map(drop)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let mut count = Count(0);
    serde_json::to_writer(&mut count, value).expect("the wire types are plain data");
    count.0
}
