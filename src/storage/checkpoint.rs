//! The two metadata files of a [`LogDir`](super::LogDir). The checkpoint lists the journal files to replay and the
//! synced positions of the busy logs. The manifest (`<core>.roster`) lists the synced position of every log that has a
//! directory, and is written less often.
//!
//! Invalid bytes beyond these positions are a torn tail. Invalid bytes before them are corruption.

use crate::model::{Map, Offset, PartitionId};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::Stored;

/// Both a segment and the batch that overfills it are below 2 GiB.
const POSITION_MAX: u64 = 1 << 32;
/// A sanity bound that no real journal approaches.
const CYCLE_MAX: u64 = 1 << 62;

message! {
    /// A batch boundary in a log's segments.
    pub struct LogPosition {
        offset: Offset,
        segment: Offset,
        position: u64,
    }

    /// The synced state of a log that has a directory. No offset here is beyond `synced`.
    pub struct RecoveryPoint {
        log: PartitionId,
        synced: LogPosition,
        /// The other fields are valid only until the log's own generation exceeds this one.
        generation: u32 [0..] tag 0 = u32::MAX,
        high_watermark: Offset [0..] tag 1,
        start: Offset [0..] tag 2,
    }

    pub struct Manifest {
        logs: Vec<RecoveryPoint>,
    }

    pub struct SyncedJournalFile {
        slot: u32,
        cycle: u64,
        len: u64,
    }

    pub struct Checkpoint {
        /// Generated at each startup and repeated in each journal frame. Clients cannot know it, so record data left in
        /// a recycled file cannot be mistaken for a frame.
        salt: u64,
        /// Journal files of earlier cycles have been drained to their segments, and are never replayed.
        first_cycle: u64,
        journal: Vec<SyncedJournalFile>,
        /// The logs that are synced beyond their own snapshots.
        logs: Vec<RecoveryPoint>,
    }
}

impl LogPosition {
    pub fn is_valid(&self) -> bool {
        self.segment.is_valid() && self.offset.is_valid() && self.segment <= self.offset && self.position < POSITION_MAX
    }
}

impl RecoveryPoint {
    fn is_valid(&self) -> bool {
        self.synced.is_valid() && self.high_watermark.is_valid() && self.start.is_valid()
    }

    pub fn merge_into(self, all: &mut Map<PartitionId, Self>) {
        match all.get_mut(&self.log) {
            Some(other) if other.generation > self.generation => {}
            Some(other) if other.generation == self.generation => {
                (other.high_watermark, other.start) =
                    (other.high_watermark.max(self.high_watermark), other.start.max(self.start));
                if self.synced.offset > other.synced.offset {
                    other.synced = self.synced;
                }
            }
            _ => drop(all.insert(self.log, self)),
        }
    }
}

impl Stored for Manifest {
    const MAGIC: [u8; 4] = *b"RMRO";
    const VERSION: i16 = 0;

    fn is_valid(&self) -> bool {
        self.logs.iter().all(RecoveryPoint::is_valid)
    }
}

impl Stored for Checkpoint {
    const MAGIC: [u8; 4] = *b"RMCP";
    /// The body is the same as in version 0, whose journals have no buffered frames.
    const VERSION: i16 = 1;

    fn is_valid(&self) -> bool {
        self.logs.iter().all(RecoveryPoint::is_valid) && self.journal.iter().all(|file| file.cycle < CYCLE_MAX)
    }
}
