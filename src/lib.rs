//! ringmill, a Kafka-compatible broker. `docs/architecture.md` describes the modules, which import one way: each
//! group below uses only the groups above it.

mod config;
mod host;
mod model;

mod record;
mod wire;

mod framing;
mod security;

mod metadata;
mod producer;
mod quorum;
mod replication;
mod storage;

mod controller;
mod partition;

mod cluster;

mod broker;

mod peer;

mod relay;

mod coordinator;

mod group;
mod transaction;

mod api;

mod node;
mod shard;

#[path = "../bench/mod.rs"]
pub mod bench;
pub mod cli;
#[cfg(test)]
mod fuzz;
mod runtime;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod sim;
