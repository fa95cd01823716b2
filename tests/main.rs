//! Black-box tests of the real binary. They are one program, so that it is linked once.

#[allow(dead_code)]
mod harness;

mod audit;
mod cluster;
mod console;
mod endurance;
mod fabric_api;
mod server;
mod sources;
