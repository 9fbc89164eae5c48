//! A peer connection's socket, buffers and keepalive. The keepalive detects a machine that lost power without closing
//! its connections.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use crate::host::{Budget, Host, Sleep, Socket};
use crate::protocol::framing::{BadSize, Inbound, Outbound, ReceivePool};
use crate::protocol::wire::DecodeError;
use crate::security::HandshakeError;

/// Each end sends something at least this often.
pub const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// A connection is closed after this many keepalive intervals without a byte from the other end.
const MISSED_KEEPALIVES_MAX: u8 = 4;

/// Why a peer connection has ended.
#[derive(Debug, thiserror::Error)]
pub enum Disconnect {
    #[error("it was closed")]
    Closed,
    #[error("the peer has fallen silent")]
    TimedOut,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Size(#[from] BadSize),
    #[error("a message is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error(transparent)]
    Handshake(#[from] HandshakeError),
    #[error("{0}")]
    Refused(String),
}

impl Disconnect {
    /// Closes and I/O errors are not logged. Any shutdown or failure of a node causes them, and the controller reports
    /// that.
    pub fn should_log(&self) -> bool {
        match self {
            Self::Handshake(error) => !error.is_disconnect(),
            _ => !matches!(self, Self::Closed | Self::Io(_)),
        }
    }
}

pub struct PeerChannel {
    host: Host,
    socket: Box<dyn Socket>,
    inbound: Inbound,
    pub outbound: Outbound,
    keepalive: Sleep,
    missed_keepalives: u8,
}

impl PeerChannel {
    pub fn new(host: &Host, receive_pool: &ReceivePool, unsent: &Budget, socket: Box<dyn Socket>) -> Self {
        let (host, inbound, outbound) = (host.clone(), receive_pool.inbound(), Outbound::new(unsent));
        Self { keepalive: host.sleep(KEEPALIVE_INTERVAL), host, socket, inbound, outbound, missed_keepalives: 0 }
    }

    /// The next frame, with the memory that it keeps alive.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Result<Option<(Bytes, usize)>, Disconnect> {
        loop {
            if let Some(len) = self.inbound.peek()?.map(<[u8]>::len) {
                return Ok(Some(self.inbound.take(len)));
            }
            match self.inbound.poll_fill(cx, &mut *self.socket)? {
                Poll::Ready(0) => return Err(Disconnect::Closed),
                Poll::Ready(_) => self.missed_keepalives = 0,
                Poll::Pending => return Ok(None),
            }
        }
    }

    /// Sends what is unsent, and waits for the next frame.
    pub async fn exchange(&mut self) -> Result<Bytes, Disconnect> {
        self.reset_keepalive();
        let next = poll_fn(|cx| {
            let frame = self.flush(cx).and(self.poll_keepalive(cx)).and_then(|_| self.poll_frame(cx));
            frame.transpose().map_or(Poll::Pending, Poll::Ready)
        });
        Ok(next.await?.0)
    }

    /// Returns whether everything has been sent.
    pub fn flush(&mut self, cx: &mut Context<'_>) -> Result<bool, Disconnect> {
        Ok(self.outbound.poll_flush(cx, &mut *self.socket)?.is_ready())
    }

    /// Resets the keepalive timeout, for times when we are not reading.
    pub fn reset_keepalive(&mut self) {
        self.missed_keepalives = 0;
    }

    /// Returns whether a keepalive is due, or an error if the peer has timed out.
    pub fn poll_keepalive(&mut self, cx: &mut Context<'_>) -> Result<bool, Disconnect> {
        let mut is_due = false;
        while Pin::new(&mut self.keepalive).poll(cx).is_ready() {
            self.keepalive = self.host.sleep(KEEPALIVE_INTERVAL);
            self.missed_keepalives += 1;
            is_due = true;
        }
        if self.missed_keepalives > MISSED_KEEPALIVES_MAX { Err(Disconnect::TimedOut) } else { Ok(is_due) }
    }
}
