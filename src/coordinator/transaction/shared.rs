//! The state that a shard's transactional ids share: memory, settings, and the queue of the task that writes markers.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::TxnError;
use super::completion::PreparedQueue;
use crate::cluster::metadata::Image;
use crate::config::{Config, TransactionConfig};
use crate::host::{Budget, Charge, Instant};
use crate::model::{Map, PartitionId, TopicId};

const WARN_INTERVAL: Duration = Duration::from_secs(10);

pub struct TxnShared {
    config: Arc<Config>,
    memory: Budget,
    /// The part of `memory` that new ids cannot use, so that existing ones can keep opening transactions.
    reserve: usize,
    pub(super) prepared: PreparedQueue,
    /// Caches, for one image, which topics fsync before they acknowledge.
    fsync_topics: RefCell<(Weak<Image>, Map<TopicId, bool>)>,
    next_warning: Cell<Instant>,
}

impl TxnShared {
    pub(super) fn new(config: Arc<Config>, bytes: usize) -> Self {
        Self {
            config,
            memory: Budget::new(bytes),
            reserve: bytes / 8,
            prepared: PreparedQueue::default(),
            fsync_topics: RefCell::default(),
            next_warning: Cell::default(),
        }
    }

    pub(super) fn config(&self) -> &TransactionConfig {
        &self.config.transactions
    }

    /// Logs a warning that clients can trigger at will, with rate limiting.
    pub fn warn(&self, now: Instant, warning: std::fmt::Arguments<'_>) {
        if now >= self.next_warning.get() {
            self.next_warning.set(now + WARN_INTERVAL);
            tracing::warn!("{warning}");
        }
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.memory.charge(bytes)
    }

    pub(super) fn check_new_entry(&self, now: Instant, id: &str, bytes: usize) -> Result<(), TxnError> {
        self.check_growth(now, id, bytes + self.reserve)
    }

    pub(super) fn check_growth(&self, now: Instant, id: &str, bytes: usize) -> Result<(), TxnError> {
        if bytes <= self.memory.room() {
            return Ok(());
        }
        self.warn(
            now,
            format_args!("a request of the transactional id {id:.200} is refused: {}", TxnError::MemoryFull),
        );
        Err(TxnError::MemoryFull)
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
