//! Lists that are refused as soon as they pass their limit. A few bytes of JSON can make a large struct, so
//! checking a list after reading it would let a body take many times its size in memory.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{DeviceGroup, DeviceSpec, Portion, ReportedHold, ServerSpec, TenantReport};
use crate::{ServerName, limits};

/// What a list of these may amount to.
pub(super) trait Item {
    const MOST: usize;
    const WHAT: &str;

    /// With all that is nested in it.
    fn weight(&self) -> usize {
        1
    }
}

impl Item for ServerName {
    const MOST: usize = limits::LISTED_SERVERS;
    const WHAT: &str = "servers";
}

impl Item for Portion {
    const MOST: usize = limits::LISTED_SERVERS;
    const WHAT: &str = "servers";
}

impl Item for DeviceGroup {
    const MOST: usize = limits::WANT_DEVICE_GROUPS;
    const WHAT: &str = "groups";
}

impl Item for DeviceSpec {
    const MOST: usize = limits::SERVER_DEVICES;
    const WHAT: &str = "devices in one server";

    fn weight(&self) -> usize {
        1 + self.devices.iter().map(Self::weight).sum::<usize>()
    }
}

impl Item for ServerSpec {
    const MOST: usize = limits::SYNC_ITEMS;
    const WHAT: &str = "servers and devices in one sync";

    fn weight(&self) -> usize {
        let shorthand = usize::from(self.gpus.unwrap_or(0)).min(limits::SERVER_DEVICES);
        1 + shorthand + self.devices.iter().flatten().map(DeviceSpec::weight).sum::<usize>()
    }
}

impl Item for ReportedHold {
    const MOST: usize = limits::SYNC_ITEMS;
    const WHAT: &str = "holds in one report";
}

impl Item for TenantReport {
    const MOST: usize = limits::SYNC_ITEMS;
    const WHAT: &str = "tenants and holds in one report";

    fn weight(&self) -> usize {
        1 + self.holds.len()
    }
}

pub(super) fn list<'de, D: Deserializer<'de>, T: Item + Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    List::deserialize(from).map(|List(items)| items)
}

pub(super) fn optional<'de, D, T>(from: D) -> Result<Option<Vec<T>>, D::Error>
where
    D: Deserializer<'de>,
    T: Item + Deserialize<'de>,
{
    Ok(Option::deserialize(from)?.map(|List(items)| items))
}

struct List<T>(Vec<T>);

impl<'de, T: Item + Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Items(PhantomData)).map(Self)
    }
}

struct Items<T>(PhantomData<T>);

impl<'de, T: Item + Deserialize<'de>> Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Vec<T>, A::Error> {
        let (mut items, mut weight) = (Vec::new(), 0);
        while let Some(item) = elements.next_element::<T>()? {
            weight += item.weight();
            if weight > T::MOST {
                return Err(A::Error::custom(format_args!("more than the limit of {} {}", T::MOST, T::WHAT)));
            }
            items.push(item);
        }
        Ok(items)
    }
}
