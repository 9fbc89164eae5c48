//! Share-partitions (KIP-932) on their leaders. The rules are state machines without I/O, and [`manager`] runs them.

mod acknowledgement;
mod manager;
mod partition;
mod record_states;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::acknowledgement::{AcknowledgeError, Acknowledgements};
pub use self::manager::{
    AcquiredBatches, FetchWaiter, Readiness, ShareError, ShareFetchArrival, SharePartitionContext,
    SharePartitionManager, ShareRead,
};
pub use self::partition::AcquireLimit;
use self::partition::{DeadLetters, LogRead, SharePartition, SharePartitionConfig};
pub use self::snapshot::ShareSnapshot;
use self::snapshot::{ArchiveCause, SnapshotVersion, StateBatch, StoredState};
