//! Rebuilds the producer state and the aborted transaction index after batches that a replay skipped have been
//! repaired.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use super::walk::{NO_END, ScanItem, scan};
use super::{ActiveSegment, Log};
use crate::model::Offset;
use crate::storage::aborted_index::AbortedTxnIndex;
use crate::storage::checkpoint::LogPosition;

impl Log {
    /// Whether corruption hid batches from the listener and left some leader epochs uncertain.
    pub fn has_skipped_batches(&self) -> bool {
        !self.state.borrow().corruption.skipped().is_empty()
    }

    /// Reads the whole log, because every snapshot is missing those batches. Nothing may be appended meanwhile. After
    /// an error the log is unchanged.
    pub async fn replay_all(self: &Rc<Self>) -> io::Result<()> {
        let locks = (self.maintenance.lock().await, self.snapshotting.lock().await);
        let writer = self.writer.lock().await;
        self.store_all().await?;
        drop(writer);
        self.remove_fallback_snapshot().await?;
        let before = self.derived_state();
        self.listener.clear();
        let skipped = {
            let mut state = self.state.borrow_mut();
            (state.aborts, state.uncertain_txns, state.has_stray_pages) =
                (AbortedTxnIndex::default(), Default::default(), true);
            state.replayed_end = state.tail.end();
            // As after a truncation, everything derived or cached from the previous state is invalid.
            (state.truncations, state.invalidations) = (state.truncations + 1, state.invalidations + 1);
            state.corruption.take_skipped()
        };
        let result = self.replay_segments().await;
        // So is anything that a compaction read from the partly rebuilt state.
        self.state.borrow_mut().invalidations += 1;
        if let Err(error) = result {
            assert!(self.listener.restore(&before.listener_state), "a listener reads its own snapshot");
            let mut state = self.state.borrow_mut();
            (state.aborts, state.uncertain_txns) = (before.aborts, before.uncertain_txns.0..before.uncertain_txns.1);
            skipped.into_iter().for_each(|range| state.corruption.note_skipped(range));
            return Err(error);
        }
        drop(locks);
        self.write_pages().await?;
        self.snapshot().await
    }

    async fn replay_segments(&self) -> io::Result<()> {
        for bound in self.segment_ends() {
            let mut segment = ActiveSegment { reserved: bound.position, ..ActiveSegment::empty(bound.segment) };
            let replay = |item: ScanItem<'_>| match item {
                ScanItem::Batch(batch) => self.replay_batch(batch),
                ScanItem::Skipped(skipped) => self.mark_txns_uncertain(skipped),
            };
            scan(self, &mut segment, &bound, NO_END, |batch| self.has_expected_epoch(batch), replay).await?;
        }
        Ok(())
    }

    /// Passes the next batch to the listener, and indexes the transaction that it aborts.
    pub(super) fn replay_batch(&self, batch: &[u8]) {
        let committed = self.state.borrow().high_watermark;
        if let Some(aborted) = self.listener.replay(batch, committed) {
            self.state.borrow_mut().aborts.push(aborted);
        }
    }

    /// Where each segment ends, oldest first.
    pub(super) fn segment_ends(&self) -> Vec<LogPosition> {
        let end = |(offsets, size): (Range<Offset>, u64)| LogPosition {
            offset: offsets.end,
            segment: offsets.start,
            position: size,
        };
        self.segments().into_iter().map(end).collect()
    }
}
