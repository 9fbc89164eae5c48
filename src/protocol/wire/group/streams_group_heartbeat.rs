//! StreamsGroupHeartbeat: the only request of a streams group's member (KIP-1071). Null means "unchanged".

use std::ops::RangeInclusive;

use crate::protocol::wire::{Request, message, nullable};

impl Request for StreamsGroupHeartbeatRequest {
    const KEY: i16 = 88;
    const VERSIONS: RangeInclusive<i16> = 0..=1;
    const FIRST_FLEXIBLE: i16 = 0;
    type Response = StreamsGroupHeartbeatResponse;
}

message! {
    pub struct StreamsGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        endpoint_information_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        /// Present exactly when the member joins.
        topology: Option<Topology>,
        active_tasks: Option<Vec<TaskIds>>,
        standby_tasks: Option<Vec<TaskIds>>,
        warmup_tasks: Option<Vec<TaskIds>>,
        process_id: Option<String>,
        user_endpoint: Option<Endpoint>,
        client_tags: Option<Vec<KeyValue>>,
        task_offsets: Option<Vec<TaskOffset>>,
        task_end_offsets: Option<Vec<TaskOffset>>,
        shutdown_application: bool,
    }

    pub struct Topology {
        epoch: i32,
        subtopologies: Vec<Subtopology>,
    }

    pub struct Subtopology {
        subtopology_id: String,
        source_topics: Vec<String>,
        source_topic_regex: Vec<String>,
        state_changelog_topics: Vec<TopicInfo>,
        repartition_sink_topics: Vec<String>,
        repartition_source_topics: Vec<TopicInfo>,
        copartition_groups: Vec<CopartitionGroup>,
    }

    /// Indexes into the subtopology's lists of the same names.
    pub struct CopartitionGroup {
        source_topics: Vec<i16>,
        source_topic_regex: Vec<i16>,
        repartition_source_topics: Vec<i16>,
    }

    pub struct TopicInfo {
        name: String,
        /// 0 leaves the count to the coordinator.
        partitions: i32,
        /// 0 means the default.
        replication_factor: i16,
        topic_configs: Vec<KeyValue>,
    }

    pub struct KeyValue {
        key: String,
        value: String,
    }

    pub struct Endpoint {
        host: String,
        port: u16,
    }

    pub struct TaskIds {
        subtopology_id: String,
        partitions: Vec<i32>,
    }

    pub struct TaskOffset {
        subtopology_id: String,
        partition: i32,
        /// The sum over the task's changelog partitions.
        offset: i64,
    }

    pub struct StreamsGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<String>,
        member_id: String,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        acceptable_recovery_lag_legacy: i32 [..1],
        task_offset_interval_ms: i32,
        acceptable_recovery_lag: i64 [1..] = -1,
        status: Option<Vec<Status>> = Some(Vec::new()),
        active_tasks: Option<Vec<TaskIds>>,
        standby_tasks: Option<Vec<TaskIds>>,
        warmup_tasks: Option<Vec<TaskIds>>,
        topology_description_required: bool [1..],
        endpoint_information_epoch: i32,
        partitions_by_user_endpoint: Option<Vec<EndpointToPartitions>>,
    }

    pub struct Status {
        status_code: i8,
        status_detail: String,
    }

    pub struct EndpointToPartitions {
        user_endpoint: Endpoint,
        active_partitions: Vec<TopicPartition>,
        standby_partitions: Vec<TopicPartition>,
    }

    pub struct TopicPartition {
        topic: String,
        partitions: Vec<i32>,
    }
}

nullable!(Topology, null = -1);
nullable!(Endpoint, null = -1);
