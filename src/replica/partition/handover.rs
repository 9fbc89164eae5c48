//! Lets waiting produces outlive a new leader epoch on the same node, as when a replica moves to another core.
//!
//! Their batches are in the log. If they failed, a producer that is not idempotent would write them a second time.

use super::replica_state::Role;
use super::{AckError, Partition};
use crate::model::{LeaderEpoch, Offset};

/// The end of a log. No other log has the same leader epoch at that offset and different records.
#[derive(Clone, Copy)]
pub struct AwaitedCommit {
    end: Offset,
    last_epoch: LeaderEpoch,
}

impl Partition {
    /// Like [`Self::resign`], for a leader whose log goes on leading.
    pub fn resign_keeping_produces(&self) {
        let kept = self.replica.produce_waiters.borrow_mut().take_transferable();
        self.resign();
        self.replica.produce_waiters.replace(kept);
    }

    /// What the produces of a closed partition still wait for, if there are any.
    pub fn awaited_commit(&self) -> Option<AwaitedCommit> {
        let last_epoch = self.log.last_epoch().filter(|_| !self.replica.produce_waiters.borrow().is_empty())?;
        Some(AwaitedCommit { end: self.log.log_end_offset(), last_epoch })
    }

    /// On the reopened partition. Returns false if it ceases to lead first.
    pub async fn wait_for_commit(&self, AwaitedCommit { end, last_epoch }: AwaitedCommit) -> bool {
        let is_follower = || matches!(*self.replica.role.borrow(), Role::Follower { .. });
        self.replica.changed.until(|| self.high_watermark() >= end || is_follower() || self.log.is_closed()).await;
        self.high_watermark() >= end && self.log.epoch_at(Offset(end.0 - 1)) == Some(last_epoch)
    }

    /// Completes the produces of a closed partition.
    pub fn complete_produces(&self, is_committed: bool) {
        let (mut waiters, end) = (self.replica.produce_waiters.borrow_mut(), self.log.log_end_offset());
        if is_committed {
            waiters.advance(end, end);
        }
        waiters.fail_all(AckError::NotLeader);
    }
}
