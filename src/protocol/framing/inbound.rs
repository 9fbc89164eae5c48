//! Splits received bytes into frames. Memory grows with the bytes that have arrived, not with the announced size.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};

use crate::host::{Budget, Charge, Event, Socket};

const SIZE_BYTES: usize = 4;
/// The minimum read size, so that one read takes in many small requests.
const READ_BYTES: usize = 16 << 10;
/// The buffer that every connection may have regardless of the budget, so that small requests always get through.
const FREE_BYTES: usize = 1 << 10;
/// A buffer is at most this many times the received part of its frame, or as large as the previous frame.
const GROWTH: usize = 4;

/// Peer frames vary in size. Up to this size the whole frame is allocated at once, which saves reads and copies.
const PEER_FRAME_BYTES: usize = 2 << 20;

/// No client sends a larger frame with default settings.
const USUAL_FRAME_BYTES: usize = 2 << 20;

/// A shard's memory for frames that are being received.
pub struct ReceivePool(Rc<PoolState>);

struct PoolState {
    budget: Budget,
    frame_bytes_max: usize,
    /// Peer connections are few and busy, so they keep their buffers while the budget has spare room.
    is_for_peers: bool,
    /// Partial frames could fill the budget permanently, so there is a way to exceed it. Normal frames have their own
    /// slot, so that they never wait for huge ones.
    usual: Rc<OversizeSlot>,
    huge: Rc<OversizeSlot>,
}

/// Lets one connection at a time exceed the budget to finish its frame. Others wait until it has.
#[derive(Default)]
struct OversizeSlot {
    is_taken: Cell<bool>,
    freed: Event,
}

struct OversizeGuard(Rc<OversizeSlot>);

impl Drop for OversizeGuard {
    fn drop(&mut self) {
        self.0.is_taken.set(false);
        self.0.freed.notify();
    }
}

impl ReceivePool {
    pub fn new(bytes: usize, frame_bytes_max: usize) -> Self {
        Self::of(bytes, frame_bytes_max, false)
    }

    pub fn for_peers(bytes: usize, frame_bytes_max: usize) -> Self {
        Self::of(bytes, frame_bytes_max, true)
    }

    fn of(bytes: usize, frame_bytes_max: usize, is_for_peers: bool) -> Self {
        let budget = Budget::new(bytes);
        Self(Rc::new(PoolState { budget, frame_bytes_max, is_for_peers, usual: Rc::default(), huge: Rc::default() }))
    }

    /// Whether a connection has had to exceed the budget, so that others may be waiting for it.
    pub fn is_over_budget(&self) -> bool {
        self.0.usual.is_taken.get() || self.0.huge.is_taken.get()
    }

    pub fn inbound(&self) -> Inbound {
        Inbound {
            shared: self.0.clone(),
            buffer: BytesMut::new(),
            memory: self.0.budget.charge(0),
            filled: 0,
            last_frame_bytes: 0,
            oversize: None,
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
    shared: Rc<PoolState>,
    buffer: BytesMut,
    /// The whole allocation behind `buffer`.
    memory: Charge,
    /// How much of the allocation has been filled.
    filled: usize,
    last_frame_bytes: usize,
    oversize: Option<OversizeGuard>,
    /// Whether `memory` is charged to a budget other than the pool's.
    is_parked: bool,
}

impl Inbound {
    pub fn held_bytes(&self) -> usize {
        if self.is_parked { 0 } else { self.memory.amount() }
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    /// For a connection that will not be read for a while. Keeps only the received bytes, and charges them to
    /// `parked_budget` if they fit.
    pub fn park(&mut self, parked_budget: &Budget) {
        self.move_to(self.buffer.len());
        self.oversize = None;
        if self.buffer.len() <= parked_budget.room() {
            (self.memory, self.is_parked) = (parked_budget.charge(self.buffer.len()), true);
        }
    }

    /// Whether the peer has closed and nothing is left to read. Reads at most one byte.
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

    /// Takes the frame of `len` bytes that `peek` returned, with its share of the allocation that it keeps alive.
    pub fn take(&mut self, len: usize) -> (Bytes, usize) {
        self.buffer.advance(SIZE_BYTES);
        self.last_frame_bytes = SIZE_BYTES + len;
        self.oversize = None;
        (self.buffer.split_to(len).freeze(), self.last_frame_bytes * self.memory.amount() / self.filled)
    }

    /// Reads once, after `peek` has returned no frame. Zero means that the peer has closed.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, socket: &mut dyn Socket) -> Poll<io::Result<usize>> {
        let frame_bytes = self.announced().map_or(0, |size| SIZE_BYTES + size as usize);
        let spare = self.buffer.capacity() - self.buffer.len();
        // Copying the start of a frame now is cheaper than copying most of it later.
        let is_too_small =
            frame_bytes > self.buffer.capacity() && self.size_for(frame_bytes) > 2 * self.buffer.capacity();
        if spare == 0 || is_too_small || (self.buffer.is_empty() && spare < self.last_frame_bytes) {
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

    /// Leaves space after the frame, so that the same read also gets the next frame's size.
    fn size_for(&self, frame_bytes: usize) -> usize {
        let trusted = if self.shared.is_for_peers { PEER_FRAME_BYTES } else { 0 };
        let justified = self.last_frame_bytes.max(GROWTH * self.buffer.len()).max(trusted);
        let expected =
            if frame_bytes == 0 { self.last_frame_bytes.min(64 * READ_BYTES) } else { frame_bytes.min(justified) };
        READ_BYTES.max(expected + FREE_BYTES)
    }

    fn poll_enlarge(&mut self, cx: &Context<'_>, frame_bytes: usize) -> Poll<()> {
        let (shared, size) = (&self.shared, self.size_for(frame_bytes));
        if size > shared.budget.room() && self.oversize.is_none() {
            if frame_bytes <= FREE_BYTES {
                self.move_to(FREE_BYTES);
                return Poll::Ready(());
            }
            let slot = if frame_bytes <= USUAL_FRAME_BYTES { &shared.usual } else { &shared.huge };
            if slot.is_taken.replace(true) {
                slot.freed.register(cx.waker());
                return Poll::Pending;
            }
            self.oversize = Some(OversizeGuard(slot.clone()));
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
