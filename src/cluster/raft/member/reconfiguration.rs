//! Membership changes by the leader: admitting learners, replacing wiped voters, and adding and removing voters.

use std::time::Duration;

use raft::eraftpb::ConfChangeV2;

use super::{LogPosition, RaftMember};
use crate::cluster::raft::membership::MEMBERS_MAX;
use crate::cluster::raft::{Membership, Peer, format};
use crate::host::Instant;
use crate::model::NodeId;
use crate::protocol::wire::choice;

/// A learner that has been silent for this long is removed. It joins again when it returns.
const LEARNER_SILENCE_MAX: Duration = Duration::from_secs(600);

pub struct Contact {
    /// Since when the leader has expected to hear from the member.
    expected: Instant,
    last_contact: Option<Instant>,
    caught_up: Option<Instant>,
}

/// A member's replication progress, as the leader sees it.
pub struct MemberProgress {
    pub peer: Peer,
    pub matched: u64,
    pub last_contact: Option<Instant>,
    pub caught_up: Option<Instant>,
}

choice! {
    #[derive(Copy)]
    pub enum JoinStatus {
        /// The sender is a member, or should retry.
        Open = 0,
        /// Another member with the same node id is alive.
        NodeIdTaken = 1,
        Full = 2,
    }
}

choice! {
    #[derive(Copy, thiserror::Error)]
    pub enum VoterChangeError {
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
        #[error("the controller is a voter; remove it from the voters first")]
        StillVotes = 6,
    }
}

impl RaftMember {
    pub(super) fn apply_membership(&mut self, membership: Membership) {
        for change in self.membership.changes_to(&membership) {
            let change = ConfChangeV2 { changes: vec![change].into(), ..ConfChangeV2::default() };
            self.raft.apply_conf_change(&change).expect("a valid membership has a voter");
        }
        self.membership = membership;
        self.contacts.retain(|&id, _| self.membership.member(id).is_some());
        self.expect_members();
        if self.leads() && !self.membership.votes(self.id) {
            self.resign();
        } else if self.leads() {
            self.raft.ping();
        }
    }

    pub(super) fn expect_members(&mut self) {
        if self.leads() {
            for peer in &self.membership.members {
                self.contacts.entry(peer.raft_id).or_insert(Contact {
                    expected: self.now,
                    last_contact: None,
                    caught_up: None,
                });
            }
        }
    }

    pub(super) fn record_contact(&mut self, id: u64) {
        let is_caught_up = self.is_caught_up(id);
        if let Some(contact) = self.contacts.get_mut(&id) {
            contact.last_contact = Some(self.now);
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
        id == self.id || self.contacts.get(&id).is_some_and(|contact| self.is_recent(contact.last_contact))
    }

    fn keeps_up(&self, id: u64) -> bool {
        self.contacts.get(&id).is_some_and(|contact| self.is_recent(contact.caught_up))
    }

    fn silence(&self, id: u64) -> Duration {
        self.contacts
            .get(&id)
            .map_or(Duration::ZERO, |contact| self.now - contact.last_contact.unwrap_or(contact.expected))
    }

    /// Sends heartbeats now, so that a member that has just connected need not wait for the next.
    pub fn ping_followers(&mut self) {
        self.raft.ping();
        self.advance();
    }

    fn propose_membership(&mut self, membership: &Membership) -> Option<LogPosition> {
        self.active_term().filter(|_| !self.raft.raft.has_pending_conf())?;
        // The library requires a change here. The real changes are derived from the membership when it is applied.
        let change = ConfChangeV2 { changes: vec![<_>::default()].into(), ..ConfChangeV2::default() };
        self.raft.propose_conf_change(format::pack(membership).into(), change).ok()?;
        Some(self.appended())
    }

    /// Adds `joiner` as a learner, or records its new addresses. Does nothing unless this member is the leader.
    pub fn admit(&mut self, now: Instant, joiner: Peer) -> JoinStatus {
        self.now = now;
        if self.active_term().is_none() || joiner.raft_id == raft::INVALID_ID || !joiner.has_valid_addresses() {
            return JoinStatus::Open;
        }
        if let Some(known) = self.membership.member(joiner.raft_id) {
            if !known.has_addresses_of(&joiner) {
                let Peer { address, listeners, .. } = joiner;
                self.propose_membership(&self.membership.with(Peer { address, listeners, ..known.clone() }));
            }
            return JoinStatus::Open;
        }
        let same_node: Vec<_> = self.membership.members.iter().filter(|peer| peer.node == joiner.node).collect();
        if same_node.iter().any(|peer| self.is_responsive(peer.raft_id)) {
            return JoinStatus::NodeIdTaken;
        }
        if same_node.iter().any(|peer| self.silence(peer.raft_id) < self.timing.election_min) {
            return JoinStatus::Open;
        }
        let is_replacement =
            !joiner.address.is_empty() && same_node.iter().any(|peer| peer.votes || peer.is_replacement);
        let mut membership = self.membership.clone();
        membership.members.retain(|peer| peer.node != joiner.node || peer.votes);
        if membership.members.len() >= MEMBERS_MAX {
            return JoinStatus::Full;
        }
        self.propose_membership(&membership.with(Peer { votes: false, is_replacement, ..joiner }));
        JoinStatus::Open
    }

    /// Promotes replacements and removes silent learners. A replacement gets its vote only after its predecessor's is
    /// removed, so no majority ever needs the dead one.
    pub(super) fn maintain_membership(&mut self) {
        let learners = || self.membership.members.iter().filter(|peer| !peer.votes);
        let next = if let Some(replacement) = learners().find(|peer| peer.is_replacement && self.keeps_up(peer.raft_id))
        {
            match self.membership.voters().find(|voter| voter.node == replacement.node) {
                Some(predecessor) if predecessor.raft_id == self.id => self.membership.without(replacement.raft_id),
                Some(predecessor) => self.membership.without(predecessor.raft_id),
                None => self.membership.with(Peer { votes: true, is_replacement: false, ..replacement.clone() }),
            }
        } else {
            let lost = learners().find(|peer| !peer.is_replacement && self.silence(peer.raft_id) > LEARNER_SILENCE_MAX);
            let Some(lost) = lost else { return };
            self.membership.without(lost.raft_id)
        };
        self.propose_membership(&next);
    }

    /// Promotes the learner that matches `wanted` to a voter.
    pub fn add_voter(&mut self, now: Instant, wanted: impl Fn(&Peer) -> bool) -> Result<LogPosition, VoterChangeError> {
        self.now = now;
        let peer = self.membership.members.iter().find(|peer| wanted(peer)).ok_or(VoterChangeError::Unknown)?;
        if self.membership.voters().any(|voter| voter.node == peer.node) {
            return Err(VoterChangeError::Duplicate);
        }
        if peer.address.is_empty() {
            return Err(VoterChangeError::NoController);
        }
        if !self.keeps_up(peer.raft_id) {
            return Err(VoterChangeError::NotYet);
        }
        let membership = self.membership.with(Peer { votes: true, is_replacement: false, ..peer.clone() });
        self.propose_membership(&membership).ok_or(VoterChangeError::NotYet)
    }

    /// Demotes the voter that matches `wanted` to a learner.
    pub fn remove_voter(
        &mut self,
        now: Instant,
        wanted: impl Fn(&Peer) -> bool,
    ) -> Result<LogPosition, VoterChangeError> {
        self.now = now;
        let peer = self.membership.voters().find(|peer| wanted(peer)).ok_or(VoterChangeError::Unknown)?;
        let mut membership = self.membership.with(Peer { votes: false, ..peer.clone() });
        membership
            .members
            .iter_mut()
            .filter(|other| other.node == peer.node)
            .for_each(|other| other.is_replacement = false);
        let alive = membership.voters().filter(|voter| self.is_responsive(voter.raft_id)).count();
        match membership.voters().count() {
            0 => Err(VoterChangeError::LastVoter),
            left if alive <= left / 2 => Err(VoterChangeError::NoMajority),
            _ => self.propose_membership(&membership).ok_or(VoterChangeError::NotYet),
        }
    }

    /// Removes a controller that has no vote. One that is running would join again at once, so it is left as it is.
    pub fn remove_controller(&mut self, now: Instant, node: NodeId) -> Result<Option<LogPosition>, VoterChangeError> {
        self.now = now;
        if self.membership.voters().any(|voter| voter.node == node) {
            return Err(VoterChangeError::StillVotes);
        }
        let found = self.membership.members.iter().find(|peer| peer.node == node && !peer.address.is_empty());
        let raft_id = found.ok_or(VoterChangeError::Unknown)?.raft_id;
        if self.is_responsive(raft_id) {
            return Ok(None);
        }
        self.propose_membership(&self.membership.without(raft_id)).map(Some).ok_or(VoterChangeError::NotYet)
    }

    /// The commit index, and each member's progress. Only a leader knows the progress.
    pub fn progress(&self, now: Instant) -> (u64, Vec<MemberProgress>) {
        let of = |peer: &Peer| {
            let (last_contact, caught_up) = match self.contacts.get(&peer.raft_id) {
                _ if peer.raft_id == self.id => (Some(now), Some(now)),
                Some(contact) => (contact.last_contact, contact.caught_up),
                None => (None, None),
            };
            MemberProgress { peer: peer.clone(), matched: self.matched(peer.raft_id), last_contact, caught_up }
        };
        (self.raft.raft.raft_log.committed, self.membership.members.iter().map(of).collect())
    }
}
