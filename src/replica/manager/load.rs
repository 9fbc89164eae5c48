//! Measures the load of a shard's replicas once per interval, and reports it to the controller's balancer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use futures_lite::future;

use super::ReplicaManager;
use crate::cluster::controller::{BrokerAndEpoch, DiskSpace, LogDirBalancer, PartitionLoad, ReportLoad};
use crate::config::BalancerConfig;
use crate::model::{Map, PartitionId, ShardId};
use crate::replica::partition::Partition;

/// Of the [`ReportLoad::PARTITIONS_MAX`], this many are chosen for their size. The others are the busiest.
pub(super) const LARGEST_MAX: usize = 64;

/// Keeps the entries with the highest keys.
pub(super) struct Top<T> {
    limit: usize,
    entries: BinaryHeap<Reverse<(u64, T)>>,
}

impl<T: Ord> Top<T> {
    pub fn new(limit: usize) -> Self {
        Self { limit, entries: BinaryHeap::new() }
    }

    pub fn offer(&mut self, key: u64, entry: T) {
        self.entries.push(Reverse((key, entry)));
        if self.entries.len() > self.limit {
            self.entries.pop();
        }
    }

    pub fn into_entries(self) -> impl Iterator<Item = T> {
        self.entries.into_iter().map(|Reverse((_, entry))| entry)
    }
}

/// Closing and opening a log needs its disk to work.
pub(super) fn can_move(partition: &Partition) -> bool {
    partition.log().is_writable() && partition.log().first_corrupt_offset().is_none()
}

/// The traffic of a shard in one interval.
pub(super) struct ShardLoad {
    total: u64,
    /// The bytes per second that are appended in each log dir.
    pub append_rates: Vec<u64>,
    pub busiest: Map<PartitionId, PartitionLoad>,
}

impl ReplicaManager {
    /// The shard's load in the last interval, in bytes per second.
    pub fn load(&self) -> u64 {
        self.load.get()
    }

    fn balancer_config(&self) -> BalancerConfig {
        self.applied_image().layers(&self.config).balancer()
    }

    /// Never completes.
    pub async fn report_load(&self) {
        let (mut since, mut was_enabled, mut log_dir_balancer) = (self.host.now(), false, LogDirBalancer::default());
        loop {
            let interval = self.balancer_config().interval;
            let has_new_interval = self.new_image.until(|| self.balancer_config().interval != interval);
            future::or(self.host.sleep_until(since + interval), has_new_interval).await;
            let (now, config) = (self.host.now(), self.balancer_config());
            let load = self.take_load(now - std::mem::replace(&mut since, now)).await;
            self.load.set(load.total);
            self.balance_log_dirs(config, &load, &mut log_dir_balancer).await;
            let has_other_cores = self.applied_image().node(self.id.node).is_some_and(|node| node.cores > 1);
            let is_enabled = config.balances_nodes || (config.balances_cores && has_other_cores);
            // One more report tells the controller that the balancer has been switched off.
            if std::mem::replace(&mut was_enabled, is_enabled) || is_enabled {
                // The next report replaces one that fails.
                _ = self.controller.report_load(self.build_report(config, load.total, load.busiest).await).await;
            }
        }
    }

    /// Takes time only for the replicas that had traffic.
    async fn take_load(&self, elapsed: Duration) -> ShardLoad {
        let (image, active) = (self.applied_image(), self.replicas.borrow().shared().take_active());
        let per_second = |count: u64| (count as f64 / elapsed.as_secs_f64().max(0.001)) as u64;
        let (mut total, mut busiest) = (0, Top::new(ReportLoad::PARTITIONS_MAX - LARGEST_MAX));
        let mut append_rates = vec![0; self.config.log_dirs.len()];
        for id in active {
            self.host.yield_if_due().await;
            let Some(partition) = self.partition(id) else { continue };
            let traffic = partition.take_traffic();
            // A replica that is catching up has a load that will not last.
            let Some(state) = image.partition(id).filter(|state| state.isr.contains(&self.id)) else { continue };
            let (appends, fetches) = (per_second(traffic.append_load), per_second(traffic.fetch_load));
            // Sending a batch to a follower costs about half as much as appending it.
            let sends = appends * (state.isr.len() as u64 - 1) / 2;
            let (load, leader_load) = if state.leader == Some(self.id) {
                (appends + fetches + sends, fetches + sends)
            } else {
                (appends + fetches, 0)
            };
            total += load;
            append_rates[self.replicas.borrow().dir_of(&partition)] += per_second(traffic.appended_bytes);
            if load > 0 && can_move(&partition) {
                busiest
                    .offer(load, (id, load, leader_load, per_second(traffic.appended_bytes), partition.log().size()));
            }
        }
        let describe = |(partition, load, leader_load, append_rate, size)| {
            (partition, PartitionLoad { partition, load, leader_load, append_rate, size })
        };
        ShardLoad { total, append_rates, busiest: busiest.into_entries().map(describe).collect() }
    }

    async fn build_report(
        &self,
        config: BalancerConfig,
        load: u64,
        mut listed: Map<PartitionId, PartitionLoad>,
    ) -> ReportLoad {
        let (mut stored_bytes, mut largest) = (0, Top::new(LARGEST_MAX));
        if config.balances_nodes {
            for partition in self.partitions_where(|partition| partition.log().size() > 0) {
                let (id, size) = (partition.log().id(), partition.log().size());
                stored_bytes += size;
                if can_move(&partition) {
                    largest.offer(size, (id, size));
                }
                self.host.yield_if_due().await;
            }
        }
        for (partition, size) in largest.into_entries() {
            listed.entry(partition).or_insert(PartitionLoad { partition, size, ..PartitionLoad::default() });
        }
        ReportLoad {
            core: BrokerAndEpoch { broker: self.id, broker_epoch: self.broker_epoch },
            settings: config.into(),
            load,
            stored_bytes,
            disks: if self.id.shard == ShardId(0) { self.disk_space().await } else { DiskSpace::default() },
            partitions: listed.into_values().collect(),
        }
    }

    async fn disk_space(&self) -> DiskSpace {
        let (mut total, dirs) = (DiskSpace::default(), self.log_dir_space().await);
        dirs.iter()
            .filter(|dir| !dir.shares_file_system)
            .flat_map(|dir| dir.space)
            .for_each(|(size, free)| total.add(size, free));
        total
    }
}
