//! ringmill, a Kafka-compatible broker. `docs/architecture.md` describes the modules, which import one way: each
//! uses only its own group and those above it, without cycles.

mod config;
mod host;
#[cfg(test)]
mod manual;
mod model;
mod pattern;
mod terminal;

mod metrics;
mod record;
mod tuning;
mod wire;

mod framing;
mod security;

mod metadata;
mod producer;
mod quorum;
mod storage;

mod controller;
mod replication;

mod cluster;
mod partition;

mod broker;

mod peer;

mod relay;

mod coordinator;

mod group;
mod transaction;

mod api;

mod client;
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
