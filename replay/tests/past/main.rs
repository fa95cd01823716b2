//! Properties of the past, over seeded random histories.

mod copies;
mod fabrics;
mod history;
mod moments;
mod usage;
mod world;

const SEEDS: std::ops::Range<u64> = 0..4;
