//! Clients that look up the offsets of random timestamps, in a log whose records are a millisecond apart.

use anyhow::{Result, ensure};
use fastrand::Rng;
use nix::sys::epoll::Epoll;
use ringmill::internal::wire::list_offsets::{ListOffsetsRequest, ListOffsetsResponse};
use ringmill::internal::{BatchBuilder, Codec, Timestamp};

use super::callers::{Caller, Callers};
use super::payload;
use crate::client::{self, check_each, wall_time};
use crate::topic::{Leader, Topic};
use crate::traffic::Traffic;

/// The size of the values in all partitions together.
const LOG_BYTES: usize = 300_000_000;

pub struct Lookup {
    request: ListOffsetsRequest,
    partitions: Vec<usize>,
    log: Log,
    rng: Rng,
    expected_offset: i64,
}

/// What each partition holds.
#[derive(Clone, Copy)]
struct Log {
    first_timestamp: i64,
    records: i64,
}

/// Writes the log first.
pub fn open(epoll: &Epoll, topic: &Topic, leaders: &[Leader], traffic: &Traffic) -> Result<Callers<Lookup>> {
    let batches = LOG_BYTES.div_ceil(topic.partitions * traffic.records * traffic.value_bytes);
    let records = (batches * traffic.records) as i64;
    let log = Log { first_timestamp: wall_time().0 - records, records };
    leaders.iter().try_for_each(|leader| log.write(topic, leader, traffic))?;
    let open = |(seed, leader): (u64, &Leader)| {
        let (request, partitions) = (topic.list_latest_offsets(&leader.partitions[..1]), leader.partitions.clone());
        let lookup = Lookup { request, partitions, log, rng: Rng::with_seed(seed), expected_offset: 0 };
        Ok((client::connect(leader.address)?, lookup))
    };
    let lookups = (0..traffic.producers as u64).zip(leaders.iter().cycle()).map(open);
    Callers::new(epoll, lookups.collect::<Result<_>>()?, records)
}

impl Log {
    fn write(self, topic: &Topic, leader: &Leader, traffic: &Traffic) -> Result<()> {
        let mut connection = client::connect(leader.address)?;
        let value = payload::value(&mut Rng::with_seed(0), Codec::None, traffic.value_bytes);
        for first in (0..self.records).step_by(traffic.records) {
            let mut builder = BatchBuilder::default();
            for offset in (first..).take(traffic.records) {
                builder.record(Timestamp(self.first_timestamp + offset), None, Some(&value));
            }
            let batch = builder.build();
            topic.append(&mut connection, leader.partitions.iter().map(|&index| (index, batch.clone())))?;
        }
        Ok(())
    }
}

impl Caller for Lookup {
    type Request = ListOffsetsRequest;

    fn next_request(&mut self) -> &ListOffsetsRequest {
        self.expected_offset = self.rng.i64(0..self.log.records);
        let partition = &mut self.request.topics[0].partitions[0];
        partition.partition_index = self.partitions[self.rng.usize(..self.partitions.len())] as i32;
        partition.timestamp = self.log.first_timestamp + self.expected_offset;
        &self.request
    }

    fn check(&self, response: &ListOffsetsResponse) -> Result<()> {
        check_each!("ListOffsets", response, topics.partitions);
        let (found, expected) = (response.topics[0].partitions[0].offset, self.expected_offset);
        ensure!(found == expected, "ListOffsets returned offset {found} for the timestamp of offset {expected}");
        Ok(())
    }
}
