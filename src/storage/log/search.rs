//! Looks up records by timestamp. Timestamps need not be in order.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use super::Log;
use crate::host::yield_now;
use crate::model::{Offset, Timestamp};
use crate::protocol::record::{self, BatchHeader};
use crate::storage::ReadError;
use crate::storage::extent::ReadCursor;

impl Log {
    /// The offset and timestamp of the first record below `below` whose timestamp is `target` or later.
    pub async fn find_time(
        self: &Rc<Self>,
        target: Timestamp,
        below: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        let mut found = None;
        self.visit_times(self.search_start_for(target).await?..below, target, |offset, time| {
            found = found.or((time >= target).then_some((offset, time)));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
        .await?;
        Ok(found)
    }

    /// The first record below `below` with the largest timestamp.
    pub async fn find_max_time(self: &Rc<Self>, below: Offset) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        self.load_summaries().await?;
        let (mut max, partly_deleted) = self.max_time_of_whole_segments();
        self.visit_times(partly_deleted, max, |_, time| {
            max = max.max(time);
            ControlFlow::Continue(())
        })
        .await?;
        if max == Timestamp::NONE { Ok(None) } else { self.find_time(max, below).await }
    }

    /// Also returns the undeleted part of the segment that contains the log start offset, if it could hold a larger
    /// timestamp.
    fn max_time_of_whole_segments(&self) -> (Timestamp, Range<Offset>) {
        let (state, start) = (self.state.borrow(), self.log_start_offset());
        let closed = state.closed.iter().enumerate();
        let closed = closed.map(|(nth, it)| (it.base..state.end_of_closed(nth), it.summary().max_timestamp));
        let active = state.active.iter().map(|it| (it.index.base..it.index.end, it.index.max_timestamp()));
        let written = state.tail.batches().take_while(|batch| batch.next() <= state.tail.written());
        let (mut max, mut partial) =
            (written.map(|batch| batch.max_timestamp()).fold(Timestamp::NONE, Timestamp::max), None);
        for (offsets, time) in closed.chain(active) {
            if offsets.start >= start {
                max = max.max(time);
            } else if offsets.end > start {
                partial = Some((offsets.end, time));
            }
        }
        (max, start..partial.filter(|&(_, time)| time > max).map_or(start, |(end, _)| end))
    }

    /// An offset from which to search: no earlier record has a timestamp of `target` or later, and the first that does,
    /// if any, follows closely.
    async fn search_start_for(self: &Rc<Self>, target: Timestamp) -> Result<Offset, ReadError> {
        self.load_summaries().await?;
        let base = {
            let state = self.state.borrow();
            let Some(closed) = state.closed.iter().find(|closed| closed.summary().max_timestamp >= target) else {
                let earlier = || state.tail.batches().take_while(|batch| batch.max_timestamp() < target).last();
                let in_tail = || earlier().map_or(state.tail.stored(), |batch| batch.next());
                return Ok(state
                    .active
                    .as_ref()
                    .and_then(|it| it.index.first_chunk_reaching(target))
                    .unwrap_or_else(in_tail));
            };
            closed.base
        };
        // If the index cannot be loaded, the read that follows reports the error.
        let index = self.load_index(base).wait().await;
        Ok(index.ok().and_then(|index| index.first_chunk_reaching(target)).unwrap_or(base))
    }

    /// Calls `visit` for the undeleted records of those batches in `offsets` whose maximum timestamp is at least
    /// `min_time`. After a break, `visit` may still see the rest of the batch.
    async fn visit_times(
        self: &Rc<Self>,
        mut offsets: Range<Offset>,
        min_time: Timestamp,
        mut visit: impl FnMut(Offset, Timestamp) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        loop {
            let start = offsets.start.max(self.log_start_offset());
            if start >= offsets.end {
                return Ok(());
            }
            // Read one batch at a time, which triggers no read-ahead.
            let mut cursor = ReadCursor::new(start, offsets.end, 0, true);
            match self.read(&mut cursor).await {
                Err(ReadError::Deleted) if start < self.log_start_offset() => continue,
                other => other?,
            }
            let reaches = |(header, _): &(&BatchHeader, _)| header.max_record_time() >= min_time;
            let mut done = false;
            for (header, batch) in cursor.parts.iter().flat_map(|part| record::batches(part)).filter(reaches) {
                let visited = record::for_each_time(batch, |offset, time| {
                    done |= offset >= start && visit(offset, time).is_break()
                });
                visited.map_err(|error| ReadError::Corrupt {
                    path: self.dir.clone(),
                    position: 0,
                    cause: format!("the batch at offset {}: {error}", header.base_offset()),
                })?;
            }
            // Nothing is read if a segment merge has left only a gap up to the end.
            if done || cursor.next == start {
                return Ok(());
            }
            offsets.start = cursor.next;
            yield_now().await;
        }
    }
}
