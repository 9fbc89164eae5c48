//! The client side of a transaction RPC connection to one broker on another node. It connects on demand.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_lite::future;

use super::in_flight::{InFlight, PendingCall};
use super::{MESSAGE_BYTES, TxnRpc, size_of_request};
use crate::host::Signal;
use crate::model::BrokerId;
use crate::protocol::wire::txn_rpc::{TxnRequest, TxnRequests, TxnResponse};
use crate::protocol::wire::{self, Writer};
use crate::replica::replication::{Disconnect, KEEPALIVE_INTERVAL, PeerChannel, handshake};

/// Beyond this many queued requests, a new one fails at once.
const UNSENT_MAX: usize = 8192;
const RECONNECT_BACKOFF: Duration = Duration::from_millis(20);
/// A connection is closed after this many keepalive intervals without a request.
const IDLE_KEEPALIVES_MAX: u32 = 300;

#[derive(Default)]
pub struct RpcClient {
    in_flight: Rc<InFlight>,
    unsent: RefCell<VecDeque<(u64, TxnRequest)>>,
    has_requests: Signal,
    stopped: Signal,
}

impl RpcClient {
    pub fn start(rpc: &Rc<TxnRpc>, to: BrokerId) -> Rc<Self> {
        let client = Rc::new(Self::default());
        let (rpc, task) = (rpc.clone(), client.clone());
        rpc.broker.host.clone().spawn(async move {
            future::or(task.stopped.wait(), task.run(&rpc, to)).await;
            rpc.clients.borrow_mut().swap_remove(&to);
        });
        client
    }

    pub fn submit(&self, request: TxnRequest) -> PendingCall {
        let (call, mut unsent) = (self.in_flight.register(), self.unsent.borrow_mut());
        if unsent.len() < UNSENT_MAX {
            unsent.push_back((call.call_id, request));
            self.has_requests.notify();
        } else {
            self.in_flight.complete(call.call_id, TxnResponse::Unavailable);
        }
        call
    }

    pub fn stop(&self) {
        self.in_flight.fail_all();
        self.stopped.notify();
    }

    /// Returns when there is neither a connection nor a queued request.
    async fn run(&self, rpc: &TxnRpc, to: BrokerId) {
        while !self.unsent.borrow().is_empty() {
            let ended = match handshake::connect::<TxnRequests>(&rpc.broker, to, |socket| rpc.channel(socket)).await {
                Ok((channel, response)) => {
                    let mut connection =
                        RpcClientConnection { client: self, channel, version: response.version, idle_keepalives: 0 };
                    poll_fn(|cx| connection.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending)).await
                }
                Err(cause) => cause,
            };
            if ended.should_log() {
                rpc.warnings.warn(&rpc.broker.host, format_args!("transaction RPCs to broker {to} fail: {ended}"));
            }
            self.unsent.take();
            self.in_flight.fail_all();
            // A rejected handshake does not fix itself, and each attempt is expensive for both ends.
            let is_refused = matches!(&ended, Disconnect::Handshake(error) if !error.is_disconnect());
            rpc.broker.host.sleep(if is_refused { KEEPALIVE_INTERVAL } else { RECONNECT_BACKOFF }).await;
        }
    }

    /// Takes as many queued requests as fit in one message, skipping abandoned ones.
    fn next_message(&self) -> TxnRequests {
        let (mut message, mut bytes, mut unsent) = (TxnRequests::default(), 0, self.unsent.borrow_mut());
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
            let (_, message) = wire::decode_response::<TxnRequests>(&frame, self.version)?;
            message.results.into_iter().for_each(|(call_id, result)| self.client.in_flight.complete(call_id, result));
        }
        while self.client.has_requests.poll(cx).is_ready() {}
        let mut needs_keepalive = self.channel.poll_keepalive(cx)?;
        self.idle_keepalives += u32::from(needs_keepalive);
        while self.channel.flush(cx)? {
            let (message, mut frame) = (self.client.next_message(), Writer::default());
            if !message.requests.is_empty() {
                self.idle_keepalives = 0;
            } else if !needs_keepalive {
                break;
            }
            needs_keepalive = false;
            wire::encode_request(&mut frame, self.version, 0, "", &message);
            self.channel.outbound.push_frames(frame);
        }
        if self.idle_keepalives > IDLE_KEEPALIVES_MAX { Err(Disconnect::Closed) } else { Ok(()) }
    }
}
