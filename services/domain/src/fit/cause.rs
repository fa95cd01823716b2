//! Why a server was turned down.

use gpuledger_schema::{DeviceIndex, Reasons, UnitState, WithholdingCause};
use strum::{EnumCount, IntoStaticStr, VariantArray};

use crate::gate::Gate;

/// The gate's causes come first, from the one that passes soonest.
#[derive(Clone, Copy, PartialEq, Eq, EnumCount, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "camelCase")]
pub(super) enum Cause {
    Withheld,
    Quarantined,
    Unhealthy,
    Topology,
    TooFewWithLabel,
    NotEnough,
    WrongSize,
    WrongModel,
    WrongTraits,
    WrongLabels,
}

impl Cause {
    pub(super) const OF_GATE: [Self; 3] = [Self::Withheld, Self::Quarantined, Self::Unhealthy];

    /// Why the gate is closed to a device or, with none given, to the server.
    pub(super) fn at_gate(gate: &Gate, device: Option<DeviceIndex>) -> Option<Self> {
        let counted = |gpu| gate.withheld_by(gpu).any(|why| why.cause == WithholdingCause::UnhealthyCount);
        match gate.state(device) {
            UnitState::Free | UnitState::Held => None,
            UnitState::Quarantined => Some(Self::Quarantined),
            UnitState::Withheld if !device.is_some_and(counted) => Some(Self::Withheld),
            UnitState::Withheld | UnitState::Unhealthy | UnitState::Absent => Some(Self::Unhealthy),
        }
    }

    /// What is wrong with those servers, and the way out.
    fn advice(self) -> &'static str {
        match self {
            Self::Withheld => {
                "with GPUs withheld (wait for the sources' next reports, or resolve their findings)"
            }
            Self::Quarantined => "with devices in quarantine (unquarantine lifts that)",
            Self::Unhealthy => {
                "with devices that are unhealthy, absent, cordoned or sliced (sync once their source offers them)"
            }
            Self::Topology => "whose devices do not lie as asked (leave out within or contiguous)",
            Self::TooFewWithLabel => "where too few with that label's value have room (lower serverCount)",
            Self::NotEnough => "without enough free (ask for less, or wait for a release)",
            Self::WrongSize => "without that size (take a power of two, or a size from instance-types)",
            Self::WrongModel => "of another model (instance-types lists the families and boards)",
            Self::WrongTraits => "with other traits (check requires and forbids)",
            Self::WrongLabels => "with other labels (check labels and sameLabel)",
        }
    }
}

/// How many servers were turned down for each cause.
#[derive(Default)]
pub(super) struct Tally([u64; Cause::COUNT]);

impl Tally {
    pub(super) fn add(&mut self, cause: Cause, servers: impl Into<u64>) {
        self.0[cause as usize] += servers.into();
    }

    fn causes(&self) -> impl Iterator<Item = (Cause, u64)> {
        Cause::VARIANTS.iter().copied().zip(self.0).filter(|&(_, servers)| servers > 0)
    }

    pub(super) fn reasons(&self) -> Reasons {
        self.causes().map(|(cause, servers)| (<&str>::from(cause).to_owned(), servers)).collect()
    }

    /// The nearest misses first.
    pub(super) fn advice(&self) -> impl Iterator<Item = String> {
        self.causes().map(|(cause, servers)| format!("{servers} {}", cause.advice()))
    }
}
