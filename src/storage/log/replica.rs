//! What replication asks of a log and tells it: epochs, the high watermark, fsyncs, and corruption.

use std::ops::Range;
use std::rc::Rc;
use std::{fmt, io};

use super::Log;
use crate::metrics;
use crate::model::{LeaderEpoch, Offset};
use crate::protocol::record::CheckedBatch;

impl Log {
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.at(offset)
    }

    /// The first offset that a later epoch than `epoch` wrote, and the last epoch up to `epoch` that wrote any.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.state.borrow().epochs.end_of(epoch)
    }

    /// The epoch of the last batch, also if retention has deleted that.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.latest()
    }

    /// Where the epoch that wrote `offset` ends, or else the log does.
    pub fn epoch_end(&self, offset: Offset) -> Offset {
        let state = self.state.borrow();
        state.epochs.next_start(offset).unwrap_or(state.tail.end())
    }

    /// Shows `take` the batches that are not written yet, from the one that holds `from`, until it returns false.
    pub fn unwritten(&self, from: Offset, mut take: impl FnMut(&CheckedBatch, Offset, LeaderEpoch) -> bool) {
        let state = self.state.borrow();
        assert!(from >= state.tail.written());
        state.tail.pending_from(from).all(|pending| take(&pending.batch, pending.base, pending.epoch));
    }

    /// Raises the high watermark. Only a truncation lowers it.
    pub fn commit(&self, offset: Offset) {
        let mut state = self.state.borrow_mut();
        assert!(offset <= state.tail.written());
        // Only what is synced is kept, and a sync outdates the roster too.
        if state.committed < offset.min(state.synced.offset) {
            self.store.outdate_roster();
        }
        state.committed = state.committed.max(offset);
    }

    /// A clean stop keeps it exactly. After a crash it may be some seconds old.
    pub fn committed(&self) -> Offset {
        self.state.borrow().committed()
    }

    /// Every replica has the records below `offset`, so their tombstones may go.
    pub fn set_replicated(&self, offset: Offset) {
        self.state.borrow_mut().replicated = offset;
    }

    /// A replica that ends below it may hold keys whose tombstones this log no longer has.
    pub fn tombstones_gone_below(&self) -> Offset {
        self.state.borrow().trimmed.tombstones_gone_below
    }

    /// Everything below it would survive a power cut. So may more, through the journal.
    pub fn synced(&self) -> Offset {
        self.state.borrow().synced.offset
    }

    /// Syncs every batch that is written, whether the journal or a segment holds it.
    pub async fn sync_written(self: &Rc<Self>) -> io::Result<()> {
        self.store.journal().sync().await;
        self.sync().await
    }

    /// The lowest offset that is known to be corrupt or unreadable, or that a replay has skipped for that reason.
    pub fn damage(&self) -> Option<Offset> {
        self.state.borrow().corruption.first()
    }

    /// Each offset is logged once.
    pub(super) fn note_damage(&self, offset: Offset, cause: impl fmt::Display) {
        // The disk may still hold what an unfinished truncation has taken back.
        if self.state.borrow().unfinished.is_some() && offset >= self.end() {
            return;
        }
        if self.state.borrow_mut().corruption.note_found(offset) {
            tracing::error!("{cause}; the records at offset {offset} are not served");
            metrics::with(|meters| meters.corrupt_ranges.add(1));
            self.ledger.on_damage();
        }
    }

    pub(super) fn note_skipped(&self, offsets: Range<Offset>) {
        self.state.borrow_mut().corruption.note_skipped(offsets);
        self.ledger.on_damage();
    }
}
