//! The durable state of a member, mirrored in memory for Raft to read.

use bytes::Bytes;
use raft::{GetEntriesContext, RaftState, Storage, StorageError, eraftpb};

use super::format::{Entry, Frame, HardState, Snapshot};

/// Changes only by frames that have been stored, both while running and in recovery.
#[derive(Default)]
pub struct Log {
    hard_state: HardState,
    snapshot: Snapshot,
    /// Those after the snapshot.
    entries: Vec<Entry>,
}

impl Log {
    pub fn absorb(&mut self, frame: Frame) {
        if frame.snapshot.index != 0 {
            self.snapshot = frame.snapshot;
            self.entries = Vec::new();
        }
        if let Some(first) = frame.entries.first() {
            assert!((self.first()..=self.last() + 1).contains(&first.index), "the log has no holes");
            self.entries.truncate(self.place_of(first.index));
        }
        self.entries.extend(frame.entries);
        self.hard_state = frame.hard_state;
    }

    /// The commit index needs no write of its own: it travels with the next frame, and an election finds it again.
    pub fn note_commit(&mut self, index: u64) {
        self.hard_state.commit = index;
    }

    pub fn last_snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// The one frame that stands for this whole log, given the state after the entry at `index`.
    pub fn compacted(&self, index: u64, data: Bytes) -> Frame {
        let term = self.term(index).expect("an applied entry is in the log");
        Frame {
            hard_state: self.hard_state.clone(),
            entries: self.entries[self.place_of(index + 1)..].to_vec(),
            snapshot: Snapshot { term, index, members: self.snapshot.members.clone(), data },
            ..Frame::default()
        }
    }

    fn first(&self) -> u64 {
        self.snapshot.index + 1
    }

    fn last(&self) -> u64 {
        self.snapshot.index + self.entries.len() as u64
    }

    fn place_of(&self, index: u64) -> usize {
        (index - self.first()) as usize
    }
}

impl Storage for Log {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new((&self.hard_state).into(), (&self.snapshot.members).into()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low < self.first() {
            return Err(StorageError::Compacted.into());
        }
        let mut entries = self.entries[self.place_of(low)..self.place_of(high)].iter().map(Into::into).collect();
        raft::util::limit_size(&mut entries, max_size.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index {
            _ if index < self.snapshot.index => Err(StorageError::Compacted.into()),
            _ if index == self.snapshot.index => Ok(self.snapshot.term),
            _ if index > self.last() => Err(StorageError::Unavailable.into()),
            _ => Ok(self.entries[self.place_of(index)].term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.first())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, at_least: u64, _member: u64) -> raft::Result<eraftpb::Snapshot> {
        if self.snapshot.index < at_least {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        Ok((&self.snapshot).into())
    }
}
