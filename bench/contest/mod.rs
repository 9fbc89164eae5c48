//! Sides that take turns, so that a drift of the machine hits all alike.

pub mod client_cost;
mod counters;
pub mod kafka_tools;
mod program;
pub mod traffic;
pub mod venue;

use std::rc::Rc;

use anyhow::{Context, Result};

use super::results::Measured;
use super::stage::Stage;
use super::suite::Side;
use venue::{Venue, Venues};

/// A side, where it runs, and what it has shown so far.
struct Entrant<'a, T> {
    venue: Rc<Venue<'a>>,
    measured: Measured,
    state: T,
}

struct Contest<'a, T> {
    stage: &'a Stage<'a>,
    entrants: Vec<Entrant<'a, T>>,
}

impl<'a, T> Contest<'a, T> {
    fn open(
        venues: &mut Venues<'a>,
        sides: &[Side],
        prepare: impl Fn(&Side, &Venue, &mut Measured) -> Result<T>,
    ) -> Result<Self> {
        let (stage, mut entrants) = (venues.stage, Vec::new());
        for side in sides {
            let mut enter = || {
                let venue = venues.find(side)?;
                let mut measured = Measured { cold: venue.is_cold, ..Measured::new(&side.name, side.product) };
                stage.progress.step(&format!("{}, warming up", side.name));
                let state = venue.awake(|| prepare(side, &venue, &mut measured))?;
                anyhow::Ok(Entrant { venue, measured, state })
            };
            entrants.push(enter().with_context(|| side.name.clone())?);
        }
        Ok(Self { stage, entrants })
    }

    /// Gives one turn to each side that `takes_part`.
    fn round(
        &mut self,
        what: &str,
        takes_part: impl Fn(&T) -> bool,
        mut turn: impl FnMut(&mut T, &Venue, &mut Measured) -> Result<()>,
    ) -> Result<()> {
        for Entrant { venue, measured, state } in self.entrants.iter_mut().filter(|it| takes_part(&it.state)) {
            self.stage.progress.step(&format!("{}, {what}", measured.side));
            venue.awake(|| turn(state, venue, measured)).with_context(|| measured.side.clone())?;
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        what: &str,
        takes_part: impl Fn(&T) -> bool,
        mut turn: impl FnMut(&mut T, &Venue, &mut Measured) -> Result<()>,
    ) -> Result<()> {
        let repeats = self.stage.options.repeats;
        (1..=repeats).try_for_each(|count| self.round(&format!("{what} {count}/{repeats}"), &takes_part, &mut turn))
    }

    fn close(self, finish: impl Fn(T, &Venue, &mut Measured) -> Result<()>) -> Result<Vec<Measured>> {
        let close = |Entrant { venue, mut measured, state }: Entrant<T>| {
            venue.awake(|| finish(state, &venue, &mut measured)).with_context(|| measured.side.clone())?;
            Ok(measured)
        };
        self.entrants.into_iter().map(close).collect()
    }
}
