//! Replication connections. A shard connects to each shard that follows it, and one connection carries all their
//! partitions: a [`LeaderConnection`](leader::LeaderConnection) at the leader, and a
//! [`FollowerConnection`](follower::FollowerConnection) at the follower. Repairs use separate connections.

mod backlog;
mod batch_span;
mod channel;
mod follower;
pub mod handshake;
mod leader;
mod receiver;
mod repair;
mod sender;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

pub use self::channel::{Disconnect, KEEPALIVE_INTERVAL, PeerChannel};
use self::handshake::PeerOrigin;
use self::leader::LeaderConnection;
use crate::host::{Budget, Event, RateLimitedLog, Signal, Socket};
use crate::model::{BrokerId, Map};
use crate::protocol::framing::ReceivePool;
use crate::protocol::wire::repair::RepairRequest;
use crate::protocol::wire::replicate::Push;
use crate::replica::manager::{Limits, ReplicaManager};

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
    /// Pushes and reports have separate pools, so that reports never wait for memory behind pushes.
    pushes: ReceivePool,
    reports: ReceivePool,
    /// Charged for pushes until their batches are written. While it is exhausted, followers stop reading and TCP slows
    /// their leaders.
    memory: Budget,
    /// The most streams on one connection.
    streams_max: usize,
    leader_connections: RefCell<Map<BrokerId, Rc<LeaderConnection>>>,
    /// A signal that closes each leader's connection, which is used when that leader connects again.
    follower_connections: RefCell<Map<BrokerId, Rc<Signal>>>,
    has_stopped: Cell<bool>,
    stopped: Event,
    warnings: RateLimitedLog,
}

impl Replication {
    pub fn new(broker: &Rc<ReplicaManager>, limits: &Limits) -> Rc<Self> {
        let frame_bytes_max = broker.config.socket_request_max_bytes.max(BATCH_BYTES_MIN) + 4 * PUSH_BYTES;
        Rc::new(Self {
            broker: broker.clone(),
            pushes: ReceivePool::for_peers(limits.replication_bytes / 2, frame_bytes_max),
            reports: ReceivePool::for_peers(limits.replication_bytes / 8, frame_bytes_max),
            memory: Budget::new(limits.replication_bytes / 2),
            streams_max: broker.config.core_memory_bytes / STREAM_BYTES,
            leader_connections: RefCell::default(),
            follower_connections: RefCell::default(),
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
                self.0.follower_connections.take().values().for_each(|end| end.notify());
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

    pub fn is_handshake(frame: &[u8]) -> bool {
        handshake::is_handshake::<Push>(frame) || handshake::is_handshake::<RepairRequest>(frame)
    }

    /// Takes over a connection that has sent this handshake.
    pub async fn serve_connection(self: Rc<Self>, socket: Box<dyn Socket>, origin: PeerOrigin, handshake: Bytes) {
        if handshake::is_handshake::<RepairRequest>(&handshake) {
            return self.serve_repair(socket, origin, handshake).await;
        }
        let mut channel = self.channel(&self.pushes, socket);
        let accepted = handshake::accept::<Push>(&self.broker, &mut channel, &origin, &handshake).await;
        let Some((leader, version)) = accepted.filter(|_| !self.has_stopped.get()) else { return };
        let end = Rc::new(Signal::default());
        if let Some(earlier) = self.follower_connections.borrow_mut().insert(leader, end.clone()) {
            earlier.notify();
        }
        follower::run(&self, channel, &origin, leader, version, &end).await;
        self.follower_connections.borrow_mut().retain(|_, theirs| !Rc::ptr_eq(theirs, &end));
    }

    async fn until_new_image(&self) {
        let image = self.broker.image();
        self.broker.new_image.until(|| !Arc::ptr_eq(&image, &self.broker.image())).await;
    }

    fn channel(&self, receive_pool: &ReceivePool, socket: Box<dyn Socket>) -> PeerChannel {
        // A channel holds one unsent frame at a time. Charging that to the receive budget could deadlock two peers.
        PeerChannel::new(&self.broker.host, receive_pool, &Budget::new(usize::MAX), socket)
    }

    fn warn(&self, message: std::fmt::Arguments<'_>) {
        self.warnings.warn(&self.broker.host, message);
    }
}
