//! Handles a replica with a corrupt log: what it may do until it is repaired, its own repair, and serving the repairs
//! of other replicas.

use std::rc::Rc;

use super::Partition;
use super::replica_state::Role;
use crate::model::{BrokerId, LeaderEpoch, Offset};
use crate::protocol::wire::repair::{RepairRequest, RepairResponse};
use crate::storage::{ReadError, RepairError, RepairSource};

impl Partition {
    /// A replica that awaits repair leaves the ISR, unless it is the last member.
    pub fn awaits_repair(&self) -> bool {
        self.log.first_corrupt_offset().is_some() && !self.replica.is_beyond_repair.get()
    }

    /// Whether the replica awaits the repair of batches that are missing from its producer state and leader epoch
    /// cache.
    #[inline]
    pub fn has_incomplete_state(&self) -> bool {
        self.log.has_skipped_batches() && !self.replica.is_beyond_repair.get()
    }

    /// Lets the replica rejoin the ISR despite its corruption, so that the partition accepts writes again. Returns
    /// false if that was already allowed.
    pub fn accept_corruption(&self) -> bool {
        !self.replica.is_beyond_repair.replace(true)
    }

    /// Clients treat corruption as fatal, so they get a retriable error while another replica may have the records.
    pub(super) fn to_client_error(&self, error: ReadError) -> ReadError {
        let is_sole = self.followers().is_some_and(|followers| followers.brokers().next().is_none());
        match error {
            ReadError::Corrupt { .. } if self.awaits_repair() && !is_sole => ReadError::BeingRepaired(error.into()),
            _ => error,
        }
    }

    /// Makes one attempt to replace all data that is known to be corrupt.
    pub async fn repair(self: &Rc<Self>, source: &mut impl RepairSource) -> Result<(), RepairError> {
        let result = self.log.repair_corruption(source).await;
        self.wait_for_log_change().await;
        match result {
            Err(RepairError::Diverged(offset)) if self.leader_epoch() == source.leader_epoch() => {
                self.truncate_diverged(offset).await;
            }
            Ok(()) if self.log.has_skipped_batches() && self.log.is_writable() => self.replay().await,
            result => result?,
        }
        if self.log.first_corrupt_offset().is_some() { Err(RepairError::Changed) } else { Ok(()) }
    }

    async fn wait_for_log_change(&self) {
        self.replica.changed.until(|| !self.replica.is_truncating.get()).await;
    }

    async fn truncate_diverged(self: &Rc<Self>, end: Offset) {
        if matches!(*self.replica.role.borrow(), Role::Follower { .. }) {
            self.replica.fence_handles(|_| true);
            self.start_truncation(LeaderEpoch(i32::MAX), end);
        }
        self.wait_for_log_change().await;
    }

    /// Rebuilds the derived state from the log. A leader then gets a new epoch, which makes its followers and its
    /// coordinator start over.
    async fn replay(self: &Rc<Self>) {
        self.replica.fence_handles(|_| true);
        self.start_log_change(async |partition| partition.log.replay_all().await);
        self.wait_for_log_change().await;
        if self.is_elected() {
            self.replica.renew_epoch();
        }
    }

    /// Returns `None` if the replica cannot respond right now.
    pub async fn read_for_repair(&self, requester: BrokerId, request: &RepairRequest) -> Option<RepairResponse> {
        let mut response = self.log.read_for_repair(request).await?;
        if let Some(followers) = self.followers().filter(|_| self.leader_epoch() == request.leader_epoch) {
            response.is_leader = true;
            response.allows_truncation = followers.may_truncate_committed(requester) && !self.has_incomplete_state();
        }
        Some(response)
    }
}
