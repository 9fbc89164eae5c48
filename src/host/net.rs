//! Sockets.

use std::any::Any;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use bytes::BytesMut;

/// What is set on a socket. A buffer size of `None` leaves it to the kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketOptions {
    pub send_buffer: Option<usize>,
    pub receive_buffer: Option<usize>,
    /// Only a listener has one.
    pub backlog: u32,
}

pub type Keep<'a> = &'a dyn Fn(usize) -> Box<dyn Any>;

/// A bound port. Dropping it frees the port.
pub trait Listener {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>>;
}

/// One end of a connection. Dropping it closes the connection, after the bytes already written.
pub trait Socket {
    /// Reads into `into`, which is not empty. Zero means that the peer has closed.
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>>;
    /// Likewise, into the spare capacity of `into`. A host may know a way that does not clear that first.
    fn poll_append(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let len = into.len();
        into.resize(into.capacity(), 0);
        let read = self.poll_read(cx, &mut into[len..]);
        into.truncate(len + if let Poll::Ready(Ok(bytes)) = read { bytes } else { 0 });
        read
    }
    /// Writes a prefix of `parts`. After `Pending` the next call begins with the same bytes: TLS has sealed them.
    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>>;
    /// Whether [`Self::poll_lend`] may spare a copy.
    fn borrows(&self) -> bool {
        false
    }
    /// Like [`Self::poll_write`], but the network card may read `parts` where they lie, long after the call. `keep` is
    /// then told how many bytes were taken, and returns what keeps them from being freed or changed.
    fn poll_lend(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>], _keep: Keep<'_>) -> Poll<io::Result<usize>> {
        self.poll_write(cx, parts)
    }
    /// Makes the close drop what is unsent. The kernel would keep that for minutes for a peer that does not read.
    fn forsake(&mut self) {}
}
