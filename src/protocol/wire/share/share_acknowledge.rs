//! ShareAcknowledge: accepts, releases, rejects or renews acquired records.

use std::ops::RangeInclusive;

use crate::model::Uuid;
use crate::protocol::wire::leader::{LeaderIdAndEpoch, NodeEndpoint};
use crate::protocol::wire::{Request, message};

impl Request for ShareAcknowledgeRequest {
    const KEY: i16 = 79;
    const VERSIONS: RangeInclusive<i16> = 1..=2;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = ShareAcknowledgeResponse;
}

message! {
    pub struct ShareAcknowledgeRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        is_renew_ack: bool [2..],
        topics: Vec<AcknowledgeTopic>,
    }

    pub struct AcknowledgeTopic {
        topic_id: Uuid,
        partitions: Vec<AcknowledgePartition>,
    }

    pub struct AcknowledgePartition {
        partition_index: i32,
        acknowledgement_batches: Vec<AcknowledgementBatch>,
    }

    pub struct AcknowledgementBatch {
        first_offset: i64,
        last_offset: i64,
        /// One type for all offsets, or one for each.
        acknowledge_types: Vec<i8>,
    }

    pub struct ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32 [2..],
        responses: Vec<ShareAcknowledgeTopicResponse>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    pub struct ShareAcknowledgeTopicResponse {
        topic_id: Uuid,
        partitions: Vec<PartitionData>,
    }

    pub struct PartitionData {
        partition_index: i32,
        error_code: i16,
        error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
    }
}
