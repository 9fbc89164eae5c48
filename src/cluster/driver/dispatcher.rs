//! Runs each link, whichever end connected, and passes its messages to the part that handles them.

use std::rc::Rc;
use std::task::Context;

use bytes::Bytes;

use super::context::DriverContext;
use super::forwarder::Forwarder;
use super::joiner::Joiner;
use super::link::QuorumLink;
use super::prober::Prober;
use super::protocol::{Forward, ForwardResponse, JoinRequest, JoinResponse, RaftMessage};
use super::raft_client::RaftClient;
use super::request_queue::{ReplyTo, RequestQueue};
use super::targets::Targets;
use crate::model::Uuid;
use crate::protocol::transport::{Disconnect, until_disconnect};
use crate::protocol::wire::{DecodeError, Request, RequestHeader, decode_request};

/// Yield to the shard's other tasks after this many frames.
const FRAMES_PER_YIELD: usize = 64;

/// An unverified peer can only ask to join: its Raft messages are dropped, and its requests are told to retry.
pub struct Dispatcher {
    context: Rc<DriverContext>,
    raft: Rc<RaftClient>,
    targets: Rc<Targets>,
    joiner: Rc<Joiner>,
    queue: Rc<RequestQueue>,
    forwarder: Rc<Forwarder>,
    prober: Rc<Prober>,
}

/// Removes and closes the link, even if its task is cancelled.
struct LinkGuard<'a>(&'a RaftClient, &'a Rc<QuorumLink>);

impl Drop for LinkGuard<'_> {
    fn drop(&mut self) {
        self.0.links().remove(self.1);
    }
}

impl Dispatcher {
    pub fn new(
        context: &Rc<DriverContext>,
        raft: &Rc<RaftClient>,
        targets: &Rc<Targets>,
        joiner: &Rc<Joiner>,
        queue: &Rc<RequestQueue>,
        forwarder: &Rc<Forwarder>,
        prober: &Rc<Prober>,
    ) -> Rc<Self> {
        Rc::new(Self {
            context: context.clone(),
            raft: raft.clone(),
            targets: targets.clone(),
            joiner: joiner.clone(),
            queue: queue.clone(),
            forwarder: forwarder.clone(),
            prober: prober.clone(),
        })
    }

    /// Exchanges messages until the link is closed, fails or times out.
    pub async fn run(&self, link: &Rc<QuorumLink>) {
        let guard = LinkGuard(&self.raft, link);
        self.on_connected(link);
        until_disconnect(|cx| self.advance(cx, link)).await;
        drop(guard);
        self.raft.with_member(|member, _| member.on_unreachable(link.peer().raft_id));
        if !self.is_unverified(link) {
            self.prober.suspect(link.peer().node);
        }
        self.context.notify();
    }

    /// Whether the peer connected to us, and neither our membership nor a node that we connected to lists it.
    fn is_unverified(&self, link: &QuorumLink) -> bool {
        let id = link.peer().raft_id;
        link.is_inbound()
            && self.raft.member().membership().member(id).is_none()
            && self.targets.reported_voters().iter().all(|voter| voter.raft_id != id)
    }

    fn on_connected(&self, link: &Rc<QuorumLink>) {
        self.raft.links().add(link, |other| self.is_unverified(other));
        self.joiner.send_request(link);
        self.raft.with_member(|member, now| match member.membership().member(link.peer().raft_id) {
            Some(_) if member.leads() => member.ping_followers(),
            Some(known) if known.votes => member.start_fast_election(now),
            _ => {}
        });
        if link.is_inbound() {
            self.targets.reset_backoff();
        }
        self.context.notify();
    }

    fn advance(&self, cx: &mut Context<'_>, link: &Rc<QuorumLink>) -> Result<(), Disconnect> {
        let is_unverified = self.is_unverified(link);
        self.receive(cx, link, is_unverified)?;
        link.poll_send(cx, self.raft.cluster_id(), || self.raft.on_snapshot_sent(link.peer().raft_id))?;
        link.poll_health(cx, is_unverified)
    }

    fn receive(&self, cx: &mut Context<'_>, link: &Rc<QuorumLink>, is_unverified: bool) -> Result<(), Disconnect> {
        for _ in 0..FRAMES_PER_YIELD {
            let Some(frame) = link.poll_frame(cx, is_unverified)? else { return Ok(()) };
            if !is_unverified {
                self.prober.on_message(link.peer());
            }
            self.on_frame(link, &frame).inspect_err(|error| {
                self.context.warn(format_args!("node {} has sent a malformed message: {error}", link.peer().node));
            })?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn on_frame(&self, link: &Rc<QuorumLink>, frame: &Bytes) -> Result<(), DecodeError> {
        let RequestHeader { api_key, api_version, .. } = RequestHeader::peek(frame)?;
        match api_key {
            RaftMessage::KEY => self.on_raft_message(link, decode_request(frame)?),
            JoinRequest::KEY => self.joiner.on_request(link, decode_request(frame)?),
            JoinResponse::KEY => self.joiner.on_response(link, decode_request(frame)?),
            Forward::KEY => self.on_forward(link, decode_request(frame)?),
            ForwardResponse::KEY => self.forwarder.on_response(link, decode_request(frame)?),
            key => return Err(DecodeError::Version { key, version: api_version }),
        }
        Ok(())
    }

    fn on_raft_message(&self, link: &QuorumLink, RaftMessage { cluster, message }: RaftMessage) {
        if cluster == Uuid::ZERO || cluster != self.raft.cluster_id() || self.is_unverified(link) {
            return;
        }
        if self.raft.member().has_lost_entries_known_to(&message) {
            self.context.warn(format_args!(
                "the controller knows of entries that this node's metadata log has lost; if the log was restored from \
                 a copy, stop the node and remove the log, so that it joins anew"
            ));
        }
        self.raft.with_member(|member, now| member.step(now, link.peer().raft_id, message));
    }

    fn on_forward(&self, link: &Rc<QuorumLink>, Forward { id, request }: Forward) {
        let reply_to = ReplyTo::Remote { link: link.clone(), id };
        if self.is_unverified(link) { self.queue.respond(reply_to, None) } else { self.queue.push(reply_to, request) }
    }
}
