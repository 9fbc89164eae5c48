//! Starting a node for each input is too slow, so one node serves a *round* of inputs. The simulator is deterministic,
//! so replaying a round's inputs reproduces any finding.

use std::any::Any;
use std::cell::RefCell;

pub const INPUTS: usize = 32;

pub trait Fixture: Any {
    fn set_up() -> Self
    where
        Self: Sized;

    /// Checks the state that the round has left behind.
    fn tear_down(&mut self);
}

thread_local! {
    static FIXTURES: RefCell<Vec<Box<dyn Fixture>>> = RefCell::default();
}

/// The fixtures are moved out of the thread-local during the call, so a panic drops all of them.
pub fn with_fixture<S: Fixture>(run: impl FnOnce(&mut S) -> bool) -> bool {
    let mut fixtures = FIXTURES.take();
    let index = fixtures.iter().position(|fixture| (&**fixture as &dyn Any).is::<S>()).unwrap_or_else(|| {
        fixtures.push(Box::new(S::set_up()));
        fixtures.len() - 1
    });
    let result = run((&mut *fixtures[index] as &mut dyn Any).downcast_mut().expect("it was found by its type"));
    FIXTURES.set(fixtures);
    result
}

pub fn end() {
    FIXTURES.take().iter_mut().for_each(|fixture| fixture.tear_down());
}
