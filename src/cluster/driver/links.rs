//! A node's quorum links: picks the link for each peer, and dispatches incoming frames.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use super::RaftDriver;
use super::link::{FRAME_BYTES_MAX, QuorumLink};
use super::protocol::{Forward, ForwardResponse, JoinRequest, JoinResponse, RaftMessage};
use crate::model::Uuid;
use crate::protocol::framing::ReceivePool;
use crate::protocol::wire::{DecodeError, Request, RequestHeader, decode_request};

/// The buffer budget for partly received frames. One link at a time may exceed it.
const RECEIVE_POOL_BYTES: usize = 16 << 20;
/// Beyond either limit the oldest link is closed.
const UNVERIFIED_LINKS_MAX: usize = 64;
const LINKS_TO_ONE_PEER_MAX: usize = 8;

pub struct QuorumLinks {
    pub receive_pool: ReceivePool,
    /// The oldest first.
    all: RefCell<Vec<Rc<QuorumLink>>>,
}

impl QuorumLinks {
    pub fn new() -> Self {
        Self { receive_pool: ReceivePool::new(RECEIVE_POOL_BYTES, FRAME_BYTES_MAX), all: RefCell::default() }
    }

    pub fn open(&self) -> Vec<Rc<QuorumLink>> {
        self.all.borrow().iter().filter(|link| !link.is_closed()).cloned().collect()
    }

    pub fn to(&self, raft_id: u64) -> Option<Rc<QuorumLink>> {
        let all = self.all.borrow();
        let theirs = all.iter().filter(|link| link.peer.raft_id == raft_id && !link.is_closed());
        theirs.min_by_key(|link| link.precedence).cloned()
    }

    fn keep_newest(&self, count: usize, among: impl Fn(&QuorumLink) -> bool) {
        self.open().iter().rev().filter(|link| among(link)).skip(count).for_each(|link| link.close());
    }
}

impl RaftDriver {
    pub(super) fn is_unverified(&self, link: &QuorumLink) -> bool {
        let id = link.peer.raft_id;
        link.outbound_to.is_none()
            && self.member.borrow().membership().member(id).is_none()
            && !self.targets.any_lists_voter(id)
    }

    /// Whether this node and its connected peers are a majority of the voters.
    pub fn can_reach_majority(&self) -> bool {
        let member = self.member.borrow();
        let is_reachable = |id| id == member.id() || self.links.to(id).is_some();
        2 * member.membership().voters().filter(|voter| is_reachable(voter.raft_id)).count()
            > member.membership().voters().count()
    }

    pub(super) fn on_link(self: &Rc<Self>, link: &Rc<QuorumLink>) {
        let peer = link.peer;
        self.links.all.borrow_mut().push(link.clone());
        self.links.keep_newest(0, |other| other.peer.raft_id == peer.raft_id && other.peer.process != peer.process);
        self.links.keep_newest(LINKS_TO_ONE_PEER_MAX, |other| other.peer.raft_id == peer.raft_id);
        self.links.keep_newest(UNVERIFIED_LINKS_MAX, |other| self.is_unverified(other));
        self.send_join(link);
        self.with_member(|member, now| match member.membership().member(peer.raft_id) {
            Some(_) if member.leads() => member.ping_followers(),
            Some(known) if known.votes => member.start_fast_election(now),
            _ => {}
        });
        if link.outbound_to.is_none() {
            self.targets.reset_backoff();
        }
        self.changed.notify();
    }

    pub(super) fn on_link_lost(self: &Rc<Self>, link: &Rc<QuorumLink>) {
        self.links.all.borrow_mut().retain(|other| !Rc::ptr_eq(other, link));
        self.with_member(|member, _| member.on_unreachable(link.peer.raft_id));
        if !self.is_unverified(link) {
            self.suspect(link.peer.node);
        }
        self.changed.notify();
    }

    pub(super) fn on_frame(self: &Rc<Self>, link: &Rc<QuorumLink>, frame: &Bytes) -> Result<(), DecodeError> {
        let RequestHeader { api_key, api_version, .. } = RequestHeader::peek(frame)?;
        match api_key {
            RaftMessage::KEY => self.on_raft_message(link, decode_request(frame)?),
            JoinRequest::KEY => self.on_join_request(link, decode_request(frame)?),
            JoinResponse::KEY => self.on_join_response(link, decode_request(frame)?),
            Forward::KEY => self.on_forward(link, decode_request(frame)?),
            ForwardResponse::KEY => self.on_forward_response(link, decode_request(frame)?),
            key => return Err(DecodeError::Version { key, version: api_version }),
        }
        Ok(())
    }

    fn on_raft_message(self: &Rc<Self>, link: &QuorumLink, RaftMessage { cluster, message }: RaftMessage) {
        if cluster == Uuid::ZERO || cluster != self.cluster_id() || self.is_unverified(link) {
            return;
        }
        if self.member.borrow().has_lost_entries_known_to(&message) {
            self.warn(format_args!(
                "the controller knows of entries that this node's metadata log has lost; if the log was restored from \
                 a copy, stop the node and remove the log, so that it joins anew"
            ));
        }
        self.with_member(|member, now| member.step(now, link.peer.raft_id, message));
    }

    pub(super) fn send_raft_messages(&self) {
        let messages = self.member.borrow_mut().take_messages();
        for message in messages {
            match self.links.to(message.to) {
                None => self.member.borrow_mut().on_unreachable(message.to),
                Some(link) if message.is_snapshot() => link.send_snapshot(message.into_chunks()),
                Some(link) => {
                    if message.expects_response() {
                        link.expect_response(self.host.now());
                    }
                    link.send(&RaftMessage { cluster: self.cluster_id(), message });
                }
            }
        }
    }
}
