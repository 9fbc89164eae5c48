//! A connection's unsent frames. Records are sent directly from storage's buffers.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use smallvec::SmallVec;

use crate::host::{Budget, Charge, ChargedSlice, Slice, Socket};
use crate::protocol::wire::Writer;

/// The most buffers that Linux accepts in one write (`IOV_MAX`).
const PARTS_MAX: usize = 1024;
/// Below these sizes, copying is cheaper than zero-copy's page pinning and completion notification.
const ZEROCOPY_BYTES_MIN: usize = 64 << 10;
const ZEROCOPY_PART_BYTES_MIN: usize = 4 << 10;
/// Yield to the shard's other tasks after sending this much to a client.
const YIELD_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub enum Part {
    Bytes(Bytes),
    Slice(Slice),
    Charged(ChargedSlice),
}

impl From<ChargedSlice> for Part {
    fn from(slice: ChargedSlice) -> Self {
        Self::Charged(slice)
    }
}

impl Part {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Slice(slice) => slice,
            Self::Charged(slice) => slice,
        }
    }
}

pub struct Outbound {
    parts: VecDeque<Part>,
    /// How much of the first part has been sent.
    sent: usize,
    unsent: usize,
    /// Charged for the frames and the list of parts. Records carry their own charge.
    memory: Charge,
}

impl Outbound {
    pub fn new(replies: &Budget) -> Self {
        Self { parts: VecDeque::new(), sent: 0, unsent: 0, memory: replies.charge(0) }
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent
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
                let part = records.next().expect("a frame has the records for its gaps").into();
                missing = missing.strict_sub(part.bytes().len());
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
    /// and stay in memory until the peer has acknowledged them.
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
        while !self.parts.is_empty() {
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
            self.sent += written;
            while let Some(done) = self.parts.pop_front_if(|part| part.bytes().len() <= self.sent) {
                self.sent -= done.bytes().len();
            }
        }
        if self.memory.amount() > 0 {
            self.memory.set(0);
            self.parts.shrink_to(16);
        }
        Poll::Ready(Ok(()))
    }

    fn slices(&self, mut bytes_max: usize) -> SmallVec<[IoSlice<'_>; 16]> {
        let (mut slices, mut skipped) = (SmallVec::new(), self.sent);
        for part in self.parts.iter().take(PARTS_MAX) {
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
            start += part.bytes().len();
            start - part.bytes().len() < self.sent + bytes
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
