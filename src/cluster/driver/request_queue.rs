//! The queue of requests for the active controller, and the routing of their responses.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;

use super::RaftDriver;
use super::link::QuorumLink;
use super::protocol::{ControllerRequest, Forward, ForwardResponse, ForwardResult};
use crate::cluster::controller::{BrokerHeartbeat, TaggedCommand};
use crate::model::{BrokerEpoch, NodeId};

/// Beyond this limit, senders are told to retry. Heartbeats are accepted up to twice the limit.
const BYTES_MAX: usize = 16 << 20;
/// The memory charged for a request besides its body.
const REQUEST_OVERHEAD_BYTES: usize = 1 << 10;
const BATCH_MAX: usize = 256;

#[derive(Default)]
pub struct RequestQueue {
    requests: RefCell<VecDeque<(ReplyTo, ControllerRequest)>>,
    bytes: Cell<usize>,
    /// Processes that are known to be dead.
    pub dead_nodes: RefCell<Vec<(NodeId, BrokerEpoch)>>,
}

pub struct ReplyTo {
    pub id: u64,
    /// `None` for this node.
    pub link: Option<Rc<QuorumLink>>,
}

impl RequestQueue {
    pub fn is_empty(&self) -> bool {
        self.requests.borrow().is_empty() && self.dead_nodes.borrow().is_empty()
    }

    /// Drops requests whose link has closed. The sender has either retried, or is dead and its request must not be
    /// applied.
    pub fn take_batch(&self) -> Vec<(ReplyTo, ControllerRequest)> {
        let mut requests = self.requests.borrow_mut();
        let count = requests.len().min(BATCH_MAX);
        let mut taken: Vec<_> = requests.drain(..count).collect();
        self.bytes.set(self.bytes.get() - taken.iter().map(|(_, request)| cost(request)).sum::<usize>());
        taken.retain(|(reply_to, _)| reply_to.link.as_ref().is_none_or(|link| !link.is_closed()));
        taken
    }
}

fn cost(request: &ControllerRequest) -> usize {
    REQUEST_OVERHEAD_BYTES + request.bytes()
}

impl RaftDriver {
    pub(super) fn on_forward(&self, link: &Rc<QuorumLink>, Forward { id, request }: Forward) {
        let reply_to = ReplyTo { id, link: Some(link.clone()) };
        if self.is_unverified(link) { self.respond(reply_to, None) } else { self.enqueue(reply_to, request) }
    }

    pub(super) fn enqueue(&self, reply_to: ReplyTo, request: ControllerRequest) {
        let is_heartbeat =
            matches!(&request, ControllerRequest::Decide(command) if command.kind == BrokerHeartbeat::KIND);
        if self.queue.bytes.get() >= if is_heartbeat { 2 * BYTES_MAX } else { BYTES_MAX } {
            return self.respond(reply_to, None);
        }
        self.queue.bytes.set(self.queue.bytes.get() + cost(&request));
        self.queue.requests.borrow_mut().push_back((reply_to, request));
        self.changed.notify();
    }

    /// With no `reply`, the sender is told to retry.
    pub(super) fn respond(&self, ReplyTo { id, link }: ReplyTo, reply: Option<Bytes>) {
        let index = self.member.borrow().applied().index;
        let result = reply.map_or(ForwardResult::Retry, |reply| ForwardResult::Done((index, reply)));
        match link {
            Some(link) => link.send(&ForwardResponse { id, result }),
            None => self.complete_call(self.me.raft_id, id, result),
        }
    }
}
