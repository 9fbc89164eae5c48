//! The rules for nodes: registration, sessions, fencing and leaving.

use super::broker_config::session_timeout;
use super::command::Command;
use super::{Controller, Draft, Refusal, respread};
use crate::cluster::metadata::{Image, Node, PEER_VERSIONS, Record, Standing};
use crate::host::Instant;
use crate::model::{Incarnation, NodeId, Set, Uuid};
use crate::protocol::wire::message;

message! {
    /// Announces a start of a node, and leaves it fenced.
    pub struct Registration {
        node: Node,
        /// The incarnation under which the node last stopped with everything synced.
        stopped_cleanly_as: Option<Incarnation>,
    }

    pub struct Heartbeat {
        node: NodeId,
        incarnation: Incarnation,
        wish: Standing,
    }

    /// Forgets a node that will not come back.
    pub struct Unregister {
        node: NodeId,
    }
}

/// What is left of the logs that a node had under its last incarnation.
#[derive(Clone, Copy)]
enum Logs {
    Intact,
    /// What had not been synced may be lost: the machine went down, its disk was mounted again, or an fsync failed.
    Doubtful,
    Gone,
}

impl Registration {
    fn check(&self, image: &Image) -> Result<(), Refusal> {
        let Node { id, cores, folder, peer_version_min: min, peer_version_max: max, .. } = self.node;
        if !(0..NodeId::LIMIT).contains(&id.0) || cores == 0 {
            return Err(Refusal::InvalidRequest(format!("there can be no node {id} with {cores} cores")));
        }
        if self.node.process == Uuid::ZERO {
            return Err(Refusal::InvalidRequest("a registration must name its process".into()));
        }
        if image.node(id).is_some_and(|former| !former.is_fenced() && former.folder != folder) {
            return Err(Refusal::IdTaken(format!("node.id {id} is taken by a running node with other data folders")));
        }
        check_addresses(image, &self.node)?;
        let others = image.nodes().filter(|other| other.id != id && !other.is_fenced());
        let (lowest, highest) = others.fold(PEER_VERSIONS.into_inner(), |(lowest, highest), other| {
            (lowest.max(other.peer_version_min), highest.min(other.peer_version_max))
        });
        if min.max(lowest) > max.min(highest) {
            return Err(Refusal::Incompatible(format!(
                "node {id} speaks versions {min} to {max} of the peer protocol, and the cluster {lowest} to {highest}"
            )));
        }
        Ok(())
    }

    fn logs(&self, former: Option<&Node>) -> Logs {
        match former.filter(|former| former.folder == self.node.folder) {
            Some(former) if former.boot == self.node.boot => Logs::Intact,
            Some(former) if self.stopped_cleanly_as == Some(former.incarnation) => Logs::Intact,
            Some(_) => Logs::Doubtful,
            None => Logs::Gone,
        }
    }
}

impl Command for Registration {
    type Reply = Incarnation;

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<Incarnation, Refusal> {
        let (image, id) = (draft.image(), self.node.id);
        self.check(image)?;
        let former = image.node(id);
        if let Some(same) = former.filter(|former| former.process == self.node.process) {
            return Ok(same.incarnation);
        }
        let (logs, incarnation) = (self.logs(former), Incarnation(image.last_incarnation().0 + 1));
        let (is_new, has_other_cores) = (former.is_none(), former.is_none_or(|former| former.cores != self.node.cores));
        controller.heard.remove(&id);
        draft.push(Record::Node(Node { incarnation, standing: Standing::Fenced, ..self.node.clone() }));
        controller.revise_all(now, draft, |revision| match (revision.state.replica_on(id), logs) {
            (Some(replica), Logs::Doubtful) => revision.doubt(replica),
            (Some(replica), Logs::Gone) => revision.disqualify(replica),
            _ => {}
        });
        if has_other_cores {
            let moves = respread::moves(draft.image(), &self.node);
            controller.revise(now, draft, moves, |revision, (from, to)| revision.rename(from, to));
        }
        if is_new {
            controller.grow_coordinator_topics(now, draft);
        }
        Ok(incarnation)
    }
}

impl Command for Heartbeat {
    type Reply = ();

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<(), Refusal> {
        let node = current(draft.image(), self.node, self.incarnation)?;
        if node.is_fenced() && self.wish == Standing::Live {
            // Nodes that start together are all fenced when they register.
            check_addresses(draft.image(), node)?;
        }
        let standing = match (node.standing, self.wish) {
            // The first is an old heartbeat that was overtaken, and in the second there is nothing to hand over.
            (kept @ Standing::Leaving, Standing::Live) | (kept @ Standing::Fenced, Standing::Leaving) => kept,
            (_, wish) => wish,
        };
        let timeout = session_timeout(&controller.config, draft.image(), self.node);
        let expiry = (self.node != controller.config.node_id).then(|| now + timeout);
        controller.sessions.insert(self.node, expiry);
        let is_news = controller.heard.insert(self.node);
        if !controller.set_standing(now, draft, &[self.node], standing) && is_news {
            controller.revise_all(now, draft, |_| {});
        }
        // This draft may be dropped.
        controller.has_reviewed &= !is_news;
        Ok(())
    }
}

impl Command for Unregister {
    type Reply = ();

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<(), Refusal> {
        draft.image().node(self.node).ok_or(Refusal::UnknownNode)?;
        draft.push(Record::NodeRemoved(self.node));
        controller.revise_all(now, draft, |revision| {
            revision.state.replica_on(self.node).into_iter().for_each(|replica| revision.disqualify(replica));
        });
        Ok(())
    }
}

impl Controller {
    /// Fences a node whose process is known to be dead. Should that be wrong, its next heartbeat brings it back.
    pub fn on_gone(&mut self, now: Instant, draft: &mut Draft, node: NodeId, incarnation: Incarnation) {
        if current(draft.image(), node, incarnation).is_ok() {
            self.set_standing(now, draft, &[node], Standing::Fenced);
        }
    }

    pub(super) fn expire_sessions(&mut self, now: Instant, draft: &mut Draft) {
        let timeout = |id| session_timeout(&self.config, draft.image(), id);
        // It is we who were away, and the heartbeats wait unread.
        for (&id, expiry) in self.sessions.iter_mut().filter(|(id, _)| now > self.next_tick + timeout(**id) / 2) {
            *expiry = expiry.map(|_| now + timeout(id));
        }
        self.sessions.retain(|&id, _| draft.image().node(id).is_some());
        let mut has_expired =
            |id| self.sessions.entry(id).or_insert(Some(now + timeout(id))).is_some_and(|due| due <= now);
        let running = draft.image().nodes().filter(|node| !node.is_fenced());
        let silent: Vec<_> = running.map(|node| node.id).filter(|&id| has_expired(id)).collect();
        for &id in &silent {
            tracing::warn!("fencing node {id}, which has sent no heartbeat for {:?}", timeout(id));
        }
        self.set_standing(now, draft, &silent, Standing::Fenced);
    }

    /// Nodes that go together are fenced together, so that none of them is elected in between. Returns whether any changed.
    fn set_standing(&self, now: Instant, draft: &mut Draft, nodes: &[NodeId], standing: Standing) -> bool {
        let changes = |id: &&NodeId| draft.image().node(**id).is_some_and(|node| node.standing != standing);
        let changed: Vec<_> = nodes.iter().filter(changes).collect();
        if !changed.is_empty() {
            changed.iter().for_each(|&&id| draft.push(Record::Standing(id, standing)));
            self.revise_all(now, draft, |_| {});
        }
        !changed.is_empty()
    }
}

/// Clients would send both brokers' requests to one of them. A fenced node may have been replaced at its address.
fn check_addresses(image: &Image, node: &Node) -> Result<(), Refusal> {
    let ours: Set<_> = node.addresses().collect();
    for other in image.nodes().filter(|other| other.id != node.id && !other.is_fenced()) {
        if let Some((host, port)) = other.addresses().find(|address| ours.contains(address)) {
            return Err(Refusal::AddressTaken(format!(
                "nodes {} and {} both advertise {host}:{port}, since core k advertises its listener's port + k × \
                 core.port.step; change advertised.listeners or core.port.step",
                node.id, other.id
            )));
        }
    }
    Ok(())
}

/// The node, unless it has registered again or been removed since it was given `incarnation`.
pub(super) fn current(image: &Image, node: NodeId, incarnation: Incarnation) -> Result<&Node, Refusal> {
    Some(image.node(node).ok_or(Refusal::UnknownNode)?)
        .filter(|node| node.incarnation == incarnation)
        .ok_or(Refusal::StaleIncarnation)
}
