//! How a leader changes the roster: it admits learners, lets heirs take over votes, and adds and removes voters.

use std::time::Duration;

use raft::eraftpb::ConfChangeV2;

use super::{Member, Position};
use crate::cluster::raft::roster::MEMBERS_MAX;
use crate::cluster::raft::{Peer, Roster, format};
use crate::host::Instant;
use crate::protocol::wire::choice;

/// A learner that has been silent for so long is dropped. It joins again when it returns.
const LEARNER_SILENCE_MAX: Duration = Duration::from_secs(600);

pub struct Contact {
    /// Since when the leader has expected to hear from it.
    expected: Instant,
    heard: Option<Instant>,
    caught_up: Option<Instant>,
}

/// How far a member is, as its leader knows.
pub struct Progress {
    pub peer: Peer,
    pub matched: u64,
    pub heard: Option<Instant>,
    pub caught_up: Option<Instant>,
}

choice! {
    #[derive(Copy)]
    pub enum Admission {
        /// It is a member, or should ask again.
        Open = 0,
        /// Another member with its node id is alive.
        Taken = 1,
        Full = 2,
    }
}

choice! {
    #[derive(Copy, thiserror::Error)]
    pub enum VoterRefusal {
        #[error("the node has not caught up, or another change of the voters is under way")]
        NotYet = 0,
        #[error("no such node with that directory id is known; DescribeQuorum lists the voters and the observers")]
        Unknown = 1,
        #[error("the node is a voter already")]
        Duplicate = 2,
        #[error("the node's process.roles lacks controller")]
        NoController = 3,
        #[error("the last voter cannot be removed")]
        LastVoter = 4,
        #[error("too few of the other voters are alive to go on without this one")]
        NoMajority = 5,
    }
}

impl Member {
    pub(super) fn adopt(&mut self, roster: Roster) {
        for change in self.roster.changes_to(&roster) {
            let change = ConfChangeV2 { changes: vec![change].into(), ..ConfChangeV2::default() };
            self.raft.apply_conf_change(&change).expect("a sound roster has a voter");
        }
        self.roster = roster;
        self.contacts.retain(|&id, _| self.roster.member(id).is_some());
        self.expect_members();
        if self.leads() && !self.roster.votes(self.id) {
            self.abdicate();
        } else if self.leads() {
            self.raft.ping();
        }
    }

    pub(super) fn expect_members(&mut self) {
        if self.leads() {
            for peer in &self.roster.members {
                self.contacts.entry(peer.raft_id).or_insert(Contact {
                    expected: self.now,
                    heard: None,
                    caught_up: None,
                });
            }
        }
    }

    pub(super) fn note_contact(&mut self, id: u64) {
        let is_caught_up = self.is_caught_up(id);
        if let Some(contact) = self.contacts.get_mut(&id) {
            contact.heard = Some(self.now);
            contact.caught_up = is_caught_up.then_some(self.now).or(contact.caught_up);
        }
    }

    pub(super) fn matched(&self, id: u64) -> u64 {
        self.raft.raft.prs().get(id).map_or(0, |progress| progress.matched)
    }

    fn is_caught_up(&self, id: u64) -> bool {
        self.matched(id) >= self.raft.raft.raft_log.committed
    }

    fn is_recent(&self, time: Option<Instant>) -> bool {
        time.is_some_and(|time| self.now - time < self.timing.election_min)
    }

    pub(super) fn is_responsive(&self, id: u64) -> bool {
        id == self.id || self.contacts.get(&id).is_some_and(|contact| self.is_recent(contact.heard))
    }

    fn keeps_up(&self, id: u64) -> bool {
        self.contacts.get(&id).is_some_and(|contact| self.is_recent(contact.caught_up))
    }

    fn silence(&self, id: u64) -> Duration {
        self.contacts.get(&id).map_or(Duration::ZERO, |contact| self.now - contact.heard.unwrap_or(contact.expected))
    }

    /// Sends heartbeats now, so that a member that has just connected need not wait for the next.
    pub fn greet_followers(&mut self) {
        self.raft.ping();
        self.advance();
    }

    fn propose_roster(&mut self, roster: &Roster) -> Option<Position> {
        self.reign().filter(|_| !self.raft.raft.has_pending_conf())?;
        // The crate wants to see a change in it. What is applied is worked out from the roster.
        let change = ConfChangeV2 { changes: vec![<_>::default()].into(), ..ConfChangeV2::default() };
        self.raft.propose_conf_change(format::pack(roster).into(), change).ok()?;
        Some(self.appended())
    }

    /// Makes `applicant` a learner, or notes its new address. Only a leader does anything.
    pub fn admit(&mut self, now: Instant, applicant: Peer) -> Admission {
        self.now = now;
        if self.reign().is_none() || applicant.raft_id == raft::INVALID_ID || !applicant.address.is_sound() {
            return Admission::Open;
        }
        if let Some(known) = self.roster.member(applicant.raft_id) {
            if known.address != applicant.address {
                self.propose_roster(&self.roster.with(Peer { address: applicant.address, ..known.clone() }));
            }
            return Admission::Open;
        }
        let namesakes: Vec<_> = self.roster.members.iter().filter(|peer| peer.node == applicant.node).collect();
        if namesakes.iter().any(|peer| self.is_responsive(peer.raft_id)) {
            return Admission::Taken;
        }
        if namesakes.iter().any(|peer| self.silence(peer.raft_id) < self.timing.election_min) {
            return Admission::Open;
        }
        let is_heir = !applicant.address.is_empty() && namesakes.iter().any(|peer| peer.votes || peer.is_heir);
        let mut roster = self.roster.clone();
        roster.members.retain(|peer| peer.node != applicant.node || peer.votes);
        if roster.members.len() >= MEMBERS_MAX {
            return Admission::Full;
        }
        self.propose_roster(&roster.with(Peer { votes: false, is_heir, ..applicant }));
        Admission::Open
    }

    /// An heir's vote is added after its predecessor's is gone, so that no majority ever needs the dead one.
    pub(super) fn tend_roster(&mut self) {
        let learners = || self.roster.members.iter().filter(|peer| !peer.votes);
        let next = if let Some(heir) = learners().find(|peer| peer.is_heir && self.keeps_up(peer.raft_id)) {
            match self.roster.voters().find(|voter| voter.node == heir.node) {
                Some(predecessor) if predecessor.raft_id == self.id => self.roster.without(heir.raft_id),
                Some(predecessor) => self.roster.without(predecessor.raft_id),
                None => self.roster.with(Peer { votes: true, is_heir: false, ..heir.clone() }),
            }
        } else {
            let lost = learners().find(|peer| !peer.is_heir && self.silence(peer.raft_id) > LEARNER_SILENCE_MAX);
            let Some(lost) = lost else { return };
            self.roster.without(lost.raft_id)
        };
        self.propose_roster(&next);
    }

    /// Gives a vote to the learner that is `wanted`.
    pub fn add_voter(&mut self, now: Instant, wanted: impl Fn(&Peer) -> bool) -> Result<Position, VoterRefusal> {
        self.now = now;
        let peer = self.roster.members.iter().find(|peer| wanted(peer)).ok_or(VoterRefusal::Unknown)?;
        if self.roster.voters().any(|voter| voter.node == peer.node) {
            return Err(VoterRefusal::Duplicate);
        }
        if peer.address.is_empty() {
            return Err(VoterRefusal::NoController);
        }
        if !self.keeps_up(peer.raft_id) {
            return Err(VoterRefusal::NotYet);
        }
        let roster = self.roster.with(Peer { votes: true, is_heir: false, ..peer.clone() });
        self.propose_roster(&roster).ok_or(VoterRefusal::NotYet)
    }

    /// Makes a learner of the voter that is `wanted`.
    pub fn remove_voter(&mut self, now: Instant, wanted: impl Fn(&Peer) -> bool) -> Result<Position, VoterRefusal> {
        self.now = now;
        let peer = self.roster.voters().find(|peer| wanted(peer)).ok_or(VoterRefusal::Unknown)?;
        let mut roster = self.roster.with(Peer { votes: false, ..peer.clone() });
        roster.members.iter_mut().filter(|other| other.node == peer.node).for_each(|other| other.is_heir = false);
        let alive = roster.voters().filter(|voter| self.is_responsive(voter.raft_id)).count();
        match roster.voters().count() {
            0 => Err(VoterRefusal::LastVoter),
            left if alive <= left / 2 => Err(VoterRefusal::NoMajority),
            _ => self.propose_roster(&roster).ok_or(VoterRefusal::NotYet),
        }
    }

    /// The index up to which the log is committed, and each member's progress. Only a leader knows the latter.
    pub fn progress(&self, now: Instant) -> (u64, Vec<Progress>) {
        let of = |peer: &Peer| {
            let (heard, caught_up) = match self.contacts.get(&peer.raft_id) {
                _ if peer.raft_id == self.id => (Some(now), Some(now)),
                Some(contact) => (contact.heard, contact.caught_up),
                None => (None, None),
            };
            Progress { peer: peer.clone(), matched: self.matched(peer.raft_id), heard, caught_up }
        };
        (self.raft.raft.raft_log.committed, self.roster.members.iter().map(of).collect())
    }
}
