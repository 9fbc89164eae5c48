//! Fetch: reads batches from partitions, and may wait for them.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::leader::{LeaderIdAndEpoch, NodeEndpoint};
use super::{DecodeError, Reader, Request, Wire, Writer, message};
use crate::model::Uuid;

impl Request for FetchRequest {
    const KEY: i16 = 1;
    const VERSIONS: RangeInclusive<i16> = 4..=18;
    const FIRST_FLEXIBLE: i16 = 12;
    type Response = FetchResponse;
}

message! {
    pub struct FetchRequest {
        cluster_id: Option<String> [12..] tag 0,
        replica_id: i32 [..=14] = -1,
        replica_state: ReplicaState [15..] tag 1,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    }

    pub struct ReplicaState {
        replica_id: i32 = -1,
        replica_epoch: i64 = -1,
    }

    pub struct FetchTopic {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchPartition>,
    }

    pub struct FetchPartition {
        partition: i32,
        current_leader_epoch: i32 [9..] = -1,
        fetch_offset: i64,
        last_fetched_epoch: i32 [12..] = -1,
        log_start_offset: i64 [5..] = -1,
        partition_max_bytes: i32,
        replica_directory_id: Uuid [17..] tag 0,
        high_watermark: i64 [18..] tag 1 = i64::MAX,
    }

    pub struct ForgottenTopic {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<i32>,
    }

    pub struct FetchResponse {
        throttle_time_ms: i32,
        error_code: i16 [7..],
        session_id: i32 [7..],
        responses: Vec<FetchableTopicResponse>,
        node_endpoints: Vec<NodeEndpoint> [16..] tag 0,
    }

    pub struct FetchableTopicResponse {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<PartitionData>,
    }

    pub struct PartitionData {
        partition_index: i32,
        error_code: i16,
        high_watermark: i64,
        last_stable_offset: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        diverging_epoch: EpochEndOffset [12..] tag 0,
        current_leader: LeaderIdAndEpoch [12..] tag 1,
        snapshot_id: SnapshotId [12..] tag 2,
        aborted_transactions: Option<Vec<AbortedTransaction>>,
        preferred_read_replica: i32 [11..] = -1,
        records: Records,
    }

    pub struct EpochEndOffset {
        epoch: i32 = -1,
        end_offset: i64 = -1,
    }

    pub struct SnapshotId {
        end_offset: i64 = -1,
        epoch: i32 = -1,
    }

    pub struct AbortedTransaction {
        producer_id: i64,
        first_offset: i64,
    }
}

/// A partition's batches. The schema allows null, but librdkafka cannot parse it, so we have no way to write it.
#[derive(Clone, Debug, PartialEq)]
pub enum Records {
    Inline(Bytes),
    /// A length. The sender splices that many bytes into a gap in the frame.
    Spliced(usize),
}

impl Default for Records {
    fn default() -> Self {
        Self::Inline(Bytes::new())
    }
}

impl Wire for Records {
    fn blank() -> Self {
        Self::default()
    }

    #[inline]
    fn encode(&self, writer: &mut Writer) {
        match self {
            Self::Inline(bytes) => bytes.encode(writer),
            Self::Spliced(length) => {
                writer.length::<i32>(Some(*length));
                writer.gap(*length);
            }
        }
    }

    fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Self::Inline(Option::decode(reader)?.unwrap_or_default()))
    }
}
