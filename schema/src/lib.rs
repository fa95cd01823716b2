//! The names on gpuledger's wire and in its log.
