//! What a machine is given for one decision, and what it leaves behind.

use std::sync::Arc;

use super::Promise;
use crate::host::Instant;
use crate::metadata::Image;
use crate::model::{Timestamp, Uuid};
use crate::record::BatchBuilder;

/// A decision is one batch, so that a crash keeps all of it or none. Only one of more than this goes on in another.
const BATCH_BYTES: usize = 16 << 20;

/// Delivers a reply when it is called, and an error when it is dropped.
pub(super) type HeldReply = Box<dyn FnOnce()>;

pub struct Turn {
    pub now: Instant,
    pub wall_time: Timestamp,
    pub image: Arc<Image>,
    /// The topic's `max.message.bytes`, or `None` while its log takes no writes. Logging regardless costs a new load,
    /// so a machine holds what clients ask it to store against this first.
    pub room: Option<usize>,
    rng: fastrand::Rng,
    /// Each with the bytes of its keys and values.
    pub(super) batches: Vec<(BatchBuilder, usize)>,
    pub(super) replies: Vec<HeldReply>,
}

impl Turn {
    pub(super) fn new(now: Instant, wall_time: Timestamp, image: Arc<Image>, room: Option<usize>, seed: u64) -> Self {
        let rng = fastrand::Rng::with_seed(seed);
        Self { now, wall_time, image, room, rng, batches: Vec::new(), replies: Vec::new() }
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

    /// The reply leaves once the records of this turn and of all before it are committed.
    pub fn reply<T: 'static>(&mut self, promise: Promise<T>, value: T) {
        self.replies.push(Box::new(move || promise.keep(value)));
    }
}
