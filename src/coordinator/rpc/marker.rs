//! A transaction marker on its way from the coordinator to a partition.

use crate::model::{LeaderEpoch, PartitionId};
use crate::protocol::record::Marker;
use crate::protocol::wire::coordinator_rpc::WriteMarkers;

/// A marker, and how to write it.
#[derive(Clone, Copy)]
pub struct MarkerWrite {
    pub marker: Marker,
    /// Under transaction version 2, the marker's epoch is one above that of the transaction's records.
    pub is_v2: bool,
    /// Whether the marker must be fsynced before it is acknowledged.
    pub must_fsync: bool,
}

impl MarkerWrite {
    pub(super) fn request(self, partitions: Vec<(PartitionId, LeaderEpoch)>) -> WriteMarkers {
        let Self { marker: Marker { producer, epoch, is_commit, coordinator_epoch }, is_v2, must_fsync } = self;
        WriteMarkers { producer, epoch, is_commit, coordinator_epoch, is_v2, must_fsync, partitions }
    }
}

impl From<&WriteMarkers> for MarkerWrite {
    fn from(request: &WriteMarkers) -> Self {
        let &WriteMarkers { producer, epoch, is_commit, coordinator_epoch, is_v2, must_fsync, .. } = request;
        Self { marker: Marker { producer, epoch, is_commit, coordinator_epoch }, is_v2, must_fsync }
    }
}
