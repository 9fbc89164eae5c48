//! Ports, and connections that deliver in random pieces after random delays, through bounded buffers.
//!
//! When a process dies, its peers read what it had sent and then the end. When a machine loses power they hear nothing
//! at all, until it is back and resets them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};

use super::executor::Executor;
use super::network::Route;
use super::process::Life;
use crate::host::{Event, Instant, Listener, Socket};

/// A writer waits while this many of its bytes are unread.
const UNREAD_BYTES_MAX: usize = 128 << 10;

pub trait Close {
    fn close(&self);
}

/// Usually all of `len`, and otherwise a part, which is as likely to be a few bytes as a few thousand.
fn piece_of(executor: &Executor, len: usize) -> usize {
    if executor.one_in(4) { len.min(executor.random(1..=1 << executor.random(..17)) as usize) } else { len }
}

pub struct Port {
    owner: Rc<Life>,
    is_open: Cell<bool>,
    waiting: RefCell<VecDeque<Connection>>,
    arrived: Event,
}

pub fn listen(life: &Rc<Life>, number: u16) -> io::Result<Box<dyn Listener>> {
    if life.hardware.port(number).is_some() {
        return Err(ErrorKind::AddrInUse.into());
    }
    let port =
        Port { owner: life.clone(), is_open: Cell::new(true), waiting: RefCell::default(), arrived: Event::default() };
    let port = Rc::new(port);
    life.hardware.ports.borrow_mut().insert(number, Rc::downgrade(&port));
    life.close_at_death(Rc::downgrade(&port) as Weak<dyn Close>);
    Ok(Box::new(port))
}

impl Port {
    pub fn is_open(&self) -> bool {
        self.is_open.get()
    }

    pub fn connect(&self, client: &Rc<Life>, up: Rc<Route>, down: Rc<Route>) -> Box<dyn Socket> {
        let (up, down) = (Pipe::along(up), Pipe::along(down));
        self.waiting.borrow_mut().push_back(Connection::new(&self.owner, up.clone(), down.clone()));
        self.arrived.notify();
        Box::new(Connection::new(client, down, up))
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
enum Ending {
    Close,
    Reset,
}

/// One direction of a connection.
pub struct Pipe {
    route: Rc<Route>,
    /// With the time at which each arrives, unless one before it is later.
    pieces: RefCell<VecDeque<(Instant, Bytes)>>,
    unread: Cell<usize>,
    /// Set when the writer has gone, with the time at which the news arrives.
    ending: Cell<Option<(Instant, Ending)>>,
    readable: Event,
    /// For those who wait for something else, such as room in the other direction, and must learn of the ending too.
    ended: Event,
    writable: Event,
}

impl Pipe {
    fn along(route: Rc<Route>) -> Rc<Self> {
        let pipe = Rc::new(Self {
            route,
            pieces: RefCell::default(),
            unread: Cell::new(0),
            ending: Cell::new(None),
            readable: Event::default(),
            ended: Event::default(),
            writable: Event::default(),
        });
        pipe.route.carry(&pipe);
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

    fn end(&self, arrival: Instant, ending: Ending) {
        self.ending.set(Some((arrival, ending)));
        self.readable.notify();
        self.ended.notify();
    }

    fn poll_ending(&self, cx: &Context<'_>, changed: &Event) -> Poll<Ending> {
        changed.register(cx.waker());
        let Some((arrival, ending)) = self.ending.get() else { return Poll::Pending };
        self.route.poll_delivery(arrival, cx).map(|()| ending)
    }

    fn lose_undelivered(&self) {
        let mut pieces = self.pieces.borrow_mut();
        let delivered = pieces.iter().take_while(|(arrival, _)| self.route.has_delivered(*arrival)).count();
        pieces.truncate(delivered);
    }

    pub fn reset_at(&self, arrival: Instant) {
        self.pieces.take();
        self.end(arrival, Ending::Reset);
    }

    /// What the writer's machine does when it is back, and knows nothing of the connection.
    pub fn disown(&self) {
        if self.ending.get().is_none() {
            self.reset_at(self.route.soonest_arrival());
        }
    }
}

struct End {
    owner: Rc<Life>,
    is_open: Cell<bool>,
    incoming: Rc<Pipe>,
    outgoing: Rc<Pipe>,
}

impl Close for End {
    fn close(&self) {
        let (pipe, hardware) = (&self.outgoing, &self.owner.hardware);
        if !self.is_open.replace(false) || pipe.ending.get().is_some() {
            return;
        }
        if hardware.has_power.get() {
            pipe.end(pipe.route.soonest_arrival(), Ending::Close);
        } else {
            pipe.lose_undelivered();
            hardware.orphans.borrow_mut().push(pipe.clone());
        }
    }
}

struct Connection(Rc<End>);

impl Connection {
    fn new(owner: &Rc<Life>, incoming: Rc<Pipe>, outgoing: Rc<Pipe>) -> Self {
        let end = Rc::new(End { owner: owner.clone(), is_open: Cell::new(true), incoming, outgoing });
        owner.close_at_death(Rc::downgrade(&end) as Weak<dyn Close>);
        Self(end)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Socket for Connection {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        assert!(!into.is_empty(), "a read needs room");
        let pipe = &self.0.incoming;
        let Some(arrival) = pipe.pieces.borrow().front().map(|&(arrival, _)| arrival) else {
            let ending = ready!(pipe.poll_ending(cx, &pipe.readable));
            return Poll::Ready(if ending == Ending::Close { Ok(0) } else { Err(ErrorKind::ConnectionReset.into()) });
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
        let End { owner, is_open, incoming, outgoing: pipe } = &*self.0;
        let hardware = &owner.hardware;
        if !is_open.get() || incoming.ending.get().is_some_and(|(arrival, _)| incoming.route.has_delivered(arrival)) {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let room = piece_of(&hardware.executor, UNREAD_BYTES_MAX - pipe.unread.get());
        if room == 0 {
            pipe.writable.register(cx.waker());
            return incoming.poll_ending(cx, &incoming.ended).map(|_| Err(ErrorKind::BrokenPipe.into()));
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
