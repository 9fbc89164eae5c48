//! Replication's connections. A shard dials each shard that follows it, and one connection carries all their
//! partitions: a [`Link`](link::Link) at the leader, and a [`Stream`](stream::Stream) at the follower. A repair has
//! connections of its own.

mod backlog;
mod channel;
mod feed;
pub mod greeting;
mod link;
mod parcel;
mod repair;
mod stream;
mod tributary;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

pub use self::channel::{BEAT, Break, Channel};
use self::greeting::Origin;
use self::link::Link;
use crate::host::{Budget, Complaints, Event, Signal, Socket};
use crate::model::{BrokerId, Map};
use crate::protocol::framing::Intake;
use crate::protocol::wire::repair::RepairRequest;
use crate::protocol::wire::replicate::Push;
use crate::replica::manager::{Broker, Limits};

/// A push has at most this many bytes of records, unless a single batch is larger.
const PUSH_BYTES: usize = 1 << 20;
/// A coordinator's batch may be this large, however small a client's must be.
const BATCH_BYTES_MIN: usize = 64 << 20;

/// A core has 16 KiB for each partition, and this leaves room for old feeds beside new ones.
const FEED_BYTES: usize = 4 << 10;

/// What the links and streams of one shard share.
pub struct Peers {
    broker: Rc<Broker>,
    /// Each has its own, so that reports never wait for room behind pushes.
    pushes: Intake,
    reports: Intake,
    /// Charged for pushes until their batches are written. Streams read no more while it is
    /// spent, and TCP slows their leaders.
    memory: Budget,
    /// On one stream.
    feeds_max: usize,
    links: RefCell<Map<BrokerId, Rc<Link>>>,
    /// How to end the stream of each leader, which its next one does.
    streams: RefCell<Map<BrokerId, Rc<Signal>>>,
    has_stopped: Cell<bool>,
    stopped: Event,
    complaints: Complaints,
}

impl Peers {
    pub fn new(broker: &Rc<Broker>, limits: &Limits) -> Rc<Self> {
        let frame_bytes_max = broker.config.socket_request_max_bytes.max(BATCH_BYTES_MIN) + 4 * PUSH_BYTES;
        Rc::new(Self {
            broker: broker.clone(),
            pushes: Intake::for_peers(limits.copying_bytes / 2, frame_bytes_max),
            reports: Intake::for_peers(limits.copying_bytes / 8, frame_bytes_max),
            memory: Budget::new(limits.copying_bytes / 2),
            feeds_max: broker.config.core_memory_bytes / FEED_BYTES,
            links: RefCell::default(),
            streams: RefCell::default(),
            has_stopped: Cell::new(false),
            stopped: Event::default(),
            complaints: Complaints::every(BEAT),
        })
    }

    /// Gives every follower of a partition that is led here a feed. It never completes, and nothing is appended once it
    /// has been dropped.
    pub async fn run(self: &Rc<Self>) {
        struct Stop<'a>(&'a Peers);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.has_stopped.set(true);
                self.0.stopped.notify();
                self.0.streams.take().values().for_each(|end| end.raise());
            }
        }
        let _stop = Stop(self);
        self.broker.host.spawn(self.clone().keep_repairing());
        loop {
            for partition in self.broker.next_with_new_state().await {
                partition.tie_followers(|follower| self.link_to(follower).add_feed(&partition));
            }
        }
    }

    fn link_to(self: &Rc<Self>, follower: BrokerId) -> Rc<Link> {
        self.links.borrow_mut().entry(follower).or_insert_with(|| Link::start(self, follower)).clone()
    }

    pub fn is_greeting(frame: &[u8]) -> bool {
        greeting::opens::<Push>(frame) || greeting::opens::<RepairRequest>(frame)
    }

    /// Takes over a connection that has sent this greeting.
    pub async fn follow(self: Rc<Self>, socket: Box<dyn Socket>, origin: Origin, greeting: Bytes) {
        if greeting::opens::<RepairRequest>(&greeting) {
            return self.serve_repair(socket, origin, greeting).await;
        }
        let mut channel = self.channel(&self.pushes, socket);
        let welcomed = greeting::answer::<Push>(&self.broker, &mut channel, &origin, &greeting).await;
        let Some((leader, version)) = welcomed.filter(|_| !self.has_stopped.get()) else { return };
        let end = Rc::new(Signal::default());
        if let Some(earlier) = self.streams.borrow_mut().insert(leader, end.clone()) {
            earlier.raise();
        }
        stream::run(&self, channel, &origin, leader, version, &end).await;
        self.streams.borrow_mut().retain(|_, theirs| !Rc::ptr_eq(theirs, &end));
    }

    async fn until_new_image(&self) {
        let image = self.broker.image();
        self.broker.new_image.until(|| !Arc::ptr_eq(&image, &self.broker.image())).await;
    }

    fn channel(&self, intake: &Intake, socket: Box<dyn Socket>) -> Channel {
        // It holds one frame at a time. To count that against what may be read would let two peers wait for each other.
        Channel::new(&self.broker.host, intake, &Budget::new(usize::MAX), socket)
    }

    fn complain(&self, complaint: std::fmt::Arguments<'_>) {
        self.complaints.log(&self.broker.host, complaint);
    }
}
