//! A shape for the ledger to fill.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{bounded, check, fields};
use crate::{Labels, Name, Refusal, Resources};

fields! {
    /// All of it must fit on one server.
    #[derive(Default)]
    Want {}
    optional {
        /// Whole GPUs.
        gpus: Option<u16>,
        /// Families (`A100`) or boards (`A100-80GB-SXM`).
        model: Option<Models>,
        /// A family or board, then a size: `A100_1x`.
        instance_type: Option<Name>,
        /// Amounts from anywhere in the server's tree. A GPU's `resourceName` means whole GPUs.
        resources: Resources,
        #[serde(deserialize_with = "bounded::list")]
        devices: Vec<DeviceGroup>,
        /// All picked GPUs and `devices` lie below one device of this kind.
        within: Option<Name>,
        /// The whole GPUs have consecutive `gpuId`s.
        contiguous: bool,
        /// Traits of the server.
        requires: BTreeSet<Name>,
        forbids: BTreeSet<Name>,
        /// Labels of the server.
        labels: Labels,
        /// This shape on so many distinct servers.
        server_count: Option<u32>,
        /// All those servers have one value of this label.
        same_label: Option<Name>,
        policy: Policy,
    }
}

impl Want {
    /// Refuses what is wrong whatever the ledger's state.
    pub fn check(&self) -> Result<(), Refusal> {
        check::want(self)
    }
}

fields! {
    /// Each of `count` comes from one device with these resources and traits; all are distinct.
    #[derive(Default)]
    DeviceGroup {}
    optional {
        /// By default 1.
        count: Option<u16>,
        resources: Resources,
        requires: BTreeSet<Name>,
        forbids: BTreeSet<Name>,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a model's name or a list of names")]
pub enum Models {
    One(Name),
    Any(Vec<Name>),
}

impl Models {
    pub fn names(&self) -> &[Name] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Any(names) => names,
        }
    }
}

/// Which server is best. Ties go by name.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Policy {
    /// Fewest free GPUs first.
    #[default]
    Binpack,
    /// Most free GPUs first.
    Spread,
}
