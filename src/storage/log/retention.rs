//! Deletes records: the oldest segments by retention, or everything before an offset.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::segment_reader::SegmentReader;
use super::state::Segments;
use super::writer::{self, Writer};
use super::{Log, aborted, snapshot};
use crate::model::{Offset, Timestamp};
use crate::storage::ReadError;
use crate::storage::index::Index;

/// Kafka's retention rules, applied to one segment after another, oldest first.
struct RetentionPolicy {
    start: Offset,
    committed: Offset,
    expired_before: Option<Timestamp>,
    /// The bytes in excess of `retention.bytes`.
    excess: Option<u64>,
}

impl RetentionPolicy {
    fn of(log: &Log) -> Self {
        let (state, config, now) = (log.state(), log.config(), log.host().wall_time());
        let limit = |limit: i64| Some(limit).filter(|&limit| config.cleanup.delete && limit >= 0);
        Self {
            start: state.cleanup.start,
            committed: log.high_watermark(),
            expired_before: limit(config.retention_ms).map(|age| Timestamp(now.0.saturating_sub(age))),
            excess: limit(config.retention_bytes).and_then(|bytes| state.segments.bytes().checked_sub(bytes as u64)),
        }
    }

    fn should_delete(&mut self, end: Offset, size: u64, aged_from: Timestamp) -> bool {
        self.excess = self.excess.and_then(|excess| excess.checked_sub(size));
        let is_expired = self.expired_before.is_some_and(|limit| aged_from < limit);
        end <= self.committed && (end <= self.start || self.excess.is_some() || is_expired)
    }

    /// The end offsets of the closed segments to delete.
    fn due_closed(&mut self, segments: &Segments) -> Vec<Offset> {
        let due =
            segments.closed().take_while(|it| self.should_delete(it.offsets.end, it.size, it.summary().aged_from));
        due.map(|segment| segment.offsets.end).collect()
    }

    fn is_active_due(&mut self, segments: &Segments, active: &Index) -> bool {
        let aged_from = Some(active.max_timestamp()).filter(|&time| time != Timestamp::NONE);
        self.due_closed(segments).len() == segments.closed().len()
            && self.should_delete(active.end, active.size, aged_from.unwrap_or(Timestamp(i64::MAX)))
    }
}

pub async fn enforce(log: &Rc<Log>) -> Result<(), ReadError> {
    let deleted = delete_due(log).await;
    // A burst of aborts may have ended before the log had a directory for their pages.
    let pruned = aborted::prune(log).await.and(aborted::write_pages(log).await);
    deleted.and(pruned.map_err(ReadError::from))
}

async fn delete_due(log: &Rc<Log>) -> Result<(), ReadError> {
    SegmentReader::new(log).load_summaries().await?;
    let rolled =
        writer::roll_if(log, |active| RetentionPolicy::of(log).is_active_due(&log.state().segments, active)).await;
    let _maintenance = log.locks.maintenance.lock().await;
    let due = RetentionPolicy::of(log).due_closed(&log.state().segments);
    if let Some(&end) = due.last().filter(|_| log.state().is_stable()) {
        // This fails on a full disk, where the deletion must still go ahead.
        let _ = snapshot::take_past(log, end).await;
        for _ in due {
            delete_oldest(log).await?;
        }
    }
    Ok(rolled?)
}

/// Segments are deleted one at a time, each durably, so that a crash cannot leave a hole in the log.
async fn delete_oldest(log: &Rc<Log>) -> io::Result<()> {
    let offsets = {
        let segments = &log.state().segments;
        // If a roll failed halfway, the only closed segment is the only record of the log end offset.
        if log.is_closed() || (segments.closed().len() == 1 && segments.active().is_none()) {
            return Ok(());
        }
        segments.closed().next().expect("it is due").offsets
    };
    let _segments = log.locks.segments.write().await;
    let writer = Writer::lock(log).await;
    log.start_marker.advance(&log.dir, offsets.end).await?;
    drop(writer);
    log.dir.remove_indexes([offsets.start]).await?;
    let trashed = log.dir.trash_segment(offsets.start).await?;
    log.dir.fsync().await?;
    let state = &mut *log.state_mut();
    state.segments.remove_oldest();
    state.corruption.remove_below(state.segments.start());
    let delay = Duration::from_millis(log.config().file_delete_delay_ms);
    trashed.into_iter().for_each(|trashed| log.resources().trash.remove_after(delay, trashed));
    Ok(())
}

pub async fn delete_before(log: &Rc<Log>, start: Offset) -> io::Result<()> {
    // Power loss must not leave the log end offset below the log start offset.
    if log.synced() < start {
        writer::store(log).await?;
        writer::sync(log).await?;
    }
    // The log may have been truncated in the meantime.
    let start = start.min(log.high_watermark()).min(log.synced());
    if start > log.log_start_offset() {
        log.state_mut().cleanup.start = start;
        log.log_dir.mark_manifest_due();
    }
    // Even if the offset is unchanged, the call that advanced it may still be waiting for its write.
    log.log_dir.persist().await
}
