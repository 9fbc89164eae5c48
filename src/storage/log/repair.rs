//! What a log does after a failed write.
//!
//! Any part of that write may be on the disk, where recovery would take it for records. So its offsets are given out
//! again only once the segment is cut back, and a new generation makes replay skip its journal entries.

use std::io;
use std::rc::Rc;

use super::Log;
use super::flush::WRITE_BYTES_MAX;
use crate::storage::journal::Staged;

/// The least room that a repair insists on, so that a disk that is all but full does not fail again at once.
const ROOM_MIN: u64 = 1 << 20;

impl Log {
    pub(super) fn fail(self: &Rc<Self>, cause: &io::Error) {
        if self.is_writable() {
            self.roll_back();
            self.store.on_failed(self, cause);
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
        self.ledger.on_rolled_back();
    }

    pub(in crate::storage) fn on_journal_failed(self: &Rc<Self>, staged: &Staged, cause: &io::Error) {
        if staged.generation == self.state.borrow().generation {
            self.fail(cause);
        }
        if staged.is_cut() {
            self.cut_ended.raise();
        }
    }

    /// Makes a failed log writable again, if the disk allows it by now.
    pub(in crate::storage) async fn repair(self: &Rc<Self>) -> io::Result<()> {
        if self.state.borrow().unfinished.is_some() {
            let _locks = self.lock_all().await;
            self.finish_cut().await?;
        }
        let _writer = self.writer.lock().await;
        let Some(room) = self.state.borrow().failed.filter(|_| !self.is_gone()) else { return Ok(()) };
        if self.state.borrow().unfinished.is_some() {
            return Err(io::Error::other("a truncation has failed meanwhile"));
        }
        let repaired = self.make_room(room).await;
        if repaired.is_ok() && !self.is_gone() {
            self.state.borrow_mut().failed = None;
            self.ledger.on_repaired();
        }
        self.unless_gone(repaired)
    }

    async fn make_room(self: &Rc<Self>, room: u64) -> io::Result<()> {
        self.cut_padding().await?;
        // The journal entries of the old generation are about to lose their worth.
        while self.state.borrow().tail.stored() < self.end() {
            self.write_once(self.end(), WRITE_BYTES_MAX).await?;
        }
        if self.state.borrow().active.is_none() {
            self.roll().await?;
        }
        self.sync().await?;
        let base = self.state.borrow_mut().active().index.base;
        if let Err(error) = self.reserve(&*self.segment_file(base).await?, room).await {
            // Leave what room there is to the other logs.
            return self.cut_padding().await.and(Err(error));
        }
        let generation = self.state.borrow().generation;
        self.state.borrow_mut().kept_generation = generation;
        self.write_identity().await
    }
}
