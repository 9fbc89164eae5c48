//! Measures the load of a shard's replicas once per interval, and reports it to the controller's balancer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use futures_lite::future;

use super::ReplicaManager;
use crate::cluster::controller::{BrokerAndEpoch, DiskSpace, PartitionLoad, ReportLoad};
use crate::config::BalancerConfig;
use crate::model::{Map, PartitionId, Set, ShardId};
use crate::replica::partition::Partition;

/// Of the [`ReportLoad::PARTITIONS_MAX`], this many are chosen for their size. The others are the busiest.
const LARGEST_MAX: usize = 64;

/// Keeps the entries with the highest keys.
struct Top<T> {
    limit: usize,
    entries: BinaryHeap<Reverse<(u64, T)>>,
}

impl<T: Ord> Top<T> {
    fn new(limit: usize) -> Self {
        Self { limit, entries: BinaryHeap::new() }
    }

    fn offer(&mut self, key: u64, entry: T) {
        self.entries.push(Reverse((key, entry)));
        if self.entries.len() > self.limit {
            self.entries.pop();
        }
    }

    fn into_entries(self) -> impl Iterator<Item = T> {
        self.entries.into_iter().map(|Reverse((_, entry))| entry)
    }
}

/// Closing and opening a log needs its disk to work.
fn can_move(partition: &Partition) -> bool {
    partition.log().is_writable() && partition.log().first_corrupt_offset().is_none()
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
        let (mut since, mut was_enabled) = (self.host.now(), false);
        loop {
            let interval = self.balancer_config().interval;
            let has_new_interval = self.new_image.until(|| self.balancer_config().interval != interval);
            future::or(self.host.sleep_until(since + interval), has_new_interval).await;
            let (now, config) = (self.host.now(), self.balancer_config());
            let (load, busiest) = self.take_load(now - std::mem::replace(&mut since, now)).await;
            self.load.set(load);
            let has_other_cores = self.applied_image().node(self.id.node).is_some_and(|node| node.cores > 1);
            let is_enabled = config.balances_nodes || (config.balances_cores && has_other_cores);
            // One more report tells the controller that the balancer has been switched off.
            if std::mem::replace(&mut was_enabled, is_enabled) || is_enabled {
                // The next report replaces one that fails.
                _ = self.controller.report_load(self.build_report(config, load, busiest).await).await;
            }
        }
    }

    /// Returns the shard's load, and its busiest replicas. Takes time only for those that had traffic.
    async fn take_load(&self, elapsed: Duration) -> (u64, Map<PartitionId, PartitionLoad>) {
        let (image, active) = (self.applied_image(), self.replicas.borrow().shared().take_active());
        let per_second = |count: u64| (count as f64 / elapsed.as_secs_f64().max(0.001)) as u64;
        let (mut total, mut busiest) = (0, Top::new(ReportLoad::PARTITIONS_MAX - LARGEST_MAX));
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
            if load > 0 && can_move(&partition) {
                busiest
                    .offer(load, (id, load, leader_load, per_second(traffic.appended_bytes), partition.log().size()));
            }
        }
        let describe = |(partition, load, leader_load, append_rate, size)| {
            (partition, PartitionLoad { partition, load, leader_load, append_rate, size })
        };
        (total, busiest.into_entries().map(describe).collect())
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
        let (mut total, mut mounts) = (DiskSpace::default(), Set::default());
        for path in self.config.log_dirs.clone() {
            let host = self.host.clone();
            let inspect = async move { (host.disk().space(&path).await, host.raw_disk().mount_id(&path).await) };
            if let (Ok((size, free)), mount) = self.host.uncancellable(inspect).await
                && mount.ok().is_none_or(|mount| mounts.insert(mount))
            {
                total.add(size, free);
            }
        }
        total
    }
}
