//! The coordinator RPCs of share groups, which replace Kafka's requests to its share coordinator.

use bytes::Bytes;

use super::records::StoredSnapshot;
use crate::model::{LeaderEpoch, PartitionId, Uuid};
use crate::protocol::wire::{choice, message};

message! {
    /// Fences every earlier load.
    #[derive(Eq)]
    pub struct LoadShareState {
        group: String,
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
    }

    #[derive(Eq)]
    pub struct LoadedShareState {
        load_id: Uuid,
        /// Whether the last write was from another leader, whose lease may not have ended.
        has_other_writer: bool,
        snapshot: StoredSnapshot,
    }

    #[derive(Eq)]
    pub struct WriteShareState {
        group: String,
        partition: PartitionId,
        load_id: Uuid,
        /// Rises within a load, so that a delayed write cannot replace a later one.
        version: u64,
        snapshot: StoredSnapshot,
    }

    #[derive(Eq)]
    pub struct WrittenShareState {
        /// Whether the coordinator's memory for groups is exhausted.
        is_memory_full: bool,
    }

    #[derive(Eq)]
    pub struct AppendDeadLetters {
        partition: PartitionId,
        batch: Bytes,
    }
}

choice! {
    pub enum ShareRequest {
        /// From a partition's leader to the group's coordinator.
        Load(LoadShareState) = 0,
        /// The same.
        Write(WriteShareState) = 1,
        /// To the leader of the partitions.
        ListEndOffsets(Vec<PartitionId>) = 2,
        /// To the leader of a dead-letter topic's partition.
        AppendDeadLetters(AppendDeadLetters) = 3,
    }

    pub enum ShareResponse {
        Committed = 0,
        Loaded(LoadedShareState) = 1,
        /// The high watermark of each partition that the broker leads.
        EndOffsets(Vec<Option<i64>>) = 2,
        Written(WrittenShareState) = 3,
    }

    #[derive(thiserror::Error)]
    pub enum ShareRpcError {
        #[error("the broker is not available")]
        Unavailable = 0,
        #[error("the state has been loaded or reset since")]
        Fenced = 1,
        #[error("the share group has never been assigned this partition")]
        Uninitialized = 2,
        #[error("{0}")]
        Refused(String) = 3,
    }
}
