//! Rebuilds an open log's derived state from its segments: for a truncation that the listener cannot undo, and after
//! the repair of batches that an earlier replay skipped.

use std::io;
use std::rc::Rc;

use super::locks::BackgroundPaused;
use super::segment_scan::{NO_END, SegmentScan};
use super::snapshot::{self, Snapshot};
use super::writer::Writer;
use super::{Log, aborted};
use crate::model::Offset;
use crate::storage::checkpoint::LogPosition;
use crate::storage::index::Index;
use crate::storage::layout;

pub async fn replay_all(log: &Rc<Log>) -> io::Result<()> {
    let paused = BackgroundPaused::lock(log).await;
    Writer::lock(log).await.store_all().await?;
    log.dir.remove_snapshot(layout::FALLBACK).await?;
    let before = Snapshot::derived_from(log);
    log.listener.clear();
    log.watermarks.on_replayed(log.log_end_offset());
    let skipped = {
        let mut state = log.state_mut();
        state.aborted.clear();
        state.aborted.suspect_stray_pages();
        // As after a truncation, everything derived or cached from the previous state is invalid.
        state.versions.on_truncated();
        state.versions.invalidate();
        state.corruption.take_skipped()
    };
    let result = replay_segments(log, segment_ends(log), None, NO_END, |batch| replay_batch(log, batch)).await;
    // So is anything that a compaction read from the partly rebuilt state.
    log.state_mut().versions.invalidate();
    if let Err(error) = result {
        assert!(log.listener.restore(&before.listener_state), "a listener reads its own snapshot");
        let mut state = log.state_mut();
        state.aborted.restore(before.aborts, before.uncertain_txns);
        skipped.into_iter().for_each(|range| state.corruption.note_skipped(range));
        return Err(error);
    }
    drop(paused);
    aborted::write_pages(log).await?;
    snapshot::take(log).await
}

/// Passes the next batch to the listener, and indexes the transaction that it aborts.
pub fn replay_batch(log: &Log, batch: &[u8]) {
    if let Some(aborted) = log.listener.replay(batch, log.high_watermark()) {
        log.state_mut().aborted.push(aborted);
    }
}

/// Restores the listener to its state at `end`. After an error its state is unchanged.
pub async fn rewind_listener(log: &Log, end: Offset) -> io::Result<()> {
    let (before, segments) = (log.listener.snapshot(), segment_ends(log));
    log.watermarks.on_replayed(log.log_end_offset());
    let rewind = async {
        let restored = restore_listener(log, end, &segments).await?;
        // The aborted transactions below `end` are in the index already.
        replay_segments(log, segments, restored, end, |batch| _ = log.listener.replay(batch, log.high_watermark()))
            .await
    };
    rewind.await.inspect_err(|_| {
        assert!(log.listener.restore(&before), "a listener reads its own snapshot");
        log.state_mut().versions.invalidate();
    })
}

/// Restores the listener from the latest snapshot that ends at or before `end`, and returns its index. Clears the
/// listener if there is none.
async fn restore_listener(log: &Log, end: Offset, segments: &[LogPosition]) -> io::Result<Option<Index>> {
    for name in snapshot::NAMES {
        if let Some(snapshot) = snapshot::read(log, name).await.map_err(io::Error::other)?
            && snapshot.index.end <= end
            && segments.iter().any(|it| it.segment == snapshot.index.base)
            && !snapshot::is_outdated(log, name, &snapshot)
            && log.listener.restore(&snapshot.listener_state)
        {
            return Ok(Some(snapshot.index));
        }
    }
    log.listener.clear();
    Ok(None)
}

/// Calls `apply` for the batches of `segments` that follow `restored`, the index in a snapshot, and are below `end`.
async fn replay_segments(
    log: &Log,
    segments: Vec<LogPosition>,
    mut restored: Option<Index>,
    end: Offset,
    apply: impl Fn(&[u8]),
) -> io::Result<()> {
    let first = restored.as_ref().map_or(Offset(0), |index| index.base);
    for segment_end in segments.into_iter().filter(|it| (first..end).contains(&it.segment)) {
        let mut index = restored.take().unwrap_or(Index::empty(segment_end.segment));
        let scan = SegmentScan::up_to(log, segment_end).below(end);
        scan.replay(&mut index, |batch| log.state().epochs.matches(batch), &apply).await?;
    }
    Ok(())
}

/// Where each segment ends, oldest first.
fn segment_ends(log: &Log) -> Vec<LogPosition> {
    log.state().segments.iter().map(|segment| segment.end()).collect()
}
