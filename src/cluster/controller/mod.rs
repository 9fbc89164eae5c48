//! The rules by which metadata changes. They read no clock and do no I/O: a command or the time comes in, and records
//! go out on a [`Draft`]. `docs/metadata.md` gives the reasons for the rules.

mod acls;
mod broker_config;
mod command;
mod coordinator_topics;
mod creation;
mod deletion;
mod draft;
mod leadership;
mod membership;
mod placement;
mod quotas;
mod reassignment;
mod refusal;
mod respread;
mod revision;
mod scram;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use self::acls::{CreateAcls, DeleteAcls};
pub use self::command::{AllocateProducerIds, Numbered, Order, Outcomes, Urgency};
pub use self::creation::{AddPartitions, CreateTopics, CreatedTopic, Growth, NewTopic};
pub use self::deletion::{DeleteTopics, DeletedTopic, TopicKey};
pub use self::draft::Draft;
use self::leadership::Reports;
pub use self::leadership::{
    ChangeIsr, ElectLeaders, Election, Fault, IsrChange, LogEnd, Member, RenewEpoch, ReportLogs, StepAside,
};
pub use self::membership::{Heartbeat, Registration, Unregister};
pub use self::quotas::{AlterQuotas, QuotaChange, QuotaEdit};
pub use self::reassignment::{Reassign, Reassignment};
pub use self::refusal::Refusal;
pub use self::scram::{AlterScramUsers, ScramRefusal, SeedScramUsers};
pub use self::settings::{AlterSettings, Alteration, Edit, Subject};
#[cfg(test)]
pub use self::tests::fuzz;
use crate::cluster::metadata::Image;
use crate::config::Config;
use crate::host::Instant;
use crate::model::{Map, NodeId, PartitionId};

/// The name of the quorum's folder, which Kafka keeps from being a topic's.
pub const METADATA_TOPIC: &str = "__cluster_metadata";

/// The longest time between ticks. What a lost draft left undone is decided again at the next.
const TICK: Duration = Duration::from_secs(1);

/// What the active controller knows besides the image. A node makes it anew whenever it comes to lead the quorum.
/// Nothing in it assumes that a draft was committed, so any draft may be dropped.
pub struct Controller {
    config: Config,
    random: fastrand::Rng,
    /// When each node is fenced unless it is heard from. `None` is for our own process, which lives as long as we do.
    sessions: BTreeMap<NodeId, Option<Instant>>,
    /// The nodes whose present incarnations have sent a heartbeat to this controller.
    heard: BTreeSet<NodeId>,
    /// What the replicas of leaderless partitions have said of their logs.
    reports: Map<PartitionId, Reports>,
    next_tick: Instant,
    next_rebalance: Option<Instant>,
    /// Whether the partitions have been judged by this node's settings, and since a node was first heard.
    has_reviewed: bool,
}

impl Controller {
    /// Every node gets a fresh session, because its heartbeats went to another controller.
    pub fn new(config: &Config, image: &Image, now: Instant, seed: u64) -> Self {
        let session = |node| (node, Some(now + broker_config::session_timeout(config, image, node)));
        Self {
            config: config.clone(),
            random: fastrand::Rng::with_seed(seed),
            sessions: image.nodes().map(|node| session(node.id)).collect(),
            heard: BTreeSet::new(),
            reports: Map::default(),
            next_tick: now + TICK.min(config.cluster.session_timeout),
            next_rebalance: broker_config::leader_rebalance_interval(config, image).map(|interval| now + interval),
            has_reviewed: false,
        }
    }

    /// When [`Self::on_tick`] is due. Only a tick changes it.
    pub fn next_deadline(&self) -> Instant {
        self.next_tick
    }

    /// Does what time alone brings about. Its records are [`Urgency::Vital`].
    pub fn on_tick(&mut self, now: Instant, draft: &mut Draft) {
        self.expire_sessions(now, draft);
        if !std::mem::replace(&mut self.has_reviewed, true) {
            self.revise_all(now, draft, |_| {});
        }
        self.review_reports(now, draft);
        let interval = broker_config::leader_rebalance_interval(&self.config, draft.image());
        let latest = interval.map(|interval| now + interval);
        self.next_rebalance = latest.map(|latest| self.next_rebalance.map_or(latest, |due| due.min(latest)));
        if self.next_rebalance.is_some_and(|due| due <= now) {
            let is_done = self.rebalance(now, draft);
            self.next_rebalance = interval.map(|interval| now + if is_done { interval } else { TICK });
        }
        let deadlines = self.sessions.values().chain([&self.next_rebalance]).flatten().filter(|&&due| due > now);
        self.next_tick = deadlines.fold(now + TICK.min(self.config.cluster.session_timeout), |a, &b| a.min(b));
    }
}
