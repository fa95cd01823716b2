//! Reading gpuledger's past: verify, rebuild, history, usage, export and import.
