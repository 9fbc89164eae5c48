//! Broker registration, heartbeat sessions, fencing and controlled shutdown (Kafka's ClusterControlManager).

use super::broker_config::session_timeout;
use super::command::Command;
use super::{Controller, ControllerError, MetadataDelta, broker_numbers, core_rebalance};
use crate::cluster::metadata::{BrokerState, Image, Node, PEER_VERSIONS, Record};
use crate::host::Instant;
use crate::model::{BrokerEpoch, NodeId, Set, Uuid};
use crate::protocol::wire::message;

message! {
    /// Registers a node after startup. The node starts out fenced.
    pub struct BrokerRegistration {
        node: Node,
        /// The broker epoch of the node's last clean shutdown, in which everything was fsynced.
        previous_broker_epoch: Option<BrokerEpoch>,
    }

    pub struct BrokerHeartbeat {
        node: NodeId,
        broker_epoch: BrokerEpoch,
        wanted_state: BrokerState,
    }

    /// Removes a node that will not come back.
    pub struct UnregisterBroker {
        node: NodeId,
    }
}

/// The state of the logs that a node had under its previous broker epoch.
#[derive(Clone, Copy)]
enum PreviousLogs {
    Intact,
    /// Data that was not fsynced may be lost: the machine went down, its disk was remounted, or an fsync failed.
    UncleanShutdown,
    Gone,
}

impl BrokerRegistration {
    fn check(&self, image: &Image) -> Result<(), ControllerError> {
        let Node { id, cores, directory_id: dir, peer_version_min: min, peer_version_max: max, .. } = self.node;
        if id.0 < 0 || cores == 0 {
            return Err(ControllerError::InvalidRequest(format!("there can be no node {id} with {cores} cores")));
        }
        if self.node.process == Uuid::ZERO {
            return Err(ControllerError::InvalidRequest("a registration must name its process".into()));
        }
        if image.node(id).is_some_and(|previous| !previous.is_fenced() && previous.directory_id != dir) {
            return Err(ControllerError::IdTaken(format!(
                "node.id {id} is taken by a running node with other data directories"
            )));
        }
        check_addresses(image, &self.node)?;
        let others = image.nodes().filter(|other| other.id != id && !other.is_fenced());
        let (lowest, highest) = others.fold(PEER_VERSIONS.into_inner(), |(lowest, highest), other| {
            (lowest.max(other.peer_version_min), highest.min(other.peer_version_max))
        });
        if min.max(lowest) > max.min(highest) {
            return Err(ControllerError::Incompatible(format!(
                "node {id} speaks versions {min} to {max} of the peer protocol, and the cluster {lowest} to {highest}"
            )));
        }
        Ok(())
    }

    fn logs(&self, previous: Option<&Node>) -> PreviousLogs {
        match previous.filter(|previous| previous.directory_id == self.node.directory_id) {
            Some(previous) if previous.boot == self.node.boot => PreviousLogs::Intact,
            Some(previous) if self.previous_broker_epoch == Some(previous.broker_epoch) => PreviousLogs::Intact,
            Some(_) => PreviousLogs::UncleanShutdown,
            None => PreviousLogs::Gone,
        }
    }
}

impl Command for BrokerRegistration {
    type Reply = BrokerEpoch;

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<BrokerEpoch, ControllerError> {
        let (image, id) = (delta.image(), self.node.id);
        self.check(image)?;
        let previous = image.node(id);
        if let Some(same) = previous.filter(|previous| previous.process == self.node.process) {
            return Ok(same.broker_epoch);
        }
        controller.check_members_can_read(&self.node)?;
        let (logs, broker_epoch) = (self.logs(previous), BrokerEpoch(image.last_broker_epoch().0 + 1));
        let (is_new, has_other_cores) =
            (previous.is_none(), previous.is_none_or(|previous| previous.cores != self.node.cores));
        controller.heartbeated.remove(&id);
        let assigned_numbers = broker_numbers::assign(image, &self.node);
        delta.push(Record::Node(Node {
            broker_epoch,
            state: BrokerState::Fenced,
            assigned_numbers,
            ..self.node.clone()
        }));
        controller.change_all_partitions(now, delta, |builder| match (builder.state.replica_on(id), logs) {
            (Some(replica), PreviousLogs::UncleanShutdown) if !builder.state.fsyncing.contains(&replica) => {
                builder.move_to_last_known_elr(replica);
            }
            (Some(replica), PreviousLogs::Gone) => builder.remove_from_isr_and_elr(replica),
            _ => {}
        });
        if has_other_cores {
            let moves = core_rebalance::moves(delta.image(), &self.node);
            controller.change_partitions(now, delta, moves, |builder, (from, to)| builder.move_to_core(from, to));
        }
        if is_new {
            controller.grow_coordinator_topics(now, delta);
        }
        Ok(broker_epoch)
    }
}

impl Command for BrokerHeartbeat {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        let node = node_at_epoch(delta.image(), self.node, self.broker_epoch)?;
        if node.is_fenced() && self.wanted_state == BrokerState::Unfenced {
            // Check again, because nodes that start together are all fenced when they register.
            check_addresses(delta.image(), node)?;
        }
        let state = match (node.state, self.wanted_state) {
            // The first case is a stale, reordered heartbeat. In the second, a fenced node has no leadership to move.
            (kept @ BrokerState::ControlledShutdown, BrokerState::Unfenced)
            | (kept @ BrokerState::Fenced, BrokerState::ControlledShutdown) => kept,
            (_, wanted_state) => wanted_state,
        };
        let timeout = session_timeout(&controller.config, delta.image(), self.node);
        let expiry = (self.node != controller.config.node_id).then(|| now + timeout);
        controller.sessions.insert(self.node, expiry);
        let is_first_heartbeat = controller.heartbeated.insert(self.node);
        if !controller.set_broker_state(now, delta, &[self.node], state) && is_first_heartbeat {
            controller.change_all_partitions(now, delta, |_| {});
        }
        // Reconcile again at the next tick, because this delta may be dropped.
        controller.has_reconciled &= !is_first_heartbeat;
        Ok(())
    }
}

impl Command for UnregisterBroker {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        delta.image().node(self.node).ok_or(ControllerError::UnknownNode)?;
        delta.push(Record::NodeRemoved(self.node));
        controller.change_all_partitions(now, delta, |builder| {
            builder
                .state
                .replica_on(self.node)
                .into_iter()
                .for_each(|replica| builder.remove_from_isr_and_elr(replica));
        });
        Ok(())
    }
}

impl Controller {
    /// Fences a node whose process is dead or silent. If that is wrong, its next heartbeat unfences it.
    pub fn fence_at_once(&mut self, now: Instant, delta: &mut MetadataDelta, node: NodeId, broker_epoch: BrokerEpoch) {
        if node_at_epoch(delta.image(), node, broker_epoch).is_ok() {
            self.set_broker_state(now, delta, &[node], BrokerState::Fenced);
        }
    }

    pub(super) fn expire_sessions(&mut self, now: Instant, delta: &mut MetadataDelta) {
        let timeout = |id| session_timeout(&self.config, delta.image(), id);
        // The controller itself stalled, and heartbeats may be waiting unread, so renew the sessions.
        for (&id, expiry) in self.sessions.iter_mut().filter(|(id, _)| now > self.next_tick + timeout(**id) / 2) {
            *expiry = expiry.map(|_| now + timeout(id));
        }
        self.sessions.retain(|&id, _| delta.image().node(id).is_some());
        let mut has_expired =
            |id| self.sessions.entry(id).or_insert(Some(now + timeout(id))).is_some_and(|due| due <= now);
        let running = delta.image().nodes().filter(|node| !node.is_fenced());
        let expired: Vec<_> = running.map(|node| node.id).filter(|&id| has_expired(id)).collect();
        for &id in &expired {
            tracing::warn!("fencing node {id}, which has sent no heartbeat for {:?}", timeout(id));
        }
        self.set_broker_state(now, delta, &expired, BrokerState::Fenced);
    }

    /// Changes all of `nodes` at once, so that none is elected while the others are being fenced. Returns whether any
    /// changed.
    fn set_broker_state(&self, now: Instant, delta: &mut MetadataDelta, nodes: &[NodeId], state: BrokerState) -> bool {
        let changes = |id: &&NodeId| delta.image().node(**id).is_some_and(|node| node.state != state);
        let changed: Vec<_> = nodes.iter().filter(changes).collect();
        if !changed.is_empty() {
            changed.iter().for_each(|&&id| delta.push(Record::BrokerState(id, state)));
            // Rebuilding a partition removes fenced brokers from its ISR, and elects a leader if it needs one.
            self.change_all_partitions(now, delta, |_| {});
        }
        !changed.is_empty()
    }
}

/// Rejects an address that an unfenced node advertises, since clients would send both brokers' requests to one of them.
/// A fenced node may have been replaced at its address.
fn check_addresses(image: &Image, node: &Node) -> Result<(), ControllerError> {
    let ours: Set<_> = node.addresses().collect();
    for other in image.nodes().filter(|other| other.id != node.id && !other.is_fenced()) {
        if let Some((host, port)) = other.addresses().find(|address| ours.contains(address)) {
            return Err(ControllerError::AddressTaken(format!(
                "nodes {} and {} both advertise {host}:{port}; with advertised.brokers=cores, core k advertises its \
                 listener's port + k × core.port.step; change advertised.listeners or core.port.step",
                node.id, other.id
            )));
        }
    }
    Ok(())
}

/// The node, unless it has registered again or been removed since it got `broker_epoch`.
pub(super) fn node_at_epoch(image: &Image, node: NodeId, broker_epoch: BrokerEpoch) -> Result<&Node, ControllerError> {
    Some(image.node(node).ok_or(ControllerError::UnknownNode)?)
        .filter(|node| node.broker_epoch == broker_epoch)
        .ok_or(ControllerError::StaleBrokerEpoch)
}
