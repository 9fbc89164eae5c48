//! One client's connection. Its requests take effect, and are answered, in the order in which they arrived.
//!
//! Produce requests overlap, because the order of their batches is fixed when they start. Any other request runs alone,
//! as every request does in Kafka.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;

use super::Shard;
use super::acceptor::Accepted;
use super::connection_table::{ConnectionHandle, Directive};
use super::peers::PeerService;
use crate::host::{Charge, LocalFuture, Sleep, Socket};
use crate::metrics;
use crate::protocol::framing::{BadSize, Inbound, Outbound};
use crate::protocol::transport::handshake::{Incoming, PeerOrigin};
use crate::protocol::wire::Writer;
use crate::replica::manager::Limits;
use crate::security::ranger::GroupsHandle;
use crate::security::sasl::{SaslAction, SaslRejection, SaslSession, Verified};
use crate::security::{Authenticated, HANDSHAKE_TIMEOUT};
use crate::server::api::{Api, Caller, CloseReason, PendingProduce, Reply};

const PRODUCING_MAX: usize = 1024;
/// With more than this unsent, no new request starts, and TCP slows a client that does not read.
const UNSENT_BYTES_MAX: usize = 64 << 10;
/// Yield to the shard's other tasks after this many reads.
const READS_PER_YIELD: usize = 8;
/// The estimated size of a decoded request, as a multiple of its frame.
const DECODED_FACTOR: usize = 4;

#[derive(Debug, thiserror::Error)]
enum ConnectionEnd {
    /// A normal close, or one whose cause we cannot tell.
    #[error("it is over")]
    Closed,
    #[error("it has stalled with memory that other clients wait for")]
    Evicted,
    #[error(
        "the rest of its fetch response was released to free memory, and has been deleted, compacted or moved since; \
         a larger core.memory.bytes keeps responses in memory for longer"
    )]
    RecordsGone,
    #[error("the node has all the connections that max.connections allows")]
    TooManyConnections,
    #[error("its transactional producer has gone on through another connection, so its requests may be outdated")]
    Superseded,
    /// The connection is from a broker, and has sent this handshake.
    #[error("it is a broker's")]
    Peer(PeerService, Bytes),
    #[error("it sent a broker handshake before reading its responses")]
    LateHandshake,
    #[error("{}", .0.cause)]
    Rejected(Box<SaslRejection>),
    #[error(transparent)]
    Size(#[from] BadSize),
    #[error(transparent)]
    Request(#[from] CloseReason),
}

impl From<SaslRejection> for ConnectionEnd {
    fn from(rejection: SaslRejection) -> Self {
        Self::Rejected(Box::new(rejection))
    }
}

impl From<io::Error> for ConnectionEnd {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}

struct Serving {
    reply: LocalFuture<'static, Reply>,
    memory: Charge,
}

/// The memory of the connection itself, and of its TLS buffers.
struct SocketMemory {
    _state: Charge,
    receiving: Charge,
    sending: Charge,
    transferred_bytes: u64,
}

pub struct ClientConnection {
    shard: Rc<Shard>,
    socket: Box<dyn Socket>,
    accepted: Accepted,
    caller: Rc<Caller>,
    /// A SASL session that expires.
    session: Option<Box<SaslSession>>,
    /// The check of a token with which the client re-authenticates. No request starts meanwhile.
    verifying: Option<LocalFuture<'static, Verified>>,
    _member: Option<GroupsHandle>,
    handle: ConnectionHandle,
    inbound: Inbound,
    /// Empty while there is a request in `serving`.
    producing: VecDeque<PendingProduce>,
    serving: Option<Serving>,
    outbound: Outbound,
    socket_memory: SocketMemory,
    /// Ends when a quota's throttle does.
    throttle: Option<Sleep>,
}

impl ClientConnection {
    pub fn new(
        shard: Rc<Shard>,
        listener: Rc<str>,
        accepted: Accepted,
        admitted: Authenticated,
        handle: ConnectionHandle,
    ) -> Self {
        let Authenticated { socket, principal, session, member } = admitted;
        let (inbound, outbound) = (shard.receive_pool.inbound(), Outbound::new(&shard.api.replies));
        let caller =
            Rc::new(Caller::new(&shard.api, listener, accepted.peer.ip().to_canonical(), principal, accepted.at));
        let socket_memory = SocketMemory {
            _state: shard.api.fixed_state.charge(Limits::CONNECTION_BYTES + size_of_val(&*socket)),
            receiving: shard.receive_pool.budget().charge(0),
            sending: shard.api.replies.charge(0),
            transferred_bytes: 0,
        };
        Self {
            shard,
            socket,
            accepted,
            caller,
            session,
            verifying: None,
            _member: member,
            handle,
            inbound,
            producing: VecDeque::new(),
            serving: None,
            outbound,
            socket_memory,
            throttle: None,
        }
    }

    pub async fn run(mut self) {
        let end = poll_fn(|cx| self.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending)).await;
        match end {
            ConnectionEnd::Closed => {}
            // The shard logs evictions.
            ConnectionEnd::Evicted => self.socket.abort(),
            ConnectionEnd::Peer(service, handshake) => {
                let Self { shard, socket, caller, .. } = self;
                let (listener, principal) = (caller.listener.clone(), caller.principal().clone());
                let origin = PeerOrigin { listener, principal, address: caller.address };
                shard.serve_peer(service, Incoming { socket, origin, handshake });
            }
            _ => {
                self.shard.warn(format_args!("the connection from {} is closed: {end}", self.accepted.peer));
                if let ConnectionEnd::Rejected(rejection) = end {
                    self.shard.api.broker.security.audit.on_failed_login(
                        &self.caller.listener,
                        self.caller.address,
                        &rejection.cause,
                    );
                    Box::pin(self.reject(rejection.response)).await;
                }
            }
        }
    }

    /// Sends the error of a failed re-authentication, with the same delay as for a first authentication.
    async fn reject(&mut self, response: Writer) {
        let (broker, unsent) = (&self.shard.api.broker, self.outbound.unsent_bytes());
        self.outbound.push_frames(response);
        if self.outbound.unsent_bytes() > unsent {
            let sending = async {
                broker.host.sleep(broker.config.sasl.failure_delay).await;
                let flush = poll_fn(|cx| self.outbound.poll_flush(cx, &mut *self.socket));
                broker.host.timeout_at(broker.host.now() + HANDSHAKE_TIMEOUT, flush).await;
            };
            self.handle.unless_closed(sending).await;
        }
    }

    /// Does what can be done now, and arranges to be woken for more.
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), ConnectionEnd> {
        match self.handle.directive(cx) {
            Directive::Serve => self.work(cx)?,
            Directive::Drain => {
                self.serving = None;
                self.poll_responses(cx)?;
                if self.producing.is_empty() && self.outbound.unsent_bytes() == 0 {
                    return Err(ConnectionEnd::Closed);
                }
            }
            Directive::Close => return Err(ConnectionEnd::Closed),
            Directive::Evict => return Err(ConnectionEnd::Evicted),
        }
        if self.handle.take_release_request() {
            self.outbound.release_records(self.socket.buffers().pending_write_bytes);
        }
        self.report_usage();
        self.shard.api.count_busy_time(&self.caller);
        Ok(())
    }

    /// Tells the connection table what this connection holds, and whose turn it is.
    fn report_usage(&mut self) {
        let (usage, memory, buffers) = (&self.handle, &mut self.socket_memory, self.socket.buffers());
        memory.receiving.set(buffers.receive_bytes);
        memory.sending.set(buffers.send_bytes);
        if std::mem::replace(&mut memory.transferred_bytes, buffers.transferred_bytes) != buffers.transferred_bytes {
            usage.mark_active();
        }
        let unsent = self.outbound.unsent_bytes();
        if (self.serving.is_some() || unsent > UNSENT_BYTES_MAX) && !self.inbound.awaits_peer() {
            self.inbound.shrink();
        }
        let serving = self.serving.as_ref().map_or(0, |serving| serving.memory.amount());
        usage.request_bytes.set(self.inbound.held_bytes() + buffers.receive_bytes);
        usage.response_bytes.set(serving + self.outbound.held_bytes() + buffers.send_bytes);
        usage.awaits_client.set(match unsent {
            // How long a fetch or a join waits is the client's choice.
            0 if self.serving.is_some() => true,
            0 => self.producing.is_empty() && self.throttle.is_none() && self.inbound.awaits_peer(),
            _ => !self.outbound.needs_records(),
        });
        let since = || usage.holds_records_since.get().unwrap_or_else(|| self.shard.host().poll_started_at());
        usage.holds_records_since.set(self.outbound.holds_records().then(since));
    }

    fn work(&mut self, cx: &mut Context<'_>) -> Result<(), ConnectionEnd> {
        for _ in 0..READS_PER_YIELD {
            self.poll_responses(cx)?;
            if self.caller.is_superseded.get() && self.serving.is_none() {
                return if self.outbound.unsent_bytes() == 0 { Err(ConnectionEnd::Superseded) } else { Ok(()) };
            }
            if self.caller.quota.is_muted() && self.poll_throttle(cx)? {
                return Ok(());
            }
            if self.begin_requests(cx)? {
                continue;
            }
            // Keep reading behind a waiting request, which is how we notice that its client has left.
            if self.inbound.peek()?.is_some() || !self.is_appended() {
                return Ok(());
            }
            match self.inbound.poll_fill(cx, &mut *self.socket)? {
                Poll::Ready(0) => return Err(ConnectionEnd::Closed),
                Poll::Ready(_) => self.handle.mark_active(),
                Poll::Pending => return Ok(()),
            }
            self.begin_requests(cx)?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    /// Waits for a throttle to end, and returns whether it still applies.
    fn poll_throttle(&mut self, cx: &mut Context<'_>) -> Result<bool, ConnectionEnd> {
        let host = self.shard.host();
        let end = self.caller.quota.muted_until(&self.shard.api.quota_usage, self.caller.principal(), host.now());
        self.handle.is_muted.set(end.is_some());
        let Some(end) = end else {
            self.throttle = None;
            self.handle.mark_active();
            return Ok(false);
        };
        let throttle = self.throttle.get_or_insert_with(|| {
            self.inbound.shrink();
            host.sleep_until(end)
        });
        if throttle.poll_unpin(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        if self.is_appended() && self.inbound.has_ended(cx, &mut *self.socket)? {
            Err(ConnectionEnd::Closed)
        } else {
            Ok(true)
        }
    }

    fn is_appended(&self) -> bool {
        self.producing.back().is_none_or(PendingProduce::is_appended)
    }

    /// Starts the received requests that may run now, and returns whether there were any.
    fn begin_requests(&mut self, cx: &mut Context<'_>) -> Result<bool, ConnectionEnd> {
        // They have all arrived by now, so one clock reading serves for all.
        let (mut began, mut now) = (false, None);
        while let Some(frame) = self.inbound.peek()? {
            let (len, is_produce) = (frame.len(), Api::is_produce(frame));
            if !self.may_begin(cx, is_produce) {
                break;
            }
            let peer_service = if is_produce { None } else { PeerService::requested_by(frame) };
            if self.handle.permit.is_provisional && peer_service.is_none() {
                return Err(ConnectionEnd::TooManyConnections);
            }
            let (frame, footprint) = self.inbound.take(len);
            began = true;
            let api = &self.shard.api;
            if let Some(session) = &mut self.session {
                match session.on_frame(api.broker.host.now(), &frame)? {
                    SaslAction::Serve => {}
                    SaslAction::Reply(reply) => {
                        self.outbound.push_frames(reply);
                        continue;
                    }
                    SaslAction::Verify(verification) => {
                        self.verifying =
                            Some(Box::pin(verification.run(api.broker.host.clone(), self.shard.scram_users())));
                        continue;
                    }
                }
            }
            if is_produce {
                let mut producing = PendingProduce::new(api, &self.caller, frame, footprint)?;
                let now = *now.get_or_insert_with(|| api.broker.host.wall_time());
                producing.append_some(cx, &api.broker, &self.caller, now);
                self.producing.push_back(producing);
            } else if let Some(service) = peer_service {
                // The task that takes over the socket could not finish a half-sent response.
                let is_first = self.outbound.unsent_bytes() == 0;
                return Err(if is_first {
                    ConnectionEnd::Peer(service, Bytes::copy_from_slice(&frame))
                } else {
                    ConnectionEnd::LateHandshake
                });
            } else {
                // Copy the frame, so that what the request keeps of it does not keep the whole buffer alive.
                let reply = api.serve(&self.caller, &Bytes::copy_from_slice(&frame))?;
                self.serving = Some(Serving { reply, memory: api.replies.charge(DECODED_FACTOR * len) });
            }
        }
        Ok(began)
    }

    fn may_begin(&self, cx: &Context<'_>, is_produce: bool) -> bool {
        let (replies, unsent) = (&self.shard.api.replies, self.outbound.unsent_bytes());
        // Clients that are behind on reading responses leave half of the budget to those that are not.
        if self.serving.is_some() || unsent > UNSENT_BYTES_MAX || (unsent > 0 && replies.room() < replies.used()) {
            return false;
        }
        if self.caller.quota.is_muted() || self.verifying.is_some() {
            return false;
        }
        if is_produce {
            self.producing.len() < PRODUCING_MAX
                && self.is_appended()
                && PendingProduce::may_begin(cx, &self.shard.api, &self.caller, !self.producing.is_empty())
        } else {
            self.producing.is_empty() && replies.poll_room(cx).is_ready()
        }
    }

    /// Advances the requests, and sends the responses that are ready.
    fn poll_responses(&mut self, cx: &mut Context<'_>) -> Result<(), ConnectionEnd> {
        let broker = &self.shard.api.broker;
        if let Some(last) = self.producing.back_mut().filter(|last| !last.is_appended()) {
            last.append_some(cx, broker, &self.caller, broker.host.wall_time());
        }
        let mut frames = Writer::default();
        while let Some(first) = self.producing.front_mut().filter(|first| first.is_appended())
            && first.poll_reply(cx, broker, &self.caller, &mut frames)?.is_ready()
        {
            self.producing.pop_front();
        }
        self.outbound.push_frames(frames);
        if self.producing.is_empty() {
            self.producing.shrink_to(8);
        }
        if let Some(Poll::Ready(reply)) = self.serving.as_mut().map(|serving| serving.reply.as_mut().poll(cx)) {
            self.serving = None;
            self.outbound.push(reply.frame, reply.records);
        }
        if let Some(Poll::Ready(verified)) = self.verifying.as_mut().map(|verifying| verifying.as_mut().poll(cx)) {
            self.on_verified(verified)?;
        }
        if self.outbound.unsent_bytes() > 0 { self.send(cx) } else { Ok(()) }
    }

    fn on_verified(&mut self, verified: Verified) -> Result<(), ConnectionEnd> {
        let (broker, session) = (&self.shard.api.broker, self.session.as_mut().expect("only a session has tokens"));
        self.verifying = None;
        self.outbound.push_frames(session.on_verified(broker.host.now(), broker.host.wall_time(), verified)?);
        if let Some((principal, mechanism)) = session.identity() {
            broker.security.audit.on_login(&self.caller.listener, self.caller.address, principal, mechanism.name());
        }
        Ok(())
    }

    /// Sends until the socket is full or it is time to yield, and reads released records again as it reaches them.
    fn send(&mut self, cx: &mut Context<'_>) -> Result<(), ConnectionEnd> {
        let (records, unsent) = (&self.shard.api.records, self.outbound.unsent_bytes());
        if self.outbound.needs_records() {
            let Poll::Ready(read) = self.outbound.poll_read_again(cx, records) else { return Ok(()) };
            let bytes = read.ok_or(ConnectionEnd::RecordsGone)?;
            metrics::with(|meters| meters.reread_bytes.add(bytes as u64));
            self.handle.holds_records_since.set(None);
        }
        // Zero-copy buffers in flight cannot be released, so they may use only half of the guaranteed memory.
        let allow_zerocopy = records.used() < records.guaranteed() / 2;
        _ = self.outbound.poll_send_bounded(cx, &mut *self.socket, allow_zerocopy)?;
        if self.outbound.needs_records() {
            cx.waker().wake_by_ref();
        }
        if self.outbound.unsent_bytes() < unsent {
            self.handle.mark_active();
        }
        Ok(())
    }
}
