//! Kafka's wire encoding. Each message is declared once, with [`message!`], and our own files use the same codec.

mod choice;
pub mod code;
mod declare;
mod field;
mod frame;
mod reader;
pub mod stored;
mod writer;

pub mod add_raft_voter;
pub mod alter_client_quotas;
pub mod alter_configs;
pub mod alter_partition_reassignments;
pub mod alter_replica_log_dirs;
pub mod api_versions;
pub mod coordinator_rpc;
pub mod create_acls;
pub mod create_partitions;
pub mod create_topics;
pub mod delegation_tokens;
pub mod delete_acls;
pub mod delete_records;
pub mod delete_topics;
pub mod describe_acls;
pub mod describe_client_quotas;
pub mod describe_cluster;
pub mod describe_configs;
pub mod describe_log_dirs;
pub mod describe_quorum;
pub mod describe_topic_partitions;
pub mod elect_leaders;
pub mod fetch;
pub mod find_coordinator;
pub mod group;
pub mod incremental_alter_configs;
pub mod init_producer_id;
pub mod leader;
pub mod list_config_resources;
pub mod list_offsets;
pub mod list_partition_reassignments;
pub mod metadata;
pub mod offset_for_leader_epoch;
pub mod produce;
pub mod remove_raft_voter;
pub mod repair;
pub mod replicate;
pub mod salvage_partition;
pub mod sasl;
pub mod scram_credentials;
pub mod share;
pub mod transaction;
pub mod unregister_broker;
pub mod unregister_controller;
pub mod update_features;

pub(crate) use choice::choice;
pub(crate) use declare::message;
use declare::nullable;
pub use field::Wire;
pub use frame::{Request, RequestHeader, client_id, decode_request, decode_response, encode_request, encode_response};
pub use reader::{DecodeError, Reader};
pub use stored::{from_bytes, to_bytes};
pub use writer::Writer;

/// Converts a message's milliseconds. A negative value counts as zero.
pub fn millis(time: i32) -> std::time::Duration {
    std::time::Duration::from_millis(time.try_into().unwrap_or(0))
}

#[cfg(test)]
pub mod arbitrary;
#[cfg(test)]
mod conformance;
#[cfg(test)]
mod tests;
