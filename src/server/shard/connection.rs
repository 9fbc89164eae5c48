//! One client's connection. Its requests take effect, and are answered, in the order in which they came.
//!
//! Produce requests overlap, because the order of their batches is settled when they begin. Any other request runs
//! alone, as every request does in Kafka.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;

use super::Shard;
use super::roster::{Order, Seat};
use crate::coordinator::rpc::Relay;
use crate::host::{Charge, LocalFuture, Sleep, Socket};
use crate::protocol::framing::{BadSize, Inbound, Outbound};
use crate::protocol::wire::Writer;
use crate::replica::replication::Peers;
use crate::replica::replication::greeting::Origin;
use crate::security::ranger::Member;
use crate::security::sasl::{Rejection, Session, Step};
use crate::security::{Admitted, HANDSHAKE_PATIENCE};
use crate::server::api::{Api, Caller, Hangup, Producing, Reply};

const PRODUCING_MAX: usize = 1024;
/// With more than this unsent we begin no request, and TCP slows a client that does not read.
const UNSENT_BYTES_MAX: usize = 64 << 10;
/// How often a connection reads before the shard's other tasks have a turn.
const READS_PER_TURN: usize = 8;
/// How many times its size a request is reckoned to take once it is decoded.
const DECODED_FACTOR: usize = 4;

#[derive(Debug, thiserror::Error)]
enum End {
    /// Nobody is at fault, or nobody that we can tell.
    #[error("it is over")]
    Quiet,
    #[error("it has held memory that other clients need for too long")]
    Evicted,
    #[error("the node has all the connections that max.connections allows")]
    Crowded,
    #[error("its transactional producer has gone on through another connection, so its requests may be outdated")]
    Superseded,
    /// It is no client's, and has sent this greeting.
    #[error("it is a broker's")]
    Peer(Bytes),
    #[error("it greets as a broker, and has not read its replies")]
    LateGreeting,
    #[error("{}", .0.cause)]
    Rejected(Box<Rejection>),
    #[error(transparent)]
    Size(#[from] BadSize),
    #[error(transparent)]
    Request(#[from] Hangup),
}

impl From<io::Error> for End {
    fn from(_: io::Error) -> Self {
        Self::Quiet
    }
}

struct Serving {
    reply: LocalFuture<'static, Reply>,
    memory: Charge,
}

pub struct Connection {
    shard: Rc<Shard>,
    socket: Box<dyn Socket>,
    caller: Rc<Caller>,
    /// A SASL session that expires.
    session: Option<Box<Session>>,
    _member: Option<Member>,
    seat: Seat,
    inbound: Inbound,
    /// Empty while there is a request in `serving`.
    producing: VecDeque<Producing>,
    serving: Option<Serving>,
    outbound: Outbound,
    /// Whether `outbound` has had records since it was last empty.
    sends_records: bool,
    /// Ends with the throttle of a quota.
    mute: Option<Sleep>,
}

impl Connection {
    pub fn new(shard: Rc<Shard>, listener: Rc<str>, peer: SocketAddr, admitted: Admitted, seat: Seat) -> Self {
        let Admitted { socket, principal, session, member } = admitted;
        let (inbound, outbound) = (shard.intake.inbound(), Outbound::new(&shard.api.replies));
        let caller = Rc::new(Caller::new(listener, peer.ip().to_canonical(), principal, shard.host().now()));
        Self {
            shard,
            socket,
            caller,
            session,
            _member: member,
            seat,
            inbound,
            producing: VecDeque::new(),
            serving: None,
            outbound,
            sends_records: false,
            mute: None,
        }
    }

    pub async fn run(mut self, peer: SocketAddr) {
        let end = poll_fn(|cx| self.advance(cx).map_or_else(Poll::Ready, |()| Poll::Pending)).await;
        match end {
            End::Quiet => {}
            End::Peer(greeting) => {
                let Self { shard, socket, caller, .. } = self;
                let (listener, principal) = (caller.listener.clone(), caller.principal().clone());
                let origin = Origin { listener, principal, address: caller.address };
                if Relay::is_greeting(&greeting) {
                    shard.host().spawn(shard.api.relay.clone().attend(socket, origin, greeting));
                } else {
                    shard.host().spawn(shard.peers.clone().follow(socket, origin, greeting));
                }
            }
            _ => {
                self.shard.complain(format_args!("the connection from {peer} is closed: {end}"));
                match end {
                    End::Rejected(rejection) => Box::pin(self.turn_out(rejection.farewell)).await,
                    End::Evicted => self.socket.forsake(),
                    _ => {}
                }
            }
        }
    }

    /// Sends why a re-authentication has failed, as late as for a first one.
    async fn turn_out(&mut self, farewell: Writer) {
        let (broker, unsent) = (&self.shard.api.broker, self.outbound.unsent_bytes());
        self.outbound.push_frames(farewell);
        if self.outbound.unsent_bytes() > unsent {
            let sending = async {
                broker.host.sleep(broker.config.sasl.failure_delay).await;
                let flush = poll_fn(|cx| self.outbound.poll_flush(cx, &mut *self.socket));
                broker.host.until(broker.host.now() + HANDSHAKE_PATIENCE, flush).await;
            };
            self.seat.unless_dismissed(sending).await;
        }
    }

    /// Does what can be done now, and arranges to be woken for more.
    fn advance(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        match self.seat.order(cx) {
            Order::Serve => self.work(cx)?,
            Order::Drain => {
                self.serving = None;
                self.answer(cx)?;
                if self.producing.is_empty() && self.outbound.unsent_bytes() == 0 {
                    return Err(End::Quiet);
                }
            }
            Order::Close => return Err(End::Quiet),
            Order::Evict => return Err(End::Evicted),
        }
        let serving = self.serving.as_ref().map_or(0, |serving| serving.memory.amount());
        self.seat.hold(&self.seat.replying, serving + self.outbound.unsent_bytes());
        self.seat.hold(&self.seat.arriving, self.inbound.held_bytes());
        Ok(())
    }

    fn work(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
        for _ in 0..READS_PER_TURN {
            self.answer(cx)?;
            if self.caller.is_superseded.get() && self.serving.is_none() {
                return if self.outbound.unsent_bytes() == 0 { Err(End::Superseded) } else { Ok(()) };
            }
            if self.caller.tally.is_muted() && self.sit_out(cx)? {
                return Ok(());
            }
            if self.begin_requests(cx)? {
                continue;
            }
            // Reading goes on behind a request that waits, which is how we learn that its client has left.
            if self.inbound.peek()?.is_some() || !self.is_appended() {
                return Ok(());
            }
            match self.inbound.poll_fill(cx, &mut *self.socket)? {
                Poll::Ready(0) => return Err(End::Quiet),
                Poll::Ready(_) => self.seat.mark_active(),
                Poll::Pending => return Ok(()),
            }
            self.begin_requests(cx)?;
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    /// Waits for a throttle to end, and says whether it still holds.
    fn sit_out(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        let host = self.shard.host();
        let end = self.caller.tally.review_mute(&self.shard.api.meter, self.caller.principal(), host.now());
        self.seat.is_muted.set(end.is_some());
        let Some(end) = end else {
            self.mute = None;
            self.seat.mark_active();
            return Ok(false);
        };
        let mute = self.mute.get_or_insert_with(|| {
            self.inbound.park(&self.shard.parked);
            host.sleep_until(end)
        });
        if mute.poll_unpin(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        if self.is_appended() && self.inbound.has_ended(cx, &mut *self.socket)? { Err(End::Quiet) } else { Ok(true) }
    }

    fn is_appended(&self) -> bool {
        self.producing.back().is_none_or(Producing::is_appended)
    }

    /// Begins the received requests whose turn has come, and says whether there were any.
    fn begin_requests(&mut self, cx: &mut Context<'_>) -> Result<bool, End> {
        // They have all arrived by now, so one look at the clock does for all.
        let (mut began, mut now) = (false, None);
        while let Some(frame) = self.inbound.peek()? {
            let (len, is_produce) = (frame.len(), Api::is_produce(frame));
            if !self.may_begin(cx, is_produce) {
                break;
            }
            let is_greeting = !is_produce && (Peers::is_greeting(frame) || Relay::is_greeting(frame));
            if self.seat.pass.is_on_trial && !is_greeting {
                return Err(End::Crowded);
            }
            let (frame, footprint) = self.inbound.take(len);
            self.seat.hold(&self.seat.arriving, 0);
            began = true;
            let api = &self.shard.api;
            if let Some(session) = &mut self.session {
                let step = session.on_frame(api.broker.host.now(), &frame, || self.shard.scram_users());
                if let Step::Reply(reply) = step.map_err(|rejection| End::Rejected(Box::new(rejection)))? {
                    self.outbound.push_frames(reply);
                    continue;
                }
            }
            if is_produce {
                let mut producing = Producing::new(api, &self.caller, frame, self.shard.accepted.charge(footprint))?;
                let now = *now.get_or_insert_with(|| api.broker.host.wall_time());
                producing.append_some(cx, &api.broker, &self.caller, now);
                self.producing.push_back(producing);
            } else if is_greeting {
                // Whoever takes the socket over could not finish a reply that is half sent.
                let is_first = self.outbound.unsent_bytes() == 0;
                return Err(if is_first { End::Peer(Bytes::copy_from_slice(&frame)) } else { End::LateGreeting });
            } else {
                // What the request keeps of its frame must not keep the whole buffer.
                let reply = api.serve(&self.caller, &Bytes::copy_from_slice(&frame))?;
                self.serving = Some(Serving { reply, memory: api.replies.charge(DECODED_FACTOR * len) });
            }
        }
        Ok(began)
    }

    fn may_begin(&self, cx: &Context<'_>, is_produce: bool) -> bool {
        let (replies, unsent) = (&self.shard.api.replies, self.outbound.unsent_bytes());
        // Clients that are behind with their replies leave half of the budget to those that are not.
        if self.serving.is_some() || unsent > UNSENT_BYTES_MAX || (unsent > 0 && replies.room() < replies.used()) {
            return false;
        }
        if self.caller.tally.is_muted() {
            return false;
        }
        if is_produce {
            self.producing.len() < PRODUCING_MAX && self.is_appended() && self.shard.accepted.poll_room(cx).is_ready()
        } else {
            self.producing.is_empty() && replies.poll_room(cx).is_ready()
        }
    }

    /// Moves the requests on, and sends the replies that are ready.
    fn answer(&mut self, cx: &mut Context<'_>) -> Result<(), End> {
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
        self.caller.asks_ahead.set(!self.inbound.is_empty());
        if let Some(Poll::Ready(reply)) = self.serving.as_mut().map(|serving| serving.reply.as_mut().poll(cx)) {
            self.serving = None;
            self.sends_records |= !reply.records.is_empty();
            self.outbound.push(reply.frame, reply.records);
        }
        let unsent = self.outbound.unsent_bytes();
        // No patrol sees what the kernel has borrowed, so readers who stall on a loan get half of the budget at most.
        let records = &self.shard.api.records;
        let may_lend = self.caller.is_reader.get() && records.room() > records.used();
        if unsent > 0 && self.outbound.poll_send_turn(cx, &mut *self.socket, may_lend)?.is_ready() {
            self.seat.hold(&self.seat.replying, 0);
        }
        let has_sent = self.outbound.unsent_bytes() < unsent;
        if has_sent {
            self.seat.mark_active();
        }
        if self.sends_records {
            self.note_stall(has_sent);
        }
        Ok(())
    }

    fn note_stall(&mut self, has_sent: bool) {
        let stalled = if self.caller.is_reader.get() { &self.seat.stalled } else { &self.seat.stalled_first };
        self.seat.hold(&self.seat.sending_records, self.outbound.unsent_bytes());
        match self.outbound.unsent_bytes() {
            0 => {
                self.seat.hold(stalled, 0);
                // The kernel takes a small reply whether or not the client reads. One that does asks again only then.
                self.caller.is_reader.update(|was| was || self.inbound.is_empty());
                self.sends_records = false;
            }
            unsent if has_sent || stalled.is_empty() => stalled.set(unsent, self.shard.host().now()),
            _ => {}
        }
    }
}
