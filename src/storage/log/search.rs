//! Looks up records by timestamp. Timestamps need not be in order.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use super::segment_reader::SegmentReader;
use super::state::{Segments, Tail};
use super::{Log, read, report};
use crate::host::yield_now;
use crate::model::{Offset, Timestamp};
use crate::protocol::record::{self, BatchHeader};
use crate::storage::ReadError;
use crate::storage::extent::ReadCursor;
use crate::storage::index::{Chunk, Index};

/// How much of what is in memory a search takes at a time.
const STEP_BYTES: usize = 128 << 10;

pub async fn find_time(
    log: &Rc<Log>,
    target: Timestamp,
    below: Offset,
) -> Result<Option<(Offset, Timestamp)>, ReadError> {
    let mut found = None;
    let (start, first_part) = search_start(log, target).await?;
    visit_times(log, start..below, first_part, target, |offset, time| {
        found = found.or((time >= target).then_some((offset, time)));
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })
    .await?;
    Ok(found)
}

pub async fn find_max_time(log: &Rc<Log>, below: Offset) -> Result<Option<(Offset, Timestamp)>, ReadError> {
    SegmentReader::new(log).load_summaries().await?;
    let (mut max, partly_deleted) = {
        let state = log.state();
        max_time_of_whole_segments(&state.segments, &state.tail, state.log_start_offset())
    };
    visit_times(log, partly_deleted, None, max, |_, time| {
        max = max.max(time);
        ControlFlow::Continue(())
    })
    .await?;
    if max == Timestamp::NONE { Ok(None) } else { find_time(log, max, below).await }
}

/// Also returns the undeleted part of the segment that contains `start`, the log start offset, if it could hold a
/// larger timestamp.
fn max_time_of_whole_segments(segments: &Segments, tail: &Tail, start: Offset) -> (Timestamp, Range<Offset>) {
    let mut max = tail.written_batches().map(|batch| batch.max_timestamp()).fold(Timestamp::NONE, Timestamp::max);
    let mut partial = None;
    for segment in segments.iter() {
        if segment.base() >= start {
            max = max.max(segment.max_timestamp());
        } else if segment.offsets.end > start {
            partial = Some((segment.offsets.end, segment.max_timestamp()));
        }
    }
    (max, start..partial.filter(|&(_, time)| time > max).map_or(start, |(end, _)| end))
}

/// A part of a segment, and the version of the segments under which it was located.
struct Located {
    chunk: Chunk,
    version: u64,
}

/// An offset from which to search: no earlier record has a timestamp of `target` or later. Also returns the part of a
/// segment that starts there and holds the first record that does, if the index tells.
async fn search_start(log: &Rc<Log>, target: Timestamp) -> Result<(Offset, Option<Located>), ReadError> {
    let reader = SegmentReader::new(log);
    reader.load_summaries().await?;
    let version = reader.version();
    let locate = |index: &Index| {
        let chunk = index.first_chunk_reaching(target)?;
        let chunk = if log.state().cleanup.has_gaps(index.base) { chunk } else { index.narrow(chunk, target) };
        Some((chunk.offsets.start, Some(Located { chunk, version })))
    };
    let base = {
        let state = log.state();
        let Some(closed) = state.segments.closed().find(|closed| closed.max_timestamp() >= target) else {
            let earlier = || state.tail.batches().take_while(|batch| batch.max_timestamp() < target).last();
            let in_tail = || (earlier().map_or(state.tail.stored(), |batch| batch.next()), None);
            return Ok(state.segments.active().and_then(locate).unwrap_or_else(in_tail));
        };
        closed.base()
    };
    // If the index cannot be loaded, the read that follows reports the error.
    let index = reader.load_time_index(base).wait().await;
    Ok(index.ok().and_then(|index| locate(&index)).unwrap_or((base, None)))
}

/// Reads some batches from the start of `offsets`, with no read-ahead.
async fn read_some(log: &Rc<Log>, offsets: Range<Offset>, part: Option<Located>) -> Result<ReadCursor, ReadError> {
    let mut cursor = ReadCursor::new(offsets.start, offsets.end, STEP_BYTES, true);
    read::read_recent(log, &mut cursor);
    if let Some(Located { chunk, version }) = part.filter(|_| cursor.parts.is_empty()) {
        // A lookup is rarely repeated, so this bypasses the cache. If it fails, the read below reports why.
        let owner = log.clone();
        let read = async move { SegmentReader::new(&owner).read_chunk(version, chunk).await };
        let loaded = log.host().uncancellable(read).await.ok().filter(|_| SegmentReader::new(log).version() == version);
        cursor = ReadCursor::new(offsets.start, cursor.below, usize::MAX, true);
        let mut extents = loaded.iter().flat_map(|loaded| &loaded.extents);
        extents.find(|extent| extent.holds(offsets.start)).inspect(|extent| extent.serve(&mut cursor));
    }
    if cursor.parts.is_empty() {
        cursor = ReadCursor::new(offsets.start, offsets.end, 0, true);
        log.read(&mut cursor).await?;
    }
    Ok(cursor)
}

/// Calls `visit` for the undeleted records of those batches in `offsets` whose maximum timestamp is at least
/// `min_time`. After a break, `visit` may still see the rest of the batch.
async fn visit_times(
    log: &Rc<Log>,
    mut offsets: Range<Offset>,
    mut first_part: Option<Located>,
    min_time: Timestamp,
    mut visit: impl FnMut(Offset, Timestamp) -> ControlFlow<()>,
) -> Result<(), ReadError> {
    loop {
        let start = offsets.start.max(log.log_start_offset());
        if start >= offsets.end {
            return Ok(());
        }
        let cursor = match read_some(log, start..offsets.end, first_part.take()).await {
            Err(ReadError::Deleted) if start < log.log_start_offset() => continue,
            other => other?,
        };
        let reaches = |(header, _): &(&BatchHeader, _)| header.max_record_time() >= min_time;
        for (header, batch) in cursor.parts.iter().flat_map(|part| record::batches(part)).filter(reaches) {
            let mut done = false;
            record::for_each_time(batch, |offset, time| done |= offset >= start && visit(offset, time).is_break())
                .map_err(|error| {
                    report::corrupt_log(log, format!("the batch at offset {}: {error}", header.base_offset()))
                })?;
            if done {
                return Ok(());
            }
            // The batch may have been compressed.
            yield_now().await;
        }
        // Nothing is read if a segment merge has left only a gap up to the end.
        if cursor.next == start {
            return Ok(());
        }
        offsets.start = cursor.next;
        yield_now().await;
    }
}
