//! The inputs of one state machine operation, and the records and replies that it produces.

use std::sync::Arc;

use super::ReplySender;
use crate::cluster::metadata::Image;
use crate::host::Instant;
use crate::model::{LeaderEpoch, Timestamp, Uuid};
use crate::protocol::record::BatchBuilder;
use crate::replica::manager::ReplicaManager;
use crate::replica::partition::Partition;

/// An operation writes one batch, so that a crash keeps all of it or none. Only beyond this size does it start another.
const BATCH_BYTES: usize = 16 << 20;

/// Delivers a reply when it is called, and an error when it is dropped.
pub(super) type HeldReply = Box<dyn FnOnce()>;

pub struct CoordinatorOp {
    pub now: Instant,
    pub wall_time: Timestamp,
    pub image: Arc<Image>,
    /// The leader epoch of the machine's partition, which is Kafka's coordinator epoch.
    pub leader_epoch: LeaderEpoch,
    /// The topic's `max.message.bytes`, or `None` while its log rejects writes. A failed write forces a reload, so a
    /// machine checks client data against this first.
    pub max_batch_bytes: Option<usize>,
    rng: fastrand::Rng,
    /// Each batch with the total size of its keys and values.
    pub(super) batches: Vec<(BatchBuilder, usize)>,
    pub(super) pending: Option<BatchBuilder>,
    pub(super) must_fsync: bool,
    pub(super) replies: Vec<HeldReply>,
}

impl CoordinatorOp {
    pub(super) fn new(broker: &ReplicaManager, partition: &Partition) -> Self {
        Self {
            now: broker.host.now(),
            wall_time: broker.host.wall_time(),
            image: broker.image(),
            leader_epoch: partition.leader_epoch(),
            max_batch_bytes: partition.check_append(true).is_none().then(|| partition.config().max_message_bytes),
            rng: fastrand::Rng::with_seed(broker.host.random()),
            batches: Vec::new(),
            pending: None,
            must_fsync: false,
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

    /// Logs a transactional record, in an operation that logs nothing else. The machine must not replay it: the runtime
    /// does so if the partition accepts it.
    pub fn log_pending(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.pending.get_or_insert_default().record(self.wall_time, Some(key), value);
    }

    pub fn has_pending(&self) -> bool {
        self.pending.is_some()
    }

    /// This operation's records count as committed only once every in-sync replica has fsynced them.
    pub fn require_fsync(&mut self) {
        self.must_fsync = true;
    }

    /// Runs `then` once the records of this and all earlier operations are committed, or drops it with the machine. The
    /// machine is borrowed meanwhile, so `then` can only wake or spawn a task.
    pub fn on_commit(&mut self, then: impl FnOnce() + 'static) {
        self.replies.push(Box::new(then));
    }

    /// Sends the reply once the records of this and all earlier operations are committed.
    pub fn reply<T: 'static>(&mut self, sender: ReplySender<T>, value: T) {
        self.on_commit(move || sender.send(value));
    }
}
