//! Why a batch is not stored, and the response that says so.

use std::cell::Cell;

use bytes::Bytes;

use crate::coordinator::rpc::VerificationError;
use crate::protocol::record::{BatchError, BatchRules, CheckedBatch};
use crate::protocol::wire::produce::{BatchIndexAndErrorMessage, PartitionProduceResponse};
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::{AckError, AppendError, Partition};
use crate::server::api::Caller;
use crate::server::api::code::{self, Code};
use crate::server::api::routing::TopicRef;

/// The first version whose clients know TRANSACTION_ABORTABLE.
const KNOWS_ABORTABLE: i16 = 11;
/// The most invalid records that one response names, which is librdkafka's default for a full batch. After that, each
/// batch names only its first.
const RECORD_ERRORS_MAX: usize = 10_000;
/// The records named after this many have no message of their own, so that a response stays small.
const RECORD_MESSAGES_MAX: usize = 100;

/// Validates the batches of one request, and counts the invalid records that its response names (KIP-467).
#[derive(Default)]
pub struct BatchValidator {
    named: Cell<usize>,
}

impl BatchValidator {
    #[inline]
    pub fn parse(
        &self,
        records: Bytes,
        rules: &BatchRules,
        partition: &Partition,
    ) -> Result<CheckedBatch, ProduceError> {
        let (mut record_errors, mut count) = (Vec::new(), 0);
        let parsed = CheckedBatch::parse_reporting(records, rules, |error| {
            let named = self.named.get() + count;
            if count == 0 || named < RECORD_ERRORS_MAX {
                record_errors.push(BatchIndexAndErrorMessage {
                    batch_index: error.record_index().expect("the error is about a record"),
                    batch_index_error_message: (count == 0 || named < RECORD_MESSAGES_MAX).then(|| error.to_string()),
                });
            }
            count += 1;
        });
        parsed.map_err(|error| {
            let mut refused = ProduceError::of_batch(error, partition);
            if error.record_index().is_some() {
                self.named.set(self.named.get() + record_errors.len());
                refused.record_errors = record_errors;
            }
            if refused.record_errors.len() > 1 {
                refused.message = Some(format!("{count} records are invalid; for example, {error}"));
            }
            refused
        })
    }
}

pub struct ProduceError {
    pub code: Code,
    pub message: Option<String>,
    pub record_errors: Vec<BatchIndexAndErrorMessage>,
    pub log_start_offset: i64,
}

impl From<Code> for ProduceError {
    fn from(code: Code) -> Self {
        let message = match code {
            code::INVALID_TOPIC_EXCEPTION => Some("only the coordinators write to this topic"),
            code::RECORD_LIST_TOO_LARGE => Some("the batch is larger than the topic's segment.bytes"),
            _ => None,
        };
        Self { code, message: message.map(Into::into), record_errors: Vec::new(), log_start_offset: -1 }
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
    fn of_batch(error: BatchError, partition: &Partition) -> Self {
        use BatchError::{Magic, NoBatch, SeveralBatches};
        let refused = Self::with_message(code::of_batch(error.kind()), &error);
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
        caller: &Caller,
        topic: TopicRef<'_>,
        index: i32,
        version: i16,
    ) -> PartitionProduceResponse {
        PartitionProduceResponse {
            index,
            error_code: if version < 4 { code::without_storage_error(self.code) } else { self.code },
            base_offset: -1,
            log_start_offset: self.log_start_offset,
            current_leader: topic.leader_hint(broker, caller, index, self.code).unwrap_or_default(),
            record_errors: self.record_errors,
            error_message: self.message,
            ..Default::default()
        }
    }
}
