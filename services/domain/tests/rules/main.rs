//! The rules, through the domain's public face.

mod comparison;
mod holds;
mod inventory;
mod ledger;
mod mig;
mod model;
mod namesakes;
mod repairs;
mod script;
mod simulation;
mod withholding;

/// How many seeds a randomised test runs: `usual`, times `GPULEDGER_TEST_SCALE` if that is set.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("GPULEDGER_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}
