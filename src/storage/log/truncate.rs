//! Truncates a log, partly or fully: finds the truncation point and updates the in-memory state.
//!
//! Batches that are only in the journal are truncated by a journal entry, so one fsync serves all logs that truncate at
//! the same time. Any other truncation updates memory atomically, and [`super::truncate_files`] then applies it to the
//! files.

use std::io;
use std::rc::Rc;

use super::flush::rolled_back;
use super::snapshot::CleanupState;
use super::tail::Tail;
use super::truncate_files::{PendingTruncation, TruncationPoint};
use super::walk::{ScanItem, scan};
use super::{ActiveSegment, ClosedSegment, Log, LogState};
use crate::model::Offset;
use crate::protocol::record::BatchHeader;
use crate::storage::checkpoint::LogPosition;
use crate::storage::index::Index;
use crate::storage::journal::StagedBatch;
use crate::storage::{cache, layout, log_dir};

impl CleanupState {
    pub(super) fn truncate(&mut self, end: Offset) {
        let seen = self.tombstones.iter_mut().map(|seen| &mut seen.below);
        let own = [&mut self.start, &mut self.gaps_below, &mut self.clean_below, &mut self.tombstones_gone_below];
        seen.chain(own).for_each(|offset| *offset = end.min(*offset));
    }
}

impl LogState {
    fn truncate_state(&mut self, end: Offset) {
        self.truncations += 1;
        self.epochs.truncate(end);
        self.has_stray_pages |= self.aborts.truncate(end);
        self.replayed_end = self.replayed_end.min(end);
        self.corruption.truncate(end);
        if self.corruption.first().is_none() {
            self.uncertain_txns = Default::default();
        }
        self.compaction_wanted_below = self.compaction_wanted_below.min(end);
        for offset in [
            &mut self.high_watermark,
            &mut self.fully_replicated_offset,
            &mut self.direct_end,
            &mut self.lazy_direct_end,
        ] {
            *offset = end.min(*offset);
        }
    }

    /// Makes `active`, which is fully synced, the end of the log.
    fn end_with(&mut self, active: ActiveSegment, pending: PendingTruncation) {
        self.truncate_state(active.index.end);
        self.cleanup_state.truncate(active.index.end);
        self.invalidations += 1;
        self.generation += 1;
        self.persisted_generation = self.generation;
        (self.tail, self.synced) = (Tail::at(active.index.end), active.end());
        (self.active, self.pending_truncation) = (Some(active), Some(pending));
    }
}

impl Log {
    /// Durably truncates the log at the last batch boundary at or before `end`. If that is before the first segment,
    /// the log becomes empty and starts there. Nothing may be appended meanwhile.
    ///
    /// After an error the log is marked as failed. It may have the old or the new end, and the call can be retried
    /// after the repair.
    pub async fn truncate(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        self.run_truncation(
            async move |log| if log.truncate_tail(end).await? { Ok(()) } else { log.truncate_stored(end).await },
        )
        .await
    }

    /// Durably empties the log and its listener, and sets the log start offset to `start`. Otherwise like
    /// [`Self::truncate`].
    pub async fn truncate_fully(self: &Rc<Self>, start: Offset, tombstones_gone_below: Offset) -> io::Result<()> {
        self.run_truncation(async move |log| {
            let _locks = log.lock_all().await;
            log.finish_writing().await?;
            log.reset_to(start, tombstones_gone_below).await
        })
        .await
    }

    async fn run_truncation(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(&Rc<Self>) -> io::Result<()> + 'static,
    ) -> io::Result<()> {
        let log = self.clone();
        let run_truncation = async move {
            let result = work(&log).await.inspect_err(|error| log.fail(error));
            log.ignore_if_closed(result.and_then(|()| log.check_writable()))
        };
        self.host().uncancellable(run_truncation).await
    }

    fn check_writable(&self) -> io::Result<()> {
        if self.is_writable() { Ok(()) } else { Err(rolled_back()) }
    }

    /// Ensures that no write is in progress. The caller holds the writer lock.
    async fn finish_writing(self: &Rc<Self>) -> io::Result<()> {
        if self.written() < self.log_end_offset() { self.store_all().await } else { self.check_writable() }
    }

    /// Truncates with a journal entry. Returns false if that is not enough, in which case the batches up to `end` are
    /// stored.
    async fn truncate_tail(self: &Rc<Self>, end: Offset) -> io::Result<bool> {
        let writer = self.writer.lock().await;
        if end >= self.log_end_offset() {
            return Ok(true);
        }
        self.finish_writing().await?;
        let Some(end) = self.state.borrow().tail.boundary(end) else { return Ok(false) };
        if self.log_dir.is_stopping() {
            return Err(log_dir::stopping());
        }
        if !self.listener.truncate(end) {
            return self.store_all().await.map(|()| false);
        }
        {
            let mut state = self.state.borrow_mut();
            state.tail.truncate(end);
            state.truncate_state(end);
            self.log_dir.journal().env(StagedBatch::truncation(self, state.generation, end));
        }
        // The journal may have to be drained before it has room.
        drop(writer);
        self.truncation_written.wait().await;
        Ok(true)
    }

    async fn truncate_stored(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        let _locks = (self.maintenance.lock().await, self.snapshotting.lock().await);
        self.check_writable()?;
        if end < self.state.borrow().first_stored() {
            let _more = (self.segment_lock.write().await, self.writer.lock().await);
            return self.reset_to(end, self.tombstones_gone_below().min(end)).await;
        }
        // The retained batches can no longer rely on the journal.
        self.sync().await?;
        let kept = self.index_up_to(end).await?;
        if !self.listener.truncate(kept.end) {
            self.rebuild_listener(kept.end).await?;
        }
        let _more = (self.segment_lock.write().await, self.writer.lock().await);
        self.end_at(kept);
        self.finish_truncation().await
    }

    /// The index of the segment that contains `end`, limited to the batches below `end`. Reads at most one chunk.
    async fn index_up_to(self: &Rc<Self>, end: Offset) -> io::Result<Index> {
        let closed = {
            let state = self.state.borrow();
            let active = state.active.as_ref().filter(|active| active.index.base <= end);
            let closed = || state.closed.iter().rfind(|closed| closed.base <= end).expect("the caller checked").base;
            active.map(|active| Rc::new(active.index.clone())).ok_or_else(closed)
        };
        let index = match closed {
            Ok(active) => active,
            Err(base) => self.load_index(base).wait().await.map_err(|error| io::Error::other(error.to_string()))?,
        };
        let Some(chunk) = index.chunk_at(end) else { return Ok(Index::clone(&index)) };
        let mut segment = ActiveSegment { index: index.before(&chunk), reserved: chunk.bytes.end };
        let bound = LogPosition { offset: chunk.offsets.end, segment: chunk.segment, position: chunk.bytes.end };
        scan(self, &mut segment, &bound, end, |batch| self.has_expected_epoch(batch), |_| ()).await?;
        Ok(segment.index)
    }

    pub(super) fn has_expected_epoch(&self, batch: &BatchHeader) -> bool {
        self.state.borrow().epochs.at(batch.base_offset()) == Some(batch.leader_epoch())
    }

    /// Restores the listener to its state at `end`. After an error its state is unchanged.
    async fn rebuild_listener(&self, end: Offset) -> io::Result<()> {
        let (before, old_end) = (self.listener.snapshot(), self.log_end_offset());
        self.state.borrow_mut().replayed_end = old_end;
        let result = self.replay_up_to(end).await;
        if result.is_err() {
            assert!(self.listener.restore(&before), "a listener reads its own snapshot");
            self.state.borrow_mut().invalidations += 1;
        }
        result
    }

    async fn replay_up_to(&self, end: Offset) -> io::Result<()> {
        let segments = self.segment_ends();
        let mut known = self.restore_up_to(end, &segments).await?;
        let first = known.as_ref().map_or(Offset(0), |index| index.base);
        for bound in segments.iter().filter(|bound| (first..end).contains(&bound.segment)) {
            let index = known.take().unwrap_or(Index::empty(bound.segment));
            let (mut segment, fits) =
                (ActiveSegment { index, reserved: bound.position }, |it: &BatchHeader| self.has_expected_epoch(it));
            // The aborted transactions below `end` are in the index already.
            let note = |item: ScanItem<'_>| match item {
                ScanItem::Batch(batch) => _ = self.listener.replay(batch, self.high_watermark()),
                ScanItem::Skipped(skipped) => self.mark_txns_uncertain(skipped),
            };
            scan(self, &mut segment, bound, end, fits, note).await?;
        }
        Ok(())
    }

    /// Restores the listener from the latest snapshot that ends at or before `end`, and returns its index. Clears the
    /// listener if there is none.
    async fn restore_up_to(&self, end: Offset, segments: &[LogPosition]) -> io::Result<Option<Index>> {
        for name in [layout::SNAPSHOT, layout::FALLBACK] {
            if let Some(snapshot) = self.read_snapshot(name).await.map_err(io::Error::other)?
                && snapshot.index.end <= end
                && segments.iter().any(|it| it.segment == snapshot.index.base)
                && !self.is_outdated(name, &snapshot)
                && self.listener.restore(&snapshot.listener_state)
            {
                return Ok(Some(snapshot.index));
            }
        }
        self.listener.clear();
        Ok(None)
    }

    /// Only the active segment is truncated in place. Any other stays closed, because it may have gaps.
    fn end_at(&self, kept: Index) {
        let (before, mut state) = (self.recovery_point(), self.state.borrow_mut());
        cache::truncate_recent(&self.recent, kept.end);
        if let Some(active) =
            state.active.as_ref().filter(|it| it.index.base == kept.base && state.cleanup_state.start <= kept.end)
        {
            let active = ActiveSegment { index: kept.clone(), reserved: active.reserved };
            return state.end_with(active, PendingTruncation { kept: Some(kept), point: None, before });
        }
        self.recent.take();
        state.closed.retain(|closed| closed.base < kept.base);
        state.closed.extend((kept.size > 0).then(|| ClosedSegment::new(&kept, self.host().wall_time())));
        state.end_with(
            ActiveSegment::empty(kept.end),
            PendingTruncation { point: Some(TruncationPoint::after(&kept)), kept: Some(kept), before },
        );
    }

    /// The caller holds every lock.
    async fn reset_to(self: &Rc<Self>, start: Offset, tombstones_gone_below: Offset) -> io::Result<()> {
        self.listener.clear();
        self.recent.take();
        {
            let (before, mut state) = (self.recovery_point(), self.state.borrow_mut());
            state.end_with(
                ActiveSegment::empty(start),
                PendingTruncation { kept: None, point: Some(TruncationPoint::all(start)), before },
            );
            state.has_stray_pages |= state.aborts.truncate(Offset(0));
            (state.closed, state.epochs, state.corruption) = Default::default();
            state.uncertain_txns = Default::default();
            (state.cleanup_state, state.high_watermark) =
                (CleanupState { tombstones_gone_below, ..CleanupState::default() }, start);
        }
        self.finish_truncation().await
    }
}
