//! The keys and values of `__transaction_state`, as Kafka writes them. Tags from 10000 on are our own.

use crate::model::{Timestamp, Uuid};
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::message;

impl Versioned for TransactionLogKey {}

impl Versioned for TransactionLogValue {
    const FIRST_FLEXIBLE: i16 = 1;
}

message! {
    pub struct TransactionLogKey {
        transactional_id: String,
    }

    pub struct TransactionLogValue {
        producer_id: i64,
        producer_epoch: i16,
        timeout_ms: i32,
        status: i8,
        partitions: Option<Vec<LoggedTopic>>,
        last_update_timestamp: Timestamp,
        start_timestamp: Timestamp,
        previous_producer_id: i64 [1..] tag 0 = -1,
        next_producer_id: i64 [1..] tag 1 = -1,
        client_transaction_version: i16 [1..] tag 2,
        next_producer_epoch: i16 [1..] tag 3 = -1,
        /// Kafka keeps this in memory only, and so fences a retry that follows a failover.
        previous_producer_epoch: i16 [1..] tag 10000 = -1,
    }

    pub struct LoggedTopic {
        topic: String,
        partition_ids: Vec<i32>,
        topic_id: Uuid [1..] tag 10000,
    }
}
