//! What share groups store in `__consumer_offsets`. The group and its members have Kafka's layout. The state of a
//! share-partition, which Kafka stores in a topic of its own, has ours.

use crate::model::{LeaderEpoch, Offset, PartitionId, Uuid};
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::records::TopicPartitions;
use crate::protocol::wire::{choice, message};

impl Versioned for ShareStateKey {}

impl Versioned for ShareGroupMetadata {
    const FIRST_FLEXIBLE: i16 = 0;
}

impl Versioned for ShareMemberMetadata {
    const FIRST_FLEXIBLE: i16 = 0;
}

impl Versioned for ShareMemberAssignment {
    const FIRST_FLEXIBLE: i16 = 0;
}

impl Versioned for ShareState {
    const FIRST_FLEXIBLE: i16 = 0;
}

message! {
    pub struct ShareGroupMetadata {
        epoch: i32,
        metadata_hash: i64,
    }

    pub struct ShareMemberMetadata {
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        subscribed_topic_names: Vec<String>,
    }

    pub struct ShareMemberAssignment {
        member_epoch: i32,
        previous_member_epoch: i32,
        /// Always 0, for Stable.
        state: i8,
        assigned_partitions: Vec<TopicPartitions>,
    }

    pub struct ShareStateKey {
        group: String,
        partition: PartitionId,
    }

    pub struct ShareState {
        topic: String,
        /// The epoch of the last leader that loaded the state.
        leader_epoch: LeaderEpoch = LeaderEpoch(-1),
        /// The epoch of the last leader that wrote it.
        writer_epoch: LeaderEpoch = LeaderEpoch(-1),
        /// Names the last load. No other may write.
        load_id: Uuid,
        /// The last write of that load.
        version: u64,
        snapshot: StoredSnapshot,
    }

    #[derive(Eq)]
    pub struct StoredSnapshot {
        /// Negative until a leader has applied `share.auto.offset.reset`.
        start_offset: Offset = Offset(-1),
        /// The epoch of the leader whose log the offsets refer to. Negative if no leader has chosen them.
        leader_epoch: LeaderEpoch = LeaderEpoch(-1),
        batches: Vec<StoredBatch>,
    }

    #[derive(Eq)]
    pub struct StoredBatch {
        first_offset: Offset,
        end_offset: Offset,
        state: DeliveryState,
        delivery_count: i16,
    }
}

choice! {
    #[derive(Copy)]
    pub enum DeliveryState {
        Available = 0,
        /// Not yet in the dead-letter topic.
        Rejected = 1,
        /// The same, for a record that has no attempts left.
        DeliveryCountExceeded = 2,
        Archived = 3,
    }
}
