//! Finding records by their times, which need not be in order.

use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use super::Log;
use crate::host::yield_now;
use crate::model::{Offset, Timestamp};
use crate::protocol::record::{self, BatchHeader};
use crate::storage::ReadError;
use crate::storage::extent::Reading;

impl Log {
    /// The first record below `below` whose time is `target` or later, and its time.
    pub async fn find_time(
        self: &Rc<Self>,
        target: Timestamp,
        below: Offset,
    ) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        let mut found = None;
        self.visit_times(self.approach(target).await?..below, target, |offset, time| {
            found = found.or((time >= target).then_some((offset, time)));
            if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })
        .await?;
        Ok(found)
    }

    /// The first record below `below` that has the greatest time.
    pub async fn find_max_time(self: &Rc<Self>, below: Offset) -> Result<Option<(Offset, Timestamp)>, ReadError> {
        self.summarise().await?;
        let (mut max, partly_deleted) = self.max_time_of_whole_segments();
        self.visit_times(partly_deleted, max, |_, time| {
            max = max.max(time);
            ControlFlow::Continue(())
        })
        .await?;
        if max == Timestamp::NONE { Ok(None) } else { self.find_time(max, below).await }
    }

    /// Also returns what is left of the segment in which the log starts, if that could hold a greater time.
    fn max_time_of_whole_segments(&self) -> (Timestamp, Range<Offset>) {
        let (state, start) = (self.state.borrow(), self.start());
        let closed = state.closed.iter().enumerate();
        let closed = closed.map(|(nth, it)| (it.base..state.end_of_closed(nth), it.summary().max_timestamp));
        let active = state.active.iter().map(|it| (it.index.base..it.index.end, it.index.max_timestamp()));
        let written = state.tail.batches().take_while(|batch| batch.next() <= state.tail.written());
        let (mut max, mut cut) =
            (written.map(|batch| batch.max_timestamp()).fold(Timestamp::NONE, Timestamp::max), None);
        for (offsets, time) in closed.chain(active) {
            if offsets.start >= start {
                max = max.max(time);
            } else if offsets.end > start {
                cut = Some((offsets.end, time));
            }
        }
        (max, start..cut.filter(|&(_, time)| time > max).map_or(start, |(end, _)| end))
    }

    /// An offset before which no record has time `target` or later, and soon after which one has, if any does.
    async fn approach(self: &Rc<Self>, target: Timestamp) -> Result<Offset, ReadError> {
        self.summarise().await?;
        let base = {
            let state = self.state.borrow();
            let Some(closed) = state.closed.iter().find(|closed| closed.summary().max_timestamp >= target) else {
                let earlier = || state.tail.batches().take_while(|batch| batch.max_timestamp() < target).last();
                let in_tail = || earlier().map_or(state.tail.stored(), |batch| batch.next());
                return Ok(state.active.as_ref().and_then(|it| it.index.run_reaching(target)).unwrap_or_else(in_tail));
            };
            closed.base
        };
        // The read that follows reports whatever keeps the index from loading.
        let index = self.load_index(base).outcome().await;
        Ok(index.ok().and_then(|index| index.run_reaching(target)).unwrap_or(base))
    }

    /// Shows `visit` the undeleted records of the batches in `offsets` that reach the time `least`. It may see the rest
    /// of a batch after it has asked to stop.
    async fn visit_times(
        self: &Rc<Self>,
        mut offsets: Range<Offset>,
        least: Timestamp,
        mut visit: impl FnMut(Offset, Timestamp) -> ControlFlow<()>,
    ) -> Result<(), ReadError> {
        loop {
            let start = offsets.start.max(self.start());
            if start >= offsets.end {
                return Ok(());
            }
            // One batch at a time, which starts no read-ahead.
            let mut reading = Reading::new(start, offsets.end, 0, true);
            match self.read(&mut reading).await {
                Err(ReadError::Deleted) if start < self.start() => continue,
                other => other?,
            }
            let reaches = |(header, _): &(&BatchHeader, _)| header.max_record_time() >= least;
            let mut done = false;
            for (header, batch) in reading.parts.iter().flat_map(|part| record::batches(part)).filter(reaches) {
                let visited = record::for_each_time(batch, |offset, time| {
                    done |= offset >= start && visit(offset, time).is_break()
                });
                visited.map_err(|damage| ReadError::Damaged {
                    path: self.folder.clone(),
                    position: 0,
                    cause: format!("the batch at offset {}: {damage}", header.base_offset()),
                })?;
            }
            // Nothing is read when a merge has left only a gap up to the end.
            if done || reading.next == start {
                return Ok(());
            }
            offsets.start = reading.next;
            yield_now().await;
        }
    }
}
