//! The snapshot of one shard's metrics that a scrape collects.

use std::time::Duration;

use super::counters::ShardMetrics;
use crate::model::{Timestamp, TopicName};

/// A shard reports at most this many partitions, and as many topics and committed offsets.
pub const SERIES_MAX: usize = 5000;

#[derive(Default)]
pub struct MetricsSnapshot {
    pub metrics: ShardMetrics,
    pub cpu_time: Duration,
    pub stalled_jobs: u64,
    pub load: u64,
    pub connections: usize,
    pub memory_limit: usize,
    /// The name of each memory pool, and the bytes that it uses.
    pub memory_pools: Vec<(&'static str, usize)>,
    pub budgets: Vec<BudgetUsage>,
    pub replicas: usize,
    pub leaders: usize,
    /// This and the next count only the partitions that the shard leads.
    pub under_replicated: usize,
    pub under_min_isr: usize,
    /// This and the next count all its replicas.
    pub unwritable: usize,
    pub corrupt: usize,
    /// These are not counted in `replicas`.
    pub offline_replicas: usize,
    pub stored_bytes: u64,
    pub scrub: ScrubProgress,
    pub groups: usize,
    pub share_sessions: usize,
    pub share_partitions: usize,
    pub open_transactions: usize,
    pub oldest_transaction: Duration,
    /// The high watermarks of the partitions that it leads.
    pub high_watermarks: Vec<(TopicName, i32, i64)>,
    /// Each entry holds a group, a topic, a partition and an offset.
    pub committed_offsets: Vec<(String, String, i32, i64)>,
    pub topics: Vec<(TopicName, TopicBytes)>,
    /// How many high watermarks, topics and committed offsets are not reported.
    pub omitted_series: usize,
    /// Only shard 0 sets it.
    pub cluster: Option<ClusterSnapshot>,
}

impl MetricsSnapshot {
    pub fn new(metrics: ShardMetrics, cpu_time: Duration) -> Self {
        Self { metrics, cpu_time, ..Self::default() }
    }

    /// Drops the series that name a topic or a group.
    pub fn remove_names(&mut self) {
        self.high_watermarks.clear();
        self.committed_offsets.clear();
        self.topics.clear();
    }
}

pub struct TopicBytes {
    pub produced: u64,
    pub fetched: u64,
    pub stored: u64,
}

#[derive(Clone, Copy, Default)]
pub struct ScrubProgress {
    pub passes: u64,
    /// Summed over all passes.
    pub verified_bytes: u64,
    /// What the current pass has yet to verify.
    pub remaining_bytes: u64,
}

/// The usage of one of the budgets in a shard's memory pools.
pub struct BudgetUsage {
    pub name: &'static str,
    pub used: usize,
    pub limit: usize,
}

/// This node's view of the cluster, its disks and its certificates.
pub struct ClusterSnapshot {
    pub live_nodes: usize,
    pub fenced_nodes: usize,
    pub offline_partitions: usize,
    pub offline_log_dirs: usize,
    /// Each online log directory, with the total and free bytes of its file system.
    pub disks: Vec<(String, u64, u64)>,
    /// Each listener with TLS, and when the first certificate of its chain expires.
    pub certificates: Vec<(String, Timestamp)>,
}
