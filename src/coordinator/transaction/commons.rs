//! What the transactional ids of one shard share: memory, settings, and the way to the task that writes markers.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Refusal;
use super::completion::Decisions;
use crate::cluster::metadata::Image;
use crate::config::{Config, TransactionConfig};
use crate::host::{Budget, Charge, Instant};
use crate::model::{Map, PartitionId, TopicId};

const WARNING_PAUSE: Duration = Duration::from_secs(10);

pub struct Commons {
    config: Arc<Config>,
    memory: Budget,
    /// The last part of `memory`, which new ids cannot take, so that those that exist can go on opening transactions.
    reserve: usize,
    pub(super) decisions: Decisions,
    /// Which topics sync before they acknowledge, under that image.
    syncing: RefCell<(Weak<Image>, Map<TopicId, bool>)>,
    next_warning: Cell<Instant>,
}

impl Commons {
    pub(super) fn new(config: Arc<Config>, bytes: usize) -> Self {
        Self {
            config,
            memory: Budget::new(bytes),
            reserve: bytes / 8,
            decisions: Decisions::default(),
            syncing: RefCell::default(),
            next_warning: Cell::default(),
        }
    }

    pub(super) fn config(&self) -> &TransactionConfig {
        &self.config.transactions
    }

    /// Logs what clients can cause at will, and so not each time.
    pub fn warn(&self, now: Instant, warning: std::fmt::Arguments<'_>) {
        if now >= self.next_warning.get() {
            self.next_warning.set(now + WARNING_PAUSE);
            tracing::warn!("{warning}");
        }
    }

    pub(super) fn charge(&self, bytes: usize) -> Charge {
        self.memory.charge(bytes)
    }

    pub(super) fn check_newcomer(&self, now: Instant, id: &str, bytes: usize) -> Result<(), Refusal> {
        self.check_growth(now, id, bytes + self.reserve)
    }

    pub(super) fn check_growth(&self, now: Instant, id: &str, bytes: usize) -> Result<(), Refusal> {
        if bytes <= self.memory.room() {
            return Ok(());
        }
        self.warn(now, format_args!("a request of the transactional id {id:.200} is refused: {}", Refusal::MemoryFull));
        Err(Refusal::MemoryFull)
    }

    /// Whether a transaction over these partitions must survive a power cut, because one of them does.
    pub(super) fn any_syncs(&self, image: &Arc<Image>, partitions: &[PartitionId]) -> bool {
        let (known_under, syncing) = &mut *self.syncing.borrow_mut();
        if known_under.as_ptr() != Arc::as_ptr(image) {
            *known_under = Arc::downgrade(image);
            syncing.clear();
        }
        let syncs =
            |id| image.topic_by_id(id).is_some_and(|it| image.topic_config(it, &self.config).syncs_before_ack());
        let mut topics = partitions.chunk_by(|a, b| a.topic == b.topic).map(|same| same[0].topic);
        topics.any(|id| *syncing.entry(id).or_insert_with(|| syncs(id)))
    }
}
