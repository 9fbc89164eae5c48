//! Joining an existing cluster, and bootstrapping a new one.
//!
//! Only the configured voter with the lowest id bootstraps, and only after every other voter has just reported that its
//! directories are empty. The bootstrap snapshot lists their Raft ids, and they copy it from any node that has it. So a
//! crash at any point leads to the same cluster or to none yet, and no second cluster forms while one voter remembers
//! the first.

use std::cell::Cell;
use std::rc::Rc;

use super::QuorumFailure;
use super::context::DriverContext;
use super::link::{Direction, QuorumLink};
use super::protocol::{JoinRequest, JoinResponse, are_different_clusters};
use super::raft_client::RaftClient;
use super::targets::{TargetState, Targets};
use crate::cluster::raft::{Address, JoinStatus, Membership, Peer};
use crate::config::Voter;
use crate::host::Instant;
use crate::model::Uuid;

pub struct Joiner {
    context: Rc<DriverContext>,
    raft: Rc<RaftClient>,
    targets: Rc<Targets>,
    next_retry: Cell<Instant>,
    /// Since when the leader has been reporting that another node has our id.
    id_taken_since: Cell<Option<Instant>>,
}

impl Joiner {
    pub fn new(context: &Rc<DriverContext>, raft: &Rc<RaftClient>, targets: &Rc<Targets>) -> Rc<Self> {
        Rc::new(Self {
            context: context.clone(),
            raft: raft.clone(),
            targets: targets.clone(),
            next_retry: Cell::default(),
            id_taken_since: Cell::new(None),
        })
    }

    /// Asks again to join, if the node still needs to and has not just asked.
    pub fn retry_if_due(&self) {
        let now = self.context.host.now();
        if now >= self.next_retry.get() && self.needs_to_join() {
            self.next_retry.set(now + self.context.timing.election_min / 10);
            self.raft.links().open().iter().for_each(|link| self.send_request(link));
            self.raft.with_member(|member, now| member.admit(now, self.context.me.clone()));
        }
    }

    /// Whether the node knows no leader, or the membership has the wrong addresses for it.
    fn needs_to_join(&self) -> bool {
        let member = self.raft.member();
        member.leader().is_none()
            || member.membership().member(member.id()).is_some_and(|me| !me.has_addresses_of(&self.context.me))
    }

    /// Tells the other nodes that this one now has a log, or has lost its leader.
    pub fn announce(&self) {
        for link in self.raft.links().open() {
            link.send(&self.join_response(JoinStatus::Open));
            self.send_request(&link);
        }
    }

    pub fn send_request(&self, link: &QuorumLink) {
        let (member, Peer { address, listeners, .. }) = (self.raft.member(), self.context.me.clone());
        let timeout = self.context.timing.election_min + self.context.timing.election_max;
        let is_final_attempt = self.id_taken_since.get().is_some_and(|since| self.context.host.now() - since > timeout);
        link.send(&JoinRequest {
            cluster: self.raft.cluster_id(),
            address,
            term: member.term(),
            leads: member.leads(),
            is_final_attempt,
            listeners,
            has_moved: self.raft.has_moved(),
        });
        link.expect_response();
    }

    pub fn on_request(&self, link: &QuorumLink, request: JoinRequest) {
        if are_different_clusters(request.cluster, self.raft.cluster_id()) {
            return link.close();
        }
        // A node without a log has term 0, and cannot know whether it has moved.
        if !request.has_moved && request.term > 0 {
            self.raft.confirm_address();
        }
        let (node, raft_id) = (link.peer().node, link.peer().raft_id);
        let admission = self.raft.with_member(|member, now| {
            if !request.leads {
                member.on_not_leading(now, raft_id, request.term);
            }
            member.admit(
                now,
                Peer { node, raft_id, address: request.address, listeners: request.listeners, ..Peer::default() },
            )
        });
        link.send(&JoinResponse { is_final_attempt: request.is_final_attempt, ..self.join_response(admission) });
    }

    fn join_response(&self, admission: JoinStatus) -> JoinResponse {
        let member = self.raft.member();
        let membership = Membership {
            members: member.membership().voters().cloned().collect(),
            initial_voters: member.membership().initial_voters.clone(),
        };
        JoinResponse {
            cluster: self.raft.cluster_id(),
            configured_voters: self.context.configured_voters(),
            membership: if self.raft.has_moved() { Membership::default() } else { membership },
            admission,
            is_final_attempt: false,
        }
    }

    /// The response is trusted only on a connection that we initiated.
    pub fn on_response(&self, link: &QuorumLink, response: JoinResponse) {
        if are_different_clusters(response.cluster, self.raft.cluster_id())
            || !(response.membership.is_empty() || response.membership.is_valid())
        {
            return link.close();
        }
        let Direction::Outbound(address) = link.direction() else { return };
        self.handle_admission(response.admission, response.is_final_attempt);
        if response.cluster != Uuid::ZERO {
            self.raft.loader().set_provisional_cluster_id(response.cluster);
            if !response.membership.is_empty() {
                self.raft.confirm_address();
            }
            if !response.membership.is_empty()
                && response.membership.initial_voters.iter().any(|peer| peer.raft_id == self.context.me.raft_id)
            {
                self.raft.bootstrap(response.cluster, response.membership.initial_voters.clone());
            }
        }
        self.targets.set_state(address, TargetState::Node(*link.peer(), response));
        if let Some(initial_voters) = self.initial_voters() {
            self.raft.bootstrap(self.context.host.random_uuid(), initial_voters);
        }
        self.context.notify();
    }

    /// A node that has just died still counts as alive for a moment. So its replacement fails only on the response to
    /// its final attempt, not on the first response or a delayed earlier one.
    fn handle_admission(&self, admission: JoinStatus, is_final_attempt: bool) {
        let (now, since) = (self.context.host.now(), &self.id_taken_since);
        match admission {
            JoinStatus::Open if self.raft.leadership().is_some() => since.set(None),
            JoinStatus::Open => {}
            JoinStatus::Full => self.context.fail(QuorumFailure::ClusterFull),
            JoinStatus::NodeIdTaken if is_final_attempt => {
                self.context.fail(QuorumFailure::NodeIdTaken(self.context.me.node))
            }
            JoinStatus::NodeIdTaken => since.set(since.get().or(Some(now))),
        }
    }

    /// All configured voters, if this node should bootstrap their cluster now.
    fn initial_voters(&self) -> Option<Vec<Peer>> {
        let (configured_voters, states) = (self.context.configured_voters(), self.targets.states());
        if self.raft.cluster_id() != Uuid::ZERO
            || configured_voters.len() < 2
            || configured_voters[0] != self.context.me.node
        {
            return None;
        }
        let initial_voter = |voter: &Voter| {
            let address = Address { host: voter.host.clone(), port: voter.port };
            match states.get(&address) {
                _ if voter.id == self.context.me.node => Some(self.context.me.clone()),
                Some(TargetState::Node(peer, response))
                    if peer.node == voter.id && response.configured_voters == configured_voters =>
                {
                    Some(Peer { node: voter.id, raft_id: peer.raft_id, address, ..Peer::default() })
                }
                _ => None,
            }
        };
        self.context.config.cluster.voters.iter().map(initial_voter).collect()
    }
}
