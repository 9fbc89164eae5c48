//! ringmill, a Kafka-compatible broker.
//!
//! The modules are declared in layer order: each imports only from those above it. `testing::layers` enforces that,
//! and `docs/internals/architecture.md` describes them.

mod model;

mod config;

mod host;

mod protocol;

mod metrics;

mod security;

mod storage;

mod cluster;

mod replica;

mod coordinator;

mod server;

mod runtime;

pub mod cli;

#[path = "../bench/mod.rs"]
pub mod bench;

#[cfg(test)]
mod testing;
