//! When a member campaigns: after Raft's election timeout, or at once if it knows that there is no leader.

use std::cmp::Reverse;
use std::time::Duration;

use raft::StateRole;
use raft::eraftpb::{self, MessageType};

use super::{ELECTION_TICKS, RaftMember};
use crate::host::Instant;

/// In a fast election the voters campaign in order, this far apart.
const STAGGER: Duration = Duration::from_millis(10);
/// A pre-vote fails while the other voters still follow the old leader, so it is retried soon.
const PRE_VOTE_BACKOFF: Duration = Duration::from_millis(50);
/// A real election needs two fsyncs. It gets this long, plus a multiple of the stagger, before it counts as a split
/// vote.
const ELECTION_GRACE: Duration = Duration::from_millis(300);
const STAGGERS_AFTER_ELECTION: u32 = 10;

/// A period in which a voter without a leader campaigns without waiting for its timeout. Safety never depends on it.
pub struct FastElection {
    next_try: Instant,
    ends: Instant,
    term: u64,
}

impl RaftMember {
    /// When to call [`RaftMember::on_time`]. The only member of a quorum needs no timer.
    pub fn deadline(&self) -> Option<Instant> {
        let is_only_member = self.is_sole_voter() && self.membership.members.len() == 1;
        (!is_only_member).then(|| {
            self.fast_election
                .as_ref()
                .map_or(self.next_tick, |fast_election| fast_election.next_try.min(self.next_tick))
        })
    }

    pub fn on_time(&mut self, now: Instant) {
        self.now = now;
        if now >= self.next_tick {
            // Missed ticks are skipped, because the messages that arrived meanwhile have not been read yet.
            self.next_tick = now + self.timing.tick();
            self.tick();
        }
        self.try_fast_election();
        self.advance();
    }

    fn tick(&mut self) {
        if self.leads() {
            self.raft.tick();
            if self.is_disk_stalled(self.now) {
                self.abstain(2 * self.timing.election_max);
                self.transfer_leadership(|_| true);
            }
            self.maintain_membership();
        } else if self.may_campaign() {
            // On each role change the library draws a timeout from the OS, which would make simulations unrepeatable.
            self.raft.raft.set_randomized_election_timeout(self.election_ticks);
            if self.raft.tick() {
                self.draw_election_timeout();
            }
        } else {
            self.raft.raft.election_elapsed += 1;
            if self.raft.raft.election_elapsed > ELECTION_TICKS && self.leader().is_some() {
                self.clear_leader();
            }
        }
    }

    fn may_campaign(&self) -> bool {
        let is_willing = !self.is_suspended && (self.now >= self.abstains_until || self.is_sole_voter());
        self.membership.votes(self.id) && self.raft.raft.promotable() && self.writes.are_done() && is_willing
    }

    /// Stops the member from campaigning for `span`. It still votes.
    pub fn abstain(&mut self, span: Duration) {
        self.abstains_until = self.abstains_until.max(self.now + span);
    }

    pub fn set_suspended(&mut self, is_suspended: bool) {
        self.is_suspended = is_suspended;
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended
    }

    pub(super) fn draw_election_timeout(&mut self) {
        self.election_ticks = self.random.usize(self.timing.election_ticks());
    }

    pub(super) fn on_new_role(&mut self) {
        self.draw_election_timeout();
        self.contacts.clear();
        self.expect_members();
        if self.leader().is_some() {
            self.fast_election = None;
        }
    }

    fn clear_leader(&mut self) {
        self.raft.raft.become_follower(self.term(), raft::INVALID_ID);
    }

    /// Called when `peer` is dead, or reports that it is not the leader in `term`.
    pub fn on_not_leading(&mut self, now: Instant, peer: u64, term: u64) {
        if self.leader() == Some(peer) && peer != self.id && term >= self.term() {
            self.clear_leader();
            self.advance();
            self.start_fast_election_without(now, peer);
        }
    }

    /// Campaigns soon if there is no leader. Called after an event that may let an election succeed.
    pub fn start_fast_election(&mut self, now: Instant) {
        self.start_fast_election_without(now, raft::INVALID_ID);
    }

    fn start_fast_election_without(&mut self, now: Instant, absent: u64) {
        self.now = now;
        if self.leader().is_none() && self.membership.votes(self.id) {
            let is_electing = self.raft.raft.state == StateRole::Candidate || !self.writes.are_done();
            let wait = if is_electing { ELECTION_GRACE } else { STAGGER * self.rank(absent) };
            self.fast_election =
                Some(FastElection { next_try: now + wait, ends: now + self.timing.election_min, term: self.term() });
            self.try_fast_election();
            self.advance();
        }
    }

    fn rank(&self, absent: u64) -> u32 {
        self.membership.voters().filter(|peer| peer.raft_id < self.id && peer.raft_id != absent).count() as u32
    }

    fn try_fast_election(&mut self) {
        let (now, term, stagger) = (self.now, self.term(), STAGGER * self.rank(raft::INVALID_ID));
        self.fast_election.take_if(|fast_election| now > fast_election.ends);
        let Some(fast_election) = self.fast_election.as_mut().filter(|fast_election| now >= fast_election.next_try)
        else {
            return;
        };
        if std::mem::replace(&mut fast_election.term, term) != term {
            fast_election.next_try = now + ELECTION_GRACE + stagger * STAGGERS_AFTER_ELECTION;
            return;
        }
        fast_election.next_try = now + PRE_VOTE_BACKOFF + stagger;
        if self.may_campaign() {
            self.raft.campaign().expect("a voter may campaign");
        }
    }

    /// Drops or defers election messages that Raft should not see yet.
    pub(super) fn filter_election_message(&mut self, message: eraftpb::Message) -> Option<eraftpb::Message> {
        match message.msg_type {
            MessageType::MsgTimeoutNow if self.now < self.abstains_until => None,
            MessageType::MsgTimeoutNow if !self.writes.are_done() => {
                self.deferred_timeout_now = Some(message);
                None
            }
            MessageType::MsgRequestPreVote if self.fast_election.is_some() && message.term == self.term() + 1 => {
                self.prefers_rival(&message).then_some(message)
            }
            _ => Some(message),
        }
    }

    /// Two voters that grant each other's pre-vote split the real vote. So in a fast election only the better candidate
    /// continues.
    fn prefers_rival(&mut self, rival: &eraftpb::Message) -> bool {
        let (log, state) = (&self.raft.raft.raft_log, self.raft.raft.state);
        let is_better =
            (rival.log_term, rival.index, Reverse(rival.from)) > (log.last_term(), log.last_index(), Reverse(self.id));
        if is_better {
            self.fast_election.iter_mut().for_each(|fast_election| {
                fast_election.next_try = fast_election.next_try.max(self.now + PRE_VOTE_BACKOFF)
            });
            if state == StateRole::PreCandidate {
                self.clear_leader();
            }
        } else if state == StateRole::PreCandidate && self.may_campaign() {
            // The rival may have ignored our first attempt, while it still followed the old leader.
            self.raft.campaign().expect("a voter may campaign");
            self.advance();
            return false;
        }
        true
    }

    /// Transfers leadership to the most caught-up `suitable` voter. Returns `false` if there is none, or if this member
    /// is not the leader.
    pub fn transfer_leadership(&mut self, suitable: impl Fn(u64) -> bool) -> bool {
        let Some(successor) = self.best_successor(suitable).filter(|_| self.leads()) else { return false };
        if self.raft.raft.lead_transferee.is_none() {
            self.raft.transfer_leader(successor);
            self.advance();
        }
        true
    }

    fn best_successor(&self, suitable: impl Fn(u64) -> bool) -> Option<u64> {
        // A voter without an address was started as a broker only, and never campaigns.
        let others = self
            .membership
            .voters()
            .filter(|peer| !peer.address.is_empty())
            .map(|peer| peer.raft_id)
            .filter(|&id| id != self.id && suitable(id));
        others.filter(|&id| self.is_responsive(id)).max_by_key(|&id| self.matched(id))
    }

    /// Steps down a leader that is no longer a voter. The library would let it keep leading.
    pub(super) fn resign(&mut self) {
        if let Some(successor) = self.best_successor(|_| true) {
            self.raft.raft.send_timeout_now(successor);
        }
        self.clear_leader();
    }
}
