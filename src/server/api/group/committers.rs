//! Tracks the connection on which each producer commits offsets under transaction version 1.
//!
//! A TxnOffsetCommit has no sequence number. One that the client has abandoned could arrive during a later transaction,
//! and replace its offsets with older ones. By then the client has moved to a newer connection.

use crate::coordinator::transaction::ConnectionId;
use crate::model::{Map, PartitionId, ProducerId};

/// The most producers in one generation. When the current one is full, the previous one is dropped.
const GENERATION_MAX: usize = 4096;

/// A producer, and a partition of `__consumer_offsets`.
type Committer = (ProducerId, PartitionId);

#[derive(Default)]
pub struct Committers {
    current: Map<Committer, ConnectionId>,
    previous: Map<Committer, ConnectionId>,
}

impl Committers {
    /// False if the producer has committed on a newer connection.
    pub fn admit(&mut self, committer: Committer, connection: ConnectionId) -> bool {
        if self.current.get(&committer).or(self.previous.get(&committer)).is_some_and(|&newest| newest > connection) {
            return false;
        }
        self.current.insert(committer, connection);
        if self.current.len() == GENERATION_MAX {
            self.previous = std::mem::take(&mut self.current);
        }
        true
    }
}
