//! `gpuledger sync` from outside formats and APIs.
