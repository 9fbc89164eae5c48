//! All links of a node: which one carries what, and what is done with what they bring.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;

use super::Seat;
use super::link::{FRAME_BYTES_MAX, Link};
use super::protocol::{Answer, Ask, Directions, RaftMessage, Seek};
use crate::model::Uuid;
use crate::protocol::framing::Intake;
use crate::protocol::wire::{DecodeError, Request, RequestHeader, decode_request};

/// For frames that have arrived in part. One link at a time may exceed it.
const ARRIVING_BYTES: usize = 16 << 20;
/// Past either of these the oldest is closed.
const GUESTS_MAX: usize = 64;
const LINKS_TO_ONE_PEER_MAX: usize = 8;

pub struct Links {
    pub intake: Intake,
    /// The oldest first.
    all: RefCell<Vec<Rc<Link>>>,
}

impl Links {
    pub fn new() -> Self {
        Self { intake: Intake::new(ARRIVING_BYTES, FRAME_BYTES_MAX), all: RefCell::default() }
    }

    pub fn open(&self) -> Vec<Rc<Link>> {
        self.all.borrow().iter().filter(|link| !link.is_closed()).cloned().collect()
    }

    pub fn to(&self, raft_id: u64) -> Option<Rc<Link>> {
        let all = self.all.borrow();
        let theirs = all.iter().filter(|link| link.peer.raft_id == raft_id && !link.is_closed());
        theirs.min_by_key(|link| link.precedence).cloned()
    }

    fn keep_newest(&self, count: usize, among: impl Fn(&Link) -> bool) {
        self.open().iter().rev().filter(|link| among(link)).skip(count).for_each(|link| link.close());
    }
}

impl Seat {
    pub(super) fn is_guest(&self, link: &Link) -> bool {
        let id = link.peer.raft_id;
        link.dialled.is_none() && self.member.borrow().roster().member(id).is_none() && !self.targets.name_voter(id)
    }

    /// Whether this node and those that it has links to are a majority of the voters.
    pub fn has_quorum_in_reach(&self) -> bool {
        let member = self.member.borrow();
        let is_near = |id| id == member.id() || self.links.to(id).is_some();
        2 * member.roster().voters().filter(|voter| is_near(voter.raft_id)).count() > member.roster().voters().count()
    }

    pub(super) fn on_link(self: &Rc<Self>, link: &Rc<Link>) {
        let peer = link.peer;
        self.links.all.borrow_mut().push(link.clone());
        self.links.keep_newest(0, |other| other.peer.raft_id == peer.raft_id && other.peer.process != peer.process);
        self.links.keep_newest(LINKS_TO_ONE_PEER_MAX, |other| other.peer.raft_id == peer.raft_id);
        self.links.keep_newest(GUESTS_MAX, |other| self.is_guest(other));
        self.seek(link);
        self.with_member(|member, now| match member.roster().member(peer.raft_id) {
            Some(_) if member.leads() => member.greet_followers(),
            Some(known) if known.votes => member.hurry(now),
            _ => {}
        });
        if link.dialled.is_none() {
            self.targets.poke();
        }
        self.changed.notify();
    }

    pub(super) fn on_link_lost(self: &Rc<Self>, link: &Rc<Link>) {
        self.links.all.borrow_mut().retain(|other| !Rc::ptr_eq(other, link));
        self.with_member(|member, _| member.on_unreachable(link.peer.raft_id));
        if !self.is_guest(link) {
            self.suspect(link.peer.node);
        }
        self.changed.notify();
    }

    pub(super) fn on_frame(self: &Rc<Self>, link: &Rc<Link>, frame: &Bytes) -> Result<(), DecodeError> {
        let RequestHeader { api_key, api_version, .. } = RequestHeader::peek(frame)?;
        match api_key {
            RaftMessage::KEY => self.on_raft_message(link, decode_request(frame)?),
            Seek::KEY => self.on_seek(link, decode_request(frame)?),
            Directions::KEY => self.on_directions(link, decode_request(frame)?),
            Ask::KEY => self.on_ask(link, decode_request(frame)?),
            Answer::KEY => self.on_answer(link, decode_request(frame)?),
            key => return Err(DecodeError::Version { key, version: api_version }),
        }
        Ok(())
    }

    fn on_raft_message(self: &Rc<Self>, link: &Link, RaftMessage { cluster, message }: RaftMessage) {
        if cluster == Uuid::ZERO || cluster != self.cluster_id() || self.is_guest(link) {
            return;
        }
        if self.member.borrow().has_lost_entries_known_to(&message) {
            self.complain(format_args!(
                "the controller knows of entries that this node's metadata log has lost; if the log was restored from \
                 a copy, stop the node and remove the log, so that it joins anew"
            ));
        }
        self.with_member(|member, now| member.step(now, link.peer.raft_id, message));
    }

    pub(super) fn carry_messages(&self) {
        let messages = self.member.borrow_mut().take_messages();
        for message in messages {
            match self.links.to(message.to) {
                None => self.member.borrow_mut().on_unreachable(message.to),
                Some(link) if message.is_snapshot() => link.send_snapshot(message.into_pieces()),
                Some(link) => {
                    if message.expects_answer() {
                        link.expect_answer(self.host.now());
                    }
                    link.send(&RaftMessage { cluster: self.cluster_id(), message });
                }
            }
        }
    }
}
