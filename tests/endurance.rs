//! Long runs under faults.
