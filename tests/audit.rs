//! History, usage, verification, export and backup.
