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
    /// Where clients' frames are charged while they exceed `budget`, so that they block no frame that fits.
    oversize: Option<Budget>,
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
        Self::in_budget(Budget::new(bytes), frame_bytes_max)
    }

    pub fn in_budget(budget: Budget, frame_bytes_max: usize) -> Self {
        Self::of(budget, None, frame_bytes_max, false)
    }

    pub fn for_peers(budget: Budget, frame_bytes_max: usize) -> Self {
        Self::of(budget, None, frame_bytes_max, true)
    }

    pub fn for_clients(budget: Budget, oversize: Budget, frame_bytes_max: usize) -> Self {
        Self::of(budget, Some(oversize), frame_bytes_max, false)
    }

    fn of(budget: Budget, oversize: Option<Budget>, frame_bytes_max: usize, is_for_peers: bool) -> Self {
        let (usual, huge) = Default::default();
        Self(Rc::new(PoolState { budget, oversize, frame_bytes_max, is_for_peers, usual, huge }))
    }

    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    /// Whether a frame has waited for memory since the last [`Self::wake_waiters`].
    pub fn has_waiters(&self) -> bool {
        self.0.usual.freed.has_waiters() || self.0.huge.freed.has_waiters()
    }

    /// Waiting frames are woken when their slot is free. Call this now and then, so that they try the budget too.
    pub fn wake_waiters(&self) {
        self.0.usual.freed.notify();
        self.0.huge.freed.notify();
    }

    pub fn inbound(&self) -> Inbound {
        Inbound {
            shared: self.0.clone(),
            buffer: BytesMut::new(),
            memory: self.0.budget.charge(0),
            filled: 0,
            last_frame_bytes: 0,
            oversize: None,
            is_waiting: false,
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
    /// Whether the last read had to wait for memory.
    is_waiting: bool,
}

impl Inbound {
    pub fn held_bytes(&self) -> usize {
        self.memory.amount()
    }

    /// Charges the buffer, and all later ones, to another pool.
    pub fn move_to_pool(&mut self, pool: &ReceivePool) {
        (self.shared, self.oversize) = (pool.0.clone(), None);
        self.move_to(self.buffer.len());
    }

    /// Whether it is the peer, and not a shortage of memory or an unhandled frame, that keeps the next frame waiting.
    pub fn awaits_peer(&self) -> bool {
        !self.is_waiting && matches!(self.peek(), Ok(None))
    }

    /// For a connection that will not be read for a while. Keeps only the received bytes, unless they fill most of the
    /// buffer.
    pub fn shrink(&mut self) {
        if self.memory.amount() > 2 * self.buffer.len() {
            self.oversize = None;
            self.move_to(self.buffer.len());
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
        let taken = (self.buffer.split_to(len).freeze(), self.last_frame_bytes * self.memory.amount() / self.filled);
        if self.oversize.take().is_some() {
            self.move_to(self.buffer.len());
        }
        taken
    }

    /// Reads once, after `peek` has returned no frame. Zero means that the peer has closed.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, socket: &mut dyn Socket) -> Poll<io::Result<usize>> {
        let frame_bytes = self.announced().map_or(0, |size| SIZE_BYTES + size as usize);
        let spare = self.buffer.capacity() - self.buffer.len();
        // Copying the start of a frame now is cheaper than copying most of it later.
        let is_too_small =
            frame_bytes > self.buffer.capacity() && self.size_for(frame_bytes) > 2 * self.buffer.capacity();
        if spare == 0 || is_too_small || (self.buffer.is_empty() && spare < self.last_frame_bytes) {
            self.is_waiting = self.poll_enlarge(cx, frame_bytes).is_pending();
            if self.is_waiting {
                return Poll::Pending;
            }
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

    /// A client's buffer grows only if the whole frame would fit, or frames that cannot finish would fill the budget.
    /// Huge frames leave half of it to the others.
    fn room_needed(&self, size: usize, frame_bytes: usize) -> usize {
        match self.shared.oversize {
            None => size,
            Some(_) if frame_bytes <= USUAL_FRAME_BYTES => size.max(frame_bytes),
            Some(_) => frame_bytes.saturating_sub(self.memory.amount()) + self.shared.budget.limit() / 2,
        }
    }

    fn poll_enlarge(&mut self, cx: &Context<'_>, frame_bytes: usize) -> Poll<()> {
        let (shared, size) = (&self.shared, self.size_for(frame_bytes));
        if self.oversize.is_none() && !shared.budget.has_room(self.room_needed(size, frame_bytes)) {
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
        let oversize = self.shared.oversize.as_ref().filter(|_| self.oversize.is_some());
        self.memory.set(0);
        self.memory = oversize.unwrap_or(&self.shared.budget).charge(size);
    }
}
