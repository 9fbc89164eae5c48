//! The socket interface.

use std::any::Any;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use bytes::BytesMut;

use super::Host;

/// Socket options. A buffer size of `None` keeps the kernel's default.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketOptions {
    pub send_buffer: Option<usize>,
    pub receive_buffer: Option<usize>,
    /// The listen backlog. Outbound sockets ignore it.
    pub backlog: u32,
}

/// What a socket holds in user space, as one with TLS does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SocketBuffers {
    pub receive_bytes: usize,
    pub send_bytes: usize,
    /// How many of the caller's bytes the pending write has taken, and must be offered again.
    pub pending_write_bytes: usize,
    /// Counts the bytes that have moved from and to the kernel, even if no call has returned them yet.
    pub transferred_bytes: u64,
}

pub type RetainBuffers<'a> = &'a dyn Fn(usize) -> Box<dyn Any>;

/// A connection on its way to another shard, which calls this with its own host. Dropping it closes the connection.
pub type DetachedSocket = Box<dyn FnOnce(&Host) -> Box<dyn Socket> + Send>;

/// A bound port. Dropping it frees the port.
pub trait Listener {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>>;
}

/// One end of a connection. Dropping it closes the connection, after the bytes already written.
pub trait Socket {
    /// Reads into `into`, which is not empty. Zero means that the peer has closed.
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>>;
    /// Like [`Self::poll_read`], into the spare capacity of `into`. An implementation may avoid zeroing it first.
    fn poll_append(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let len = into.len();
        into.resize(into.capacity(), 0);
        let read = self.poll_read(cx, &mut into[len..]);
        into.truncate(len + if let Poll::Ready(Ok(bytes)) = read { bytes } else { 0 });
        read
    }
    /// Writes a prefix of `parts`. After `Pending`, the next call must start with the same bytes, because TLS has
    /// encrypted them.
    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;
    /// Whether [`Self::poll_write_zerocopy`] may avoid a copy.
    fn supports_zerocopy(&self) -> bool {
        false
    }
    /// Like [`Self::poll_write`], with MSG_ZEROCOPY: the NIC may read `parts` in place, long after the call. `retain`
    /// is then called with the number of bytes sent, and returns a guard that keeps them from being freed or changed.
    fn poll_write_zerocopy(
        &mut self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        _retain: RetainBuffers<'_>,
    ) -> Poll<io::Result<usize>> {
        self.poll_write(cx, parts)
    }
    fn buffers(&self) -> SocketBuffers {
        SocketBuffers::default()
    }
    /// Makes the close reset the connection and discard unsent data, which the kernel would keep for minutes if the
    /// peer does not read.
    fn abort(&mut self) {}
    /// Moves the connection into the result, at a time when no write is pending. All that is left to do with `self` is
    /// to drop it.
    fn detach(&mut self) -> io::Result<DetachedSocket> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
