//! The balancer, which evens out load over cores and nodes, and disk use over nodes. Reports and the time come in, and
//! records go out. `docs/balancer.md` has the rules.
//!
//! Once per interval, a round plans from each core's latest report. A [`Hysteresis`] for each node, and one for the
//! cluster, decides whether to act on the plan. Each node runs its own [`LogDirBalancer`], by the same rules.

mod cores;
mod disks;
mod hysteresis;
mod log_dirs;
mod nodes;
mod planner;
mod report;

use std::collections::BTreeMap;

use self::hysteresis::Hysteresis;
pub use self::log_dirs::LogDirBalancer;
use self::report::Reports;
pub use self::report::{DiskSpace, PartitionLoad, ReportLoad};
use super::command::Command;
use super::creation::replicas_max;
use super::membership::node_at_epoch;
use super::{Controller, ControllerError, MetadataDelta, broker_config, reassignment};
use crate::cluster::metadata::{BalancerMoves, BrokerState, Image, Node, PartitionState, Record};
use crate::config::Config;
use crate::host::Instant;
use crate::metrics;
use crate::model::{BrokerId, NodeId, PartitionId};

/// Load reports and [`Record::BalancerMoves`] need this version.
pub(super) const PEER_VERSION: i16 = 2;
/// A report is ignored once it is this many intervals old.
const REPORT_INTERVALS_MAX: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MoveKind {
    /// A replica moves to another core of its node.
    Core,
    /// Another replica becomes the leader and the preferred leader.
    Leader,
    /// A replica is copied to another node or log directory.
    Replica,
}

impl MoveKind {
    /// The limit on one plan. The rest follows in later ones.
    const fn moves_max(self) -> usize {
        match self {
            Self::Core | Self::Leader => 128,
            Self::Replica => 32,
        }
    }
}

/// A place is a broker, or the index of a log directory.
struct Move<Place = BrokerId> {
    partition: PartitionId,
    from: Place,
    /// A broker names a core only for [`MoveKind::Core`].
    to: Place,
}

struct Plan<Place = BrokerId> {
    kind: MoveKind,
    moves: Vec<Move<Place>>,
}

impl<Place> Plan<Place> {
    fn of(kind: MoveKind, moves: impl Iterator<Item = Move<Place>>) -> Option<Self> {
        Some(Self { kind, moves: moves.collect() }).filter(|plan| !plan.moves.is_empty())
    }
}

#[derive(Clone, Copy)]
struct Cluster<'a> {
    config: &'a Config,
    image: &'a Image,
}

impl<'a> Cluster<'a> {
    /// The partition's state, if its replica on `broker` may move. Moving a partition of an internal topic would make
    /// its coordinator load all its state again.
    fn movable(self, id: PartitionId, broker: BrokerId) -> Option<&'a PartitionState> {
        let state = self.image.topic_by_id(id.topic).filter(|topic| !topic.is_internal())?.partition(id.index)?;
        let is_healthy = state.isr.len() == state.replicas.len() && !state.is_being_reassigned();
        (is_healthy && state.replicas.contains(&broker)).then_some(state)
    }

    fn has_room(self, core: BrokerId) -> bool {
        self.image.replica_count(core) < replicas_max(self.config, self.image, core)
    }

    /// Whether no load is about to shift between nodes anyway, by a recovery, a reassignment or a preferred election.
    fn is_steady(self) -> bool {
        let elects_preferred = broker_config::leader_rebalance_interval(self.config, self.image).is_some();
        self.image.partitions().all(|(_, _, state)| {
            let awaits_election = elects_preferred && state.leader != state.replicas.first().copied();
            state.isr.len() == state.replicas.len() && !state.is_being_reassigned() && !awaits_election
        })
    }
}

/// Soft state. A new controller starts without it, and so moves nothing for its first rounds.
#[derive(Default)]
pub struct Balancer {
    /// The latest report of each core, and when it expires.
    reports: BTreeMap<BrokerId, (Instant, ReportLoad)>,
    /// `None` while there are no reports.
    next_round: Option<Instant>,
    between_cores: BTreeMap<NodeId, Hysteresis>,
    between_nodes: Hysteresis,
}

impl Balancer {
    pub fn next_round(&self) -> Option<Instant> {
        self.next_round
    }

    fn on_report(&mut self, now: Instant, report: ReportLoad) {
        let interval = report.settings.interval();
        let previous = self.reports.get(&report.core.broker).map(|(_, previous)| previous.settings.interval());
        if self.next_round.is_none() || previous.is_some_and(|previous| previous != interval) {
            // Cores that started together report together, so a round is best placed between their reports.
            self.next_round = Some(now + interval / 2);
        }
        self.reports.insert(report.core.broker, (now + REPORT_INTERVALS_MAX * interval, report));
    }

    fn on_round(&mut self, now: Instant, cluster: Cluster<'_>) -> Vec<Plan> {
        let image = cluster.image;
        self.reports.retain(|_, (expiry, report)| now < *expiry && is_current(image, report));
        self.between_cores.retain(|&node, _| image.node(node).is_some());
        let interval = self.reports.values().map(|(_, report)| report.settings.interval()).max();
        self.next_round = interval.map(|interval| now + interval);
        if let Some(plan) = self.plan_between_nodes(cluster) {
            self.between_cores.values_mut().for_each(Hysteresis::restart);
            return vec![plan];
        }
        image.nodes().filter_map(|node| self.plan_between_cores(cluster, node)).collect()
    }

    fn plan_between_nodes(&mut self, cluster: Cluster<'_>) -> Option<Plan> {
        let reports = reports_of(&self.reports, cluster.image.nodes().flat_map(Node::brokers));
        let reports = reports.filter(|reports| reports.values().all(|report| report.settings.balances_nodes));
        let Some(reports) = reports.filter(|_| cluster.is_steady()) else {
            self.between_nodes.restart();
            return None;
        };
        self.between_nodes.on_round(&reports, |reports, may_move| {
            (!report::are_outdated(reports, cluster.image)).then(|| nodes::plan(cluster, reports, may_move))?
        })
    }

    fn plan_between_cores(&mut self, cluster: Cluster<'_>, node: &Node) -> Option<Plan> {
        let (hysteresis, reports) =
            (self.between_cores.entry(node.id).or_default(), reports_of(&self.reports, node.brokers()));
        let Some(reports) = reports.filter(|reports| reports.values().all(|report| report.settings.balances_cores))
        else {
            hysteresis.restart();
            return None;
        };
        hysteresis.on_round(&reports, |reports, may_move| {
            cores::plan(cluster, reports, may_move).filter(|_| !report::are_outdated(reports, cluster.image))
        })
    }

    /// The lowest throttle rate of any node.
    fn rate(&self) -> Option<u64> {
        self.reports.values().map(|(_, report)| report.settings.rate).min()
    }
}

/// `None` unless all of `cores` have reported.
fn reports_of(
    reports: &BTreeMap<BrokerId, (Instant, ReportLoad)>,
    cores: impl Iterator<Item = BrokerId>,
) -> Option<Reports<'_>> {
    cores.map(|core| Some((core, &reports.get(&core)?.1))).collect()
}

fn is_current(image: &Image, report: &ReportLoad) -> bool {
    let core = report.core.broker;
    node_at_epoch(image, core.node, report.core.broker_epoch).is_ok()
        && image.broker_state(core) == BrokerState::Unfenced
}

impl Command for ReportLoad {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        if self.partitions.len() > Self::PARTITIONS_MAX {
            let problem = format!("a load report may list {} partitions", Self::PARTITIONS_MAX);
            return Err(ControllerError::InvalidRequest(problem));
        }
        if is_current(delta.image(), &self) {
            controller.balancer.on_report(now, self);
        }
        Ok(())
    }
}

impl Controller {
    pub(super) fn balance(&mut self, now: Instant, delta: &mut MetadataDelta) {
        let image = delta.image().clone();
        release_moves(delta, |id| !image.partition(id).is_some_and(PartitionState::is_being_reassigned));
        if self.balancer.next_round.is_none_or(|due| now < due) {
            return;
        }
        let mut copying = delta.image().balancer_moves().partitions.clone();
        for Plan { kind, moves } in self.balancer.on_round(now, Cluster { config: &self.config, image: &image }) {
            // Older nodes could not read the record that throttles the copies.
            if kind == MoveKind::Replica && self.require_peer_version(delta, PEER_VERSION).is_err() {
                continue;
            }
            let made = Vec::from_iter(moves.into_iter().filter_map(|it| self.make_move(now, delta, kind, &it)));
            metrics::with(|meters| meters.balancer_moves[kind as usize].add(made.len() as u64));
            copying.extend(made.into_iter().filter(|_| kind == MoveKind::Replica));
        }
        if let Some(rate) = self.balancer.rate() {
            set_moves(delta, BalancerMoves { rate, partitions: copying });
        }
    }

    /// Returns `None` if earlier moves have taken the target's last room.
    fn make_move(
        &self,
        now: Instant,
        delta: &mut MetadataDelta,
        kind: MoveKind,
        planned: &Move,
    ) -> Option<PartitionId> {
        let (image, &Move { partition, from, to }) = (delta.image(), planned);
        let cluster = Cluster { config: &self.config, image };
        let state = cluster.movable(partition, from)?;
        let to = match kind {
            MoveKind::Core => Some(to).filter(|&core| cluster.has_room(core)),
            MoveKind::Leader => state.replica_on(to.node),
            MoveKind::Replica => {
                let cores = image.node(to.node)?.brokers().filter(|&core| cluster.has_room(core));
                cores.min_by_key(|&core| image.replica_count(core))
            }
        }?;
        tracing::info!(
            "the balancer moves {} {}-{} from core {} of node {} to core {} of node {}",
            if kind == MoveKind::Leader { "the leadership of" } else { "a replica of" },
            image.topic_by_id(partition.topic)?.name,
            partition.index,
            from.shard,
            from.node,
            to.shard,
            to.node
        );
        self.change_partitions(now, delta, [(partition, ())], |builder, ()| match kind {
            MoveKind::Core => builder.move_to_core(from, to),
            // The new leader also becomes the preferred one, or the next preferred election would undo the move.
            MoveKind::Leader => {
                builder.state.replicas.sort_by_key(|&replica| replica != to);
                builder.state.leader = Some(to);
            }
            MoveKind::Replica => {
                let target = Vec::from_iter(builder.state.replicas.iter().map(|&it| if it == from { to } else { it }));
                // This fails, and changes nothing, only if another replica is on a core that no longer exists.
                _ = reassignment::begin(builder, &target, false);
            }
        });
        Some(partition)
    }
}

/// Ends the balancer's throttle on the partitions whose reassignment has ended, or has been replaced by an operator's.
pub(super) fn release_moves(delta: &mut MetadataDelta, is_released: impl Fn(PartitionId) -> bool) {
    let mut moves = delta.image().balancer_moves().clone();
    moves.partitions.retain(|&id| !is_released(id));
    set_moves(delta, moves);
}

fn set_moves(delta: &mut MetadataDelta, moves: BalancerMoves) {
    let moves = if moves.partitions.is_empty() { BalancerMoves::default() } else { moves };
    if moves != *delta.image().balancer_moves() {
        delta.push(Record::BalancerMoves(moves));
    }
}
