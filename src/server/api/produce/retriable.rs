//! Distinguishes a real gap in a producer's sequences from one caused by our own retriable error.
//!
//! librdkafka reacts to OUT_OF_ORDER_SEQUENCE_NUMBER by bumping its epoch. It then resends everything unacknowledged,
//! in every partition, and so duplicates the batches that were stored. A batch that was already in flight behind a
//! rejected one therefore gets a retriable error instead.

use crate::protocol::wire::produce::PartitionProduceResponse;
use crate::server::api::code;
use crate::server::api::routing::TopicRef;

/// An idempotent client has five requests in flight on a connection, and librdkafka has built the next.
const REPLIES_REMEMBERED: usize = 8;

/// The partitions for which a connection recently got a retriable error. It inspects responses in order, because a
/// batch can fail after later ones have been validated.
#[derive(Default)]
pub struct RecentRetriableErrors {
    /// A bit set for each of the last responses. Partitions share bits, which can only delay the report of a real gap.
    partitions: [u64; REPLIES_REMEMBERED],
    newest: usize,
}

impl RecentRetriableErrors {
    pub(super) fn begin_reply(&mut self) {
        self.newest = (self.newest + 1) % REPLIES_REMEMBERED;
        self.partitions[self.newest] = 0;
    }

    pub(super) fn rewrite_error(&mut self, topic: TopicRef<'_>, response: &mut PartitionProduceResponse) {
        let bit = 1 << (topic.fingerprint(response.index) % u64::from(u64::BITS));
        match response.error_code {
            code::OUT_OF_ORDER_SEQUENCE_NUMBER if self.partitions.iter().any(|bits| bits & bit != 0) => {
                response.error_code = code::NOT_ENOUGH_REPLICAS;
                response.error_message = Some("the batch follows one that must be sent again".into());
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
