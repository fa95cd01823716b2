//! Who is calling, and the tokens that say so.

use bincode::{Decode, Encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::{FabricName, Name, TenantId, TenantName, Time};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Encode,
    Decode,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Role {
    /// Everything.
    Admin,
    /// Everything but tokens, export and backup.
    Operator,
    /// `sync` in `compare` mode.
    Source,
    /// Reads.
    Reader,
    /// `allocate`, `assign`, `renew`, `release` and reads, for its own tenant.
    Tenant,
}

/// The one tenant to which a token is confined. The id keeps it from a later tenant of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct TenantScope {
    pub name: TenantName,
    pub id: TenantId,
}

/// Somebody whose credentials were accepted.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode, Serialize, Deserialize, JsonSchema)]
pub struct Caller {
    /// The `actor` of its events.
    pub name: Name,
    pub role: Role,
    /// The one fabric to which it is confined.
    pub fabric: Option<FabricName>,
    pub tenant: Option<TenantScope>,
}

impl Caller {
    /// The tenant within which its command ids are its own.
    pub fn scope(&self) -> Option<TenantId> {
        self.tenant.as_ref().map(|tenant| tenant.id)
    }

    /// The bearer of the first admin token, which is not in the log.
    pub const FIRST_ADMIN: Self = Self::new(Name::constant("admin"), Role::Admin);
    /// Whoever may publish on the ledger's subjects.
    pub const NATS: Self = Self::new(Name::constant("nats"), Role::Operator);
    /// The ledger itself: the actor of timers, and the reader of its own views.
    pub const LEDGER: Self = Self::new(Name::constant("ledger"), Role::Reader);
    /// No token may take their names, or the log would not say who acted.
    pub const BUILT_IN: [Self; 3] = [Self::FIRST_ADMIN, Self::NATS, Self::LEDGER];

    /// A caller that is confined to no fabric.
    pub const fn new(name: Name, role: Role) -> Self {
        Self { name, role, fabric: None, tenant: None }
    }
}

/// The body of `POST /v1/tokens`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Name,
    pub role: Role,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fabric: Option<FabricName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<TenantName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenView {
    pub name: Name,
    pub role: Role,
    pub fabric: Option<FabricName>,
    pub tenant: Option<TenantName>,
    pub created_at: Time,
    /// Only in the reply that creates the token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}
