//! TCP listeners and connections.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::{TcpListener, TcpStream};
use nix::errno::Errno;
use socket2::{Domain, SockRef, Type};

use super::zerocopy_sends::ZeroCopySends;
use super::{has_errno, is_transient, on_blocking_pool, to_io_error};
use crate::host::{Budget, Listener, RetainBuffers, Socket, SocketOptions};

/// TCP_NOTSENT_LOWAT. The kernel grows a send buffer to megabytes, which a client that does not read would fill. This
/// bounds unsent bytes only, not bytes in flight, so a link with a long round trip stays full.
const KERNEL_UNSENT_BYTES_MAX: u32 = 128 << 10;

pub async fn listen(host: String, port: u16, options: SocketOptions) -> io::Result<Box<dyn Listener>> {
    let socket = on_blocking_pool(move || bind_host(&host, port, options)).await?;
    // SAFETY: the descriptor is a listening TCP socket, and nothing else owns it.
    Ok(Box::new(TcpAcceptor(unsafe { TcpListener::from_raw_fd(socket.into_raw_fd()) })))
}

/// Binds a blocking listener.
pub fn listen_for_metrics(host: &str, port: u16) -> io::Result<std::net::TcpListener> {
    bind_host(host, port, SocketOptions { backlog: 128, ..SocketOptions::default() }).map(Into::into)
}

fn bind_host(host: &str, port: u16, options: SocketOptions) -> io::Result<socket2::Socket> {
    if host.is_empty() {
        return match bind((Ipv6Addr::UNSPECIFIED, port).into(), options) {
            Err(error) if has_errno(&error, Errno::EAFNOSUPPORT) => bind((Ipv4Addr::UNSPECIFIED, port).into(), options),
            bound => bound,
        };
    }
    bind(look_up(host, port)?[0], options)
}

/// Returns at least one address, IPv4 first. Java prefers IPv4, so that is where Kafka listens for a name with both
/// kinds.
fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let mut addresses: Vec<_> = (host, port).to_socket_addrs()?.collect();
    addresses.sort_by_key(SocketAddr::is_ipv6);
    if addresses.is_empty() { Err(io::Error::other(format!("{host} has no address"))) } else { Ok(addresses) }
}

/// Tries each address of the name. On failure it returns the first address's error, because a node of that name would
/// listen there.
pub async fn connect(host: String, port: u16, options: SocketOptions) -> io::Result<Box<dyn Socket>> {
    let addresses = match host.parse::<IpAddr>() {
        Ok(address) => vec![(address, port).into()],
        Err(_) => resolve(host, port).await?,
    };
    let mut first_error = None;
    for address in addresses {
        match connect_address(address, options).await {
            Ok(stream) => return Ok(Box::new(TcpSocket::new(stream))),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.expect("there is an address"))
}

/// A DNS lookup cannot be cancelled, and an unresponsive resolver blocks its thread for many seconds. So lookups may
/// use only some of the shard's blocking threads, which the disk needs too.
async fn resolve(host: String, port: u16) -> io::Result<Vec<SocketAddr>> {
    const LOOKUPS_MAX: usize = 2;
    thread_local!(static LOOKUPS: Budget = Budget::new(LOOKUPS_MAX));
    let permit = LOOKUPS.with(Budget::clone).acquire(1).await;
    let lookup = glommio::spawn_local(async move {
        let _permit = permit;
        on_blocking_pool(move || look_up(&host, port)).await
    });
    lookup.detach().await.unwrap_or_else(|| Err(ErrorKind::Interrupted.into()))
}

/// glommio's own `connect` cannot set the buffer sizes before the handshake, which fixes the TCP window scale.
async fn connect_address(address: SocketAddr, options: SocketOptions) -> io::Result<TcpStream> {
    let socket = new_socket(address, options)?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        // After EINTR, too, the handshake continues.
        Err(error) if !has_errno(&error, Errno::EINPROGRESS) && !has_errno(&error, Errno::EINTR) => return Err(error),
        _ => {}
    }
    // SAFETY: the descriptor is a TCP socket, and nothing else owns it.
    let mut stream = unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) };
    // Even an empty write waits for the handshake, and reports its failure.
    poll_fn(|cx| retry_transient(Pin::new(&mut stream).poll_write(cx, &[]), cx)).await?;
    // Connecting to a closed local port can pick that same port as the source port, and TCP then connects the socket to
    // itself.
    if stream.local_addr().map_err(to_io_error)? == address {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(stream)
}

fn new_socket(address: SocketAddr, options: SocketOptions) -> io::Result<socket2::Socket> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_keepalive(true)?;
    if let Some(bytes) = options.send_buffer {
        socket.set_send_buffer_size(bytes)?;
    }
    if let Some(bytes) = options.receive_buffer {
        socket.set_recv_buffer_size(bytes)?;
    }
    Ok(socket)
}

/// Accepted connections inherit these options. glommio's own `bind` would let a second node share the port.
fn bind(address: SocketAddr, options: SocketOptions) -> io::Result<socket2::Socket> {
    let socket = new_socket(address, options)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    if options.send_buffer.is_none() {
        socket.set_tcp_notsent_lowat(KERNEL_UNSENT_BYTES_MAX)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(options.backlog.try_into().unwrap_or(i32::MAX))?;
    Ok(socket)
}

/// Turns EINTR and EAGAIN into another poll, after the other ready tasks have run.
pub(super) fn retry_transient<T>(result: Poll<io::Result<T>>, cx: &Context<'_>) -> Poll<io::Result<T>> {
    if matches!(&result, Poll::Ready(Err(error)) if is_transient(error)) {
        cx.waker().wake_by_ref();
        return Poll::Pending;
    }
    result
}

struct TcpAcceptor(TcpListener);

impl Listener for TcpAcceptor {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>> {
        loop {
            let stream = ready!(retry_transient(self.0.poll_accept(cx).map_err(to_io_error), cx))?;
            // A connection that was reset in the accept queue has no peer address.
            if let Ok(peer) = stream.peer_addr() {
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                return Poll::Ready(Ok((Box::new(TcpSocket::new(stream)), peer)));
            }
        }
    }
}

/// A request costs one `recv` and one `sendmsg`: a read that does not fill its buffer makes the next one wait for
/// readiness on the ring, without trying first. Receiving on the ring saves the `recv`, but measured no faster, and
/// takes a copy and a buffer for each connection.
struct TcpSocket {
    stream: TcpStream,
    zerocopy: ZeroCopySends,
}

impl TcpSocket {
    fn new(stream: TcpStream) -> Self {
        Self { stream, zerocopy: ZeroCopySends::default() }
    }
}

fn descriptor(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: the stream keeps the descriptor open.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}

impl Socket for TcpSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        self.zerocopy.reap_completions(descriptor(&self.stream));
        retry_transient(Pin::new(&mut self.stream).poll_read(cx, into), cx)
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
        self.zerocopy.reap_completions(descriptor(&self.stream));
        retry_transient(Pin::new(&mut self.stream).poll_write_vectored(cx, parts), cx)
    }

    fn supports_zerocopy(&self) -> bool {
        self.zerocopy.is_supported()
    }

    fn poll_write_zerocopy(
        &mut self,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
        retain: RetainBuffers<'_>,
    ) -> Poll<io::Result<usize>> {
        match self.zerocopy.send(descriptor(&self.stream), parts, retain) {
            Some(result) => Poll::Ready(result),
            None => self.poll_write(cx, parts),
        }
    }

    fn abort(&mut self) {
        self.zerocopy.abort();
        _ = SockRef::from(&descriptor(&self.stream)).set_linger(Some(Duration::ZERO));
    }
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        std::mem::take(&mut self.zerocopy).drain_after_close(descriptor(&self.stream));
    }
}
