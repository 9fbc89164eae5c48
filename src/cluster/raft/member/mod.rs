//! One member's Raft state machine, wrapping the `raft` crate. Messages, the time and write completions go in.
//! Messages, frames to write and committed data come out.

mod election;
mod reconfiguration;
#[cfg(test)]
pub mod tests;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use self::election::FastElection;
use self::reconfiguration::Contact;
pub use self::reconfiguration::{JoinStatus, MemberProgress, VoterChangeError};
use self::writes::Writes;
use super::format::{RaftEntry, Snapshot};
use super::message::SnapshotAssembler;
use super::{Membership, Message, RaftLog};
use crate::host::Instant;

/// Ticks are the cost of an idle cluster, so there are few. Each node ticks at its own phase, which spreads out the
/// timeouts.
const ELECTION_TICKS: usize = 5;
const HEARTBEAT_TICKS: usize = 1;
/// A larger entry is sent on its own.
const APPEND_BYTES_MAX: u64 = 512 << 10;
const APPENDS_IN_FLIGHT_MAX: usize = 16;

/// A voter that hears from no leader campaigns after a random time between these two.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub election_min: Duration,
    pub election_max: Duration,
}

impl Timing {
    /// The interval between heartbeats.
    pub fn tick(self) -> Duration {
        (self.election_min / ELECTION_TICKS as u32).max(Duration::from_millis(1))
    }

    /// The first tick after a heartbeat may come at once, and so does not count.
    fn election_ticks(self) -> std::ops::Range<usize> {
        let most = self.election_max.as_nanos() / self.tick().as_nanos();
        ELECTION_TICKS + 1..(most as usize).max(ELECTION_TICKS + 2) + 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogPosition {
    pub term: u64,
    pub index: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Committed {
    /// Replaces all earlier state.
    Snapshot(Bytes),
    Entry(Bytes),
}

pub struct RaftMember {
    id: u64,
    timing: Timing,
    random: fastrand::Rng,
    /// The time of the latest input.
    now: Instant,
    /// Its log is ahead of the disk by the contents of `writes`.
    raft: RawNode<RaftLog>,
    durable: RaftLog,
    writes: Writes,
    /// The last entry that has been added to `committed`, and the membership as of that entry.
    applied: LogPosition,
    membership: Membership,
    committed: Vec<Committed>,
    outbox: Vec<Message>,
    assembler: SnapshotAssembler,
    next_tick: Instant,
    election_ticks: usize,
    fast_election: Option<FastElection>,
    /// The member does not campaign before this time, because its disk has failed or it is shutting down.
    abstains_until: Instant,
    /// It does not campaign at all, even as the only voter.
    is_suspended: bool,
    /// A `MsgTimeoutNow` that waits for pending writes.
    deferred_timeout_now: Option<eraftpb::Message>,
    /// The leader's last contact with each other member.
    contacts: BTreeMap<u64, Contact>,
    confirmations_requested: u64,
    confirmed: u64,
}

impl RaftMember {
    pub fn new(id: u64, durable: RaftLog, timing: Timing, seed: u64, now: Instant) -> Self {
        let Snapshot { term, index, data, membership, .. } = durable.last_snapshot().clone();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut member = Self {
            id,
            timing,
            now,
            raft: start_raft(id, durable.resumed_at(index, &membership), index, timing),
            durable,
            writes: Writes::default(),
            applied: LogPosition { term, index },
            membership,
            committed: Vec::from_iter((index != 0).then_some(Committed::Snapshot(data))),
            outbox: Vec::new(),
            assembler: SnapshotAssembler::default(),
            next_tick: now + timing.tick().mul_f64(random.f64()),
            election_ticks: ELECTION_TICKS,
            fast_election: None,
            abstains_until: now,
            is_suspended: false,
            deferred_timeout_now: None,
            contacts: BTreeMap::new(),
            confirmations_requested: 0,
            confirmed: 0,
            random,
        };
        member.draw_election_timeout();
        member.advance();
        member
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn term(&self) -> u64 {
        self.raft.raft.term
    }

    pub fn leader(&self) -> Option<u64> {
        Some(self.raft.raft.leader_id).filter(|&leader| leader != raft::INVALID_ID)
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    pub fn applied(&self) -> LogPosition {
        self.applied
    }

    /// Whether the member has no log yet. Until then it stores nothing, acknowledges nothing and does not vote.
    pub fn is_blank(&self) -> bool {
        self.applied.index == 0
    }

    pub fn is_sole_voter(&self) -> bool {
        self.membership.voters().map(|peer| peer.raft_id).eq([self.id])
    }

    pub fn leads(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    /// The current term, if this member leads, has applied everything from earlier terms, and is not transferring
    /// leadership.
    pub fn active_term(&self) -> Option<u64> {
        let is_ready = self.applied.term == self.term() && self.raft.raft.lead_transferee.is_none();
        (self.leads() && is_ready).then(|| self.term())
    }

    pub fn take_messages(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.outbox)
    }

    /// What has been committed since the last call, in order. At first that is the snapshot and the log.
    pub fn take_committed(&mut self) -> Vec<Committed> {
        std::mem::take(&mut self.committed)
    }

    /// Appends an entry if there is an [`Self::active_term`]. The entry is committed if its index is applied within
    /// that term.
    pub fn propose(&mut self, now: Instant, data: Bytes) -> Option<LogPosition> {
        self.now = now;
        self.active_term()?;
        self.raft.propose(Vec::new(), data.into()).ok()?;
        Some(self.appended())
    }

    fn appended(&mut self) -> LogPosition {
        let position = LogPosition { term: self.term(), index: self.raft.raft.raft_log.last_index() };
        self.advance();
        position
    }

    /// Asks the voters to confirm its leadership (Raft's ReadIndex). They have done so once [`RaftMember::confirmed`]
    /// reaches the result.
    pub fn confirm(&mut self) -> Option<u64> {
        self.active_term()?;
        self.confirmations_requested += 1;
        self.raft.read_index(self.confirmations_requested.to_be_bytes().into());
        self.advance();
        Some(self.confirmations_requested)
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// Handles a message from the member `from`. An invalid message is dropped, as if it had been lost.
    pub fn step(&mut self, now: Instant, from: u64, message: Message) {
        self.now = now;
        if from == self.id || from == raft::INVALID_ID || !self.accepts(&message) {
            return;
        }
        let whole = if message.is_snapshot() { self.assembler.add(message) } else { Some(message) };
        let Some(message) = whole.map(|message| message.into_raft(from)) else { return };
        let Some(message) = self.filter_election_message(message) else { return };
        // The library rejects only messages that concern a member that it no longer tracks.
        let _ = self.raft.step(message);
        self.advance();
        self.record_contact(from);
    }

    fn accepts(&self, message: &Message) -> bool {
        let last = self.raft.raft.raft_log.last_index();
        let is_current = message.term >= self.term();
        message.to == self.id
            && message.is_valid()
            && !self.writes.is_bootstrapping()
            && match message.message_type() {
                Some(MessageType::MsgHeartbeat) => !is_current || message.commit <= last,
                Some(MessageType::MsgAppend | MessageType::MsgSnapshot) => self.writes.have_room(),
                Some(MessageType::MsgAppendResponse) => message.term != self.term() || message.index <= last,
                _ => !self.is_blank(),
            }
    }

    /// Whether the sender has seen this member hold more entries than it does now, as after a restore from a copy.
    pub fn has_lost_entries_known_to(&self, message: &Message) -> bool {
        message.message_type() == Some(MessageType::MsgHeartbeat)
            && (message.to, message.term >= self.term()) == (self.id, true)
            && message.commit > self.raft.raft.raft_log.last_index()
    }

    /// Messages to `peer` may have been lost.
    pub fn on_unreachable(&mut self, peer: u64) {
        self.raft.report_snapshot(peer, SnapshotStatus::Failure);
        self.raft.report_unreachable(peer);
    }

    pub fn on_snapshot_sent(&mut self, peer: u64) {
        self.raft.report_snapshot(peer, SnapshotStatus::Finish);
    }

    /// Processes Raft's `Ready` states until there are none left.
    fn advance(&mut self) {
        while self.raft.has_ready() {
            let mut ready = self.raft.ready();
            if ready.ss().is_some() {
                self.on_new_role();
            }
            for state in ready.take_read_states() {
                self.confirmed = u64::from_be_bytes(state.request_ctx.try_into().expect("we have chosen it"));
            }
            let committed = ready.take_committed_entries();
            self.queue(ready);
            committed.iter().for_each(|entry| self.apply(entry.into()));
        }
    }

    fn apply(&mut self, entry: RaftEntry) {
        self.applied = LogPosition { term: entry.term, index: entry.index };
        if !entry.membership.is_empty() {
            self.apply_membership(entry.membership);
            self.store_commit(entry.index);
        }
        // Each new leader commits an empty entry.
        self.committed.extend((!entry.data.is_empty()).then_some(Committed::Entry(entry.data)));
        self.raft.advance_apply_to(entry.index);
    }

    /// Restarts Raft from the durable log. Raft cannot withdraw a write that it has requested, but it does survive a
    /// crash, which this simulates.
    fn restart(&mut self) {
        let log = self.durable.resumed_at(self.applied.index, &self.membership);
        self.raft = start_raft(self.id, log, self.applied.index, self.timing);
        self.deferred_timeout_now = None;
        self.on_new_role();
    }
}

fn start_raft(id: u64, log: RaftLog, applied: u64, timing: Timing) -> RawNode<RaftLog> {
    let config = raft::Config {
        id,
        applied,
        election_tick: ELECTION_TICKS,
        max_election_tick: timing.election_ticks().end,
        heartbeat_tick: HEARTBEAT_TICKS,
        max_size_per_msg: APPEND_BYTES_MAX,
        max_inflight_msgs: APPENDS_IN_FLIGHT_MAX,
        pre_vote: true,
        check_quorum: true,
        ..raft::Config::default()
    };
    RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!())).expect("the settings are valid")
}
