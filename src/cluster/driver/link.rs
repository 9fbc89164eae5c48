//! A connection between two quorum nodes, after its handshake. Both ends send on it, whichever one connected.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;

use super::RaftDriver;
use super::protocol::{NodeIdentity, RaftMessage};
use crate::cluster::raft::{Address, SnapshotChunks};
use crate::host::{Budget, Instant, Signal, Socket};
use crate::protocol::framing::{Inbound, Outbound};
use crate::protocol::wire::{self, Request, Writer};

/// The limit on a frame's size, and on the unsent bytes before the link is closed.
pub const FRAME_BYTES_MAX: usize = 64 << 20;
/// The same limit for an unverified peer: one that connected to us and is not in the membership.
pub const UNVERIFIED_BYTES_MAX: usize = 512 << 10;
const UNVERIFIED_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// Yield to the shard's other tasks after this many reads and frames.
const STEPS_PER_TURN: usize = 64;

/// A socket with length-prefixed framing.
pub struct Framed {
    socket: Box<dyn Socket>,
    inbound: Inbound,
}

impl Framed {
    pub fn new(driver: &RaftDriver, socket: Box<dyn Socket>) -> Self {
        Self { socket, inbound: driver.links.receive_pool.inbound() }
    }

    /// The next frame, or `None` after a read that has not completed one.
    fn poll_step(&mut self, cx: &mut Context<'_>, limit: usize) -> Poll<io::Result<Option<Bytes>>> {
        if let Some(len) = self.inbound.peek().map_err(io::Error::other)?.map(<[u8]>::len) {
            return Poll::Ready(Ok(Some(self.inbound.take(len).0)));
        }
        if self.inbound.held_bytes() > limit {
            return Poll::Ready(Err(io::Error::other("it sent more than an unverified peer may")));
        }
        Poll::Ready(match ready!(self.inbound.poll_fill(cx, &mut *self.socket))? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(None),
        })
    }

    /// For use during the handshake, when the two ends alternate.
    pub async fn receive(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = poll_fn(|cx| self.poll_step(cx, UNVERIFIED_BYTES_MAX)).await? {
                return Ok(frame);
            }
        }
    }

    pub async fn send(&mut self, frame: Writer) -> io::Result<()> {
        let mut outbound = Outbound::new(&Budget::new(usize::MAX));
        outbound.push_frames(frame);
        poll_fn(|cx| outbound.poll_flush(cx, &mut *self.socket)).await
    }
}

pub struct QuorumLink {
    pub peer: NodeIdentity,
    /// The address that we connected to, or `None` for an inbound link.
    pub outbound_to: Option<Address>,
    /// The initiator's Raft id and its connection counter. Both ends send on the link with the lowest value.
    pub precedence: (u64, Reverse<u64>),
    version: i16,
    outbound: RefCell<Outbound>,
    snapshot: RefCell<SnapshotChunks>,
    /// When we first expected a response since we last received anything from the peer.
    awaiting_since: Cell<Option<Instant>>,
    is_closed: Cell<bool>,
    has_work: Signal,
}

impl QuorumLink {
    pub fn new(
        peer: NodeIdentity,
        version: i16,
        outbound_to: Option<Address>,
        initiator: u64,
        serial: u64,
    ) -> Rc<Self> {
        Rc::new(Self {
            peer,
            outbound_to,
            precedence: (initiator, Reverse(serial)),
            version,
            outbound: RefCell::new(Outbound::new(&Budget::new(usize::MAX))),
            snapshot: RefCell::default(),
            awaiting_since: Cell::new(None),
            is_closed: Cell::new(false),
            has_work: Signal::default(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.has_work.notify();
    }

    /// Closes the link if nothing at all arrives in time, because TCP can take minutes to detect a dead peer.
    pub fn expect_response(&self, now: Instant) {
        self.awaiting_since.set(self.awaiting_since.get().or(Some(now)));
    }

    /// A message is lost only if the link is.
    pub fn send<R: Request>(&self, message: &R) {
        if self.outbound.borrow().unsent_bytes() > FRAME_BYTES_MAX {
            return self.close();
        }
        let mut frame = Writer::default();
        wire::encode_request(&mut frame, self.version, 0, "", message);
        self.outbound.borrow_mut().push_frames(frame);
        self.has_work.notify();
    }

    /// Each chunk is sent when nothing else is queued.
    pub fn send_snapshot(&self, chunks: SnapshotChunks) {
        self.snapshot.replace(chunks);
        self.has_work.notify();
    }

    /// Exchanges messages until the link is closed, fails or times out.
    pub async fn run(self: &Rc<Self>, driver: &Rc<RaftDriver>, mut framed: Framed) {
        driver.on_link(self);
        let timeout = driver.timing.election_max;
        let (mut last_received, mut check) = (driver.host.now(), pin!(driver.host.sleep(timeout / 2)));
        let exchange = poll_fn(|cx| {
            let is_unverified = driver.is_unverified(self);
            let limit = if is_unverified { UNVERIFIED_BYTES_MAX } else { usize::MAX };
            if self.poll_receive(cx, driver, &mut framed, limit, &mut last_received).is_ready()
                || self.poll_send(cx, driver, &mut framed).is_err()
                || self.outbound.borrow().unsent_bytes() > limit
            {
                return Poll::Ready(());
            }
            while check.as_mut().poll(cx).is_ready() {
                let now = driver.host.now();
                let is_lost = self.awaiting_since.get().is_some_and(|since| now - since > timeout);
                let must_make_progress = is_unverified || framed.inbound.held_bytes() > 0;
                if is_lost || must_make_progress && now - last_received > UNVERIFIED_IDLE_TIMEOUT.max(timeout) {
                    return Poll::Ready(());
                }
                check.set(driver.host.sleep(timeout / 2));
            }
            while self.has_work.poll(cx).is_ready() {}
            if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
        });
        driver.unless_stopped(exchange).await;
        self.close();
        driver.on_link_lost(self);
    }

    /// Ready when the link has ended.
    fn poll_receive(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        driver: &Rc<RaftDriver>,
        framed: &mut Framed,
        limit: usize,
        last_received: &mut Instant,
    ) -> Poll<()> {
        for _ in 0..STEPS_PER_TURN {
            if self.is_closed() {
                return Poll::Ready(());
            }
            let Ok(step) = ready!(framed.poll_step(cx, limit)) else { return Poll::Ready(()) };
            *last_received = driver.host.now();
            self.awaiting_since.set(None);
            if let Some(Err(error)) = step.map(|frame| driver.on_frame(self, &frame)) {
                driver.warn(format_args!("node {} has sent a malformed message: {error}", self.peer.node));
                return Poll::Ready(());
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_send(&self, cx: &mut Context<'_>, driver: &RaftDriver, framed: &mut Framed) -> io::Result<()> {
        loop {
            if self.outbound.borrow_mut().poll_flush(cx, &mut *framed.socket)?.is_pending() {
                return Ok(());
            }
            let Some(message) = self.snapshot.borrow_mut().next() else { return Ok(()) };
            self.send(&RaftMessage { cluster: driver.cluster_id(), message });
            if self.snapshot.borrow().is_empty() {
                driver.member.borrow_mut().on_snapshot_sent(self.peer.raft_id);
            }
        }
    }
}
