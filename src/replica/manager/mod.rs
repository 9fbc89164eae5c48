//! One shard as a broker: the metadata that it knows, and the partitions that it has.

mod cleanup;
mod duty;
mod limits;
mod moves;
mod open;
mod replicas;
mod scrub;
mod siblings;

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

pub use self::limits::{Limits, TooFewFiles};
pub use self::open::Recovered;
pub use self::replicas::LocalTopic;
use self::replicas::Replicas;
pub use self::siblings::Direction;
use self::siblings::Siblings;
use crate::cluster::controller;
use crate::cluster::driver;
use crate::cluster::metadata::{Image, node_of};
use crate::config::Config;
use crate::host::mailbox::Subscriber;
use crate::host::{Budget, Event, Host, Instant, Mutex, Sleep};
use crate::metrics::ScrubProgress;
use crate::model::{BrokerId, Incarnation, PartitionId, ProducerId, Set, TopicId, TopicName};
use crate::replica::partition::Partition;
use crate::replica::producer_state;
use crate::security::Security;

pub struct Broker {
    pub host: Host,
    pub id: BrokerId,
    pub incarnation: Incarnation,
    pub config: Arc<Config>,
    pub security: Arc<Security>,
    pub controller: driver::Client,
    /// Notified after each image that is applied, and when a replica arrives from another core.
    pub new_image: Event,
    changes: Cell<u64>,
    siblings: Arc<Siblings>,
    /// Held while logs are closed for another core, or opened.
    moving: Mutex,
    images: Subscriber<Arc<Image>>,
    replicas: RefCell<Replicas>,
    /// The rest of the block that this shard was given. A restart abandons it.
    producer_ids: RefCell<Range<i64>>,
    last_expiry: Cell<Instant>,
    scrub: Cell<ScrubProgress>,
    stopping: Cell<bool>,
}

/// What one shard keeps in a log dir.
pub struct LogDirUse {
    pub path: PathBuf,
    /// The file system's size, and what is left of it for this user.
    pub space: Option<(u64, u64)>,
    /// Each with its bytes.
    pub partitions: Vec<(TopicName, i32, u64)>,
}

impl Broker {
    /// The newest metadata, which the partitions here have caught up with.
    pub fn image(&self) -> Arc<Image> {
        self.catch_up();
        self.applied_image()
    }

    /// Unlike [`Self::image`] it changes nothing, so it may be called in the middle of a decision.
    pub fn applied_image(&self) -> Arc<Image> {
        self.replicas.borrow().image().clone()
    }

    /// Applies what the controller has published.
    pub fn catch_up(&self) {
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

    /// Rises whenever `new_image` is notified.
    pub fn changes(&self) -> u64 {
        self.changes.get()
    }

    /// Waits for led partitions that may have followers without a feed.
    pub async fn next_with_new_state(&self) -> Vec<Rc<Partition>> {
        let mut restated = Vec::new();
        self.new_image
            .until(|| {
                restated = self.replicas.borrow_mut().take_restated();
                !restated.is_empty()
            })
            .await;
        restated
    }

    pub fn partition(&self, id: PartitionId) -> Option<Rc<Partition>> {
        self.replicas.borrow().by_id(id.topic)?.partition(id.index).cloned()
    }

    pub fn partitions_that(&self, holds: impl Fn(&Partition) -> bool) -> Vec<Rc<Partition>> {
        self.replicas.borrow().partitions().filter(|partition| holds(partition)).cloned().collect()
    }

    /// Waits for partitions in which new corruption has been found. One may still be on its way from another core.
    pub async fn next_corrupt(&self) -> Set<PartitionId> {
        let commons = self.replicas.borrow().commons().clone();
        commons.next_corrupt().await
    }

    pub fn topic(&self, name: &str) -> Option<Rc<LocalTopic>> {
        self.replicas.borrow().by_name(name).cloned()
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<Rc<LocalTopic>> {
        self.replicas.borrow().by_id(id).cloned()
    }

    /// Counts the entries of the shard's producer tables.
    pub fn producer_entries(&self) -> Budget {
        self.replicas.borrow().commons().producer_entries.clone()
    }

    pub async fn new_producer_id(&self) -> Result<ProducerId, controller::Refusal> {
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

    pub async fn log_dirs(&self) -> Vec<LogDirUse> {
        let mut dirs = self.replicas.borrow().uses();
        for dir in &mut dirs {
            let (host, path) = (self.host.clone(), dir.path.clone());
            dir.space = self.host.to_the_end(async move { host.disk().space(&path).await.ok() }).await;
        }
        dirs
    }

    /// Follows the controller. It never completes, and may be dropped at any point.
    pub async fn run(&self) {
        let follow = async {
            while let Ok(image) = self.images.next().await {
                self.apply(image);
            }
        };
        futures_lite::future::zip(follow, self.do_duty()).await;
    }

    /// Whether the topic lists a replica for a throttle, which holds while it is behind or feeds one that is.
    pub fn is_throttled(&self, partition: &Partition, direction: Direction, replica: BrokerId) -> bool {
        let config = partition.config();
        let replicas = match direction {
            Direction::Sending => &config.leader_throttled,
            Direction::Receiving => &config.follower_throttled,
        };
        replicas.covers(partition.log().id().index, node_of(replica))
    }

    pub fn count_throttled(&self, direction: Direction, bytes: usize) {
        if let Some(rate) = self.throttle_rate(direction) {
            self.siblings.count(direction, self.host.wall_time(), bytes, rate);
        }
    }

    /// What to wait for before asking again, unless the node is within its rate.
    pub fn throttle_pause(&self, direction: Direction) -> Option<Sleep> {
        self.throttle_rate(direction)?;
        self.siblings.pause(direction, self.host.wall_time()).map(|pause| self.host.sleep(pause))
    }

    fn throttle_rate(&self, direction: Direction) -> Option<u64> {
        let (sending, receiving) = self.replicas.borrow().image().layers(&self.config).throttle_rates();
        match direction {
            Direction::Sending => sending,
            Direction::Receiving => receiving,
        }
    }

    /// Frees what has lain unused. It is called about once a second.
    pub fn tidy(&self) {
        let replicas = self.replicas.borrow();
        replicas.resources().release_idle();
        let (now, crowded) = (self.host.now(), replicas.commons().producer_tables_are_full());
        if crowded || now - self.last_expiry.get() >= self.config.producer_id_expiration_check_interval {
            self.last_expiry.set(now);
            let silence = self.config.producer_id_expiration;
            let silence = if crowded { silence.min(producer_state::RETRY_WINDOW) } else { silence };
            let wall_time = self.host.wall_time();
            replicas.partitions().for_each(|partition| partition.expire_producers(wall_time, silence));
        }
    }

    /// Follows the controller no further, and answers whoever waits for other replicas.
    pub fn withdraw(&self) {
        self.stopping.set(true);
        self.replicas.borrow().replicated().for_each(|partition| partition.resign());
        self.new_image.notify();
    }

    /// Stores and syncs every partition. Nothing may be appended from now on.
    pub async fn stop(&self) -> io::Result<()> {
        self.withdraw();
        let (_moving, commons) = (self.moving.lock().await, self.replicas.borrow().commons().clone());
        commons.finish_chores().await;
        let stores = self.replicas.borrow().logs_by_store();
        let stops = stores.into_iter().map(|(store, logs)| async move { store.stop(logs).await });
        futures_util::future::join_all(stops).await.into_iter().collect()
    }
}
