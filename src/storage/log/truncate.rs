//! Truncates a log, partly or fully: finds the truncation point and updates the in-memory state.
//!
//! Batches that are only in the journal are truncated by a journal entry, so one fsync serves all logs that truncate at
//! the same time. Any other truncation updates memory atomically, and [`super::truncate_files`] then applies it to the
//! files.

use std::io;
use std::rc::Rc;

use super::failure::{check_writable, fail};
use super::locks::{BackgroundPaused, Exclusive};
use super::segment_reader::SegmentReader;
use super::segment_scan::SegmentScan;
use super::state::{CleanupState, PendingTruncation, Tail, TruncationPoint};
use super::writer::{self, Writer};
use super::{Log, replay, truncate_files};
use crate::model::Offset;
use crate::storage::checkpoint::LogPosition;
use crate::storage::index::Index;
use crate::storage::journal::StagedBatch;
use crate::storage::log_dir;

pub async fn truncate(log: &Rc<Log>, end: Offset) -> io::Result<()> {
    run(log, async move |log| if truncate_tail(log, end).await? { Ok(()) } else { truncate_stored(log, end).await })
        .await
}

pub async fn truncate_fully(log: &Rc<Log>, start: Offset, tombstones_gone_below: Offset) -> io::Result<()> {
    run(log, async move |log| {
        let exclusive = Exclusive::lock(log).await;
        finish_writing(exclusive.writer()).await?;
        reset_to(&exclusive, start, tombstones_gone_below).await
    })
    .await
}

/// An error marks the log as failed if it leaves the files behind the in-memory state. A read error changes nothing,
/// and the log must stay usable for the repair of that data.
async fn run(log: &Rc<Log>, truncation: impl AsyncFnOnce(&Rc<Log>) -> io::Result<()> + 'static) -> io::Result<()> {
    log.run_to_completion(async move |log| {
        let result = truncation(log).await;
        let is_unfinished = log.state().durability.pending_truncation().is_some();
        result.as_ref().err().filter(|_| is_unfinished).into_iter().for_each(|error| fail(log, error));
        result?;
        check_writable(log)
    })
    .await
}

/// Ensures that no write is in progress.
async fn finish_writing(writer: &Writer<'_>) -> io::Result<()> {
    let log = writer.log();
    if log.written() < log.log_end_offset() { writer.store_all().await } else { check_writable(log) }
}

/// Truncates with a journal entry. Returns false if that is not enough, in which case the batches up to `end` are
/// stored.
async fn truncate_tail(log: &Rc<Log>, end: Offset) -> io::Result<bool> {
    let writer = Writer::lock(log).await;
    if end >= log.log_end_offset() {
        return Ok(true);
    }
    finish_writing(&writer).await?;
    let Some(end) = log.state().tail.boundary(end) else { return Ok(false) };
    if log.log_dir.is_stopping() {
        return Err(log_dir::stopping());
    }
    if !log.listener.truncate(end) {
        return writer.store_all().await.map(|()| false);
    }
    {
        let mut state = log.state_mut();
        state.tail.truncate(end);
        state.truncate_derived(end);
        log.watermarks.truncate(end);
        log.log_dir.journal().stage(StagedBatch::truncation(log, state.durability.generation(), end));
    }
    // The journal may have to be drained before it has room.
    drop(writer);
    log.truncation_written.wait().await;
    Ok(true)
}

async fn truncate_stored(log: &Rc<Log>, end: Offset) -> io::Result<()> {
    let paused = BackgroundPaused::lock(log).await;
    check_writable(log)?;
    if end < log.state().segments.start() {
        let exclusive = paused.lock_rest().await;
        return reset_to(&exclusive, end, log.tombstones_gone_below().min(end)).await;
    }
    // The retained batches can no longer rely on the journal.
    writer::sync(log).await?;
    let kept = index_up_to(log, end).await?;
    if !log.listener.truncate(kept.end) {
        replay::rewind_listener(log, kept.end).await?;
    }
    let exclusive = paused.lock_rest().await;
    end_at(log, kept);
    truncate_files::finish(&exclusive).await
}

/// The index of the segment that contains `end`, limited to the batches below `end`. Reads at most one chunk.
async fn index_up_to(log: &Rc<Log>, end: Offset) -> io::Result<Index> {
    let index = SegmentReader::new(log).index_at(end).await.map_err(|error| io::Error::other(error.to_string()))?;
    let Some(chunk) = index.chunk_at(end) else { return Ok(Index::clone(&index)) };
    let chunk_end = LogPosition { offset: chunk.offsets.end, segment: chunk.segment, position: chunk.bytes.end };
    let mut kept = index.before(&chunk);
    SegmentScan::up_to(log, chunk_end).below(end).extend(&mut kept, |batch| log.state().epochs.matches(batch)).await?;
    Ok(kept)
}

/// Only the active segment is truncated in place. Any other stays closed, because it may have gaps.
fn end_at(log: &Log, kept: Index) {
    let (before, mut state) = (log.recovery_point(), log.state_mut());
    let is_active = state.segments.active().is_some_and(|active| active.base == kept.base);
    let point = if is_active && state.cleanup.start <= kept.end {
        log.recent.truncate(kept.end);
        let file_len = state.segments.active_file_len();
        state.segments.set_active(kept.clone(), file_len);
        None
    } else {
        log.recent.clear();
        state.segments.truncate(&kept, log.host().wall_time());
        Some(TruncationPoint::after(&kept))
    };
    drop(state);
    end_with_segments(log, PendingTruncation { kept: Some(kept), point, before });
}

async fn reset_to(exclusive: &Exclusive<'_>, start: Offset, tombstones_gone_below: Offset) -> io::Result<()> {
    let log = exclusive.log();
    log.listener.clear();
    log.recent.clear();
    let before = log.recovery_point();
    {
        let mut state = log.state_mut();
        state.segments.clear();
        state.segments.set_active(Index::empty(start), 0);
        state.aborted.clear();
        (state.epochs, state.corruption) = Default::default();
    }
    end_with_segments(log, PendingTruncation { kept: None, point: Some(TruncationPoint::all(start)), before });
    log.state_mut().cleanup = CleanupState { tombstones_gone_below, ..CleanupState::default() };
    log.watermarks.raise_high(start);
    truncate_files::finish(exclusive).await
}

/// Makes the end of the segments, which are fully synced, the end of the log.
fn end_with_segments(log: &Log, truncation: PendingTruncation) {
    let mut state = log.state_mut();
    let end = state.segments.active_end();
    log.watermarks.truncate(end.offset);
    state.truncate_derived(end.offset);
    state.cleanup.truncate(end.offset);
    state.versions.invalidate();
    state.tail = Tail::at(end.offset);
    state.durability.begin_truncation(truncation, end);
}
