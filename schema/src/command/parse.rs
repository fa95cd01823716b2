//! From JSON to commands.
//!
//! Serde's own tagged and flattened forms copy the input into a tree first, which is slow and loses the path
//! to a bad field. So the common fields are read in one pass, and the action's own in a second.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Action, ActionKind, Checked, Command};
use crate::{Code, CommandId, FabricName, Refusal, limits};

/// The body of `POST /v1/commands`, or of a NATS message.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "a body is taken apart at once")]
pub enum Body {
    One(Checked),
    /// Each is answered on its own, the malformed ones too.
    Batch(Vec<Result<Checked, Refusal>>),
}

impl Body {
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let text = body_text(bytes)?;
        if !text.trim_start().starts_with('[') {
            return Command::parse(text)?.checked().map(Self::One);
        }
        let Batch { commands, too_long } = parse_json(text)?;
        if too_long {
            let most = limits::BATCH_COMMANDS;
            return Err(Code::TooLarge.because(format!("a batch has at most {most} commands; send several")));
        }
        if commands.is_empty() {
            return Err(invalid("the batch is empty"));
        }
        Ok(Self::Batch(commands.iter().map(|json| Command::parse(json.get())?.checked()).collect()))
    }
}

/// The text of any body, without the byte-order mark that some editors put before it.
pub fn body_text(bytes: &[u8]) -> Result<&str, Refusal> {
    let text = str::from_utf8(bytes).map_err(|error| invalid(format!("the body is not UTF-8: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

impl Command {
    pub fn parse(json: &str) -> Result<Self, Refusal> {
        fn own<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Refusal> {
            parse_json(json).map(|OwnFields(fields)| fields)
        }
        let Common { kind, fabric, id, reason, dry_run } = parse_json(json)?;
        let action = match kind {
            ActionKind::CreateFabric => Action::CreateFabric(own(json)?),
            ActionKind::UpdateFabric => Action::UpdateFabric(own(json)?),
            ActionKind::CreateTenant => Action::CreateTenant(own(json)?),
            ActionKind::UpdateTenant => Action::UpdateTenant(own(json)?),
            ActionKind::DeleteTenant => Action::DeleteTenant(own(json)?),
            ActionKind::Allocate => Action::Allocate(own(json)?),
            ActionKind::Assign => Action::Assign(own(json)?),
            ActionKind::Release => Action::Release(own(json)?),
            ActionKind::Renew => Action::Renew(own(json)?),
            ActionKind::Sync => Action::Sync(own(json)?),
            ActionKind::Quarantine => Action::Quarantine(own(json)?),
            ActionKind::Unquarantine => Action::Unquarantine(own(json)?),
            ActionKind::Resolve => Action::Resolve(own(json)?),
            ActionKind::ReplaceGpu => Action::ReplaceGpu(own(json)?),
            ActionKind::Retire => Action::Retire(own(json)?),
            ActionKind::ForgetSource => Action::ForgetSource(own(json)?),
        };
        Ok(Self { id, fabric, action, reason, dry_run })
    }
}

/// Reads JSON, or refuses it with the path to the bad field and the cause.
pub fn parse_json<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Refusal> {
    serde_json::from_str(json).map_err(|error| {
        if !error.is_data() {
            return invalid(format!("broken JSON: {error}"));
        }
        // Tracking the path costs time, so only a failure pays for it.
        let tracked = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
        let path = tracked.err().filter(|error| error.path().iter().next().is_some());
        let message = path.map_or_else(|| error.to_string(), |error| error.to_string());
        invalid(message.chars().take(1000).collect::<String>())
    })
}

fn invalid(detail: impl Into<String>) -> Refusal {
    Code::InvalidCommand.because(detail)
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a command, which is a JSON object")]
struct Common {
    #[serde(rename = "type")]
    kind: ActionKind,
    fabric: FabricName,
    id: Option<CommandId>,
    reason: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

/// A `T` read from an object without the fields of [`Common`].
struct OwnFields<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OwnFields<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Object<T> {
            type Value = T;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a command, which is a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(SkipCommon(map)))
            }
        }
        deserializer.deserialize_map(Object(PhantomData)).map(Self)
    }
}

struct SkipCommon<A>(A);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for SkipCommon<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        while let Some(Key(key)) = self.0.next_key()? {
            if !matches!(&*key, "type" | "fabric" | "id" | "reason" | "dryRun") {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            self.0.next_value::<IgnoredAny>()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// The elements of an array, of which no more are kept than a batch may have.
#[derive(Default)]
struct Batch<'a> {
    commands: Vec<&'a RawValue>,
    too_long: bool,
}

impl<'de> Deserialize<'de> for Batch<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> de::Visitor<'de> for Batch<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of commands")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        while let Some(command) = elements.next_element()? {
            self.too_long = self.commands.len() == limits::BATCH_COMMANDS;
            if !self.too_long {
                self.commands.push(command);
            }
        }
        Ok(self)
    }
}
