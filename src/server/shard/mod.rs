//! One core's service: it accepts connections, and serves their requests until it is told to stop.

mod admission;
mod census;
mod connection;
mod lobby;
mod quotas;
mod roster;

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::connection::Connection;
use self::lobby::Lobby;
use self::roster::Roster;
use crate::config::{AuthorizerClass, Config, SecurityProtocol};
use crate::coordinator::rpc::{Post, Relay};
use crate::host::{Budget, Complaints, Host, Listener, LocalFuture, SocketOptions, yield_now};
use crate::metrics::{self, Question};
use crate::model::ShardId;
use crate::protocol::framing::Intake;
use crate::replica::manager::{Broker, Limits};
use crate::replica::replication::Peers;
use crate::security::quota::Admissions;
use crate::security::{Admitted, Principal};
use crate::server::api::Api;

const TICK: Duration = Duration::from_secs(1);
/// While fetches wait for memory.
const HURRIED_TICK: Duration = Duration::from_millis(100);
/// How long a connection may take over one frame while the budget for that is spent.
const HOARDING_MAX: Duration = Duration::from_secs(5);
/// How long a connection may take none of its records while fetches wait for their memory.
const STALL_MAX: Duration = Duration::from_millis(500);
/// How long a stop waits for clients to take the replies that they are owed.
const FAREWELL: Duration = Duration::from_secs(2);
/// The rest after a failed accept, which most likely lacked a file descriptor.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {host}:{port} for core {shard}: {cause}; {}", remedy(.cause))]
pub struct BindError {
    host: String,
    port: u16,
    shard: ShardId,
    cause: io::Error,
}

fn remedy(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => {
            "stop the process that has the port, or change listeners or core.port.step, or set cores=1"
        }
        io::ErrorKind::PermissionDenied => "choose a port from 1024 on in listeners",
        _ => "name an address of this machine in listeners",
    }
}

/// A shard's bound ports, each with the name of its listener.
pub struct Ports(Vec<(Rc<str>, Box<dyn Listener>)>);

impl Ports {
    pub async fn bind(host: &Host, config: &Config, shard: ShardId, patience: Duration) -> Result<Self, BindError> {
        let options = SocketOptions {
            send_buffer: config.socket_send_buffer_bytes,
            receive_buffer: config.socket_receive_buffer_bytes,
            backlog: config.socket_listen_backlog,
        };
        let mut ports = Vec::new();
        for listener in &config.listeners {
            let port = listener.port_of(shard, config.port_step);
            let bound =
                host.retry_while(io::ErrorKind::AddrInUse, patience, || host.listen(&listener.host, port, options));
            let bound = bound.await.map_err(|cause| BindError { host: listener.host.clone(), port, shard, cause })?;
            ports.push((listener.name.as_str().into(), bound));
        }
        Ok(Self(ports))
    }
}

/// What the connections of one shard share.
struct Shard {
    api: Rc<Api>,
    peers: Rc<Peers>,
    intake: Intake,
    accepted: Budget,
    parked: Budget,
    admissions: Arc<Admissions>,
    roster: Rc<Roster>,
    lobby: Rc<Lobby>,
    complaints: Complaints,
}

/// Serves until `stop` completes. After that nothing is appended to the broker's partitions.
pub async fn serve(
    broker: &Rc<Broker>,
    ports: Ports,
    post: Post,
    questions: flume::Receiver<Question>,
    limits: &Limits,
    stop: impl Future<Output = ()>,
) {
    let shard = Rc::new(Shard {
        api: Api::new(broker.clone(), Relay::new(broker, post, limits), limits),
        peers: Peers::new(broker, limits),
        intake: Intake::new(limits.arriving_bytes, broker.config.socket_request_max_bytes),
        accepted: Budget::new(limits.accepted_bytes),
        parked: Budget::new(limits.parked_bytes),
        admissions: limits.admissions.clone(),
        roster: Roster::new(broker.host.now(), limits.connections),
        lobby: Lobby::new(&broker.host, limits.handshakes),
        complaints: Complaints::every(TICK),
    });
    let duties: [LocalFuture<'_, ()>; _] = [
        Box::pin(broker.run()),
        Box::pin(shard.peers.run()),
        Box::pin(shard.api.groups.run()),
        Box::pin(shard.api.relay.run(shard.api.clone())),
        Box::pin(shard.api.transactions.run()),
        Box::pin(shard.keep_house()),
        Box::pin(shard.patrol()),
        Box::pin(shard.answer(questions)),
        Box::pin(shard.keep_accounts()),
    ];
    // Only what is woken is polled, or every errand would cost a system call for each listener.
    let work = FuturesUnordered::from_iter(duties);
    ports.0.into_iter().for_each(|(name, port)| work.push(Box::pin(shard.accept(name, port))));
    future::or(stop, work.collect::<()>()).await;
    broker.withdraw();
    shard.roster.drain();
    if broker.host.until(broker.host.now() + FAREWELL, shard.roster.emptied()).await.is_none() {
        shard.roster.evict_all();
        shard.roster.emptied().await;
    }
}

impl Shard {
    fn host(&self) -> &Host {
        &self.api.broker.host
    }

    async fn accept(self: &Rc<Self>, listener: Rc<str>, mut port: Box<dyn Listener>) {
        let config = &self.api.broker.config;
        // Ranger looks up the groups of anonymous clients too.
        let has_handshake = config.protocols[&*listener] != SecurityProtocol::Plaintext
            || config.authorizer.class == Some(AuthorizerClass::Ranger);
        loop {
            match poll_fn(|cx| port.poll_accept(cx)).await {
                Ok((socket, peer)) => match self.admit(&listener, peer) {
                    Ok(seat) if has_handshake => {
                        let place = self.enter_lobby(&seat).await;
                        self.host().spawn(self.clone().shake_hands(listener.clone(), socket, peer, seat, place));
                    }
                    Ok(seat) => {
                        let admitted =
                            Admitted { socket, principal: Principal::anonymous(), session: None, member: None };
                        self.host()
                            .spawn(Connection::new(self.clone(), listener.clone(), peer, admitted, seat).run(peer));
                    }
                    Err(reason) => {
                        metrics::with(|meters| meters.refused_connections.add(1));
                        self.complain(format_args!("{peer} is turned away: {reason}"));
                    }
                },
                Err(error) => {
                    self.complain(format_args!("cannot accept a connection: {error}"));
                    self.host().sleep(ACCEPT_PAUSE).await;
                }
            }
            yield_now().await;
        }
    }

    async fn keep_house(&self) {
        loop {
            self.host().sleep(TICK).await;
            self.api.tidy();
        }
    }

    /// Closes the connections that are idle, or that hold memory which others are waiting for.
    async fn patrol(&self) {
        let (api, roster, idle_max) = (&self.api, &self.roster, self.api.broker.config.connections_max_idle);
        let tick = TICK.min(idle_max / 4).max(TICK / 100);
        loop {
            self.host().sleep(if api.are_records_short() { tick.min(HURRIED_TICK) } else { tick }).await;
            roster.advance(self.host().now(), idle_max);
            if self.intake.is_overdrawn() {
                roster.evict_hoarders(HOARDING_MAX, |seat| &seat.arriving);
            }
            if api.replies.is_spent() {
                roster.evict_hoarders(HOARDING_MAX, |seat| &seat.replying);
            }
            if api.records.is_spent() {
                roster.evict_hoarders(STALL_MAX, |seat| &seat.stalled);
            }
            // A buffer is charged to the budget of whoever held it first, so these may hold some of each.
            if api.are_records_short() {
                roster.evict_all_hoarders(STALL_MAX, |seat| &seat.stalled_first);
                roster.evict_hoarders(HOARDING_MAX, |seat| &seat.sending_records);
            }
        }
    }

    /// Logs what a client has caused, at most once a second.
    fn complain(&self, complaint: std::fmt::Arguments<'_>) {
        self.complaints.log(self.host(), complaint);
    }
}
