//! The server side of a coordinator RPC connection from a broker on another node.

use std::rc::Rc;
use std::task::{Context, Poll};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::{CoordinatorRpc, MESSAGE_BYTES, REQUEST_BYTES, size_of_response};
use crate::host::LocalFuture;
use crate::protocol::transport::handshake::{self, Established, Incoming};
use crate::protocol::transport::{Disconnect, PeerChannel, until_disconnect};
use crate::protocol::wire::coordinator_rpc::{RpcRequests, RpcResponse, RpcResponses};
use crate::protocol::wire::{self, Request, RequestHeader};
use crate::security::Principal;

/// The most requests that a client puts into one message.
const REQUESTS_MAX: usize = MESSAGE_BYTES / REQUEST_BYTES;

impl CoordinatorRpc {
    /// Takes over a connection on which another broker has sent its handshake.
    pub async fn serve_connection(self: Rc<Self>, incoming: Incoming<Principal>) {
        let serve = async |Established { channel, peer, version, .. }| {
            let mut connection = RpcServerConnection { rpc: &self, channel, version, serving: FuturesUnordered::new() };
            self.callers.serve(peer, until_disconnect(|cx| connection.advance(cx))).await
        };
        let ended = handshake::accept::<RpcRequests, _>(&*self.broker, &self.channels, incoming, serve).await;
        if let Some((caller, cause)) = ended.filter(|(_, cause)| cause.should_log()) {
            self.warnings.warn(&self.broker.host, format_args!("coordinator RPCs from broker {caller} fail: {cause}"));
        }
    }
}

struct RpcServerConnection<'a> {
    rpc: &'a CoordinatorRpc,
    channel: PeerChannel,
    version: i16,
    serving: FuturesUnordered<LocalFuture<'static, (u64, RpcResponse)>>,
}

impl RpcServerConnection<'_> {
    /// Reads nothing while responses are unsent, so a caller that does not read them times out.
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        let mut needs_keepalive = self.channel.poll_keepalive(cx)?;
        while self.channel.poll_flush(cx)? {
            let (mut results, mut bytes) = (Vec::new(), 0);
            while bytes < MESSAGE_BYTES
                && let Poll::Ready(Some(served)) = self.serving.poll_next_unpin(cx)
            {
                bytes += size_of_response(&served.1);
                results.push(served);
            }
            if results.is_empty() && !std::mem::take(&mut needs_keepalive) {
                return self.read(cx);
            }
            let header = RequestHeader {
                api_key: RpcRequests::KEY,
                api_version: self.version,
                correlation_id: RpcRequests::KEY.into(),
            };
            self.channel.push_response::<RpcRequests>(header, &RpcResponses { results });
        }
        Ok(())
    }

    /// Reads one message, then yields to the shard's other tasks.
    fn read(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        let Some((frame, _)) = self.channel.poll_frame(cx)? else { return Ok(()) };
        let key = RequestHeader::peek(&frame)?.api_key;
        if key != RpcRequests::KEY {
            return Err(Disconnect::Refused(format!("a message has the API key {key}")));
        }
        let RpcRequests { requests } = wire::decode_request(&frame)?;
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
