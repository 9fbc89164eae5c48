//! One core's server: it accepts connections, and serves their requests until it is told to stop.

mod acceptor;
mod admission;
mod connection;
mod connection_table;
mod handshake_limiter;
mod memory_pressure;
mod metrics_snapshot;
mod peers;
mod quotas;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use self::acceptor::AcceptQueues;
pub use self::acceptor::{BindError, Ports};
use self::connection_table::ConnectionTable;
use self::handshake_limiter::HandshakeLimiter;
use self::peers::PeerQueues;
use crate::config::Config;
use crate::coordinator::rpc::{CoordinatorRpc, CrossCoreQueues};
use crate::host::{Budget, Host, LocalFuture, Pool, RateLimitedLog};
use crate::metrics::Query;
use crate::protocol::framing::ReceivePool;
use crate::replica::manager::{Limits, ReplicaManager};
use crate::replica::replication::Replication;
use crate::security::quota::ConnectionLimiter;
use crate::server::api::{Api, Forwarder, ForwardingChannel};

const TICK: Duration = Duration::from_secs(1);
/// How long a shutdown waits for clients to read their outstanding responses.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

/// The channels between the shards of one node.
#[derive(Clone)]
pub struct ShardLinks {
    rpc: CrossCoreQueues,
    forwarding: ForwardingChannel,
    accepted: AcceptQueues,
    peers: PeerQueues,
}

impl ShardLinks {
    pub fn new(config: &Config, cores: usize) -> Self {
        Self {
            rpc: CrossCoreQueues::new(cores),
            forwarding: ForwardingChannel::new(cores),
            accepted: AcceptQueues::new(config, cores),
            peers: PeerQueues::new(cores),
        }
    }
}

/// What the connections of one shard share.
struct Shard {
    api: Rc<Api>,
    replication: Rc<Replication>,
    receive_pool: ReceivePool,
    peers: PeerQueues,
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
    links: ShardLinks,
    queries: flume::Receiver<Query>,
    limits: &Limits,
    stop: impl Future<Output = ()>,
) {
    let (memory, frame_bytes_max) = (broker.memory(), broker.config.socket_request_max_bytes);
    let (requests, unlimited_requests) =
        (limits.borrowing(&memory, Pool::Requests), Budget::unlimited(&memory, Pool::Requests));
    let forwarder = (!links.accepted.is_empty()).then(|| Forwarder::new(links.forwarding, broker.id.shard));
    let shard = Rc::new(Shard {
        api: Api::new(broker.clone(), CoordinatorRpc::new(broker, links.rpc, limits), forwarder.clone(), limits),
        replication: Replication::new(broker, limits),
        receive_pool: ReceivePool::for_clients(requests, unlimited_requests.clone(), frame_bytes_max),
        peers: links.peers,
        admissions: broker.node_shared.admissions.clone(),
        connections: ConnectionTable::new(broker.host.now(), limits.connections),
        shared_files: limits.shared_files,
        handshakes: HandshakeLimiter::new(&broker.host, limits.handshakes, unlimited_requests),
        warnings: RateLimitedLog::every(TICK),
    });
    forwarder.iter().for_each(|forwarder| forwarder.start(&shard.api));
    let tasks: [LocalFuture<'_, ()>; _] = [
        Box::pin(broker.run()),
        Box::pin(broker.report_load()),
        Box::pin(shard.replication.run()),
        Box::pin(shard.api.groups.run()),
        Box::pin(shard.api.rpc.run(shard.api.clone())),
        Box::pin(shard.api.transactions.run()),
        Box::pin(shard.api.share_partitions.run()),
        Box::pin(shard.run_maintenance()),
        Box::pin(shard.expire_connections()),
        Box::pin(shard.shrink_cache_on_demand()),
        Box::pin(shard.release_records_on_demand()),
        Box::pin(shard.serve_queries(queries)),
        Box::pin(shard.run_quotas()),
        Box::pin(shard.take_over_peers()),
    ];
    // Poll only the tasks that were woken, or every RPC would cost a system call for each listener.
    let work = FuturesUnordered::from_iter(tasks.into_iter().chain(shard.acceptors(ports, &links.accepted)));
    future::or(stop, work.collect::<()>()).await;
    broker.begin_shutdown();
    shard.connections.drain();
    if broker.host.timeout_at(broker.host.now() + SHUTDOWN_GRACE, shard.connections.emptied()).await.is_none() {
        shard.connections.evict_all();
        shard.connections.emptied().await;
    }
    if let Some(forwarder) = forwarder {
        forwarder.stop(&broker.host, 2 * SHUTDOWN_GRACE).await;
    }
}

impl Shard {
    fn host(&self) -> &Host {
        &self.api.broker.host
    }

    /// Leaves to segments the file descriptors that connections do not use.
    fn limit_open_files(&self) {
        self.api.broker.limit_open_files(self.shared_files - self.connections.len());
    }

    async fn run_maintenance(&self) {
        let (broker, mut replicas) = (&self.api.broker, self.api.fixed_state.charge(0));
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
