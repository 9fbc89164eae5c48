//! A transactional producer for transaction version 1 or 2. It finds its own coordinator, while the scenario supplies
//! the connections to leaders.

use bytes::Bytes;

use super::client::{fetch_request, produce_request};
use super::{SECOND, Server, TestConnection, code};
use crate::host::Host;
use crate::model::{ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::Request;
use crate::protocol::wire::find_coordinator::FindCoordinatorRequest;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::produce::ProduceRequest;
use crate::protocol::wire::transaction::add_offsets_to_txn::AddOffsetsToTxnRequest;
use crate::protocol::wire::transaction::add_partitions_to_txn::{AddPartitionsToTxnRequest, AddPartitionsToTxnTopic};
use crate::protocol::wire::transaction::end_txn::EndTxnRequest;

const RETRIABLE: [i16; 4] = [
    code::COORDINATOR_LOAD_IN_PROGRESS,
    code::COORDINATOR_NOT_AVAILABLE,
    code::NOT_COORDINATOR,
    code::CONCURRENT_TRANSACTIONS,
];

#[derive(Clone)]
pub struct TxnProducer {
    host: Host,
    /// The machine that receives the FindCoordinator requests.
    bootstrap: String,
    pub id: String,
    pub producer: i64,
    pub epoch: i16,
    pub is_v2: bool,
}

impl TxnProducer {
    /// A producer that no coordinator knows.
    pub fn unknown(server: &Server, id: &str, is_v2: bool) -> Self {
        Self {
            host: server.host(),
            bootstrap: server.machine.name().into(),
            id: id.into(),
            producer: 0,
            epoch: 0,
            is_v2,
        }
    }

    /// Initializes a producer with a transaction timeout of ten minutes.
    pub async fn init(server: &Server, id: &str, is_v2: bool) -> Self {
        let (writer, transactional_id) = (Self::unknown(server, id, is_v2), Some(id.into()));
        let request = InitProducerIdRequest { transactional_id, transaction_timeout_ms: 600_000, ..Default::default() };
        let reply = writer.call_coordinator(4, &request, |reply| reply.error_code).await;
        Self { producer: reply.producer_id, epoch: reply.producer_epoch, ..writer }
    }

    /// The coordinator's broker id, and a connection to it.
    pub async fn coordinator(&self) -> Option<(i32, TestConnection)> {
        let request = FindCoordinatorRequest { key: self.id.clone(), key_type: 1, ..Default::default() };
        let found = TestConnection::dial(&self.host, &self.bootstrap, 9092).await.unwrap().call(3, &request).await;
        let port = found.port.try_into().ok().filter(|_| found.error_code == code::NONE)?;
        Some((found.node_id, TestConnection::dial(&self.host, &found.host, port).await.ok()?))
    }

    async fn call_coordinator<R: Request>(
        &self,
        version: i16,
        request: &R,
        code_of: impl Fn(&R::Response) -> i16,
    ) -> R::Response {
        for _ in 0..1000 {
            if let Some((_, mut link)) = self.coordinator().await
                && let Ok(reply) = link.try_call(version, request).await
                && !RETRIABLE.contains(&code_of(&reply))
            {
                assert_eq!(code_of(&reply), code::NONE);
                return reply;
            }
            self.host.sleep(SECOND / 10).await;
        }
        panic!("{} has no coordinator", self.id);
    }

    /// Sends AddPartitionsToTxn with transaction version 1. Does nothing with version 2.
    pub async fn add(&self, topic: &str, partitions: &[i32]) {
        let request = AddPartitionsToTxnRequest {
            v3_and_below_transactional_id: self.id.clone(),
            v3_and_below_producer_id: self.producer,
            v3_and_below_producer_epoch: self.epoch,
            v3_and_below_topics: vec![AddPartitionsToTxnTopic { name: topic.into(), partitions: partitions.into() }],
            ..Default::default()
        };
        if !self.is_v2 {
            self.call_coordinator(3, &request, |it| {
                it.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
            })
            .await;
        }
    }

    /// Sends AddOffsetsToTxn with transaction version 1. Does nothing with version 2.
    pub async fn add_group(&self, group: &str) {
        let (transactional_id, producer_id, producer_epoch) = (self.id.clone(), self.producer, self.epoch);
        let request = AddOffsetsToTxnRequest { transactional_id, producer_id, producer_epoch, group_id: group.into() };
        if !self.is_v2 {
            self.call_coordinator(3, &request, |reply| reply.error_code).await;
        }
    }

    /// Sends EndTxn. Returns once the result is decided, which is before the markers are written.
    pub async fn end(&mut self, committed: bool) {
        let (transactional_id, producer_id, producer_epoch) = (self.id.clone(), self.producer, self.epoch);
        let request = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed };
        let reply = self.call_coordinator(if self.is_v2 { 5 } else { 3 }, &request, |reply| reply.error_code).await;
        if self.is_v2 {
            (self.producer, self.epoch) = (reply.producer_id, reply.producer_epoch);
        }
    }

    pub fn batch(&self, sequence: i32) -> Bytes {
        let mut builder = BatchBuilder::default();
        builder.producer(ProducerId(self.producer), ProducerEpoch(self.epoch), Sequence(sequence)).transactional();
        builder.record(Timestamp(1000), None, Some(b"x")).build().into()
    }

    /// One record for each of `partitions`.
    pub fn request(&self, topic: &str, partitions: &[i32], sequence: i32) -> ProduceRequest {
        let each = partitions.iter().flat_map(|&index| produce_request(topic, index, self.batch(sequence)).topic_data);
        let (transactional_id, topic_data) = (Some(self.id.clone()), each.collect());
        ProduceRequest { transactional_id, topic_data, ..produce_request(topic, 0, Bytes::new()) }
    }

    fn version(&self) -> i16 {
        if self.is_v2 { 12 } else { 11 }
    }

    pub async fn send(&self, link: &mut TestConnection, topic: &str, partitions: &[i32], sequence: i32) {
        link.send(self.version(), &self.request(topic, partitions, sequence)).await.unwrap();
    }

    /// The base offset or the error code of each batch.
    pub async fn receive(&self, link: &mut TestConnection) -> Vec<Result<i64, i16>> {
        let topics = link.receive::<ProduceRequest>(self.version()).await.unwrap().responses;
        let results = topics.into_iter().flat_map(|topic| topic.partition_responses);
        results.map(|it| if it.error_code == code::NONE { Ok(it.base_offset) } else { Err(it.error_code) }).collect()
    }

    pub async fn write(&self, link: &mut TestConnection, topic: &str, index: i32, sequence: i32) -> Result<i64, i16> {
        self.send(link, topic, &[index], sequence).await;
        self.receive(link).await[0]
    }
}

/// A partition's last stable offset and its high watermark.
pub async fn stable_offset_and_high_watermark(link: &mut TestConnection, topic: &str, index: i32) -> (i64, i64) {
    let data = link.fetch_with(&fetch_request(topic, &[(index, 0)])).await.remove(0);
    (data.last_stable_offset, data.high_watermark)
}
