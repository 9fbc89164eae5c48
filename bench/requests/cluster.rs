//! Requests that read the metadata, the settings or the logs' offsets.

use ringmill::internal::wire::api_versions::ApiVersionsRequest;
use ringmill::internal::wire::describe_cluster::DescribeClusterRequest;
use ringmill::internal::wire::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource, TOPIC_RESOURCE};
use ringmill::internal::wire::describe_log_dirs::{DescribableLogDirTopic, DescribeLogDirsRequest};
use ringmill::internal::wire::describe_quorum::{DescribeQuorumRequest, asked};
use ringmill::internal::wire::describe_topic_partitions::{DescribeTopicPartitionsRequest, TopicRequest};
use ringmill::internal::wire::elect_leaders::ElectLeadersRequest;
use ringmill::internal::wire::list_partition_reassignments::ListPartitionReassignmentsRequest;
use ringmill::internal::wire::offset_for_leader_epoch::{
    OffsetForLeaderEpochRequest, OffsetForLeaderPartition, OffsetForLeaderTopic,
};

use super::{Case, cycle};
use crate::topic::Topic;

pub const CASES: &[Case] = &[
    ("ApiVersions", |_| {
        Ok(cycle!(ApiVersionsRequest {
            client_software_name: "bench".into(),
            client_software_version: "1".into(),
            ..Default::default()
        }))
    }),
    ("Metadata", |fixture| Ok(cycle!(fixture.topic.metadata() => topics.partitions))),
    ("DescribeTopicPartitions", |fixture| {
        let topics = vec![TopicRequest { name: fixture.topic.name.clone() }];
        Ok(cycle!(DescribeTopicPartitionsRequest { topics, ..Default::default() } => topics.partitions))
    }),
    ("DescribeCluster", |_| Ok(cycle!(DescribeClusterRequest::default()))),
    ("DescribeQuorum", |_| {
        let partitions = vec![asked::PartitionData { partition_index: 0 }];
        let topics = vec![asked::TopicData { topic_name: "__cluster_metadata".into(), partitions }];
        Ok(cycle!(DescribeQuorumRequest { topics } => topics.partitions))
    }),
    ("DescribeLogDirs", |fixture| {
        let (topic, partitions) = fixture.partitions();
        let topics = Some(vec![DescribableLogDirTopic { topic, partitions }]);
        Ok(cycle!(DescribeLogDirsRequest { topics } => results))
    }),
    ("DescribeConfigs", |fixture| {
        let resource = |topic: &Topic| DescribeConfigsResource {
            resource_type: TOPIC_RESOURCE,
            resource_name: topic.name.clone(),
            configuration_keys: None,
        };
        let resources = fixture.small_topics.iter().map(resource).collect();
        Ok(cycle!(DescribeConfigsRequest { resources, ..Default::default() } => results))
    }),
    ("ListOffsets", |fixture| {
        let request = fixture.topic.list_latest_offsets(&Vec::from_iter(0..fixture.size()));
        Ok(cycle!(request => topics.partitions))
    }),
    ("OffsetForLeaderEpoch", |fixture| {
        let epoch = fixture.topic.placement()?.partitions[0].leader_epoch;
        let (topic, partitions) = fixture.partitions();
        let asked =
            |partition| OffsetForLeaderPartition { partition, current_leader_epoch: epoch, leader_epoch: epoch };
        let topics = vec![OffsetForLeaderTopic { topic, partitions: partitions.into_iter().map(asked).collect() }];
        Ok(cycle!(OffsetForLeaderEpochRequest { replica_id: -1, topics } => topics.partitions))
    }),
    ("ListPartitionReassignments", |_| Ok(cycle!(ListPartitionReassignmentsRequest::default()))),
    // It examines every partition, and finds that none needs an election.
    ("ElectLeaders", |_| Ok(cycle!(ElectLeadersRequest::default()))),
];
