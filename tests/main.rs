//! Black-box tests of the real binary. They are one program, so that it is linked once.

mod harness;

mod audit;
mod cli;
mod cluster;
mod console;
mod crash;
mod deploy;
mod fabric_api;
mod fit;
mod manual;
mod promises;
mod server;
mod sources;
mod storage;
mod story;
