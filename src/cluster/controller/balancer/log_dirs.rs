//! Plans moves between the log directories of one node: for disk use, or else for the bytes that are written to them.

use super::disks::{DISK_THRESHOLDS, Disks};
use super::hysteresis::Hysteresis;
use super::planner::{self, Bin, Constraints, Item, Thresholds};
use super::report::{PartitionLoad, ReportLoad, Reports};
use super::{Move, MoveKind, Plan};
use crate::model::PartitionId;

/// It runs on the node, because the controller does not know which directory has a replica.
#[derive(Default)]
pub struct LogDirBalancer(Hysteresis<usize>);

impl LogDirBalancer {
    /// Forgets the rounds so far, because replicas are moving.
    pub fn restart(&mut self) {
        self.0.restart();
    }

    /// `dirs` has a report for each online directory, by its index, whose `load` is its append rate. Returns the
    /// replicas to move, each with the index of its new directory.
    pub fn on_round(
        &mut self,
        dirs: &Reports<'_, usize>,
        is_cordoned: impl Fn(usize) -> bool,
    ) -> Vec<(PartitionId, usize)> {
        let plan = self.0.on_round(dirs, |dirs, may_move| plan(dirs, may_move, &is_cordoned));
        plan.into_iter().flat_map(|plan| plan.moves).map(|it| (it.partition, it.to)).collect()
    }
}

struct DirConstraints<'a> {
    is_for_load: bool,
    is_cordoned: &'a [bool],
    disks: Disks,
}

impl Constraints<(&PartitionLoad, usize)> for DirConstraints<'_> {
    fn allows(&self, item: &Item<(&PartitionLoad, usize)>, to: usize) -> bool {
        !self.is_cordoned[to]
            && self.disks.can_take(item.detail.0, to)
            && (!self.is_for_load || self.disks.stay_even(item.detail.0, item.bin, to))
    }

    fn on_move(&mut self, item: &Item<(&PartitionLoad, usize)>, to: usize) {
        self.disks.on_copy(item.detail.0, item.bin, to);
    }
}

fn plan(
    dirs: &Reports<'_, usize>,
    may_move: &dyn Fn(PartitionId) -> bool,
    is_cordoned: &impl Fn(usize) -> bool,
) -> Option<Plan<usize>> {
    let (indexes, settings) = (Vec::from_iter(dirs.keys().copied()), dirs.values().next()?.settings);
    let disk = |dir: &&ReportLoad| {
        (Bin { amount: dir.stored_bytes as f64, capacity: dir.disks.size.max(1) as f64 }, dir.disks.free as f64)
    };
    let disks = Disks::new(dirs.values().map(disk), settings.rate);
    let loads = Vec::from_iter(dirs.values().map(|dir| Bin { amount: dir.load as f64, capacity: 1.0 }));
    let is_cordoned = Vec::from_iter(indexes.iter().map(|&index| is_cordoned(index)));
    [false, true].into_iter().find_map(|is_for_load| {
        let (bins, thresholds) = match is_for_load {
            true => (&loads, Thresholds::for_load(&loads, settings.min_load, MoveKind::Replica.moves_max())),
            false => (&disks.used, DISK_THRESHOLDS),
        };
        // Closing a log needs space on its disk.
        let sources = dirs.iter().enumerate().filter(|(_, (_, dir))| !dir.disks.is_any_full);
        let items = sources.flat_map(|(bin, (&from, dir))| {
            dir.partitions.iter().filter(|it| may_move(it.partition)).map(move |it| Item {
                bin,
                amount: if is_for_load { it.append_rate } else { it.size } as f64,
                detail: (it, from),
            })
        });
        let mut constraints = DirConstraints { is_for_load, is_cordoned: &is_cordoned, disks: disks.clone() };
        let moves = planner::plan(bins, items, thresholds, &mut constraints).into_iter();
        Plan::of(
            MoveKind::Replica,
            moves.map(|((it, from), to)| Move { partition: it.partition, from, to: indexes[to] }),
        )
    })
}
