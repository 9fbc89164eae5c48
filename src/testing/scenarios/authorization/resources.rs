//! Request builders, and a set of resources of every kind for probes to read, modify or delete.

use bytes::Bytes;

use super::TestBroker;
use super::test_broker::any_acl;
use crate::model::{ProducerEpoch, ProducerId, Sequence, Timestamp, TopicId};
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::describe_client_quotas::DescribeClientQuotasRequest;
use crate::protocol::wire::describe_configs::{DescribeConfigsRequest, DescribeConfigsResource};
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::list_groups::ListGroupsRequest;
use crate::protocol::wire::group::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use crate::protocol::wire::group::offset_fetch::OffsetFetchRequest;
use crate::protocol::wire::group::streams_group_heartbeat::{
    StreamsGroupHeartbeatRequest, Subtopology, TopicInfo, Topology,
};
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::metadata::MetadataRequest;
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::scram_credentials::DescribeUserScramCredentialsRequest;
use crate::protocol::wire::transaction::add_partitions_to_txn::{
    AddPartitionsToTxnRequest, AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use crate::protocol::wire::transaction::describe_transactions::DescribeTransactionsRequest;
use crate::protocol::wire::transaction::list_transactions::ListTransactionsRequest;
use crate::protocol::wire::transaction::txn_offset_commit::{
    TxnOffsetCommitRequest, TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use crate::testing::scenarios::client::produce_request;
use crate::testing::scenarios::{TestConnection, batch, code};

pub fn find_coordinator_request(key_type: i8, key: &str) -> FindCoordinatorRequest {
    FindCoordinatorRequest { key: key.into(), key_type, coordinator_keys: vec![key.into()] }
}

pub fn commit(group: &str, topics: &[&str], committed_offset: i64) -> OffsetCommitRequest {
    let partitions = vec![OffsetCommitRequestPartition { committed_offset, ..Default::default() }];
    let topics = topics.iter().map(|&name| OffsetCommitRequestTopic {
        name: name.into(),
        partitions: partitions.clone(),
        ..Default::default()
    });
    OffsetCommitRequest { group_id: group.into(), topics: topics.collect(), ..Default::default() }
}

pub fn consumer_join_request(group: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: group.into(),
        member_id: "member".into(),
        rebalance_timeout_ms: 10_000,
        subscribed_topic_names: Some(topics.iter().map(|&name| name.into()).collect()),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    }
}

/// Its topology reads `source`, and has a store for each of `changelogs`.
pub fn streams_join_request(group: &str, source: &str, changelogs: &[&str]) -> StreamsGroupHeartbeatRequest {
    let changelogs = changelogs.iter().map(|&name| TopicInfo { name: name.into(), ..Default::default() });
    let only = Subtopology {
        subtopology_id: "0".into(),
        source_topics: vec![source.into()],
        state_changelog_topics: changelogs.collect(),
        ..Default::default()
    };
    StreamsGroupHeartbeatRequest {
        group_id: group.into(),
        member_id: "member".into(),
        rebalance_timeout_ms: 10_000,
        topology: Some(Topology { epoch: 0, subtopologies: vec![only] }),
        active_tasks: Some(Vec::new()),
        standby_tasks: Some(Vec::new()),
        warmup_tasks: Some(Vec::new()),
        ..Default::default()
    }
}

pub fn init_producer_id_request(id: &str) -> InitProducerIdRequest {
    InitProducerIdRequest { transactional_id: Some(id.into()), transaction_timeout_ms: 600_000, ..Default::default() }
}

/// The ids of a transactional producer.
#[derive(Clone, Copy)]
pub struct TxnIdentity {
    pub id: &'static str,
    pub producer_id: i64,
    pub producer_epoch: i16,
}

impl TxnIdentity {
    pub async fn start(link: &mut TestConnection, id: &'static str) -> Self {
        let response = link.call(4, &init_producer_id_request(id)).await;
        assert_eq!(response.error_code, code::NONE);
        Self { id, producer_id: response.producer_id, producer_epoch: response.producer_epoch }
    }

    pub fn add_partitions_request(self, topics: &[&str]) -> AddPartitionsToTxnRequest {
        let Self { id, producer_id, producer_epoch } = self;
        let topics: Vec<_> =
            topics.iter().map(|&name| AddPartitionsToTxnTopic { name: name.into(), partitions: vec![0] }).collect();
        AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: id.into(),
            v3_and_below_producer_id: producer_id,
            v3_and_below_producer_epoch: producer_epoch,
            v3_and_below_topics: topics.clone(),
            transactions: vec![AddPartitionsToTxnTransaction {
                transactional_id: id.into(),
                producer_id,
                producer_epoch,
                verify_only: false,
                topics,
            }],
        }
    }

    pub fn produce_request(self, topic: &str) -> ProduceRequest {
        let mut builder = BatchBuilder::default();
        builder.producer(ProducerId(self.producer_id), ProducerEpoch(self.producer_epoch), Sequence(0));
        let records = Bytes::from(builder.transactional().record(Timestamp(1000), None, Some(b"x")).build());
        ProduceRequest { transactional_id: Some(self.id.into()), ..produce_request(topic, 0, records) }
    }

    pub fn offset_commit_request(self, group: &str, topic: &str) -> TxnOffsetCommitRequest {
        let partitions = vec![TxnOffsetCommitRequestPartition { committed_offset: 7, ..Default::default() }];
        TxnOffsetCommitRequest {
            transactional_id: self.id.into(),
            group_id: group.into(),
            producer_id: self.producer_id,
            producer_epoch: self.producer_epoch,
            topics: vec![TxnOffsetCommitRequestTopic { name: topic.into(), partitions, ..Default::default() }],
            ..Default::default()
        }
    }
}

impl TestBroker {
    pub async fn await_coordinators(&mut self) {
        let (mut poller, admin) = (self.poller(), &mut self.admin);
        let describing = DescribeTransactionsRequest { transactional_ids: vec!["none".into()] };
        while admin.call(3, &find_coordinator_request(0, "none")).await.error_code != code::NONE
            || admin.call(3, &find_coordinator_request(1, "none")).await.error_code != code::NONE
            || admin.call(7, &OffsetFetchRequest { group_id: "none".into(), ..Default::default() }).await.error_code
                != code::NONE
            || admin.call(0, &describing).await.transaction_states[0].error_code != code::TRANSACTIONAL_ID_NOT_FOUND
            || admin.call(4, &InitProducerIdRequest::default()).await.error_code != code::NONE
        {
            poller.wait().await;
        }
    }

    /// Sends heartbeats for alice's member until it is assigned the `awaited` topic, and returns all its topics.
    pub async fn assignment(&mut self, request: &mut ConsumerGroupHeartbeatRequest, awaited: TopicId) -> Vec<TopicId> {
        let mut poller = self.poller();
        loop {
            let response = self.alice.call(1, request).await;
            assert_eq!(response.error_code, code::NONE, "{response:?}");
            request.member_epoch = response.member_epoch;
            if let Some(assignment) = response.assignment {
                request.topic_partitions = Some(assignment.topic_partitions);
            }
            let topics: Vec<_> = request.topic_partitions.iter().flatten().map(|topic| topic.topic_id).collect();
            if topics.contains(&awaited) {
                return topics;
            }
            poller.wait().await;
        }
    }
}

#[derive(Clone, Copy)]
pub struct TestResources {
    /// A topic with one record.
    pub topic: &'static str,
    pub topic_id: TopicId,
    /// Two topics for the deletion probes: one deleted by name, and one by id.
    pub deletable: &'static str,
    pub deletable_by_id: TopicId,
    /// A group with a committed offset for `topic`.
    pub group: &'static str,
    /// A consumer group whose member is assigned `topic`.
    pub consumers: &'static str,
    /// A streams group whose topology reads `topic`.
    pub streams: &'static str,
    /// A producer that has added `topic` to a transaction.
    pub txn: TxnIdentity,
}

pub const DELETABLE_BY_ID: &str = "fated";

impl TestResources {
    pub async fn create(broker: &mut TestBroker) -> Self {
        let (topic, deletable, group, consumers) = ("orders", "doomed", "billing", "shipping");
        for name in [topic, deletable, DELETABLE_BY_ID] {
            broker.create(name).await;
        }
        broker.await_coordinators().await;
        let topic_id = broker.admin.describe(topic).await.topic_id;
        std::mem::swap(&mut broker.admin, &mut broker.alice);
        broker.assignment(&mut consumer_join_request(consumers, &[topic]), topic_id).await;
        std::mem::swap(&mut broker.admin, &mut broker.alice);
        let admin = &mut broker.admin;
        assert_eq!(admin.produce(topic, batch(&["secret"])).await, Ok(0));
        assert_eq!(admin.call(8, &commit(group, &[topic], 1)).await.topics[0].partitions[0].error_code, code::NONE);
        let streams = "counting";
        assert_eq!(admin.call(1, &streams_join_request(streams, topic, &[])).await.error_code, code::NONE);
        let txn = TxnIdentity::start(admin, "payments").await;
        let added = admin.call(3, &txn.add_partitions_request(&[topic])).await.results_by_topic_v3_and_below;
        assert_eq!(added[0].results_by_partition[0].partition_error_code, code::NONE);
        let deletable_by_id = admin.describe(DELETABLE_BY_ID).await.topic_id;
        Self { topic, topic_id, deletable, deletable_by_id, group, consumers, streams, txn }
    }

    /// A copy whose names refer to resources that do not exist.
    pub fn absent(self) -> Self {
        let txn = TxnIdentity { id: "no-payments", ..self.txn };
        Self {
            topic: "no-orders",
            deletable: "no-doomed",
            group: "no-billing",
            consumers: "no-shipping",
            streams: "no-counting",
            txn,
            ..self
        }
    }

    /// All state that a request could change, as seen by a super user.
    pub async fn state(&self, admin: &mut TestConnection) -> Vec<String> {
        let resource = |resource_type, name: &str| DescribeConfigsResource {
            resource_type,
            resource_name: name.into(),
            configuration_keys: None,
        };
        let configs =
            DescribeConfigsRequest { resources: vec![resource(2, self.topic), resource(4, "")], ..Default::default() };
        let offsets = OffsetFetchRequest { group_id: self.group.into(), require_stable: true, ..Default::default() };
        let transaction = DescribeTransactionsRequest { transactional_ids: vec![self.txn.id.into()] };
        vec![
            format!("{:?}", admin.call(12, &MetadataRequest::default()).await),
            format!("{:?}", admin.fetch(self.topic, 0).await),
            format!("{:?}", admin.call(4, &configs).await),
            format!("{:?}", admin.call(5, &ListGroupsRequest::default()).await),
            format!("{:?}", admin.call(7, &offsets).await),
            format!("{:?}", admin.call(0, &ListTransactionsRequest::default()).await),
            format!("{:?}", admin.call(0, &transaction).await),
            format!("{:?}", admin.call(3, &any_acl()).await),
            format!("{:?}", admin.call(0, &DescribeUserScramCredentialsRequest::default()).await),
            format!("{:?}", admin.call(1, &DescribeClientQuotasRequest::default()).await),
        ]
    }
}
