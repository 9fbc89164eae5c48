//! A share-partition over a log that is only its batches' offsets.

mod random;
mod scenarios;

use std::ops::Range;
use std::time::Duration;

use super::*;
use crate::host::Instant;
use crate::model::Offset;
use crate::protocol::wire::share::share_acknowledge::AcknowledgementBatch;

const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

const DEFAULTS: SharePartitionConfig = SharePartitionConfig {
    record_lock_duration: Duration::from_secs(30),
    delivery_count_limit: 5,
    max_record_locks: 2000,
    may_exceed_locks: true,
    is_renew_enabled: true,
    has_dead_letter_topic: false,
};

/// The first offset, the last offset and the delivery count.
type Acquired = (i64, i64, i16);

fn offsets(range: Range<i64>) -> Range<Offset> {
    Offset(range.start)..Offset(range.end)
}

struct Fixture {
    partition: SharePartition,
    batches: Vec<Range<Offset>>,
    log_end: Offset,
    now: Instant,
}

impl Fixture {
    fn new(config: SharePartitionConfig, batches: impl IntoIterator<Item = Range<i64>>) -> Self {
        let batches = Vec::from_iter(batches.into_iter().map(offsets));
        let (partition, log_end) =
            (SharePartition::load(config, &ShareSnapshot::default()), batches.last().unwrap().end);
        Self { partition, batches, log_end, now: Instant::default() }
    }

    /// A log of `count` batches with `size` records each.
    fn uniform(config: SharePartitionConfig, count: i64, size: i64) -> Self {
        Self::new(config, (0..count).map(|batch| batch * size..(batch + 1) * size))
    }

    fn fetch(&mut self, member: &str, limit: AcquireLimit) -> Vec<Acquired> {
        self.partition.next_fetch_offset().map_or(Vec::new(), |from| self.fetch_from(from, member, limit))
    }

    fn fetch_from(&mut self, from: Offset, member: &str, limit: AcquireLimit) -> Vec<Acquired> {
        let batches = &self.batches[self.batches.partition_point(|batch| batch.end <= from)..];
        let read = LogRead { offsets: from..self.log_end, batches };
        let acquired = self.partition.acquire(self.now, &member.into(), limit, &read);
        acquired.iter().map(|it| (it.first_offset, it.last_offset, it.delivery_count)).collect()
    }

    fn acknowledge(
        &mut self,
        member: &str,
        batches: &[(i64, i64, &[i8])],
    ) -> Result<SnapshotVersion, AcknowledgeError> {
        self.partition.acknowledge(self.now, &member.into(), &parse(batches, true)?)
    }

    fn advance(&mut self, time: Duration) {
        self.now = self.now + time;
        self.partition.expire_locks(self.now);
    }

    fn commit(&mut self) -> ShareSnapshot {
        let (version, snapshot) = self.partition.uncommitted_snapshot().expect("the state has changed");
        self.partition.on_committed(version);
        snapshot
    }
}

fn parse(batches: &[(i64, i64, &[i8])], is_renew_ack: bool) -> Result<Acknowledgements, AcknowledgeError> {
    let batches = batches.iter().map(|&(first_offset, last_offset, types)| AcknowledgementBatch {
        first_offset,
        last_offset,
        acknowledge_types: types.into(),
    });
    Acknowledgements::parse(&Vec::from_iter(batches), is_renew_ack)
}
