//! ShareFetch: acknowledges records, and acquires more.

use std::ops::RangeInclusive;

use super::share_acknowledge::AcknowledgementBatch;
use crate::model::Uuid;
use crate::protocol::wire::fetch::Records;
use crate::protocol::wire::leader::{LeaderIdAndEpoch, NodeEndpoint};
use crate::protocol::wire::{Request, message};

impl Request for ShareFetchRequest {
    const KEY: i16 = 78;
    const VERSIONS: RangeInclusive<i16> = 1..=2;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = ShareFetchResponse;
}

message! {
    pub struct ShareFetchRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        max_records: i32,
        batch_size: i32,
        share_acquire_mode: i8 [2..],
        is_renew_ack: bool [2..],
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic>,
    }

    pub struct FetchTopic {
        topic_id: Uuid,
        partitions: Vec<FetchPartition>,
    }

    pub struct FetchPartition {
        partition_index: i32,
        acknowledgement_batches: Vec<AcknowledgementBatch>,
    }

    pub struct ForgottenTopic {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    pub struct ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32,
        responses: Vec<ShareFetchableTopicResponse>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    pub struct ShareFetchableTopicResponse {
        topic_id: Uuid,
        partitions: Vec<PartitionData>,
    }

    pub struct PartitionData {
        partition_index: i32,
        error_code: i16,
        error_message: Option<String>,
        acknowledge_error_code: i16,
        acknowledge_error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
        records: Records,
        acquired_records: Vec<AcquiredRecords>,
    }

    pub struct AcquiredRecords {
        first_offset: i64,
        last_offset: i64,
        delivery_count: i16,
    }
}
