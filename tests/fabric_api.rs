//! The Fabric API.
