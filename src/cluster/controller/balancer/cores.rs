//! Plans moves between the cores of one node.

use super::planner::{self, Bin, Constraints, Item, Thresholds};
use super::report::Reports;
use super::{Cluster, Move, MoveKind, Plan};
use crate::model::{BrokerId, PartitionId};

/// For each core, whether it can take another replica.
struct Room(Vec<bool>);

impl Constraints<(PartitionId, BrokerId)> for Room {
    fn allows(&self, _: &Item<(PartitionId, BrokerId)>, to: usize) -> bool {
        self.0[to]
    }
}

pub fn plan(cluster: Cluster<'_>, reports: &Reports<'_>, may_move: &dyn Fn(PartitionId) -> bool) -> Option<Plan> {
    let (cores, first) = (Vec::from_iter(reports.keys().copied()), reports.values().next()?);
    // A log that is closed on a full disk could not be opened again until there is space.
    if first.disks.is_any_full {
        return None;
    }
    let bins = Vec::from_iter(reports.values().map(|report| Bin { amount: report.load as f64, capacity: 1.0 }));
    let items = reports.iter().enumerate().flat_map(|(bin, (&from, report))| {
        let movable = (report.partitions.iter())
            .filter(move |it| may_move(it.partition) && cluster.movable(it.partition, from).is_some());
        movable.map(move |it| Item { bin, amount: it.load as f64, detail: (it.partition, from) })
    });
    let thresholds = Thresholds::for_load(&bins, first.settings.min_load, MoveKind::Core.moves_max());
    let mut room = Room(cores.iter().map(|&core| cluster.has_room(core)).collect());
    let moves = planner::plan(&bins, items, thresholds, &mut room).into_iter();
    Plan::of(MoveKind::Core, moves.map(|((partition, from), to)| Move { partition, from, to: cores[to] }))
}
