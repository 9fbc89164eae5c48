//! Pairs what the controller decided with what a request asked.

use std::hash::Hash;

use crate::controller::{Outcomes, Refusal};
use crate::model::Map;

/// A subject that was named twice has been refused, and is answered once.
pub fn answers<S: Hash + Eq, T: Clone>(
    subjects: Vec<S>,
    outcomes: Result<Outcomes<T>, Refusal>,
) -> impl Iterator<Item = (S, Result<T, Refusal>)> {
    let outcomes = outcomes.unwrap_or_else(|refusal| vec![Err(refusal); subjects.len()]);
    subjects.into_iter().zip(outcomes).collect::<Map<_, _>>().into_iter()
}
