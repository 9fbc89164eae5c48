//! The interface between a log and its owner.

use std::rc::Rc;

use crate::config::TopicConfig;
use crate::model::{LeaderEpoch, Offset, PartitionId, TopicName};
use crate::storage::AbortedTxn;

/// State that a log's owner derives from its batches. The log notifies it of events, and snapshots it so that recovery
/// need not read every batch. Only `on_written` may call back into the log, and only `commit`,
/// `set_fully_replicated_offset` and read-only methods.
pub trait LogListener {
    /// The state after every batch appended so far.
    fn snapshot(&self) -> Vec<u8>;
    /// Returns false, and changes nothing, if the bytes are not a valid snapshot.
    fn restore(&self, snapshot: &[u8]) -> bool;
    /// Applies a batch that recovery found after the snapshot. `committed` is the known high watermark. Returns the
    /// transaction that the batch aborts, if any.
    fn replay(&self, batch: &[u8], committed: Offset) -> Option<AbortedTxn>;
    /// The first offset of the oldest transaction without a committed marker. Compaction stays below it.
    fn first_unstable(&self) -> Option<Offset>;
    /// Undoes the batches from `end` on. If this returns false, the log rebuilds the state with `restore` or `clear`,
    /// followed by `replay`.
    fn truncate(&self, end: Offset) -> bool;
    /// Resets to the state of an empty log.
    fn clear(&self);
    /// Everything below `end` is written, and fsynced if the topic requires it. `bytes` is the amount added since the
    /// last call.
    fn on_written(&self, end: Offset, bytes: usize);
    /// A write failed, and the unwritten batches were discarded. Appends are rejected until `on_repaired`.
    fn on_rolled_back(&self);
    fn on_repaired(&self);
    /// New corruption has been found.
    fn on_corruption(&self);
}

/// The identity, configuration and listener of a log.
#[derive(Clone)]
pub struct LogSpec {
    pub id: PartitionId,
    pub topic: TopicName,
    pub config: Rc<TopicConfig>,
    /// No batch in the log has a later epoch.
    pub leader_epoch: LeaderEpoch,
    pub listener: Rc<dyn LogListener>,
}
