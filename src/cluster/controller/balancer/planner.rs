//! Evens out amounts over bins: load over cores or nodes, or bytes over disks.
//!
//! Each move narrows the gap between its two bins, which lowers the sum of amount² / capacity over all bins. So with
//! constant amounts no sequence of plans can return to an earlier state.

/// Only this many of the largest items are considered.
const ITEMS_MAX: usize = 4096;
/// A move may turn a gap into one of this size in the other direction. With 1, two bins could swap an item forever.
const OVERSHOOT_MAX: f64 = 0.5;

#[derive(Clone, Copy)]
pub struct Bin {
    pub amount: f64,
    /// More than 0.
    pub capacity: f64,
}

impl Bin {
    pub fn level(self) -> f64 {
        self.amount / self.capacity
    }
}

pub fn mean_level(bins: &[Bin]) -> f64 {
    bins.iter().map(|bin| bin.amount).sum::<f64>() / bins.iter().map(|bin| bin.capacity).sum::<f64>()
}

pub struct Item<T> {
    pub bin: usize,
    pub amount: f64,
    pub detail: T,
}

/// All but the last are levels.
#[derive(Clone, Copy)]
pub struct Thresholds {
    /// Nothing moves unless two bins differ by more than this.
    pub start_gap: f64,
    /// Then items move between any bins that differ by more than this.
    pub stop_gap: f64,
    /// The moves across a `start_gap` must add up to this much, or none is made.
    pub gain_min: f64,
    pub source_min: f64,
    pub moves_max: usize,
}

impl Thresholds {
    pub fn for_load(bins: &[Bin], source_min: u64, moves_max: usize) -> Self {
        let (mean, source_min) = (mean_level(bins), source_min as f64);
        Self { start_gap: 0.2 * mean, stop_gap: 0.05 * mean, gain_min: 0.02 * mean, source_min, moves_max }
    }
}

/// The constraints on a plan, which may depend on its earlier moves.
pub trait Constraints<T> {
    fn allows(&self, item: &Item<T>, to: usize) -> bool;
    fn on_move(&mut self, _item: &Item<T>, _to: usize) {}
}

/// Returns the items to move, each with its new bin. It reads `items` only if the bins are uneven.
pub fn plan<T>(
    initial: &[Bin],
    items: impl Iterator<Item = Item<T>>,
    thresholds: Thresholds,
    constraints: &mut impl Constraints<T>,
) -> Vec<(T, usize)> {
    let levels = || initial.iter().map(|bin| bin.level());
    let (lowest, highest) = (levels().fold(f64::INFINITY, f64::min), levels().fold(0.0, f64::max));
    if highest - lowest <= thresholds.start_gap || highest < thresholds.source_min {
        return Vec::new();
    }
    let source_min = thresholds.source_min.max(lowest + thresholds.stop_gap);
    let mut items = Vec::from_iter(items.filter(|item| item.amount > 0.0 && initial[item.bin].level() >= source_min));
    items.sort_by(|one, other| other.amount.total_cmp(&one.amount));
    let (mut bins, mut moves, mut gain) = (initial.to_vec(), Vec::new(), 0.0);
    for item in items.into_iter().take(ITEMS_MAX) {
        let source = bins[item.bin];
        let helps = |target: Bin| {
            let gap = source.level() - target.level();
            let narrowed = item.amount / source.capacity + item.amount / target.capacity;
            gap > thresholds.stop_gap && narrowed <= (1.0 + OVERSHOOT_MAX) * gap
        };
        let targets = (0..bins.len()).filter(|&to| helps(bins[to]) && constraints.allows(&item, to));
        let Some(to) = targets.min_by(|&one, &other| bins[one].level().total_cmp(&bins[other].level())) else {
            continue;
        };
        if initial[item.bin].level() - initial[to].level() > thresholds.start_gap {
            gain += item.amount / source.capacity;
        }
        bins[item.bin].amount -= item.amount;
        bins[to].amount += item.amount;
        constraints.on_move(&item, to);
        moves.push((item.detail, to));
        if moves.len() == thresholds.moves_max {
            break;
        }
    }
    if gain > 0.0 && gain >= thresholds.gain_min { moves } else { Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Unconstrained;

    impl Constraints<usize> for Unconstrained {
        fn allows(&self, _: &Item<usize>, _: usize) -> bool {
            true
        }
    }

    /// Plans once for items given as a bin and an amount, and applies the moves. Returns how many there were.
    fn step(capacities: &[f64], items: &mut [(usize, f64)]) -> usize {
        let amount = |bin| items.iter().filter(|item| item.0 == bin).map(|item| item.1).sum();
        let bins = Vec::from_iter((0..).zip(capacities).map(|(bin, &capacity)| Bin { amount: amount(bin), capacity }));
        let listed = items.iter().enumerate().map(|(detail, &(bin, amount))| Item { bin, amount, detail });
        let moves = plan(&bins, listed, Thresholds::for_load(&bins, 0, 128), &mut Unconstrained);
        moves.iter().for_each(|&(index, to)| items[index].0 = to);
        moves.len()
    }

    #[test]
    fn one_plan_spreads_equal_items_by_capacity_with_the_fewest_moves() {
        let mut items = [(0, 1.0); 12];
        assert_eq!(step(&[1.0, 1.0, 2.0], &mut items), 9);
        assert_eq!([0, 1, 2].map(|bin| items.iter().filter(|item| item.0 == bin).count()), [3, 3, 6]);
    }

    #[test]
    fn an_imbalance_that_no_move_reduces_is_left_alone() {
        assert_eq!(step(&[1.0; 4], &mut [(0, 100.0)]), 0);
        assert_eq!(step(&[1.0; 2], &mut [(0, 1.1), (0, 1.1), (1, 0.9)]), 0);
        assert_eq!(step(&[1.0; 2], &mut [(0, 100.0), (0, 0.01), (0, 0.01)]), 0);
    }

    #[test]
    fn any_amounts_settle_after_a_few_plans() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let capacities = Vec::from_iter((0..random.usize(2..9)).map(|_| f64::from(random.u8(1..4))));
            let spread = random.usize(1..=capacities.len());
            let mut items =
                Vec::from_iter((0..random.usize(1..80)).map(|_| (random.usize(..spread), random.f64().powi(4))));
            assert!((0..8).any(|_| step(&capacities, &mut items) == 0));
        }
    }
}
