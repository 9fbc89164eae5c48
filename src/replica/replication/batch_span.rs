//! The batches of one update, which are sent without copying.

use smallvec::SmallVec;

use crate::host::Slice;
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::framing::Part;
use crate::protocol::record::{self, BatchHeader, CheckedBatch};
use crate::protocol::wire::replicate::SplicedBatches;
use crate::storage::{Log, ReadCursor};

/// Batches that continue a follower's log without a gap.
pub struct BatchSpan<'a> {
    /// The follower's log end offset once it has these batches.
    pub next: Offset,
    pub bytes: usize,
    pub pieces: SmallVec<[SplicedBatches; 1]>,
    /// The parts of the whole push.
    parts: &'a mut Vec<Part>,
}

impl<'a> BatchSpan<'a> {
    pub fn new(next: Offset, parts: &'a mut Vec<Part>) -> Self {
        Self { next, bytes: 0, pieces: SmallVec::new(), parts }
    }

    /// Adds up to `limit` bytes of batches from memory, including those that the leader is still writing. Returns
    /// `false` if the next batch needs [`Self::add_read`].
    pub fn add_recent(&mut self, log: &Log, limit: usize) -> bool {
        if self.next < log.written() {
            let mut reading = ReadCursor::new(self.next, log.written(), limit, true);
            let is_kept = self.next >= log.log_start_offset();
            let needs_disk = !is_kept || log.read_recent(&mut reading);
            if reading
                .parts
                .first()
                .and_then(|part| BatchHeader::view(part))
                .is_none_or(|it| it.base_offset() != self.next)
            {
                return false;
            }
            reading.parts.into_iter().for_each(|part| self.add_stamped(part));
            self.next = reading.next;
            if needs_disk || self.next < log.written() {
                return true;
            }
        }
        if self.next < log.log_end_offset() {
            log.unwritten(self.next, |batch, base, epoch| {
                let fits = self.bytes == 0 || self.bytes + batch.len() <= limit;
                if fits {
                    self.add_checked(batch, base, epoch);
                }
                fits
            });
        }
        true
    }

    /// Adds the result of a log read. Compaction gaps are filled with empty batches, so a follower never has to skip
    /// offsets. If the follower's log cannot be continued, returns the offset at which it must restart.
    pub fn add_read(&mut self, log: &Log, reading: &ReadCursor) -> Result<(), Offset> {
        let first = reading.parts.first().and_then(|part| BatchHeader::view(part));
        let (base, start) = (first.map_or(reading.next, BatchHeader::base_offset), log.log_start_offset());
        let is_below_log_start = self.next < start && base != self.next;
        if is_below_log_start || first.is_some_and(|first| base < self.next && first.size() > record::HEADER_BYTES) {
            return Err(base.min(start));
        }
        for part in &reading.parts {
            let (mut from, mut at) = (0, 0);
            for (header, batch) in record::batches(part) {
                let is_straddling = header.base_offset() < self.next;
                if header.base_offset() != self.next {
                    self.add_stamped(part.slice(from..at));
                    self.fill(log, if is_straddling { header.next_offset() } else { header.base_offset() });
                    from = if is_straddling { at + batch.len() } else { at };
                }
                (at, self.next) = (at + batch.len(), header.next_offset());
            }
            self.add_stamped(part.slice(from..at));
        }
        self.fill(log, reading.next);
        Ok(())
    }

    /// Each epoch gets its own filler batch, so that the follower learns where the epoch began.
    fn fill(&mut self, log: &Log, end: Offset) {
        while self.next < end {
            let offsets = (log.epoch_end(self.next).min(end) - self.next).clamp(1, i32::MAX.into());
            let epoch = log.epoch_at(self.next).unwrap_or_default();
            self.add_checked(&CheckedBatch::filler(offsets as i32), self.next, epoch);
        }
    }

    fn add_stamped(&mut self, batches: Slice) {
        if batches.is_empty() {
            return;
        }
        self.bytes += batches.len();
        match self.pieces.last_mut() {
            Some(last) => last.spliced += batches.len(),
            None => self.pieces.push(SplicedBatches { header: None, spliced: batches.len() }),
        }
        self.parts.push(Part::Slice(batches));
    }

    fn add_checked(&mut self, batch: &CheckedBatch, base: Offset, epoch: LeaderEpoch) {
        let (header, body) = batch.stamped(base, epoch);
        self.pieces.push(SplicedBatches { header: Some(header), spliced: body.len() });
        if !body.is_empty() {
            self.parts.push(Part::Bytes(body));
        }
        self.bytes += batch.len();
        self.next = base + batch.offset_count();
    }
}
