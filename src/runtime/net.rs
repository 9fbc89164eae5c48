//! TCP listeners and connections.

use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::{TcpListener, TcpStream};
use nix::errno::Errno;
use socket2::{Domain, Type};

use super::{is, off_shard, plain};
use crate::host::{Listener, Socket, SocketOptions};

pub async fn listen(host: String, port: u16, options: SocketOptions) -> io::Result<Box<dyn Listener>> {
    let socket = off_shard(move || bind_host(&host, port, options)).await?;
    // SAFETY: the descriptor is a listening TCP socket, and nothing else owns it.
    Ok(Box::new(Port(unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) })))
}

fn bind_host(host: &str, port: u16, options: SocketOptions) -> io::Result<socket2::Socket> {
    if host.is_empty() {
        return match bind((Ipv6Addr::UNSPECIFIED, port).into(), options) {
            Err(error) if is(&error, Errno::EAFNOSUPPORT) => bind((Ipv4Addr::UNSPECIFIED, port).into(), options),
            bound => bound,
        };
    }
    // Java prefers IPv4, so that is where Kafka listens for a name with both kinds of address.
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    bind(address.ok_or_else(|| io::Error::other(format!("{host} has no address")))?, options)
}

/// Accepted connections inherit these options. glommio's own `bind` would let a second node share the port.
fn bind(address: SocketAddr, options: SocketOptions) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    if let Some(bytes) = options.send_buffer {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = options.receive_buffer {
        socket.set_recv_buffer_size(bytes)?;
    }
    socket.bind(&address.into())?;
    socket.listen(options.backlog.try_into().unwrap_or(i32::MAX))?;
    Ok(socket)
}

struct Port(TcpListener);

impl Listener for Port {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>> {
        loop {
            let stream = ready!(self.0.poll_accept(cx)).map_err(plain)?;
            // A connection that was reset while it waited has no peer any more.
            if let Ok(peer) = stream.peer_addr() {
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                return Poll::Ready(Ok((Box::new(Connection(stream)), peer)));
            }
        }
    }
}

/// A request costs one `recv` and one `sendmsg`: a read that does not fill its buffer makes the next one wait for
/// readiness on the ring, without trying first. Receiving on the ring saves the `recv`, but measured no faster, and
/// takes a copy and a buffer for each connection.
struct Connection(TcpStream);

impl Socket for Connection {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }

    fn poll_append(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let spare = into.spare_capacity_mut();
        // SAFETY: an unbuffered stream never looks at these bytes. It only gives their address to `recv`.
        let spare = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast(), spare.len()) };
        let read = ready!(self.poll_read(cx, spare))?;
        // SAFETY: `recv` has filled that many bytes of the spare capacity.
        unsafe { into.set_len(into.len() + read) };
        Poll::Ready(Ok(read))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, parts)
    }
}
