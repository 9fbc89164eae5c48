//! Ports and connections. A connection delivers data in random pieces after random delays, through a bounded buffer.
//!
//! When a process dies, its peers read what it had sent, followed by EOF. When a machine loses power they notice
//! nothing until it is back and resets the connections.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};

use super::executor::Executor;
use super::network::Route;
use super::process::ProcessState;
use crate::host::{DetachedSocket, Event, Instant, Listener, Socket};

/// A writer blocks while this many of its bytes are unread.
const UNREAD_BYTES_MAX: usize = 128 << 10;

pub trait Close {
    fn close(&self);
}

/// Usually `len`, and otherwise a smaller length that is as likely to be a few bytes as a few thousand.
fn piece_of(executor: &Executor, len: usize) -> usize {
    if executor.one_in(4) { len.min(executor.random(1..=1 << executor.random(..17)) as usize) } else { len }
}

pub struct Port {
    owner: Rc<ProcessState>,
    is_open: Cell<bool>,
    waiting: RefCell<VecDeque<SimConnection>>,
    arrived: Event,
}

pub fn listen(process: &Rc<ProcessState>, number: u16) -> io::Result<Box<dyn Listener>> {
    if process.hardware.port(number).is_some() {
        return Err(ErrorKind::AddrInUse.into());
    }
    let port = Port {
        owner: process.clone(),
        is_open: Cell::new(true),
        waiting: RefCell::default(),
        arrived: Event::default(),
    };
    let port = Rc::new(port);
    process.hardware.ports.borrow_mut().insert(number, Rc::downgrade(&port));
    process.close_on_exit(Rc::downgrade(&port) as Weak<dyn Close>);
    Ok(Box::new(port))
}

impl Port {
    pub fn is_open(&self) -> bool {
        self.is_open.get()
    }

    pub fn connect(&self, client: &Rc<ProcessState>, up: Rc<Route>, down: Rc<Route>) -> Box<dyn Socket> {
        let (up, down) = (Pipe::along(up), Pipe::along(down));
        self.waiting.borrow_mut().push_back(SimConnection::new(&self.owner, up.clone(), down.clone()));
        self.arrived.notify();
        Box::new(SimConnection::new(client, down, up))
    }
}

impl Close for Port {
    fn close(&self) {
        self.is_open.set(false);
        self.waiting.take();
    }
}

impl Listener for Rc<Port> {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>> {
        let Some(connection) = self.waiting.borrow_mut().pop_front() else {
            self.arrived.register(cx.waker());
            return Poll::Pending;
        };
        let peer = (Ipv4Addr::LOCALHOST, self.owner.executor().random(32_768..61_000) as u16);
        Poll::Ready(Ok((Box::new(connection), peer.into())))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum CloseKind {
    Close,
    Reset,
}

/// One direction of a connection.
pub struct Pipe {
    route: Rc<Route>,
    /// Each piece with its arrival time. A piece is never delivered before an earlier one.
    pieces: RefCell<VecDeque<(Instant, Bytes)>>,
    unread: Cell<usize>,
    /// Set when the writer closes or resets, with the time at which the reader learns of it.
    close_kind: Cell<Option<(Instant, CloseKind)>>,
    readable: Event,
    /// Wakes tasks that wait for something else, such as buffer space in the other direction, and must also learn of
    /// the close.
    ended: Event,
    writable: Event,
}

impl Pipe {
    fn along(route: Rc<Route>) -> Rc<Self> {
        let pipe = Rc::new(Self {
            route,
            pieces: RefCell::default(),
            unread: Cell::new(0),
            close_kind: Cell::new(None),
            readable: Event::default(),
            ended: Event::default(),
            writable: Event::default(),
        });
        pipe.route.register_pipe(&pipe);
        pipe
    }

    fn take_arrived(&self, into: &mut [u8]) -> usize {
        let (mut pieces, mut len) = (self.pieces.borrow_mut(), 0);
        while len < into.len()
            && let Some((_, piece)) = pieces.front_mut().filter(|(arrival, _)| self.route.has_delivered(*arrival))
        {
            let taken = piece.len().min(into.len() - len);
            piece.copy_to_slice(&mut into[len..len + taken]);
            len += taken;
            pieces.pop_front_if(|(_, piece)| piece.is_empty());
        }
        self.unread.update(|unread| unread - len);
        len
    }

    fn end(&self, arrival: Instant, close_kind: CloseKind) {
        self.close_kind.set(Some((arrival, close_kind)));
        self.readable.notify();
        self.ended.notify();
    }

    fn poll_closed(&self, cx: &Context<'_>, changed: &Event) -> Poll<CloseKind> {
        changed.register(cx.waker());
        let Some((arrival, close_kind)) = self.close_kind.get() else { return Poll::Pending };
        self.route.poll_delivery(arrival, cx).map(|()| close_kind)
    }

    fn lose_undelivered(&self) {
        let mut pieces = self.pieces.borrow_mut();
        let delivered = pieces.iter().take_while(|(arrival, _)| self.route.has_delivered(*arrival)).count();
        pieces.truncate(delivered);
    }

    pub fn reset_at(&self, arrival: Instant) {
        self.pieces.take();
        self.end(arrival, CloseKind::Reset);
    }

    /// Resets the connection, as the writer's machine does after a reboot, when it no longer knows it.
    pub fn reset_after_reboot(&self) {
        if self.close_kind.get().is_none() {
            self.reset_at(self.route.soonest_arrival());
        }
    }
}

struct Endpoint {
    owner: Rc<ProcessState>,
    is_open: Cell<bool>,
    incoming: Rc<Pipe>,
    outgoing: Rc<Pipe>,
}

impl Close for Endpoint {
    fn close(&self) {
        let (pipe, hardware) = (&self.outgoing, &self.owner.hardware);
        if !self.is_open.replace(false) || pipe.close_kind.get().is_some() {
            return;
        }
        if hardware.has_power.get() {
            pipe.end(pipe.route.soonest_arrival(), CloseKind::Close);
        } else {
            pipe.lose_undelivered();
            hardware.orphans.borrow_mut().push(pipe.clone());
        }
    }
}

struct SimConnection(Rc<Endpoint>);

/// A connection between two shards.
struct Detached(SimConnection);

// SAFETY: all the shards of a simulation run on one thread.
unsafe impl Send for Detached {}

impl Detached {
    fn attach(self) -> Box<dyn Socket> {
        Box::new(self.0)
    }
}

impl SimConnection {
    fn new(owner: &Rc<ProcessState>, incoming: Rc<Pipe>, outgoing: Rc<Pipe>) -> Self {
        let end = Rc::new(Endpoint { owner: owner.clone(), is_open: Cell::new(true), incoming, outgoing });
        owner.close_on_exit(Rc::downgrade(&end) as Weak<dyn Close>);
        Self(end)
    }
}

impl Drop for SimConnection {
    fn drop(&mut self) {
        if Rc::strong_count(&self.0) == 1 {
            self.0.close();
        }
    }
}

impl Socket for SimConnection {
    fn detach(&mut self) -> io::Result<DetachedSocket> {
        let detached = Detached(Self(self.0.clone()));
        Ok(Box::new(move |_| detached.attach()))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        assert!(!into.is_empty(), "a read needs room");
        let pipe = &self.0.incoming;
        let Some(arrival) = pipe.pieces.borrow().front().map(|&(arrival, _)| arrival) else {
            let close_kind = ready!(pipe.poll_closed(cx, &pipe.readable));
            return Poll::Ready(if close_kind == CloseKind::Close {
                Ok(0)
            } else {
                Err(ErrorKind::ConnectionReset.into())
            });
        };
        if pipe.route.poll_delivery(arrival, cx).is_pending() {
            pipe.ended.register(cx.waker());
            return Poll::Pending;
        }
        let room = piece_of(self.0.owner.executor(), into.len());
        pipe.writable.notify();
        Poll::Ready(Ok(pipe.take_arrived(&mut into[..room])))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let Endpoint { owner, is_open, incoming, outgoing: pipe } = &*self.0;
        let hardware = &owner.hardware;
        if !is_open.get() || incoming.close_kind.get().is_some_and(|(arrival, _)| incoming.route.has_delivered(arrival))
        {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let room = piece_of(&hardware.executor, UNREAD_BYTES_MAX - pipe.unread.get());
        if room == 0 {
            pipe.writable.register(cx.waker());
            return incoming.poll_closed(cx, &incoming.ended).map(|_| Err(ErrorKind::BrokenPipe.into()));
        }
        let (mut piece, mut stats) = (Vec::new(), hardware.stats.borrow_mut());
        for part in parts {
            let part = &part[..part.len().min(room - piece.len())];
            piece.extend_from_slice(part);
            stats.bytes_sent += part.len() as u64;
            stats.bytes_sent_from_buffers += if hardware.buffers.contain(part) { part.len() as u64 } else { 0 };
        }
        let len = piece.len();
        if len > 0 {
            pipe.unread.update(|unread| unread + len);
            pipe.pieces.borrow_mut().push_back((pipe.route.arrival(), piece.into()));
            pipe.readable.notify();
        }
        Poll::Ready(Ok(len))
    }
}
