//! Reads a log by offset: from memory where possible, and otherwise from disk.

use std::rc::Rc;

use super::segment_reader::{Location, SegmentReader, Unindexed};
use super::{Log, report};
use crate::metrics;
use crate::model::Offset;
use crate::storage::ReadError;
use crate::storage::cache::EvictionClass;
use crate::storage::extent::{ReadCursor, partition_point_from_back};

/// The read-ahead is twice the reader's fetch size, up to this limit.
const READ_AHEAD_MAX: usize = 8 << 20;

pub async fn read(log: &Rc<Log>, cursor: &mut ReadCursor) -> Result<(), ReadError> {
    let mut from_disk = false;
    while read_recent(log, cursor) {
        from_disk = true;
        let version = log.locks.segments.version();
        match read_stored(log, cursor).await {
            // The segments changed during the read, so retry.
            Err(_) if log.locks.segments.version() != version => {}
            Err(error) if cursor.parts.is_empty() => return Err(error),
            Err(_) => return Ok(()),
            Ok(()) => {}
        }
    }
    metrics::with(|meters| if from_disk { &meters.reads_from_disk } else { &meters.reads_from_memory }.add(1));
    if from_disk && !log.is_closed() {
        read_ahead(log, cursor.next, cursor.limit());
    }
    Ok(())
}

pub fn read_recent(log: &Log, cursor: &mut ReadCursor) -> bool {
    let state = log.state();
    cursor.restart_if_truncated(state.versions.truncations(), log.high_watermark());
    cursor.below = cursor.below.min(state.tail.written());
    if (state.cleanup.gaps_below..state.tail.stored()).contains(&cursor.next) {
        let recent = log.recent.extents.borrow();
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

/// Serves at most one chunk.
async fn read_stored(log: &Rc<Log>, cursor: &mut ReadCursor) -> Result<(), ReadError> {
    let (reader, offset) = (SegmentReader::new(log), cursor.next);
    if offset < log.log_start_offset() || log.is_closed() {
        return Err(ReadError::Deleted);
    }
    let missing = || report::missing(log, offset);
    let chunk = match reader.locate(offset).await? {
        Some(Location::Chunk(chunk)) => chunk,
        Some(Location::Gap(end)) => {
            cursor.next = end;
            return Ok(());
        }
        Some(Location::Missing) => return Err(missing()),
        None => return Ok(()),
    };
    let (key, load) = (reader.key(chunk.offsets.start), reader.load_chunk(&chunk, offset));
    if load.ready().is_none() {
        read_ahead(log, chunk.offsets.end, cursor.limit().saturating_sub(cursor.bytes));
    }
    let loaded = load.wait().await?;
    if loaded.chunk.offsets.end <= offset {
        return Ok(()); // The chunk has grown since that load began; the next attempt re-reads it.
    }
    let (extent, bytes_before) = (loaded.extents.iter().find(|extent| extent.holds(offset)), cursor.bytes);
    extent.ok_or_else(|| loaded.corruption.clone().unwrap_or_else(missing))?.serve(cursor);
    log.resources().cache.recent.borrow_mut().on_miss(&log.recent, offset, cursor.bytes - bytes_before);
    let class = if cursor.next < loaded.chunk.offsets.end { EvictionClass::Pending } else { EvictionClass::Consumed };
    log.resources().cache.chunks.borrow_mut().touch(log.host().now(), key, class);
    Ok(())
}

/// Prefetches for a reader at `from` that reads `fetch_bytes` at a time.
fn read_ahead(log: &Rc<Log>, mut from: Offset, fetch_bytes: usize) {
    let in_memory = {
        let state = log.state();
        log.recent
            .extents
            .borrow()
            .front()
            .map_or(state.tail.stored(), |oldest| oldest.base.max(state.cleanup.gaps_below))
    };
    let (reader, chunks) = (SegmentReader::new(log), &log.resources().cache.chunks);
    let mut wanted = fetch_bytes.saturating_mul(2).min(READ_AHEAD_MAX);
    while wanted > 0 && from < in_memory {
        let chunk = match reader.try_locate(from) {
            Ok(Location::Chunk(chunk)) => chunk,
            Ok(Location::Gap(end)) => {
                from = end;
                continue;
            }
            Ok(Location::Missing) => return,
            Err(Unindexed(base)) => return drop(reader.load_index(base)),
        };
        if chunks.borrow().get(reader.key(chunk.offsets.start)).is_none() {
            if !chunks.borrow().has_spare(chunk.len()) {
                return;
            }
            reader.load_chunk(&chunk, from);
        }
        wanted = wanted.saturating_sub(chunk.len());
        from = chunk.offsets.end;
    }
}
