//! Moves a log's tail into its segments: writing, rolling and fsyncing them.

use std::io;
use std::rc::Rc;

use super::tail::UnstoredBatch;
use super::{ActiveSegment, ClosedSegment, DirState, Log, LogState};
use crate::config::TopicConfig;
use crate::host::{BLOCK, File, OpenMode, Slice, at_path};
use crate::model::{Offset, PartitionId, Timestamp};
use crate::storage::extent::{BatchEnd, Extent};
use crate::storage::index::Index;
use crate::storage::{begin_transfer, block_end, block_start, layout};

/// The maximum size of one write, unless a single batch is larger.
pub(super) const WRITE_BYTES_MAX: usize = 1 << 20;
/// A segment's preallocation doubles until it grows by this much at a time.
const RESERVE_BYTES_MAX: u64 = 64 << 20;

/// The batches at the front of the tail that go into the next write.
#[derive(Default)]
struct WritePlan {
    batches: usize,
    bytes: usize,
}

/// When to roll a segment, by Kafka's rules.
struct RollPolicy {
    bytes: u64,
    age_ms: i64,
}

impl RollPolicy {
    /// The jitter is derived from the partition and base offset, so it need not be stored.
    fn of(config: &TopicConfig, log: PartitionId, base: Offset) -> Self {
        let lag = if config.cleanup.compact { config.max_compaction_lag_ms } else { i64::MAX };
        let jitter = match config.segment_jitter_ms.min(config.segment_ms) {
            0 => 0,
            max_jitter => {
                fastrand::Rng::with_seed((base.0 ^ i64::from(log.index) << 40).cast_unsigned()).i64(0..max_jitter)
            }
        };
        Self { bytes: config.segment_bytes.into(), age_ms: config.segment_ms.min(lag) - jitter }
    }

    /// Whether a batch fits in a segment of `size` bytes whose first timestamp is `first`.
    fn admits(&self, size: u64, first: Timestamp, batch: UnstoredBatch<'_>) -> bool {
        let too_old = || first.0 >= 0 && batch.max_timestamp().0.saturating_sub(first.0) > self.age_ms;
        size == 0 || (size + batch.len() as u64 <= self.bytes && !too_old())
    }
}

impl LogState {
    /// An empty plan means that the active segment must be rolled.
    fn plan(&self, log: PartitionId, config: &TopicConfig, end: Offset, bytes_max: usize) -> WritePlan {
        let mut plan = WritePlan::default();
        let Some(active) = &self.active else { return plan };
        let (policy, mut first) = (RollPolicy::of(config, log, active.index.base), active.index.first_timestamp);
        for batch in self.tail.batches().take_while(|batch| batch.next() <= end) {
            let size = active.index.size + plan.bytes as u64;
            if !policy.admits(size, first, batch) || (plan.bytes > 0 && plan.bytes + batch.len() > bytes_max) {
                break;
            }
            if first == Timestamp::NONE {
                first = batch.max_timestamp();
            }
            plan.batches += 1;
            plan.bytes += batch.len();
        }
        plan
    }

    pub(super) fn active(&mut self) -> &mut ActiveSegment {
        self.active.as_mut().expect("only the holder of the writer's lock takes the active segment away")
    }
}

pub(super) fn rolled_back() -> io::Error {
    io::Error::other("another write of the log failed")
}

impl Log {
    pub(super) async fn store_direct_batches(self: Rc<Self>) {
        loop {
            let _writer = self.writer.lock().await;
            let end = {
                let mut state = self.state.borrow_mut();
                state.storing = state.failed.is_none() && state.tail.stored() < state.direct_end;
                if !state.storing {
                    return state.tail.shrink();
                }
                state.direct_end
            };
            if let Err(error) = self.write_once(end, WRITE_BYTES_MAX).await {
                self.fail(&error);
            }
        }
    }

    /// Stores everything appended so far. Once that is fsynced, its journal entries are no longer needed.
    pub(in crate::storage) async fn store(self: &Rc<Self>) -> io::Result<()> {
        let _writer = self.writer.lock().await;
        let stored = self.store_all().await;
        self.state.borrow_mut().tail.shrink();
        self.ignore_if_closed(stored)
    }

    /// Like [`Self::store`], but takes only one step towards `end`. Returns whether `end` was reached.
    pub(in crate::storage) async fn store_some(self: &Rc<Self>, end: Offset, bytes_max: usize) -> io::Result<bool> {
        let _writer = self.writer.lock().await;
        // The log may have been truncated since `end` was sampled, so a newer batch may straddle it.
        let is_done = || !self.state.borrow().tail.has_batch_up_to(end);
        if self.is_writable() && !is_done() {
            self.ignore_if_closed(self.write_once(end, bytes_max).await.inspect_err(|error| self.fail(error)))?;
        }
        self.state.borrow_mut().tail.shrink();
        if self.is_writable() { Ok(is_done()) } else { self.ignore_if_closed(Err(rolled_back())).map(|()| true) }
    }

    /// Stores everything appended before the call. The caller holds the writer lock.
    pub(super) async fn store_all(self: &Rc<Self>) -> io::Result<()> {
        let end = self.log_end_offset();
        loop {
            if !self.is_writable() {
                return Err(rolled_back());
            }
            if self.state.borrow().tail.stored() >= end {
                return Ok(());
            }
            self.write_once(end, WRITE_BYTES_MAX).await.inspect_err(|error| self.fail(error))?;
        }
    }

    /// Takes one step towards `end`: a write, or a new segment. The caller holds the writer lock.
    pub(super) async fn write_once(self: &Rc<Self>, end: Offset, bytes_max: usize) -> io::Result<()> {
        let (generation, plan) = {
            let state = self.state.borrow();
            assert!(state.tail.has_batch_up_to(end), "or an empty plan would close a segment that has room");
            (state.generation, state.plan(self.id, &self.config.borrow(), end, bytes_max))
        };
        let resources = self.resources();
        let _transfer = begin_transfer(&resources.writing, plan.bytes).await;
        if plan.batches == 0 {
            return self.roll().await;
        }
        let unchanged = || if self.state.borrow().generation == generation { Ok(()) } else { Err(rolled_back()) };
        let at = self.state.borrow_mut().active().end();
        let path = || layout::segment(&self.dir, at.segment);
        let file = self.segment_file(at.segment).await?;
        self.reserve(&*file, plan.bytes as u64).await?;
        let head = match self.last_block(&*file, at.position).await {
            Ok(head) => head,
            Err(error) => {
                // The last block is unreadable, so roll: a new segment does not need it.
                self.note_read_error(Offset(at.offset.0 - 1), &at_path(&path())(error));
                return self.roll().await;
            }
        };
        unchanged()?;
        let (extent, sync) = self.gather(&plan, at.position, head.as_deref().unwrap_or_default());
        drop(head);
        let write = file.write(block_start(at.position), extent.memory.clone());
        write.await.map_err(|error| at_path(&path())(error))?;
        if sync {
            self.host().fsync_file(&*file, &path()).await;
        }
        unchanged()?;
        self.on_stored(extent, sync);
        Ok(())
    }

    pub(super) async fn segment_file(&self, base: Offset) -> io::Result<Rc<dyn File>> {
        self.resources().files.segment(self.serial, &self.dir, base, OpenMode::Existing).await
    }

    /// Preallocates `bytes` more in the active segment. A write within the file's length takes no exclusive lock in the
    /// file system, and a full disk is detected here, before any record is written.
    pub(super) async fn reserve(&self, file: &dyn File, bytes: u64) -> io::Result<()> {
        let (base, size, reserved) = {
            let mut state = self.state.borrow_mut();
            let active = state.active();
            (active.index.base, active.index.size, active.reserved)
        };
        let needed = block_end(size + bytes);
        if needed <= reserved {
            return Ok(());
        }
        let preferred = block_end((size + bytes + size.min(RESERVE_BYTES_MAX)).min(self.config().segment_bytes.into()));
        let mut len = preferred.max(needed);
        let mut result = file.fallocate(len).await;
        if result.is_err() && len > needed {
            // The failed attempt may have consumed all remaining space.
            len = needed;
            result = async { file.truncate(reserved).await.and(file.fallocate(len).await) }.await;
        }
        result.map_err(at_path(&layout::segment(&self.dir, base)))?;
        self.state.borrow_mut().active().reserved = len;
        Ok(())
    }

    /// The bytes of the partly filled block before `position`, which the next write must repeat. Their sectors then
    /// have the same content before and after, so a torn write cannot corrupt synced data.
    async fn last_block(&self, file: &dyn File, position: u64) -> io::Result<Option<Slice>> {
        let filled = (position - block_start(position)) as usize;
        if filled == 0 {
            return Ok(None);
        }
        if let Some(newest) = self.recent.borrow().back() {
            let end = newest.last().position;
            return Ok(Some(newest.memory.slice(end - filled..end)));
        }
        let block = file.read(block_start(position), BLOCK).await?;
        Ok(Some(block.slice(0..filled.min(block.len()))))
    }

    /// Copies the planned batches into a block-aligned buffer. Also returns whether any of them needs an fsync.
    fn gather(&self, plan: &WritePlan, position: u64, head: &[u8]) -> (Extent, bool) {
        let state = self.state.borrow();
        let start = (position - block_start(position)) as usize;
        let mut buffer = self.host().allocate((start + plan.bytes).next_multiple_of(BLOCK));
        let memory = &mut buffer[..];
        memory[..head.len()].copy_from_slice(head);
        memory[head.len()..start].fill(0);
        let (mut at, mut sync, mut ends) = (start, false, Vec::with_capacity(plan.batches));
        for batch in state.tail.batches().take(plan.batches) {
            batch.copy_to(&mut memory[at..at + batch.len()]);
            at += batch.len();
            sync |= batch.needs_sync();
            ends.push(BatchEnd { next: batch.next(), position: at });
        }
        memory[at..].fill(0);
        (Extent { memory: buffer.freeze(), start, base: state.tail.stored(), ends }, sync)
    }

    fn on_stored(self: &Rc<Self>, extent: Extent, synced: bool) {
        let resources = self.resources();
        let bytes = (extent.last().position - extent.start) as u64;
        let mut guard = self.state.borrow_mut();
        let state = &mut *guard;
        let active = state.active.as_mut().expect("it was just written");
        for batch in state.tail.batches().take(extent.ends.len()) {
            let offsets = active.index.end..batch.next();
            active.index.push(offsets, batch.len() as u64, batch.max_timestamp(), resources.limits.chunk_bytes);
        }
        if synced {
            state.synced = active.end();
            self.log_dir.mark_manifest_stale();
        }
        state.unsnapshotted_bytes += bytes;
        let grown = state.tail.on_stored(extent.last().next);
        let written = state.tail.written();
        drop(guard);
        resources.cache.insert_recent(self.host().now(), &self.recent, extent);
        self.log_dir.on_stored(self, bytes);
        if grown > 0 {
            self.listener.on_written(written, grown);
        }
    }

    /// Closes the active segment, if any, and starts the next. This order ensures that only the last segment can be
    /// torn.
    pub(super) async fn roll(self: &Rc<Self>) -> io::Result<()> {
        if self.state.borrow().active.is_some() {
            self.close_active().await?;
            self.ensure_start_marker().await;
        }
        if self.state.borrow().dir != DirState::Ready {
            self.create_dir().await?;
        }
        let base = self.state.borrow().tail.stored();
        self.resources().files.segment(self.serial, &self.dir, base, OpenMode::Create).await?;
        self.host().fsync_dir(&self.dir).await;
        self.state.borrow_mut().active = Some(ActiveSegment::empty(base));
        Ok(())
    }

    /// Rolls the active segment if it has records and `is_due` returns true for its index. Works on a full disk.
    pub(super) async fn roll_if(self: &Rc<Self>, is_due: impl Fn(&Index) -> bool) -> io::Result<()> {
        let holds = || {
            let state = self.state.borrow();
            state.is_stable() && state.active.as_ref().is_some_and(|it| it.index.size > 0 && is_due(&it.index))
        };
        if holds() {
            let _writer = self.writer.lock().await;
            if holds() {
                self.roll().await.inspect_err(|error| self.fail(error))?;
            }
        }
        Ok(())
    }

    async fn close_active(&self) -> io::Result<()> {
        self.trim_preallocation().await?;
        let index = self.state.borrow_mut().active().index.clone();
        let index = Index { next_segment: index.end, ..index };
        self.save_index(&index).await;
        self.resources().files.close(self.serial, index.base);
        let mut state = self.state.borrow_mut();
        state.closed.push(ClosedSegment::new(&index, self.host().wall_time()));
        state.active = None;
        Ok(())
    }

    /// Truncates the active segment's file to its last stored batch, and fsyncs it. The caller holds the writer lock.
    pub(super) async fn trim_preallocation(&self) -> io::Result<()> {
        let Some(end) = self.state.borrow().active.as_ref().map(ActiveSegment::end) else { return Ok(()) };
        let path = layout::segment(&self.dir, end.segment);
        let file = self.segment_file(end.segment).await?;
        self.state.borrow_mut().active().reserved = end.position;
        file.truncate(end.position).await.map_err(at_path(&path))?;
        self.host().fsync_file(&*file, &path).await;
        self.state.borrow_mut().synced = end;
        self.log_dir.mark_manifest_stale();
        Ok(())
    }

    /// Fsyncs the stored data without blocking writes. Fails only if the file cannot be opened.
    pub(in crate::storage) async fn sync(self: &Rc<Self>) -> io::Result<()> {
        let end = self.state.borrow().active.as_ref().map(ActiveSegment::end);
        let invalidations = self.state.borrow().invalidations;
        let is_ahead = |offset: Offset| {
            let state = self.state.borrow();
            offset > state.synced.offset && state.invalidations == invalidations && !self.is_closed()
        };
        let Some(end) = end.filter(|end| is_ahead(end.offset)) else { return Ok(()) };
        let file = match self.segment_file(end.segment).await {
            Ok(file) => file,
            // A roll has fsynced the segment in the meantime, and it has since been deleted.
            Err(_) if !is_ahead(end.offset) => return Ok(()),
            Err(error) => return Err(error).inspect_err(|error| self.fail(error)),
        };
        self.host().fsync_file(&*file, &layout::segment(&self.dir, end.segment)).await;
        if is_ahead(end.offset) {
            self.state.borrow_mut().synced = end;
            self.log_dir.mark_manifest_stale();
        }
        Ok(())
    }
}
