//! The leader side of a partition: appends, follower tracking and DeleteRecords.

use std::cell::{Ref, RefMut};
use std::rc::Rc;
use std::time::Duration;

use super::replica_state::Role;
use super::{DelayedProduce, Partition, ReplicationHandle};
use crate::host::Instant;
use crate::model::{BrokerEpoch, BrokerId, Offset, Timestamp};
use crate::protocol::record::{BatchProducer, CheckedBatch};
use crate::replica::isr::{FollowerPosition, Followers, IsrProposal};
use crate::replica::producer_state::{self, AppendDecision, Verified};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    #[error(transparent)]
    Producer(#[from] producer_state::SequenceError),
    #[error("the partition's disk refuses writes")]
    Unwritable,
    #[error("fewer replicas than min.insync.replicas are in sync")]
    NotEnoughReplicas,
    #[error("this broker does not lead the partition")]
    NotLeader,
    #[error("the batch is stored already, and too many have followed it to tell where")]
    OldDuplicate,
    #[error("the batch is stored already, but may not be committed yet")]
    OldDuplicateUncommitted,
    #[error("the batch is out of order here, but this leader is out of touch and may have been replaced")]
    PossiblyStaleLeader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeleteRecordsError {
    #[error("the offset is negative, or beyond the high watermark")]
    OutOfRange,
    #[error("the topic's cleanup.policy is only compact")]
    Policy,
    #[error("the partition's disk refuses writes")]
    Unwritable,
    #[error("this broker has ceased to lead the partition")]
    NotLeader,
}

impl Partition {
    pub fn is_leader(&self) -> bool {
        self.followers().is_some()
    }

    /// `None` unless this replica leads.
    pub fn followers(&self) -> Option<Ref<'_, Followers>> {
        let followers = Ref::filter_map(self.replica.role.borrow(), |role| match role {
            Role::Leader(followers) => Some(followers),
            _ => None,
        });
        followers.ok().filter(|_| !self.replica.is_truncating.get())
    }

    fn followers_mut(&self) -> Option<RefMut<'_, Followers>> {
        let followers = RefMut::filter_map(self.replica.role.borrow_mut(), |role| match role {
            Role::Leader(followers) => Some(followers),
            _ => None,
        });
        followers.ok().filter(|_| !self.replica.is_truncating.get())
    }

    /// The error that prevents an append right now, if any. `needs_commit` is true for `acks=all`.
    pub fn check_append(&self, needs_commit: bool) -> Option<AppendError> {
        match self.followers() {
            None => Some(AppendError::NotLeader),
            Some(followers) if needs_commit && !followers.has_min_isr() => Some(AppendError::NotEnoughReplicas),
            // The leader could not detect a retry of a batch that recovery skipped, and another replica is about to
            // take over.
            Some(followers) if self.has_incomplete_state() && followers.committed_isr_count() > 0 => {
                Some(AppendError::Unwritable)
            }
            Some(_) if self.log.is_writable() && self.replica.has_fresh_epoch() => None,
            Some(_) => Some(AppendError::Unwritable),
        }
    }

    /// Returns the batch's base offset and append time. The result is reported to `delayed` under `slot`. A duplicate
    /// gets the result of the original, which may not be written or replicated yet. Use [`Self::append_verified`] to
    /// open a transaction.
    pub fn append(
        &self,
        batch: CheckedBatch,
        now: Timestamp,
        delayed: &Rc<DelayedProduce>,
        slot: usize,
    ) -> Result<(Offset, Timestamp), AppendError> {
        let decision = self.validate_append(&batch, None, now, self.check_append(delayed.needs_commit()))?;
        Ok(self.apply_decision(decision, batch, now, delayed, slot))
    }

    #[inline]
    pub(super) fn apply_decision(
        &self,
        decision: AppendDecision,
        batch: CheckedBatch,
        now: Timestamp,
        delayed: &Rc<DelayedProduce>,
        slot: usize,
    ) -> (Offset, Timestamp) {
        let (replica, records) = (&self.replica, batch.offset_count());
        let (base, time) = match decision {
            AppendDecision::Duplicate(base, time) => (base, time),
            AppendDecision::Append => {
                if delayed.needs_sync() {
                    replica.sync_below.set(self.log.log_end_offset() + records);
                }
                self.count_append(batch.len());
                replica.wake_peers();
                let must_sync = delayed.needs_sync()
                    || replica.fsync_promise.get().needs_fsync()
                    || (delayed.needs_commit() && replica.fsync_barrier.is_on());
                (self.log.append(batch, self.leader_epoch(), must_sync), now)
            }
        };
        let reached = (self.high_watermark(), replica.written.get());
        replica.produce_waiters.borrow_mut().add(base + records, reached, delayed, slot);
        (base, time)
    }

    #[inline]
    pub(super) fn validate_append(
        &self,
        batch: &CheckedBatch,
        verified: Option<Verified>,
        now: Timestamp,
        blocking_error: Option<AppendError>,
    ) -> Result<AppendDecision, AppendError> {
        let Some(producer) = batch.producer().filter(|_| blocking_error != Some(AppendError::NotLeader)) else {
            let missing_producer =
                batch.is_transactional().then_some(producer_state::SequenceError::NoTransaction.into());
            return blocking_error.or(missing_producer).map_or(Ok(AppendDecision::Append), Err);
        };
        let (mut producers, end) = (self.replica.producers.borrow_mut(), self.log.log_end_offset());
        match (producers.validate(producer, end, verified), blocking_error) {
            (Ok(AppendDecision::Append), None) => {
                producers.on_appended(producer, end, now);
                Ok(AppendDecision::Append)
            }
            (Ok(AppendDecision::Append) | Err(producer_state::SequenceError::TableFull), _) => {
                producers.on_rejected(producer);
                if blocking_error.is_none() {
                    self.replica.shared.on_producer_refused();
                }
                Err(blocking_error.unwrap_or(producer_state::SequenceError::TableFull.into()))
            }
            // Our own rejections leave sequence gaps, and a client would interpret OUT_OF_ORDER_SEQUENCE_NUMBER as data
            // loss.
            (Err(producer_state::SequenceError::OutOfOrder { .. }), Some(blocking_error)) => Err(blocking_error),
            (Err(error @ producer_state::SequenceError::OutOfOrder { .. }), None) => {
                let followers = self.followers().ok_or(AppendError::NotLeader)?;
                Err(match producers.stored_below(producer, followers.epoch_start()) {
                    Some(below) if below <= self.high_watermark() => AppendError::OldDuplicate,
                    Some(_) => AppendError::OldDuplicateUncommitted,
                    None if followers.are_electable_connected() => error.into(),
                    // A new leader may have the missing batches, and librdkafka treats an out-of-order error as fatal.
                    None => AppendError::PossiblyStaleLeader,
                })
            }
            (decision, _) => Ok(decision?),
        }
    }

    /// Records that a producer's batch was rejected before its sequence was validated, so that no later batch overtakes
    /// it.
    pub fn note_unvalidated(&self, batch: BatchProducer) {
        self.replica.producers.borrow_mut().on_unvalidated(batch);
    }

    /// Calls `connect` for each follower that has no replication handle yet.
    pub fn attach_followers(&self, mut connect: impl FnMut(BrokerId) -> Rc<ReplicationHandle>) {
        if let Role::Leader(followers) = &*self.replica.role.borrow() {
            let mut handles = self.replica.handles.borrow_mut();
            for broker in followers.brokers() {
                if handles.iter().all(|handle| handle.peer != broker) {
                    handles.push(connect(broker));
                }
            }
        }
    }

    pub fn on_follower_position(&self, now: Instant, handle: &ReplicationHandle, position: FollowerPosition) {
        if let Some(mut followers) = self.followers_mut().filter(|_| handle.is_valid()) {
            followers.on_position(now, handle.peer, position, self.log.log_end_offset());
        }
        self.replica.advance_high_watermark();
    }

    pub fn on_follower_disconnected(&self, handle: &ReplicationHandle, is_faulty: bool) {
        if let Some(mut followers) = self.followers_mut().filter(|_| handle.is_valid()) {
            followers.on_disconnected(handle.peer, is_faulty);
        }
        self.replica.advance_high_watermark();
    }

    pub fn oldest_producer_batch(&self) -> Offset {
        self.replica.producers.borrow().last_batches().min().unwrap_or(self.log.log_end_offset())
    }

    /// The offset that every replica is known to have reached. Only compaction needs it, so it stays 0 for other
    /// topics, which saves updates to their followers.
    pub fn fully_replicated_offset(&self) -> Option<Offset> {
        let limit = if self.config().cleanup.compact { self.high_watermark() } else { Offset(0) };
        self.followers().map(|followers| followers.fully_replicated_offset(limit))
    }

    /// Followers fsync the batches below this offset before they acknowledge them.
    pub fn sync_below(&self) -> Offset {
        self.replica.sync_below.get()
    }

    /// The leader's periodic check: expires delayed produces, and returns the ISR to propose to the controller if it
    /// should change.
    pub fn check_isr(
        &self,
        now: Instant,
        lag_max: Duration,
        is_live: impl Fn(BrokerId, BrokerEpoch) -> bool,
    ) -> Option<IsrProposal> {
        let mut followers = self.followers_mut()?;
        let proposal = followers
            .maybe_propose_isr(now, lag_max, (self.high_watermark(), self.log.log_end_offset()), is_live)
            .cloned();
        self.replica.produce_waiters.borrow_mut().expire(now, !followers.has_min_isr());
        drop(followers);
        self.replica.advance_high_watermark();
        let offsets = (self.high_watermark(), self.fully_replicated_offset());
        if self.last_checked_offsets.replace(offsets) != offsets {
            self.replica.wake_peers();
        }
        proposal
    }

    /// Waits until this replica is the leader and its whole log is committed.
    pub async fn wait_until_committed(&self) {
        self.replica.changed.until(|| self.is_leader() && self.high_watermark() == self.log.log_end_offset()).await;
    }

    /// Advances the log start offset to `offset`, or to the high watermark for `None`, and returns the new log start
    /// offset.
    pub async fn delete_before(&self, offset: Option<Offset>) -> Result<Offset, DeleteRecordsError> {
        let (cleanup, offset) = (self.config().cleanup, offset.unwrap_or(self.high_watermark()));
        if cleanup.compact && !cleanup.delete {
            return Err(DeleteRecordsError::Policy);
        }
        if !(Offset(0)..=self.high_watermark()).contains(&offset) {
            return Err(DeleteRecordsError::OutOfRange);
        }
        let (log, replica, start) = (self.log.clone(), self.replica.clone(), offset.max(self.log_start_offset()));
        replica.start_writes.update(|count| count + 1);
        let delete = async move {
            let result = log.delete_before(start).await;
            replica.start_writes.update(|count| count - 1);
            result.inspect(|()| replica.on_log_start_changed())
        };
        self.replica.shared.host().uncancellable(delete).await.map_err(|_| DeleteRecordsError::Unwritable)?;
        Ok(start)
    }

    /// Waits until no failover can bring the records below `log_start_offset` back.
    pub async fn wait_for_followers_to_delete(&self, start: Offset) -> Result<(), DeleteRecordsError> {
        self.replica.changed.until(|| self.followers().is_none_or(|it| it.have_deleted_before(start))).await;
        if self.is_leader() { Ok(()) } else { Err(DeleteRecordsError::NotLeader) }
    }
}
