//! An idempotent producer for one topic. It has one request in flight, so a retry neither duplicates nor reorders.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::error::check_listed;
use super::{Client, Error, Result, check};
use crate::model::{Codec, ProducerEpoch, ProducerId, Sequence, Timestamp};
use crate::protocol::record::{BatchBuilder, Header};
use crate::protocol::wire::code;
use crate::protocol::wire::init_producer_id::InitProducerIdRequest;
use crate::protocol::wire::produce::{ACKS_ALL, PartitionProduceData, ProduceRequest, TopicProduceData};

const BUFFERED_BYTES_MAX: usize = 2 << 20;
/// Well below what topics usually allow. Only a single record makes a larger batch.
const BATCH_BYTES_MAX: usize = 64 << 10;
/// The most bytes that a record takes besides its key, value and headers.
const RECORD_OVERHEAD_BYTES: usize = 32;

#[derive(Default)]
struct PartitionState {
    leader: i32,
    next: Sequence,
    /// The batch being built, with its record count.
    open: Option<(BatchBuilder, i32)>,
    open_bytes: usize,
}

pub struct Producer<'a> {
    client: &'a mut Client,
    topic: String,
    codec: Codec,
    identity: (ProducerId, ProducerEpoch),
    partitions_state: Vec<PartitionState>,
    /// The sticky partition, which takes records without a key until its batch is full or is sent.
    sticky: usize,
    buffered_bytes: usize,
    pub acknowledged: u64,
}

impl<'a> Producer<'a> {
    pub fn open(client: &'a mut Client, topic: &str, codec: Codec) -> Result<Self> {
        let partitions = client.topic(topic, true)?.partitions;
        let identity = client.retry(|client| {
            let given = client.call_any(&InitProducerIdRequest::default())?;
            check(given.error_code).map(|()| (ProducerId(given.producer_id), ProducerEpoch(given.producer_epoch)))
        })?;
        let partitions_state: Vec<_> =
            partitions.iter().map(|it| PartitionState { leader: it.leader_id, ..PartitionState::default() }).collect();
        let sticky = (identity.0.0 as usize).checked_rem(partitions_state.len()).ok_or(Error::IncompleteResponse)?;
        Ok(Self {
            client,
            topic: topic.into(),
            codec,
            identity,
            partitions_state,
            sticky,
            buffered_bytes: 0,
            acknowledged: 0,
        })
    }

    /// Without a `partition`, a key goes where Kafka's Java client would put it.
    pub fn add(
        &mut self,
        partition: Option<usize>,
        time: Timestamp,
        (key, value): (Option<&[u8]>, Option<&[u8]>),
        headers: &[Header<'_>],
    ) -> Result<()> {
        let parts = headers.iter().flat_map(|&(name, value)| [Some(name), value]).chain([key, value]);
        let bytes = parts.map(|part| part.map_or(0, <[u8]>::len) + 4).sum::<usize>() + RECORD_OVERHEAD_BYTES;
        let chosen = partition.or(key.map(|key| partition_of(key, self.partitions_state.len())));
        if chosen.is_none() && self.partitions_state[self.sticky].open_bytes + bytes > BATCH_BYTES_MAX {
            self.advance_sticky();
        }
        let state = self.partitions_state.get(chosen.unwrap_or(self.sticky));
        let state = state.ok_or(Error::from_code(code::UNKNOWN_TOPIC_OR_PARTITION))?;
        if self.buffered_bytes + bytes > BUFFERED_BYTES_MAX || state.open_bytes + bytes > BATCH_BYTES_MAX {
            self.flush()?;
        }
        let state = &mut self.partitions_state[chosen.unwrap_or(self.sticky)];
        state.open_bytes += bytes;
        let (batch, count) = state.open.get_or_insert_default();
        batch.producer(self.identity.0, self.identity.1, state.next).record_with(time, key, value, headers);
        *count += 1;
        self.buffered_bytes += bytes;
        Ok(())
    }

    fn advance_sticky(&mut self) {
        self.sticky = (self.sticky + 1) % self.partitions_state.len();
    }

    /// Returns once every in-sync replica has all the added records.
    pub fn flush(&mut self) -> Result<()> {
        let mut unsent = BTreeMap::new();
        for (index, state) in (0..).zip(&mut self.partitions_state) {
            if let Some((batch, count)) = state.open.take() {
                unsent.insert(index, (Bytes::from(batch.build_compressed(self.codec)), count));
                (state.next, state.open_bytes) = (state.next.plus(count), 0);
            }
        }
        self.buffered_bytes = 0;
        self.advance_sticky();
        let Self { client, topic, partitions_state, acknowledged, .. } = self;
        let mut is_retry = false;
        client.retry(|client| {
            if std::mem::replace(&mut is_retry, true) {
                let partitions = client.topic(topic, false)?.partitions;
                partitions_state.iter_mut().zip(partitions).for_each(|(state, it)| state.leader = it.leader_id);
            }
            while let Some(leader) = unsent.keys().next().map(|&index| partitions_state[index as usize].leader) {
                let led = unsent.iter().filter(|(index, _)| partitions_state[**index as usize].leader == leader);
                let data = led.map(|(&index, (batch, _))| PartitionProduceData { index, records: Some(batch.clone()) });
                let data = data.collect();
                let stored = |index| *acknowledged += unsent.remove(&index).map_or(0, |(_, count)| count as u64);
                send(client, leader, topic, data, stored)?;
            }
            Ok(())
        })
    }
}

fn send(
    client: &mut Client,
    leader: i32,
    topic: &str,
    partition_data: Vec<PartitionProduceData>,
    mut stored: impl FnMut(i32),
) -> Result<()> {
    let count = partition_data.len();
    let topic_data = vec![TopicProduceData { name: topic.into(), partition_data, ..Default::default() }];
    let timeout_ms = client.connector.attempt_timeout.as_millis().try_into().unwrap_or(i32::MAX);
    let request = ProduceRequest { acks: ACKS_ALL, timeout_ms, topic_data, ..Default::default() };
    let answers = client.call(leader, &request)?.responses.pop().ok_or(Error::IncompleteResponse)?.partition_responses;
    let mut result = if answers.len() == count { Ok(()) } else { Err(Error::IncompleteResponse) };
    for answer in answers {
        match answer.error_code {
            code::NONE | code::DUPLICATE_SEQUENCE_NUMBER => stored(answer.index),
            other => result = result.and(check_listed(other, answer.error_message)),
        }
    }
    result
}

fn partition_of(key: &[u8], partitions: usize) -> usize {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % partitions
}
