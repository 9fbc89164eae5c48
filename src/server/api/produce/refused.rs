//! Why a batch is not stored, and the answer that says so.

use crate::coordinator::rpc::EnlistRefusal;
use crate::protocol::record;
use crate::protocol::wire::produce::{BatchIndexAndErrorMessage, PartitionProduceResponse};
use crate::replica::manager::Broker;
use crate::replica::partition::{AppendRefusal, Doubt, Partition};
use crate::server::api::code::{self, Code};
use crate::server::api::routing::TopicRef;

/// The first version whose clients know TRANSACTION_ABORTABLE.
const KNOWS_ABORTABLE: i16 = 11;

pub struct Refused {
    pub code: Code,
    pub message: Option<String>,
    pub record_index: Option<i32>,
    pub log_start_offset: i64,
}

impl From<Code> for Refused {
    fn from(code: Code) -> Self {
        let message = match code {
            code::INVALID_TOPIC_EXCEPTION => Some("only the coordinators write to this topic"),
            code::RECORD_LIST_TOO_LARGE => Some("the batch is larger than the topic's segment.bytes"),
            _ => None,
        };
        Self { code, message: message.map(Into::into), record_index: None, log_start_offset: -1 }
    }
}

impl From<Doubt> for Refused {
    fn from(doubt: Doubt) -> Self {
        Self::because(code::of_doubt(doubt), &doubt)
    }
}

impl Refused {
    fn because(code: Code, cause: &impl ToString) -> Self {
        Self { message: Some(cause.to_string()), ..code.into() }
    }

    /// As in Kafka, only a refusal of what a well-framed batch says comes with the log's start.
    pub fn of_batch(refusal: record::Refusal, partition: &Partition) -> Self {
        use record::Refusal::{Magic, NoBatch, SeveralBatches};
        let refused =
            Self { record_index: refusal.record_index(), ..Self::because(code::of_batch(refusal.kind()), &refusal) };
        if matches!(refusal, NoBatch | SeveralBatches | Magic(_)) { refused } else { refused.by(partition) }
    }

    pub fn of_append(refusal: AppendRefusal, partition: &Partition) -> Self {
        Self::because(code::of_append(refusal), &refusal).by(partition)
    }

    pub fn of_enlistment(refusal: EnlistRefusal, version: i16) -> Self {
        Self::because(code::of_enlistment(refusal, version >= KNOWS_ABORTABLE), &refusal)
    }

    fn by(self, partition: &Partition) -> Self {
        use code::{
            INVALID_PRODUCER_EPOCH, INVALID_RECORD, INVALID_TIMESTAMP, INVALID_TXN_STATE, OUT_OF_ORDER_SEQUENCE_NUMBER,
        };
        match self.code {
            INVALID_RECORD
            | INVALID_TIMESTAMP
            | OUT_OF_ORDER_SEQUENCE_NUMBER
            | INVALID_PRODUCER_EPOCH
            | INVALID_TXN_STATE => Self { log_start_offset: partition.start().0, ..self },
            _ => self,
        }
    }

    pub fn answer(self, broker: &Broker, topic: TopicRef<'_>, index: i32, version: i16) -> PartitionProduceResponse {
        let blame =
            |batch_index| BatchIndexAndErrorMessage { batch_index, batch_index_error_message: self.message.clone() };
        PartitionProduceResponse {
            index,
            error_code: if version < 4 { code::without_storage_error(self.code) } else { self.code },
            base_offset: -1,
            log_start_offset: self.log_start_offset,
            current_leader: topic.leader_hint(broker, index, self.code).unwrap_or_default(),
            record_errors: self.record_index.map(blame).into_iter().collect(),
            error_message: self.message,
            ..Default::default()
        }
    }
}
