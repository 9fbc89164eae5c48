//! The values that streams groups store in `__consumer_offsets`, as Kafka writes them. A topology is stored as it was
//! sent.

use super::streams_group_heartbeat::{Endpoint, KeyValue, TaskIds, Topology};
use super::{Versioned, flexible_from};
use crate::protocol::wire::message;

flexible_from! {
    Topology: 0,
    StreamsGroupMetadata: 0,
    StreamsMemberMetadata: 0,
    TargetTasks: 0,
    CurrentTasks: 0,
}

message! {
    pub struct StreamsGroupMetadata {
        epoch: i32,
        metadata_hash: i64,
        /// The topology's epoch if its topics were all present and correctly partitioned.
        validated_topology_epoch: i32 [..] tag 0 = -1,
        /// The settings that the assignment depends on.
        last_assignment_configs: Option<Vec<KeyValue>> [..] tag 1,
    }

    pub struct StreamsMemberMetadata {
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        rebalance_timeout_ms: i32 = -1,
        topology_epoch: i32 = -1,
        process_id: String,
        user_endpoint: Option<Endpoint>,
        client_tags: Vec<KeyValue>,
    }

    pub struct TargetTasks {
        active_tasks: Vec<TaskIds>,
        standby_tasks: Vec<TaskIds>,
        warmup_tasks: Vec<TaskIds>,
    }

    pub struct CurrentTasks {
        member_epoch: i32,
        previous_member_epoch: i32,
        state: i8,
        active_tasks: Vec<HeldTaskIds>,
        standby_tasks: Vec<HeldTaskIds>,
        warmup_tasks: Vec<HeldTaskIds>,
        active_tasks_pending_revocation: Vec<HeldTaskIds>,
        standby_tasks_pending_revocation: Vec<HeldTaskIds>,
        warmup_tasks_pending_revocation: Vec<HeldTaskIds>,
    }

    pub struct HeldTaskIds {
        subtopology_id: String,
        partitions: Vec<i32>,
        /// For each active task, the epoch in which the member got it.
        assignment_epochs: Option<Vec<i32>> [..] tag 0,
    }
}
