//! What a member has yet to make durable, and the messages that wait for it. Raft goes on while the disk works.

use bytes::Bytes;
use raft::Ready;
use raft::eraftpb::MessageType;

use super::{Committed, Member, Position};
use crate::cluster::raft::format::{Frame, HardState, Snapshot};
use crate::cluster::raft::{Message, Roster};
use crate::host::Instant;

/// Past either of these a follower takes no entries until its disk has caught up, and the leader sends them again.
const WAITING_BYTES_MAX: usize = 16 << 20;
const HELD_MESSAGES_MAX: usize = 1024;
/// A write hangs when it has taken this many of the longest election timeouts.
const SLOW_WRITE_TIMEOUTS: u32 = 2;

#[derive(Default)]
pub struct Writes {
    /// All that Raft has asked for since the write under way began.
    waiting: Option<Frame>,
    /// The last of Raft's rounds that the write under way covers, and when it began.
    under_way: Option<(u64, Instant)>,
    last_round: u64,
    /// Each is a promise, and leaves once its round is durable.
    held: Vec<(u64, Message)>,
    is_founding: bool,
    has_failed: bool,
}

impl Writes {
    pub fn are_done(&self) -> bool {
        self.waiting.is_none() && self.under_way.is_none()
    }

    pub fn have_room(&self) -> bool {
        self.waiting.as_ref().is_none_or(|frame| frame.data_bytes() < WAITING_BYTES_MAX)
    }

    pub fn is_founding(&self) -> bool {
        self.is_founding
    }
}

impl Member {
    /// Begins a blank member's log with the snapshot that all founders share. It stays blank until that is durable.
    pub fn found(&mut self, roster: Roster, data: Bytes) {
        if self.is_blank() && self.writes.are_done() {
            let snapshot = Snapshot { term: 1, index: 1, roster, data, ..Snapshot::default() };
            let hard_state = HardState { term: 1, vote: 0, commit: 1 };
            self.writes.waiting = Some(Frame { hard_state, snapshot, ..Frame::default() });
            self.writes.is_founding = true;
        }
    }

    /// Takes over one of Raft's rounds.
    pub(super) fn queue(&mut self, mut ready: Ready) {
        let round = ready.number();
        let has_log = self.raft.raft.raft_log.last_index() != 0;
        if ready.must_sync() && has_log {
            let frame = Frame {
                hard_state: (&self.raft.raft.hard_state()).into(),
                entries: ready.entries().iter().map(Into::into).collect(),
                snapshot: if ready.snapshot().is_empty() { Snapshot::default() } else { ready.snapshot().into() },
                ..Frame::default()
            };
            self.raft.mut_store().absorb(frame.clone());
            self.writes.waiting.get_or_insert_default().extend(frame);
        }
        // A leader's own write overlaps its followers'. But a sole voter leads before its term is durable, and after a
        // crash would use that term again for other entries.
        let is_established = self.leads() && self.durable.current_term() == self.term();
        for message in ready.take_messages().into_iter().chain(ready.take_persisted_messages()) {
            if is_established || self.writes.are_done() || message.msg_type == MessageType::MsgHeartbeatResponse {
                self.outbox.push(message.into());
            } else if self.writes.held.len() < HELD_MESSAGES_MAX {
                self.writes.held.push((round, message.into()));
            }
        }
        self.raft.advance_append_async(ready);
        self.writes.last_round = round;
        if self.writes.are_done() {
            self.raft.on_persist_ready(round);
        }
    }

    /// A commit index is otherwise stored only along with something else. But a start must find a change of the
    /// members committed, or it could wait for the vote of one that has been scrapped since.
    pub(super) fn store_commit(&mut self, index: u64) {
        if self.durable.commit() < index {
            let frame = Frame { hard_state: (&self.raft.raft.hard_state()).into(), ..Frame::default() };
            self.writes.waiting.get_or_insert_default().extend(frame);
        }
    }

    pub fn has_write(&self) -> bool {
        self.writes.waiting.is_some()
    }

    /// The next frame to store. [`Member::on_written`] or [`Member::on_failed_write`] follows before the next call.
    pub fn take_write(&mut self, now: Instant) -> Option<Frame> {
        let frame = self.writes.waiting.take()?;
        self.writes.under_way = Some((self.writes.last_round, now));
        Some(frame)
    }

    pub fn on_written(&mut self, now: Instant, frame: Frame) {
        self.now = now;
        let (covered, _) = self.writes.under_way.take().expect("a write was under way");
        let round = if self.writes.are_done() { self.writes.last_round } else { covered };
        let Snapshot { term, index, data, roster, .. } = frame.snapshot.clone();
        self.durable.absorb(frame);
        self.writes.has_failed = false;
        if index != 0 {
            (self.applied, self.roster) = (Position { term, index }, roster);
            self.committed.push(Committed::Snapshot(data));
        }
        if std::mem::take(&mut self.writes.is_founding) {
            self.restart();
            return self.hurry(now);
        }
        self.raft.on_persist_ready(round);
        // A later snapshot may have made Raft forget this one.
        if index != 0 && self.raft.raft.raft_log.persisted >= index {
            self.raft.advance_apply_to(index);
        }
        let due = self.writes.held.partition_point(|&(its_round, _)| its_round <= round);
        self.outbox.extend(self.writes.held.drain(..due).map(|(_, message)| message));
        self.advance();
        if let Some(summons) = self.summons.take_if(|_| self.writes.are_done()) {
            let _ = self.raft.step(summons);
            self.advance();
        }
    }

    /// Forgets all that is not durable, with the promises that waited for it. A leader thereby yields.
    pub fn on_failed_write(&mut self, now: Instant) {
        self.now = now;
        self.writes = Writes { has_failed: true, ..Writes::default() };
        self.restart();
        self.abstain(2 * self.timing.election_max);
    }

    /// Whether its last write has failed, or the present one seems to hang.
    pub fn lags_for_its_disk(&self, now: Instant) -> bool {
        let hangs = |(_, began)| now - began > SLOW_WRITE_TIMEOUTS * self.timing.election_max;
        self.writes.has_failed || self.writes.under_way.is_some_and(hangs)
    }

    /// Whether a member waits for a snapshot that this one has yet to take.
    pub fn owes_snapshot(&self) -> bool {
        self.raft.store().needs_newer_snapshot()
    }

    pub fn can_compact(&self) -> bool {
        self.applied.index > self.durable.last_snapshot().index
    }

    /// The frame that replaces the applied entries, all of which must have been taken, with the `state` that they lead
    /// to. It is stored between two writes, and nothing is lost if that fails.
    pub fn compaction(&self, state: Bytes) -> Frame {
        assert!(self.committed.is_empty() && self.writes.under_way.is_none());
        self.durable.compacted(self.applied.index, self.roster.clone(), state)
    }

    pub fn on_compacted(&mut self, frame: Frame) {
        let was_owed = self.owes_snapshot();
        self.raft.mut_store().cut(&frame.snapshot);
        self.durable.absorb(frame);
        if was_owed {
            self.greet_followers();
        }
    }
}
