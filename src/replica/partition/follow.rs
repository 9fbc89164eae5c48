//! The follower side of a partition: appends the leader's batches, and truncates records that the leader does not have.

use std::io;
use std::rc::Rc;

use super::replica_state::Role;
use super::{DelayedProduce, Partition, ReplicationHandle};
use crate::model::{LeaderEpoch, Offset, Timestamp};
use crate::protocol::record::CheckedBatch;

/// Whether this replica follows the leader that is connecting to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaderCheck {
    Current,
    /// The leader has metadata that has not arrived here yet.
    Unknown,
    Fenced,
}

impl Partition {
    /// If the result is `Current`, `handle` replaces any previous one.
    pub fn attach_leader(
        &self,
        handle: &Rc<ReplicationHandle>,
        epoch: LeaderEpoch,
        leader_partition_epoch: i32,
    ) -> LeaderCheck {
        match *self.replica.role.borrow() {
            _ if self.leader_epoch() < epoch => return LeaderCheck::Unknown,
            Role::Follower { leader, partition_epoch, .. } if leader == handle.peer && self.leader_epoch() == epoch => {
                // An intermediate partition epoch may remove this replica, which would invalidate the position that it
                // reports.
                if partition_epoch < leader_partition_epoch {
                    return LeaderCheck::Unknown;
                }
            }
            _ => return LeaderCheck::Fenced,
        }
        self.replica.fence_handles(|_| true);
        self.replica.handles.borrow_mut().push(handle.clone());
        LeaderCheck::Current
    }

    pub fn detach(&self, handle: &ReplicationHandle) {
        self.replica.fence_handles(|other| std::ptr::eq(other, handle));
        if !self.serves_readers() {
            self.replica.wake_fetches();
        }
    }

    /// Whether no write or truncation is in progress. The leader's handle is woken when one finishes.
    pub fn is_quiescent(&self) -> bool {
        !self.replica.is_truncating.get() && self.log.written() == self.log.log_end_offset()
    }

    pub fn on_reader(&self) {
        if !self.has_readers.replace(true) {
            self.replica.wake_peers();
        }
    }

    pub fn has_readers(&self) -> bool {
        self.has_readers.get()
    }

    pub fn written_bytes(&self) -> u64 {
        self.replica.written_bytes.get()
    }

    /// Appends the next batch of the leader's log. `delayed` keeps the batch's memory charged until it is written.
    pub fn append_as_follower(
        &self,
        batch: CheckedBatch,
        epoch: LeaderEpoch,
        time: Timestamp,
        delayed: &Rc<DelayedProduce>,
    ) {
        let (replica, base) = (&self.replica, self.log.log_end_offset());
        assert!(!replica.has_leader_role() && !replica.is_truncating.get());
        if let Some(marker) = batch.marker() {
            self.note_marker(marker, time);
        } else if let Some(producer) = batch.producer() {
            replica.producers.borrow_mut().on_appended(producer, base, time);
        }
        let end = base + batch.offset_count();
        self.count_append(batch.len());
        self.log.append(batch, epoch, base < replica.sync_below.get() || replica.fsync_promise.get().needs_fsync());
        replica.produce_waiters.borrow_mut().add(end, (self.high_watermark(), replica.written.get()), delayed, 0);
    }

    /// The leader requires an fsync of the batches below `offset`. It announces this before it sends them.
    pub fn set_sync_below(&self, offset: Offset) {
        self.replica.sync_below.set(offset);
    }

    /// May only be called once the log has been matched with the leader's.
    pub fn on_leader_offsets(&self, fully_replicated: Offset, committed: Offset) {
        if let Role::Follower { high_watermark, .. } = &mut *self.replica.role.borrow_mut() {
            *high_watermark = committed;
        }
        self.log.set_fully_replicated_offset(fully_replicated);
        self.replica.advance_high_watermark();
    }

    /// Advances the log start offset to the leader's, once it is committed here. Wakes the leader's handle when done.
    pub fn follow_log_start(self: &Rc<Self>, start: Offset) {
        if self.log_start_offset() < start && start <= self.high_watermark() && self.replica.start_writes.get() == 0 {
            self.replica.start_writes.set(1);
            let partition = self.clone();
            self.replica.shared.spawn_log_task(async move {
                let is_allowed = start <= partition.high_watermark() && !partition.replica.is_truncating.get();
                let has_failed = is_allowed && partition.log.delete_before(start).await.is_err();
                partition.replica.start_writes.update(|count| count - 1);
                if has_failed {
                    partition.replica.fence_handles(|_| !partition.is_elected())
                } else {
                    partition.replica.on_log_start_changed()
                }
            });
        }
    }

    /// The log start offset, or `None` while it is being advanced, because a crash could still revert it.
    pub fn durable_log_start(&self) -> Option<Offset> {
        (self.replica.start_writes.get() == 0).then(|| self.log_start_offset())
    }

    /// An in-sync replica can be elected at any time, so it never truncates records that it knows are committed.
    fn may_truncate_to(&self, end: Offset) -> bool {
        end >= self.high_watermark() || !matches!(*self.replica.role.borrow(), Role::Follower { is_in_sync: true, .. })
    }

    /// Starts truncating the records from `log_end_offset` on, and those of epochs after `epoch`. Returns false if it
    /// refuses.
    pub fn start_truncation(self: &Rc<Self>, epoch: LeaderEpoch, end: Offset) -> bool {
        let end = self.log.end_of_epoch(epoch).map_or(self.log.log_end_offset(), |(_, its_end)| its_end).min(end);
        if !self.may_truncate_to(end) {
            return false;
        }
        if end < self.high_watermark() && self.log.first_corrupt_offset().is_none() {
            let (name, committed) = (self.log.dir().display(), self.high_watermark());
            tracing::warn!("{name} drops committed records from {end} to {committed}, which its leader lacks");
        }
        self.start_log_change(async move |partition| partition.log.truncate(end).await);
        true
    }

    /// Starts truncating the whole log, to continue at `log_start_offset`. Returns false if it refuses.
    pub fn start_full_truncation(self: &Rc<Self>, start: Offset, tombstones_gone_below: Offset) -> bool {
        let is_allowed = self.may_truncate_to(start);
        if is_allowed {
            self.start_log_change(async move |partition| {
                partition.log.truncate_fully(start, tombstones_gone_below).await
            });
        }
        is_allowed
    }

    pub(super) fn start_log_change(self: &Rc<Self>, work: impl AsyncFnOnce(&Self) -> io::Result<()> + 'static) {
        assert!(!self.replica.is_truncating.replace(true));
        self.replica.wake_fetches();
        let partition = self.clone();
        self.replica.shared.spawn_log_task(async move {
            let log = &partition.log;
            partition.replica.changed.until(|| log.written() == log.log_end_offset()).await;
            if let Err(error) = work(&partition).await {
                tracing::warn!("{} cannot be brought in line with the other replicas: {error}", log.dir().display());
                // The leader backs off before it asks again.
                partition.replica.fence_handles(|_| !partition.is_elected());
            }
            partition.on_log_changed();
        });
    }

    fn on_log_changed(&self) {
        let replica = &self.replica;
        replica.is_truncating.set(false);
        self.load_offsets();
        match &mut *replica.role.borrow_mut() {
            Role::Leader(followers) => followers.set_epoch_start(self.log.log_end_offset()),
            Role::Follower { high_watermark, .. } => *high_watermark = Offset(0),
            Role::Idle => {}
        }
        replica.advance_high_watermark();
        replica.wake_peers();
    }
}
