//! Runs a node so that it leaves every kind of data on its disk, and kills it in the middle of a compaction.

use std::time::Duration;

use bytes::Bytes;

use super::{NODE, WRITING_TIME, cluster, password_of};
use crate::model::Timestamp;
use crate::protocol::record::{BatchBuilder, Codec};
use crate::protocol::wire::alter_partition_reassignments::{
    AlterPartitionReassignmentsRequest, ReassignablePartition, ReassignableTopic,
};
use crate::protocol::wire::create_partitions::{CreatePartitionsRequest, CreatePartitionsTopic};
use crate::protocol::wire::delete_records::{DeleteRecordsPartition, DeleteRecordsRequest, DeleteRecordsTopic};
use crate::protocol::wire::delete_topics::DeleteTopicsRequest;
use crate::protocol::wire::describe_acls::DescribeAclsRequest;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::consumer_protocol::{Assignment, Subscription, TopicPartition};
use crate::protocol::wire::group::delete_groups::DeleteGroupsRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol};
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupRequestAssignment};
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::scram_credentials::{
    AlterUserScramCredentialsRequest, ScramCredentialDeletion, ScramCredentialUpsertion,
};
use crate::protocol::wire::unregister_broker::UnregisterBrokerRequest;
use crate::security::Operation::{Describe, Read, Write};
use crate::security::sasl::Hash;
use crate::server::api::code;
use crate::testing::scenarios::SECOND;
use crate::testing::scenarios::authorization::resources::{
    TxnIdentity, commit, consumer_join_request, streams_join_request,
};
use crate::testing::scenarios::authorization::test_broker::{
    any_acl, create_acls_request, delete_acls_request, denied, on_group, on_topic,
};
use crate::testing::scenarios::client::{PRODUCE, TestConnection, batch, numbered, produce_request};
use crate::testing::scenarios::cluster::balancer::balancer_moves;
use crate::testing::scenarios::cluster::harness::{Cluster, Role};
use crate::testing::scenarios::compaction::{COMPACT, keyed};
use crate::testing::scenarios::quotas::{PRODUCER, set_quota};
use crate::testing::scenarios::server::Files;
use crate::testing::scenarios::settings::{CLUSTER, DELETE, SET, edit};
use crate::testing::scenarios::share::consumer::ShareConsumer;
use crate::testing::scenarios::share::requests::{ACCEPT, REJECT, RELEASE, alter_offsets_request, join_request};
use crate::testing::scenarios::txn_producer::TxnProducer;
use crate::testing::sim::World;

pub fn write_data_dir() -> Files {
    let world = World::new(1);
    let settings = [
        "sasl.scram.initial.users=SCRAM-SHA-512=[name=founder,password=founder-secret]",
        "cluster.id=fixture",
        // Otherwise the topic would grow to the second node, and stop with it.
        "transaction.state.log.replication.factor=1",
        "log.cleaner.backoff.ms=1000",
        "log.retention.check.interval.ms=1000",
        "group.initial.rebalance.delay.ms=0",
        "group.consumer.assignment.interval.ms=0",
    ];
    let (mut cluster, began) = (cluster(&world, &settings), world.host().now());
    let cluster = &mut cluster;
    world.run(async {
        // With this little memory, a page holds 16 aborted transactions, and an index has an entry per 4 KiB.
        cluster[NODE].config.core_memory_bytes = 512 << 10;
        cluster.start().await;
        cluster[NODE].stop().await;
        cluster[NODE].recover_quorum().await.unwrap();
        cluster.start().await;
        fill_topics(cluster).await;
        end_transactions(cluster).await;
        administer_before_the_snapshot(cluster).await;
        cluster[NODE].config.core_memory_bytes = 4 << 20;
        gain_and_lose_a_node(cluster).await;
        administer_after_the_snapshot(cluster).await;
        form_groups(cluster).await;
        use_a_share_group(cluster).await;
        leave_transactions_open(cluster).await;
        crash(cluster).await;
    });
    assert!(world.host().now() < began + WRITING_TIME);
    cluster[NODE].copy_files()
}

async fn produce(cluster: &Cluster, topic: &str, records: Bytes) {
    cluster.produce(topic, records).await.unwrap();
}

fn plain(time: i64, text: &str) -> Bytes {
    keyed(BatchBuilder::default(), Timestamp(time), text)
}

async fn restart(cluster: &mut Cluster) {
    cluster[NODE].stop().await;
    cluster[NODE].start().await;
}

async fn fill_topics(cluster: &Cluster) {
    cluster.create("codecs", 1, &[("internal.segment.bytes", "300")]).await;
    for (time, codec) in (1..).zip([Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd]) {
        let text = format!("codec={codec:?} tombstone");
        produce(cluster, "codecs", keyed(BatchBuilder::new(codec), Timestamp(1000 * time), &text)).await;
    }

    cluster.create("orders", 1, &[("internal.segment.bytes", "12000")]).await;
    let producer = cluster[NODE].connect(0).await.producer_id().await;
    for (sequence, len) in (0..).zip([10, 4100, 4100, 40_000, 5]) {
        produce(cluster, "orders", numbered(producer, sequence, &["o".repeat(len)])).await;
    }
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: 1 }];
    let topics = vec![DeleteRecordsTopic { name: "orders".into(), partitions }];
    cluster.leader_link("orders", 0).await.call(2, &DeleteRecordsRequest { topics, timeout_ms: 10_000 }).await;

    cluster.create("stamped", 1, &[("message.timestamp.type", "LogAppendTime"), ("compression.type", "zstd")]).await;
    produce(cluster, "stamped", plain(5, "time=ours")).await;

    cluster.create("compacted", 1, &COMPACT).await;
    for text in ["a=1 b=1 c=1", "a=2", "a=3 b", "d=1"] {
        produce(cluster, "compacted", plain(1000, text)).await;
    }
    cluster.pause(10 * SECOND).await;
}

async fn write_in(cluster: &Cluster, writer: &TxnProducer, sequence: i32) {
    writer.add("payments", &[0]).await;
    let write = async || writer.write(&mut cluster.leader_link("payments", 0).await, "payments", 0, sequence).await;
    cluster.eventually("a transaction to begin", write).await;
}

async fn end_transactions(cluster: &Cluster) {
    cluster.create("payments", 1, &[]).await;
    let mut first = TxnProducer::init(&cluster[NODE], "committed-by-the-first-protocol", false).await;
    write_in(cluster, &first, 0).await;
    first.end(true).await;
    // A page needs the partition's directory, which is created when the journal is drained.
    cluster.pause(12 * SECOND).await;
    let mut second = TxnProducer::init(&cluster[NODE], "aborted-by-the-second-protocol", true).await;
    for _ in 0..19 {
        write_in(cluster, &second, 0).await;
        second.end(false).await;
    }
    TxnProducer::init(&cluster[NODE], "unused", true).await;
    cluster.pause(6 * SECOND).await;
}

async fn delete_a_topic(cluster: &Cluster, name: &str) {
    produce(cluster, name, batch(&[[7; 40_000]])).await;
    let request = DeleteTopicsRequest { topic_names: vec![name.into()], timeout_ms: 10_000, ..Default::default() };
    cluster[NODE].connect(0).await.call(5, &request).await;
}

async fn change_users(link: &mut TestConnection, added: &[&str], removed: &[&str]) {
    let upsertion = |&name: &&str| {
        let salted = Hash::Sha256.salted_password(&password_of(name), b"salt", 4100);
        let (salt, salted_password) = ("salt".into(), Bytes::copy_from_slice(salted.bytes()));
        ScramCredentialUpsertion { name: name.into(), mechanism: 1, iterations: 4100, salt, salted_password }
    };
    let deletions = removed.iter().map(|&name| ScramCredentialDeletion { name: name.into(), mechanism: 1 }).collect();
    link.call(0, &AlterUserScramCredentialsRequest { deletions, upsertions: added.iter().map(upsertion).collect() })
        .await;
}

async fn administer_before_the_snapshot(cluster: &Cluster) {
    let link = &mut cluster[NODE].connect(0).await;
    link.call(3, &create_acls_request(&[on_topic(Read, "orders"), on_topic(Describe, "revoked")])).await;
    change_users(link, &["alice", "mallory"], &[]).await;
    set_quota(&cluster[NODE], "user=alice", PRODUCER, Some(1_000_000.0)).await;
    edit(link, (4, ""), "message.max.bytes", SET, "2000000").await;
    cluster.create("deleted-early", 1, &[]).await;
    delete_a_topic(cluster, "deleted-early").await;
    // With this many partitions, a restart changes their leaders with one bulk record.
    cluster.create("deleted-late", 16, &[]).await;
}

/// Adding a node forces a metadata snapshot. While that node is down, a batch stays uncommitted across a shutdown.
async fn gain_and_lose_a_node(cluster: &mut Cluster) {
    let other = cluster.add(Role::Broker, &["listeners=PLAINTEXT://node2:9092,SASL_PLAINTEXT://node2:9094"]);
    cluster.start().await;
    let_the_balancer_copy(cluster).await;
    cluster.place("replicated", &[&[NODE.0, other.0]], &[]).await;
    produce(cluster, "replicated", plain(1000, "on=both")).await;
    cluster[other].stop().await;
    restart(cluster).await;
    let request = ProduceRequest { acks: 1, ..produce_request("replicated", 0, plain(2000, "on=one")) };
    cluster.leader_link("replicated", 0).await.call(PRODUCE, &request).await;
    produce(cluster, "codecs", plain(6000, "epoch=later")).await;
    cluster[NODE].stop().await;
    let stray = ("/data/unknown-0/00000000000000000000.log".into(), batch(&["stray"]).into());
    cluster[NODE].install(&Files::from([stray])).await;
    cluster[NODE].start().await;

    let link = &mut cluster[NODE].connect(0).await;
    let partitions = vec![ReassignablePartition { partition_index: 0, replicas: Some(vec![NODE.0]) }];
    let topics = vec![ReassignableTopic { name: "replicated".into(), partitions }];
    link.call(0, &AlterPartitionReassignmentsRequest { topics, ..Default::default() }).await;
    link.call(0, &UnregisterBrokerRequest { broker_id: other.0 }).await;
}

async fn let_the_balancer_copy(cluster: &Cluster) {
    cluster.place("balanced", &[&[NODE.0], &[NODE.0]], &[]).await;
    let link = &mut cluster[NODE].connect(0).await;
    let settings =
        [("balancer.nodes.enable", "true"), ("balancer.interval.ms", "100"), ("balancer.min.load.bytes", "0")];
    for (key, value) in settings {
        edit(link, CLUSTER, key, SET, value).await;
    }
    let (copies, mut index) = (balancer_moves()[2], 0);
    while balancer_moves()[2] == copies {
        cluster.produce_to("balanced", index, batch(&["a"])).await.unwrap();
        index = 1 - index;
    }
    for (key, _) in settings {
        edit(link, CLUSTER, key, DELETE, "").await;
    }
    link.call(5, &DeleteTopicsRequest { topic_names: vec!["balanced".into()], ..Default::default() }).await;
}

async fn administer_after_the_snapshot(cluster: &Cluster) {
    let link = &mut cluster[NODE].connect(0).await;
    link.call(3, &create_acls_request(&[denied(on_topic(Write, "pay*")), on_group(Read, "*")])).await;
    link.call(
        3,
        &delete_acls_request(&[DescribeAclsRequest { resource_name_filter: Some("revoked".into()), ..any_acl() }]),
    )
    .await;
    change_users(link, &["bob"], &["mallory"]).await;
    set_quota(&cluster[NODE], "user=bob client-id", "consumer_byte_rate", Some(2_000_000.0)).await;
    edit(link, (4, "1"), "log.segment.delete.delay.ms", SET, "300000").await;
    edit(link, (32, "configured"), "consumer.session.timeout.ms", SET, "50000").await;
    edit(link, (2, "orders"), "flush.messages", SET, "1").await;
    let topics = vec![CreatePartitionsTopic { name: "orders".into(), count: 3, assignments: None }];
    link.call(3, &CreatePartitionsRequest { topics, timeout_ms: 10_000, validate_only: false }).await;
    delete_a_topic(cluster, "deleted-late").await;
}

async fn form_groups(cluster: &Cluster) {
    let link = &mut super::reading::coordinator(cluster, 0).await;
    let metadata = Subscription { topics: vec!["orders".into()], ..Default::default() }.to_versioned(3).into();
    let join = JoinGroupRequest {
        group_id: "classic".into(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: 30_000,
        group_instance_id: Some("static".into()),
        protocol_type: "consumer".into(),
        protocols: vec![JoinGroupRequestProtocol { name: "range".into(), metadata }],
        ..Default::default()
    };
    let (group_id, member_id) = (join.group_id.clone(), link.call(9, &join).await.member_id);
    let assigned_partitions = vec![TopicPartition { topic: "orders".into(), partitions: vec![0, 1, 2] }];
    let assignment = Assignment { assigned_partitions, user_data: None }.to_versioned(3).into();
    let assignments = vec![SyncGroupRequestAssignment { member_id: member_id.clone(), assignment }];
    let sync = SyncGroupRequest { group_id, generation_id: 1, member_id, assignments, ..Default::default() };
    assert_eq!(link.call(3, &sync).await.error_code, code::NONE);

    let (subscribed_topic_regex, rack_id) = (Some("co.*".into()), Some("rack".into()));
    let mut heartbeat = ConsumerGroupHeartbeatRequest {
        subscribed_topic_regex,
        rack_id,
        ..consumer_join_request("consumers", &["orders"])
    };
    for _ in 0..3 {
        let reply = link.call(1, &heartbeat).await;
        heartbeat.member_epoch = reply.member_epoch;
        heartbeat.topic_partitions = reply.assignment.map(|it| it.topic_partitions).or(heartbeat.topic_partitions);
        cluster.pause(SECOND).await;
    }

    // The second request comes after the initial delay, and gets tasks.
    for _ in 0..2 {
        assert_eq!(link.call(1, &streams_join_request("streams", "orders", &[])).await.error_code, code::NONE);
        cluster.pause(4 * SECOND).await;
    }

    let mut offsets = commit("billing", &["orders", "codecs"], 2);
    let first = &mut offsets.topics[0].partitions[0];
    (first.committed_leader_epoch, first.committed_metadata) = (0, Some("a note".into()));
    link.call(8, &offsets).await;
    link.call(8, &commit("deleted", &["orders"], 1)).await;
    link.call(2, &DeleteGroupsRequest { groups_names: vec!["deleted".into()] }).await;
}

/// Leaves a record in every state. The dead letter waits, because its topic does not exist.
async fn use_a_share_group(cluster: &Cluster) {
    let link = &mut super::reading::coordinator(cluster, 0).await;
    edit(link, (32, "queue"), "errors.deadletterqueue.topic.name", SET, "dlq.queue").await;
    link.call(0, &alter_offsets_request("queue", "codecs", &[0], 1)).await;
    link.call(1, &join_request("queue", "worker", &["codecs"])).await;
    let topic_id = link.describe("codecs").await.topic_id;
    let mut worker =
        ShareConsumer::new(cluster.leader_link("codecs", 0).await, "queue", "worker", topic_id).limit_to(3);
    assert_eq!(worker.fetch().await, [(1, 3, 1)]);
    assert_eq!(worker.close(&[(1, 1, RELEASE), (2, 2, ACCEPT), (3, 3, REJECT)]).await, code::NONE);
}

async fn leave_transactions_open(cluster: &Cluster) {
    let writer = TxnProducer::init(&cluster[NODE], "open", false).await;
    write_in(cluster, &writer, 0).await;
    writer.add_group("billing").await;
    let transactor = TxnIdentity { id: "open", producer_id: writer.producer, producer_epoch: writer.epoch };
    super::reading::coordinator(cluster, 0).await.call(3, &transactor.offset_commit_request("billing", "orders")).await;
}

/// Crashes while the last batches are only in the journal, an expired segment awaits deletion, and a compacted segment
/// has not yet replaced the old ones.
async fn crash(cluster: &mut Cluster) {
    cluster.create("expired", 1, &[("retention.ms", "1000")]).await;
    produce(cluster, "expired", plain(1000, "too=old")).await;
    cluster.create("swapping", 1, &[("internal.segment.bytes", "1")]).await;
    for text in ["a=1 b=1", "a=2", "c=1"] {
        produce(cluster, "swapping", plain(1000, text)).await;
    }
    cluster.pause(15 * SECOND).await;
    produce(cluster, "codecs", plain(7000, "only-in=the-journal")).await;
    let producer = cluster[NODE].connect(0).await.producer_id().await;
    cluster.produce_to("orders", 1, numbered(producer, 0, &["without a directory"])).await.unwrap();
    edit(&mut cluster[NODE].connect(0).await, (2, "swapping"), "cleanup.policy", SET, "compact").await;
    let deadline = cluster.host().now() + 3 * SECOND;
    while cluster[NODE].files("swapping", ".swap").is_empty() {
        assert!(cluster.host().now() < deadline, "no compaction has begun");
        cluster.pause(Duration::from_micros(100)).await;
    }
    cluster[NODE].kill();
}
