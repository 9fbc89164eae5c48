//! Runs the sides of a workload in alternating turns, so that drift of the machine affects all alike.

pub mod client_cost;
pub mod client_load;
mod counters;
pub mod kafka_tools;
pub mod lagging_consumer;
mod program;
pub mod requests;
pub mod targets;
pub mod traffic;

use std::rc::Rc;

use anyhow::{Context, Result};

use super::environment::Environment;
use super::metric::Metric;
use super::results::Measured;
use super::suite::{Product, Side};
use targets::{Target, Targets};

/// A side, the target that it runs on, and its results so far.
struct Participant<'a, T> {
    target: Rc<Target<'a>>,
    measured: Measured,
    state: T,
}

struct Comparison<'a, T> {
    env: &'a Environment<'a>,
    participants: Vec<Participant<'a, T>>,
}

impl<'a, T> Comparison<'a, T> {
    fn open(
        targets: &mut Targets<'a>,
        sides: &[Side],
        prepare: impl Fn(&Side, &Target, &mut Measured) -> Result<T>,
    ) -> Result<Self> {
        let (env, mut participants) = (targets.env, Vec::new());
        for side in sides {
            let mut enter = || {
                let target = targets.find(side)?;
                let mut measured = Measured { cold: target.is_cold, ..Measured::new(&side.name, side.product) };
                env.progress.step(&format!("{}, warming up", side.name));
                let state = target.while_resumed(|| prepare(side, &target, &mut measured))?;
                anyhow::Ok(Participant { target, measured, state })
            };
            participants.push(enter().with_context(|| side.name.clone())?);
        }
        Ok(Self { env, participants })
    }

    /// Gives one turn to each side that `takes_part`.
    fn round(
        &mut self,
        what: &str,
        takes_part: impl Fn(&T) -> bool,
        mut turn: impl FnMut(&mut T, &Target, &mut Measured) -> Result<()>,
    ) -> Result<()> {
        for Participant { target, measured, state } in self.participants.iter_mut().filter(|it| takes_part(&it.state)) {
            self.env.progress.step(&format!("{}, {what}", measured.side));
            target.while_resumed(|| turn(state, target, measured)).with_context(|| measured.side.clone())?;
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        what: &str,
        takes_part: impl Fn(&T) -> bool,
        mut turn: impl FnMut(&mut T, &Target, &mut Measured) -> Result<()>,
    ) -> Result<()> {
        let repeats = self.env.options.repeats;
        (1..=repeats).try_for_each(|count| self.round(&format!("{what} {count}/{repeats}"), &takes_part, &mut turn))
    }

    /// The records per second of the first side that has flooded Kafka or, without one, any broker.
    fn highest_rate(&self) -> f64 {
        let all = || self.participants.iter().map(|participant| &participant.measured);
        let mut kafka_first = all().filter(|it| it.product == Product::Kafka).chain(all());
        kafka_first.find_map(|measured| measured.median(Metric::RecordsPerSecond)).unwrap_or_default()
    }

    fn close(self, finish: impl Fn(T, &Target, &mut Measured) -> Result<()>) -> Result<Vec<Measured>> {
        let close = |Participant { target, mut measured, state }: Participant<T>| {
            target.while_resumed(|| finish(state, &target, &mut measured)).with_context(|| measured.side.clone())?;
            Ok(measured)
        };
        self.participants.into_iter().map(close).collect()
    }
}
