//! The rules of share groups (KIP-932), as state machines without I/O.

mod acknowledgement;
mod partition;
mod record_states;
mod snapshot;
#[cfg(test)]
mod tests;

pub use self::acknowledgement::{AcknowledgeError, Acknowledgements};
pub use self::partition::{AcquireLimit, DeadLetters, LogRead, SharePartition, SharePartitionConfig};
pub use self::snapshot::{ArchiveCause, ShareSnapshot, SnapshotVersion, StateBatch, StoredState};
