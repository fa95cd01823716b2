//! Planes, and the counters that are derived from holds on them.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;

use bincode::{Decode, Encode};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use strum::{Display, EnumCount, EnumString, IntoStaticStr, VariantArray};

use crate::{Malformed, Name, json_string};

/// One of the networks on which each GPU has a unit.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Encode,
    Decode,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    EnumCount,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Plane {
    Compute,
    Infiniband,
    Nvlink,
}

impl Plane {
    pub const ALL: &[Self] = Self::VARIANTS;

    /// Whether its units are ports.
    pub fn is_east_west(self) -> bool {
        self != Self::Compute
    }
}

/// A set of planes; a list in JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
#[serde(from = "Vec<Plane>", into = "Vec<Plane>")]
pub struct Planes(u8);

impl Planes {
    pub fn contains(self, plane: Plane) -> bool {
        self.0 & 1 << plane as u8 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Plane> + Clone {
        Plane::ALL.iter().copied().filter(move |&plane| self.contains(plane))
    }

    pub fn east_west(self) -> Self {
        self.iter().filter(|plane| plane.is_east_west()).collect()
    }
}

impl FromIterator<Plane> for Planes {
    fn from_iter<I: IntoIterator<Item = Plane>>(planes: I) -> Self {
        Self(planes.into_iter().fold(0, |bits, plane| bits | 1 << plane as u8))
    }
}

impl From<Plane> for Planes {
    fn from(plane: Plane) -> Self {
        Self::from_iter([plane])
    }
}

impl From<Vec<Plane>> for Planes {
    fn from(planes: Vec<Plane>) -> Self {
        Self::from_iter(planes)
    }
}

impl From<Planes> for Vec<Plane> {
    fn from(planes: Planes) -> Self {
        planes.iter().collect()
    }
}

impl fmt::Display for Planes {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.iter().map(|plane| plane.to_string()).collect::<Vec<_>>().join(", "))
    }
}

/// Every number that says what a tenant holds. Whatever looks at counters iterates over [`Counter::ALL`], so
/// a new one cannot be forgotten.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Encode,
    Decode,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    EnumCount,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum Counter {
    /// Whole GPUs held on `compute`; on a fabric without that plane, GPUs held on any plane.
    GpusAllocated,
    /// Servers with an attachment or any other `compute` hold.
    ServersAllocated,
    /// GPUs of which the tenant holds a share.
    GpuShares,
    /// Ports held on `infiniband`.
    UfmAllocatedPorts,
    /// Servers with a port held on `infiniband`.
    UfmAllocatedServers,
    /// Ports held on `nvlink`.
    NmxcGpusAllocated,
    /// Servers with a port held on `nvlink`.
    NmxcServersAllocated,
}

impl Counter {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn plane(self) -> Plane {
        match self {
            Self::GpusAllocated | Self::ServersAllocated | Self::GpuShares => Plane::Compute,
            Self::UfmAllocatedPorts | Self::UfmAllocatedServers => Plane::Infiniband,
            Self::NmxcGpusAllocated | Self::NmxcServersAllocated => Plane::Nvlink,
        }
    }

    /// The counter of a plane's whole units.
    pub fn of_units(plane: Plane) -> Self {
        match plane {
            Plane::Compute => Self::GpusAllocated,
            Plane::Infiniband => Self::UfmAllocatedPorts,
            Plane::Nvlink => Self::NmxcGpusAllocated,
        }
    }

    pub fn counts_servers(self) -> bool {
        match self {
            Self::ServersAllocated | Self::UfmAllocatedServers | Self::NmxcServersAllocated => true,
            Self::GpusAllocated | Self::GpuShares | Self::UfmAllocatedPorts | Self::NmxcGpusAllocated => {
                false
            }
        }
    }
}

/// A value for every counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Counters([u64; Counter::COUNT]);

impl Counters {
    pub fn from_fn(value: impl Fn(Counter) -> u64) -> Self {
        Self(std::array::from_fn(|index| value(Counter::ALL[index])))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Counter, u64)> {
        Counter::ALL.iter().copied().zip(self.0)
    }
}

impl Index<Counter> for Counters {
    type Output = u64;

    fn index(&self, counter: Counter) -> &u64 {
        &self.0[counter as usize]
    }
}

impl IndexMut<Counter> for Counters {
    fn index_mut(&mut self, counter: Counter) -> &mut u64 {
        &mut self.0[counter as usize]
    }
}

impl Serialize for Counters {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Counters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let values = std::collections::BTreeMap::<Counter, u64>::deserialize(deserializer)?;
        Ok(Self::from_fn(|counter| values.get(&counter).copied().unwrap_or(0)))
    }
}

impl JsonSchema for Counters {
    fn schema_name() -> Cow<'static, str> {
        "Counters".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let names: Vec<&str> = Counter::ALL.iter().map(Into::into).collect();
        let count = serde_json::json!({ "type": "integer", "minimum": 0 });
        let properties: serde_json::Map<_, _> =
            names.iter().map(|&name| (name.into(), count.clone())).collect();
        json_schema!({ "type": "object", "properties": properties, "required": names })
    }
}

/// Anything on which the two books can be compared: a counter, or the amount of a resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub enum Measure {
    Counter(Counter),
    Resource(Name),
}

impl Measure {
    pub fn plane(&self) -> Plane {
        match self {
            Self::Counter(counter) => counter.plane(),
            Self::Resource(_) => Plane::Compute,
        }
    }

    pub fn counts_servers(&self) -> bool {
        matches!(self, Self::Counter(counter) if counter.counts_servers())
    }
}

impl From<Counter> for Measure {
    fn from(counter: Counter) -> Self {
        Self::Counter(counter)
    }
}

impl FromStr for Measure {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        text.parse().map(Self::Counter).or_else(|_| text.parse().map(Self::Resource))
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Counter(counter) => counter.fmt(formatter),
            Self::Resource(name) => name.fmt(formatter),
        }
    }
}
json_string!(Measure, {
    "type": "string", "minLength": 1, "maxLength": 253,
    "description": "A counter such as `ufmAllocatedPorts`, or a resource name such as `nvidia.com/gpu`."
});
