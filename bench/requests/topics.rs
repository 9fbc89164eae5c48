//! Requests that change topics.

use ringmill::internal::BatchBuilder;
use ringmill::internal::wire::alter_configs::{AlterConfigsRequest, AlterConfigsResource, AlterableConfig};
use ringmill::internal::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use ringmill::internal::wire::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use ringmill::internal::wire::create_topics::{CreatableTopic, CreateTopicsRequest};
use ringmill::internal::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use ringmill::internal::wire::describe_configs::TOPIC_RESOURCE;
use ringmill::internal::wire::incremental_alter_configs::IncrementalAlterConfigsRequest;
use ringmill::internal::wire::metadata::MetadataResponsePartition;

use super::{Case, cycle};
use crate::client::{TIMEOUT_MS, wall_time};
use crate::topic::{Topic, delete_topic, set_config};

const SETTING: &str = "retention.ms";
/// The setting alternates between these, so that every request changes it.
const VALUES: [&str; 2] = ["86400000", "172800000"];
/// In DeleteRecords.
const HIGH_WATERMARK: i64 = -1;

pub const CASES: &[Case] = &[
    ("AlterConfigs", |fixture| {
        let [one, other] = VALUES.map(|value| {
            let resource = |topic: &Topic| AlterConfigsResource {
                resource_type: TOPIC_RESOURCE,
                resource_name: topic.name.clone(),
                configs: vec![AlterableConfig { name: SETTING.into(), value: Some(value.into()) }],
            };
            AlterConfigsRequest { resources: fixture.small_topics.iter().map(resource).collect(), validate_only: false }
        });
        Ok(cycle!(one => responses, other => responses))
    }),
    ("IncrementalAlterConfigs", |fixture| {
        let [one, other] = VALUES.map(|value| {
            let resources = fixture.small_topics.iter().map(|topic| set_config(&topic.name, SETTING, value)).collect();
            IncrementalAlterConfigsRequest { resources, validate_only: false }
        });
        Ok(cycle!(one => responses, other => responses))
    }),
    // On one node, a partition can be assigned only to where it is.
    ("AlterPartitionReassignments", |fixture| {
        let stay = |it: MetadataResponsePartition| ReassignablePartition {
            partition_index: it.partition_index,
            replicas: Some(it.replica_nodes),
        };
        let partitions = fixture.topic.placement()?.partitions.into_iter().take(fixture.altered()).map(stay).collect();
        let topics = vec![ReassignableTopic { name: fixture.topic.name.clone(), partitions }];
        Ok(cycle!(AlterPartitionReassignmentsRequest { topics, ..Default::default() } => responses.partitions))
    }),
    ("Produce+DeleteRecords", |fixture| {
        let batch = BatchBuilder::default().record(wall_time(), None, Some(b"value")).build();
        let produce = fixture.topic.produce((0..fixture.altered()).map(|index| (index, batch.clone())));
        let all = |partition_index| DeleteRecordsPartition { partition_index, offset: HIGH_WATERMARK };
        let partitions = (0..fixture.altered() as i32).map(all).collect();
        let topics = vec![DeleteRecordsTopic { name: fixture.topic.name.clone(), partitions }];
        let delete = DeleteRecordsRequest { topics, timeout_ms: TIMEOUT_MS };
        Ok(cycle!(produce => responses.partition_responses, delete => topics.partitions))
    }),
    ("CreateTopics+DeleteTopics", |fixture| {
        let name = fixture.new_name();
        Ok(cycle!(create_topic(&name, fixture.altered()) => topics, delete_topic(&name) => responses))
    }),
    ("CreateTopics+CreatePartitions+DeleteTopics", |fixture| {
        let (name, count) = (fixture.new_name(), 1 + fixture.altered() as i32);
        let topics = vec![CreatePartitionsTopic { name: name.clone(), count, assignments: None }];
        let grow = CreatePartitionsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false };
        Ok(cycle!(create_topic(&name, 1) => topics, grow => results, delete_topic(&name) => responses))
    }),
];

fn create_topic(name: &str, partitions: usize) -> CreateTopicsRequest {
    let topic = CreatableTopic {
        name: name.into(),
        num_partitions: partitions as i32,
        replication_factor: 1,
        ..Default::default()
    };
    CreateTopicsRequest { topics: vec![topic], ..Default::default() }
}
