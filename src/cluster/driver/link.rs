//! A greeted connection between two nodes. Either end sends on it, whichever has dialled.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;

use super::Seat;
use super::protocol::{Identity, RaftMessage};
use crate::cluster::raft::{Address, Pieces};
use crate::host::{Budget, Instant, Signal, Socket};
use crate::protocol::framing::{Inbound, Outbound};
use crate::protocol::wire::{self, Request, Writer};

/// The largest frame, and the most that may wait to be sent before the link is closed.
pub const FRAME_BYTES_MAX: usize = 64 << 20;
/// The same for a guest: whoever has dialled us, and is not in the roster.
pub const GUEST_BYTES_MAX: usize = 512 << 10;
const GUEST_SILENCE_MAX: Duration = Duration::from_secs(10);
/// After this many reads and frames the shard's other tasks get a turn.
const STEPS_PER_TURN: usize = 64;

/// A socket with its frames.
pub struct Framed {
    socket: Box<dyn Socket>,
    inbound: Inbound,
}

impl Framed {
    pub fn new(seat: &Seat, socket: Box<dyn Socket>) -> Self {
        Self { socket, inbound: seat.links.intake.inbound() }
    }

    /// The next frame, or `None` after a read that has not completed one.
    fn poll_step(&mut self, cx: &mut Context<'_>, limit: usize) -> Poll<io::Result<Option<Bytes>>> {
        if let Some(len) = self.inbound.peek().map_err(io::Error::other)?.map(<[u8]>::len) {
            return Poll::Ready(Ok(Some(self.inbound.take(len).0)));
        }
        if self.inbound.held_bytes() > limit {
            return Poll::Ready(Err(io::Error::other("it sends more than a stranger may")));
        }
        Poll::Ready(match ready!(self.inbound.poll_fill(cx, &mut *self.socket))? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(None),
        })
    }

    /// Before the greeting, both ends take turns.
    pub async fn receive(&mut self) -> io::Result<Bytes> {
        loop {
            if let Some(frame) = poll_fn(|cx| self.poll_step(cx, GUEST_BYTES_MAX)).await? {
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

pub struct Link {
    pub peer: Identity,
    /// Where we have dialled it, if we have.
    pub dialled: Option<Address>,
    /// The dialler's Raft id and its count of dials. Both ends send on the least of their links.
    pub precedence: (u64, Reverse<u64>),
    version: i16,
    outbound: RefCell<Outbound>,
    snapshot: RefCell<Pieces>,
    /// When we first asked for something after we last heard from the peer.
    unanswered_since: Cell<Option<Instant>>,
    is_closed: Cell<bool>,
    has_work: Signal,
}

impl Link {
    pub fn new(peer: Identity, version: i16, dialled: Option<Address>, dialler: u64, serial: u64) -> Rc<Self> {
        Rc::new(Self {
            peer,
            dialled,
            precedence: (dialler, Reverse(serial)),
            version,
            outbound: RefCell::new(Outbound::new(&Budget::new(usize::MAX))),
            snapshot: RefCell::default(),
            unanswered_since: Cell::new(None),
            is_closed: Cell::new(false),
            has_work: Signal::default(),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    pub fn close(&self) {
        self.is_closed.set(true);
        self.has_work.raise();
    }

    /// If nothing at all comes back in time, the link is closed: TCP can take minutes to notice that it is dead.
    pub fn expect_answer(&self, now: Instant) {
        self.unanswered_since.set(self.unanswered_since.get().or(Some(now)));
    }

    /// A message is lost only with its link.
    pub fn send<R: Request>(&self, message: &R) {
        if self.outbound.borrow().unsent_bytes() > FRAME_BYTES_MAX {
            return self.close();
        }
        let mut frame = Writer::default();
        wire::encode_request(&mut frame, self.version, 0, "", message);
        self.outbound.borrow_mut().push_frames(frame);
        self.has_work.raise();
    }

    /// Each piece is sent when nothing else waits.
    pub fn send_snapshot(&self, pieces: Pieces) {
        self.snapshot.replace(pieces);
        self.has_work.raise();
    }

    /// Carries messages both ways until the link is closed, fails, or seems to lead nowhere.
    pub async fn run(self: &Rc<Self>, seat: &Rc<Seat>, mut framed: Framed) {
        seat.on_link(self);
        let patience = seat.timing.election_max;
        let (mut heard, mut check) = (seat.host.now(), pin!(seat.host.sleep(patience / 2)));
        let carry = poll_fn(|cx| {
            let is_guest = seat.is_guest(self);
            let limit = if is_guest { GUEST_BYTES_MAX } else { usize::MAX };
            if self.poll_receive(cx, seat, &mut framed, limit, &mut heard).is_ready()
                || self.poll_send(cx, seat, &mut framed).is_err()
                || self.outbound.borrow().unsent_bytes() > limit
            {
                return Poll::Ready(());
            }
            while check.as_mut().poll(cx).is_ready() {
                let now = seat.host.now();
                let is_lost = self.unanswered_since.get().is_some_and(|since| now - since > patience);
                let should_speak = is_guest || framed.inbound.held_bytes() > 0;
                if is_lost || should_speak && now - heard > GUEST_SILENCE_MAX.max(patience) {
                    return Poll::Ready(());
                }
                check.set(seat.host.sleep(patience / 2));
            }
            while self.has_work.poll(cx).is_ready() {}
            if self.is_closed() { Poll::Ready(()) } else { Poll::Pending }
        });
        seat.unless_stopped(carry).await;
        self.close();
        seat.on_link_lost(self);
    }

    /// Ready when the link has ended.
    fn poll_receive(
        self: &Rc<Self>,
        cx: &mut Context<'_>,
        seat: &Rc<Seat>,
        framed: &mut Framed,
        limit: usize,
        heard: &mut Instant,
    ) -> Poll<()> {
        for _ in 0..STEPS_PER_TURN {
            if self.is_closed() {
                return Poll::Ready(());
            }
            let Ok(step) = ready!(framed.poll_step(cx, limit)) else { return Poll::Ready(()) };
            *heard = seat.host.now();
            self.unanswered_since.set(None);
            if let Some(Err(error)) = step.map(|frame| seat.on_frame(self, &frame)) {
                seat.complain(format_args!("node {} has sent a malformed message: {error}", self.peer.node));
                return Poll::Ready(());
            }
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    fn poll_send(&self, cx: &mut Context<'_>, seat: &Seat, framed: &mut Framed) -> io::Result<()> {
        loop {
            if self.outbound.borrow_mut().poll_flush(cx, &mut *framed.socket)?.is_pending() {
                return Ok(());
            }
            let Some(message) = self.snapshot.borrow_mut().next() else { return Ok(()) };
            self.send(&RaftMessage { cluster: seat.cluster_id(), message });
            if self.snapshot.borrow().is_empty() {
                seat.member.borrow_mut().on_snapshot_sent(self.peer.raft_id);
            }
        }
    }
}
