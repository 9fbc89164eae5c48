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

use super::RaftDriver;
use super::active_controller::ENTRY_BYTES_MAX;
use super::client::QueuedRequest;
use super::link::QuorumLink;
use super::protocol::{ControllerRequest, Forward, ForwardResponse, ForwardResult};
use super::request_queue::ReplyTo;
use crate::cluster::controller::{BrokerHeartbeat, ControllerError, EncodedCommand};
use crate::host::mailbox::Receiver;
use crate::protocol::wire::{Wire, from_bytes};

const IN_FLIGHT_MAX: usize = 256;
/// Long enough for several elections, and well below the clients' 30 s request timeout.
const FORWARD_TIMEOUT: Duration = Duration::from_secs(10);
/// The delay before a retry after the leader has responded with `Retry`.
const RETRY_BACKOFF: Duration = Duration::from_millis(10);

/// The requests in flight to a leader, each with that leader's Raft id.
#[derive(Default)]
pub struct PendingCalls {
    issued: Cell<u64>,
    open: RefCell<BTreeMap<u64, (u64, Option<ForwardResult>)>>,
}

struct CallGuard<'a>(&'a RaftDriver, u64);

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.0.calls.open.borrow_mut().remove(&self.1);
    }
}

impl RaftDriver {
    pub(super) async fn run_forwarder(self: &Rc<Self>, inbox: Receiver<QueuedRequest>) {
        let (mut in_flight, mut arrived) = (FuturesUnordered::new(), None);
        loop {
            let room = IN_FLIGHT_MAX - in_flight.len();
            for QueuedRequest { request, reply } in
                arrived.take().into_iter().chain(std::iter::from_fn(|| inbox.try_receive())).take(room)
            {
                in_flight.push(async move { reply.try_send(self.forward(request).await) });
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

    /// Sends the node's own heartbeat, which bypasses the queue of client requests. `Unfenced` unfences the node. When
    /// `ControlledShutdown` succeeds, every leadership that can move has moved. `Fenced` is the last heartbeat before
    /// shutdown.
    pub async fn heartbeat(self: &Rc<Self>, heartbeat: BrokerHeartbeat) -> Result<(), ControllerError> {
        self.call(ControllerRequest::Decide(EncodedCommand::new(&heartbeat, false))).await
    }

    pub(super) async fn call<T: Wire>(self: &Rc<Self>, request: ControllerRequest) -> Result<T, ControllerError> {
        read_reply(&self.forward(request).await?)
    }

    async fn forward(self: &Rc<Self>, request: ControllerRequest) -> Result<Bytes, ControllerError> {
        if request.bytes() > ENTRY_BYTES_MAX {
            return Err(ControllerError::Policy(format!(
                "a request to the controller may have {ENTRY_BYTES_MAX} bytes"
            )));
        }
        let request = async {
            loop {
                if let ForwardResult::Done((index, reply)) = self.try_forward(&request).await {
                    self.changed.until(|| self.member.borrow().applied().index >= index).await;
                    return if self.is_stopped() { Err(ControllerError::Stopping) } else { Ok(reply) };
                }
            }
        };
        let result = self.host.timeout_at(self.host.now() + FORWARD_TIMEOUT, request).await;
        result.unwrap_or_else(|| {
            // The event keeps the waker of every waiter until it is notified, so notify it to release ours.
            self.changed.notify();
            Err(ControllerError::Unavailable)
        })
    }

    /// Where to send requests: the term, the leader's Raft id, and the link unless the leader is this node.
    fn route(&self) -> Option<(u64, u64, Option<Rc<QuorumLink>>)> {
        let member = self.member.borrow();
        match member.leader() {
            _ if member.leads() || member.is_sole_voter() => Some((member.term(), member.id(), None)),
            leader => Some((member.term(), leader?, Some(self.links.to(leader?)?))),
        }
    }

    async fn try_forward(self: &Rc<Self>, request: &ControllerRequest) -> ForwardResult {
        self.changed.until(|| self.route().is_some()).await;
        let (term, leader, link) = self.route().expect("we have waited for it");
        let call = CallGuard(self, self.calls.issued.replace(self.calls.issued.get() + 1));
        let (id, request) = (call.1, request.clone());
        self.calls.open.borrow_mut().insert(id, (leader, None));
        match &link {
            Some(link) => link.send(&Forward { id, request }),
            None => self.enqueue(ReplyTo { id, link: None }, request),
        }
        let has_moved = || self.route().is_some_and(|(its_term, ..)| its_term != term);
        let is_lost = || link.as_ref().is_some_and(|link| link.is_closed() || has_moved());
        self.changed.until(|| self.calls.open.borrow()[&id].1.is_some() || is_lost()).await;
        let result = self.calls.open.borrow_mut().remove(&id).and_then(|(_, result)| result);
        if result == Some(ForwardResult::Retry) {
            self.host.timeout_at(self.host.now() + RETRY_BACKOFF, self.changed.until(has_moved)).await;
        }
        result.unwrap_or(ForwardResult::Retry)
    }

    pub(super) fn on_forward_response(&self, link: &QuorumLink, ForwardResponse { id, result }: ForwardResponse) {
        self.complete_call(link.peer.raft_id, id, result);
    }

    pub(super) fn complete_call(&self, from: u64, id: u64, result: ForwardResult) {
        if let Some((_, slot)) = self.calls.open.borrow_mut().get_mut(&id).filter(|(sent_to, _)| *sent_to == from) {
            *slot = Some(result);
        }
        self.changed.notify();
    }
}

pub fn read_reply<T: Wire>(reply: &[u8]) -> Result<T, ControllerError> {
    from_bytes(reply, 0)
        .map_err(|error| ControllerError::Incompatible(format!("cannot read the controller's reply: {error}")))?
}
