//! Keeps metadata that needs a newer peer version out of the log until every node can read it (Kafka's
//! FeatureControlManager).

use super::{Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::{Node, Record};
use crate::model::NodeId;

impl Controller {
    /// Dedicated controllers do not register, so the driver reports the Raft members that are not covered by a
    /// registration, each with the highest peer version that its link shows. `None` means that it has no link.
    pub fn set_member_versions(&mut self, versions: Vec<(NodeId, Option<i16>)>) {
        self.member_versions = versions;
    }

    /// A dedicated controller of an older release could not read the broker ids of such a node, and once active would
    /// refuse every registration. One that is not connected does not count, so that a cluster can start without it.
    pub(super) fn check_members_can_read(&self, node: &Node) -> Result<(), ControllerError> {
        let is_older = |max: Option<i16>| max.is_some_and(|max| max < node.peer_version_min);
        match self.member_versions.iter().find(|&&(member, max)| member != node.id && is_older(max)) {
            Some((member, _)) => Err(ControllerError::Incompatible(format!("node {member} runs an older release"))),
            None => Ok(()),
        }
    }

    /// Call it after every other check, just before the record that needs `version`. From its first success on, the
    /// log says so, and no node need be reachable for it.
    pub(super) fn require_peer_version(&self, delta: &mut MetadataDelta, version: i16) -> Result<(), ControllerError> {
        if delta.image().peer_version() >= version {
            return Ok(());
        }
        let registered = delta.image().nodes().map(|node| (node.id, Some(node.peer_version_max)));
        let behind = registered.chain(self.member_versions.iter().copied()).find(|(_, max)| *max < Some(version));
        if let Some((node, max)) = behind {
            let state = if max.is_some() { "runs an older one; upgrade" } else { "is not connected; start" };
            return Err(ControllerError::Incompatible(format!(
                "this change needs every node to run the controller's release, and node {node} {state} or unregister it"
            )));
        }
        delta.push(Record::PeerVersion(version));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::metadata::Image;
    use crate::config::Config;
    use crate::host::Instant;

    #[test]
    fn the_version_rises_once_every_registered_node_and_every_member_supports_it() {
        let (config, mut delta) = (Config::load(None, &[]).unwrap().0, MetadataDelta::on(&Image::default()));
        let mut controller = Controller::new(&config, delta.image(), Instant::default(), 0);
        for (broker, member, expected) in [
            (0, Some(1), "node 1 runs an older one"),
            (1, Some(0), "node 2 runs an older one"),
            (1, None, "node 2 is not connected"),
        ] {
            delta.push(Record::Node(Node { id: NodeId(1), peer_version_max: broker, ..Node::default() }));
            controller.set_member_versions(vec![(NodeId(2), member)]);
            assert!(controller.require_peer_version(&mut delta, 1).unwrap_err().to_string().contains(expected));
            assert!(delta.image().snapshot().all(|record| !matches!(record, Record::PeerVersion(_))));
        }
        for member in [Some(1), None] {
            controller.set_member_versions(vec![(NodeId(2), member)]);
            assert_eq!(controller.require_peer_version(&mut delta, 1), Ok(()));
        }
        assert!(delta.image().snapshot().any(|record| record == Record::PeerVersion(1)));
    }
}
