//! The client side of a coordinator RPC connection to one broker on another node. It connects on demand.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::task::Context;
use std::time::Duration;

use futures_lite::future;

use super::in_flight::{InFlight, PendingCall};
use super::{CoordinatorRpc, MESSAGE_BYTES, size_of_request};
use crate::cluster::metadata::BrokerState;
use crate::host::Signal;
use crate::model::BrokerId;
use crate::protocol::transport::handshake::{self, Established};
use crate::protocol::transport::{Disconnect, PeerChannel, ReconnectBackoff, until_disconnect};
use crate::protocol::wire;
use crate::protocol::wire::coordinator_rpc::{RpcRequest, RpcRequests, RpcResponse};

/// Beyond this many queued requests, a new one fails at once.
const UNSENT_MAX: usize = 8192;
/// The backoff does not grow, because new requests wait for it, and their callers have backoffs of their own.
const RECONNECT_BACKOFF: Duration = Duration::from_millis(20);
/// A connection is closed after this many keepalive intervals without a request.
const IDLE_KEEPALIVES_MAX: u32 = 300;

#[derive(Default)]
pub struct RpcClient {
    in_flight: Rc<InFlight>,
    unsent: RefCell<VecDeque<(u64, RpcRequest)>>,
    has_requests: Signal,
    stopped: Signal,
}

impl RpcClient {
    pub fn start(rpc: &Rc<CoordinatorRpc>, to: BrokerId) -> Rc<Self> {
        let client = Rc::new(Self::default());
        let (rpc, task) = (rpc.clone(), client.clone());
        rpc.broker.host.clone().spawn(async move {
            future::or(task.stopped.wait(), task.run(&rpc, to)).await;
            rpc.clients.borrow_mut().swap_remove(&to);
        });
        client
    }

    pub fn submit(&self, request: RpcRequest) -> PendingCall {
        let (call, mut unsent) = (self.in_flight.register(), self.unsent.borrow_mut());
        if unsent.len() < UNSENT_MAX {
            unsent.push_back((call.call_id, request));
            self.has_requests.notify();
        } else {
            self.in_flight.complete(call.call_id, RpcResponse::Unavailable);
        }
        call
    }

    pub fn stop(&self) {
        self.in_flight.fail_all();
        self.stopped.notify();
    }

    /// Returns when there is neither a connection nor a queued request.
    async fn run(&self, rpc: &CoordinatorRpc, to: BrokerId) {
        let (host, mut backoff) = (&rpc.broker.host, ReconnectBackoff::new(RECONNECT_BACKOFF, RECONNECT_BACKOFF));
        while !self.unsent.borrow().is_empty() {
            let began = host.now();
            // A silent broker is fenced, and its partitions have new leaders, before the connection times out.
            let fenced = async {
                rpc.broker.new_image.until(|| rpc.broker.applied_image().broker_state(to) == BrokerState::Fenced).await;
                Disconnect::Closed
            };
            let ended = future::or(self.connect_and_send(rpc, to), fenced).await;
            if ended.should_log() {
                rpc.warnings.warn(host, format_args!("coordinator RPCs to broker {to} fail: {ended}"));
            }
            self.unsent.take();
            self.in_flight.fail_all();
            host.sleep(backoff.delay_after(host.now() - began, &ended)).await;
        }
    }

    async fn connect_and_send(&self, rpc: &CoordinatorRpc, to: BrokerId) -> Disconnect {
        match handshake::connect::<RpcRequests>(&*rpc.broker, &rpc.channels, to).await {
            Ok(Established { channel, version, .. }) => {
                let mut connection = RpcClientConnection { client: self, channel, version, idle_keepalives: 0 };
                until_disconnect(|cx| connection.advance(cx)).await
            }
            Err(cause) => cause,
        }
    }

    /// Takes as many queued requests as fit in one message, skipping abandoned ones.
    fn next_message(&self) -> RpcRequests {
        let (mut message, mut bytes, mut unsent) = (RpcRequests::default(), 0, self.unsent.borrow_mut());
        while bytes < MESSAGE_BYTES
            && let Some((call_id, request)) = unsent.pop_front()
        {
            if self.in_flight.is_awaited(call_id) {
                bytes += size_of_request(&request).1;
                message.requests.push((call_id, request));
            }
        }
        message
    }
}

struct RpcClientConnection<'a> {
    client: &'a RpcClient,
    channel: PeerChannel,
    version: i16,
    idle_keepalives: u32,
}

impl RpcClientConnection<'_> {
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), Disconnect> {
        while let Some((frame, _)) = self.channel.poll_frame(cx)? {
            let (_, message) = wire::decode_response::<RpcRequests>(&frame, self.version)?;
            message.results.into_iter().for_each(|(call_id, result)| self.client.in_flight.complete(call_id, result));
        }
        while self.client.has_requests.poll(cx).is_ready() {}
        let mut needs_keepalive = self.channel.poll_keepalive(cx)?;
        self.idle_keepalives += u32::from(needs_keepalive);
        while self.channel.poll_flush(cx)? {
            let message = self.client.next_message();
            if !message.requests.is_empty() {
                self.idle_keepalives = 0;
            } else if !needs_keepalive {
                break;
            }
            needs_keepalive = false;
            self.channel.push_request(self.version, &message);
        }
        if self.idle_keepalives > IDLE_KEEPALIVES_MAX { Err(Disconnect::Closed) } else { Ok(()) }
    }
}
