//! Non-blocking system calls on a descriptor, which wait for its readiness on the ring.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_lite::FutureExt;
use io_uring::opcode;
use io_uring::types::{Fd, Timespec};
use nix::libc;

use super::is_transient;
use super::ring::{self, Operation};

/// io_uring completes any poll at once on a socket whose peer has shut down its sending side. A write to such a socket
/// is retried this often instead.
const HALF_CLOSED_INTERVAL: Duration = Duration::from_millis(10);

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
    Sleeping(Operation<Box<Timespec>>),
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
                    let poll = opcode::PollAdd::new(Fd(descriptor.as_fd().as_raw_fd()), self.events as u32);
                    // SAFETY: a poll uses no memory of ours.
                    State::Polling(unsafe { Operation::start(poll.build(), ()) })
                }
                State::Polling(poll) => match ready!(poll.poll(cx)) {
                    Ok((events, ()))
                        if events as libc::c_short & (self.events | libc::POLLERR | libc::POLLHUP) == 0 =>
                    {
                        State::Sleeping(ring::timeout(HALF_CLOSED_INTERVAL))
                    }
                    // After a failed poll too, the call itself tells what is wrong with the descriptor.
                    _ => State::MayBeReady,
                },
                State::Sleeping(timeout) => {
                    _ = ready!(timeout.poll(cx));
                    State::MayBeReady
                }
            };
        }
    }
}
