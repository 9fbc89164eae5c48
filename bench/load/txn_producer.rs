//! A non-blocking producer that uses transaction version 2 (KIP-890). A transaction is one Produce to each leader, with
//! a batch for each partition, and then EndTxn.

use std::array;
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result, ensure};
use ringmill::internal::wire::code;
use ringmill::internal::wire::init_producer_id::InitProducerIdRequest;
use ringmill::internal::wire::produce::{PartitionProduceData, ProduceRequest};
use ringmill::internal::wire::transaction::end_txn::EndTxnRequest;
use ringmill::internal::{BatchBuilder, Codec, ProducerEpoch, ProducerId, Restamper, Sequence, Timestamp};

use super::payload;
use super::work::{BatchId, Work};
use crate::client::{self, ACKS_ALL, Connection, CoordinatorType, TIMEOUT_MS, check, eventually, wall_time};
use crate::topic::{Leader, Topic};
use crate::traffic::TRANSACTION;

pub struct TxnProducer {
    /// The leaders, plus the coordinator if it is not one of them.
    brokers: Vec<BrokerConnection>,
    coordinator: usize,
    batches: [(BatchBuilder, Restamper); TRANSACTION.len()],
    /// Holds the current producer id and epoch.
    end: EndTxnRequest,
    work: Work,
}

struct BrokerConnection {
    connection: Connection,
    partitions: Vec<usize>,
    /// Holds the batches that are not yet acknowledged.
    produce: ProduceRequest,
}

impl BrokerConnection {
    fn is_writing(&self) -> bool {
        !self.produce.topic_data[0].partition_data.is_empty()
    }
}

impl TxnProducer {
    pub fn open(topic: &Topic, leaders: &[Leader], value_bytes: usize, place: usize) -> Result<Self> {
        let transactional_id = format!("{}-{place}", topic.name);
        let (address, producer_id, producer_epoch) = eventually(|| init(topic, &transactional_id))?;
        let produce = ProduceRequest {
            transactional_id: Some(transactional_id.clone()),
            acks: ACKS_ALL,
            timeout_ms: TIMEOUT_MS,
            topic_data: vec![topic.produce_data()],
        };
        let coordinator = leaders.iter().position(|leader| leader.address == address).unwrap_or(leaders.len());
        let apart = (coordinator == leaders.len()).then_some(Leader { address, partitions: Vec::new() });
        let broker = |leader: &Leader| {
            let connection = client::connect(leader.address)?;
            connection.socket().set_nonblocking(true)?;
            Ok(BrokerConnection { connection, partitions: leader.partitions.clone(), produce: produce.clone() })
        };
        let brokers = leaders.iter().chain(&apart).map(broker).collect::<Result<_>>()?;
        let mut rng = fastrand::Rng::with_seed(place as u64);
        let batches = array::from_fn(|partition| {
            let mut builder = BatchBuilder::default();
            for _ in 0..TRANSACTION[partition] {
                let value = payload::value(&mut rng, Codec::None, value_bytes);
                builder.transactional().record(Timestamp(0), None, Some(&value));
            }
            let restamper = Restamper::new(&builder.build());
            (builder, restamper)
        });
        let end = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed: true };
        Ok(Self { brokers, coordinator, batches, end, work: Work::default() })
    }

    pub fn streams(&self) -> impl Iterator<Item = &TcpStream> {
        self.brokers.iter().map(|broker| broker.connection.socket())
    }

    pub fn identity(&self) -> (ProducerId, ProducerEpoch) {
        (ProducerId(self.end.producer_id), ProducerEpoch(self.end.producer_epoch))
    }

    /// Each transaction has an epoch of its own, so its sequences start at 0.
    pub fn begin(&mut self) -> Result<()> {
        let (now, producer, first) = (wall_time(), self.identity(), Sequence(0));
        self.work = Work::default();
        for broker in self.brokers.iter_mut().filter(|broker| !broker.partitions.is_empty()) {
            for &partition in &broker.partitions {
                let (builder, restamper) = &mut self.batches[partition];
                let mut batch = builder.producer(producer.0, producer.1, first).build();
                restamper.restamp(&mut batch, first, now);
                self.work += BatchId { partition, producer, first }.work(TRANSACTION[partition], batch.len());
                let data = PartitionProduceData { index: partition as i32, records: Some(batch.into()) };
                broker.produce.topic_data[0].partition_data.push(data);
            }
            broker.connection.send(&broker.produce)?;
        }
        Ok(())
    }

    /// Reads once, and sends the next request. Returns the transaction's work once it is committed.
    ///
    /// A request that gets CONCURRENT_TRANSACTIONS is resent at once, because both brokers have already delayed it for
    /// a while.
    pub fn serve(&mut self, which: usize) -> Result<Option<Work>> {
        let broker = &mut self.brokers[which];
        broker.connection.fill()?;
        if !broker.is_writing() {
            return self.take_commit(which);
        }
        let Some(response) = broker.connection.take::<ProduceRequest>()? else { return Ok(None) };
        for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
            if answer.error_code != code::CONCURRENT_TRANSACTIONS {
                check(answer.error_code, "Produce").with_context(|| format!("partition {}", answer.index))?;
                broker.produce.topic_data[0].partition_data.retain(|batch| batch.index != answer.index);
            }
        }
        if broker.is_writing() {
            broker.connection.send(&broker.produce)?;
        } else if !self.brokers.iter().any(BrokerConnection::is_writing) {
            self.brokers[self.coordinator].connection.send(&self.end)?;
        }
        Ok(None)
    }

    fn take_commit(&mut self, which: usize) -> Result<Option<Work>> {
        let connection = &mut self.brokers[which].connection;
        let Some(response) = connection.take::<EndTxnRequest>()? else { return Ok(None) };
        if response.error_code == code::CONCURRENT_TRANSACTIONS {
            connection.send(&self.end)?;
            return Ok(None);
        }
        check(response.error_code, "EndTxn")?;
        let next = (response.producer_id, response.producer_epoch);
        let has_advanced = next.0 >= 0 && next != (self.end.producer_id, self.end.producer_epoch);
        ensure!(has_advanced, "EndTxn gave no new epoch: the broker needs transaction.version 2");
        (self.end.producer_id, self.end.producer_epoch) = next;
        Ok(Some(self.work))
    }
}

/// Returns the coordinator, and the producer id and epoch that it gave.
fn init(topic: &Topic, transactional_id: &str) -> Result<(SocketAddr, i64, i16)> {
    let address = client::find_coordinator(&mut topic.connect()?, CoordinatorType::Transaction, transactional_id)?;
    let response = client::connect(address)?.call(&InitProducerIdRequest {
        transactional_id: Some(transactional_id.into()),
        transaction_timeout_ms: TIMEOUT_MS,
        ..Default::default()
    })?;
    check(response.error_code, "InitProducerId")?;
    Ok((address, response.producer_id, response.producer_epoch))
}
