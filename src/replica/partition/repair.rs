//! A replica whose log is corrupt: what it may do meanwhile, and its part in its own repair and in those of others.

use std::rc::Rc;

use super::Partition;
use super::progress::Role;
use crate::model::{BrokerId, LeaderEpoch, Offset};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::storage::{ReadError, RepairError, RepairSource};

impl Partition {
    /// Such a replica leaves the ISR, unless it is the last one in it.
    pub fn awaits_repair(&self) -> bool {
        self.log.damage().is_some() && !self.progress.is_beyond_repair.get()
    }

    /// Whether it awaits the repair of batches that its producer state and its leader epochs know nothing of.
    #[inline]
    pub fn lacks_state(&self) -> bool {
        self.log.has_skipped_batches() && !self.progress.is_beyond_repair.get()
    }

    /// Lets the replica rejoin the ISR with its corruption, so that the partition takes writes again. Returns whether
    /// that is new.
    pub fn accept_corruption(&self) -> bool {
        !self.progress.is_beyond_repair.replace(true)
    }

    /// Clients take corruption for final, so they are not told of it while another replica may have the records.
    pub(super) fn for_clients(&self, error: ReadError) -> ReadError {
        let is_sole = self.followers().is_some_and(|followers| followers.brokers().next().is_none());
        match error {
            ReadError::Damaged { .. } if self.awaits_repair() && !is_sole => ReadError::BeingRepaired(error.into()),
            _ => error,
        }
    }

    /// One attempt to replace all that is known to be corrupt.
    pub async fn repair(self: &Rc<Self>, source: &mut impl RepairSource) -> Result<(), RepairError> {
        let outcome = self.log.repair_corruption(source).await;
        self.until_reshaped().await;
        match outcome {
            Err(RepairError::Diverged(offset)) if self.leader_epoch() == source.leader_epoch() => {
                self.truncate_diverged(offset).await;
            }
            Ok(()) if self.log.has_skipped_batches() && self.log.is_writable() => self.replay().await,
            outcome => outcome?,
        }
        if self.log.damage().is_some() { Err(RepairError::Changed) } else { Ok(()) }
    }

    async fn until_reshaped(&self) {
        self.progress.changed.until(|| !self.progress.is_cutting.get()).await;
    }

    async fn truncate_diverged(self: &Rc<Self>, end: Offset) {
        if matches!(*self.progress.role.borrow(), Role::Follower { .. }) {
            self.progress.sever(|_| true);
            self.cut(LeaderEpoch(i32::MAX), end);
        }
        self.until_reshaped().await;
    }

    /// A leader then takes a new epoch, under which its followers and its coordinator start over.
    async fn replay(self: &Rc<Self>) {
        self.progress.sever(|_| true);
        self.reshape(async |partition| partition.log.replay_all().await);
        self.until_reshaped().await;
        if self.is_elected() {
            self.progress.renew_epoch();
        }
    }

    /// `None` if the replica cannot answer just now.
    pub async fn read_for_repair(&self, requester: BrokerId, request: &RepairRequest) -> Option<RepairResponse> {
        let mut response = self.log.read_for_repair(request).await?;
        if let Some(followers) = self.followers().filter(|_| self.leader_epoch() == request.leader_epoch) {
            response.is_leader = true;
            response.allows_truncation = followers.is_dispensable(requester) && !self.lacks_state();
        }
        Some(response)
    }
}
