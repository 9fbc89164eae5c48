//! What the quorum stores, in our own encoding. `docs/metadata.md` describes it.

use bytes::Bytes;
use raft::eraftpb;

use crate::host::BLOCK;
use crate::model::NodeId;
use crate::wire::message;
use crate::wire::stored::{self, Stored, StoredError};

message! {
    /// Says whose log this is, and how much of it counts. Everything that it covers was synced before it was written.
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
    }

    pub struct Snapshot {
        term: u64,
        index: u64,
        members: Members,
        data: Bytes,
    }

    pub struct Members {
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
}

impl Stored for Frame {
    const MAGIC: [u8; 4] = *b"RMQF";
    const VERSION: i16 = 0;
}

fn seal_in_blocks(value: &impl Stored) -> Vec<u8> {
    let mut bytes = stored::seal(value);
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    bytes
}

impl Mark {
    /// Two copies, a block apart. Each lies within one sector, so a torn write leaves each either old or new.
    pub fn to_blocks(&self) -> Vec<u8> {
        seal_in_blocks(self).repeat(2)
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

impl From<&eraftpb::Entry> for Entry {
    fn from(entry: &eraftpb::Entry) -> Self {
        assert_eq!(entry.entry_type, eraftpb::EntryType::EntryNormal, "nothing proposes a change of members");
        Self { term: entry.term, index: entry.index, data: entry.data.clone() }
    }
}

impl From<&Entry> for eraftpb::Entry {
    fn from(entry: &Entry) -> Self {
        Self { term: entry.term, index: entry.index, data: entry.data.clone(), ..Self::default() }
    }
}

impl From<&Members> for eraftpb::ConfState {
    fn from(members: &Members) -> Self {
        let Members { voters, learners, voters_outgoing, learners_next, auto_leave } = members.clone();
        Self { voters, learners, voters_outgoing, learners_next, auto_leave, ..Self::default() }
    }
}

impl From<&Snapshot> for eraftpb::Snapshot {
    fn from(stored: &Snapshot) -> Self {
        let mut snapshot = Self { data: stored.data.clone(), ..Self::default() };
        let metadata = snapshot.mut_metadata();
        (metadata.term, metadata.index) = (stored.term, stored.index);
        metadata.set_conf_state((&stored.members).into());
        snapshot
    }
}
