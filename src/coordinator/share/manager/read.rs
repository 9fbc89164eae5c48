//! Reads the batches that hold a share-partition's next records, and acquires records from them.

use std::ops::Range;
use std::rc::Rc;

use super::{ShareFetchArrival, SharePartitionContext};
use crate::coordinator::share::{AcquireLimit, LogRead};
use crate::host::{Instant, Slice};
use crate::metrics;
use crate::model::Offset;
use crate::protocol::record::{self, HEADER_BYTES};
use crate::protocol::wire::share::share_fetch::AcquiredRecords;
use crate::replica::partition::Isolation;
use crate::storage::{AbortedTxnLookup, ReadError};

/// The log is read by bytes. The first attempt allows this many for each wanted record, and each further one doubles.
const RECORD_BYTES_GUESS: usize = 256;

/// Consecutive batches of the log. Nothing in them is locked yet.
#[derive(Default)]
pub struct ShareRead {
    offsets: Range<Offset>,
    /// The offsets of the batches that have records to deliver.
    deliverable: Vec<Range<Offset>>,
    parts: Vec<Slice>,
    pub bytes: usize,
    /// Whether it has ended before the last visible record.
    pub has_more: bool,
}

#[derive(Default)]
pub struct AcquiredBatches {
    pub records: Vec<AcquiredRecords>,
    /// Every batch from the first acquired record to the last.
    pub parts: Vec<Slice>,
}

impl ShareRead {
    pub fn offset_count(&self) -> i64 {
        self.offsets.end - self.offsets.start
    }

    /// The memory that the batches keep from being freed.
    pub fn footprint(&self) -> usize {
        self.parts.iter().map(Slice::footprint).sum()
    }

    /// Adds the batches of `part` that start before `end`.
    fn extend(&mut self, part: &Slice, end: Offset, aborted: &AbortedTxnLookup) {
        let mut bytes = 0;
        for (header, batch) in record::batches(part) {
            if self.offsets.end >= end {
                break;
            }
            if !header.is_control() && batch.len() > HEADER_BYTES && !aborted.is_aborted(header) {
                self.deliverable.push(header.base_offset()..header.next_offset());
            }
            (bytes, self.offsets.end) = (bytes + batch.len(), header.next_offset());
        }
        self.bytes += bytes;
        self.parts.extend((bytes > 0).then(|| part.slice(0..bytes)));
    }

    fn into_parts_with(self, offsets: Range<Offset>) -> Vec<Slice> {
        let trim = |part: Slice| {
            let (mut start, mut end) = (0, 0);
            for (header, batch) in record::batches(&part).take_while(|(header, _)| header.base_offset() < offsets.end) {
                end += batch.len();
                if header.next_offset() <= offsets.start {
                    start = end;
                }
            }
            (start < end).then(|| part.slice(start..end))
        };
        self.parts.into_iter().filter_map(trim).collect()
    }
}

impl AcquiredBatches {
    pub fn record_count(&self) -> i64 {
        self.records.iter().map(|range| range.last_offset - range.first_offset + 1).sum()
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(|part| part.len()).sum()
    }
}

impl SharePartitionContext {
    /// Reads enough for `records`, within `max_bytes`. With `at_least_one`, the first batch may exceed that.
    pub async fn read(&self, records: i64, max_bytes: usize, at_least_one: bool) -> Result<ShareRead, ReadError> {
        let (partition, isolation) = (self.partition(), self.isolation());
        let next_range = || self.peek(|rules| rules.next_fetch_range(records)).flatten().unwrap_or_default();
        let mut wanted = next_range();
        if wanted.start < partition.log_start_offset() {
            self.update(|rules| rules.archive_absent(wanted.start..partition.log_start_offset()));
            wanted = next_range();
        }
        let mut read = ShareRead { offsets: wanted.start..wanted.start, ..Default::default() };
        let (end, mut guess) = (wanted.end.min(partition.visible_end(isolation)), RECORD_BYTES_GUESS);
        while read.offsets.end < end {
            let (from, room, mut aborted) = (read.offsets.end, max_bytes.saturating_sub(read.bytes), Vec::new());
            let (limit, is_first) = (room.min(guess.saturating_mul((end - from) as usize)), read.bytes == 0);
            let cursor = match isolation {
                Isolation::Uncommitted => partition.read(from, limit, at_least_one && is_first).await,
                Isolation::Committed => {
                    partition.read_stable(from, limit, at_least_one && is_first, &mut aborted).await
                }
            };
            let cursor = match cursor {
                Ok(cursor) => cursor,
                // The next read starts at the new log start offset, or meets the error first.
                Err(ReadError::Deleted) => break,
                Err(_) if !is_first => break,
                Err(error) => return Err(error),
            };
            let aborted = AbortedTxnLookup::new(aborted);
            cursor.parts.iter().for_each(|part| read.extend(part, end, &aborted));
            if read.offsets.end < end {
                // Compaction may have left no batch for the last offsets.
                read.offsets.end = read.offsets.end.max(cursor.next);
            }
            if limit == room {
                break;
            }
            guess = guess.saturating_mul(2);
        }
        read.has_more = read.offsets.end < partition.visible_end(isolation);
        Ok(read)
    }

    /// Whether `read` starts with records that have failed often, and so need a response of their own.
    pub fn is_throttled(&self, read: &ShareRead) -> bool {
        self.peek(|rules| rules.is_throttled(read.offsets.clone())) == Some(true)
    }

    /// Locks the records of `read` that are still available, unless the lease has ended during the read.
    pub fn acquire(
        &self,
        now: Instant,
        (member, arrival): (&Rc<str>, ShareFetchArrival),
        limit: AcquireLimit,
        read: ShareRead,
    ) -> AcquiredBatches {
        if !self.partition().is_leader() || !self.may_deliver(now, arrival, read.offsets.start) {
            return AcquiredBatches::default();
        }
        let log_read = LogRead { offsets: read.offsets.clone(), batches: &read.deliverable };
        let records = self.update(|rules| rules.acquire(now, member, limit, &log_read)).unwrap_or_default();
        let Some((first, last)) = records.first().zip(records.last()) else { return AcquiredBatches::default() };
        let parts = read.into_parts_with(Offset(first.first_offset)..Offset(last.last_offset + 1));
        let acquired = AcquiredBatches { records, parts };
        self.partition().count_fetch(acquired.bytes());
        metrics::with(|meters| meters.share_acquired.add(acquired.record_count() as u64));
        acquired
    }
}
