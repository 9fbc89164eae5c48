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

use super::context::DriverContext;
use super::raft_client::RaftClient;
use super::request_queue::RequestQueue;
use crate::cluster::metadata::Node;
use crate::host::{Instant, SocketOptions};
use crate::model::NodeId;

/// How long to keep probing. io_uring can keep a dead process's port open for a moment, so one successful connection
/// proves nothing.
const PROBE_DURATION: Duration = Duration::from_secs(2);
/// How long each connection is held open. If the port closes meanwhile, the connection is reset.
const HOLD_DURATION: Duration = Duration::from_millis(200);
const PROBE_INTERVAL: Duration = Duration::from_millis(5);

pub struct Prober {
    context: Rc<DriverContext>,
    raft: Rc<RaftClient>,
    queue: Rc<RequestQueue>,
    /// The nodes that are being probed, and until when. Each has exactly one task.
    deadlines: RefCell<BTreeMap<NodeId, Instant>>,
}

impl Prober {
    pub fn new(context: &Rc<DriverContext>, raft: &Rc<RaftClient>, queue: &Rc<RequestQueue>) -> Rc<Self> {
        Rc::new(Self {
            context: context.clone(),
            raft: raft.clone(),
            queue: queue.clone(),
            deadlines: RefCell::default(),
        })
    }

    pub fn suspect_disconnected_nodes(self: &Rc<Self>) {
        let links = self.raft.links().open();
        let is_member = |id| self.raft.member().membership().member(id).is_some();
        let is_connected =
            |node: NodeId| links.iter().any(|link| link.peer().node == node && is_member(link.peer().raft_id));
        self.raft.image().nodes().filter(|node| !is_connected(node.id)).for_each(|node| self.suspect(node.id));
    }

    pub fn suspect(self: &Rc<Self>, id: NodeId) {
        if self.raft.fenceable_node(id).is_some()
            && self.deadlines.borrow_mut().insert(id, self.context.host.now() + PROBE_DURATION).is_none()
        {
            self.context.spawn(self.clone().probe(id));
        }
    }

    async fn probe(self: Rc<Self>, id: NodeId) {
        while let Some(node) =
            self.raft.fenceable_node(id).filter(|_| self.context.host.now() < self.deadlines.borrow()[&id])
        {
            if self.is_refused_by(&node).await {
                tracing::warn!("fencing node {id}, whose port is closed");
                self.queue.fence(&node);
                break;
            }
            self.context.host.sleep(PROBE_INTERVAL).await;
        }
        self.deadlines.borrow_mut().remove(&id);
    }

    async fn is_refused_by(&self, node: &Node) -> bool {
        let between_brokers =
            node.endpoints.iter().find(|it| it.listener == self.context.config.cluster.inter_broker_listener);
        let Some(endpoint) = between_brokers.or(node.endpoints.first()) else { return false };
        let host = &self.context.host;
        let connect = host.connect(&endpoint.host, endpoint.port, SocketOptions::default());
        match host.timeout_at(host.now() + PROBE_DURATION, connect).await {
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => return true,
            Some(Ok(mut socket)) => {
                _ = host.timeout_at(host.now() + HOLD_DURATION, poll_fn(|cx| socket.poll_read(cx, &mut [0]))).await;
            }
            Some(Err(error)) if error.kind() == io::ErrorKind::ConnectionReset => {}
            _ => host.sleep(HOLD_DURATION).await,
        }
        false
    }
}
