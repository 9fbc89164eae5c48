//! Decides when to compact a log, and does the shard's part of the work. The cleaner does the I/O in the background.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::snapshot::{CleanupState, TombstonesSeen};
use super::{Log, LogState};
use crate::config::TopicConfig;
use crate::host::Priority;
use crate::model::{Offset, Set, Timestamp};
use crate::storage::cleaner::{CleanableSegment, Cleaner, CleanerTask, MarkerRules, RetainedTxns, Unreadable};
use crate::storage::{ReadError, layout};

/// How many past compactions a log tracks in order to expire their tombstones.
const TOMBSTONE_HISTORY_MAX: usize = 32;

impl CleanupState {
    fn remember(&mut self, seen: TombstonesSeen) {
        self.tombstones.push(seen);
        if self.tombstones.len() > TOMBSTONE_HISTORY_MAX {
            // The dropped entry's tombstones expire with the next entry instead. Drop the one for which that delay is
            // smallest.
            let delay = |&at: &usize| self.tombstones[at + 1].at.0 - self.tombstones[at].at.0;
            self.tombstones.remove((0..TOMBSTONE_HISTORY_MAX).min_by_key(delay).expect("there are some"));
        }
    }
}

impl LogState {
    /// Tombstones below this offset have outlived `delete.retention.ms`, and every replica has them.
    fn expired_below(&self, config: &TopicConfig, now: Timestamp) -> Offset {
        let is_old = |seen: &&TombstonesSeen| now.0.saturating_sub(seen.at.0) >= config.delete_retention_ms;
        self.cleanup_state
            .tombstones
            .iter()
            .take_while(is_old)
            .last()
            .map_or(Offset(0), |seen| seen.below.min(self.fully_replicated_offset))
    }

    /// The number of closed segments that may be compacted, and how many of those are already clean.
    fn cleanable(&self, config: &TopicConfig, now: Timestamp, unstable: Option<Offset>) -> (usize, usize) {
        if self.high_watermark < self.replayed_end {
            return (0, 0);
        }
        let uncertain = (self.uncertain_txns.end > self.first_stored()).then_some(self.uncertain_txns.start);
        let stable = unstable.into_iter().chain(uncertain).fold(self.high_watermark, Offset::min);
        let clean_below = self.cleanup_state.clean_below.max(self.cleanup_state.start);
        let clean = (0..self.closed.len()).take_while(|&nth| self.end_of_closed(nth) <= clean_below).count();
        let lag = config.min_compaction_lag_ms;
        let is_old = |nth: usize| lag == 0 || now.0.saturating_sub(self.closed[nth].summary().aged_from.0) >= lag;
        let is_cleanable = |&nth: &usize| self.end_of_closed(nth) <= stable && is_old(nth);
        (clean + (clean..self.closed.len()).take_while(is_cleanable).count(), clean)
    }
}

impl Log {
    /// The log's dirty ratio if it needs compaction, plus 1 if compaction is overdue.
    pub async fn dirtiness(self: &Rc<Self>) -> Result<Option<f64>, ReadError> {
        self.ignore_if_closed(self.measure_dirtiness().await)
    }

    async fn measure_dirtiness(self: &Rc<Self>) -> Result<Option<f64>, ReadError> {
        let (config, now) = (self.config(), self.host().wall_time());
        if !config.cleanup.compact {
            return Ok(None);
        }
        let is_overdue =
            |first: Timestamp| first.0 >= 0 && now.0.saturating_sub(first.0) > config.max_compaction_lag_ms;
        let wanted_below = self.state.borrow().compaction_wanted_below;
        self.roll_if(|active| is_overdue(active.first_timestamp) || active.base < wanted_below).await?;
        self.load_summaries().await?;
        let state = self.state.borrow();
        let (cleanable, clean) = state.cleanable(&config, now, self.listener.first_unstable());
        let dirty = &state.closed[clean..cleanable];
        let expired_below = state.expired_below(&config, now);
        // A busy log drops expired tombstones during its regular compactions. An idle log gets one extra compaction for
        // them.
        let has_only_old_tombstones =
            state.cleanup_state.tombstones.last().is_some_and(|last| last.below == expired_below);
        let bytes = |segments: &[super::ClosedSegment]| segments.iter().map(|closed| closed.size).sum::<u64>() as f64;
        let ratio = bytes(dirty) / bytes(&state.closed[..cleanable]).max(1.0);
        let is_wanted = state.cleanup_state.clean_below < wanted_below && !dirty.is_empty();
        Ok(if state.failed.is_some() || state.corruption.first().is_some() || cleanable == 0 {
            None
        } else if has_only_old_tombstones
            || is_wanted
            || dirty.iter().any(|closed| is_overdue(closed.summary().first_timestamp))
        {
            Some(1.0 + ratio)
        } else {
            (ratio > config.min_cleanable_ratio.0).then_some(ratio)
        })
    }

    /// Removes records whose keys occur again later, as far as one key map reaches. Batches whose base offsets are in
    /// `pinned` are retained even if empty.
    pub async fn compact(self: &Rc<Self>, pinned: Set<Offset>, priority: Priority) -> Result<(), ReadError> {
        let invalidations = self.state.borrow().invalidations;
        match self.clean(pinned, priority, invalidations).await {
            Err(_) if !self.is_unchanged_since(invalidations) => Ok(()),
            Err(ReadError::Io(error)) => {
                if let Some(unreadable) = error.get_ref().and_then(|inner| inner.downcast_ref::<Unreadable>()) {
                    self.note_corruption(unreadable.from, unreadable);
                }
                Err(ReadError::Io(error))
            }
            other => other,
        }
    }

    /// Whether data read from the segments and the listener is still valid, given the invalidation count at that time.
    pub(super) fn is_unchanged_since(&self, invalidations: u64) -> bool {
        let state = self.state.borrow();
        state.is_stable() && state.invalidations == invalidations
    }

    async fn clean(
        self: &Rc<Self>,
        pinned: Set<Offset>,
        priority: Priority,
        invalidations: u64,
    ) -> Result<(), ReadError> {
        self.load_summaries().await?;
        let Some(mut task) = self.task(pinned, priority) else { return Ok(()) };
        let (version, expired_below) = (self.segment_lock.version(), task.expired_below);
        // Fsync first: power loss must not drop the marker of a transaction whose records have superseded others.
        self.sync_written().await?;
        (task.aborted, task.limit) = match self.earliest_aborted(task.limit).await {
            Err(_) if self.segment_lock.version() != version => return Ok(()),
            result => result?,
        };
        let is_abandoned = task.is_abandoned.clone();
        let built = self
            .host()
            .try_spawn_background(priority, async move |host| Cleaner::build_key_map(&host, task).await)
            .await;
        is_abandoned.store(built.is_err(), Ordering::SeqCst);
        let cleaner = match built.map_err(io::Error::from)? {
            Ok(cleaner) => Arc::new(cleaner),
            // Retention deleted a segment while the cleaner was reading it.
            Err(_) if self.segment_lock.version() != version => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let (below, rewritten) = (cleaner.horizon(), self.rewrite_all(&cleaner, invalidations).await);
        self.host().spawn_background(priority, async move |_| drop(cleaner)).await;
        let Some(saw_tombstones) = rewritten? else { return Ok(()) };
        let _writer = self.writer.lock().await;
        if !self.is_unchanged_since(invalidations) {
            return Ok(());
        }
        let at = self.host().wall_time();
        let recorded = self.update_identity(|trimmed| {
            trimmed.clean_below = trimmed.clean_below.max(below);
            trimmed.tombstones.retain(|seen| seen.below > expired_below);
            if saw_tombstones {
                trimmed.remember(TombstonesSeen { below, at });
            }
        });
        Ok(recorded.await?)
    }

    fn task(&self, pinned: Set<Offset>, priority: Priority) -> Option<CleanerTask> {
        let (state, config, now) = (self.state.borrow(), self.config(), self.host().wall_time());
        let (cleanable, _) = state.cleanable(&config, now, self.listener.first_unstable());
        let segment = |(nth, closed): (usize, &super::ClosedSegment)| CleanableSegment {
            offsets: closed.base..state.end_of_closed(nth),
            size: closed.size,
            offset_sum: (closed.base < state.cleanup_state.gaps_below).then_some(closed.summary().offset_sum),
        };
        (cleanable > 0 && config.cleanup.compact && state.is_stable()).then(|| CleanerTask {
            dir: self.dir.clone(),
            segments: state.closed[..cleanable].iter().enumerate().map(segment).collect(),
            epochs: state.epochs.clone(),
            start: state.cleanup_state.start,
            dirty_from: state.cleanup_state.clean_below.max(state.cleanup_state.start),
            expired_below: state.expired_below(&config, now),
            limit: state.end_of_closed(cleanable - 1),
            aborted: Vec::new(),
            markers: MarkerRules {
                removable_below: state.cleanup_state.clean_below.min(state.fully_replicated_offset),
                now,
                horizon: Timestamp(now.0.saturating_add(config.delete_retention_ms)),
            },
            pinned,
            priority,
            began: now,
            bytes_read: 0.into(),
            is_abandoned: Arc::default(),
            levels: config.levels,
            segment_bytes: config.segment_bytes.into(),
            chunk_bytes: self.resources().limits.chunk_bytes,
            key_bytes: self.resources().limits.cleaner_bytes,
        })
    }

    /// Rewrites the oldest group first, so that no tombstone is removed before the values that it deletes. Returns
    /// whether new tombstones were retained, or `None` if the log lost a segment meanwhile.
    async fn rewrite_all(self: &Rc<Self>, cleaner: &Arc<Cleaner>, invalidations: u64) -> io::Result<Option<bool>> {
        let (mut saw_tombstones, mut survivors) = (false, RetainedTxns::default());
        for group in cleaner.groups() {
            let (bases, end) = cleaner.bounds(group.clone());
            let file = layout::trash(self.log_dir.path(), self.host().random_uuid());
            let (shared_cleaner, target, before) = (cleaner.clone(), file.clone(), std::mem::take(&mut survivors));
            let rewrite = async move |host| shared_cleaner.rewrite(&host, group, before, &target).await;
            let written =
                self.host().try_spawn_background(cleaner.priority(), rewrite).await.unwrap_or_else(|stalled| {
                    cleaner.abandon();
                    Err(stalled.into())
                });
            let still_exists = self.is_unchanged_since(invalidations)
                && self.state.borrow().closed.iter().any(|closed| closed.base == bases[0]);
            let result = match written {
                _ if !still_exists => Ok(false),
                Ok(mut rewritten) => {
                    survivors = std::mem::take(&mut rewritten.survivors);
                    saw_tombstones |= rewritten.has_new_tombstones;
                    if rewritten.is_different {
                        self.swap(&file, &rewritten, &bases, end, invalidations).await
                    } else {
                        Ok(true)
                    }
                }
                Err(error) => Err(error),
            };
            // After a successful swap the file no longer exists under this name.
            self.resources().trash.remove_after(Duration::ZERO, file);
            if !result? {
                return Ok(None);
            }
        }
        Ok(Some(saw_tombstones))
    }
}
