//! A transactional producer of the second protocol (KIP-890), which never blocks. A transaction is one Produce with a
//! batch for each partition, and then EndTxn.

use std::net::{SocketAddr, TcpStream};
use std::time::{Instant, SystemTime};
use std::{array, iter};

use anyhow::{Context, Result, bail, ensure};

use super::Work;
use crate::api::code;
use crate::bench::client::{ACKS_ALL, Connection, PATIENCE, check, eventually};
use crate::bench::topic::Topic;
use crate::bench::workload::TRANSACTION;
use crate::model::{ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::record::{BatchBuilder, Restamper};
use crate::wire::find_coordinator::FindCoordinatorRequest;
use crate::wire::init_producer_id::InitProducerIdRequest;
use crate::wire::produce::{PartitionProduceData, ProduceRequest, ProduceResponse, TopicProduceData};
use crate::wire::transaction::end_txn::EndTxnRequest;

/// FindCoordinator's key type.
const TRANSACTIONAL_ID: i8 = 1;

/// The reply that it waits for.
#[derive(Clone, Copy)]
enum Awaiting {
    Nothing,
    Produce,
    EndTxn,
}

pub enum Step {
    /// The records are acknowledged, and EndTxn was sent at this time.
    Committing(Instant),
    Committed(Work),
}

pub struct Transactor {
    connection: Connection,
    awaiting: Awaiting,
    batches: [(BatchBuilder, Restamper); TRANSACTION.len()],
    /// With the batches that are not yet acknowledged.
    produce: ProduceRequest,
    /// With the present producer id and epoch.
    end: EndTxnRequest,
    /// Those of the transaction's batches.
    bytes: u64,
    pub commits: i64,
}

impl Transactor {
    /// The broker is alone, so it is the coordinator too.
    pub fn open(address: SocketAddr, topic: &Topic, value_bytes: usize, place: usize) -> Result<Self> {
        let (mut connection, transactional_id) = (Connection::open(address)?, format!("{}-{place}", topic.name));
        let (producer_id, producer_epoch) = eventually(|| init(&mut connection, &transactional_id))?;
        connection.stream.set_nonblocking(true)?;
        let mut rng = fastrand::Rng::with_seed(place as u64);
        let batches = array::from_fn(|partition| {
            let mut builder = BatchBuilder::default();
            for _ in 0..TRANSACTION[partition] {
                let value: Vec<u8> = iter::repeat_with(|| rng.u8(..)).take(value_bytes).collect();
                builder.transactional().record(Timestamp(0), None, Some(&value));
            }
            let restamper = Restamper::new(&builder.build());
            (builder, restamper)
        });
        let produce = ProduceRequest {
            transactional_id: Some(transactional_id.clone()),
            acks: ACKS_ALL,
            timeout_ms: PATIENCE.as_millis() as i32,
            topic_data: vec![TopicProduceData { topic_id: topic.id, ..Default::default() }],
        };
        let end = EndTxnRequest { transactional_id, producer_id, producer_epoch, committed: true };
        Ok(Self { connection, awaiting: Awaiting::Nothing, batches, produce, end, bytes: 0, commits: 0 })
    }

    pub fn stream(&self) -> &TcpStream {
        &self.connection.stream
    }

    /// Each transaction has an epoch of its own, so its sequences start at 0.
    pub fn begin(&mut self) -> Result<()> {
        let now = Timestamp(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as i64);
        let (id, epoch) = (ProducerId(self.end.producer_id), ProducerEpoch(self.end.producer_epoch));
        self.bytes = 0;
        for (index, (builder, restamper)) in (0..).zip(&mut self.batches) {
            let mut batch = builder.producer(id, epoch, Sequence(0)).build();
            restamper.restamp(&mut batch, Sequence(0), now);
            self.bytes += batch.len() as u64;
            self.produce.topic_data[0].partition_data.push(PartitionProduceData { index, records: Some(batch.into()) });
        }
        self.awaiting = Awaiting::Produce;
        self.connection.send(&self.produce)
    }

    /// Reads once, and sends what follows. What meets the last transaction's markers is sent again at once, because
    /// both brokers have by then held it back for a while.
    pub fn poll(&mut self) -> Result<Option<Step>> {
        self.connection.fill()?;
        match self.awaiting {
            Awaiting::Nothing => Ok(None),
            Awaiting::Produce => {
                let Some(response) = self.connection.take::<ProduceRequest>()? else { return Ok(None) };
                if !self.acknowledge(&response)? {
                    return self.connection.send(&self.produce).map(|()| None);
                }
                self.awaiting = Awaiting::EndTxn;
                let sent_at = Instant::now();
                self.connection.send(&self.end).map(|()| Some(Step::Committing(sent_at)))
            }
            Awaiting::EndTxn => {
                let Some(response) = self.connection.take::<EndTxnRequest>()? else { return Ok(None) };
                if response.error_code == code::CONCURRENT_TRANSACTIONS {
                    return self.connection.send(&self.end).map(|()| None);
                }
                check(response.error_code, "EndTxn")?;
                let next = (response.producer_id, response.producer_epoch);
                let has_advanced = next.0 >= 0 && next != (self.end.producer_id, self.end.producer_epoch);
                ensure!(has_advanced, "EndTxn gave no new epoch: the broker needs transaction.version 2");
                (self.end.producer_id, self.end.producer_epoch) = next;
                (self.awaiting, self.commits) = (Awaiting::Nothing, self.commits + 1);
                Ok(Some(Step::Committed(Work { records: TRANSACTION.iter().sum(), bytes: self.bytes })))
            }
        }
    }

    /// Returns whether every batch is now acknowledged.
    fn acknowledge(&mut self, response: &ProduceResponse) -> Result<bool> {
        let waiting = &mut self.produce.topic_data[0].partition_data;
        for answer in response.responses.iter().flat_map(|topic| &topic.partition_responses) {
            if answer.error_code != code::CONCURRENT_TRANSACTIONS {
                check(answer.error_code, "Produce").with_context(|| format!("partition {}", answer.index))?;
                waiting.retain(|batch| batch.index != answer.index);
            }
        }
        Ok(waiting.is_empty())
    }
}

fn init(connection: &mut Connection, transactional_id: &str) -> Result<(i64, i16)> {
    let coordinator_keys = vec![transactional_id.into()];
    let request = FindCoordinatorRequest { key_type: TRANSACTIONAL_ID, coordinator_keys, ..Default::default() };
    let [found] = &connection.call(&request)?.coordinators[..] else { bail!("FindCoordinator did not answer for one") };
    check(found.error_code, "FindCoordinator")?;
    let response = connection.call(&InitProducerIdRequest {
        transactional_id: Some(transactional_id.into()),
        transaction_timeout_ms: PATIENCE.as_millis() as i32,
        ..Default::default()
    })?;
    check(response.error_code, "InitProducerId")?;
    Ok((response.producer_id, response.producer_epoch))
}
