//! The replica manager of one shard: it owns the shard's metadata image and its partitions. Kafka's counterpart is
//! `ReplicaManager`.

mod cleanup;
mod isr_monitor;
mod limits;
mod load;
mod log_dir_balancer;
mod log_dir_moves;
mod log_dirs;
mod moves;
mod node_shared;
mod open;
mod replicas;
mod scrub;
mod throttle;

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::zip;

pub use self::limits::{Limits, TooFewFiles};
pub use self::log_dir_moves::MoveError;
pub use self::log_dirs::{LogDirUsage, ReplicaSize};
pub use self::node_shared::NodeShared;
pub use self::open::RecoveredShard;
pub use self::replicas::LocalTopic;
use self::replicas::Replicas;
pub use self::throttle::ThrottleDirection;
use crate::cluster::controller;
use crate::cluster::driver;
use crate::cluster::metadata::{Image, Node};
use crate::config::Config;
use crate::host::mailbox::Subscriber;
use crate::host::{Budget, Event, Host, Instant, MemoryPools, Mutex, RateLimitedLog, Sleep};
use crate::metrics::ScrubProgress;
use crate::model::{BrokerEpoch, BrokerId, PartitionId, ProducerId, Set, TopicId};
use crate::replica::partition::Partition;
use crate::replica::producer_state;
use crate::security::Security;

/// How often the producer tables are searched for idle producers while they are full.
const FULL_EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

pub struct ReplicaManager {
    pub host: Host,
    pub id: BrokerId,
    pub broker_epoch: BrokerEpoch,
    pub config: Arc<Config>,
    pub security: Arc<Security>,
    pub node_shared: NodeShared,
    pub controller: driver::ControllerClient,
    /// Notified after each image that is applied, and when a replica arrives from another core.
    pub new_image: Event,
    changes: Cell<u64>,
    /// Held while logs are closed or opened for a move between cores.
    moving: Mutex,
    /// Held during a salvage, which keeps the unreadable bytes of a log in memory.
    pub salvaging: Mutex,
    images: Subscriber<Arc<Image>>,
    replicas: RefCell<Replicas>,
    /// The unused part of this shard's producer id block. It is discarded on restart.
    producer_ids: RefCell<Range<i64>>,
    last_expiry: Cell<Instant>,
    scrub: Cell<ScrubProgress>,
    load: Cell<u64>,
    promise_warnings: RateLimitedLog,
    stopping: Cell<bool>,
}

impl ReplicaManager {
    /// Applies any pending metadata to the local partitions, and returns the newest image.
    pub fn image(&self) -> Arc<Image> {
        self.apply_pending_image();
        self.applied_image()
    }

    /// Unlike [`Self::image`], this changes nothing, so it is safe to call in the middle of an operation.
    pub fn applied_image(&self) -> Arc<Image> {
        self.replicas.borrow().image().clone()
    }

    /// Applies the latest image that the controller has published, if there is a new one.
    pub fn apply_pending_image(&self) {
        if let Some(image) = self.images.take() {
            self.apply(image);
        }
    }

    fn apply(&self, image: Arc<Image>) {
        if !self.stopping.get() {
            self.replicas.borrow_mut().apply(image);
            self.on_change();
        }
    }

    fn on_change(&self) {
        self.changes.update(|changes| changes + 1);
        self.new_image.notify();
    }

    /// Incremented whenever `new_image` is notified.
    pub fn changes(&self) -> u64 {
        self.changes.get()
    }

    /// Waits for leader partitions whose state has changed, and which may therefore have followers without a
    /// `PartitionSender`.
    pub async fn next_changed_leaders(&self) -> Vec<Rc<Partition>> {
        let mut changed = Vec::new();
        self.new_image
            .until(|| {
                changed = self.replicas.borrow_mut().take_changed_leaders();
                !changed.is_empty()
            })
            .await;
        changed
    }

    pub fn partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.replicas.borrow().by_id(id.topic)?.partition(id.index).cloned()
    }

    pub fn partitions_where(&self, predicate: impl Fn(&Partition) -> bool) -> Vec<Rc<Partition>> {
        self.replicas.borrow().partitions().filter(|partition| predicate(partition)).cloned().collect()
    }

    /// Waits for partitions in which new corruption has been found. Such a partition may still be moving here from
    /// another core.
    pub async fn next_corrupt(&self) -> Set<PartitionId> {
        let shared = self.replicas.borrow().shared().clone();
        shared.next_corrupt().await
    }

    pub fn topic(&self, name: &str) -> Option<Rc<LocalTopic>> {
        self.replicas.borrow().by_name(name).cloned()
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<Rc<LocalTopic>> {
        self.replicas.borrow().by_id(id).cloned()
    }

    pub fn memory(&self) -> MemoryPools {
        self.replicas.borrow().resources().memory().clone()
    }

    /// Gives back the memory that other pools have borrowed.
    pub fn shrink_cache(&self) {
        self.replicas.borrow().resources().shrink_cache();
    }

    /// Keeps no more segment files open than there are `descriptors` to spare.
    pub fn limit_open_files(&self, descriptors: usize) {
        self.replicas.borrow().resources().limit_open_files(descriptors);
    }

    /// Counts the entries of the shard's producer tables.
    pub fn producer_entries(&self) -> Budget {
        self.replicas.borrow().shared().producer_entries.clone()
    }

    pub async fn new_producer_id(&self) -> Result<ProducerId, controller::ControllerError> {
        loop {
            if let Some(id) = self.producer_ids.borrow_mut().next() {
                return Ok(ProducerId(id));
            }
            let block = self.controller.allocate_producer_ids().await?;
            if self.producer_ids.borrow().is_empty() {
                self.producer_ids.replace(block);
            }
        }
    }

    /// Applies metadata updates and monitors the ISRs and the log dirs. Never completes, and is cancel-safe.
    pub async fn run(&self) {
        let follow = async {
            while let Ok(image) = self.images.next().await {
                self.apply(image);
            }
        };
        zip(follow, zip(self.run_isr_monitor(), self.watch_log_dirs())).await;
    }

    /// Whether the topic lists the replica as throttled, or the balancer is moving the partition. The throttle applies
    /// while the replica is out of sync, or sends to one that is.
    pub fn is_throttled(&self, partition: &Partition, direction: ThrottleDirection, replica: BrokerId) -> bool {
        let config = partition.config();
        let replicas = match direction {
            ThrottleDirection::Sending => &config.leader_throttled,
            ThrottleDirection::Receiving => &config.follower_throttled,
            ThrottleDirection::BetweenLogDirs => return true,
        };
        let image = self.applied_image();
        let of_cores = image.node(replica.node).into_iter().flat_map(Node::broker_numbers);
        replicas.covers(partition.log().id().index, of_cores.chain([replica.node.0]))
            || image.balancer_moves().partitions.contains(&partition.log().id())
    }

    pub fn count_throttled(&self, direction: ThrottleDirection, bytes: usize) {
        if let Some(rate) = self.throttle_rate(direction) {
            self.node_shared.throttle.record(direction, self.host.wall_time(), bytes, rate);
        }
    }

    /// The delay before checking again, or `None` if the node is within its replication rate.
    pub fn throttle_delay(&self, direction: ThrottleDirection) -> Option<Sleep> {
        self.throttle_rate(direction)?;
        self.node_shared.throttle.delay(direction, self.host.wall_time()).map(|delay| self.host.sleep(delay))
    }

    fn throttle_rate(&self, direction: ThrottleDirection) -> Option<u64> {
        let image = self.applied_image();
        let (layers, moves) = (image.layers(&self.config), image.balancer_moves());
        let configured = match direction {
            ThrottleDirection::Sending => layers.throttle_rates().0,
            ThrottleDirection::Receiving => layers.throttle_rates().1,
            ThrottleDirection::BetweenLogDirs => {
                let balancer = layers.balancer();
                return layers.log_dir_throttle_rate().or(balancer.balances_log_dirs.then_some(balancer.rate));
            }
        };
        configured.into_iter().chain((!moves.partitions.is_empty()).then_some(moves.rate)).min()
    }

    /// Frees idle caches and expires producers. Called about once a second.
    pub fn release_idle(&self) {
        let replicas = self.replicas.borrow();
        replicas.resources().release_idle();
        let (now, is_full) = (self.host.now(), replicas.shared().producer_tables_are_full());
        let interval = self.config.producer_id_expiration_check_interval;
        if now - self.last_expiry.get() >= if is_full { interval.min(FULL_EXPIRY_INTERVAL) } else { interval } {
            self.last_expiry.set(now);
            let expiration = replicas.image().layers(&self.config).producer_id_expiration();
            let expiration = if is_full { expiration.min(producer_state::RETRY_WINDOW) } else { expiration };
            let wall_time = self.host.wall_time();
            replicas.partitions().for_each(|partition| partition.expire_producers(wall_time, expiration));
        }
    }

    /// Stops applying metadata, and completes the requests that are waiting for other replicas.
    pub fn begin_shutdown(&self) {
        self.stopping.set(true);
        self.replicas.borrow().replicated().for_each(|partition| partition.resign());
        self.new_image.notify();
    }

    /// Stores and fsyncs every partition. Nothing may be appended after this call.
    pub async fn shutdown(&self) -> io::Result<()> {
        self.begin_shutdown();
        let (_moving, shared) = (self.moving.lock().await, self.replicas.borrow().shared().clone());
        shared.wait_for_log_tasks().await;
        let log_dirs = self.replicas.borrow().logs_by_log_dir();
        let shutdowns = log_dirs.into_iter().map(|(log_dir, logs)| async move { log_dir.shutdown(logs).await });
        futures_util::future::join_all(shutdowns).await.into_iter().collect()
    }
}
