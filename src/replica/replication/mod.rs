//! Replication connections. A shard connects to each shard that follows it, and one connection carries all their
//! partitions: a [`LeaderConnection`](leader::LeaderConnection) at the leader, and a
//! [`FollowerConnection`](follower::FollowerConnection) at the follower. Repairs use separate connections.

mod backlog;
mod batch_span;
mod follower;
mod leader;
mod local_broker;
mod receiver;
mod repair;
mod sender;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use self::leader::LeaderConnection;
use crate::host::{Budget, BudgetLimit, Event, Pool, RateLimitedLog};
use crate::model::{BrokerId, Map};
use crate::protocol::framing::ReceivePool;
use crate::protocol::transport::handshake::{self, Established, Incoming};
use crate::protocol::transport::{ChannelBuilder, InboundConnections, KEEPALIVE_INTERVAL, KeepaliveConfig};
use crate::protocol::wire::replicate::Push;
use crate::replica::manager::{Limits, ReplicaManager};
use crate::security::Principal;

/// A push has at most this many bytes of records, unless a single batch is larger.
const PUSH_BYTES: usize = 1 << 20;
/// A coordinator's batch may be this large, however small a client's must be.
const BATCH_BYTES_MIN: usize = 64 << 20;

/// Limits the streams per connection. A core has 16 KiB for each partition, so this leaves room for old streams beside
/// new ones.
const STREAM_BYTES: usize = 4 << 10;

/// The state that a shard's replication connections share.
pub struct Replication {
    broker: Rc<ReplicaManager>,
    /// For the channels that receive pushes, and those that receive reports. They have separate memory, so that reports
    /// never wait behind pushes.
    pushes: ChannelBuilder,
    reports: ChannelBuilder,
    /// Charged for pushes until their batches are written. While it is exhausted, followers stop reading and TCP slows
    /// their leaders.
    memory: Budget,
    /// The most streams on one connection.
    streams_max: usize,
    leader_connections: RefCell<Map<BrokerId, Rc<LeaderConnection>>>,
    follower_connections: InboundConnections,
    has_stopped: Cell<bool>,
    stopped: Event,
    warnings: RateLimitedLog,
}

impl Replication {
    pub fn new(broker: &Rc<ReplicaManager>, limits: &Limits) -> Rc<Self> {
        let frame_bytes_max = broker.config.socket_request_max_bytes.max(BATCH_BYTES_MIN) + 4 * PUSH_BYTES;
        let queue = |pool, bytes| Budget::in_pool(&broker.memory(), pool, BudgetLimit::Fixed(bytes));
        let channels = |bytes| {
            let receive_pool = ReceivePool::for_peers(queue(Pool::Requests, bytes), frame_bytes_max);
            ChannelBuilder::new(&broker.host, receive_pool, KeepaliveConfig::BETWEEN_BROKERS)
        };
        Rc::new(Self {
            broker: broker.clone(),
            pushes: channels(limits.replication_bytes / 2),
            reports: channels(limits.replication_bytes / 8),
            memory: queue(Pool::Unwritten, limits.replication_bytes / 2),
            streams_max: broker.config.core_memory_bytes / STREAM_BYTES,
            leader_connections: RefCell::default(),
            follower_connections: InboundConnections::default(),
            has_stopped: Cell::new(false),
            stopped: Event::default(),
            warnings: RateLimitedLog::every(KEEPALIVE_INTERVAL),
        })
    }

    /// Starts a sender for every follower of each partition that this shard leads. Never completes, and nothing is
    /// appended once the future is dropped.
    pub async fn run(self: &Rc<Self>) {
        struct Stop<'a>(&'a Replication);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.has_stopped.set(true);
                self.0.stopped.notify();
                self.0.follower_connections.close();
            }
        }
        let _stop = Stop(self);
        self.broker.host.spawn(self.clone().run_repairs());
        loop {
            for partition in self.broker.next_changed_leaders().await {
                partition.attach_followers(|follower| self.connection_to(follower).add_sender(&partition));
            }
        }
    }

    fn connection_to(self: &Rc<Self>, follower: BrokerId) -> Rc<LeaderConnection> {
        self.leader_connections
            .borrow_mut()
            .entry(follower)
            .or_insert_with(|| LeaderConnection::start(self, follower))
            .clone()
    }

    /// Takes over a connection on which a leader has sent its handshake.
    pub async fn serve_leader(self: Rc<Self>, incoming: Incoming<Principal>) {
        let serve = async |established: Established| {
            self.follower_connections.serve(established.peer, follower::run(&self, established)).await
        };
        let ended = handshake::accept::<Push, _>(&*self.broker, &self.pushes, incoming, serve).await;
        if let Some((leader, cause)) = ended.filter(|(_, cause)| cause.should_log()) {
            self.warn(format_args!("replication from broker {leader} is interrupted: {cause}"));
        }
    }

    async fn until_new_image(&self) {
        let image = self.broker.image();
        self.broker.new_image.until(|| !Arc::ptr_eq(&image, &self.broker.image())).await;
    }

    fn warn(&self, message: std::fmt::Arguments<'_>) {
        self.warnings.warn(&self.broker.host, message);
    }
}
