//! What callers ask for.

mod bounded;
mod check;
mod parse;
mod sync;
mod want;

use std::ops::Deref;

pub use parse::{Body, body_text, parse_json};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use strum::{Display, EnumDiscriminants, EnumString, IntoStaticStr, VariantArray};
pub use sync::*;
pub use want::*;

use crate::{
    AllocationId, CommandId, Digest, FabricName, FindingId, GpuIds, Labels, Membership, Name, Planes,
    Refusal, ServerName, TenantName, Time, is_default,
};

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Command {
    // First, since a command that begins with its `type` is read in one pass.
    #[serde(flatten)]
    pub action: Action,
    /// The command is applied once under this id, for the life of the log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<CommandId>,
    pub fabric: FabricName,
    /// Shown with the command's events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Answer, but record nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
}

impl Command {
    pub fn new(fabric: FabricName, action: Action) -> Self {
        Self { id: None, fabric, action, reason: None, dry_run: false }
    }

    /// Refuses what is wrong whatever the ledger's state.
    pub fn checked(self) -> Result<Checked, Refusal> {
        check::command(&self)?;
        Ok(Checked { fingerprint: self.fingerprint(), command: self })
    }

    /// Hashes the canonical JSON, which leaves out fields that say nothing: a new optional field must not
    /// turn a retry into another command.
    fn fingerprint(&self) -> Digest {
        let mut canonical = Vec::with_capacity(256);
        serde_json::to_writer(&mut canonical, &(&self.action, &self.reason))
            .expect("a command is plain data");
        Digest::of(&canonical)
    }
}

/// A command that is well formed.
#[derive(Clone, Debug, PartialEq)]
pub struct Checked {
    command: Command,
    fingerprint: Digest,
}

impl Checked {
    pub fn fingerprint(&self) -> Digest {
        self.fingerprint
    }

    /// Gives it the id that its transport carried, unless it has its own.
    pub fn or_id(mut self, id: CommandId) -> Self {
        self.command.id.get_or_insert(id);
        self
    }
}

impl Deref for Checked {
    type Target = Command;

    fn deref(&self) -> &Command {
        &self.command
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema, EnumDiscriminants)]
#[serde(tag = "type", rename_all = "camelCase")]
#[strum_discriminants(
    name(ActionKind),
    derive(Deserialize, Display, EnumString, IntoStaticStr, VariantArray)
)]
#[strum_discriminants(serde(rename_all = "camelCase"), strum(serialize_all = "camelCase"))]
pub enum Action {
    CreateFabric(FabricFields),
    UpdateFabric(FabricFields),
    CreateTenant(TenantFields),
    UpdateTenant(TenantFields),
    DeleteTenant(DeleteTenant),
    Allocate(Allocate),
    Assign(Assign),
    Release(Release),
    Renew(Renew),
    Sync(Box<SyncFields>),
    Quarantine(Quarantine),
    Unquarantine(Quarantine),
    Resolve(Resolve),
    ReplaceGpu(ReplaceGpu),
    Retire(Retire),
    ForgetSource(ForgetSource),
}

impl Action {
    pub fn kind(&self) -> ActionKind {
        self.into()
    }

    /// The tenant that it names.
    pub fn tenant(&self) -> Option<&TenantName> {
        match self {
            Self::CreateTenant(TenantFields { tenant, .. })
            | Self::UpdateTenant(TenantFields { tenant, .. })
            | Self::DeleteTenant(DeleteTenant { tenant, .. })
            | Self::Allocate(Allocate { tenant, .. })
            | Self::Assign(Assign { tenant, .. })
            | Self::Release(Release { tenant, .. })
            | Self::Renew(Renew { tenant, .. }) => Some(tenant),
            _ => None,
        }
    }
}

/// Declares a struct that callers send: camelCase, closed to unknown fields, and with `optional` fields
/// that are left out of the JSON when they say nothing. `new` takes the required fields.
macro_rules! fields {
    (
        $(#[$meta:meta])*
        $name:ident { $($(#[$required_meta:meta])* $required:ident: $required_type:ty,)* }
        optional { $($(#[$optional_meta:meta])* $optional:ident: $optional_type:ty,)* }
    ) => {
        #[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "an object")]
        $(#[$meta])*
        pub struct $name {
            $($(#[$required_meta])* pub $required: $required_type,)*
            $(
                $(#[$optional_meta])*
                #[serde(default, skip_serializing_if = "crate::is_default")]
                pub $optional: $optional_type,
            )*
        }

        impl $name {
            pub fn new($($required: $required_type),*) -> Self {
                Self { $($required,)* $($optional: Default::default(),)* }
            }
        }
    };
}
pub(crate) use fields;

fields! {
    #[derive(Default)]
    FabricFields {}
    optional {
        /// Required to create. An update may add planes.
        planes: Option<Planes>,
        /// How far a source may lag behind the ledger before a difference is a finding.
        #[schemars(range(max = 3600))]
        grace_seconds: Option<u32>,
    }
}

fields! {
    TenantFields { tenant: TenantName, }
    optional {
        description: Option<String>,
        /// Null is unlimited.
        #[serde(deserialize_with = "given")]
        max_gpus_allowed: Option<Option<u64>>,
        /// Names or `*` patterns by which sources know it: namespaces, accounts, PKeys.
        aliases: Option<Vec<Name>>,
    }
}

/// Tells a field that is null from one that is omitted.
fn given<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Option<u64>>, D::Error> {
    Option::deserialize(deserializer).map(Some)
}

fields! {
    DeleteTenant { tenant: TenantName, }
    optional {
        /// Also while it is `leaking`.
        force: bool,
        /// Shared attachments with nothing on them go with it.
        detach: bool,
        /// Succeed if it has been deleted already.
        or_deleted: bool,
    }
}

fields! {
    /// Grants servers or GPUs, by name or by shape.
    Allocate { tenant: TenantName, }
    optional {
        /// Dedicated, unless `gpuIds` or `shared` is given.
        #[serde(deserialize_with = "bounded::optional")]
        servers: Option<Vec<ServerName>>,
        gpu_ids: Option<GpuIds>,
        /// Attach without excluding others.
        shared: bool,
        /// In place of the three above, for servers that differ.
        #[serde(deserialize_with = "bounded::optional")]
        holds: Option<Vec<Portion>>,
        /// Refuse a server to which the tenant is not attached.
        if_attached: bool,
        want: Option<Box<Want>>,
        /// By default whole GPUs come with all their ports.
        planes: Option<Planes>,
        labels: Labels,
        ttl_seconds: Option<u32>,
        expires_at: Option<Time>,
    }
}

fields! {
    /// One server of an `allocate` or a `release`.
    Portion { server: ServerName, }
    optional {
        /// By default the server itself.
        gpu_ids: Option<GpuIds>,
        /// To allocate: attach without excluding others. To release: leave the tenant's ports there, unless the
        /// server is dedicated.
        shared: bool,
    }
}

fields! {
    /// Grants ports only.
    Assign { tenant: TenantName, #[serde(deserialize_with = "bounded::list")] servers: Vec<ServerName>, }
    optional {
        /// By default all.
        gpu_ids: Option<GpuIds>,
        /// By default every east-west plane.
        planes: Option<Planes>,
        membership: Option<Membership>,
        labels: Labels,
        ttl_seconds: Option<u32>,
        expires_at: Option<Time>,
    }
}

fields! {
    /// Ends one of: an `allocation`, the holds on `servers`, the `holds` named, or `all`.
    Release { tenant: TenantName, }
    optional {
        allocation: Option<AllocationId>,
        #[serde(deserialize_with = "bounded::optional")]
        servers: Option<Vec<ServerName>>,
        gpu_ids: Option<GpuIds>,
        /// In place of `servers` and `gpuIds`, for servers that differ.
        #[serde(deserialize_with = "bounded::optional")]
        holds: Option<Vec<Portion>>,
        all: bool,
        /// With `servers`: only ports, and none of a dedicated server.
        assigned: bool,
        /// Succeed if the tenant has been deleted.
        or_deleted: bool,
        /// By default a GPU or server goes with the tenant's ports on it.
        planes: Option<Planes>,
    }
}

fields! {
    Renew { tenant: TenantName, allocation: AllocationId, }
    optional {
        ttl_seconds: Option<u32>,
        expires_at: Option<Time>,
    }
}

fields! {
    /// Names the whole server, some of its GPUs, or one device with all below it.
    Quarantine { server: ServerName, }
    optional {
        gpu_ids: Option<GpuIds>,
        device: Option<Name>,
    }
}

fields! {
    Resolve { finding: FindingId, revision: u32, action: Repair, }
    optional {}
}

/// What can be done about a finding.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, EnumString, VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Repair {
    /// Ask the outside system to let go.
    Reclaim,
    /// Grant the tenant what the source shows.
    Adopt,
    /// End the holds in the ledger.
    Release,
    /// Apply the report that was set aside.
    Accept,
    /// Close it, and free what it withholds.
    Dismiss,
}

fields! {
    /// Moves the holds of a failed GPU to its replacement. Both are UUIDs.
    ReplaceGpu { from: Name, to: Name, }
    optional {}
}

fields! {
    Retire { #[serde(deserialize_with = "bounded::list")] servers: Vec<ServerName>, }
    optional {
        /// End the holds on them.
        force: bool,
    }
}

fields! {
    ForgetSource { source: Name, }
    optional {}
}
