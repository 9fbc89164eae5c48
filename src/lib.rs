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

mod cli;

pub use self::cli::main;

/// The parts of this crate that `ringmill-bench` is built on. They are not a stable API.
#[doc(hidden)]
pub mod internal {
    pub use crate::cli::{client, terminal, tuning};
    pub use crate::config::{Login, Mechanism, Secret, StoreConfig};
    pub use crate::host::BLOCK;
    pub use crate::model::{Codec, Map, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp, TopicId, Uuid};
    pub use crate::protocol::record::{BatchBuilder, BatchHeader, Restamper, for_each_record, verify as verify_batch};
    pub use crate::protocol::wire;
    pub use crate::runtime::{pin_to_cpu, usable_cpus, wall_time};
    pub use crate::security::sasl::SaslClient;
    pub use crate::security::tls::client_config as tls_client_config;
    pub use crate::security::{Operation, ResourceType};
}

#[cfg(test)]
mod testing;
