//! Telling a gap in a producer's sequences from one that our own refusal has left.
//!
//! librdkafka answers OUT_OF_ORDER_SEQUENCE_NUMBER by raising its epoch. It then sends anew whatever is unacknowledged,
//! in every partition, and so doubles those batches that were stored. A batch that was already on its way behind a
//! refused one is therefore told to retry.

use crate::protocol::wire::produce::PartitionProduceResponse;
use crate::server::api::code;
use crate::server::api::routing::TopicRef;

/// An idempotent client has five requests in flight on a connection, and librdkafka has built the next.
const REPLIES_REMEMBERED: usize = 8;

/// The partitions for which a connection has lately been told to retry. It sees replies, in their order, because a
/// batch can fail after those behind it have been judged.
#[derive(Default)]
pub struct Setbacks {
    /// For each of the last replies. A bit stands for many partitions, which can only put off the report of a real gap.
    partitions: [u64; REPLIES_REMEMBERED],
    newest: usize,
}

impl Setbacks {
    pub(super) fn begin_reply(&mut self) {
        self.newest = (self.newest + 1) % REPLIES_REMEMBERED;
        self.partitions[self.newest] = 0;
    }

    pub(super) fn review(&mut self, topic: TopicRef<'_>, answer: &mut PartitionProduceResponse) {
        let bit = 1 << (topic.fingerprint(answer.index) % u64::from(u64::BITS));
        match answer.error_code {
            code::OUT_OF_ORDER_SEQUENCE_NUMBER if self.partitions.iter().any(|bits| bits & bit != 0) => {
                answer.error_code = code::NOT_ENOUGH_REPLICAS;
                answer.error_message = Some("the batch follows one that must be sent again".into());
            }
            code::NOT_LEADER_OR_FOLLOWER
            | code::NOT_ENOUGH_REPLICAS
            | code::KAFKA_STORAGE_ERROR
            | code::UNKNOWN_TOPIC_OR_PARTITION
            | code::UNKNOWN_TOPIC_ID => self.partitions[self.newest] |= bit,
            _ => {}
        }
    }
}
