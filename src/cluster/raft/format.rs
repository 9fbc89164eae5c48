//! The on-disk format of the metadata log. `docs/internals/raft.md` describes it.

use std::ops::RangeInclusive;

use bytes::Bytes;
use raft::eraftpb;

use super::Membership;
use crate::host::BLOCK;
use crate::model::NodeId;
use crate::protocol::wire::stored::{self, Stored, StoredError};
use crate::protocol::wire::{from_bytes, message, to_bytes};

/// No real term or index comes near this, and sums of those below it do not overflow.
pub const NUMBER_MAX: u64 = 1 << 62;

message! {
    /// Identifies the log's owner and its valid length. Everything that it covers was fsynced before it was written.
    #[derive(Copy)]
    pub struct Superblock {
        node: NodeId,
        /// Random, and chosen when the directory is first used, so that a wiped node is a new member.
        raft_id: u64,
        /// The number of snapshots. Zero means that there is no valid frame yet.
        generation: u64,
        end: u64,
    }

    /// What one round of Raft makes durable. It fills whole blocks, so no later write touches it.
    pub struct RaftFrame {
        blocks: u32,
        raft_id: u64,
        generation: u64,
        hard_state: HardState,
        /// They replace any earlier entries from the first one's index on.
        entries: Vec<RaftEntry>,
        /// Only in the first frame of a generation.
        snapshot: Snapshot [..] tag 0,
    }

    pub struct HardState {
        term: u64,
        vote: u64,
        commit: u64,
    }

    pub struct RaftEntry {
        term: u64,
        index: u64,
        data: Bytes,
        /// Set only in an entry that changes the membership, and then lists all members from here on.
        membership: Membership [..] tag 0,
    }

    pub struct Snapshot {
        term: u64,
        index: u64,
        data: Bytes,
        membership: Membership,
    }
}

impl Stored for Superblock {
    const MAGIC: [u8; 4] = *b"RMQM";
    const VERSION: i16 = 0;

    fn is_valid(&self) -> bool {
        let has_frames = self.raft_id != 0 && self.end != 0 && self.end.is_multiple_of(BLOCK as u64);
        self.generation < NUMBER_MAX && (self.generation == 0 || has_frames)
    }
}

impl Stored for RaftFrame {
    const MAGIC: [u8; 4] = *b"RMQF";
    const VERSION: i16 = 1;
    const VERSION_MIN: i16 = 1;
}

/// Whether Raft can append `entries` after `index`: their indexes are consecutive, and their terms are sorted and
/// within `terms`.
pub fn can_follow(entries: &[RaftEntry], index: u64, terms: RangeInclusive<u64>) -> bool {
    let is_valid = |(entry, index): (&RaftEntry, u64)| {
        entry.index == index
            && terms.contains(&entry.term)
            && (entry.membership.is_empty() || entry.membership.is_valid())
    };
    entries.iter().zip(index + 1..).all(is_valid) && entries.is_sorted_by_key(|entry| entry.term)
}

fn seal_in_blocks(value: &impl Stored) -> Vec<u8> {
    let mut bytes = stored::seal(value);
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    bytes
}

impl Superblock {
    /// Two copies, a block apart. Each fits within one sector, so a torn write leaves each either old or new.
    pub fn to_blocks(self) -> Vec<u8> {
        seal_in_blocks(&self).repeat(2)
    }

    /// Returns the newer intact copy. The copies differ only after a write that was never acknowledged.
    pub fn from_blocks(bytes: &[u8]) -> Result<Self, StoredError> {
        let copies = [bytes, bytes.get(BLOCK..).unwrap_or_default()].map(stored::open::<Self>);
        match copies {
            [Err(newer @ StoredError::Newer { .. }), _] | [_, Err(newer @ StoredError::Newer { .. })] => Err(newer),
            [Ok(one), Ok(other)] => {
                Ok(std::cmp::max_by_key(one, other, |superblock| (superblock.generation, superblock.end)))
            }
            [one, other] => other.or(one),
        }
    }
}

impl RaftFrame {
    /// Fills in the fields that identify the frame's log and length, and encodes it.
    pub fn seal(&mut self, raft_id: u64, generation: u64) -> Vec<u8> {
        let blocks = stored::seal(self).len().div_ceil(BLOCK).try_into().expect("a sealed value is below 4 GiB");
        (self.blocks, self.raft_id, self.generation) = (blocks, raft_id, generation);
        seal_in_blocks(self)
    }

    /// Merges `next` into this frame.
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
        self.snapshot.data.len()
            + self.entries.iter().map(|entry| size_of::<RaftEntry>() + entry.data.len()).sum::<usize>()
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

/// The Raft library has no field for our membership, so it carries it as opaque bytes. They never leave the process.
pub fn pack(membership: &Membership) -> Bytes {
    to_bytes(membership, 0).into()
}

fn unpack(bytes: &[u8]) -> Membership {
    from_bytes(bytes, 0).expect("this process has packed it")
}

impl From<&eraftpb::Entry> for RaftEntry {
    fn from(entry: &eraftpb::Entry) -> Self {
        let (data, membership) = match entry.entry_type {
            eraftpb::EntryType::EntryNormal => (entry.data.clone(), Membership::default()),
            _ => (Bytes::new(), unpack(&entry.context)),
        };
        Self { term: entry.term, index: entry.index, data, membership }
    }
}

impl From<&RaftEntry> for eraftpb::Entry {
    fn from(entry: &RaftEntry) -> Self {
        let mut theirs = Self { term: entry.term, index: entry.index, data: entry.data.clone(), ..Self::default() };
        if !entry.membership.is_empty() {
            (theirs.entry_type, theirs.context) = (eraftpb::EntryType::EntryConfChangeV2, pack(&entry.membership));
        }
        theirs
    }
}

/// The snapshot data is the state, then the membership, then the membership's length.
impl From<&Snapshot> for eraftpb::Snapshot {
    fn from(ours: &Snapshot) -> Self {
        let membership = pack(&ours.membership);
        let data = [&ours.data[..], &membership, &membership.len().to_ne_bytes()].concat().into();
        let mut snapshot = Self { data, ..Self::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.term, metadata.index) = (ours.term, ours.index);
        metadata.set_conf_state(ours.membership.conf_state());
        snapshot
    }
}

impl From<&eraftpb::Snapshot> for Snapshot {
    fn from(theirs: &eraftpb::Snapshot) -> Self {
        let (both, len) = theirs.data.split_last_chunk().expect("this process has packed it");
        let (state, membership) = both.split_at(both.len() - usize::from_ne_bytes(*len));
        let (metadata, data) = (theirs.get_metadata(), theirs.data.slice_ref(state));
        Self { term: metadata.term, index: metadata.index, data, membership: unpack(membership) }
    }
}
