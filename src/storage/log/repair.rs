//! Recovers a log after a failed write.
//!
//! Any part of that write may have reached the disk, where recovery would treat it as records. Its offsets are
//! therefore reused only after the segment is truncated and a new generation makes replay skip its journal entries.

use std::io;
use std::rc::Rc;

use super::Log;
use super::flush::WRITE_BYTES_MAX;
use crate::storage::journal::StagedBatch;

/// The minimum free space that a repair requires, so that a nearly full disk does not fail again immediately.
const ROOM_MIN: u64 = 1 << 20;

impl Log {
    pub(super) fn fail(self: &Rc<Self>, cause: &io::Error) {
        if self.is_writable() {
            self.roll_back();
            self.log_dir.on_failed(self, cause);
        }
    }

    pub(super) fn roll_back(&self) {
        let mut state = self.state.borrow_mut();
        state.failed = Some(ROOM_MIN.max(state.tail.roll_back() as u64));
        state.generation += 1;
        let end = state.tail.end();
        state.epochs.truncate(end);
        state.aborts.truncate(end);
        state.direct_end = state.direct_end.min(end);
        state.lazy_direct_end = state.lazy_direct_end.min(end);
        drop(state);
        self.listener.on_rolled_back();
    }

    pub(in crate::storage) fn on_journal_failed(self: &Rc<Self>, staged: &StagedBatch, cause: &io::Error) {
        if staged.generation == self.state.borrow().generation {
            self.fail(cause);
        }
        if staged.is_truncation() {
            self.truncation_written.notify();
        }
    }

    /// Makes a failed log writable again, if the disk now allows it.
    pub(in crate::storage) async fn repair(self: &Rc<Self>) -> io::Result<()> {
        if self.state.borrow().pending_truncation.is_some() {
            let _locks = self.lock_all().await;
            self.finish_truncation().await?;
        }
        let _writer = self.writer.lock().await;
        let Some(room) = self.state.borrow().failed.filter(|_| !self.is_closed()) else { return Ok(()) };
        if self.state.borrow().pending_truncation.is_some() {
            return Err(io::Error::other("a truncation has failed meanwhile"));
        }
        let repaired = self.make_room(room).await;
        if repaired.is_ok() && !self.is_closed() {
            self.state.borrow_mut().failed = None;
            self.listener.on_repaired();
        }
        self.ignore_if_closed(repaired)
    }

    async fn make_room(self: &Rc<Self>, room: u64) -> io::Result<()> {
        self.trim_preallocation().await?;
        // Store the journalled batches first, because the journal entries of the old generation are about to become
        // invalid.
        while self.state.borrow().tail.stored() < self.log_end_offset() {
            self.write_once(self.log_end_offset(), WRITE_BYTES_MAX).await?;
        }
        if self.state.borrow().active.is_none() {
            self.roll().await?;
        }
        self.sync().await?;
        let base = self.state.borrow_mut().active().index.base;
        if let Err(error) = self.reserve(&*self.segment_file(base).await?, room).await {
            // Leave the remaining space to the other logs.
            return self.trim_preallocation().await.and(Err(error));
        }
        let generation = self.state.borrow().generation;
        self.state.borrow_mut().persisted_generation = generation;
        self.write_identity().await
    }
}
