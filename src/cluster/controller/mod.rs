//! The controller's state machine, which decides every metadata change (Kafka's QuorumController). It reads no clock
//! and does no I/O: a command or the time comes in, and records go out on a [`MetadataDelta`].
//! `docs/internals/metadata.md` gives the reasons for the rules.

mod acls;
mod balancer;
mod broker_config;
mod broker_numbers;
mod cluster_id;
mod command;
mod coordinator_topics;
mod core_rebalance;
mod creation;
mod delegation_tokens;
mod deletion;
mod delta;
mod error;
mod fsync_promises;
mod leadership;
mod membership;
mod partition_change;
mod placement;
mod quotas;
mod reassignment;
mod recovery;
mod scram;
mod settings;
#[cfg(test)]
mod tests;
mod upgrade;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::acls::{CreateAcls, DeleteAcls};
use self::balancer::Balancer;
pub use self::balancer::{DiskSpace, LogDirBalancer, PartitionLoad, ReportLoad};
pub use self::broker_config::has_explicit_session_timeout;
pub use self::cluster_id::SetClusterId;
pub use self::command::{
    AllocateProducerIds, ChangeResults, DiskFullPolicy, EncodedCommand, TaggedCommand, decode_reply, encode_reply,
};
pub use self::creation::{AddPartitions, CreateTopics, CreatedTopic, NewPartitions, NewTopic};
pub use self::delegation_tokens::{ChangeTokenExpiry, CreateDelegationToken, TokenRefusal};
pub use self::deletion::{DeleteTopics, DeletedTopic, TopicKey};
pub use self::delta::MetadataDelta;
pub use self::error::ControllerError;
pub use self::fsync_promises::{AlterFsyncPromises, FsyncPromiseChange};
use self::leadership::LogEndReports;
pub use self::leadership::{
    AlterPartition, BrokerAndEpoch, BumpLeaderEpoch, ElectLeaders, ElectionType, IsrChange, LogEnd, REPORT_TIMEOUT,
    ReplicaFault, ReportLogEnds, ReportReplicaFaults,
};
pub use self::membership::{BrokerHeartbeat, BrokerRegistration, UnregisterBroker};
pub use self::quotas::{AlterQuotas, QuotaChange, QuotaEdit};
pub use self::reassignment::{Reassign, Reassignment};
pub use self::recovery::recovered;
pub use self::scram::{AlterScramUsers, ScramAlterError, SeedScramUsers};
pub use self::settings::{AlterGroupSettings, AlterSettings, ConfigChange, ConfigOp, ConfigResource};
#[cfg(test)]
pub use self::tests::fuzz;
use crate::cluster::metadata::Image;
use crate::config::Config;
use crate::host::Instant;
use crate::model::{Map, NodeId, PartitionId};

/// The name of the metadata log's directory. Kafka reserves it, so no topic may use it.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// The longest interval between ticks. The work of a dropped delta is redone at the next tick.
const TICK: Duration = Duration::from_secs(1);

/// The active controller's soft state, which is not in the image. A node rebuilds it each time it becomes the Raft
/// leader. Nothing in it assumes that a delta was committed, so any delta may be dropped.
pub struct Controller {
    config: Config,
    random: fastrand::Rng,
    /// When each node's session expires without a heartbeat. `None` for our own process, whose session never expires.
    sessions: BTreeMap<NodeId, Option<Instant>>,
    /// The nodes that have sent this controller a heartbeat under their current broker epoch.
    heartbeated: BTreeSet<NodeId>,
    /// The log ends that replicas of leaderless partitions have reported.
    reports: Map<PartitionId, LogEndReports>,
    next_tick: Instant,
    next_rebalance: Option<Instant>,
    balancer: Balancer,
    /// Whether all partitions have been re-evaluated with this node's settings, since the last first heartbeat of a
    /// node.
    has_reconciled: bool,
    /// See [`Self::set_member_versions`].
    member_versions: Vec<(NodeId, Option<i16>)>,
}

impl Controller {
    /// Every node gets a fresh session, because its heartbeats went to another controller.
    pub fn new(config: &Config, image: &Image, now: Instant, seed: u64) -> Self {
        let session = |node| (node, Some(now + broker_config::session_timeout(config, image, node)));
        Self {
            config: config.clone(),
            random: fastrand::Rng::with_seed(seed),
            sessions: image.nodes().map(|node| session(node.id)).collect(),
            heartbeated: BTreeSet::new(),
            reports: Map::default(),
            next_tick: now + TICK.min(config.cluster.session_timeout),
            next_rebalance: broker_config::leader_rebalance_interval(config, image).map(|interval| now + interval),
            balancer: Balancer::default(),
            has_reconciled: false,
            member_versions: Vec::new(),
        }
    }

    /// When [`Self::on_tick`] is due. Only a tick changes it.
    pub fn next_deadline(&self) -> Instant {
        self.next_tick
    }

    /// Runs the time-driven work: session expiry, delayed elections, leader rebalancing and the balancer. Its records
    /// count as [`DiskFullPolicy::Allow`].
    pub fn on_tick(&mut self, now: Instant, delta: &mut MetadataDelta) {
        self.expire_sessions(now, delta);
        if !std::mem::replace(&mut self.has_reconciled, true) {
            self.change_all_partitions(now, delta, |_| {});
        }
        self.process_log_reports(now, delta);
        let interval = broker_config::leader_rebalance_interval(&self.config, delta.image());
        let latest = interval.map(|interval| now + interval);
        self.next_rebalance = latest.map(|latest| self.next_rebalance.map_or(latest, |due| due.min(latest)));
        if self.next_rebalance.is_some_and(|due| due <= now) {
            let is_done = self.rebalance(now, delta);
            self.next_rebalance = interval.map(|interval| now + if is_done { interval } else { TICK });
        }
        self.balance(now, delta);
        let next_round = self.balancer.next_round();
        let deadlines =
            self.sessions.values().chain([&self.next_rebalance, &next_round]).flatten().filter(|&&due| due > now);
        self.next_tick = deadlines.fold(now + TICK.min(self.config.cluster.session_timeout), |a, &b| a.min(b));
    }
}
