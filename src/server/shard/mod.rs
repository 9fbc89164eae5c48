//! One core's server: it accepts connections, and serves their requests until it is told to stop.

mod admission;
mod connection;
mod connection_table;
mod handshake_limiter;
mod memory_pressure;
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
use crate::host::{Budget, BudgetLimit, Host, Listener, LocalFuture, Pool, RateLimitedLog, SocketOptions, yield_now};
use crate::metrics::{self, Query};
use crate::model::ShardId;
use crate::protocol::framing::ReceivePool;
use crate::replica::manager::{Limits, ReplicaManager};
use crate::replica::replication::Replication;
use crate::security::Authenticated;
use crate::security::quota::ConnectionLimiter;
use crate::server::api::Api;

const TICK: Duration = Duration::from_secs(1);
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
    /// Charged for the connections themselves, and for the replicas.
    fixed_state: Budget,
    admissions: Arc<ConnectionLimiter>,
    connections: Rc<ConnectionTable>,
    /// See [`Limits::shared_files`].
    shared_files: usize,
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
    let (memory, frame_bytes_max) = (broker.memory(), broker.config.socket_request_max_bytes);
    let (requests, unlimited_requests) =
        (limits.borrowing(&memory, Pool::Requests), Budget::unlimited(&memory, Pool::Requests));
    let shard = Rc::new(Shard {
        api: Api::new(broker.clone(), TxnRpc::new(broker, cross_core, limits), limits),
        replication: Replication::new(broker, limits),
        receive_pool: ReceivePool::for_clients(requests, unlimited_requests.clone(), frame_bytes_max),
        accepted: Budget::in_pool(&memory, Pool::Unwritten, BudgetLimit::Fixed(limits.accepted_bytes)),
        fixed_state: Budget::unlimited(&memory, Pool::State),
        admissions: broker.node_shared.admissions.clone(),
        connections: ConnectionTable::new(broker.host.now(), limits.connections),
        shared_files: limits.shared_files,
        handshakes: HandshakeLimiter::new(&broker.host, limits.handshakes, unlimited_requests),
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
        Box::pin(shard.shrink_cache_on_demand()),
        Box::pin(shard.release_records_on_demand()),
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
            self.limit_open_files();
            self.limit_accept_rate(&listener).await;
            yield_now().await;
        }
    }

    /// Leaves to segments the file descriptors that connections do not use.
    fn limit_open_files(&self) {
        self.api.broker.limit_open_files(self.shared_files - self.connections.len());
    }

    async fn run_maintenance(&self) {
        let (broker, mut replicas) = (&self.api.broker, self.fixed_state.charge(0));
        loop {
            replicas.set(broker.applied_image().replica_count(broker.id) * Limits::REPLICA_BYTES);
            self.host().sleep(TICK).await;
            self.api.run_maintenance();
        }
    }

    /// Closes the connections that are idle, or that hold memory which others are waiting for.
    async fn expire_connections(&self) {
        let idle_max = self.api.broker.config.connections_max_idle;
        let tick = TICK.min(idle_max / 4).max(TICK / 100);
        loop {
            self.host().sleep(tick).await;
            self.connections.advance(self.host().now(), idle_max);
            self.relieve_memory_pressure();
            self.limit_open_files();
        }
    }

    /// Logs a warning that a client caused, at most once a second.
    fn warn(&self, message: std::fmt::Arguments<'_>) {
        self.warnings.warn(self.host(), message);
    }
}
