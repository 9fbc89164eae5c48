//! Reading a log by offset: from memory as far as it goes, and from the disk for the rest.

use std::rc::Rc;

use super::Log;
use crate::metrics;
use crate::model::Offset;
use crate::storage::ReadError;
use crate::storage::cache::Prospect;
use crate::storage::extent::{Reading, count_passed};
use crate::storage::index::{Index, Run};

/// How far ahead of a reader the disk works: twice what it takes at a time, up to this.
const READ_AHEAD_MAX: usize = 8 << 20;

/// Where the search for an offset's run has got to without the disk.
pub(super) enum Place {
    Run(Run),
    /// In the closed segment with this base, whose index is not in memory.
    Unindexed(Offset),
    /// Compaction has left nothing from there up to this offset.
    Gap(Offset),
    /// Between segments: a file is missing.
    Nowhere,
}

impl Log {
    /// Collects batches for the reader. If it meets damage after some, it keeps those, and the next read fails.
    pub async fn read(self: &Rc<Self>, reading: &mut Reading) -> Result<(), ReadError> {
        let mut from_disk = false;
        while self.read_recent(reading) {
            from_disk = true;
            let revision = self.gate.revision();
            match self.read_disk(reading).await {
                // The segments have changed under it, so it looks again.
                Err(_) if self.gate.revision() != revision => {}
                Err(error) if reading.parts.is_empty() => return Err(error),
                Err(_) => return Ok(()),
                Ok(()) => {}
            }
        }
        metrics::with(|meters| if from_disk { &meters.reads_from_disk } else { &meters.reads_from_memory }.add(1));
        if from_disk && !self.is_gone() {
            self.read_ahead(reading.next, reading.limit());
        }
        Ok(())
    }

    /// Serves what was written lately, and says whether the reader wants something older, which takes the disk.
    pub fn read_recent(&self, reading: &mut Reading) -> bool {
        let state = self.state.borrow();
        reading.heed(state.truncations, state.committed);
        reading.below = reading.below.min(state.tail.written());
        if (state.trimmed.gaps_below..state.tail.stored()).contains(&reading.next) {
            let recent = self.recent.borrow();
            let first = count_passed(&recent, |extent| extent.last().next <= reading.next);
            for extent in recent.range(first..) {
                if !reading.wants_more() || !extent.holds(reading.next) {
                    break;
                }
                extent.serve(reading);
            }
        }
        if reading.wants_more() && reading.next >= state.tail.stored() {
            state.tail.serve(reading);
        }
        reading.wants_more()
    }

    async fn read_disk(self: &Rc<Self>, reading: &mut Reading) -> Result<(), ReadError> {
        let offset = reading.next;
        if offset < self.start() || self.is_gone() {
            return Err(ReadError::Deleted);
        }
        let missing = || self.missing(offset);
        let run = match self.find_run(offset).await? {
            Some(Place::Run(run)) => run,
            Some(Place::Gap(end)) => {
                reading.next = end;
                return Ok(());
            }
            Some(Place::Unindexed(_) | Place::Nowhere) => return Err(missing()),
            None => return Ok(()),
        };
        let (key, load) = (self.key(run.offsets.start), self.load_run(&run, offset));
        if load.ready().is_none() {
            self.read_ahead(run.offsets.end, reading.limit().saturating_sub(reading.bytes));
        }
        let loaded = load.outcome().await?;
        if loaded.run.offsets.end <= offset {
            return Ok(()); // The run has grown since that load began; the next attempt reads it anew.
        }
        let extent = loaded.extents.iter().find(|extent| extent.holds(offset));
        extent.ok_or_else(|| loaded.damage.clone().unwrap_or_else(missing))?.serve(reading);
        let prospect = if reading.next < loaded.run.offsets.end { Prospect::Awaited } else { Prospect::Spent };
        self.resources().cache.runs.borrow_mut().touch(self.host().now(), key, prospect);
        Ok(())
    }

    /// Loads the segment's index if need be. `None` if the segments have changed meanwhile.
    pub(super) async fn find_run(self: &Rc<Self>, offset: Offset) -> Result<Option<Place>, ReadError> {
        let (revision, place) = (self.gate.revision(), self.locate(offset));
        let Place::Unindexed(base) = place else { return Ok(Some(place)) };
        let index = self.load_index(base).outcome().await?;
        Ok((self.gate.revision() == revision).then(|| self.place_in(&index, offset)))
    }

    /// Notes that no segment holds an offset of the log.
    pub(super) fn missing(&self, offset: Offset) -> ReadError {
        let cause = format!("no segment holds offset {offset}");
        let error = ReadError::Damaged { path: self.folder.clone(), position: 0, cause };
        self.note_damage(offset, &error);
        error
    }

    fn locate(&self, offset: Offset) -> Place {
        let state = self.state.borrow();
        if let Some(active) = state.active.as_ref().filter(|active| active.index.base <= offset) {
            return self.place_in(&active.index, offset);
        }
        let Some(at) = state.closed.partition_point(|closed| closed.base <= offset).checked_sub(1) else {
            return Place::Nowhere;
        };
        let (base, mut indexes) = (state.closed[at].base, self.resources().cache.indexes.borrow_mut());
        let Some(index) = indexes.get(self.key(base)).and_then(|load| load.ready().cloned()) else {
            return Place::Unindexed(base);
        };
        indexes.touch(self.host().now(), self.key(base), Prospect::Awaited);
        self.place_in(&index, offset)
    }

    fn place_in(&self, index: &Index, offset: Offset) -> Place {
        let state = self.state.borrow();
        index.run_at(offset).map(Place::Run).unwrap_or_else(|| {
            match state.closed.binary_search_by_key(&index.base, |closed| closed.base) {
                Ok(nth) if index.base < state.trimmed.gaps_below => {
                    let next = state.end_of_closed(nth);
                    let end = index.missing_from(true, next).unwrap_or(next);
                    if offset < end { Place::Gap(end) } else { Place::Nowhere }
                }
                _ => Place::Nowhere,
            }
        })
    }

    /// Starts loading what a reader at `from`, which takes `appetite` bytes at a time, will want next.
    fn read_ahead(self: &Rc<Self>, mut from: Offset, appetite: usize) {
        let in_memory = {
            let state = self.state.borrow();
            self.recent.borrow().front().map_or(state.tail.stored(), |oldest| oldest.base.max(state.trimmed.gaps_below))
        };
        let runs = &self.resources().cache.runs;
        let mut wanted = appetite.saturating_mul(2).min(READ_AHEAD_MAX);
        while wanted > 0 && from < in_memory {
            let run = match self.locate(from) {
                Place::Run(run) => run,
                Place::Unindexed(base) => return drop(self.load_index(base)),
                Place::Gap(end) => {
                    from = end;
                    continue;
                }
                Place::Nowhere => return,
            };
            if runs.borrow().get(self.key(run.offsets.start)).is_none() {
                if !runs.borrow().has_spare(run.len()) {
                    return;
                }
                self.load_run(&run, from);
            }
            wanted = wanted.saturating_sub(run.len());
            from = run.offsets.end;
        }
    }
}
