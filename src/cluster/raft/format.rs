//! What the quorum stores, in our own encoding. `docs/quorum.md` describes it.

use std::ops::RangeInclusive;

use bytes::Bytes;
use raft::eraftpb;

use super::Roster;
use crate::host::BLOCK;
use crate::model::NodeId;
use crate::protocol::wire::stored::{self, Stored, StoredError};
use crate::protocol::wire::{from_bytes, message, to_bytes};

/// No real term or index comes near this, and sums of those below it do not overflow.
pub const NUMBER_MAX: u64 = 1 << 62;

message! {
    /// Says whose log this is, and how much of it counts. Everything that it covers was synced before it was written.
    #[derive(Copy)]
    pub struct Mark {
        node: NodeId,
        /// Drawn when the folder is first used, so that a wiped node is a new member.
        raft_id: u64,
        /// Counts snapshots. Zero means that no frame counts yet.
        generation: u64,
        end: u64,
    }

    /// What one round of Raft makes durable. It fills whole blocks, so no later write touches it.
    pub struct Frame {
        blocks: u32,
        raft_id: u64,
        generation: u64,
        hard_state: HardState,
        /// They replace any earlier entries from the first one's index on.
        entries: Vec<Entry>,
        /// Only in the first frame of a generation.
        snapshot: Snapshot [..] tag 0,
    }

    pub struct HardState {
        term: u64,
        vote: u64,
        commit: u64,
    }

    pub struct Entry {
        term: u64,
        index: u64,
        data: Bytes,
        /// Only in an entry that changes the members: all of them, as they are from here on.
        roster: Roster [..] tag 0,
    }

    pub struct Snapshot {
        term: u64,
        index: u64,
        unused: Unused [..=0],
        data: Bytes,
        /// Format 0 has none, and its one voter is the node that the mark names.
        roster: Roster [1..],
    }

    /// Raft's own account of the members, which says nothing that the mark does not.
    pub struct Unused {
        voters: Vec<u64>,
        learners: Vec<u64>,
        voters_outgoing: Vec<u64>,
        learners_next: Vec<u64>,
        auto_leave: bool,
    }
}

impl Stored for Mark {
    const MAGIC: [u8; 4] = *b"RMQM";
    const VERSION: i16 = 0;

    fn is_sound(&self) -> bool {
        let has_frames = self.raft_id != 0 && self.end != 0 && self.end.is_multiple_of(BLOCK as u64);
        self.generation < NUMBER_MAX && (self.generation == 0 || has_frames)
    }
}

impl Stored for Frame {
    const MAGIC: [u8; 4] = *b"RMQF";
    const VERSION: i16 = 1;
}

/// Whether Raft can append them after the entry at `index`: in sequence, and with terms that rise within `terms`.
pub fn can_follow(entries: &[Entry], index: u64, terms: RangeInclusive<u64>) -> bool {
    let is_sound = |(entry, index): (&Entry, u64)| {
        entry.index == index && terms.contains(&entry.term) && (entry.roster.is_empty() || entry.roster.is_sound())
    };
    entries.iter().zip(index + 1..).all(is_sound) && entries.is_sorted_by_key(|entry| entry.term)
}

fn seal_in_blocks(value: &impl Stored) -> Vec<u8> {
    let mut bytes = stored::seal(value);
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    bytes
}

impl Mark {
    /// Two copies, a block apart. Each lies within one sector, so a torn write leaves each either old or new.
    pub fn to_blocks(self) -> Vec<u8> {
        seal_in_blocks(&self).repeat(2)
    }

    /// The later of the copies that are intact. They differ only after a write that nobody was told of.
    pub fn from_blocks(bytes: &[u8]) -> Result<Self, StoredError> {
        let copies = [bytes, bytes.get(BLOCK..).unwrap_or_default()].map(stored::open::<Self>);
        match copies {
            [Err(newer @ StoredError::Newer { .. }), _] | [_, Err(newer @ StoredError::Newer { .. })] => Err(newer),
            [Ok(one), Ok(other)] => Ok(std::cmp::max_by_key(one, other, |mark| (mark.generation, mark.end))),
            [one, other] => other.or(one),
        }
    }
}

impl Frame {
    /// Fills in the fields that place the frame, and encodes it.
    pub fn seal(&mut self, raft_id: u64, generation: u64) -> Vec<u8> {
        let blocks = stored::seal(self).len().div_ceil(BLOCK).try_into().expect("a sealed value is below 4 GiB");
        (self.blocks, self.raft_id, self.generation) = (blocks, raft_id, generation);
        seal_in_blocks(self)
    }

    /// Makes this frame stand for itself and the `next`.
    pub fn extend(&mut self, next: Self) {
        if next.snapshot.index != 0 {
            *self = next;
            return;
        }
        if let Some(first) = next.entries.first() {
            self.entries.truncate(self.entries.partition_point(|entry| entry.index < first.index));
        }
        self.entries.extend(next.entries);
        self.hard_state = next.hard_state;
    }

    pub fn data_bytes(&self) -> usize {
        self.snapshot.data.len() + self.entries.iter().map(|entry| size_of::<Entry>() + entry.data.len()).sum::<usize>()
    }
}

impl From<&eraftpb::HardState> for HardState {
    fn from(state: &eraftpb::HardState) -> Self {
        Self { term: state.term, vote: state.vote, commit: state.commit }
    }
}

impl From<&HardState> for eraftpb::HardState {
    fn from(state: &HardState) -> Self {
        Self { term: state.term, vote: state.vote, commit: state.commit, ..Self::default() }
    }
}

/// Raft has no place for a roster, so it carries one as opaque bytes. They never leave the process.
pub fn pack(roster: &Roster) -> Bytes {
    to_bytes(roster, 0).into()
}

fn unpack(bytes: &[u8]) -> Roster {
    from_bytes(bytes, 0).expect("this process has packed it")
}

impl From<&eraftpb::Entry> for Entry {
    fn from(entry: &eraftpb::Entry) -> Self {
        let (data, roster) = match entry.entry_type {
            eraftpb::EntryType::EntryNormal => (entry.data.clone(), Roster::default()),
            _ => (Bytes::new(), unpack(&entry.context)),
        };
        Self { term: entry.term, index: entry.index, data, roster }
    }
}

impl From<&Entry> for eraftpb::Entry {
    fn from(entry: &Entry) -> Self {
        let mut theirs = Self { term: entry.term, index: entry.index, data: entry.data.clone(), ..Self::default() };
        if !entry.roster.is_empty() {
            (theirs.entry_type, theirs.context) = (eraftpb::EntryType::EntryConfChangeV2, pack(&entry.roster));
        }
        theirs
    }
}

/// The roster follows the state, and its length comes last.
impl From<&Snapshot> for eraftpb::Snapshot {
    fn from(ours: &Snapshot) -> Self {
        let roster = pack(&ours.roster);
        let data = [&ours.data[..], &roster, &roster.len().to_ne_bytes()].concat().into();
        let mut snapshot = Self { data, ..Self::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.term, metadata.index) = (ours.term, ours.index);
        metadata.set_conf_state(ours.roster.conf_state());
        snapshot
    }
}

impl From<&eraftpb::Snapshot> for Snapshot {
    fn from(theirs: &eraftpb::Snapshot) -> Self {
        let (both, len) = theirs.data.split_last_chunk().expect("this process has packed it");
        let (state, roster) = both.split_at(both.len() - usize::from_ne_bytes(*len));
        let (metadata, data) = (theirs.get_metadata(), theirs.data.slice_ref(state));
        Self { term: metadata.term, index: metadata.index, data, roster: unpack(roster), ..Self::default() }
    }
}
