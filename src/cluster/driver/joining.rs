//! Joining an existing cluster, and bootstrapping a new one.
//!
//! Only the configured voter with the lowest id bootstraps, and only after every other voter has just reported that its
//! directories are empty. The bootstrap snapshot lists their Raft ids, and they copy it from any node that has it. So a
//! crash at any point leads to the same cluster or to none yet, and no second cluster forms while one voter remembers
//! the first.

use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::connect::TargetState;
use super::link::QuorumLink;
use super::protocol::{ControllerRequest, JoinRequest, JoinResponse, PeerMismatch, are_different_clusters};
use super::{QuorumFailure, RaftDriver};
use crate::cluster::controller::ControllerError;
use crate::cluster::metadata::{self, Record};
use crate::cluster::raft::{Address, JoinStatus, Membership, Peer};
use crate::model::{NodeId, Uuid};

/// A startup that is waiting logs this after the first delay, and then at each interval.
const FIRST_REPORT_DELAY: Duration = Duration::from_secs(3);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

impl RaftDriver {
    /// Waits until the node is a member, and its image has everything that was committed before the call.
    pub async fn catch_up(self: &Rc<Self>) -> Result<Result<(), ControllerError>, QuorumFailure> {
        let refused = async {
            self.changed.until(|| self.join_failure().is_some()).await;
            Err(self.join_failure().expect("we have waited for it"))
        };
        let caught_up = async {
            // A sole voter needs no other node, but its settings may point at another cluster.
            if self.is_sole_voter() {
                let is_tried = |state: &TargetState| !matches!(state, TargetState::Pending);
                self.changed.until(|| self.targets.states.borrow().values().all(is_tried)).await;
            }
            loop {
                match self.call::<()>(ControllerRequest::CatchUp).await {
                    Err(ControllerError::Unavailable) => {}
                    result => return Ok(result),
                }
            }
        };
        let waiting = future::or(self.bootstrap_if_only_seed(), self.report_waiting());
        let result = future::or(refused, future::or(caught_up, waiting)).await;
        if matches!(result, Ok(Ok(()))) {
            self.has_caught_up.set(true);
        }
        result.inspect(|_| self.warn_of_outdated_settings())
    }

    /// Bootstraps a cluster if every seed turns out to be this node, under a name that only connecting reveals. Never
    /// completes.
    async fn bootstrap_if_only_seed<T>(self: &Rc<Self>) -> T {
        let (seeds, cluster) = (self.seeds(), &self.config.cluster);
        if cluster.is_controller && !seeds.is_empty() && cluster.voters.is_empty() {
            let is_myself = |seed| {
                matches!(self.targets.states.borrow().get(seed), Some(TargetState::Mismatch(PeerMismatch::Myself)))
            };
            self.changed.until(|| seeds.iter().all(is_myself)).await;
            if self.cluster_id() == Uuid::ZERO {
                self.bootstrap(self.host.random_uuid(), vec![self.me.clone()]);
            }
        }
        future::pending().await
    }

    fn warn_of_outdated_settings(&self) {
        let voters: Vec<_> = self.member.borrow().membership().voters().map(|peer| peer.node).collect();
        if self.config.cluster.is_standalone && voters.iter().any(|&voter| voter != self.me.node) {
            tracing::warn!(
                "the quorum has other voters now; name them in controller.quorum.bootstrap.servers, or this node \
                 bootstraps a second cluster if it is ever wiped"
            );
        }
        for absent in self.configured_voters().into_iter().filter(|id| !voters.contains(id)) {
            tracing::warn!(
                "node {absent} is in controller.quorum.voters but has no vote; unless it is replacing its former self, \
                 give it one with kafka-metadata-quorum.sh add-controller"
            );
        }
    }

    /// Fails only if a majority of the seeds mismatch, because a single mismatching node may be the misconfigured one.
    fn join_failure(&self) -> Option<QuorumFailure> {
        let (seeds, state) = (self.seeds(), self.targets.states.borrow());
        let mismatches = || {
            state.iter().filter_map(|(address, state)| match state {
                TargetState::Mismatch(mismatch) => Some((address, *mismatch)),
                _ => None,
            })
        };
        let of_seeds = mismatches().filter(|(address, _)| seeds.contains(address));
        let (myself, others): (Vec<_>, Vec<_>) = of_seeds.partition(|(_, mismatch)| *mismatch == PeerMismatch::Myself);
        let by_majority = others.first().copied().filter(|_| 2 * others.len() > seeds.len() - myself.len());
        let (address, mismatch) =
            by_majority.or(mismatches().find(|(_, mismatch)| *mismatch == PeerMismatch::Cloned))?;
        Some(QuorumFailure::Refused(format!("cannot join the controller at {address}: {mismatch}")))
    }

    async fn report_waiting<T>(&self) -> T {
        self.host.sleep(FIRST_REPORT_DELAY).await;
        loop {
            tracing::warn!("{}", self.describe_wait());
            self.host.sleep(REPORT_INTERVAL).await;
        }
    }

    pub fn describe_wait(&self) -> String {
        let describe = |(address, state): (&Address, &TargetState)| match state {
            TargetState::Pending => format!("{address} has not answered"),
            TargetState::Error(error) => format!("{address}: {error}"),
            TargetState::Mismatch(mismatch) => format!("{address}: {mismatch}"),
            TargetState::Node(link, response) => {
                let state = match response.cluster {
                    Uuid::ZERO if response.configured_voters != self.configured_voters() => {
                        "is empty, and lists other voters"
                    }
                    Uuid::ZERO => "is empty",
                    _ if response.membership.votes(link.peer.raft_id) => "is up",
                    _ => "is up, but has no vote",
                };
                format!("{address} (node {}) {state}", link.peer.node)
            }
        };
        let what = match self.cluster_id() {
            Uuid::ZERO if self.configured_voters().is_empty() => {
                "a cluster to join (to bootstrap one, its first start needs controller.quorum.voters)".into()
            }
            Uuid::ZERO => "a cluster to join, or for all of controller.quorum.voters to bootstrap one".into(),
            cluster => format!("a majority of the voters of cluster {cluster}"),
        };
        let states = self.targets.states.borrow();
        let others = states.iter().filter(|(_, states)| !matches!(states, TargetState::Mismatch(PeerMismatch::Myself)));
        format!("waiting for {what}: {}", Vec::from_iter(others.map(describe)).join("; "))
    }

    fn configured_voters(&self) -> Vec<NodeId> {
        let mut ids: Vec<_> = self.config.cluster.voters.iter().map(|voter| voter.id).collect();
        ids.sort_unstable();
        ids
    }

    /// Whether the node knows no leader, or the membership has the wrong address for it.
    pub(super) fn needs_to_join(&self) -> bool {
        let member = self.member.borrow();
        member.leader().is_none()
            || member.membership().member(member.id()).is_some_and(|me| me.address != self.me.address)
    }

    pub(super) fn send_join_to_all(self: &Rc<Self>) {
        self.links.open().iter().for_each(|link| self.send_join(link));
        self.with_member(|member, now| member.admit(now, self.me.clone()));
    }

    /// Tells the other nodes that this one now has a log, or has lost its leader.
    pub(super) fn announce(&self) {
        for link in self.links.open() {
            link.send(&self.join_response(JoinStatus::Open));
            self.send_join(&link);
        }
    }

    pub(super) fn send_join(&self, link: &QuorumLink) {
        let (member, address) = (self.member.borrow(), self.me.address.clone());
        let timeout = self.timing.election_min + self.timing.election_max;
        let is_final_attempt = self.targets.taken_since.get().is_some_and(|since| self.host.now() - since > timeout);
        link.send(&JoinRequest {
            cluster: self.cluster_id(),
            address,
            term: member.term(),
            leads: member.leads(),
            is_final_attempt,
        });
        link.expect_response(self.host.now());
    }

    pub(super) fn on_join_request(self: &Rc<Self>, link: &QuorumLink, request: JoinRequest) {
        if are_different_clusters(request.cluster, self.cluster_id()) {
            return link.close();
        }
        let (node, raft_id) = (link.peer.node, link.peer.raft_id);
        let admission = self.with_member(|member, now| {
            if !request.leads {
                member.on_not_leading(now, raft_id, request.term);
            }
            member.admit(now, Peer { node, raft_id, address: request.address, ..Peer::default() })
        });
        link.send(&JoinResponse { is_final_attempt: request.is_final_attempt, ..self.join_response(admission) });
    }

    fn join_response(&self, admission: JoinStatus) -> JoinResponse {
        let member = self.member.borrow();
        let membership = Membership {
            members: member.membership().voters().cloned().collect(),
            initial_voters: member.membership().initial_voters.clone(),
        };
        JoinResponse {
            cluster: self.cluster_id(),
            configured_voters: self.configured_voters(),
            membership,
            admission,
            is_final_attempt: false,
        }
    }

    /// The response is trusted only on a connection that we initiated.
    pub(super) fn on_join_response(self: &Rc<Self>, link: &Rc<QuorumLink>, response: JoinResponse) {
        if are_different_clusters(response.cluster, self.cluster_id())
            || !(response.membership.is_empty() || response.membership.is_valid())
        {
            return link.close();
        }
        let Some(address) = &link.outbound_to else { return };
        self.handle_admission(response.admission, response.is_final_attempt);
        if response.cluster != Uuid::ZERO {
            self.provisional_cluster_id.set(response.cluster);
            if !response.membership.is_empty()
                && response.membership.initial_voters.iter().any(|peer| peer.raft_id == self.me.raft_id)
            {
                self.bootstrap(response.cluster, response.membership.initial_voters.clone());
            }
        }
        self.targets.set_state(address, TargetState::Node(link.clone(), response));
        if let Some(initial_voters) = self.initial_voters() {
            self.bootstrap(self.host.random_uuid(), initial_voters);
        }
        self.connect_to_targets();
        self.changed.notify();
    }

    /// A node that has just died still counts as alive for a moment. So its replacement fails only on the response to
    /// its final attempt, not on the first response or a delayed earlier one.
    fn handle_admission(&self, admission: JoinStatus, is_final_attempt: bool) {
        let (now, since) = (self.host.now(), &self.targets.taken_since);
        match admission {
            JoinStatus::Open if self.leadership().is_some() => since.set(None),
            JoinStatus::Open => {}
            JoinStatus::Full => self.fail(QuorumFailure::ClusterFull),
            JoinStatus::NodeIdTaken if is_final_attempt => self.fail(QuorumFailure::NodeIdTaken(self.me.node)),
            JoinStatus::NodeIdTaken => since.set(since.get().or(Some(now))),
        }
    }

    /// All configured voters, if this node should bootstrap their cluster now.
    fn initial_voters(&self) -> Option<Vec<Peer>> {
        let (configured_voters, states) = (self.configured_voters(), self.targets.states.borrow());
        if self.cluster_id() != Uuid::ZERO || configured_voters.len() < 2 || configured_voters[0] != self.me.node {
            return None;
        }
        let initial_voter = |voter: &crate::config::Voter| {
            let address = Address { host: voter.host.clone(), port: voter.port };
            match states.get(&address) {
                _ if voter.id == self.me.node => Some(self.me.clone()),
                Some(TargetState::Node(link, response))
                    if link.peer.node == voter.id && response.configured_voters == configured_voters =>
                {
                    Some(Peer { node: voter.id, raft_id: link.peer.raft_id, address, ..Peer::default() })
                }
                _ => None,
            }
        };
        self.config.cluster.voters.iter().map(initial_voter).collect()
    }

    /// Does nothing if the node already has a log.
    pub(super) fn bootstrap(self: &Rc<Self>, cluster: Uuid, initial_voters: Vec<Peer>) {
        let membership = Membership::from_initial_voters(initial_voters);
        if membership.is_valid() {
            self.with_member(|member, _| member.bootstrap(membership, metadata::encode([Record::Cluster(cluster)])));
        }
    }
}
