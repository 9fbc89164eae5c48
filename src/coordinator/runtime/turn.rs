//! What a machine is given for one decision, and what it leaves behind.

use std::sync::Arc;

use super::Promise;
use crate::cluster::metadata::Image;
use crate::host::Instant;
use crate::model::{LeaderEpoch, Timestamp, Uuid};
use crate::protocol::record::BatchBuilder;
use crate::replica::manager::Broker;
use crate::replica::partition::Partition;

/// A decision is one batch, so that a crash keeps all of it or none. Only one of more than this goes on in another.
const BATCH_BYTES: usize = 16 << 20;

/// Delivers a reply when it is called, and an error when it is dropped.
pub(super) type HeldReply = Box<dyn FnOnce()>;

pub struct Turn {
    pub now: Instant,
    pub wall_time: Timestamp,
    pub image: Arc<Image>,
    /// That of the machine's partition, which is Kafka's coordinator epoch.
    pub leader_epoch: LeaderEpoch,
    /// The topic's `max.message.bytes`, or `None` while its log takes no writes. Logging regardless costs a new load,
    /// so a machine holds what clients ask it to store against this first.
    pub room: Option<usize>,
    rng: fastrand::Rng,
    /// Each with the bytes of its keys and values.
    pub(super) batches: Vec<(BatchBuilder, usize)>,
    pub(super) pending: Option<BatchBuilder>,
    pub(super) must_sync: bool,
    pub(super) replies: Vec<HeldReply>,
}

impl Turn {
    pub(super) fn new(broker: &Broker, partition: &Partition) -> Self {
        Self {
            now: broker.host.now(),
            wall_time: broker.host.wall_time(),
            image: broker.image(),
            leader_epoch: partition.leader_epoch(),
            room: partition.hindrance(true).is_none().then(|| partition.config().max_message_bytes),
            rng: fastrand::Rng::with_seed(broker.host.random()),
            batches: Vec::new(),
            pending: None,
            must_sync: false,
            replies: Vec::new(),
        }
    }

    pub fn random_uuid(&mut self) -> Uuid {
        Uuid::from_random(self.rng.u64(..), self.rng.u64(..))
    }

    /// The machine must replay the record itself.
    pub fn log(&mut self, key: &[u8], value: Option<&[u8]>) {
        if self.batches.last().is_none_or(|(_, bytes)| *bytes >= BATCH_BYTES) {
            self.batches.push(Default::default());
        }
        let (batch, bytes) = self.batches.last_mut().expect("there is one now");
        batch.record(self.wall_time, Some(key), value);
        *bytes += key.len() + value.map_or(0, <[u8]>::len);
    }

    /// Logs a record of a producer's transaction, in a turn that logs nothing else. The machine does not replay it: it
    /// is given the record if the partition takes it.
    pub fn log_pending(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.pending.get_or_insert_default().record(self.wall_time, Some(key), value);
    }

    pub fn has_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// The records of this turn count as committed only once every in-sync replica has synced them.
    pub fn sync(&mut self) {
        self.must_sync = true;
    }

    /// Runs `then` once the records of this turn and of all before it are committed, or drops it with the machine. The
    /// machine is borrowed meanwhile, so `then` can only wake or spawn a task.
    pub fn on_commit(&mut self, then: impl FnOnce() + 'static) {
        self.replies.push(Box::new(then));
    }

    /// The reply leaves once the records of this turn and of all before it are committed.
    pub fn reply<T: 'static>(&mut self, promise: Promise<T>, value: T) {
        self.on_commit(move || promise.keep(value));
    }
}
