//! Connections that deliver in random pieces after random delays, through bounded buffers. They lose nothing: when a
//! process dies, by a power cut too, its peers read what it had sent and then the end.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::executor::Executor;
use super::machine::Hardware;
use super::process::Life;
use crate::host::{Event, Instant, Listener, Socket};

/// A writer waits while this many of its bytes are unread.
const UNREAD_BYTES_MAX: usize = 128 << 10;

pub trait Close {
    fn close(&self);
}

pub fn latency(executor: &Executor) -> Duration {
    Duration::from_micros(executor.random(5..100))
}

/// Usually all of `len`, and otherwise a part, which is as likely to be a few bytes as a few thousand.
fn piece_of(executor: &Executor, len: usize) -> usize {
    if executor.one_in(4) { len.min(executor.random(1..=1 << executor.random(..17)) as usize) } else { len }
}

/// The machines, by name.
#[derive(Default)]
pub struct Network(RefCell<BTreeMap<String, Weak<Hardware>>>);

impl Network {
    pub fn attach(&self, name: &str, hardware: &Rc<Hardware>) {
        self.0.borrow_mut().insert(name.into(), Rc::downgrade(hardware));
    }
}

/// Connects to the machine named `host`. Any other name, such as 127.0.0.1, means whichever has the port open.
pub async fn connect(life: Rc<Life>, host: String, port: u16) -> io::Result<Box<dyn Socket>> {
    life.survive_until(life.executor().now() + latency(life.executor())).await;
    let machines = life.hardware.network.0.borrow();
    let port_of = |machine: &Weak<Hardware>| machine.upgrade()?.port(port);
    let port = machines.get(&host).map_or_else(|| machines.values().find_map(port_of), port_of);
    Ok(port.ok_or(ErrorKind::ConnectionRefused)?.connect(&life))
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

    pub fn connect(&self, client: &Rc<Life>) -> Box<dyn Socket> {
        let (up, down) = (Rc::<Pipe>::default(), Rc::<Pipe>::default());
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

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    /// With the time at which each arrives, unless one before it is later.
    pieces: RefCell<VecDeque<(Instant, Bytes)>>,
    unread: Cell<usize>,
    is_closed: Cell<bool>,
    readable: Event,
    writable: Event,
}

impl Pipe {
    fn take_arrived(&self, now: Instant, into: &mut [u8]) -> usize {
        let (mut pieces, mut len) = (self.pieces.borrow_mut(), 0);
        while let Some((_, piece)) = pieces.front_mut().filter(|(arrives, _)| *arrives <= now && len < into.len()) {
            let taken = piece.len().min(into.len() - len);
            piece.copy_to_slice(&mut into[len..len + taken]);
            len += taken;
            pieces.pop_front_if(|(_, piece)| piece.is_empty());
        }
        self.unread.update(|unread| unread - len);
        len
    }
}

struct End {
    owner: Rc<Life>,
    incoming: Rc<Pipe>,
    outgoing: Rc<Pipe>,
}

impl Close for End {
    fn close(&self) {
        for pipe in [&self.incoming, &self.outgoing] {
            pipe.is_closed.set(true);
            pipe.readable.notify();
            pipe.writable.notify();
        }
    }
}

struct Connection(Rc<End>);

impl Connection {
    fn new(owner: &Rc<Life>, incoming: Rc<Pipe>, outgoing: Rc<Pipe>) -> Self {
        let end = Rc::new(End { owner: owner.clone(), incoming, outgoing });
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
        let (pipe, executor) = (&self.0.incoming, self.0.owner.executor());
        let next = pipe.pieces.borrow().front().map(|&(arrives, _)| arrives);
        match next {
            Some(arrives) if arrives <= executor.now() => {
                let room = piece_of(executor, into.len());
                pipe.writable.notify();
                return Poll::Ready(Ok(pipe.take_arrived(executor.now(), &mut into[..room])));
            }
            Some(arrives) => _ = executor.set_timer(arrives, cx.waker().clone()),
            None if pipe.is_closed.get() => return Poll::Ready(Ok(0)),
            None => pipe.readable.register(cx.waker()),
        }
        Poll::Pending
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let (pipe, hardware) = (&self.0.outgoing, &self.0.owner.hardware);
        if pipe.is_closed.get() {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let room = piece_of(&hardware.executor, UNREAD_BYTES_MAX - pipe.unread.get());
        if room == 0 {
            pipe.writable.register(cx.waker());
            return Poll::Pending;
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
            pipe.pieces.borrow_mut().push_back((hardware.executor.now() + latency(&hardware.executor), piece.into()));
            pipe.readable.notify();
        }
        Poll::Ready(Ok(len))
    }
}
