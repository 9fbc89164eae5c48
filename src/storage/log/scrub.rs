//! Verifies stored batches in the background. Corruption is recorded as in any other read.

use std::ops::Range;
use std::rc::Rc;

use super::Log;
use super::read::ChunkLookup;
use crate::model::Offset;

impl Log {
    /// The offsets and the size of each segment, oldest first.
    pub fn segments(&self) -> Vec<(Range<Offset>, u64)> {
        let state = self.state.borrow();
        let closed = state.closed.iter().enumerate().map(|(nth, it)| (it.base..state.end_of_closed(nth), it.size));
        closed.chain(state.active.iter().map(|it| (it.index.base..it.index.end, it.index.size))).collect()
    }

    /// Reads and verifies the chunk that contains `offset`, bypassing the cache. Returns the next offset to scrub and
    /// the bytes read, or `None` if nothing more can be read from that segment.
    pub async fn scrub(self: &Rc<Self>, offset: Offset) -> Option<(Offset, usize)> {
        let version = self.segment_lock.version();
        match self.find_chunk(offset).await.ok()? {
            Some(ChunkLookup::Chunk(chunk)) => {
                let step = (chunk.offsets.end, chunk.len());
                let _ = self.fetch_chunk(version, chunk).await;
                Some(if self.segment_lock.version() == version { step } else { (offset, step.1) })
            }
            Some(ChunkLookup::Gap(end)) => Some((end, 0)),
            Some(ChunkLookup::Unindexed(_) | ChunkLookup::Missing) => {
                let state = self.state.borrow();
                let is_stored = (state.first_stored()..state.tail.stored()).contains(&offset) && state.is_stable();
                drop(state);
                is_stored.then(|| self.report_missing(offset));
                None
            }
            None => Some((offset, 0)),
        }
    }
}
