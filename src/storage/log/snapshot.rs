//! A log's metadata files: its identity, and the snapshots from which its listener's state is restored.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::Log;
use super::truncate_files::TruncationPoint;
use crate::host::at_path;
use crate::model::{Offset, PartitionId, Timestamp};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};
use crate::storage::aborted_index::AbortedTxnIndex;
use crate::storage::checkpoint::LogPosition;
use crate::storage::epochs::LeaderEpochCache;
use crate::storage::index::Index;
use crate::storage::{RecoveryError, ignore_if_corrupt, layout};

message! {
    pub struct LogIdentity {
        log: PartitionId,
        generation: u32,
        cleanup_state: CleanupState,
        synced: LogPosition [0..] tag 0,
        high_watermark: Offset [0..] tag 1,
        /// At most one: a truncation of the segments that is committed but may not be finished.
        pending_truncations: Vec<TruncationPoint> [0..] tag 2,
    }

    /// The effects of deletion and compaction that cannot be seen from a log's files.
    pub struct CleanupState {
        /// The log start offset, as set by DeleteRecords.
        start: Offset,
        /// Segments below this offset may have gaps between their batches.
        gaps_below: Offset,
        /// No key occurs twice below this offset.
        clean_below: Offset,
        /// The compactions that retained tombstones which have not been removed yet, oldest first.
        tombstones: Vec<TombstonesSeen>,
        /// No tombstone at or above this offset has been removed.
        tombstones_gone_below: Offset [0..] tag 0,
    }

    pub struct TombstonesSeen {
        below: Offset,
        at: Timestamp,
    }

    /// The state that a scan of the log up to the end of `index` would produce. The log is synced up to there.
    pub struct Snapshot {
        log: PartitionId,
        index: Index,
        epochs: LeaderEpochCache,
        listener_state: Bytes,
        high_watermark: Offset [0..] tag 0,
        /// Negative if no corruption is known.
        first_corrupt_offset: Offset [0..] tag 1 = Offset(-1),
        aborts: AbortedTxnIndex [0..] tag 2,
        /// The range of offsets in which transaction results are unknown.
        uncertain_txns: (Offset, Offset) [0..] tag 3,
        /// The ranges of corrupt batches that the fields above do not reflect.
        skipped: Vec<(Offset, Offset)> [0..] tag 4,
    }
}

impl Stored for LogIdentity {
    const MAGIC: [u8; 4] = *b"RMPM";
    const VERSION: i16 = 0;

    fn is_valid(&self) -> bool {
        let CleanupState { start, gaps_below, clean_below, tombstones_gone_below, ref tombstones } = self.cleanup_state;
        let offsets = [self.high_watermark, start, gaps_below, clean_below, tombstones_gone_below];
        offsets.into_iter().chain(tombstones.iter().map(|seen| seen.below)).all(Offset::is_valid)
            && self.generation < u32::MAX / 2
            && self.synced.is_valid()
            && self.pending_truncations.iter().all(|&TruncationPoint { end, segment, position }| {
                LogPosition { offset: end, segment, position }.is_valid()
            })
    }
}

impl Stored for Snapshot {
    const MAGIC: [u8; 4] = *b"RMPS";
    const VERSION: i16 = 0;

    fn is_valid(&self) -> bool {
        let end = self.index.end;
        self.index.is_valid()
            && self.epochs.is_valid_below(end)
            && self.aborts.is_valid_below(end)
            && self.skipped.iter().all(|&(from, below)| from.is_valid() && from <= below && below.is_valid())
    }
}

impl Log {
    pub(super) async fn write_identity(&self) -> io::Result<()> {
        self.update_identity(|_| ()).await
    }

    /// Applies a change to the identity file, and to memory once it is durable. The caller holds the writer lock.
    pub(super) async fn update_identity(&self, change: impl FnOnce(&mut CleanupState)) -> io::Result<()> {
        let mut identity = {
            let state = self.state.borrow();
            let pending_truncations: Vec<_> =
                state.pending_truncation.iter().filter_map(|pending| pending.point.clone()).collect();
            LogIdentity {
                log: self.id,
                generation: state.persisted_generation,
                cleanup_state: state.cleanup_state.clone(),
                synced: if pending_truncations.is_empty() { state.synced.clone() } else { LogPosition::default() },
                high_watermark: state.high_watermark.min(state.synced.offset),
                pending_truncations,
            }
        };
        change(&mut identity.cleanup_state);
        self.host().replace_file(&self.dir.join(layout::LOG_IDENTITY), stored::seal(&identity)).await?;
        let mut state = self.state.borrow_mut();
        // A follower advances its log start offset without the lock.
        state.cleanup_state = CleanupState {
            start: state.cleanup_state.start.max(identity.cleanup_state.start),
            ..identity.cleanup_state
        };
        Ok(())
    }

    /// Stores and fsyncs the log, and writes a snapshot so that recovery need not scan it.
    pub(in crate::storage) async fn snapshot(self: &Rc<Self>) -> io::Result<()> {
        let _snapshotting = self.snapshotting.lock().await;
        self.ignore_if_closed(self.write_snapshot().await)
    }

    async fn write_snapshot(self: &Rc<Self>) -> io::Result<()> {
        let writer = self.writer.lock().await;
        // The listener is ahead of the segments, so capture its state first and then store everything up to that point.
        let derived = self.derived_state();
        self.store_all().await?;
        let (index, covered) = {
            let state = self.state.borrow();
            let Some(active) = &state.active else { return Ok(()) };
            (active.index.clone(), state.unsnapshotted_bytes)
        };
        drop(writer);
        self.sync().await?;
        self.save_snapshot(index, derived).await?;
        let mut state = self.state.borrow_mut();
        // If the log was deleted meanwhile, it has no unsnapshotted bytes left.
        let covered = covered.min(state.unsnapshotted_bytes);
        state.unsnapshotted_bytes -= covered;
        self.log_dir.on_snapshot(covered);
        Ok(())
    }

    /// The parts of a snapshot that are derived from all batches appended so far.
    pub(super) fn derived_state(&self) -> Snapshot {
        let (listener_state, state) = (self.listener.snapshot().into(), self.state.borrow());
        Snapshot {
            log: self.id,
            epochs: state.epochs.clone(),
            listener_state,
            aborts: state.aborts.clone(),
            uncertain_txns: (state.uncertain_txns.start, state.uncertain_txns.end),
            skipped: state.corruption.skipped().iter().map(|range| (range.start, range.end)).collect(),
            ..Snapshot::default()
        }
    }

    /// Keeps the previous snapshot as the fallback if it is fully committed and the new one is not.
    pub(super) async fn save_snapshot(&self, index: Index, derived: Snapshot) -> io::Result<()> {
        let (path, committed) = (self.dir.join(layout::SNAPSHOT), self.high_watermark().min(index.end));
        if committed < index.end && (Offset(1)..=committed).contains(&self.state.borrow().snapshot_end) {
            match self.host().disk().rename(&path, &self.dir.join(layout::FALLBACK)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(at_path(&path)(error)),
                _ => {}
            }
        }
        let (end, corruption) = (index.end_position(), self.first_corrupt_offset().unwrap_or(Offset(-1)));
        let snapshot = Snapshot { index, high_watermark: committed, first_corrupt_offset: corruption, ..derived };
        self.host().replace_file(&path, stored::seal(&snapshot)).await?;
        let mut state = self.state.borrow_mut();
        (state.snapshot_segment, state.snapshot_end) = (end.segment, end.offset);
        Ok(())
    }

    /// Returns `None` if the snapshot is missing or corrupt.
    pub(super) async fn read_snapshot(&self, name: &str) -> Result<Option<Snapshot>, RecoveryError> {
        let path = self.dir.join(name);
        let Some(bytes) = self.host().read_if_present(&path).await? else { return Ok(None) };
        Ok(ignore_if_corrupt(&path, stored::open::<Snapshot>(&bytes))?.filter(|snapshot| snapshot.log == self.id))
    }

    pub(super) async fn remove_fallback_snapshot(&self) -> io::Result<()> {
        self.remove_if_present(&self.dir.join(layout::FALLBACK)).await?;
        self.host().fsync_dir(&self.dir).await;
        Ok(())
    }

    /// Compaction writes a new snapshot before it moves any batch that the current one covers, but does not update the
    /// fallback.
    pub(super) fn is_outdated(&self, name: &str, snapshot: &Snapshot) -> bool {
        name == layout::FALLBACK && snapshot.index.base < self.state.borrow().cleanup_state.gaps_below
    }

    /// Ensures that recovery needs neither the producer state nor the leader epochs of the segments below `end`.
    pub(super) async fn snapshot_past(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        if self.state.borrow().snapshot_segment < end { self.snapshot().await } else { Ok(()) }
    }

    /// Closes the log so that it reopens without a scan, and trims the preallocation after its last batch.
    pub(in crate::storage) async fn close(self: &Rc<Self>) -> io::Result<()> {
        self.repair().await?;
        if self.unsnapshotted_bytes() > 0 || self.state.borrow().tail.stored() < self.log_end_offset() {
            self.snapshot().await?;
        }
        let _writer = self.writer.lock().await;
        let padded = self.state.borrow().active.as_ref().is_some_and(|active| active.reserved > active.index.size);
        if padded { self.trim_preallocation().await } else { Ok(()) }
    }
}
