//! Plans moves between nodes: of replicas for disk use, or else of leaderships for load, or else of replicas for load.

use std::collections::BTreeSet;

use super::disks::{DISK_THRESHOLDS, Disks};
use super::planner::{self, Bin, Constraints, Item, Thresholds};
use super::report::{PartitionLoad, Reports};
use super::{Cluster, Move, MoveKind, Plan};
use crate::cluster::controller::broker_config::is_cordoned;
use crate::cluster::metadata::{Node, PartitionState};
use crate::model::{BrokerId, PartitionId, ShardId};

#[derive(Clone, Copy, PartialEq)]
enum Goal {
    DiskUse,
    LeaderLoad,
    ReplicaLoad,
}

struct Replica<'a> {
    broker: BrokerId,
    load: &'a PartitionLoad,
    state: &'a PartitionState,
}

#[derive(Clone, Copy)]
struct NodeUsage<'a> {
    node: &'a Node,
    load: Bin,
    disk: Bin,
    free: f64,
    is_cordoned: bool,
    has_room: bool,
}

struct NodeConstraints<'a> {
    goal: Goal,
    cluster: Cluster<'a>,
    nodes: &'a [NodeUsage<'a>],
    disks: Disks,
    planned: BTreeSet<PartitionId>,
}

impl NodeConstraints<'_> {
    /// Whether the target's rack has no more of the other replicas than the source's.
    fn keeps_racks(&self, replica: &Replica<'_>, from: &Node, to: &Node) -> bool {
        let others = replica.state.replicas.iter().filter(|other| other.node != from.id);
        let racks = others.filter_map(|other| self.cluster.image.node(other.node)).map(|node| &node.rack);
        racks.clone().filter(|&rack| *rack == to.rack).count() <= racks.filter(|&rack| *rack == from.rack).count()
    }
}

impl Constraints<Replica<'_>> for NodeConstraints<'_> {
    fn allows(&self, item: &Item<Replica<'_>>, target: usize) -> bool {
        let (replica, from, to) = (&item.detail, self.nodes[item.bin], self.nodes[target]);
        let has_replica = replica.state.replica_on(to.node.id).is_some();
        match self.goal {
            _ if to.is_cordoned || self.planned.contains(&replica.load.partition) => false,
            Goal::LeaderLoad => has_replica,
            Goal::DiskUse | Goal::ReplicaLoad => {
                !has_replica
                    && to.has_room
                    && self.disks.can_take(replica.load, target)
                    && (self.goal == Goal::DiskUse || self.disks.stay_even(replica.load, item.bin, target))
                    && self.keeps_racks(replica, from.node, to.node)
            }
        }
    }

    fn on_move(&mut self, item: &Item<Replica<'_>>, to: usize) {
        let load = item.detail.load;
        self.planned.insert(load.partition);
        if self.goal != Goal::LeaderLoad {
            self.disks.on_copy(load, item.bin, to);
        }
    }
}

/// `reports` must cover every core of the cluster.
pub fn plan(cluster: Cluster<'_>, reports: &Reports<'_>, may_move: &dyn Fn(PartitionId) -> bool) -> Option<Plan> {
    let nodes = cluster.image.nodes().map(|node| usage(cluster, reports, node)).collect::<Option<Vec<_>>>()?;
    let loads = Vec::from_iter(nodes.iter().map(|node| node.load));
    let min_load = reports.values().map(|report| report.settings.min_load).max()?;
    let rate = reports.values().map(|report| report.settings.rate).min()?;
    let disks = Disks::new(nodes.iter().map(|node| (node.disk, node.free)), rate);
    [Goal::DiskUse, Goal::LeaderLoad, Goal::ReplicaLoad].into_iter().find_map(|goal| {
        let kind = if goal == Goal::LeaderLoad { MoveKind::Leader } else { MoveKind::Replica };
        let (bins, thresholds) = match goal {
            Goal::DiskUse => (&disks.used, DISK_THRESHOLDS),
            _ => (&loads, Thresholds::for_load(&loads, min_load, kind.moves_max())),
        };
        let brokers = nodes.iter().enumerate().flat_map(|(bin, it)| it.node.brokers().map(move |broker| (bin, broker)));
        let listed =
            brokers.flat_map(|(bin, broker)| reports[&broker].partitions.iter().map(move |it| (bin, broker, it)));
        let items = listed.filter(|(.., load)| may_move(load.partition)).filter_map(|(bin, broker, load)| {
            let state = cluster.movable(load.partition, broker)?;
            let amount = match goal {
                Goal::DiskUse => load.size,
                Goal::LeaderLoad if state.leader == Some(broker) => load.leader_load,
                Goal::LeaderLoad => 0,
                Goal::ReplicaLoad => load.load,
            };
            Some(Item { bin, amount: amount as f64, detail: Replica { broker, load, state } })
        });
        let mut constraints =
            NodeConstraints { goal, cluster, nodes: &nodes, disks: disks.clone(), planned: BTreeSet::new() };
        let moves = planner::plan(bins, items, thresholds, &mut constraints).into_iter().map(|(replica, to)| Move {
            partition: replica.load.partition,
            from: replica.broker,
            to: nodes[to].node.id.broker(ShardId::ANY),
        });
        Plan::of(kind, moves)
    })
}

fn usage<'a>(cluster: Cluster<'_>, reports: &Reports<'_>, node: &'a Node) -> Option<NodeUsage<'a>> {
    let cores = node.brokers().map(|broker| reports.get(&broker)).collect::<Option<Vec<_>>>()?;
    let disks = Some(cores.first()?.disks).filter(|disks| disks.size > 0)?;
    Some(NodeUsage {
        node,
        load: Bin { amount: cores.iter().map(|core| core.load as f64).sum(), capacity: node.cores.into() },
        disk: Bin { amount: cores.iter().map(|core| core.stored_bytes as f64).sum(), capacity: disks.size as f64 },
        free: disks.free as f64,
        is_cordoned: is_cordoned(cluster.image, node),
        has_room: !disks.is_any_full && node.brokers().any(|core| cluster.has_room(core)),
    })
}
