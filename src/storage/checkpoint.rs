//! The file that says which journal files count, and how far each file of a store is known to be synced.
//!
//! Bytes that fail their checks beyond these positions are a torn tail. Before them, they are damage.

use crate::model::{Offset, PartitionId};
use crate::wire::message;
use crate::wire::stored::Stored;

message! {
    /// A boundary between batches in a log's segments.
    pub struct Mark {
        offset: Offset,
        segment: Offset,
        position: u64,
    }

    pub struct SyncedLog {
        log: PartitionId,
        mark: Mark,
    }

    pub struct SyncedJournalFile {
        slot: u32,
        lap: u64,
        len: u64,
    }

    pub struct Checkpoint {
        /// Drawn at each start and repeated in each journal group. No client can know it, so no record that a
        /// recycled file still holds can pass for a group.
        salt: u64,
        /// Journal files of earlier laps are in their segments, and never replay.
        first_lap: u64,
        journal: Vec<SyncedJournalFile>,
        /// The logs that are synced beyond their own snapshots.
        logs: Vec<SyncedLog>,
    }
}

impl Stored for Checkpoint {
    const MAGIC: [u8; 4] = *b"RMCP";
    const VERSION: i16 = 0;
}
