//! The wait at startup, until the node has joined its cluster and caught up with the metadata log.

use std::time::Duration;

use futures_lite::future;

use super::QuorumFailure;
use super::address_change::ADDRESS_CHANGE_REMEDY;
use super::context::DriverContext;
use super::forwarder::Forwarder;
use super::protocol::{ControllerRequest, PeerMismatch};
use super::raft_client::RaftClient;
use super::targets::{TargetState, Targets};
use crate::cluster::controller::ControllerError;
use crate::cluster::raft::Address;
use crate::model::Uuid;

/// A startup that is waiting logs this after the first delay, and then at each interval.
const FIRST_REPORT_DELAY: Duration = Duration::from_secs(3);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub struct Startup<'a> {
    context: &'a DriverContext,
    raft: &'a RaftClient,
    targets: &'a Targets,
}

impl<'a> Startup<'a> {
    pub fn new(context: &'a DriverContext, raft: &'a RaftClient, targets: &'a Targets) -> Self {
        Self { context, raft, targets }
    }

    /// Waits until the node is a member, and its image has everything that was committed before the call.
    pub async fn catch_up(&self, forwarder: &Forwarder) -> Result<Result<(), ControllerError>, QuorumFailure> {
        let refused = async {
            self.context.until(|| self.join_failure().is_some()).await;
            Err(self.join_failure().expect("we have waited for it"))
        };
        let caught_up = async {
            self.context.until(|| !self.raft.has_moved()).await;
            // A sole voter needs no other node, but its settings may point at another cluster.
            if self.raft.member().is_sole_voter() {
                let is_tried = |state: &TargetState| !matches!(state, TargetState::Pending);
                self.context.until(|| self.targets.states().values().all(is_tried)).await;
            }
            loop {
                match forwarder.call::<()>(ControllerRequest::CatchUp).await {
                    Err(ControllerError::Unavailable) => {}
                    result => return Ok(result),
                }
            }
        };
        let waiting = future::or(self.bootstrap_if_only_seed(), self.report_waiting());
        future::or(refused, future::or(caught_up, waiting)).await.inspect(|_| self.warn_of_outdated_settings())
    }

    /// Bootstraps a cluster if every seed turns out to be this node, under a name that only connecting reveals. Never
    /// completes.
    async fn bootstrap_if_only_seed<T>(&self) -> T {
        let (seeds, cluster) = (self.context.seeds(), &self.context.config.cluster);
        if cluster.is_controller && !seeds.is_empty() && cluster.voters.is_empty() {
            let is_myself = |seed| self.targets.states().get(seed).is_some_and(TargetState::is_myself);
            self.context.until(|| seeds.iter().all(is_myself)).await;
            if self.raft.cluster_id() == Uuid::ZERO {
                self.raft.bootstrap(self.context.host.random_uuid(), vec![self.context.me.clone()]);
            }
        }
        future::pending().await
    }

    fn warn_of_outdated_settings(&self) {
        let voters: Vec<_> = self.raft.member().membership().voters().map(|peer| peer.node).collect();
        if self.context.config.cluster.is_standalone && voters.iter().any(|&voter| voter != self.context.me.node) {
            tracing::warn!(
                "the quorum has other voters now; name them in controller.quorum.bootstrap.servers, or this node \
                 bootstraps a second cluster if it is ever wiped"
            );
        }
        for absent in self.context.configured_voters().into_iter().filter(|id| !voters.contains(id)) {
            tracing::warn!(
                "node {absent} is in controller.quorum.voters but has no vote; unless it is replacing its former self, \
                 give it one with kafka-metadata-quorum.sh add-controller"
            );
        }
    }

    /// Fails only if a majority of the seeds mismatch, because a single mismatching node may be the misconfigured one.
    fn join_failure(&self) -> Option<QuorumFailure> {
        let (seeds, states) = (self.context.seeds(), self.targets.states());
        let mismatches = || {
            states.iter().filter_map(|(address, state)| match state {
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
        self.context.host.sleep(FIRST_REPORT_DELAY).await;
        loop {
            tracing::warn!("{}", self.describe_wait());
            self.context.host.sleep(REPORT_INTERVAL).await;
        }
    }

    pub fn describe_wait(&self) -> String {
        let describe = |(address, state): (&Address, &TargetState)| match state {
            TargetState::Pending => format!("{address} has not answered"),
            TargetState::Error(error) => format!("{address}: {error}"),
            TargetState::Mismatch(mismatch) => format!("{address}: {mismatch}"),
            TargetState::Node(peer, response) => {
                let state = match response.cluster {
                    Uuid::ZERO if response.configured_voters != self.context.configured_voters() => {
                        "is empty, and lists other voters"
                    }
                    Uuid::ZERO => "is empty",
                    _ if response.membership.is_empty() => "is waiting too",
                    _ if response.membership.votes(peer.raft_id) => "is up",
                    _ => "is up, but has no vote",
                };
                format!("{address} (node {}) {state}", peer.node)
            }
        };
        let what = match self.raft.cluster_id() {
            _ if self.raft.has_moved() => format!(
                "a node that has not moved, because this node's address differs from the one in its metadata log \
                 ({ADDRESS_CHANGE_REMEDY})"
            ),
            Uuid::ZERO if self.context.configured_voters().is_empty() => {
                "a cluster to join (to bootstrap one, its first start needs controller.quorum.voters)".into()
            }
            Uuid::ZERO => "a cluster to join, or for all of controller.quorum.voters to bootstrap one".into(),
            cluster => format!("a majority of the voters of cluster {cluster}"),
        };
        let states = self.targets.states();
        let others = states.iter().filter(|(_, state)| !state.is_myself());
        format!("waiting for {what}: {}", Vec::from_iter(others.map(describe)).join("; "))
    }
}
