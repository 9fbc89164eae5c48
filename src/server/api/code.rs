//! Maps internal errors to Kafka's error codes.

use crate::cluster::controller;
use crate::coordinator::rpc::VerificationError;
use crate::protocol::record::BatchErrorKind;
pub use crate::protocol::wire::code::*;
use crate::replica::partition::{AckError, AppendError, DeleteRecordsError, EpochMismatch};
use crate::replica::producer_state;
use crate::storage::ReadError;

pub fn of_batch(kind: BatchErrorKind) -> Code {
    match kind {
        BatchErrorKind::Corrupt => CORRUPT_MESSAGE,
        BatchErrorKind::Invalid => INVALID_RECORD,
        BatchErrorKind::TooLarge => MESSAGE_TOO_LARGE,
        BatchErrorKind::Timestamp => INVALID_TIMESTAMP,
        BatchErrorKind::Codec => UNSUPPORTED_COMPRESSION_TYPE,
    }
}

pub fn of_append(error: AppendError) -> Code {
    match error {
        AppendError::Producer(producer_state::SequenceError::OutOfOrder { .. }) => OUT_OF_ORDER_SEQUENCE_NUMBER,
        AppendError::Producer(producer_state::SequenceError::OldEpoch { .. }) => INVALID_PRODUCER_EPOCH,
        // Every client retries this one, and takes it to mean that nothing was stored.
        AppendError::Producer(producer_state::SequenceError::TableFull) => NOT_ENOUGH_REPLICAS,
        AppendError::Producer(
            producer_state::SequenceError::NoTransaction
            | producer_state::SequenceError::StaleVerification
            | producer_state::SequenceError::InTransaction,
        ) => INVALID_TXN_STATE,
        AppendError::Producer(producer_state::SequenceError::LateMarker) => INVALID_PRODUCER_EPOCH,
        AppendError::Producer(producer_state::SequenceError::OldCoordinator { .. }) => TRANSACTION_COORDINATOR_FENCED,
        AppendError::Unwritable => KAFKA_STORAGE_ERROR,
        AppendError::NotEnoughReplicas => NOT_ENOUGH_REPLICAS,
        AppendError::NotLeader | AppendError::PossiblyStaleLeader => NOT_LEADER_OR_FOLLOWER,
        // Clients take this one for success, without an offset.
        AppendError::OldDuplicate => DUPLICATE_SEQUENCE_NUMBER,
        AppendError::OldDuplicateUncommitted => NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    }
}

/// A producer does not look for a coordinator after a Produce, so coordinator errors map to a code that it simply
/// retries.
pub fn of_verification(error: VerificationError, knows_abortable: bool) -> Code {
    match error {
        VerificationError::NotInTransaction if knows_abortable => TRANSACTION_ABORTABLE,
        VerificationError::Unavailable | VerificationError::Concurrent => NOT_ENOUGH_REPLICAS,
        VerificationError::Fenced => INVALID_PRODUCER_EPOCH,
        VerificationError::UnknownProducer => INVALID_PRODUCER_ID_MAPPING,
        VerificationError::NotInTransaction | VerificationError::TooLarge => INVALID_TXN_STATE,
    }
}

pub fn of_ack_error(error: AckError) -> Code {
    match error {
        AckError::Unwritable => KAFKA_STORAGE_ERROR,
        AckError::NotLeader => NOT_LEADER_OR_FOLLOWER,
        AckError::TimedOut => REQUEST_TIMED_OUT,
        AckError::NotEnoughReplicas => NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    }
}

pub fn of_deletion(error: DeleteRecordsError) -> Code {
    match error {
        DeleteRecordsError::OutOfRange => OFFSET_OUT_OF_RANGE,
        DeleteRecordsError::NotLeader => NOT_LEADER_OR_FOLLOWER,
        DeleteRecordsError::Policy => POLICY_VIOLATION,
        DeleteRecordsError::Unwritable => KAFKA_STORAGE_ERROR,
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
        ReadError::Corrupt { .. } => CORRUPT_MESSAGE,
        ReadError::Deleted => OFFSET_OUT_OF_RANGE,
        ReadError::Io(_) | ReadError::BeingRepaired(_) => KAFKA_STORAGE_ERROR,
    }
}

pub fn of_controller(error: &controller::ControllerError) -> Code {
    use controller::ControllerError;
    match error {
        ControllerError::InvalidTopic(_) => INVALID_TOPIC_EXCEPTION,
        ControllerError::TopicExists(_) => TOPIC_ALREADY_EXISTS,
        ControllerError::UnknownTopic | ControllerError::UnknownPartition => UNKNOWN_TOPIC_OR_PARTITION,
        ControllerError::UnknownTopicId => UNKNOWN_TOPIC_ID,
        ControllerError::DeletionDisabled => TOPIC_DELETION_DISABLED,
        ControllerError::InvalidPartitions(_) => INVALID_PARTITIONS,
        ControllerError::InvalidReplicationFactor(_) => INVALID_REPLICATION_FACTOR,
        ControllerError::InvalidAssignment(_) => INVALID_REPLICA_ASSIGNMENT,
        ControllerError::InvalidConfig(_) => INVALID_CONFIG,
        ControllerError::InvalidRequest(_) => INVALID_REQUEST,
        ControllerError::Policy(_) => POLICY_VIOLATION,
        ControllerError::Storage(_) => KAFKA_STORAGE_ERROR,
        ControllerError::Stopping => NOT_CONTROLLER,
        ControllerError::Unavailable => REQUEST_TIMED_OUT,
        ControllerError::IdTaken(_) | ControllerError::AddressTaken(_) => DUPLICATE_BROKER_REGISTRATION,
        ControllerError::Incompatible(_) => UNSUPPORTED_VERSION,
        ControllerError::StaleBrokerEpoch => STALE_BROKER_EPOCH,
        ControllerError::UnknownNode => BROKER_ID_NOT_REGISTERED,
        ControllerError::ElectionNotNeeded => ELECTION_NOT_NEEDED,
        ControllerError::PreferredUnavailable => PREFERRED_LEADER_NOT_AVAILABLE,
        ControllerError::NoLiveReplica | ControllerError::AwaitingLogEnds => ELIGIBLE_LEADERS_NOT_AVAILABLE,
        ControllerError::NoReassignment => NO_REASSIGNMENT_IN_PROGRESS,
    }
}

/// An error code, with a message for responses that can carry one.
#[derive(Clone)]
pub struct ApiError {
    pub code: Code,
    pub message: Option<String>,
}

/// Clients have their own message for each code.
impl From<Code> for ApiError {
    fn from(code: Code) -> Self {
        Self { code, message: None }
    }
}

impl From<controller::ControllerError> for ApiError {
    fn from(error: controller::ControllerError) -> Self {
        Self { code: of_controller(&error), message: Some(error.to_string()) }
    }
}

pub fn with_message(result: Result<(), impl Into<ApiError>>) -> (Code, Option<String>) {
    result.err().map(Into::into).map_or((NONE, None), |ApiError { code, message }| (code, message))
}

/// For a client that is too old to know KAFKA_STORAGE_ERROR, and would not retry it.
pub fn without_storage_error(code: Code) -> Code {
    if code == KAFKA_STORAGE_ERROR { NOT_LEADER_OR_FOLLOWER } else { code }
}
