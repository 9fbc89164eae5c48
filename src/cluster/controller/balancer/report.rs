//! What each core reports to the balancer, and the average of several reports.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::cluster::controller::BrokerAndEpoch;
use crate::cluster::metadata::Image;
use crate::config::{BALANCER_INTERVAL_MS_MIN, BalancerConfig};
use crate::model::{BrokerId, PartitionId};
use crate::protocol::wire::message;

/// An average keeps this many partitions per core. Any others count only towards the core's load.
const AVERAGED_MAX: usize = 2 * ReportLoad::PARTITIONS_MAX;

message! {
    /// One core's last interval. Loads are in bytes per second, with a fixed amount for each batch and each fetch.
    pub struct ReportLoad {
        core: BrokerAndEpoch,
        settings: BalancerSettings,
        load: u64,
        /// 0 unless the node balances between nodes.
        stored_bytes: u64,
        /// Only shard 0 sets it.
        disks: DiskSpace,
        /// The busiest and the largest of the replicas that could move.
        partitions: Vec<PartitionLoad>,
    }

    /// A node's [`BalancerConfig`].
    #[derive(Copy)]
    pub struct BalancerSettings {
        balances_cores: bool,
        balances_nodes: bool,
        interval_ms: u32,
        min_load: u64,
        rate: u64,
    }

    /// The sum over the file systems of a node's log directories.
    #[derive(Copy)]
    pub struct DiskSpace {
        size: u64,
        free: u64,
        /// Whether any of them has less than 1% free.
        is_any_full: bool,
    }

    #[derive(Copy)]
    pub struct PartitionLoad {
        partition: PartitionId,
        load: u64,
        /// The part of `load` that moves with the leadership. It is 0 on a follower.
        leader_load: u64,
        /// In plain bytes per second.
        append_rate: u64,
        size: u64,
    }
}

impl ReportLoad {
    pub const PARTITIONS_MAX: usize = 256;
}

impl From<BalancerConfig> for BalancerSettings {
    fn from(BalancerConfig { balances_cores, balances_nodes, interval, min_load, rate, .. }: BalancerConfig) -> Self {
        Self { balances_cores, balances_nodes, interval_ms: interval.as_millis() as u32, min_load, rate }
    }
}

impl BalancerSettings {
    pub fn interval(self) -> Duration {
        Duration::from_millis(u64::from(self.interval_ms).max(BALANCER_INTERVAL_MS_MIN as u64))
    }
}

impl DiskSpace {
    pub fn add(&mut self, size: u64, free: u64) {
        (self.size, self.free) = (self.size.saturating_add(size), self.free.saturating_add(free));
        self.is_any_full |= free < size / 100;
    }
}

/// The reports of all cores of one node, or of all nodes, or of one node's log directories.
pub type Reports<'a, Place = BrokerId> = BTreeMap<Place, &'a ReportLoad>;

/// Whether over a tenth of some core's load comes from replicas or leaderships that it no longer has.
pub fn are_outdated(reports: &Reports<'_>, image: &Image) -> bool {
    reports.iter().any(|(broker, report)| {
        let departed = |it: &PartitionLoad| match image.partition(it.partition) {
            Some(state) if state.leader == Some(*broker) => 0,
            Some(state) if state.replicas.contains(broker) => it.leader_load,
            _ => it.load,
        };
        report.partitions.iter().map(departed).fold(0, u64::saturating_add) > report.load / 10
    })
}

/// The mean loads of several rounds of reports, with the sizes and settings of the last.
pub struct AverageLoad<Place> {
    rounds: u64,
    places: BTreeMap<Place, ReportLoad>,
}

impl<Place: Copy + Ord> AverageLoad<Place> {
    pub fn new() -> Self {
        Self { rounds: 0, places: BTreeMap::new() }
    }

    pub fn add(&mut self, reports: &Reports<'_, Place>) {
        let earlier = u128::from(self.rounds);
        self.rounds += 1;
        let mean = |mean: u64, next: u64| ((u128::from(mean) * earlier + u128::from(next)) / (earlier + 1)) as u64;
        let mut previous = std::mem::take(&mut self.places);
        for (&place, &report) in reports {
            let before = previous.remove(&place).unwrap_or_default();
            let mut pairs: BTreeMap<_, _> = before.partitions.iter().map(|&it| (it.partition, (it, None))).collect();
            for &next in &report.partitions {
                if pairs.len() < AVERAGED_MAX || pairs.contains_key(&next.partition) {
                    pairs.entry(next.partition).or_default().1 = Some(next);
                }
            }
            let merge = |(partition, (before, next)): (_, (PartitionLoad, Option<PartitionLoad>))| {
                let next = next.unwrap_or(PartitionLoad { size: before.size, ..PartitionLoad::default() });
                PartitionLoad {
                    partition,
                    load: mean(before.load, next.load),
                    leader_load: mean(before.leader_load, next.leader_load),
                    append_rate: mean(before.append_rate, next.append_rate),
                    size: next.size,
                }
            };
            let (load, partitions) = (mean(before.load, report.load), pairs.into_iter().map(merge).collect());
            self.places.insert(place, ReportLoad { load, partitions, ..*report });
        }
    }

    pub fn reports(&self) -> Reports<'_, Place> {
        self.places.iter().map(|(&place, report)| (place, report)).collect()
    }
}
