//! A share consumer of one topic, with a share session for each leader of its partitions.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::thread;
use std::time::{Duration, Instant};

use super::{AcknowledgeType, AcquireMode, FetchLimits, ShareMember, ShareSession};
use crate::cli::client::consumer::{FETCH_BYTES_MAX, WAIT_MS};
use crate::cli::client::member::UNASSIGNED_HEARTBEAT_INTERVAL;
use crate::cli::client::{Client, Error, Result, TopicPartition, check_with};
use crate::protocol::record::{self, Record};
use crate::protocol::wire::code::{self, Code};
use crate::protocol::wire::fetch::Records;
use crate::protocol::wire::share::share_acknowledge::{ShareAcknowledgeRequest, ShareAcknowledgeResponse};
use crate::protocol::wire::share::share_fetch::{PartitionData, ShareFetchResponse};
use crate::protocol::wire::{Request, millis};

/// For one fetch, as in Kafka's Java client.
const RECORDS_MAX: u64 = 500;
/// Locks are renewed this many times within their duration.
const RENEWALS_PER_LOCK: u32 = 3;
const UNASSIGNED_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Takes an acquired record, with its delivery count.
pub type Visit<'a> = &'a mut dyn FnMut(&TopicPartition, Record<'_>, i16);

pub struct ShareConsumer {
    member: ShareMember,
    next_heartbeat: Instant,
    /// By leader. All use record-limit mode, because a record that is acquired and then released loses an attempt.
    sessions: BTreeMap<i32, ShareSession>,
    /// Whether the sessions match the assignment and the leaders.
    is_routed: bool,
    /// The leader that was asked last.
    last_asked: i32,
    /// The records that were visited and are not yet accepted, in that order.
    acquired: VecDeque<Acquired>,
    lock_duration: Duration,
    locked_at: Instant,
    was_idle: bool,
    failing_since: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Acquired {
    leader: i32,
    partition: i32,
    offset: i64,
}

impl ShareConsumer {
    pub fn new(member: ShareMember) -> Self {
        Self {
            member,
            next_heartbeat: Instant::now(),
            sessions: BTreeMap::new(),
            is_routed: false,
            last_asked: -1,
            acquired: VecDeque::new(),
            lock_duration: Duration::ZERO,
            locked_at: Instant::now(),
            was_idle: false,
            failing_since: None,
        }
    }

    /// Whether it has partitions, and the last poll reached all their leaders.
    pub fn is_fetching(&self) -> bool {
        self.failing_since.is_none() && self.sessions.values().any(ShareSession::is_open)
    }

    /// Acquires up to `wanted` records, all of which must be accepted before the next poll. Some may have been visited
    /// even if it fails. A retriable error is returned only once it has outlasted the timeout.
    pub fn poll(&mut self, client: &mut Client, wanted: u64, visit: Visit<'_>) -> Result<()> {
        assert!(self.acquired.is_empty() && wanted > 0);
        self.send_acknowledgements(client)?;
        self.heartbeat(client)?;
        let began = Instant::now();
        let Err(error) = self.route(client).and_then(|()| self.fetch(client, wanted, visit)) else {
            self.failing_since = None;
            return Ok(());
        };
        self.is_routed = false;
        client.backoff(error, *self.failing_since.get_or_insert(began))
    }

    /// Accepts the oldest `count` of the visited records. The next call that has a client tells their leaders.
    pub fn accept(&mut self, count: usize) {
        for record in self.acquired.drain(..count) {
            acknowledge(&mut self.sessions, record, AcknowledgeType::Accept);
        }
    }

    /// Keeps the membership and the locks while the caller is slow with the visited records.
    pub fn keep_alive(&mut self, client: &mut Client) -> Result<()> {
        self.send_acknowledgements(client)?;
        if self.locked_at.elapsed() >= self.lock_duration / RENEWALS_PER_LOCK {
            self.locked_at = Instant::now();
            self.acquired.iter().for_each(|&record| acknowledge(&mut self.sessions, record, AcknowledgeType::Renew));
            // A group may forbid renewals. If a lock then expires, the acceptance fails and is reported.
            let failure = self.exchange_acknowledgements(client).err();
            if let Some(error) = failure.filter(|error| error.code() != Some(code::INVALID_RECORD_STATE)) {
                tracing::warn!("some locks could not be renewed, and their records may be delivered again: {error}");
            }
        }
        self.heartbeat(client)
    }

    /// Releases the records that were not accepted, closes the sessions, and leaves the group.
    pub fn close(mut self, client: &mut Client) -> Result<()> {
        let accepted = self.send_acknowledgements(client);
        self.acquired.iter().for_each(|&record| acknowledge(&mut self.sessions, record, AcknowledgeType::Release));
        self.close_sessions(client, |_| true);
        if self.member.has_joined() {
            client.call_coordinator(self.member.group(), &self.member.leave_request(), |_| Ok(()))?;
        }
        accepted
    }

    fn heartbeat(&mut self, client: &mut Client) -> Result<()> {
        if Instant::now() < self.next_heartbeat {
            return Ok(());
        }
        let response = client.call_coordinator(self.member.group(), &self.member.heartbeat_request(), |response| {
            let error = Error::from_code(response.error_code);
            if error.is_retriable() { Err(error) } else { Ok(response) }
        })?;
        let before = self.member.partitions().clone();
        let (interval, partitions) = (self.member.on_heartbeat(response)?, self.member.partitions());
        self.is_routed &= before == *partitions;
        self.next_heartbeat =
            Instant::now() + if partitions.is_empty() { interval.min(UNASSIGNED_HEARTBEAT_INTERVAL) } else { interval };
        Ok(())
    }

    /// Gives each assigned partition to its leader's session. Those without a leader are under -1, which fails to send.
    fn route(&mut self, client: &mut Client) -> Result<()> {
        if self.is_routed {
            return Ok(());
        }
        let (name, id) = self.member.topic();
        let topic = client.topic(name, false)?;
        if topic.topic_id != id {
            return check_with(code::UNKNOWN_TOPIC_OR_PARTITION, Some("it was deleted and created again".into()));
        }
        self.sessions.values_mut().for_each(|session| session.partitions.clear());
        for &index in self.member.partitions() {
            let found = topic.partitions.iter().find(|partition| partition.partition_index == index);
            let session = self.sessions.entry(found.map_or(-1, |partition| partition.leader_id));
            session.or_insert_with(|| self.member.new_session()).partitions.insert(index);
        }
        self.close_sessions(client, |session| session.partitions.is_empty());
        self.is_routed = true;
        Ok(())
    }

    /// Divides `wanted` among the leaders. If there are more leaders than that, they take turns.
    fn fetch(&mut self, client: &mut Client, wanted: u64, visit: Visit<'_>) -> Result<()> {
        let in_turn = self.sessions.range(self.last_asked + 1..).chain(self.sessions.range(..=self.last_asked));
        let asked = Vec::from_iter(in_turn.map(|(&leader, _)| leader).take(wanted.try_into().unwrap_or(usize::MAX)));
        let Some(&last) = asked.last() else {
            thread::sleep(UNASSIGNED_POLL_INTERVAL);
            return Ok(());
        };
        let limits = FetchLimits {
            // A leader without records must not delay one that has more.
            wait_ms: if self.was_idle { WAIT_MS * asked.len() as i32 / self.sessions.len() as i32 } else { 0 },
            bytes: FETCH_BYTES_MAX,
            records: (wanted / asked.len() as u64).min(RECORDS_MAX) as i32,
            mode: AcquireMode::RecordLimit,
        };
        (self.last_asked, self.locked_at) = (last, Instant::now());
        let responses = self.exchange(client, |leader, it| asked.contains(&leader).then(|| it.fetch_request(limits)));
        let mut result = Ok(());
        for (leader, response) in responses {
            let response = self.reset_on_error(leader, response, |it| (it.error_code, it.error_message.clone()));
            result = result.and(response.and_then(|response| self.take(leader, response, visit)));
        }
        self.was_idle = self.acquired.is_empty();
        result
    }

    fn take(&mut self, leader: i32, response: ShareFetchResponse, visit: Visit<'_>) -> Result<()> {
        let mut result = Ok(());
        for data in response.responses.into_iter().flat_map(|topic| topic.partitions) {
            let (place, partition) = ((self.member.topic().0.to_owned(), data.partition_index), data.partition_index);
            let gaps = read(&data, &mut |record, delivery_count| {
                self.lock_duration = millis(response.acquisition_lock_timeout_ms);
                self.acquired.push_back(Acquired { leader, partition, offset: record.offset.0 });
                visit(&place, record, delivery_count);
            })?;
            let session = self.sessions.get_mut(&leader).expect("it has fetched");
            gaps.into_iter().for_each(|gap| session.acknowledge(partition, gap, AcknowledgeType::Gap));
            result = result.and(check_partition(data.error_code, data.error_message));
        }
        result
    }

    /// Records whose acceptance fails are delivered again, so only a denial is an error.
    fn send_acknowledgements(&mut self, client: &mut Client) -> Result<()> {
        match self.exchange_acknowledgements(client) {
            Err(error) if !error.is_denial() => {
                tracing::warn!("some records could not be accepted, and may be delivered again: {error}");
                Ok(())
            }
            result => result,
        }
    }

    fn exchange_acknowledgements(&mut self, client: &mut Client) -> Result<()> {
        let responses = self.exchange(client, |_, it| it.has_acknowledgements().then(|| it.acknowledge_request()));
        let mut result = Ok(());
        for (leader, response) in responses {
            let response = self.reset_on_error(leader, response, |it| (it.error_code, it.error_message.clone()));
            result = result.and(response.and_then(check_acknowledged));
        }
        result
    }

    /// Failures are ignored, because a broker also releases a session's records when its connection closes.
    fn close_sessions(&mut self, client: &mut Client, chosen: impl Fn(&ShareSession) -> bool) {
        self.exchange::<ShareAcknowledgeRequest>(client, |_, it| {
            (chosen(it) && it.is_open()).then(|| it.close_request())
        });
        self.sessions.retain(|_, session| !chosen(session));
    }

    /// Sends each leader the request that `build` gives for its session, if any, and then reads all the responses.
    fn exchange<R: Request>(
        &mut self,
        client: &mut Client,
        mut build: impl FnMut(i32, &mut ShareSession) -> Option<R>,
    ) -> Vec<(i32, Result<R::Response>)> {
        let requests = self.sessions.iter_mut().filter_map(|(&leader, it)| Some((leader, build(leader, it)?)));
        client.call_each(requests)
    }

    /// After a request has failed as a whole, the broker's epoch of the session is unknown.
    fn reset_on_error<T>(
        &mut self,
        leader: i32,
        response: Result<T>,
        error_of: impl Fn(&T) -> (Code, Option<String>),
    ) -> Result<T> {
        let checked = response.and_then(|response| {
            let (code, message) = error_of(&response);
            check_with(code, message).map(|()| response)
        });
        checked.inspect_err(|_| self.sessions.get_mut(&leader).expect("it has sent the request").reset())
    }
}

/// A session that was reset has lost its records.
fn acknowledge(sessions: &mut BTreeMap<i32, ShareSession>, record: Acquired, kind: AcknowledgeType) {
    if let Some(session) = sessions.get_mut(&record.leader).filter(|session| session.is_open()) {
        session.acknowledge(record.partition, record.offset..=record.offset, kind);
    }
}

fn check_acknowledged(response: ShareAcknowledgeResponse) -> Result<()> {
    let mut answers = response.responses.into_iter().flat_map(|topic| topic.partitions);
    answers.try_for_each(|answer| check_with(answer.error_code, answer.error_message))
}

/// These errors mean that the leader's metadata or ours is out of date.
fn check_partition(code: Code, message: Option<String>) -> Result<()> {
    const STALE: [Code; 4] = [
        code::UNKNOWN_TOPIC_OR_PARTITION,
        code::UNKNOWN_TOPIC_ID,
        code::FENCED_LEADER_EPOCH,
        code::UNKNOWN_LEADER_EPOCH,
    ];
    check_with(if STALE.contains(&code) { code::NOT_LEADER_OR_FOLLOWER } else { code }, message)
}

/// Visits the acquired records, each with its delivery count; a batch may hold others too. Returns the acquired offsets
/// that have a marker or no record.
fn read(data: &PartitionData, visit: &mut dyn FnMut(Record<'_>, i16)) -> Result<Vec<RangeInclusive<i64>>> {
    let (mut unseen, mut gaps) = (VecDeque::from(data.acquired_records.clone()), Vec::new());
    unseen.make_contiguous().sort_by_key(|range| range.first_offset);
    let mut rest = if let Records::Inline(bytes) = &data.records { &bytes[..] } else { &[] };
    while record::BatchHeader::view(rest).is_some_and(|header| header.size() <= rest.len()) {
        let header = record::verify(rest)?;
        let batch = rest.split_off(..header.size()).expect("it is whole");
        if header.is_control() {
            continue;
        }
        record::for_each_record(batch, |record| {
            let offset = record.offset.0;
            while let Some(passed) = unseen.pop_front_if(|range| range.last_offset < offset) {
                gaps.push(passed.first_offset..=passed.last_offset);
            }
            if let Some(range) = unseen.front_mut().filter(|range| range.first_offset <= offset) {
                gaps.push(range.first_offset..=offset - 1);
                range.first_offset = offset + 1;
                visit(record, range.delivery_count);
            }
        })?;
    }
    gaps.extend(unseen.iter().map(|range| range.first_offset..=range.last_offset));
    gaps.retain(|gap| !gap.is_empty());
    Ok(gaps)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{LeaderEpoch, Offset, Timestamp};
    use crate::protocol::record::BatchBuilder;
    use crate::protocol::wire::share::share_fetch::AcquiredRecords;

    #[test]
    fn only_acquired_records_are_visited_and_acquired_offsets_without_one_are_gaps() {
        let batch_at = |base| {
            let mut builder = BatchBuilder::default();
            (0..3).for_each(|_| _ = builder.record(Timestamp(0), None, None));
            builder.checked().stamped(Offset(base), LeaderEpoch(0))
        };
        let bytes =
            Vec::from_iter([0, 5].map(batch_at).into_iter().flat_map(|(head, body)| head.into_iter().chain(body)));
        let range =
            |(first_offset, last_offset, delivery_count)| AcquiredRecords { first_offset, last_offset, delivery_count };
        let acquired_records = [(1, 1, 2), (3, 5, 1), (7, 9, 3)].map(range).into();
        let data = PartitionData { records: Records::Inline(bytes.into()), acquired_records, ..Default::default() };
        let mut visited = Vec::new();
        let gaps = read(&data, &mut |record, count| visited.push((record.offset.0, count))).unwrap();
        assert_eq!((visited, gaps), (vec![(1, 2), (5, 1), (7, 3)], vec![3..=4, 8..=9]));
    }
}
