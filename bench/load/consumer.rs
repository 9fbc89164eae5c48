//! One consumer, which fetches as Kafka's own does by default, and checks that each batch is the next.

use std::net::SocketAddr;
use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};

use super::Work;
use crate::bench::client::{Connection, check, eventually};
use crate::bench::topic::Topic;
use crate::model::{Offset, TopicId};
use crate::record::BatchHeader;
use crate::wire::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, Records};

const PARTITION_BYTES_MAX: i32 = 1 << 20;
const FETCH_BYTES_MAX: i32 = 50 << 20;
const WAIT_MS_MAX: i32 = 500;

pub struct Consumer {
    connection: Connection,
    topic_id: TopicId,
    /// Its `client.rack`, or empty.
    rack: String,
    isolation_level: i8,
    partitions: Range<usize>,
    positions: Vec<Offset>,
    bytes_since_start: u64,
    session_id: i32,
    session_epoch: i32,
}

impl Consumer {
    pub fn open(address: SocketAddr, topic: &Topic, partitions: Range<usize>) -> Result<Self> {
        let (connection, positions) = (Connection::open(address)?, vec![Offset(0); partitions.len()]);
        let (topic_id, rack) = (topic.id, String::new());
        Ok(Self {
            connection,
            topic_id,
            rack,
            isolation_level: 0,
            partitions,
            positions,
            bytes_since_start: 0,
            session_id: 0,
            session_epoch: 0,
        })
    }

    /// A consumer of the first partition in a follower's rack, which goes where the leader sends it (KIP-392).
    pub fn open_at_follower(topic: &Topic) -> Result<Self> {
        let placement = topic.placement()?;
        let (leader, partition) = (placement.leader(0)?, &placement.partitions[0]);
        let follower = partition.replica_nodes.iter().find(|&&id| id != partition.leader_id);
        let follower = *follower.context("the partition has no follower")?;
        let rack = placement.broker(follower)?.rack.clone().context("the follower has no rack")?;
        let open = |address| Self::open(address, topic, 0..1).map(|consumer| Self { rack: rack.clone(), ..consumer });
        eventually(|| {
            let mut asking = open(leader)?;
            let response = asking.connection.call(&asking.request())?;
            let answer = response.responses.iter().flat_map(|topic| &topic.partitions).next();
            let sent_to = answer.map(|answer| answer.preferred_read_replica);
            ensure!(sent_to == Some(follower), "the leader does not send a consumer in {rack} to broker {follower}");
            let mut consumer = open(placement.address(follower)?)?;
            consumer.fetch()?;
            Ok(consumer)
        })
    }

    /// With `isolation.level=read_committed`.
    pub fn of_committed(self) -> Self {
        Self { isolation_level: 1, ..self }
    }

    pub fn bytes_since_start(&self) -> u64 {
        self.bytes_since_start
    }

    pub fn rewind(&mut self) {
        self.positions.fill(Offset(0));
        self.bytes_since_start = 0;
    }

    /// Waits for one fetch.
    pub fn fetch(&mut self) -> Result<Work> {
        let response = self.connection.call(&self.request())?;
        self.consume(response)
    }

    /// Sends a fetch, and leaves the rest to [`poll`](Self::poll).
    pub fn start_polling(&mut self) -> Result<()> {
        self.fetch_again()?;
        Ok(self.connection.stream.set_nonblocking(true)?)
    }

    /// What a fetch has brought, if one has ended. The next waits for [`fetch_again`](Self::fetch_again).
    pub fn poll(&mut self) -> Result<Option<Work>> {
        self.connection.fill()?;
        self.connection.take::<FetchRequest>()?.map(|response| self.consume(response)).transpose()
    }

    pub fn fetch_again(&mut self) -> Result<()> {
        self.connection.send(&self.request())
    }

    fn request(&self) -> FetchRequest {
        let partition = |(index, position): (usize, &Offset)| FetchPartition {
            partition: index as i32,
            fetch_offset: position.0,
            partition_max_bytes: PARTITION_BYTES_MAX,
            ..Default::default()
        };
        let partitions = self.partitions.clone().zip(&self.positions).map(partition).collect();
        FetchRequest {
            max_wait_ms: WAIT_MS_MAX,
            min_bytes: 1,
            max_bytes: FETCH_BYTES_MAX,
            isolation_level: self.isolation_level,
            session_id: self.session_id,
            session_epoch: self.session_epoch,
            topics: vec![FetchTopic { topic: String::new(), topic_id: self.topic_id, partitions }],
            rack_id: self.rack.clone(),
            ..Default::default()
        }
    }

    fn consume(&mut self, response: FetchResponse) -> Result<Work> {
        check(response.error_code, "Fetch")?;
        self.session_id = response.session_id;
        self.session_epoch = if self.session_id == 0 { 0 } else { self.session_epoch.checked_add(1).unwrap_or(1) };
        let mut work = Work::default();
        for partition in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let index = partition.partition_index;
            check(partition.error_code, "Fetch").with_context(|| format!("partition {index}"))?;
            let elsewhere = partition.preferred_read_replica;
            ensure!(elsewhere < 0, "the consumer of partition {index} was sent on to broker {elsewhere}");
            let mut aborted = partition.aborted_transactions.iter().flatten();
            ensure!(aborted.next().is_none(), "partition {index} holds an aborted transaction");
            let position = self.positions.get_mut((index as usize).wrapping_sub(self.partitions.start));
            let (Some(position), Records::Inline(batches)) = (position, &partition.records) else {
                bail!("Fetch was answered for partition {index}, which it did not name");
            };
            work += advance(position, batches).with_context(|| format!("partition {index}"))?;
        }
        self.bytes_since_start += work.bytes;
        Ok(work)
    }
}

/// Moves past the whole batches, of which markers are no work. Kafka may end a reply with a part of one.
fn advance(position: &mut Offset, mut batches: &[u8]) -> Result<Work> {
    let mut work = Work::default();
    while let Some(header) = BatchHeader::view(batches).filter(|header| header.size() <= batches.len()) {
        ensure!(header.base_offset() == *position, "offset {} came in the place of {position}", header.base_offset());
        if !header.is_control() {
            work += Work { records: (header.next_offset() - *position) as u64, bytes: header.size() as u64 };
        }
        *position = header.next_offset();
        batches = &batches[header.size()..];
    }
    Ok(work)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Timestamp;
    use crate::record::BatchBuilder;

    #[test]
    fn a_part_of_a_batch_does_not_count_and_a_repeated_one_is_an_error() {
        let batch = BatchBuilder::default().record(Timestamp(0), None, None).record(Timestamp(0), None, None).build();
        let (twice, mut position) = (batch.repeat(2), Offset(0));
        let work = advance(&mut position, &twice[..twice.len() - 1]).unwrap();
        assert_eq!((work.records, work.bytes, position), (2, batch.len() as u64, Offset(2)));
        assert_eq!(advance(&mut position, &batch).unwrap_err().to_string(), "offset 0 came in the place of 2");
    }
}
