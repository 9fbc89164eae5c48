//! Moves a log's tail into its segments: writing, rolling and fsyncing them.

use std::io;
use std::rc::Rc;

use super::failure::{check_writable, fail, rolled_back};
use super::state::DirState;
use super::write_plan::{RollPolicy, WritePlan};
use super::{Log, lifecycle, preallocation, report};
use crate::host::{BLOCK, Charge, File, MutexGuard, Slice, at_path};
use crate::model::Offset;
use crate::storage::checkpoint::LogPosition;
use crate::storage::extent::Extent;
use crate::storage::index::Index;
use crate::storage::{begin_transfer, block_start};

/// The maximum size of one write, unless a single batch is larger.
pub const WRITE_BYTES_MAX: usize = 1 << 20;
/// A write that must first read its last block grows the cache by its own size, up to this. Next to a larger write,
/// that read costs little.
const MISS_BYTES_MAX: usize = 128 << 10;

/// The task that stores the batches that bypass the journal.
pub async fn store_direct_batches(log: Rc<Log>) {
    loop {
        let writer = Writer::lock(&log).await;
        let end = {
            let state = &mut *log.state_mut();
            match state.direct_writes.next_target(state.tail.stored(), state.lifecycle.is_writable()) {
                Some(end) => end,
                None => return state.tail.shrink(),
            }
        };
        if let Err(error) = writer.write_once(end, WRITE_BYTES_MAX).await {
            fail(&log, &error);
        }
    }
}

/// Stores everything appended so far. Once that is fsynced, its journal entries are no longer needed.
pub async fn store(log: &Rc<Log>) -> io::Result<()> {
    let writer = Writer::lock(log).await;
    let stored = writer.store_all().await;
    log.state_mut().tail.shrink();
    log.ignore_if_closed(stored)
}

/// Like [`store`], but takes only one step towards `end`. Returns whether `end` was reached.
pub async fn store_some(log: &Rc<Log>, end: Offset, bytes_max: usize) -> io::Result<bool> {
    let writer = Writer::lock(log).await;
    // The log may have been truncated since `end` was sampled, so a newer batch may straddle it.
    let is_done = || !log.state().tail.has_batch_up_to(end);
    if log.is_writable() && !is_done() {
        log.ignore_if_closed(writer.write_once(end, bytes_max).await.inspect_err(|error| fail(log, error)))?;
    }
    log.state_mut().tail.shrink();
    if log.is_writable() { Ok(is_done()) } else { log.ignore_if_closed(Err(rolled_back())).map(|()| true) }
}

/// Rolls the active segment if it has records and `is_due` returns true for its index. Works on a full disk.
pub async fn roll_if(log: &Rc<Log>, is_due: impl Fn(&Index) -> bool) -> io::Result<()> {
    let must_roll = || {
        let state = log.state();
        state.is_stable() && state.segments.active().is_some_and(|active| active.size > 0 && is_due(active))
    };
    if must_roll() {
        let writer = Writer::lock(log).await;
        if must_roll() {
            writer.roll().await.inspect_err(|error| fail(log, error))?;
        }
    }
    Ok(())
}

/// Fsyncs the stored data without blocking writes.
pub async fn sync(log: &Rc<Log>) -> io::Result<()> {
    let end = log.state().segments.active().map(Index::end_position);
    let invalidations = log.state().versions.invalidations();
    let is_ahead = |offset: Offset| {
        offset > log.synced() && log.state().versions.invalidations() == invalidations && !log.is_closed()
    };
    let Some(end) = end.filter(|end| is_ahead(end.offset)) else { return Ok(()) };
    let result = log.dir.sync_segment(end.segment).await;
    // Otherwise a roll may have fsynced the segment in the meantime, and it may since have been deleted.
    if is_ahead(end.offset) {
        result.inspect_err(|error| fail(log, error))?;
        on_synced(log, end);
    }
    Ok(())
}

pub fn on_synced(log: &Log, end: LogPosition) {
    log.state_mut().durability.set_synced(end);
    log.log_dir.mark_manifest_stale();
}

/// The holder of a log's writer lock, who alone may modify its active segment and its identity file. Consecutive writes
/// share a block, so they must not run concurrently.
pub struct Writer<'a> {
    log: &'a Rc<Log>,
    _guard: MutexGuard<'a>,
}

impl<'a> Writer<'a> {
    pub async fn lock(log: &'a Rc<Log>) -> Self {
        Self { log, _guard: log.locks.writer.lock().await }
    }

    pub fn try_lock(log: &'a Rc<Log>) -> Option<Self> {
        Some(Self { log, _guard: log.locks.writer.try_lock()? })
    }

    pub fn log(&self) -> &'a Rc<Log> {
        self.log
    }

    /// Stores everything appended before the call.
    pub async fn store_all(&self) -> io::Result<()> {
        let (log, end) = (self.log, self.log.log_end_offset());
        loop {
            check_writable(log)?;
            if log.state().tail.stored() >= end {
                return Ok(());
            }
            self.write_once(end, WRITE_BYTES_MAX).await.inspect_err(|error| fail(log, error))?;
        }
    }

    /// Takes one step towards `end`: a write, or a new segment. If the disk is full, it tries again once the node has
    /// given its preallocated space back.
    pub async fn write_once(&self, end: Offset, bytes_max: usize) -> io::Result<()> {
        let (log, generation) = (self.log, self.log.state().durability.generation());
        let result = self.try_write(end, bytes_max).await;
        let is_full = result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::StorageFull);
        if is_full || log.log_dir.is_releasing_space() {
            // Space that cannot be released stays preallocated.
            _ = Box::pin(preallocation::release(self)).await;
        }
        if !is_full {
            return result;
        }
        Box::pin(log.log_dir.reclaim_space()).await;
        if log.state().durability.generation() == generation {
            Box::pin(self.try_write(end, bytes_max)).await
        } else {
            result
        }
    }

    async fn try_write(&self, end: Offset, bytes_max: usize) -> io::Result<()> {
        let log = self.log;
        let (generation, plan) = (log.state().durability.generation(), self.plan(end, bytes_max));
        let transfer = begin_transfer(&log.resources().writing, plan.bytes()).await;
        if plan.needs_roll() {
            return self.roll_as_transfer(transfer).await;
        }
        let check_generation =
            || if log.state().durability.generation() == generation { Ok(()) } else { Err(rolled_back()) };
        let at = log.state().segments.active_end();
        let path = || log.dir.segment_path(at.segment);
        let file = log.dir.open_segment(at.segment).await?;
        preallocation::reserve(self, &*file, plan.bytes() as u64).await?;
        let head = match self.last_block(&*file, &at, plan.bytes()).await {
            Ok(head) => head,
            Err(error) => {
                // The last block is unreadable, so roll: a new segment does not need it.
                report::read_error(log, Offset(at.offset.0 - 1), &at_path(&path())(error));
                drop(file);
                return self.roll_as_transfer(transfer).await;
            }
        };
        check_generation()?;
        let (extent, sync) =
            plan.gather(log.host(), &log.state().tail, at.position, head.as_deref().unwrap_or_default());
        drop(head);
        let write = file.write(block_start(at.position), extent.memory.clone());
        write.await.map_err(|error| at_path(&path())(error))?;
        if sync {
            log.host().fsync_file(&*file, &path()).await?;
        }
        check_generation()?;
        self.on_stored(extent, sync, true);
        Ok(())
    }

    /// The budget limits how many logs roll at once. A group has its own limit, and would deadlock if its running jobs
    /// waited for budget that its other jobs hold.
    async fn roll_as_transfer(&self, transfer: Charge) -> io::Result<()> {
        let _transfer = self.log.log_dir.sync_group().is_none().then_some(transfer);
        self.roll().await
    }

    /// Stores the rest of a log that is closing in a sync group, with one buffered write. Unlike a direct write, that
    /// needs no preallocation and leaves no padding to trim. It leaves to [`Self::store_all`] whatever it cannot do.
    pub async fn store_buffered(&self) -> io::Result<()> {
        let (log, end) = (self.log, self.log.log_end_offset());
        let may_write =
            || log.is_writable() && log.state().tail.stored() < end && log.recent.extents.borrow().is_empty();
        if may_write() && self.plan(end, WRITE_BYTES_MAX).needs_roll() {
            self.write_once(end, WRITE_BYTES_MAX).await.inspect_err(|error| fail(log, error))?;
        }
        let Some(plan) = may_write().then(|| self.plan(end, WRITE_BYTES_MAX)).filter(|it| !it.needs_roll()) else {
            return Ok(());
        };
        let (generation, at) = (log.state().durability.generation(), log.state().segments.active_end());
        let (extent, sync) = plan.gather(log.host(), &log.state().tail, at.position, &[]);
        if sync || extent.last().next < end {
            return Ok(());
        }
        let (path, bytes) = (log.dir.segment_path(at.segment), extent.memory[extent.start..][..plan.bytes()].to_vec());
        let written = log.host().disk().write_at_unsynced(&path, at.position, bytes).await;
        if written.is_ok() && log.state().durability.generation() == generation {
            let file_len = log.state().segments.active_file_len().max(at.position + plan.bytes() as u64);
            log.state_mut().segments.set_active_file_len(file_len);
            // The extent lacks the earlier bytes of its first block, which the next write would take from the cache.
            self.on_stored(extent, false, false);
        }
        Ok(())
    }

    fn plan(&self, end: Offset, bytes_max: usize) -> WritePlan {
        let state = self.log.state();
        assert!(state.tail.has_batch_up_to(end), "or an empty plan would close a segment that has room");
        let Some(active) = state.segments.active() else { return WritePlan::default() };
        let policy = RollPolicy::of(&self.log.config.borrow(), self.log.id, active.base);
        WritePlan::new(&state.tail, active, &policy, end, bytes_max)
    }

    /// The bytes of the partly filled block before `end`, which the next write must repeat. Their sectors then
    /// have the same content before and after, so a torn write cannot corrupt synced data.
    async fn last_block(&self, file: &dyn File, end: &LogPosition, write_bytes: usize) -> io::Result<Option<Slice>> {
        let position = end.position;
        let filled = (position - block_start(position)) as usize;
        if filled == 0 {
            return Ok(None);
        }
        if let Some(newest) = self.log.recent.extents.borrow().back() {
            let end = newest.last().position;
            return Ok(Some(newest.memory.slice(end - filled..end)));
        }
        let (cache, last_offset) = (&self.log.resources().cache.recent, Offset(end.offset.0 - 1));
        cache.borrow_mut().on_miss(&self.log.recent, last_offset, write_bytes.min(MISS_BYTES_MAX));
        let block = file.read(block_start(position), BLOCK).await?;
        Ok(Some(block.slice(0..filled.min(block.len()))))
    }

    fn on_stored(&self, extent: Extent, is_synced: bool, is_cached: bool) {
        let (log, resources) = (self.log, self.log.resources());
        let bytes = (extent.last().position - extent.start) as u64;
        let mut guard = log.state_mut();
        let state = &mut *guard;
        let chunk_bytes = resources.limits.chunk_bytes;
        for batch in state.tail.batches().take(extent.ends.len()) {
            state.segments.push_batch(batch.next(), batch.len() as u64, batch.max_timestamp(), chunk_bytes);
        }
        state.snapshots.on_stored(bytes);
        let grown = state.tail.on_stored(extent.last().next);
        let (written, end) = (state.tail.written(), state.segments.active_end());
        drop(guard);
        if is_synced {
            on_synced(log, end);
        }
        if is_cached {
            resources.cache.recent.borrow_mut().insert(log.host().now(), &log.recent, extent);
        }
        log.log_dir.on_stored(log, bytes);
        if grown > 0 {
            log.log_dir.on_awaited_write(bytes);
            log.listener.on_written(written, grown);
        }
    }

    /// Closes the active segment, if any, and starts the next. This order ensures that only the last segment can be
    /// torn.
    pub async fn roll(&self) -> io::Result<()> {
        let log = self.log;
        if log.state().segments.active().is_some() {
            self.close_active().await?;
            self.ensure_start_marker().await;
        }
        if log.state().lifecycle.dir() != DirState::Ready {
            lifecycle::create_dir(self).await?;
        }
        let base = log.state().tail.stored();
        log.dir.create_segment(base).await?;
        log.state_mut().segments.set_active(Index::empty(base), 0);
        Ok(())
    }

    async fn close_active(&self) -> io::Result<()> {
        let log = self.log;
        self.trim_preallocation().await?;
        let index = log.state().segments.active().expect("the caller checked").clone();
        let index = Index { next_segment: index.end, ..index };
        log.dir.save_index(&index).await;
        log.dir.close_segment(index.base);
        log.state_mut().segments.close_active(log.host().wall_time());
        Ok(())
    }

    /// Creates the start marker, if the log has a closed segment and no marker.
    pub async fn ensure_start_marker(&self) {
        let log = self.log;
        let first = log.state().segments.closed().next().map(|first| first.base());
        // While the segment lock is write-locked, retention may be deleting the first segment.
        if let Some(first) = first.filter(|_| !log.locks.segments.is_write_locked()) {
            log.start_marker.create(&log.dir, first).await;
        }
    }

    /// Truncates the active segment's file to its last stored batch, and fsyncs it.
    pub async fn trim_preallocation(&self) -> io::Result<()> {
        let log = self.log;
        let Some(end) = log.state().segments.active().map(Index::end_position) else { return Ok(()) };
        let path = log.dir.segment_path(end.segment);
        let file = log.dir.open_segment(end.segment).await?;
        log.state_mut().segments.set_active_file_len(end.position);
        file.truncate(end.position).await.map_err(at_path(&path))?;
        drop(file);
        log.dir.sync_segment(end.segment).await?;
        on_synced(log, end);
        Ok(())
    }
}
