//! A Produce request that is built once and then patched, so that sending one has no cost per byte.

use bytes::Bytes;
use ringmill::internal::wire::produce::{PartitionProduceData, ProduceRequest, TopicProduceData};
use ringmill::internal::wire::{Request, decode_request};
use ringmill::internal::{BatchBuilder, ProducerEpoch, ProducerId, Restamper, Sequence, Timestamp};

use super::payload;
use super::work::{BatchId, Work};
use crate::client::{self, ACKS_ALL, TIMEOUT_MS};
use crate::traffic::Traffic;

/// Behind the size, the API key and the version.
const CORRELATION_ID_AT: usize = 8;
/// Sequences count modulo this.
const SEQUENCES: u64 = 1 << 31;

pub struct Template {
    frame: Bytes,
    /// Where the partition's index and the batch lie, for each batch of the frame.
    slots: Vec<(usize, usize)>,
    batch_bytes: usize,
    restamper: Restamper,
    producer: (ProducerId, ProducerEpoch),
    /// In each batch.
    records: u64,
    /// Each partition with the records that it has been sent.
    partitions: Vec<(usize, u64)>,
    first: usize,
    next: usize,
}

impl Template {
    /// The `place` among the topic's producers sets where this one starts its round of the `partitions`.
    pub fn new(
        version: i16,
        topic: TopicProduceData,
        partitions: &[usize],
        traffic: &Traffic,
        producer: (ProducerId, ProducerEpoch),
        place: usize,
    ) -> Self {
        let batch = Bytes::from(batch(traffic, producer, place));
        let batches = traffic.batches.min(partitions.len());
        let partition_data = vec![PartitionProduceData { index: 0, records: Some(batch.clone()) }; batches];
        let topic_data = vec![TopicProduceData { partition_data, ..topic }];
        let request = ProduceRequest { transactional_id: None, acks: ACKS_ALL, timeout_ms: TIMEOUT_MS, topic_data };
        let (frame, first) = (Bytes::from(client::frame(version, 0, &request)), place * batches % partitions.len());
        Self {
            slots: slots(&frame, version),
            frame,
            batch_bytes: batch.len(),
            restamper: Restamper::new(&batch),
            producer,
            records: traffic.records as u64,
            partitions: partitions.iter().map(|&index| (index, 0)).collect(),
            first,
            next: first,
        }
    }

    pub fn frame(&self) -> &[u8] {
        &self.frame
    }

    pub fn batches(&self) -> usize {
        self.slots.len()
    }

    /// In one request.
    pub fn records(&self) -> u64 {
        self.records * self.slots.len() as u64
    }

    pub fn records_sent(&self, place: usize) -> u64 {
        self.partitions[place].1
    }

    /// Which request, counted from the first, carried the batch with this sequence to the partition at `place`.
    pub fn request_of(&self, place: usize, first: Sequence) -> u64 {
        let (sent, count) = (self.records_sent(place), self.partitions.len());
        let round = sent.saturating_sub(sent.wrapping_sub(first.0 as u64) % SEQUENCES) / self.records;
        (round * count as u64 + ((place + count - self.first) % count) as u64) / self.slots.len() as u64
    }

    /// Turns a copy of [`frame`](Self::frame), which may have been patched before, into the producer's next request.
    pub fn patch(&mut self, frame: &mut [u8], correlation_id: i32, now: Timestamp) -> Work {
        let mut work = Work::default();
        frame[CORRELATION_ID_AT..][..4].copy_from_slice(&correlation_id.to_be_bytes());
        for &(index_at, batch_at) in &self.slots {
            let (partition, sent) = &mut self.partitions[self.next];
            let first = Sequence((*sent % SEQUENCES) as i32);
            frame[index_at..][..4].copy_from_slice(&(*partition as i32).to_be_bytes());
            self.restamper.restamp(&mut frame[batch_at..], first, now);
            work +=
                BatchId { partition: *partition, producer: self.producer, first }.work(self.records, self.batch_bytes);
            *sent += self.records;
            self.next = (self.next + 1) % self.partitions.len();
        }
        work
    }
}

fn batch(traffic: &Traffic, producer: (ProducerId, ProducerEpoch), place: usize) -> Vec<u8> {
    let (mut builder, mut rng) = (BatchBuilder::default(), fastrand::Rng::with_seed(place as u64));
    builder.producer(producer.0, producer.1, Sequence(0));
    for _ in 0..traffic.records {
        builder.record(Timestamp(0), None, Some(&payload::value(&mut rng, traffic.codec, traffic.value_bytes)));
    }
    builder.build_compressed(traffic.codec)
}

/// The size of the first producer's batches, after compression.
pub fn batch_bytes(traffic: &Traffic) -> usize {
    batch(traffic, (ProducerId(0), ProducerEpoch(0)), 0).len()
}

/// Decoded batches are slices of their frame, which gives their positions. Each follows its length, and that its
/// partition index.
fn slots(frame: &Bytes, version: i16) -> Vec<(usize, usize)> {
    let request = decode_request::<ProduceRequest>(&frame.slice(4..)).expect("we encoded it");
    let batches = request.topic_data[0].partition_data.iter().flat_map(|partition| &partition.records);
    let slot = |batch: &Bytes| {
        let batch_at = batch.as_ptr().addr() - frame.as_ptr().addr();
        let varint_bytes = (batch.len() + 1).ilog2() as usize / 7 + 1;
        (batch_at - if version < ProduceRequest::FIRST_FLEXIBLE { 4 } else { varint_bytes } - 4, batch_at)
    };
    batches.map(slot).collect()
}

#[cfg(test)]
mod tests {
    use ringmill::internal::wire::RequestHeader;
    use ringmill::internal::{Codec, for_each_record, verify_batch};

    use super::*;

    fn template(version: i16, partitions: &[usize], traffic: &Traffic) -> Template {
        Template::new(version, TopicProduceData::default(), partitions, traffic, (ProducerId(7), ProducerEpoch(1)), 3)
    }

    #[test]
    fn patched_requests_go_round_the_partitions_with_valid_batches_that_identify_their_request() {
        let keyed = Traffic { partitions: 7, batches: 3, ..Traffic::default() };
        let packed = |codec| Traffic { codec, ..Traffic::bulk() };
        for (version, traffic) in [(13, keyed.clone()), (8, keyed), (13, packed(Codec::Lz4)), (9, packed(Codec::Zstd))]
        {
            let mut template = template(version, &Vec::from_iter(0..traffic.partitions), &traffic);
            let (mut frame, mut written) = (template.frame().to_vec(), vec![0; traffic.partitions]);
            for request in 0..(3 * traffic.partitions / traffic.batches) as i32 {
                let now = Timestamp(1000 + i64::from(request));
                template.patch(&mut frame, request, now);
                let sent = Bytes::copy_from_slice(&frame[4..]);
                assert_eq!(RequestHeader::peek(&sent).unwrap().correlation_id, request);
                for partition in &decode_request::<ProduceRequest>(&sent).unwrap().topic_data[0].partition_data {
                    let batch = partition.records.as_ref().unwrap();
                    let header = verify_batch(batch).unwrap();
                    let (producer, index) = (header.producer().unwrap(), partition.index as usize);
                    assert_eq!((producer.id, producer.first), (ProducerId(7), Sequence(written[index] as i32)));
                    assert_eq!(template.request_of(index, producer.first), request as u64);
                    for_each_record(batch, |record| {
                        assert_eq!(record.timestamp, now);
                        written[index] += 1;
                    })
                    .unwrap();
                }
            }
            assert_eq!(written, vec![3 * traffic.records as i64; traffic.partitions]);
        }
    }

    #[test]
    fn a_request_names_only_its_leaders_partitions_and_each_once() {
        let mut template = template(13, &[1, 4, 7], &Traffic { partitions: 9, batches: 5, ..Traffic::default() });
        let mut frame = template.frame().to_vec();
        template.patch(&mut frame, 0, Timestamp(0));
        let request = decode_request::<ProduceRequest>(&Bytes::from(frame).slice(4..)).unwrap();
        let named: Vec<_> = request.topic_data[0].partition_data.iter().map(|partition| partition.index).collect();
        assert_eq!(named, [1, 4, 7]);
    }
}
