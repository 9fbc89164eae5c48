//! Taking errands to the leader, again if it changes, and waiting until their effect has come back through the log.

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

use super::Seat;
use super::client::Request;
use super::desk::ENTRY_BYTES_MAX;
use super::link::Link;
use super::protocol::{Answer, Ask, Errand, Outcome};
use super::tray::Asker;
use crate::cluster::controller::{Heartbeat, Order, Refusal};
use crate::host::mailbox::Receiver;
use crate::protocol::wire::{Wire, from_bytes};

const UNDER_WAY_MAX: usize = 256;
/// Several elections fit in this, and it is well below the 30 s after which clients give a request up.
const PATIENCE: Duration = Duration::from_secs(10);
/// Before a leader that has put an errand off is asked again.
const RETRY_PAUSE: Duration = Duration::from_millis(10);

/// The errands that have been handed to a leader, each with that leader's Raft id.
#[derive(Default)]
pub struct Calls {
    issued: Cell<u64>,
    open: RefCell<BTreeMap<u64, (u64, Option<Outcome>)>>,
}

struct OpenCall<'a>(&'a Seat, u64);

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        self.0.calls.open.borrow_mut().remove(&self.1);
    }
}

impl Seat {
    pub(super) async fn run_errands(self: &Rc<Self>, inbox: Receiver<Request>) {
        let (mut under_way, mut arrived) = (FuturesUnordered::new(), None);
        loop {
            let room = UNDER_WAY_MAX - under_way.len();
            for Request { errand, reply } in
                arrived.take().into_iter().chain(std::iter::from_fn(|| inbox.try_receive())).take(room)
            {
                under_way.push(async move { reply.offer(self.run_errand(errand).await) });
            }
            let has_room = under_way.len() < UNDER_WAY_MAX;
            let one_ends = poll_fn(|cx| match under_way.poll_next_unpin(cx) {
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

    /// The node's own heartbeat, which does not queue behind what its clients ask for. `Live` unfences the node.
    /// When `Leaving` succeeds, all that can be handed over has been. `Fenced` is its last word.
    pub async fn heartbeat(self: &Rc<Self>, heartbeat: Heartbeat) -> Result<(), Refusal> {
        self.fetch(Errand::Decide(Order::new(&heartbeat, false))).await
    }

    pub(super) async fn fetch<T: Wire>(self: &Rc<Self>, errand: Errand) -> Result<T, Refusal> {
        read_reply(&self.run_errand(errand).await?)
    }

    async fn run_errand(self: &Rc<Self>, errand: Errand) -> Result<Bytes, Refusal> {
        if errand.bytes() > ENTRY_BYTES_MAX {
            return Err(Refusal::Policy(format!("a request to the controller may have {ENTRY_BYTES_MAX} bytes")));
        }
        let errand = async {
            loop {
                if let Outcome::Done((index, reply)) = self.try_errand(&errand).await {
                    self.changed.until(|| self.member.borrow().applied().index >= index).await;
                    return if self.is_stopped() { Err(Refusal::Stopping) } else { Ok(reply) };
                }
            }
        };
        let outcome = self.host.until(self.host.now() + PATIENCE, errand).await;
        outcome.unwrap_or_else(|| {
            // The event holds on to whoever has waited for it, until it is notified.
            self.changed.notify();
            Err(Refusal::Unavailable)
        })
    }

    /// Whom to ask: the term, the Raft id, and the link unless it is this node.
    fn route(&self) -> Option<(u64, u64, Option<Rc<Link>>)> {
        let member = self.member.borrow();
        match member.leader() {
            _ if member.leads() || member.is_sole_voter() => Some((member.term(), member.id(), None)),
            leader => Some((member.term(), leader?, Some(self.links.to(leader?)?))),
        }
    }

    async fn try_errand(self: &Rc<Self>, errand: &Errand) -> Outcome {
        self.changed.until(|| self.route().is_some()).await;
        let (term, leader, link) = self.route().expect("we have waited for it");
        let call = OpenCall(self, self.calls.issued.replace(self.calls.issued.get() + 1));
        let (id, errand) = (call.1, errand.clone());
        self.calls.open.borrow_mut().insert(id, (leader, None));
        match &link {
            Some(link) => link.send(&Ask { id, errand }),
            None => self.hand_in(Asker { id, link: None }, errand),
        }
        let has_moved = || self.route().is_some_and(|(its_term, ..)| its_term != term);
        let is_lost = || link.as_ref().is_some_and(|link| link.is_closed() || has_moved());
        self.changed.until(|| self.calls.open.borrow()[&id].1.is_some() || is_lost()).await;
        let outcome = self.calls.open.borrow_mut().remove(&id).and_then(|(_, outcome)| outcome);
        if outcome == Some(Outcome::AskAgain) {
            self.host.until(self.host.now() + RETRY_PAUSE, self.changed.until(has_moved)).await;
        }
        outcome.unwrap_or(Outcome::AskAgain)
    }

    pub(super) fn on_answer(&self, link: &Link, Answer { id, outcome }: Answer) {
        self.close_call(link.peer.raft_id, id, outcome);
    }

    pub(super) fn close_call(&self, from: u64, id: u64, outcome: Outcome) {
        if let Some((_, slot)) = self.calls.open.borrow_mut().get_mut(&id).filter(|(asked, _)| *asked == from) {
            *slot = Some(outcome);
        }
        self.changed.notify();
    }
}

pub fn read_reply<T: Wire>(reply: &[u8]) -> Result<T, Refusal> {
    from_bytes(reply, 0)
        .map_err(|error| Refusal::Incompatible(format!("cannot read the controller's reply: {error}")))?
}
