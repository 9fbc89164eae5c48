//! A connection between two quorum nodes, after its handshake. Both ends send on it, whichever one connected.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::task::Context;

use bytes::Bytes;

use super::protocol::{NodeIdentity, RaftMessage};
use crate::cluster::raft::{Address, SnapshotChunks};
use crate::host::Signal;
use crate::model::Uuid;
use crate::protocol::transport::{Disconnect, PeerChannel};
use crate::protocol::wire::Request;

/// The limit on a frame's size, and on the unsent bytes before the link is closed.
pub const FRAME_BYTES_MAX: usize = 64 << 20;
/// The same limit for an unverified peer: one that connected to us and is not in the membership.
pub const UNVERIFIED_BYTES_MAX: usize = 512 << 10;

/// Which end connected.
pub enum Direction {
    Inbound,
    Outbound(Address),
}

/// Any task may send, while one task polls the link. A closed link has no socket, and drops what it is given.
pub struct QuorumLink {
    peer: NodeIdentity,
    direction: Direction,
    precedence: (u64, Reverse<u64>),
    version: i16,
    channel: RefCell<Option<PeerChannel>>,
    snapshot: RefCell<SnapshotChunks>,
    has_work: Signal,
}

impl QuorumLink {
    /// `initiator` is the Raft id of the end that connected, and `serial` is that end's connection counter.
    pub fn new(
        channel: PeerChannel,
        peer: NodeIdentity,
        version: i16,
        direction: Direction,
        (initiator, serial): (u64, u64),
    ) -> Rc<Self> {
        Rc::new(Self {
            peer,
            direction,
            precedence: (initiator, Reverse(serial)),
            version,
            channel: RefCell::new(Some(channel)),
            snapshot: RefCell::default(),
            has_work: Signal::default(),
        })
    }

    pub fn peer(&self) -> &NodeIdentity {
        &self.peer
    }

    pub fn direction(&self) -> &Direction {
        &self.direction
    }

    pub fn is_inbound(&self) -> bool {
        matches!(self.direction, Direction::Inbound)
    }

    /// Both ends compute the same value, and send on the link that has the lowest.
    pub fn precedence(&self) -> impl Ord + use<> {
        self.precedence
    }

    pub fn is_closed(&self) -> bool {
        self.channel.borrow().is_none()
    }

    pub fn close(&self) {
        self.channel.take();
        self.snapshot.take();
        self.has_work.notify();
    }

    /// Closes the link if nothing at all arrives in time.
    pub fn expect_response(&self) {
        self.channel.borrow_mut().iter_mut().for_each(PeerChannel::expect_response);
    }

    /// A message is lost only if the link is.
    pub fn send<R: Request>(&self, message: &R) {
        let queued = self.with_channel(|channel| {
            check_unsent(channel, FRAME_BYTES_MAX)?;
            channel.push_request(self.version, message);
            Ok(())
        });
        if queued.is_ok() { self.has_work.notify() } else { self.close() }
    }

    /// Each chunk is sent when nothing else is queued.
    pub fn send_snapshot(&self, chunks: SnapshotChunks) {
        self.snapshot.replace(chunks);
        self.has_work.notify();
    }

    pub fn poll_frame(&self, cx: &mut Context<'_>, is_unverified: bool) -> Result<Option<Bytes>, Disconnect> {
        self.with_channel(|channel| {
            channel.limit_receive_buffer(bytes_max(is_unverified));
            Ok(channel.poll_frame(cx)?.map(|(frame, _)| frame))
        })
    }

    /// Sends what is queued. Calls `on_snapshot_sent` once it has queued a snapshot's last chunk.
    pub fn poll_send(
        &self,
        cx: &mut Context<'_>,
        cluster: Uuid,
        on_snapshot_sent: impl Fn(),
    ) -> Result<(), Disconnect> {
        while self.with_channel(|channel| channel.poll_flush(cx))? {
            let Some(message) = self.snapshot.borrow_mut().next() else { break };
            self.send(&RaftMessage { cluster, message });
            if self.snapshot.borrow().is_empty() {
                on_snapshot_sent();
            }
        }
        while self.has_work.poll(cx).is_ready() {}
        Ok(())
    }

    /// Fails if the peer has timed out or is not reading. The quorum has no keepalive message, so a verified peer may
    /// be idle between frames.
    pub fn poll_health(&self, cx: &mut Context<'_>, is_unverified: bool) -> Result<(), Disconnect> {
        self.with_channel(|channel| {
            check_unsent(channel, bytes_max(is_unverified))?;
            channel.allow_idle(!is_unverified && !channel.has_receive_buffer());
            channel.poll_keepalive(cx).map(drop)
        })
    }

    fn with_channel<T>(&self, act: impl FnOnce(&mut PeerChannel) -> Result<T, Disconnect>) -> Result<T, Disconnect> {
        act(self.channel.borrow_mut().as_mut().ok_or(Disconnect::Closed)?)
    }
}

fn bytes_max(is_unverified: bool) -> usize {
    if is_unverified { UNVERIFIED_BYTES_MAX } else { usize::MAX }
}

fn check_unsent(channel: &PeerChannel, bytes_max: usize) -> Result<(), Disconnect> {
    if channel.unsent_bytes() > bytes_max { Err(Disconnect::BufferLimit(bytes_max)) } else { Ok(()) }
}
