//! gpuledger over HTTP and NATS.
