//! Connections between nodes, for the quorum, replication and coordinator RPC.
//!
//! All of them use [`connect`], [`PeerChannel`] and [`ReconnectBackoff`]. Connections between brokers also share a
//! [`handshake`]. TLS, SASL and authorization belong to a higher layer, so the caller supplies them.

mod backoff;
mod channel;
mod disconnect;
pub mod handshake;
mod inbound;
mod keepalive;

use std::io;
use std::time::Duration;

pub use self::backoff::ReconnectBackoff;
pub use self::channel::{ChannelBuilder, PeerChannel};
pub use self::disconnect::{Disconnect, until_disconnect};
pub use self::inbound::InboundConnections;
pub use self::keepalive::{KEEPALIVE_INTERVAL, KeepaliveConfig};
use crate::host::{Host, Socket, SocketOptions};

/// The time limits for the two steps of [`connect`].
#[derive(Clone, Copy)]
pub struct ConnectTimeouts {
    pub tcp: Duration,
    pub authentication: Duration,
}

/// Opens a TCP connection, and runs `authenticate` on it: the client side of the listener's TLS and SASL handshakes.
pub async fn connect(
    host: &Host,
    (address, port): (&str, u16),
    timeouts: ConnectTimeouts,
    authenticate: impl AsyncFnOnce(Box<dyn Socket>) -> Result<Box<dyn Socket>, Disconnect>,
) -> Result<Box<dyn Socket>, Disconnect> {
    let connecting = host.timeout_at(host.now() + timeouts.tcp, host.connect(address, port, SocketOptions::default()));
    let socket = connecting.await.unwrap_or_else(|| Err(io::ErrorKind::TimedOut.into()))?;
    host.timeout_at(host.now() + timeouts.authentication, authenticate(socket)).await.ok_or(Disconnect::TimedOut)?
}
