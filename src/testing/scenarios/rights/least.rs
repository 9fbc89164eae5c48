//! The least rights that Kafka documents for each kind of client, and requests that are allowed in part.

use super::scene::{Transactor, commit, finding, joining};
use super::site::{denied, on_cluster, on_group, on_topic, on_transaction};
use super::{Site, story};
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

async fn idempotent_producer(site: &mut Site) {
    site.create("app.events").await;
    site.await_coordinators().await;
    site.set(&[on_topic(Write, "app.*")]).await;
    assert_eq!(site.alice.describe("app.events").await.error_code, code::NONE);
    let producer = site.alice.producer_id().await;
    assert_eq!(site.alice.produce("app.events", numbered(producer, 0, &["x"])).await, Ok(0));
    site.set(&[on_topic(Write, "app.*"), denied(on_topic(Write, "ap*"))]).await;
    let response = site.alice.call(4, &InitProducerIdRequest::default()).await;
    assert_eq!(response.error_code, code::CLUSTER_AUTHORIZATION_FAILED);
}

/// Reads the topic from the group's offset on, and commits as the member.
async fn consume(site: &mut Site, topic: &str, group: &str, member_id: String, epoch: i32) {
    let offsets = OffsetFetchRequest { group_id: group.into(), ..Default::default() };
    assert_eq!(site.alice.call(7, &offsets).await.error_code, code::NONE);
    assert_eq!(site.alice.describe(topic).await.error_code, code::NONE);
    assert_eq!(site.alice.list_offset(topic, -2).await.offset, 0);
    assert_eq!(site.alice.texts(topic).await, ["x"]);
    let request = OffsetCommitRequest { member_id, generation_id_or_member_epoch: epoch, ..commit(group, &[topic], 1) };
    assert_eq!(site.alice.call(9, &request).await.topics[0].partitions[0].error_code, code::NONE);
    assert_eq!(site.alice.call(7, &offsets).await.topics[0].partitions[0].committed_offset, 1);
}

/// Alice's is the first request for a coordinator, so the broker creates its topic although she could not.
async fn prepare_to_consume(site: &mut Site, topic: &str, group: &str) {
    site.create(topic).await;
    assert_eq!(site.admin.produce(topic, batch(&["x"])).await, Ok(0));
    site.set(&[on_topic(Read, topic), on_group(Read, group)]).await;
    assert_eq!(site.alice.call(3, &finding(0, group)).await.error_code, code::NONE);
    site.await_coordinators().await;
}

async fn classic_consumer(site: &mut Site) {
    let (topic, group) = ("classic-topic", "classic-group");
    prepare_to_consume(site, topic, group).await;
    let join = JoinGroupRequest {
        group_id: group.into(),
        session_timeout_ms: 10_000,
        rebalance_timeout_ms: 10_000,
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), ..Default::default() }],
        ..Default::default()
    };
    let joined = site.alice.call(3, &join).await;
    let (group_id, generation_id, member_id) = (join.group_id, joined.generation_id, joined.member_id);
    let sync = SyncGroupRequest { group_id, generation_id, member_id, ..Default::default() };
    assert_eq!(site.alice.call(3, &sync).await.error_code, code::NONE);
    consume(site, topic, group, sync.member_id.clone(), generation_id).await;
    let SyncGroupRequest { group_id, member_id, .. } = sync;
    let beat = HeartbeatRequest { group_id, generation_id, member_id, group_instance_id: None };
    assert_eq!(site.alice.call(3, &beat).await.error_code, code::NONE);
    let leave = LeaveGroupRequest { group_id: beat.group_id, member_id: beat.member_id, members: Vec::new() };
    assert_eq!(site.alice.call(2, &leave).await.error_code, code::NONE);
}

async fn consumer(site: &mut Site) {
    let (topic, group) = ("consumer-topic", "consumer-group");
    prepare_to_consume(site, topic, group).await;
    let (id, mut beat) = (site.alice.describe(topic).await.topic_id, joining(group, &[topic]));
    assert_eq!(site.assignment(&mut beat, id).await, [id]);
    consume(site, topic, group, beat.member_id, beat.member_epoch).await;
}

async fn regular_expression(site: &mut Site) {
    site.await_coordinators().await;
    site.create("logs-open").await;
    site.create("logs-closed").await;
    site.set(&[on_topic(Read, "logs-open"), on_group(Read, "matching")]).await;
    let subscribed_topic_regex = Some("logs-.*".into());
    let mut beat = ConsumerGroupHeartbeatRequest { subscribed_topic_regex, ..joining("matching", &[]) };
    let open = site.admin.describe("logs-open").await.topic_id;
    assert_eq!(site.assignment(&mut beat, open).await, [open]);
}

async fn transactional_producer(site: &mut Site) {
    let (input, output, group, id) = ("input", "output", "copying", "copier");
    site.create(input).await;
    site.create(output).await;
    site.set(&[on_topic(Read, input), on_group(Read, group), on_topic(Write, output), on_transaction(Write, id)]).await;
    assert_eq!(site.alice.call(3, &finding(1, id)).await.error_code, code::NONE);
    site.await_coordinators().await;
    let transactor = Transactor::start(&mut site.alice, id).await;
    let produced = site.alice.call(12, &transactor.producing(output)).await;
    assert_eq!(produced.responses[0].partition_responses[0].error_code, code::NONE);
    let staged = site.alice.call(5, &transactor.committing(group, input)).await;
    assert_eq!(staged.topics[0].partitions[0].error_code, code::NONE);
    let Transactor { producer_id, producer_epoch, .. } = transactor;
    let end = EndTxnRequest { transactional_id: id.into(), producer_id, producer_epoch, committed: true };
    assert_eq!(site.alice.call(5, &end).await.error_code, code::NONE);
    // The markers are the broker's own writes.
    let offsets = OffsetFetchRequest { group_id: group.into(), ..Default::default() };
    let mut patience = site.patience();
    while site.admin.fetch(output, 0).await.last_stable_offset != 2
        || site.alice.call(7, &offsets).await.topics.first().map(|it| it.partitions[0].committed_offset) != Some(7)
    {
        patience.wait().await;
    }
}

async fn allowed_in_part(site: &mut Site) {
    let names = ["theirs-1", "mine", "theirs-2"];
    for name in names {
        site.create(name).await;
    }
    site.await_coordinators().await;
    site.set(&[on_topic(Read, "mine"), on_topic(Write, "mine"), on_group(Read, "part"), on_transaction(Write, "part")])
        .await;
    let expected = |mine| [("mine".to_owned(), mine), ("theirs-1".to_owned(), DENIED), ("theirs-2".to_owned(), DENIED)];
    fn sorted(codes: impl Iterator<Item = (String, i16)>) -> Vec<(String, i16)> {
        codes.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    let mut produce = produce_request("", 0, batch(&["x"]));
    produce.topic_data = names.map(|name| produce_request(name, 0, batch(&["x"])).topic_data.remove(0)).into();
    let topics = site.alice.call(PRODUCE, &produce).await.responses.into_iter();
    assert_eq!(sorted(topics.map(|it| (it.name, it.partition_responses[0].error_code))), expected(code::NONE));
    assert_eq!([site.admin.texts("mine").await.len(), site.admin.texts("theirs-2").await.len()], [1, 0]);

    let mut fetch = fetch_request("", &[]);
    fetch.topics = names.map(|name| fetch_request(name, &[(0, 0)]).topics.remove(0)).into();
    let topics = site.alice.call(12, &fetch).await.responses.into_iter();
    assert_eq!(sorted(topics.map(|it| (it.topic, it.partitions[0].error_code))), expected(code::NONE));

    let topics = site.alice.call(8, &commit("part", &names, 1)).await.topics.into_iter();
    assert_eq!(sorted(topics.map(|it| (it.name, it.partitions[0].error_code))), expected(code::NONE));
    let offsets = site.admin.call(7, &OffsetFetchRequest { group_id: "part".into(), ..Default::default() }).await;
    assert_eq!(Vec::from_iter(offsets.topics.iter().map(|topic| &topic.name)), ["mine"]);

    let adding = Transactor::start(&mut site.alice, "part").await.adding(&names);
    let topics = site.alice.call(3, &adding).await.results_by_topic_v3_and_below.into_iter();
    let codes = sorted(topics.map(|it| (it.name, it.results_by_partition[0].partition_error_code)));
    assert_eq!(codes, expected(code::OPERATION_NOT_ATTEMPTED));
}

async fn what_describing_reveals(site: &mut Site) {
    site.create("seen").await;
    site.create("unseen").await;
    site.await_coordinators().await;
    let rights = [on_topic(Write, "seen*"), on_group(Read, "seen"), on_group(AlterConfigs, "seen"), on_cluster(Alter)];
    site.set(&rights).await;
    let bits = |operations: &[crate::security::Operation]| operations.iter().map(|&it| 1 << it as i32).sum::<i32>();
    let request = MetadataRequest {
        include_cluster_authorized_operations: true,
        include_topic_authorized_operations: true,
        ..metadata_request("seen", false)
    };
    let response = site.alice.call(10, &request).await;
    assert_eq!(response.topics[0].topic_authorized_operations, bits(&[Write, Describe]));
    assert_eq!(response.cluster_authorized_operations, bits(&[Alter, Describe]));
    let request = DescribeGroupsRequest { groups: vec!["seen".into()], include_authorized_operations: true };
    let operations = site.alice.call(5, &request).await.groups[0].authorized_operations;
    assert_eq!(operations, bits(&[Read, Describe, AlterConfigs, DescribeConfigs]));

    let (seen, unseen) = (site.admin.describe("seen").await.topic_id, site.admin.describe("unseen").await.topic_id);
    for (name, topic_id, expected) in [
        (Some("seen"), Default::default(), (Some("seen"), DENIED)),
        (Some("seen-never"), Default::default(), (Some("seen-never"), code::UNKNOWN_TOPIC_OR_PARTITION)),
        (None, seen, (Some("seen"), DENIED)),
        (None, unseen, (None, DENIED)),
    ] {
        let topics = vec![DeleteTopicState { name: name.map(Into::into), topic_id }];
        let response =
            site.alice.call(6, &DeleteTopicsRequest { topics, timeout_ms: 10_000, ..Default::default() }).await;
        assert_eq!((response.responses[0].name.as_deref(), response.responses[0].error_code), expected);
    }
}

macro_rules! stories {
    ($($test:ident: $story:ident,)*) => {
        $(#[test]
        fn $test() {
            story(&[], async |_, site| $story(site).await);
        })*

        pub async fn tell_all(site: &mut Site) {
            $($story(site).await;)*
        }
    };
}

stories! {
    writing_to_a_prefix_is_enough_for_an_idempotent_producer: idempotent_producer,
    reading_a_topic_and_a_group_is_enough_for_a_classic_consumer: classic_consumer,
    reading_a_topic_and_a_group_is_enough_for_a_consumer: consumer,
    a_regular_expression_matches_only_what_may_be_described: regular_expression,
    writing_to_an_id_and_its_topics_is_enough_for_a_transaction: transactional_producer,
    a_request_is_served_for_the_topics_that_are_allowed: allowed_in_part,
    the_right_to_describe_reveals_names_and_operations: what_describing_reveals,
}
