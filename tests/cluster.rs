//! Several nodes on one replicated log.
