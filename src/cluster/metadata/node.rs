//! A node as the cluster knows it.

use std::ops::RangeInclusive;

use crate::config::Config;
use crate::model::{BrokerId, Incarnation, NodeId, ShardId, Uuid};
use crate::protocol::wire::{choice, message};

/// The versions of the messages between nodes that this release speaks.
pub const PEER_VERSIONS: RangeInclusive<i16> = 0..=0;

choice! {
    #[derive(Copy)]
    pub enum Standing {
        /// It is starting, has stopped, or has fallen silent. It leads nothing, and is in no ISR.
        Fenced = 0,
        Live = 1,
        /// It is about to stop, and keeps only the leaderships that nobody can take.
        Leaving = 2,
    }
}

message! {
    /// A node as it last registered.
    pub struct Node {
        id: NodeId,
        rack: Option<String>,
        cores: u16,
        port_step: u16,
        endpoints: Vec<Endpoint>,
        /// The controller sets this and the next.
        incarnation: Incarnation [..] tag 0,
        standing: Standing [..] tag 1,
        /// Names the data folders. A node that was wiped has another.
        folder: Uuid [..] tag 2,
        /// Changes when unsynced writes may have been lost: by a reboot, a new mount or a failed fsync.
        boot: Uuid [..] tag 3,
        /// Drawn at each start, so that a registration which is sent twice counts once.
        process: Uuid [..] tag 4,
        peer_version_min: i16 [..] tag 5 = 0,
        peer_version_max: i16 [..] tag 6 = 0,
        /// The default of its file, or 0 if that sets none.
        min_insync_replicas: i32 [..] tag 7 = 1,
        /// It is blank if the node, or the controller that registered it, is of a release without this field.
        static_config: StaticConfig [..] tag 16,
    }

    /// The settings of a broker's file that the controller acts on. `None` leaves one to the controller's own file.
    pub struct StaticConfig {
        unclean_leader_election: Option<bool>,
        auto_leader_rebalance: Option<bool>,
        leader_rebalance_seconds: Option<i32>,
        session_timeout_ms: Option<i32>,
        core_memory_bytes: Option<i64>,
        cleanup_policy: Option<String>,
        /// Whether it leaves `offsets.topic.replication.factor` unset.
        has_automatic_offsets_replicas: bool,
        /// Likewise for `transaction.state.log.replication.factor`.
        has_automatic_transaction_replicas: bool,
    }

    /// The advertised address of one listener on shard 0.
    pub struct Endpoint {
        listener: String,
        host: String,
        port: u16,
    }
}

impl StaticConfig {
    pub fn of(config: &Config) -> Self {
        let (topics, interval) = (&config.topic_defaults, config.cluster.leader_rebalance_interval);
        Self {
            unclean_leader_election: Some(topics.unclean_leader_election)
                .filter(|_| config.is_explicit("unclean.leader.election.enable")),
            auto_leader_rebalance: Some(interval.is_some())
                .filter(|_| config.is_explicit("auto.leader.rebalance.enable")),
            leader_rebalance_seconds: (interval.map(|interval| interval.as_secs() as i32))
                .filter(|_| config.is_explicit("leader.imbalance.check.interval.seconds")),
            session_timeout_ms: Some(config.cluster.session_timeout.as_millis() as i32)
                .filter(|_| config.is_explicit("broker.session.timeout.ms")),
            // The broker applies these two itself, so its defaults count too.
            core_memory_bytes: Some(config.core_memory_bytes as i64),
            cleanup_policy: Some(topics.cleanup.to_string()),
            has_automatic_offsets_replicas: config.groups.offsets_topic_replication_factor.is_none(),
            has_automatic_transaction_replicas: config.transactions.topic_replication_factor.is_none(),
        }
    }
}

impl Node {
    pub fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        (0..self.cores).map(|shard| self.id.broker(ShardId(shard)))
    }

    /// The advertised host and port of every listener on every core. Host names ignore case.
    pub fn addresses(&self) -> impl Iterator<Item = (String, u32)> {
        self.endpoints.iter().flat_map(|endpoint| {
            let port = |core| u32::from(endpoint.port) + u32::from(core) * u32::from(self.port_step);
            (0..self.cores).map(move |core| (endpoint.host.to_ascii_lowercase(), port(core)))
        })
    }

    pub fn is_fenced(&self) -> bool {
        self.standing == Standing::Fenced
    }
}
