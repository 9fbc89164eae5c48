//! Lets the active controller fence a dead or silent broker without waiting for its session to expire. The
//! [`FailureDetector`] decides when a node is silent.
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
use super::failure_detector::{FailureDetector, Member};
use super::protocol::NodeIdentity;
use super::raft_client::RaftClient;
use super::request_queue::RequestQueue;
use crate::cluster::controller::has_explicit_session_timeout;
use crate::cluster::metadata::Node;
use crate::cluster::raft::Peer;
use crate::host::{Instant, SocketOptions};
use crate::metrics;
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
    detector: RefCell<FailureDetector>,
}

impl Prober {
    pub fn new(context: &Rc<DriverContext>, raft: &Rc<RaftClient>, queue: &Rc<RequestQueue>) -> Rc<Self> {
        let detector = FailureDetector::new(context.host.now(), context.timing, context.config.cluster.session_timeout);
        Rc::new(Self {
            context: context.clone(),
            raft: raft.clone(),
            queue: queue.clone(),
            deadlines: RefCell::default(),
            detector: RefCell::new(detector),
        })
    }

    pub fn on_message(&self, from: &NodeIdentity) {
        self.detector.borrow_mut().on_heard(from.node, from.process);
    }

    /// Call it at each of Raft's ticks, and when the leader changes.
    pub fn fence_silent_nodes(&self) {
        for (id, silence) in self.silent_nodes() {
            let node = self.raft.fenceable_node(id);
            if let Some(node) = node.filter(|node| !has_explicit_session_timeout(&self.context.config, node)) {
                tracing::warn!("fencing node {id}, which has been silent for {silence:.1?}");
                metrics::with(|meters| meters.silent_nodes.add(1));
                self.queue.fence(&node);
            }
        }
    }

    fn silent_nodes(&self) -> Vec<(NodeId, Duration)> {
        let (member, image, mut detector) = (self.raft.member(), self.raft.image(), self.detector.borrow_mut());
        detector.on_time(self.context.host.now());
        if !member.leads() {
            detector.follow(member.leader().and_then(|id| member.membership().member(id)).map(|peer| peer.node));
            return Vec::new();
        }
        let describe = |&Peer { node, votes, .. }: &Peer| Member {
            node,
            votes,
            is_unfenced: image.node(node).is_some_and(|node| !node.is_fenced()),
        };
        let others = member.membership().members.iter().filter(|peer| peer.node != self.context.me.node);
        detector.lead(&Vec::from_iter(others.map(describe)))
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
