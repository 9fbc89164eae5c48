//! Collects the load and size of a node's log dirs from its shards, and starts the moves that the balancer plans.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use super::ReplicaManager;
use super::load::{LARGEST_MAX, ShardLoad, Top, can_move};
use crate::cluster::controller::{LogDirBalancer, PartitionLoad, ReportLoad};
use crate::config::BalancerConfig;
use crate::metrics;
use crate::model::ShardId;

/// Each shard's latest part of each log dir's report.
#[derive(Clone, Default)]
pub struct LogDirLoads(Arc<Mutex<BTreeMap<ShardId, Vec<ReportLoad>>>>);

impl LogDirLoads {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<ShardId, Vec<ReportLoad>>> {
        self.0.lock().expect("a panic aborts")
    }
}

impl ReplicaManager {
    /// Every shard calls this once per interval, and shard 0 plans.
    pub(super) async fn balance_log_dirs(
        &self,
        config: BalancerConfig,
        load: &ShardLoad,
        balancer: &mut LogDirBalancer,
    ) {
        let loads = &self.node_shared.log_dir_loads;
        if !config.balances_log_dirs || !self.node_shared.log_dirs.has_several_dirs() {
            loads.lock().remove(&self.id.shard);
            return balancer.restart();
        }
        let own = self.measure_log_dirs(load).await;
        loads.lock().insert(self.id.shard, own);
        if self.id.shard == ShardId(0) {
            self.plan_log_dir_moves(config, balancer).await;
        }
    }

    async fn measure_log_dirs(&self, load: &ShardLoad) -> Vec<ReportLoad> {
        let mut dirs =
            Vec::from_iter(load.append_rates.iter().map(|&load| ReportLoad { load, ..ReportLoad::default() }));
        let mut largest = Vec::from_iter(dirs.iter().map(|_| Top::new(LARGEST_MAX)));
        let image = self.applied_image();
        for partition in self.partitions_where(|partition| partition.log().size() > 0) {
            let (id, size, dir) =
                (partition.log().id(), partition.log().size(), self.replicas.borrow().dir_of(&partition));
            dirs[dir].stored_bytes += size;
            // A move would make a coordinator load all its state again.
            if can_move(&partition) && image.topic_by_id(id.topic).is_some_and(|topic| !topic.is_internal()) {
                match load.busiest.get(&id) {
                    Some(&busy) => dirs[dir].partitions.push(busy),
                    None => largest[dir].offer(size, (id, size)),
                }
            }
            self.host.yield_if_due().await;
        }
        for (dir, largest) in dirs.iter_mut().zip(largest) {
            let describe = |(partition, size)| PartitionLoad { partition, size, ..PartitionLoad::default() };
            dir.partitions.extend(largest.into_entries().map(describe));
        }
        dirs
    }

    async fn plan_log_dir_moves(&self, config: BalancerConfig, balancer: &mut LogDirBalancer) {
        let (spaces, image, wanted) = (self.log_dir_space().await, self.image(), &self.node_shared.wanted_dirs);
        let of_shards = self.node_shared.log_dir_loads.lock().clone();
        let is_moving = wanted.partitions().into_iter().any(|id| self.replicas.borrow().is_on_this_node(id));
        if is_moving || image.node(self.id.node).is_none_or(|node| of_shards.len() < node.cores.into()) {
            return balancer.restart();
        }
        let mut dirs = BTreeMap::new();
        for (index, (size, free)) in spaces.iter().enumerate().filter_map(|(index, dir)| Some((index, dir.space?))) {
            let mut sum = ReportLoad { settings: config.into(), ..ReportLoad::default() };
            sum.disks.add(size, free);
            for part in of_shards.values().map(|dirs| &dirs[index]) {
                (sum.load, sum.stored_bytes) = (sum.load + part.load, sum.stored_bytes + part.stored_bytes);
                sum.partitions.extend(&part.partitions);
            }
            dirs.insert(index, sum);
        }
        let (layers, paths) = (image.layers(&self.config), &self.config.log_dirs);
        let reports = dirs.iter().map(|(&index, report)| (index, report)).collect();
        for (id, to) in balancer.on_round(&reports, |index| layers.is_cordoned(&paths[index])) {
            let Some(topic) = image.topic_by_id(id.topic) else { continue };
            tracing::info!("the balancer moves {}-{} to {}", topic.name, id.index, paths[to].display());
            metrics::with(|meters| meters.balancer_log_dir_moves.add(1));
            wanted.insert(id, &paths[to]);
        }
    }
}
