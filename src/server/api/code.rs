//! Which of Kafka's error codes each of our refusals gets.

use crate::cluster::controller;
use crate::coordinator::rpc::EnlistRefusal;
use crate::protocol::record::RefusalKind;
pub use crate::protocol::wire::code::*;
use crate::replica::partition::{AppendRefusal, DeletionRefusal, Doubt, EpochMismatch};
use crate::replica::producer_state;
use crate::storage::ReadError;

pub fn of_batch(kind: RefusalKind) -> Code {
    match kind {
        RefusalKind::Corrupt => CORRUPT_MESSAGE,
        RefusalKind::Invalid => INVALID_RECORD,
        RefusalKind::TooLarge => MESSAGE_TOO_LARGE,
        RefusalKind::Timestamp => INVALID_TIMESTAMP,
        RefusalKind::Codec => UNSUPPORTED_COMPRESSION_TYPE,
    }
}

pub fn of_append(refusal: AppendRefusal) -> Code {
    match refusal {
        AppendRefusal::Producer(producer_state::Refusal::OutOfOrder { .. }) => OUT_OF_ORDER_SEQUENCE_NUMBER,
        AppendRefusal::Producer(producer_state::Refusal::OldEpoch { .. }) => INVALID_PRODUCER_EPOCH,
        // Every client retries this one, and takes it to mean that nothing was stored.
        AppendRefusal::Producer(producer_state::Refusal::TableFull) => NOT_ENOUGH_REPLICAS,
        AppendRefusal::Producer(
            producer_state::Refusal::NoTransaction
            | producer_state::Refusal::CheckVoid
            | producer_state::Refusal::InTransaction,
        ) => INVALID_TXN_STATE,
        AppendRefusal::Producer(producer_state::Refusal::LateMarker) => INVALID_PRODUCER_EPOCH,
        AppendRefusal::Producer(producer_state::Refusal::OldCoordinator { .. }) => TRANSACTION_COORDINATOR_FENCED,
        AppendRefusal::Unwritable => KAFKA_STORAGE_ERROR,
        AppendRefusal::TooFewReplicas => NOT_ENOUGH_REPLICAS,
        AppendRefusal::NotLeader | AppendRefusal::OutOfTouch => NOT_LEADER_OR_FOLLOWER,
        // Clients take this one for success, without an offset.
        AppendRefusal::LongStored => DUPLICATE_SEQUENCE_NUMBER,
        AppendRefusal::LongStoredUncommitted => NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    }
}

/// A producer looks for no coordinator after a Produce, so trouble there gets a code that it simply retries.
pub fn of_enlistment(refusal: EnlistRefusal, knows_abortable: bool) -> Code {
    match refusal {
        EnlistRefusal::NotInTransaction if knows_abortable => TRANSACTION_ABORTABLE,
        EnlistRefusal::Unavailable | EnlistRefusal::Concurrent => NOT_ENOUGH_REPLICAS,
        EnlistRefusal::Fenced => INVALID_PRODUCER_EPOCH,
        EnlistRefusal::UnknownProducer => INVALID_PRODUCER_ID_MAPPING,
        EnlistRefusal::NotInTransaction | EnlistRefusal::TooLarge => INVALID_TXN_STATE,
    }
}

pub fn of_doubt(doubt: Doubt) -> Code {
    match doubt {
        Doubt::Unwritable => KAFKA_STORAGE_ERROR,
        Doubt::Deposed => NOT_LEADER_OR_FOLLOWER,
        Doubt::TimedOut => REQUEST_TIMED_OUT,
        Doubt::TooFewReplicas => NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    }
}

pub fn of_deletion(refusal: DeletionRefusal) -> Code {
    match refusal {
        DeletionRefusal::OutOfRange => OFFSET_OUT_OF_RANGE,
        DeletionRefusal::Deposed => NOT_LEADER_OR_FOLLOWER,
        DeletionRefusal::Policy => POLICY_VIOLATION,
        DeletionRefusal::Unwritable => KAFKA_STORAGE_ERROR,
    }
}

pub fn of_epoch(mismatch: EpochMismatch) -> Code {
    match mismatch {
        EpochMismatch::Older => FENCED_LEADER_EPOCH,
        EpochMismatch::Newer => UNKNOWN_LEADER_EPOCH,
    }
}

pub fn of_read(error: &ReadError) -> Code {
    match error {
        ReadError::Damaged { .. } => CORRUPT_MESSAGE,
        ReadError::Deleted => OFFSET_OUT_OF_RANGE,
        ReadError::Io(_) | ReadError::BeingRepaired(_) => KAFKA_STORAGE_ERROR,
    }
}

pub fn of_controller(refusal: &controller::Refusal) -> Code {
    use controller::Refusal;
    match refusal {
        Refusal::InvalidTopic(_) => INVALID_TOPIC_EXCEPTION,
        Refusal::TopicExists(_) => TOPIC_ALREADY_EXISTS,
        Refusal::UnknownTopic | Refusal::UnknownPartition => UNKNOWN_TOPIC_OR_PARTITION,
        Refusal::UnknownTopicId => UNKNOWN_TOPIC_ID,
        Refusal::DeletionDisabled => TOPIC_DELETION_DISABLED,
        Refusal::InvalidPartitions(_) => INVALID_PARTITIONS,
        Refusal::InvalidReplicationFactor(_) => INVALID_REPLICATION_FACTOR,
        Refusal::InvalidAssignment(_) => INVALID_REPLICA_ASSIGNMENT,
        Refusal::InvalidConfig(_) => INVALID_CONFIG,
        Refusal::InvalidRequest(_) => INVALID_REQUEST,
        Refusal::Policy(_) => POLICY_VIOLATION,
        Refusal::Storage(_) => KAFKA_STORAGE_ERROR,
        Refusal::Stopping => NOT_CONTROLLER,
        Refusal::Unavailable => REQUEST_TIMED_OUT,
        Refusal::IdTaken(_) | Refusal::AddressTaken(_) => DUPLICATE_BROKER_REGISTRATION,
        Refusal::Incompatible(_) => UNSUPPORTED_VERSION,
        Refusal::StaleIncarnation => STALE_BROKER_EPOCH,
        Refusal::UnknownNode => BROKER_ID_NOT_REGISTERED,
        Refusal::ElectionNotNeeded => ELECTION_NOT_NEEDED,
        Refusal::PreferredUnavailable => PREFERRED_LEADER_NOT_AVAILABLE,
        Refusal::NoLiveReplica => ELIGIBLE_LEADERS_NOT_AVAILABLE,
        Refusal::NoReassignment => NO_REASSIGNMENT_IN_PROGRESS,
    }
}

/// For a reply that has room for a message.
#[derive(Clone)]
pub struct Failure {
    pub code: Code,
    pub message: Option<String>,
}

/// Clients have words of their own for each code.
impl From<Code> for Failure {
    fn from(code: Code) -> Self {
        Self { code, message: None }
    }
}

impl From<controller::Refusal> for Failure {
    fn from(refusal: controller::Refusal) -> Self {
        Self { code: of_controller(&refusal), message: Some(refusal.to_string()) }
    }
}

pub fn with_message(outcome: Result<(), impl Into<Failure>>) -> (Code, Option<String>) {
    outcome.err().map(Into::into).map_or((NONE, None), |Failure { code, message }| (code, message))
}

/// For a client that is too old to know KAFKA_STORAGE_ERROR, and would not retry it.
pub fn without_storage_error(code: Code) -> Code {
    if code == KAFKA_STORAGE_ERROR { NOT_LEADER_OR_FOLLOWER } else { code }
}
