//! The small files beside a log's segments: its identity, and the snapshots from which its ledger is rebuilt.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::Log;
use super::cut::Cut;
use crate::host::at_path;
use crate::model::{Offset, PartitionId, Timestamp};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};
use crate::storage::aborts::Aborts;
use crate::storage::checkpoint::Mark;
use crate::storage::epochs::Epochs;
use crate::storage::index::Index;
use crate::storage::{RecoveryError, layout, unless_damaged};

message! {
    pub struct LogIdentity {
        log: PartitionId,
        generation: u32,
        trimmed: Trimmed,
        synced: Mark [0..] tag 0,
        committed: Offset [0..] tag 1,
        /// At most one: what has been decided for the segments, and may not have been done.
        cuts: Vec<Cut> [0..] tag 2,
    }

    /// What deletion and compaction have done to a log, beyond what its files show.
    pub struct Trimmed {
        /// The records below it have been deleted on request.
        start: Offset,
        /// The segments below it may have gaps between their batches.
        gaps_below: Offset,
        /// Below it no key occurs twice.
        clean_below: Offset,
        /// The compactions that kept tombstones which still wait for their removal, oldest first.
        tombstones: Vec<TombstonesSeen>,
        /// No tombstone from here on has been removed.
        tombstones_gone_below: Offset [0..] tag 0,
    }

    pub struct TombstonesSeen {
        below: Offset,
        at: Timestamp,
    }

    /// What a scan of the log up to the end of `index` would yield. The log is synced that far.
    pub struct Snapshot {
        log: PartitionId,
        index: Index,
        epochs: Epochs,
        ledger: Bytes,
        committed: Offset [0..] tag 0,
        /// Negative if none is known.
        damage: Offset [0..] tag 1 = Offset(-1),
        aborts: Aborts [0..] tag 2,
        /// From where and up to where the outcomes of transactions are not known.
        doubted: (Offset, Offset) [0..] tag 3,
        /// Where each range of corrupt batches begins and ends that the fields above know nothing of.
        skipped: Vec<(Offset, Offset)> [0..] tag 4,
    }
}

impl Stored for LogIdentity {
    const MAGIC: [u8; 4] = *b"RMPM";
    const VERSION: i16 = 0;

    fn is_sound(&self) -> bool {
        let Trimmed { start, gaps_below, clean_below, tombstones_gone_below, ref tombstones } = self.trimmed;
        let offsets = [self.committed, start, gaps_below, clean_below, tombstones_gone_below];
        offsets.into_iter().chain(tombstones.iter().map(|seen| seen.below)).all(Offset::is_sound)
            && self.generation < u32::MAX / 2
            && self.synced.is_sound()
            && self
                .cuts
                .iter()
                .all(|&Cut { end, segment, position }| Mark { offset: end, segment, position }.is_sound())
    }
}

impl Stored for Snapshot {
    const MAGIC: [u8; 4] = *b"RMPS";
    const VERSION: i16 = 0;

    fn is_sound(&self) -> bool {
        let end = self.index.end;
        self.index.is_sound()
            && self.epochs.are_sound_below(end)
            && self.aborts.are_sound_below(end)
            && self.skipped.iter().all(|&(from, below)| from.is_sound() && from <= below && below.is_sound())
    }
}

impl Log {
    pub(super) async fn write_identity(&self) -> io::Result<()> {
        self.record(|_| ()).await
    }

    /// Makes a change durable, and only then visible. The caller holds the writer's lock.
    pub(super) async fn record(&self, change: impl FnOnce(&mut Trimmed)) -> io::Result<()> {
        let mut identity = {
            let state = self.state.borrow();
            let cuts: Vec<_> = state.unfinished.iter().filter_map(|unfinished| unfinished.cut.clone()).collect();
            LogIdentity {
                log: self.id,
                generation: state.kept_generation,
                trimmed: state.trimmed.clone(),
                synced: if cuts.is_empty() { state.synced.clone() } else { Mark::default() },
                committed: state.committed.min(state.synced.offset),
                cuts,
            }
        };
        change(&mut identity.trimmed);
        self.host().replace_file(&self.folder.join(layout::LOG_IDENTITY), stored::seal(&identity)).await?;
        let mut state = self.state.borrow_mut();
        // A follower's start rises without the lock.
        state.trimmed = Trimmed { start: state.trimmed.start.max(identity.trimmed.start), ..identity.trimmed };
        Ok(())
    }

    /// Stores and syncs the log, and saves recovery the scan of all that.
    pub(in crate::storage) async fn snapshot(self: &Rc<Self>) -> io::Result<()> {
        let _snapshotting = self.snapshotting.lock().await;
        self.unless_gone(self.write_snapshot().await)
    }

    async fn write_snapshot(self: &Rc<Self>) -> io::Result<()> {
        let writer = self.writer.lock().await;
        // The ledger is ahead of the segments, so it is taken first and the segments are brought level with it.
        let derived = self.derived();
        self.store_all().await?;
        let (index, covered) = {
            let state = self.state.borrow();
            let Some(active) = &state.active else { return Ok(()) };
            (active.index.clone(), state.unsnapshotted_bytes)
        };
        drop(writer);
        self.sync().await?;
        self.keep_snapshot(index, derived).await?;
        let mut state = self.state.borrow_mut();
        // A log that has been retired meanwhile has none left.
        let covered = covered.min(state.unsnapshotted_bytes);
        state.unsnapshotted_bytes -= covered;
        self.store.on_snapshot(covered);
        Ok(())
    }

    /// The parts of a snapshot that follow from every batch appended so far.
    pub(super) fn derived(&self) -> Snapshot {
        let (ledger, state) = (self.ledger.snapshot().into(), self.state.borrow());
        Snapshot {
            log: self.id,
            epochs: state.epochs.clone(),
            ledger,
            aborts: state.aborts.clone(),
            doubted: (state.doubted.start, state.doubted.end),
            skipped: state.corruption.skipped().iter().map(|range| (range.start, range.end)).collect(),
            ..Snapshot::default()
        }
    }

    /// The snapshot that it replaces stays as the fallback if that is all committed, and the new one is not.
    pub(super) async fn keep_snapshot(&self, index: Index, derived: Snapshot) -> io::Result<()> {
        let (path, committed) = (self.folder.join(layout::SNAPSHOT), self.committed().min(index.end));
        if committed < index.end && (Offset(1)..=committed).contains(&self.state.borrow().snapshot_end) {
            match self.host().disk().rename(&path, &self.folder.join(layout::FALLBACK)).await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(at_path(&path)(error)),
                _ => {}
            }
        }
        let (end, damage) = (index.end_mark(), self.damage().unwrap_or(Offset(-1)));
        let snapshot = Snapshot { index, committed, damage, ..derived };
        self.host().replace_file(&path, stored::seal(&snapshot)).await?;
        let mut state = self.state.borrow_mut();
        (state.snapshot_segment, state.snapshot_end) = (end.segment, end.offset);
        Ok(())
    }

    /// `None` if it is missing or damaged.
    pub(super) async fn read_snapshot(&self, name: &str) -> Result<Option<Snapshot>, RecoveryError> {
        let path = self.folder.join(name);
        let Some(bytes) = self.host().read_if_present(&path).await? else { return Ok(None) };
        Ok(unless_damaged(&path, stored::open::<Snapshot>(&bytes))?.filter(|snapshot| snapshot.log == self.id))
    }

    pub(super) async fn remove_fallback_snapshot(&self) -> io::Result<()> {
        self.remove_if_present(&self.folder.join(layout::FALLBACK)).await?;
        self.host().sync_folder(&self.folder).await;
        Ok(())
    }

    /// Compaction takes a new snapshot before it moves any batch that the last one knows, but leaves the fallback.
    pub(super) fn is_outdated(&self, name: &str, snapshot: &Snapshot) -> bool {
        name == layout::FALLBACK && snapshot.index.base < self.state.borrow().trimmed.gaps_below
    }

    /// Sees to it that recovery needs nothing of the segments below `end`: not their producers, nor their epochs.
    pub(super) async fn snapshot_past(self: &Rc<Self>, end: Offset) -> io::Result<()> {
        if self.state.borrow().snapshot_segment < end { self.snapshot().await } else { Ok(()) }
    }

    /// Leaves the log so that it opens without a scan, and with no padding after its last batch.
    pub(in crate::storage) async fn close(self: &Rc<Self>) -> io::Result<()> {
        self.repair().await?;
        if self.unsnapshotted_bytes() > 0 || self.state.borrow().tail.stored() < self.end() {
            self.snapshot().await?;
        }
        let _writer = self.writer.lock().await;
        let padded = self.state.borrow().active.as_ref().is_some_and(|active| active.reserved > active.index.size);
        if padded { self.cut_padding().await } else { Ok(()) }
    }
}
