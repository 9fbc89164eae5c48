//! Answers a shard's health and metrics queries.

use std::time::Duration;

use super::Shard;
use crate::host::{Budget, Pool, yield_now};
use crate::metrics::{self, BudgetUsage, ClusterSnapshot, MetricsSnapshot, Query, SERIES_MAX, TopicBytes};
use crate::model::ShardId;
use crate::replica::partition::Partition;

/// Yield to the shard's other tasks after inspecting this many partitions.
const PARTITIONS_PER_YIELD: usize = 128;
const LABEL_BYTES_MAX: usize = 255;

impl Shard {
    /// Never completes.
    pub(super) async fn serve_queries(&self, queries: flume::Receiver<Query>) {
        let broker = &self.api.broker;
        let is_live = || broker.image().is_live(broker.id);
        metrics::serve_queries(queries, is_live, async || self.take_snapshot().await).await
    }

    async fn take_snapshot(&self) -> MetricsSnapshot {
        let (api, mut snapshot) =
            (&self.api, MetricsSnapshot::new(metrics::with(Clone::clone), self.host().cpu_time()));
        snapshot.stalled_jobs = self.host().watchdog().stalls();
        snapshot.scrub = api.broker.scrub_progress();
        snapshot.load = api.broker.load();
        snapshot.connections = self.connections.len();
        snapshot.offline_replicas = api.broker.offline_replicas();
        self.count_memory(&mut snapshot);
        for some in api.broker.partitions_where(|_| true).chunks(PARTITIONS_PER_YIELD) {
            some.iter().for_each(|partition| self.count_partition(partition, &mut snapshot));
            yield_now().await;
        }
        self.count_topics(&mut snapshot).await;
        self.count_groups(&mut snapshot);
        (snapshot.share_sessions, snapshot.share_partitions) = (api.share_sessions.len(), api.share_partitions.len());
        let began = api.transactions.open_since();
        snapshot.open_transactions = began.len();
        snapshot.oldest_transaction =
            began.into_iter().min().map_or(Duration::ZERO, |it| self.host().wall_time().since(it));
        if api.broker.id.shard == ShardId(0) {
            snapshot.cluster = Some(self.cluster_snapshot().await);
        }
        snapshot
    }

    fn count_memory(&self, snapshot: &mut MetricsSnapshot) {
        let (api, pools) = (&self.api, self.api.broker.memory());
        snapshot.memory_limit = pools.limit();
        snapshot.memory_pools = Pool::ALL.map(|pool| (pool.name(), pools.used(pool))).into();
        let budgets = [
            ("requests", self.receive_pool.budget()),
            ("unwritten", &api.accepted),
            ("replies", &api.replies),
            ("records", &api.records),
            ("producers", &api.broker.producer_entries()),
            ("groups", api.groups.shared().limits().memory()),
            ("share_partitions", api.share_partitions.limits().memory()),
            ("transactions", api.transactions.memory()),
        ];
        let usage = |(name, budget): (_, &Budget)| BudgetUsage { name, used: budget.used(), limit: budget.limit() };
        snapshot.budgets = budgets.map(usage).into();
        if api.forwarder.is_some() {
            let forwarded = [("forwarded_out", &api.forwarded_out), ("forwarded_in", &api.forwarded_in)];
            snapshot.budgets.extend(forwarded.map(usage));
        }
    }

    fn count_partition(&self, partition: &Partition, snapshot: &mut MetricsSnapshot) {
        let (log, image) = (partition.log(), self.api.broker.applied_image());
        snapshot.replicas += 1;
        snapshot.stored_bytes += log.size();
        snapshot.unwritable += usize::from(!log.is_writable());
        snapshot.corrupt += usize::from(log.first_corrupt_offset().is_some());
        let known = image.topic_by_id(log.id().topic).zip(image.partition(log.id()));
        let Some((followers, (topic, state))) = partition.followers().zip(known) else { return };
        snapshot.leaders += 1;
        snapshot.under_replicated += usize::from(state.isr.len() + state.adding.len() < state.replicas.len());
        snapshot.under_min_isr += usize::from(!followers.has_min_isr());
        match snapshot.high_watermarks.len() {
            SERIES_MAX => snapshot.omitted_series += 1,
            _ => snapshot.high_watermarks.push((topic.name.clone(), log.id().index, partition.high_watermark().0)),
        }
    }

    async fn count_topics(&self, snapshot: &mut MetricsSnapshot) {
        let broker = &self.api.broker;
        for topic in broker.applied_image().topics().filter_map(|topic| broker.topic_by_id(topic.id)) {
            let replicas = (0..topic.metadata.partitions.len() as i32).filter_map(|index| topic.partition(index));
            let stored = replicas.map(|partition| partition.log().size()).reduce(|sum, size| sum + size);
            let (produced, fetched) = (topic.traffic.produced_bytes.get(), topic.traffic.fetched_bytes.get());
            if snapshot.topics.len() == SERIES_MAX {
                snapshot.omitted_series += usize::from(stored.is_some());
            } else if stored.is_some() || produced + fetched > 0 {
                let bytes = TopicBytes { produced, fetched, stored: stored.unwrap_or(0) };
                snapshot.topics.push((topic.metadata.name.clone(), bytes));
            }
            broker.host.yield_if_due().await;
        }
    }

    fn count_groups(&self, snapshot: &mut MetricsSnapshot) {
        self.api.groups.peek_all(|groups| {
            for (id, group) in groups.iter() {
                let (offsets, count) = group.committed_offsets();
                let room = if id.len() > LABEL_BYTES_MAX { 0 } else { SERIES_MAX - snapshot.committed_offsets.len() };
                snapshot
                    .committed_offsets
                    .extend(offsets.take(room).map(|(topic, index, at)| (id.into(), topic.into(), index, at)));
                snapshot.omitted_series += count.saturating_sub(room);
                snapshot.groups += 1;
            }
        });
    }

    async fn cluster_snapshot(&self) -> ClusterSnapshot {
        let (broker, mut disks) = (&self.api.broker, Vec::new());
        let online = broker.node_shared.log_dirs.online();
        let offline_log_dirs = broker.config.log_dirs.len() - online.len();
        for path in online {
            let (host, name) = (broker.host.clone(), path.display().to_string());
            let space = broker.host.uncancellable(async move { host.disk().space(&path).await }).await;
            disks.extend(space.map(|(size, free)| (name, size, free)));
        }
        let image = broker.image();
        let fenced_nodes = image.nodes().filter(|node| node.is_fenced()).count();
        let offline_partitions = image.partitions().filter(|(.., state)| state.leader.is_none()).count();
        ClusterSnapshot {
            live_nodes: image.nodes().len() - fenced_nodes,
            fenced_nodes,
            offline_partitions,
            offline_log_dirs,
            disks,
            certificates: broker.security.certificate_expiries(),
        }
    }
}
