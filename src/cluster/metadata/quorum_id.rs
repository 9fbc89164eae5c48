//! Tells apart the quorums that a cluster has had, so that members of an earlier one are fenced.

use crate::model::Uuid;
use crate::protocol::wire::message;

message! {
    #[derive(Copy, Eq)]
    pub struct QuorumId {
        /// The id from the bootstrap, which clients see and the log directories hold.
        cluster: Uuid,
        /// What nodes exchange as their cluster id. Each recovery draws a new one.
        current: Uuid,
        recoveries: u32,
    }
}

impl QuorumId {
    /// That of a cluster which has never been recovered.
    pub fn first(cluster: Uuid) -> Self {
        Self { cluster, current: cluster, recoveries: 0 }
    }

    pub fn next(self, current: Uuid) -> Self {
        Self { current, recoveries: self.recoveries.saturating_add(1), ..self }
    }

    pub fn replaces(self, other: Self) -> bool {
        self.cluster == other.cluster && self.recoveries > other.recoveries
    }
}
