//! Probes for the topic and record requests.

use super::{Denial, Probe, probe};
use crate::protocol::wire::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use crate::protocol::wire::create_topics::{CreatableTopic, CreateTopicsRequest};
use crate::protocol::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use crate::protocol::wire::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use crate::protocol::wire::describe_topic_partitions::{self, DescribeTopicPartitionsRequest};
use crate::protocol::wire::fetch::{FetchRequest, ReplicaState};
use crate::protocol::wire::list_offsets::{ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic};
use crate::protocol::wire::metadata::{MetadataRequest, MetadataRequestTopic};
use crate::protocol::wire::offset_for_leader_epoch::{OffsetForLeaderEpochRequest, OffsetForLeaderTopic};
use crate::protocol::wire::transaction::describe_producers::{self, DescribeProducersRequest};
use crate::security::Operation::*;
use crate::testing::scenarios::authorization::resources::{DELETABLE_BY_ID, TestResources};
use crate::testing::scenarios::authorization::test_broker::{on_cluster, on_topic, on_transaction};
use crate::testing::scenarios::client::{fetch_request, metadata_request, produce_request};
use crate::testing::scenarios::{batch, code};

pub fn records(TestResources { topic, topic_id, txn, .. }: TestResources) -> Vec<Probe> {
    let (mut plain, mut transactional) = (produce_request(topic, 0, batch(&["x"])), txn.produce_request(topic));
    let mut fetch = fetch_request(topic, &[(0, 0)]);
    plain.topic_data[0].topic_id = topic_id;
    transactional.topic_data[0].topic_id = topic_id;
    fetch.topics[0].topic_id = topic_id;
    let replica_state = ReplicaState { replica_id: 7, replica_epoch: 1 };
    let as_replica = FetchRequest { replica_id: 7, replica_state, ..fetch.clone() };
    let partitions = vec![ListOffsetsPartition { timestamp: -1, ..Default::default() }];
    let offsets = vec![ListOffsetsTopic { name: topic.into(), partitions }];
    let epochs = vec![OffsetForLeaderTopic { topic: topic.into(), partitions: vec![Default::default()] }];
    let producers = vec![describe_producers::TopicRequest { name: topic.into(), partition_indexes: vec![0] }];
    vec![
        probe(.., plain).needs([on_topic(Write, topic)]),
        probe(.., transactional).needs([on_transaction(Write, txn.id)]).needs([on_topic(Write, topic)]),
        probe(.., fetch).needs([on_topic(Read, topic)]),
        probe(.., as_replica).denied_with(Denial::Code(code::TOPIC_AUTHORIZATION_FAILED), [on_cluster(ClusterAction)]),
        probe(.., ListOffsetsRequest { replica_id: -1, topics: offsets, ..Default::default() })
            .needs([on_topic(Describe, topic)]),
        probe(.., OffsetForLeaderEpochRequest { topics: epochs, ..Default::default() })
            .needs([on_topic(Describe, topic), on_cluster(ClusterAction)]),
        probe(.., DescribeProducersRequest { topics: producers }).needs([on_topic(Read, topic)]),
    ]
}

pub fn descriptions(TestResources { topic, topic_id, .. }: TestResources) -> Vec<Probe> {
    let with_operations = |request| MetadataRequest {
        include_cluster_authorized_operations: true,
        include_topic_authorized_operations: true,
        ..request
    };
    let by_id = Some(vec![MetadataRequestTopic { topic_id, name: None }]);
    let named = vec![describe_topic_partitions::TopicRequest { name: topic.into() }];
    let acl = || [on_topic(Describe, topic)];
    vec![
        probe(.., with_operations(metadata_request(topic, false))).needs(acl()),
        probe(8..=10, with_operations(metadata_request(topic, false))).needs(acl()),
        probe(12.., with_operations(MetadataRequest { topics: by_id.clone(), ..Default::default() })).needs(acl()),
        probe(12.., MetadataRequest { topics: by_id, ..Default::default() }).shows(topic, acl()),
        probe(.., MetadataRequest::default()).shows(topic, acl()),
        probe(.., with_operations(metadata_request("on-demand", true)))
            .needs([on_topic(Describe, "on-demand")])
            .needs([on_topic(Create, "on-demand"), on_cluster(Create)]),
        probe(.., DescribeTopicPartitionsRequest { topics: named, ..Default::default() }).needs(acl()),
        probe(.., DescribeTopicPartitionsRequest::default()).shows(topic, acl()),
    ]
}

pub fn changes(
    TestResources { topic, deletable: doomed, deletable_by_id: doomed_by_id, .. }: TestResources,
) -> Vec<Probe> {
    let creation = |name: &str, validate_only| CreateTopicsRequest {
        topics: vec![CreatableTopic {
            name: name.into(),
            num_partitions: 1,
            replication_factor: 1,
            ..Default::default()
        }],
        validate_only,
        ..Default::default()
    };
    let growths = vec![CreatePartitionsTopic { name: doomed.into(), count: 2, assignments: None }];
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 1 }];
    let records = vec![DeleteRecordsTopic { name: topic.into(), partitions }];
    let deletion = |name: Option<&str>, topic_id| DeleteTopicsRequest {
        topics: vec![DeleteTopicState { name: name.map(Into::into), topic_id }],
        topic_names: name.into_iter().map(Into::into).collect(),
        timeout_ms: 10_000,
    };
    vec![
        probe(..=4, creation("new", false)).needs([on_topic(Create, "new"), on_cluster(Create)]),
        probe(5.., creation("tried", true))
            .needs([on_topic(Create, "tried"), on_cluster(Create)])
            .needs([on_topic(DescribeConfigs, "tried")]),
        probe(..=4, creation(topic, false)).needs([on_topic(Create, topic), on_cluster(Create)]),
        probe(.., CreatePartitionsRequest { topics: growths, timeout_ms: 10_000, validate_only: false })
            .needs([on_topic(Alter, doomed)]),
        probe(.., DeleteRecordsRequest { topics: records, timeout_ms: 10_000 }).needs([on_topic(Delete, topic)]),
        probe(.., deletion(Some(doomed), Default::default()))
            .needs([on_topic(Describe, doomed), on_cluster(Delete)])
            .needs([on_topic(Delete, doomed), on_cluster(Delete)]),
        probe(6.., deletion(None, doomed_by_id)).needs([on_topic(Delete, DELETABLE_BY_ID), on_cluster(Delete)]),
    ]
}
