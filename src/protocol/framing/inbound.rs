//! Cutting what a connection receives into frames, in memory that follows the bytes that have really come.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};

use crate::host::{Budget, Charge, Event, Socket};

const SIZE_BYTES: usize = 4;
/// The least that a read asks for, which takes in many small requests at once.
const READ_BYTES: usize = 16 << 10;
/// The buffer that every connection may have whatever the budget says, so that small requests always pass.
const FREE_BYTES: usize = 1 << 10;
/// A buffer is at most this many times the bytes received of its frame, or as large as the frame before.
const GROWTH: usize = 4;

/// A peer's frames vary in size, and up to this it gets room for one at once, which saves reads and moves.
const PEER_FRAME_BYTES: usize = 2 << 20;

/// No client sends a larger frame unless it is told to.
const USUAL_FRAME_BYTES: usize = 2 << 20;

/// The memory of a shard for frames that have not been taken yet.
pub struct Intake(Rc<Shared>);

struct Shared {
    budget: Budget,
    frame_bytes_max: usize,
    /// Its connections are few and busy, so they keep their buffers while there is room to spare.
    is_for_peers: bool,
    /// Halves of frames could fill the budget for good. Usual frames have a way past it apart from huge ones, so that
    /// they wait for none of those.
    usual: Rc<Bypass>,
    huge: Rc<Bypass>,
}

/// Lets one connection at a time exceed the budget to finish its frame. Others wait until it has.
#[derive(Default)]
struct Bypass {
    is_taken: Cell<bool>,
    freed: Event,
}

struct Overdraft(Rc<Bypass>);

impl Drop for Overdraft {
    fn drop(&mut self) {
        self.0.is_taken.set(false);
        self.0.freed.notify();
    }
}

impl Intake {
    pub fn new(bytes: usize, frame_bytes_max: usize) -> Self {
        Self::of(bytes, frame_bytes_max, false)
    }

    pub fn for_peers(bytes: usize, frame_bytes_max: usize) -> Self {
        Self::of(bytes, frame_bytes_max, true)
    }

    fn of(bytes: usize, frame_bytes_max: usize, is_for_peers: bool) -> Self {
        let budget = Budget::new(bytes);
        Self(Rc::new(Shared { budget, frame_bytes_max, is_for_peers, usual: Rc::default(), huge: Rc::default() }))
    }

    /// Whether a connection has had to exceed the budget, so that others may be waiting for it.
    pub fn is_overdrawn(&self) -> bool {
        self.0.usual.is_taken.get() || self.0.huge.is_taken.get()
    }

    pub fn inbound(&self) -> Inbound {
        Inbound {
            shared: self.0.clone(),
            buffer: BytesMut::new(),
            memory: self.0.budget.charge(0),
            filled: 0,
            last_frame_bytes: 0,
            overdraft: None,
            is_parked: false,
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a request announces {size} bytes, and socket.request.max.bytes is {limit}")]
pub struct BadSize {
    size: i32,
    limit: usize,
}

pub struct Inbound {
    shared: Rc<Shared>,
    buffer: BytesMut,
    /// The whole allocation behind `buffer`.
    memory: Charge,
    /// How much of that allocation has been filled.
    filled: usize,
    last_frame_bytes: usize,
    overdraft: Option<Overdraft>,
    /// Whether `memory` is charged to another budget than the intake's.
    is_parked: bool,
}

impl Inbound {
    pub fn held_bytes(&self) -> usize {
        if self.is_parked { 0 } else { self.memory.amount() }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// For a connection that will not be read for a while. It keeps only the bytes that have come, and those at the
    /// cost of `aside` if they fit there.
    pub fn park(&mut self, aside: &Budget) {
        self.move_to(self.buffer.len());
        self.overdraft = None;
        if self.buffer.len() <= aside.room() {
            (self.memory, self.is_parked) = (aside.charge(self.buffer.len()), true);
        }
    }

    /// Whether the peer has closed with nothing left to take. It reads one byte at most.
    pub fn has_ended(&mut self, cx: &mut Context<'_>, socket: &mut dyn Socket) -> io::Result<bool> {
        let mut first = [0];
        if self.buffer.is_empty()
            && let Poll::Ready(bytes) = socket.poll_read(cx, &mut first)?
        {
            self.buffer.extend_from_slice(&first[..bytes]);
            self.filled += bytes;
            return Ok(bytes == 0);
        }
        Ok(false)
    }

    fn announced(&self) -> Option<i32> {
        self.buffer.first_chunk().copied().map(i32::from_be_bytes)
    }

    /// The next frame, if all of it is here.
    pub fn peek(&self) -> Result<Option<&[u8]>, BadSize> {
        let Some(size) = self.announced() else { return Ok(None) };
        let limit = self.shared.frame_bytes_max;
        let size = usize::try_from(size).ok().filter(|&size| size <= limit).ok_or(BadSize { size, limit })?;
        Ok(self.buffer.get(SIZE_BYTES..SIZE_BYTES + size))
    }

    /// Takes the frame of `len` bytes that `peek` has shown, with its share of the memory that it keeps alive.
    pub fn take(&mut self, len: usize) -> (Bytes, usize) {
        self.buffer.advance(SIZE_BYTES);
        self.last_frame_bytes = SIZE_BYTES + len;
        self.overdraft = None;
        (self.buffer.split_to(len).freeze(), self.last_frame_bytes * self.memory.amount() / self.filled)
    }

    /// Reads once, when `peek` has shown no frame. Zero means that the peer has closed.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, socket: &mut dyn Socket) -> Poll<io::Result<usize>> {
        let frame_bytes = self.announced().map_or(0, |size| SIZE_BYTES + size as usize);
        let spare = self.buffer.capacity() - self.buffer.len();
        // Moving the start of a frame now is cheaper than moving most of it later.
        let is_cramped =
            frame_bytes > self.buffer.capacity() && self.size_for(frame_bytes) > 2 * self.buffer.capacity();
        if spare == 0 || is_cramped || (self.buffer.is_empty() && spare < self.last_frame_bytes) {
            std::task::ready!(self.poll_enlarge(cx, frame_bytes));
        }
        let read = socket.poll_append(cx, &mut self.buffer);
        match read {
            Poll::Ready(Ok(bytes)) => self.filled += bytes,
            Poll::Pending if self.buffer.is_empty() && !self.may_keep_buffer() => self.move_to(0),
            _ => {}
        }
        read
    }

    fn may_keep_buffer(&self) -> bool {
        self.shared.is_for_peers && self.shared.budget.room() > self.shared.budget.used()
    }

    /// Leaves room after the frame, which shows how large the next one is.
    fn size_for(&self, frame_bytes: usize) -> usize {
        let trusted = if self.shared.is_for_peers { PEER_FRAME_BYTES } else { 0 };
        let earned = self.last_frame_bytes.max(GROWTH * self.buffer.len()).max(trusted);
        let expected =
            if frame_bytes == 0 { self.last_frame_bytes.min(64 * READ_BYTES) } else { frame_bytes.min(earned) };
        READ_BYTES.max(expected + FREE_BYTES)
    }

    fn poll_enlarge(&mut self, cx: &Context<'_>, frame_bytes: usize) -> Poll<()> {
        let (shared, size) = (&self.shared, self.size_for(frame_bytes));
        if size > shared.budget.room() && self.overdraft.is_none() {
            if frame_bytes <= FREE_BYTES {
                self.move_to(FREE_BYTES);
                return Poll::Ready(());
            }
            let bypass = if frame_bytes <= USUAL_FRAME_BYTES { &shared.usual } else { &shared.huge };
            if bypass.is_taken.replace(true) {
                bypass.freed.register(cx.waker());
                return Poll::Pending;
            }
            self.overdraft = Some(Overdraft(bypass.clone()));
        }
        self.move_to(size);
        Poll::Ready(())
    }

    fn move_to(&mut self, size: usize) {
        let mut buffer = BytesMut::with_capacity(size);
        buffer.extend_from_slice(&self.buffer);
        (self.filled, self.buffer) = (buffer.len(), buffer);
        if std::mem::take(&mut self.is_parked) {
            self.memory = self.shared.budget.charge(0);
        }
        self.memory.set(size);
    }
}
