//! Applies a truncation to a log's files. Every step is idempotent, so a repair or startup can repeat it.
//!
//! 1. A snapshot beyond the truncation point is replaced by one at that point, which is valid for both the old and the
//!    new log.
//! 2. `partition.meta` gets the new generation, which invalidates the old journal entries and synced positions.
//! 3. The segments are truncated. If that takes more than shortening the last one, step 2 has recorded the intent so
//!    that startup can finish it, and `partition.meta` is written again afterwards.

use std::io;

use super::locks::Exclusive;
use super::state::DirState;
use super::{identity, lifecycle, snapshot, writer};
use crate::storage::index::Index;

/// Does nothing if no truncation is pending.
pub async fn finish(exclusive: &Exclusive<'_>) -> io::Result<()> {
    let (log, writer) = (exclusive.log(), exclusive.writer());
    let pending = log.state().durability.pending_truncation().filter(|_| !log.is_closed()).cloned();
    let Some(pending) = pending else { return Ok(()) };
    if let Some(kept) = &pending.kept {
        snapshot::truncate(log, kept).await?;
    }
    if log.state().lifecycle.dir() == DirState::Ready {
        identity::write(writer).await?;
    } else {
        lifecycle::create_dir(writer).await?;
    }
    let Some(point) = &pending.point else {
        let end = log.state().segments.active_end();
        log.dir.break_hard_links(end.segment, end.position).await?;
        writer.trim_preallocation().await?;
        log.state_mut().durability.end_truncation();
        return Ok(());
    };
    if point.is_full() {
        log.start_marker.remove(&log.dir).await?;
        snapshot::remove_all(log).await?;
    }
    log.dir.truncate_segments(point).await?;
    if let Some(kept) = pending.kept.as_ref().filter(|kept| kept.size > 0) {
        log.dir.save_index(kept).await;
    }
    log.state_mut().durability.end_truncation();
    writer::on_synced(log, Index::empty(point.end).end_position());
    identity::write(writer).await.inspect_err(|_| log.state_mut().durability.resume_truncation(pending))
}
