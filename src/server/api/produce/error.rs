//! Why a batch is not stored, and the response that says so.

use crate::coordinator::rpc::VerificationError;
use crate::protocol::record;
use crate::protocol::wire::produce::{BatchIndexAndErrorMessage, PartitionProduceResponse};
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{AckError, AppendError, Partition};
use crate::server::api::code::{self, Code};
use crate::server::api::routing::TopicRef;

/// The first version whose clients know TRANSACTION_ABORTABLE.
const KNOWS_ABORTABLE: i16 = 11;

pub struct ProduceError {
    pub code: Code,
    pub message: Option<String>,
    pub record_index: Option<i32>,
    pub log_start_offset: i64,
}

impl From<Code> for ProduceError {
    fn from(code: Code) -> Self {
        let message = match code {
            code::INVALID_TOPIC_EXCEPTION => Some("only the coordinators write to this topic"),
            code::RECORD_LIST_TOO_LARGE => Some("the batch is larger than the topic's segment.bytes"),
            _ => None,
        };
        Self { code, message: message.map(Into::into), record_index: None, log_start_offset: -1 }
    }
}

impl From<AckError> for ProduceError {
    fn from(error: AckError) -> Self {
        Self::with_message(code::of_ack_error(error), &error)
    }
}

impl ProduceError {
    fn with_message(code: Code, cause: &impl ToString) -> Self {
        Self { message: Some(cause.to_string()), ..code.into() }
    }

    /// As in Kafka, only an error about the contents of a well-framed batch includes the log start offset.
    pub fn of_batch(error: record::BatchError, partition: &Partition) -> Self {
        use record::BatchError::{Magic, NoBatch, SeveralBatches};
        let refused =
            Self { record_index: error.record_index(), ..Self::with_message(code::of_batch(error.kind()), &error) };
        if matches!(error, NoBatch | SeveralBatches | Magic(_)) { refused } else { refused.with_log_start(partition) }
    }

    pub fn of_append(error: AppendError, partition: &Partition) -> Self {
        Self::with_message(code::of_append(error), &error).with_log_start(partition)
    }

    pub fn of_verification(error: VerificationError, version: i16) -> Self {
        Self::with_message(code::of_verification(error, version >= KNOWS_ABORTABLE), &error)
    }

    fn with_log_start(self, partition: &Partition) -> Self {
        use code::{
            INVALID_PRODUCER_EPOCH, INVALID_RECORD, INVALID_TIMESTAMP, INVALID_TXN_STATE, OUT_OF_ORDER_SEQUENCE_NUMBER,
        };
        match self.code {
            INVALID_RECORD
            | INVALID_TIMESTAMP
            | OUT_OF_ORDER_SEQUENCE_NUMBER
            | INVALID_PRODUCER_EPOCH
            | INVALID_TXN_STATE => Self { log_start_offset: partition.log_start_offset().0, ..self },
            _ => self,
        }
    }

    pub fn into_response(
        self,
        broker: &ReplicaManager,
        topic: TopicRef<'_>,
        index: i32,
        version: i16,
    ) -> PartitionProduceResponse {
        let record_error =
            |batch_index| BatchIndexAndErrorMessage { batch_index, batch_index_error_message: self.message.clone() };
        PartitionProduceResponse {
            index,
            error_code: if version < 4 { code::without_storage_error(self.code) } else { self.code },
            base_offset: -1,
            log_start_offset: self.log_start_offset,
            current_leader: topic.leader_hint(broker, index, self.code).unwrap_or_default(),
            record_errors: self.record_index.map(record_error).into_iter().collect(),
            error_message: self.message,
            ..Default::default()
        }
    }
}
