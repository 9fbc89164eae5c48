//! The steps of clients, and a broker on which there is something of every kind to see, to spoil or to delete.

use bytes::Bytes;

use super::Site;
use super::site::any_acl;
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
use crate::testing::scenarios::{Link, batch, code};

pub fn finding(key_type: i8, key: &str) -> FindCoordinatorRequest {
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

pub fn joining(group: &str, topics: &[&str]) -> ConsumerGroupHeartbeatRequest {
    ConsumerGroupHeartbeatRequest {
        group_id: group.into(),
        member_id: "member".into(),
        rebalance_timeout_ms: 10_000,
        subscribed_topic_names: Some(topics.iter().map(|&name| name.into()).collect()),
        topic_partitions: Some(Vec::new()),
        ..Default::default()
    }
}

pub fn initiation(id: &str) -> InitProducerIdRequest {
    InitProducerIdRequest { transactional_id: Some(id.into()), transaction_timeout_ms: 600_000, ..Default::default() }
}

/// A transactional producer.
#[derive(Clone, Copy)]
pub struct Transactor {
    pub id: &'static str,
    pub producer_id: i64,
    pub producer_epoch: i16,
}

impl Transactor {
    pub async fn start(link: &mut Link, id: &'static str) -> Self {
        let response = link.call(4, &initiation(id)).await;
        assert_eq!(response.error_code, code::NONE);
        Self { id, producer_id: response.producer_id, producer_epoch: response.producer_epoch }
    }

    pub fn adding(self, topics: &[&str]) -> AddPartitionsToTxnRequest {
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

    pub fn producing(self, topic: &str) -> ProduceRequest {
        let mut builder = BatchBuilder::default();
        builder.producer(ProducerId(self.producer_id), ProducerEpoch(self.producer_epoch), Sequence(0));
        let records = Bytes::from(builder.transactional().record(Timestamp(1000), None, Some(b"x")).build());
        ProduceRequest { transactional_id: Some(self.id.into()), ..produce_request(topic, 0, records) }
    }

    pub fn committing(self, group: &str, topic: &str) -> TxnOffsetCommitRequest {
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

impl Site {
    pub async fn await_coordinators(&mut self) {
        let (mut patience, admin) = (self.patience(), &mut self.admin);
        let describing = DescribeTransactionsRequest { transactional_ids: vec!["none".into()] };
        while admin.call(3, &finding(0, "none")).await.error_code != code::NONE
            || admin.call(3, &finding(1, "none")).await.error_code != code::NONE
            || admin.call(7, &OffsetFetchRequest { group_id: "none".into(), ..Default::default() }).await.error_code
                != code::NONE
            || admin.call(0, &describing).await.transaction_states[0].error_code != code::TRANSACTIONAL_ID_NOT_FOUND
            || admin.call(4, &InitProducerIdRequest::default()).await.error_code != code::NONE
        {
            patience.wait().await;
        }
    }

    /// Keeps alice's member in its group until it has been given a topic, and returns all that it has then.
    pub async fn assignment(&mut self, request: &mut ConsumerGroupHeartbeatRequest, awaited: TopicId) -> Vec<TopicId> {
        let mut patience = self.patience();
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
            patience.wait().await;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Scene {
    /// It has a record.
    pub topic: &'static str,
    pub topic_id: TopicId,
    /// A topic for each way of deleting one.
    pub doomed: &'static str,
    pub doomed_by_id: TopicId,
    /// It has an offset for the topic.
    pub group: &'static str,
    /// Its member has been assigned the topic.
    pub consumers: &'static str,
    /// It has added the topic to a transaction.
    pub transactor: Transactor,
}

pub const DOOMED_BY_ID: &str = "fated";

impl Scene {
    pub async fn set(site: &mut Site) -> Self {
        let (topic, doomed, group, consumers) = ("orders", "doomed", "billing", "shipping");
        for name in [topic, doomed, DOOMED_BY_ID] {
            site.create(name).await;
        }
        site.await_coordinators().await;
        let topic_id = site.admin.describe(topic).await.topic_id;
        std::mem::swap(&mut site.admin, &mut site.alice);
        site.assignment(&mut joining(consumers, &[topic]), topic_id).await;
        std::mem::swap(&mut site.admin, &mut site.alice);
        let admin = &mut site.admin;
        assert_eq!(admin.produce(topic, batch(&["secret"])).await, Ok(0));
        assert_eq!(admin.call(8, &commit(group, &[topic], 1)).await.topics[0].partitions[0].error_code, code::NONE);
        let transactor = Transactor::start(admin, "payments").await;
        let added = admin.call(3, &transactor.adding(&[topic])).await.results_by_topic_v3_and_below;
        assert_eq!(added[0].results_by_partition[0].partition_error_code, code::NONE);
        let doomed_by_id = admin.describe(DOOMED_BY_ID).await.topic_id;
        Self { topic, topic_id, doomed, doomed_by_id, group, consumers, transactor }
    }

    /// The same with names that nothing has.
    pub fn absent(self) -> Self {
        let transactor = Transactor { id: "no-payments", ..self.transactor };
        Self {
            topic: "no-orders",
            doomed: "no-doomed",
            group: "no-billing",
            consumers: "no-shipping",
            transactor,
            ..self
        }
    }

    /// Everything that a request could change, as a super user sees it.
    pub async fn state(&self, admin: &mut Link) -> Vec<String> {
        let resource = |resource_type, name: &str| DescribeConfigsResource {
            resource_type,
            resource_name: name.into(),
            configuration_keys: None,
        };
        let configs =
            DescribeConfigsRequest { resources: vec![resource(2, self.topic), resource(4, "")], ..Default::default() };
        let offsets = OffsetFetchRequest { group_id: self.group.into(), require_stable: true, ..Default::default() };
        let transaction = DescribeTransactionsRequest { transactional_ids: vec![self.transactor.id.into()] };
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
