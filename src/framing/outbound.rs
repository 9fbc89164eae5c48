//! The frames that a connection has yet to send. Records are sent from the buffers in which storage keeps them.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use smallvec::SmallVec;

use crate::host::{Budget, Charge, Held, Slice, Socket};
use crate::wire::Writer;

/// The most parts that Linux takes in one write.
const PARTS_MAX: usize = 1024;

pub enum Part {
    Bytes(Bytes),
    Slice(Slice),
    Held(Held),
}

impl From<Held> for Part {
    fn from(held: Held) -> Self {
        Self::Held(held)
    }
}

impl Part {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Slice(slice) => slice,
            Self::Held(held) => held,
        }
    }
}

pub struct Outbound {
    parts: VecDeque<Part>,
    /// How much of the first part has been sent.
    sent: usize,
    unsent: usize,
    /// For the frames and the list of parts. Records are charged as they are held.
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
        while let Some(first) = self.parts.front() {
            let rest = self.parts.iter().take(PARTS_MAX).skip(1).map(Part::bytes);
            let slices: SmallVec<[_; 16]> =
                [&first.bytes()[self.sent..]].into_iter().chain(rest).map(IoSlice::new).collect();
            let written = ready!(socket.poll_write(cx, &slices))?;
            drop(slices);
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
}
