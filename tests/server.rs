//! HTTP, NATS and access.
