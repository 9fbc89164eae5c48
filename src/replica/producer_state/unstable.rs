//! Tracks the transactions without a committed marker, which hold back a partition's last stable offset.

use std::collections::{BTreeSet, VecDeque};

use crate::model::Offset;
use crate::protocol::wire::message;

message! {
    /// A transaction whose marker is not committed yet, and could still be truncated.
    #[derive(Copy)]
    pub struct EndingTxn {
        first: Offset,
        marker: Offset,
    }
}

#[derive(Default)]
pub struct UnstableTxns {
    /// The first offsets of the open and the ending transactions.
    first_offsets: BTreeSet<Offset>,
    /// In the order of their markers.
    ending: VecDeque<EndingTxn>,
}

impl UnstableTxns {
    pub fn new(open: impl Iterator<Item = Offset>, ending: Vec<EndingTxn>) -> Self {
        Self { first_offsets: open.chain(ending.iter().map(|it| it.first)).collect(), ending: ending.into() }
    }

    #[inline]
    pub fn first(&self) -> Option<Offset> {
        self.first_offsets.first().copied()
    }

    pub fn ending(&self) -> Vec<EndingTxn> {
        self.ending.iter().copied().collect()
    }

    pub fn on_opened(&mut self, first: Offset) {
        self.first_offsets.insert(first);
    }

    pub fn on_ended(&mut self, ending: EndingTxn) {
        self.ending.push_back(ending);
    }

    #[inline]
    pub fn on_committed(&mut self, end: Offset) {
        while let Some(ended) = self.ending.pop_front_if(|it| it.marker < end) {
            self.first_offsets.remove(&ended.first);
        }
    }

    /// Undoes the last batch, at offset `base`. `open_before` is the first offset of the transaction that its producer
    /// had open before it.
    pub fn undo(&mut self, base: Offset, open_before: Option<Offset>) {
        self.ending.pop_back_if(|it| it.marker == base);
        self.first_offsets.remove(&base);
        self.first_offsets.extend(open_before);
    }

    pub fn shrink(&mut self) {
        if self.first_offsets.is_empty() {
            *self = Self::default();
        }
    }
}
