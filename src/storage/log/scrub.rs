//! Verifying stored batches that no reader has asked for. What is found is noted as by any read.

use std::ops::Range;
use std::rc::Rc;

use super::Log;
use super::read::Place;
use crate::model::Offset;

impl Log {
    /// The offsets and the size of each segment, oldest first.
    pub fn segments(&self) -> Vec<(Range<Offset>, u64)> {
        let state = self.state.borrow();
        let closed = state.closed.iter().enumerate().map(|(nth, it)| (it.base..state.end_of_closed(nth), it.size));
        closed.chain(state.active.iter().map(|it| (it.index.base..it.index.end, it.index.size))).collect()
    }

    /// Reads the run that holds `offset` from the disk, past the cache, and verifies it. Returns the offset to go on
    /// from, and the bytes that it has read. `None` means that nothing more of that segment can be read.
    pub async fn scrub(self: &Rc<Self>, offset: Offset) -> Option<(Offset, usize)> {
        let revision = self.gate.revision();
        match self.find_run(offset).await.ok()? {
            Some(Place::Run(run)) => {
                let step = (run.offsets.end, run.len());
                let _ = self.fetch_run(revision, run).await;
                Some(if self.gate.revision() == revision { step } else { (offset, step.1) })
            }
            Some(Place::Gap(end)) => Some((end, 0)),
            Some(Place::Unindexed(_) | Place::Nowhere) => {
                let state = self.state.borrow();
                let is_stored = (state.first_stored()..state.tail.stored()).contains(&offset) && state.is_settled();
                drop(state);
                is_stored.then(|| self.missing(offset));
                None
            }
            None => Some((offset, 0)),
        }
    }
}
