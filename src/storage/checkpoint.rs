//! A store's two small files. The checkpoint says which journal files count and how far the busy logs are synced. The
//! roster says the same of every log that has a folder, and is written less often.
//!
//! Bytes that fail their checks beyond these positions are a torn tail. Before them, they are damage.

use crate::model::{Map, Offset, PartitionId};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::Stored;

/// Both a segment and the batch that overfills it are below 2 GiB.
const POSITION_MAX: u64 = 1 << 32;
/// No journal comes near it.
const LAP_MAX: u64 = 1 << 62;

message! {
    /// A boundary between batches in a log's segments.
    pub struct Mark {
        offset: Offset,
        segment: Offset,
        position: u64,
    }

    /// A log that has a folder, and what is synced in it. No offset here lies beyond `mark`.
    pub struct Known {
        log: PartitionId,
        mark: Mark,
        /// The rest counts only until the log's own generation passes this one.
        generation: u32 [0..] tag 0 = u32::MAX,
        committed: Offset [0..] tag 1,
        start: Offset [0..] tag 2,
    }

    pub struct Roster {
        logs: Vec<Known>,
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
        logs: Vec<Known>,
    }
}

impl Mark {
    pub fn is_sound(&self) -> bool {
        self.segment.is_sound() && self.offset.is_sound() && self.segment <= self.offset && self.position < POSITION_MAX
    }
}

impl Known {
    fn is_sound(&self) -> bool {
        self.mark.is_sound() && self.committed.is_sound() && self.start.is_sound()
    }

    pub fn merge_into(self, all: &mut Map<PartitionId, Self>) {
        match all.get_mut(&self.log) {
            Some(other) if other.generation > self.generation => {}
            Some(other) if other.generation == self.generation => {
                (other.committed, other.start) = (other.committed.max(self.committed), other.start.max(self.start));
                if self.mark.offset > other.mark.offset {
                    other.mark = self.mark;
                }
            }
            _ => drop(all.insert(self.log, self)),
        }
    }
}

impl Stored for Roster {
    const MAGIC: [u8; 4] = *b"RMRO";
    const VERSION: i16 = 0;

    fn is_sound(&self) -> bool {
        self.logs.iter().all(Known::is_sound)
    }
}

impl Stored for Checkpoint {
    const MAGIC: [u8; 4] = *b"RMCP";
    const VERSION: i16 = 0;

    fn is_sound(&self) -> bool {
        self.logs.iter().all(Known::is_sound) && self.journal.iter().all(|file| file.lap < LAP_MAX)
    }
}
