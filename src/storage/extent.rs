//! Batches that lie back to back in memory, and cutting a reader's share out of them.

use std::collections::VecDeque;

use crate::host::Slice;
use crate::model::Offset;
use crate::protocol::record;

/// One reader's progress through a log, and what it has collected.
pub struct Reading {
    /// The first offset that has not been collected.
    pub next: Offset,
    /// Where to stop: the start of a batch, or the end of the log.
    pub below: Offset,
    pub parts: Vec<Slice>,
    pub bytes: usize,
    limit: usize,
    at_least_one: bool,
    full: bool,
    beginning: Option<Beginning>,
}

/// A reading as the log first saw it.
#[derive(Clone, Copy)]
struct Beginning {
    truncations: u64,
    next: Offset,
    at_least_one: bool,
}

impl Reading {
    /// With `at_least_one`, the first batch that has records is taken even if it is larger than `limit`.
    pub fn new(from: Offset, below: Offset, limit: usize, at_least_one: bool) -> Self {
        let full = limit == 0 && !at_least_one;
        Self { next: from, below, parts: Vec::new(), bytes: 0, limit, at_least_one, full, beginning: None }
    }

    /// If the log has been truncated since it last looked, it starts over, and takes only what is `committed`.
    pub(super) fn heed(&mut self, truncations: u64, committed: Offset) {
        if let Some(first) = self.beginning.filter(|first| first.truncations != truncations) {
            *self = Self::new(first.next, self.below.min(committed), self.limit, first.at_least_one);
        }
        self.beginning.get_or_insert(Beginning { truncations, next: self.next, at_least_one: self.at_least_one });
    }

    pub(super) fn wants_more(&self) -> bool {
        !self.full && self.next < self.below
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// How many more bytes it takes, if the next batch has `first` bytes.
    fn room(&self, first: usize) -> usize {
        let room = self.limit.saturating_sub(self.bytes);
        if self.at_least_one { room.max(first) } else { room }
    }

    /// Takes one batch that ends before `next`, if it fits.
    pub(super) fn offer(&mut self, batch: &Slice, next: Offset) {
        self.full = batch.len() > self.room(batch.len());
        if !self.full {
            self.collect(batch.clone(), next);
        }
    }

    fn collect(&mut self, part: Slice, next: Offset) {
        // Some clients stall on a reply that holds only batches which compaction has emptied.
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

/// One or more whole batches, which are all that the log has for a range of offsets.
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

    /// Gives the reader as many batches as it wants, from the one that holds its next offset.
    pub fn serve(&self, reading: &mut Reading) {
        let first = self.ends.partition_point(|end| end.next <= reading.next);
        let start = first.checked_sub(1).map_or(self.start, |before| self.ends[before].position);
        let rest = &self.ends[first..];
        let room = reading.room(rest[0].position - start);
        let taken = rest.partition_point(|end| end.next <= reading.below && end.position - start <= room);
        if let Some(last) = rest[..taken].last() {
            reading.collect(self.memory.slice(start..last.position), last.next);
        }
        if taken > 0 && taken < rest.len() && reading.at_least_one {
            return self.serve(reading);
        }
        reading.full |= taken < rest.len();
    }
}

/// As [`VecDeque::partition_point`], in steps that double from the back. Most readers are near the end of their log, and
/// each look at an older entry misses the CPU's cache.
pub fn count_passed<T>(items: &VecDeque<T>, is_passed: impl Fn(&T) -> bool) -> usize {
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
    fn a_search_from_the_back_finds_every_place_and_the_last_ones_soonest() {
        for len in 0..70 {
            let items = VecDeque::from_iter(0..len);
            for place in 0..=len {
                let looks = Cell::new(0);
                let is_passed = |&item: &usize| {
                    looks.set(looks.get() + 1);
                    item < place
                };
                assert_eq!(count_passed(&items, is_passed), place);
                assert!(looks.get() <= if place + 1 >= len { 3 } else { 12 }, "{place} of {len}");
            }
        }
    }
}
