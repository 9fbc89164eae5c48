//! Sending without a copy (MSG_ZEROCOPY). The kernel reads our pages until the peer has acknowledged them, and then
//! says so on the socket's error queue. That wakes whoever waits to read or write, so both collect from it first.

use std::any::Any;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

use glommio::timer::sleep;
use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use socket2::SockRef;

use super::{detach, is, is_transient};
use crate::host::Keep;

/// From `linux/errqueue.h`.
const ORIGIN_ZEROCOPY: u8 = 5;
const CODE_COPIED: u8 = 1;

/// With so many out, a connection's writes are copied.
const LOANS_MAX: usize = 64;
/// How long the peer of a closed connection may take over what was lent. Then the connection is reset.
const PATIENCE: Duration = Duration::from_secs(5);
const COLLECT_PAUSE: Duration = Duration::from_millis(10);
/// After a reset, packets may still wait for the network card.
const QUEUE_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Terms {
    #[default]
    Untried,
    Agreed,
    /// The kernel will not borrow, or copies all the same: on loopback, or for a card that cannot gather.
    Useless,
}

/// What the kernel has borrowed for one socket.
#[derive(Default)]
pub struct Loans {
    terms: Terms,
    /// The kernel numbers the sends that borrow.
    next_number: u32,
    out: VecDeque<(u32, Box<dyn Any>)>,
    is_forsaken: bool,
}

impl Loans {
    pub fn are_worthwhile(&self) -> bool {
        self.terms != Terms::Useless
    }

    /// `None` if the caller must write as usual, which includes waiting for room.
    pub fn lend(&mut self, socket: BorrowedFd<'_>, parts: &[IoSlice<'_>], keep: Keep<'_>) -> Option<io::Result<usize>> {
        self.collect(socket);
        if self.terms == Terms::Untried {
            self.terms = if allow_borrowing(socket) { Terms::Agreed } else { Terms::Useless };
        }
        if self.terms == Terms::Useless || self.out.len() == LOANS_MAX {
            return None;
        }
        let flags = libc::MSG_ZEROCOPY | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        match SockRef::from(&socket).send_vectored_with_flags(parts, flags) {
            // ENOBUFS: the pages would exceed the limit on locked memory.
            Err(error) if is_transient(&error) || is(&error, Errno::ENOBUFS) => None,
            Ok(bytes @ 1..) => {
                self.out.push_back((self.next_number, keep(bytes)));
                self.next_number = self.next_number.wrapping_add(1);
                Some(Ok(bytes))
            }
            outcome => Some(outcome),
        }
    }

    /// Frees what the kernel has given back.
    #[inline]
    pub fn collect(&mut self, socket: BorrowedFd<'_>) {
        while !self.out.is_empty()
            && let Some(notice) = next_notice(socket)
        {
            if notice.ee_origin == ORIGIN_ZEROCOPY {
                let (first, span) = (notice.ee_info, notice.ee_data.wrapping_sub(notice.ee_info));
                self.out.retain(|(number, _)| number.wrapping_sub(first) > span);
                if notice.ee_code & CODE_COPIED != 0 {
                    self.terms = Terms::Useless;
                }
            }
        }
    }

    /// What is unsent when the socket closes need not arrive.
    pub fn forsake(&mut self) {
        self.is_forsaken = true;
    }

    /// For a socket that is about to be closed. Memory that is reused while the kernel reads it would reach the peer.
    pub fn outlive(mut self, socket: BorrowedFd<'_>) {
        self.collect(socket);
        if self.out.is_empty() {
            return;
        }
        let kept = if self.is_forsaken { None } else { socket.try_clone_to_owned().ok() };
        _ = match kept {
            Some(_) => SockRef::from(&socket).shutdown(Shutdown::Write),
            None => SockRef::from(&socket).set_linger(Some(Duration::ZERO)),
        };
        detach(async move {
            if let Some(socket) = kept {
                self.wait_or_reset(socket.as_fd()).await;
            }
            if !self.out.is_empty() {
                sleep(QUEUE_TIME_MAX).await;
            }
        });
    }

    async fn wait_or_reset(&mut self, socket: BorrowedFd<'_>) {
        let deadline = Instant::now() + PATIENCE;
        while !self.out.is_empty() {
            if Instant::now() >= deadline {
                _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
                return;
            }
            sleep(COLLECT_PAUSE).await;
            self.collect(socket);
        }
    }
}

fn allow_borrowing(socket: BorrowedFd<'_>) -> bool {
    let (on, len): (libc::c_int, _) = (1, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the option's value is an int, which outlives the call.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ZEROCOPY, (&raw const on).cast(), len) == 0
    }
}

fn next_notice(socket: BorrowedFd<'_>) -> Option<libc::sock_extended_err> {
    let mut control = nix::cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
    let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut [], Some(&mut control), flags).ok()?;
    message.cmsgs().ok()?.find_map(|part| match part {
        ControlMessageOwned::Ipv4RecvErr(notice, _) | ControlMessageOwned::Ipv6RecvErr(notice, _) => Some(notice),
        _ => None,
    })
}
