//! The configuration that a seed picks before the run starts: nodes, settings and topics.

use fastrand::Rng;

use super::checker::Partition;
use crate::storage::Limits;
use crate::testing::scenarios::cluster::Role::{self, Both, Broker, Controller};
use crate::testing::scenarios::cluster::{Cluster, World};

pub const CLUSTERS: &[&[Role]] = &[
    &[Both; 3],
    &[Both; 3],
    &[Both; 3],
    &[Both, Both, Both, Broker],
    &[Both; 5],
    &[Controller, Broker, Broker, Broker],
    &[Controller, Both, Both, Broker],
    &[Controller, Controller, Both, Broker, Broker],
];

/// Timeouts at a tenth of their defaults or less, so that each expires many times in a run of a few seconds.
const SHORT_TIMEOUTS: [&str; 12] = [
    "balancer.interval.ms=100",
    "balancer.min.load.bytes=0",
    "controller.quorum.election.timeout.ms=150",
    "controller.quorum.fetch.timeout.ms=300",
    "broker.heartbeat.interval.ms=150",
    "leader.imbalance.check.interval.seconds=2",
    "log.cleaner.backoff.ms=200",
    "log.cleaner.min.cleanable.ratio=0.01",
    "log.cleaner.delete.retention.ms=50",
    "log.segment.delete.delay.ms=100",
    "auto.create.topics.enable=false",
    "offsets.topic.segment.bytes=1048576",
];

/// One setting is picked from each row.
const CHOICES: [&[&str]; 11] = [
    &["balancer.log.dirs.enable=true", "balancer.log.dirs.enable=false"],
    &["balancer.nodes.enable=true", "balancer.nodes.enable=false"],
    // Without a value, silence is detected from the quorum's heartbeats.
    &["broker.session.timeout.ms=600", "broker.session.timeout.ms="],
    &["advertised.brokers=cores", "advertised.brokers=nodes"],
    &["replica.lag.time.max.ms=200", "replica.lag.time.max.ms=500", "replica.lag.time.max.ms=2000"],
    &["auto.leader.rebalance.enable=true", "auto.leader.rebalance.enable=false"],
    &[
        "replica.selector.class=",
        "replica.selector.class=RackAwareReplicaSelector",
        "replica.selector.class=AzAwareReplicaSelector",
    ],
    &[
        "metadata.log.max.record.bytes.between.snapshots=2000",
        "metadata.log.max.record.bytes.between.snapshots=1000000",
    ],
    &["offsets.topic.num.partitions=1", "offsets.topic.num.partitions=2"],
    &["log.dirs=/one", "log.dirs=/one", "log.dirs=/one,/two", "log.dirs=/one,/two,/three"],
    &["log.scrub.interval.ms=1500", "log.scrub.interval.ms=86400000"],
];

/// A node always has the first, which holds its metadata log.
pub const LOG_DIRS: [&str; 3] = ["/one", "/two", "/three"];

pub const PARTITIONS: [Partition; 4] = [
    Partition { topic: "plain", index: 0, is_compacted: false },
    Partition { topic: "plain", index: 1, is_compacted: false },
    Partition { topic: "synced", index: 0, is_compacted: false },
    Partition { topic: "compacted", index: 0, is_compacted: true },
];

#[derive(Debug)]
pub struct Shape {
    roles: &'static [Role],
    pub settings: Vec<&'static str>,
    /// Every log fsyncs before it acknowledges, so all nodes may lose power at once.
    pub syncs_everything: bool,
    grouped_logs_min: usize,
}

pub fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Shape {
    pub fn draw(rng: &mut Rng, clusters: &[&'static [Role]]) -> Self {
        let mut settings = CHOICES.map(|row| one_of(rng, row)).to_vec();
        let syncs_everything = rng.u8(..4) == 0;
        settings.extend(syncs_everything.then_some("log.flush.interval.messages=1"));
        // A run has few logs, so sync groups need a low threshold.
        let grouped_logs_min = one_of(rng, &[1, 2, Limits::GROUPED_LOGS_MIN, Limits::GROUPED_LOGS_MIN]);
        Self { roles: one_of(rng, clusters), settings, syncs_everything, grouped_logs_min }
    }

    pub fn build(&self, world: &World, rng: &mut Rng) -> Cluster {
        let mut cluster = Cluster::new(world, self.roles, &[&SHORT_TIMEOUTS, &self.settings[..]].concat());
        for node in cluster.nodes() {
            cluster[node].config.cores = Some(rng.u16(1..=2));
            cluster[node].grouped_logs_min = self.grouped_logs_min;
            // Small enough that journals wrap, and lagging followers must be served from disk.
            cluster[node].config.core_memory_bytes = one_of(rng, &[1 << 20, 4 << 20]);
        }
        cluster
    }
}

pub async fn create_topics(cluster: &Cluster, rng: &mut Rng) {
    // In a third of the runs, everything starts on the same cores, which leaves the balancer much to do.
    let (is_skewed, brokers) = (rng.u8(..3) == 0, Vec::from_iter(cluster.brokers().iter().take(3).map(|node| node.0)));
    let create = async |topic, partitions: usize, settings: &[(&str, &str)]| match is_skewed {
        true => cluster.place(topic, &vec![&brokers[..]; partitions], settings).await,
        false => cluster.create(topic, partitions as i32, settings).await,
    };
    let mut segments = || ("internal.segment.bytes", one_of(rng, &["3000", "50000", "10000000"]));
    create("plain", 2, &[segments()]).await;
    create("synced", 1, &[segments(), ("flush.messages", "1")]).await;
    create("compacted", 1, &[("internal.segment.bytes", "2000"), ("cleanup.policy", "compact")]).await;
}
