//! Decides when an imbalance has lasted long enough to act on. It counts rounds of reports, and reads no clock.

use std::collections::BTreeMap;

use super::Plan;
use super::report::{AverageLoad, Reports};
use crate::model::{BrokerId, PartitionId};

/// How many rounds are averaged before a move. The number doubles with each plan, so that a load which shifts back and
/// forth is soon averaged instead of followed.
const WINDOW_MIN: u32 = 2;
const WINDOW_MAX: u32 = 256;
/// The window halves after this many balanced rounds in a row. A partition also stays put for this long after a move.
const QUIET_ROUNDS: u64 = 60;

pub struct Hysteresis<Place = BrokerId> {
    round: u64,
    window: u32,
    /// One of these two runs is 0.
    balanced_rounds: u64,
    unbalanced_rounds: u32,
    average: AverageLoad<Place>,
    /// The round of each recent move. There is at most one plan in three rounds, which bounds the size.
    moved: BTreeMap<PartitionId, u64>,
}

impl<Place: Copy + Ord> Default for Hysteresis<Place> {
    fn default() -> Self {
        let (average, moved) = (AverageLoad::new(), BTreeMap::new());
        Self { round: 0, window: WINDOW_MIN, balanced_rounds: 0, unbalanced_rounds: 0, average, moved }
    }
}

impl<Place: Copy + Ord> Hysteresis<Place> {
    /// Forgets the rounds so far, because they no longer describe the cluster.
    pub fn restart(&mut self) {
        (self.unbalanced_rounds, self.average) = (0, AverageLoad::new());
    }

    /// Returns the plan to carry out now, if any. `plan` must move only the partitions that its second argument allows.
    pub fn on_round(
        &mut self,
        latest: &Reports<'_, Place>,
        plan: impl Fn(&Reports<'_, Place>, &dyn Fn(PartitionId) -> bool) -> Option<Plan<Place>>,
    ) -> Option<Plan<Place>> {
        self.round += 1;
        self.moved.retain(|_, &mut round| self.round - round < QUIET_ROUNDS);
        if plan(latest, &|_| true).is_none() {
            self.restart();
            self.balanced_rounds += 1;
            if self.balanced_rounds.is_multiple_of(QUIET_ROUNDS) {
                self.window = WINDOW_MIN.max(self.window / 2);
            }
            return None;
        }
        (self.balanced_rounds, self.unbalanced_rounds) = (0, self.unbalanced_rounds + 1);
        // The load may have changed in the middle of the first round.
        if self.unbalanced_rounds > 1 {
            self.average.add(latest);
        }
        if self.unbalanced_rounds <= self.window {
            return None;
        }
        let plan = plan(&self.average.reports(), &|partition| !self.moved.contains_key(&partition));
        self.restart();
        let plan = plan?;
        self.moved.extend(plan.moves.iter().map(|it| (it.partition, self.round)));
        if plan.moves.len() < plan.kind.moves_max() {
            self.window = WINDOW_MAX.min(2 * self.window);
        }
        Some(plan)
    }
}
