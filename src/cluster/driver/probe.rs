//! How the active controller finds out that a broker's process is dead, without waiting for its session to end.
//!
//! An incarnation has its ports bound from before it is unfenced until it stops. So if the image shows it unfenced, and
//! a dial that begins after that is refused, it is dead, whatever has been started in its place.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::Seat;
use super::dial::SOCKET_OPTIONS;
use crate::cluster::metadata::Node;
use crate::host::Instant;
use crate::model::NodeId;

/// io_uring can keep a dead process's port open for a moment, so one dial that succeeds proves nothing.
const SUSPICION: Duration = Duration::from_secs(2);
/// Each connection is held for this long, in which the closing of the port would reset it.
const HOLD: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(5);

/// The nodes that are being probed, and until when.
#[derive(Default)]
pub struct Suspects(RefCell<BTreeMap<NodeId, Instant>>);

impl Seat {
    pub(super) fn suspect_the_absent(self: &Rc<Self>) {
        let links = self.links.open();
        let is_member = |id| self.member.borrow().roster().member(id).is_some();
        let is_here = |node: NodeId| links.iter().any(|link| link.peer.node == node && is_member(link.peer.raft_id));
        self.image().nodes().filter(|node| !is_here(node.id)).for_each(|node| self.suspect(node.id));
    }

    pub(super) fn suspect(self: &Rc<Self>, id: NodeId) {
        if self.to_probe(id).is_some() && self.suspects.0.borrow_mut().insert(id, self.host.now() + SUSPICION).is_none()
        {
            self.spawn(async move |seat| seat.probe(id).await);
        }
    }

    /// The node, if this is the active controller and could fence it.
    pub(super) fn to_probe(&self, id: NodeId) -> Option<Node> {
        let is_ours_to_judge = self.member.borrow().leads() && id != self.me.node;
        self.image().node(id).filter(|node| is_ours_to_judge && !node.is_fenced()).cloned()
    }

    async fn probe(&self, id: NodeId) {
        while let Some(node) = self.to_probe(id).filter(|_| self.host.now() < self.suspects.0.borrow()[&id]) {
            if self.is_refused_by(&node).await {
                tracing::warn!("fencing node {id}, whose port is closed");
                self.tray.gone.borrow_mut().push((id, node.incarnation));
                self.changed.notify();
                break;
            }
            self.host.sleep(PAUSE).await;
        }
        self.suspects.0.borrow_mut().remove(&id);
    }

    async fn is_refused_by(&self, node: &Node) -> bool {
        let between_brokers = node.endpoints.iter().find(|it| it.listener == self.config.cluster.inter_broker_listener);
        let Some(endpoint) = between_brokers.or(node.endpoints.first()) else { return false };
        let dial = self.host.connect(&endpoint.host, endpoint.port, SOCKET_OPTIONS);
        match self.host.until(self.host.now() + SUSPICION, dial).await {
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => return true,
            Some(Ok(mut socket)) => {
                _ = self.host.until(self.host.now() + HOLD, poll_fn(|cx| socket.poll_read(cx, &mut [0]))).await;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionReset => {}
            _ => self.host.sleep(HOLD).await,
        }
        false
    }
}
