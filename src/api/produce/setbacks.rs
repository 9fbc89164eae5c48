//! Telling a gap in a producer's sequences from one that our own refusal has left.
//!
//! librdkafka answers OUT_OF_ORDER_SEQUENCE_NUMBER by raising its epoch. It then sends anew whatever is unacknowledged,
//! in every partition, and so doubles those batches that were stored. A batch that was already on its way behind a
//! refused one is therefore told to retry.

use super::Refused;
use crate::api::code;
use crate::api::routing::TopicRef;

/// An idempotent client has at most this many requests in flight on a connection.
const IN_FLIGHT_MAX: u8 = 5;

/// The partitions for which a connection has lately been told to retry.
#[derive(Default)]
pub struct Setbacks {
    /// One bit stands for many partitions. That only has a real gap reported a few requests later.
    partitions: u64,
    /// Until the client must have heard of the last.
    requests_left: u8,
}

impl Setbacks {
    pub(super) fn on_request(&mut self) {
        self.requests_left = self.requests_left.saturating_sub(1);
        if self.requests_left == 0 {
            self.partitions = 0;
        }
    }

    pub(super) fn review(&mut self, topic: TopicRef<'_>, index: i32, refused: Refused) -> Refused {
        let bit = 1 << (topic.fingerprint(index) % u64::from(u64::BITS));
        match refused.code {
            code::OUT_OF_ORDER_SEQUENCE_NUMBER if self.partitions & bit != 0 => Refused {
                code: code::NOT_ENOUGH_REPLICAS,
                message: Some("the batch follows one that must be sent again".into()),
                ..refused
            },
            code::NOT_LEADER_OR_FOLLOWER
            | code::NOT_ENOUGH_REPLICAS
            | code::KAFKA_STORAGE_ERROR
            | code::UNKNOWN_TOPIC_OR_PARTITION
            | code::UNKNOWN_TOPIC_ID => {
                (self.partitions, self.requests_left) = (self.partitions | bit, IN_FLIGHT_MAX);
                refused
            }
            _ => refused,
        }
    }
}
