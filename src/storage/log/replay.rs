//! Deriving the producer state and the aborted transactions anew, once batches that a replay had to skip are repaired.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use super::walk::{Found, NO_END, scan};
use super::{Active, Log};
use crate::model::Offset;
use crate::storage::aborts::Aborts;
use crate::storage::checkpoint::Mark;

impl Log {
    /// Whether corruption has kept batches from the ledger, and left some of the leader epochs uncertain.
    pub fn has_skipped_batches(&self) -> bool {
        !self.state.borrow().corruption.skipped().is_empty()
    }

    /// Reads the whole log, because every snapshot lacks those batches. Nothing may be appended meanwhile. After an
    /// error the log is as it was.
    pub async fn replay_all(self: &Rc<Self>) -> io::Result<()> {
        let locks = (self.housework.lock().await, self.snapshotting.lock().await);
        let writer = self.writer.lock().await;
        self.store_all().await?;
        drop(writer);
        self.remove_fallback_snapshot().await?;
        let before = self.derived();
        self.ledger.clear();
        let skipped = {
            let mut state = self.state.borrow_mut();
            (state.aborts, state.doubted, state.has_stray_pages) = (Aborts::default(), Default::default(), true);
            state.replayed_end = state.tail.end();
            // Whatever was learnt or cached from the former state is void, as after a truncation.
            (state.truncations, state.stored_cuts) = (state.truncations + 1, state.stored_cuts + 1);
            state.corruption.take_skipped()
        };
        let outcome = self.replay_segments().await;
        // So is what a compaction has learnt from the half-built state meanwhile.
        self.state.borrow_mut().stored_cuts += 1;
        if let Err(error) = outcome {
            assert!(self.ledger.restore(&before.ledger), "a ledger reads its own snapshot");
            let mut state = self.state.borrow_mut();
            (state.aborts, state.doubted) = (before.aborts, before.doubted.0..before.doubted.1);
            skipped.into_iter().for_each(|range| state.corruption.note_skipped(range));
            return Err(error);
        }
        drop(locks);
        self.write_pages().await?;
        self.snapshot().await
    }

    async fn replay_segments(&self) -> io::Result<()> {
        for bound in self.segment_ends() {
            let mut segment = Active { reserved: bound.position, ..Active::empty(bound.segment) };
            let replay = |found: Found<'_>| match found {
                Found::Batch(batch) => self.replay_batch(batch),
                Found::Damage(skipped) => self.doubt_outcomes(skipped),
            };
            scan(self, &mut segment, &bound, NO_END, |batch| self.has_its_epoch(batch), replay).await?;
        }
        Ok(())
    }

    /// Gives the ledger the next batch, and lists the transaction that it aborts.
    pub(super) fn replay_batch(&self, batch: &[u8]) {
        let committed = self.state.borrow().committed;
        if let Some(aborted) = self.ledger.replay(batch, committed) {
            self.state.borrow_mut().aborts.push(aborted);
        }
    }

    /// Where each segment ends, oldest first.
    pub(super) fn segment_ends(&self) -> Vec<Mark> {
        let end = |(offsets, size): (Range<Offset>, u64)| Mark {
            offset: offsets.end,
            segment: offsets.start,
            position: size,
        };
        self.segments().into_iter().map(end).collect()
    }
}
