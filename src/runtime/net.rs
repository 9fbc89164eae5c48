//! TCP listeners and connections.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::AsFd;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use nix::errno::Errno;
use nix::libc::{MSG_DONTWAIT, MSG_NOSIGNAL};
use socket2::{Domain, Type};

use super::readiness::Readiness;
use super::zerocopy_sends::ZeroCopySends;
use super::{has_errno, on_blocking_pool};
use crate::host::{Budget, DetachedSocket, Host, Listener, RetainBuffers, Socket, SocketOptions};

/// TCP_NOTSENT_LOWAT. The kernel grows a send buffer to megabytes, which a client that does not read would fill. This
/// bounds unsent bytes only, not bytes in flight, so a link with a long round trip stays full.
const KERNEL_UNSENT_BYTES_MAX: u32 = 128 << 10;

pub async fn listen(host: Host, name: String, port: u16, options: SocketOptions) -> io::Result<Box<dyn Listener>> {
    let socket = on_blocking_pool(move || bind_host(&name, port, options)).await?;
    socket.set_nonblocking(true)?;
    Ok(Box::new(TcpAcceptor { host, readable: Readiness::for_reading(), socket }))
}

/// Binds a blocking listener.
pub fn listen_for_metrics(host: &str, port: u16) -> io::Result<std::net::TcpListener> {
    bind_host(host, port, SocketOptions { backlog: 128, ..SocketOptions::default() }).map(Into::into)
}

fn bind_host(host: &str, port: u16, options: SocketOptions) -> io::Result<socket2::Socket> {
    // In Java, a socket on 0.0.0.0 accepts IPv6 too.
    if host.is_empty() || host == "0.0.0.0" {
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
pub async fn connect(host: Host, name: String, port: u16, options: SocketOptions) -> io::Result<Box<dyn Socket>> {
    let addresses = match name.parse::<IpAddr>() {
        Ok(address) => vec![(address, port).into()],
        Err(_) => resolve(&host, name, port).await?,
    };
    let mut first_error = None;
    for address in addresses {
        match connect_address(&host, address, options).await {
            Ok(socket) => return Ok(Box::new(socket)),
            Err(error) => _ = first_error.get_or_insert(error),
        }
    }
    Err(first_error.expect("there is an address"))
}

/// A DNS lookup cannot be cancelled, and an unresponsive resolver blocks its thread for many seconds. So lookups may
/// use only some of the shard's blocking threads, which the disk needs too.
async fn resolve(host: &Host, name: String, port: u16) -> io::Result<Vec<SocketAddr>> {
    const LOOKUPS_MAX: usize = 2;
    thread_local!(static LOOKUPS: Budget = Budget::new(LOOKUPS_MAX));
    let permit = LOOKUPS.with(Budget::clone).acquire(1).await;
    host.uncancellable(async move {
        let _permit = permit;
        on_blocking_pool(move || look_up(&name, port)).await
    })
    .await
}

async fn connect_address(host: &Host, address: SocketAddr, options: SocketOptions) -> io::Result<TcpSocket> {
    let socket = new_socket(address, options)?;
    socket.set_nonblocking(true)?;
    match socket.connect(&address.into()) {
        // After EINTR, too, the handshake continues.
        Err(error) if !has_errno(&error, Errno::EINPROGRESS) && !has_errno(&error, Errno::EINTR) => return Err(error),
        _ => {}
    }
    let mut connection = TcpSocket::new(host, socket);
    // Even an empty write waits for the handshake, and reports its failure.
    poll_fn(|cx| connection.poll_write(cx, &[])).await?;
    // Connecting to a closed local port can pick that same port as the source port, and TCP then connects the socket to
    // itself.
    if connection.socket.local_addr()?.as_socket() == Some(address) {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    Ok(connection)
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

/// Accepted connections inherit these options.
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

struct TcpAcceptor {
    host: Host,
    readable: Readiness,
    socket: socket2::Socket,
}

impl Listener for TcpAcceptor {
    fn poll_accept(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<(Box<dyn Socket>, SocketAddr)>> {
        let (socket, peer) = ready!(self.readable.poll_call(cx, &self.socket, || self.socket.accept()))?;
        let peer = peer.as_socket().expect("a TCP peer has an IP address");
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        Poll::Ready(Ok((Box::new(TcpSocket::new(&self.host, socket)), peer)))
    }
}

/// A request costs one `recv` and one `send`, straight into and out of the caller's buffers. Doing both on the ring,
/// with multishot receives into provided buffers, measured no cheaper: the time goes to TCP and to waking the peer.
struct TcpSocket {
    host: Host,
    readable: Readiness,
    writable: Readiness,
    zerocopy: ZeroCopySends,
    socket: socket2::Socket,
}

impl TcpSocket {
    fn new(host: &Host, socket: socket2::Socket) -> Self {
        let (readable, writable) = (Readiness::for_reading(), Readiness::for_writing());
        Self { host: host.clone(), readable, writable, zerocopy: ZeroCopySends::default(), socket }
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>, into: &mut [MaybeUninit<u8>]) -> Poll<io::Result<usize>> {
        let socket = &self.socket;
        self.zerocopy.reap_completions(socket.as_fd());
        let read = ready!(self.readable.poll_call(cx, socket, || socket.recv_with_flags(into, MSG_DONTWAIT)))?;
        if (1..into.len()).contains(&read) {
            self.readable.set_exhausted();
        }
        Poll::Ready(Ok(read))
    }
}

impl Socket for TcpSocket {
    fn poll_read(&mut self, cx: &mut Context<'_>, into: &mut [u8]) -> Poll<io::Result<usize>> {
        // SAFETY: `recv` writes only initialised bytes.
        self.poll_receive(cx, unsafe { &mut *(std::ptr::from_mut(into) as *mut [MaybeUninit<u8>]) })
    }

    fn poll_append(&mut self, cx: &mut Context<'_>, into: &mut BytesMut) -> Poll<io::Result<usize>> {
        let read = ready!(self.poll_receive(cx, into.spare_capacity_mut()))?;
        // SAFETY: `recv` has filled that many bytes of the spare capacity.
        unsafe { into.set_len(into.len() + read) };
        Poll::Ready(Ok(read))
    }

    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        let (socket, flags) = (&self.socket, MSG_DONTWAIT | MSG_NOSIGNAL);
        self.zerocopy.reap_completions(socket.as_fd());
        self.writable.poll_call(cx, socket, || match parts {
            [only] => socket.send_with_flags(only, flags),
            _ => socket.send_vectored_with_flags(parts, flags),
        })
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
        match self.zerocopy.send(self.socket.as_fd(), parts, retain) {
            Some(result) => Poll::Ready(result),
            None => self.poll_write(cx, parts),
        }
    }

    fn abort(&mut self) {
        self.zerocopy.abort();
        _ = self.socket.set_linger(Some(Duration::ZERO));
    }

    fn detach(&mut self) -> io::Result<DetachedSocket> {
        let socket = self.socket.try_clone()?;
        Ok(Box::new(move |host| Box::new(TcpSocket::new(host, socket))))
    }
}

impl Drop for TcpSocket {
    fn drop(&mut self) {
        std::mem::take(&mut self.zerocopy).drain_after_close(&self.host, self.socket.as_fd());
    }
}
