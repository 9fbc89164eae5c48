//! Tests the minimum permissions that Kafka documents for each kind of client, and partly authorized requests.

use super::resources::{TxnIdentity, commit, consumer_join_request, find_coordinator_request, streams_join_request};
use super::test_broker::{denied, on_cluster, on_group, on_topic, on_transaction};
use super::{TestBroker, scenario};
use crate::protocol::wire::delete_topics::{DeleteTopicState, DeleteTopicsRequest};
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::describe_groups::DescribeGroupsRequest;
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use crate::protocol::wire::group::leave_group::LeaveGroupRequest;
use crate::protocol::wire::group::offset_commit::OffsetCommitRequest;
use crate::protocol::wire::group::offset_fetch::OffsetFetchRequest;
use crate::protocol::wire::group::sync_group::SyncGroupRequest;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::transaction::end_txn::EndTxnRequest;
use crate::security::Operation::*;
use crate::testing::scenarios::client::{PRODUCE, fetch_request, metadata_request, produce_request};
use crate::testing::scenarios::{batch, code, numbered};

const DENIED: i16 = code::TOPIC_AUTHORIZATION_FAILED;

async fn idempotent_producer(broker: &mut TestBroker) {
    broker.create("app.events").await;
    broker.await_coordinators().await;
    broker.set(&[on_topic(Write, "app.*")]).await;
    assert_eq!(broker.alice.describe("app.events").await.error_code, code::NONE);
    let producer = broker.alice.producer_id().await;
    assert_eq!(broker.alice.produce("app.events", numbered(producer, 0, &["x"])).await, Ok(0));
    broker.set(&[on_topic(Write, "app.*"), denied(on_topic(Write, "ap*"))]).await;
    let response = broker.alice.call(4, &InitProducerIdRequest::default()).await;
    assert_eq!(response.error_code, code::CLUSTER_AUTHORIZATION_FAILED);
}

/// Reads the topic from the group's offset, and commits as the member.
async fn consume(broker: &mut TestBroker, topic: &str, group: &str, member_id: String, epoch: i32) {
    let offsets = OffsetFetchRequest { group_id: group.into(), ..Default::default() };
    assert_eq!(broker.alice.call(7, &offsets).await.error_code, code::NONE);
    assert_eq!(broker.alice.describe(topic).await.error_code, code::NONE);
    assert_eq!(broker.alice.list_offset(topic, -2).await.offset, 0);
    assert_eq!(broker.alice.texts(topic).await, ["x"]);
    let request = OffsetCommitRequest { member_id, generation_id_or_member_epoch: epoch, ..commit(group, &[topic], 1) };
    assert_eq!(broker.alice.call(9, &request).await.topics[0].partitions[0].error_code, code::NONE);
    assert_eq!(broker.alice.call(7, &offsets).await.topics[0].partitions[0].committed_offset, 1);
}

/// Alice sends the first FindCoordinator, so the broker creates the offsets topic although she has no permission to.
async fn prepare_to_consume(broker: &mut TestBroker, topic: &str, group: &str) {
    broker.create(topic).await;
    assert_eq!(broker.admin.produce(topic, batch(&["x"])).await, Ok(0));
    broker.set(&[on_topic(Read, topic), on_group(Read, group)]).await;
    assert_eq!(broker.alice.call(3, &find_coordinator_request(0, group)).await.error_code, code::NONE);
    broker.await_coordinators().await;
}

async fn classic_consumer(broker: &mut TestBroker) {
    let (topic, group) = ("classic-topic", "classic-group");
    prepare_to_consume(broker, topic, group).await;
    let join = JoinGroupRequest {
        group_id: group.into(),
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 10_000,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), ..Default::default() }],
        ..Default::default()
    };
    let joined = broker.alice.call(3, &join).await;
    let (group_id, generation_id, member_id) = (join.group_id, joined.generation_id, joined.member_id);
    let sync = SyncGroupRequest { group_id, generation_id, member_id, ..Default::default() };
    assert_eq!(broker.alice.call(3, &sync).await.error_code, code::NONE);
    consume(broker, topic, group, sync.member_id.clone(), generation_id).await;
    let SyncGroupRequest { group_id, member_id, .. } = sync;
    let heartbeat = HeartbeatRequest { group_id, generation_id, member_id, group_instance_id: None };
    assert_eq!(broker.alice.call(3, &heartbeat).await.error_code, code::NONE);
    let leave = LeaveGroupRequest { group_id: heartbeat.group_id, member_id: heartbeat.member_id, members: Vec::new() };
    assert_eq!(broker.alice.call(2, &leave).await.error_code, code::NONE);
}

async fn consumer(broker: &mut TestBroker) {
    let (topic, group) = ("consumer-topic", "consumer-group");
    prepare_to_consume(broker, topic, group).await;
    let (id, mut heartbeat) = (broker.alice.describe(topic).await.topic_id, consumer_join_request(group, &[topic]));
    assert_eq!(broker.assignment(&mut heartbeat, id).await, [id]);
    consume(broker, topic, group, heartbeat.member_id, heartbeat.member_epoch).await;
}

async fn regular_expression(broker: &mut TestBroker) {
    broker.await_coordinators().await;
    broker.create("logs-open").await;
    broker.create("logs-closed").await;
    broker.set(&[on_topic(Read, "logs-open"), on_group(Read, "matching")]).await;
    let subscribed_topic_regex = Some("logs-.*".into());
    let mut heartbeat =
        ConsumerGroupHeartbeatRequest { subscribed_topic_regex, ..consumer_join_request("matching", &[]) };
    let open = broker.admin.describe("logs-open").await.topic_id;
    assert_eq!(broker.assignment(&mut heartbeat, open).await, [open]);
}

async fn transactional_producer(broker: &mut TestBroker) {
    let (input, output, group, id) = ("input", "output", "copying", "copier");
    broker.create(input).await;
    broker.create(output).await;
    broker
        .set(&[on_topic(Read, input), on_group(Read, group), on_topic(Write, output), on_transaction(Write, id)])
        .await;
    assert_eq!(broker.alice.call(3, &find_coordinator_request(1, id)).await.error_code, code::NONE);
    broker.await_coordinators().await;
    let transactor = TxnIdentity::start(&mut broker.alice, id).await;
    let produced = broker.alice.call(12, &transactor.produce_request(output)).await;
    assert_eq!(produced.responses[0].partition_responses[0].error_code, code::NONE);
    let staged = broker.alice.call(5, &transactor.offset_commit_request(group, input)).await;
    assert_eq!(staged.topics[0].partitions[0].error_code, code::NONE);
    let TxnIdentity { producer_id, producer_epoch, .. } = transactor;
    let end = EndTxnRequest { transactional_id: id.into(), producer_id, producer_epoch, committed: true };
    assert_eq!(broker.alice.call(5, &end).await.error_code, code::NONE);
    // The broker writes the markers itself, so they need no permission.
    let offsets = OffsetFetchRequest { group_id: group.into(), ..Default::default() };
    let mut poller = broker.poller();
    while broker.admin.fetch(output, 0).await.last_stable_offset != 2
        || broker.alice.call(7, &offsets).await.topics.first().map(|it| it.partitions[0].committed_offset) != Some(7)
    {
        poller.wait().await;
    }
}

async fn allowed_in_part(broker: &mut TestBroker) {
    let names = ["theirs-1", "mine", "theirs-2"];
    for name in names {
        broker.create(name).await;
    }
    broker.await_coordinators().await;
    broker
        .set(&[on_topic(Read, "mine"), on_topic(Write, "mine"), on_group(Read, "part"), on_transaction(Write, "part")])
        .await;
    let expected = |mine| [("mine".to_owned(), mine), ("theirs-1".to_owned(), DENIED), ("theirs-2".to_owned(), DENIED)];
    fn sorted(codes: impl Iterator<Item = (String, i16)>) -> Vec<(String, i16)> {
        codes.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    let mut produce = produce_request("", 0, batch(&["x"]));
    produce.topic_data = names.map(|name| produce_request(name, 0, batch(&["x"])).topic_data.remove(0)).into();
    let topics = broker.alice.call(PRODUCE, &produce).await.responses.into_iter();
    assert_eq!(sorted(topics.map(|it| (it.name, it.partition_responses[0].error_code))), expected(code::NONE));
    assert_eq!([broker.admin.texts("mine").await.len(), broker.admin.texts("theirs-2").await.len()], [1, 0]);

    let mut fetch = fetch_request("", &[]);
    fetch.topics = names.map(|name| fetch_request(name, &[(0, 0)]).topics.remove(0)).into();
    let topics = broker.alice.call(12, &fetch).await.responses.into_iter();
    assert_eq!(sorted(topics.map(|it| (it.topic, it.partitions[0].error_code))), expected(code::NONE));

    let topics = broker.alice.call(8, &commit("part", &names, 1)).await.topics.into_iter();
    assert_eq!(sorted(topics.map(|it| (it.name, it.partitions[0].error_code))), expected(code::NONE));
    let offsets = broker.admin.call(7, &OffsetFetchRequest { group_id: "part".into(), ..Default::default() }).await;
    assert_eq!(Vec::from_iter(offsets.topics.iter().map(|topic| &topic.name)), ["mine"]);

    let adding = TxnIdentity::start(&mut broker.alice, "part").await.add_partitions_request(&names);
    let topics = broker.alice.call(3, &adding).await.results_by_topic_v3_and_below.into_iter();
    let codes = sorted(topics.map(|it| (it.name, it.results_by_partition[0].partition_error_code)));
    assert_eq!(codes, expected(code::OPERATION_NOT_ATTEMPTED));
}

async fn what_describing_reveals(broker: &mut TestBroker) {
    broker.create("seen").await;
    broker.create("unseen").await;
    broker.await_coordinators().await;
    let acls = [on_topic(Write, "seen*"), on_group(Read, "seen"), on_group(AlterConfigs, "seen"), on_cluster(Alter)];
    broker.set(&acls).await;
    let bits = |operations: &[crate::security::Operation]| operations.iter().map(|&it| 1 << it as i32).sum::<i32>();
    let request = MetadataRequest {
        include_cluster_authorized_operations: true,
        include_topic_authorized_operations: true,
        ..metadata_request("seen", false)
    };
    let response = broker.alice.call(10, &request).await;
    assert_eq!(response.topics[0].topic_authorized_operations, bits(&[Write, Describe]));
    assert_eq!(response.cluster_authorized_operations, bits(&[Alter, Describe]));
    let request = DescribeGroupsRequest { groups: vec!["seen".into()], include_authorized_operations: true };
    let operations = broker.alice.call(5, &request).await.groups[0].authorized_operations;
    assert_eq!(operations, bits(&[Read, Describe, AlterConfigs, DescribeConfigs]));

    let (seen, unseen) = (broker.admin.describe("seen").await.topic_id, broker.admin.describe("unseen").await.topic_id);
    for (name, topic_id, expected) in [
        (Some("seen"), Default::default(), (Some("seen"), DENIED)),
        (Some("seen-never"), Default::default(), (Some("seen-never"), code::UNKNOWN_TOPIC_OR_PARTITION)),
        (None, seen, (Some("seen"), DENIED)),
        (None, unseen, (None, DENIED)),
    ] {
        let topics = vec![DeleteTopicState { name: name.map(Into::into), topic_id }];
        let response =
            broker.alice.call(6, &DeleteTopicsRequest { topics, timeout_ms: 10_000, ..Default::default() }).await;
        assert_eq!((response.responses[0].name.as_deref(), response.responses[0].error_code), expected);
    }
}

macro_rules! scenarios {
    ($($test:ident: $steps:ident,)*) => {
        $(#[test]
        fn $test() {
            scenario(&[], async |_, test_broker| $steps(test_broker).await);
        })*

        pub async fn tell_all(test_broker: &mut TestBroker) {
            $($steps(test_broker).await;)*
        }
    };
}

scenarios! {
    writing_to_a_prefix_is_enough_for_an_idempotent_producer: idempotent_producer,
    reading_a_topic_and_a_group_is_enough_for_a_classic_consumer: classic_consumer,
    reading_a_topic_and_a_group_is_enough_for_a_consumer: consumer,
    a_regular_expression_matches_only_what_may_be_described: regular_expression,
    writing_to_an_id_and_its_topics_is_enough_for_a_transaction: transactional_producer,
    a_request_is_served_for_the_topics_that_are_allowed: allowed_in_part,
    describe_permission_reveals_names_and_operations: what_describing_reveals,
}

#[test]
fn a_streams_group_creates_its_internal_topics_only_if_the_member_may_create_them_all() {
    scenario(&[], async |_, broker| {
        prepare_to_consume(broker, "words", "app").await;
        let (join, describe) = (streams_join_request("app", "words", &["app-a", "app-b"]), on_topic(Describe, "app-*"));
        let rights =
            |created| [on_topic(Read, "words"), on_group(Read, "app"), describe.clone(), on_topic(Create, created)];
        broker.set(&rights("app-a")).await;
        let statuses = broker.alice.call(1, &join).await.status.unwrap();
        assert!(statuses.iter().any(|it| it.status_detail.ends_with("not authorized to create app-b")), "{statuses:?}");
        assert_eq!(broker.admin.describe("app-a").await.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        broker.set(&rights("app-*")).await;
        broker.alice.call(1, &join).await;
        let mut poller = broker.poller();
        while broker.admin.describe("app-b").await.error_code != code::NONE {
            poller.wait().await;
        }
    });
}
