//! A running node takes too long to set up for each input, so one serves a *round* of them. The simulator replays
//! exactly, and so the inputs of a round bring back whatever they found.

use std::any::Any;
use std::cell::RefCell;

pub const INPUTS: usize = 32;

pub trait Stage: Any {
    fn set() -> Self
    where
        Self: Sized;

    /// Checks what the round has left behind.
    fn strike(&mut self);
}

thread_local! {
    static STAGES: RefCell<Vec<Box<dyn Stage>>> = RefCell::default();
}

/// The stages are out of their place meanwhile, so a panic drops them all.
pub fn on_stage<S: Stage>(play: impl FnOnce(&mut S) -> bool) -> bool {
    let mut stages = STAGES.take();
    let place = stages.iter().position(|stage| (&**stage as &dyn Any).is::<S>()).unwrap_or_else(|| {
        stages.push(Box::new(S::set()));
        stages.len() - 1
    });
    let outcome = play((&mut *stages[place] as &mut dyn Any).downcast_mut().expect("it was found by its type"));
    STAGES.set(stages);
    outcome
}

pub fn end() {
    STAGES.take().iter_mut().for_each(|stage| stage.strike());
}
