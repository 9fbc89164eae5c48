//! A connection's unsent frames. Records are sent directly from storage's buffers.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;

use super::released::{FetchedBatches, ReleasedBatches};
use crate::host::{Budget, Charge, LocalFuture, Slice, Socket};
use crate::protocol::wire::Writer;

/// The most buffers that Linux accepts in one write (`IOV_MAX`).
const PARTS_MAX: usize = 1024;
/// Below these sizes, copying is cheaper than zero-copy's page pinning and completion notification.
const ZEROCOPY_BYTES_MIN: usize = 64 << 10;
const ZEROCOPY_PART_BYTES_MIN: usize = 4 << 10;
/// Yield to the shard's other tasks after sending this much to a client.
const YIELD_BYTES: usize = 128 << 10;
/// When records are released, this much of the next data is copied and kept. Records are read again only once the
/// socket has accepted it, and so has room.
const KEPT_BYTES: usize = 512;

#[derive(Clone)]
pub enum Part {
    Bytes(Bytes),
    Slice(Slice),
    Fetched(FetchedBatches),
    Released(Box<ReleasedBatches>),
}

impl From<FetchedBatches> for Part {
    fn from(batches: FetchedBatches) -> Self {
        Self::Fetched(batches)
    }
}

impl Part {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Slice(slice) => slice,
            Self::Fetched(batches) => &batches.slice,
            Self::Released(_) => unreachable!("released records are read again before they are sent"),
        }
    }

    fn is_fetched(&self) -> bool {
        matches!(self, Self::Fetched(_))
    }

    fn is_in_memory(&self) -> bool {
        !matches!(self, Self::Released(_))
    }
}

pub struct Outbound {
    parts: VecDeque<Part>,
    /// How many of `parts` are [`Part::Fetched`].
    fetched_parts: usize,
    /// How much of the first part has been sent.
    sent: usize,
    unsent: usize,
    /// Charged for the frames and the list of parts. Records carry their own charge.
    memory: Charge,
    /// The part of `memory` for the copy that the last release kept.
    kept_bytes: usize,
    /// Reads the first part again, if it is released.
    reading: Option<LocalFuture<'static, Option<Vec<FetchedBatches>>>>,
}

impl Outbound {
    pub fn new(replies: &Budget) -> Self {
        let (parts, fetched_parts, sent, unsent, kept_bytes, reading) = Default::default();
        Self { parts, fetched_parts, sent, unsent, memory: replies.charge(0), kept_bytes, reading }
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent
    }

    /// The memory besides that of the records.
    pub fn held_bytes(&self) -> usize {
        self.memory.amount()
    }

    pub fn holds_records(&self) -> bool {
        debug_assert_eq!(self.fetched_parts, self.parts.iter().filter(|part| part.is_fetched()).count());
        self.fetched_parts > 0
    }

    /// Whether nothing can be sent before [`Self::poll_read_again`] is ready.
    pub fn needs_records(&self) -> bool {
        self.parts.front().is_some_and(|first| !first.is_in_memory())
    }

    /// Frees the records of fetch responses. The next `pending_write_bytes` stay available for the socket.
    pub fn release_records(&mut self, pending_write_bytes: usize) {
        let kept = self.slices(pending_write_bytes.max(KEPT_BYTES)).iter().map(|it| &**it).collect::<Vec<_>>().concat();
        self.advance(kept.len());
        self.memory.set(self.memory.amount() - self.kept_bytes + kept.len());
        self.kept_bytes = kept.len();
        let mut parts = VecDeque::from_iter((!kept.is_empty()).then(|| Part::Bytes(kept.into())));
        // Only a part that is released now may grow: an older one may be being read.
        let mut follows_batches = false;
        for mut part in std::mem::take(&mut self.parts) {
            let sent = std::mem::take(&mut self.sent);
            let may_merge = std::mem::replace(&mut follows_batches, part.is_fetched());
            match &mut part {
                Part::Fetched(batches) => {
                    let is_merged = match parts.back_mut() {
                        Some(Part::Released(last)) if may_merge => last.try_merge(batches),
                        _ => false,
                    };
                    if !is_merged {
                        parts.push_back(Part::Released(Box::new(ReleasedBatches::new(batches, sent))));
                    }
                    continue;
                }
                Part::Bytes(bytes) => bytes.advance(sent),
                Part::Slice(slice) => *slice = slice.slice(sent..slice.len()),
                Part::Released(_) => {}
            }
            parts.push_back(part);
        }
        (self.parts, self.fetched_parts) = (parts, 0);
    }

    /// Reads the first part again, within the budget `records`. Returns its size, or `None` if the log no longer has
    /// the same batches, so that the response cannot be completed.
    pub fn poll_read_again(&mut self, cx: &mut Context<'_>, records: &Budget) -> Poll<Option<usize>> {
        let Some(Part::Released(released)) = self.parts.front() else { return Poll::Ready(Some(0)) };
        let reading = self.reading.get_or_insert_with(|| Box::pin(released.clone().read_again(records.clone())));
        let (read, sent) = (ready!(reading.as_mut().poll(cx)), released.sent);
        self.reading = None;
        Poll::Ready(read.map(|read| {
            let bytes = read.iter().map(|batches| batches.slice.len()).sum();
            self.parts.pop_front();
            self.fetched_parts += read.len();
            read.into_iter().rev().for_each(|batches| self.parts.push_front(Part::Fetched(batches)));
            self.advance(sent);
            bytes
        }))
    }

    pub fn push_frames(&mut self, frames: Writer) {
        self.push(frames, Vec::<Part>::new());
    }

    /// The gaps of `frames` are filled with `records`.
    pub fn push(&mut self, frames: Writer, records: impl IntoIterator<IntoIter: ExactSizeIterator, Item: Into<Part>>) {
        let mut records = records.into_iter();
        let (frame, gaps) = frames.finish();
        if frame.is_empty() {
            return;
        }
        self.memory.set(self.memory.amount() + frame.capacity() + records.len() * size_of::<Part>());
        self.unsent += frame.len();
        let (mut frame, mut cut) = (Bytes::from(frame), 0);
        for gap in gaps {
            self.parts.push_back(Part::Bytes(frame.split_to(gap.at - cut)));
            cut = gap.at;
            self.unsent += gap.len;
            let mut missing = gap.len;
            while missing > 0 {
                let part: Part = records.next().expect("a frame has the records for its gaps").into();
                missing = missing.strict_sub(part.bytes().len());
                self.fetched_parts += usize::from(part.is_fetched());
                self.parts.push_back(part);
            }
        }
        if !frame.is_empty() {
            self.parts.push_back(Part::Bytes(frame));
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>, socket: &mut dyn Socket) -> Poll<io::Result<()>> {
        self.poll_send(cx, socket, usize::MAX, false)
    }

    /// Like [`Self::poll_flush`], but yields during large responses. With `allow_zerocopy`, large parts are not copied,
    /// and stay in memory until the peer has acknowledged them. It is also ready when it reaches released records.
    pub fn poll_send_bounded(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        allow_zerocopy: bool,
    ) -> Poll<io::Result<()>> {
        self.poll_send(cx, socket, YIELD_BYTES, allow_zerocopy)
    }

    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut dyn Socket,
        bytes_max: usize,
        allow_zerocopy: bool,
    ) -> Poll<io::Result<()>> {
        let mut room = bytes_max;
        while self.parts.front().is_some_and(Part::is_in_memory) {
            if room == 0 {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            // Always offer the full `bytes_max`, so that a retried write is never shorter than the one that was
            // pending.
            let slices = self.slices(bytes_max);
            let is_large = self.unsent >= ZEROCOPY_BYTES_MIN.max(self.parts.len() * ZEROCOPY_PART_BYTES_MIN);
            let written = ready!(if allow_zerocopy && is_large && socket.supports_zerocopy() {
                socket.poll_write_zerocopy(cx, &slices, &|bytes| Box::new(self.parts_of(bytes)))
            } else {
                socket.poll_write(cx, &slices)
            })?;
            drop(slices);
            room = room.saturating_sub(written);
            self.unsent -= written;
            self.advance(written);
        }
        if self.parts.is_empty() && self.memory.amount() > 0 {
            self.memory.set(0);
            self.kept_bytes = 0;
            self.parts.shrink_to(16);
        }
        Poll::Ready(Ok(()))
    }

    /// Drops the next `bytes`, which are in memory.
    fn advance(&mut self, bytes: usize) {
        self.sent += bytes;
        while let Some(done) = self.parts.pop_front_if(|part| part.is_in_memory() && part.bytes().len() <= self.sent) {
            self.sent -= done.bytes().len();
            self.fetched_parts -= usize::from(done.is_fetched());
        }
    }

    fn slices(&self, mut bytes_max: usize) -> SmallVec<[IoSlice<'_>; 16]> {
        let (mut slices, mut skipped) = (SmallVec::new(), self.sent);
        for part in self.parts.iter().take(PARTS_MAX).take_while(|part| part.is_in_memory()) {
            let unsent = &part.bytes()[std::mem::take(&mut skipped)..];
            slices.push(IoSlice::new(&unsent[..unsent.len().min(bytes_max)]));
            bytes_max = bytes_max.saturating_sub(unsent.len());
            if bytes_max == 0 {
                break;
            }
        }
        slices
    }

    /// The parts that hold the next `bytes`.
    fn parts_of(&self, bytes: usize) -> Vec<Part> {
        let mut start = 0;
        let is_within = |part: &&Part| {
            let is_within = start < self.sent + bytes;
            start += if is_within { part.bytes().len() } else { 0 };
            is_within
        };
        self.parts.iter().take_while(is_within).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::any::Any;
    use std::task::Waker;

    use super::*;
    use crate::host::RetainBuffers;

    /// Accepts 100 KiB per call.
    #[derive(Default)]
    struct ZeroCopySocket {
        in_flight: Vec<Box<dyn Any>>,
        copied: usize,
    }

    fn taken(parts: &[IoSlice<'_>]) -> usize {
        parts.iter().map(|part| part.len()).sum::<usize>().min(100 << 10)
    }

    impl Socket for ZeroCopySocket {
        fn poll_read(&mut self, _: &mut Context<'_>, _: &mut [u8]) -> Poll<io::Result<usize>> {
            Poll::Pending
        }

        fn poll_write(&mut self, _: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
            self.copied += taken(parts);
            Poll::Ready(Ok(taken(parts)))
        }

        fn supports_zerocopy(&self) -> bool {
            true
        }

        fn poll_write_zerocopy(
            &mut self,
            _: &mut Context<'_>,
            parts: &[IoSlice<'_>],
            keep: RetainBuffers<'_>,
        ) -> Poll<io::Result<usize>> {
            self.in_flight.push(keep(taken(parts)));
            Poll::Ready(Ok(taken(parts)))
        }
    }

    #[test]
    fn a_zerocopy_send_keeps_exactly_its_parts_and_a_small_remainder_is_copied() {
        let parts = [60, 60, 60, 40].map(|kib| Bytes::from(vec![0; kib << 10]));
        let (mut outbound, mut socket) = (Outbound::new(&Budget::new(0)), ZeroCopySocket::default());
        outbound.parts.extend(parts.iter().cloned().map(Part::Bytes));
        outbound.unsent = 220 << 10;
        while outbound.poll_send_bounded(&mut Context::from_waker(Waker::noop()), &mut socket, true).is_pending() {}
        assert_eq!((socket.in_flight.len(), socket.copied), (2, 20 << 10));
        assert_eq!(parts.each_ref().map(Bytes::is_unique), [false; 4]);
        socket.in_flight.remove(0);
        assert_eq!(parts.each_ref().map(Bytes::is_unique), [true, false, false, false]);
    }
}
