//! Decides when a warm-up is over.

use std::time::{Duration, Instant};

use anyhow::Result;

/// Scores are compared as sums of this many rounds, because single rounds are noisy.
const ROUNDS_COMPARED: usize = 3;
/// A smaller gain is no improvement.
const GAIN_MIN: f64 = 1.02;

#[derive(Clone, Copy, Debug)]
pub struct WarmUp {
    pub round: Duration,
    pub least: Duration,
    pub most: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WarmUpResult {
    Steady,
    /// The time or the disk space ran out first.
    CutShort,
}

impl WarmUp {
    /// A new JVM, on a mix of loads. On one CPU it needs a full minute.
    pub const JVM: Self = Self::of_millis(4000, 60_000, 150_000);
    /// Three of them, each of which compiles for itself on the same CPU.
    pub const JVM_CLUSTER: Self = Self::of_millis(8000, 180_000, 270_000);
    /// One workload on a warm JVM, which recompiles what the workload uses differently.
    pub const KAFKA: Self = Self::of_millis(1500, 0, 60_000);
    /// One workload on ringmill, which has only pools, caches and journal files to fill.
    pub const RINGMILL: Self = Self::of_millis(300, 0, 20_000);
    pub const COLD: Self = Self::of_millis(1000, 0, 0);

    /// For a single type of request, whose code is a small part of the broker's.
    pub fn halved(self) -> Self {
        Self { round: self.round / 2, least: self.least / 2, most: self.most / 2 }
    }

    /// Runs rounds until they stop improving. A round returns its score, or `None` if no more can run.
    pub fn run(&self, mut round: impl FnMut() -> Result<Option<f64>>) -> Result<WarmUpResult> {
        let (start, mut scores) = (Instant::now(), Vec::new());
        while let Some(score) = round()? {
            scores.push(score);
            if let Some(warm_up_result) = self.result_after(start.elapsed(), &scores) {
                return Ok(warm_up_result);
            }
        }
        Ok(WarmUpResult::CutShort)
    }

    const fn of_millis(round: u64, least: u64, most: u64) -> Self {
        let (least, most) = (Duration::from_millis(least), Duration::from_millis(most));
        Self { round: Duration::from_millis(round), least, most }
    }

    /// Returns `None` while the warm-up must continue. Each round has a score, and higher is better.
    fn result_after(&self, elapsed: Duration, scores: &[f64]) -> Option<WarmUpResult> {
        let mut sums = scores.rchunks_exact(ROUNDS_COMPARED).map(|rounds| rounds.iter().sum::<f64>());
        match (sums.next(), sums.next()) {
            (Some(last), Some(before)) if elapsed >= self.least && last < before * GAIN_MIN => {
                Some(WarmUpResult::Steady)
            }
            _ => (elapsed >= self.most).then_some(WarmUpResult::CutShort),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn result_after(seconds: u64, scores: &[f64]) -> Option<WarmUpResult> {
        WarmUp::JVM.result_after(Duration::from_secs(seconds), scores)
    }

    #[test]
    fn a_plateau_counts_only_after_the_least_time() {
        let plateau = [1.0, 5.0, 7.0, 7.1, 6.9, 7.0, 7.2, 6.9];
        assert_eq!(result_after(59, &plateau), None);
        assert_eq!(result_after(60, &plateau), Some(WarmUpResult::Steady));
        assert_eq!(result_after(60, &plateau[3..]), None);
    }

    #[test]
    fn one_bad_round_does_not_end_a_climb_but_the_most_time_does() {
        let climb = [1.0, 2.0, 3.0, 4.0, 5.0, 2.0];
        assert_eq!(result_after(149, &climb), None);
        assert_eq!(result_after(150, &climb), Some(WarmUpResult::CutShort));
    }
}
