//! Non-blocking system calls on a descriptor, which wait for its readiness on the ring.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::task::{Context, Poll, ready};

use futures_lite::FutureExt;
use io_uring::{opcode, types};
use nix::libc;

use super::is_transient;
use super::ring::Operation;

/// One direction of a descriptor.
pub struct Readiness {
    events: libc::c_short,
    state: State,
}

enum State {
    MayBeReady,
    /// The next call would most likely fail with EAGAIN, so it is not tried before a poll has completed.
    Exhausted,
    Polling(Operation<()>),
}

impl Readiness {
    pub fn for_reading() -> Self {
        Self { events: libc::POLLIN, state: State::MayBeReady }
    }

    pub fn for_writing() -> Self {
        Self { events: libc::POLLOUT, state: State::MayBeReady }
    }

    /// Reports a short transfer. Polls are level-triggered, so a wrong guess only costs a turn of the event loop.
    pub fn set_exhausted(&mut self) {
        self.state = State::Exhausted;
    }

    /// Makes `call` until it fails with neither EAGAIN nor EINTR. Every use must pass the same descriptor.
    pub fn poll_call<T>(
        &mut self,
        cx: &mut Context<'_>,
        descriptor: impl AsFd,
        mut call: impl FnMut() -> io::Result<T>,
    ) -> Poll<io::Result<T>> {
        loop {
            self.state = match &mut self.state {
                State::MayBeReady => match call() {
                    Err(error) if is_transient(&error) => State::Exhausted,
                    result => return Poll::Ready(result),
                },
                State::Exhausted => {
                    let poll = opcode::PollAdd::new(types::Fd(descriptor.as_fd().as_raw_fd()), self.events as u32);
                    // SAFETY: a poll uses no memory of ours.
                    State::Polling(unsafe { Operation::start(poll.build(), ()) })
                }
                State::Polling(poll) => {
                    // After a failed poll too, the call itself tells what is wrong with the descriptor.
                    _ = ready!(poll.poll(cx));
                    State::MayBeReady
                }
            };
        }
    }
}
