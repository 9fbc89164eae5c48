//! What the shards of a node keep together: whose each partition's folder is, and the throttles on moving data. Neither
//! is on the way of a produce or a fetch.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use crate::host::mailbox::{self, Receiver, Sender};
use crate::model::{Map, PartitionId, ShardId, Timestamp};

/// A throttled sender looks again at least this often, so that a new rate or a step of the clock takes effect.
const PAUSE_MAX: Duration = Duration::from_millis(250);
/// What a clock that steps back, or one large batch, can put a throttle in debt by.
const DEBT_MAX_MS: i64 = 60_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Custody {
    Held,
    /// Closed, in the log dir with this index.
    Left {
        dir: usize,
        by: ShardId,
    },
}

/// What a shard gets that asks for a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    New,
    Left {
        dir: usize,
    },
    /// Another shard has yet to close it.
    Refused,
}

#[derive(Clone, Copy)]
pub enum Direction {
    Sending,
    Receiving,
}

pub struct Siblings {
    custody: Mutex<Map<PartitionId, Custody>>,
    /// One for each shard, rung when any gives a partition up.
    bells: Vec<(Sender<()>, Receiver<()>)>,
    /// For each direction, the time in microseconds until which the bytes so far use up the rate.
    paid_until: [AtomicI64; 2],
}

impl Siblings {
    pub fn new(cores: u16) -> Self {
        let bells = (0..cores).map(|_| mailbox::queue(1)).collect();
        Self { custody: Mutex::default(), bells, paid_until: Default::default() }
    }

    fn custody(&self) -> MutexGuard<'_, Map<PartitionId, Custody>> {
        self.custody.lock().expect("a panic aborts")
    }

    pub(super) fn claim(&self, partition: PartitionId) -> Claim {
        match self.custody().insert(partition, Custody::Held) {
            None => Claim::New,
            Some(Custody::Left { dir, .. }) => Claim::Left { dir },
            Some(Custody::Held) => Claim::Refused,
        }
    }

    /// Whether the partition still lies where shard `by` left it. With `take`, it is that shard's again.
    pub(super) fn is_left_by(&self, partition: PartitionId, by: ShardId, take: bool) -> bool {
        let mut custody = self.custody();
        let left =
            custody.get_mut(&partition).filter(|it| matches!(it, Custody::Left { by: shard, .. } if *shard == by));
        left.map(|left| *left = if take { Custody::Held } else { *left }).is_some()
    }

    pub(super) fn leave(&self, partition: PartitionId, dir: usize, by: ShardId) {
        self.custody().insert(partition, Custody::Left { dir, by });
        self.ring();
    }

    /// Its folder is being removed.
    pub(super) fn abandon(&self, partition: PartitionId) {
        self.custody().swap_remove(&partition);
        self.ring();
    }

    fn ring(&self) {
        self.bells.iter().for_each(|(bell, _)| bell.offer(()));
    }

    pub(super) async fn rung(&self, shard: ShardId) {
        let _ = self.bells[usize::from(shard.0)].1.receive().await;
    }

    pub(super) fn count(&self, direction: Direction, now: Timestamp, bytes: usize, rate: u64) {
        let (now, cost) = (now.0 * 1000, (bytes as u64 * 1_000_000 / rate.max(1)) as i64);
        let pay = |until: i64| Some((until.max(now) + cost).min(now + DEBT_MAX_MS * 1000));
        let _ = self.paid_until[direction as usize].fetch_update(Ordering::Relaxed, Ordering::Relaxed, pay);
    }

    /// `None` if more may be sent now.
    pub(super) fn pause(&self, direction: Direction, now: Timestamp) -> Option<Duration> {
        let limit = (now.0 + DEBT_MAX_MS) * 1000;
        let until = self.paid_until[direction as usize].fetch_min(limit, Ordering::Relaxed);
        Some(Timestamp(until / 1000).since(now).min(PAUSE_MAX)).filter(|pause| !pause.is_zero())
    }
}
