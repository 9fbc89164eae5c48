//! A node's registration in the cluster metadata.

use std::ops::RangeInclusive;

use crate::config::Config;
use crate::model::{BrokerEpoch, BrokerId, NodeId, PartitionId, ShardId, Uuid};
use crate::protocol::wire::{choice, message};

/// The versions of the inter-node protocol that this release supports. Version 1 adds listeners with one
/// broker per node, node ids from 10000 on, and further metadata records and controller commands. Version 2 adds
/// fsync promises, quorum recovery and the balancer.
pub const PEER_VERSIONS: RangeInclusive<i16> = 0..=2;

choice! {
    #[derive(Copy)]
    pub enum BrokerState {
        /// The node is starting, has stopped, or its session has expired. It leads nothing, and is in no ISR.
        Fenced = 0,
        Unfenced = 1,
        /// The node is about to stop, and keeps only the leaderships that have no successor.
        ControlledShutdown = 2,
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
        /// The controller sets this field and `state`.
        broker_epoch: BrokerEpoch [..] tag 0,
        state: BrokerState [..] tag 1,
        /// Identifies the data directories. It changes when the node is wiped.
        directory_id: Uuid [..] tag 2,
        /// Changes when writes that were not fsynced may have been lost: after a reboot, a remount or a failed fsync.
        boot: Uuid [..] tag 3,
        /// Random, and new at each startup, which makes a retried registration idempotent.
        process: Uuid [..] tag 4,
        peer_version_min: i16 [..] tag 5 = 0,
        peer_version_max: i16 [..] tag 6 = 0,
        /// The value in the node's config file, or 0 if it is not set.
        min_insync_replicas: i32 [..] tag 7 = 1,
        /// Blank if the node, or the controller that registered it, runs a release without this field.
        static_config: StaticConfig [..] tag 16,
        /// Each core's id on listeners with a broker per core. The controller sets it if the defaults cannot be used.
        assigned_numbers: Vec<i32> [..] tag 17,
        /// The listener on which it connects to other brokers. Blank in the same cases as `static_config`.
        inter_broker_listener: String [..] tag 18,
        /// The ids of its log directories at startup. Blank in the same cases as `static_config`.
        online_dirs: Vec<Uuid> [..] tag 24,
        offline_dirs: Vec<Uuid> [..] tag 25,
        /// Its replicas in offline log directories, sorted. The controller sets it.
        offline_replicas: Vec<PartitionId> [..] tag 26,
    }

    /// The settings in a broker's config file that the controller uses. `None` means the controller's own value.
    pub struct StaticConfig {
        unclean_leader_election: Option<bool>,
        auto_leader_rebalance: Option<bool>,
        leader_rebalance_seconds: Option<i32>,
        session_timeout_ms: Option<i32>,
        core_memory_bytes: Option<i64>,
        cleanup_policy: Option<String>,
        /// Whether `offsets.topic.replication.factor` is unset.
        has_automatic_offsets_replicas: bool,
        /// Whether `transaction.state.log.replication.factor` is unset.
        has_automatic_transaction_replicas: bool,
        /// `log.dirs`, each with whether the file cordons it.
        log_dirs: Vec<(String, bool)> [..] tag 0,
    }

    /// The advertised address of one listener on shard 0.
    pub struct Endpoint {
        listener: String,
        host: String,
        port: u16,
        /// Whether that is the listener's only port, as with `advertised.brokers=nodes`.
        is_one_broker: bool [..] tag 0,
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
            log_dirs: (config.log_dirs.iter())
                .map(|dir| (dir.display().to_string(), config.cordoned_log_dirs.contains(dir)))
                .collect(),
        }
    }
}

impl Node {
    /// Whether its release has share and streams groups.
    pub fn has_new_group_types(&self) -> bool {
        self.peer_version_max >= 2
    }

    pub fn brokers(&self) -> impl Iterator<Item = BrokerId> {
        (0..self.cores).map(|shard| self.id.broker(ShardId(shard)))
    }

    /// The id of a core, on listeners with a broker per core.
    pub fn broker_number(&self, shard: ShardId) -> i32 {
        let assigned = self.assigned_numbers.get(usize::from(shard.0)).copied();
        assigned.or(self.id.broker(shard).default_number()).unwrap_or(self.id.0)
    }

    pub fn broker_numbers(&self) -> impl Iterator<Item = i32> {
        self.brokers().map(|broker| self.broker_number(broker.shard))
    }

    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }

    /// Whether several cores are behind one port on some listener.
    pub fn shares_a_port(&self) -> bool {
        self.cores > 1 && self.endpoints.iter().any(|endpoint| endpoint.is_one_broker)
    }

    /// The oldest version of the inter-node protocol in which others can reach this node.
    pub fn required_peer_version(&self) -> i16 {
        if self.shares_a_port() || self.id.0 >= BrokerId::STEP { 1 } else { *PEER_VERSIONS.start() }
    }

    /// The advertised host and port of every listener on every core. Host names ignore case.
    pub fn addresses(&self) -> impl Iterator<Item = (String, u32)> {
        self.endpoints.iter().flat_map(|endpoint| {
            let port = |core| u32::from(endpoint.port) + u32::from(core) * u32::from(self.port_step);
            let ports = if endpoint.is_one_broker { 1 } else { self.cores };
            (0..ports).map(move |core| (endpoint.host.to_ascii_lowercase(), port(core)))
        })
    }

    pub fn is_fenced(&self) -> bool {
        self.state == BrokerState::Fenced
    }
}
