//! Kafka's error codes, and which of them each of our refusals gets.

use crate::controller;
use crate::partition::{AppendRefusal, DeletionRefusal, Doubt, EpochMismatch};
use crate::producer;
use crate::record::RefusalKind;
use crate::relay::EnlistRefusal;
use crate::storage::ReadError;

pub type Code = i16;

pub const NONE: Code = 0;
pub const OFFSET_OUT_OF_RANGE: Code = 1;
pub const CORRUPT_MESSAGE: Code = 2;
pub const UNKNOWN_TOPIC_OR_PARTITION: Code = 3;
pub const LEADER_NOT_AVAILABLE: Code = 5;
pub const NOT_LEADER_OR_FOLLOWER: Code = 6;
pub const REQUEST_TIMED_OUT: Code = 7;
pub const REPLICA_NOT_AVAILABLE: Code = 9;
pub const MESSAGE_TOO_LARGE: Code = 10;
pub const OFFSET_METADATA_TOO_LARGE: Code = 12;
pub const COORDINATOR_LOAD_IN_PROGRESS: Code = 14;
pub const COORDINATOR_NOT_AVAILABLE: Code = 15;
pub const NOT_COORDINATOR: Code = 16;
pub const INVALID_TOPIC_EXCEPTION: Code = 17;
pub const RECORD_LIST_TOO_LARGE: Code = 18;
pub const NOT_ENOUGH_REPLICAS: Code = 19;
pub const NOT_ENOUGH_REPLICAS_AFTER_APPEND: Code = 20;
pub const INVALID_REQUIRED_ACKS: Code = 21;
pub const ILLEGAL_GENERATION: Code = 22;
pub const INCONSISTENT_GROUP_PROTOCOL: Code = 23;
pub const INVALID_GROUP_ID: Code = 24;
pub const UNKNOWN_MEMBER_ID: Code = 25;
pub const INVALID_SESSION_TIMEOUT: Code = 26;
pub const REBALANCE_IN_PROGRESS: Code = 27;
pub const INVALID_COMMIT_OFFSET_SIZE: Code = 28;
pub const TOPIC_AUTHORIZATION_FAILED: Code = 29;
pub const GROUP_AUTHORIZATION_FAILED: Code = 30;
pub const CLUSTER_AUTHORIZATION_FAILED: Code = 31;
pub const INVALID_TIMESTAMP: Code = 32;
pub const UNSUPPORTED_VERSION: Code = 35;
pub const TOPIC_ALREADY_EXISTS: Code = 36;
pub const INVALID_PARTITIONS: Code = 37;
pub const INVALID_REPLICATION_FACTOR: Code = 38;
pub const INVALID_REPLICA_ASSIGNMENT: Code = 39;
pub const INVALID_CONFIG: Code = 40;
pub const NOT_CONTROLLER: Code = 41;
pub const INVALID_REQUEST: Code = 42;
pub const POLICY_VIOLATION: Code = 44;
pub const OUT_OF_ORDER_SEQUENCE_NUMBER: Code = 45;
pub const DUPLICATE_SEQUENCE_NUMBER: Code = 46;
pub const INVALID_PRODUCER_EPOCH: Code = 47;
pub const INVALID_TXN_STATE: Code = 48;
pub const INVALID_PRODUCER_ID_MAPPING: Code = 49;
pub const INVALID_TRANSACTION_TIMEOUT: Code = 50;
pub const CONCURRENT_TRANSACTIONS: Code = 51;
pub const TRANSACTION_COORDINATOR_FENCED: Code = 52;
pub const TRANSACTIONAL_ID_AUTHORIZATION_FAILED: Code = 53;
pub const SECURITY_DISABLED: Code = 54;
pub const OPERATION_NOT_ATTEMPTED: Code = 55;
pub const KAFKA_STORAGE_ERROR: Code = 56;
pub const NON_EMPTY_GROUP: Code = 68;
pub const GROUP_ID_NOT_FOUND: Code = 69;
pub const FETCH_SESSION_ID_NOT_FOUND: Code = 70;
pub const INVALID_FETCH_SESSION_EPOCH: Code = 71;
pub const LISTENER_NOT_FOUND: Code = 72;
pub const TOPIC_DELETION_DISABLED: Code = 73;
pub const FENCED_LEADER_EPOCH: Code = 74;
pub const UNKNOWN_LEADER_EPOCH: Code = 75;
pub const UNSUPPORTED_COMPRESSION_TYPE: Code = 76;
pub const STALE_BROKER_EPOCH: Code = 77;
pub const OFFSET_NOT_AVAILABLE: Code = 78;
pub const MEMBER_ID_REQUIRED: Code = 79;
pub const PREFERRED_LEADER_NOT_AVAILABLE: Code = 80;
pub const GROUP_MAX_SIZE_REACHED: Code = 81;
pub const FENCED_INSTANCE_ID: Code = 82;
pub const ELIGIBLE_LEADERS_NOT_AVAILABLE: Code = 83;
pub const ELECTION_NOT_NEEDED: Code = 84;
pub const NO_REASSIGNMENT_IN_PROGRESS: Code = 85;
pub const GROUP_SUBSCRIBED_TO_TOPIC: Code = 86;
pub const INVALID_RECORD: Code = 87;
pub const UNSTABLE_OFFSET_COMMIT: Code = 88;
pub const PRODUCER_FENCED: Code = 90;
pub const RESOURCE_NOT_FOUND: Code = 91;
pub const DUPLICATE_RESOURCE: Code = 92;
pub const UNACCEPTABLE_CREDENTIAL: Code = 93;
pub const UNKNOWN_TOPIC_ID: Code = 100;
pub const DUPLICATE_BROKER_REGISTRATION: Code = 101;
pub const BROKER_ID_NOT_REGISTERED: Code = 102;
pub const INCONSISTENT_TOPIC_ID: Code = 103;
pub const INCONSISTENT_CLUSTER_ID: Code = 104;
pub const TRANSACTIONAL_ID_NOT_FOUND: Code = 105;
pub const FETCH_SESSION_TOPIC_ID_ERROR: Code = 106;
pub const FENCED_MEMBER_EPOCH: Code = 110;
pub const UNRELEASED_INSTANCE_ID: Code = 111;
pub const UNSUPPORTED_ASSIGNOR: Code = 112;
pub const STALE_MEMBER_EPOCH: Code = 113;
pub const MISMATCHED_ENDPOINT_TYPE: Code = 114;
pub const UNSUPPORTED_ENDPOINT_TYPE: Code = 115;
pub const TRANSACTION_ABORTABLE: Code = 120;
pub const DUPLICATE_VOTER: Code = 126;
pub const VOTER_NOT_FOUND: Code = 127;
pub const INVALID_REGULAR_EXPRESSION: Code = 128;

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
        AppendRefusal::Producer(producer::Refusal::OutOfOrder { .. }) => OUT_OF_ORDER_SEQUENCE_NUMBER,
        AppendRefusal::Producer(producer::Refusal::OldEpoch { .. }) => INVALID_PRODUCER_EPOCH,
        // Every client retries this one, and takes it to mean that nothing was stored.
        AppendRefusal::Producer(producer::Refusal::TableFull) => NOT_ENOUGH_REPLICAS,
        AppendRefusal::Producer(
            producer::Refusal::NoTransaction | producer::Refusal::CheckVoid | producer::Refusal::InTransaction,
        ) => INVALID_TXN_STATE,
        AppendRefusal::Producer(producer::Refusal::LateMarker) => INVALID_PRODUCER_EPOCH,
        AppendRefusal::Producer(producer::Refusal::OldCoordinator { .. }) => TRANSACTION_COORDINATOR_FENCED,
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
        ReadError::Io(_) => KAFKA_STORAGE_ERROR,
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
        Refusal::IdTaken(_) => DUPLICATE_BROKER_REGISTRATION,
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
