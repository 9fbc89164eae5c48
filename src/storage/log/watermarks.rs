//! The offsets that a log learns from replication.

use std::cell::Cell;

use crate::model::Offset;

/// Invariant: only a truncation lowers the high watermark, and it lowers all of these offsets. Once the log is open,
/// the high watermark is at least the log start offset.
///
/// The fields are cells because every produce and fetch reads the high watermark.
#[derive(Default)]
pub struct Watermarks {
    high: Cell<Offset>,
    fully_replicated: Cell<Offset>,
    replayed_end: Cell<Offset>,
    compaction_wanted_below: Cell<Offset>,
}

impl Watermarks {
    /// The high watermark. Consumers, retention and compaction stay below it.
    #[inline]
    pub fn high(&self) -> Offset {
        self.high.get()
    }

    pub fn raise_high(&self, offset: Offset) {
        self.high.update(|high| high.max(offset));
    }

    /// Every replica has the records below this offset.
    pub fn fully_replicated(&self) -> Offset {
        self.fully_replicated.get()
    }

    pub fn set_fully_replicated(&self, offset: Offset) {
        self.fully_replicated.set(offset);
    }

    /// The listener has replayed the batches below `end` from disk.
    pub fn on_replayed(&self, end: Offset) {
        self.replayed_end.set(end);
    }

    /// Until then, the listener cannot tell what a truncation among the replayed batches would expose.
    pub fn is_replay_committed(&self) -> bool {
        self.high() >= self.replayed_end.get()
    }

    /// Another replica's repair needs this log compacted up to this offset.
    pub fn compaction_wanted_below(&self) -> Offset {
        self.compaction_wanted_below.get()
    }

    pub fn want_compaction_below(&self, offset: Offset) {
        self.compaction_wanted_below.update(|wanted| wanted.max(offset));
    }

    pub fn truncate(&self, end: Offset) {
        for offset in [&self.high, &self.fully_replicated, &self.replayed_end, &self.compaction_wanted_below] {
            offset.update(|offset| offset.min(end));
        }
    }
}
