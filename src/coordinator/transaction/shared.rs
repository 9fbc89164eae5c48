//! The state that a shard's transactional ids share: memory, settings, and the queue of the task that writes markers.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use super::completion::PreparedQueue;
use crate::cluster::metadata::Image;
use crate::config::{Config, TransactionConfig};
use crate::coordinator::runtime::CoordinatorLimits;
use crate::host::Budget;
use crate::metrics::StateKind;
use crate::model::{Map, PartitionId, TopicId};

pub struct TxnShared {
    config: Arc<Config>,
    limits: CoordinatorLimits,
    pub(super) prepared: PreparedQueue,
    /// Caches, for one image, which topics fsync before they acknowledge.
    fsync_topics: RefCell<(Weak<Image>, Map<TopicId, bool>)>,
}

impl TxnShared {
    pub(super) fn new(config: Arc<Config>, memory: Budget) -> Self {
        Self {
            config,
            limits: CoordinatorLimits::new(StateKind::Transactions, memory),
            prepared: PreparedQueue::default(),
            fsync_topics: RefCell::default(),
        }
    }

    pub(super) fn config(&self) -> &TransactionConfig {
        &self.config.transactions
    }

    pub fn limits(&self) -> &CoordinatorLimits {
        &self.limits
    }

    /// Whether a transaction over these partitions must survive a power cut, because one of the partitions must.
    pub(super) fn any_needs_fsync(&self, image: &Arc<Image>, partitions: &[PartitionId]) -> bool {
        let (known_under, fsync_topics) = &mut *self.fsync_topics.borrow_mut();
        if known_under.as_ptr() != Arc::as_ptr(image) {
            *known_under = Arc::downgrade(image);
            fsync_topics.clear();
        }
        let needs_fsync =
            |id| image.topic_by_id(id).is_some_and(|it| image.topic_config(it, &self.config).syncs_before_ack());
        let mut topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|same| same[0].topic);
        topics.any(|id| *fsync_topics.entry(id).or_insert_with(|| needs_fsync(id)))
    }
}
