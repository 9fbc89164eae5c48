//! Reads a log by offset: from memory where possible, and otherwise from disk.

use std::rc::Rc;

use super::Log;
use crate::metrics;
use crate::model::Offset;
use crate::storage::ReadError;
use crate::storage::cache::EvictionClass;
use crate::storage::extent::{ReadCursor, partition_point_from_back};
use crate::storage::index::{Chunk, Index};

/// The read-ahead is twice the reader's fetch size, up to this limit.
const READ_AHEAD_MAX: usize = 8 << 20;

/// The result of looking up an offset's chunk without disk I/O.
pub(super) enum ChunkLookup {
    Chunk(Chunk),
    /// The offset is in the closed segment with this base offset, whose index is not in memory.
    Unindexed(Offset),
    /// Compaction has removed all records up to this offset.
    Gap(Offset),
    /// The offset is between segments, so a file is missing.
    Missing,
}

impl Log {
    /// Collects batches into the cursor. On corruption it returns the batches collected so far, if any, and the next
    /// read fails.
    pub async fn read(self: &Rc<Self>, cursor: &mut ReadCursor) -> Result<(), ReadError> {
        let mut from_disk = false;
        while self.read_recent(cursor) {
            from_disk = true;
            let version = self.segment_lock.version();
            match self.read_disk(cursor).await {
                // The segments changed during the read, so retry.
                Err(_) if self.segment_lock.version() != version => {}
                Err(error) if cursor.parts.is_empty() => return Err(error),
                Err(_) => return Ok(()),
                Ok(()) => {}
            }
        }
        metrics::with(|meters| if from_disk { &meters.reads_from_disk } else { &meters.reads_from_memory }.add(1));
        if from_disk && !self.is_closed() {
            self.read_ahead(cursor.next, cursor.limit());
        }
        Ok(())
    }

    /// Serves recently written data from memory. Returns whether the read also needs older data from disk.
    pub fn read_recent(&self, cursor: &mut ReadCursor) -> bool {
        let state = self.state.borrow();
        cursor.restart_if_truncated(state.truncations, state.high_watermark);
        cursor.below = cursor.below.min(state.tail.written());
        if (state.cleanup_state.gaps_below..state.tail.stored()).contains(&cursor.next) {
            let recent = self.recent.borrow();
            let first = partition_point_from_back(&recent, |extent| extent.last().next <= cursor.next);
            for extent in recent.range(first..) {
                if !cursor.wants_more() || !extent.holds(cursor.next) {
                    break;
                }
                extent.serve(cursor);
            }
        }
        if cursor.wants_more() && cursor.next >= state.tail.stored() {
            state.tail.serve(cursor);
        }
        cursor.wants_more()
    }

    async fn read_disk(self: &Rc<Self>, cursor: &mut ReadCursor) -> Result<(), ReadError> {
        let offset = cursor.next;
        if offset < self.log_start_offset() || self.is_closed() {
            return Err(ReadError::Deleted);
        }
        let missing = || self.report_missing(offset);
        let chunk = match self.find_chunk(offset).await? {
            Some(ChunkLookup::Chunk(chunk)) => chunk,
            Some(ChunkLookup::Gap(end)) => {
                cursor.next = end;
                return Ok(());
            }
            Some(ChunkLookup::Unindexed(_) | ChunkLookup::Missing) => return Err(missing()),
            None => return Ok(()),
        };
        let (key, load) = (self.key(chunk.offsets.start), self.load_chunk(&chunk, offset));
        if load.ready().is_none() {
            self.read_ahead(chunk.offsets.end, cursor.limit().saturating_sub(cursor.bytes));
        }
        let loaded = load.wait().await?;
        if loaded.chunk.offsets.end <= offset {
            return Ok(()); // The chunk has grown since that load began; the next attempt re-reads it.
        }
        let extent = loaded.extents.iter().find(|extent| extent.holds(offset));
        extent.ok_or_else(|| loaded.corruption.clone().unwrap_or_else(missing))?.serve(cursor);
        let class =
            if cursor.next < loaded.chunk.offsets.end { EvictionClass::Pending } else { EvictionClass::Consumed };
        self.resources().cache.chunks.borrow_mut().touch(self.host().now(), key, class);
        Ok(())
    }

    /// Loads the segment's index if necessary. Returns `None` if the segments changed meanwhile.
    pub(super) async fn find_chunk(self: &Rc<Self>, offset: Offset) -> Result<Option<ChunkLookup>, ReadError> {
        let (version, lookup) = (self.segment_lock.version(), self.locate(offset));
        let ChunkLookup::Unindexed(base) = lookup else { return Ok(Some(lookup)) };
        let index = self.load_index(base).wait().await?;
        Ok((self.segment_lock.version() == version).then(|| self.locate_in(&index, offset)))
    }

    /// Records as corruption that no segment contains `offset`.
    pub(super) fn report_missing(&self, offset: Offset) -> ReadError {
        let cause = format!("no segment holds offset {offset}");
        let error = ReadError::Corrupt { path: self.dir.clone(), position: 0, cause };
        self.note_corruption(offset, &error);
        error
    }

    fn locate(&self, offset: Offset) -> ChunkLookup {
        let state = self.state.borrow();
        if let Some(active) = state.active.as_ref().filter(|active| active.index.base <= offset) {
            return self.locate_in(&active.index, offset);
        }
        let Some(at) = state.closed.partition_point(|closed| closed.base <= offset).checked_sub(1) else {
            return ChunkLookup::Missing;
        };
        let (base, mut indexes) = (state.closed[at].base, self.resources().cache.indexes.borrow_mut());
        let Some(index) = indexes.get(self.key(base)).and_then(|load| load.ready().cloned()) else {
            return ChunkLookup::Unindexed(base);
        };
        indexes.touch(self.host().now(), self.key(base), EvictionClass::Pending);
        self.locate_in(&index, offset)
    }

    fn locate_in(&self, index: &Index, offset: Offset) -> ChunkLookup {
        let state = self.state.borrow();
        index.chunk_at(offset).map(ChunkLookup::Chunk).unwrap_or_else(|| {
            match state.closed.binary_search_by_key(&index.base, |closed| closed.base) {
                Ok(nth) if index.base < state.cleanup_state.gaps_below => {
                    let next = state.end_of_closed(nth);
                    let end = index.missing_from(true, next).unwrap_or(next);
                    if offset < end { ChunkLookup::Gap(end) } else { ChunkLookup::Missing }
                }
                _ => ChunkLookup::Missing,
            }
        })
    }

    /// Prefetches for a reader at `from` that reads `fetch_bytes` at a time.
    fn read_ahead(self: &Rc<Self>, mut from: Offset, fetch_bytes: usize) {
        let in_memory = {
            let state = self.state.borrow();
            self.recent
                .borrow()
                .front()
                .map_or(state.tail.stored(), |oldest| oldest.base.max(state.cleanup_state.gaps_below))
        };
        let chunks = &self.resources().cache.chunks;
        let mut wanted = fetch_bytes.saturating_mul(2).min(READ_AHEAD_MAX);
        while wanted > 0 && from < in_memory {
            let chunk = match self.locate(from) {
                ChunkLookup::Chunk(chunk) => chunk,
                ChunkLookup::Unindexed(base) => return drop(self.load_index(base)),
                ChunkLookup::Gap(end) => {
                    from = end;
                    continue;
                }
                ChunkLookup::Missing => return,
            };
            if chunks.borrow().get(self.key(chunk.offsets.start)).is_none() {
                if !chunks.borrow().has_spare(chunk.len()) {
                    return;
                }
                self.load_chunk(&chunk, from);
            }
            wanted = wanted.saturating_sub(chunk.len());
            from = chunk.offsets.end;
        }
    }
}
