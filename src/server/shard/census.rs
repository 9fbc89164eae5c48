//! A shard's answers to whoever watches the node.

use std::time::Duration;

use super::Shard;
use crate::host::{Budget, yield_now};
use crate::metrics::{self, Census, ClusterCensus, Question, SERIES_MAX, Share};
use crate::model::ShardId;
use crate::replica::partition::Partition;

/// So many partitions are looked at before the shard's other tasks have a turn.
const PARTITIONS_PER_TURN: usize = 128;
const LABEL_BYTES_MAX: usize = 255;

impl Shard {
    /// It never completes.
    pub(super) async fn answer(&self, questions: flume::Receiver<Question>) {
        let broker = &self.api.broker;
        while let Ok(question) = questions.recv_async().await {
            match question {
                Question::IsLive(answer) => _ = answer.try_send(broker.image().is_live(broker.id)),
                Question::Census(answer) => _ = answer.try_send(Box::new(self.take_census().await)),
            }
        }
        std::future::pending().await
    }

    async fn take_census(&self) -> Census {
        let (api, mut census) = (&self.api, Census::new(metrics::with(Clone::clone), self.host().cpu_time()));
        census.stalled_jobs = self.host().watchdog().stalls();
        census.scrub = api.broker.scrub_progress();
        census.connections = self.roster.len();
        let share = |(name, budget): (_, &Budget)| Share { name, used: budget.used(), limit: budget.limit() };
        let shares = [("unwritten", &self.accepted), ("replies", &api.replies), ("records", &api.records)];
        census.shares = shares.into_iter().chain([("producers", &api.broker.producer_entries())]).map(share).collect();
        for some in api.broker.partitions_that(|_| true).chunks(PARTITIONS_PER_TURN) {
            some.iter().for_each(|partition| self.count_partition(partition, &mut census));
            yield_now().await;
        }
        self.count_groups(&mut census);
        let began = api.transactions.open_since();
        census.open_transactions = began.len();
        census.oldest_transaction =
            began.into_iter().min().map_or(Duration::ZERO, |it| self.host().wall_time().since(it));
        if api.broker.id.split().is_some_and(|(_, shard)| shard == ShardId(0)) {
            census.cluster = Some(self.survey_cluster().await);
        }
        census
    }

    fn count_partition(&self, partition: &Partition, census: &mut Census) {
        let (log, image) = (partition.log(), self.api.broker.applied_image());
        census.replicas += 1;
        census.stored_bytes += log.size();
        census.unwritable += usize::from(!log.is_writable());
        census.damaged += usize::from(log.damage().is_some());
        let known = image.topic_by_id(log.id().topic).zip(image.partition(log.id()));
        let Some((followers, (topic, state))) = partition.followers().zip(known) else { return };
        census.leaders += 1;
        census.under_replicated += usize::from(state.isr.len() + state.adding.len() < state.replicas.len());
        census.below_min_in_sync += usize::from(!followers.has_enough());
        match census.ends.len() {
            SERIES_MAX => census.left_out += 1,
            _ => census.ends.push((topic.name.clone(), log.id().index, partition.high_watermark().0)),
        }
    }

    fn count_groups(&self, census: &mut Census) {
        self.api.groups.glance(|groups| {
            for (id, group) in groups.iter() {
                let (offsets, count) = group.committed_offsets();
                let room = if id.len() > LABEL_BYTES_MAX { 0 } else { SERIES_MAX - census.committed.len() };
                census
                    .committed
                    .extend(offsets.take(room).map(|(topic, index, at)| (id.into(), topic.into(), index, at)));
                census.left_out += count.saturating_sub(room);
                census.groups += 1;
            }
        });
    }

    async fn survey_cluster(&self) -> ClusterCensus {
        let (broker, mut disks) = (&self.api.broker, Vec::new());
        for path in broker.config.log_dirs.clone() {
            let (host, name) = (broker.host.clone(), path.display().to_string());
            let space = broker.host.to_the_end(async move { host.disk().space(&path).await }).await;
            disks.extend(space.map(|(size, free)| (name, size, free)));
        }
        let image = broker.image();
        let fenced_nodes = image.nodes().filter(|node| node.is_fenced()).count();
        let offline_partitions = image.partitions().filter(|(.., state)| state.leader.is_none()).count();
        ClusterCensus { live_nodes: image.nodes().len() - fenced_nodes, fenced_nodes, offline_partitions, disks }
    }
}
