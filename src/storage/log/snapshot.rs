//! The snapshots from which a log's listener, leader epochs and aborted transactions are restored without a scan.

use std::io;
use std::rc::Rc;

use bytes::Bytes;

use super::Log;
use super::writer::{self, Writer};
use crate::model::{Offset, PartitionId};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored};
use crate::storage::aborted_index::AbortedTxnIndex;
use crate::storage::epochs::LeaderEpochCache;
use crate::storage::index::Index;
use crate::storage::{RecoveryError, ignore_if_corrupt, layout};

/// The names of the snapshot files, newest first.
pub const NAMES: [&str; 2] = [layout::SNAPSHOT, layout::FALLBACK];

message! {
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

impl Snapshot {
    /// The parts of a snapshot that are derived from all batches appended so far.
    pub fn derived_from(log: &Log) -> Self {
        let (listener_state, state) = (log.listener.snapshot().into(), log.state());
        let uncertain = state.aborted.uncertain();
        Self {
            log: log.id,
            epochs: state.epochs.clone(),
            listener_state,
            aborts: state.aborted.index().clone(),
            uncertain_txns: (uncertain.start, uncertain.end),
            skipped: state.corruption.skipped().iter().map(|range| (range.start, range.end)).collect(),
            ..Self::default()
        }
    }
}

/// Stores and fsyncs the log, and writes a snapshot so that recovery need not scan it.
pub async fn take(log: &Rc<Log>) -> io::Result<()> {
    let _snapshotting = log.locks.snapshotting.lock().await;
    log.ignore_if_closed(sync_and_save(log).await)
}

/// Ensures that recovery needs neither the producer state nor the leader epochs of the segments below `end`.
pub async fn take_past(log: &Rc<Log>, end: Offset) -> io::Result<()> {
    if log.state().snapshots.segment() < end { take(log).await } else { Ok(()) }
}

async fn sync_and_save(log: &Rc<Log>) -> io::Result<()> {
    let writer = Writer::lock(log).await;
    // The listener is ahead of the segments, so capture its state first and then store everything up to that point.
    let derived = Snapshot::derived_from(log);
    writer.store_all().await?;
    let Some(index) = log.state().segments.active().cloned() else { return Ok(()) };
    let covered = log.unsnapshotted_bytes();
    drop(writer);
    writer::sync(log).await?;
    save(log, index, derived).await?;
    // If the log was deleted meanwhile, it has no unsnapshotted bytes left.
    log.log_dir.on_snapshot(log.state_mut().snapshots.cover(covered));
    Ok(())
}

/// Keeps the previous snapshot as the fallback if it is fully committed and the new one is not.
async fn save(log: &Log, index: Index, derived: Snapshot) -> io::Result<()> {
    let (path, committed) = (log.dir().join(layout::SNAPSHOT), log.high_watermark().min(index.end));
    if committed < index.end && (Offset(1)..=committed).contains(&log.state().snapshots.end()) {
        log.dir.rename_if_present(&path, &log.dir().join(layout::FALLBACK)).await?;
    }
    let (end, first_corrupt_offset) = (index.end_position(), log.first_corrupt_offset().unwrap_or(Offset(-1)));
    let snapshot = Snapshot { index, high_watermark: committed, first_corrupt_offset, ..derived };
    log.log_dir.replace_file(&path, stored::seal(&snapshot)).await?;
    log.state_mut().snapshots.on_usable(&end);
    Ok(())
}

/// Replaces the snapshots that cover more than `kept` with one that ends there. The log has been truncated to `kept` in
/// memory.
pub async fn truncate(log: &Log, kept: &Index) -> io::Result<()> {
    if kept.end >= log.state().snapshots.end() {
        return Ok(());
    }
    let fallback = read(log, layout::FALLBACK).await.map_err(io::Error::other)?;
    if fallback.is_some_and(|fallback| fallback.index.end > kept.end) {
        log.dir.remove_snapshot(layout::FALLBACK).await?;
    }
    save(log, kept.clone(), Snapshot::derived_from(log)).await
}

/// Deletes the fallback first, so that it is never newer than the main snapshot.
pub async fn remove_all(log: &Log) -> io::Result<()> {
    for name in [layout::FALLBACK, layout::SNAPSHOT] {
        log.dir.remove_snapshot(name).await?;
    }
    log.state_mut().snapshots.on_removed();
    Ok(())
}

/// Returns `None` if the snapshot is missing or corrupt.
pub async fn read(log: &Log, name: &str) -> Result<Option<Snapshot>, RecoveryError> {
    let path = log.dir().join(name);
    let Some(bytes) = log.host().read_if_present(&path).await? else { return Ok(None) };
    Ok(ignore_if_corrupt(&path, stored::open::<Snapshot>(&bytes))?.filter(|snapshot| snapshot.log == log.id))
}

/// Compaction writes a new snapshot before it moves any batch that the current one covers, but does not update the
/// fallback.
pub fn is_outdated(log: &Log, name: &str, snapshot: &Snapshot) -> bool {
    name == layout::FALLBACK && log.state().cleanup.has_gaps(snapshot.index.base)
}
