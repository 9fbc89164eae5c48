//! A producer's request, built once and then patched, so that making one costs nothing for each byte.

use std::iter;

use bytes::Bytes;

use crate::bench::client::{self, ACKS_ALL, PATIENCE};
use crate::bench::workload::Shape;
use crate::model::{ProducerEpoch, ProducerId, Sequence, Timestamp, TopicId};
use crate::record::{BatchBuilder, Restamper};
use crate::wire::decode_request;
use crate::wire::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};

/// Behind the size, the API key and the version.
const CORRELATION_ID_AT: usize = 8;

pub struct Template {
    frame: Bytes,
    /// Where the partition's index and the batch lie, for each batch of the frame.
    slots: Vec<(usize, usize)>,
    batch_bytes: usize,
    restamper: Restamper,
    records: i32,
    /// Each partition with its next sequence.
    partitions: Vec<(usize, Sequence)>,
    next: usize,
}

impl Template {
    /// The `place` among the topic's producers sets where this one starts its round of the `partitions`.
    pub fn new(
        topic_id: TopicId,
        partitions: &[usize],
        shape: Shape,
        (id, epoch): (ProducerId, ProducerEpoch),
        place: usize,
    ) -> Self {
        let (mut builder, mut rng) = (BatchBuilder::default(), fastrand::Rng::with_seed(place as u64));
        builder.producer(id, epoch, Sequence(0));
        for _ in 0..shape.records {
            let value: Vec<u8> = iter::repeat_with(|| rng.u8(..)).take(shape.value_bytes).collect();
            builder.record(Timestamp(0), None, Some(&value));
        }
        let batch = Bytes::from(builder.build());
        let batches = shape.batches.min(partitions.len());
        let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.clone()) }; batches];
        let topic_data = vec![TopicProduceData { topic_id, partition_data, ..Default::default() }];
        let timeout_ms = PATIENCE.as_millis() as i32;
        let request = ProduceRequest { transactional_id: None, acks: ACKS_ALL, timeout_ms, topic_data };
        let frame = Bytes::from(client::frame(0, &request));
        Self {
            slots: slots(&frame),
            frame,
            batch_bytes: batch.len(),
            restamper: Restamper::new(&batch),
            records: shape.records as i32,
            partitions: partitions.iter().map(|&index| (index, Sequence(0))).collect(),
            next: place * batches % partitions.len(),
        }
    }

    pub fn frame(&self) -> &[u8] {
        &self.frame
    }

    pub fn batches(&self) -> usize {
        self.slots.len()
    }

    /// The bytes of the batches in one request.
    pub fn payload_bytes(&self) -> u64 {
        (self.batch_bytes * self.slots.len()) as u64
    }

    /// Turns a copy of [`frame`](Self::frame), which may have been patched before, into the producer's next request.
    pub fn patch(&mut self, frame: &mut [u8], correlation_id: i32, now: Timestamp) {
        frame[CORRELATION_ID_AT..][..4].copy_from_slice(&correlation_id.to_be_bytes());
        for &(index_at, batch_at) in &self.slots {
            let (index, sequence) = &mut self.partitions[self.next];
            frame[index_at..][..4].copy_from_slice(&(*index as i32).to_be_bytes());
            self.restamper.restamp(&mut frame[batch_at..], *sequence, now);
            *sequence = sequence.plus(self.records);
            self.next = (self.next + 1) % self.partitions.len();
        }
    }
}

/// Decoded batches share their frame, which tells where they lie. Before each is its length, and before that its index.
fn slots(frame: &Bytes) -> Vec<(usize, usize)> {
    let request = decode_request::<ProduceRequest>(&frame.slice(4..)).expect("we encoded it");
    let batches = request.topic_data[0].partition_data.iter().flat_map(|partition| &partition.records);
    let slot = |batch: &Bytes| {
        let batch_at = batch.as_ptr().addr() - frame.as_ptr().addr();
        let varint_bytes = (batch.len() + 1).ilog2() as usize / 7 + 1;
        (batch_at - varint_bytes - 4, batch_at)
    };
    batches.map(slot).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::workload::WORKLOADS;
    use crate::record::{CheckedBatch, Rules};
    use crate::wire::RequestHeader;

    #[test]
    fn patched_requests_go_round_the_partitions_with_sound_batches_in_sequence() {
        for shape in WORKLOADS.iter().filter_map(|workload| Some(workload.traffic()?.shape)) {
            let all: Vec<_> = (0..shape.partitions).collect();
            let mut template = Template::new(TopicId::default(), &all, shape, (ProducerId(7), ProducerEpoch(1)), 3);
            let (mut frame, mut written) = (template.frame().to_vec(), vec![0; shape.partitions]);
            for request in 0..(3 * shape.partitions / shape.batches) as i32 {
                let now = Timestamp(1000 + i64::from(request));
                template.patch(&mut frame, request, now);
                let sent = Bytes::copy_from_slice(&frame[4..]);
                assert_eq!(RequestHeader::peek(&sent).unwrap().correlation_id, request);
                let (batch_bytes_max, unpacked_bytes_max) = (1 << 20, 1 << 20);
                let rules = Rules {
                    unpacked_bytes_max,
                    before_max_ms: 0,
                    after_max_ms: 0,
                    ..Rules::any_up_to(batch_bytes_max, now)
                };
                for partition in &decode_request::<ProduceRequest>(&sent).unwrap().topic_data[0].partition_data {
                    let batch = CheckedBatch::parse(partition.records.clone().unwrap(), &rules).unwrap();
                    let (producer, written) = (batch.producer().unwrap(), &mut written[partition.index as usize]);
                    assert_eq!((producer.id, producer.first), (ProducerId(7), Sequence(*written as i32)));
                    *written += batch.records();
                }
            }
            assert_eq!(written, vec![3 * shape.records as i64; shape.partitions]);
        }
    }

    #[test]
    fn a_request_names_only_its_leaders_partitions_and_each_once() {
        let shape = Shape { partitions: 9, producers: 1, batches: 5, records: 1, value_bytes: 10 };
        let mut template = Template::new(TopicId::default(), &[1, 4, 7], shape, (ProducerId(7), ProducerEpoch(1)), 0);
        let mut frame = template.frame().to_vec();
        template.patch(&mut frame, 0, Timestamp(0));
        let request = decode_request::<ProduceRequest>(&Bytes::from(frame).slice(4..)).unwrap();
        let named: Vec<_> = request.topic_data[0].partition_data.iter().map(|partition| partition.index).collect();
        assert_eq!(named, [1, 4, 7]);
    }
}
