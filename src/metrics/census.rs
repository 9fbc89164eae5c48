//! What one shard finds when it is asked.

use std::time::Duration;

use super::meters::Meters;
use crate::model::TopicName;

/// A shard reports at most so many partitions, and as many offsets of groups.
pub const SERIES_MAX: usize = 5000;

#[derive(Default)]
pub struct Census {
    pub meters: Meters,
    pub cpu_time: Duration,
    pub stalled_jobs: u64,
    pub connections: usize,
    pub shares: Vec<Share>,
    pub replicas: usize,
    pub leaders: usize,
    /// These two are of the partitions that it leads.
    pub under_replicated: usize,
    pub below_min_in_sync: usize,
    /// These two are of all its replicas.
    pub unwritable: usize,
    pub damaged: usize,
    pub stored_bytes: u64,
    pub scrub: ScrubProgress,
    pub groups: usize,
    pub open_transactions: usize,
    pub oldest_transaction: Duration,
    /// The high watermarks of the partitions that it leads.
    pub ends: Vec<(TopicName, i32, i64)>,
    /// Groups, topics, partitions and offsets.
    pub committed: Vec<(String, String, i32, i64)>,
    /// How many of those two kinds are not reported.
    pub left_out: usize,
    /// Only shard 0 takes it.
    pub cluster: Option<ClusterCensus>,
}

impl Census {
    pub fn new(meters: Meters, cpu_time: Duration) -> Self {
        Self { meters, cpu_time, ..Self::default() }
    }

    /// Drops whatever names a topic or a group.
    pub fn remove_names(&mut self) {
        self.ends.clear();
        self.committed.clear();
    }
}

#[derive(Clone, Copy, Default)]
pub struct ScrubProgress {
    pub passes: u64,
    /// In all passes.
    pub verified_bytes: u64,
    /// What the pass that is under way has yet to verify.
    pub remaining_bytes: u64,
}

/// One of the shares of a shard's memory.
pub struct Share {
    pub name: &'static str,
    pub used: usize,
    pub limit: usize,
}

/// The cluster as this node knows it, and the node's disks.
pub struct ClusterCensus {
    pub live_nodes: usize,
    pub fenced_nodes: usize,
    pub offline_partitions: usize,
    /// Each log dir with the size of its file system, and what is free in that.
    pub disks: Vec<(String, u64, u64)>,
}
