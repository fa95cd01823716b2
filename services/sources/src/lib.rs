//! Outside formats and APIs, each turned into a gpuledger sync command.

pub mod hostlist;
