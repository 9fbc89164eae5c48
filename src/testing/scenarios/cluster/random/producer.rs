//! An idempotent producer for one partition, which keeps several batches in flight and retries them forever.

use std::collections::VecDeque;
use std::ops::Range;

use super::checker::{Partition, RecordId};
use super::client::{Client, TIMEOUT_MS, content_of};
use crate::model::{ProducerEpoch, ProducerId, Sequence};
use crate::protocol::record::BatchBuilder;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::produce::{PartitionProduceResponse, ProduceRequest};
use crate::server::api::code;
use crate::testing::scenarios::TestConnection;
use crate::testing::scenarios::client::{PRODUCE, frame_of, produce_request};
use crate::testing::scenarios::cluster::harness::RETRIABLE;

const IN_FLIGHT_MAX: usize = 5;
/// Large enough for a batch to bypass the journal.
const LARGE_BYTES: usize = 33 << 10;

struct PendingBatch {
    sequences: Range<i32>,
    frame: Vec<u8>,
    attempts: u32,
    is_acknowledged: bool,
}

pub struct Producer {
    pub client: Client,
    partition: Partition,
    id: Option<i64>,
    next_sequence: i32,
    /// Starts at the oldest unacknowledged batch.
    window: VecDeque<PendingBatch>,
    /// The end offset of the last acknowledged batch.
    pub end: i64,
    /// Why the last attempt failed.
    last_error: String,
}

impl Producer {
    pub fn new(client: Client, partition: Partition) -> Self {
        let (window, last_error) = (VecDeque::new(), String::new());
        Self { client, partition, id: None, next_sequence: 0, window, end: 0, last_error }
    }

    pub fn stuck_reason(&self) -> String {
        format!("producer {:?} of {} is stuck: {}", self.id, self.partition, self.last_error)
    }

    pub fn is_idle(&self) -> bool {
        self.window.is_empty()
    }

    /// Becomes a new producer, as after an application restart.
    pub fn reset(&mut self) {
        assert!(self.is_idle());
        (self.id, self.next_sequence) = (None, 0);
    }

    /// Gets a producer id if necessary, and then adds up to `batches` batches to the window.
    pub async fn write(&mut self, batches: usize) {
        if self.id.is_none() {
            self.id = self.init_producer_id().await;
        }
        let Some(producer) = self.id else { return };
        // A replica rebuilt from a compacted log knows only each producer's last batch, as in Kafka.
        let room = if self.partition.is_compacted { 1 } else { IN_FLIGHT_MAX } - self.window.len();
        for _ in 0..batches.min(room) {
            let batch = self.make_batch(producer);
            self.window.push_back(batch);
        }
    }

    async fn init_producer_id(&mut self) -> Option<i64> {
        let broker = self.client.any_node().0;
        let response = self.client.call(broker, 4, &InitProducerIdRequest::default()).await;
        self.last_error = format!("broker {broker} answered InitProducerId with {response:?}");
        let given = response.filter(|response| self.client.succeeded(broker, "InitProducerId", response.error_code))?;
        self.client.check(|checker| checker.issued(given.producer_id));
        Some(given.producer_id)
    }

    fn make_batch(&mut self, producer: i64) -> PendingBatch {
        let Client { rng, host, checker, .. } = &mut self.client;
        let is_compacted = self.partition.is_compacted;
        let sequences = self.next_sequence..self.next_sequence + rng.i32(1..=3);
        let mut builder = BatchBuilder::default();
        builder.producer(ProducerId(producer), ProducerEpoch(0), Sequence(sequences.start));
        for sequence in sequences.clone() {
            // The key range drifts, so that many keys are permanently deleted during a run.
            let key = is_compacted.then(|| (self.end / 4 + rng.i64(0..8)).to_be_bytes());
            // The cleaner sees small batches only after they leave the journal, which a large batch forces.
            let is_large = rng.u8(..if is_compacted { 20 } else { 60 }) == 0;
            let mut value = rng.u64(..).to_be_bytes().to_vec();
            value.extend(vec![0x55; if is_large { LARGE_BYTES } else { rng.usize(..300) }]);
            let (key, value) = (key.as_ref().map(|key| &key[..]), (!is_compacted || rng.bool()).then_some(&value[..]));
            builder.record(host.wall_time(), key, value);
            checker.borrow_mut().sent(self.partition, RecordId { producer, sequence }, content_of(key, value));
        }
        self.next_sequence = sequences.end;
        let request = produce_request(self.partition.topic, self.partition.index, builder.build().into());
        let frame = frame_of(PRODUCE, &ProduceRequest { timeout_ms: TIMEOUT_MS, ..request });
        PendingBatch { sequences, frame, attempts: 0, is_acknowledged: false }
    }

    /// Sends all unacknowledged batches to the presumed leader, and refreshes the leader if anything fails.
    pub async fn attempt(&mut self) {
        let Some(leader) = self.client.view(self.partition).and_then(|view| view.leader) else {
            self.last_error = "no leader is known".into();
            return self.client.refresh_leader(self.partition, None).await;
        };
        let (window, mut responses) = (&mut self.window, Vec::new());
        let exchange = async |link: &mut TestConnection| {
            let waiting: Vec<_> = (0..window.len()).filter(|&at| !window[at].is_acknowledged).collect();
            for &at in &waiting {
                window[at].attempts += 1;
                link.write(&window[at].frame).await?;
            }
            for at in waiting {
                responses.push((at, link.acknowledgement().await?));
            }
            Ok(())
        };
        if self.client.with_connection(leader, exchange).await.is_none() {
            self.last_error = format!("broker {leader} did not answer");
        }
        responses.iter().rev().filter(|(_, response)| response.error_code != code::NONE).for_each(|(_, response)| {
            self.on_error(leader, response);
        });
        for (at, response) in responses.iter().filter(|(_, response)| response.error_code == code::NONE) {
            self.on_acknowledgement(leader, *at, response.base_offset);
        }
        while self.window.pop_front_if(|batch| batch.is_acknowledged).is_some() {}
        if !self.is_idle() {
            self.client
                .refresh_leader(self.partition, responses.last().map(|(_, response)| &response.current_leader))
                .await;
        }
    }

    fn on_acknowledgement(&mut self, broker: i32, at: usize, base: i64) {
        let (batch, producer) = (&mut self.window[at], self.id.expect("a batch has a producer"));
        let appender = (batch.attempts == 1).then_some(broker);
        for (offset, sequence) in (base..).zip(batch.sequences.clone()) {
            let id = RecordId { producer, sequence };
            self.client.check(|checker| checker.acknowledged(self.partition, id, offset, appender));
            self.end = self.end.max(offset + 1);
        }
        batch.is_acknowledged = true;
    }

    /// A batch is out of order after an earlier one was rejected, or at a stale leader that lacks the earlier ones.
    fn on_error(&mut self, broker: i32, response: &PartitionProduceResponse) {
        let code = response.error_code;
        if !RETRIABLE.contains(&code) && code != code::OUT_OF_ORDER_SEQUENCE_NUMBER {
            self.client.check(|checker| checker.on_fatal_error(broker, "Produce", code));
        }
        self.last_error = format!("broker {broker} answered {code}, {:?}", response.error_message);
    }
}
