//! A member's in-memory log, which implements the Raft library's `Storage`.

use std::cell::Cell;

use bytes::Bytes;
use raft::{GetEntriesContext, RaftState, Storage, StorageError, eraftpb};

use super::format::{HardState, NUMBER_MAX, RaftEntry, RaftFrame, Snapshot, can_follow};
use super::{LogPosition, Membership};

/// Grows only by frames, both while running and in recovery.
#[derive(Clone, Default)]
pub struct RaftLog {
    hard_state: HardState,
    snapshot: Snapshot,
    /// The entries after the snapshot.
    entries: Vec<RaftEntry>,
    /// The membership with which Raft starts.
    membership: Membership,
    /// A member needs a snapshot, but would reject ours because it predates that member's joining.
    snapshot_is_too_old: Cell<bool>,
}

impl RaftLog {
    /// Whether a frame read from disk continues the log.
    pub fn can_append(&self, frame: &RaftFrame) -> bool {
        let (RaftFrame { snapshot, entries, .. }, term) = (frame, frame.hard_state.term);
        if (snapshot.index != 0) != (self.snapshot.index == 0) || snapshot.index.max(term) >= NUMBER_MAX {
            return false;
        }
        let (kept, kept_term) = if snapshot.index != 0 {
            (snapshot.index, Some(snapshot.term).filter(|_| snapshot.membership.is_valid()))
        } else {
            let kept = entries.first().map_or(self.last(), |first| first.index.saturating_sub(1));
            (kept, self.term(kept).ok())
        };
        kept_term
            .is_some_and(|kept_term| (1..=term).contains(&kept_term) && can_follow(entries, kept, kept_term..=term))
    }

    pub fn contains_commit_index(&self) -> bool {
        self.commit() <= self.last()
    }

    pub fn append_frame(&mut self, frame: RaftFrame) {
        if frame.snapshot.index != 0 {
            self.snapshot = frame.snapshot;
            self.entries = Vec::new();
            self.snapshot_is_too_old.set(false);
        }
        if let Some(first) = frame.entries.first() {
            assert!((self.first()..=self.last() + 1).contains(&first.index), "the log has no holes");
            self.entries.truncate(self.slot_of(first.index));
        }
        self.entries.extend(frame.entries);
        self.hard_state = frame.hard_state;
    }

    /// The log that Raft restarts from, once the entries up to `applied` are applied and have led to `membership`.
    pub fn resumed_at(&self, applied: u64, membership: &Membership) -> Self {
        Self { hard_state: self.hard_state_after(applied), membership: membership.clone(), ..self.clone() }
    }

    /// The commit index needs no write of its own: it is stored with the next frame, and an election recovers it.
    fn hard_state_after(&self, applied: u64) -> HardState {
        HardState { commit: self.hard_state.commit.max(applied), ..self.hard_state }
    }

    pub fn current_term(&self) -> u64 {
        self.hard_state.term
    }

    pub fn commit(&self) -> u64 {
        self.hard_state.commit
    }

    pub fn last_snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn needs_newer_snapshot(&self) -> bool {
        self.snapshot_is_too_old.get()
    }

    /// The single frame that replaces this whole log, given the state and the membership after the entry at `index`.
    pub fn compacted(&self, index: u64, membership: Membership, data: Bytes) -> RaftFrame {
        let term = self.term(index).expect("an applied entry is in the log");
        RaftFrame {
            hard_state: self.hard_state_after(index),
            entries: self.entries[self.slot_of(index + 1)..].to_vec(),
            snapshot: Snapshot { term, index, data, membership },
            ..RaftFrame::default()
        }
    }

    /// The data of the snapshot and of every entry, committed or not.
    pub fn data(&self) -> impl Iterator<Item = &Bytes> {
        let entries = self.entries.iter().map(|entry| &entry.data);
        [&self.snapshot.data].into_iter().chain(entries).filter(|data| !data.is_empty())
    }

    pub fn last_position(&self) -> LogPosition {
        LogPosition { term: self.entries.last().map_or(self.snapshot.term, |entry| entry.term), index: self.last() }
    }

    pub fn last_membership(&self) -> &Membership {
        let mut changes = self.entries.iter().map(|entry| &entry.membership);
        changes.rfind(|membership| !membership.is_empty()).unwrap_or(&self.snapshot.membership)
    }

    /// The frame that replaces this whole log with the first snapshot of another quorum.
    pub fn restarted(&self, membership: Membership, data: Bytes) -> RaftFrame {
        let (term, index) = (self.current_term() + 1, self.last() + 1);
        RaftFrame {
            hard_state: HardState { term, vote: 0, commit: index },
            snapshot: Snapshot { term, index, data, membership },
            ..RaftFrame::default()
        }
    }

    /// Drops the entries that `snapshot` covers, unless a newer snapshot has arrived meanwhile.
    pub fn truncate_prefix(&mut self, snapshot: &Snapshot) {
        if snapshot.index >= self.snapshot.index {
            self.entries = self.entries.split_off(self.slot_of(snapshot.index + 1));
            self.snapshot = snapshot.clone();
            self.snapshot_is_too_old.set(false);
        }
    }

    fn first(&self) -> u64 {
        self.snapshot.index + 1
    }

    fn last(&self) -> u64 {
        self.snapshot.index + self.entries.len() as u64
    }

    fn slot_of(&self, index: u64) -> usize {
        (index - self.first()) as usize
    }
}

impl Storage for RaftLog {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new((&self.hard_state).into(), self.membership.conf_state()))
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
        let (limit, mut bytes) = (max_size.into().unwrap_or(u64::MAX), 0);
        let wanted = self.entries[self.slot_of(low)..self.slot_of(high)].iter().take_while(|entry| {
            let is_first = bytes == 0;
            bytes += (size_of::<RaftEntry>() + entry.data.len()) as u64;
            is_first || bytes <= limit
        });
        Ok(wanted.map(Into::into).collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index {
            _ if index < self.snapshot.index => Err(StorageError::Compacted.into()),
            _ if index == self.snapshot.index => Ok(self.snapshot.term),
            _ if index > self.last() => Err(StorageError::Unavailable.into()),
            _ => Ok(self.entries[self.slot_of(index)].term),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.first())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.last())
    }

    fn snapshot(&self, at_least: u64, member: u64) -> raft::Result<eraftpb::Snapshot> {
        if self.snapshot.index < at_least || self.snapshot.membership.member(member).is_none() {
            self.snapshot_is_too_old.set(true);
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        Ok((&self.snapshot).into())
    }
}
