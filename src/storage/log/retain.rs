//! Deletes records: the oldest segments by retention, or everything before an offset.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::{Log, LogState};
use crate::config::TopicConfig;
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
    fn new(state: &LogState, config: &TopicConfig, now: Timestamp) -> Self {
        let limit = |limit: i64| Some(limit).filter(|&limit| config.cleanup.delete && limit >= 0);
        Self {
            start: state.cleanup_state.start,
            committed: state.high_watermark(),
            expired_before: limit(config.retention_ms).map(|age| Timestamp(now.0.saturating_sub(age))),
            excess: limit(config.retention_bytes).and_then(|bytes| state.stored_bytes().checked_sub(bytes as u64)),
        }
    }

    fn should_delete(&mut self, end: Offset, size: u64, aged_from: Timestamp) -> bool {
        self.excess = self.excess.and_then(|excess| excess.checked_sub(size));
        let is_expired = self.expired_before.is_some_and(|limit| aged_from < limit);
        end <= self.committed && (end <= self.start || self.excess.is_some() || is_expired)
    }
}

impl Log {
    /// The number of closed segments to delete, and the state of the policy after them.
    fn due_segments(&self) -> (usize, RetentionPolicy) {
        let state = self.state.borrow();
        let mut retention = RetentionPolicy::new(&state, &self.config(), self.host().wall_time());
        let closed = state.closed.iter().enumerate();
        let due = closed.take_while(|&(nth, it)| {
            retention.should_delete(state.end_of_closed(nth), it.size, it.summary().aged_from)
        });
        (due.count(), retention)
    }

    /// Deletes the segments that have expired under the topic's retention, or lie below the log start offset.
    pub async fn enforce_retention(self: &Rc<Self>) -> Result<(), ReadError> {
        let deleted = self.delete_due().await;
        // A burst of aborts may have ended before the log had a directory for their pages.
        let pruned = self.prune_aborts().await.and(self.write_pages().await);
        self.ignore_if_closed(deleted.and(pruned.map_err(ReadError::from)))
    }

    async fn delete_due(self: &Rc<Self>) -> Result<(), ReadError> {
        self.load_summaries().await?;
        let is_due = |active: &Index| {
            let (closed, mut retention) = self.due_segments();
            let aged_from = Some(active.max_timestamp()).filter(|&time| time != Timestamp::NONE);
            closed == self.state.borrow().closed.len()
                && retention.should_delete(active.end, active.size, aged_from.unwrap_or(Timestamp(i64::MAX)))
        };
        let rolled = self.roll_if(is_due).await;
        let _maintenance = self.maintenance.lock().await;
        let (due, _) = self.due_segments();
        if due > 0 && self.state.borrow().is_stable() {
            let end = self.state.borrow().end_of_closed(due - 1);
            // This fails on a full disk, where the deletion must still go ahead.
            let _ = self.snapshot_past(end).await;
            for _ in 0..due {
                self.delete_oldest().await?;
            }
        }
        Ok(rolled?)
    }

    /// Segments are deleted one at a time, each durably, so that a crash cannot leave a hole in the log.
    async fn delete_oldest(&self) -> io::Result<()> {
        let (base, end) = {
            let state = self.state.borrow();
            // A roll failed halfway, and this file is the only record of the log end offset.
            if self.is_closed() || (state.closed.len() == 1 && state.active.is_none()) {
                return Ok(());
            }
            (state.closed[0].base, state.end_of_closed(0))
        };
        let _segments = self.segment_lock.write().await;
        self.move_start_marker(end).await?;
        self.remove_indexes([base]).await?;
        let trashed = self.trash_segment(base).await?;
        self.resources().files.close(self.serial, base);
        self.host().fsync_dir(&self.dir).await;
        let mut state = self.state.borrow_mut();
        state.closed.remove(0);
        let first_stored = state.first_stored();
        state.corruption.remove_below(first_stored);
        let delay = Duration::from_millis(self.config().file_delete_delay_ms);
        trashed.into_iter().for_each(|trashed| self.resources().trash.remove_after(delay, trashed));
        Ok(())
    }

    /// Durably advances the log start offset to `offset`, which must be written. The next retention pass deletes the
    /// segments.
    pub async fn delete_before(self: &Rc<Self>, offset: Offset) -> io::Result<()> {
        let _writer = self.writer.lock().await;
        // The log may have been truncated in the meantime.
        let offset = offset.min(self.written());
        if offset <= self.log_start_offset() {
            return Ok(());
        }
        // Power loss must not leave the log end offset below the log start offset.
        self.store_all().await?;
        self.sync().await?;
        self.update_identity(|trimmed| trimmed.start = offset).await
    }

    /// Like [`Self::delete_before`], for a follower. The new log start offset is saved in the manifest, so many logs
    /// share one write.
    pub async fn follow_log_start(self: &Rc<Self>, start: Offset) -> io::Result<()> {
        if start <= self.log_start_offset() {
            return Ok(());
        }
        let log = self.clone();
        self.host().uncancellable(async move { log.ignore_if_closed(log.advance_log_start(start).await) }).await
    }

    async fn advance_log_start(self: &Rc<Self>, start: Offset) -> io::Result<()> {
        if self.state.borrow().synced.offset < start {
            self.store().await?;
            self.sync().await?;
        }
        {
            // The log may have been truncated in the meantime.
            let mut state = self.state.borrow_mut();
            state.cleanup_state.start =
                state.cleanup_state.start.max(start.min(state.high_watermark).min(state.synced.offset));
        }
        self.log_dir.mark_manifest_due();
        self.log_dir.persist().await
    }
}
