//! When a member campaigns: after Raft's timeout, or at once if it knows that there is no leader.

use std::cmp::Reverse;
use std::time::Duration;

use raft::StateRole;
use raft::eraftpb::{self, MessageType};

use super::{ELECTION_TICKS, Member};
use crate::host::Instant;

/// Voters in haste take turns, this far apart.
const TURN: Duration = Duration::from_millis(10);
/// A pre-vote fails while the others still believe in the leader, so it is soon tried again.
const RETRY: Duration = Duration::from_millis(50);
/// A real election needs two syncs, and is given this long, and a multiple of the turn, before it counts as split.
const ELECTION: Duration = Duration::from_millis(300);
const TURNS_AFTER_ELECTION: u32 = 10;

/// A while in which a voter without a leader does not wait for its timeout. Safety never depends on it.
pub struct Haste {
    next_try: Instant,
    ends: Instant,
    term: u64,
}

impl Member {
    /// When to call [`Member::on_time`]. A member that is alone has no use for time.
    pub fn deadline(&self) -> Option<Instant> {
        let is_alone = self.is_sole_voter() && self.roster.members.len() == 1;
        (!is_alone).then(|| self.haste.as_ref().map_or(self.next_tick, |haste| haste.next_try.min(self.next_tick)))
    }

    pub fn on_time(&mut self, now: Instant) {
        self.now = now;
        if now >= self.next_tick {
            // Ticks that were missed are not made up for: what the others sent meanwhile has not been read yet.
            self.next_tick = now + self.timing.tick();
            self.tick();
        }
        self.try_in_haste();
        self.advance();
    }

    fn tick(&mut self) {
        if self.leads() {
            self.raft.tick();
            if self.lags_for_its_disk(self.now) {
                self.abstain(2 * self.timing.election_max);
                self.hand_over(|_| true);
            }
            self.tend_roster();
        } else if self.may_campaign() {
            // With each change of role the crate draws one from the operating system, which no simulation could replay.
            self.raft.raft.set_randomized_election_timeout(self.election_ticks);
            if self.raft.tick() {
                self.draw_election_timeout();
            }
        } else {
            self.raft.raft.election_elapsed += 1;
            if self.raft.raft.election_elapsed > ELECTION_TICKS && self.leader().is_some() {
                self.forget_leader();
            }
        }
    }

    fn may_campaign(&self) -> bool {
        let is_willing = self.now >= self.abstains_until || self.is_sole_voter();
        self.roster.votes(self.id) && self.raft.raft.promotable() && self.writes.are_done() && is_willing
    }

    /// Keeps it from campaigning for a while. It still votes.
    pub fn abstain(&mut self, span: Duration) {
        self.abstains_until = self.abstains_until.max(self.now + span);
    }

    pub(super) fn draw_election_timeout(&mut self) {
        self.election_ticks = self.random.usize(self.timing.election_ticks());
    }

    pub(super) fn on_new_role(&mut self) {
        self.draw_election_timeout();
        self.contacts.clear();
        self.expect_members();
        if self.leader().is_some() {
            self.haste = None;
        }
    }

    fn forget_leader(&mut self) {
        self.raft.raft.become_follower(self.term(), raft::INVALID_ID);
    }

    /// `peer` is dead, or says that it does not lead in `term`.
    pub fn on_not_leading(&mut self, now: Instant, peer: u64, term: u64) {
        if self.leader() == Some(peer) && peer != self.id && term >= self.term() {
            self.forget_leader();
            self.advance();
            self.hurry_without(now, peer);
        }
    }

    /// Campaigns soon if there is no leader, because something has happened that may let an election succeed.
    pub fn hurry(&mut self, now: Instant) {
        self.hurry_without(now, raft::INVALID_ID);
    }

    fn hurry_without(&mut self, now: Instant, absent: u64) {
        self.now = now;
        if self.leader().is_none() && self.roster.votes(self.id) {
            let is_electing = self.raft.raft.state == StateRole::Candidate || !self.writes.are_done();
            let wait = if is_electing { ELECTION } else { TURN * self.rank(absent) };
            self.haste = Some(Haste { next_try: now + wait, ends: now + self.timing.election_min, term: self.term() });
            self.try_in_haste();
            self.advance();
        }
    }

    fn rank(&self, absent: u64) -> u32 {
        self.roster.voters().filter(|peer| peer.raft_id < self.id && peer.raft_id != absent).count() as u32
    }

    fn try_in_haste(&mut self) {
        let (now, term, turn) = (self.now, self.term(), TURN * self.rank(raft::INVALID_ID));
        self.haste.take_if(|haste| now > haste.ends);
        let Some(haste) = self.haste.as_mut().filter(|haste| now >= haste.next_try) else { return };
        if std::mem::replace(&mut haste.term, term) != term {
            haste.next_try = now + ELECTION + turn * TURNS_AFTER_ELECTION;
            return;
        }
        haste.next_try = now + RETRY + turn;
        if self.may_campaign() {
            self.raft.campaign().expect("a voter may campaign");
        }
    }

    /// Holds back the messages about elections that Raft would be better off without for now.
    pub(super) fn referee(&mut self, message: eraftpb::Message) -> Option<eraftpb::Message> {
        match message.msg_type {
            MessageType::MsgTimeoutNow if self.now < self.abstains_until => None,
            MessageType::MsgTimeoutNow if !self.writes.are_done() => {
                self.summons = Some(message);
                None
            }
            MessageType::MsgRequestPreVote if self.haste.is_some() && message.term == self.term() + 1 => {
                self.prefers_rival(&message).then_some(message)
            }
            _ => Some(message),
        }
    }

    /// Two voters that grant each other's pre-vote split the real one. So in haste only the better of them goes on.
    fn prefers_rival(&mut self, rival: &eraftpb::Message) -> bool {
        let (log, state) = (&self.raft.raft.raft_log, self.raft.raft.state);
        let is_better =
            (rival.log_term, rival.index, Reverse(rival.from)) > (log.last_term(), log.last_index(), Reverse(self.id));
        if is_better {
            self.haste.iter_mut().for_each(|haste| haste.next_try = haste.next_try.max(self.now + RETRY));
            if state == StateRole::PreCandidate {
                self.forget_leader();
            }
        } else if state == StateRole::PreCandidate && self.may_campaign() {
            // The rival may have ignored our first try, when it still believed in the leader.
            self.raft.campaign().expect("a voter may campaign");
            self.advance();
            return false;
        }
        true
    }

    /// Asks the most advanced of the `suitable` voters to lead. False if there is none, or if this one does not lead.
    pub fn hand_over(&mut self, suitable: impl Fn(u64) -> bool) -> bool {
        let Some(heir) = self.best_successor(suitable).filter(|_| self.leads()) else { return false };
        if self.raft.raft.lead_transferee.is_none() {
            self.raft.transfer_leader(heir);
            self.advance();
        }
        true
    }

    fn best_successor(&self, suitable: impl Fn(u64) -> bool) -> Option<u64> {
        // A voter without an address has been started as a mere broker, and never campaigns.
        let others = self
            .roster
            .voters()
            .filter(|peer| !peer.address.is_empty())
            .map(|peer| peer.raft_id)
            .filter(|&id| id != self.id && suitable(id));
        others.filter(|&id| self.is_responsive(id)).max_by_key(|&id| self.matched(id))
    }

    /// For a leader that has lost its vote, which the crate would let go on.
    pub(super) fn abdicate(&mut self) {
        if let Some(heir) = self.best_successor(|_| true) {
            self.raft.raft.send_timeout_now(heir);
        }
        self.forget_leader();
    }
}
