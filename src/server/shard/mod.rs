//! One core's server: it accepts connections, and serves their requests until it is told to stop.

mod admission;
mod connection;
mod connection_table;
mod handshake_limiter;
mod metrics_snapshot;
mod peers;
mod quotas;

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::connection::ClientConnection;
use self::connection_table::ConnectionTable;
use self::handshake_limiter::HandshakeLimiter;
use crate::config::Config;
use crate::coordinator::rpc::{CrossCoreQueues, TxnRpc};
use crate::host::{Budget, Host, Listener, LocalFuture, RateLimitedLog, SocketOptions, yield_now};
use crate::metrics::{self, Query};
use crate::model::ShardId;
use crate::protocol::framing::ReceivePool;
use crate::replica::manager::{Limits, ReplicaManager};
use crate::replica::replication::Replication;
use crate::security::Authenticated;
use crate::security::quota::ConnectionLimiter;
use crate::server::api::Api;

const TICK: Duration = Duration::from_secs(1);
/// The tick interval while fetches wait for memory.
const FAST_TICK: Duration = Duration::from_millis(100);
/// How long a connection may hold one frame while the budget for frames is exhausted.
const FRAME_HOLD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a connection may read none of its records while other fetches wait for memory.
const STALL_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a shutdown waits for clients to read their outstanding responses.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// The backoff after a failed accept, which most likely ran out of file descriptors.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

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
    pub async fn bind(host: &Host, config: &Config, shard: ShardId, timeout: Duration) -> Result<Self, BindError> {
        let options = SocketOptions {
            send_buffer: config.socket_send_buffer_bytes,
            receive_buffer: config.socket_receive_buffer_bytes,
            backlog: config.socket_listen_backlog,
        };
        let mut ports = Vec::new();
        for listener in &config.listeners {
            let port = listener.port_of(shard, config.port_step);
            let bound =
                host.retry_while(io::ErrorKind::AddrInUse, timeout, || host.listen(&listener.host, port, options));
            let bound = bound.await.map_err(|cause| BindError { host: listener.host.clone(), port, shard, cause })?;
            ports.push((listener.name.as_str().into(), bound));
        }
        Ok(Self(ports))
    }
}

/// What the connections of one shard share.
struct Shard {
    api: Rc<Api>,
    replication: Rc<Replication>,
    receive_pool: ReceivePool,
    accepted: Budget,
    parked: Budget,
    admissions: Arc<ConnectionLimiter>,
    connections: Rc<ConnectionTable>,
    handshakes: Rc<HandshakeLimiter>,
    warnings: RateLimitedLog,
}

/// Serves until `stop` completes. After that nothing is appended to the broker's partitions.
pub async fn serve(
    broker: &Rc<ReplicaManager>,
    ports: Ports,
    cross_core: CrossCoreQueues,
    queries: flume::Receiver<Query>,
    limits: &Limits,
    stop: impl Future<Output = ()>,
) {
    let shard = Rc::new(Shard {
        api: Api::new(broker.clone(), TxnRpc::new(broker, cross_core, limits), limits),
        replication: Replication::new(broker, limits),
        receive_pool: ReceivePool::new(limits.arriving_bytes, broker.config.socket_request_max_bytes),
        accepted: Budget::new(limits.accepted_bytes),
        parked: Budget::new(limits.parked_bytes),
        admissions: broker.node_shared.admissions.clone(),
        connections: ConnectionTable::new(broker.host.now(), limits.connections),
        handshakes: HandshakeLimiter::new(&broker.host, limits.handshakes),
        warnings: RateLimitedLog::every(TICK),
    });
    let tasks: [LocalFuture<'_, ()>; _] = [
        Box::pin(broker.run()),
        Box::pin(shard.replication.run()),
        Box::pin(shard.api.groups.run()),
        Box::pin(shard.api.rpc.run(shard.api.clone())),
        Box::pin(shard.api.transactions.run()),
        Box::pin(shard.run_maintenance()),
        Box::pin(shard.expire_connections()),
        Box::pin(shard.serve_queries(queries)),
        Box::pin(shard.run_quotas()),
    ];
    // Poll only the tasks that were woken, or every RPC would cost a system call for each listener.
    let work = FuturesUnordered::from_iter(tasks);
    ports.0.into_iter().for_each(|(name, port)| work.push(Box::pin(shard.accept(name, port))));
    future::or(stop, work.collect::<()>()).await;
    broker.begin_shutdown();
    shard.connections.drain();
    if broker.host.timeout_at(broker.host.now() + SHUTDOWN_GRACE, shard.connections.emptied()).await.is_none() {
        shard.connections.evict_all();
        shard.connections.emptied().await;
    }
}

impl Shard {
    fn host(&self) -> &Host {
        &self.api.broker.host
    }

    async fn accept(self: &Rc<Self>, listener: Rc<str>, mut port: Box<dyn Listener>) {
        let has_handshake = self.api.broker.security.has_handshake(&listener);
        loop {
            match poll_fn(|cx| port.poll_accept(cx)).await {
                Ok((socket, peer)) => match self.admit(&listener, peer) {
                    Ok(handle) if has_handshake => {
                        let permit = self.acquire_handshake_permit(&handle).await;
                        self.host().spawn(self.clone().run_handshake(listener.clone(), socket, peer, handle, permit));
                    }
                    Ok(handle) => {
                        let admitted = Authenticated::anonymous(socket);
                        self.host().spawn(
                            ClientConnection::new(self.clone(), listener.clone(), peer, admitted, handle).run(peer),
                        );
                    }
                    Err(reason) => {
                        metrics::with(|meters| meters.refused_connections.add(1));
                        self.warn(format_args!("{peer} is rejected: {reason}"));
                    }
                },
                Err(error) => {
                    self.warn(format_args!("cannot accept a connection: {error}"));
                    self.host().sleep(ACCEPT_BACKOFF).await;
                }
            }
            yield_now().await;
        }
    }

    async fn run_maintenance(&self) {
        loop {
            self.host().sleep(TICK).await;
            self.api.run_maintenance();
        }
    }

    /// Closes the connections that are idle, or that hold memory which others are waiting for.
    async fn expire_connections(&self) {
        let (api, connections, idle_max) = (&self.api, &self.connections, self.api.broker.config.connections_max_idle);
        let tick = TICK.min(idle_max / 4).max(TICK / 100);
        loop {
            self.host().sleep(if api.is_fetch_memory_exhausted() { tick.min(FAST_TICK) } else { tick }).await;
            connections.advance(self.host().now(), idle_max);
            if self.receive_pool.is_over_budget() {
                connections.evict_slow_clients(FRAME_HOLD_TIMEOUT, |handle| &handle.arriving);
            }
            if api.replies.is_exhausted() {
                connections.evict_slow_clients(FRAME_HOLD_TIMEOUT, |handle| &handle.replying);
            }
            if api.records.is_exhausted() {
                connections.evict_slow_clients(STALL_TIMEOUT, |handle| &handle.stalled);
            }
            // A buffer is charged to the budget of its first holder, so these connections may hold some of each budget.
            if api.is_fetch_memory_exhausted() {
                connections.evict_all_slow_clients(STALL_TIMEOUT, |handle| &handle.stalled_first);
                connections.evict_slow_clients(FRAME_HOLD_TIMEOUT, |handle| &handle.sending_records);
            }
        }
    }

    /// Logs a warning that a client caused, at most once a second.
    fn warn(&self, message: std::fmt::Arguments<'_>) {
        self.warnings.warn(self.host(), message);
    }
}
