//! DescribeQuorum: the leader of the metadata quorum, and each member's progress.

use std::ops::RangeInclusive;

use super::{Request, message};
use crate::model::Uuid;

impl Request for DescribeQuorumRequest {
    const KEY: i16 = 55;
    const VERSIONS: RangeInclusive<i16> = 0..=2;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = DescribeQuorumResponse;
}

/// Kafka gives these request types the same names as the response's.
pub mod asked {
    crate::protocol::wire::message! {
        pub struct TopicData {
            topic_name: String,
            partitions: Vec<PartitionData>,
        }

        pub struct PartitionData {
            partition_index: i32,
        }
    }
}

message! {
    pub struct DescribeQuorumRequest {
        topics: Vec<asked::TopicData>,
    }

    pub struct DescribeQuorumResponse {
        error_code: i16,
        error_message: Option<String> [2..] = Some(String::new()),
        topics: Vec<TopicData>,
        nodes: Vec<Node> [2..],
    }

    pub struct TopicData {
        topic_name: String,
        partitions: Vec<PartitionData>,
    }

    pub struct PartitionData {
        partition_index: i32,
        error_code: i16,
        error_message: Option<String> [2..] = Some(String::new()),
        leader_id: i32,
        leader_epoch: i32,
        high_watermark: i64,
        current_voters: Vec<ReplicaState>,
        observers: Vec<ReplicaState>,
    }

    pub struct ReplicaState {
        replica_id: i32,
        replica_directory_id: Uuid [2..],
        log_end_offset: i64,
        last_fetch_timestamp: i64 [1..] = -1,
        last_caught_up_timestamp: i64 [1..] = -1,
    }

    pub struct Node {
        node_id: i32,
        listeners: Vec<Listener>,
    }

    pub struct Listener {
        name: String,
        host: String,
        port: u16,
    }
}
