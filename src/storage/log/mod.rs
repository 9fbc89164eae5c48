//! One partition's log and its append path. Kafka's counterpart is `UnifiedLog`.

mod aborted;
mod compact;
mod flush;
mod lifecycle;
mod load;
mod read;
mod recover;
mod repair;
mod replay;
mod replica;
mod retain;
mod scrub;
mod search;
mod segment_lock;
mod segment_repair;
mod snapshot;
mod start_marker;
mod state;
mod swap;
mod tail;
mod truncate;
mod truncate_files;
mod walk;

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use self::segment_lock::{SegmentLock, WriteGuard};
pub use self::segment_repair::{RepairError, RepairSource};
pub(super) use self::snapshot::LogIdentity;
#[cfg(test)]
pub(super) use self::snapshot::Snapshot;
use self::state::{ActiveSegment, ClosedSegment, DirState, LogState, SegmentSummary};
use self::tail::PendingBatch;
use super::aborted_index::AbortedTxn;
use super::cache::RecentExtents;
use super::checkpoint::RecoveryPoint;
use super::journal::StagedBatch;
use super::leases::LogSerial;
use super::{LogDir, Resources, layout};
use crate::config::TopicConfig;
use crate::host::{Host, Instant, Mutex, MutexGuard, Signal, Slice};
use crate::model::{LeaderEpoch, Offset, PartitionId, TopicName};
use crate::protocol::record::CheckedBatch;

/// State that a log's owner derives from its batches. The log notifies it of events, and snapshots it so that recovery
/// need not read every batch. Only `on_written` may call back into the log, and only `commit`,
/// `set_fully_replicated_offset` and read-only methods.
pub trait LogListener {
    /// The state after every batch appended so far.
    fn snapshot(&self) -> Vec<u8>;
    /// Returns false, and changes nothing, if the bytes are not a valid snapshot.
    fn restore(&self, snapshot: &[u8]) -> bool;
    /// Applies a batch that recovery found after the snapshot. `committed` is the known high watermark. Returns the
    /// transaction that the batch aborts, if any.
    fn replay(&self, batch: &[u8], committed: Offset) -> Option<AbortedTxn>;
    /// The first offset of the oldest transaction without a committed marker. Compaction stays below it.
    fn first_unstable(&self) -> Option<Offset>;
    /// Undoes the batches from `end` on. If this returns false, the log rebuilds the state with `restore` or `clear`,
    /// followed by `replay`.
    fn truncate(&self, end: Offset) -> bool;
    /// Resets to the state of an empty log.
    fn clear(&self);
    /// Everything below `end` is written, and fsynced if the topic requires it. `bytes` is the amount added since the
    /// last call.
    fn on_written(&self, end: Offset, bytes: usize);
    /// A write failed, and the unwritten batches were discarded. Appends are rejected until `on_repaired`.
    fn on_rolled_back(&self);
    fn on_repaired(&self);
    /// New corruption has been found.
    fn on_corruption(&self);
}

/// The identity, configuration and listener of a log.
#[derive(Clone)]
pub struct LogSpec {
    pub id: PartitionId,
    pub topic: TopicName,
    pub config: Rc<TopicConfig>,
    /// No batch in the log has a later epoch.
    pub leader_epoch: LeaderEpoch,
    pub listener: Rc<dyn LogListener>,
}

pub struct Log {
    id: PartitionId,
    serial: LogSerial,
    dir: PathBuf,
    config: RefCell<Rc<TopicConfig>>,
    log_dir: Rc<LogDir>,
    listener: Rc<dyn LogListener>,
    /// Held while modifying the segment files. Consecutive writes share a block, so they must not run concurrently.
    writer: Mutex,
    /// Held while closed segments are deleted or replaced. The lock order is `maintenance`, `snapshotting`,
    /// `segment_lock`, `writer`.
    maintenance: Mutex,
    snapshotting: Mutex,
    segment_lock: SegmentLock,
    state: RefCell<LogState>,
    recent: Rc<RecentExtents>,
    /// Notified when the journal has written a truncation entry, or has failed to.
    truncation_written: Signal,
    pub(super) listed: ListMembership,
}

/// Which of the log dir's lists contain this log, so that it is added to each only once.
#[derive(Default)]
pub(super) struct ListMembership {
    pub journal_cycle: Cell<Option<u64>>,
    pub unsynced: Cell<bool>,
    /// Since when the log has had stored bytes that its snapshot does not cover.
    pub unsnapshotted: Cell<Option<Instant>>,
}

impl Log {
    /// An empty log. Its directory is created when its first batch is stored.
    pub fn empty(log_dir: &Rc<LogDir>, spec: LogSpec) -> Rc<Self> {
        let leases = &log_dir.resources().limits.leases;
        let state = LogState::empty(leases.lease_vacant(spec.id));
        Rc::new(Self {
            id: spec.id,
            serial: leases.next_serial(),
            dir: log_dir.path().join(layout::partition_dir_name(&spec.topic, spec.id.index)),
            config: RefCell::new(spec.config),
            log_dir: log_dir.clone(),
            listener: spec.listener,
            writer: Mutex::default(),
            maintenance: Mutex::default(),
            snapshotting: Mutex::default(),
            segment_lock: SegmentLock::default(),
            state: RefCell::new(state),
            recent: Rc::default(),
            truncation_written: Signal::default(),
            listed: ListMembership::default(),
        })
    }

    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn is_in(&self, log_dir: &Rc<LogDir>) -> bool {
        Rc::ptr_eq(&self.log_dir, log_dir)
    }

    pub fn config(&self) -> Rc<TopicConfig> {
        self.config.borrow().clone()
    }

    /// Takes effect with the next append, write or cleanup.
    pub fn configure(&self, config: &Rc<TopicConfig>) {
        self.config.replace(config.clone());
    }

    /// The total size of the written batches.
    pub fn size(&self) -> u64 {
        let state = self.state.borrow();
        let journalled = state.tail.batches().take_while(|batch| batch.next() <= state.tail.written());
        state.stored_bytes() + journalled.map(|batch| batch.len() as u64).sum::<u64>()
    }

    pub fn log_start_offset(&self) -> Offset {
        self.state.borrow().log_start_offset()
    }

    /// The offset that the next record gets.
    pub fn log_end_offset(&self) -> Offset {
        self.state.borrow().tail.end()
    }

    pub fn written(&self) -> Offset {
        self.state.borrow().tail.written()
    }

    /// False from a failed write until the log has been repaired.
    pub fn is_writable(&self) -> bool {
        self.state.borrow().failed.is_none()
    }

    /// Starts writing the batch, and returns its base offset, the previous log end offset. The result is reported to
    /// the listener. With `must_fsync` the batch counts as written only once it is fsynced, regardless of the topic
    /// config.
    pub fn append(self: &Rc<Self>, batch: CheckedBatch, epoch: LeaderEpoch, must_sync: bool) -> Offset {
        let mut state = self.state.borrow_mut();
        assert!(state.failed.is_none());
        let base = state.tail.end();
        state.epochs.assign(epoch, base);
        state.records_since_sync += batch.offset_count().unsigned_abs();
        let sync = must_sync || state.records_since_sync >= self.config.borrow().flush_messages;
        if sync {
            state.records_since_sync = 0;
        }
        // An fsync of the journal would not cover earlier batches that are only in the segment. A log without a lease
        // also bypasses the journal, because it acquires the lease when it creates its first segment.
        let direct = batch.len() >= self.resources().limits.direct_bytes
            || (sync && state.lazy_direct_end > state.synced.offset)
            || state.lease.is_none();
        if !direct {
            let generation = state.generation;
            let log = Rc::downgrade(self);
            self.log_dir.journal().env(StagedBatch {
                log,
                id: self.id,
                generation,
                batch: batch.clone(),
                base,
                epoch,
                sync,
            });
        }
        state.tail.push(PendingBatch { batch, base, epoch, sync, journalled: None });
        if direct {
            let end = state.tail.end();
            self.store_directly(&mut state, end, sync);
        }
        base
    }

    fn store_directly(self: &Rc<Self>, state: &mut LogState, end: Offset, sync: bool) {
        state.direct_end = state.direct_end.max(end);
        if !sync {
            state.lazy_direct_end = state.lazy_direct_end.max(end);
        }
        if !std::mem::replace(&mut state.storing, true) {
            self.host().spawn(self.clone().store_direct_batches());
        }
    }

    /// The journal has written the batch.
    pub(super) fn on_journalled(&self, staged: &StagedBatch, bytes: Slice) {
        if staged.is_truncation() {
            return self.truncation_written.notify();
        }
        let mut state = self.state.borrow_mut();
        if staged.generation != state.generation {
            return; // Rolled back since: those offsets may hold other records now.
        }
        let grown = state.tail.on_journalled(staged.base, bytes);
        let written = state.tail.written();
        drop(state);
        if grown > 0 {
            self.listener.on_written(written, grown);
        }
    }

    /// The journal cannot take the batch, so it goes to the segment regardless of its size.
    pub(super) fn on_diverted(self: &Rc<Self>, staged: &StagedBatch) {
        if staged.is_truncation() {
            return self.on_journal_failed(staged, &std::io::Error::other("the journal has no room"));
        }
        let mut state = self.state.borrow_mut();
        if staged.generation == state.generation {
            // The batch may already be in the segment, in which case any fsync that it requested has been done.
            self.store_directly(&mut state, staged.base + staged.batch.offset_count(), staged.sync);
        }
    }

    /// How soon after a write its fsync must start (`flush.ms`).
    pub(super) fn sync_delay(&self) -> Duration {
        Duration::from_millis(self.config.borrow().flush_ms)
    }

    pub(super) fn serial(&self) -> LogSerial {
        self.serial
    }

    pub(super) fn recovery_point(&self) -> RecoveryPoint {
        self.state.borrow().recovery_point(self.id)
    }

    /// Excludes everything that reads or modifies the log's files.
    async fn lock_all(&self) -> (MutexGuard<'_>, MutexGuard<'_>, WriteGuard<'_>, MutexGuard<'_>) {
        (
            self.maintenance.lock().await,
            self.snapshotting.lock().await,
            self.segment_lock.write().await,
            self.writer.lock().await,
        )
    }

    pub(super) fn unsnapshotted_bytes(&self) -> u64 {
        self.state.borrow().unsnapshotted_bytes
    }

    fn resources(&self) -> &Resources {
        self.log_dir.resources()
    }

    fn host(&self) -> &Host {
        &self.resources().host
    }
}
