//! gpuledger's log in RocksDB.
