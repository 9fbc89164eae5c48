//! State shared by the shards of a node: which shard owns each partition's directory, and the replication throttles.
//! Neither is on the produce or fetch path.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::host::mailbox::{self, Receiver, Sender};
use crate::model::{Map, PartitionId, ShardId, Timestamp};

/// A throttled sender rechecks at least this often, so that a new rate or a clock step takes effect.
const THROTTLE_DELAY_MAX: Duration = Duration::from_millis(250);
/// Caps the throttle debt that a backward clock step or one large batch can cause.
const DEBT_MAX_MS: i64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ownership {
    Owned,
    /// Closed by shard `by`, in the log dir with index `dir`.
    Released {
        dir: usize,
        by: ShardId,
    },
}

/// The result of a shard's attempt to take ownership of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    New,
    Released {
        dir: usize,
    },
    /// Another shard has not closed it yet.
    InUse,
}

#[derive(Clone, Copy)]
pub enum ThrottleDirection {
    Sending,
    Receiving,
}

pub struct NodeShared {
    ownership: Mutex<Map<PartitionId, Ownership>>,
    /// One per shard, notified when any shard gives up a partition.
    wakeups: Vec<(Sender<()>, Receiver<()>)>,
    /// For each direction, the time in microseconds until which the bytes sent so far consume the rate.
    throttled_until: [AtomicI64; 2],
}

impl NodeShared {
    pub fn new(cores: u16) -> Self {
        let wakeups = (0..cores).map(|_| mailbox::queue(1)).collect();
        Self { ownership: Mutex::default(), wakeups, throttled_until: Default::default() }
    }

    fn ownership(&self) -> MutexGuard<'_, Map<PartitionId, Ownership>> {
        self.ownership.lock().expect("a panic aborts")
    }

    pub(super) fn claim(&self, partition: PartitionId) -> Claim {
        match self.ownership().insert(partition, Ownership::Owned) {
            None => Claim::New,
            Some(Ownership::Released { dir, .. }) => Claim::Released { dir },
            Some(Ownership::Owned) => Claim::InUse,
        }
    }

    /// Whether the partition is still unclaimed since shard `by` released it. With `take`, that shard reclaims it.
    pub(super) fn is_released_by(&self, partition: PartitionId, by: ShardId, take: bool) -> bool {
        let mut ownership = self.ownership();
        let released = ownership
            .get_mut(&partition)
            .filter(|it| matches!(it, Ownership::Released { by: shard, .. } if *shard == by));
        released.map(|released| *released = if take { Ownership::Owned } else { *released }).is_some()
    }

    pub(super) fn release(&self, partition: PartitionId, dir: usize, by: ShardId) {
        self.ownership().insert(partition, Ownership::Released { dir, by });
        self.wake_all();
    }

    /// Called when the partition's directory is being deleted.
    pub(super) fn remove(&self, partition: PartitionId) {
        self.ownership().swap_remove(&partition);
        self.wake_all();
    }

    fn wake_all(&self) {
        self.wakeups.iter().for_each(|(sender, _)| sender.try_send(()));
    }

    pub(super) async fn wait_for_release(&self, shard: ShardId) {
        let _ = self.wakeups[usize::from(shard.0)].1.receive().await;
    }

    pub(super) fn record_bytes(&self, direction: ThrottleDirection, now: Timestamp, bytes: usize, rate: u64) {
        let (now, cost) = (now.0 * 1000, (bytes as u64 * 1_000_000 / rate.max(1)) as i64);
        let charge = |until: i64| Some((until.max(now) + cost).min(now + DEBT_MAX_MS * 1000));
        let _ = self.throttled_until[direction as usize].fetch_update(Ordering::Relaxed, Ordering::Relaxed, charge);
    }

    /// Returns `None` if more may be sent now.
    pub(super) fn delay(&self, direction: ThrottleDirection, now: Timestamp) -> Option<Duration> {
        let limit = (now.0 + DEBT_MAX_MS) * 1000;
        let until = self.throttled_until[direction as usize].fetch_min(limit, Ordering::Relaxed);
        Some(Timestamp(until / 1000).since(now).min(THROTTLE_DELAY_MAX)).filter(|delay| !delay.is_zero())
    }
}
