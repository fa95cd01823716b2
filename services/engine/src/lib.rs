//! gpuledger's one writer: group commit, timers and replication.
