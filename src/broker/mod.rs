//! One shard as a broker: the metadata that it knows, and the partitions that it has.

mod cleanup;
mod limits;
mod open;
mod replicas;

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use self::limits::{Limits, TooFewFiles};
pub use self::open::Recovered;
pub use self::replicas::LocalTopic;
use self::replicas::Replicas;
use crate::cluster;
use crate::config::Config;
use crate::controller;
use crate::host::mailbox::Subscriber;
use crate::host::{Event, Host, Instant};
use crate::metadata::Image;
use crate::model::{BrokerId, ProducerId, TopicId, TopicName};
use crate::producer;

/// How long a partition waits before it asks again for the epoch that the controller could not commit.
const RENEWAL_PAUSE: Duration = Duration::from_millis(500);

pub struct Broker {
    pub host: Host,
    pub id: BrokerId,
    pub config: Arc<Config>,
    pub controller: cluster::Client,
    /// Notified after each image that is applied.
    pub new_image: Event,
    images: Subscriber<Arc<Image>>,
    replicas: RefCell<Replicas>,
    /// The rest of the block that this shard was given. A restart abandons it.
    producer_ids: RefCell<Range<i64>>,
    last_expiry: Cell<Instant>,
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
        self.replicas.borrow().image().clone()
    }

    /// Applies what the controller has published.
    pub fn catch_up(&self) {
        if let Some(image) = self.images.take() {
            self.apply(image);
        }
    }

    fn apply(&self, image: Arc<Image>) {
        self.replicas.borrow_mut().apply(image);
        self.new_image.notify();
    }

    pub fn topic(&self, name: &str) -> Option<Rc<LocalTopic>> {
        self.replicas.borrow().by_name(name).cloned()
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<Rc<LocalTopic>> {
        self.replicas.borrow().by_id(id).cloned()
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
        futures_lite::future::zip(follow, self.renew_epochs()).await;
    }

    async fn renew_epochs(&self) {
        let commons = self.replicas.borrow().commons().clone();
        loop {
            let (partition, spent) = commons.next_spent_epoch().await;
            while self.controller.renew_epoch(partition, spent).await.is_err() {
                self.host.sleep(RENEWAL_PAUSE).await;
            }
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
            let silence = if crowded { silence.min(producer::RETRY_WINDOW) } else { silence };
            let wall_time = self.host.wall_time();
            replicas.partitions().for_each(|partition| partition.expire_producers(wall_time, silence));
        }
    }

    /// Stores and syncs every partition. Nothing may be appended from now on.
    pub async fn stop(&self) -> io::Result<()> {
        self.stopping.set(true);
        let stores = self.replicas.borrow().logs_by_store();
        let stops = stores.into_iter().map(async |(store, logs)| store.stop(logs).await);
        futures_util::future::join_all(stops).await.into_iter().collect()
    }
}
