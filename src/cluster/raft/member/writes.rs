//! A member's pending writes, and the messages that wait for them. Raft keeps running while the disk writes.

use bytes::Bytes;
use raft::Ready;
use raft::eraftpb::MessageType;

use super::{Committed, LogPosition, RaftMember};
use crate::cluster::raft::format::{HardState, RaftFrame, Snapshot};
use crate::cluster::raft::{Membership, Message};
use crate::host::Instant;

/// Beyond either limit a follower drops entries until its disk catches up, and the leader resends them.
const WAITING_BYTES_MAX: usize = 16 << 20;
const HELD_MESSAGES_MAX: usize = 1024;
/// A write counts as hung after this many maximum election timeouts.
const SLOW_WRITE_TIMEOUTS: u32 = 2;

#[derive(Default)]
pub struct Writes {
    /// Everything that Raft has asked to store since the in-flight write began.
    waiting: Option<RaftFrame>,
    /// The last `Ready` number that the in-flight write covers, and when it began.
    in_flight: Option<(u64, Instant)>,
    last_round: u64,
    /// Votes and acknowledgements, each of which is sent once its `Ready` is durable.
    held: Vec<(u64, Message)>,
    is_bootstrapping: bool,
    has_failed: bool,
}

impl Writes {
    pub fn are_done(&self) -> bool {
        self.waiting.is_none() && self.in_flight.is_none()
    }

    pub fn have_room(&self) -> bool {
        self.waiting.as_ref().is_none_or(|frame| frame.data_bytes() < WAITING_BYTES_MAX)
    }

    pub fn is_bootstrapping(&self) -> bool {
        self.is_bootstrapping
    }
}

impl RaftMember {
    /// Starts a blank member's log with the snapshot that all initial voters share. The member stays blank until that
    /// is durable.
    pub fn bootstrap(&mut self, membership: Membership, data: Bytes) {
        if self.is_blank() && self.writes.are_done() {
            let snapshot = Snapshot { term: 1, index: 1, membership, data };
            let hard_state = HardState { term: 1, vote: 0, commit: 1 };
            self.writes.waiting = Some(RaftFrame { hard_state, snapshot, ..RaftFrame::default() });
            self.writes.is_bootstrapping = true;
        }
    }

    /// Queues the writes and messages of one Raft `Ready`.
    pub(super) fn queue(&mut self, mut ready: Ready) {
        let round = ready.number();
        let has_log = self.raft.raft.raft_log.last_index() != 0;
        if ready.must_sync() && has_log {
            let frame = RaftFrame {
                hard_state: (&self.raft.raft.hard_state()).into(),
                entries: ready.entries().iter().map(Into::into).collect(),
                snapshot: if ready.snapshot().is_empty() { Snapshot::default() } else { ready.snapshot().into() },
                ..RaftFrame::default()
            };
            self.raft.mut_store().append_frame(frame.clone());
            self.writes.waiting.get_or_insert_default().extend(frame);
        }
        // A leader sends entries while its own write is in flight. But a sole voter leads before its term is durable,
        // and after a crash would reuse that term for other entries.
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

    /// The commit index is normally stored only with another write. But startup must see a membership change as
    /// committed, or it could wait for the vote of a member that has since been decommissioned.
    pub(super) fn store_commit(&mut self, index: u64) {
        if self.durable.commit() < index {
            let frame = RaftFrame { hard_state: (&self.raft.raft.hard_state()).into(), ..RaftFrame::default() };
            self.writes.waiting.get_or_insert_default().extend(frame);
        }
    }

    pub fn has_write(&self) -> bool {
        self.writes.waiting.is_some()
    }

    /// The next frame to store. [`RaftMember::on_written`] or [`RaftMember::on_failed_write`] follows before the next
    /// call.
    pub fn take_write(&mut self, now: Instant) -> Option<RaftFrame> {
        let frame = self.writes.waiting.take()?;
        self.writes.in_flight = Some((self.writes.last_round, now));
        Some(frame)
    }

    pub fn on_written(&mut self, now: Instant, frame: RaftFrame) {
        self.now = now;
        let (covered, _) = self.writes.in_flight.take().expect("a write was under way");
        let round = if self.writes.are_done() { self.writes.last_round } else { covered };
        let Snapshot { term, index, data, membership, .. } = frame.snapshot.clone();
        self.durable.append_frame(frame);
        self.writes.has_failed = false;
        if index != 0 {
            (self.applied, self.membership) = (LogPosition { term, index }, membership);
            self.committed.push(Committed::Snapshot(data));
        }
        if std::mem::take(&mut self.writes.is_bootstrapping) {
            self.restart();
            return self.start_fast_election(now);
        }
        self.raft.on_persist_ready(round);
        // A later snapshot may have superseded this one in Raft.
        if index != 0 && self.raft.raft.raft_log.persisted >= index {
            self.raft.advance_apply_to(index);
        }
        let due = self.writes.held.partition_point(|&(its_round, _)| its_round <= round);
        self.outbox.extend(self.writes.held.drain(..due).map(|(_, message)| message));
        self.advance();
        if let Some(timeout_now) = self.deferred_timeout_now.take_if(|_| self.writes.are_done()) {
            let _ = self.raft.step(timeout_now);
            self.advance();
        }
    }

    /// Discards everything that is not durable, and the messages that waited for it. A leader thereby steps down.
    pub fn on_failed_write(&mut self, now: Instant) {
        self.now = now;
        self.writes = Writes { has_failed: true, ..Writes::default() };
        self.restart();
        self.abstain(2 * self.timing.election_max);
    }

    /// Whether the last write failed, or the current one appears to hang.
    pub fn is_disk_stalled(&self, now: Instant) -> bool {
        let hangs = |(_, began)| now - began > SLOW_WRITE_TIMEOUTS * self.timing.election_max;
        self.writes.has_failed || self.writes.in_flight.is_some_and(hangs)
    }

    /// Whether a member waits for a snapshot that this one has yet to take.
    pub fn needs_snapshot(&self) -> bool {
        self.raft.store().needs_newer_snapshot()
    }

    pub fn can_compact(&self) -> bool {
        self.applied.index > self.durable.last_snapshot().index
    }

    /// The frame that replaces the applied entries with the resulting `state`. All of them must have been taken. It is
    /// stored between two writes, and nothing is lost if that fails.
    pub fn compaction(&self, state: Bytes) -> RaftFrame {
        assert!(self.committed.is_empty() && self.writes.in_flight.is_none());
        self.durable.compacted(self.applied.index, self.membership.clone(), state)
    }

    pub fn on_compacted(&mut self, frame: RaftFrame) {
        let was_needed = self.needs_snapshot();
        self.raft.mut_store().truncate_prefix(&frame.snapshot);
        self.durable.append_frame(frame);
        if was_needed {
            self.ping_followers();
        }
    }
}
