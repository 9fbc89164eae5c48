//! Zero-copy sends (MSG_ZEROCOPY). The kernel reads our pages until the peer has acknowledged them, and then posts a
//! completion on the socket's error queue. That wakes any pending read or write, so both reap completions first.

use std::any::Any;
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use socket2::SockRef;

use super::{has_errno, is_transient};
use crate::host::{Host, RetainBuffers};

/// From `linux/errqueue.h`.
const ORIGIN_ZEROCOPY: u8 = 5;
const CODE_COPIED: u8 = 1;

/// With this many sends in flight, a connection's writes are copied.
const IN_FLIGHT_MAX: usize = 64;
/// How long a closed connection waits for the peer to acknowledge its zero-copy sends. Then it is reset.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const REAP_INTERVAL: Duration = Duration::from_millis(10);
/// After a reset, packets may still be queued for the NIC.
const QUEUE_TIME_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Support {
    #[default]
    Untried,
    Enabled,
    /// The kernel refuses SO_ZEROCOPY, or copies anyway: on loopback, or for a NIC without scatter-gather.
    Disabled,
}

/// One socket's zero-copy sends in flight, with the buffers that they keep alive.
#[derive(Default)]
pub struct ZeroCopySends {
    support: Support,
    /// The kernel numbers zero-copy sends consecutively.
    next_number: u32,
    in_flight: VecDeque<(u32, Box<dyn Any>)>,
    is_aborted: bool,
}

impl ZeroCopySends {
    pub fn is_supported(&self) -> bool {
        self.support != Support::Disabled
    }

    /// Returns `None` if the caller must do an ordinary write, which also waits for buffer space.
    pub fn send(
        &mut self,
        socket: BorrowedFd<'_>,
        parts: &[IoSlice<'_>],
        retain: RetainBuffers<'_>,
    ) -> Option<io::Result<usize>> {
        self.reap_completions(socket);
        if self.support == Support::Untried {
            self.support = if enable_zerocopy(socket) { Support::Enabled } else { Support::Disabled };
        }
        if self.support == Support::Disabled || self.in_flight.len() == IN_FLIGHT_MAX {
            return None;
        }
        let flags = libc::MSG_ZEROCOPY | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        match SockRef::from(&socket).send_vectored_with_flags(parts, flags) {
            // ENOBUFS: the pages would exceed the limit on locked memory.
            Err(error) if is_transient(&error) || has_errno(&error, Errno::ENOBUFS) => None,
            Ok(bytes @ 1..) => {
                self.in_flight.push_back((self.next_number, retain(bytes)));
                self.next_number = self.next_number.wrapping_add(1);
                Some(Ok(bytes))
            }
            result => Some(result),
        }
    }

    /// Frees the buffers of completed sends.
    #[inline]
    pub fn reap_completions(&mut self, socket: BorrowedFd<'_>) {
        while !self.in_flight.is_empty()
            && let Some(completion) = next_completion(socket)
        {
            if completion.ee_origin == ORIGIN_ZEROCOPY {
                let (first, span) = (completion.ee_info, completion.ee_data.wrapping_sub(completion.ee_info));
                self.in_flight.retain(|(number, _)| number.wrapping_sub(first) > span);
                if completion.ee_code & CODE_COPIED != 0 {
                    self.support = Support::Disabled;
                }
            }
        }
    }

    /// Marks unsent data as discardable when the socket closes.
    pub fn abort(&mut self) {
        self.is_aborted = true;
    }

    /// Keeps the buffers alive after the socket closes. If they were reused while the kernel reads them, other data
    /// would reach the peer.
    pub fn drain_after_close(mut self, host: &Host, socket: BorrowedFd<'_>) {
        self.reap_completions(socket);
        if self.in_flight.is_empty() {
            return;
        }
        let kept = if self.is_aborted { None } else { socket.try_clone_to_owned().ok() };
        _ = match kept {
            Some(_) => SockRef::from(&socket).shutdown(Shutdown::Write),
            None => SockRef::from(&socket).set_linger(Some(Duration::ZERO)),
        };
        let host = host.clone();
        host.clone().spawn(async move {
            if let Some(socket) = kept {
                self.wait_or_reset(&host, socket.as_fd()).await;
            }
            if !self.in_flight.is_empty() {
                host.sleep(QUEUE_TIME_MAX).await;
            }
        });
    }

    async fn wait_or_reset(&mut self, host: &Host, socket: BorrowedFd<'_>) {
        let deadline = host.now() + DRAIN_TIMEOUT;
        while !self.in_flight.is_empty() {
            if host.now() >= deadline {
                _ = SockRef::from(&socket).set_linger(Some(Duration::ZERO));
                return;
            }
            host.sleep(REAP_INTERVAL).await;
            self.reap_completions(socket);
        }
    }
}

fn enable_zerocopy(socket: BorrowedFd<'_>) -> bool {
    let (on, len): (libc::c_int, _) = (1, size_of::<libc::c_int>() as libc::socklen_t);
    // SAFETY: the option's value is an int, which outlives the call.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_ZEROCOPY, (&raw const on).cast(), len) == 0
    }
}

fn next_completion(socket: BorrowedFd<'_>) -> Option<libc::sock_extended_err> {
    let mut control = nix::cmsg_space!(libc::sock_extended_err, libc::sockaddr_in6);
    let flags = MsgFlags::MSG_ERRQUEUE | MsgFlags::MSG_DONTWAIT;
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut [], Some(&mut control), flags).ok()?;
    message.cmsgs().ok()?.find_map(|part| match part {
        ControlMessageOwned::Ipv4RecvErr(completion, _) | ControlMessageOwned::Ipv6RecvErr(completion, _) => {
            Some(completion)
        }
        _ => None,
    })
}
