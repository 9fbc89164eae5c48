//! A node's quorum links: their limits, and which one is used for each peer.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::link::{FRAME_BYTES_MAX, QuorumLink, UNVERIFIED_BYTES_MAX};
use crate::cluster::raft::Timing;
use crate::host::{Host, Socket};
use crate::protocol::framing::ReceivePool;
use crate::protocol::transport::{ChannelBuilder, KeepaliveConfig, PeerChannel};

/// The buffer budget for partly received frames. One link at a time may exceed it.
const RECEIVE_POOL_BYTES: usize = 16 << 20;
/// The same for admin clients and connections before the handshake, so that their partial frames never delay a link.
const CLIENT_POOL_BYTES: usize = 4 << 20;
/// Beyond either limit the oldest link is closed.
const UNVERIFIED_LINKS_MAX: usize = 64;
const LINKS_TO_ONE_PEER_MAX: usize = 8;
/// How long a peer may send nothing while it is unverified, or in the middle of a frame.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// The open links to one Raft id all lead to the same process.
pub struct QuorumLinks {
    channels: ChannelBuilder,
    client_channels: ChannelBuilder,
    /// The oldest first.
    all: RefCell<Vec<Rc<QuorumLink>>>,
}

impl QuorumLinks {
    pub fn new(host: &Host, Timing { election_max, .. }: Timing) -> Self {
        let keepalive = KeepaliveConfig {
            interval: election_max / 2,
            idle_timeout: IDLE_TIMEOUT.max(election_max),
            response_timeout: election_max,
        };
        let builder = |bytes| ChannelBuilder::new(host, ReceivePool::new(bytes, FRAME_BYTES_MAX), keepalive);
        Self {
            channels: builder(RECEIVE_POOL_BYTES),
            client_channels: builder(CLIENT_POOL_BYTES),
            all: RefCell::default(),
        }
    }

    /// A channel for the handshake, during which the peer is unverified.
    pub fn channel(&self, socket: Box<dyn Socket>) -> PeerChannel {
        let mut channel = self.channels.build(socket);
        channel.limit_receive_buffer(UNVERIFIED_BYTES_MAX);
        channel
    }

    /// A channel for an accepted connection, which may be an admin client's. Before it becomes a link, call
    /// [`Self::adopt`].
    pub fn client_channel(&self, socket: Box<dyn Socket>) -> PeerChannel {
        let mut channel = self.client_channels.build(socket);
        channel.limit_receive_buffer(UNVERIFIED_BYTES_MAX);
        channel
    }

    pub fn adopt(&self, channel: &mut PeerChannel) {
        self.channels.adopt(channel);
    }

    /// Closes the links to the peer's previous process, and the oldest ones beyond the limits.
    pub fn add(&self, link: &Rc<QuorumLink>, is_unverified: impl Fn(&QuorumLink) -> bool) {
        let is_same_member = |other: &QuorumLink| other.peer().raft_id == link.peer().raft_id;
        self.all.borrow_mut().push(link.clone());
        self.keep_newest(0, |other| is_same_member(other) && other.peer().process != link.peer().process);
        self.keep_newest(LINKS_TO_ONE_PEER_MAX, is_same_member);
        self.keep_newest(UNVERIFIED_LINKS_MAX, is_unverified);
    }

    /// Also closes the link.
    pub fn remove(&self, link: &Rc<QuorumLink>) {
        link.close();
        self.all.borrow_mut().retain(|other| !Rc::ptr_eq(other, link));
    }

    pub fn open(&self) -> Vec<Rc<QuorumLink>> {
        self.all.borrow().iter().filter(|link| !link.is_closed()).cloned().collect()
    }

    pub fn to(&self, raft_id: u64) -> Option<Rc<QuorumLink>> {
        let all = self.all.borrow();
        let theirs = all.iter().filter(|link| link.peer().raft_id == raft_id && !link.is_closed());
        theirs.min_by_key(|link| link.precedence()).cloned()
    }

    fn keep_newest(&self, count: usize, among: impl Fn(&QuorumLink) -> bool) {
        self.open().iter().rev().filter(|link| among(link)).skip(count).for_each(|link| link.close());
    }
}
