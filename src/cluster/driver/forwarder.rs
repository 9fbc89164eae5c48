//! Forwards requests to the Raft leader, retries them if the leader changes, and waits until their effect has been
//! applied locally (Kafka's ForwardingManager).

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::active_controller::ENTRY_BYTES_MAX;
use super::client::QueuedRequest;
use super::context::DriverContext;
use super::link::QuorumLink;
use super::protocol::{ControllerRequest, Forward, ForwardResponse, ForwardResult};
use super::raft_client::RaftClient;
use super::request_queue::{ReplyTo, RequestQueue, ResultSlot};
use crate::cluster::controller::{ControllerError, EncodedCommand, decode_reply};
use crate::host::mailbox::Receiver;
use crate::protocol::wire::Wire;

const IN_FLIGHT_MAX: usize = 256;
/// Long enough for several elections, and well below the clients' 30 s request timeout.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(10);
/// The delay before a retry after the leader has responded with `Retry`.
const RETRY_BACKOFF: Duration = Duration::from_millis(10);

pub struct Forwarder {
    context: Rc<DriverContext>,
    raft: Rc<RaftClient>,
    queue: Rc<RequestQueue>,
    next_id: Cell<u64>,
    /// The requests in flight to another node, each with that node's Raft id.
    calls: RefCell<BTreeMap<u64, (u64, ResultSlot)>>,
}

impl Forwarder {
    pub fn new(context: &Rc<DriverContext>, raft: &Rc<RaftClient>, queue: &Rc<RequestQueue>) -> Rc<Self> {
        Rc::new(Self {
            context: context.clone(),
            raft: raft.clone(),
            queue: queue.clone(),
            next_id: Cell::new(0),
            calls: RefCell::default(),
        })
    }

    /// Forwards the requests of the shards. Never completes.
    pub async fn run(self: Rc<Self>, inbox: Receiver<QueuedRequest>) {
        let forwarder = &*self;
        let (mut in_flight, mut arrived) = (FuturesUnordered::new(), None);
        loop {
            let room = IN_FLIGHT_MAX - in_flight.len();
            for QueuedRequest { request, reply } in
                arrived.take().into_iter().chain(std::iter::from_fn(|| inbox.try_receive())).take(room)
            {
                in_flight.push(async move { reply.try_send(forwarder.forward(request).await) });
            }
            let has_room = in_flight.len() < IN_FLIGHT_MAX;
            let one_ends = poll_fn(|cx| match in_flight.poll_next_unpin(cx) {
                Poll::Ready(Some(())) => Poll::Ready(None),
                _ => Poll::Pending,
            });
            let one_arrives = async {
                if has_room && let Ok(request) = inbox.receive().await {
                    return Some(request);
                }
                future::pending().await
            };
            arrived = future::or(one_ends, one_arrives).await;
        }
    }

    /// Bypasses the queue of the shards' requests.
    pub async fn call<T: Wire>(&self, request: ControllerRequest) -> Result<T, ControllerError> {
        decode_reply(&self.forward(request).await?)
    }

    async fn forward(&self, request: ControllerRequest) -> Result<Bytes, ControllerError> {
        if request.bytes() > ENTRY_BYTES_MAX {
            return Err(ControllerError::Policy(format!(
                "a request to the controller may have {ENTRY_BYTES_MAX} bytes"
            )));
        }
        let request = async {
            loop {
                if let ForwardResult::Done((index, reply)) = self.try_forward(&request).await {
                    self.context.until(|| self.raft.member().applied().index >= index).await;
                    return if self.context.is_stopped() { Err(ControllerError::Stopping) } else { Ok(reply) };
                }
            }
        };
        let result = self.context.host.timeout_at(self.context.host.now() + FORWARD_TIMEOUT, request).await;
        result.unwrap_or_else(|| {
            // The event keeps the waker of every waiter until it is notified, so notify it to release ours.
            self.context.notify();
            Err(ControllerError::Unavailable)
        })
    }

    /// Where to send requests: the term, and the link unless the leader is this node.
    fn route(&self) -> Option<(u64, Option<Rc<QuorumLink>>)> {
        let member = self.raft.member();
        match member.leader() {
            _ if member.leads() || member.is_sole_voter() => Some((member.term(), None)),
            leader => Some((member.term(), Some(self.raft.links().to(leader?)?))),
        }
    }

    async fn try_forward(&self, request: &ControllerRequest) -> ForwardResult {
        self.context.until(|| self.route().is_some()).await;
        let (term, link) = self.route().expect("we have waited for it");
        if let Some(leader) = link.as_ref().map(|link| link.peer()).filter(|it| it.version_max < request.peer_version())
        {
            let problem = format!("the controller, node {}, runs an older release that lacks this", leader.node);
            return ForwardResult::Done((0, EncodedCommand::rejection(ControllerError::Incompatible(problem))));
        }
        let (slot, request) = (ResultSlot::default(), request.clone());
        let _call = match &link {
            Some(link) => Some(self.send(link, request, &slot)),
            None => {
                self.queue.push(ReplyTo::Local(slot.clone()), request);
                None
            }
        };
        let has_moved = || self.route().is_some_and(|(its_term, _)| its_term != term);
        let is_lost = || link.as_ref().is_some_and(|link| link.is_closed() || has_moved());
        self.context.until(|| slot.get().is_some() || is_lost()).await;
        if slot.get() == Some(&ForwardResult::Retry) {
            let host = &self.context.host;
            host.timeout_at(host.now() + RETRY_BACKOFF, self.context.until(has_moved)).await;
        }
        slot.get().cloned().unwrap_or(ForwardResult::Retry)
    }

    fn send(&self, link: &QuorumLink, request: ControllerRequest, slot: &ResultSlot) -> CallGuard<'_> {
        let id = self.next_id.replace(self.next_id.get() + 1);
        self.calls.borrow_mut().insert(id, (link.peer().raft_id, slot.clone()));
        link.send(&Forward { id, request });
        CallGuard(self, id)
    }

    /// Only the node that a request was sent to can answer it.
    pub fn on_response(&self, link: &QuorumLink, ForwardResponse { id, result }: ForwardResponse) {
        if let Some((_, slot)) = self.calls.borrow().get(&id).filter(|(sent_to, _)| *sent_to == link.peer().raft_id) {
            slot.get_or_init(|| result);
            self.context.notify();
        }
    }
}

/// Forgets a call when its caller stops waiting.
struct CallGuard<'a>(&'a Forwarder, u64);

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.0.calls.borrow_mut().remove(&self.1);
    }
}
