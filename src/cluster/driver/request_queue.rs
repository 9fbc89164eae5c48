//! The queue of work for the active controller, and the routing of its responses.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::context::DriverContext;
use super::link::QuorumLink;
use super::protocol::{ControllerRequest, ForwardResponse, ForwardResult};
use super::raft_client::RaftClient;
use crate::cluster::controller::{BrokerHeartbeat, TaggedCommand};
use crate::cluster::metadata::Node;
use crate::model::{BrokerEpoch, NodeId};

/// Beyond this limit, senders are told to retry. Heartbeats are accepted up to twice the limit.
const BYTES_MAX: usize = 16 << 20;
/// The memory charged for a request besides its body.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;
const BATCH_MAX: usize = 256;

/// Where a caller on this node finds its result.
pub type ResultSlot = Rc<OnceCell<ForwardResult>>;

pub enum ReplyTo {
    Local(ResultSlot),
    Remote { link: Rc<QuorumLink>, id: u64 },
}

pub struct RequestQueue {
    context: Rc<DriverContext>,
    raft: Rc<RaftClient>,
    requests: RefCell<VecDeque<(ReplyTo, ControllerRequest)>>,
    /// The total [`cost`] of `requests`.
    bytes: Cell<usize>,
    to_fence: RefCell<Vec<(NodeId, BrokerEpoch)>>,
}

impl RequestQueue {
    pub fn new(context: &Rc<DriverContext>, raft: &Rc<RaftClient>) -> Rc<Self> {
        let (requests, bytes, to_fence) = Default::default();
        Rc::new(Self { context: context.clone(), raft: raft.clone(), requests, bytes, to_fence })
    }

    pub fn is_empty(&self) -> bool {
        self.requests.borrow().is_empty() && self.to_fence.borrow().is_empty()
    }

    pub fn push(&self, reply_to: ReplyTo, request: ControllerRequest) {
        let is_heartbeat =
            matches!(&request, ControllerRequest::Decide(command) if command.kind == BrokerHeartbeat::KIND);
        if self.bytes.get() >= if is_heartbeat { 2 * BYTES_MAX } else { BYTES_MAX } {
            return self.respond(reply_to, None);
        }
        self.bytes.set(self.bytes.get() + cost(&request));
        self.requests.borrow_mut().push_back((reply_to, request));
        self.context.notify();
    }

    /// Drops requests whose link has closed. The sender has either retried, or is dead and its request must not be
    /// applied.
    pub fn take_batch(&self) -> Vec<(ReplyTo, ControllerRequest)> {
        let mut requests = self.requests.borrow_mut();
        let count = requests.len().min(BATCH_MAX);
        let mut taken: Vec<_> = requests.drain(..count).collect();
        self.bytes.set(self.bytes.get() - taken.iter().map(|(_, request)| cost(request)).sum::<usize>());
        taken.retain(|(reply_to, _)| !matches!(reply_to, ReplyTo::Remote { link, .. } if link.is_closed()));
        taken
    }

    /// With no `reply`, the sender is told to retry.
    pub fn respond(&self, reply_to: ReplyTo, reply: Option<Bytes>) {
        let index = self.raft.member().applied().index;
        let result = reply.map_or(ForwardResult::Retry, |reply| ForwardResult::Done((index, reply)));
        match reply_to {
            ReplyTo::Remote { link, id } => link.send(&ForwardResponse { id, result }),
            ReplyTo::Local(slot) => {
                slot.get_or_init(|| result);
                self.context.notify();
            }
        }
    }

    /// Has the controller fence this registration of the node, without waiting for its session to expire.
    pub fn fence(&self, node: &Node) {
        self.to_fence.borrow_mut().push((node.id, node.broker_epoch));
        self.context.notify();
    }

    pub fn take_nodes_to_fence(&self) -> Vec<(NodeId, BrokerEpoch)> {
        self.to_fence.take()
    }
}

fn cost(request: &ControllerRequest) -> usize {
    REQUEST_OVERHEAD_BYTES + request.bytes()
}
