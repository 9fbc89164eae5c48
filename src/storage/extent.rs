//! Contiguous batches in memory, and the cursor that collects them for a read.

use std::collections::VecDeque;

use crate::host::Slice;
use crate::model::Offset;
use crate::protocol::record;

/// The progress of one read through a log, and the batches that it has collected.
pub struct ReadCursor {
    /// The first offset that has not been collected.
    pub next: Offset,
    /// Where to stop: the start of a batch, or the end of the log.
    pub below: Offset,
    pub parts: Vec<Slice>,
    pub bytes: usize,
    limit: usize,
    at_least_one: bool,
    full: bool,
    initial: Option<InitialState>,
}

/// The state of the cursor when the log first served it.
#[derive(Clone, Copy)]
struct InitialState {
    truncations: u64,
    next: Offset,
    at_least_one: bool,
}

impl ReadCursor {
    /// With `at_least_one`, the first batch that has records is taken even if it is larger than `limit`.
    pub fn new(from: Offset, below: Offset, limit: usize, at_least_one: bool) -> Self {
        let full = limit == 0 && !at_least_one;
        Self { next: from, below, parts: Vec::new(), bytes: 0, limit, at_least_one, full, initial: None }
    }

    /// Restarts the read if the log has been truncated since the last call, and then limits it to `committed`.
    pub(super) fn restart_if_truncated(&mut self, truncations: u64, committed: Offset) {
        if let Some(first) = self.initial.filter(|first| first.truncations != truncations) {
            *self = Self::new(first.next, self.below.min(committed), self.limit, first.at_least_one);
        }
        self.initial.get_or_insert(InitialState { truncations, next: self.next, at_least_one: self.at_least_one });
    }

    pub(super) fn wants_more(&self) -> bool {
        !self.full && self.next < self.below
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// How many more bytes the read accepts, if the next batch is `first` bytes long.
    fn room(&self, first: usize) -> usize {
        let room = self.limit.saturating_sub(self.bytes);
        if self.at_least_one { room.max(first) } else { room }
    }

    /// Takes one batch whose next offset is `next`, if it fits.
    pub(super) fn try_take(&mut self, batch: &Slice, next: Offset) {
        self.full = batch.len() > self.room(batch.len());
        if !self.full {
            self.collect(batch.clone(), next);
        }
    }

    fn collect(&mut self, part: Slice, next: Offset) {
        // Some clients stall on a response that contains only batches emptied by compaction.
        self.at_least_one = self.at_least_one && record::batches(&part).all(|(_, it)| it.len() == record::HEADER_BYTES);
        self.bytes += part.len();
        self.parts.push(part);
        self.next = next;
        self.full = self.bytes >= self.limit && !self.at_least_one;
    }
}

#[derive(Clone, Copy)]
pub struct BatchEnd {
    pub next: Offset,
    /// Counted from the start of the extent's memory.
    pub position: usize,
}

/// One or more complete batches: everything that the log has for a range of offsets.
pub struct Extent {
    /// Starts on a block boundary of the segment, so it also holds the bytes before `start` in that block.
    pub memory: Slice,
    pub start: usize,
    pub base: Offset,
    pub ends: Vec<BatchEnd>,
}

impl Extent {
    pub fn last(&self) -> BatchEnd {
        *self.ends.last().expect("an extent is never empty")
    }

    pub fn holds(&self, offset: Offset) -> bool {
        (self.base..self.last().next).contains(&offset)
    }

    pub fn footprint(&self) -> usize {
        size_of::<Self>() + self.memory.footprint() + size_of::<BatchEnd>() * self.ends.capacity()
    }

    /// Adds as many batches as fit to the cursor, starting with the one that contains its next offset.
    pub fn serve(&self, cursor: &mut ReadCursor) {
        let first = self.ends.partition_point(|end| end.next <= cursor.next);
        let start = first.checked_sub(1).map_or(self.start, |before| self.ends[before].position);
        let rest = &self.ends[first..];
        let room = cursor.room(rest[0].position - start);
        let taken = rest.partition_point(|end| end.next <= cursor.below && end.position - start <= room);
        if let Some(last) = rest[..taken].last() {
            cursor.collect(self.memory.slice(start..last.position), last.next);
        }
        if taken > 0 && taken < rest.len() && cursor.at_least_one {
            return self.serve(cursor);
        }
        cursor.full |= taken < rest.len();
    }
}

/// Like [`VecDeque::partition_point`], but an exponential search from the back. Most readers are near the log end, and
/// each probe of an older entry misses the CPU cache.
pub fn partition_point_from_back<T>(items: &VecDeque<T>, is_passed: impl Fn(&T) -> bool) -> usize {
    let (mut low, mut high, mut step) = (0, items.len(), 1);
    while low < high {
        let at = high.saturating_sub(step).max(low.midpoint(high));
        if is_passed(&items[at]) { low = at + 1 } else { (high, step) = (at, step.saturating_mul(2)) }
    }
    low
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_search_from_the_back_finds_every_index_and_the_last_ones_fastest() {
        for len in 0..70 {
            let items = VecDeque::from_iter(0..len);
            for place in 0..=len {
                let probes = Cell::new(0);
                let is_passed = |&item: &usize| {
                    probes.set(probes.get() + 1);
                    item < place
                };
                assert_eq!(partition_point_from_back(&items, is_passed), place);
                assert!(probes.get() <= if place + 1 >= len { 3 } else { 12 }, "{place} of {len}");
            }
        }
    }
}
