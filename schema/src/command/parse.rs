//! From JSON to commands.
//!
//! Serde's own tagged and flattened forms copy the input into a tree first, which is slow and loses the path
//! to a bad field. So `type` is found first, and then one pass reads the common fields and the action's own.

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
        fn read<'a, T: Deserialize<'a>>(json: &'a str, action: fn(T) -> Action) -> Result<Command, Refusal> {
            let Fields(Common { fabric, id, reason, dry_run, .. }, own) = parse_json(json)?;
            let fabric = fabric.ok_or_else(|| invalid("missing field `fabric`"))?;
            Ok(Command {
                id: id.flatten(),
                fabric,
                action: action(own),
                reason: reason.flatten(),
                dry_run: dry_run == Some(true),
            })
        }
        match kind_of(json)? {
            ActionKind::CreateFabric => read(json, Action::CreateFabric),
            ActionKind::UpdateFabric => read(json, Action::UpdateFabric),
            ActionKind::CreateTenant => read(json, Action::CreateTenant),
            ActionKind::UpdateTenant => read(json, Action::UpdateTenant),
            ActionKind::DeleteTenant => read(json, Action::DeleteTenant),
            ActionKind::Allocate => read(json, Action::Allocate),
            ActionKind::Assign => read(json, Action::Assign),
            ActionKind::Release => read(json, Action::Release),
            ActionKind::Renew => read(json, Action::Renew),
            ActionKind::Sync => read(json, Action::Sync),
            ActionKind::Quarantine => read(json, Action::Quarantine),
            ActionKind::Unquarantine => read(json, Action::Unquarantine),
            ActionKind::Resolve => read(json, Action::Resolve),
            ActionKind::ReplaceGpu => read(json, Action::ReplaceGpu),
            ActionKind::Retire => read(json, Action::Retire),
            ActionKind::ForgetSource => read(json, Action::ForgetSource),
        }
    }
}

fn kind_of(json: &str) -> Result<ActionKind, Refusal> {
    #[derive(Deserialize)]
    #[serde(expecting = "a command, which is a JSON object")]
    struct Typed {
        r#type: ActionKind,
    }

    // It mostly comes first, and then the rest need not be read for it.
    let leading = || {
        let tokens = ["{", "\"type\"", ":", "\""];
        let rest =
            tokens.into_iter().try_fold(json, |rest, token| rest.trim_ascii_start().strip_prefix(token))?;
        rest.split_once('"')?.0.parse().ok()
    };
    leading().map_or_else(|| parse_json(json).map(|typed: Typed| typed.r#type), Ok)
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

/// The fields that every command may have, each `Some` once it was met.
#[derive(Default)]
struct Common {
    kind: Option<IgnoredAny>,
    fabric: Option<FabricName>,
    id: Option<Option<CommandId>>,
    reason: Option<Option<String>>,
    dry_run: Option<bool>,
}

/// An object's common fields, and a `T` read from the others.
struct Fields<T>(Common, T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Fields<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Object<T> {
            type Value = Fields<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("a command, which is a JSON object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Fields<T>, A::Error> {
                let mut common = Common::default();
                let own = T::deserialize(MapAccessDeserializer::new(TakeCommon(map, &mut common)))?;
                Ok(Fields(common, own))
            }
        }
        deserializer.deserialize_map(Object(PhantomData))
    }
}

/// Shows its reader only the fields that are not common.
struct TakeCommon<'a, A>(A, &'a mut Common);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for TakeCommon<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        let Self(map, common) = self;
        while let Some(Key(key)) = map.next_key()? {
            let is_twice = match &*key {
                "type" => common.kind.replace(map.next_value()?).is_some(),
                "fabric" => common.fabric.replace(map.next_value()?).is_some(),
                "id" => common.id.replace(map.next_value()?).is_some(),
                "reason" => common.reason.replace(map.next_value()?).is_some(),
                "dryRun" => common.dry_run.replace(map.next_value()?).is_some(),
                _ => return seed.deserialize(key.into_deserializer()).map(Some),
            };
            if is_twice {
                return Err(de::Error::custom(format_args!("duplicate field `{key}`")));
            }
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
