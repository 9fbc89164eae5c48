//! The batches of one update, which are sent from where they lie.

use smallvec::SmallVec;

use crate::host::Slice;
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::framing::Part;
use crate::protocol::record::{self, BatchHeader, CheckedBatch};
use crate::protocol::wire::replicate::Piece;
use crate::storage::{Log, Reading};

/// Batches that continue a follower's log without a gap.
pub struct Parcel<'a> {
    /// Where the follower's log ends once it has them.
    pub next: Offset,
    pub bytes: usize,
    pub pieces: SmallVec<[Piece; 1]>,
    /// Those of the whole push.
    parts: &'a mut Vec<Part>,
}

impl<'a> Parcel<'a> {
    pub fn new(next: Offset, parts: &'a mut Vec<Part>) -> Self {
        Self { next, bytes: 0, pieces: SmallVec::new(), parts }
    }

    /// Takes batches from memory until it has `limit` bytes, also those that the leader is still writing. Returns false
    /// if the next one needs [`Self::add_read`].
    pub fn add_recent(&mut self, log: &Log, limit: usize) -> bool {
        if self.next < log.written() {
            let mut reading = Reading::new(self.next, log.written(), limit, true);
            let is_kept = self.next >= log.start();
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
        if self.next < log.end() {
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

    /// Takes what a read of the log has found. Compaction's gaps are filled with empty batches, so that a follower never
    /// has to skip. If the follower's log cannot be continued, returns where it must begin anew.
    pub fn add_read(&mut self, log: &Log, reading: &Reading) -> Result<(), Offset> {
        let first = reading.parts.first().and_then(|part| BatchHeader::view(part));
        let (base, start) = (first.map_or(reading.next, BatchHeader::base_offset), log.start());
        let is_overtaken = self.next < start && base != self.next;
        if is_overtaken || first.is_some_and(|first| base < self.next && first.size() > record::HEADER_BYTES) {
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

    /// Each epoch has a filler of its own, so that the follower learns where it began.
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
            None => self.pieces.push(Piece { header: None, spliced: batches.len() }),
        }
        self.parts.push(Part::Slice(batches));
    }

    fn add_checked(&mut self, batch: &CheckedBatch, base: Offset, epoch: LeaderEpoch) {
        let (header, body) = batch.stamped(base, epoch);
        self.pieces.push(Piece { header: Some(header), spliced: body.len() });
        if !body.is_empty() {
            self.parts.push(Part::Bytes(body));
        }
        self.bytes += batch.len();
        self.next = base + batch.records();
    }
}
