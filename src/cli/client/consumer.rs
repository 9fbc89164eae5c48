//! A consumer that reads a set of partitions from their leaders.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use super::error::check_listed;
use super::offsets::by_topic;
use super::{Client, EARLIEST, Error, LATEST, Offsets, Result, TopicPartition, check};
use crate::protocol::record::{self, Marker, Record};
use crate::protocol::wire::code;
use crate::protocol::wire::fetch::{FetchPartition, FetchRequest, FetchResponse, FetchTopic, PartitionData, Records};

/// Responses are read one leader after another, so a quiet leader delays the others' records for this long.
pub(super) const WAIT_MS: i32 = 100;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
pub(super) const FETCH_BYTES_MAX: i32 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartOffset {
    Earliest,
    Latest,
    /// Milliseconds since the Unix epoch.
    Time(i64),
    Offset(i64),
    /// This many offsets before the end.
    Last(i64),
}

impl Client {
    /// Resolves `start` to an offset in each partition. An offset out of range is clamped to the nearest one.
    pub fn offsets_for(
        &mut self,
        partitions: &[TopicPartition],
        start: StartOffset,
        committed_only: bool,
    ) -> Result<Offsets> {
        let mut at = |time| self.all_offsets_at(partitions, time, committed_only);
        let (from_end, wanted) = match start {
            StartOffset::Earliest => return at(EARLIEST),
            StartOffset::Latest => return at(LATEST),
            StartOffset::Time(time) => return at(time),
            StartOffset::Offset(offset) => (false, offset),
            StartOffset::Last(count) => (true, -count),
        };
        let (starts, mut offsets) = (at(EARLIEST)?, at(LATEST)?);
        for (partition, end) in &mut offsets {
            *end = if from_end { *end + wanted } else { wanted.min(*end) }.max(starts[partition]);
        }
        Ok(offsets)
    }
}

#[derive(Default)]
pub struct Consumer {
    /// The next offset of each partition that it reads.
    pub positions: Offsets,
    pub committed_only: bool,
    /// The offsets at which it stops, if any.
    ends: Option<Offsets>,
    /// Empty when they must be looked up.
    leaders: BTreeMap<i32, Vec<TopicPartition>>,
    failing_since: Option<Instant>,
}

fn is_past(ends: Option<&Offsets>, partition: &TopicPartition, offset: i64) -> bool {
    ends.is_some_and(|ends| ends.get(partition).is_none_or(|&end| offset >= end))
}

/// Handles a record. Returning false declines it, and all later ones of this poll.
pub type Visit<'a> = &'a mut dyn FnMut(&TopicPartition, Record<'_>) -> bool;

impl Consumer {
    pub fn new(committed_only: bool, ends: Option<Offsets>) -> Self {
        Self { committed_only, ends, ..Self::default() }
    }

    /// Whether it has partitions, and has read each to its end.
    pub fn has_finished(&self) -> bool {
        !self.positions.is_empty() && self.positions.iter().all(|(it, &at)| is_past(self.ends.as_ref(), it, at))
    }

    /// Whether the group's other members have left nothing to read.
    pub fn has_nothing_left(&self, client: &mut Client, group: &str) -> Result<bool> {
        let Some(ends) = &self.ends else { return Ok(false) };
        let committed = client.committed(group, false)?;
        Ok(ends.iter().all(|(partition, end)| committed.get(partition).unwrap_or(&0) >= end))
    }

    pub fn assign(&mut self, positions: Offsets) {
        (self.positions, self.leaders) = (positions, BTreeMap::new());
    }

    /// Fetches once from each leader. A retriable error is returned only once it has outlasted the timeout.
    pub fn poll(&mut self, client: &mut Client, visit: Visit<'_>) -> Result<()> {
        let began = Instant::now();
        let Err(error) = self.fetch(client, visit) else {
            self.failing_since = None;
            return Ok(());
        };
        self.leaders.clear();
        client.backoff(error, *self.failing_since.get_or_insert(began))
    }

    fn fetch(&mut self, client: &mut Client, visit: Visit<'_>) -> Result<()> {
        if self.leaders.is_empty() {
            let topics: BTreeSet<_> = self.positions.keys().map(|(topic, _)| topic).collect();
            topics.into_iter().try_for_each(|topic| client.topic(topic, false).map(drop))?;
            self.leaders = client.by_leader(self.positions.keys())?;
        }
        self.leaders.retain(|_, led| {
            led.retain(|partition| !is_past(self.ends.as_ref(), partition, self.positions[partition]));
            // A full response omits the last partitions, so their order is rotated.
            let first = led.len().min(1);
            led.rotate_left(first);
            !led.is_empty()
        });
        let replies = client.call_each(self.leaders.iter().map(|(&leader, led)| (leader, self.request(led))));
        let taken: Vec<_> = replies.into_iter().map(|(_, reply)| self.take(client, reply?, visit)).collect();
        taken.into_iter().collect()
    }

    fn request(&self, led: &[TopicPartition]) -> FetchRequest {
        let asked = |partition, fetch_offset| FetchPartition {
            partition,
            fetch_offset,
            partition_max_bytes: PARTITION_BYTES_MAX,
            ..Default::default()
        };
        let topics = by_topic(led.iter().map(|it| (it, self.positions[it])), asked);
        FetchRequest {
            max_wait_ms: WAIT_MS,
            min_bytes: 1,
            max_bytes: FETCH_BYTES_MAX,
            isolation_level: self.committed_only.into(),
            topics: topics.map(|(topic, partitions)| FetchTopic { topic, partitions, ..Default::default() }).collect(),
            ..Default::default()
        }
    }

    fn take(&mut self, client: &mut Client, reply: FetchResponse, visit: Visit<'_>) -> Result<()> {
        check(reply.error_code)?;
        let mut result = Ok(());
        for topic in reply.responses {
            for data in topic.partitions {
                let partition = (topic.topic.clone(), data.partition_index);
                let position = self.positions.get_mut(&partition).ok_or(Error::IncompleteResponse)?;
                let mut visit = |record: Record<'_>| {
                    !is_past(self.ends.as_ref(), &partition, record.offset.0) && visit(&partition, record)
                };
                match data.error_code {
                    code::NONE => read(&data, position, &mut visit)?,
                    code::OFFSET_OUT_OF_RANGE => *position = nearest(client, &partition, *position)?,
                    other => result = result.and(check_listed(other, None)),
                }
            }
        }
        result
    }
}

fn nearest(client: &mut Client, partition @ (topic, index): &TopicPartition, lacking: i64) -> Result<i64> {
    let found = client.offsets_for(std::slice::from_ref(partition), StartOffset::Offset(lacking), false)?[partition];
    tracing::warn!("partition {index} of {topic} has no offset {lacking}; continuing from {found}");
    Ok(found)
}

/// Visits the records from `position` on that are neither markers nor aborted, and advances `position` past those
/// consumed.
fn read(data: &PartitionData, position: &mut i64, visit: &mut dyn FnMut(Record<'_>) -> bool) -> Result<()> {
    let Records::Inline(bytes) = &data.records else { return Ok(()) };
    let listed = data.aborted_transactions.iter().flatten();
    let mut coming: BTreeSet<_> = listed.map(|it| (it.first_offset, it.producer_id)).collect();
    let (mut rest, mut aborting) = (&bytes[..], BTreeSet::new());
    // Kafka may end a response with a partial batch.
    while record::BatchHeader::view(rest).is_some_and(|header| header.size() <= rest.len()) {
        let header = record::verify(rest)?;
        let batch = rest.split_off(..header.size()).expect("it is whole");
        while coming.first().is_some_and(|&(first, _)| first < header.next_offset().0) {
            aborting.extend(coming.pop_first().map(|(_, producer)| producer));
        }
        let producer = header.producer().filter(|it| it.is_transactional).map(|it| it.id.0);
        if let Some(marker) = Marker::read(batch) {
            aborting.remove(&marker.producer.0);
        } else if !header.is_control() && !producer.is_some_and(|it| aborting.contains(&it)) {
            let mut is_wanted = true;
            record::for_each_record(batch, |record| {
                if is_wanted && record.offset.0 >= *position {
                    is_wanted = visit(record);
                    *position = record.offset.0 + i64::from(is_wanted);
                }
            })?;
            if !is_wanted {
                return Ok(());
            }
        }
        *position = header.next_offset().0.max(*position);
    }
    Ok(())
}
