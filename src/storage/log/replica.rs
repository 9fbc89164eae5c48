//! The log's interface to replication: leader epochs, the high watermark, fsyncs and corruption.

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

    /// The last epoch up to `epoch` that wrote a record, and the first offset written by a later epoch.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.state.borrow().epochs.end_of(epoch)
    }

    /// The epoch of the last batch, even if retention has deleted it.
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.state.borrow().epochs.latest()
    }

    /// The end offset of the epoch that wrote `offset`, or the log end offset for the latest epoch.
    pub fn epoch_end(&self, offset: Offset) -> Offset {
        let state = self.state.borrow();
        state.epochs.next_start(offset).unwrap_or(state.tail.end())
    }

    /// Calls `take` for each unwritten batch, starting with the one that contains `from`, until it returns false.
    pub fn unwritten(&self, from: Offset, mut take: impl FnMut(&CheckedBatch, Offset, LeaderEpoch) -> bool) {
        let state = self.state.borrow();
        assert!(from >= state.tail.written());
        state.tail.pending_from(from).all(|pending| take(&pending.batch, pending.base, pending.epoch));
    }

    /// Advances the high watermark. Only a truncation lowers it.
    pub fn commit(&self, offset: Offset) {
        let mut state = self.state.borrow_mut();
        assert!(offset <= state.tail.written());
        // The persisted high watermark is capped at the synced offset, and an fsync also marks the manifest as stale.
        if state.high_watermark < offset.min(state.synced.offset) {
            self.log_dir.mark_manifest_stale();
        }
        state.high_watermark = state.high_watermark.max(offset);
    }

    /// Exact after a clean shutdown. After a crash it may be a few seconds old.
    pub fn high_watermark(&self) -> Offset {
        self.state.borrow().high_watermark()
    }

    /// Every replica has the records below `offset`, so their tombstones may be removed.
    pub fn set_fully_replicated_offset(&self, offset: Offset) {
        self.state.borrow_mut().fully_replicated_offset = offset;
    }

    /// A replica whose log ends below this offset may hold keys whose tombstones this log has removed.
    pub fn tombstones_gone_below(&self) -> Offset {
        self.state.borrow().cleanup_state.tombstones_gone_below
    }

    /// Everything below this offset survives power loss. Later records may too, through the journal.
    pub fn synced(&self) -> Offset {
        self.state.borrow().synced.offset
    }

    /// Fsyncs every written batch, whether it is in the journal or a segment.
    pub async fn sync_written(self: &Rc<Self>) -> io::Result<()> {
        self.log_dir.journal().sync().await;
        self.sync().await
    }

    /// The lowest offset that is known to be corrupt or unreadable, or that a replay has skipped for that reason.
    pub fn first_corrupt_offset(&self) -> Option<Offset> {
        self.state.borrow().corruption.first()
    }

    /// Each offset is logged once.
    pub(super) fn note_corruption(&self, offset: Offset, cause: impl fmt::Display) {
        // The disk may still hold data that a pending truncation has removed.
        if self.state.borrow().pending_truncation.is_some() && offset >= self.log_end_offset() {
            return;
        }
        if self.state.borrow_mut().corruption.note_found(offset) {
            tracing::error!("{cause}; the records at offset {offset} are not served");
            metrics::with(|meters| meters.corrupt_ranges.add(1));
            self.listener.on_corruption();
        }
    }

    pub(super) fn note_skipped(&self, offsets: Range<Offset>) {
        self.state.borrow_mut().corruption.note_skipped(offsets);
        self.listener.on_corruption();
    }
}
