//! Deleting records: a log's oldest segments, or what lies before an offset.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use super::{Log, State};
use crate::config::TopicConfig;
use crate::model::{Offset, Timestamp};
use crate::storage::ReadError;
use crate::storage::index::Index;

/// Kafka's rules for what is deleted, asked about one segment after another from the oldest on.
struct Retention {
    start: Offset,
    committed: Offset,
    expired_before: Option<Timestamp>,
    /// How many bytes may go.
    excess: Option<u64>,
}

impl Retention {
    fn new(state: &State, config: &TopicConfig, now: Timestamp) -> Self {
        let limit = |limit: i64| Some(limit).filter(|&limit| config.cleanup.delete && limit >= 0);
        Self {
            start: state.trimmed.start,
            committed: state.committed(),
            expired_before: limit(config.retention_ms).map(|age| Timestamp(now.0.saturating_sub(age))),
            excess: limit(config.retention_bytes).and_then(|bytes| state.stored_bytes().checked_sub(bytes as u64)),
        }
    }

    fn takes(&mut self, end: Offset, size: u64, aged_from: Timestamp) -> bool {
        self.excess = self.excess.and_then(|excess| excess.checked_sub(size));
        let is_expired = self.expired_before.is_some_and(|limit| aged_from < limit);
        end <= self.committed && (end <= self.start || self.excess.is_some() || is_expired)
    }
}

impl Log {
    /// How many of the closed segments are due, and the rules as they stand after those.
    fn due_segments(&self) -> (usize, Retention) {
        let state = self.state.borrow();
        let mut retention = Retention::new(&state, &self.config(), self.host().wall_time());
        let closed = state.closed.iter().enumerate();
        let due =
            closed.take_while(|&(nth, it)| retention.takes(state.end_of_closed(nth), it.size, it.summary().aged_from));
        (due.count(), retention)
    }

    /// Deletes the segments that the topic's retention, or a deletion of records, has no use for.
    pub async fn enforce_retention(self: &Rc<Self>) -> Result<(), ReadError> {
        let deleted = self.delete_due().await;
        // A burst of aborts may have ended before the log had a folder for their pages.
        let tidied = self.tidy_aborts().await.and(self.write_pages().await);
        self.unless_gone(deleted.and(tidied.map_err(ReadError::from)))
    }

    async fn delete_due(self: &Rc<Self>) -> Result<(), ReadError> {
        self.summarise().await?;
        let is_due = |active: &Index| {
            let (closed, mut retention) = self.due_segments();
            let aged_from = Some(active.max_timestamp()).filter(|&time| time != Timestamp::NONE);
            closed == self.state.borrow().closed.len()
                && retention.takes(active.end, active.size, aged_from.unwrap_or(Timestamp(i64::MAX)))
        };
        let rolled = self.roll_if(is_due).await;
        let _housework = self.housework.lock().await;
        let (due, _) = self.due_segments();
        if due > 0 && self.state.borrow().is_settled() {
            let end = self.state.borrow().end_of_closed(due - 1);
            // On a full disk this fails, and then deleting is what matters.
            let _ = self.snapshot_past(end).await;
            for _ in 0..due {
                self.delete_oldest().await?;
            }
        }
        Ok(rolled?)
    }

    /// One at a time and each durably, so that no crash leaves a hole in the log.
    async fn delete_oldest(&self) -> io::Result<()> {
        let (base, end) = {
            let state = self.state.borrow();
            // A roll has failed halfway, and this file is all that says where the log ends.
            if self.is_gone() || (state.closed.len() == 1 && state.active.is_none()) {
                return Ok(());
            }
            (state.closed[0].base, state.end_of_closed(0))
        };
        let _shut = self.gate.shut().await;
        self.move_start_marker(end).await?;
        self.remove_indexes([base]).await?;
        let scrap = self.scrap_segment(base).await?;
        self.resources().files.close(self.serial, base);
        self.host().sync_folder(&self.folder).await;
        let mut state = self.state.borrow_mut();
        state.closed.remove(0);
        let first_stored = state.first_stored();
        state.corruption.forget_below(first_stored);
        let delay = Duration::from_millis(self.config().file_delete_delay_ms);
        scrap.into_iter().for_each(|scrap| self.resources().scrap.remove_after(delay, scrap));
        Ok(())
    }

    /// Hides the records below `offset`, which are written, for good. Their segments go with the next retention.
    pub async fn delete_before(self: &Rc<Self>, offset: Offset) -> io::Result<()> {
        let _writer = self.writer.lock().await;
        // A truncation may have come between.
        let offset = offset.min(self.written());
        if offset <= self.start() {
            return Ok(());
        }
        // No power cut may leave the log shorter than its start.
        self.store_all().await?;
        self.sync().await?;
        self.record(|trimmed| trimmed.start = offset).await
    }

    /// Like [`Self::delete_before`], for a follower. The roster keeps the new start, so many logs share one write.
    pub async fn follow_start(self: &Rc<Self>, start: Offset) -> io::Result<()> {
        if start <= self.start() {
            return Ok(());
        }
        let log = self.clone();
        self.host().to_the_end(async move { log.unless_gone(log.raise_start(start).await) }).await
    }

    async fn raise_start(self: &Rc<Self>, start: Offset) -> io::Result<()> {
        if self.state.borrow().synced.offset < start {
            self.store().await?;
            self.sync().await?;
        }
        {
            // A truncation may have come between.
            let mut state = self.state.borrow_mut();
            state.trimmed.start = state.trimmed.start.max(start.min(state.committed).min(state.synced.offset));
        }
        self.store.hasten_roster();
        self.store.record().await
    }
}
