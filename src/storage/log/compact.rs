//! Decides when to compact a log, and does the shard's part of the work. The cleaner does the I/O in the background.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::segment_reader::SegmentReader;
use super::state::{LogState, Segment};
use super::writer::{self, Writer};
use super::{Log, aborted, identity, report, snapshot, swap};
use crate::host::Priority;
use crate::model::{Offset, Set, Timestamp};
use crate::storage::ReadError;
use crate::storage::cleaner::{
    CleanableSegment, Cleaner, CleanerTask, MarkerRules, RetainedTxns, RewrittenSegment, Unreadable,
};

/// The part of a log that a compaction may change at the moment.
struct Cleanable<'a> {
    /// The oldest closed segments.
    segments: Vec<Segment<'a>>,
    /// How many of them are clean already.
    clean: usize,
    /// Tombstones below this offset have outlived `delete.retention.ms`, and every replica has them.
    expired_below: Offset,
}

impl<'a> Cleanable<'a> {
    fn of(log: &Log, state: &'a LogState, now: Timestamp) -> Self {
        let config = log.config();
        let expired_below = state.cleanup.tombstones_expired_below(now, config.delete_retention_ms);
        let expired_below = expired_below.min(log.watermarks.fully_replicated());
        if !log.watermarks.is_replay_committed() {
            return Self { segments: Vec::new(), clean: 0, expired_below };
        }
        let uncertain = state.uncertain_txns().filter(|it| it.end > state.segments.start()).map(|it| it.start);
        let stable = log.listener.first_unstable().into_iter().chain(uncertain).fold(log.high_watermark(), Offset::min);
        let lag = config.min_compaction_lag_ms;
        let is_clean = |segment: &Segment<'_>| segment.offsets.end <= state.cleanup.dirty_from();
        let is_old = |segment: &Segment<'_>| lag == 0 || now.0.saturating_sub(segment.summary().aged_from.0) >= lag;
        let is_cleanable =
            |segment: &Segment<'_>| is_clean(segment) || (segment.offsets.end <= stable && is_old(segment));
        let segments = Vec::from_iter(state.segments.closed().take_while(is_cleanable));
        Self { clean: segments.partition_point(is_clean), segments, expired_below }
    }

    fn dirty(&self) -> &[Segment<'a>] {
        &self.segments[self.clean..]
    }

    fn dirty_ratio(&self) -> f64 {
        let bytes = |segments: &[Segment<'_>]| segments.iter().map(|segment| segment.size).sum::<u64>() as f64;
        bytes(self.dirty()) / bytes(&self.segments).max(1.0)
    }
}

pub async fn dirtiness(log: &Rc<Log>) -> Result<Option<f64>, ReadError> {
    let (config, now) = (log.config(), log.host().wall_time());
    // A compaction would make the copy to another log dir start over.
    if !config.cleanup.compact || log.future_logs.get() > 0 {
        return Ok(None);
    }
    let is_overdue = |first: Timestamp| first.0 >= 0 && now.0.saturating_sub(first.0) > config.max_compaction_lag_ms;
    let wanted_below = log.watermarks.compaction_wanted_below();
    writer::roll_if(log, |active| is_overdue(active.first_timestamp) || active.base < wanted_below).await?;
    SegmentReader::new(log).load_summaries().await?;
    let state = log.state();
    let cleanable = Cleanable::of(log, &state, now);
    if !state.lifecycle.is_writable() || state.corruption.first().is_some() || cleanable.segments.is_empty() {
        return Ok(None);
    }
    // A busy log drops expired tombstones during its regular compactions. An idle log gets one extra compaction for
    // them.
    let is_urgent = state.cleanup.has_only_expired_tombstones(cleanable.expired_below)
        || (state.cleanup.clean_below < wanted_below && !cleanable.dirty().is_empty())
        || cleanable.dirty().iter().any(|segment| is_overdue(segment.summary().first_timestamp));
    let ratio = cleanable.dirty_ratio();
    Ok(if is_urgent { Some(1.0 + ratio) } else { (ratio > config.min_cleanable_ratio.0).then_some(ratio) })
}

pub async fn compact(log: &Rc<Log>, pinned: Set<Offset>, priority: Priority) -> Result<(), ReadError> {
    let compaction = Compaction { log, priority, invalidations: log.state().versions.invalidations() };
    match compaction.run(pinned).await {
        Err(_) if !compaction.is_current() => Ok(()),
        Err(ReadError::Io(error)) => {
            if let Some(unreadable) = error.get_ref().and_then(|inner| inner.downcast_ref::<Unreadable>()) {
                report::corruption(log, unreadable.from, unreadable);
            }
            Err(ReadError::Io(error))
        }
        other => other,
    }
}

/// One pass of the cleaner over a log.
struct Compaction<'a> {
    log: &'a Rc<Log>,
    priority: Priority,
    /// The log's count when the pass began.
    invalidations: u64,
}

impl Compaction<'_> {
    /// Whether what the pass has read is still valid.
    fn is_current(&self) -> bool {
        self.log.state().is_unchanged_since(self.invalidations)
    }

    /// Like [`Self::is_current`], and retention has not deleted this segment either.
    fn may_replace(&self, base: Offset) -> bool {
        self.is_current() && self.log.state().segments.closed_at(base).is_some()
    }

    async fn run(&self, pinned: Set<Offset>) -> Result<(), ReadError> {
        let (log, reader) = (self.log, SegmentReader::new(self.log));
        reader.load_summaries().await?;
        let Some(mut task) = self.task(pinned) else { return Ok(()) };
        let (version, expired_below) = (reader.version(), task.expired_below);
        let key_memory = log.resources().cache.reserve(task.key_bytes);
        task.key_bytes = key_memory.amount();
        // Fsync first: power loss must not drop the marker of a transaction whose records have superseded others.
        log.sync_written().await?;
        (task.aborted, task.limit) = match aborted::earliest(log, task.limit).await {
            Err(_) if reader.version() != version => return Ok(()),
            result => result?,
        };
        let is_abandoned = task.is_abandoned.clone();
        let build = async move |host| Cleaner::build_key_map(&host, task).await;
        let built = log.host().try_spawn_background(self.priority, build).await;
        is_abandoned.store(built.is_err(), Ordering::SeqCst);
        let cleaner = match built.map_err(io::Error::from)? {
            Ok(cleaner) => Arc::new(cleaner),
            // Retention deleted a segment while the cleaner was reading it.
            Err(_) if reader.version() != version => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        let (below, rewritten) = (cleaner.horizon(), self.rewrite_all(&cleaner).await);
        log.host().spawn_background(self.priority, async move |_| drop(cleaner)).await;
        let Some(saw_tombstones) = rewritten? else { return Ok(()) };
        let writer = Writer::lock(log).await;
        if !self.is_current() {
            return Ok(());
        }
        let seen_at = saw_tombstones.then(|| log.host().wall_time());
        Ok(identity::update(&writer, |cleanup| cleanup.on_compacted(below, expired_below, seen_at)).await?)
    }

    fn task(&self, pinned: Set<Offset>) -> Option<CleanerTask> {
        let log = self.log;
        let (state, config, now) = (log.state(), log.config(), log.host().wall_time());
        let Cleanable { segments, expired_below, .. } = Cleanable::of(log, &state, now);
        let limit = segments.last().filter(|_| config.cleanup.compact && state.is_stable())?.offsets.end;
        let describe = |segment: &Segment<'_>| CleanableSegment {
            offsets: segment.offsets.clone(),
            size: segment.size,
            offset_sum: state.cleanup.has_gaps(segment.base()).then_some(segment.summary().offset_sum),
        };
        Some(CleanerTask {
            dir: log.dir().to_owned(),
            segments: segments.iter().map(describe).collect(),
            epochs: state.epochs.clone(),
            start: state.cleanup.start,
            dirty_from: state.cleanup.dirty_from(),
            expired_below,
            limit,
            aborted: Vec::new(),
            markers: MarkerRules {
                removable_below: state.cleanup.clean_below.min(log.watermarks.fully_replicated()),
                now,
                horizon: Timestamp(now.0.saturating_add(config.delete_retention_ms)),
            },
            pinned,
            priority: self.priority,
            began: now,
            bytes_read: 0.into(),
            is_abandoned: Arc::default(),
            levels: config.levels,
            segment_bytes: config.segment_bytes.into(),
            chunk_bytes: log.resources().limits.chunk_bytes,
            key_bytes: log.resources().limits.cleaner_bytes,
        })
    }

    /// Rewrites the oldest group first, so that no tombstone is removed before the values that it deletes. Returns
    /// whether new tombstones were retained, or `None` if the log lost a segment meanwhile.
    async fn rewrite_all(&self, cleaner: &Arc<Cleaner>) -> io::Result<Option<bool>> {
        let (log, mut saw_tombstones, mut survivors) = (self.log, false, RetainedTxns::default());
        for group in cleaner.groups() {
            let ((bases, end), file) = (cleaner.bounds(group.clone()), log.dir.temporary_path());
            let (shared_cleaner, target, before) = (cleaner.clone(), file.clone(), std::mem::take(&mut survivors));
            let rewrite = async move |host| shared_cleaner.rewrite(&host, group, before, &target).await;
            let written = log.host().try_spawn_background(self.priority, rewrite).await.unwrap_or_else(|stalled| {
                cleaner.abandon();
                Err(stalled.into())
            });
            let result = match written {
                _ if !self.may_replace(bases[0]) => Ok(false),
                Ok(mut rewritten) => {
                    survivors = std::mem::take(&mut rewritten.survivors);
                    saw_tombstones |= rewritten.has_new_tombstones;
                    if rewritten.is_different { self.swap(&file, &rewritten, &bases, end).await } else { Ok(true) }
                }
                Err(error) => Err(error),
            };
            // After a successful swap the file no longer exists under this name.
            log.dir.discard(file);
            if !result? {
                return Ok(None);
            }
        }
        Ok(Some(saw_tombstones))
    }

    /// Returns whether the segments with these `bases`, which end at `end`, still existed and were replaced.
    async fn swap(&self, file: &Path, rewritten: &RewrittenSegment, bases: &[Offset], end: Offset) -> io::Result<bool> {
        let (log, gone_below) = (self.log, rewritten.tombstones_gone_below);
        let _maintenance = log.locks.maintenance.lock().await;
        if !self.may_replace(rewritten.index.base) {
            return Ok(false);
        }
        snapshot::take_past(log, end).await?;
        if log.state().cleanup.gaps_below < end || log.tombstones_gone_below() < gone_below {
            identity::update(&Writer::lock(log).await, |cleanup| {
                cleanup.gaps_below = cleanup.gaps_below.max(end);
                cleanup.tombstones_gone_below = cleanup.tombstones_gone_below.max(gone_below);
            })
            .await?;
        }
        swap::replace_segments(log, file, &rewritten.index, bases, end).await.map(|()| true)
    }
}
