//! The server side of a transaction RPC connection from a broker on another node.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_lite::future;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{MESSAGE_BYTES, REQUEST_BYTES, TxnRpc};
use crate::host::{LocalFuture, Signal, Socket};
use crate::protocol::wire::txn_rpc::{TxnRequests, TxnResponse, TxnResponses};
use crate::protocol::wire::{self, Request, RequestHeader, Writer};
use crate::replica::replication::handshake::PeerOrigin;
use crate::replica::replication::{Disconnect, PeerChannel, handshake};

/// The most requests that a client puts into one message.
const REQUESTS_MAX: usize = MESSAGE_BYTES / REQUEST_BYTES;
/// The most results in one message, which keeps it within a frame however many partitions they have.
const RESULTS_MAX: usize = 64;

impl TxnRpc {
    pub fn is_handshake(frame: &[u8]) -> bool {
        handshake::is_handshake::<TxnRequests>(frame)
    }

    /// Takes over a connection that has sent this handshake.
    pub async fn serve_connection(self: Rc<Self>, socket: Box<dyn Socket>, origin: PeerOrigin, first_frame: Bytes) {
        let mut channel = self.channel(socket);
        let accepted = handshake::accept::<TxnRequests>(&self.broker, &mut channel, &origin, &first_frame).await;
        let Some((caller, version)) = accepted.filter(|_| self.is_running()) else { return };
        // Requests still in flight on the caller's previous connection must not be served after its new ones.
        let end = Rc::new(Signal::default());
        if let Some(earlier) = self.callers.borrow_mut().insert(caller, end.clone()) {
            earlier.notify();
        }
        let mut connection = RpcServerConnection { rpc: &self, channel, version, serving: FuturesUnordered::new() };
        let ended = poll_fn(|cx| match end.poll(cx) {
            Poll::Ready(()) => Poll::Ready(Disconnect::Closed),
            Poll::Pending => connection.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending),
        });
        let ended = future::or(origin.until_revoked(&self.broker), ended).await;
        if ended.should_log() {
            self.warnings.warn(&self.broker.host, format_args!("transaction RPCs from broker {caller} fail: {ended}"));
        }
        self.callers.borrow_mut().retain(|_, theirs| !Rc::ptr_eq(theirs, &end));
    }
}

struct RpcServerConnection<'a> {
    rpc: &'a TxnRpc,
    channel: PeerChannel,
    version: i16,
    serving: FuturesUnordered<LocalFuture<'static, (u64, TxnResponse)>>,
}

impl RpcServerConnection<'_> {
    /// Reads nothing while responses are unsent, so a caller that does not read them times out.
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        let mut needs_keepalive = self.channel.poll_keepalive(cx)?;
        while self.channel.flush(cx)? {
            let ready = std::iter::from_fn(|| match self.serving.poll_next_unpin(cx) {
                Poll::Ready(served) => served,
                Poll::Pending => None,
            });
            let results: Vec<_> = ready.take(RESULTS_MAX).collect();
            if results.is_empty() && !std::mem::take(&mut needs_keepalive) {
                return self.read(cx);
            }
            let header = RequestHeader {
                api_key: TxnRequests::KEY,
                api_version: self.version,
                correlation_id: TxnRequests::KEY.into(),
            };
            let mut frame = Writer::default();
            wire::encode_response::<TxnRequests>(&mut frame, header, &TxnResponses { results });
            self.channel.outbound.push_frames(frame);
        }
        Ok(())
    }

    /// Reads one message, then yields to the shard's other tasks.
    fn read(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        let Some((frame, _)) = self.channel.poll_frame(cx)? else { return Ok(()) };
        let key = RequestHeader::peek(&frame)?.api_key;
        if key != TxnRequests::KEY {
            return Err(Disconnect::Refused(format!("a message has the API key {key}")));
        }
        let TxnRequests { requests } = wire::decode_request(&frame)?;
        if requests.len() > REQUESTS_MAX {
            return Err(Disconnect::Refused(format!("a message has more than {REQUESTS_MAX} requests")));
        }
        for (call_id, request) in requests {
            self.serving.push(Box::pin(self.rpc.admit(request).map(move |result| (call_id, result))));
        }
        cx.waker().wake_by_ref();
        Ok(())
    }
}
