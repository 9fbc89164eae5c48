//! A share group whose members behave like Kafka's Java share consumer with its defaults: each has one fetch in flight
//! to each of its leaders, and accepts all that a fetch returned with the next one.
//!
//! The members exist for one turn, because a broker is suspended between its turns, and they would time out.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use ringmill::internal::BatchHeader;
use ringmill::internal::client::Offsets;
use ringmill::internal::client::share::{
    AcknowledgeType, AcquireMode, FetchLimits, ShareMember, ShareSession, alter_offsets_request,
};
use ringmill::internal::wire::fetch::Records;
use ringmill::internal::wire::group::delete_groups::DeleteGroupsRequest;
use ringmill::internal::wire::share::share_fetch::{PartitionData, ShareFetchRequest, ShareFetchResponse};
use ringmill::internal::wire::share::share_group_heartbeat::ShareGroupHeartbeatRequest;

use super::consumer::{FETCH_BYTES_MAX, WAIT_MS_MAX};
use super::work::{BatchId, Work};
use crate::client::{self, Connection, CoordinatorType, check, check_each, eventually};
use crate::topic::{Leader, Topic};

const LIMITS: FetchLimits =
    FetchLimits { wait_ms: WAIT_MS_MAX, bytes: FETCH_BYTES_MAX, records: 500, mode: AcquireMode::BatchOptimized };

pub struct ShareGroup {
    name: String,
    topic: Topic,
    size: usize,
}

/// The members' sockets. Each has the epoll token of its index: first the heartbeats', and then the fetches'.
pub struct ShareConsumers {
    heartbeats: Vec<Heartbeats>,
    fetchers: Vec<Fetcher>,
}

/// A member's connection to the coordinator.
struct Heartbeats {
    connection: Connection,
    member: ShareMember,
    /// `None` while a heartbeat is in flight.
    due: Option<Instant>,
}

/// A member's connection to one leader. It always has a fetch in flight.
struct Fetcher {
    connection: Connection,
    session: ShareSession,
    /// The partitions that the fetch in flight acknowledges.
    acknowledging: Vec<i32>,
}

impl ShareGroup {
    /// The group starts at the beginning of the topic.
    pub fn create(topic: &Topic, number: usize, size: usize) -> Result<Self> {
        let group = Self { name: format!("{}-{number}", topic.name), topic: topic.clone(), size };
        let starts = Offsets::from_iter((0..topic.partitions).map(|index| ((topic.name.clone(), index as i32), 0)));
        eventually(|| {
            let response = group.connect()?.call(&alter_offsets_request(&group.name, &starts))?;
            check(response.error_code, "AlterShareGroupOffsets")?;
            check_each!("AlterShareGroupOffsets", response, responses.partitions);
            Ok(())
        })?;
        Ok(group)
    }

    pub fn delete(&self) -> Result<()> {
        let response = self.connect()?.call(&DeleteGroupsRequest { groups_names: vec![self.name.clone()] })?;
        check_each!("DeleteGroups", response, results);
        Ok(())
    }

    fn connect(&self) -> Result<Connection> {
        client::connect(client::find_coordinator(&mut self.topic.connect()?, CoordinatorType::Group, &self.name)?)
    }

    /// Returns once the coordinator's assignment has settled, and every member is fetching.
    pub fn join(&self) -> Result<ShareConsumers> {
        let new = |_| {
            let member = ShareMember::new(&self.name, &self.topic.name, self.topic.id);
            Ok(Heartbeats { connection: self.connect()?, member, due: None })
        };
        let mut heartbeats = (0..self.size).map(new).collect::<Result<Vec<_>>>()?;
        eventually(|| self.settle(&mut heartbeats))?;
        let (leaders, mut fetchers) = (self.topic.leaders()?, Vec::new());
        for member in heartbeats.iter().map(|it| &it.member) {
            for leader in &leaders {
                fetchers.extend(Fetcher::open(member, leader)?);
            }
        }
        Ok(ShareConsumers { heartbeats, fetchers })
    }

    /// Sends a heartbeat for each member, and spreads their next ones over the interval. Fails unless all had their
    /// assignments already.
    fn settle(&self, heartbeats: &mut [Heartbeats]) -> Result<()> {
        let mut is_settled = true;
        for (place, Heartbeats { connection, member, due }) in (1..).zip(heartbeats.iter_mut()) {
            let before = member.partitions().clone();
            let interval = member.on_heartbeat(connection.call(&member.heartbeat_request())?)?;
            *due = Some(Instant::now() + interval * place / self.size as u32);
            is_settled &= !before.is_empty() && before == *member.partitions();
        }
        let is_assigned = |index| heartbeats.iter().any(|it| it.member.partitions().contains(&(index as i32)));
        ensure!(
            is_settled && (0..self.topic.partitions).all(is_assigned),
            "a share group's assignment does not settle"
        );
        Ok(())
    }
}

impl ShareConsumers {
    /// Makes the sockets non-blocking, and has `epoll` report them with the tokens from `first`.
    pub fn watch(&self, epoll: &Epoll, first: u64) -> Result<()> {
        let connections = self.heartbeats.iter().map(|it| &it.connection);
        for (token, connection) in (first..).zip(connections.chain(self.fetchers.iter().map(|it| &it.connection))) {
            connection.socket().set_nonblocking(true)?;
            epoll.add(connection.socket(), EpollEvent::new(EpollFlags::EPOLLIN, token))?;
        }
        Ok(())
    }

    pub fn send_due_heartbeats(&mut self, now: Instant) -> Result<()> {
        for Heartbeats { connection, member, due } in &mut self.heartbeats {
            if due.take_if(|due| *due <= now).is_some() {
                connection.send(&member.heartbeat_request())?;
            }
        }
        Ok(())
    }

    /// Reads once from a ready socket, and reports what has arrived of each batch.
    pub fn serve(&mut self, index: usize, arrived: &mut Arrived<'_>) -> Result<()> {
        match index.checked_sub(self.heartbeats.len()) {
            Some(index) => self.fetchers[index].serve(arrived),
            None => self.heartbeats[index].serve(),
        }
    }

    /// Waits until the last acknowledgements are confirmed, closes the sessions, and leaves the group.
    pub fn leave(self) -> Result<()> {
        self.fetchers.into_iter().try_for_each(Fetcher::close)?;
        self.heartbeats.into_iter().try_for_each(Heartbeats::leave)
    }
}

impl Heartbeats {
    fn serve(&mut self) -> Result<()> {
        self.connection.fill()?;
        let Some(response) = self.connection.take::<ShareGroupHeartbeatRequest>()? else { return Ok(()) };
        let before = self.member.partitions().clone();
        self.due = Some(Instant::now() + self.member.on_heartbeat(response)?);
        ensure!(before == *self.member.partitions(), "a share consumer's assignment changed during a turn");
        Ok(())
    }

    fn leave(mut self) -> Result<()> {
        self.connection.socket().set_nonblocking(false)?;
        if self.due.is_none() {
            self.connection.receive::<ShareGroupHeartbeatRequest>()?;
        }
        check(self.connection.call(&self.member.leave_request())?.error_code, "ShareGroupHeartbeat")
    }
}

impl Fetcher {
    /// `None` if the leader has none of the member's partitions.
    fn open(member: &ShareMember, leader: &Leader) -> Result<Option<Self>> {
        let (mut session, led) = (member.new_session(), leader.partitions.iter().map(|&index| index as i32));
        session.partitions = led.filter(|index| member.partitions().contains(index)).collect();
        if session.partitions.is_empty() {
            return Ok(None);
        }
        let mut fetcher = Self { connection: client::connect(leader.address)?, session, acknowledging: Vec::new() };
        // The leader opens the session and loads the group's state before the turn begins.
        let response = fetcher.connection.call(&fetcher.session.fetch_request(FetchLimits { wait_ms: 0, ..LIMITS }))?;
        fetcher.expect_no_records(&response)?;
        fetcher.fetch().map(|()| Some(fetcher))
    }

    fn fetch(&mut self) -> Result<()> {
        Ok(self.connection.send(&self.session.fetch_request(LIMITS))?)
    }

    fn serve(&mut self, arrived: &mut Arrived<'_>) -> Result<()> {
        self.connection.fill()?;
        let Some(response) = self.connection.take::<ShareFetchRequest>()? else { return Ok(()) };
        self.consume(&response, arrived)?;
        self.fetch()
    }

    fn consume(&mut self, response: &ShareFetchResponse, arrived: &mut Arrived<'_>) -> Result<()> {
        check(response.error_code, "ShareFetch")?;
        let answers = || response.responses.iter().flat_map(|topic| &topic.partitions);
        for index in self.acknowledging.drain(..) {
            ensure!(answers().any(|it| it.partition_index == index), "partition {index} did not confirm an acceptance");
        }
        for answer in answers() {
            let index = answer.partition_index;
            check(answer.acknowledge_error_code, "An acceptance")
                .and_then(|()| check(answer.error_code, "ShareFetch"))
                .and_then(|()| report_acquired(answer, arrived))
                .with_context(|| format!("partition {index}"))?;
            for range in &answer.acquired_records {
                self.session.acknowledge(index, range.first_offset..=range.last_offset, AcknowledgeType::Accept);
            }
            self.acknowledging.extend((!answer.acquired_records.is_empty()).then_some(index));
        }
        Ok(())
    }

    fn expect_no_records(&mut self, response: &ShareFetchResponse) -> Result<()> {
        self.consume(response, &mut |_, _| {})?;
        ensure!(!self.session.has_acknowledgements(), "a share consumer got records between two turns");
        Ok(())
    }

    fn close(mut self) -> Result<()> {
        self.connection.socket().set_nonblocking(false)?;
        let response = self.connection.receive::<ShareFetchRequest>()?;
        self.expect_no_records(&response)?;
        check(self.connection.call(&self.session.close_request())?.error_code, "ShareAcknowledge")
    }
}

/// Takes some records of a batch. Only the part with its last record names the batch, and has its bytes and digest.
type Arrived<'a> = dyn FnMut(Option<BatchId>, Work) + 'a;

/// Every acquired record must be in the response, and on its first delivery.
fn report_acquired(answer: &PartitionData, arrived: &mut Arrived<'_>) -> Result<()> {
    let (Records::Inline(batches), ranges) = (&answer.records, &answer.acquired_records) else { unreachable!() };
    if let Some(again) = ranges.iter().find(|range| range.delivery_count != 1) {
        bail!("offset {} came with a delivery count of {}", again.first_offset, again.delivery_count);
    }
    let mut missing: i64 = ranges.iter().map(|range| range.last_offset + 1 - range.first_offset).sum();
    let mut rest = &batches[..];
    while let Some(header) = BatchHeader::view(rest).filter(|header| header.size() <= rest.len()) {
        let (start, end) = (header.base_offset().0, header.next_offset().0);
        let producer = header.producer().with_context(|| format!("offset {start} has no producer"))?;
        let partition = answer.partition_index as usize;
        let origin = BatchId { partition, producer: (producer.id, producer.epoch), first: producer.first };
        for range in ranges.iter().filter(|range| range.first_offset < end && range.last_offset >= start) {
            let records = (range.last_offset + 1).min(end) - range.first_offset.max(start);
            match range.last_offset + 1 >= end {
                true => arrived(Some(origin), origin.work(records as u64, header.size())),
                false => arrived(None, Work { records: records as u64, ..Work::default() }),
            }
            missing -= records;
        }
        rest = &rest[header.size()..];
    }
    ensure!(missing == 0, "{missing} acquired records are not in the response");
    Ok(())
}

#[cfg(test)]
mod tests {
    use ringmill::internal::wire::share::share_fetch::AcquiredRecords;
    use ringmill::internal::{BatchBuilder, ProducerEpoch, ProducerId, Sequence, Timestamp};

    use super::*;

    /// The records and the whole batches that arrive with these offsets of a batch of three.
    fn arrivals(first_offset: i64, last_offset: i64, delivery_count: i16) -> Result<(u64, usize), String> {
        let mut builder = BatchBuilder::default();
        builder.producer(ProducerId(1), ProducerEpoch(0), Sequence(0));
        (0..3).for_each(|_| _ = builder.record(Timestamp(0), None, None));
        let acquired_records = vec![AcquiredRecords { first_offset, last_offset, delivery_count }];
        let answer =
            PartitionData { records: Records::Inline(builder.build().into()), acquired_records, ..Default::default() };
        let (mut records, mut batches) = (0, Vec::new());
        let reported = report_acquired(&answer, &mut |origin, work| {
            records += work.records;
            batches.extend(origin);
        });
        reported.map(|()| (records, batches.len())).map_err(|error| error.to_string())
    }

    #[test]
    fn a_batch_that_two_consumers_share_counts_once() {
        assert_eq!([arrivals(0, 1, 1), arrivals(2, 2, 1)], [Ok((2, 0)), Ok((1, 1))]);
    }

    #[test]
    fn a_redelivered_or_absent_record_is_an_error() {
        assert_eq!(arrivals(0, 2, 2).unwrap_err(), "offset 0 came with a delivery count of 2");
        assert_eq!(arrivals(0, 4, 1).unwrap_err(), "2 acquired records are not in the response");
    }
}
