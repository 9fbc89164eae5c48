//! Probes for the group and transaction requests.

use super::{Probe, probe};
use crate::protocol::wire::group::consumer_group_describe::ConsumerGroupDescribeRequest;
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::describe_groups::DescribeGroupsRequest;
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use crate::protocol::wire::group::leave_group::{LeaveGroupRequest, MemberIdentity};
use crate::protocol::wire::group::list_groups::ListGroupsRequest;
use crate::protocol::wire::group::offset_delete::{OffsetDeleteRequest, OffsetDeleteRequestTopic};
use crate::protocol::wire::group::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use crate::protocol::wire::group::streams_group_describe::StreamsGroupDescribeRequest;
use crate::protocol::wire::group::sync_group::SyncGroupRequest;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::transaction::add_offsets_to_txn::AddOffsetsToTxnRequest;
use crate::protocol::wire::transaction::describe_transactions::DescribeTransactionsRequest;
use crate::protocol::wire::transaction::end_txn::EndTxnRequest;
use crate::protocol::wire::transaction::list_transactions::ListTransactionsRequest;
use crate::protocol::wire::transaction::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerTopic, WriteTxnMarkersRequest,
};
use crate::security::Operation::*;
use crate::testing::scenarios::authorization::resources::{
    TestResources, TxnIdentity, commit, consumer_join_request, find_coordinator_request, init_producer_id_request,
    streams_join_request,
};
use crate::testing::scenarios::authorization::test_broker::{on_cluster, on_group, on_topic, on_transaction};

pub fn members(TestResources { topic, group, consumers, .. }: TestResources) -> Vec<Probe> {
    let join = JoinGroupRequest {
        group_id: "joined".into(),
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 10_000,
        protocol_type: "other".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "any".into(), ..Default::default() }],
        ..Default::default()
    };
    let (protocol_type, protocol_name) = (Some("other".into()), Some("any".into()));
    let sync = SyncGroupRequest { group_id: group.into(), protocol_type, protocol_name, ..Default::default() };
    let members = vec![MemberIdentity { member_id: "member".into(), ..Default::default() }];
    let described =
        ConsumerGroupDescribeRequest { group_ids: vec![consumers.into()], include_authorized_operations: true };
    vec![
        probe(.., find_coordinator_request(0, group)).needs([on_group(Describe, group)]),
        probe(.., join).needs([on_group(Read, "joined")]),
        probe(.., sync).needs([on_group(Read, group)]),
        probe(.., HeartbeatRequest { group_id: group.into(), ..Default::default() }).needs([on_group(Read, group)]),
        probe(.., LeaveGroupRequest { group_id: group.into(), member_id: "member".into(), members })
            .needs([on_group(Read, group)]),
        probe(.., described).needs([on_group(Describe, consumers)]).needs([on_topic(Describe, topic)]),
        probe(.., consumer_join_request("subscribed", &[topic]))
            .needs([on_group(Read, "subscribed")])
            .needs([on_topic(Describe, topic)]),
    ]
}

pub fn streams(TestResources { topic, streams, .. }: TestResources) -> Vec<Probe> {
    let described = StreamsGroupDescribeRequest { group_ids: vec![streams.into()], ..Default::default() };
    vec![
        probe(.., described).needs([on_group(Describe, streams)]).needs([on_topic(Describe, topic)]),
        probe(.., streams_join_request("streaming", topic, &[]))
            .needs([on_group(Read, "streaming")])
            .needs([on_topic(Describe, topic)]),
    ]
}

pub fn groups(TestResources { topic, topic_id, group, .. }: TestResources) -> Vec<Probe> {
    let fetch = |topic: Option<&str>| OffsetFetchRequest {
        group_id: group.into(),
        topics: topic.map(|name| vec![OffsetFetchRequestTopic { name: name.into(), partition_indexes: vec![0] }]),
        groups: vec![OffsetFetchRequestGroup {
            group_id: group.into(),
            topics: topic
                .map(|name| vec![OffsetFetchRequestTopics { name: name.into(), topic_id, partition_indexes: vec![0] }]),
            ..Default::default()
        }],
        require_stable: false,
    };
    let mut commit = commit(group, &[topic], 5);
    commit.topics[0].topic_id = topic_id;
    let topics = vec![OffsetDeleteRequestTopic { name: topic.into(), partitions: vec![Default::default()] }];
    vec![
        probe(.., ListGroupsRequest::default()).shows(group, [on_group(Describe, group), on_cluster(Describe)]),
        probe(.., DescribeGroupsRequest { groups: vec![group.into()], include_authorized_operations: true })
            .needs([on_group(Describe, group)]),
        probe(.., fetch(Some(topic))).needs([on_group(Describe, group)]).needs([on_topic(Describe, topic)]),
        probe(2..=7, fetch(Some(topic))).needs([on_group(Describe, group)]).needs([on_topic(Describe, topic)]),
        probe(2..=9, fetch(None)).needs([on_group(Describe, group)]).shows(topic, [on_topic(Describe, topic)]),
        probe(.., commit).needs([on_group(Read, group)]).needs([on_topic(Read, topic)]),
        probe(.., OffsetDeleteRequest { group_id: group.into(), topics })
            .needs([on_group(Delete, group)])
            .needs([on_topic(Read, topic)]),
        probe(.., DeleteGroupsRequest { groups_names: vec![group.into()] }).needs([on_group(Delete, group)]),
    ]
}

pub fn transactions(TestResources { topic, topic_id, group, txn, .. }: TestResources) -> Vec<Probe> {
    let TxnIdentity { id, producer_id, producer_epoch } = txn;
    let (write, describe) = (|| [on_transaction(Write, id)], || [on_transaction(Describe, id)]);
    let offsets =
        AddOffsetsToTxnRequest { transactional_id: id.into(), producer_id, producer_epoch, group_id: group.into() };
    let topics = vec![WritableTxnMarkerTopic { name: topic.into(), partition_indexes: vec![0] }];
    let marker = WritableTxnMarker { producer_id, producer_epoch, topics, ..Default::default() };
    let mut commit = txn.offset_commit_request(group, topic);
    commit.topics[0].topic_id = topic_id;
    let end = EndTxnRequest { transactional_id: id.into(), producer_id, producer_epoch, committed: false };
    vec![
        probe(1.., find_coordinator_request(1, id)).needs(describe()),
        probe(.., ListTransactionsRequest::default()).shows(id, describe()),
        probe(.., DescribeTransactionsRequest { transactional_ids: vec![id.into()] })
            .needs(describe())
            .shows(topic, [on_topic(Describe, topic)]),
        probe(..=3, txn.add_partitions_request(&[topic])).needs(write()).needs([on_topic(Write, topic)]),
        probe(4.., txn.add_partitions_request(&[topic])).needs([on_cluster(ClusterAction)]),
        probe(.., offsets).needs(write()).needs([on_group(Read, group)]),
        probe(.., commit).needs(write()).needs([on_group(Read, group)]).needs([on_topic(Read, topic)]),
        probe(.., end).needs(write()),
        probe(.., WriteTxnMarkersRequest { markers: vec![marker] })
            .needs([on_cluster(ClusterAction), on_cluster(Alter)]),
        probe(.., init_producer_id_request(id)).needs(write()),
        probe(.., InitProducerIdRequest::default()).needs([on_cluster(IdempotentWrite), on_topic(Write, "*")]),
    ]
}
