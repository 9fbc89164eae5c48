//! One member's Raft, as a state machine. Messages, the time and finished writes go in. Messages, frames to write and
//! committed data come out.

mod election;
mod membership;
#[cfg(test)]
pub mod tests;
mod writes;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use raft::{RawNode, SnapshotStatus, StateRole};

use self::election::Haste;
use self::membership::Contact;
pub use self::membership::{Admission, Progress, VoterRefusal};
use self::writes::Writes;
use super::format::{Entry, Snapshot};
use super::message::Assembly;
use super::{Log, Message, Roster};
use crate::host::Instant;

/// Ticks are what an idle cluster costs, so they are few. Each node has its own phase, which keeps timeouts apart.
const ELECTION_TICKS: usize = 5;
const HEARTBEAT_TICKS: usize = 1;
/// A larger entry travels alone.
const APPEND_BYTES_MAX: u64 = 512 << 10;
const APPENDS_IN_FLIGHT_MAX: usize = 16;

/// A voter that hears no leader campaigns after a random time between these two.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub election_min: Duration,
    pub election_max: Duration,
}

impl Timing {
    fn tick(self) -> Duration {
        (self.election_min / ELECTION_TICKS as u32).max(Duration::from_millis(1))
    }

    /// The first tick after a heartbeat may come at once, and so does not count.
    fn election_ticks(self) -> std::ops::Range<usize> {
        let most = self.election_max.as_nanos() / self.tick().as_nanos();
        ELECTION_TICKS + 1..(most as usize).max(ELECTION_TICKS + 2) + 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub term: u64,
    pub index: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Committed {
    /// It takes the place of all that came before.
    Snapshot(Bytes),
    Entry(Bytes),
}

pub struct Member {
    id: u64,
    timing: Timing,
    random: fastrand::Rng,
    /// The time of the latest input.
    now: Instant,
    /// Its log runs ahead of the disk by what `writes` holds.
    raft: RawNode<Log>,
    durable: Log,
    writes: Writes,
    /// The last entry that has been put in `committed`, and the members as of that entry.
    applied: Position,
    roster: Roster,
    committed: Vec<Committed>,
    outbox: Vec<Message>,
    assembly: Assembly,
    next_tick: Instant,
    election_ticks: usize,
    haste: Option<Haste>,
    /// It does not campaign before this, because it has failed as a leader would, or is stopping.
    abstains_until: Instant,
    /// An order to campaign, which waits for the disk.
    summons: Option<eraftpb::Message>,
    /// What a leader knows of the others.
    contacts: BTreeMap<u64, Contact>,
    confirmations_asked: u64,
    confirmed: u64,
}

impl Member {
    pub fn new(id: u64, durable: Log, timing: Timing, seed: u64, now: Instant) -> Self {
        let Snapshot { term, index, data, roster, .. } = durable.last_snapshot().clone();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut member = Self {
            id,
            timing,
            now,
            raft: start_raft(id, durable.resumed_at(index, &roster), index, timing),
            durable,
            writes: Writes::default(),
            applied: Position { term, index },
            roster,
            committed: Vec::from_iter((index != 0).then_some(Committed::Snapshot(data))),
            outbox: Vec::new(),
            assembly: Assembly::default(),
            next_tick: now + timing.tick().mul_f64(random.f64()),
            election_ticks: ELECTION_TICKS,
            haste: None,
            abstains_until: now,
            summons: None,
            contacts: BTreeMap::new(),
            confirmations_asked: 0,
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

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub fn applied(&self) -> Position {
        self.applied
    }

    /// Whether it has no log yet. Until it has one it stores nothing, promises nothing and does not vote.
    pub fn is_blank(&self) -> bool {
        self.applied.index == 0
    }

    pub fn is_sole_voter(&self) -> bool {
        self.roster.voters().map(|peer| peer.raft_id).eq([self.id])
    }

    pub fn leads(&self) -> bool {
        self.raft.raft.state == StateRole::Leader
    }

    /// The term in which it leads, if it has applied everything from before that term and is not handing over.
    pub fn reign(&self) -> Option<u64> {
        let is_settled = self.applied.term == self.term() && self.raft.raft.lead_transferee.is_none();
        (self.leads() && is_settled).then(|| self.term())
    }

    pub fn take_messages(&mut self) -> Vec<Message> {
        std::mem::take(&mut self.outbox)
    }

    /// What has been committed since the last call, in order. At first that is the snapshot and the log.
    pub fn take_committed(&mut self) -> Vec<Committed> {
        std::mem::take(&mut self.committed)
    }

    /// Appends an entry if it reigns. The entry is committed if its index is applied while the reign lasts.
    pub fn propose(&mut self, now: Instant, data: Bytes) -> Option<Position> {
        self.now = now;
        self.reign()?;
        self.raft.propose(Vec::new(), data.into()).ok()?;
        Some(self.appended())
    }

    fn appended(&mut self) -> Position {
        let position = Position { term: self.term(), index: self.raft.raft.raft_log.last_index() };
        self.advance();
        position
    }

    /// Asks the voters whether it still leads. They have said so once [`Member::confirmed`] reaches the result.
    pub fn confirm(&mut self) -> Option<u64> {
        self.reign()?;
        self.confirmations_asked += 1;
        self.raft.read_index(self.confirmations_asked.to_be_bytes().into());
        self.advance();
        Some(self.confirmations_asked)
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    /// Takes a message from the member `from`. One that makes no sense is dropped, as if it had been lost.
    pub fn step(&mut self, now: Instant, from: u64, message: Message) {
        self.now = now;
        if from == self.id || from == raft::INVALID_ID || !self.accepts(&message) {
            return;
        }
        let whole = if message.is_snapshot() { self.assembly.add(message) } else { Some(message) };
        let Some(message) = whole.map(|message| message.into_raft(from)) else { return };
        let Some(message) = self.referee(message) else { return };
        // The crate refuses only what is meant for a member that it has forgotten.
        let _ = self.raft.step(message);
        self.advance();
        self.note_contact(from);
    }

    fn accepts(&self, message: &Message) -> bool {
        let last = self.raft.raft.raft_log.last_index();
        let is_current = message.term >= self.term();
        message.to == self.id
            && message.is_sound()
            && !self.writes.is_founding()
            && match message.message_type() {
                Some(MessageType::MsgHeartbeat) => !is_current || message.commit <= last,
                Some(MessageType::MsgAppend | MessageType::MsgSnapshot) => self.writes.have_room(),
                Some(MessageType::MsgAppendResponse) => message.term != self.term() || message.index <= last,
                _ => !self.is_blank(),
            }
    }

    /// Whether the sender has seen this member hold more than it does, as when a folder is restored from a copy.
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

    /// Does what Raft asks until it asks nothing more.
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

    fn apply(&mut self, entry: Entry) {
        self.applied = Position { term: entry.term, index: entry.index };
        if !entry.roster.is_empty() {
            self.adopt(entry.roster);
            self.store_commit(entry.index);
        }
        // Each new leader commits an empty entry.
        self.committed.extend((!entry.data.is_empty()).then_some(Committed::Entry(entry.data)));
        self.raft.advance_apply_to(entry.index);
    }

    /// Raft cannot take back what it has asked to be stored, but it does survive a crash. This is one.
    fn restart(&mut self) {
        let log = self.durable.resumed_at(self.applied.index, &self.roster);
        self.raft = start_raft(self.id, log, self.applied.index, self.timing);
        self.summons = None;
        self.on_new_role();
    }
}

fn start_raft(id: u64, log: Log, applied: u64, timing: Timing) -> RawNode<Log> {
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
