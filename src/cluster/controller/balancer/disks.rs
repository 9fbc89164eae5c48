//! The rules that every copy of a replica follows, whether between nodes or between log directories.

use super::MoveKind;
use super::planner::{self, Bin, Thresholds};
use super::report::PartitionLoad;

/// A disk's level is the share of its size that its replicas take.
pub const DISK_THRESHOLDS: Thresholds = Thresholds {
    start_gap: 0.1,
    stop_gap: 0.03,
    gain_min: 0.001,
    source_min: 0.0,
    moves_max: MoveKind::Replica.moves_max(),
};
/// A copy leaves this share of the target's disk free.
const FREE_MIN: f64 = 0.15;

/// The disks as they will be after the copies planned so far.
#[derive(Clone)]
pub struct Disks {
    pub used: Vec<Bin>,
    free: Vec<f64>,
    mean_level: f64,
    /// How much more the copied partitions may be appended to. A copy must outrun the appends to ever complete.
    append_rate_left: u64,
}

impl Disks {
    /// Each disk comes with its free bytes. `rate` is the throttle.
    pub fn new(disks: impl Iterator<Item = (Bin, f64)>, rate: u64) -> Self {
        let (used, free): (Vec<_>, _) = disks.unzip();
        Self { mean_level: planner::mean_level(&used), used, free, append_rate_left: rate / 2 }
    }

    pub fn can_take(&self, replica: &PartitionLoad, to: usize) -> bool {
        self.free[to] - replica.size as f64 >= FREE_MIN * self.used[to].capacity
            && replica.append_rate <= self.append_rate_left
    }

    /// A move for load must pass this, so that it and a move for disk use cannot undo each other forever.
    pub fn stay_even(&self, replica: &PartitionLoad, from: usize, to: usize) -> bool {
        let (size, from, to) = (replica.size as f64, self.used[from], self.used[to]);
        let (from, to) = (from.level() - size / from.capacity, to.level() + size / to.capacity);
        let margin = DISK_THRESHOLDS.start_gap / 2.0;
        to <= from || (to < self.mean_level + margin && from > self.mean_level - margin)
    }

    pub fn on_copy(&mut self, replica: &PartitionLoad, from: usize, to: usize) {
        self.append_rate_left -= replica.append_rate;
        self.used[from].amount -= replica.size as f64;
        self.used[to].amount += replica.size as f64;
        self.free[to] -= replica.size as f64;
    }
}
