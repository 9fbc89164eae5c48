//! One replica of a partition: its log, producer state and role, and the requests that wait for the log's high
//! watermark. Kafka's counterpart is `Partition`.

mod delayed_fetch;
mod delayed_produce;
mod follow;
mod fsync_barrier;
mod fsync_promise;
mod handover;
mod lead;
mod repair;
mod replica_state;
mod replication_handle;
mod shared;
#[cfg(test)]
mod tests;
mod traffic;
mod transactions;

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

pub use self::delayed_fetch::DelayedFetch;
pub use self::delayed_produce::{AckError, AckLevel, DelayedProduce};
pub use self::follow::LeaderCheck;
pub use self::handover::AwaitedCommit;
pub use self::lead::{AppendError, DeleteRecordsError};
pub use self::replica_state::ReplicaState;
use self::replica_state::Role;
pub use self::replication_handle::{ReadyQueue, ReplicationHandle};
pub use self::shared::PartitionShared;
use self::traffic::ReplicaTraffic;
pub use self::transactions::{Isolation, VerificationGuard};
use crate::cluster::metadata::PartitionState;
use crate::config::TopicConfig;
use crate::host::{Instant, LocalFuture, Priority, Slice};
use crate::metrics;
use crate::model::{BrokerId, LeaderEpoch, Offset, Timestamp};
use crate::protocol::framing::RecordSource;
use crate::replica::isr::Followers;
use crate::storage::{Log, ReadCursor, ReadError};

/// How the leader epoch in a request compares with the current one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EpochMismatch {
    Older,
    Newer,
}

/// The result of an offset lookup: a record, or a position between records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampAndOffset {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

pub struct Partition {
    log: Rc<Log>,
    replica: Rc<ReplicaState>,
    /// A consumer has fetched from this replica while it was a follower.
    has_readers: Cell<bool>,
    /// The high watermark and the fully replicated offset at the last ISR check.
    last_checked_offsets: Cell<(Offset, Option<Offset>)>,
    traffic: Cell<ReplicaTraffic>,
}

impl Partition {
    /// `replica` must be the listener that the log was opened with. The partition has no role yet.
    pub fn new(log: Rc<Log>, replica: Rc<ReplicaState>) -> Rc<Self> {
        replica.log.get_or_init(|| Rc::downgrade(&log));
        let partition = Self {
            log,
            replica,
            has_readers: Cell::new(false),
            last_checked_offsets: Cell::default(),
            traffic: Cell::default(),
        };
        partition.load_offsets();
        Rc::new(partition)
    }

    fn load_offsets(&self) {
        self.replica.written.set(self.log.written());
        self.replica.producers.borrow_mut().on_committed(self.log.high_watermark());
        self.replica.uncommitted_bytes.set(0);
        self.replica.unstable_bytes.set(0);
    }

    /// Takes the role that the metadata assigns to `broker`, the owner of this replica.
    pub fn apply_leadership(&self, now: Instant, broker: BrokerId, state: &PartitionState) {
        let replica = &self.replica;
        let before = replica.leader_epoch.replace(state.leader_epoch);
        assert!(before <= state.leader_epoch);
        if before < state.leader_epoch && state.leader == Some(broker) && self.is_elected() {
            self.resign_keeping_produces();
        } else if before < state.leader_epoch || state.leader.is_none() {
            self.resign();
        }
        let may_be_recorded = before == state.leader_epoch && state.replicas.len() > 1;
        replica.fsync_promise.update(|it| it.after_metadata(state.fsyncing.contains(&broker), may_be_recorded));
        let (mut role, min_isr) =
            (replica.role.borrow_mut(), self.config().min_isr(state.replication_factor()) as usize);
        match (state.leader, &mut *role) {
            (None, _) => {}
            (Some(leader), Role::Leader(followers)) if leader == broker => {
                // If we skipped partition epochs, one may have removed a replica and a later one re-added it with an
                // empty log.
                let trusted =
                    if state.partition_epoch > followers.partition_epoch() + 1 { &state.isr } else { &state.replicas };
                let before = followers.committed_isr_count();
                followers.on_partition_state(now, state, min_isr);
                metrics::with(|meters| {
                    meters.isr_shrinks.add(before.saturating_sub(followers.committed_isr_count()));
                    meters.isr_expansions.add(followers.committed_isr_count().saturating_sub(before));
                });
                replica.fence_handles(|handle| !trusted.contains(&handle.peer));
                state
                    .replicas
                    .iter()
                    .filter(|it| !trusted.contains(it))
                    .for_each(|&it| followers.on_disconnected(it, false));
            }
            (Some(leader), role) if leader == broker => {
                let mut followers = Followers::new(self.log.log_end_offset());
                followers.on_partition_state(now, state, min_isr);
                *role = Role::Leader(followers);
            }
            (Some(leader), role) => {
                let high_watermark =
                    if let Role::Follower { high_watermark, .. } = role { *high_watermark } else { Offset(0) };
                let is_in_sync = state.isr.contains(&broker);
                *role = Role::Follower { leader, partition_epoch: state.partition_epoch, is_in_sync, high_watermark };
                if !is_in_sync {
                    replica.wake_fetches();
                }
            }
        }
        let is_only_copy = matches!(*role, Role::Leader(_)) && state.isr.len() == 1;
        drop(role);
        let is_new =
            replica.fsync_barrier.set(is_only_copy && !self.config().has_flush_policy(), self.log.log_end_offset());
        // Records that are already committed have lost their second copy too.
        if is_new && self.log.synced() < self.log.written() {
            replica.begin_fsync(&self.log);
        }
        replica.advance_high_watermark();
    }

    /// Gives up the leader or follower role, and completes all requests that wait on the partition.
    pub fn resign(&self) {
        let replica = &self.replica;
        replica.role.replace(Role::Idle);
        replica.fsync_barrier.set(false, self.log.log_end_offset());
        replica.fence_handles(|_| true);
        replica.produce_waiters.borrow_mut().fail_all(AckError::NotLeader);
        replica.wake_fetches();
        replica.changed.notify();
    }

    /// Whether the metadata names this replica as the leader, though it may not be ready to lead.
    pub fn is_elected(&self) -> bool {
        self.replica.has_leader_role()
    }

    pub fn is_leaderless(&self) -> bool {
        matches!(*self.replica.role.borrow(), Role::Idle)
    }

    /// A follower that is out of sync or disconnected from its leader redirects its consumers to the leader.
    pub fn serves_readers(&self) -> bool {
        let is_current = match *self.replica.role.borrow() {
            Role::Leader(_) => true,
            Role::Follower { is_in_sync, .. } => is_in_sync && !self.replica.handles.borrow().is_empty(),
            Role::Idle => false,
        };
        is_current && !self.replica.is_truncating.get()
    }

    /// False for a new leader until its high watermark covers everything that an earlier leader may have committed
    /// (KIP-207).
    pub fn knows_high_watermark(&self) -> bool {
        self.followers()
            .is_some_and(|followers| self.high_watermark() >= followers.epoch_start().min(self.log.log_end_offset()))
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    pub fn config(&self) -> Rc<TopicConfig> {
        self.log.config()
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.replica.leader_epoch.get()
    }

    pub fn check_epoch(&self, requested: Option<LeaderEpoch>) -> Result<(), EpochMismatch> {
        match requested {
            Some(requested) if requested < self.leader_epoch() => Err(EpochMismatch::Older),
            Some(requested) if requested > self.leader_epoch() => Err(EpochMismatch::Newer),
            _ => Ok(()),
        }
    }

    pub fn log_start_offset(&self) -> Offset {
        self.log.log_start_offset()
    }

    /// Consumers see the records below this offset.
    pub fn high_watermark(&self) -> Offset {
        self.log.high_watermark()
    }

    pub fn expire_producers(&self, now: Timestamp, expiration: Duration) {
        self.replica.producers.borrow_mut().expire(now, expiration);
    }

    /// Whether `offset` is a valid fetch offset. A fetch between the high watermark and the log end offset waits.
    pub fn is_in_range(&self, offset: Offset) -> bool {
        (self.log_start_offset()..=self.log.log_end_offset()).contains(&offset)
    }

    /// Reads up to `limit` bytes of committed batches, starting with the one that contains `from`.
    pub async fn read(&self, from: Offset, limit: usize, at_least_one: bool) -> Result<ReadCursor, ReadError> {
        let mut reading = ReadCursor::new(from, self.high_watermark(), limit, at_least_one);
        self.log.read(&mut reading).await.map_err(|error| self.to_client_error(error))?;
        Ok(reading)
    }

    /// The last known epoch up to `epoch`, and its end offset. Returns `None` for a future epoch.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let end = self.log.log_end_offset();
        match epoch.cmp(&self.leader_epoch()) {
            std::cmp::Ordering::Greater => None,
            std::cmp::Ordering::Equal => Some((epoch, end)),
            std::cmp::Ordering::Less => {
                Some(self.log.end_of_epoch(epoch).unwrap_or_else(|| (self.log.epoch_at(end).unwrap_or(epoch), end)))
            }
        }
    }

    pub fn earliest(&self) -> TimestampAndOffset {
        self.with_epoch(self.log_start_offset(), Timestamp::NONE)
    }

    pub fn latest(&self, isolation: Isolation) -> TimestampAndOffset {
        TimestampAndOffset {
            offset: self.visible_end(isolation),
            timestamp: Timestamp::NONE,
            epoch: self.leader_epoch(),
        }
    }

    /// The first visible record with a timestamp of `target` or later.
    pub async fn find_time(
        &self,
        target: Timestamp,
        isolation: Isolation,
    ) -> Result<Option<TimestampAndOffset>, ReadError> {
        let found =
            self.log.find_time(target, self.visible_end(isolation)).await.map_err(|it| self.to_client_error(it))?;
        Ok(found.map(|(offset, timestamp)| self.with_epoch(offset, timestamp)))
    }

    /// The first record with the largest timestamp.
    pub async fn find_max_time(&self, isolation: Isolation) -> Result<Option<TimestampAndOffset>, ReadError> {
        let found = self.log.find_max_time(self.visible_end(isolation)).await.map_err(|it| self.to_client_error(it))?;
        Ok(found.map(|(offset, timestamp)| self.with_epoch(offset, timestamp)))
    }

    pub async fn enforce_retention(&self) -> Result<(), ReadError> {
        let (old_start, result) = (self.log_start_offset(), self.log.enforce_retention().await);
        if self.log_start_offset() > old_start {
            self.replica.on_log_start_changed();
        }
        result
    }

    /// The log's dirty ratio, if a compaction is due.
    pub async fn dirtiness(&self) -> Result<Option<f64>, ReadError> {
        self.fully_replicated_offset().into_iter().for_each(|offset| self.log.set_fully_replicated_offset(offset));
        self.log.dirtiness().await
    }

    pub async fn compact(&self, priority: Priority) -> Result<(), ReadError> {
        self.fully_replicated_offset().into_iter().for_each(|offset| self.log.set_fully_replicated_offset(offset));
        let pinned = self.replica.producers.borrow().last_batches().collect();
        self.log.compact(pinned, priority).await
    }

    /// Closes the log so that another shard can open it. The partition must have resigned.
    pub async fn release(&self) -> io::Result<()> {
        self.replica.changed.until(|| !self.replica.is_truncating.get()).await;
        self.log.release().await
    }

    /// Called when the topic is deleted, or the replica moves to another node.
    pub fn delete(&self) {
        self.resign();
        self.log.delete();
    }

    fn with_epoch(&self, offset: Offset, timestamp: Timestamp) -> TimestampAndOffset {
        TimestampAndOffset { offset, timestamp, epoch: self.log.epoch_at(offset).unwrap_or(self.leader_epoch()) }
    }
}

impl RecordSource for Partition {
    fn read_again(self: Rc<Self>, from: Offset, bytes: usize) -> LocalFuture<'static, Vec<Slice>> {
        Box::pin(async move { self.read(from, bytes, false).await.map(|read| read.parts).unwrap_or_default() })
    }
}
