//! The transactions that hold a partition's last stable offset back: those without a committed marker.

use std::collections::{BTreeSet, VecDeque};

use crate::model::Offset;
use crate::protocol::wire::message;

message! {
    /// A transaction whose marker a cut could still take back.
    #[derive(Copy)]
    pub struct Ending {
        first: Offset,
        marker: Offset,
    }
}

#[derive(Default)]
pub struct Unstable {
    /// The first offsets of the open transactions and of the ending ones.
    firsts: BTreeSet<Offset>,
    /// In the order of their markers.
    ending: VecDeque<Ending>,
}

impl Unstable {
    pub fn new(open: impl Iterator<Item = Offset>, ending: Vec<Ending>) -> Self {
        Self { firsts: open.chain(ending.iter().map(|it| it.first)).collect(), ending: ending.into() }
    }

    #[inline]
    pub fn first(&self) -> Option<Offset> {
        self.firsts.first().copied()
    }

    pub fn ending(&self) -> Vec<Ending> {
        self.ending.iter().copied().collect()
    }

    pub fn on_opened(&mut self, first: Offset) {
        self.firsts.insert(first);
    }

    pub fn on_ended(&mut self, ending: Ending) {
        self.ending.push_back(ending);
    }

    #[inline]
    pub fn on_committed(&mut self, end: Offset) {
        while let Some(ended) = self.ending.pop_front_if(|it| it.marker < end) {
            self.firsts.remove(&ended.first);
        }
    }

    /// Takes back the last batch, which lay at `base`, and found its producer's transaction open from `open_before`.
    pub fn undo(&mut self, base: Offset, open_before: Option<Offset>) {
        self.ending.pop_back_if(|it| it.marker == base);
        self.firsts.remove(&base);
        self.firsts.extend(open_before);
    }

    pub fn shrink(&mut self) {
        if self.firsts.is_empty() {
            *self = Self::default();
        }
    }
}
