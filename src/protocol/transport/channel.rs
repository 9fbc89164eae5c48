//! A connection to another node: its socket, frame buffers and keepalive.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;

use super::Disconnect;
use super::keepalive::{Keepalive, KeepaliveConfig};
use crate::host::{Budget, Host, Sleep, Socket};
use crate::protocol::framing::{Inbound, Outbound, Part, ReceivePool};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};

/// The memory and the timeouts that one kind of channel shares.
pub struct ChannelBuilder {
    host: Host,
    receive_pool: ReceivePool,
    unsent: Budget,
    keepalive: KeepaliveConfig,
}

impl ChannelBuilder {
    /// Unsent frames are never charged to `receive_pool`, because that could deadlock two peers. Each protocol bounds
    /// them by itself.
    pub fn new(host: &Host, receive_pool: ReceivePool, keepalive: KeepaliveConfig) -> Self {
        Self { host: host.clone(), receive_pool, unsent: Budget::new(usize::MAX), keepalive }
    }

    pub fn build(&self, socket: Box<dyn Socket>) -> PeerChannel {
        PeerChannel {
            host: self.host.clone(),
            socket,
            inbound: self.receive_pool.inbound(),
            receive_bytes_max: usize::MAX,
            outbound: Outbound::new(&self.unsent),
            keepalive: Keepalive::new(self.keepalive),
            keepalive_timer: self.host.sleep(self.keepalive.interval),
        }
    }

    /// Makes another builder's channel receive into this one's memory.
    pub fn adopt(&self, channel: &mut PeerChannel) {
        channel.inbound.move_to_pool(&self.receive_pool);
    }
}

/// The methods that take a `Context` never wait, and wake the task when they can make progress.
pub struct PeerChannel {
    host: Host,
    socket: Box<dyn Socket>,
    inbound: Inbound,
    receive_bytes_max: usize,
    outbound: Outbound,
    keepalive: Keepalive,
    keepalive_timer: Sleep,
}

impl PeerChannel {
    /// The next frame, with the memory that it keeps alive.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Result<Option<(Bytes, usize)>, Disconnect> {
        loop {
            if let Some(len) = self.inbound.peek()?.map(<[u8]>::len) {
                return Ok(Some(self.inbound.take(len)));
            }
            if self.inbound.held_bytes() > self.receive_bytes_max {
                return Err(Disconnect::BufferLimit(self.receive_bytes_max));
            }
            match self.inbound.poll_fill(cx, &mut *self.socket)? {
                Poll::Ready(0) => return Err(Disconnect::Closed),
                Poll::Ready(_) => self.keepalive.reset(),
                Poll::Pending => return Ok(None),
            }
        }
    }

    /// Fails the channel if an incomplete frame takes more memory than this.
    pub fn limit_receive_buffer(&mut self, bytes_max: usize) {
        self.receive_bytes_max = bytes_max;
    }

    pub fn has_receive_buffer(&self) -> bool {
        self.inbound.held_bytes() > 0
    }

    /// Queues encoded frames, whose gaps are filled with `records`.
    pub fn push(&mut self, frames: Writer, records: impl ExactSizeIterator<Item = Part>) {
        self.outbound.push(frames, records);
    }

    pub fn push_request<R: Request>(&mut self, version: i16, request: &R) {
        let mut frame = Writer::default();
        wire::encode_request(&mut frame, version, 0, "", request);
        self.outbound.push_frames(frame);
    }

    pub fn push_response<R: Request>(&mut self, header: RequestHeader, response: &R::Response) {
        let mut frame = Writer::default();
        wire::encode_response::<R>(&mut frame, header, response);
        self.outbound.push_frames(frame);
    }

    pub fn unsent_bytes(&self) -> usize {
        self.outbound.unsent_bytes()
    }

    /// Returns whether everything has been sent.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Result<bool, Disconnect> {
        Ok(self.outbound.poll_flush(cx, &mut *self.socket)?.is_ready())
    }

    /// Returns whether a keepalive interval has ended, or an error if the peer has timed out.
    pub fn poll_keepalive(&mut self, cx: &mut Context<'_>) -> Result<bool, Disconnect> {
        let mut is_due = false;
        while Pin::new(&mut self.keepalive_timer).poll(cx).is_ready() {
            self.keepalive_timer = self.host.sleep(self.keepalive.interval());
            self.keepalive.on_interval()?;
            is_due = true;
        }
        Ok(is_due)
    }

    /// Restarts the timeouts. Call it while backpressure pauses reads.
    pub fn reset_keepalive(&mut self) {
        self.keepalive.reset();
    }

    /// Starts the response timeout, unless it is running. Any byte from the peer stops it.
    pub fn expect_response(&mut self) {
        self.keepalive.expect_response();
    }

    /// Turns the idle timeout off or on again, for a protocol that has no keepalive message.
    pub fn allow_idle(&mut self, may_idle: bool) {
        self.keepalive.allow_idle(may_idle);
    }

    /// Waits until everything has been sent.
    pub async fn flush(&mut self) -> Result<(), Disconnect> {
        poll_fn(|cx| match self.poll_keepalive(cx).and_then(|_| self.poll_flush(cx)) {
            Ok(false) => Poll::Pending,
            result => Poll::Ready(result.map(drop)),
        })
        .await
    }

    /// Waits for the next frame, and sends what is queued meanwhile.
    pub async fn receive(&mut self) -> Result<Bytes, Disconnect> {
        self.reset_keepalive();
        let next = poll_fn(|cx| {
            let frame = self.poll_flush(cx).and(self.poll_keepalive(cx)).and_then(|_| self.poll_frame(cx));
            frame.transpose().map_or(Poll::Pending, Poll::Ready)
        });
        Ok(next.await?.0)
    }

    /// Sends a request and waits for its response. No other request may be in flight.
    pub async fn call<R: Request>(&mut self, version: i16, request: &R) -> Result<R::Response, Disconnect> {
        self.push_request(version, request);
        Ok(wire::decode_response::<R>(&self.receive().await?, version)?.1)
    }
}
