//! The kinds of workload: the fields of each, and the brokers that it can run on.

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::requests;
use super::scale::PARTITIONS_PER_TOPIC;
use super::suite::Product;
use super::traffic::{NODES, RequestType, Traffic};

/// A fetch takes up to 1 MiB from each of 16 partitions, and none may find the end of its partition and wait.
const LAG_MB_MIN: u32 = 20;

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case", deny_unknown_fields)]
pub enum Kind {
    Traffic(Traffic),
    /// Producers and consumers alternate: so much is written, and then read until the consumers are `lag_mb` behind.
    LaggingConsumer {
        lag_mb: u32,
        step_mb: u32,
    },
    /// Kafka's own ProducerPerformance, ConsumerPerformance and EndToEndLatency.
    KafkaTools {
        records: u32,
    },
    /// What a client pays for keyed records at a fixed rate, if ringmill advertises so many cores.
    ClientCost {
        client: Client,
        cores: u8,
        partitions: u16,
        rate: u32,
    },
    /// A producer with its default settings, on three replicas, at this share of its highest rate on Kafka.
    ClientLoad {
        client: Client,
        share: f64,
    },
    /// Times each request of [`requests::cases`], or those that are named, with so many partitions, groups and so on.
    Requests {
        size: u16,
        #[serde(default)]
        only: Vec<String>,
    },
    /// The same traffic without an authorizer, with ACLs and with Ranger.
    Authorizers(Traffic),
    /// Starts on an empty directory, and does nothing.
    Idle {},
    /// Stores so much, is killed, and starts again.
    Recovery {
        gb: u16,
    },
    /// Writes a record to each partition, and then does nothing.
    Partitions {
        count: u16,
        files_max: u64,
    },
    /// The same, on a cluster.
    ReplicatedPartitions {
        count: u16,
    },
    /// Creates topics one at a time, beside so many others.
    TopicCreation {
        among: u32,
    },
    /// Writes a record to each partition, is stopped, starts, writes again, is killed, and starts again.
    Restarts {
        partitions: u32,
    },
    /// Takes the latency of one topic while another is cleaned up.
    Cleanup {
        policy: Policy,
    },
    /// The members of a group all join at once.
    Group {
        members: u16,
        partitions: u16,
    },
    /// Each node of a cluster in turn is stopped, while a client writes.
    Outage {
        signal: OutageSignal,
    },
}

/// The signal that a node gets.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OutageSignal {
    Term,
    Kill,
    Stop,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    Compact,
    Delete,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Client {
    Java,
    Librdkafka,
}

impl Kind {
    pub fn check(&self, product: Product) -> Result<()> {
        let is_positive = match *self {
            Self::Traffic(ref traffic) | Self::Authorizers(ref traffic) => traffic.check().map(|()| true)?,
            Self::LaggingConsumer { lag_mb, step_mb } => {
                ensure!(lag_mb >= LAG_MB_MIN, "lag_mb must be at least {LAG_MB_MIN}");
                step_mb > 0
            }
            Self::ClientLoad { share, .. } => {
                ensure!((0.01..=1.0).contains(&share), "share must be from 0.01 to 1");
                true
            }
            Self::Requests { size, ref only } => requests::check(size, only).map(|()| size > 0)?,
            Self::KafkaTools { records } => records > 0,
            Self::ClientCost { cores, partitions, rate, .. } => cores > 0 && partitions > 0 && rate > 0,
            Self::Recovery { gb: count } | Self::Partitions { count, .. } | Self::ReplicatedPartitions { count } => {
                count > 0
            }
            Self::Group { members, partitions } => members > 0 && partitions >= members,
            Self::Restarts { partitions } => {
                let is_whole = (partitions as usize).is_multiple_of(PARTITIONS_PER_TOPIC);
                ensure!(is_whole, "partitions must be a multiple of {PARTITIONS_PER_TOPIC}");
                partitions > 0
            }
            Self::Idle {} | Self::TopicCreation { .. } | Self::Cleanup { .. } | Self::Outage { .. } => true,
        };
        ensure!(is_positive, "counts must be above 0, and a group needs a partition for each member");
        match (self, product) {
            (Self::Traffic(traffic), Product::Bare) => {
                ensure!(
                    traffic.is_plain() && traffic.replicas == 1,
                    "bare has no tls, transactions, backlog or replicas"
                );
                ensure!(traffic.request == RequestType::Produce, "bare takes only produce");
            }
            (_, Product::Bare) => bail!("bare takes only traffic"),
            (Self::Authorizers(traffic), _) => {
                let is_plain = !traffic.tls && !traffic.transactional && traffic.groups == 0 && traffic.replicas == 1;
                ensure!(is_plain && product == Product::Ringmill, "authorizers takes plain producers, on ringmill");
            }
            (Self::ClientCost { cores, .. } | Self::Traffic(Traffic { cores, .. }), Product::Kafka) => {
                ensure!(*cores == 1, "Kafka is one broker")
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether it needs only a broker's address, and so can run against any cluster.
    pub fn suits_any_cluster(&self) -> bool {
        match self {
            Self::Traffic(traffic) => !traffic.tls && traffic.busy_poll_us == 0 && traffic.cores == 1,
            kind => matches!(kind, Self::LaggingConsumer { .. } | Self::KafkaTools { .. }),
        }
    }

    /// Whether it runs on a warmed Kafka that other workloads use too.
    pub fn shares_kafka(&self) -> bool {
        matches!(
            self,
            Self::Traffic(_)
                | Self::LaggingConsumer { .. }
                | Self::KafkaTools { .. }
                | Self::ClientCost { .. }
                | Self::ClientLoad { .. }
        )
    }

    pub fn has_share_groups(&self) -> bool {
        matches!(self, Self::Traffic(traffic) if traffic.is_share())
    }

    pub fn nodes(&self) -> usize {
        match self {
            Self::Traffic(traffic) => traffic.replicas,
            Self::ClientLoad { .. } | Self::Outage { .. } | Self::ReplicatedPartitions { .. } => NODES,
            _ => 1,
        }
    }
}
