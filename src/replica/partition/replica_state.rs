//! The mutable state of a replica. Reacts to log events: advances the high watermark, and completes waiting produces
//! and fetches.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};

use smallvec::SmallVec;

use super::delayed_fetch::FetchWatcher;
use super::delayed_produce::{AckError, ProduceWaiters};
use super::fsync_barrier::FsyncBarrier;
use super::fsync_promise::FsyncPromise;
use super::{Isolation, PartitionShared, ReplicationHandle};
use crate::host::Event;
use crate::model::{BrokerId, LeaderEpoch, Offset, PartitionId};
use crate::protocol::record::{BatchHeader, Marker};
use crate::replica::isr::Followers;
use crate::replica::producer_state::ProducerTable;
use crate::storage::{AbortedTxn, Log, LogListener};

#[expect(clippy::large_enum_variant, reason = "every append reads the followers, and a box would cost a cache miss")]
pub(super) enum Role {
    /// There is no leader, or the replica is being removed.
    Idle,
    Leader(Followers),
    Follower {
        leader: BrokerId,
        partition_epoch: i32,
        is_in_sync: bool,
        /// The leader's high watermark, which may be ahead of this log.
        high_watermark: Offset,
    },
}

pub struct ReplicaState {
    id: PartitionId,
    weak_self: Weak<Self>,
    pub(super) shared: Rc<PartitionShared>,
    /// Unset during log recovery.
    pub(super) log: OnceCell<Weak<Log>>,
    pub(super) role: RefCell<Role>,
    pub(super) leader_epoch: Cell<LeaderEpoch>,
    /// The last leader epoch in which assigned offsets were rolled back. An (epoch, offset) pair must never be assigned
    /// twice.
    failed_epoch: Cell<Option<LeaderEpoch>>,
    /// The log is being truncated, so it serves no reads and accepts no appends, in any role.
    pub(super) is_truncating: Cell<bool>,
    /// The advances of the log start offset that are not durable yet.
    pub(super) start_writes: Cell<usize>,
    pub(super) producers: RefCell<ProducerTable>,
    pub(super) written: Cell<Offset>,
    /// Increases monotonically while the partition is open.
    pub(super) written_bytes: Cell<u64>,
    /// The bytes between the high watermark and `written`.
    pub(super) uncommitted_bytes: Cell<u64>,
    /// The bytes between the last stable offset and the high watermark.
    pub(super) unstable_bytes: Cell<u64>,
    /// The end of the last batch that every replica must fsync.
    pub(super) sync_below: Cell<Offset>,
    pub(super) fsync_barrier: FsyncBarrier,
    pub(super) fsync_promise: Cell<FsyncPromise>,
    /// No replica has an intact copy of the corrupt data, so this one is as eligible for the ISR as any other.
    pub(super) is_beyond_repair: Cell<bool>,
    pub(super) produce_waiters: RefCell<ProduceWaiters>,
    pub(super) fetch_watchers: RefCell<Vec<FetchWatcher>>,
    pub(super) handles: RefCell<SmallVec<[Rc<ReplicationHandle>; 2]>>,
    /// For the rare waiters on other conditions. Notified on every commit, role change and follower report.
    pub(super) changed: Event,
}

impl ReplicaState {
    pub fn new(shared: &Rc<PartitionShared>, id: PartitionId, leader_epoch: LeaderEpoch) -> Rc<Self> {
        Rc::new_cyclic(|weak_self| Self {
            id,
            weak_self: weak_self.clone(),
            shared: shared.clone(),
            log: OnceCell::new(),
            role: RefCell::new(Role::Idle),
            leader_epoch: Cell::new(leader_epoch),
            failed_epoch: Cell::new(None),
            is_truncating: Cell::new(false),
            start_writes: Cell::new(0),
            producers: RefCell::new(ProducerTable::new(&shared.producer_entries)),
            written: Cell::default(),
            written_bytes: Cell::new(0),
            uncommitted_bytes: Cell::new(0),
            unstable_bytes: Cell::new(0),
            sync_below: Cell::default(),
            fsync_barrier: FsyncBarrier::default(),
            fsync_promise: Cell::default(),
            is_beyond_repair: Cell::new(false),
            produce_waiters: RefCell::default(),
            fetch_watchers: RefCell::default(),
            handles: RefCell::default(),
            changed: Event::default(),
        })
    }

    pub(super) fn has_fresh_epoch(&self) -> bool {
        self.failed_epoch.get() < Some(self.leader_epoch.get())
    }

    pub(super) fn has_leader_role(&self) -> bool {
        matches!(*self.role.borrow(), Role::Leader(_))
    }

    /// Wakes the connections to the other replicas.
    pub(super) fn wake_peers(&self) {
        self.handles.borrow().iter().for_each(|handle| handle.wake());
    }

    pub(super) fn fence_handles(&self, predicate: impl Fn(&ReplicationHandle) -> bool) {
        let mut handles = self.handles.borrow_mut();
        handles.iter().filter(|handle| predicate(handle)).for_each(|handle| handle.fence());
        handles.retain(|handle| handle.is_valid());
    }

    /// Makes every waiting fetch re-read the partition.
    pub(super) fn wake_fetches(&self) {
        self.fetch_watchers.borrow().iter().for_each(|watcher| watcher.on_change(usize::MAX));
    }

    /// Followers learn the new log start offset immediately, and consumers with their next response.
    pub(super) fn on_log_start_changed(&self) {
        self.wake_peers();
        self.fetch_watchers.borrow().iter().for_each(|watcher| watcher.on_change(0));
    }

    /// Advances the high watermark as far as possible, and notifies waiters. Fetches come first, because they determine
    /// end-to-end latency, and followers last.
    pub(super) fn advance_high_watermark(&self) {
        let Some(log) = self.log.get().and_then(Weak::upgrade) else { return };
        let (before, written) = (log.high_watermark(), self.written.get());
        let (committed, is_leader) = match &*self.role.borrow() {
            _ if self.is_truncating.get() => (before, false),
            Role::Leader(followers) => {
                (followers.max_high_watermark(self.durable(&log, before, written)).max(before), true)
            }
            Role::Follower { high_watermark, .. } => (written.min(*high_watermark).max(before), false),
            Role::Idle => (before, false),
        };
        if committed > before {
            self.commit(&log, before, committed);
        }
        self.produce_waiters.borrow_mut().advance(committed, written);
        // Followers without consumers learn the high watermark with the next batch or ISR check, which saves a message
        // per commit.
        if committed > before && is_leader {
            self.handles.borrow().iter().filter(|handle| handle.has_readers.get()).for_each(|handle| handle.wake());
        }
        self.changed.notify();
    }

    /// The part of `written` that the leader's own disk allows to be committed. Starts an fsync if the barrier is
    /// waiting for one.
    #[inline]
    fn durable(&self, log: &Rc<Log>, committed: Offset, written: Offset) -> Offset {
        if !self.fsync_barrier.holds_back(committed) {
            return written;
        }
        let durable = self.fsync_barrier.durable(log.synced(), written);
        if durable < written {
            self.begin_fsync(log);
        }
        durable
    }

    /// Does nothing while another fsync is in progress.
    pub(super) fn begin_fsync(&self, log: &Rc<Log>) {
        let Some((replica, fsync)) = self.weak_self.upgrade().zip(self.fsync_barrier.begin_fsync(self.written.get()))
        else {
            return;
        };
        let log = log.clone();
        self.shared.spawn_log_task(async move {
            // A log that cannot be fsynced is marked as failed, and its repair fsyncs it.
            let is_synced = log.sync_written().await.is_ok();
            replica.fsync_barrier.end_fsync(fsync, is_synced);
            if is_synced {
                replica.advance_high_watermark();
            }
        });
    }

    /// Appends are refused until the controller has given the partition a new leader epoch.
    pub(super) fn renew_epoch(&self) {
        self.failed_epoch.set(Some(self.leader_epoch.get()));
        self.shared.request_epoch_bump(self.id, self.leader_epoch.get());
    }

    /// The last stable offset, which may be below the log start offset.
    #[inline]
    pub(super) fn stable_offset(&self, high_watermark: Offset) -> Offset {
        self.producers.borrow().first_unstable().map_or(high_watermark, |first| first.min(high_watermark))
    }

    fn commit(&self, log: &Log, before: Offset, committed: Offset) {
        let stable_before = self.stable_offset(before);
        log.commit(committed);
        self.producers.borrow_mut().on_committed(committed);
        let bytes = take_share(&self.uncommitted_bytes, before..self.written.get(), committed);
        self.unstable_bytes.update(|sum| sum + bytes as u64);
        let stable_bytes = take_share(&self.unstable_bytes, stable_before..committed, self.stable_offset(committed));
        for watcher in &*self.fetch_watchers.borrow() {
            watcher.on_change(if watcher.isolation() == Isolation::Committed { stable_bytes } else { bytes });
        }
    }
}

/// Subtracts and returns the part of `bytes` that belongs to the `offsets` below `end`, at least 1 if there are any.
/// The result only decides when a fetch reaches its `min_bytes`, so a proportional estimate is enough.
#[inline]
fn take_share(bytes: &Cell<u64>, offsets: Range<Offset>, end: Offset) -> usize {
    if end <= offsets.start {
        return 0;
    }
    let (all, count) = (bytes.get(), (offsets.end - offsets.start) as u64);
    let share = if end == offsets.end { all } else { all / count * (end - offsets.start) as u64 };
    bytes.set(all - share);
    share.max(1) as usize
}

impl LogListener for ReplicaState {
    fn snapshot(&self) -> Vec<u8> {
        self.producers.borrow().snapshot()
    }

    fn restore(&self, snapshot: &[u8]) -> bool {
        self.producers.borrow_mut().restore(snapshot)
    }

    fn replay(&self, batch: &[u8], committed: Offset) -> Option<AbortedTxn> {
        let header = BatchHeader::view(batch)?;
        let (producer, base, mut producers) = (header.producer()?, header.base_offset(), self.producers.borrow_mut());
        let time = header.append_time().unwrap_or_else(|| self.shared.host().wall_time());
        let Some(marker) = Marker::read(batch) else {
            producers.replay(producer, base, time);
            return None;
        };
        let first = producers.replay_marker(marker, base, time);
        producers.on_committed(committed);
        AbortedTxn::from_marker(marker, first, base)
    }

    fn first_unstable(&self) -> Option<Offset> {
        self.producers.borrow().first_unstable()
    }

    fn truncate(&self, end: Offset) -> bool {
        self.producers.borrow_mut().truncate(end)
    }

    fn clear(&self) {
        self.producers.borrow_mut().clear();
    }

    fn on_written(&self, end: Offset, bytes: usize) {
        self.producers.borrow_mut().on_written(end);
        self.written.set(end);
        self.written_bytes.update(|sum| sum + bytes as u64);
        self.uncommitted_bytes.update(|sum| sum + bytes as u64);
        if !self.has_leader_role() {
            self.wake_peers();
        }
        self.advance_high_watermark();
    }

    fn on_rolled_back(&self) {
        self.producers.borrow_mut().roll_back();
        self.produce_waiters.borrow_mut().fail_unwritten(AckError::Unwritable);
        if self.has_leader_role() {
            self.failed_epoch.set(Some(self.leader_epoch.get()));
        } else {
            self.fence_handles(|_| true);
        }
        self.changed.notify();
    }

    fn on_repaired(&self) {
        if !self.has_fresh_epoch() {
            self.shared.request_epoch_bump(self.id, self.leader_epoch.get());
        }
    }

    fn on_corruption(&self) {
        self.is_beyond_repair.set(false);
        self.shared.on_corruption(self.id);
        if !self.has_leader_role() {
            self.fence_handles(|_| true);
        }
    }
}
