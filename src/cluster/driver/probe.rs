//! Lets the active controller detect a dead broker process without waiting for its session to expire.
//!
//! A process has its ports bound from before it is unfenced until it stops. So if the image shows it unfenced, and a
//! connection started after that is refused, the process is dead, whatever has been started in its place.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::RaftDriver;
use super::connect::SOCKET_OPTIONS;
use crate::cluster::metadata::Node;
use crate::host::Instant;
use crate::model::NodeId;

/// How long to keep probing. io_uring can keep a dead process's port open for a moment, so one successful connection
/// proves nothing.
const PROBE_DURATION: Duration = Duration::from_secs(2);
/// How long each connection is held open. If the port closes meanwhile, the connection is reset.
const HOLD_DURATION: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_millis(5);

/// The nodes that are being probed, and until when.
#[derive(Default)]
pub struct Suspects(RefCell<BTreeMap<NodeId, Instant>>);

impl RaftDriver {
    pub(super) fn suspect_disconnected_nodes(self: &Rc<Self>) {
        let links = self.links.open();
        let is_member = |id| self.member.borrow().membership().member(id).is_some();
        let is_connected =
            |node: NodeId| links.iter().any(|link| link.peer.node == node && is_member(link.peer.raft_id));
        self.image().nodes().filter(|node| !is_connected(node.id)).for_each(|node| self.suspect(node.id));
    }

    pub(super) fn suspect(self: &Rc<Self>, id: NodeId) {
        if self.fenceable_node(id).is_some()
            && self.suspects.0.borrow_mut().insert(id, self.host.now() + PROBE_DURATION).is_none()
        {
            self.spawn(async move |driver| driver.probe(id).await);
        }
    }

    /// The node, if this is the active controller and could fence it.
    pub(super) fn fenceable_node(&self, id: NodeId) -> Option<Node> {
        let may_fence = self.member.borrow().leads() && id != self.me.node;
        self.image().node(id).filter(|node| may_fence && !node.is_fenced()).cloned()
    }

    async fn probe(&self, id: NodeId) {
        while let Some(node) = self.fenceable_node(id).filter(|_| self.host.now() < self.suspects.0.borrow()[&id]) {
            if self.is_refused_by(&node).await {
                tracing::warn!("fencing node {id}, whose port is closed");
                self.queue.dead_nodes.borrow_mut().push((id, node.broker_epoch));
                self.changed.notify();
                break;
            }
            self.host.sleep(PROBE_INTERVAL).await;
        }
        self.suspects.0.borrow_mut().remove(&id);
    }

    async fn is_refused_by(&self, node: &Node) -> bool {
        let between_brokers = node.endpoints.iter().find(|it| it.listener == self.config.cluster.inter_broker_listener);
        let Some(endpoint) = between_brokers.or(node.endpoints.first()) else { return false };
        let connect = self.host.connect(&endpoint.host, endpoint.port, SOCKET_OPTIONS);
        match self.host.timeout_at(self.host.now() + PROBE_DURATION, connect).await {
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => return true,
            Some(Ok(mut socket)) => {
                _ = self
                    .host
                    .timeout_at(self.host.now() + HOLD_DURATION, poll_fn(|cx| socket.poll_read(cx, &mut [0])))
                    .await;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionReset => {}
            _ => self.host.sleep(HOLD_DURATION).await,
        }
        false
    }
}
