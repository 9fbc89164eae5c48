//! A peer connection's socket and buffers, and its pulse. A machine that loses power closes nothing.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;

use crate::host::{Budget, Host, Sleep, Socket};
use crate::protocol::framing::{BadSize, Inbound, Intake, Outbound};
use crate::protocol::wire::DecodeError;
use crate::security::HandshakeError;

/// Each end says something at least this often.
pub const BEAT: Duration = Duration::from_secs(1);
/// A connection is given up after this many beats without a byte from the other end.
const SILENT_BEATS_MAX: u8 = 4;

/// Why a peer connection has ended.
#[derive(Debug, thiserror::Error)]
pub enum Break {
    #[error("it was closed")]
    Closed,
    #[error("the peer has fallen silent")]
    Silent,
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

impl Break {
    /// The others are what any stop or failure of a node looks like, which the controller reports.
    pub fn is_worth_a_complaint(&self) -> bool {
        match self {
            Self::Handshake(error) => !error.is_departure(),
            _ => !matches!(self, Self::Closed | Self::Io(_)),
        }
    }
}

pub struct Channel {
    host: Host,
    socket: Box<dyn Socket>,
    inbound: Inbound,
    pub outbound: Outbound,
    beat: Sleep,
    silent_beats: u8,
}

impl Channel {
    pub fn new(host: &Host, intake: &Intake, unsent: &Budget, socket: Box<dyn Socket>) -> Self {
        let (host, inbound, outbound) = (host.clone(), intake.inbound(), Outbound::new(unsent));
        Self { beat: host.sleep(BEAT), host, socket, inbound, outbound, silent_beats: 0 }
    }

    /// The next frame, with the memory that it keeps alive.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Result<Option<(Bytes, usize)>, Break> {
        loop {
            if let Some(len) = self.inbound.peek()?.map(<[u8]>::len) {
                return Ok(Some(self.inbound.take(len)));
            }
            match self.inbound.poll_fill(cx, &mut *self.socket)? {
                Poll::Ready(0) => return Err(Break::Closed),
                Poll::Ready(_) => self.silent_beats = 0,
                Poll::Pending => return Ok(None),
            }
        }
    }

    /// Sends what is unsent, and waits for the next frame.
    pub async fn exchange(&mut self) -> Result<Bytes, Break> {
        self.excuse_silence();
        let next = poll_fn(|cx| {
            let frame = self.flush(cx).and(self.poll_beat(cx)).and_then(|_| self.poll_frame(cx));
            frame.transpose().map_or(Poll::Pending, Poll::Ready)
        });
        Ok(next.await?.0)
    }

    /// Says whether nothing is left unsent.
    pub fn flush(&mut self, cx: &mut Context<'_>) -> Result<bool, Break> {
        Ok(self.outbound.poll_flush(cx, &mut *self.socket)?.is_ready())
    }

    /// Silence says nothing while we do not read.
    pub fn excuse_silence(&mut self) {
        self.silent_beats = 0;
    }

    /// Whether it is time to say something.
    pub fn poll_beat(&mut self, cx: &mut Context<'_>) -> Result<bool, Break> {
        let mut has_beaten = false;
        while Pin::new(&mut self.beat).poll(cx).is_ready() {
            self.beat = self.host.sleep(BEAT);
            self.silent_beats += 1;
            has_beaten = true;
        }
        if self.silent_beats > SILENT_BEATS_MAX { Err(Break::Silent) } else { Ok(has_beaten) }
    }
}
