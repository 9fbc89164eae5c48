//! A consumer's connection to one broker. It fetches with Kafka's default settings, and checks that batches are
//! consecutive.

use std::mem;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use ringmill::internal::wire::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, Records};
use ringmill::internal::{BatchHeader, Offset};

use super::work::{BatchId, Work};
use crate::client::{self, Connection, check, eventually};
use crate::topic::{Leader, Topic};
use crate::traffic::Traffic;

const PARTITION_BYTES_MAX: i32 = 1 << 20;
pub const FETCH_BYTES_MAX: i32 = 50 << 20;
pub const WAIT_MS_MAX: i32 = 500;

pub struct Consumer {
    connection: Connection,
    topic: FetchTopic,
    /// The next request, without its topic.
    request: FetchRequest,
    /// In the order of the partitions.
    positions: Vec<(usize, Offset)>,
    /// The indexes in `positions` that have changed since the fetch session was last updated.
    moved: Vec<usize>,
}

impl Consumer {
    fn new(connection: Connection, topic: &Topic, partitions: impl Iterator<Item = usize>) -> Self {
        let request = FetchRequest {
            max_wait_ms: WAIT_MS_MAX,
            min_bytes: 1,
            max_bytes: FETCH_BYTES_MAX,
            session_epoch: 0,
            ..Default::default()
        };
        let topic = FetchTopic { topic: topic.name.clone(), topic_id: topic.id, partitions: Vec::new() };
        let positions = partitions.map(|index| (index, Offset(0))).collect();
        Self { connection, topic, request, positions, moved: Vec::new() }
    }

    /// Opens the connections of a group's consumers, and divides the partitions among them.
    pub fn open_group(
        topic: &Topic,
        leaders: &[Leader],
        connect: impl Fn(&Leader) -> Result<Connection>,
        traffic: &Traffic,
    ) -> Result<Vec<Self>> {
        let mut group = Vec::new();
        for (leader, member) in leaders.iter().flat_map(|it| (0..traffic.consumers).map(move |member| (it, member))) {
            let mut own = leader.partitions.iter().copied().filter(|it| it % traffic.consumers == member).peekable();
            if own.peek().is_some() {
                let mut consumer = Self::new(connect(leader)?, topic, own);
                consumer.request.isolation_level = i8::from(traffic.transactional);
                group.push(consumer);
            }
        }
        Ok(group)
    }

    /// A consumer of the first partition in a follower's rack, which goes where the leader sends it (KIP-392).
    pub fn open_at_follower(topic: &Topic) -> Result<Self> {
        let placement = topic.placement()?;
        let (leader, partition) = (placement.leader(0)?, &placement.partitions[0]);
        let follower = partition.replica_nodes.iter().find(|&&id| id != partition.leader_id);
        let follower = *follower.context("the partition has no follower")?;
        let rack = placement.broker(follower)?.rack.clone().context("the follower has no rack")?;
        let ask = |address| {
            let mut consumer = Self::new(client::connect(address)?, topic, 0..1);
            consumer.request.rack_id = rack.clone();
            let request = consumer.next_request();
            let response = consumer.connection.call(&request)?;
            anyhow::Ok((consumer, response))
        };
        eventually(|| {
            let (_, response) = ask(leader)?;
            let answer = response.responses.iter().flat_map(|topic| &topic.partitions).next();
            let sent_to = answer.map(|answer| answer.preferred_read_replica);
            ensure!(sent_to == Some(follower), "the leader does not send a consumer in {rack} to broker {follower}");
            let (mut consumer, response) = ask(placement.address(follower)?)?;
            consumer.consume(&response, &mut |_, _| {})?;
            Ok(consumer)
        })
    }

    /// Makes the socket non-blocking, and has `epoll` report its responses.
    pub fn watch(&self, epoll: &Epoll, token: u64) -> Result<()> {
        self.connection.socket().set_nonblocking(true)?;
        Ok(epoll.add(self.connection.socket(), EpollEvent::new(EpollFlags::EPOLLIN, token))?)
    }

    pub fn partitions(&self) -> usize {
        self.positions.len()
    }

    pub fn rewind(&mut self) {
        self.positions.iter_mut().for_each(|(_, position)| *position = Offset(0));
        self.request.session_epoch = 0;
    }

    pub fn fetch(&mut self) -> Result<()> {
        let request = self.next_request();
        Ok(self.connection.send(&request)?)
    }

    /// Reads once, and reports each batch if a fetch has completed. Returns whether one has.
    pub fn poll(&mut self, arrived: &mut impl FnMut(BatchId, Work)) -> Result<bool> {
        self.connection.fill()?;
        let Some(response) = self.connection.take::<FetchRequest>()? else { return Ok(false) };
        self.consume(&response, arrived).map(|()| true)
    }

    fn next_request(&mut self) -> FetchRequest {
        let mut places = mem::take(&mut self.moved);
        if self.request.session_epoch == 0 {
            places = (0..self.positions.len()).collect();
        }
        let partition = |&place: &usize| FetchPartition {
            partition: self.positions[place].0 as i32,
            fetch_offset: self.positions[place].1.0,
            partition_max_bytes: PARTITION_BYTES_MAX,
            ..Default::default()
        };
        let topic = || FetchTopic { partitions: places.iter().map(partition).collect(), ..self.topic.clone() };
        FetchRequest { topics: Vec::from_iter((!places.is_empty()).then(topic)), ..self.request.clone() }
    }

    fn consume(&mut self, response: &FetchResponse, arrived: &mut impl FnMut(BatchId, Work)) -> Result<()> {
        check(response.error_code, "Fetch")?;
        let next_epoch = self.request.session_epoch.checked_add(1).unwrap_or(1);
        self.request.session_id = response.session_id;
        self.request.session_epoch = if response.session_id == 0 { 0 } else { next_epoch };
        for partition in response.responses.iter().flat_map(|topic| &topic.partitions) {
            let (index, elsewhere) = (partition.partition_index as usize, partition.preferred_read_replica);
            check(partition.error_code, "Fetch").with_context(|| format!("partition {index}"))?;
            ensure!(elsewhere < 0, "the consumer of partition {index} was sent on to broker {elsewhere}");
            let mut aborted = partition.aborted_transactions.iter().flatten();
            ensure!(aborted.next().is_none(), "partition {index} holds an aborted transaction");
            let place = self.positions.binary_search_by_key(&index, |&(index, _)| index);
            let (Ok(place), Records::Inline(batches)) = (place, &partition.records) else {
                bail!("Fetch was answered for partition {index}, which it did not name");
            };
            let position = &mut self.positions[place];
            let start = position.1;
            advance(position, batches, arrived).with_context(|| format!("partition {index}"))?;
            self.moved.extend((position.1 != start).then_some(place));
        }
        Ok(())
    }
}

/// Advances past the whole batches. Markers do not count as work. Kafka may end a response with a partial batch.
fn advance(
    (partition, position): &mut (usize, Offset),
    mut batches: &[u8],
    arrived: &mut impl FnMut(BatchId, Work),
) -> Result<()> {
    while let Some(header) = BatchHeader::view(batches).filter(|header| header.size() <= batches.len()) {
        ensure!(header.base_offset() == *position, "offset {} came in the place of {position}", header.base_offset());
        if !header.is_control() {
            let producer = header.producer().with_context(|| format!("offset {position} has no producer"))?;
            let origin =
                BatchId { partition: *partition, producer: (producer.id, producer.epoch), first: producer.first };
            arrived(origin, origin.work((header.next_offset() - *position) as u64, header.size()));
        }
        *position = header.next_offset();
        batches = &batches[header.size()..];
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use ringmill::internal::BatchBuilder;
    use ringmill::internal::{ProducerEpoch, ProducerId, Sequence, Timestamp};

    #[test]
    fn a_part_of_a_batch_does_not_count_and_a_repeated_one_is_an_error() {
        let mut builder = BatchBuilder::default();
        builder.producer(ProducerId(1), ProducerEpoch(0), Sequence(0));
        let batch = builder.record(Timestamp(0), None, None).record(Timestamp(0), None, None).build();
        let (twice, mut position, mut work) = (batch.repeat(2), (0, Offset(0)), Work::default());
        advance(&mut position, &twice[..twice.len() - 1], &mut |_, more| work += more).unwrap();
        assert_eq!((work.records, work.bytes, position.1), (2, batch.len() as u64, Offset(2)));
        let error = advance(&mut position, &batch, &mut |_, _| {}).unwrap_err();
        assert_eq!(error.to_string(), "offset 0 came in the place of 2");
    }
}
